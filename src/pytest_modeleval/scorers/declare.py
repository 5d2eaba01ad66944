"""The `@scorer` decorator, and what a scorer can declare about itself."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, overload

from pytest_modeleval.errors import nearest
from pytest_modeleval.extensions import SCORERS
from pytest_modeleval.records import Item, Score

ScorerFunction = Callable[..., Score | bool | float | None]
F = TypeVar("F", bound=ScorerFunction)

Options = Mapping[str, Any]
"""A metric's options, by name."""

AsWritten = Annotated[Any, "as written"]
"""Annotates a parameter that gets its option exactly as the suite wrote it.

Other options are filled in from the row if they are templates, and fall back on the row's column.
"""


@dataclass(frozen=True)
class LogprobRequests:
    """The texts whose log-probabilities a scorer needs. It finds each sum in `reply.logprobs[text]`."""

    continuations: Callable[[Item, Options], Sequence[str]] | None = None
    """Gives an item's texts that are scored after its prompt. It raises ValueError to refuse the item."""
    continuation_kind: Callable[[Options], str] = lambda options: "likelihood"
    """Names the continuations in the run's record of what the model was asked (`SuiteRecord.asks`).

    The name "text" says that they are the item's choices themselves, so the prompt need not list those.
    """
    documents: Callable[[Item, Options], Sequence[str]] | None = None
    """As `continuations`, for texts of any length that are scored with no prompt and no chat template."""
    window: Callable[[Options], int | None] = lambda options: None
    """Gives the most tokens of a document that are scored at once. None leaves it to the backend."""
    per_token: bool = False
    """Also give each token's log-probability, in `reply.tokens[text]`.

    If the scorer names no texts, the model scores its own reply, and the baseline's if the scorer takes that.
    """
    top: int = 0
    """With `per_token`, how many of the likeliest tokens to give at each position."""


@dataclass(frozen=True)
class Display:
    """What the reports and the review page add for a scorer's metric. None of it changes a score."""

    spread: bool = False
    """Show the median and the 95th percentile beside the mean."""
    tallies: str | None = None
    """A heading in report.md, under which to count the comma-separated terms that true scores extracted."""
    shows_extracted: bool = False
    """List what the scorer extracted under its reason, wherever a reply is shown with its scores."""
    marked: bool = False
    """Let raters mark the words in a reply that the scorer ought to find."""
    rubric: str | None = None
    """Show raters this rubric, for a scorer that always asks the judge the same thing."""


@dataclass(frozen=True)
class Traits:
    """What a scorer declares about itself. Most scorers need none of it.

    Each field is a keyword of `@scorer`, except for the groups `logprobs` and `display`, whose own
    fields are the keywords: `@scorer(per_token=True)` sets `traits.logprobs.per_token`.
    """

    # How its scores become a metric and a gate.

    lower_is_better: bool | Literal["required"] | None = None
    """Which way is good, unless the suite says otherwise.

    None means that true is good, and that the suite must choose if the scores are numbers. With "required"
    the suite must always choose: a refusal is good on some prompts, and bad on others.
    """
    formula: str | None = None
    """The name of a `Formula` that makes the metric from the sums of `Score.counts`, in place of a mean."""
    bounds: Callable[[Options], tuple[float, float]] | None = None
    """Gives the lowest and the highest value of a scorer that gives numbers. Any other value is an error."""
    pairwise: bool = False
    """It says whether the reply is better than the `baseline`'s (1), as good (0) or worse (-1).

    Replies that read alike tie without a call, so the baseline is never held against itself. The metric is
    gated by the sign test alone: most pairs differ even between equal models, so a rule for a collapse would
    raise false alarms, and in a pool it would drown the other metrics.
    """
    allows: Mapping[str, float] | None = None
    """The default gate's `tolerance`, `relative_tolerance` or `advisory`."""
    blocks: bool = False
    """A single bad score fails the run, unless the suite has a gate of its own on the metric."""

    # Before the run.

    check_items: Callable[[Sequence[Options], set[str]], None] | None = None
    """Raises ValueError for a mistake that no single item shows.

    It gets each item's options, and the names of the suite's `tools`, which are known once a model is open.
    """

    # What it needs from the model.

    generates: bool = True
    """It needs a generated reply. A suite generates nothing unless one of its metrics does."""
    timed: bool = False
    """It needs `reply.seconds`, so its replies are never taken from the cache."""
    logprobs: LogprobRequests = LogprobRequests()
    example_answer: Callable[[Sequence[str]], str] | None = None
    """Writes a few-shot example's reply from a list of answers. By default the reply is the first of them."""

    # When its stored scores can be reused. See `fingerprint.py`.

    costly: bool = False
    """Reuse the baseline's stored scores while the metric's fingerprint is unchanged."""
    version: int = 1
    """Raise this when scores change for a reason that the fingerprint cannot see.

    The code of a built-in scorer is no part of its fingerprint, so there it is the only sign of a change.
    """
    prepare: Callable[[Options, Path], str] | None = None
    """Called before the run, with the metric's options and the suite's folder.

    It raises `Misuse` if something is missing. Otherwise it describes what else the scores depend on, such as
    a compiler's version or a file's hash, and that text joins the fingerprint.
    """

    # The rest.

    display: Display = Display()
    harness: Callable[[Options], Mapping[str, Any]] | None = None
    """For a scorer that hands its work to another harness, such as lm-eval.

    The model is then asked for `Item.calls`, where an item has them. That harness also decides what kind of
    metric this is, so the function gives fields of the `MetricRecord`, which override the traits above.
    """


_GROUPS = {"logprobs": LogprobRequests, "display": Display}


@overload
def scorer(function: F, /) -> F: ...
@overload
def scorer(**keywords: Any) -> Callable[[F], F]: ...
def scorer(function: F | None = None, /, **keywords: Any) -> F | Callable[[F], F]:
    """Make a function usable by name in suite files. `Traits` documents the keywords.

    The function's first parameter gets the reply's text, and a second positional one the item's answer.
    Parameters named `item`, `reply`, `baseline` (the baseline's reply) and `folder` (the suite's) get
    those. Any other gets the metric's option of that name, else the row's column, else its default.
    """
    traits = _traits_from(keywords)

    def declare(function: F) -> F:
        function.__dict__["modeleval_traits"] = traits
        return function

    if function is None:
        return declare
    return declare(function)


def _traits_from(keywords: Mapping[str, Any]) -> Traits:
    """Sort the keywords of `@scorer` into `Traits` and its groups."""
    known = {field.name for cls in (Traits, *_GROUPS.values()) for field in fields(cls)} - _GROUPS.keys()
    for keyword in keywords:
        if keyword not in known:
            raise TypeError(
                f"@scorer has no keyword {keyword!r}. {nearest(keyword, known)} "
                f"{__name__}.Traits documents each."
            )

    values = dict(keywords)
    for name, group in _GROUPS.items():
        given = [field.name for field in fields(group) if field.name in keywords]
        values[name] = group(**{keyword: values.pop(keyword) for keyword in given})
    return Traits(**values)


def traits_of(value: object) -> Traits | None:
    """What `@scorer` declared, if `value` is a scorer."""
    traits = getattr(value, "__dict__", {}).get("modeleval_traits")
    return traits if isinstance(traits, Traits) else None


def traits_named(name: str | None) -> Traits:
    """The traits of the built-in or installed scorer of this name. Any other name gets the defaults."""
    if name and name in SCORERS:
        return traits_of(SCORERS[name]) or Traits()
    return Traits()
