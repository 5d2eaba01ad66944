"""Holds the scores that the baseline gets today against those that it stored.

Both sides are scored by today's code, so a scorer that has broken shows no change between them.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from math import isclose

import numpy as np

from pytest_modeleval.analysis import figures
from pytest_modeleval.errors import brief, some
from pytest_modeleval.evaluation.plan import Plan
from pytest_modeleval.extensions import FORMULAS
from pytest_modeleval.gates.pairing import Pairing, content
from pytest_modeleval.records import Key, Score
from pytest_modeleval.runs.schema import FloorCounts, MetricRecord, Run

FEWEST_TO_FALL = 4
"""On fewer replies, one corrected key may leave the baseline with none right."""


_FLOOR_ADVICE = (
    "No model could do worse, so its scorer or its answer keys may be broken. "
    "Mend that or, if today's scores are right, make the baseline again."
)

ScorePairs = dict[Key, tuple[Score, Score]]
"""For each of the baseline's replies, its stored score and today's."""


def rescored(run: Run, pairing: Pairing, plan: Plan) -> tuple[list[str], list[str]]:
    """A sentence for each metric whose scores moved: first those that an edit explains, then the problems."""
    stored, today = pairing.as_today(), run.baseline
    assert today
    shard = " in shard {}/{}".format(*run.manifest.shard) if run.manifest.shard else ""
    sentences, problems = [], []
    for (suite, metric), pairs in _score_pairs(stored, run).items():
        if not (moved := sorted(key for key, pair in pairs.items() if not same_score(*pair))):
            continue
        before, after = (side.manifest.suites[suite].metrics[metric] for side in (stored, run))
        then, now = map(_rate, zip(*pairs.values(), strict=True), (before, after))
        sentence = f"{suite}::{metric}{shard}: the baseline was stored at {then}, and scores {now} today."
        # Format 1's fingerprints were made in another way, and a judge need not repeat itself.
        repeats = before.fingerprint == after.fingerprint and stored.manifest.format > 1 and not after.judged
        edited = _edited(pairing, suite, plan.suites[suite].columns.get(metric, ()))
        unexplained = dict.fromkeys(
            brief(key.id)
            for key in moved
            if key.id not in edited
            and today.replies[key].output == stored.results.replies[key].output
            and today.replies[key].text == stored.results.replies[key].text
            and run.items[suite][key.id].prompt == stored.items[suite][key.id].prompt
        )
        if unexplained and repeats:
            problems.append(
                f"{sentence} The code is unchanged, yet item {some(unexplained)} scores differently: "
                "a file, program or service that it uses has changed, or it is random. Mend that or, "
                "if today's scores are right, make the baseline again."
            )
        elif not shard and _fell_to_the_floor([_count_floor(pairs, after.lower_is_better)]):
            problems.append(f"{sentence} {_FLOOR_ADVICE}")
        else:
            sentences.append(sentence)
    return sentences, problems


def floor_counts(stored: Run, run: Run) -> dict[str, FloorCounts]:
    """By `suite::metric`, how the baseline did as it was `stored`, and as `run` scores it."""
    counts = {}
    for (suite, metric), pairs in _score_pairs(stored, run).items():
        lower_is_better = run.manifest.suites[suite].metrics[metric].lower_is_better
        counts[f"{suite}::{metric}"] = _count_floor(pairs, lower_is_better)
    return counts


def floor_problems(parts: Sequence[Mapping[str, FloorCounts]]) -> list[str]:
    """A problem for each metric that fell to its worst score, given the counts of every part of a run."""
    problems = []
    for name in sorted({name for part in parts for name in part}):
        if _fell_to_the_floor([part[name] for part in parts if name in part]):
            problems.append(
                f"{name}: every reply of the baseline gets the worst score today, though not when it was "
                f"stored. {_FLOOR_ADVICE}"
            )
    return problems


def _score_pairs(stored: Run, run: Run) -> dict[tuple[str, str], ScorePairs]:
    """By suite and metric, for each metric that both runs have."""
    assert run.baseline
    pairs: dict[tuple[str, str], ScorePairs] = {}
    for key, scores in run.baseline.scores.items():
        for metric, old in stored.results.scores.get(key, {}).items():
            old, new = old.unlabelled(), scores.get(metric, Score(None, error="not made")).unlabelled()
            known = all(metric in side.manifest.suites[key.suite].metrics for side in (stored, run))
            # A score that needs a baseline was stored against another than today's.
            alone = known and not run.manifest.suites[key.suite].metrics[metric].needs_baseline
            if alone and not (old.error or new.error):
                pairs.setdefault((key.suite, metric), {})[key] = old, new
    return dict(sorted(pairs.items()))


def _edited(pairing: Pairing, suite: str, parameters: Collection[str]) -> set[str]:
    """The ids whose edits may change a metric's scores. A new column may only if it is in `parameters`."""
    rows = map(content, pairing.baseline.items[suite].values())
    known = {part for row in rows for part, value in row.items() if value is not None}
    parts = sorted({*known, "answer", "choices", *(f"column {name}" for name in parameters)})
    today = pairing.candidate.items[suite]
    return {
        id_
        for id_, old in pairing.pairs[suite].items()
        if list(map(content(old).get, parts)) != list(map(content(today[id_]).get, parts))
    }


def _count_floor(pairs: ScorePairs, lower_is_better: bool) -> FloorCounts:
    def is_above(score: Score) -> bool:
        is_worst = score.value is True if lower_is_better else score.value == 0
        return score.value is not None and not is_worst

    return FloorCounts(
        replies=len(pairs),
        scored_then=sum(old.value is not None for old, _ in pairs.values()),
        above_then=sum(is_above(old) for old, _ in pairs.values()),
        scored_now=sum(new.value is not None for _, new in pairs.values()),
        above_now=sum(is_above(new) for _, new in pairs.values()),
    )


def _fell_to_the_floor(parts: Sequence[FloorCounts]) -> bool:
    was_at_the_floor = any(part.scored_then for part in parts) and not any(part.above_then for part in parts)
    is_at_the_floor = any(part.scored_now for part in parts) and not any(part.above_now for part in parts)
    return is_at_the_floor and not was_at_the_floor and sum(part.replies for part in parts) >= FEWEST_TO_FALL


def same_score(old: Score, new: Score) -> bool:
    """Whether two scores differ by no more than floating-point noise."""
    old, new = old.unlabelled(), new.unlabelled()
    return all(
        a is b if a is None or b is None else isclose(a, b, rel_tol=1e-4, abs_tol=1e-6)
        for a, b in ((old.value, new.value), (old.out_of, new.out_of))
    )


def _rate(scores: Sequence[Score], record: MetricRecord) -> str:
    if not (applied := [score for score in scores if score.value is not None]):
        return "n/a"
    if record.formula and all(score.counts for score in applied):
        formula, sums = FORMULAS[record.formula], Counter[str]()
        for score in applied:
            sums.update(score.counts)
        value = formula.value({name: np.array([total], float) for name, total in sums.items()})
        return figures.number(float(np.ravel(value)[0]), formula.share) + ("%" if formula.share else "")
    share = all(isinstance(score.value, bool) or score.out_of for score in applied)
    mean = sum(score.value or 0 for score in applied) / sum(score.out_of or 1 for score in applied)
    return figures.number(mean, share) + "%" * share
