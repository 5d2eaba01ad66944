"""Keeps a score that holds a reply against the baseline's from being taken for one against another."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from pytest_modeleval.analysis.allowances import allowance
from pytest_modeleval.records import Reply, Score, digest
from pytest_modeleval.runs.schema import Results, Run, with_manifest, with_suites
from pytest_modeleval.scorers.read_back import as_read
from pytest_modeleval.tokens import TokenScores

NOT_READ = Score(None, why="the model was not run against this baseline")
NO_BASELINE = Score(None, why="there is no baseline's reply to hold it against")


def at_mark(top_ids: str) -> str:
    return digest(top_ids)[:16]


def aligned(reply: Reply, baseline: Reply, texts: Iterable[str]) -> Reply | None:
    """`reply`, with `at_logprobs` of these texts at this baseline's likeliest tokens. None if it has none."""
    tokens: dict[str, Any] = dict(reply.tokens or {})
    for text in texts:
        found = tokens.get(text, {})
        if not (
            baseline.tokens and text in baseline.tokens and (ids := baseline.tokens[text].get("top_ids"))
        ):
            return None
        if found.get("at_mark") != at_mark(ids):
            if found.get("top_ids") != ids:
                return None
            tokens[text] = found | {"at_logprobs": found["top_logprobs"]}
    return replace(reply, tokens=tokens)


def without_tables(reply: Reply) -> Reply:
    """A baseline's reply as a run keeps it: its own run has the tables."""
    if not reply.tokens:
        return reply
    tokens = {
        text: TokenScores(ends=found["ends"], logprobs=found["logprobs"], greedy=found["greedy"])
        for text, found in reply.tokens.items()
    }
    return replace(reply, tokens=tokens)


def blanked(run: Run, metrics: set[tuple[str, str]], blank: Score) -> Run:
    """`run`, with `blank` for every score of these metrics, each named with its suite."""

    def side(results: Results) -> Results:
        scores = {
            key: {name: blank if (key.suite, name) in metrics else score for name, score in found.items()}
            for key, found in results.scores.items()
        }
        return replace(results, scores=scores)

    return replace(run, results=side(run.results), baseline=run.baseline and side(run.baseline))


def relative_metrics(run: Run) -> set[tuple[str, str]]:
    """Each metric that needs a baseline, with its suite."""
    suites = run.manifest.suites
    return {
        (suite, name) for suite in suites for name, m in suites[suite].metrics.items() if m.needs_baseline
    }


def own_part(run: Run) -> Run:
    """`run` without what its replies and scores hold only about its baseline."""

    def own(reply: Reply) -> Reply:
        tokens: dict[str, Any] = {
            text: {name: value for name, value in found.items() if not name.startswith("at_")}
            for text, found in (reply.tokens or {}).items()
            if text in (reply.logprobs or ()) or reply.calls or text == as_read(reply)
        }
        return replace(reply, tokens=tokens or None)

    replies = {key: own(reply) for key, reply in run.results.replies.items()}
    return blanked(
        replace(run, results=replace(run.results, replies=replies)), relative_metrics(run), NO_BASELINE
    )


def all_or_none(run: Run) -> Run:
    """Leave out each metric that stored replies cannot give on every item. A gated one is a problem.

    The items that they can give it on are those where nothing moved, which would hide the rest.
    """
    lacking = {
        (key.suite, name)
        for key, scores in run.results.scores.items()
        for name, score in scores.items()
        if score == NOT_READ
    }
    if not (lacking and run.manifest.baseline):
        return run
    baseline, run = run.manifest.baseline.name, blanked(run, lacking, NOT_READ)
    note = (
        f"not measured: it needs the model itself to be run with --baseline {baseline}, "
        "and that baseline to have been made with this metric."
    )
    for name, metric in sorted(lacking):
        suite = run.manifest.suites[name]
        limited = any(gate.metric == metric and not gate.is_allowance for gate in suite.gates)
        if limited or not allowance(run.manifest, name, metric, rate=False).advisory:
            problems = (*run.manifest.problems, f"{name}::{metric} was {note}")
            run = with_manifest(run, status="incomplete", problems=problems)
        else:
            noted = {metric: suite.metrics[metric].model_copy(update={"note": note})}
            run = with_suites(run, {name: {"metrics": suite.metrics | noted}})
    return run
