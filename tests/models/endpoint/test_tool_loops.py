"""In a tool loop, each provider gets its model's reasoning back, in the form in which it sent it."""

import json

import pytest

from pytest_modeleval.host.jobs import Job
from pytest_modeleval.host.multi_call import run_job
from pytest_modeleval.records import Decoding, Key, Request
from tests.models.endpoint.asking import ask
from tests.models.endpoint.chat_servers import BASE, sglang
from tests.models.endpoint.providers import rejected
from tests.servers import FakeServer, completion

ARGUMENTS = {"sku": "bolt", "quantity": 2}
CALL = {"id": "x81", "type": "function", "function": {"name": "reserve", "arguments": json.dumps(ARGUMENTS)}}
QUESTION = {"role": "user", "content": "Reserve two bolts."}
SIGNED = [{"type": "reasoning.encrypted", "data": "c2ln", "id": "x81", "index": 0}]
CHUNKS = [{"type": "thinking", "thinking": [{"type": "text", "text": "Two."}]}]


def run_loop(server, *earlier, address=None, later_turns=()):
    job = Job(
        Key("s", "1", 0),
        Request([*earlier, QUESTION], Decoding()),
        QUESTION["content"],
        tools=("pytest_modeleval.scorers.stock:Stock",),
        world={"bolt": {"free": 5, "reserved": 0}},
        later_turns=later_turns,
    )

    def call_model(request):
        reply = ask(server, request, address=address)
        if isinstance(reply, Exception):
            raise reply
        return reply

    reply = run_job(job, call_model)
    assert (reply.text, reply.state["bolt"]["reserved"]) == ("Done.", 2)
    return reply


def has_result(body):
    return any(message["role"] == "tool" for message in body["messages"])


def calling(fields, call=CALL):
    def answer(body):
        if has_result(body):
            return "Done."
        return completion(**{"content": None, "finish_reason": "tool_calls", "tool_calls": [call]} | fields)

    return answer


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"reasoning_content": "Two."},
        {"reasoning": "Two."},
        {"reasoning": "Two.", "reasoning_details": SIGNED},
        {"reasoning_content": "Two.", "thinking_blocks": [{"thinking": "Two.", "signature": "c2ln"}]},
        {"content": "<think>Two.</think>"},
        {"content": CHUNKS},
    ],
    ids=["none", "SGLang", "vLLM and Ollama", "OpenRouter", "LiteLLM", "MiniMax", "Mistral"],
)
def test_reasoning_goes_back_as_it_came_and_in_no_other_field(fields):
    with FakeServer(calling(fields)) as server:
        reply = run_loop(server)
    sent = server.bodies[-1]["messages"][1]
    assert sent == {"role": "assistant", "content": "", "tool_calls": sent["tool_calls"]} | fields
    assert reply.transcript[1].keys() <= {"role", "content", "tool_calls", "output"}
    assert reply.transcript[1]["content"] == ""


@pytest.mark.parametrize(
    ("fields", "id_", "sent_id"),
    [
        ({"reasoning_details": SIGNED}, "x81", "x81"),
        ({}, "functions.reserve:0", "functions.reserve:0"),
        ({"reasoning": "Two."}, "x81", "call00001"),
    ],
)
def test_a_call_keeps_its_id_only_where_that_means_something(fields, id_, sent_id):
    with FakeServer(calling(fields, CALL | {"id": id_})) as server:
        run_loop(server)
    _, call, result = server.bodies[-1]["messages"]
    assert call["tool_calls"][0]["id"] == result["tool_call_id"] == sent_id


def test_deepseek_gets_reasoning_in_every_message_of_every_turn():
    def deepseek(body):
        if not has_result(body):
            return completion("", "tool_calls", tool_calls=[CALL], reasoning_content="Two.")
        if any(m["role"] == "assistant" and "reasoning_content" not in m for m in body["messages"]):
            return rejected("The `reasoning_content` in the thinking mode must be passed back to the API.")
        return completion("Done.", reasoning_content="It worked.")

    example = [{"role": "user", "content": "Hi."}, {"role": "assistant", "content": "Hello."}]
    with FakeServer(deepseek) as server:
        run_loop(server, *example, later_turns=("Thanks.",))
    from_assistant = [message for message in server.bodies[-1]["messages"] if message["role"] == "assistant"]
    assert [message["reasoning_content"] for message in from_assistant] == ["", "Two.", "It worked."]


def test_a_field_that_a_proxy_sends_and_will_not_take_back_is_left_out():
    def proxy(body):
        if any("reasoning_content" in message for message in body["messages"]):
            return rejected("messages.1.reasoning_content: Extra inputs are not permitted", 422)
        return calling({"reasoning_content": "Two."})(body)

    with FakeServer(proxy) as server:
        run_loop(server)


def test_a_server_with_no_parsers_has_its_call_run_and_its_reasoning_shown():
    prompts = []

    def write(prompt, adapter):
        prompts.append(prompt)
        if "<turn>tool " in prompt:
            return "Done."
        parameters = "".join(
            f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in ARGUMENTS.items()
        )
        return f"<think>Two.</think><tool_call>\n<function=reserve>\n{parameters}</function>\n</tool_call>"

    with sglang(write) as server:
        run_loop(server, address=f"{server.url}#{BASE}")
    assert any("<think>Two.</think>" in prompt for prompt in prompts)
