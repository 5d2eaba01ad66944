"""Stored runs of made-up models, and what `modeleval compare` says of them."""

import json
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import pytest

from pytest_modeleval.cli import compare, main
from pytest_modeleval.comparison.store import write_compared_run
from pytest_modeleval.records import Reply
from tests.made_runs import joined, made_run, subject, with_manifest

USUAL_REPLY = Reply("a reply", prompt_tokens=100, output_tokens=50, seconds=0.5)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def right(count, size=100, but=(), also=()):
    """The first so many items are right, less those in `but`, and so are those in `also`."""
    return [(at < count and at not in but) or at in also for at in range(size)]


def model(values, price=None, reply=USUAL_REPLY, **suite):
    """A run of one suite, whose tokens have one `price` both ways."""
    run = made_run(values, **suite)
    prices = None if price is None else (price, price)
    run.results.replies.update(dict.fromkeys(run.results.replies, reply.priced(prices)))
    return with_manifest(run, subject=subject("m").model_copy(update={"prices": prices}))


def suites(price=None, **values):
    return joined(*(model(of_suite, price, name=name) for name, of_suite in values.items()))


def changed_reply(run, position, **fields):
    key = list(run.results.replies)[position]
    run.results.replies[key] = replace(run.results.replies[key], **fields)
    return run


def store(runs):
    for name, run in runs.items():
        Path(name).mkdir(parents=True)
        write_compared_run(Path(name), run.compared(), {})
    return list(runs)


class Told:
    def __init__(self, *words):
        outcomes, run = [], compare.run

        def run_and_keep(args):
            outcomes.append(run(args))
            return outcomes[0]

        with patch.object(compare, "run", run_and_keep):
            self.status = main(["compare", *words])
        [outcome] = outcomes
        self.text, self.data = outcome.text, json.loads(json.dumps(outcome.data, allow_nan=False))
        self.runs = {entry["run"]: entry for entry in self.data["ranking"]}
        self.pick = self.data["choice"]["run"], self.data["choice"]["certainty"]


def compared(*options, **runs):
    return Told(*store(runs), *options)
