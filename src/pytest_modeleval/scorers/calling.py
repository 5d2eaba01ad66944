"""Calls a scorer with what its parameters ask for, and checks what it returns.

    @scorer
    def within(text, answer, *, reply, slack: float = 0): ...

Here `text` gets the reply's text, since it comes first. `reply` is one of the names in `SUPPLIED`, which the
run fills in. `answer` and `slack` are options, which `Scorer.arguments` looks up for each item.
"""

import inspect
import json
import math
from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from functools import cache
from inspect import Parameter
from typing import Any, Literal, get_type_hints

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from pytest_modeleval.errors import brief, describe
from pytest_modeleval.records import Item, Score, column_name
from pytest_modeleval.scorers.declare import AsWritten, ScorerFunction, Traits, traits_of
from pytest_modeleval.suites.rows import as_text

SUPPLIED = ("item", "reply", "baseline", "folder", "judge", "score_with")
"""The parameters that the run fills in. Every other one, after the first, is an option."""

MAX_EXPLANATION = 4000
"""The most characters of a score's `extracted` and `why` that are stored."""


class Scorer:
    """A scorer's function, with what its signature and its traits say about calling it."""

    def __init__(self, name: str, function: ScorerFunction) -> None:
        self.name = name
        self.function = function
        self.traits = traits_of(function) or Traits()
        self.built_in = function.__module__.startswith("pytest_modeleval.")

        _text, *others = inspect.signature(function).parameters.values()
        variadic = (Parameter.VAR_KEYWORD, Parameter.VAR_POSITIONAL)
        self.parameters = {other.name: other for other in others if other.kind not in variadic}
        """Those after the first, without `*args` and `**kwargs`."""
        self.takes_any_option = any(other.kind is Parameter.VAR_KEYWORD for other in others)
        self.options = [name for name in self.parameters if name not in SUPPLIED]
        self.as_written = {name for name in self.options if _annotations(function).get(name) == AsWritten}
        """The options that are never filled in from the row."""
        self._answer_parameter = _answer_parameter(others)

    def needs(self, name: str) -> bool:
        """Whether it has a parameter of this name with no default."""
        return name in self.parameters and self.parameters[name].default is Parameter.empty

    def arguments(self, item: Item, options: Mapping[str, Any]) -> dict[str, Any]:
        """The value of each option for one item: from the metric's `options`, or else from the item.

        Raises ValueError where one is missing or of the wrong type.
        """
        arguments = dict(options) if self.takes_any_option else {}
        for name in self.options:
            if name in options:
                arguments[name] = self._converted(name, options[name])
            elif name == self._answer_parameter and item.answer is not None:
                arguments[name] = item.answer
            elif name not in self.as_written and item.row.get(column_name(name)) not in (None, ""):
                arguments[name] = self._converted(name, item[name])
            elif self.needs(name):
                column = "answer" if name == self._answer_parameter else name
                raise ValueError(f"there is no {column}. Give the row that column, or set it in the suite")
        return arguments

    def with_defaults(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """`arguments`, and the default of each parameter that they leave out."""
        defaults = {
            name: parameter.default
            for name, parameter in self.parameters.items()
            if parameter.default is not Parameter.empty
        }
        return {**defaults, **arguments}

    def texts(
        self, kind: Literal["continuations", "documents"], item: Item, arguments: Mapping[str, Any]
    ) -> tuple[str, ...]:
        """The texts of one kind whose log-probabilities it needs for an item. Raises ValueError."""
        choose_texts = getattr(self.traits.logprobs, kind)
        if not choose_texts:
            return ()
        try:
            texts = choose_texts(deepcopy(item), deepcopy(self.with_defaults(arguments)))
        except ValueError as error:
            raise ValueError(str(error)) from None
        except Exception as error:
            raise ValueError(describe(error)) from None
        if not isinstance(texts, list | tuple) or not all(isinstance(text, str) and text for text in texts):
            raise ValueError(f"its {kind} are {brief(texts)}. Return a list of texts, none empty")
        return tuple(texts)

    def __call__(self, text: str, arguments: Mapping[str, Any], supplied: Mapping[str, Any]) -> Score:
        """Score `text`. Of the `supplied` values, the function gets those that it has a parameter for."""
        wanted = {name: value for name, value in supplied.items() if name in self.parameters}
        if not self.built_in:
            # A user's scorer gets copies. It scores the baseline's reply next, and the run stores the item,
            # so nothing that it changes may last.
            arguments = deepcopy(arguments)
            for name in wanted.keys() & {"item", "reply", "baseline"}:
                wanted[name] = deepcopy(wanted[name])
        return as_score(self.function(text, **arguments, **wanted))

    def _converted(self, name: str, value: Any) -> Any:
        """The value, in the type with which its parameter is annotated."""
        adapter = _adapter(self.function, name)
        if adapter is None:
            return value
        try:
            return adapter.validate_python(value)
        except ValidationError as invalid:
            # A spreadsheet can hold a list only as JSON text, and a JSON row may hold 42 where "42" is meant.
            with suppress(ValueError):
                reread = json.loads(value) if isinstance(value, str) else _numbers_as_text(value)
                return adapter.validate_python(reread)
            raise ValueError(f"{name} = {brief(value)}. {invalid.errors()[0]['msg']}") from None


def _answer_parameter(after_text: list[Parameter]) -> str:
    """The parameter that gets the item's answer: a required positional one after the text, else `answer`."""
    if after_text:
        second = after_text[0]
        is_positional = second.kind in (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
        if is_positional and second.default is Parameter.empty:
            return second.name
    return "answer"


def _numbers_as_text(value: Any) -> Any:
    if isinstance(value, list):
        return [_numbers_as_text(part) for part in value]
    return as_text(value) if isinstance(value, int | float) else value


def _annotations(function: ScorerFunction) -> dict[str, Any]:
    """Each parameter's annotation. There are none if any of them cannot be evaluated."""
    try:
        return get_type_hints(function, include_extras=True)
    except Exception:  # An annotation that is written as text may raise anything.
        return {}


@cache
def _adapter(function: ScorerFunction, name: str) -> TypeAdapter[Any] | None:
    """What converts values for one parameter. None if it has no annotation that pydantic can use."""
    try:
        return TypeAdapter(_annotations(function)[name])
    except (KeyError, NameError, TypeError, PydanticUserError):
        return None


def as_score(result: Any) -> Score:
    """What a scorer returned, or a test recorded, as a Score that can be stored."""
    if result is None:
        raise TypeError("it gave None. Give a Score; Score(None) means that the metric does not apply")
    score = result if isinstance(result, Score) else Score(result)

    value = _plain_number(score.value)
    out_of = _plain_number(score.out_of)
    if out_of is not None and value is not None and min(value, out_of) < 0:
        raise ValueError(f"it gave {value} out of {out_of}")
    if out_of == 0:
        # A ratio with nothing to count does not apply to this reply.
        value = out_of = None

    counts = score.counts
    if counts:
        counts = {str(name): _plain_number(count) for name, count in counts.items()}
    return replace(
        score,
        value=value,
        out_of=out_of,
        extracted=_shortened(score.extracted),
        why=_shortened(score.why),
        counts=counts,
    )


def _plain_number(value: Any) -> Any:
    """None, or a Boolean or finite number in Python's own types. Anything else raises TypeError."""
    if getattr(value, "shape", None) == ():
        value = value.item()  # A scalar of numpy or torch.
    if value is not None and not (isinstance(value, int | float) and math.isfinite(value)):
        raise TypeError(f"it gave {brief(value)}, which is neither true, false nor a finite number")
    return float(value) if isinstance(value, float) else value


def _shortened(explanation: object) -> str | None:
    if explanation is None:
        return None
    text = str(explanation)
    return text if len(text) <= MAX_EXPLANATION else text[:MAX_EXPLANATION] + "..."
