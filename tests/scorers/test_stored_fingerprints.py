"""Stored runs and labels hold fingerprints, so moving or rewording a built-in scorer must not change one.

If it did, costly scores would be computed again and every judge's check would end. A value in
stored_fingerprints.json may change only with that scorer's version, or with the judge's prompt.
"""

import json
from pathlib import Path

from pytest_modeleval import scorers
from pytest_modeleval.scorers.declare import traits_of
from pytest_modeleval.scorers.registry import Registry

STORED = json.loads(Path(__file__).with_name("stored_fingerprints.json").read_text())

CONFTEST = """
from pytest_modeleval import scorer, scorers
from pytest_modeleval.scorers import choice
from pytest_modeleval.scorers.prose import STOCK_PHRASES, slop

@scorer
def by_attribute(text, answer):
    return scorers.stated_number(text, answer)

@scorer
def by_name(text):
    return choice(text, "A")

@scorer(lower_is_better=True)
def by_module(text):
    return slop(text, phrases=list(STOCK_PHRASES[:5]))

@scorer(costly=True)
def own_judge(text, *, item, judge):
    return scorers.judge(text, item=item, judge=judge, rubric="It is a number.")
"""
METRICS = """
[metrics]
by_attribute = "by_attribute"
by_name = "by_name"
by_module = "by_module"
own_judge = "own_judge"
stated_number = "stated_number"
slop = { scorer = "slop", phrases = "phrases.txt" }
judge = { scorer = "judge", rubric = "It is a number." }
sampled_judge = { scorer = "judge", rubric = "It is a number.", judge_decoding = { seed = 1 } }
judged_refusal = { scorer = "refusal", judge = true, lower_is_better = false }
"""


def test_each_built_in_scorer_keeps_its_fingerprint():
    assert {name: Registry().fingerprint(name) for name in scorers.__all__} == STORED["built-in scorers"]


def test_metrics_that_use_built_in_scorers_keep_their_fingerprints(project):
    project.write("evals/conftest.py", CONFTEST)
    project.write("evals/phrases.txt", "delve")
    project.write("grader.py", "def ask(messages): return 'VERDICT: yes'")
    project.suite(METRICS, n=2)

    project.run(project.replies("replies.jsonl", n=2), "--modeleval-judge", "py:grader:ask", out="run")

    metrics = project.read("run/manifest.json")["suites"]["quiz"]["metrics"]
    fingerprints = {name: [metric["fingerprint"], metric.get("tools")] for name, metric in metrics.items()}
    assert fingerprints == STORED["metrics"]


def test_the_python_harness_keeps_its_name(tmp_path):
    assert STORED["python harness"] in traits_of(scorers.python_tests).prepare({}, tmp_path).split(", ")
