"""Strict JSON, and JSON Schemas that reach nothing outside themselves."""

import json
import math
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from pytest_modeleval.errors import brief

if TYPE_CHECKING:
    from jsonschema.protocols import Validator


def read_json(text: str) -> Any:
    """JSON that every reader takes the same way: no NaN, no infinity, no repeated key. Else ValueError."""
    try:
        return json.loads(text, parse_constant=_finite, parse_float=_finite, object_pairs_hook=_object)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def json_option(value: Any, name: str) -> Any:
    """An option given as a table, or as JSON text, which is all that a CSV cell can hold."""
    try:
        return read_json(value) if isinstance(value, str) else value
    except ValueError as error:
        raise ValueError(
            f"`{name}` {brief(value)} is not JSON: {error}. Give a table or JSON text."
        ) from None


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{brief(text)} is not a finite number")
    return number


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(table := dict(pairs)) < len(pairs):
        raise ValueError("an object repeats a key")
    return table


def validator(schema: Any) -> "Validator":
    """The validator of a schema given as a table or as JSON text. One that is broken raises ValueError."""
    return _validator(json.dumps(json_option(schema, "schema"), default=str))


@lru_cache(maxsize=256)
def _validator(source: str) -> "Validator":
    from jsonschema import Draft202012Validator, SchemaError
    from jsonschema.validators import validator_for
    from referencing import Registry

    schema = json.loads(source)
    try:
        if not isinstance(schema, dict) or not isinstance(schema.get("$schema", ""), str):
            raise SchemaError("it must be an object, and `$schema` text")
        kind = validator_for(schema, default=Draft202012Validator)
        kind.check_schema(schema)
        _check_references(schema)
        # Without a registry of its own, jsonschema downloads what a `$ref` names.
        made: Validator = kind(schema, registry=Registry())
        made.is_valid(None)
    except SchemaError as error:
        raise ValueError(f"{brief(source)} is not a JSON Schema: {error.message}. Correct it.") from None
    except RecursionError:
        raise ValueError(f"the schema {brief(source)} refers to itself without end. Correct it.") from None
    return made


def _check_references(schema: dict[str, Any]) -> None:
    """Validation follows only the references that a reply reaches; a broken one must not wait for that."""
    from referencing import Registry, Resource
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    root = Resource.from_contents(schema, default_specification=DRAFT202012)
    waiting = [(root, Registry[Any]().resolver_with_root(root))]
    while waiting:
        resource, resolver = waiting.pop()
        keywords = resource.contents if isinstance(resource.contents, dict) else {}
        for target in (keywords[key] for key in ("$ref", "$dynamicRef") if key in keywords):
            try:
                resolver.lookup(target)
            except Unresolvable:
                raise ValueError(
                    f"the schema refers to {brief(target)}, which is not inside it. "
                    "Nothing is fetched: put that schema under `$defs`."
                ) from None
        waiting += [(inner, resolver.in_subresource(inner)) for inner in resource.subresources()]
