"""The two points at which labels enter a run.

Every run imports this file, so the rest of the package is imported only for a run that labels can affect.
"""

from collections.abc import Iterable

from pytest_modeleval.comparison.schema import ComparedRun
from pytest_modeleval.errors import Misuse
from pytest_modeleval.evaluation.plan import Plan
from pytest_modeleval.runs.schema import SuiteRecord
from pytest_modeleval.scorers.declare import traits_named


def check(plan: Plan) -> None:
    """Refuse a damaged file of labels, or trust in no judge, now and not after the model has run."""
    for suite in plan.suites.values():
        _check_trust(suite.record)
    if not _can_be_labelled(suite.record for suite in plan.suites.values()):
        return
    from pytest_modeleval.labels.store import FOLDER, read_labels

    read_labels(FOLDER)


def amend(compared: ComparedRun) -> ComparedRun:
    """The run with the labels applied that are in the folder now."""
    if not _can_be_labelled(compared.run.manifest.suites.values()):
        return compared
    from pytest_modeleval.labels.applying import with_labels
    from pytest_modeleval.labels.store import FOLDER

    return with_labels(compared, FOLDER)


def _check_trust(suite: SuiteRecord) -> None:
    for gate in suite.gates:
        metric = suite.metrics.get(gate.metric)
        if gate.trust_judge and not (metric and metric.judged):
            raise Misuse(
                f"{suite.path}: a gate has trust_judge = true, and its metric {gate.metric!r} does not ask "
                "--modeleval-judge. Remove the key, or name the judged metric."
            )


def _can_be_labelled(suites: Iterable[SuiteRecord]) -> bool:
    """Whether any metric has a judge, or lets raters mark words."""
    for suite in suites:
        for metric in suite.metrics.values():
            if metric.judged or metric.judge or traits_named(metric.scorer).display.marked:
                return True
    return False
