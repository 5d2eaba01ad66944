"""Log-probabilities from mocks of vLLM's and SGLang's echo, in which a token's is minus its length."""

import re
from contextlib import closing
from dataclasses import replace

import pytest

from pytest_modeleval.errors import ModelError
from pytest_modeleval.models.backend import ModelOptions
from pytest_modeleval.models.endpoint.model import EndpointModel
from pytest_modeleval.records import Decoding, Request
from tests.models.endpoint.asking import ask, chat, checked
from tests.servers import FakeServer, Response


def echo(start=("<s>",), shown=str, top=lambda token: {".": -1.0}, context=99):
    def answer(body):
        if not isinstance(body["prompt"], str):
            return Response("one prompt at a time", 400)
        tokens = [*start, *re.findall(r" ?\w+|.|\n", body["prompt"])][:context]
        written = [*tokens, " next"]
        logprobs = {
            "tokens": [*map(shown, written)],
            "token_logprobs": [None, *(-len(token) for token in written[1:])],
            "top_logprobs": [None, *map(top, written[1:])],
            "text_offset": [-1] * len(written),
        }
        usage = {"prompt_tokens": len(tokens), "completion_tokens": 1}
        return Response({"choices": [{"text": "", "logprobs": logprobs}], "usage": usage})

    return answer


def scoring(prompt, *texts, **fields):
    return Request(prompt, Decoding(), continuations=texts, per_token=True, **fields)


@pytest.mark.parametrize("shown", [str, lambda token: token.strip() if token.isascii() else "\ufffd"])
def test_only_the_continuation_s_tokens_count(shown):
    with FakeServer(echo(shown=shown)) as server:
        reply = ask(server, scoring("It is", "red", "pale, é blue"))
    assert reply.logprobs == {"red": -4, "pale, é blue": -13}
    assert reply.tokens["red"] == {"ends": [3], "logprobs": [-4], "greedy": False}
    assert reply.tokens["pale, é blue"]["ends"] == [4, 5, 7 if shown is str else 5, 12]


def test_a_token_that_spans_the_join_counts_for_every_choice():
    with FakeServer(echo()) as server:
        spaced, verbatim = ask(server, scoring("It is ", "red", "?"), scoring("It is ", ".", verbatim=True))
    assert spaced.logprobs == {"red": -4, "?": -2}
    assert verbatim.tokens["."] == {"ends": [0, 1], "logprobs": [-1, -1], "greedy": False}


def test_a_token_that_only_ties_with_the_likeliest_is_not_greedy():
    with FakeServer(echo()) as server:
        tokens = ask(server, scoring("It is", ".", "?", verbatim=True)).tokens
    assert (tokens["."]["greedy"], tokens["?"]["greedy"]) == (True, False)


@pytest.mark.parametrize(("start", "unsent"), [(["<s>"], ()), ([], ("start token",))])
def test_every_token_of_a_document_counts(start, unsent):
    document = scoring("", "Once upon a time")
    with FakeServer(echo(start)) as server:
        assert checked(server.model, document).unsent == unsent
        fits, too_long = ask(server, replace(document, window=4), replace(document, window=3))
    assert fits.tokens["Once upon a time"]["logprobs"] == [-4, -5, -2, -5]
    assert "more than the window of 3" in str(too_long)


def test_a_server_that_takes_one_prompt_at_a_time_gets_no_batches():
    requests = [scoring("It is", "red"), scoring("It was", "blue")]
    with FakeServer(echo()) as server, closing(EndpointModel(ModelOptions(server.model))) as model:
        model.check(requests)
        assert model.batches(requests) == [[0], [1]]


def test_a_text_that_the_server_cuts_is_an_error():
    with FakeServer(echo(context=12)) as server:
        assert isinstance(ask(server, scoring("", "word " * 20)), ModelError)


@pytest.mark.parametrize(
    ("answer", "asked", "cause"),
    [
        (lambda body: "text", scoring("a", "b"), "no log-probabilities of a prompt"),
        (lambda body: Response("no echo", 400), scoring("a", "b"), "no log-probabilities of a prompt"),
        (echo(top=lambda token: {token: -1.0}), scoring("a", "b"), "does not line"),
        (echo(), scoring("a", "b", top=20), "Name the model's tokenizer"),
        (echo(), scoring(chat().prompt, "b"), "chat = false"),
    ],
)
def test_what_a_server_cannot_give_is_refused_before_the_run(answer, asked, cause):
    with FakeServer(answer) as server:
        assert cause in checked(server.model, asked).refused[0]
