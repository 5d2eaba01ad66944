"""How much worse each metric may get before its default gate fails."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from pytest_modeleval.analysis.changes import Change
from pytest_modeleval.analysis.columns import is_timed
from pytest_modeleval.runs.schema import Manifest


@dataclass(frozen=True)
class Allowance:
    absolute: float = 0.0
    relative: float = 0.0
    advisory: bool = False
    """Any drop passes."""
    needs_tolerance: bool = False
    """It is advisory only because it measures time and was given no tolerance."""

    def apply(self, found: Change | None) -> Change | None:
        """The change, with the largest drop that passes in the metric's unit."""
        if found is None:
            return None
        relative = self.relative * abs(found.before.value) if found.before else 0.0
        return replace(found, tolerance=max(self.absolute, relative))


def allowance(manifest: Manifest, suite: str, metric: str | None, *, rate: bool) -> Allowance:
    """What the suite's gates on `metric` allow; else the command line; else its scorer.

    The command line's absolute tolerance is in points, so it holds only for a `rate`.
    """
    record = manifest.suites[suite].metrics.get(metric or "")
    own_gates = [gate for gate in manifest.suites[suite].gates if gate.metric == metric and gate.is_allowance]
    from_suite = {gate.kind: gate.limit for gate in own_gates}
    from_command = {
        "tolerance": manifest.tolerance if rate else None,
        "relative_tolerance": manifest.relative_tolerance,
    }
    from_scorer = record.allows if record else {}

    absolute = relative = 0.0
    sources: list[Mapping[str, float | None]] = [from_suite, from_command, from_scorer]
    for source in sources:
        if source.get("tolerance") is not None or source.get("relative_tolerance") is not None:
            absolute, relative = source.get("tolerance") or 0.0, source.get("relative_tolerance") or 0.0
            break
    advisory = bool((from_suite or from_scorer).get("advisory"))
    if record and is_timed(record) and not (advisory or absolute or relative):
        # The load on a machine moves all replies' times together, which any paired test would confirm.
        return Allowance(advisory=True, needs_tolerance=True)
    return Allowance(absolute, relative, advisory)
