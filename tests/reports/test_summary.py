"""The short summary, slices, and the ranking of several runs."""

import json
import shlex
from pathlib import Path

import numpy as np

from benchmarks.false_alarms import Design, simulated_run
from pytest_modeleval.records import Reply
from pytest_modeleval.reports.terminal import summary
from tests.made_runs import decision_of, flips, made_run, report_of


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
    assert [line for line in printed(run) if "tokens, against" in line] == [
        "Prompt tokens, against the baseline's: 8 times in quiz."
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
