"""examples/judge, from an unchecked judge to a gate that passes."""

import json
import shutil
from pathlib import Path

from tests.labels.judged_runs import label
from tests.made_runs import loaded

# It gives no verdict on the reply about dough.
JUDGE = """
import re

def judge(messages):
    prompt = messages[0]["content"]
    cue = re.search(r'"(VERDICT[-\\w]*): yes"', prompt)[1]
    return "Hard to say." if "Bubbles" in prompt else f"{cue}: {'no' if 'closer' in prompt else 'yes'}"
"""


def test_labels_settle_what_the_judge_could_not(pytester):
    shutil.copytree(Path(__file__).parents[2] / "examples" / "judge", pytester.path / "evals")
    pytester.makepyfile(rules=JUDGE)

    def run(name):
        options = [
            "--model=evals/replies.jsonl",
            "--modeleval-judge=py:rules:judge",
            f"--modeleval-out={name}",
        ]
        result = pytester.runpytest_subprocess("evals", *options)
        assert (pytester.path / name).is_dir(), result.stderr.str()
        return result, json.loads((pytester.path / name / "report.json").read_text())

    result, report = run("first")
    assert (result.ret, report["verdict"]) == (1, "incomplete")
    assert "modeleval review" in result.stdout.str()

    label(
        loaded(pytester.path / "first"),
        pytester.path / "labels",
        lambda c: c.key.id != "seasons",
        count=None,
    )
    result, report = run("second")
    assert (result.ret, report["verdict"]) == (0, "pass")
    assert (report["metrics"][0]["k"], report["metrics"][0]["n"]) == (5, 6)
    assert "Human labels stand in" in result.stdout.str()
