"""Calls a scorer with what its parameters ask for."""

import inspect
import json
import math
from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from functools import cache
from typing import Any, get_type_hints

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from pytest_modeleval.errors import brief, describe
from pytest_modeleval.records import Item, Score, column_name
from pytest_modeleval.scorers.declare import ScorerFunction, Traits, traits_of
from pytest_modeleval.suites.rows import as_text

GIVEN = ("item", "reply", "baseline", "folder", "judge", "score_with")
MAX_EXPLANATION = 4000


class Scorer:
    """A scorer's function, with what its signature and its traits say."""

    def __init__(self, name: str, function: ScorerFunction) -> None:
        self.name, self.function = name, function
        self.traits = traits_of(function) or Traits()
        self.built_in = function.__module__.startswith("pytest_modeleval.")
        _, *others = inspect.signature(function).parameters.values()
        self.takes_any_option = any(p.kind is p.VAR_KEYWORD for p in others)
        self.parameters = {p.name: p for p in others if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
        second = others[0] if others else None
        if second and second.kind <= second.POSITIONAL_OR_KEYWORD and second.default is second.empty:
            self._answer = second.name
        else:
            self._answer = "answer"

    @property
    def options(self) -> list[str]:
        return [name for name in self.parameters if name not in GIVEN]

    def needs(self, name: str) -> bool:
        return name in self.parameters and self.parameters[name].default is inspect.Parameter.empty

    def arguments(self, item: Item, options: Mapping[str, Any]) -> dict[str, Any]:
        """Its options for one item. Raises ValueError where one is missing or of the wrong kind."""
        found = dict(options) if self.takes_any_option else {}
        for name in self.options:
            if name in options:
                found[name] = self._converted(name, options[name])
            elif name == self._answer and item.answer is not None:
                found[name] = item.answer
            elif name not in self.traits.as_written and item.row.get(column_name(name)) not in (None, ""):
                found[name] = self._converted(name, item[name])
            elif self.needs(name):
                key = "answer" if name == self._answer else name
                raise ValueError(f"there is no {key}. Give the row that column, or set it in the suite")
        return found

    def with_defaults(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        defaults = {name: p.default for name, p in self.parameters.items() if p.default is not p.empty}
        return {**defaults, **arguments}

    def texts(self, trait: str, item: Item, arguments: Mapping[str, Any]) -> tuple[str, ...]:
        """Its `continuations` or its `documents` for one item. Raises ValueError."""
        if not (choose := getattr(self.traits, trait)):
            return ()
        try:
            texts = choose(deepcopy(item), deepcopy(self.with_defaults(arguments)))
        except Exception as error:
            raise ValueError(str(error) if isinstance(error, ValueError) else describe(error)) from None
        if not isinstance(texts, list | tuple) or not all(isinstance(text, str) and text for text in texts):
            raise ValueError(f"its {trait} are {brief(texts)}. Return a list of texts, none empty")
        return tuple(texts)

    def __call__(self, text: str, arguments: Mapping[str, Any], given: Mapping[str, Any]) -> Score:
        wanted = {name: value for name, value in given.items() if name in self.parameters}
        if not self.built_in:
            # It scores the baseline's reply next, and the run stores the item: neither may see a change.
            arguments = deepcopy(arguments)
            wanted |= {name: deepcopy(wanted[name]) for name in wanted.keys() & {"item", "reply", "baseline"}}
        return as_score(self.function(text, **arguments, **wanted))

    def _converted(self, name: str, value: Any) -> Any:
        """The value as the parameter's annotation wants it: a spreadsheet holds only text."""
        adapter = _adapter(self.function, name)
        if adapter is None:
            return value
        try:
            return adapter.validate_python(value)
        except ValidationError as invalid:
            with suppress(ValueError):
                return adapter.validate_python(
                    json.loads(value) if isinstance(value, str) else _as_texts(value)
                )
            raise ValueError(f"{name} = {brief(value)}. {invalid.errors()[0]['msg']}") from None


def _as_texts(value: Any) -> Any:
    if isinstance(value, list):
        return [_as_texts(part) for part in value]
    return as_text(value) if isinstance(value, int | float) else value


@cache
def _adapter(function: ScorerFunction, name: str) -> TypeAdapter[Any] | None:
    try:
        return TypeAdapter(get_type_hints(function, include_extras=True)[name])
    except (KeyError, NameError, TypeError, PydanticUserError):
        return None


def as_score(result: Any) -> Score:
    """What a scorer returned, or a test recorded, as a Score that can be stored."""
    score = result if isinstance(result, Score) else Score(result)
    if result is None:
        raise TypeError("it gave None. Give a Score; Score(None) means that the metric does not apply")
    value, out_of = _number(score.value), _number(score.out_of)
    if out_of is not None and value is not None and min(value, out_of) < 0:
        raise ValueError(f"it gave {value} out of {out_of}")
    return replace(
        score,
        value=None if out_of == 0 else value,
        out_of=out_of or None,
        extracted=_short(score.extracted),
        why=_short(score.why),
        counts=score.counts and {str(name): _number(count) for name, count in score.counts.items()},
    )


def _number(value: Any) -> Any:
    value = value.item() if getattr(value, "shape", None) == () else value
    if value is not None and not (isinstance(value, int | float) and math.isfinite(value)):
        raise TypeError(f"it gave {brief(value)}, which is neither true, false nor a finite number")
    return float(value) if isinstance(value, float) else value


def _short(text: object) -> str | None:
    whole = None if text is None else str(text)
    return whole if whole is None or len(whole) <= MAX_EXPLANATION else whole[:MAX_EXPLANATION] + "..."
