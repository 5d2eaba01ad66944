"""Notices a judge that has changed behind its name since people checked it.

A sample records what the judge said when it was drawn. An endpoint or a function may say something else
today. That shows wherever this run had it grade a reply again: a labelled one, or one of the baseline's.
Any judge may flip a few verdicts by chance, and those go both ways. So it counts as changed only if the
flips lean one way by more than a fair coin's would.
"""

from collections.abc import Mapping, Sequence

from pytest_modeleval.labels.judge_check.judged_metric import JudgedMetric, ReplyName
from pytest_modeleval.labels.judge_check.sampling import name_of
from pytest_modeleval.labels.store import Drawn
from pytest_modeleval.models.backend import backend_of
from pytest_modeleval.stats.paired import mcnemar

BY_CHANCE = 0.002
"""How rarely a fair coin must lean as far. Ten flips that all go one way are enough."""


def verdicts_today(metric: JudgedMetric) -> dict[ReplyName, bool]:
    """This run's verdicts, if its judge is of a kind that can change. They supersede a sample's."""
    if not (metric.record.judge and backend_of(metric.record.judge).weights_change_unseen):
        return {}
    cases = metric.baselines_cases() + metric.cases(metric.run.results)
    return {case.name: case.verdict for case in cases if case.verdict is not None}


def has_changed(metric: JudgedMetric, drawn: Sequence[Drawn], today: Mapping[ReplyName, bool]) -> bool:
    """Whether the judge now leans otherwise than on the `drawn` replies, or than on the baseline's."""
    # By reply, so that trials with the same words count once. The value is today's verdict.
    flips = {name_of(one): not one.verdict for one in drawn if today.get(name_of(one)) == (not one.verdict)}
    for baseline in metric.compared.baselines:
        for case in metric.cases(baseline.results):
            score = baseline.results.scores.get(case.key, {}).get(metric.metric)
            if score is not None and score.overturned and case.name in today:
                flips[case.name] = bool(case.verdict)
    to_yes = sum(flips.values())
    return mcnemar(len(flips) - to_yes, to_yes).two_sided < BY_CHANCE
