"""Runs built in memory from lists of values."""

import math
from dataclasses import dataclass, field, replace

from pytest_modeleval.comparison.schema import Baseline, BaselineRecord, ComparedRun, Terms
from pytest_modeleval.comparison.store import load_compared_run
from pytest_modeleval.gates.verdict import decide_run
from pytest_modeleval.records import Identity, Item, Key, Reply, Score
from pytest_modeleval.runs.schema import Manifest, MetricRecord, Results, Run, Subject, SuiteRecord
from pytest_modeleval.stats.macro_f1 import class_counts
from pytest_modeleval.suites.schema import Gate

ABSENT = object()
"""In place of a value: the score was never made."""

REPLY = Reply("a reply")


def subject(name):
    return Subject(
        model=Identity(name=name, backend="transformers", hash=name * 8, dtype="float32", device="cpu")
    )


@dataclass(frozen=True)
class MadeRun:
    """A run and at most one baseline, laid out flat so that a test can change any part in one step."""

    manifest: Manifest
    items: dict
    results: Results
    baseline: Results | None = None
    record: BaselineRecord = field(
        default_factory=lambda: BaselineRecord(name="runs/base", subject=subject("base"))
    )
    terms: Terms = field(default_factory=Terms)

    @classmethod
    def of(cls, compared):
        [comparison] = compared.comparisons()
        run, baseline = comparison.run, comparison.baseline
        made = cls(run.manifest, run.items, run.results, terms=compared.terms)
        return replace(made, baseline=baseline.results, record=baseline.record) if baseline else made

    def alone(self):
        return Run(self.manifest, self.items, self.results)

    def compared(self):
        baselines = () if self.baseline is None else (Baseline(self.record, self.baseline),)
        return ComparedRun(self.alone(), baselines, self.terms)

    def comparison(self):
        return self.compared().comparisons()[0]


def loaded(folder):
    return MadeRun.of(load_compared_run(folder))


def decision_of(run):
    return decide_run(run.compared())


def report_of(run):
    return decision_of(run).reports[0]


def against_all(runs):
    """The first of these runs, with the baseline of each. They are named base1, base2 and so on."""
    baselines = (
        Baseline(run.record.model_copy(update={"name": f"base{number}"}), run.baseline)
        for number, run in enumerate(runs, 1)
    )
    return replace(runs[0].compared(), baselines=tuple(baselines))


def flips(lost=0, won=0, right=0, wrong=0):
    """The values of a run, then of its baseline."""
    after = [False] * lost + [True] * won + [True] * right + [False] * wrong
    before = [True] * lost + [False] * won + [True] * right + [False] * wrong
    return after, before


MACRO_F1 = {"formula": "macro_f1"}
PERPLEXITY = {"formula": "perplexity", "lower_is_better": True, "allows": {"relative_tolerance": 0.01}}
"""These two are fields of a MetricRecord, for scores made by `classified` and `text_score`."""
PAIRWISE = {"needs_baseline": True, "pairwise": True, "bounds": (-1, 1)}
GRADE = {"bounds": (1, 5)}
"""Likewise, for wins, ties and losses, and for marks from 1 to 5."""


def classified(true, said, classes):
    return Score(said == true, counts=class_counts(true, said, classes))


def text_score(nats_a_token, tokens=50):
    counts = {"nats": nats_a_token * tokens, "tokens": tokens, "bytes": 4 * tokens}
    return Score(math.exp(nats_a_token), counts=counts)


def _by_metric(values):
    return values if isinstance(values, dict) else {"correct": values}


def _results(suite, ids, values):
    results = Results()
    for metric, column in _by_metric(values).items():
        for item_id, cell in zip(ids, column, strict=True):
            for trial, value in enumerate(cell if isinstance(cell, list) else [cell]):
                if value is not ABSENT:
                    key = Key(suite, item_id, trial)
                    results.replies[key] = REPLY
                    score = value if isinstance(value, Score) else Score(value)
                    results.scores.setdefault(key, {})[metric] = score
    return results


def made_run(
    after,
    before=None,
    *,
    name="quiz",
    ids=None,
    categories=None,
    clusters=None,
    gates=(),
    metric=None,
    records=None,
    **suite,
):
    """A finished run of one suite.

    `after` and `before` hold a value for each item (a list of them for trials), or map metric names
    to such lists; a bare list is the metric `correct`. `metric` has fields for every MetricRecord,
    `records` has more by metric, and further keywords are fields of the SuiteRecord.
    """
    columns = _by_metric(after)
    first = next(iter(columns.values()))
    ids = ids or [str(number) for number in range(1, len(first) + 1)]
    items = {
        item_id: Item(
            name,
            item_id,
            f"question {item_id}" + ("" if name == "quiz" else f" of {name}"),
            category=categories[row] if categories else None,
            cluster=clusters[row] if clusters else None,
        )
        for row, item_id in enumerate(ids)
    }
    shared = {"source": "scorer", "lower_is_better": False, "fingerprint": "f", **(metric or {})}
    fields = {
        "metrics": {each: MetricRecord(**shared | (records or {}).get(each, {})) for each in columns},
        "size": len(ids),
        "trials": len(first[0]) if isinstance(first[0], list) else 1,
        "gates": tuple(Gate(**{"metric": next(iter(columns)), **gate}) for gate in gates),
    }
    manifest = Manifest(
        status="partial" if suite.get("partial") else "finished",
        id="made",
        created="2027-01-04T00:00:00Z",
        subject=subject("ckpt"),
        suites={name: SuiteRecord(**{**fields, **suite})},
    )
    baseline = None if before is None else _results(name, ids, before)
    return MadeRun(manifest, {name: items}, _results(name, ids, after), baseline)


def with_manifest(run, **fields):
    return replace(run, manifest=run.manifest.model_copy(update=fields))


def with_terms(run, **fields):
    return replace(run, terms=run.terms.model_copy(update=fields))


def with_baseline(run, **fields):
    return replace(run, record=run.record.model_copy(update=fields))


def joined(*runs):
    """One run of all their suites."""

    def merged(parts):
        return Results(
            {key: reply for part in parts for key, reply in part.replies.items()},
            {key: scores for part in parts for key, scores in part.scores.items()},
        )

    baselines = [run.baseline for run in runs if run.baseline]
    suites = {name: suite for run in runs for name, suite in run.manifest.suites.items()}
    return MadeRun(
        with_manifest(runs[0], suites=suites).manifest,
        {name: items for run in runs for name, items in run.items.items()},
        merged([run.results for run in runs]),
        merged(baselines) if baselines else None,
    )
