"""What a quick run saves, and how often it is wrong: python -m benchmarks.quick [TABLE ...]

The tables are `saving`, `wrong`, `bet`, `alarms` and `time`.

It drives the product's own rule, with a margin of 2 points, on pairs of the 187 models in
../shared/data/leaderboard. Their three suites have 2,191 items, and six copies of them are as large as MMLU.
"""

import argparse
import gc
import json
import time
from pathlib import Path
from unittest import mock

import numpy as np

from pytest_modeleval.gates.early import order
from pytest_modeleval.runs.identity import unit_of
from pytest_modeleval.stats import resampling
from pytest_modeleval.stats.bets import BetOnTotal, Population
from tests.early_runs import Driven
from tests.made_runs import decision_of, joined, made_run

SCORES = Path(__file__).parents[2] / "shared" / "data" / "leaderboard" / "scores.jsonl"
MARGIN, COPIES, CATEGORIES = 0.02, 6, 57
NEVER_FAILS = [{"tolerance": 0.99}]
"""A worse model usually fails early. With this it cannot, so it has every chance to pass early instead."""


class Leaderboard:
    def __init__(self, path):
        rows = [json.loads(line) for line in path.read_text().splitlines()]
        self.names = [name for name in rows[0] if name != "model"]
        self.right = np.array([[mark == "1" for name in self.names for mark in row[name]] for row in rows])
        self.suite = np.repeat(np.arange(len(self.names)), [len(rows[0][name]) for name in self.names])
        right = self.right.astype(float)
        self.differing = (right @ (1 - right).T + (1 - right) @ right.T) / len(self.suite)
        self.change = self.change_in(np.ones(len(self.suite), bool))

    def change_in(self, items):
        """For each baseline, in a row, and each candidate."""
        rates = self.right[:, items].mean(axis=1)
        return rates[None] - rates[:, None]

    def level(self, least, most):
        return (self.differing > least) & (self.differing <= most) & (np.abs(self.change) <= 0.005)

    def just_past_the_margin(self):
        return just_past(self.change, MARGIN) & (self.differing <= 0.2)

    def pairs(self, which, number, rng):
        """So many of those marked in `which`, as the candidate's answers and the baseline's."""
        found = rng.permutation(np.argwhere(which))
        return [(self.right[after], self.right[before]) for before, after in np.resize(found, (number, 2))]

    def in_suites(self, after, before, copies=COPIES, gates=(), first_gates=()):
        runs = []
        for number, name in enumerate(self.names):
            sides = (np.tile(side[self.suite == number], copies).tolist() for side in (after, before))
            runs.append(made_run(*sides, name=name, gates=[*gates, *(() if number else first_gates)]))
        return joined(*runs)


def just_past(change, bound):
    return (change < -bound) & (change > -1.1 * bound)


def in_categories(after, before, copies=COPIES, gates=(), hit=None):
    """One suite. Its categories are runs of neighbouring items. `hit` marks the items of one more."""
    category = np.arange(len(after)) * (CATEGORIES - (hit is not None)) // len(after)
    if hit is not None:
        category[hit] = -1
    after, before, category = (np.tile(column, copies).tolist() for column in (after, before, category))
    return made_run(after, before, categories=list(map(str, category)), gates=gates)


def with_half_a_category_lost(after, before, rng):
    """A category of the usual size, made of the pair's own items, just over half of which were lost."""
    size = len(after) // CATEGORIES
    lost = rng.choice(np.flatnonzero(before & ~after), size // 2 + 1, replace=False)
    unmoved = rng.choice(np.flatnonzero(before == after), size - len(lost), replace=False)
    return in_categories(after, before, gates=NEVER_FAILS, hit=np.concatenate([lost, unmoved]))


def with_losses_in_clusters(after, before, size):
    """The net loss of a pair lies in clusters of this size. Every other item is a unit by itself."""
    after, before = np.tile(after, COPIES), np.tile(before, COPIES)
    clusters = np.full(len(after), None)
    net_lost = np.flatnonzero(before & ~after)[: before.sum() - after.sum()]
    clusters[net_lost] = [str(number // size) for number in range(len(net_lost))]
    return made_run(after.tolist(), before.tolist(), clusters=clusters.tolist(), gates=NEVER_FAILS)


def driven(runs, seeds):
    for number, run in enumerate(runs):
        for seed in range(seeds):
            yield Driven(run, MARGIN, f"{number} {seed}", wave=20, to_the_end=False)


def saving(board, runs, rng):
    yield [
        "answers that differ",
        "pairs",
        "3 suites, 2,191 items",
        "3 suites, 13,146",
        "57 categories, 13,146",
    ]
    kinds = {"none": np.eye(len(board.right), dtype=bool)}
    for least, most in ((0, 0.12), (0.12, 0.2)):
        kinds[f"{least:.0%} to {most:.0%}"] = board.level(least, most)
    for name, which in kinds.items():
        pairs = board.pairs(which, 5 if name == "none" else runs // 4, rng)
        medians = []
        for layout, copies in ((board.in_suites, 1), (board.in_suites, COPIES), (in_categories, COPIES)):
            made = (layout(*pair, copies) for pair in pairs)
            medians.append(f"{np.median([one.share if one.passed else 1 for one in driven(made, 1)]):.1%}")
        yield [name, str(which.sum()), *medians]


def wrong(board, runs, rng):
    def some(which):
        return board.pairs(which, runs // 10, rng)

    past_margin = board.just_past_the_margin()
    a_suite_past = just_past(board.change_in(board.suite == 0), 5 * MARGIN) & (board.change > -MARGIN / 2)
    kinds = {
        "the whole run": (board.in_suites(*pair, gates=NEVER_FAILS) for pair in some(past_margin)),
        "one suite": (board.in_suites(*pair, gates=NEVER_FAILS) for pair in some(a_suite_past)),
        "one category": (with_half_a_category_lost(*pair, rng) for pair in some(board.level(0.06, 0.12))),
        "the whole run, by clusters of 50": (
            with_losses_in_clusters(*pair, 50) for pair in some(past_margin)
        ),
    }
    yield ["just past its bound", "runs", "passed early"]
    for name, made in kinds.items():
        passed = [one.passed is not None for one in driven(made, 10)]
        yield [name, str(len(passed)), f"{np.mean(passed):.1%}"]


def bet_alone(board, runs, rng):
    """No run passes early without winning the bet on the whole run, and that is cheap enough to try often."""
    population, won = Population([1] * COPIES * len(board.suite)), []
    for after, before in board.pairs(board.just_past_the_margin(), 10 * runs, rng):
        bet = BetOnTotal(population, worst=1.0)
        for slack in rng.permutation(np.tile(1.0 * after - before + MARGIN, COPIES)).tolist():
            bet.add(slack)
        won.append(bet.is_won)
    yield ["runs just past the margin", "won the bet on the whole run"]
    yield [str(len(won)), f"{np.mean(won):.1%}"]


def alarms(board, runs, rng):
    """Each item's two answers are swapped at random, so that neither model is the better."""
    outcomes = []
    for number, (after, before) in enumerate(board.pairs(board.level(0.02, 0.2), 3 * runs, rng)):
        swapped = rng.random(len(after)) < 0.5
        sides = np.where(swapped, before, after), np.where(swapped, after, before)
        # In every other run a limit makes one suite run in full, so that its own gates can fail a quick run.
        run = board.in_suites(*sides, copies=1, first_gates=[{"above": 0.0}] * (number % 2))
        quick = Driven(run, MARGIN, str(number), wave=20)
        fails_in_full = decision_of(run).exit_status
        fails = quick.decision().exit_status if quick.rule.is_decided else fails_in_full
        outcomes.append((fails_in_full, fails, fails > fails_in_full))
    yield ["runs", "fail in full", "fail with a margin", "only with a margin"]
    yield [str(len(outcomes)), *(f"{share:.1%}" for share in np.mean(outcomes, axis=0))]


def cost(board, runs, rng):
    """The rule's own work on 100,000 items in 500 categories."""
    yield ["run", "items counted", "CPU seconds"]
    [pair] = board.pairs(board.level(0.06, 0.12), 1, rng)
    after, before = (np.resize(side, 100_000).tolist() for side in pair)
    run = made_run(after, before, categories=[str(number // 200) for number in range(100_000)])
    for name, margin in (("passes early", MARGIN), ("runs to its end", 1e-6)):
        start = time.process_time()
        counted = Driven(run, margin, wave=100).counted
        yield [name, str(counted), f"{time.process_time() - start:.1f}"]


TABLES = {"saving": saving, "wrong": wrong, "bet": bet_alone, "alarms": alarms, "time": cost}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(TABLES), metavar="TABLE")
    parser.add_argument(
        "--runs", type=int, default=100, help="for each row of `wrong`; the others are in step"
    )
    parser.add_argument("--scores", type=Path, default=SCORES)
    args = parser.parse_args()
    board, units = Leaderboard(args.scores), {}

    def remembered_unit(item):
        """The same items are drawn over and over, and their digests would take a third of the time."""
        name = item.prompt, item.cluster
        return units.get(name) or units.setdefault(name, unit_of(item))

    for name in args.tables:
        # Collecting garbage among so many small objects would take much of the time.
        gc.set_threshold(700 if name == "time" else 100_000)
        # No default gate reads an interval.
        with (
            mock.patch.object(resampling, "RESAMPLES", 20),
            mock.patch.object(order, "unit_of", unit_of if name == "time" else remembered_unit),
        ):
            for number, row in enumerate(TABLES[name](board, args.runs, np.random.default_rng(0))):
                print(
                    f"| {' | '.join(row)} |" + ("" if number else "\n" + "|---" * len(row) + "|"), flush=True
                )
        print()


if __name__ == "__main__":
    main()
