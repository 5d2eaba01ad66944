"""Runs built in memory from items and the text of their replies, and scored by a built-in scorer."""

from dataclasses import replace

from pytest_modeleval.extensions import SCORERS
from pytest_modeleval.records import Item, Key, Reply, Row
from pytest_modeleval.runs.schema import Results
from tests.made_runs import made_run, subject, with_manifest


def item(id_, prompt, answer=None, *, suite="quiz", **columns):
    """`category`, `cluster` and `choices` are fields of the item as well as columns."""
    fields = {name: columns[name] for name in ("category", "cluster", "choices") if name in columns}
    row = Row(id=str(id_), prompt=prompt, answer=answer, **columns)
    return Item(suite, str(id_), prompt, answer, row=row, **fields)


def _results(items, replies, scorer):
    results, score = Results(), SCORERS[scorer]
    for asked, trials in zip(items, replies, strict=True):
        for trial, reply in enumerate(trials if isinstance(trials, list) else [trials]):
            key, reply = Key(asked.suite, asked.id, trial), Reply(reply) if isinstance(reply, str) else reply
            results.replies[key] = reply
            results.scores[key] = {"correct": score(reply.text, asked.answer)}
    return results


def replied_run(items, after, before=None, *, scorer="stated_number", model="ckpt", **keys):
    """`after` and `before` have a text or a Reply for each item, or a list of them for trials."""
    trials = len(after[0]) if isinstance(after[0], list) else 1
    run = made_run([[True] * trials], name=items[0].suite, metric={"scorer": scorer}, size=len(items), **keys)
    return replace(
        with_manifest(run, subject=subject(model)),
        items={items[0].suite: {asked.id: asked for asked in items}},
        results=_results(items, after, scorer),
        baseline=None if before is None else _results(items, before, scorer),
    )
