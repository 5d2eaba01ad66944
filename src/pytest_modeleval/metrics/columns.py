"""A metric's scores as arrays, with a row for each item and a column for each trial.

Every kind of metric is held in one way: each score is a value out of a size, and the metric is the sum of the
values over the sum of the sizes.

| kind | value | size |
|---|---|---|
| rate | 0 or 1 | 1 |
| numeric | any number | 1 |
| ratio | a count | what it is out of |
| formula | how the reply did by itself | 1. The metric is then a function of the scores' summed `counts` |

A metric with `trials = "all"` or `"any"` has a single column, of each item's score over all of its trials.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from math import isfinite
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from pytest_modeleval.extensions import FORMULAS
from pytest_modeleval.metrics.records import is_usage
from pytest_modeleval.metrics.trials import UNSETTLED, item_score
from pytest_modeleval.records import Item, Key, Score
from pytest_modeleval.runs.identity import unit_of
from pytest_modeleval.runs.rows import id_order
from pytest_modeleval.runs.schema import Results, Run, SuiteRecord
from pytest_modeleval.stats.formula import LOGPROB_ROUNDING, Formula
from pytest_modeleval.stats.intervals import Floats
from pytest_modeleval.stats.resampling import ratio
from pytest_modeleval.suites.rows import as_text

Flags = NDArray[np.bool_]
Rows = NDArray[np.intp]
Kind = Literal["rate", "ratio", "numeric", "formula"]

NO_CATEGORY = "(no category)"
ERRORS_QUOTED = 5
LARGEST_VALUE = 1e100
"""Squares and sums of larger numbers overflow."""
FLOAT_ROUNDING = 1e-12
"""The same number, worked out in another order, differs by less than this share of it."""


@dataclass(frozen=True, eq=False)
class Column:
    """One metric's scores in one run."""

    values: Floats
    sizes: Floats
    """1, or a ratio's denominator. 0 where there is no score or the metric does not apply."""
    scored: Flags
    """There is a score, even if it says that the metric does not apply."""
    broken: Flags
    """There is an error in place of a score."""
    unread: Flags
    """The scorer found no answer to read in the reply."""
    units: NDArray[np.int64]
    """For each item, its `unit_of`."""
    suite: str
    ids: NDArray[np.object_]
    kinds: frozenset[Kind]
    """More than one is a fault of the scorer's."""
    errors: tuple[str, ...]
    """The first few."""
    is_usage: bool = False
    """It measures what a reply took, such as seconds or tokens. Values of 0 and 1 then mean nothing more."""
    bounds: tuple[float, float] | None = None
    """The lowest and the highest value, where the scorer declares them. It is then no share either."""
    is_pairwise: bool = False
    """Each value is a win, a tie or a loss against the baseline, whose own values are all 0."""
    rounding: float = 0.0
    """A value that moved by less than this share of it has not changed."""
    formula: Formula | None = None
    counts: NDArray[np.object_] | None = None
    """With a formula, each score's counts."""
    stretches: NDArray[np.object_] | None = None
    """Where long texts were cut up, a list for each score: the counts of each stretch."""
    settled_by: Rows | None = None
    """Where each item is scored once over its trials, the trial that shows why, or `UNSETTLED`."""

    def __getitem__(self, rows: Rows | slice) -> "Column":
        """Some of the items."""
        return replace(
            self,
            values=self.values[rows],
            sizes=self.sizes[rows],
            scored=self.scored[rows],
            broken=self.broken[rows],
            unread=self.unread[rows],
            units=self.units[rows],
            ids=self.ids[rows],
            errors=(),
            counts=None if self.counts is None else self.counts[rows],
            stretches=None if self.stretches is None else self.stretches[rows],
            settled_by=None if self.settled_by is None else self.settled_by[rows],
        )

    def only(self, kept: Flags) -> "Column":
        """The same items, with only the `kept` replies scored."""
        return replace(self, values=self.values * kept, sizes=self.sizes * kept, scored=self.scored & kept)

    def by_unit(self, cells: Floats | Flags) -> Floats:
        """The sum of these cells in each unit."""
        _, units = np.unique(self.units, return_inverse=True)
        return np.bincount(units, weights=cells.sum(axis=1)).astype(float, copy=False)

    def keys(self, cells: Flags) -> list[Key]:
        """The replies for which `cells` is true."""
        rows, trials = np.nonzero(cells)
        if self.settled_by is not None:
            trials = np.where(self.settled_by[rows] == UNSETTLED, 0, self.settled_by[rows])
        return [Key(self.suite, *cell) for cell in zip(self.ids[rows], trials.tolist(), strict=True)]

    @property
    def applies(self) -> Flags:
        return self.sizes > 0

    @property
    def own_values(self) -> Floats:
        """Each reply's value by itself: for a ratio, its count over its denominator."""
        return ratio(self.values.ravel(), self.sizes.ravel()).reshape(self.values.shape)

    @property
    def is_count(self) -> bool:
        """Whether the scores are ratios of whole counts, to sizes that may be fractional."""
        return "ratio" in self.kinds and bool((self.values % 1 == 0).all())

    @property
    def is_share(self) -> bool:
        """Whether every score is a whole count out of a whole count, so that the metric is from 0 to 1."""
        if self.formula:
            return self.formula.share
        if self.bounds or (self.is_usage and "numeric" in self.kinds):
            return False
        whole = (self.values % 1 == 0) & (self.sizes % 1 == 0)
        return bool((whole & (self.values >= 0) & (self.values <= self.sizes)).all())

    @property
    def is_true_or_false(self) -> bool:
        """Whether every score is true or false, 0 or 1, or out of 1. All three are treated alike."""
        return self.formula is None and self.is_share and bool((self.sizes <= 1).all())


def column_of(
    suite: SuiteRecord,
    metric: str,
    items: Sequence[Item],
    units: Sequence[int],
    scores: Sequence[Score | None],
    *,
    each_trial: bool = False,
) -> Column:
    """`scores` go item by item, and within an item trial by trial. None stands for a gap that is no error.

    With `each_trial`, they are kept apart even if the metric scores an item once over its trials.
    """
    # A metric at a smaller token budget, `name@64`, has the record of `name`.
    record = suite.metrics.get(metric) or suite.metrics[metric.rpartition("@")[0]]
    trials, settled_by = suite.trials, None
    if record.trials and not each_trial:
        by_item = [
            item_score(scores[start : start + trials], record.trials, record.lower_is_better)
            for start in range(0, len(scores), trials)
        ]
        scores, trials = [one.score for one in by_item], 1
        settled_by = np.array([one.settled_by for one in by_item], np.intp)

    formula = FORMULAS[record.formula] if record.formula else None
    values, sizes = [0.0] * len(scores), [0.0] * len(scores)
    scored, broken, unread = [False] * len(scores), [False] * len(scores), [False] * len(scores)
    counts = np.full(len(scores), None) if formula else None
    kinds: set[Kind] = set()
    errors: list[str] = []
    for cell, score in enumerate(scores):
        if score is None:
            continue
        if (error := _fault(score, formula)) is not None:
            broken[cell] = True
            if len(errors) < ERRORS_QUOTED:
                errors.append(f"item {items[cell // trials].id}: {error}")
            continue
        scored[cell], unread[cell] = True, score.unread
        if score.value is not None:
            values[cell] = score.value
            sizes[cell] = 1.0 if score.out_of is None else score.out_of
            kinds.add("formula" if formula else _kind(score))
            if counts is not None:
                counts[cell] = score.counts

    shape = (len(items), trials)
    return Column(
        values=np.array(values, float).reshape(shape),
        sizes=np.array(sizes, float).reshape(shape),
        scored=np.array(scored, bool).reshape(shape),
        broken=np.array(broken, bool).reshape(shape),
        unread=np.array(unread, bool).reshape(shape),
        units=np.array(units, np.int64),
        suite=items[0].suite if items else "",
        ids=np.array([item.id for item in items], dtype=object),
        kinds=frozenset(kinds),
        errors=tuple(errors),
        is_usage=is_usage(record),
        bounds=record.bounds,
        is_pairwise=record.pairwise,
        rounding=rounding_of(suite, formula, values),
        formula=formula,
        counts=None if counts is None else counts.reshape(shape),
        settled_by=settled_by,
    )


def rounding_of(suite: SuiteRecord, formula: Formula | None, values: Iterable[float]) -> float:
    """The share of a value by which arithmetic alone can move it. That is far more for log-probabilities."""
    if formula:
        return formula.rounding
    from_logprobs = set(suite.asks) != {"reply"} and any(value % 1 for value in values)
    return LOGPROB_ROUNDING if from_logprobs else FLOAT_ROUNDING


class Sheet:
    """One suite's items, as the rows that all of its columns share. They are in the order of their ids."""

    def __init__(self, run: Run, suite: str) -> None:
        self.suite = suite
        self.record = run.manifest.suites[suite]
        items = sorted(run.items.get(suite, {}).values(), key=lambda item: id_order(item.id))
        self.ids = np.array([item.id for item in items], dtype=object)
        self.shape = (len(items), self.record.trials)
        self.keys = [Key(suite, item.id, trial) for item in items for trial in range(self.record.trials)]
        self._units = [unit_of(item) for item in items]
        self._items = items
        self.categories = _groups([item.category for item in items], NO_CATEGORY)

    def slices(self, column: str) -> dict[str, Rows]:
        """The rows that have each value of a column."""
        values = (item.row.get(column) for item in self._items)
        return _groups(
            [None if value in (None, "") else as_text(value).strip() for value in values], "(none)"
        )

    def column(
        self,
        results: Results,
        metric: str,
        *,
        allow_gaps: bool,
        skip: Iterable[str] = (),
        each_trial: bool = False,
    ) -> Column:
        """An absent score is an error unless gaps are allowed. Items in `skip` are not read."""
        skipped = set(skip)
        absent = None if allow_gaps else Score(None, error="no score")
        scores: list[Score | None] = []
        for key in self.keys:
            reply = results.replies.get(key)
            if key.id in skipped:
                scores.append(None)
            elif reply is not None and reply.error is not None:
                scores.append(Score(None, error=reply.error))
            else:
                scores.append(results.scores.get(key, {}).get(metric, absent))
        return column_of(self.record, metric, self._items, self._units, scores, each_trial=each_trial)


def _groups(labels: list[str | None], unlabelled: str) -> dict[str, Rows]:
    """The rows of each label, sorted as people count. There are none if no row has a label."""
    if all(label is None for label in labels):
        return {}
    rows: dict[str, list[int]] = {}
    for row, label in enumerate(labels):
        rows.setdefault(unlabelled if label is None else label, []).append(row)
    return {name: np.array(rows[name], np.intp) for name in sorted(rows, key=id_order)}


def _kind(score: Score) -> Kind:
    if score.out_of is not None:
        return "ratio"
    return "rate" if isinstance(score.value, bool | np.bool_) else "numeric"


def _fault(score: Score, formula: Formula | None) -> str | None:
    """Why the score cannot be counted, if it cannot."""
    value, out_of = score.value, score.out_of
    if score.error is not None or value is None:
        return score.error
    if formula and not (score.counts and all(abs(count) <= LARGEST_VALUE for count in score.counts.values())):
        return "the score lacks the finite counts that its metric is made of"
    if not abs(value) <= LARGEST_VALUE:
        return f"the score is not a finite number within ±{LARGEST_VALUE:g}"
    if out_of is not None and not (isfinite(out_of) and (out_of > 0 or out_of == value == 0)):
        return f"the score {value} out of {out_of} is not a ratio"
    return None
