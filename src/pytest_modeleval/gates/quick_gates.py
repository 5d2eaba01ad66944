"""The gates of a run that passed early. They say what its sample showed.

A sample has no test or collapse of its own. It ended when it looked good enough, and it has most of the
categories that looked worst, so neither would be valid on it. The suites that ran in full have their usual
gates, and can fail the run.
"""

from collections.abc import Mapping

from pytest_modeleval import figures
from pytest_modeleval.analysis.changes import exceeds
from pytest_modeleval.comparison.allowances import allowance
from pytest_modeleval.comparison.schema import Comparison
from pytest_modeleval.gates.collapses import HUGE_DROP
from pytest_modeleval.gates.default_gates import CANNOT_FAIL
from pytest_modeleval.gates.report import GateOutcome, GateResult, MetricResult, SkippedGate
from pytest_modeleval.records import Score, digest
from pytest_modeleval.runs.identity import judge_identity
from pytest_modeleval.runs.schema import QuickPass

METRIC_MARGINS = 5
"""How many times the margin one metric may be down."""
CATEGORY_DROP = HUGE_DROP

Moved = Mapping[str, tuple[int, int]]
"""By `suite::metric`, how many of the counted items were lost and won."""


def metric_drop(margin: float) -> float:
    return min(METRIC_MARGINS * margin, CATEGORY_DROP)


def paired_ids(comparison: Comparison, suite: str) -> set[str]:
    """The suite's items that the baseline has too. The others are new or reworded."""
    if comparison.baseline is None or suite in comparison.left_to_others:
        return set()
    return comparison.run.items.get(suite, {}).keys() - comparison.baseline.record.unpaired.get(suite, ())


def pairs_any_item(comparison: Comparison, suite: str) -> bool:
    return bool(paired_ids(comparison, suite))


def basis_of(comparison: Comparison) -> str:
    """A digest of all that a sample's pass rests on: the baseline, the scorers and the tolerances."""
    assert comparison.baseline
    baseline, terms = comparison.baseline.record, comparison.terms
    suites = {}
    for name, suite in comparison.run.manifest.suites.items():
        metrics = {}
        for metric, record in suite.metrics.items():
            # The others are not there from the start: `answered`, and those that a test records.
            if record.fingerprint and not record.test:
                judge = judge_identity(record.judge) if record.judge else None
                metrics[metric] = [record.fingerprint, record.lower_is_better, record.trials, judge]
        suites[name] = [metrics, [[gate.metric, gate.kind, gate.limit] for gate in suite.gates]]
    # A live baseline has no replies yet when its `content` is taken.
    model = baseline.subject.model
    baselines_identity = [baseline.content or baseline.name, model.hash or model.name, model.revision]
    return digest([baselines_identity, terms.tolerance, terms.relative_tolerance, suites])


def moved_in_sample(comparison: Comparison) -> Moved | None:
    """None unless the run passed early, and did so against this baseline and on these terms."""
    quick = comparison.run.manifest.passed_early
    if quick is None or comparison.baseline is None:
        return None
    return quick.moved.get(basis_of(comparison))


def why_the_sample_is_void(comparison: Comparison) -> str | None:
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
        if (scored := len(held.get(suite, ()))) < counted:
            return f"it holds the scores of {scored} of the {counted} items counted in {suite}"

    for key, scores in run.results.scores.items():
        theirs = comparison.baseline.results.scores.get(key, {})
        for metric, after in scores.items():
            if after.labelled and metric in theirs and key.suite in quick.sampled:
                lower_is_better = run.manifest.suites[key.suite].metrics[metric].lower_is_better
                if _is_worse_by_its_labels(theirs[metric], after, lower_is_better):
                    return f"it was sampled by its judge, and raters' labels make {key.suite}::{metric} worse"
    return None


def _is_worse_by_its_labels(before: Score, after: Score, lower_is_better: bool) -> bool:
    """Where the judge gave no verdict, the item was counted as lost already."""
    was, now = before.unlabelled().value, after.unlabelled().value
    if was is None or now is None or before.value is None or after.value is None:
        return False
    further_rise = (after.value - before.value) - (now - was)
    return further_rise > 0 if lower_is_better else further_rise < 0


def summary(quick: QuickPass) -> str:
    """What was shown, and from how many items."""
    share = figures.value(quick.counted / quick.items, share=True)
    return (
        f"Shown from {quick.counted} of {quick.items} items ({share}), with 95% confidence: "
        f"the full run would be less than {_points(quick.margin)} worse."
    )


def sampled_gate(comparison: Comparison, rows: list[MetricResult]) -> GateOutcome:
    """`rows` are a metric's overall row, and then its categories'."""
    quick, overall = comparison.run.manifest.passed_early, rows[0]
    assert quick
    suite = comparison.run.manifest.suites[overall.suite]
    has_tolerance = allowance(
        comparison.terms, suite, overall.metric, rate=overall.kind == "rate"
    ).is_declared
    if why := _why_it_cannot_fail(overall, quick.margin, has_tolerance):
        return SkippedGate(overall.name, f"{CANNOT_FAIL}: {why}.")

    text = f"Shown from {quick.sampled[overall.suite]} of {suite.size} items"
    if moved := (moved_in_sample(comparison) or {}).get(overall.name):
        text += f", with {moved[0]} lost and {moved[1]} won"
    text += f": less than {_points(metric_drop(quick.margin))} worse"
    if len(rows) > 2:
        text += f", and each category less than {_points(CATEGORY_DROP)}"
    if has_tolerance:
        text += ", and within its tolerance"
    return GateResult(overall.name, True, f"{text}.")


def _why_it_cannot_fail(row: MetricResult, margin: float, has_tolerance: bool) -> str | None:
    """Why the worst possible model would pass too, as far as the items that ran show it."""
    if row.in_sample is None:
        return "it applies to no reply in both runs"
    # A tolerance holds where it is the smaller, and where it is the larger the ordinary gate would allow it.
    allowed = row.in_sample.tolerance if has_tolerance else margin * row.in_sample.scale
    if exceeds(row.in_sample.worst.drop, allowed):
        return None
    allows = "its tolerance" if has_tolerance else "the margin"
    return f"{allows} allows all that the baseline has to lose in the sample"


def _points(share: float) -> str:
    return figures.amount(share, share=True)
