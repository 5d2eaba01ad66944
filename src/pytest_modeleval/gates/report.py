"""What `verdict` finds in a run. Every report is written from a `Decision`.

A `Decision` has a `Report` for each baseline. A `Report` has its gates, and the rows and pools behind them.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, TypeAlias

from pytest_modeleval.analysis.changes import Change
from pytest_modeleval.analysis.estimates import Calibration
from pytest_modeleval.analysis.measure import Gains, Measurement
from pytest_modeleval.analysis.pools import Member, PoolKind
from pytest_modeleval.causes.explain import Explanation, explain
from pytest_modeleval.causes.replies import Causes
from pytest_modeleval.causes.scope import Scope
from pytest_modeleval.comparison.schema import ComparedRun, Comparison

ChangeVerdict = Literal[
    "worse",
    "inconclusive",
    "worse, maybe within tolerance",
    "worse, within tolerance",
    "no detectable change",
    "better",
]
"""The first two fail. `inconclusive` is a collapse: a very large drop on too few units to confirm it."""

Verdict = Literal["pass", "fail", "incomplete", "ungated", "shard"]
"""`fail` and `incomplete` exit with 1.

An `ungated` run had no gate to decide, and a `shard` awaits its merge.
"""

WHOLE_RUN = "whole run"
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
    """For a change that did not fail: False if the worst possible candidate would pass too."""
    items_to_fail: int | None = None
    """Where it could not fail, how many items would let it. None if no number would."""
    detectable_drop: float | None = None
    """The smallest drop that the test would usually find."""
    items_needed: int | None = None
    """To settle a large drop that is unconfirmed; else, in an underpowered test, to detect `WANTED_DROP`."""
    unsettled: bool = False
    """The drop is large, and the test could not confirm it."""

    @property
    def fails(self) -> bool:
        return self.verdict in ("worse", "inconclusive")


MetricResult: TypeAlias = Measurement[TestedChange]
"""A row of the results, for a metric or one category of it, with a verdict on each change."""


@dataclass(frozen=True)
class PoolResult:
    """A pool of two or more metrics. Its change is that of the ones that moved."""

    number: int
    """Its place among the pools, from 1. `show --pool` and the page's address name it so."""
    label: str
    """What sets it apart from the other pools."""
    kind: PoolKind
    metrics: tuple[str, ...]
    moved: tuple[str, ...]
    """The metrics in which something moved."""
    change: TestedChange
    scope: Scope
    """The replies that it lost."""

    @property
    def leaves_some_out(self) -> bool:
        """Whether its change is that of only some of its metrics."""
        return 0 < len(self.moved) < len(self.metrics)

    @property
    def description(self) -> str:
        """Its `label` for a reader: `3 metrics with no tolerance`."""
        if self.kind.of_presence:
            return "how often it answers or a metric applies"
        return f"{len(self.metrics)} metrics with {self.label}"


@dataclass(frozen=True)
class _NamedGate:
    title: str
    """`whole run`, `suite::metric`, or that followed by a limit."""
    suffix: str = field(default="", kw_only=True)
    """` vs NAME`, in a run with several baselines.

    It is left off a gate that reads no baseline and comes out the same in every report.
    """
    reads_baseline: bool = field(default=True, kw_only=True)
    """False for a gate on the run alone, such as `above = 0.8`."""

    @property
    def name(self) -> str:
        return self.title + self.suffix


@dataclass(frozen=True)
class GateResult(_NamedGate):
    """A gate that passed or failed."""

    passed: bool
    finding: str
    examples: str = ""
    """Item ids and error messages, which a public summary leaves out."""
    scope: Scope | None = field(default=None, compare=False)
    """If it failed because of certain replies, which those are."""

    @property
    def reason(self) -> str:
        return f"{self.finding} {self.examples}".rstrip()


@dataclass(frozen=True)
class SkippedGate(_NamedGate):
    """A gate that neither passed nor failed: it is advisory, had nothing to decide, or could not fail."""

    why: str


GateOutcome: TypeAlias = GateResult | SkippedGate


@dataclass(frozen=True)
class Report:
    """The verdict against one baseline, or against none, with all that it rests on."""

    comparison: Comparison = field(repr=False, compare=False)
    """What was decided. It includes the metric `answered`."""
    verdict: Verdict
    metrics: list[MetricResult]
    """For each metric, its overall row and then its categories'."""
    gates: list[GateResult]
    skipped: list[SkippedGate]
    errors: list[str]
    """The first few of each metric, and the run's own problems."""
    unpaired: list[str]
    """Each `suite::metric` that has nothing in the baseline to be compared with."""
    calibration: list[Calibration]
    pools: list[PoolResult]
    slices: list[MetricResult]
    """By the values of the suites' `slices` columns. They are never gated."""
    gains: Mapping[tuple[str, str], Gains] = field(repr=False)
    """By suite and metric, the replies that were lost or won."""
    members: list[Member] = field(repr=False)
    """Every pooled metric."""

    @property
    def exit_status(self) -> int:
        return int(self.verdict in ("fail", "incomplete"))

    @cached_property
    def causes(self) -> Causes:
        """The cause of each lost or wrong reply."""
        return Causes(self.comparison, self.gains)

    @cached_property
    def explanations(self) -> dict[GateResult, Explanation]:
        """Why each gate failed, where replies are behind it. The verdict is made without reading this."""
        scopes = {gate: gate.scope for gate in self.gates if gate.scope}
        explanations = zip(scopes, explain(self.comparison, self.causes, list(scopes.values())), strict=True)
        return {gate: explanation for gate, explanation in explanations if explanation}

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
        gated = [row for row in self.metrics if row.category is None and row.change and not row.advisory]
        rates = [row for row in gated if row.kind == "rate"]
        return next(iter(rates or gated), None)


@dataclass(frozen=True)
class Decision:
    """The verdict on a run, which must pass against each of its baselines."""

    compared: ComparedRun
    reports: list[Report]
    """One for each baseline, in the order that they were named. With no baseline there is still one."""

    @property
    def verdict(self) -> Verdict:
        verdicts = {report.verdict for report in self.reports}
        gravest_first: tuple[Verdict, ...] = ("incomplete", "fail", "pass", "shard", "ungated")
        return next(verdict for verdict in gravest_first if verdict in verdicts)

    @property
    def exit_status(self) -> int:
        return max(report.exit_status for report in self.reports)

    @property
    def gates(self) -> list[GateResult]:
        """Those of all the reports. One that they share is listed once."""
        return list(dict.fromkeys(gate for report in self.reports for gate in report.gates))

    @property
    def skipped(self) -> list[SkippedGate]:
        return list(dict.fromkeys(gate for report in self.reports for gate in report.skipped))

    @property
    def errors(self) -> list[str]:
        return list(dict.fromkeys(error for report in self.reports for error in report.errors))

    @property
    def leading_report(self) -> Report:
        """The report to show first.

        That is against the first baseline that has errors, else the first that the run fails against, else
        the first of all.
        """
        for report in self.reports:
            if any(row.coverage.baseline_errors for row in report.metrics):
                return report
        for report in self.reports:
            suffix = report.comparison.suffix
            if any(not gate.passed and gate.name.endswith(suffix) for gate in report.gates):
                return report
        return self.reports[0]
