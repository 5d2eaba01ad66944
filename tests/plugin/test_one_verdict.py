# ruff: noqa: F811
"""Every kind of metric, through pytest, `compare` and shards."""

import json
import random
import string

import pytest

from tests.plugin.bigram.installed import project  # noqa: F401

pytestmark = pytest.mark.slow

LABELS = ["cat", "dog", "eel"]
KINDS = {
    "exact": 'scorer = "exact"',
    "fields": 'scorer = "json_fields"',
    "f1": f'[metrics]\ncorrect = {{ scorer = "macro_f1", labels = {json.dumps(LABELS)} }}',
    "slop": '[metrics]\ncorrect = { scorer = "slop", phrases = ["eel"] }',
    "letters": '[metrics]\ncorrect = "letters"',
}
LETTERS = """
from pytest_modeleval import Score, scorer

@scorer(lower_is_better=False)
def letters(text, answer):
    return Score(None) if text == "eel" else 0.5 + sum(a == b for a, b in zip(text, answer))
"""


def written(kind, label):
    return json.dumps({"pet": label, "legs": len(set(label + "cat"))}) if kind == "fields" else label


def add_suite(project, name, kind, keys, **columns):
    rows = [
        {"id": f"q{at}", "prompt": f"{name} {at}", "answer": written(kind, key)}
        | {column: values[at] for column, values in columns.items()}
        for at, key in enumerate(keys)
    ]
    project.suite(KINDS[kind], name=name, rows=rows)


def replies(name, kind, labels):
    return [
        {"suite": name, "id": f"q{at}", "output": written(kind, label)} for at, label in enumerate(labels)
    ]


def assert_all_routes_agree(project, model, shards):
    """Gives the report that they agree on."""
    status = project.run(model, baseline="base", out="whole").ret
    project.baseline(model, out="alone")
    for number in range(1, shards + 1):
        project.baseline(model, "--modeleval-shard", f"{number}/{shards}", baseline="base", out=f"s{number}")
    assert project.cli("compare", "base", "alone", "--out", "compared")[0] == status
    assert project.cli("merge", *(f"s{n}" for n in range(1, shards + 1)), "--out", "merged")[0] == status
    whole, compared, merged = (
        {part: value for part, value in project.read(f"{run}/report.json").items() if part != "settings"}
        for run in ("whole", "compared", "merged")
    )
    assert whole == compared == merged
    return whole


@pytest.mark.parametrize("seed", range(4))
def test_pytest_compare_and_shards_agree_on_replies(project, seed):
    rng, before, after = random.Random(seed), [], []
    project.write("conftest.py", LETTERS)
    for kind in KINDS:
        keys = rng.choices(LABELS, k=rng.choice([2, 9, 30]))
        columns = {"category": rng.choices("ab", k=len(keys))}
        if rng.random() < 0.5:
            columns["cluster"] = [f"u{rng.randrange(12)}" for _ in keys]
        add_suite(project, kind, kind, keys, **columns)
        for side, noise in ((before, 0.2), (after, 0.8 if seed % 2 else 0.2)):
            side += replies(
                kind, kind, [rng.choice([*LABELS, ""]) if rng.random() < noise else key for key in keys]
            )
    project.rows("before.jsonl", before)
    project.rows("after.jsonl", after)
    project.baseline("before.jsonl")
    report = assert_all_routes_agree(project, "after.jsonl", rng.randint(2, 5))
    assert report["verdict"] == ("fail" if seed % 2 else "pass")


def text(seed, letters):
    return "".join(random.Random(seed).choices(string.ascii_lowercase, k=letters))


@pytest.mark.parametrize(("seed", "texts", "shards"), [(0, 1, 2), (1, 4, 3), (2, 35, 4)])
def test_pytest_compare_and_shards_agree_on_likelihoods(project, seed, texts, shards):
    project.suite(name="texts", rows=[{"text": text(f"{seed} {n}", 900)} for n in range(texts)])
    choices = [
        {"prompt": text(n, 5), "choices": [text(f"a{n}", 2), text(f"b{n}", 3)], "answer": "A"}
        for n in range(20)
    ]
    project.suite('[metrics]\nchance = "choice_probability"\nright = "likeliest"', rows=choices)
    project.baseline("bigram:0")
    report = assert_all_routes_agree(project, "bigram:2", shards)
    [perplexity] = [row["change"] for row in report["metrics"] if row["metric"] == "perplexity"]
    assert (report["verdict"], perplexity["units"]) == ("fail", texts if texts >= 30 else 4 * texts)


@pytest.mark.parametrize("kind", ["exact", "fields", "f1"])
def test_the_same_answers_fail_the_whole_run_under_any_scorer(project, kind):
    keys, before, after = ["cat", "dog"] * 25, [], []
    wrong = ["dog", "cat"] * 25
    for name in (f"s{number}" for number in range(10)):
        add_suite(project, name, kind, keys)
        before += replies(name, kind, keys[:48] + wrong[48:])
        after += replies(name, kind, wrong[:6] + keys[6:])
    project.rows("before.jsonl", before)
    project.rows("after.jsonl", after)
    result = project.run("after.jsonl", "--junitxml=junit.xml", baseline="before.jsonl", out="new")
    assert (result.ret, project.junit_failures()) == (1, ["::whole run"])


def test_a_text_that_only_rounding_moved_is_listed_nowhere_as_lost(project):
    project.suite(rows=[{"text": text(n, 60)} for n in range(40)])
    project.baseline("bigram:0")
    project.baseline("bigram:0.000001", baseline="base", out="new")
    assert project.read("new/scores.jsonl") != project.read("new/baseline_scores.jsonl")
    assert project.metric("new", "perplexity")["change"]["lost"] == 0
    assert json.loads(project.cli("show", "new", "--lost", "--won", "--json")[1]) == []


def test_a_wrong_pool_or_number_of_looks_is_refused(project):
    project.suite()
    project.baseline(project.replies("a.jsonl"), baseline="a.jsonl")
    assert project.cli("show", "base", "--pool", 1) == (
        4,
        "modeleval: --pool 1: the whole run of base has 0 pools.\n",
    )
    assert "give the number of runs" in project.refused("a.jsonl", "--modeleval-looks", 0)
