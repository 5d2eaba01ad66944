"""Sandboxed Jinja over a row."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any

from jinja2 import StrictUndefined, TemplateError, Undefined, meta
from jinja2.sandbox import ImmutableSandboxedEnvironment

from pytest_modeleval.errors import Misuse, brief, describe, nearest
from pytest_modeleval.records import Row, column_name

_ONE_EXPRESSION = re.compile(r"\{\{(?![-+])((?:(?!\}\}).)*)(?<!-)\}\}", re.DOTALL)


def _present(value: Any) -> Any:
    if value is None:
        raise ValueError("a value in it is null in this row")
    return value


_JINJA = ImmutableSandboxedEnvironment(
    undefined=StrictUndefined, keep_trailing_newline=True, finalize=_present
)
_JINJA.filters["from_json"] = json.loads


@lru_cache(maxsize=1024)
def _compile(source: str) -> tuple[frozenset[str], Callable[..., Any]]:
    names = frozenset(meta.find_undeclared_variables(_JINJA.parse(source)))
    if alone := _ONE_EXPRESSION.fullmatch(source):
        return names, _JINJA.compile_expression(alone[1], undefined_to_none=False)
    return names, _JINJA.from_string(source).render


def is_template(value: Any) -> bool:
    if isinstance(value, str):
        return "{{" in value or "{%" in value
    parts = value.values() if isinstance(value, Mapping) else value if isinstance(value, list) else ()
    return any(map(is_template, parts))


def uses(template: Any, name: str) -> bool:
    """Whether the template's tags mention `name`."""
    return re.search(rf"\{{[{{%][^}}]*\b{name}\b", json.dumps(template), re.IGNORECASE) is not None


def render(template: Any, row: Row, place: str) -> Any:
    """Fill in a template, or each one in a list or table.

    A template that is one expression gives that expression's value, which may be a list.
    """
    if isinstance(template, list):
        return [render(part, row, place) for part in template]
    if isinstance(template, Mapping):
        return {key: render(part, row, place) for key, part in template.items()}
    if not is_template(template):
        return template
    names: frozenset[str] = frozenset()
    try:
        names, fill = _compile(template)
        value = fill({"row": row} | {name: row[name] for name in names if column_name(name) in row})
        if isinstance(value, Undefined):
            str(value)
        return list(value) if isinstance(value, Iterator | tuple) else value
    except Exception as error:
        unknown = sorted(name for name in names if column_name(name) not in row and name != "row")
        cause = error.message if isinstance(error, TemplateError) else describe(error)
        advice = f"The row has no column {unknown[0]!r}. {nearest(unknown[0], row)}" if unknown else ""
        raise Misuse(
            f"{place}: the template {brief(template)} failed: {cause}. {advice or 'Correct it, or the row.'}"
        ) from None
