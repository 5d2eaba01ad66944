"""lm-eval's ways of summing a metric over documents, each as a function of summed counts."""

import operator
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from pytest_modeleval.stats.formula import LOGPROB_ROUNDING, Formula

Counts = dict[str, float]
Sums = Mapping[str, Any]

EVENLY = "evenly"
"""A count that, if present, gives each task the same weight."""
LARGEST_EXPONENT = 200


@dataclass(frozen=True)
class Aggregation:
    counts: Callable[[Any], Counts]
    """Of what lm-eval gives for one document."""
    value: Callable[[Sums], Any]
    """Of one task's sums. Those that are absent are zero."""
    formula: str
    """The name in `FORMULAS`."""


def task_counts(task: str, counts: Counts, evenly: bool) -> Counts:
    """One document's counts, under names that keep the tasks of a group apart."""
    named = {f"{task}|{name}": float(count) for name, count in (counts | {"documents": 1}).items()}
    return named | ({EVENLY: 1.0} if evenly else {})


def over_tasks(value: Callable[[Sums], Any], sums: Sums) -> Any:
    """lm-eval's figure for a group: the mean of its tasks' figures, by their sizes or evenly."""
    tasks: dict[str, dict[str, Any]] = defaultdict(lambda: defaultdict(float))
    for key in sorted(sums.keys() - {EVENLY}):
        task, _, name = key.rpartition("|")
        tasks[task][name] = np.asarray(sums[key], float)
    total = weights = np.float64(0)
    with np.errstate(all="ignore"):
        for own in tasks.values():
            weight = own["documents"] > 0.5 if EVENLY in sums else own["documents"]
            total, weights = total + weight * np.nan_to_num(value(own)), weights + weight
        return total / weights


def _mean(sums: Sums) -> Any:
    return sums["sum"] / sums["of"]


def _nats(value: Any) -> Counts:
    logprob, units = value if isinstance(value, tuple | list) else (value, 1)
    return {"sum": -logprob, "of": units}


def _perplexity(sums: Sums) -> Any:
    return np.exp(np.minimum(_mean(sums), LARGEST_EXPONENT))


def _brier(value: Any) -> Counts:
    right, chances = value
    return {"sum": float(((np.eye(len(chances))[right] - chances) ** 2).sum()), "of": 1}


def _classes(value: Any) -> Counts:
    right, given = (int(side) if isinstance(side, bool | np.bool_ | float) else side for side in value)
    return {f"is {right}": 1, f"said {given}": 1, f"hit {right}": float(right == given)}


def _f1(sums: Sums) -> Any:
    return np.divide(2 * sums["hit 1"], sums["is 1"] + sums["said 1"])


def _mcc(sums: Sums) -> Any:
    classes = sorted({name.partition(" ")[2] for name in sums} - {""})
    right, given, hits = ([sums[f"{kind} {each}"] for each in classes] for kind in ("is", "said", "hit"))
    n = sums["documents"]
    spreads = [n**2 - sum(count**2 for count in side) for side in (right, given)]
    covariance = n * sum(hits) - sum(map(operator.mul, right, given))
    return np.where(np.minimum(*spreads) > 1e-6, covariance / np.sqrt(spreads[0] * spreads[1]), 0.0)


@cache
def _sacrebleu(name: str, **options: Any) -> Any:
    from sacrebleu import metrics

    return getattr(metrics, name)(**options)


def _statistics(name: str, value: Any, **options: Any) -> Counts:
    """sacreBLEU's counts for one reply, by their position in its list."""
    from lm_eval.api.metrics import _sacreformat

    references, replies = _sacreformat([value[0]], [value[1]])
    (found,) = _sacrebleu(name, **options)._extract_corpus_statistics(replies, references)
    return {str(at): count for at, count in enumerate(found)}


def _bleu(sums: Sums) -> Any:
    length, wanted, *ngrams = (sums[str(at)] for at in range(10))
    hits, totals = np.array(ngrams[:4]), np.array(ngrams[4:])
    # Each order with no match counts for half of the one before.
    smoothed = np.where(hits > 0, hits, 0.5 ** np.cumsum(hits <= 0, axis=0))
    score = 100 * np.exp(np.minimum(1 - wanted / length, 0) + np.log(smoothed / totals).mean(axis=0))
    return np.where((hits[0] > 0) & (totals[3] > 0), score, 0.0)


def _chrf(sums: Sums) -> Any:
    counts = [sums[str(at)] for at in range(sum(name.isdigit() for name in sums))]
    given, wanted, hits = (np.array(counts[start::3]) for start in range(3))
    used = (given > 0) & (wanted > 0)
    precision, recall = (
        np.where(used, hits / side, 0).sum(axis=0) / used.sum(axis=0) for side in (given, wanted)
    )
    return 100 * 5 * precision * recall / (4 * precision + recall)


def _ter(sums: Sums) -> Any:
    return 100 * np.where(sums["1"] > 0, sums["0"] / sums["1"], sums["0"] > 0)


def _bits(sums: Sums) -> Any:
    return _mean(sums) / np.log(2)


def _true_class(counts: Mapping[str, float]) -> str:
    """The class that a document belongs to. The tasks of a group each have their own classes."""
    task, _, true = next(name for name in counts if "|is " in name).partition("|is ")
    return f"{true} of {task}"


def _likelihood(value: Callable[[Sums], Any]) -> Formula:
    def nats_count(counts: Mapping[str, float]) -> str:
        return next(name for name in counts if name.endswith("|sum"))

    return Formula(
        partial(over_tasks, value), relative=True, rounding=LOGPROB_ROUNDING, nats_count=nats_count
    )


RATE = Formula(partial(over_tasks, _mean), share=True)
MEAN = Formula(partial(over_tasks, _mean))
PERPLEXITY = _likelihood(_perplexity)
BITS = _likelihood(_bits)
F1 = Formula(partial(over_tasks, _f1), share=True, class_of=_true_class)
MCC = Formula(partial(over_tasks, _mcc), class_of=_true_class)
BLEU = Formula(partial(over_tasks, _bleu))
CHRF = Formula(partial(over_tasks, _chrf))
TER = Formula(partial(over_tasks, _ter))

AGGREGATIONS = {
    "mean": Aggregation(lambda value: {"sum": value, "of": 1}, _mean, "lm_eval_mean"),
    "pooled": Aggregation(lambda value: {"sum": sum(value), "of": len(value)}, _mean, "lm_eval_rate"),
    "brier_score": Aggregation(_brier, _mean, "lm_eval_mean"),
    "perplexity": Aggregation(_nats, _perplexity, "lm_eval_perplexity"),
    "weighted_perplexity": Aggregation(_nats, _perplexity, "lm_eval_perplexity"),
    "bits_per_byte": Aggregation(_nats, _bits, "lm_eval_bits"),
    "f1": Aggregation(_classes, _f1, "lm_eval_f1"),
    "matthews_corrcoef": Aggregation(_classes, _mcc, "lm_eval_mcc"),
    "bleu": Aggregation(partial(_statistics, "BLEU"), _bleu, "lm_eval_bleu"),
    "chrf": Aggregation(partial(_statistics, "CHRF"), _chrf, "lm_eval_chrf"),
    "chrf++": Aggregation(partial(_statistics, "CHRF", word_order=2), _chrf, "lm_eval_chrf"),
    "ter": Aggregation(partial(_statistics, "TER"), _ter, "lm_eval_ter"),
}
"""By lm-eval's names, but for `pooled`: the share that is true in all the documents' lists together."""
OF_CLASSES = ("f1", "matthews_corrcoef")
OF_LIKELIHOOD = ("perplexity", "weighted_perplexity", "bits_per_byte")
