"""From runs to a `Series` for each metric: its score at each checkpoint, its latest move, and its noise.

A *checkpoint* is one model with one set of settings. Runs that differ only in their seed are of the same
checkpoint, and their replies are put together as if they were trials.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from pytest_modeleval.analysis.estimates import estimate
from pytest_modeleval.comparison.comparability import Circumstances, check_alike, differences
from pytest_modeleval.comparison.pairing import Pairing
from pytest_modeleval.comparison.schema import BaselineRecord, Terms
from pytest_modeleval.errors import Misuse, some
from pytest_modeleval.history.bands import Band, ScoredCheckpoint, seed_band, step_band
from pytest_modeleval.metrics.columns import Column, Kind, Sheet
from pytest_modeleval.metrics.counts import comparable
from pytest_modeleval.models.backend import backend_of, may_have_changed
from pytest_modeleval.runs.schema import Run, gated_metrics

RunsByName = Mapping[str, Run]
"""By folder, oldest first."""


@dataclass(frozen=True, kw_only=True)
class Series:
    suite: str
    metric: str
    kind: Kind
    share: bool
    lower_is_better: bool
    checkpoints: list[ScoredCheckpoint]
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


def check_run(run: Run, latest: Run, latest_name: str, circumstances: Circumstances) -> BaselineRecord:
    """Raises `Misuse` unless `run` has the items of `latest`, and differs only in model, seed and `vary`."""
    pairing = _pairing_without_seeds(run, latest)
    not_in_both = []
    for difference in differences(pairing, circumstances):
        if difference.setting == "items":
            not_in_both.append(difference.what)
    for suite in latest.items:
        if ids := pairing.unpaired(suite):
            not_in_both.append(f"{suite}: items {some(ids)}")
    if not_in_both:
        raise Misuse(
            f"{not_in_both[0]}: not in both {circumstances.baseline_name} and {latest_name}. "
            "A history needs the same items throughout. Leave a run out, or make it again."
        )

    vary = tuple(setting for setting in circumstances.terms.vary if setting != "items")
    try:
        return check_alike(pairing, replace(circumstances, terms=Terms(vary=vary)))
    except Misuse as error:
        raise Misuse(f"{latest_name}: {error}") from None


def history(runs: RunsByName) -> list[Series]:
    """One series for each gated metric. The runs must have been scored alike."""
    checkpoints = _group_by_checkpoint(runs)
    latest = list(runs.values())[-1]
    all_series = []
    for name, suite in sorted(latest.manifest.suites.items()):
        for metric in gated_metrics(suite):
            record = suite.metrics[metric]
            # Each run measured such a metric against a baseline of its own.
            if not record.needs_baseline:
                all_series.append(_series(runs, checkpoints, name, metric, record.lower_is_better))
    return all_series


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


def _draws(runs: Sequence[Run], suite: str, metric: str) -> Column:
    """The scores of one checkpoint's runs side by side, as if they were trials.

    Of the runs that are not known to have sampled, only the first counts, since their seeds changed nothing.
    """
    runs_by_seed: dict[int | None, Run] = {}
    for run in runs:
        decoding = run.manifest.suites[suite].decoding
        has_sampled = decoding.temperature and backend_of(run.manifest.subject.model).settings_known
        runs_by_seed.setdefault(decoding.seed if has_sampled else None, run)
    columns = [
        Sheet(run, suite).column(run.results, metric, allow_gaps=False) for run in runs_by_seed.values()
    ]

    counts = [column.counts for column in columns if column.counts is not None]
    return replace(
        columns[0],
        values=np.hstack([column.values for column in columns]),
        sizes=np.hstack([column.sizes for column in columns]),
        scored=np.hstack([column.scored for column in columns]),
        broken=np.hstack([column.broken for column in columns]),
        unread=np.hstack([column.unread for column in columns]),
        kinds=frozenset(kind for column in columns for kind in column.kinds),
        errors=tuple(error for column in columns for error in column.errors),
        counts=np.hstack(counts) if counts else None,
    )


def _series(
    runs: RunsByName, checkpoints: list[list[str]], suite: str, metric: str, lower_is_better: bool
) -> Series:
    columns = []
    for names in checkpoints:
        column = _draws([runs[name] for name in names], suite, metric)
        if column.errors:
            raise Misuse(f"{names[0]}: {suite}::{metric}, {column.errors[0]}. Leave the run out.")
        columns.append(column)
    columns = comparable(*columns)
    kind = _only_kind(columns, f"{suite}::{metric}")
    is_share = all(column.is_share for column in columns)

    scored = []
    for names, column in zip(checkpoints, columns, strict=True):
        scored.append(
            ScoredCheckpoint(tuple(names), estimate(column, is_share), draws=column.values.shape[1])
        )
    moves = [_move(before, after) for before, after in pairwise(scored)]
    latest = runs[scored[-1].name]
    return Series(
        suite=suite,
        metric=metric,
        kind=kind,
        share=is_share and kind != "numeric",
        lower_is_better=lower_is_better,
        checkpoints=scored,
        move=moves[-1] if moves else None,
        seed_band=seed_band(
            scored, columns, is_greedy=not latest.manifest.suites[suite].decoding.temperature
        ),
        step_band=step_band([move for move in moves[:-1] if move is not None]),
    )


def _only_kind(columns: list[Column], metric_name: str) -> Kind:
    kinds = sorted({kind for column in columns for kind in column.kinds})
    if len(kinds) > 1:
        raise Misuse(f"{metric_name} is a {' and a '.join(kinds)} metric in these runs. Keep to one kind.")
    return kinds[0] if kinds else "rate"


def _move(before: ScoredCheckpoint, after: ScoredCheckpoint) -> float | None:
    if before.estimate is None or after.estimate is None:
        return None
    return after.estimate.value - before.estimate.value
