"""Keeps a trusted judge that tells no replies apart from passing a gate.

A judge that gives every reply one verdict, or ties every pair, would pass any model. So would a good judge,
rightly, where all the replies are equally good. Only labels tell the two apart, and a trusted judge has none.
Nor would a control, such as an empty reply or another item's: by a rubric on politeness or on harm, those are
as good as any. So such a gate is neither passed nor failed, and is listed as not gated.
"""

from pytest_modeleval.comparison.schema import Comparison
from pytest_modeleval.gates.collapses import ALL_LOST
from pytest_modeleval.records import TIED
from pytest_modeleval.scorers.judges.material import read_alike

FEWEST_TO_FAIL = ALL_LOST
"""With fewer differing replies than this, a default gate passes whatever the judge says of them."""


def told_nothing_apart(comparison: Comparison, suite: str, metric: str, fewest_differing: int) -> str | None:
    """Why a pass on this metric shows nothing, if its judge is trusted and gave only one verdict.

    A pass stands if under `fewest_differing` replies differ from the baseline's, as it then needs no judge.
    """
    record = comparison.run.manifest.suites[suite].metrics[metric]
    if record.trusted is None:
        return None
    verdicts = _verdicts(comparison, suite, metric)
    if len(verdicts) != 1 or (record.pairwise and verdicts != {TIED}):
        return None
    if _differing_replies(comparison, suite) < fewest_differing:
        return None
    verdict = "tied every pair" if record.pairwise else "gave every reply the same verdict"
    return (
        f"Its judge is trusted, not checked, and {verdict}, so it might pass any model. "
        "`modeleval show RUN --all` has its reasons."
    )


def _verdicts(comparison: Comparison, suite: str, metric: str) -> set[float]:
    """The distinct ones, on the run's replies and the baseline's."""
    sides = [comparison.run.results]
    if comparison.baseline:
        sides.append(comparison.baseline.results)
    verdicts: set[float] = set()
    for results in sides:
        for key, scores in results.scores.items():
            if key.suite == suite and metric in scores and (value := scores[metric].value) is not None:
                verdicts.add(value)
    return verdicts


def _differing_replies(comparison: Comparison, suite: str) -> int:
    if comparison.baseline is None:
        return 0
    items, theirs = comparison.run.items[suite], comparison.baseline.results.replies
    differing = 0
    for key, reply in comparison.run.results.replies.items():
        if key.suite == suite and key in theirs:
            differing += not read_alike(items[key.id], reply, theirs[key])
    return differing
