"""Notices a judge that has changed behind its name since people checked it.

An endpoint or a function may say something else today than it did then. That shows wherever this run had it
grade a reply again: one in a labelled sample, or one of a baseline's. A *flip* is such a reply whose verdict
is now the opposite.

Any judge may flip a few verdicts by chance, and those go both ways. So it counts as changed only if the flips
lean one way by more than a fair coin's would.
"""

from collections.abc import Container, Mapping, Sequence

from pytest_modeleval.labels.judge_check.judged_metric import JudgedMetric
from pytest_modeleval.labels.schema import Drawn, ReplyName
from pytest_modeleval.models.backend import backend_of
from pytest_modeleval.runs.schema import Results
from pytest_modeleval.stats.paired import mcnemar

BY_CHANCE = 0.002
"""How rarely a fair coin must lean as far. Ten flips that all go one way are enough."""

_Flips = dict[ReplyName, bool]
"""Today's verdict on each flipped reply. Equal replies count once, in whichever trials or runs they are."""


def verdicts_today(metric: JudgedMetric) -> dict[ReplyName, bool]:
    """This run's verdicts, which supersede a sample's. Empty for a judge that cannot change unseen."""
    if not backend_of(metric.judge).weights_change_unseen:
        return {}
    return {reply.name: reply.verdict for reply in metric.all_replies if reply.verdict is not None}


def has_changed(metric: JudgedMetric, sampled: Sequence[Drawn], today: Mapping[ReplyName, bool]) -> bool:
    """Whether the judge has shifted since it graded the `sampled` replies, or any baseline's.

    The baselines' flips are tested together, since each may have too few to tell. They are also tested
    apart, since a judge may be stricter than it was for one baseline and more lenient than for another.
    """
    in_sample: _Flips = {}
    for drawn in sampled:
        if drawn.name in today and today[drawn.name] != drawn.verdict:
            in_sample[drawn.name] = today[drawn.name]

    everywhere = dict(in_sample)
    for baseline in metric.compared.baselines:
        in_baseline = _overturned(metric, baseline.results, today)
        if _lean_one_way(in_sample | in_baseline):
            return True
        everywhere |= in_baseline
    return _lean_one_way(everywhere)


def _overturned(metric: JudgedMetric, baseline: Results, judged_today: Container[ReplyName]) -> _Flips:
    """The flips of a baseline's stored verdicts, which were marked when this run graded them again."""
    flips = {}
    for reply in metric.replies_in(baseline):
        score = baseline.scores.get(reply.key, {}).get(metric.name)
        if score is not None and score.overturned and reply.name in judged_today:
            flips[reply.name] = bool(reply.verdict)
    return flips


def _lean_one_way(flips: _Flips) -> bool:
    verdicts = list(flips.values())
    return mcnemar(verdicts.count(False), verdicts.count(True)).two_sided < BY_CHANCE
