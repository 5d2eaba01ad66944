"""lm-eval's aggregations, each restated as a function of summed counts.

lm-eval computes a figure such as F1 or BLEU from the list of all documents' values. Our intervals and tests
need that figure for thousands of resamples. So each document's value becomes a few named counts, and the
figure a `Formula` of their sums (see `stats/formula.py`). For F1, a document of class 1 that the model put in
class 0 has the counts

    {"is 1": 1, "said 0": 1, "hit 1": 0}

and the figure is 2 * "hit 1" / ("is 1" + "said 1"), of the sums. Each name also starts with its task's, as in
`mrpc|is 1`, because a group's figure is a mean of its tasks' figures.

A sum may be a numpy array with an entry for each resample, so the functions here branch with `np.where`.
Stored runs hold the counts, so their names cannot change.
"""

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
"""A count that, if present, gives each task of a group the same weight."""


@dataclass(frozen=True)
class Aggregation:
    counts: Callable[[Any], Counts]
    """Gives one document's counts, from the value that lm-eval gives it."""
    figure: Callable[[Sums], Any]
    """Gives one task's figure, from its sums. A sum that is absent reads as zero."""
    formula: str
    """The name in `extensions.FORMULAS` of the same figure for a whole suite."""


def task_counts(task: str, counts: Counts, evenly: bool) -> Counts:
    """One document's counts as they are stored, under names that keep the tasks of a group apart."""
    stored = {f"{task}|{name}": float(count) for name, count in counts.items()}
    stored[f"{task}|documents"] = 1.0
    if evenly:
        stored[EVENLY] = 1.0
    return stored


def mean_over_tasks(figure: Callable[[Sums], Any], sums: Sums) -> Any:
    """lm-eval's figure for a group: the mean of its tasks' figures, weighted by their sizes or evenly."""
    sums_by_task: dict[str, dict[str, Any]] = defaultdict(lambda: defaultdict(float))
    for key in sorted(sums.keys() - {EVENLY}):
        task, _, name = key.rpartition("|")
        sums_by_task[task][name] = np.asarray(sums[key], float)

    weighted_sum = total_weight = np.float64(0)
    # A resample may have none of a task's documents. That task's figure is then NaN, and its weight zero.
    with np.errstate(all="ignore"):
        for task_sums in sums_by_task.values():
            weight = task_sums["documents"]
            if EVENLY in sums:
                weight = np.where(weight > 0.5, 1.0, 0.0)
            weighted_sum = weighted_sum + weight * np.nan_to_num(figure(task_sums))
            total_weight = total_weight + weight
        return weighted_sum / total_weight


# Means and likelihoods, whose counts are a numerator, "sum", and a denominator, "of".

LARGEST_EXPONENT = 200
"""Keeps a perplexity from overflowing."""


def _mean_counts(value: Any) -> Counts:
    return {"sum": value, "of": 1}


def _pooled_counts(outcomes: Any) -> Counts:
    return {"sum": sum(outcomes), "of": len(outcomes)}


def _brier_counts(value: Any) -> Counts:
    right_choice, probabilities = value
    one_hot = np.eye(len(probabilities))[right_choice]
    return {"sum": float(((one_hot - probabilities) ** 2).sum()), "of": 1}


def _likelihood_counts(value: Any) -> Counts:
    """The value is a log-probability, either alone or with the text's number of words or bytes."""
    logprob, length = value if isinstance(value, tuple | list) else (value, 1)
    return {"sum": -logprob, "of": length}


def _mean(sums: Sums) -> Any:
    return sums["sum"] / sums["of"]


def _perplexity(sums: Sums) -> Any:
    return np.exp(np.minimum(_mean(sums), LARGEST_EXPONENT))


def _bits(sums: Sums) -> Any:
    return _mean(sums) / np.log(2)


def _nats_count(counts: Mapping[str, float]) -> str:
    """The name of a document's count that holds its negative log-probability."""
    return next(name for name in counts if name.endswith("|sum"))


# Classification. For each class C, the counts are "is C", "said C" and, where both hold, "hit C".

ZERO_VARIANCE = 1e-6
"""A variance up to this is zero but for rounding."""


def _class_counts(value: Any) -> Counts:
    true_class, predicted_class = map(_class_label, value)
    return {
        f"is {true_class}": 1,
        f"said {predicted_class}": 1,
        f"hit {true_class}": float(true_class == predicted_class),
    }


def _class_label(label: Any) -> Any:
    """`True`, `1.0` and `1` are one class."""
    return int(label) if isinstance(label, bool | np.bool_ | float) else label


def _f1(sums: Sums) -> Any:
    """Of class 1."""
    return np.divide(2 * sums["hit 1"], sums["is 1"] + sums["said 1"])


def _mcc(sums: Sums) -> Any:
    """Matthews' correlation for any number of classes. It is 0 if either side has only one class."""
    classes = sorted({name.partition(" ")[2] for name in sums} - {""})
    actual = [sums[f"is {label}"] for label in classes]
    predicted = [sums[f"said {label}"] for label in classes]
    hits = sum(sums[f"hit {label}"] for label in classes)
    n = sums["documents"]

    # All three are n**2 times too large, which cancels.
    covariance = n * hits - sum(a * p for a, p in zip(actual, predicted, strict=True))
    actual_variance = n**2 - sum(count**2 for count in actual)
    predicted_variance = n**2 - sum(count**2 for count in predicted)
    is_defined = np.minimum(actual_variance, predicted_variance) > ZERO_VARIANCE
    return np.where(is_defined, covariance / np.sqrt(actual_variance * predicted_variance), 0.0)


def _true_class(counts: Mapping[str, float]) -> str:
    """The class that a document belongs to. The tasks of a group each have their own classes."""
    task, _, label = next(name for name in counts if "|is " in name).partition("|is ")
    return f"{label} of {task}"


# Translation. The counts are sacreBLEU's list of statistics, named "0", "1" and so on by their position.

BLEU_ORDERS = 4
CHRF_BETA = 2
"""How many times as much recall counts as precision."""


@cache
def _sacrebleu_metric(name: str, **options: Any) -> Any:
    from sacrebleu import metrics

    return getattr(metrics, name)(**options)


def _sacrebleu_counts(name: str, value: Any, **options: Any) -> Counts:
    from lm_eval.api.metrics import _sacreformat

    reference, reply = value[0], value[1]
    references, replies = _sacreformat([reference], [reply])
    (statistics,) = _sacrebleu_metric(name, **options)._extract_corpus_statistics(replies, references)
    return {str(position): count for position, count in enumerate(statistics)}


def _bleu(sums: Sums) -> Any:
    """The statistics are two lengths, the matching n-grams of each order, and all n-grams of each order."""
    statistics = [sums[str(position)] for position in range(2 + 2 * BLEU_ORDERS)]
    reply_length, reference_length, *ngrams = statistics
    matches, totals = np.array(ngrams[:BLEU_ORDERS]), np.array(ngrams[BLEU_ORDERS:])

    # sacreBLEU's smoothing: the first order with no match counts as half a match, the next as a quarter.
    smoothed = np.where(matches > 0, matches, 0.5 ** np.cumsum(matches <= 0, axis=0))
    log_precision = np.log(smoothed / totals).mean(axis=0)
    log_brevity_penalty = np.minimum(1 - reference_length / reply_length, 0)
    score = 100 * np.exp(log_brevity_penalty + log_precision)
    return np.where((matches[0] > 0) & (totals[-1] > 0), score, 0.0)


def _chrf(sums: Sums) -> Any:
    """The statistics are three for each order: the n-grams of the reply, of the reference, and of both."""
    positions = [name for name in sums if name.isdigit()]
    statistics = [sums[str(position)] for position in range(len(positions))]
    in_reply = np.array(statistics[0::3])
    in_reference = np.array(statistics[1::3])
    matches = np.array(statistics[2::3])

    # The means are over the orders of which both texts have some n-gram.
    is_used = (in_reply > 0) & (in_reference > 0)
    precision = np.where(is_used, matches / in_reply, 0).sum(axis=0) / is_used.sum(axis=0)
    recall = np.where(is_used, matches / in_reference, 0).sum(axis=0) / is_used.sum(axis=0)
    return 100 * (1 + CHRF_BETA**2) * precision * recall / (CHRF_BETA**2 * precision + recall)


def _ter(sums: Sums) -> Any:
    """Edits per word of the reference. Against an empty reference, any edit makes it 100."""
    edits, reference_length = sums["0"], sums["1"]
    without_reference = np.where(edits > 0, 1.0, 0.0)
    return 100 * np.where(reference_length > 0, edits / reference_length, without_reference)


# The tables. `extensions.FORMULAS` gives each of these formulas its name.


def _formula(figure: Callable[[Sums], Any], **traits: Any) -> Formula:
    return Formula(partial(mean_over_tasks, figure), **traits)


RATE = _formula(_mean, share=True)
MEAN = _formula(_mean)
PERPLEXITY = _formula(
    _perplexity, lowest=1.0, relative=True, rounding=LOGPROB_ROUNDING, nats_count=_nats_count
)
BITS = _formula(_bits, relative=True, rounding=LOGPROB_ROUNDING, nats_count=_nats_count)
F1 = _formula(_f1, share=True, class_of=_true_class)
MCC = _formula(_mcc, class_of=_true_class)
BLEU = _formula(_bleu)
CHRF = _formula(_chrf)
TER = _formula(_ter)

AGGREGATIONS = {
    "mean": Aggregation(_mean_counts, _mean, "lm_eval_mean"),
    "pooled": Aggregation(_pooled_counts, _mean, "lm_eval_rate"),
    "brier_score": Aggregation(_brier_counts, _mean, "lm_eval_mean"),
    "perplexity": Aggregation(_likelihood_counts, _perplexity, "lm_eval_perplexity"),
    "weighted_perplexity": Aggregation(_likelihood_counts, _perplexity, "lm_eval_perplexity"),
    "bits_per_byte": Aggregation(_likelihood_counts, _bits, "lm_eval_bits"),
    "f1": Aggregation(_class_counts, _f1, "lm_eval_f1"),
    "matthews_corrcoef": Aggregation(_class_counts, _mcc, "lm_eval_mcc"),
    "bleu": Aggregation(partial(_sacrebleu_counts, "BLEU"), _bleu, "lm_eval_bleu"),
    "chrf": Aggregation(partial(_sacrebleu_counts, "CHRF"), _chrf, "lm_eval_chrf"),
    "chrf++": Aggregation(partial(_sacrebleu_counts, "CHRF", word_order=2), _chrf, "lm_eval_chrf"),
    "ter": Aggregation(partial(_sacrebleu_counts, "TER"), _ter, "lm_eval_ter"),
}
"""By lm-eval's names, except for `pooled`.

That is our name for a task's own function that takes a list of true and false from each document, and gives
the share that is true in all the lists together.
"""
CLASS_AGGREGATIONS = ("f1", "matthews_corrcoef")
LIKELIHOOD_AGGREGATIONS = ("perplexity", "weighted_perplexity", "bits_per_byte")
