"""Special tokens reach us where they mark reasoning, a call or a stop, and never end up in an answer."""

import pytest

from pytest_modeleval.models.endpoint.special_tokens import TRIES
from pytest_modeleval.models.tool_calls import Call, read_calls
from tests.models.endpoint import chat_servers, providers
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
    assert requests == 20 + 1 + TRIES


@pytest.mark.parametrize(
    ("written", "output"),
    [
        ("<reply>4</reply>", "4"),
        ("[gMASK]<sop>4\nQ: And then?", "4\n"),
        ("4[|endofturn|]2", "42"),
        ("<reply><answer>4</answer></reply>", "<answer>4</answer>"),
    ],
)
def test_a_special_token_of_any_look_is_taken_from_around_the_answer(monkeypatch, written, output):
    monkeypatch.setattr(chat_servers, "SPECIAL", ("<reply>", "</reply>", "[gMASK]", "<sop>", "[|endofturn|]"))
    assert replies_to(vllm, written, chat(stop=("Q:",)))[0].output == output


@pytest.mark.parametrize(
    "replies",
    [
        ["Usage: run [ARGS] now", "Just run it.", "Usage: run [ARGS]"],
        ["<svg><mask></mask></svg>", "<svg></svg>", "<svg><mask>"],
        ["Verdict: [YES]", "Verdict: [NO]"],
        ["<answer>4</answer>", "Five."],
    ],
)
def test_text_is_kept_where_a_second_reply_lacks_it_by_chance(replies):
    waiting = list(replies)

    def write(prompt, adapter):
        if "Vary." not in prompt:
            return "Yes."
        return waiting.pop(0) if len(waiting) > 1 else waiting[0]

    with vllm(write) as server:
        assert ask(server, chat("Vary."), address=f"{server.url}#{BASE}").output == replies[0]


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
