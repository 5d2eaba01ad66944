"""How far a model may work ahead of the scores, in a run that may end early.

To ask for every reply would waste most of them. To ask for the next only when the last is scored would leave
the model idle. So the model is kept ahead by a *lead*, which grows with what is counted:

    drawn order:  [ counted ........................ | wave | wave ] not asked for ...
                                                     |  the lead   |

One slow reply holds the count back, and with it the model. So whenever the run is decided, no more than the
lead is wasted. Some of a lead may also be wasted on the way, when its suite or category is settled before the
rest. That is taken off the later leads, so that the waste of the whole run is no more than one lead.

A baseline that is a model answers each wave just before the candidate does. Both must then be loaded at once.
Where they may not fit, the baseline answers every item first, as it does in any other run.

Where batches change replies, as on a GPU, a wave must not join a batch that is under way at some chance
moment. So there each wave is the whole lead, and is asked for once the last is counted.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

from pytest_modeleval.evaluation.live import Live
from pytest_modeleval.evaluation.options import Options
from pytest_modeleval.evaluation.preflight import ReadyRun
from pytest_modeleval.evaluation.sources import Wait
from pytest_modeleval.models.asynchronous import DEFAULT_CONCURRENCY
from pytest_modeleval.models.backend import backend_for, backend_of

MOST_OF_THE_MEMORY = 0.4
"""Checkpoints are loaded side by side only if their weights together take no more of what is free."""


@dataclass(frozen=True)
class Pace:
    """How far the model may be ahead of what is counted. All sizes are in trials."""

    at_once: int
    """The lead at the start: enough to keep the model busy."""
    growth: float
    """The share of what is counted that is added to the lead."""
    least_lead: int
    """However much was wasted."""
    smallest_wave: int = 1
    takes_turns: bool = False
    """No wave starts until the last is counted. That is for a live baseline, or to keep batches the same."""

    def next_wave(self, counted: float, ahead: int, wasted: float = 0) -> int:
        """How many more trials to ask for, or 0 for none yet.

        `ahead` are asked for and not yet counted, and `wasted` were made and then proved not to be needed.
        """
        lead = max(self.least_lead, self.at_once + int(self.growth * counted - wasted))
        if self.takes_turns:
            return 0 if ahead else lead
        # Two fit in the lead, so that the model has the second to work on while the first is scored.
        wave = max(self.smallest_wave, (lead - self.at_once) // 2)
        return wave if ahead + wave <= lead else 0


def pace_for(ready: ReadyRun, baselines: Sequence[Live], options: Options, wait: Wait) -> Pace:
    """The pace that suits the candidate or, if its replies are stored, the first model that has work to do.

    `baselines` are those that answer in waves.
    """
    sources = [source for source in (ready.candidate, *baselines) if isinstance(source, Live)]
    hosts = [source.host for source in sources]
    if ready.judge:
        hosts.append(ready.judge)
    takes_turns = bool(baselines) or any(wait(host.batches_change_replies()) for host in hosts)
    concurrency = wait(hosts[0].concurrency()) if hosts else DEFAULT_CONCURRENCY
    if concurrency:
        return pace_of_calls(concurrency, takes_turns)
    # Our own engine is fast in large batches, and may have to compute a shared prefix again for each wave.
    device = sources[0].model.device if sources else options.device
    wave = 512 if device == "cuda" else 32
    return Pace(2 * wave, growth=0.25, least_lead=2 * wave, smallest_wave=wave, takes_turns=takes_turns)


def pace_of_calls(concurrency: int, takes_turns: bool = False) -> Pace:
    """For a model whose every call may be paid for. After much waste, it is not even kept busy."""
    return Pace(concurrency, growth=0.2, least_lead=ceil(concurrency / 8), takes_turns=takes_turns)


def baselines_that_fit(ready: ReadyRun, options: Options, wait: Wait) -> list[Live]:
    """The live baselines that can stay loaded beside the candidate."""
    if options.user and not backend_for(options.user).weights_change_unseen:
        # Each model loads a simulated user of its own.
        return []
    sources = [baseline.source for baseline in ready.draft.baselines.values()]
    live = [source for source in sources if isinstance(source, Live)]
    with_weights = [
        source
        for source in (ready.candidate, *live)
        if isinstance(source, Live) and not backend_of(source.model).weights_change_unseen
    ]
    has_judge_here = ready.judge and not backend_for(str(options.judge)).weights_change_unseen
    if not has_judge_here:
        if len(with_weights) < 2:
            return live
        shares = [source.host.memory_share() for source in with_weights]
        if sum(wait(share) for share in shares) <= MOST_OF_THE_MEMORY:
            return live
    return [source for source in live if source not in with_weights]
