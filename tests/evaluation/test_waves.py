"""The waves, the pace and the rule together, against a simulated endpoint with a clock of its own."""

import heapq
import random
from collections import deque
from itertools import product
from types import SimpleNamespace

import pytest

from pytest_modeleval.evaluation.pacing import pace_of_calls
from pytest_modeleval.evaluation.plan import Case
from pytest_modeleval.evaluation.trials import Scored, TrialScores
from pytest_modeleval.evaluation.waves import Waves
from pytest_modeleval.gates.early.rule import EarlyRule
from tests.made_runs import joined, made_run


class Simulated:
    """A run whose calls take one second on average, and now and then ten."""

    def __init__(self, run, concurrency, seed):
        items = [item for of_suite in run.items.values() for item in of_suite.values()]
        self.rule = EarlyRule([run.comparison()], items, 0.02, seed)
        draft = SimpleNamespace(
            awaited=[Case(key, None) for key in run.results.replies],
            suites=run.manifest.suites,
            items=run.items,
            results=run.results,
            baselines={"base": SimpleNamespace(results=run.baseline, relative_scores={})},
        )
        waiting, in_flight, chance = deque(), [], random.Random(seed)

        def ask(keys):
            waiting.extend(keys)
            return dict.fromkeys(keys, ())

        waves = Waves(self.rule, draft, pace_of_calls(concurrency), ask, wait=None)
        self.calls, self.seconds = 0, 0.0
        waves.ask_for_more()
        while not waves.is_over:
            while waiting and len(in_flight) < concurrency:
                self.calls += 1
                ends = self.seconds + chance.lognormvariate(-0.5, 1)
                heapq.heappush(in_flight, (ends, waiting.popleft()))
            self.seconds, key = heapq.heappop(in_flight)
            waves.add(Scored(Case(key, None), TrialScores(), {}))
            waves.ask_for_more()


def unchanged(items, **fields):
    values = [number % 4 > 0 for number in range(items)]
    return made_run(values, values, **fields)


LAYOUTS = {
    "57 categories of uneven size": lambda: unchanged(
        3000, categories=[f"topic {int(57 * (number / 3000) ** 0.6)}" for number in range(3000)]
    ),
    "a large suite and small ones": lambda: joined(
        *(unchanged(size, name=f"of {size}") for size in (2000, 300, 200, 100, 60))
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_calls_exceed_those_counted_by_at_most_a_quarter_and_those_in_flight(layout):
    """As each suite or category is settled, what was already asked of it is wasted."""
    run = LAYOUTS[layout]()
    for concurrency, seed in product((8, 64, 256), "abc"):
        quick = Simulated(run, concurrency, seed)
        assert quick.rule.passed
        assert quick.calls <= 1.25 * quick.rule.counted + concurrency
        assert quick.seconds < quick.calls / 2, "the calls must still overlap"
