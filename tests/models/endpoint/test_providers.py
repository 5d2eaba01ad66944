"""What is sent to servers that reject or ignore some of it."""

import json
from contextlib import closing

import pytest

from pytest_modeleval.cache import Cache
from pytest_modeleval.errors import Misuse, ModelError
from pytest_modeleval.models.backend import ModelOptions
from pytest_modeleval.models.endpoint.model import EndpointModel
from pytest_modeleval.records import Decoding, Request
from tests.models.endpoint import providers as mock
from tests.models.endpoint.asking import ask, chat, checked
from tests.servers import FakeServer, Response, last_text

TOOLS = ({"type": "function", "function": {"name": "look", "parameters": {}}},)
PENALTIES = "frequency_penalty presence_penalty"


def serving(answer, **options):
    return FakeServer(answer, sees_probes=True, **options)


@pytest.mark.parametrize(
    ("provider", "decoding", "unsent"),
    [
        (mock.reply, {}, ""),
        (mock.gemini, {}, f"{PENALTIES} repetition_penalty seed"),
        (mock.gemini, {"temperature": 0.7}, f"{PENALTIES} repetition_penalty seed top_k min_p"),
        (mock.claude, {}, "top_p"),
        (mock.claude, {"temperature": 1.0, "top_p": 0.9}, "temperature"),
        (mock.claude_opus, {"temperature": 1.0}, "top_p top_k"),
        (mock.gpt_5_6, {"thinking": False}, f"{PENALTIES} repetition_penalty"),
        (mock.tgi, {}, "top_p"),
        (mock.tgi, {"temperature": 0.7, "top_p": 0.9}, ""),
        (mock.mistral, {"top_p": 0.9}, "repetition_penalty seed"),
        (mock.no_penalties, {}, PENALTIES),
        (mock.old_vllm, {"temperature": 0.7}, ""),
        (mock.old_vllm, {"temperature": 0.7, "top_k": 20}, ""),
        (mock.openai_reasoning, {"temperature": 1.0}, f"{PENALTIES} repetition_penalty top_p top_k min_p"),
    ],
)
def test_what_is_neutral_and_rejected_is_left_out_and_recorded(provider, decoding, unsent):
    with serving(provider) as server:
        found = checked(server.model, chat(**decoding))
        assert ask(server, chat(**decoding)).output.startswith("hi")
    assert (found.refused, found.unsent) == ({}, tuple(sorted(unsent.split())))
    stated = {"temperature", "top_p", "seed", "repetition_penalty", *PENALTIES.split()}
    stated |= {"top_k", "min_p"} if "temperature" in decoding else set()
    assert stated - server.bodies[-1].keys() == set(found.unsent)


def test_transformers_gets_its_generation_config():
    with serving(mock.transformers) as server:
        assert checked(server.model, chat(temperature=0.7)).unsent == ()
        ask(server, chat(temperature=0.7))
    assert {"do_sample": True, "top_k": 0}.items() <= json.loads(
        server.bodies[-1]["generation_config"]
    ).items()


def drops_tools(body):
    return mock.reply(body | {"tools": None})


@pytest.mark.parametrize(
    ("provider", "asked", "cause"),
    [
        (mock.openai_reasoning, chat(), "rejects temperature = 0.0.*Set temperature = 1.0"),
        (mock.claude, chat(temperature=0.7, top_p=0.9), "rejects top_p = 0.9.*not both.*Remove it"),
        (mock.claude_opus, chat(), "rejects temperature = 0.0.*Set temperature = 1.0"),
        (
            mock.gpt_5_6,
            chat(tools=TOOLS, temperature=1.0),
            "only while it does not reason. Set thinking = false",
        ),
        (mock.gpt_5_6, chat(tools=TOOLS, temperature=1.0, thinking=True), "Responses API"),
        (mock.gemini, chat(temperature=0.7, top_k=5), "rejects top_k = 5"),
        (mock.mistral, chat(extra={"verbosity": "low"}), "rejects extra.*verbosity"),
        (mock.mistral, chat(thinking=False), "thinking = false"),
        (last_text, chat(temperature=0.7), "does not sample"),
        (mock.reply, chat(temperature=0.7, top_k=5), "ignores top_k"),
        (mock.reply, chat(temperature=0.7, min_p=0.1), "ignores min_p"),
        (mock.reply, chat(thinking=True), "no thinking mode"),
        (lambda body: "<think>hm</think>so", chat(thinking=False), "reasons anyway"),
        (drops_tools, chat(tools=TOOLS), "drops the suite's tools"),
        (mock.ollama, Request("plain", Decoding()), "chat template around plain prompts"),
        (mock.reply, chat(extra={"temperature": 1}), "extra.temperature would override.*temperature instead"),
        (mock.reply, chat(extra={"max_tokens": 1}), "max_new_tokens instead"),
        (mock.reply, chat(extra={"model": "other"}), "extra.model would override"),
        (mock.reply, chat(thinking=True, extra={"chat_template_kwargs": {"thinking": 0}}), "would override"),
    ],
)
def test_what_changes_replies_and_is_not_honoured_is_refused_before_the_run(provider, asked, cause):
    with serving(provider) as server:
        refused = checked(server.model, asked, asked).refused
    assert list(refused) == [0, 1]
    pytest.LineMatcher([refused[0]]).re_match_lines([f".*{cause}"])


def test_what_is_honoured_is_not_refused():
    def opens_reasoning(body):
        return mock.reply(body, *(("hm", "length") if body["max_tokens"] < 100 else ("hm</think>so", "stop")))

    def switches_its_prompt(body):
        return mock.reply(
            body,
            usage={
                "prompt_tokens": mock.words(body) + ("false" in json.dumps(body.get("chat_template_kwargs")))
            },
        )

    for provider, asked in [
        (mock.reply, chat(tools=TOOLS)),
        (mock.reply, chat(thinking=False)),
        (mock.gpt_5_6, chat(tools=TOOLS, thinking=False)),
        (
            lambda body: mock.reply(body, usage={"prompt_tokens": 1 + len(body["prompt"].split())}),
            Request("a", Decoding()),
        ),
        (opens_reasoning, chat(thinking=True)),
        (switches_its_prompt, chat(thinking=True)),
        (mock.openai_reasoning, chat(thinking=True, temperature=1.0)),
    ]:
        with serving(provider) as server:
            assert checked(server.model, asked).refused == {}


@pytest.mark.parametrize("provider", [mock.ollama, mock.sglang_deepseek])
@pytest.mark.parametrize("thinking", [False, True])
def test_thinking_is_switched_in_the_server_s_own_way(provider, thinking):
    with serving(provider) as server:
        assert ask(server, chat(thinking=thinking)).output == "<think>hm</think>" * thinking + "hi"


def test_extra_fields_are_sent_beside_ours():
    extra = {"reasoning_effort": "low", "presence_penalty": 1.5, "chat_template_kwargs": {"date": "today"}}
    with serving(mock.reply) as server:
        ask(server, chat(thinking=False, extra=extra))
    variables = {"date": "today", "enable_thinking": False, "thinking": False}
    assert (extra | {"chat_template_kwargs": variables}).items() <= server.bodies[-1].items()


def test_a_server_that_wants_room_for_reasoning_is_probed_with_the_suite_s_budget():
    def answer(body):
        return mock.reply(body) if body["max_tokens"] > 1024 else mock.rejected("no room for reasoning")

    with serving(answer) as server:
        assert ask(server, chat(max_new_tokens=2000)).output == "hi"


def test_hidden_reasoning_counts_as_output_and_not_as_a_full_context():
    with serving(mock.gemini) as server:
        reply = ask(server, chat("hard", max_new_tokens=500))
    assert (reply.output, reply.cut_off, reply.output_tokens) == ("so", True, 496)


def test_a_prompt_that_the_server_cuts_is_an_error():
    with serving(mock.ollama) as server:
        *whole, cut = ask(server, *(chat("word " * count) for count in (5, 1050, 1040, 1200)), concurrency=1)
    assert [reply.prompt_tokens for reply in whole] == [19, 1064, 1054]
    assert isinstance(cut, ModelError)
    assert "cut the prompt to 1100 tokens" in str(cut)
    assert len(server.bodies) == 1 + 4 + 2 * 2


def knows(name):
    return lambda body: mock.reply(body) if body["model"] == name else mock.rejected("no such model", 404)


@pytest.mark.parametrize(
    "listing", [Response("use x-api-key", 401), Response("", 500), None, ["tiny:latest"]]
)
def test_a_name_that_works_is_taken_whatever_the_list_says(listing):
    with serving(knows("tiny"), models=listing) as server:
        assert ask(server, chat()).output == "hi"


@pytest.mark.parametrize("provider", [knows("tinny"), mock.reply])
def test_a_name_that_fails_or_is_ignored_is_refused(provider):
    with serving(provider, models=["tinny"]) as server, pytest.raises(Misuse, match="Did you mean 'tinny'"):
        checked(server.model, chat())


def test_azure_gets_its_version_and_its_header(monkeypatch):
    monkeypatch.setenv("MODELEVAL_API_KEY", "key")
    with serving(knows("tiny"), models=["base"]) as server:
        assert ask(server, chat(), address=f"{server.url}?api-version=2024-10-21#tiny").output == "hi"
    assert server.targets[-1] == "/v1/chat/completions?api-version=2024-10-21"
    assert server.headers[-1]["api-key"] == "key"


def test_under_a_revision_a_server_is_probed_once_and_may_not_change(tmp_path):
    def opened():
        return closing(EndpointModel(ModelOptions(server.model, revision="1"), Cache(tmp_path).memo))

    with serving(mock.claude) as server:
        with opened() as model:
            assert model.check([chat()]).unsent == ("top_p",)
        server.bodies.clear()
        server.answer = mock.reply
        with opened() as model:
            assert (model.check([chat()]).unsent, server.bodies) == (("top_p",), [])
            assert "State a new revision" in str(model.submit([chat()])[0].exception(120))
