"""What changes a metric's fingerprint, and what does not."""

import json

import pytest

from pytest_modeleval import scorers
from pytest_modeleval.comparison.store import load_compared_run
from pytest_modeleval.scorers.declare import Traits
from tests.labels.judged_runs import label
from tests.made_runs import MadeRun

FILES = {
    "evals/conftest.py": '''
import re
import pytest
import tables
import extras
from pytest_modeleval import Score, scorer, scorers
from helpers import Rule, make

LIMIT = 50
UNUSED = 1

@scorer
def mine(text, answer):
    """Short and right."""
    return Score(len(text) < LIMIT and Rule().holds(text) and bool(scorers.exact(text, answer)))

made = make(3)

@pytest.fixture
def longest():
    return 20
''',
    "helpers.py": """
from pytest_modeleval import scorer
import tables

class Rule:
    def holds(self, text):
        from late import least
        return text not in tables.BANNED and len(text) >= least() and all(f(text) for f in tables.CHECKS)

def make(n):
    return scorer(lambda text: len(text) < n)

def spare():
    return 'spare'
""",
    "late.py": "def least():\n    return 1\n",
    "tables.py": "BANNED = ['x']\nBANNED.append('y')\nCHECKS = []\n",
    "extras.py": "import tables\n@tables.CHECKS.append\ndef check(text):\n    return text != 'z'\n",
    "evals/test_quiz.py": """
import pytest

@pytest.mark.modeleval("quiz.eval.toml")
def test_short(reply, longest):
    assert len(reply.text) < longest
""",
}


def fingerprints(project, out, *edits, files=FILES):
    for name, text in files.items():
        for old, new in edits:
            name, text = name.replace(old, new), text.replace(old, new)
        project.write(name, text)
    project.pytester.syspathinsert()
    project.suite('[metrics]\nmine = "mine"\nmade = "made"\nexact = "exact"', n=2)
    project.baseline(project.replies("replies.jsonl", n=2), out=out)
    metrics = project.read(f"{out}/manifest.json")["suites"]["quiz"]["metrics"]
    return {name: metrics[name]["fingerprint"] for name in ("mine", "made", "exact", "short")}


def changed(before, after):
    return {name for name in before if before[name] != after[name]}


def test_layout_comments_and_moves_change_nothing(project):
    edits = [
        ("LIMIT = 50", "LIMIT = (\n    50  # characters\n)"),
        ("Short and right.", "Other words."),
        ("import re\n", '"""A docstring."""\n'),
        ("import tables\nimport extras", "import extras\nimport tables"),
        ("'x'", '"x"'),
        ("helpers", "moved_helpers"),
        ("Score, scorer, scorers", "scorers, scorer\nfrom pytest_modeleval.records import Score"),
    ]
    assert fingerprints(project, "a") == fingerprints(project, "b", *edits)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("LIMIT = 50", "LIMIT = 500", "mine short"),
        (">= least", "> least", "mine short"),
        ("return 1", "return 1.0", "mine short"),
        ("make(3)", "make(30)", "made mine short"),
        ("append('y')", "append('yy')", "made mine short"),
        ("!= 'z'", "!= 'zz'", "made mine short"),
        ("return 20", "return 200", "short"),
        ("UNUSED = 1", "@scorer\ndef another(text): return True", "short"),
        ("'spare'", "'other'", ""),
    ],
)
def test_a_change_counts_where_it_is_reached(project, old, new, expected):
    assert changed(fingerprints(project, "a"), fingerprints(project, "b", (old, new))) == {*expected.split()}


def test_a_docstring_counts_where_it_is_read(project):
    reads = ("LIMIT and", "len(mine.__doc__) and")
    assert "mine" in changed(
        fingerprints(project, "a", reads), fingerprints(project, "b", reads, ("Short", "S"))
    )


def test_a_new_version_of_a_built_in_counts_for_those_that_call_it(project, monkeypatch):
    before = fingerprints(project, "a")
    monkeypatch.setattr(scorers.contains, "modeleval_traits", Traits(version=99))
    assert fingerprints(project, "b") == before
    monkeypatch.setattr(scorers.exact, "modeleval_traits", Traits(version=99))
    assert changed(before, fingerprints(project, "c")) == {"mine", "exact", "short"}


OWN_JUDGE = """
from pytest_modeleval import scorer, scorers

@scorer
def fair(text, *, item, judge):
    return scorers.judge(text, item=item, judge=judge, rubric="It is a number.")
"""
JUDGE = r"""
def ask(messages):
    return "VERDICT: " + ("no" if "\nno\n" in messages[-1]["content"] else "yes")
"""


@pytest.mark.slow
def test_a_judge_s_check_outlasts_a_comment_and_ends_with_its_code(project):
    def unchecked(out, replies, conftest=OWN_JUDGE, judge=JUDGE):
        project.write("evals/conftest.py", conftest)
        project.write("grader.py", judge)
        project.run(replies, "--modeleval-judge", "py:grader:ask", out=out, apart=True)
        return bool(project.read(f"{out}/manifest.json")["suites"]["quiz"]["metrics"]["fair"]["unchecked"])

    project.suite('[metrics]\nfair = "fair"', n=120)
    first, later = project.replies("1.jsonl", range(60), 120), project.replies("2.jsonl", range(60, 120), 120)
    assert unchecked("a", first)
    label(MadeRun.of(load_compared_run(project.path / "a")), project.path / "labels")
    assert not unchecked("b", later, OWN_JUDGE + "# Note\n", "# Note\n" + JUDGE)
    assert unchecked("c", first, OWN_JUDGE.replace("a number", "a numeral"))

    # A sample that knew its judge by bytes holds as far as its verdicts are repeated.
    (file,) = (project.path / "labels").iterdir()
    sample, *labels = file.read_text().splitlines(keepends=True)
    old = {key: value for key, value in json.loads(sample).items() if key != "code"} | {"judge": "0" * 16}
    file.write_text("".join([json.dumps(old) + "\n", *labels]))
    assert not unchecked("d", first)
    assert unchecked("e", first, judge=JUDGE.replace('"no" if', '"yes" if'))
