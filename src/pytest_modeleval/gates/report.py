"""What `decide` finds in a run. Every report is written from this."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

from pytest_modeleval.analysis.changes import Change
from pytest_modeleval.analysis.estimates import Calibration
from pytest_modeleval.analysis.measure import Gains, Measurement
from pytest_modeleval.analysis.pools import Member, PoolKind, pooled

ChangeVerdict = Literal[
    "worse",
    "inconclusive",
    "worse, maybe within tolerance",
    "worse, within tolerance",
    "no detectable change",
    "better",
]
Verdict = Literal["pass", "fail", "incomplete", "ungated", "shard"]

WHOLE_RUN = "whole run"
FEW_UNITS = 30
WANTED_DROP = 0.05
"""A suite that cannot detect a drop of this size is underpowered."""


@dataclass(frozen=True, kw_only=True)
class TestedChange(Change):
    """A change with its verdict."""

    verdict: ChangeVerdict
    tests: int
    """How many tests share this one's budget of false alarms."""
    alpha: float
    """That budget."""
    adjusted_p: float
    """One-sided, in the direction of the change, corrected for the tests of its level."""
    could_fail: bool
    """False if the worst possible candidate would pass too."""
    items_to_fail: int | None = None
    """Where it could not fail, how many items would let it. None if no number would."""
    detectable_drop: float | None = None
    items_needed: int | None = None
    """To settle a large drop that is unconfirmed; else, in an underpowered test, to detect `WANTED_DROP`."""
    unsettled: bool = False
    """The drop is large, and the test could not confirm it."""

    @property
    def fails(self) -> bool:
        return self.verdict in ("worse", "inconclusive")


MetricResult: TypeAlias = Measurement[TestedChange]


@dataclass(frozen=True)
class PoolResult:
    """A pool of two or more metrics. Its change is that of the ones that moved."""

    number: int
    """Its place among the pools, from 1. `show --pool` and the page's address name it so."""
    label: str
    """What sets it apart from the other pools."""
    kind: PoolKind
    metrics: tuple[str, ...]
    moved: int
    """In how many of the metrics something moved."""
    change: TestedChange


@dataclass(frozen=True)
class GateResult:
    name: str
    passed: bool
    finding: str
    examples: str = ""
    """Item ids and error messages, which a public summary leaves out."""

    @property
    def reason(self) -> str:
        return f"{self.finding} {self.examples}".rstrip()


class Unjudged(NamedTuple):
    """A gate that neither passed nor failed: it is advisory, had nothing to judge, or could not fail."""

    name: str
    why: str


@dataclass(frozen=True)
class Report:
    verdict: Verdict
    metrics: list[MetricResult]
    gates: list[GateResult]
    errors: list[str] = field(default_factory=list)
    """The first few of each metric, and the run's own problems."""
    unpaired: list[str] = field(default_factory=list)
    """Each `suite::metric` that has nothing in the baseline to be compared with."""
    calibration: list[Calibration] = field(default_factory=list)
    unjudged: list[Unjudged] = field(default_factory=list)
    pools: list[PoolResult] = field(default_factory=list)
    slices: list[MetricResult] = field(default_factory=list)
    """By the values of the suites' `slices` columns. They are never gated."""
    gains: Mapping[tuple[str, str], Gains] = field(default_factory=dict, repr=False)
    """By suite and metric, the replies that were lost or won."""
    members: list[Member] = field(default_factory=list, repr=False)
    """Every pooled metric."""

    @property
    def deciding_pool(self) -> PoolResult | None:
        """The pool that decides the gate `whole run`: the first that fails, else the first."""
        failed = [pool for pool in self.pools if pool.change.fails]
        return next(iter(failed or self.pools), None)

    @property
    def whole(self) -> TestedChange | None:
        """That pool's change."""
        pool = self.deciding_pool
        return pool.change if pool else None

    @property
    def main_metric(self) -> MetricResult | None:
        """The first gated rate, else the first gated metric."""
        rows = [row for row in self.metrics if row.category is None and row.change and not row.advisory]
        return min(rows, key=lambda row: row.kind != "rate", default=None)

    def overall(self) -> tuple[MetricResult | None, Change | None]:
        """The one change by which runs are ranked, and its metric if it is of only one.

        Unlike a pool it has every gated metric, moved or not, so that it means the same in each run.
        """
        scoring = [member for member in self.members if not member.kind.of_guards]
        if len(scoring) > 1:
            return None, pooled(scoring)
        row = self.main_metric
        return row, row.change if row else None

    @property
    def exit_status(self) -> int:
        return int(self.verdict in ("fail", "incomplete"))
