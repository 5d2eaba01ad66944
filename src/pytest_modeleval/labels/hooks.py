"""Where labels enter a run. Every run imports this file, so the rest is imported only when needed."""

from collections.abc import Iterable

from pytest_modeleval.comparison.schema import ComparedRun
from pytest_modeleval.evaluation.plan import Plan
from pytest_modeleval.runs.schema import SuiteRecord
from pytest_modeleval.scorers.declare import traits_named


def check(plan: Plan) -> None:
    """Refuse a damaged file of labels now, not after the model has run."""
    if _take_labels(suite.record for suite in plan.suites.values()):
        from pytest_modeleval.labels.store import FOLDER, read_labels

        read_labels(FOLDER)


def amend(compared: ComparedRun) -> ComparedRun:
    """The run with today's labels brought to bear on it."""
    if not _take_labels(compared.run.manifest.suites.values()):
        return compared
    from pytest_modeleval.labels.applying import with_labels
    from pytest_modeleval.labels.store import FOLDER

    return with_labels(compared, FOLDER)


def _take_labels(suites: Iterable[SuiteRecord]) -> bool:
    metrics = (metric for suite in suites for metric in suite.metrics.values())
    return any(
        metric.judged or metric.judge or traits_named(metric.scorer).display.marked for metric in metrics
    )
