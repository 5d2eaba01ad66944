"""Fills in a suite's Jinja templates from a row.

Each column is a variable, and `row` is the whole row. Suites are shared, so templates run in Jinja's sandbox.
An unknown name or a null value is an error, where plain Jinja would put nothing or "None" in the prompt.
"""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from jinja2 import StrictUndefined, TemplateError, TemplateSyntaxError, Undefined, meta, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment

from pytest_modeleval.errors import Misuse, brief, describe, nearest
from pytest_modeleval.records import Row, column_name

_ONE_EXPRESSION = re.compile(
    r"""
    \{\{ (?![-+])         # the opening braces, without a sign that controls whitespace
    ( (?: (?!\}\}) . )* ) # the expression: anything up to the first closing braces
    (?<!-) \}\}           # those, again without a sign
    """,
    re.DOTALL | re.VERBOSE,
)


def _refuse_null(value: Any) -> Any:
    if value is None:
        raise ValueError("a value in it is null in this row")
    return value


_JINJA = ImmutableSandboxedEnvironment(
    undefined=StrictUndefined, keep_trailing_newline=True, finalize=_refuse_null
)
_JINJA.filters["from_json"] = json.loads


class _Compiled(NamedTuple):
    variables: frozenset[str]
    fill: Callable[[dict[str, Any]], Any]


def is_template(value: Any) -> bool:
    """Whether a text, or any text inside a list or table, has a Jinja tag."""
    if isinstance(value, str):
        return "{{" in value or "{%" in value
    if isinstance(value, Mapping):
        return any(is_template(part) for part in value.values())
    if isinstance(value, list):
        return any(is_template(part) for part in value)
    return False


def uses(template: Any, name: str) -> bool:
    """Whether a tag of the template, or of any template inside a list or table, mentions `name`."""
    # {{ or {%, and then the name as a whole word before any closing brace.
    inside_a_tag = r"\{[{%][^}]*" + rf"\b{name}\b"
    return re.search(inside_a_tag, json.dumps(template), re.IGNORECASE) is not None


def columns_in(template: Any) -> set[str]:
    """The columns that a template, or any inside a list or table, may read."""
    if isinstance(template, Mapping):
        template = list(template.values())
    if isinstance(template, list):
        return {column for part in template for column in columns_in(part)}
    if not is_template(template):
        return set()
    try:
        tree = _JINJA.parse(template)
        names = meta.find_undeclared_variables(tree)
    except TemplateSyntaxError:
        # `render` refuses it, unless it is an option that its scorer takes as written.
        return set()
    if "row" in names:
        # As in row.answer, row["answer"] and row.get("answer").
        names |= {node.attr for node in tree.find_all(nodes.Getattr)}
        names |= {str(node.value) for node in tree.find_all(nodes.Const)}
    return set(map(column_name, names))


def render(template: Any, row: Row, place: str) -> Any:
    """Fill in a template, or each one in a list or table. Any other value is returned as it is.

    A template that is one expression gives that expression's value, which may be a list. Any other gives
    text. `place` is the row's, for messages.
    """
    if isinstance(template, list):
        return [render(part, row, place) for part in template]
    if isinstance(template, Mapping):
        return {key: render(part, row, place) for key, part in template.items()}
    if not is_template(template):
        return template

    variables: frozenset[str] = frozenset()
    try:
        variables, fill = _compile(template)
        columns = {name: row[name] for name in variables if column_name(name) in row}
        value = fill({"row": row} | columns)
        if isinstance(value, Undefined):
            str(value)  # This raises Jinja's own error, which says what is undefined.
        if isinstance(value, Iterator | tuple):
            # Filters such as `map` are lazy, and may fail only now.
            return list(value)
        return value
    except Exception as error:
        cause = error.message if isinstance(error, TemplateError) else describe(error)
        advice = _advice(variables, row)
        raise Misuse(f"{place}: the template {brief(template)} failed: {cause}. {advice}") from None


@lru_cache(maxsize=1024)
def _compile(source: str) -> _Compiled:
    variables = frozenset(meta.find_undeclared_variables(_JINJA.parse(source)))
    if expression := _ONE_EXPRESSION.fullmatch(source):
        return _Compiled(variables, _JINJA.compile_expression(expression[1], undefined_to_none=False))
    return _Compiled(variables, _JINJA.from_string(source).render)


def _advice(variables: frozenset[str], row: Row) -> str:
    for name in sorted(variables):
        if name != "row" and column_name(name) not in row:
            return f"The row has no column {name!r}. {nearest(name, row)}"
    return "Correct it, or the row."
