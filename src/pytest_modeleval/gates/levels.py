"""Lists the statistical tests of a run, has each decided, and puts the verdicts on its rows.

Tests are made at three levels. A drop spread thinly over many metrics shows only in a *pool*, one that is
confined to a topic only in a *category*, and the usual kind in a *metric*. A metric that applies to only some
replies is tested twice: for its value, and for how often it applies.

Every test has to be listed before any is decided, because they all share one budget of false alarms.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, cast

from pytest_modeleval import figures
from pytest_modeleval.analysis.changes import Change
from pytest_modeleval.analysis.measure import Analysis, Measurement, by_metric
from pytest_modeleval.analysis.pools import Member, Pool, PoolKind, pooled, pools_of
from pytest_modeleval.causes.scope import Scope, applying_name
from pytest_modeleval.comparison.schema import Comparison, Terms
from pytest_modeleval.gates.collapses import Rule
from pytest_modeleval.gates.correction import Level
from pytest_modeleval.gates.default_gates import tested_rows
from pytest_modeleval.gates.limits import is_paired
from pytest_modeleval.gates.quick_gates import moved_in_sample
from pytest_modeleval.gates.regressions import Budget, Test
from pytest_modeleval.gates.report import MetricResult, PoolResult, TestedChange
from pytest_modeleval.runs.schema import SuiteRecord


class _Place(NamedTuple):
    """Names the test of one metric or category."""

    suite: str
    metric: str
    category: str | None
    is_applying: bool
    """It tests how often the metric applies, and not its value."""


class Tested(NamedTuple):
    pools: list[PoolResult]
    rows: list[MetricResult]
    slices: list[MetricResult]


def with_verdicts(comparison: Comparison, analysis: Analysis) -> Tested:
    """The analysis's pools, rows and slices, with a verdict on each change."""
    all_pools = pools_of(analysis.members)
    not_made = _tests_not_made(comparison, analysis)
    if not_made:
        # The pools lack metrics that moved, so they are not the whole run. A quick run's claims cover that.
        all_pools = []
    row_tests = _row_tests(comparison, analysis, all_pools)
    # A pool of one metric would be that metric's test over again.
    pools = [pool for pool in all_pools if len(pool.members) > 1]
    pool_tests = [_pool_test(pool) for pool in pools]
    repeats = comparison.terms.looks * comparison.budget_shares
    budget = Budget([*pool_tests, *row_tests.values()], repeats, not_made)

    decided = {place: budget.decide(test) for place, test in row_tests.items()}
    pool_results = []
    for number, (pool, test) in enumerate(zip(pools, pool_tests, strict=True), 1):
        pool_results.append(_pool_result(number, pool, test, budget, decided))
    suites = comparison.run.manifest.suites
    rows = [_tested_row(row, suites[row.suite], budget, decided) for row in analysis.rows]
    slices = [_tested_row(row, suites[row.suite], budget, decided) for row in analysis.slices]
    return Tested(pool_results, rows, slices)


# Listing the tests.


def _tests_not_made(comparison: Comparison, analysis: Analysis) -> list[Level]:
    """The level of each test that a quick run's sampled metrics would have had, if they moved."""
    moved = moved_in_sample(comparison) or {}
    levels: list[Level] = ["whole"] if moved else []
    for rows in by_metric(analysis.rows).values():
        if rows[0].name in moved:
            for row in tested_rows(rows):
                levels.append("metric" if row.category is None else "category")
    return levels


def _pool_test(pool: Pool) -> Test:
    """A pool in which one metric moved only repeats that metric's test, so it is not paid for again."""
    level: Level | None = None if len(pool.movers) == 1 else "whole"
    return Test(
        pool.kind, pool.change(), level, ("whole",), levels_it_would_move=frozenset(["whole", "metric"])
    )


def _row_tests(comparison: Comparison, analysis: Analysis, pools: list[Pool]) -> dict[_Place, Test]:
    beside_a_mover, standing_for_the_run = _places_in_pools(pools, comparison.terms)
    tests: dict[_Place, Test] = {}
    for (suite, metric), all_rows in by_metric(analysis.rows).items():
        rows = tested_rows(all_rows)
        has_categories = len(rows) > 1
        record = comparison.run.manifest.suites[suite].metrics[metric]
        replaced = _levels_with_own_limit(comparison.run.manifest.suites[suite], metric, has_categories)
        for row in rows:
            level: Level = "metric" if row.category is None else "category"
            for change, is_applying in ((row.change, False), (row.applies, True)):
                if change is None:
                    continue
                place = _Place(suite, metric, row.category, is_applying)

                collapses: tuple[Rule, ...] = (level,)
                if (level in replaced and not is_applying) or record.pairwise:
                    collapses = ()
                elif place in standing_for_the_run:
                    collapses = (level, "whole")

                would_move: set[Level] = {"metric"}
                if has_categories:
                    would_move.add("category")
                if place in beside_a_mover:
                    would_move.add("whole")

                paid_from = None if row.advisory else level
                tests[place] = Test(place, change, paid_from, collapses, frozenset(would_move))
    return tests


def _places_in_pools(pools: list[Pool], terms: Terms) -> tuple[set[_Place], set[_Place]]:
    """Sorts the pooled metrics by whether anything else moved. A metric may be in neither set.

    The first set has each metric beside which another of its pool moved. Its losses would then be tested at
    the level of the whole run too.

    The second has each metric that *stands for the whole run*, and so also gets the whole run's rule for a
    collapse, which is the easiest to meet. Say that A and B share a pool, A falls by 20 points, and B does
    not move. The pool's drop is just A's, so A collapses as the pool would, and as it would if B did not
    exist.

    That holds in the main pool. If it held in every pool, each distinct tolerance would add false alarms. So
    a metric of another pool stands for the run only if nothing else in the whole run moved.
    """
    beside_a_mover: set[_Place] = set()
    standing_for_the_run: set[_Place] = set()
    movers_in_run = sum(len(pool.movers) for pool in pools)
    for pool in pools:
        movers_in_pool = len(pool.movers)
        for member in pool.members:
            itself = 1 if member.change.moved else 0
            if movers_in_pool > itself:
                beside_a_mover.add(_place_of(member))
            elif is_main_pool(pool.kind, terms) or movers_in_run == itself:
                standing_for_the_run.add(_place_of(member))
    return beside_a_mover, standing_for_the_run


def _place_of(member: Member) -> _Place:
    return _Place(member.suite, member.metric, None, member.is_applying)


def is_main_pool(kind: PoolKind, terms: Terms) -> bool:
    """Whether this is the pool of the metrics that have no tolerance of their own."""
    has_default_absolute = kind.absolute in (0, terms.tolerance)
    has_default_relative = kind.relative in (0, terms.relative_tolerance)
    return has_default_absolute and has_default_relative and not kind.of_presence


def _levels_with_own_limit(suite: SuiteRecord, metric: str, has_categories: bool) -> set[Level]:
    """The levels at which the suite's `max_drop` or `margin` takes the place of the rule for a collapse."""
    levels: set[Level] = set()
    for gate in suite.gates:
        if gate.metric == metric and is_paired(gate):
            levels.add("category" if gate.per_category and has_categories else "metric")
    return levels


# Putting the verdicts on the results.


def _pool_result(
    number: int, pool: Pool, test: Test, budget: Budget, decided: dict[_Place, TestedChange]
) -> PoolResult:
    movers = pool.movers
    # A drop could come in any member, so all of them count toward what could be detected or fail.
    covers_every_member = len(movers) in (0, len(pool.members))
    change = budget.decide(test, test.change if covers_every_member else pooled(pool.members))
    if len(movers) == 1:
        # The pool and its one mover are the same test, and must not disagree. Its power stays the pool's.
        mover = decided[_place_of(movers[0])]
        change = replace(change, verdict=mover.verdict, adjusted_p=mover.adjusted_p, tests=mover.tests)
    names, moved = _metric_names(pool.members), _metric_names(movers)
    scope = Scope(tuple(map(_listed_as, pool.members)), change, pool=number)
    return PoolResult(number, _pool_label(pool.kind), pool.kind, names, moved, change, scope)


def _metric_names(members: Sequence[Member]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(f"{member.suite}::{member.metric}" for member in members))


def _listed_as(member: Member) -> tuple[str, str]:
    return member.suite, applying_name(member.metric) if member.is_applying else member.metric


def _pool_label(kind: PoolKind) -> str:
    """What sets a pool apart from the others."""
    if kind.of_presence:
        return "answered or applies"
    tolerances = []
    if kind.absolute:
        amount = figures.amount(kind.absolute, share=not kind.unit)
        tolerances.append(f"{amount} in {kind.unit}" if kind.unit else amount)
    if kind.relative:
        tolerances.append(f"{100 * kind.relative:g}%")
    return f"tolerance {' or '.join(tolerances)}" if tolerances else "no tolerance"


def _tested_row(
    row: Measurement[Change], suite: SuiteRecord, budget: Budget, decided: dict[_Place, TestedChange]
) -> MetricResult:
    def with_verdict(change: Change | None, is_applying: bool) -> TestedChange | None:
        if change is None:
            return None
        if row.slice:
            # A slice gates nothing, so it is tested by itself.
            return budget.decide(Test(row.slice, change, level=None))
        place = _Place(row.suite, row.metric, row.category, is_applying)
        # A lone category was not tested, and has its metric's verdict.
        return decided.get(place) or decided[place._replace(category=None)]

    tested = replace(
        row,
        change=with_verdict(row.change, is_applying=False),
        applies=with_verdict(row.applies, is_applying=True),
        classes=_collapsed_classes(row, suite, budget),
    )
    return cast(MetricResult, tested)


def _collapsed_classes(
    row: Measurement[Change], suite: SuiteRecord, budget: Budget
) -> dict[str, TestedChange]:
    """A class of a metric such as macro-F1 has no test of its own, only a rule for a collapse."""
    # A limit on each category says nothing of classes, so only one on the whole metric replaces their rule.
    has_own_limit = any(
        gate.metric == row.metric and is_paired(gate) and not gate.per_category for gate in suite.gates
    )
    if has_own_limit:
        return {}
    collapsed = {}
    for name, recall in row.classes.items():
        test = Test((row.name, name), recall, level=None, collapses=("class",))
        if budget.has_collapsed(test):
            collapsed[name] = replace(budget.decide(test), verdict="inconclusive")
    return collapsed
