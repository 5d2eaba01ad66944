"""Each way in which a server ends a reply is read for what it is."""

import pytest

from pytest_modeleval.errors import ModelError
from tests.models.endpoint.asking import ask, chat, in_turn
from tests.models.endpoint.chat_servers import BASE, vllm
from tests.servers import FakeServer, Response, completion, is_probe


def test_an_empty_reply_behind_a_reasoning_parser_is_empty_and_is_asked_for_once():
    with vllm(lambda prompt, adapter: "" if "hi" in prompt else "words", reasoning_parser=True) as server:
        reply = ask(server, chat("hi"), address=f"{server.url}#{BASE}")
    assert (reply.output, reply.finish_reason) == ("", "stop")
    assert sum(not is_probe(body) for body in server.bodies) == 1


@pytest.mark.parametrize(
    "broken",
    [
        completion(None),
        completion(None, "tool_calls", 9),
        *(
            completion("4", reason, 1)
            for reason in ("abort", "server_interrupted", "insufficient_system_resource")
        ),
    ],
)
def test_a_reply_that_was_lost_or_broken_off_is_asked_for_again(broken):
    with FakeServer(in_turn(broken, "42")) as server:
        assert ask(server, chat()).output == "42"


def test_a_reply_that_vllm_ends_for_repeating_itself_is_cut_off():
    with FakeServer(in_turn(completion("so so so", "repetition", 3))) as server:
        assert ask(server, chat()).cut_off


NO_ROOM = {
    "choices": [{"message": {"content": None}, "finish_reason": "length"}],
    "usage": {"prompt_tokens": 5, "completion_tokens": 0, "total_tokens": 5},
}
"""From SGLang under --allow-auto-truncate, for a prompt that fills the context."""


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        (Response(NO_ROOM), "after 0 of 256 tokens: its context is full"),
        (completion("so", "model_context_window_exceeded", 3), "context is full"),
        (completion("so", "sensitive", 3), "content filter"),
    ],
)
def test_a_reply_that_the_server_withheld_or_had_no_room_for_is_an_error(response, cause):
    with FakeServer(in_turn(response)) as server:
        error = ask(server, chat())
    assert isinstance(error, ModelError)
    assert cause in str(error)
