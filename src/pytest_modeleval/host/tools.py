"""Offers the user's functions to the model as tools, and runs the calls that it makes.

A suite's `tools` are functions, and at most one class: the *world*. The world's public methods are tools
too. Each trial gets an instance of its own, whose `state` is scored at the end.

A tool's signature becomes a pydantic model. That gives the JSON schema which the model is shown, and checks
the arguments which it sends.
"""

import inspect
import json
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from functools import cache
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model

from pytest_modeleval.errors import Misuse, ModelError, brief, describe, nearest
from pytest_modeleval.host.jobs import Job
from pytest_modeleval.models import user_code
from pytest_modeleval.models.tool_calls import Call

FIELD_PREFIX = "argument_"
"""Goes before a parameter's name to name its field, since pydantic keeps some names for itself."""


@dataclass(frozen=True)
class Tool:
    function: Callable[..., Any]
    takes_world: bool
    """It is a method, and needs the world as `self`."""
    arguments: type[BaseModel]
    schema: dict[str, Any]
    """In the OpenAI format."""


@dataclass(frozen=True)
class Toolbox:
    """A suite's tools, which all of its items share."""

    world_class: type | None
    tools: dict[str, Tool]

    @property
    def schemas(self) -> tuple[dict[str, Any], ...]:
        return tuple(tool.schema for tool in self.tools.values())


def load_toolbox(job: Job) -> Toolbox:
    return _make_toolbox(tuple(user_code.load(name, job.folder) for name in job.tools))


@cache
def _make_toolbox(functions_and_classes: tuple[Any, ...]) -> Toolbox:
    worlds = list(filter(inspect.isclass, functions_and_classes))
    if len(worlds) > 1:
        raise Misuse(f"tools: {worlds[0].__name__} and {worlds[1].__name__} are both worlds. Offer one.")
    tools: dict[str, Tool] = {}
    for source in functions_and_classes:
        for name, function in _named_functions(source):
            if name in tools:
                raise Misuse(f"tools: two are named {name!r}. Rename one.")
            # Static methods and class methods take no instance.
            takes_world = source in worlds and inspect.isfunction(inspect.getattr_static(source, name))
            tools[name] = _make_tool(name, function, takes_world)
    return Toolbox(worlds[0] if worlds else None, tools)


def _named_functions(source: Any) -> Iterator[tuple[str, Callable[..., Any]]]:
    """A function with its name, or each public method of a class with its name."""
    if not inspect.isclass(source):
        # An object that can be called may have no name of its own.
        yield getattr(source, "__name__", type(source).__name__), source
        return
    methods = inspect.getmembers(source, inspect.isroutine)
    public = [(name, method) for name, method in methods if not name.startswith("_")]
    if not public:
        raise Misuse(f"tools: {source.__name__} has no public method. Its methods are the tools.")
    yield from public


def _make_tool(name: str, function: Callable[..., Any], takes_world: bool) -> Tool:
    try:
        parameters = list(inspect.signature(function, eval_str=True).parameters.values())
        arguments = _model_of_arguments(name, parameters[1:] if takes_world else parameters)
        json_schema = arguments.model_json_schema()
    except Exception as error:
        cause = describe(error).partition("\n")[0]
        raise Misuse(
            f"tools: {name} has no schema: {cause}. Give it named parameters of JSON types."
        ) from None
    # pydantic's titles only repeat the names.
    for part in (json_schema, *json_schema["properties"].values()):
        part.pop("title", None)
    declaration = {"name": name, "description": inspect.getdoc(function) or "", "parameters": json_schema}
    return Tool(function, takes_world, arguments, {"type": "function", "function": declaration})


def _model_of_arguments(name: str, parameters: list[inspect.Parameter]) -> type[BaseModel]:
    fields: dict[str, Any] = {}
    for parameter in parameters:
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise TypeError(f"`{parameter}` cannot be passed by name")
        annotation = Any if parameter.annotation is parameter.empty else parameter.annotation
        # To pydantic, a default of `...` means that the field is required.
        default = ... if parameter.default is parameter.empty else parameter.default
        fields[FIELD_PREFIX + parameter.name] = (annotation, Field(default, alias=parameter.name))
    return create_model(name, __config__=ConfigDict(extra="forbid", strict=True), **fields)


class ToolRunner:
    """Runs the tool calls of one trial of one item, in a world of its own."""

    def __init__(self, job: Job) -> None:
        toolbox = load_toolbox(job)
        self._tools = toolbox.tools
        self._world = None if toolbox.world_class is None else _make_world(toolbox.world_class, job)

    @property
    def state(self) -> Any:
        """A copy of the world's state, as JSON would hold it. None if there is no world."""
        if self._world is None:
            return None
        try:
            return json.loads(json.dumps(self._world.state, allow_nan=False))
        except (TypeError, ValueError) as error:
            raise ModelError(f"the world's state cannot be stored as JSON: {error}") from None

    def run(self, call: Call) -> str:
        """Run a call, and give the text that the model is told.

        The model is told of its own mistakes, among which a tool's `ValueError` counts. Any other exception
        means that the tool is broken, and raises `ModelError`.
        """
        tool = self._tools.get(call.name)
        if tool is None:
            return f"Error: there is no tool {brief(call.name)}. {nearest(call.name[:80], self._tools)}"
        try:
            fields = tool.arguments.model_validate_json(json.dumps(call.arguments))
        except ValidationError as error:
            return f"Error: bad arguments for {call.name}. {_list_problems(error)}"

        positional = [self._world] if tool.takes_world else []
        keywords = {name.removeprefix(FIELD_PREFIX): value for name, value in fields}
        try:
            result = user_code.resolve(tool.function(*positional, **keywords))
        except ValueError as error:
            return f"Error: {error}"
        except BaseException as error:
            raise ModelError(f"the tool {call.name} raised {user_code.explain(error)}") from None

        if isinstance(result, str):
            return result
        try:
            return json.dumps(result, ensure_ascii=False)
        except (TypeError, ValueError) as error:
            raise ModelError(f"the tool {call.name} returned neither text nor JSON: {error}") from None


def _make_world(world_class: type, job: Job) -> Any:
    try:
        world = world_class() if job.world is None else world_class(_copy_of_state(job.world))
        # A world with no `state` should fail now, and not after the model has run.
        world.state  # noqa: B018
    except Exception as error:
        raise Misuse(
            f"{job.key.suite}, item {job.key.id}: making {world_class.__name__} from "
            f"{brief(job.world)} raised {user_code.explain(error)}. "
            "A world takes the item's initial state, and keeps its state in `state`."
        ) from None
    return world


def _copy_of_state(cell: Any) -> Any:
    """A copy of the item's initial state, which in a CSV file is JSON text."""
    if isinstance(cell, str) and cell.lstrip().startswith(("{", "[")):
        return json.loads(cell)
    return deepcopy(cell)


def _list_problems(error: ValidationError) -> str:
    problems = []
    for problem in error.errors():
        place = ".".join(map(str, problem["loc"]))
        problems.append(f"{place}: {problem['msg']}")
    return "; ".join(problems)
