"""How often a run fails, for any reason, with an equally good model and with a worse one.

    python -m benchmarks.false_alarms {equal,worse,early-stop}

Every simulated run goes through `decide_run`.
"""

import argparse
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, fields, replace
from itertools import repeat
from unittest import mock

import numpy as np

from pytest_modeleval.garbage import collect_rarely
from pytest_modeleval.gates.verdict import decide_run
from pytest_modeleval.records import ORDER_CHANGED, Score
from pytest_modeleval.stats import resampling
from tests.early_runs import Driven
from tests.made_runs import (
    GRADE,
    MACRO_F1,
    PAIRWISE,
    PERPLEXITY,
    against_all,
    classified,
    joined,
    made_run,
    text_score,
    with_terms,
)

CHURN = 0.15
KINDS = ("true/false", "marks", "fields", "macro-F1")
"""Ways to score the same right and wrong answers. `mixed` takes them in turn, by suite and metric."""
SHAPE = "suites × categories × items in each"
OUTCOMES = ("fails", "by collapse alone", "any drop")
VERDICTS = np.array(
    [Score(0), *(Score(value, counts={ORDER_CHANGED: int(value == 0)}) for value in (0, -1, 1))], object
)
"""A preference's scores: for equal replies, a verdict that turned on the order, a loss and a win."""


@dataclass(frozen=True)
class Design:
    suites: int
    categories: int
    items: int
    """In each category."""
    trials: int = 1
    cluster: int = 1
    metrics: int = 1
    values: str = "true/false"
    tolerance: float | None = None
    checkpoints: int = 1
    """So many models are gated against one baseline, as the Trainer callback gates them."""
    baselines: int = 1
    """Each model is gated against so many. A `drop` is from the last, and it is level with the rest."""
    drop: float = 0.0
    where: str = "everywhere"

    def details(self):
        changed = (f for f in fields(self)[3:10] if getattr(self, f.name) != f.default)
        return ", ".join(f"{f.name}: {getattr(self, f.name)}" for f in changed)


EQUAL = [
    Design(1, 1, 20),
    Design(1, 1, 300),
    Design(20, 1, 50),
    Design(57, 1, 100),
    Design(12, 5, 12),
    Design(20, 10, 12),
    Design(40, 1, 1),
    Design(5, 5, 20, trials=3, cluster=5),
    Design(3, 1, 100, metrics=4, values="mixed"),
    *(Design(10, 1, 100, values=kind) for kind in (*KINDS[1:], "perplexity")),
    Design(10, 1, 20, values="numbers"),
    Design(5, 1, 20, values="ratios"),
    Design(5, 5, 12, values="grade"),
    Design(1, 1, 300, values="preference"),
    Design(5, 5, 20, values="preference"),
    Design(1, 1, 300, baselines=3),
    Design(1, 1, 20, checkpoints=20),
    Design(1, 1, 100, checkpoints=20),
]
WORSE = [
    Design(1, 1, 300, drop=0.05),
    Design(1, 1, 600, drop=0.06),
    Design(1, 1, 600, baselines=3, drop=0.06),
    Design(20, 1, 200, drop=0.03),
    Design(20, 1, 200, values="mixed", drop=0.03),
    Design(20, 1, 200, drop=0.1, where="in one suite"),
    Design(1, 21, 20, drop=0.45, where="in one category"),
    Design(12, 5, 12, drop=0.6, where="in one category"),
    Design(1, 1, 300, values="preference", drop=0.1),
    Design(1, 1, 100, values="grade", drop=0.075),
    *(Design(1, 10, 500, tolerance=0.02, drop=drop) for drop in (0.01, 0.015, 0.03)),
]


def true_or_false(design, drops, rng):
    """15% of replies flip, or as many as the drop takes.

    Those of one unit all flip the same way, in every metric, which is what misleads pooled tests.
    """
    shape = (design.metrics, len(drops), design.trials)
    churn = np.maximum(CHURN, drops)

    def by_unit(chances):
        return (np.repeat(rng.random(len(drops) // design.cluster), design.cluster) < chances)[:, None]

    if design.trials == design.cluster == design.metrics == 1:
        flipped = by_unit(churn)[None]
    else:
        flipped = by_unit(2 * churn) & (rng.random(shape) < 0.5)
    losing, steady = by_unit((1 + drops / churn) / 2), by_unit(0.6)
    return np.where(flipped, ~losing, steady).tolist(), np.where(flipped, losing, steady).tolist()


def numbers(design, drops, rng):
    """Skewed values, every one of which changes."""
    size = rng.lognormal(size=(1, len(drops), 1))
    return (size * rng.lognormal(0, 0.5, (2, *size.shape))).tolist()


def ratios(design, drops, rng):
    """Counts out of totals that differ between the runs."""
    totals = rng.integers(1, 10, (2, len(drops)))
    counts = rng.binomial(totals, rng.random(len(drops)))
    pairs = zip(counts.tolist(), totals.tolist(), strict=True)
    return [[[Score(k, out_of=n) for k, n in zip(*side, strict=True)]] for side in pairs]


def scored_as(kind, after, before, rng):
    """Both runs' scores for these right and wrong answers, each in one trial, and the metric's record."""
    items = len(after)
    right = np.array([after, before]).reshape(2, items)
    if kind == "marks":
        # Every mark changes a little, and a wrong answer loses one whole point.
        return *(right + rng.uniform(0, 0.2, right.shape)).tolist(), {}
    if kind == "fields":
        sizes = rng.integers(1, 9, items).tolist()
        return *(
            [Score(n * int(ok), out_of=n) for ok, n in zip(side, sizes, strict=True)] for side in right
        ), {}
    true = rng.choice(3, items, p=[0.7, 0.2, 0.1])
    said = np.where(right, true, (true + rng.integers(1, 3, right.shape)) % 3)
    return *(
        [classified(str(a), str(b), 3) for a, b in zip(true, side, strict=True)] for side in said
    ), MACRO_F1


def perplexities(drops, rng):
    """Each text's perplexity changes by about 10% either way, and by its drop."""
    tokens = rng.integers(20, 200, len(drops)).tolist()
    before = rng.uniform(2, 4, len(drops))
    after = before + rng.normal(np.log1p(drops), 0.1)
    return *(list(map(text_score, side.tolist(), tokens)) for side in (after, before)), PERPLEXITY


def grades(drops, rng):
    """Marks from 1 to 5. Over half of them change between equal models."""
    level = rng.normal(3.5, 0.8, len(drops))
    marks = [level + shift + rng.normal(0, 0.6, len(drops)) for shift in (-4 * drops, 0)]
    return *np.clip(np.round(marks), 1, 5).tolist(), GRADE


def simulated_preferences(design, rng):
    """A run with all of its baselines, under a judge whose verdict turns on the order in half of all pairs.

    A fifth of the replies are equal. A `drop` is the share of the items whose reply is plainly worse.
    """
    size = design.categories * design.items
    shape = (design.suites, size, design.trials)

    def qualities():
        """Half of a reply's variance is shared by all of its unit."""
        of_unit = rng.normal(0, 0.7, (design.suites, size // design.cluster, 1)).repeat(
            design.cluster, axis=1
        )
        return of_unit + rng.normal(0, 0.7, shape)

    def against(theirs):
        is_ruined = rng.random((design.suites, size, 1)) < design.drop
        lead = np.where(is_ruined, -5, ours - theirs)
        # Each is true if the judge picks the reply that it is shown first, to which it leans.
        for_ours, for_theirs = (sign * lead + 1 + rng.normal(0, 0.5, shape) > 0 for sign in (1, -1))
        are_equal = (rng.random(shape) < 0.2) & ~is_ruined
        scores = VERDICTS[np.where(are_equal, 0, np.where(for_ours == for_theirs, 1, 2 + for_ours))]
        ties = np.zeros(shape[1:], int).tolist()
        return joined(
            *(suite_of(design, number, [(one.tolist(), ties, PAIRWISE)]) for number, one in enumerate(scores))
        )

    ours = qualities()
    runs = [against(qualities()) for _ in range(design.baselines)]
    compared = against_all(runs)
    baselines = zip(compared.baselines, runs, strict=True)
    return replace(
        compared, baselines=tuple(replace(one, relative_scores=run.results.scores) for one, run in baselines)
    )


def kind_of(design, metric_number):
    return KINDS[metric_number % len(KINDS)] if design.values == "mixed" else design.values


def simulated_metrics(design, suite_number, drops, rng):
    """For each metric: its scores, the baseline's, and its record."""
    if design.values == "perplexity":
        return [perplexities(drops, rng)]
    if design.values == "grade":
        return [grades(drops, rng)]
    make = {"numbers": numbers, "ratios": ratios}.get(design.values, true_or_false)
    metrics = []
    for number, (after, before) in enumerate(zip(*make(design, drops, rng), strict=True), suite_number):
        kind = kind_of(design, number)
        metrics.append(scored_as(kind, after, before, rng) if kind in KINDS[1:] else (after, before, {}))
    return metrics


def suite_of(design, number, metrics):
    name = f"quiz{number or ''}"
    unit = np.arange(design.categories * design.items) // design.cluster
    after, before, records = (
        {f"m{at}": part for at, part in enumerate(parts)} for parts in zip(*metrics, strict=True)
    )
    return made_run(
        after,
        before,
        name=name,
        records=records,
        categories=[f"c{each % design.categories}" for each in unit] if design.categories > 1 else None,
        clusters=[f"{name} {each}" for each in unit] if design.cluster > 1 else None,
    )


def simulated_run(design, rng):
    category = np.arange(design.categories * design.items) // design.cluster % design.categories
    suites = []
    for number in range(design.suites):
        first = np.full(len(category), number == 0)
        hit = {"everywhere": first | True, "in one suite": first, "in one category": first & (category == 0)}
        metrics = simulated_metrics(design, number, design.drop * hit[design.where], rng)
        suites.append(suite_of(design, number, metrics))
    return with_terms(joined(*suites), tolerance=design.tolerance)


def simulated_models(design, rng):
    """Each checkpoint's run, with all of its baselines. On some items, every model tosses a coin."""
    shape = (design.suites, design.categories * design.items)
    chances = rng.choice([0, 0.5, 1], shape, p=[0.4 - CHURN, 2 * CHURN, 0.6 - CHURN])
    baselines = [rng.random(shape) < chances for _ in range(design.baselines)]
    if design.drop:
        baselines[-1] |= (chances == 0) & (rng.random(shape) < design.drop / (0.4 - CHURN))

    def against(baseline, answers, seed):
        suites = []
        for number in range(design.suites):
            metric = (answers[number].tolist(), baseline[number].tolist(), {})
            if (kind := kind_of(design, number)) in KINDS[1:]:
                # With one seed, the model has the same scores against every baseline.
                metric = scored_as(kind, *metric[:2], np.random.default_rng([seed, number]))
            suites.append(suite_of(design, number, [metric]))
        return with_terms(joined(*suites), looks=design.checkpoints)

    for _ in range(design.checkpoints):
        answers = rng.random(shape) < chances
        seed = rng.integers(2**32) if design.values != "true/false" else 0
        yield against_all([against(baseline, answers, seed) for baseline in baselines])


def simulate(design, runs, seed=0):
    """The share of runs with each outcome. A training counts once, if any of its checkpoints has it."""
    rng, seen = np.random.default_rng(seed), Counter()
    # Intervals take most of the time, and no default gate reads one.
    with mock.patch.object(resampling, "RESAMPLES", 20):
        for _ in range(runs):
            if design.values == "preference":
                gated = [simulated_preferences(design, rng)]
            elif design.checkpoints > 1 or design.baselines > 1:
                gated = simulated_models(design, rng)
            else:
                gated = [simulated_run(design, rng).compared()]
            reports = [report for run in gated for report in decide_run(run).reports]
            rows = [row for report in reports for row in (*report.pools, *report.metrics)]
            changes = [row.change for row in rows if row.change]
            fails = any(report.exit_status for report in reports)
            seen["fails"] += fails
            seen["by collapse alone"] += fails and all(change.verdict != "worse" for change in changes)
            seen["any drop"] += any(change.drop > 0 for change in changes)
    return {outcome: times / runs for outcome, times in seen.items()}


def simulated_rows(designs, runs):
    """Each design, the cells that describe it, and its share of each outcome."""
    with ProcessPoolExecutor() as processes:
        for design, found in zip(designs, processes.map(simulate, designs, repeat(runs)), strict=True):
            yield design, [f"{design.suites} × {design.categories} × {design.items}", design.details()], found


def equal_table(runs):
    yield [SHAPE, "also", *OUTCOMES]
    for _, cells, found in simulated_rows(EQUAL, runs):
        yield [*cells, *(f"{found[name]:.1%}" for name in OUTCOMES)]


def worse_table(runs):
    yield [SHAPE, "also", "true drop, in points", "fails"]
    for design, cells, found in simulated_rows(WORSE, runs):
        yield [*cells, f"{100 * design.drop:g} {design.where}", f"{found['fails']:.1%}"]


def early_stop_table(runs):
    yield ["true drop, in points", "runs stopped", "replies saved"]
    for seed, drop in enumerate((0, 0.05, 0.1, 0.15)):
        rng = np.random.default_rng(seed)
        made = (simulated_run(Design(1, 1, 1319, drop=drop), rng) for _ in range(runs))
        shares = np.array([Driven(run, margin=None).share for run in made])
        yield [f"{100 * drop:g}", f"{np.mean(shares < 1):.1%}", f"{1 - shares.mean():.0%}"]


TABLES = {"equal": equal_table, "worse": worse_table, "early-stop": early_stop_table}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=TABLES)
    parser.add_argument("--runs", type=int, default=500, help="for each row")
    args = parser.parse_args()
    collect_rarely()
    for number, row in enumerate(TABLES[args.table](args.runs)):
        print(f"| {' | '.join(row)} |" + ("" if number else "\n" + "|---" * len(row) + "|"), flush=True)


if __name__ == "__main__":
    main()
