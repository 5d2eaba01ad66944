"""Asks for replies a wave at a time, in a run that may end early, and hands their cases out to be scored.

Three parts work together. The rule in `gates/early` says which items come next, and when the run is decided.
`pacing` says how many to ask for, and when. `Waves` keeps track of each trial in between:

    not asked for -> asked for -> its cases handed out -> scored -> counted

A trial is *counted* once it and all that were drawn before it are scored. Within a wave the order is free, so
its prompts are sorted, and those with a prefix in common reach the model together.

No thread of its own is needed. Whichever runner comes for a case when the next wave is due asks for it first.
"""

import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from math import ceil
from typing import Any

from pytest_modeleval.errors import RunStopped
from pytest_modeleval.evaluation.draft import Draft, behind_names
from pytest_modeleval.evaluation.pacing import Pace
from pytest_modeleval.evaluation.plan import Case, Plan
from pytest_modeleval.evaluation.sources import Wait
from pytest_modeleval.evaluation.trials import Scored
from pytest_modeleval.gates.early.rule import EarlyRule, Pair
from pytest_modeleval.models.backend import may_have_changed
from pytest_modeleval.records import Key, digest
from pytest_modeleval.runs.schema import Run

Ask = Callable[[Sequence[Key]], Mapping[Key, Sequence[Future[Any]]]]
"""Sets the models to work on these trials, and gives what each one's cases must wait for."""


def seed_of(plan: Plan, candidate: Run, run_id: str) -> str:
    """What the drawn order comes from.

    Each candidate meets other items, so that none can be fitted to a sample. The same candidate meets the
    same ones, so that trying again gives no second chance, and finds its replies in the cache. Where nothing
    shows that it is the same, the run's id stands in.
    """
    subject, model = candidate.manifest.subject, candidate.manifest.subject.model
    if may_have_changed(model) and not subject.replayed_from:
        return run_id
    weights = [model.hash or model.name, model.revision, model.quantization, model.dtype]
    suites = {name: [suite.text, suite.sha256] for name, suite in candidate.manifest.suites.items()}
    return digest([weights, subject.system_prompt, suites, behind_names(plan, candidate)])


class Waves:
    """Each runner calls `draw`, under xdist from a thread of its own. `add` is called in the main thread."""

    def __init__(self, rule: EarlyRule, draft: Draft, pace: Pace, ask: Ask, wait: Wait) -> None:
        self.rule, self._draft, self._pace = rule, draft, pace
        self._ask, self._wait = ask, wait
        self._changed = threading.Condition()
        """Guards all that follows, and wakes the runners that have nothing to score."""

        self._not_asked: dict[Key, list[Case]] = {}
        for case in draft.awaited:
            self._not_asked.setdefault(case.key, []).append(case)
        items = {(key.suite, key.id) for key in self._not_asked}
        self._trials = len(self._not_asked) / len(items)
        """Of an item, on average. The rule speaks of items, and the pace of trials."""
        self._ahead: deque[Key] = deque()
        """The trials that are asked for and not counted, in drawn order."""
        self._unscored: dict[Key, _Trial] = {}
        """Those of them that have cases still to be scored."""
        self._items_behind = 0
        """How many items have left `_ahead`. The rule has counted them, or passed them over."""
        self._queue = _CaseQueue()
        self._is_asking = False
        self.is_over = False
        """No further case is handed out."""

    def keep_together(self, groups: Mapping[Case, str]) -> None:
        with self._changed:
            self._queue.groups = groups

    def ask_for_more(self) -> None:
        """Ask for as many waves as the pace allows. Raises `RunStopped` if a baseline has stopped."""
        while True:
            with self._changed:
                wave = self._start_wave()
            if not wave:
                return
            self._ask_for(wave)

    def draw(self, runner: str) -> Case | None:
        """The next case for this runner to score, once its replies are there. None if no more are needed."""
        while True:
            with self._changed:
                wave = self._start_wave()
                if self.is_over:
                    return None
                if not wave:
                    if case := self._queue.take(runner):
                        futures = self._unscored[case.key].futures
                        break
                    # The next wave depends on scores that other runners are making.
                    self._changed.wait()
                    continue
            self._ask_for(wave)

        for future in futures:
            # Delivering the replies raises it again, unless the models were stopped because the run is over.
            with suppress(RunStopped):
                self._wait(future)
        return None if self.is_over else case

    def add(self, scored: Scored) -> None:
        """Take a case's scores, which the draft has by now."""
        key = scored.case.key
        with self._changed:
            trial = self._unscored[key]
            trial.cases_left -= 1
            trial.recorded |= scored.recorded
            if trial.cases_left:
                return
            del self._unscored[key]
            if self.is_over:
                return
            self.rule.add(key, self._pairs(key), trial.recorded)
            while self._ahead and self._ahead[0] not in self._unscored:
                self._items_behind += self._ahead.popleft().trial == 0
            self.is_over = self.rule.is_decided
            self._changed.notify_all()

    def end(self) -> None:
        with self._changed:
            self.is_over = True
            self._changed.notify_all()

    def _start_wave(self) -> list[Key]:
        """The trials to ask for now, if any. The caller holds the lock, and must pass them to `_ask_for`."""
        counted = self.rule.counted
        # A run that goes on to its end needs all that was passed over.
        wasted = max(0, self._items_behind - counted) if self.rule.may_pass else 0
        size = self._pace.next_wave(counted * self._trials, len(self._ahead), wasted * self._trials)
        if self.is_over or self._is_asking or not size:
            return []
        wave = []
        for item in self.rule.wanted(ceil(size / self._trials)):
            keys = (Key(item.suite, item.id, trial) for trial in range(self._draft.suites[item.suite].trials))
            wave += [key for key in keys if key in self._not_asked]
        if not wave and not self._ahead:
            # Nothing more can decide the run early, so whatever is left runs too.
            wave = list(self._not_asked)
            if not wave:
                self.end()
        for key in wave:
            cases = self._not_asked.pop(key)
            self._unscored[key] = _Trial(cases, len(cases))
        self._ahead += wave
        self._is_asking = bool(wave)
        return wave

    def _ask_for(self, wave: list[Key]) -> None:
        """This may wait for a baseline's replies, so the lock is not held meanwhile."""
        items = self._draft.items
        wave = sorted(wave, key=lambda key: (key.suite, str(items[key.suite][key.id].prompt), key))
        futures = self._ask(wave)
        with self._changed:
            cases = []
            for key in wave:
                self._unscored[key].futures = futures[key]
                cases += self._unscored[key].cases
            # A Python test's cases go together, so that its fixtures are set up once for them all.
            self._queue.extend(sorted(cases, key=lambda case: (case.key.suite, case.test or "")))
            self._is_asking = False
            self._changed.notify_all()

    def _pairs(self, key: Key) -> list[Pair]:
        """The trial beside each baseline's."""
        results, pairs = self._draft.results, []
        for baseline in self._draft.baselines.values():
            scores = results.scores.get(key, {}) | baseline.relative_scores.get(key, {})
            theirs = baseline.results
            pairs.append(
                Pair(results.replies[key], scores, theirs.replies.get(key), theirs.scores.get(key, {}))
            )
        return pairs


@dataclass
class _Trial:
    """One that is asked for, and not yet scored."""

    cases: list[Case]
    cases_left: int
    futures: Sequence[Future[Any]] = ()
    recorded: dict[str, bool] = field(default_factory=dict)
    """As in `Scored`, of all its cases so far."""


class _CaseQueue:
    """First in, first out, except that a group's cases all go to the runner that took its first."""

    def __init__(self) -> None:
        self.groups: Mapping[Case, str] = {}
        self._cases: deque[Case] = deque()
        self._owners: dict[str, str] = {}
        """By group, its runner."""
        self._set_aside: defaultdict[str, deque[Case]] = defaultdict(deque)
        """By runner, those of its groups' cases that other runners have passed over."""

    def extend(self, cases: Iterable[Case]) -> None:
        self._cases += cases

    def take(self, runner: str) -> Case | None:
        if self._set_aside[runner]:
            return self._set_aside[runner].popleft()
        while self._cases:
            case = self._cases.popleft()
            group = self.groups.get(case)
            owner = runner if group is None else self._owners.setdefault(group, runner)
            if owner == runner:
                return case
            # The owner is awake, as all are when cases come, and looks here before it waits again.
            self._set_aside[owner].append(case)
        return None
