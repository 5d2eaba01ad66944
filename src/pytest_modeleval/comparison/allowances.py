"""How much worse each metric may get before its default gate fails."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from pytest_modeleval.comparison.schema import Terms
from pytest_modeleval.metrics.records import is_timed
from pytest_modeleval.runs.schema import SuiteRecord


@dataclass(frozen=True)
class Allowance:
    absolute: float = 0.0
    """In the metric's unit."""
    relative: float = 0.0
    """As a share of the baseline's value."""
    advisory: bool = False
    """Any drop passes."""
    needs_tolerance: bool = False
    """It is advisory only because it measures time and was given no tolerance."""
    is_declared: bool = field(default=False, compare=False)
    """A tolerance was given. One of 0 is the same as none, except that a quick run must keep within it."""

    def tolerance(self, baseline_value: float) -> float:
        """The largest drop that passes, in the metric's unit."""
        return max(self.absolute, self.relative * abs(baseline_value))


def allowance(terms: Terms, suite: SuiteRecord, metric: str, *, rate: bool) -> Allowance:
    """What one metric is allowed. The suite's gates come first, then the command line, then the scorer.

    The first of these that gives either kind of tolerance gives both. The command line's absolute tolerance
    is a fraction, such as 0.02, so it holds only if the metric is a `rate`.
    """
    record = suite.metrics.get(metric)
    from_suite = {
        gate.kind: gate.limit for gate in suite.gates if gate.metric == metric and gate.is_allowance
    }
    # Trust in a judge loosens nothing here.
    from_suite.pop("trust_judge", None)
    from_command = {
        "tolerance": terms.tolerance if rate else None,
        "relative_tolerance": terms.relative_tolerance,
    }
    from_scorer = record.allows if record else {}

    absolute = relative = 0.0
    is_declared = False
    sources: list[Mapping[str, float | None]] = [from_suite, from_command, from_scorer]
    for source in sources:
        if source.get("tolerance") is not None or source.get("relative_tolerance") is not None:
            absolute, relative = source.get("tolerance") or 0.0, source.get("relative_tolerance") or 0.0
            is_declared = True
            break
    # `advisory` is kept beside the tolerances, as 1 or 0. A suite that gives a metric any tolerance thereby
    # gates it, even if its scorer would only report.
    advisory = bool((from_suite or from_scorer).get("advisory"))
    if record and is_timed(record) and not (advisory or absolute or relative):
        # The load on a machine moves all replies' times together, which any paired test would confirm.
        # So a tolerance of 0 counts as none: it would fail on that alone.
        return Allowance(advisory=True, needs_tolerance=True)
    return Allowance(absolute, relative, advisory, is_declared=is_declared)


def default_allowance(terms: Terms) -> Allowance:
    """What the command line allows a rate that no suite and no scorer speaks for."""
    is_declared = terms.tolerance is not None or terms.relative_tolerance is not None
    return Allowance(terms.tolerance or 0.0, terms.relative_tolerance or 0.0, is_declared=is_declared)
