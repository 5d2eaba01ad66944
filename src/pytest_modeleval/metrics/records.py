"""What a run's manifest says of its metrics, beyond their plain fields."""

from collections.abc import Iterable, Mapping

from pytest_modeleval.records import Score
from pytest_modeleval.runs.schema import MetricRecord, Results, SuiteRecord
from pytest_modeleval.scorers.declare import traits_named


def is_timed(record: MetricRecord) -> bool:
    """Whether the metric reads how long a reply took."""
    # Runs in formats 1 and 2 do not record it, so their scorers' names must tell.
    return record.timed or traits_named(record.scorer).timed


def is_usage(record: MetricRecord) -> bool:
    """Whether the metric measures what a reply took, in seconds, tokens or money, and not how good it is."""
    return record.spread or is_timed(record)


def add_recorded(
    suites: Mapping[str, SuiteRecord],
    recorded: Mapping[str, Mapping[str, MetricRecord]],
    sides: Iterable[Results],
) -> dict[str, SuiteRecord]:
    """The suites, with the metrics that their Python tests `recorded`, by suite and name.

    A test need not record a metric for every reply. Where it did not, "does not apply" is written into
    `sides`.
    """
    completed = {}
    for name, suite in suites.items():
        declared = {metric: record for metric, record in suite.metrics.items() if not record.test}
        metrics = declared | dict(sorted(recorded.get(name, {}).items()))
        completed[name] = suite.model_copy(update={"metrics": metrics})
    for results in sides:
        for key, scores in results.scores.items():
            for metric, record in recorded.get(key.suite, {}).items():
                tests_own_score = scores.get(record.test or "")
                if tests_own_score is not None:
                    scores.setdefault(
                        metric, Score(None, why="it was not recorded", error=tests_own_score.error)
                    )
    return completed
