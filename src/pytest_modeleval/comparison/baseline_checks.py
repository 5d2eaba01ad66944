"""Catches a broken scorer, by holding the baseline's scores of today against those that it stored.

Both models' replies are scored by today's code. That keeps the comparison fair when a scorer is edited. But a
scorer that has broken, and marks every reply wrong, then shows no change between the models, and the gate
would pass. The baseline's stored scores are the only witness. Each of these makes a run incomplete:

- A score has changed, although its code, its row and its reply have not (`check_rescored`).
- Every reply now gets the worst score, and did not when it was stored (`floor_problems`). The worst is
  0 or false, and true where lower is better. Other numbers have a floor only if they declare bounds.
- A metric applied to some replies, and now applies to none (`vanished_metrics`).

Any other change is explained by an edit, and is only reported. That includes an edited scorer which now marks
every reply right, as an intended one may.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from math import isclose
from typing import NamedTuple

import numpy as np

from pytest_modeleval import figures
from pytest_modeleval.comparison.pairing import Pairing, scored_content
from pytest_modeleval.comparison.schema import Comparison, FloorCounts
from pytest_modeleval.errors import brief, some
from pytest_modeleval.extensions import FORMULAS
from pytest_modeleval.records import Key, Score
from pytest_modeleval.runs.schema import MetricRecord, Run

FEWEST_TO_FALL = 4
"""In replies. On fewer, an honest edit too easily leaves the baseline with none right."""

_FLOOR_ADVICE = (
    "No model could do worse, so its scorer or its answer keys may be broken. "
    "Mend that or, if today's scores are right, make the baseline again."
)


class _Rescore(NamedTuple):
    """Two scores of one of the baseline's replies."""

    stored: Score
    today: Score


class Rescored(NamedTuple):
    """A sentence for each metric on which the baseline's scores have changed."""

    explained: list[str]
    problems: list[str]


def same_score(old: Score, new: Score) -> bool:
    """Whether a scorer gave the same twice, up to floating-point noise. Raters' labels are ignored."""
    old, new = old.unlabelled(), new.unlabelled()
    return _same_number(old.value, new.value) and _same_number(old.out_of, new.out_of)


def check_rescored(
    comparison: Comparison, pairing: Pairing, columns: Mapping[str, Mapping[str, Collection[str]]]
) -> Rescored:
    """`columns` has, by suite and metric, the columns that its scorer takes as parameters."""
    run, stored = comparison.run, pairing.as_today()
    # One shard's replies may all be wrong by chance. `merge` looks at the floor, in all of them together.
    shard = " in shard {}/{}".format(*run.manifest.shard) if run.manifest.shard else ""
    rescored = Rescored([], [])
    for (suite, metric), rescores in _rescores(stored, comparison).items():
        changed = sorted(key for key, rescore in rescores.items() if not same_score(*rescore))
        if not changed:
            continue
        before = stored.manifest.suites[suite].metrics[metric]
        after = run.manifest.suites[suite].metrics[metric]
        then = _value_in_words([rescore.stored for rescore in rescores.values()], before)
        now = _value_in_words([rescore.today for rescore in rescores.values()], after)
        part = shard
        if run.manifest.suites[suite].partial or run.manifest.is_sampled(suite):
            part += f", on the {figures.count(len(rescores), 'reply', 'replies')} that ran"
        sentence = (
            f"{suite}::{metric}{comparison.suffix}{part}: "
            f"the baseline was stored at {then}, and scores {now} today."
        )

        # Format 1's fingerprints were made in another way, and a judge need not repeat itself.
        must_repeat = (
            before.fingerprint == after.fingerprint and stored.manifest.format > 1 and not after.judged
        )
        edited = _edited_ids(pairing, suite, columns[suite].get(metric, ()))
        unexplained = [
            key for key in changed if key.id not in edited and _reads_alike(key, stored, comparison)
        ]
        if must_repeat and unexplained:
            ids = some(dict.fromkeys(brief(key.id) for key in unexplained))
            rescored.problems.append(
                f"{sentence} The code is unchanged, yet item {ids} scores differently: "
                "a file, program or service that it uses has changed, or it is random. Mend that or, "
                "if today's scores are right, make the baseline again."
            )
        elif not shard and _fell_to_the_floor([_count_floor(rescores.values(), after)]):
            rescored.problems.append(f"{sentence} {_FLOOR_ADVICE}")
        else:
            rescored.explained.append(sentence)
    return rescored


def floor_counts(stored: Run, comparison: Comparison) -> dict[str, FloorCounts]:
    """By `suite::metric`, how the baseline did as it was `stored`, and as the comparison scores it."""
    counts = {}
    for (suite, metric), rescores in _rescores(stored, comparison).items():
        record = comparison.run.manifest.suites[suite].metrics[metric]
        counts[f"{suite}::{metric}"] = _count_floor(rescores.values(), record)
    return counts


def floor_problems(comparison: Comparison, parts: Sequence[Mapping[str, FloorCounts]]) -> list[str]:
    """A problem for each metric that fell to its worst score.

    `parts` has the `floor_counts` of each shard.
    """
    problems = []
    for name in sorted({name for part in parts for name in part}):
        if _fell_to_the_floor([part[name] for part in parts if name in part]):
            problems.append(
                f"{name}{comparison.suffix}: every reply of the baseline gets the worst score today, "
                f"though not when it was stored. {_FLOOR_ADVICE}"
            )
    return problems


def vanished_metrics(comparison: Comparison) -> list[str]:
    """A problem for each metric that applied to the baseline's replies when stored, and does not today."""
    baseline, suites = comparison.baseline, comparison.run.manifest.suites
    if baseline is None:
        return []
    applies_today = set()
    for key, scores in baseline.results.scores.items():
        for metric, score in scores.items():
            if score.value is not None or score.error:
                applies_today.add((key.suite, metric))

    problems = []
    for name, metrics in baseline.record.applied.items():
        if name not in suites or suites[name].partial or f"items:{name}" in comparison.terms.vary:
            continue
        for metric in metrics:
            # A metric that a Python test records is still expected for as long as that test exists.
            source = baseline.record.recorded.get(name, {}).get(metric, metric)
            if source in suites[name].metrics and (name, metric) not in applies_today:
                problems.append(
                    f"{name}::{metric}{comparison.suffix} applied to the baseline's replies when it was "
                    "stored, and now applies to none. "
                    f"Mend its code or, if that is meant, add --modeleval-vary items:{name}."
                )
    return problems


def _same_number(one: float | None, other: float | None) -> bool:
    if one is None or other is None:
        return one is other
    return isclose(one, other, rel_tol=1e-4, abs_tol=1e-6)


def _rescores(stored: Run, comparison: Comparison) -> dict[tuple[str, str], dict[Key, _Rescore]]:
    """By suite and metric, then by reply. Scores with an error are left out."""
    assert comparison.baseline
    rescores: dict[tuple[str, str], dict[Key, _Rescore]] = {}
    for key, todays_scores in comparison.baseline.results.scores.items():
        for metric, old in stored.results.scores.get(key, {}).items():
            record = comparison.run.manifest.suites[key.suite].metrics.get(metric)
            in_both_runs = metric in todays_scores and metric in stored.manifest.suites[key.suite].metrics
            # A relative score was stored against the baseline's own baseline.
            if record is None or record.needs_baseline or not in_both_runs:
                continue
            rescore = _Rescore(old.unlabelled(), todays_scores[metric].unlabelled())
            if not (rescore.stored.error or rescore.today.error):
                rescores.setdefault((key.suite, metric), {})[key] = rescore
    return dict(sorted(rescores.items()))


def _reads_alike(key: Key, stored: Run, comparison: Comparison) -> bool:
    """Whether a scorer is given the same prompt and reply as it was.

    New reasoning tags can change a reply.
    """
    assert comparison.baseline
    then, today = stored.results.replies[key], comparison.baseline.results.replies[key]
    same_prompt = stored.items[key.suite][key.id].prompt == comparison.run.items[key.suite][key.id].prompt
    return same_prompt and then.output == today.output and then.text == today.text


def _edited_ids(pairing: Pairing, suite: str, parameters: Collection[str]) -> set[str]:
    """The ids whose edits may change a metric's scores. A new column may only if it is in `parameters`."""
    parts = {"answer", "choices", *(f"column {name}" for name in parameters)}
    for item in pairing.baseline.items[suite].values():
        parts.update(part for part, value in scored_content(item).items() if value is not None)

    edited = set()
    for id_, old_item in pairing.pairs[suite].items():
        old, new = scored_content(old_item), scored_content(pairing.candidate.items[suite][id_])
        if any(old.get(part) != new.get(part) for part in parts):
            edited.add(id_)
    return edited


def _count_floor(rescores: Collection[_Rescore], record: MetricRecord) -> FloorCounts:
    def is_above(score: Score) -> bool:
        if record.bounds:
            is_worst = score.value == (max(record.bounds) if record.lower_is_better else min(record.bounds))
        else:
            is_worst = score.value is True if record.lower_is_better else score.value == 0
        return score.value is not None and not is_worst

    return FloorCounts(
        replies=len(rescores),
        scored_then=sum(rescore.stored.value is not None for rescore in rescores),
        above_then=sum(is_above(rescore.stored) for rescore in rescores),
        scored_now=sum(rescore.today.value is not None for rescore in rescores),
        above_now=sum(is_above(rescore.today) for rescore in rescores),
    )


def _fell_to_the_floor(parts: Sequence[FloorCounts]) -> bool:
    was_at_the_floor = any(part.scored_then for part in parts) and not any(part.above_then for part in parts)
    is_at_the_floor = any(part.scored_now for part in parts) and not any(part.above_now for part in parts)
    return is_at_the_floor and not was_at_the_floor and sum(part.replies for part in parts) >= FEWEST_TO_FALL


def _value_in_words(scores: Sequence[Score], record: MetricRecord) -> str:
    applied = [score for score in scores if score.value is not None]
    if not applied:
        return "n/a"
    if record.formula and all(score.counts for score in applied):
        formula, sums = FORMULAS[record.formula], Counter[str]()
        for score in applied:
            sums.update(score.counts)
        values = formula.value({name: np.array([total], float) for name, total in sums.items()})
        return figures.value(float(np.ravel(values)[0]), formula.share)
    is_share = all(isinstance(score.value, bool) or score.out_of for score in applied)
    mean = sum(score.value or 0 for score in applied) / sum(score.out_of or 1 for score in applied)
    return figures.value(mean, is_share)
