import argparse

import pytest

from pytest_modeleval.cli import size
from pytest_modeleval.comparison.store import write_compared_run
from pytest_modeleval.errors import Misuse
from tests.made_runs import flips, made_run


def ask(line):
    parser = argparse.ArgumentParser()
    size.arguments(parser)
    return size.run(parser.parse_args(line.split()))


@pytest.mark.parametrize(
    ("line", "n"),
    [
        ("--below 0.01", 381),
        ("--above 0.99 --hits 2", 726),
        ("--below 0.01 --rate 0.005", 2470),
        ("--half-width 0.05 --rate 0.25", 286),
        ("--drop 0.0442 --churn 0.27369", 1319),
    ],
)
def test_sizes(line, n):
    outcome = ask(line)
    assert outcome.data["n"] == n
    assert f"{n} items" in outcome.text


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("", "Ask one question"),
        ("--below 5", "for 5%, give 0.05"),
        ("--below nan", "out of range"),
        ("--below 0.1 --hits -1", "out of range"),
        ("--below 0.1 --drop 0.1", "--drop does not go with --below"),
        ("--below 0.1 --rate 0.1", "no size is likely"),
        ("--drop 0.2 --churn 0.1", "includes the lost items"),
        ("--runs nowhere nowhere", "nowhere"),
    ],
)
def test_bad_questions(line, said):
    with pytest.raises(Misuse, match=said):
        ask(line)


def test_a_true_rate_next_to_the_bound_is_answered_at_once():
    assert "over 10000000 items" in ask("--below 0.5 --rate 0.49999").text


def test_resampling_two_stored_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    after, before = flips(20, 10, 170)
    for name, run in {
        "new": made_run(after),
        "old": made_run(before),
        "else": made_run(after, name="x", ids=[f"x{at}" for at in range(200)]),
    }.items():
        (tmp_path / name).mkdir()
        write_compared_run(tmp_path / name, run.compared(), {})
    expected = ask("--drop 0.05 --churn 0.15").data["n"]
    for line in ("--runs old new", "--runs new old --drop 0.05"):
        assert ask(line).data["metrics"][0]["n"] == pytest.approx(expected, rel=0.25)
    assert "no drop" in ask("--runs new old").text
    assert "Too few differ" in ask("--runs old old --drop 0.05").text
    with pytest.raises(Misuse, match="share no true/false metric"):
        ask("--runs old else")
