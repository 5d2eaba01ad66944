"""`json_schema`: whether the reply is JSON that a schema accepts. A schema may refer only to itself."""

import json
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from pytest_modeleval.errors import brief, excerpt
from pytest_modeleval.reasoning import without_reasoning
from pytest_modeleval.records import Score
from pytest_modeleval.scorers.declare import scorer
from pytest_modeleval.scorers.text.json_parsing import json_option, read_json

if TYPE_CHECKING:
    from jsonschema.protocols import Validator


@scorer(version=2)
def json_schema(text: str, answer: Any = None, *, schema: dict[str, Any] | str | None = None) -> Score:
    """The whole reply is JSON that `schema`, or else the answer, accepts. Of a list of schemas, any one."""
    validators = _validators(answer if schema is None else schema)
    given = without_reasoning(text).strip()
    try:
        value = read_json(given)
    except ValueError as error:
        return Score(False, excerpt(given), f"not JSON: {error}", unread=True)

    try:
        first_faults = [next(validator.iter_errors(value), None) for validator in validators]
    except (RecursionError, OverflowError):
        return Score(False, excerpt(given), "too deeply nested, or too large a number, to check")
    faults = [fault for fault in first_faults if fault is not None]
    if len(faults) < len(validators):
        return Score(True, excerpt(given), "fits the schema")
    return Score(False, excerpt(given), f"at {excerpt(faults[0].json_path)}: {excerpt(faults[0].message)}")


def _validators(schemas: Any) -> list["Validator"]:
    """One for each schema, which is a table or JSON text. A missing or broken schema raises ValueError."""
    if schemas is None or schemas == []:
        raise ValueError("there is no schema. Give the option or column `schema`; {} accepts any JSON.")
    if not isinstance(schemas, list):
        schemas = [schemas]
    # As text, a schema can be a key of the cache.
    return [_validator(json.dumps(json_option(schema, "schema"), default=str)) for schema in schemas]


@lru_cache(maxsize=256)
def _validator(source: str) -> "Validator":
    from jsonschema import Draft202012Validator, SchemaError
    from jsonschema.validators import validator_for
    from referencing import Registry

    schema = json.loads(source)
    try:
        if not isinstance(schema, dict) or not isinstance(schema.get("$schema", ""), str):
            raise SchemaError("it must be an object, and `$schema` text")
        validator_class = validator_for(schema, default=Draft202012Validator)
        validator_class.check_schema(schema)
        _check_references(schema)
        # Without a registry of its own, jsonschema downloads what a `$ref` names.
        validator: Validator = validator_class(schema, registry=Registry())
        # A schema that only refers to itself shows that on any value.
        validator.is_valid(None)
    except SchemaError as error:
        raise ValueError(f"{brief(source)} is not a JSON Schema: {error.message}. Correct it.") from None
    except RecursionError:
        raise ValueError(f"the schema {brief(source)} refers to itself without end. Correct it.") from None
    return validator


def _check_references(schema: dict[str, Any]) -> None:
    """Refuse a broken reference now. Validation would meet it only when some reply reached it."""
    from referencing import Registry, Resource
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    root = Resource.from_contents(schema, default_specification=DRAFT202012)
    unvisited = [(root, Registry[Any]().resolver_with_root(root))]
    while unvisited:
        resource, resolver = unvisited.pop()
        keywords = resource.contents if isinstance(resource.contents, dict) else {}
        targets = [keywords[key] for key in ("$ref", "$dynamicRef") if key in keywords]
        for target in targets:
            try:
                resolver.lookup(target)
            except Unresolvable:
                raise ValueError(
                    f"the schema refers to {brief(target)}, which is not inside it. "
                    "Nothing is fetched: put that schema under `$defs`."
                ) from None
        for inner in resource.subresources():
            unvisited.append((inner, resolver.in_subresource(inner)))
