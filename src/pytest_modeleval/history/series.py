"""From runs to a `Series` for each metric: its score at each checkpoint, its latest move, and its noise.

A *checkpoint* is one model with one set of settings. Runs that differ only in their seed are of the same
checkpoint, and their replies are put together as if they were trials.

Suites grow, and a score on other items would show a change where the model has none. So the scores of a
series are of the items that all its runs have. A run that has none of them has no score.
"""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pytest_modeleval.analysis.estimates import estimate
from pytest_modeleval.comparison import answered
from pytest_modeleval.comparison.allowances import allowance
from pytest_modeleval.comparison.comparability import Circumstances, check_alike, differences
from pytest_modeleval.comparison.pairing import Pairing
from pytest_modeleval.comparison.schema import Terms
from pytest_modeleval.errors import Misuse
from pytest_modeleval.history.bands import Band, ScoredCheckpoint, seed_band, step_band
from pytest_modeleval.metrics.columns import Column, Kind, Rows, Sheet
from pytest_modeleval.metrics.counts import comparable
from pytest_modeleval.metrics.records import is_timed, is_usage
from pytest_modeleval.models.backend import backend_of, may_have_changed
from pytest_modeleval.runs.schema import Results, Run, gated_metrics

RunsByName = Mapping[str, Run]
"""By folder, oldest first."""


class RunScores(NamedTuple):
    """One run's scores on a metric. The rows are the latest run's items, unscored where it lacks one."""

    column: Column
    results: Results


@dataclass(frozen=True, kw_only=True)
class Series:
    suite: str
    metric: str
    kind: Kind
    share: bool
    lower_is_better: bool
    is_timed: bool
    is_pooled: bool
    """It counts toward the whole run, which usage, advisory metrics and `answered` do not."""
    categories: Mapping[str, Rows]
    """The rows of each. A lone category would repeat its metric, and is not listed."""
    checkpoints: list[ScoredCheckpoint]
    scores: list[list[RunScores]]
    """For each checkpoint, those of each of its seeds."""
    items_left_out: int
    """Of the latest run's, how many are in no checkpoint's estimate, since an earlier run lacks them."""
    earlier_moves: list[float]
    move: float | None
    """From the last checkpoint but one to the last. None unless both have a score."""
    seed_band: Band
    step_band: Band

    @property
    def name(self) -> str:
        return f"{self.suite}::{self.metric}"

    @property
    def outside_both(self) -> bool | None:
        """Whether the move is outside both bands. None if that depends on a band that is missing."""
        outside = [self.seed_band.outside(self.move), self.step_band.outside(self.move)]
        if False in outside:
            return False
        if None in outside:
            return None
        return True


def check_run(run: Run, latest: Run, latest_name: str, circumstances: Circumstances) -> None:
    """Raises `Misuse` unless `run` differs from `latest` only in model, seed, added items and `vary`."""
    pairing, vary = _pairing_without_seeds(run, latest), circumstances.terms.vary
    gone = [one.what for one in differences(pairing, circumstances) if one.setting == "items"]
    if gone and "items" not in vary:
        raise Misuse(
            f"{gone[0]}: not in both {circumstances.baseline_name} and {latest_name}. A history needs the "
            "same items throughout, apart from added ones. Leave a run out or, to go without what is gone, "
            f"run: {circumstances.command} {shlex.quote(','.join([*vary, 'items']))}"
        )
    try:
        check_alike(pairing, circumstances)
    except Misuse as error:
        raise Misuse(f"{latest_name}: {error}") from None
    if not any(pairing.pairs.values()):
        raise Misuse(f"{circumstances.baseline_name} has no item of {latest_name}'s. Leave it out.")


def history(runs: RunsByName) -> list[Series]:
    """One series for each gated metric. The runs must have been scored alike, and have the last one's ids."""
    checkpoints = _group_by_checkpoint(runs)
    runs = dict(zip(runs, answered.all_with_answered(list(runs.values())), strict=True))
    latest = list(runs.values())[-1]
    all_series = []
    for name, suite in sorted(latest.manifest.suites.items()):
        sheet = Sheet(latest, name)
        for metric in gated_metrics(suite):
            # Each run measured such a metric against a baseline of its own.
            if not suite.metrics[metric].needs_baseline:
                all_series.append(_series(runs, checkpoints, sheet, metric))
    return all_series


def side_by_side(scores: Sequence[RunScores]) -> Column:
    """The scores of one checkpoint's seeds, as if they were trials."""
    columns = [of_one_run.column for of_one_run in scores]
    counts = [column.counts for column in columns if column.counts is not None]
    return replace(
        columns[0],
        values=np.hstack([column.values for column in columns]),
        sizes=np.hstack([column.sizes for column in columns]),
        scored=np.hstack([column.scored for column in columns]),
        broken=np.hstack([column.broken for column in columns]),
        unread=np.hstack([column.unread for column in columns]),
        kinds=frozenset(kind for column in columns for kind in column.kinds),
        counts=np.hstack(counts) if counts else None,
    )


def _pairing_without_seeds(earlier: Run, later: Run) -> Pairing:
    return Pairing(_with_seed_zero(earlier), _with_seed_zero(later))


def _with_seed_zero(run: Run) -> Run:
    suites = {}
    for name, suite in run.manifest.suites.items():
        decoding = suite.decoding.model_copy(update={"seed": 0})
        suites[name] = suite.model_copy(update={"decoding": decoding})
    return replace(run, manifest=run.manifest.model_copy(update={"suites": suites}))


def _is_same_but_for_seed(one: Run, other: Run) -> bool:
    def what_was_tested(run: Run) -> tuple[str | None, ...]:
        subject, model = run.manifest.subject, run.manifest.subject.model
        return model.hash or model.name, model.revision, subject.system_prompt, subject.pipeline

    if what_was_tested(one) != what_was_tested(other):
        return False
    return not any(differences(_pairing_without_seeds(one, other), Circumstances("")))


def _seeds(run: Run) -> dict[str, int]:
    return {name: suite.decoding.seed for name, suite in run.manifest.suites.items()}


def _group_by_checkpoint(runs: RunsByName) -> list[list[str]]:
    """The names of each checkpoint's runs. A checkpoint stands where its first run does."""
    checkpoints: list[list[str]] = []
    for name, run in runs.items():
        alike = next(
            (names for names in reversed(checkpoints) if _is_same_but_for_seed(runs[names[0]], run)), []
        )
        twins = [other for other in alike if _seeds(runs[other]) == _seeds(run)]
        if alike and not twins:
            alike.append(name)
            continue
        # A server or a function can change its weights under one name, so its twin is another checkpoint.
        model = run.manifest.subject.model
        if twins and not may_have_changed(model):
            raise Misuse(
                f"{twins[0]} and {name} are runs of one model with one seed, which would understate the "
                "noise. Leave one out, or make it again with another --modeleval-seed."
            )
        checkpoints.append([name])
    return checkpoints


def _scores_by_seed(runs: RunsByName, sheet: Sheet, metric: str) -> list[RunScores]:
    """Of one checkpoint's runs. Those that lack the suite give none.

    Of the runs that are not known to have sampled, only the first counts, since their seeds changed nothing.
    """
    by_seed: dict[int | None, RunScores] = {}
    for name, run in runs.items():
        items = run.items.get(sheet.suite)
        if not items:
            continue
        lacking = [id_ for id_ in sheet.ids if id_ not in items]
        column = sheet.column(run.results, metric, allow_gaps=False, skip=lacking)
        if column.errors:
            raise Misuse(f"{name}: {sheet.suite}::{metric}, {column.errors[0]}. Leave the run out.")
        seed = _seeds(run)[sheet.suite] if _has_sampled(run, sheet.suite) else None
        by_seed.setdefault(seed, RunScores(column, run.results))
    return list(by_seed.values())


def _has_sampled(run: Run, suite: str) -> bool:
    return backend_of(run.manifest.subject.model).settings_known and run.has_temperature(suite)


def _comparable(scores: list[list[RunScores]]) -> list[list[RunScores]]:
    """The same scores, under a formula that means the same in every run."""
    columns = iter(comparable(*(one.column for of_checkpoint in scores for one in of_checkpoint)))
    return [[one._replace(column=next(columns)) for one in of_checkpoint] for of_checkpoint in scores]


def _on_shared_items(scores: list[list[RunScores]], size: int) -> tuple[list[Column | None], Rows]:
    """Each checkpoint's scores on the items that all share, and those items' rows.

    Where a suite was replaced whole, the checkpoints before that are the ones to go without.
    """
    shared = np.ones(size, bool)
    columns: dict[int, Column] = {}
    for position in reversed(range(len(scores))):
        if scores[position]:
            column = side_by_side(scores[position])
            also_here = shared & column.scored.all(axis=1)
            if also_here.any():
                shared, columns[position] = also_here, column
    rows = np.flatnonzero(shared)
    return [columns[at][rows] if at in columns else None for at in range(len(scores))], rows


def _series(runs: RunsByName, checkpoints: list[list[str]], sheet: Sheet, metric: str) -> Series:
    scores = [_scores_by_seed({name: runs[name] for name in names}, sheet, metric) for names in checkpoints]
    scores = _comparable(scores)
    whole_columns = [one.column for of_checkpoint in scores for one in of_checkpoint]
    kind = _only_kind(whole_columns, f"{sheet.suite}::{metric}")
    is_share = all(column.is_share for column in whole_columns)

    columns, shared_rows = _on_shared_items(scores, len(sheet.ids))
    scored = []
    for names, column in zip(checkpoints, columns, strict=True):
        if column is None:
            scored.append(ScoredCheckpoint(tuple(names), None, draws=0))
        else:
            scored.append(ScoredCheckpoint(tuple(names), estimate(column, is_share), column.values.shape[1]))
    moves = [_move(before, after) for before, after in pairwise(scored)]
    earlier_moves = [move for move in moves[:-1] if move is not None]
    record = sheet.record.metrics[metric]
    is_advisory = allowance(Terms(), sheet.record, metric, rate=is_share).advisory
    return Series(
        suite=sheet.suite,
        metric=metric,
        kind=kind,
        share=is_share and kind != "numeric",
        lower_is_better=record.lower_is_better,
        is_timed=is_timed(record),
        is_pooled=not (is_advisory or is_usage(record) or record is answered.RECORD),
        categories=sheet.categories if len(sheet.categories) > 1 else {},
        checkpoints=scored,
        scores=scores,
        items_left_out=len(sheet.ids) - len(shared_rows),
        earlier_moves=earlier_moves,
        move=moves[-1] if moves else None,
        seed_band=seed_band(scored, columns, _why_one_draw(runs[scored[-1].name], sheet.suite)),
        step_band=step_band(earlier_moves),
    )


def _why_one_draw(run: Run, suite: str) -> str:
    """Why there is no seed band, where no checkpoint has two replies to an item."""
    if suite in run.items and _has_sampled(run, suite):
        return "it needs trials, or a checkpoint run again with another --modeleval-seed"
    if backend_of(run.manifest.subject.model).greedy_ignores_seed:
        return "decoding is greedy, so the seed changes nothing"
    # A file or a log may not say how it was made, and a server or a function may sample whatever it is asked.
    return "it needs trials, as it is not known whether the replies were sampled"


def _only_kind(columns: list[Column], metric_name: str) -> Kind:
    kinds = sorted({kind for column in columns for kind in column.kinds})
    if len(kinds) > 1:
        raise Misuse(f"{metric_name} is a {' and a '.join(kinds)} metric in these runs. Keep to one kind.")
    return kinds[0] if kinds else "rate"


def _move(before: ScoredCheckpoint, after: ScoredCheckpoint) -> float | None:
    if before.estimate is None or after.estimate is None:
        return None
    return after.estimate.value - before.estimate.value
