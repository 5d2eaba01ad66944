# ruff: noqa: F811
"""Perplexity, drift and their like, through whole runs of a model whose probabilities are known."""

import math
import random
import string

import numpy as np
import pytest

from pytest_modeleval.comparison.relative import own_part
from pytest_modeleval.runs.store import load_run
from tests.plugin.bigram.bigram_backend import rows
from tests.plugin.bigram.installed import project  # noqa: F401

pytestmark = pytest.mark.slow

TEXTS = ["".join(random.Random(n).choices(string.ascii_lowercase, k=40 + 9 * n)) for n in range(12)]
BOTH = '[metrics]\nperplexity = "perplexity"\ndrift = "drift"\n'
MOVED = '[metrics]\ndrift = "drift"\nchanged = "changed"\n'
LIMIT = '[[gate]]\nmetric = "drift"\nbelow = 0.01\n'
LONGER = """
from pytest_modeleval import scorer

@scorer(costly=True, lower_is_better=True)
def letters_moved(text, *, baseline):
    return sum(a != b for a, b in zip(text, baseline.text))
"""


def texts(project, keys=BOTH):
    project.suite(keys, rows=[{"text": text} for text in TEXTS])


def questions(project, keys=MOVED):
    prompts = [*string.ascii_lowercase[:11], "hush"]
    project.suite(keys, rows=[{"id": prompt, "prompt": prompt, "answer": "x"} for prompt in prompts])


def nats(noise, text, first=" "):
    return -rows(noise, text, first)[range(len(text)), list(map(ord, text))].sum()


def divergences(before, after, pairs):
    """Over the whole vocabulary, at each position of each (text, letter before it)."""
    old, new = (np.concatenate([rows(noise, *pair) for pair in pairs]) for noise in (before, after))
    return (np.exp(old) * (old - new)).sum(axis=1), (old.argmax(axis=1) == new.argmax(axis=1)).mean()


def values(project, run, metric, side=""):
    return [row["value"] for row in project.read(f"{run}/{side}scores.jsonl") if row["metric"] == metric]


def test_texts_are_measured_and_gated_from_a_stored_run(project):
    texts(project, BOTH + LIMIT)
    project.baseline("bigram:0")
    total, size = sum(nats(0, text) for text in TEXTS), sum(map(len, TEXTS))
    row = project.metric("base", "perplexity")
    assert row["mean"] == pytest.approx(math.exp(total / size))
    assert row["beside"] == {"bits per byte": pytest.approx(total / size / math.log(2))}
    assert set(values(project, "base", "drift")) == {None}

    project.baseline("bigram:0", baseline="base", out="same")
    assert set(values(project, "same", "drift")) == {0}

    assert project.run("bigram:0.5", baseline="base", out="moved").ret == 1
    each, same_top = divergences(0, 0.5, [(text, " ") for text in TEXTS])
    row = project.metric("moved", "drift")
    assert row["mean"] == pytest.approx(each.mean(), rel=0.02)
    assert row["beside"]["same top token %"] == pytest.approx(same_top)
    assert row["beside"]["99th percentile"] == pytest.approx(np.quantile(each, 0.99), rel=0.15)
    assert {
        key
        for row in project.read("moved/baseline_outputs.jsonl")
        for t in row["tokens"].values()
        for key in t
    } == {"ends", "logprobs", "greedy"}


def test_every_route_gives_the_same_drift_on_the_baselines_replies(project):
    questions(project)
    project.baseline("bigram:0")
    project.baseline("bigram:0.5", baseline="base", out="stored")
    before, after = (
        {r["id"]: r["output"] for r in project.read(f"{run}/outputs.jsonl")} for run in ("base", "stored")
    )
    each, _ = divergences(0, 0.5, [(text, id_) for id_, text in before.items() if text])
    assert project.metric("stored", "drift")["mean"] == pytest.approx(each.mean(), rel=0.05)
    changed = values(project, "stored", "changed")
    assert changed == [before[id_] != after[id_] for id_ in before]
    assert 0 < sum(changed) < 11
    assert project.metric("stored", "correct")["n"] == 12

    project.baseline("bigram:0.5", "-n", "2", baseline="bigram:0", out="live")
    for shard in "12":
        project.baseline("bigram:0.5", f"--modeleval-shard={shard}/2", baseline="base", out=f"s{shard}")
    assert project.cli("merge", "s1", "s2", "--out", "merged")[0] == 0
    assert project.cli("compare", "base", "stored", "--out", "compared")[0] == 0
    project.baseline("stored", baseline="base", out="replayed")
    for run in ("live", "merged", "compared", "replayed"):
        assert project.content(run) == project.content("stored"), run


def test_a_run_that_had_a_baseline_serves_as_one_and_its_drift_is_never_reused(project):
    questions(project)
    project.baseline("bigram:0")
    project.baseline("bigram:2", baseline="base", out="second")
    project.baseline("bigram:2", baseline="second", out="third")
    assert set(values(project, "third", "drift")) == {0, None}
    assert project.read("third/manifest.json")["baseline"]["rescored"] == []

    project.baseline("bigram:2.01", out="near")
    status, printed = project.cli("compare", "near", "second", "--out", "compared")
    assert (status, set(values(project, "compared", "drift"))) == (0, {None})
    assert "--baseline near" in printed
    assert not any(values(project, "compared", "changed"))

    kept = own_part(load_run(project.path / "second")).results.replies.values()
    assert all(list(reply.tokens or [""]) == [reply.output] for reply in kept)
    assert not any("at_logprobs" in found for reply in kept for found in (reply.tokens or {}).values())


def test_a_gated_drift_that_stored_runs_cannot_give_does_not_pass(project):
    texts(project, BOTH + LIMIT)
    project.baseline("bigram:0")
    project.baseline("bigram:0.01", out="other")
    status, printed = project.cli("compare", "base", "other")
    assert status == 1
    assert "quiz::drift was not measured" in printed
    assert project.run("other", baseline="base").ret == 1
    assert project.cli("compare", "base", "base")[0] == 0


def test_a_baseline_from_before_drift_was_added_is_refused_with_the_way_out(project):
    questions(project, "")
    project.baseline("bigram:0")
    questions(project)
    assert "store the run again" in project.refused("bigram:0", baseline="base")
    questions(project, '[metrics]\nchanged = "changed"')
    project.baseline("bigram:0", baseline="base", out="changed")


def test_unlike_tokenizers_are_compared_in_bits_per_byte_and_have_no_drift(project):
    texts(project)
    project.baseline("bigram:0")
    vary = "--modeleval-vary=tokenizer"
    assert "same tokenizer" in project.refused("bigram:0:2", vary, baseline="base")
    texts(project, "")
    project.baseline("bigram:0", out="plain")
    project.baseline("bigram:0:2", vary, baseline="plain", out="wide")
    assert project.metric("wide", "perplexity")["mean"] == pytest.approx(
        project.metric("plain", "perplexity")["beside"]["bits per byte"]
    )


def test_answers_and_choices_are_scored_after_the_prompt(project):
    keys = (
        'budgets = [2]\n[metrics]\np = "perplexity"\nc = "choice_probability"\nsaid = "choice"\nd = "drift"'
    )
    project.suite(keys, rows=[{"prompt": "Pick", "choices": ["ab", "cd", "ef"], "answer": "cd"}])
    project.baseline("bigram:0", baseline="bigram:0")
    chances = [math.exp(-nats(0, text, "f")) for text in ("ab", "cd", "ef")]
    assert values(project, "base", "c") == [pytest.approx(chances[1] / sum(chances))]
    assert values(project, "base", "p") == [pytest.approx(chances[1] ** -0.5)]


def test_intervals_of_few_items_hold_only_values_that_the_metric_can_take(project):
    project.suite(name="texts", rows=[{"text": TEXTS[0]}, {"text": "q"}])
    long_option = TEXTS[0]
    rows = [
        {"prompt": prompt, "choices": ["ab", wrong], "answer": "ab"}
        for prompt, wrong in [("One", long_option), ("Two", long_option[:4]), ("Three", "cd")]
    ]
    project.suite('[metrics]\nchance = "choice_probability"', rows=rows)
    project.baseline("bigram:0")
    assert project.metric("base", "perplexity")["low"] == 1
    assert project.metric("base", "chance")["high"] == 1


def test_a_quick_run_samples_the_probabilities_of_choices(project):
    rows = [{"prompt": f"Pick {n}", "choices": ["ab", "cd"], "answer": "cd"} for n in range(300)]
    project.suite(
        '[metrics]\nchance = "choice_probability"\n[[gate]]\nmetric = "chance"\ntolerance = 0.2', rows=rows
    )
    project.baseline("bigram:0")
    project.run("bigram:0", "--modeleval-quick", "0.2", baseline="base", out="quick")
    assert project.verdict("quick") == "pass"
    assert "quiz" in project.read("quick/report.json")["passed_early"]["sampled"]


def test_a_users_scorer_gets_the_baselines_reply_and_no_stale_score(project):
    project.write("conftest.py", LONGER)
    questions(project, '[metrics]\nm = "letters_moved"\n[[gate]]\nmetric = "m"\nadvisory = true')
    project.baseline("bigram:0")
    project.baseline("bigram:2", baseline="base", out="second")
    assert any(values(project, "second", "m"))
    project.baseline("bigram:2", baseline="second", out="third")
    assert set(values(project, "third", "m") + values(project, "third", "m", "baseline_")) == {0}
    assert project.cli("compare", "base", "second", "--out", "again")[0] == 0
    assert values(project, "again", "m") == values(project, "second", "m")
    status, printed = project.cli("compare", "base", "third")
    assert status == 4
    assert "--model third --baseline base" in printed


@pytest.mark.parametrize(
    ("keys", "row", "message"),
    [
        (BOTH, {"prompt": "Hi", "answer": "x", "text": " "}, "the text is empty"),
        (BOTH, {"prompt": "Hi"}, "neither a text nor an answer"),
        (MOVED, {"text": "Hi"}, "a text and no prompt"),
        (
            '[metrics]\nc = "perplexity"\nd = "drift"',
            {"turns": ["a", "b"], "answer": "x"},
            "turns, a user or",
        ),
        (
            '[metrics]\np = {scorer = "perplexity", window = 8}\nd = {scorer = "drift", window = 9}',
            {"text": "Hi"},
            "windows of 8 and 9",
        ),
        ('[metrics]\nm = "letters_moved"', {"prompt": "Hi", "baseline": 3}, "Rename the column"),
    ],
)
def test_what_cannot_be_read_is_refused(project, keys, row, message):
    project.write("conftest.py", LONGER)
    project.suite(keys, rows=[row])
    assert message in project.refused("bigram:0")


def test_another_window_is_a_difference(project):
    texts(project, '[metrics]\np = {scorer = "perplexity", window = 8}\nd = "drift"')
    project.baseline("bigram:0")
    texts(project, '[metrics]\np = "perplexity"\nd = "drift"')
    assert "documents in windows of 8 in the baseline" in project.refused("bigram:0", baseline="base")


def test_a_judge_can_be_shown_the_baselines_reply(project):
    project.write(
        "conftest.py",
        """
        from pytest_modeleval import scorer

        @scorer(pairwise=True)
        def agrees(text, *, baseline, judge):
            return 0 if text == baseline.text else -1
        """,
    )
    project.suite('[metrics]\nm = "agrees"\n[[gate]]\nmetric = "m"\nadvisory = true', n=2)
    now, then = project.replies("now.jsonl", [1], n=2), project.replies("then.jsonl", n=2)
    project.baseline(now, "--modeleval-judge=py:echo:right", baseline=then)
    assert values(project, "base", "m") == [0, -1]
    assert values(project, "base", "m", "baseline_") == [0, 0]


def test_a_reply_that_is_also_the_answer_is_read_for_both_metrics(project):
    questions(project)
    project.baseline("bigram:0", out="said")
    said = project.read("said/outputs.jsonl")[:2]
    keys = '[metrics]\ndrift = "drift"\np = "perplexity"'
    project.suite(keys, rows=[{"prompt": row["id"], "answer": row["output"]} for row in said])
    project.baseline("bigram:0")
    assert project.run("bigram:2", baseline="base", out="new").ret == 1
    assert all(values(project, "new", "drift"))


def test_a_baseline_that_scores_otherwise_today_is_told_by_the_metrics_formula(project):
    project.suite('[metrics]\np = "perplexity"\nq = "likeliest"', n=4, choices=["ab", "cdef"], answer="A")
    project.baseline("bigram:0")
    project.suite(
        '[metrics]\np = "perplexity"\nq = "likeliest"',
        n=4,
        choices=["ab", "cdef"],
        answer=lambda i: "AB"[i > 2],
    )
    project.baseline("bigram:0", baseline="base", out="new")
    sentence = project.read("new/manifest.json")["baseline"]["rescored"][0]
    today = float(sentence.split()[-2].replace(",", ""))
    assert today == pytest.approx(project.metric("new", "p")["mean"], rel=0.01)
