"""How to declare a metric that is no mean of its replies' scores, such as perplexity or macro-F1.

The scorer gives each reply some named counts, in `Score.counts`. Each count is summed over the replies, and a
`Formula` turns the sums into the metric. With the counts `nats` and `tokens`, perplexity is:

    Formula(lambda sums: math.e ** (sums["nats"] / sums["tokens"]), relative=True)

Intervals and tests need nothing more, since they call the formula on the sums of other sets of replies.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

TALLY = "#"
"""Starts the name of a count that `Formula.value` does not read. It is summed, and never resampled."""
LOGPROB_ROUNDING = 1e-4
"""Batching alone moves a number that is made from log-probabilities by less than this share of it."""


@dataclass(frozen=True)
class Formula:
    """A metric as a function of summed counts, and how it is shown and compared. Only `value` is needed."""

    value: Callable[[Mapping[str, Any]], Any]
    """The metric, from the sums by name.

    It must work on numpy arrays, as each sum may have an entry for each resample. A sum may be zero.
    """
    label: str = ""
    """The metric's name in words, which reports give when it is used as another formula's `otherwise`."""
    share: bool = False
    """The metric lies from 0 to 1, and is shown in percent."""
    lowest: float = 0.0
    """The interval of a value that is at least this does not reach below it. No perplexity is under 1."""
    relative: bool = False
    """Its change is shown in percent of the baseline's value."""
    beside: Callable[[Mapping[str, float]], Mapping[str, float]] = field(default=lambda sums: {})
    """Gives further figures to show, by name, from the sums. A name that ends in % marks a share."""
    table: Callable[[Mapping[str, float]], Mapping[str, list[list[str]]]] = field(default=lambda sums: {})
    """Gives tables for the reports, by title, from the sums. A table's first row is its headings."""
    understated: Callable[[Mapping[str, float]], float] | None = None
    """For a metric that may be only a lower bound: gives how much higher it could be, from the sums.

    A gate passes only if it has that much to spare.
    """
    rounding: float = 0.0
    """A reply whose value moved by less than this share of it has not changed."""
    needs_equal: str | None = None
    """A count that each reply must have the same in both runs, for their values to be comparable.

    Perplexity is per token, so it cannot compare models that cut a text into different numbers of tokens.
    """
    otherwise: "Formula | None" = None
    """The formula that is compared instead, if the count `needs_equal` differs for some reply."""
    class_of: Callable[[Mapping[str, float]], str] | None = None
    """For a classification metric: gives a reply's true class, from its counts.

    The gate can then fail a model that loses one whole class, even a rare one.
    """
    nats_count: Callable[[Mapping[str, float]], str] | None = None
    """For a perplexity: gives the name of the count that holds a text's negative log-probability.

    A long text can then be cut into stretches that are tested as units, so a few texts are enough to fail.
    """
