"""What a run's tokens cost: the model's own prices, or else those of its suites' `cost` metrics.

A model's own prices are in the run's `Subject`, and on each of its replies. So the scorer `cost` finds them
wherever a reply is scored: beside another model's, in a later run's copy of its baseline, or in a child
pytest. They are put there after the cache has answered, and are no part of any key.
"""

from collections.abc import Sequence
from dataclasses import replace

from pytest_modeleval.records import COST, Prices
from pytest_modeleval.runs.schema import Run, with_manifest


def with_prices(run: Run, prices: Prices | None) -> Run:
    """`run` with these as its model's own prices. With None it keeps any that it has."""
    if prices is None:
        return run
    replies = {key: reply.priced(prices) for key, reply in run.results.replies.items()}
    run = with_manifest(run, subject=run.manifest.subject.model_copy(update={"prices": prices}))
    return replace(run, results=replace(run.results, replies=replies))


def prices_of(run: Run) -> Prices | None:
    """The model's own prices, else the suites'."""
    return run.manifest.subject.prices or _suites_prices(run)


def each_at_its_own_prices(runs: Sequence[Run]) -> list[Run]:
    """Where a suite's prices were edited from model to model, each run takes those that it was made with.

    Runs that are compared are scored again with the options of one. That would price all at its rates.
    """
    rates = set()
    for run in runs:
        if any(record.scorer == COST for _, _, record in run.manifest.metrics()):
            rates.add(_suites_prices(run))
    return [with_prices(run, prices_of(run)) if len(rates) > 1 else run for run in runs]


def _suites_prices(run: Run) -> Prices | None:
    """None if the suites state none, or several."""
    stated = set()
    for _, _, record in run.manifest.metrics():
        if record.scorer == COST and "prompt_price" in record.options:
            try:
                stated.add((float(record.options["prompt_price"]), float(record.options["output_price"])))
            except ValueError:
                # It is a template, so each row has prices of its own.
                return None
    return stated.pop() if len(stated) == 1 else None
