"""Notices a judge that has changed behind its name since people checked it.

An endpoint or a function may say something else today than it did then. That shows wherever this run had it
grade a reply again: one in a labelled sample, or one of a baseline's. A *flip* is such a reply whose verdict
is now another: up, as from no to yes or from 3 to 4, or down.

Any judge may flip a few verdicts by chance, and those go both ways. So it counts as changed only if the flips
lean one way by more than a fair coin's would.
"""

from collections.abc import Mapping, Sequence

from pytest_modeleval.labels.judge_check.judged_metric import JudgedMetric
from pytest_modeleval.labels.schema import Drawn, ReplyName
from pytest_modeleval.models.backend import backend_of
from pytest_modeleval.runs.schema import Results
from pytest_modeleval.stats.paired import mcnemar

BY_CHANCE = 0.002
"""How rarely a fair coin must lean as far. Ten flips that all go one way are enough."""

_Flips = dict[ReplyName, bool]
"""For each flipped reply, whether its verdict went up. Equal replies count once, in any trials or runs."""


def verdicts_today(metric: JudgedMetric) -> dict[ReplyName, int]:
    """This run's verdicts, which supersede a sample's. Empty for a judge that cannot change unseen."""
    if not backend_of(metric.judge).weights_change_unseen:
        return {}
    return {reply.name: reply.verdict for reply in metric.all_replies if reply.verdict is not None}


def has_changed(metric: JudgedMetric, sampled: Sequence[Drawn], today: Mapping[ReplyName, int]) -> bool:
    """Whether the judge has shifted since it graded the `sampled` replies, or any baseline's.

    The baselines' flips are tested together, since each may have too few to tell. They are also tested
    apart, since a judge may be stricter than it was for one baseline and more lenient than for another.
    """
    in_sample: _Flips = {}
    for drawn in sampled:
        if drawn.name in today and today[drawn.name] != drawn.verdict:
            in_sample[drawn.name] = today[drawn.name] > drawn.verdict

    everywhere = dict(in_sample)
    for baseline in metric.compared.baselines:
        in_baseline = _overturned(metric, baseline.results, today)
        if _lean_one_way(in_sample | in_baseline):
            return True
        everywhere |= in_baseline
    return _lean_one_way(everywhere)


def _overturned(metric: JudgedMetric, baseline: Results, today: Mapping[ReplyName, int]) -> _Flips:
    """The flips of a baseline's stored verdicts, which were marked when this run graded them again."""
    flips = {}
    for reply in metric.replies_in(baseline):
        score = baseline.scores.get(reply.key, {}).get(metric.name)
        if score is not None and score.overturns is not None and reply.name in today:
            flips[reply.name] = today[reply.name] > score.overturns
    return flips


def _lean_one_way(flips: _Flips) -> bool:
    went_up = list(flips.values())
    return mcnemar(went_up.count(False), went_up.count(True)).two_sided < BY_CHANCE
