# ruff: noqa: F811
import json
import sys
import threading
import time
from concurrent.futures import wait
from types import SimpleNamespace

import pytest

from pytest_modeleval.errors import Misuse, ModelError, RunStopped
from pytest_modeleval.host.jobs import Job
from pytest_modeleval.host.multi_call import check_job, first_request, run_job
from pytest_modeleval.records import Decoding, Key, Reply, Request
from tests.user_modules import write_module  # noqa: F401

START = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "hi"}]
STOCK = {"tools": ("pytest_modeleval.scorers.stock:Stock",), "world": {"bolt": {"free": 5, "reserved": 0}}}
RESERVE = '{"name": "reserve", "arguments": {"sku": "bolt", "quantity": 2}}'


def job(start=START, **fields):
    return Job(Key("s", "1", 0), Request(start, Decoding(), seed=7), "hi", **fields)


class Script:
    """Gives its replies in turn, and the last from then on."""

    def __init__(self, *replies):
        self.replies, self.requests = replies, []

    def __call__(self, request):
        self.requests.append(request)
        reply = self.replies[min(len(self.requests), len(self.replies)) - 1]
        if isinstance(reply, Exception):
            raise reply
        return Reply(reply, prompt_tokens=10, output_tokens=1) if isinstance(reply, str) else reply


def test_each_answer_is_fed_back_without_its_reasoning():
    ask = Script("<think>hm</think>one", "two", "three")
    reply = run_job(job(later_turns=("b", "c")), ask)
    assert [m["content"] for m in ask.requests[2].prompt] == ["Be brief.", "hi", "one", "b", "two", "c"]
    assert reply.turn_outputs == ["<think>hm</think>one", "two", "three"]
    assert reply.transcript == [*ask.requests[2].prompt, {"role": "assistant", "content": "three"}]
    assert (reply.output, reply.prompt_tokens, reply.output_tokens) == ("three", 30, 3)
    seeds = [request.seed for request in ask.requests]
    assert (seeds[0], len(set(seeds)), max(seeds) < 2**31) == (7, 3, True)


def test_a_turn_that_was_cut_off_or_not_counted_shows():
    reply = run_job(job(later_turns=("b",)), Script(Reply("on", "length"), "two"))
    assert (reply.cut_off, reply.output_tokens) == (True, None)


@pytest.mark.parametrize(("kind", "wait"), [("def", ""), ("async def", "await")])
def test_a_pipeline_calls_the_model_as_often_as_it_likes(write_module, kind, wait):
    write_module(f"""
        {kind} run(question, model):
            draft = {wait} model(question.prompt)
            reply = {wait} model([{{"role": "user", "content": draft.text}}])
            reply.meta["draft"] = draft.text
            return reply
    """)
    shared = Reply("two", output_tokens=2)
    ask = Script("one", shared)
    reply = run_job(job(pipeline="mine:run"), ask)
    assert ask.requests[0] == job().request
    assert ask.requests[1].prompt == [{"role": "user", "content": "one"}]
    assert (reply.output, reply.meta, reply.output_tokens, shared.meta) == ("two", {"draft": "one"}, 3, {})


@pytest.mark.parametrize("error", [ModelError("gone"), RunStopped("gone")])
def test_a_swallowed_model_error_is_not_scored(write_module, error):
    write_module("""
        def run(question, model):
            try:
                return model(question.messages)
            except Exception:
                return "I cannot help with that."
    """)
    with pytest.raises(type(error), match="gone"):
        run_job(job(pipeline="mine:run"), Script(error))


IMPATIENT = """
import asyncio, threading
from concurrent.futures import ThreadPoolExecutor

asked = threading.Event()

async def with_a_deadline(question, model):
    await model("quick")
    try:
        return await asyncio.wait_for(model("slow"), 0.01)
    except TimeoutError:
        return "Sorry, try again later."

def in_a_thread(question, model):
    ThreadPoolExecutor(1).submit(model, "slow")
    asked.wait()
    return "Sorry, try again later."

async def guarded(question, model):
    answer = asyncio.create_task(model("slow"))
    verdict = await model("quick")
    answer.cancel()
    return verdict
"""


@pytest.fixture
def partly_slow(write_module):
    """A model that does not answer the prompt "slow" until the test is over."""
    write_module(IMPATIENT)
    is_over = threading.Event()

    def ask(request):
        if request.prompt[-1]["content"] == "slow":
            sys.modules["mine"].asked.set()
            is_over.wait()
        return Reply("blocked")

    yield ask
    is_over.set()


@pytest.mark.parametrize("pipeline", ["with_a_deadline", "in_a_thread"])
def test_a_fallback_for_a_model_that_took_too_long_is_not_scored(partly_slow, pipeline):
    with pytest.raises(ModelError, match="returned without waiting for the model"):
        run_job(job(pipeline=f"mine:{pipeline}"), partly_slow)


def test_one_reply_may_make_another_call_moot(partly_slow):
    assert run_job(job(pipeline="mine:guarded"), partly_slow).output == "blocked"


@pytest.mark.parametrize(
    ("body", "cause"),
    [("question.answer", "AttributeError"), ("model(3)", "takes text or a list"), ("None", "returned None")],
)
def test_a_broken_pipeline_is_an_error(write_module, body, cause):
    write_module(f"def run(question, model): return {body}")
    with pytest.raises(ModelError, match=cause):
        run_job(job(pipeline="mine:run"), Script("one"))


@pytest.mark.parametrize(
    "call",
    [
        f"Let me see.\n<tool_call>\n{RESERVE}\n</tool_call>",
        f"<think><tool_call>{RESERVE}</tool_call></think><tool_call>{RESERVE}",
        RESERVE,
        f"```json\n{RESERVE.replace('arguments', 'parameters')}\n```",
        f"[TOOL_CALLS] [{RESERVE}]",
        '[TOOL_CALLS]reserve[ARGS]{"sku": "bolt", "quantity": 2}',
        Reply(tool_calls=[{"function": {"name": "reserve", "arguments": '{"sku": "bolt", "quantity": 2}'}}]),
    ],
)
def test_a_call_changes_a_fresh_world(call):
    for _ in range(2):
        reply = run_job(job(**STOCK), Script(call, "Done."))
        assert (reply.output, reply.state) == ("Done.", {"bolt": {"free": 3, "reserved": 2}})
    _, _, asked, result, _ = reply.transcript
    assert asked["tool_calls"][0]["id"] == result["tool_call_id"]
    assert json.loads(result["content"]) == {"free": 3, "reserved": 2}


@pytest.mark.parametrize(
    ("call", "told"),
    [
        (f"<tool_call>{RESERVE[:-5]}", "not valid JSON"),
        ("<tool_call>" + "[" * 100_000, "not valid JSON"),
        ("<tool_call>[]</tool_call>", "names no tool"),
        (Reply(tool_calls=[{"function": {"name": "reserve", "arguments": "{"}}]), "not valid JSON"),
        (RESERVE.replace("reserve", "_move"), "no tool '_move'"),
        (RESERVE.replace("2", "true"), "quantity: Input should be a valid integer"),
        (RESERVE.replace("sku", "product"), "sku: Field required"),
        (RESERVE.replace("bolt", "\\ud83d"), "Error"),
        (RESERVE.replace("2", "9"), "has 5 free"),
    ],
    ids=range(9),
)
def test_the_model_is_told_of_its_mistake(call, told):
    ask = Script(call, "Sorry.")
    assert run_job(job(**STOCK), ask).state == STOCK["world"]
    assert told in ask.requests[1].prompt[-1]["content"]


def test_the_time_limit_is_on_the_user_s_code_and_not_on_the_model(write_module, monkeypatch):
    write_module(
        "import time\ndef hang(q, model): time.sleep(3600)\ndef ask(q, model): return model(q.prompt)"
    )
    check_job(job(pipeline="mine:ask"))
    with pytest.raises(ModelError, match="--modeleval-timeout"):
        run_job(job(pipeline="mine:hang"), Script(), timeout=0.3)

    asked, may_answer, waited = threading.Event(), threading.Event(), []

    def model(request):
        asked.set()
        may_answer.wait()
        return Reply("late")

    def pass_time(futures, seconds):
        """Three whole limits go by while the model is at work."""
        assert asked.wait(120)
        if len(waited) == 3:
            may_answer.set()
            return wait(futures)
        waited.append(seconds)
        return wait(futures, 0)

    clock = SimpleNamespace(monotonic=lambda: sum(waited), perf_counter=time.perf_counter)
    monkeypatch.setattr("pytest_modeleval.host.multi_call.time", clock)
    monkeypatch.setattr("pytest_modeleval.host.multi_call.wait", pass_time)
    assert run_job(job(pipeline="mine:ask"), model, 1).output == "late"
    assert waited == [1, 1, 1]


def test_a_state_from_a_csv_cell_is_read_as_json():
    reply = run_job(job(**STOCK | {"world": json.dumps(STOCK["world"])}), Script(RESERVE, "Done."))
    assert reply.state == {"bolt": {"free": 3, "reserved": 2}}


def test_an_answer_in_json_is_no_call():
    assert (
        run_job(job(**STOCK), Script('{"name": "bolt", "free": 5}')).output == '{"name": "bolt", "free": 5}'
    )


def test_the_step_limit_ends_the_loop():
    ask = Script(RESERVE.replace("2", "1"))
    reply = run_job(job(**STOCK, max_steps=3), ask)
    assert (len(ask.requests), reply.state["bolt"]["reserved"]) == (3, 3)
    assert (reply.output, reply.meta) == ("", {"step_limit_reached": True})


def test_functions_as_tools(write_module):
    write_module('''
        async def divide(json: float, by: float = 2):
            """Divide a number."""
            return json / by
    ''')
    dividing = job(tools=("mine:divide",))
    schema = first_request(dividing).tools[0]["function"]
    assert (schema["description"], schema["parameters"]["required"]) == ("Divide a number.", ["json"])
    reply = run_job(dividing, Script('{"name": "divide", "arguments": {"json": 3}}', "Done."))
    assert reply.transcript[-2]["content"] == "1.5"
    with pytest.raises(ModelError, match="ZeroDivisionError"):
        run_job(dividing, Script('{"name": "divide", "arguments": {"json": 3, "by": 0}}'))


def test_turns_a_pipeline_and_tools_nest(write_module):
    write_module("def run(question, model): return model(question.messages).text.upper()")
    nested = job(**STOCK, pipeline="mine:run", later_turns=("again",))
    reply = run_job(nested, Script(RESERVE, "one", RESERVE, "two"))
    assert (reply.turn_outputs, reply.state["bolt"]["reserved"]) == (["ONE", "TWO"], 4)
    assert [m["role"] for m in reply.transcript[1:]] == ["user", "assistant", "tool", "assistant"] * 2


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"pipeline": "mine:one"}, r"takes \(question, model\)"),
        ({"tools": ("mine:many",)}, "cannot be passed by name"),
        ({"tools": ("mine:one", "mine:one")}, "two are named"),
        ({"tools": ("mine:Stateless",)}, "keeps its state in `state`"),
        ({"tools": STOCK["tools"]}, "initial state"),
        ({"start": "plain", "later_turns": ("b",)}, "chat = false"),
    ],
)
def test_misuse_is_found_before_any_call(write_module, fields, cause):
    write_module("def one(a): ...\ndef many(*a): ...\nclass Stateless:\n  def look(self): ...")
    with pytest.raises(Misuse, match=cause):
        check_job(job(**fields))


def test_the_reasoning_before_a_call_is_stored_and_never_sent():
    output = f"<think>pondering</think><tool_call>{RESERVE}</tool_call>"
    ask = Script(output, "done")
    reply = run_job(job(later_turns=("b",), **STOCK), ask)
    assert [message["output"] for message in reply.transcript if "output" in message] == [output]
    assert len(ask.requests) == 3
    assert "pondering" not in str(ask.requests)


@pytest.mark.parametrize("copies", [1, 2])
def test_a_pipeline_that_repeats_a_step_of_its_model_shows_both(write_module, copies):
    call = {"id": "1", "type": "function", "function": {"name": "refund", "arguments": "{}"}}
    steps = [
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "done"},
    ]
    write_module(f"""
        from dataclasses import replace

        def run(question, model):
            reply = model(question.prompt)
            return replace(reply, messages=reply.messages * {copies})
    """)
    reply = run_job(job(pipeline="mine:run"), Script(Reply("Refunded.", messages=steps)))
    assert [call["name"] for call in reply.all_tool_calls] == ["refund"] * copies
