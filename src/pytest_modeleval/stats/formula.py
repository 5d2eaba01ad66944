"""A metric that is a function of counts summed over items, such as perplexity or macro-F1."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

TALLY = "#"
"""Starts the name of a count that is only summed for `beside` and `table`, and never resampled."""
LOGPROB_ROUNDING = 1e-4
"""Batching alone moves a number that is made from log-probabilities by less than this share of it."""


@dataclass(frozen=True)
class Formula:
    value: Callable[[Mapping[str, Any]], Any]
    """Of each count's sum. The sums are numpy arrays, with an entry for each resample, and may be zero."""
    label: str = ""
    """What it is, for where it stands in for another."""
    share: bool = False
    """It lies from 0 to 1, and is shown in percent."""
    relative: bool = False
    """Its change is shown in percent of the baseline's value."""
    beside: Callable[[Mapping[str, float]], Mapping[str, float]] = field(default=lambda sums: {})
    """Further figures to show, by name. A name that ends in % is a share."""
    table: Callable[[Mapping[str, float]], Mapping[str, list[list[str]]]] = field(default=lambda sums: {})
    """Tables for the reports, by title, headings first."""
    rounding: float = 0.0
    """A reply whose value moved by less than this share of it has not changed."""
    needs_equal: str | None = None
    otherwise: "Formula | None" = None
    """What is compared instead where the count `needs_equal` differs between the runs for some reply."""
    class_of: Callable[[Mapping[str, float]], str] | None = None
    """For a metric of classes: the true class of a reply, from its counts. Losing one class then fails."""
    nats_count: Callable[[Mapping[str, float]], str] | None = None
    """For a perplexity: which of a reply's counts is its text's negative log-probability.

    A long text can then be cut into stretches, and a few texts that are all worse fail.
    """
