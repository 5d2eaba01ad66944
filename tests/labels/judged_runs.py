"""Runs with a judged metric, and raters whose answers follow a rule."""

import argparse
from dataclasses import replace

from pytest_modeleval.comparison.relative import split_relative_scores
from pytest_modeleval.comparison.schema import Baseline, ComparedRun
from pytest_modeleval.comparison.store import write_compared_run
from pytest_modeleval.labels.applying import with_labels
from pytest_modeleval.labels.judge_check.judged_metric import judged_metrics
from pytest_modeleval.labels.judge_check.sampling import draw
from pytest_modeleval.labels.review.cards import verdict_cards
from pytest_modeleval.labels.store import LabelWriter
from pytest_modeleval.records import Identity, Reply
from pytest_modeleval.scorers.judges.rubric import prompt_version
from tests.made_runs import GRADE, PAIRWISE, MadeRun, made_run

JUDGE = Identity(name="judges/small", backend="transformers", hash="ab12", device="cpu")
PROMPT_VERSION = prompt_version({}, None)
METRIC = {"scorer": "judge", "options": {"rubric": "It is right."}, "judge": JUDGE, "tools": PROMPT_VERSION}


def judged_run(verdicts, before=None, *, model="ckpt", metric=None, **fields):
    run = made_run(verdicts, before, metric=METRIC | (metric or {}), **fields)
    for results, name in ((run.results, model), (run.baseline, "base")):
        for key in results.replies if results else ():
            results.replies[key] = Reply(f"{name} on {key.id}")
    return run


def graded_run(marks, before=None, *, metric=None, **fields):
    return judged_run(marks, before, metric={"scorer": "grade"} | GRADE | (metric or {}), **fields)


def preferred_run(outcomes, **fields):
    """A `ComparedRun`, since its scores are kept with its baseline."""
    run = judged_run(outcomes, [0] * len(outcomes), metric={"scorer": "preference"} | PAIRWISE, **fields)
    alone, relative = split_relative_scores(run.alone(), run.baseline.replies)
    return ComparedRun(alone, (Baseline(run.record, run.baseline, relative),))


def as_compared(run):
    return run.compared() if isinstance(run, MadeRun) else run


def replying(texts, **fields):
    run = made_run([True] * len(texts), **fields)
    return replace(
        run,
        results=replace(run.results, replies=dict(zip(run.results.replies, map(Reply, texts), strict=True))),
    )


def label(run, folder, truth=None, *, count=100, stop_after=None, rater="first", human=True):
    """Review a sample. `truth(case)` is the rater's answer; by default it is the judge's."""
    (metric,) = judged_metrics(as_compared(run))
    writer = LabelWriter(folder, rater, human)
    cases, sample = draw(metric, count, 0)
    writer.append(sample)
    for case, card in list(zip(cases, verdict_cards(metric, cases, writer.rater), strict=True))[:stop_after]:
        writer.append(card.label(key_for(card, truth(case) if truth else case.verdict)))


def key_for(card, verdict):
    """The key with which a rater gives this verdict."""
    return next(key for key, _ in card.view()["keys"] if card.label(key).value == verdict)


def stored(run, folder):
    folder.mkdir(parents=True)
    write_compared_run(folder, as_compared(run), {})
    return folder


def command(module, *words):
    parser = argparse.ArgumentParser()
    module.arguments(parser)
    return module.run(parser.parse_args([str(word) for word in words]))


def labelled(run, folder):
    return MadeRun.of(with_labels(run.compared(), folder))
