"""Which tests a run makes at each level: one for each pool, each metric and each category."""

from dataclasses import replace
from typing import cast

from pytest_modeleval.analysis import figures
from pytest_modeleval.analysis.changes import Change
from pytest_modeleval.analysis.measure import Analysis, Measurement, by_metric
from pytest_modeleval.analysis.pools import Pool, PoolKind, pooled, pools_of
from pytest_modeleval.gates.correction import Level
from pytest_modeleval.gates.limits import is_paired
from pytest_modeleval.gates.regressions import Budget, Test
from pytest_modeleval.gates.report import MetricResult, PoolResult, TestedChange
from pytest_modeleval.runs.schema import Run

Place = tuple[str, str, str | None, bool]
"""A change's suite, metric and category, and whether it is the change in how often the metric applies."""


def with_verdicts(
    run: Run, analysis: Analysis
) -> tuple[list[PoolResult], list[MetricResult], list[MetricResult]]:
    """The pools, the rows and the slices, once each change has been tested at its level."""
    pools = pools_of(analysis.members)
    tests = _row_tests(run, analysis, pools)
    pools = [pool for pool in pools if len(pool.members) > 1]
    pool_tests = [_pool_test(pool) for pool in pools]
    budget = Budget([*pool_tests, *tests.values()], run.manifest.looks)
    tested = {place: budget.decide(test) for place, test in tests.items()}

    results = []
    for number, (pool, test) in enumerate(zip(pools, pool_tests, strict=True), 1):
        # A drop could come in any member, so all of them count toward what could be detected or fail.
        all_members = test.change if len(pool.movers) in (0, len(pool.members)) else pooled(pool.members)
        change = budget.decide(test, all_members)
        if len(pool.movers) == 1:
            mover = pool.movers[0]
            own = tested[mover.suite, mover.metric, None, mover.is_applying]
            change = replace(change, verdict=own.verdict, adjusted_p=own.adjusted_p, tests=own.tests)
        names = tuple(dict.fromkeys(f"{member.suite}::{member.metric}" for member in pool.members))
        moved = {(member.suite, member.metric) for member in pool.movers}
        results.append(PoolResult(number, _described(pool.kind), pool.kind, names, len(moved), change))
    rows = [_tested_row(run, row, tested, budget) for row in analysis.rows]
    return results, rows, [_tested_row(run, row, tested, budget) for row in analysis.slices]


def _pool_test(pool: Pool) -> Test:
    """A pool in which one metric moved only repeats that metric's test, so it is not paid for again."""
    level: Level | None = None if len(pool.movers) == 1 else "whole"
    return Test(pool.kind, pool.change(), level, ("whole",), frozenset(["whole", "metric"]))


def _places_in_pools(run: Run, pools: list[Pool]) -> tuple[set[Place], set[Place]]:
    """The metrics beside which another in their pool moved, and those that stand for the whole run alone.

    A metric that stands alone gets the whole run's rule for a collapse. Were that so in every pool, each
    distinct tolerance would add false alarms. So outside the main pool, nothing else may have moved at all.
    """
    accompanied: set[Place] = set()
    stand_for_the_run: set[Place] = set()
    movers_in_run = sum(len(pool.movers) for pool in pools)
    for pool in pools:
        movers_in_pool = len(pool.movers)
        for member in pool.members:
            place = (member.suite, member.metric, None, member.is_applying)
            own = 1 if member.change.moved else 0
            if movers_in_pool > own:
                accompanied.add(place)
            elif _is_main(pool.kind, run) or movers_in_run == own:
                stand_for_the_run.add(place)
    return accompanied, stand_for_the_run


def _row_tests(run: Run, analysis: Analysis, pools: list[Pool]) -> dict[Place, Test]:
    accompanied, stand_for_the_run = _places_in_pools(run, pools)
    tests: dict[Place, Test] = {}
    for (suite, metric), rows in by_metric(analysis.rows).items():
        # A lone category only repeats its metric.
        has_categories = len(rows) > 2
        replaced = _replaced_collapses(run, suite, metric, has_categories)
        for row in rows if has_categories else rows[:1]:
            level: Level = "metric" if row.category is None else "category"
            for change, is_applying in ((row.change, False), (row.applies, True)):
                if change is None:
                    continue
                place = (suite, metric, row.category, is_applying)
                collapses: tuple[Level, ...] = (level,)
                moves_with: set[Level] = {"metric", "category"} if has_categories else {"metric"}
                if place in accompanied:
                    moves_with.add("whole")
                elif place in stand_for_the_run:
                    collapses = (level, "whole")
                if level in replaced and not is_applying:
                    collapses = ()
                paid_from = None if row.advisory else level
                tests[place] = Test(place, change, paid_from, collapses, frozenset(moves_with))
    return tests


def _is_main(kind: PoolKind, run: Run) -> bool:
    """Whether this is the pool of the metrics that have no tolerance of their own."""
    has_default_absolute = kind.absolute in (0, run.manifest.tolerance)
    has_default_relative = kind.relative in (0, run.manifest.relative_tolerance)
    return has_default_absolute and has_default_relative and not kind.of_guards


def _replaced_collapses(run: Run, suite: str, metric: str, has_categories: bool) -> set[Level]:
    """The levels at which a `max_drop` or a `margin` takes the place of the rule for a collapse."""
    return {
        "category" if gate.per_category and has_categories else "metric"
        for gate in run.manifest.suites[suite].gates
        if gate.metric == metric and is_paired(gate)
    }


def _tested_row(
    run: Run, row: Measurement[Change], tested: dict[Place, TestedChange], budget: Budget
) -> MetricResult:
    def verdict(change: Change | None, is_applying: bool) -> TestedChange | None:
        if change is None:
            return None
        if row.slice:
            return budget.decide(Test(row.slice, change, None))
        # A lone category was not tested, and has its metric's verdict.
        own, overall = ((row.suite, row.metric, category, is_applying) for category in (row.category, None))
        return tested.get(own) or tested[overall]

    # A class has a rule for a collapse, and no test of its own. Only those that fail are kept.
    collapsed = {}
    if row.classes and not _replaced_collapses(run, row.suite, row.metric, has_categories=False):
        for name, recall in row.classes.items():
            test = Test((row.name, name), recall, None, ("class",))
            if budget.has_collapsed(test):
                collapsed[name] = replace(budget.decide(test), verdict="inconclusive")
    change, applies = verdict(row.change, False), verdict(row.applies, True)
    return cast(MetricResult, replace(row, change=change, applies=applies, classes=collapsed))


def _described(kind: PoolKind) -> str:
    """What sets a pool apart from the others."""
    if kind.of_guards:
        return "answered or applies"
    tolerances = []
    if kind.absolute:
        amount = figures.amount(kind.absolute, share=not kind.unit)
        tolerances.append(f"{amount} in {kind.unit}" if kind.unit else amount)
    if kind.relative:
        tolerances.append(f"{100 * kind.relative:g}%")
    return f"tolerance {' or '.join(tolerances)}" if tolerances else "no tolerance"
