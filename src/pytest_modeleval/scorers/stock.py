"""A toy world of stock, and the scorers that judge where actions leave a world."""

import json
from copy import deepcopy
from typing import Annotated, Any

from pydantic import Field, ValidationError

from pytest_modeleval.errors import brief, excerpt
from pytest_modeleval.reasoning import without_reasoning
from pytest_modeleval.records import Reply, Schema, Score, digest
from pytest_modeleval.scorers.declare import scorer
from pytest_modeleval.scorers.text.strict_json import json_option, read_json

ARGUMENTS = {"read": {"sku"}, "reserve": {"sku", "quantity"}, "release": {"sku", "quantity"}}

Amount = Annotated[int, Field(ge=0, strict=True)]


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
        held = self.read(sku)[source]
        if type(quantity) is not int or quantity < 1:
            raise ValueError(f"the quantity {brief(quantity)} is not a whole number above 0")
        if quantity > held:
            raise ValueError(f"{brief(sku)} has {held} {source}, not {brief(quantity)}")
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
    task = _task(workflow)
    stock = Stock(task["initial_state"])
    try:
        plan = read_json(without_reasoning(text).strip())
    except ValueError as error:
        return Score(False, None, f"not JSON: {error}", unread=True)
    if not isinstance(plan, dict) or set(plan) != {"actions"} or not isinstance(plan["actions"], list):
        return Score(False, None, 'expected {"actions": [...]} and nothing else', unread=True)
    if len(plan["actions"]) > task["max_steps"]:
        return Score(False, None, f"{len(plan['actions'])} actions, and the limit is {task['max_steps']}")
    for step, action in enumerate(plan["actions"], 1):
        try:
            _apply(stock, action)
        except ValueError as error:
            return Score(False, _shown(stock.state), f"action {step}: {error}")
    return _compare(stock.state, task["target_state"])


@scorer
def final_state(text: str, *, reply: Reply, target_state: Any) -> Score:
    """The tool calls left the item's world in `target_state`."""
    if target_state is None:
        raise ValueError("there is no `target_state`. Give it as a column or an option.")
    target = target_state if isinstance(reply.state, str) else _state_option(target_state)
    if reply.state is None:
        return Score(None, error="the reply holds no state: name a class with a `state` under `tools`")
    return _compare(reply.state, target)


def _state_option(value: Any) -> Any:
    is_json = isinstance(value, str) and value.lstrip().startswith(("{", "["))
    return json_option(value, "target_state") if is_json else value


def _task(source: dict[str, Any] | str) -> dict[str, Any]:
    try:
        task = _Task.model_validate(json_option(source, "workflow")).model_dump()
    except ValidationError as error:
        first = error.errors()[0]
        raise ValueError(
            f"`{'.'.join(map(str, ['workflow', *first['loc']]))}`: {first['msg']}. A workflow has "
            '`max_steps`, `initial_state` and `target_state`. A state is {"nut": {"free": 5, "reserved": 0}}.'
        ) from None
    before, after = (
        {sku: sum(units.values()) for sku, units in task[state].items()}
        for state in ("initial_state", "target_state")
    )
    if before != after:
        raise ValueError(
            f"no actions can turn the totals {brief(before)} into {brief(after)}. "
            "Give `target_state` the products and totals of `initial_state`."
        )
    return task


def _apply(stock: Stock, action: Any) -> None:
    tool = action.get("tool") if isinstance(action, dict) else None
    if not isinstance(tool, str) or tool not in ARGUMENTS:
        raise ValueError(f"its `tool` is not one of {', '.join(ARGUMENTS)}")
    arguments = {name: value for name, value in action.items() if name != "tool"}
    if set(arguments) != ARGUMENTS[tool]:
        raise ValueError(f"{tool} takes {sorted(ARGUMENTS[tool])}, not {brief(sorted(arguments))}")
    getattr(stock, tool)(**arguments)


def _compare(state: Any, target: Any) -> Score:
    right = _canonical(state) == _canonical(target)
    return Score(right, _shown(state), "reached the target" if right else f"expected {_shown(target)}")


def _canonical(state: Any) -> str:
    """As JSON compares: 2.0 is 2 and a tuple is a list, but true is not 1."""

    def number(text: str) -> float:
        return int(value) if (value := float(text)).is_integer() else value

    return digest(json.loads(json.dumps(state, default=str), parse_float=number))


def _shown(state: Any) -> str:
    return excerpt(json.dumps(state, ensure_ascii=False, default=str))
