import asyncio
import traceback
from email.utils import formatdate
from types import SimpleNamespace

import pytest

from pytest_modeleval.errors import Misuse, ModelError, RunStopped
from pytest_modeleval.models.backend import ModelOptions
from pytest_modeleval.models.endpoint import connection
from pytest_modeleval.models.endpoint.connection import seconds_to_wait
from pytest_modeleval.models.endpoint.model import EndpointModel
from pytest_modeleval.records import MAX_REPLY_CHARACTERS, Decoding, Request
from tests.models.endpoint.asking import ask, chat, checked, in_turn
from tests.servers import FAULTS, FakeServer, Response, completion, free_port, last_text

KEY = "sk-made/up-0123456789"


def test_no_setting_is_left_to_the_server():
    with FakeServer() as server:
        assert ask(server, chat("é \ud83d", max_new_tokens=9)).output == "é \ud83d"
        assert ask(server, Request("plain", Decoding())).output == "plain"
    stated = {"temperature": 0, "top_p": 1, "max_tokens": 9, "seed": 7, "repetition_penalty": 1}
    assert stated.items() <= server.bodies[0].items()
    assert not {"top_k", "min_p"} & server.bodies[0].keys()


def test_sampling_states_the_cuts_that_are_off():
    with FakeServer(lambda body: str(body["seed"])) as server:
        assert ask(server, chat(temperature=0.7)).output == "7"
    assert {"temperature": 0.7, "top_k": 0, "min_p": 0}.items() <= server.bodies[-1].items()


@pytest.mark.parametrize(
    ("response", "output", "finish"),
    [
        (completion(None, "length"), "", "length"),
        (completion(None, "length", 16, reasoning_content="hm"), "<think>hm", "length"),
        (completion("4", reasoning_content="Q: 2+2"), "<think>Q: 2+2</think>4", "stop"),
        (completion("Q: 2+2</think>4 Q: 5", "length", 16), "Q: 2+2</think>4 ", "stop"),
        (completion(None, refusal="No."), "No.", "stop"),
        (completion(""), "", "stop"),
        (
            completion([{"type": "thinking", "thinking": [{"text": "hm"}]}, {"text": "4"}]),
            "<think>hm</think>4",
            "stop",
        ),
    ],
)
def test_what_counts_as_the_output(response, output, finish):
    with FakeServer(in_turn(response)) as server:
        reply = ask(server, chat(max_new_tokens=16, stop=("Q:",)))
    assert (reply.output, reply.finish_reason) == (output, finish)
    assert "stop" not in server.bodies[0]


def test_reasoning_that_the_prompt_opened_is_not_the_answer():
    with FakeServer(lambda body: "Q: maybe 4") as server:
        reply = ask(server, Request("2+2 <think>\n", Decoding(stop=("Q:",))))
    assert (reply.output, reply.text) == ("<think>Q: maybe 4", "")


def test_a_completion_that_the_server_stopped_inside_reasoning_is_made_again():
    with FakeServer(lambda body: "<think>a" if "stop" in body else "<think>aQ:</think>4Q:5") as server:
        assert ask(server, Request("2+2", Decoding(stop=("Q:",)))).text == "4"


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        (completion("so", "length", 3), "context is full"),
        (completion("so", "stop", 40), "does not honour max_new_tokens"),
        (completion("so", reasoning_content="hm"), "thinking = false"),
        (completion("", "content_filter"), "content filter"),
        (completion("x" * (MAX_REPLY_CHARACTERS + 1)), "the limit is"),
    ],
)
def test_a_reply_that_would_be_scored_wrongly_is_an_error(response, cause):
    with FakeServer(in_turn(response)) as server:
        error = ask(server, chat(max_new_tokens=16, thinking=False))
    assert isinstance(error, ModelError)
    assert cause in str(error)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_retried(fault, monkeypatch):
    def limit_only_the_fault(seconds):
        return asyncio.timeout(seconds if len(server.headers) == 2 else None)

    monkeypatch.setattr(connection, "asyncio", SimpleNamespace(timeout=limit_only_the_fault))
    with FakeServer(in_turn(FAULTS[fault], "fine")) as server:
        assert ask(server, chat(), timeout=0.5).output == "fine"
    assert len(server.bodies) >= 2


@pytest.mark.parametrize("fault", [FAULTS["500"], FAULTS["cut"], Response({"error": "too long"}, 400)])
def test_one_bad_item_is_an_error_and_the_rest_go_on(fault):
    with FakeServer(lambda body: fault if last_text(body) == "bad" else "fine", sees_probes=True) as server:
        bad, good = ask(server, chat("bad"), chat("good"), concurrency=1)
    assert isinstance(bad, ModelError)
    assert good.output == "fine"


@pytest.mark.parametrize("fault", [FAULTS["500"], FAULTS["cut"], Response({"error": "no such model"}, 404)])
@pytest.mark.parametrize("good", [0, 3])
def test_a_server_that_serves_nothing_costs_a_few_requests(fault, good):
    with FakeServer(in_turn(*["fine"] * good, fault), models=None, sees_probes=True) as server:
        errors = ask(server, *[chat()] * 500, concurrency=4)
    assert {type(error) for error in errors[2 * good :]} == {RunStopped}
    assert len(server.bodies) < 100


def test_the_cap_is_reached_and_never_passed():
    with FakeServer(delay=0.2, gather=5) as server:
        replies = ask(server, *(chat(str(n)) for n in range(15)), concurrency=5)
    assert [reply.output for reply in replies] == [str(n) for n in range(15)]
    assert server.most_in_flight == 5


def test_closing_leaves_no_future_waiting():
    with FakeServer(in_turn(FAULTS["stall"])) as server:
        model = EndpointModel(ModelOptions(server.model, concurrency=2))
        futures = model.submit([chat()] * 5)
        model.close()
        assert all(
            isinstance(future.exception(120), RunStopped) for future in futures + model.submit([chat()])
        )


def test_wrong_names_and_addresses_are_misuse():
    with FakeServer() as server:
        for address, cause in [
            (f"{server.url}#tinny", "Did you mean 'tiny'"),
            (server.url, "names no model"),
            (f"http://127.0.0.1:{free_port()}/v1#tiny", "server is running"),
            ("http://127.0.0.1:port/v1#tiny", "port is not valid"),
            (server.model.replace("//", f"//me:{KEY}@"), "credentials"),
            (f"{server.url}?key={KEY}#tiny", "credentials"),
        ]:
            with pytest.raises(Misuse, match=cause) as caught:
                checked(address, chat())
            assert KEY not in str(caught.value)
        error = ask(server, chat(), address=server.model.replace("/v1", ""))
    assert isinstance(error, RunStopped)
    assert "/v1" in str(error)


def test_each_role_sends_its_own_key_and_nothing_of_openai(monkeypatch):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "foreign")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Token: foreign\nAuthorization: Bearer foreign")
    monkeypatch.setenv("MODELEVAL_API_KEY", f"{KEY}\n")
    monkeypatch.setenv("MODELEVAL_JUDGE_API_KEY", "judge-key")
    for role, sent in [("model", f"Bearer {KEY}"), ("judge", "Bearer judge-key"), ("baseline", None)]:
        with FakeServer() as server:
            ask(server, chat(), role=role)
        assert {headers.get("authorization") for headers in server.headers} == {sent}
        assert "foreign" not in str(server.headers)


def test_a_key_that_the_server_echoes_is_shown_nowhere(monkeypatch):
    monkeypatch.setenv("MODELEVAL_API_KEY", KEY)
    with FakeServer(key="another") as server, pytest.raises(Misuse, match="MODELEVAL_API_KEY") as caught:
        checked(server.model, chat())
    assert "0123456789" not in "".join(traceback.format_exception(caught.value))
    for echo in (Response(KEY, 500), Response(KEY.replace("/", "\\/"), 400), Response(KEY), completion(KEY)):
        with FakeServer(in_turn(echo), key=KEY) as server:
            shown = repr(ask(server, chat()))
        assert "[key]" in shown
        assert "0123456789" not in shown


def test_no_redirect_is_followed():
    with FakeServer() as other:
        moved = Response("", 307, {"location": f"{other.url}/chat/completions"})
        with FakeServer(in_turn(moved)) as server:
            assert isinstance(ask(server, chat()), RunStopped)
    assert other.headers == []


def test_replies_are_cached_only_under_a_stated_revision():
    with FakeServer() as server:
        models = [EndpointModel(ModelOptions(server.model, revision=each)) for each in (None, "1", "2")]
        for model in models:
            model.close()
    assert models[0].cache_key is None
    assert len({model.cache_key for model in models}) == 3


def test_a_stop_string_that_the_server_rejects_is_applied_here():
    with FakeServer(lambda body: Response("blank stop", 400) if "stop" in body else "4\n5") as server:
        replies = ask(server, *(chat(text, stop=("\n",), thinking=False) for text in "ab"), concurrency=1)
    assert [reply.output for reply in replies] == ["4", "4"]
    assert ["stop" in body for body in server.bodies] == [True, False, False]


def test_retry_after_may_be_a_date(monkeypatch):
    monkeypatch.setattr(connection, "time", SimpleNamespace(time=lambda: 10**9))
    assert seconds_to_wait(formatdate(10**9 + 30, usegmt=True)) == 30


@pytest.mark.parametrize(
    ("response", "advice"),
    [
        (Response("", 429, {"retry-after": "86400"}), "resume later"),
        (Response({"error": {"code": "insufficient_quota"}}, 429), "add credit"),
    ],
)
def test_a_limit_that_no_short_wait_lifts_stops_the_run(response, advice):
    with FakeServer(in_turn(response)) as server:
        error = ask(server, chat())
    assert isinstance(error, RunStopped)
    assert advice in str(error)
