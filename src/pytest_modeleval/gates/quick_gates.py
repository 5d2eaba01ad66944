"""The gates of a run that passed early. They say what its sample showed.

A sample has no test or collapse of its own. It ended when it looked good enough, and it has most of the
categories that looked worst, so neither would be valid on it. The suites that ran in full have their usual
gates, and can fail the run.
"""

from collections.abc import Iterable, Mapping

from pytest_modeleval import figures
from pytest_modeleval.analysis.measure import Gains
from pytest_modeleval.comparison.allowances import allowance
from pytest_modeleval.comparison.schema import Comparison
from pytest_modeleval.gates.collapses import HUGE_DROP
from pytest_modeleval.gates.report import GateResult, MetricResult
from pytest_modeleval.records import digest
from pytest_modeleval.runs.schema import QuickPass

METRIC_MARGINS = 5
"""How many times the margin one metric may be down."""
CATEGORY_DROP = HUGE_DROP

Moved = Mapping[str, tuple[int, int]]
"""By `suite::metric`, how many of the counted items were lost and won."""


def metric_drop(margin: float) -> float:
    return min(METRIC_MARGINS * margin, CATEGORY_DROP)


def pairs_any_item(comparison: Comparison, suite: str) -> bool:
    if comparison.baseline is None or suite in comparison.left_to_others:
        return False
    return not comparison.run.items[suite].keys() <= set(comparison.baseline.record.unpaired.get(suite, ()))


def basis_of(comparison: Comparison, sampled: Iterable[str]) -> str:
    """A digest of all that a sample was judged by: the baseline, the scorers and the tolerances."""
    assert comparison.baseline
    baseline, terms = comparison.baseline.record, comparison.terms
    suites = {}
    for name in sampled:
        suite = comparison.run.manifest.suites.get(name)
        if suite:
            # A metric without a fingerprint, such as `answered`, is added whenever a run is read.
            metrics = {
                metric: [record.fingerprint, record.lower_is_better, record.trials, record.allows]
                for metric, record in suite.metrics.items()
                if record.fingerprint and not record.test
            }
            suites[name] = [metrics, [[gate.metric, gate.kind, gate.limit] for gate in suite.gates]]
    return digest([baseline.content or baseline.name, terms.tolerance, terms.relative_tolerance, suites])


def moved_in_sample(comparison: Comparison) -> Moved | None:
    """None unless the run passed early, and did so against this baseline and on these terms."""
    quick = comparison.run.manifest.passed_early
    if quick is None or comparison.baseline is None:
        return None
    return quick.moved.get(basis_of(comparison, quick.sampled))


def why_the_sample_is_void(comparison: Comparison, gains: Mapping[tuple[str, str], Gains]) -> str | None:
    """Why a run that passed early does not pass as it is read now, if it does not."""
    run, quick = comparison.run, comparison.run.manifest.passed_early
    if quick is None:
        return None
    if comparison.baseline is None or moved_in_sample(comparison) is None:
        return "it is a sample that was drawn for another baseline, or for other scorers or tolerances"

    held: dict[str, set[str]] = {}
    for key in run.results.scores:
        held.setdefault(key.suite, set()).add(key.id)
    for suite, counted in quick.sampled.items():
        if len(held.get(suite, ())) < counted:
            return (
                f"it holds the scores of {len(held.get(suite, ()))} of the {counted} items counted in {suite}"
            )

    for (suite, metric), of_metric in gains.items():
        lost = [key for key, gain in of_metric.value.items() if gain < 0] if suite in quick.sampled else []
        for key in lost:
            scores = [side.scores[key][metric] for side in (run.results, comparison.baseline.results)]
            # Where the judge gave no verdict, the item was counted as lost already.
            if any(one.labelled and one.verdict not in (None, one.value) for one in scores):
                return f"a rater's label makes a loss of {suite}::{metric} that its sample did not count"
    return None


def summary(quick: QuickPass) -> str:
    """What was shown, and from how many items."""
    share = figures.value(quick.counted / quick.items, share=True)
    return (
        f"Shown from {quick.counted} of {quick.items} items ({share}), with 95% confidence: "
        f"the full run would be less than {_points(quick.margin)} worse."
    )


def sampled_gate(comparison: Comparison, rows: list[MetricResult]) -> GateResult:
    """`rows` are a metric's overall row, and then its categories'."""
    quick, overall = comparison.run.manifest.passed_early, rows[0]
    assert quick
    suite = comparison.run.manifest.suites[overall.suite]
    text = f"Shown from {quick.sampled[overall.suite]} of {suite.size} items"
    if moved := (moved_in_sample(comparison) or {}).get(overall.name):
        text += f", with {moved[0]} lost and {moved[1]} won"
    text += f": less than {_points(metric_drop(quick.margin))} worse"
    if len(rows) > 2:
        text += f", and each category less than {_points(CATEGORY_DROP)}"
    if allowance(comparison.terms, suite, overall.metric, rate=overall.kind == "rate").is_declared:
        text += ", and within its tolerance"
    return GateResult(overall.name, True, f"{text}.")


def _points(share: float) -> str:
    return figures.amount(share, share=True)
