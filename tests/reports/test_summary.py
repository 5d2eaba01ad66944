"""The short summary, slices, and the ranking of several runs."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest

from benchmarks.false_alarms import Design, simulated_run
from pytest_modeleval.records import Reply
from pytest_modeleval.reports.terminal import summary
from tests.made_runs import (
    PERPLEXITY,
    decision_of,
    flips,
    joined,
    made_run,
    report_of,
    text_score,
    with_terms,
)


def printed(run, **options):
    return summary(decision_of(run), **options)


def test_fourteen_suites_with_one_failure_fit_on_a_screen():
    run = simulated_run(Design(14, 5, 20, drop=0.8, where="in one category"), np.random.default_rng(0))
    for side in (run.results, run.baseline):
        side.replies.update({key: Reply("cut", "length") for key in side.replies if key.id == "1"})
    lines = printed(run, folder=Path("runs/new"))
    assert len(lines) <= 38
    assert [line.split()[0] for line in lines if line.startswith("  c")] == ["c0"]
    assert lines[-3].startswith("FAILED quiz::m0")
    assert lines[-1] == "To see the items: modeleval show runs/new --suite=quiz --metric=m0 --category=c0"
    assert sum(line.startswith("  c") for line in printed(run, verbose=True)) == 70


def test_a_thousand_categories_that_all_fell_are_cut_short():
    run = made_run(*flips(4000), categories=[f"c{n % 1000}" for n in range(4000)])
    assert len(printed(run)) < 25
    assert [row.category for row in report_of(run).metrics[1:12]] == [f"c{n}" for n in range(11)]


def test_a_large_change_in_tokens_is_always_mentioned():
    run = made_run(*flips(0, 10, 10))
    run.baseline.replies.update(
        dict.fromkeys(run.baseline.replies, Reply("a", prompt_tokens=10, output_tokens=5))
    )
    run.results.replies.update(
        dict.fromkeys(run.results.replies, Reply("a", prompt_tokens=80, output_tokens=6))
    )
    assert [line for line in printed(run) if "tokens: " in line] == [
        "Prompt tokens: 8 times the baseline's in quiz."
    ]


def test_a_suite_that_generates_nothing_claims_no_decoding():
    assert "tokens" not in printed(made_run([True], asks=("text",)))[0]


def test_slices_are_reported_and_never_gated(project):
    project.suite(
        'slices = ["Language"]', n=200, language=lambda i: "de" if i < 12 else "en", tier=lambda i: i % 2
    )
    project.baseline(project.replies("a.jsonl", range(100, 112), 200))
    result = project.run(project.replies("b.jsonl", range(12), 200), baseline="base", out="new")
    assert result.ret == 0
    result.stdout.fnmatch_lines(["quiz::correct by language*", "  de *0.0% *12/0 *"])
    rows = json.loads(project.cli("show", "new", "--by", "tier", "--json")[1])
    assert [(row["category"], row["n"], row["change"]["lost"]) for row in rows] == [
        ("0", 100, 6),
        ("1", 100, 6),
    ]
    assert "quiz::correct by tier" in project.cli("compare", "base", "new", "--by", "tier")[1]
    status, said = project.cli("show", "new", "--by", "teir")
    assert (status, "Did you mean 'tier'" in said) == (4, True)


def test_several_runs_open_with_a_ranking(project):
    project.suite(n=100)
    for name, wrong in (("base", range(30)), ("bad", range(60)), ("good", range(5)), ("best", range(4))):
        project.baseline(project.replies(f"{name}.jsonl", wrong, 100), out=name)
    status, said = project.cli("compare", "base", "bad", "good", "best")
    rows = [line.split() for line in said.splitlines()[2:6]]
    assert (status, [(row[1], row[-1]) for row in rows]) == (
        1,
        [("best", "good"), ("good", "best"), ("base", "baseline"), ("bad", "fail")],
    )


def test_the_printed_command_shows_the_lost_items(project):
    project.suite()
    project.baseline(project.replies("a.jsonl"))
    project.baseline(project.replies("b.jsonl", range(9)), out="new")
    said = project.cli("compare", "base", "new", "--out", "a run")[1]
    command = next(line for line in said.splitlines() if line.startswith("To see")).partition(": ")[2]
    assert project.cli(*shlex.split(command)[1:])[1].strip().endswith("9 lost.")


def failure(run):
    [line] = [line for line in printed(run) if line.startswith("FAILED")]
    return line


def test_a_failed_gate_says_its_tolerance_once_and_names_its_worst_categories_first():
    categories = [name for name in "abcde" for _ in range(20)]
    after = [text_score(3.1 + 0.05 * (n // 20) + n % 20 / 1e4) for n in range(100)]
    line = failure(made_run(after, [text_score(3)] * 100, categories=categories, metric=PERPLEXITY))
    assert line.count("tolerance") == line.count("baseline") == 1
    assert "Failed categories: 'e' (35.1% worse), 'd' (28.5% worse), 'c' (22.3% worse) and 2 more." in line


def test_where_only_categories_fail_the_worst_is_told_in_full():
    after = [False] * 10 + [True] * 40 + [False] * 20 + [True] * 80
    before = [True] * 100 + [False] * 30 + [True] * 20
    line = failure(made_run(after, before, categories=["a"] * 50 + ["b"] * 50 + ["c"] * 50))
    assert line.startswith("FAILED quiz::correct: In category 'b': 40.0 points below the baseline")
    assert "Other failed category: 'a' (20.0 points worse). Lost: 51, " in line


@pytest.mark.parametrize("limit", [{"above": 0.8}, {"max_count": 1}, {"max_drop": 0.05}, {"margin": 0.1}])
def test_a_limit_names_the_category_that_is_furthest_past_it_first(limit):
    after = [n % 50 >= 10 + 5 * (n // 50) for n in range(200)]
    categories = [name for name in "abcd" for _ in range(50)]
    gates = [limit | {"per_category": True}, {"advisory": True}]
    line = failure(made_run(after, [True] * 200, categories=categories, gates=gates))
    assert re.findall(r"In category '(.)'", line) == ["d", "c", "b"]


def among_three(lost):
    others = [made_run(*flips(30, 30, 200), name=name) for name in ("a", "b")]
    return joined(made_run(*flips(lost, 0, 200)), *others)


@pytest.mark.parametrize(
    ("run", "why"),
    [
        (among_three(4), "on so few changes, chance could"),
        (among_three(6), "among 3 tests, chance alone could"),
        (with_terms(made_run(*flips(6, 0, 200)), looks=4), "among 4 looks, chance alone could"),
    ],
)
def test_the_correction_is_blamed_only_for_what_would_be_confirmed_without_it(run, why):
    assert f"quiz::correct: its interval excludes zero, but {why} do that." in printed(run)


def test_each_of_several_pools_says_which_metrics_it_has():
    quizzes = [made_run(*flips(9, 0, 50), name=name) for name in ("a", "b")]
    texts = [
        made_run([text_score(3.2)] * 40, [text_score(3)] * 40, name=name, metric=PERPLEXITY) for name in "cd"
    ]
    labels = [
        line.split("  ")[0] for line in printed(joined(*quizzes, *texts)) if line.startswith("whole run,")
    ]
    assert labels == ["whole run, 2 metrics with no tolerance", "whole run, 2 metrics with tolerance 1%"]


def test_a_whole_run_whose_interval_excludes_zero_says_why_it_passes():
    run = joined(*(made_run(*flips(2, 0, 200), name=name) for name in "ab"))
    assert "whole run: its interval excludes zero, but on so few changes, chance could do that." in printed(
        run
    )
