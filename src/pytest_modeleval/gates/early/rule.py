"""Which units to run next, and when a run has passed or failed early.

The rule works through a queue, strictly in order, and waits at the first unit that it needs and whose scores
have not all come. With no margin the queue is the drawn order, and the run can only fail early. With a
margin it is made in up to three stages:

1. One unit of each suite. Its scores show whether the suite's metrics have bounds, which a scorer need not
   declare. If a later score shows that one has none, the next stage starts over, with the scores it has.
2. All that must run anyway, and then the drawn order. Suites that a sample cannot vouch for must run, and so
   must the few clusters that are so large that it is cheaper to run them than to allow for their loss. Once
   the whole run is settled, a unit is passed over unless one of its metrics or categories is not. A suite
   that took all of its paired items to settle is no sample: it runs in full, and this stage starts over.
3. If a claim proves false, or cannot be shown: all that was passed over. The run gets the ordinary verdict.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from pytest_modeleval.comparison.schema import Comparison
from pytest_modeleval.gates.early.claims import Claims
from pytest_modeleval.gates.early.failing import Losses
from pytest_modeleval.gates.early.in_full import (
    RECORDS_METRICS,
    exact_members,
    watched_metrics,
    why_in_full,
    why_not_bounded,
)
from pytest_modeleval.gates.early.order import drawn_units
from pytest_modeleval.gates.early.readings import Pair, Scored, is_bounded
from pytest_modeleval.gates.quick_gates import basis_of, paired_ids
from pytest_modeleval.records import Item, Key, Score
from pytest_modeleval.runs.schema import QuickPass

__all__ = ["EarlyRule", "Pair"]

ITEMS_FOR_A_BET = 4
"""Showing that an unchanged model is within a margin takes about this × the largest unit / the margin."""


class _Draw(NamedTuple):
    """A unit, or its part in some of the suites."""

    unit: int
    items: Sequence[Item]


class EarlyRule:
    """Ask it what is `wanted`, and `add` the scores in any order, until it `is_decided` or wants no more."""

    def __init__(
        self,
        comparisons: Sequence[Comparison],
        items: Iterable[Item],
        margin: float | None,
        seed: str,
        in_full: Collection[str] = (),
    ) -> None:
        """Only the settings of `comparisons` are read. With no `margin` the run can only fail early.

        `in_full` names the suites whose tests may record metrics that are not yet known.
        """
        self.stopped: str | None = None
        """The name of the gate that failed the run."""
        self.passed: QuickPass | None = None
        self.counted = 0
        """In items."""

        self._comparisons, self._seed = comparisons, seed
        self._suites = comparisons[0].run.manifest.suites
        self._order = [_Draw(unit, members) for unit, members in drawn_units(items, seed).items()]
        self._losses = [Losses(comparison) for comparison in comparisons]
        self._paired = [{name: paired_ids(one, name) for name in self._suites} for one in comparisons]
        """For each baseline, the ids that it has in each suite."""
        self._pairs: dict[Key, Sequence[Pair]] = {}
        self._recorded: dict[str, dict[str, bool]] = {}
        self._counted_suites: dict[int, set[str]] = {}
        """For each unit, the suites in which its items have been counted."""
        self._handed_out: set[tuple[str, str]] = set()

        self._queue: list[_Draw] = []
        self._first = 0
        """So many of the queue's draws come before the drawn order."""
        self._next = self._next_to_ask = 0
        """The places in the queue of the next draw to count, and of the next to hand out."""
        self._awaited: list[Key] | None = None
        """The next draw's replies that had not come when it was last looked at."""

        self._margin = None if any(suite.partial for suite in self._suites.values()) else margin
        """None once the run cannot pass early."""
        self._in_full: dict[str, str] = {}
        self._watched: dict[str, list[str]] = {}
        """The suites that are sampled, with their metrics."""
        self._claims: list[Claims] | None = None
        """For each baseline. None until all that must run has."""
        self._is_probing = True
        for name, suite in self._suites.items():
            if why := why_in_full(name, comparisons) or (RECORDS_METRICS if name in in_full else None):
                self._in_full[name] = why
            else:
                self._watched[name] = [metric for metric, _ in watched_metrics(suite, comparisons[0].terms)]
        # With only advisory metrics there would be nothing to show.
        has_gates = any(any(watched_metrics(suite, comparisons[0].terms)) for suite in self._suites.values())
        if self._margin is None or not has_gates:
            self._run_to_the_end()
            return
        # What follows the probes is only there to be asked for while their scores are awaited.
        first, drawn = self._split()
        self._enqueue(list(self._probes()), first + drawn)
        self._advance()

    @property
    def is_decided(self) -> bool:
        return self.stopped is not None or self.passed is not None

    @property
    def may_pass(self) -> bool:
        """False once only a failure could end the run early."""
        return self._margin is not None

    def wanted(self, items: int) -> list[Item]:
        """The next units that have not been handed out, until they hold so many `items`.

        Nothing means that what comes next depends on the scores that are awaited, or that the run is over.
        """
        wanted: list[Item] = []
        self._next_to_ask = max(self._next_to_ask, self._next)
        while len(wanted) < items and self._next_to_ask < len(self._queue) and not self.is_decided:
            draw = self._queue[self._next_to_ask]
            self._next_to_ask += 1
            if self._needs(draw.items):
                for item in draw.items:
                    if (item.suite, item.id) not in self._handed_out:
                        self._handed_out.add((item.suite, item.id))
                        wanted.append(item)
        return wanted

    def add(self, key: Key, pairs: Sequence[Pair], recorded: Mapping[str, bool] | None = None) -> None:
        """Takes all the scores of one reply, with a pair for each comparison. The first ones stand.

        `recorded` says, for each metric that a Python test recorded, whether lower is better.
        """
        if key in self._pairs or self.is_decided:
            return
        self._pairs[key] = [_as_judged(pair) for pair in pairs]
        if recorded:
            self._recorded.setdefault(key.suite, {}).update(recorded)
        self._advance()

    # The queue.

    def _enqueue(self, first: list[_Draw], rest: list[_Draw]) -> None:
        self._queue, self._first = first + rest, len(first)
        self._next, self._next_to_ask, self._awaited = 0, 0, None

    def _advance(self) -> None:
        """Counts every draw whose turn has come."""
        while not self.is_decided:
            if self._margin is not None and self._claims is None and self._next == self._first:
                self._end_first_draws(self._margin)
                continue
            if self._next == len(self._queue):
                return
            draw = self._queue[self._next]
            if self._awaited is None:
                if not self._needs(draw.items):
                    self._next += 1
                    continue
                self._awaited = [key for item in draw.items for key in self._keys(item)]
            while self._awaited and self._awaited[-1] in self._pairs:
                self._awaited.pop()
            if self._awaited:
                return
            self._next, self._awaited = self._next + 1, None
            self._count(draw)

    def _needs(self, unit: Sequence[Item]) -> bool:
        return self._claims is None or any(claims.needs(unit) for claims in self._claims)

    def _keys(self, item: Item) -> list[Key]:
        return [Key(item.suite, item.id, trial) for trial in range(self._suites[item.suite].trials)]

    def _scored(self, items: Iterable[Item], baseline: int) -> Scored:
        return [(item, [self._pairs[key][baseline] for key in self._keys(item)]) for item in items]

    # The stages.

    def _probes(self) -> Iterator[_Draw]:
        unseen = set(self._watched)
        for draw in self._order:
            if not unseen:
                return
            if any(item.suite in unseen for item in draw.items):
                unseen.difference_update(item.suite for item in draw.items)
                yield draw

    def _split(self) -> tuple[list[_Draw], list[_Draw]]:
        """All that must run, and all that is drawn. A cluster that spans suites may have a part in each."""
        assert self._margin
        in_full, sampled = [], []
        for draw in self._order:
            of_sampled = [item for item in draw.items if item.suite in self._watched]
            if len(of_sampled) == len(draw.items):
                sampled.append(draw)
                continue
            in_full.append(_Draw(draw.unit, [item for item in draw.items if item.suite not in self._watched]))
            if of_sampled:
                sampled.append(_Draw(draw.unit, of_sampled))
        largest = _largest_to_draw([len(draw.items) for draw in sampled], self._margin)
        too_large = [draw for draw in sampled if len(draw.items) > largest]
        return in_full + too_large, [draw for draw in sampled if len(draw.items) <= largest]

    def _start_sampling(self) -> None:
        self._is_probing, self._claims = False, None
        if self._watched:
            self._enqueue(*self._split())
        else:
            self._run_to_the_end()

    def _end_first_draws(self, margin: float) -> None:
        if self._is_probing:
            self._start_sampling()
            return
        first, drawn = self._queue[: self._first], [draw.items for draw in self._queue[self._first :]]
        large = [item for draw in first for item in draw.items if item.suite in self._watched]
        self._claims = []
        for baseline, comparison in enumerate(self._comparisons):
            pairs = {key: pairs[baseline] for key, pairs in self._pairs.items() if key.suite in self._in_full}
            exact = exact_members(comparison, self._in_full, pairs, self._recorded)
            known = self._scored(large, baseline)
            self._claims.append(Claims(comparison, margin, exact, known, drawn))
        self._conclude(margin, self._claims)

    def _run_to_the_end(self) -> None:
        self._margin = self._claims = None
        self._enqueue([], self._order)

    # Counting.

    def _count(self, draw: _Draw) -> None:
        by_baseline = [self._scored(draw.items, baseline) for baseline in range(len(self._comparisons))]
        self._bet_on_losses(draw, by_baseline)
        if self._margin is None or self.stopped:
            return
        if self._lacks_a_score(by_baseline[0]):
            # A marker skipped a test, so the suite ran only in part, and cannot pass.
            self._run_to_the_end()
        elif self._finds_what_must_run(by_baseline) and not self._is_probing:
            self._start_sampling()
        elif self._claims is not None:
            for claims, scored in zip(self._claims, by_baseline, strict=True):
                claims.count(scored)
            self._conclude(self._margin, self._claims)

    def _bet_on_losses(self, draw: _Draw, by_baseline: Sequence[Scored]) -> None:
        """A draw may come up in several stages. These bets take each item only the first time."""
        done = self._counted_suites.setdefault(draw.unit, set())
        self.counted += sum(item.suite not in done for item in draw.items)
        for losses, scored in zip(self._losses, by_baseline, strict=True):
            parts: dict[str, list[tuple[Item, Sequence[Pair]]]] = {}
            for item, trials in scored:
                if item.suite not in done:
                    parts.setdefault(item.suite, []).append((item, trials))
            self.stopped = self.stopped or losses.count(parts, pooled=not done)
        done.update(item.suite for item in draw.items)

    def _lacks_a_score(self, scored: Scored) -> bool:
        return any(
            metric not in pair.scores
            for item, trials in scored
            for metric in self._watched.get(item.suite, ())
            for pair in trials
        )

    def _finds_what_must_run(self, by_baseline: Sequence[Scored]) -> bool:
        """Whether these scores show that a sampled suite must run in full. It is then marked so."""
        found = False
        for paired, scored in zip(self._paired, by_baseline, strict=True):
            for item, trials in scored:
                if item.suite not in self._watched:
                    continue
                if why := self._why_not_sampled(item.suite, trials, is_paired=item.id in paired[item.suite]):
                    self._run_in_full(item.suite, why)
                    found = True
        return found

    def _run_in_full(self, suite: str, why: str) -> None:
        del self._watched[suite]
        self._in_full[suite] = why

    def _why_not_sampled(self, suite: str, trials: Sequence[Pair], *, is_paired: bool) -> str | None:
        records = self._suites[suite].metrics
        for pair in trials:
            for scores in (pair.scores, pair.baseline_scores):
                if not self._recorded.get(suite, {}).keys().isdisjoint(scores):
                    return RECORDS_METRICS
                for metric in self._watched[suite]:
                    if not is_bounded(scores.get(metric), records[metric]):
                        return why_not_bounded(metric, scores[metric])
            for metric in self._watched[suite]:
                if is_paired and metric not in pair.baseline_scores:
                    return f"a baseline lacks scores of {metric}"
        return None

    def _conclude(self, margin: float, all_claims: Sequence[Claims]) -> None:
        if any(claims.is_refuted for claims in all_claims):
            self._run_to_the_end()
            return
        if not all(claims.are_shown for claims in all_claims):
            return
        if used_up := self._suites_with_only_new_items_left():
            # A claim that took every item may have shown nothing, as when neither model ever answers.
            for suite in used_up:
                self._run_in_full(suite, "only its new items were left")
            self._start_sampling()
            return
        self.passed = self._record(margin, all_claims)
        if self.passed is None:
            self._run_to_the_end()

    def _suites_with_only_new_items_left(self) -> list[str]:
        left: dict[str, set[str]] = {}
        for draw in self._order:
            for item in draw.items:
                if item.suite not in self._counted_suites.get(draw.unit, ()):
                    left.setdefault(item.suite, set()).add(item.id)
        return [
            suite
            for suite, ids in left.items()
            if any(paired[suite] and paired[suite].isdisjoint(ids) for paired in self._paired)
        ]

    def _record(self, margin: float, all_claims: Sequence[Claims]) -> QuickPass | None:
        """None if every item was counted, so that the ordinary verdict can be given."""
        sizes: Counter[str] = Counter()
        counted: Counter[str] = Counter()
        for draw in self._order:
            for item in draw.items:
                sizes[item.suite] += 1
                counted[item.suite] += item.suite in self._counted_suites.get(draw.unit, ())
        sampled = {suite: counted[suite] for suite in sorted(sizes) if counted[suite] < sizes[suite]}
        if not sampled:
            return None
        moved = {}
        for comparison, claims in zip(self._comparisons, all_claims, strict=True):
            moved[basis_of(comparison)] = {
                f"{suite}::{metric}": (claims.lost[suite, metric], claims.won[suite, metric])
                for suite, metric in sorted(claims.lost.keys() | claims.won.keys())
                if suite in sampled
            }
        return QuickPass(
            margin=margin,
            seed=self._seed,
            counted=self.counted,
            items=sizes.total(),
            sampled=sampled,
            in_full=dict(sorted(self._in_full.items())),
            moved=moved,
        )


def _as_judged(pair: Pair) -> Pair:
    """A stored run may hold raters' labels. Those are not to be set against a judge's scores."""

    def unlabelled(scores: Mapping[str, Score]) -> dict[str, Score]:
        return {metric: score.unlabelled() for metric, score in scores.items()}

    return pair._replace(scores=unlabelled(pair.scores), baseline_scores=unlabelled(pair.baseline_scores))


def _largest_to_draw(sizes: Iterable[int], margin: float) -> int:
    """The size above which a unit is run first, and not drawn.

    A bet has to allow for the loss of its largest unit, so a few large ones make every draw count for less.
    This is the size at which the larger units and the bet on the rest would take the fewest items.
    """
    best_size, fewest_items, in_larger_units = 0, float("inf"), 0
    for size, units in sorted(Counter(sizes).items(), reverse=True):
        items = in_larger_units + ITEMS_FOR_A_BET * size / margin
        if items < fewest_items:
            best_size, fewest_items = size, items
        in_larger_units += size * units
    return best_size
