"""A toy world of products in stock, and the scorers that check where a model's actions leave a world.

`workflow` applies a plan that the reply writes out as JSON. `final_state` looks at a world on which the model
has already acted through tool calls, be that `Stock` or a class of the user's.
"""

import json
from copy import deepcopy
from typing import Annotated, Any

from pydantic import Field, ValidationError

from pytest_modeleval.errors import brief, excerpt
from pytest_modeleval.reasoning import without_reasoning
from pytest_modeleval.records import Reply, Schema, Score
from pytest_modeleval.scorers.declare import scorer
from pytest_modeleval.scorers.text.json_parsing import canonical_json, json_option, read_json

_TOOL_ARGUMENTS = {"read": {"sku"}, "reserve": {"sku", "quantity"}, "release": {"sku", "quantity"}}

Amount = Annotated[int, Field(ge=0, strict=True)]


# Its public methods are offered to the model as tools, so their docstrings are a part of the prompt.
class Stock:
    """Units of each product, free or reserved. A bad call raises ValueError and changes nothing."""

    def __init__(self, state: dict[str, dict[str, int]]) -> None:
        self.state = deepcopy(state)

    def read(self, sku: str) -> dict[str, int]:
        """Tell how many units of a product are free and how many are reserved."""
        if not isinstance(sku, str) or sku not in self.state:
            raise ValueError(f"there is no product {brief(sku)}")
        return dict(self.state[sku])

    def reserve(self, sku: str, quantity: int) -> dict[str, int]:
        """Reserve free units of a product."""
        return self._move(sku, quantity, "free", "reserved")

    def release(self, sku: str, quantity: int) -> dict[str, int]:
        """Make reserved units of a product free again."""
        return self._move(sku, quantity, "reserved", "free")

    def _move(self, sku: str, quantity: int, source: str, target: str) -> dict[str, int]:
        available = self.read(sku)[source]
        if type(quantity) is not int or quantity < 1:
            raise ValueError(f"the quantity {brief(quantity)} is not a whole number above 0")
        if quantity > available:
            raise ValueError(f"{brief(sku)} has {available} {source}, not {brief(quantity)}")
        self.state[sku][source] -= quantity
        self.state[sku][target] += quantity
        return self.read(sku)


class _Units(Schema):
    free: Amount
    reserved: Amount


class _Task(Schema):
    initial_state: dict[str, _Units]
    target_state: dict[str, _Units]
    max_steps: Amount


@scorer(version=2)
def workflow(text: str, *, workflow: dict[str, Any] | str) -> Score:
    """The reply's `actions` take a stock from `initial_state` to `target_state` within `max_steps`."""
    task = _checked_task(workflow)
    try:
        plan = read_json(without_reasoning(text).strip())
    except ValueError as error:
        return Score(False, None, f"not JSON: {error}", unread=True)
    if not isinstance(plan, dict) or set(plan) != {"actions"} or not isinstance(plan["actions"], list):
        return Score(False, None, 'expected {"actions": [...]} and nothing else', unread=True)
    actions = plan["actions"]
    if len(actions) > task["max_steps"]:
        return Score(False, None, f"{len(actions)} actions, and the limit is {task['max_steps']}")

    stock = Stock(task["initial_state"])
    for step, action in enumerate(actions, 1):
        try:
            _apply(stock, action)
        except ValueError as error:
            return Score(False, _quoted(stock.state), f"action {step}: {error}")
    return _compare(stock.state, task["target_state"])


@scorer
def final_state(text: str, *, reply: Reply, target_state: Any) -> Score:
    """The tool calls left the item's world in `target_state`."""
    if target_state is None:
        raise ValueError("there is no `target_state`. Give it as a column or an option.")
    # A spreadsheet's cell holds the target as JSON text. Where the state itself is text, that is compared.
    looks_like_json = isinstance(target_state, str) and target_state.lstrip().startswith(("{", "["))
    if looks_like_json and not isinstance(reply.state, str):
        target_state = json_option(target_state, "target_state")
    if reply.state is None:
        return Score(None, error="the reply holds no state: name a class with a `state` under `tools`")
    return _compare(reply.state, target_state)


def _checked_task(workflow: dict[str, Any] | str) -> dict[str, Any]:
    """The fields of a `_Task`. One that is malformed or impossible raises ValueError."""
    try:
        task = _Task.model_validate(json_option(workflow, "workflow")).model_dump()
    except ValidationError as invalid:
        problem = invalid.errors()[0]
        place = ".".join(["workflow", *map(str, problem["loc"])])
        raise ValueError(
            f"`{place}`: {problem['msg']}. A workflow has `max_steps`, `initial_state` and `target_state`. "
            'A state is {"nut": {"free": 5, "reserved": 0}}.'
        ) from None
    before, after = _totals(task["initial_state"]), _totals(task["target_state"])
    if before != after:
        raise ValueError(
            f"no actions can turn the totals {brief(before)} into {brief(after)}. "
            "Give `target_state` the products and totals of `initial_state`."
        )
    return task


def _totals(state: dict[str, dict[str, int]]) -> dict[str, int]:
    return {sku: sum(units.values()) for sku, units in state.items()}


def _apply(stock: Stock, action: Any) -> None:
    """Carry out one action of a plan, such as `{"tool": "read", "sku": "nut"}`. Raises ValueError."""
    tool = action.get("tool") if isinstance(action, dict) else None
    if not isinstance(tool, str) or tool not in _TOOL_ARGUMENTS:
        raise ValueError(f"its `tool` is not one of {', '.join(_TOOL_ARGUMENTS)}")
    arguments = {name: value for name, value in action.items() if name != "tool"}
    if set(arguments) != _TOOL_ARGUMENTS[tool]:
        raise ValueError(f"{tool} takes {sorted(_TOOL_ARGUMENTS[tool])}, not {brief(sorted(arguments))}")
    getattr(stock, tool)(**arguments)


def _compare(state: Any, target: Any) -> Score:
    if canonical_json(state) == canonical_json(target):
        return Score(True, _quoted(state), "reached the target")
    return Score(False, _quoted(state), f"expected {_quoted(target)}")


def _quoted(state: Any) -> str:
    return excerpt(json.dumps(state, ensure_ascii=False, default=str))
