"""How often a history cries wolf, and how often it finds a real change: python -m benchmarks.history

Each item has its own chance of a right answer, and each checkpoint's answers are drawn anew. A quarter of the
answers then differ between any two checkpoints, or a twentieth where the chances lie nearer to 0 and 1.
"""

import numpy as np

from pytest_modeleval.history.series import history
from pytest_modeleval.history.trends import trends
from tests.history.test_history import run_of
from tests.made_runs import joined

NOISY, STEADY = 0.5, 0.055
"""The parameter of the beta distribution from which the items' chances are drawn."""


def drawn_trends(random, points_lost, items, suites, spread, categories=1):
    """`points_lost` says, for each checkpoint, how far it is below the first."""
    chances = random.beta(spread, spread, (suites, items))
    # An item is lost for good once the loss passes its number here. Half of all answers are right.
    lost_at = random.random((suites, items)) * 50
    labels = [f"topic{item % categories}" for item in range(items)]
    runs = {}
    for number, points in enumerate(points_lost, 1):
        answers = (random.random((suites, items)) < chances) & (lost_at >= points)
        parts = [
            run_of(f"s{number}", row.tolist(), name=f"suite{at}", categories=labels)
            for at, row in enumerate(answers)
        ]
        runs[f"s{number}"] = joined(*parts).alone()
    return [part for trend in trends(history(runs)).values() for part in trend.with_categories()]


def level(histories, items, suites, spread, categories=1):
    random, alarms = np.random.default_rng(0), []
    for _ in range(histories):
        found = drawn_trends(random, [0] * 16, items, suites, spread, categories)
        declines = any(trend.overall.is_real_drop for trend in found)
        has_cliff = any(trend.real_drops for trend in found)
        uncorrected = any(step.change.p_worse <= 0.025 for trend in found for step in trend.steps)
        alarms.append([declines, has_cliff, declines or has_cliff, uncorrected])
    decline, cliff, either, naive = np.mean(alarms, axis=0)
    print(
        f"level, {suites} x {items} items in {categories} categories, {histories} histories: "
        f"a decline {decline:.1%}, a drop {cliff:.1%}, either {either:.1%}; "
        f"a drop with no correction {naive:.1%}"
    )


def changed(histories, items, spread):
    random, cliffs, declines = np.random.default_rng(0), 0, 0
    for _ in range(histories):
        [cliff] = drawn_trends(random, [0] * 10 + [6] * 6, items, 1, spread)
        cliffs += cliff.largest_drop.after == "s11" and cliff.largest_drop.is_real_drop
        [slope] = drawn_trends(random, range(13), items, 1, spread)
        declines += slope.overall.is_real_drop
    print(
        f"{items} items, {histories} histories: "
        f"a 6-point cliff named and confirmed {cliffs / histories:.0%}, "
        f"12 drops of a point called a decline {declines / histories:.0%}"
    )


if __name__ == "__main__":
    level(500, 200, 1, NOISY)
    level(200, 60, 4, NOISY)
    level(100, 200, 1, NOISY, categories=5)
    changed(50, 500, STEADY)
