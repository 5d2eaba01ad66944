"""How checkpoints' scores moved, and how far noise alone moves them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from math import sqrt
from typing import Any

import numpy as np
from scipy.special import stdtrit

from pytest_modeleval.analysis.changes import exceeds
from pytest_modeleval.analysis.estimates import Estimate, estimate
from pytest_modeleval.comparison.comparability import Circumstances, check_alike, differences
from pytest_modeleval.comparison.pairing import Pairing
from pytest_modeleval.comparison.schema import BaselineRecord, Terms
from pytest_modeleval.errors import Misuse, some
from pytest_modeleval.metrics.columns import Column, Kind, Sheet
from pytest_modeleval.metrics.counts import comparable, residuals
from pytest_modeleval.models.backend import backend_of
from pytest_modeleval.runs.schema import Run, gated_metrics

FEWEST_MOVES = 2
MOST_MOVES = 10
"""Early in training, moves are progress and not noise."""


@dataclass(frozen=True)
class Band:
    """How far noise alone moves a score: 95% of its moves are within `reach`, which is None if unknown."""

    reach: float | None
    basis: str
    """What it was worked out from, or why it could not be."""

    def outside(self, move: float | None) -> bool | None:
        return None if move is None or self.reach is None else exceeds(abs(move), self.reach)


@dataclass(frozen=True)
class ScoredCheckpoint:
    runs: tuple[str, ...]
    """Its runs, which differ only in seed."""
    estimate: Estimate | None
    draws: int
    """Replies to each item, over all seeds and trials."""


@dataclass(frozen=True)
class Series:
    suite: str
    metric: str
    kind: Kind
    share: bool
    lower_is_better: bool
    checkpoints: list[ScoredCheckpoint]
    move: float | None
    """From the last checkpoint but one to the last."""
    seed_band: Band
    step_band: Band

    @property
    def outside_both(self) -> bool | None:
        """Whether the move is outside both bands. None if that depends on a band that is missing."""
        each = [band.outside(self.move) for band in (self.seed_band, self.step_band)]
        return False if False in each else None if None in each else True


def check_run(run: Run, latest: Run, last: str, circumstances: Circumstances) -> BaselineRecord:
    """Raises `Misuse` unless `run` has the items of `latest`, and differs only in model, seed and `vary`."""
    pairing = Pairing(_unseeded(run), _unseeded(latest))
    unlike = [found.what for found in differences(pairing, circumstances) if found.setting == "items"]
    unlike += [f"{name}: items {some(ids)}" for name in latest.items if (ids := pairing.unpaired(name))]
    if unlike:
        raise Misuse(
            f"{unlike[0]}: not in both {circumstances.baseline_name} and {last}. "
            "A history needs the same items throughout. Leave a run out, or make it again."
        )
    vary = tuple(word for word in circumstances.terms.vary if word != "items")
    try:
        return check_alike(pairing, replace(circumstances, terms=Terms(vary=vary)))
    except Misuse as error:
        raise Misuse(f"{last}: {error}") from None


def history(runs: Mapping[str, Run]) -> list[Series]:
    """One series for each gated metric. `runs` are by folder, oldest first, and were scored alike."""
    groups = _checkpoints(runs)
    latest = list(runs.values())[-1]
    return [
        _series(runs, groups, name, metric, suite.metrics[metric].lower_is_better)
        for name, suite in sorted(latest.manifest.suites.items())
        for metric in gated_metrics(suite)
        # Each run measured these against a baseline of its own.
        if not suite.metrics[metric].needs_baseline
    ]


def _unseeded(run: Run) -> Run:
    suites = {
        name: suite.model_copy(update={"decoding": suite.decoding.model_copy(update={"seed": 0})})
        for name, suite in run.manifest.suites.items()
    }
    return replace(run, manifest=run.manifest.model_copy(update={"suites": suites}))


def _same_but_for_seed(one: Run, other: Run) -> bool:
    def tested(run: Run) -> tuple[str | None, ...]:
        subject, model = run.manifest.subject, run.manifest.subject.model
        return model.hash or model.name, model.revision, subject.system_prompt, subject.pipeline

    return tested(one) == tested(other) and not any(
        differences(Pairing(_unseeded(one), _unseeded(other)), Circumstances(""))
    )


def _checkpoints(runs: Mapping[str, Run]) -> list[list[str]]:
    def seeds(run: Run) -> dict[str, int]:
        return {name: suite.decoding.seed for name, suite in run.manifest.suites.items()}

    groups: list[list[str]] = []
    for name, run in runs.items():
        group = next((each for each in reversed(groups) if _same_but_for_seed(runs[each[0]], run)), [])
        twin = next((other for other in group if seeds(runs[other]) == seeds(run)), None)
        model = run.manifest.subject.model
        # A server or a function can change its weights under one name.
        if twin and (model.revision or not backend_of(model).weights_change_unseen):
            raise Misuse(
                f"{twin} and {name} are runs of one model with one seed, which would understate the noise. "
                "Leave one out, or make it again with another --modeleval-seed."
            )
        if group and not twin:
            group.append(name)
        else:
            groups.append([name])
    return groups


def _draws(runs: Sequence[Run], suite: str, metric: str) -> Column:
    """The runs' scores side by side, as if they were trials. A seed that steered nothing adds none."""
    distinct: dict[int | None, Run] = {}
    for run in runs:
        decoding = run.manifest.suites[suite].decoding
        sampled = decoding.temperature and backend_of(run.manifest.subject.model).settings_known
        distinct.setdefault(decoding.seed if sampled else None, run)
    columns = [Sheet(run, suite).column(run.results, metric, allow_gaps=False) for run in distinct.values()]
    cells: dict[str, Any] = {
        name: np.hstack([getattr(column, name) for column in columns])
        for name in ("values", "sizes", "scored", "broken", "unread")
    }
    kinds = frozenset(kind for column in columns for kind in column.kinds)
    errors = tuple(error for column in columns for error in column.errors)
    counts = [column.counts for column in columns if column.counts is not None]
    return replace(
        columns[0], **cells, kinds=kinds, errors=errors, counts=np.hstack(counts) if counts else None
    )


def _series(
    runs: Mapping[str, Run], groups: list[list[str]], suite: str, metric: str, lower_is_better: bool
) -> Series:
    columns = [_draws([runs[name] for name in group], suite, metric) for group in groups]
    columns = comparable(*columns)
    kinds = sorted({kind for column in columns for kind in column.kinds})
    for group, column in zip(groups, columns, strict=True):
        if column.errors:
            raise Misuse(f"{group[0]}: {suite}::{metric}, {column.errors[0]}. Leave the run out.")
    if len(kinds) > 1:
        raise Misuse(
            f"{suite}::{metric} is a {' and a '.join(kinds)} metric in these runs. Keep to one kind."
        )
    kind: Kind = kinds[0] if kinds else "rate"
    counts = all(column.is_share for column in columns)
    points = [
        ScoredCheckpoint(tuple(group), estimate(column, counts), column.values.shape[1])
        for group, column in zip(groups, columns, strict=True)
    ]
    moves = [
        after.estimate.value - before.estimate.value if before.estimate and after.estimate else None
        for before, after in pairwise(points)
    ]
    greedy = not runs[groups[-1][0]].manifest.suites[suite].decoding.temperature
    return Series(
        suite,
        metric,
        kind,
        counts and kind != "numeric",
        lower_is_better,
        points,
        moves[-1] if moves else None,
        _seed_band(points, columns, greedy),
        _step_band([move for move in moves[:-1] if move is not None][-MOST_MOVES:]),
    )


def _spread(column: Column, value: float) -> tuple[float, float]:
    """The variance of the score that one seed gives, and its degrees of freedom (Satterthwaite's).

    Every item has a seed of its own, so their variances add. Two seeds then tell far more than two rates do.
    """
    draws = column.values.shape[1]
    pulls = residuals(column.formula, column) if column.formula else column.values - value * column.sizes
    each = (pulls - pulls[:, :1]).var(axis=1, ddof=1)
    if not each.any():
        return 0.0, 0.0
    freedom = (draws - 1) / ((each / each.sum()) ** 2).sum()
    return float(each.sum() / (column.sizes.sum() / draws) ** 2), float(freedom)


def _seed_band(points: list[ScoredCheckpoint], columns: list[Column], greedy: bool) -> Band:
    spreads = {
        at: _spread(column, point.estimate.value)
        for at, (point, column) in enumerate(zip(points, columns, strict=True))
        if point.estimate and point.draws > 1
    }
    ends = [max(0, len(points) - 2), len(points) - 1]
    # An end that has only one draw borrows the spread of the nearest checkpoint that has more.
    sources = [min(spreads, key=lambda at: (abs(at - end), -at)) for end in ends] if spreads else []
    parts = [(*spreads[source], points[end].draws) for source, end in zip(sources, ends, strict=False)]
    variance = sum(spread / draws for spread, _, draws in parts)
    if not variance:
        if greedy:
            return Band(None, "decoding is greedy, so the seed changes nothing")
        if spreads:
            return Band(None, "no score changed between seeds")
        return Band(None, "it needs trials, or a checkpoint run again with another --modeleval-seed")
    freedom = min(freedom for spread, freedom, _ in parts if spread)
    basis = " and ".join(f"{points[at].draws} draws of {points[at].runs[0]}" for at in dict.fromkeys(sources))
    return Band(float(stdtrit(freedom, 0.975)) * sqrt(variance), f"from {basis}")


def _step_band(moves: list[float]) -> Band:
    if len(moves) < FEWEST_MOVES:
        return Band(None, f"it needs {FEWEST_MOVES + 2} checkpoints with a score")
    if not any(moves):
        return Band(None, "the earlier checkpoints all have one score")
    typical = sqrt(sum(move**2 for move in moves) / len(moves))
    return Band(float(stdtrit(len(moves), 0.975)) * typical, f"from the {len(moves)} moves before the latest")
