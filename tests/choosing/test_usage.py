"""Each run's cost and latency, which must never look smaller than they are."""

import json

import pytest

from pytest_modeleval.records import Reply
from tests.choosing.candidates import changed_reply, compared, folder, model, right  # noqa: F401
from tests.made_runs import joined

PAID = """
import echo, re

def model(messages):
    return {"output": echo.right(messages), "prompt_tokens": 100, "output_tokens": 10}

big = small = tiny = model

def lavish(messages):
    label = re.findall(r"VERDICT[-0-9a-f]*", str(messages))[-1:] or ["Go on"]
    return {"output": f"{label[0]}: yes", "prompt_tokens": 10**6, "output_tokens": 10**6}

def twice(question, model):
    model("think about 1")
    return model(question.messages).text
"""


def costs(data):
    return {run["run"]: run["cost_per_1000"] and run["cost_per_1000"]["mean"] for run in data["ranking"]}


def compare(project, *runs):
    return json.loads(project.cli("compare", *runs, "--json")[1])


@pytest.mark.parametrize("where", ["suite", "option"])
def test_each_run_is_priced_at_its_own_rates(project, where):
    project.write("paid.py", PAID)
    for name, price in (("big", 10), ("small", 2), ("tiny", 1)):
        in_suite = price if where == "suite" else 99
        prices = f"prompt_price = {in_suite}, output_price = {in_suite}"
        project.suite(f'[metrics]\ncost = {{ scorer = "cost", {prices} }}', n=8)
        options = [f"--modeleval-prices={price},{price}"] if where == "option" else []
        project.baseline(f"py:paid:{name}", *options, out=name)

    data = compare(project, "big", "small", "tiny")
    assert costs(data) == pytest.approx({"big": 1.1, "small": 0.22, "tiny": 0.11})
    for run, saved in zip(
        [*data["runs"], compare(project, "big", "tiny")], (880e-6, 990e-6, 990e-6), strict=True
    ):
        [row] = [row for row in run["metrics"] if row["metric"] == "cost"]
        assert row["change"]["delta"] == pytest.approx(-saved)


def test_every_call_of_the_model_is_paid_for_and_none_of_a_judge_or_a_user(project):
    project.write("paid.py", PAID)
    judged = '[metrics]\ncorrect = "contains"\nkind = { scorer = "judge", rubric = "Is it kind?" }\n'
    project.suite(f'{judged}[user]\ngoal = "Hear a number."\nmax_turns = 2', n=4)
    helpers = [
        f"--modeleval-{option}"
        for role in ("judge", "user")
        for option in (f"{role}=py:paid:lavish", f"{role}-revision=1")
    ]
    for name, pipeline in (("once", "none"), ("again", "none"), ("twice", "paid:twice")):
        options = ["--modeleval-prices=1,1", f"--modeleval-pipeline={pipeline}", *helpers]
        project.baseline("py:paid:model", *options, out=name)
    assert costs(compare(project, "once", "again", "twice")) == pytest.approx(
        {"once": 0.22, "again": 0.22, "twice": 0.44}
    )


def test_a_run_that_was_given_no_prices_is_said_to_be_at_the_suites(project):
    project.write("paid.py", PAID)
    project.suite('[metrics]\ncost = { scorer = "cost", prompt_price = 1, output_price = 1 }', n=4)
    project.baseline("py:paid:small", "--modeleval-prices=2,2", out="small")
    project.baseline("py:paid:big", out="big")
    said = project.cli("compare", "small", "big", "--out", "choice.html")[1]
    assert "The cost of big is at the suite's prices." in said


def test_an_unknown_cost_is_no_saving():
    told = compared(
        base=model(right(800, 1000), 10),
        uncounted=changed_reply(model(right(800, 1000), 1), 7, output_tokens=None),
        unpriced=model(right(800, 1000)),
        stated=model(right(800, 1000), reply=Reply("a reply", meta={"cost": 0.002})),
    )
    assert costs(told.data) == pytest.approx({"base": 1.5, "uncounted": None, "unpriced": None, "stated": 2})
    assert told.pick[0] == "base"
    assert "No cost is known for uncounted: not every reply has its token counts." in told.text
    assert "No cost is known for unpriced: no prices were given with --modeleval-prices." in told.text


def test_cached_replies_give_no_latency_unless_a_timed_suite_has_one():
    def cached():
        return changed_reply(model(right(50)), 3, seconds=None)

    told = compared(base=model(right(50)), a=cached(), b=cached())
    assert [run["median_seconds"] for run in told.runs.values()] == [0.5, None, None]

    timed = model([2.0] * 10, name="timed", reply=Reply("a reply", seconds=2.0), metric={"timed": True})
    told = compared(**{name: joined(cached(), timed) for name in ("old", "c", "d")})
    assert [run["median_seconds"] for run in told.runs.values()] == [2.0] * 3
