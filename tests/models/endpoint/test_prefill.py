"""A prompt that ends with the start of the reply is continued, or else refused."""

import pytest

from pytest_modeleval.records import Decoding, Request
from tests.models.endpoint.asking import ask, chat, checked
from tests.models.endpoint.chat_servers import BASE, render, responding, sglang, vllm
from tests.models.endpoint.providers import rejected
from tests.servers import FakeServer, completion

MESSAGES = [{"role": "user", "content": "2+2?"}, {"role": "assistant", "content": "The answer is"}]
PREFILLED = Request(MESSAGES, Decoding())


def write(prompt, adapter=False):
    if prompt.endswith("juggle"):
        return " rusty lanterns."
    return " 4" if prompt.endswith("The answer is") else "Hello again."


def serving(answer):
    return FakeServer(answer, models=[BASE], sees_probes=True)


def is_prefilled(body):
    return body["messages"][-1]["role"] == "assistant"


def continues_unasked(body):
    prompt = render(body["messages"], leave_open=is_prefilled(body))
    return responding(prompt, write(prompt), content=write(prompt))


def mistral(body):
    """It rejects unknown fields, wants `prefix` on the message, and sends the prefill back."""
    last = body["messages"][-1]
    if "continue_final_message" in body or (is_prefilled(body) and not last.get("prefix")):
        return rejected("Expected last role User or Tool, or Assistant with prefix True")
    prompt = render(body["messages"], leave_open=is_prefilled(body))
    return responding(prompt, write(prompt), content=last["content"] * is_prefilled(body) + write(prompt))


def without_counts(leave_open):
    return lambda body: completion(
        write(render(body["messages"], leave_open=leave_open and is_prefilled(body)))
    )


@pytest.mark.parametrize(
    "start",
    [
        lambda: vllm(write),
        lambda: vllm(write, before_last_reply="<think></think>"),
        lambda: sglang(write),
        lambda: serving(continues_unasked),
        lambda: serving(mistral),
        lambda: serving(without_counts(leave_open=True)),
    ],
    ids=["vllm", "vllm with Qwen3", "sglang", "unasked", "mistral", "no counts"],
)
def test_a_prefill_is_continued_and_other_prompts_are_not(start):
    with start() as server:
        replies = ask(server, chat("The answer is"), PREFILLED, address=f"{server.url}#{BASE}")
    assert [reply.output for reply in replies] == ["Hello again.", " 4"]


def starts_anew(body):
    """Its model goes on with the sentence even so, as a clever one may."""
    return responding(render(body["messages"]), "", content="rusty lanterns.")


def only_leaves_out_the_header(body):
    prompt = render(body["messages"], add_generation_prompt=body.get("add_generation_prompt", True))
    return responding(prompt, "", content="Hello again.")


def drops_the_message(body):
    return responding(render(body["messages"][:1]), "", content="Hello again.")


def claude(body):
    return rejected("This model takes no prefill.") if is_prefilled(body) else starts_anew(body)


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (starts_anew, "starts a new reply"),
        (only_leaves_out_the_header, "starts a new reply"),
        (drops_the_message, "does not continue it"),
        (without_counts(leave_open=False), "starts a new reply"),
        (claude, "takes no prefill"),
    ],
)
def test_a_server_that_does_not_continue_is_refused_for_those_prompts_alone(answer, cause):
    with serving(answer) as server:
        refused = checked(f"{server.url}#{BASE}", chat(), PREFILLED).refused
    assert list(refused) == [1]
    assert cause in refused[1]


def test_a_parser_that_takes_the_rest_for_reasoning_is_refused():
    with vllm(lambda prompt, adapter: f"{write(prompt)}</think>", reasoning_parser=True) as server:
        assert "takes the rest for reasoning" in checked(f"{server.url}#{BASE}", PREFILLED).refused[0]
