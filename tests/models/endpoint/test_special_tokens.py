"""Special tokens reach us where they mark reasoning, a call or a stop, and never end up in an answer."""

import pytest

from pytest_modeleval.models.tool_calls import Call, read_calls
from tests.models.endpoint import providers
from tests.models.endpoint.asking import ask, chat
from tests.models.endpoint.chat_servers import BASE, sglang, vllm
from tests.servers import FakeServer, is_probe

TOOLS = ({"type": "function", "function": {"name": "look", "parameters": {}}},)


def replies_to(start, written, *requests):
    """The reply or replies, and how many requests other than probes it took."""
    with start(lambda prompt, adapter: written) as server:
        replies = ask(server, *requests, address=f"{server.url}#{BASE}")
    return replies, sum(not is_probe(body) for body in server.bodies)


@pytest.mark.parametrize("start", [vllm, sglang])
def test_gemma_s_reasoning_keeps_its_tags(start):
    reply, requests = replies_to(start, "<|channel>thought\nPerhaps 5.<channel|>4", chat())
    assert (reply.text, requests) == ("4", 1)


@pytest.mark.parametrize("start", [vllm, sglang])
def test_other_special_tokens_are_dropped_and_text_that_looks_so_is_kept(start):
    written = "<|channel>thought\nhm<channel|><|START|>Write <|user|> there.<|END|>"
    replies, requests = replies_to(start, written, *(chat(str(number)) for number in range(20)))
    assert {reply.output for reply in replies} == {"<|channel>thought\nhm<channel|>Write <|user|> there."}
    assert requests == 20 + 2


def test_a_special_token_can_be_a_stop_string_or_a_suite_s_tag():
    assert replies_to(vllm, "4<|END|>2", chat(stop=("<|END|>",)))[0].output == "4"
    assert (
        replies_to(vllm, "<|START|>5?<|END|>4", chat(reasoning_tags=("<|START|>", "<|END|>")))[0].text == "4"
    )


def test_a_call_keeps_its_tokens():
    reply, _ = replies_to(sglang, '<|tool_call>call:look{at:<|"|>sky<|"|>}<tool_call|>', chat(tools=TOOLS))
    assert read_calls(reply, TOOLS) == ("", [Call("look", {"at": "sky"})])


@pytest.mark.parametrize(("skip", "output"), [(False, "4<|END|>"), (True, "4")])
def test_a_suite_may_set_the_field_itself(skip, output):
    assert replies_to(vllm, "4<|END|>", chat(extra={"skip_special_tokens": skip}))[0].output == output


def test_a_leaked_token_is_kept_where_the_server_ignores_the_field():
    outputs = iter(["4<|im_end|>"])
    with FakeServer(lambda body: providers.reply(body, next(outputs, "4"))) as server:
        assert ask(server, chat()).output == "4<|im_end|>"
