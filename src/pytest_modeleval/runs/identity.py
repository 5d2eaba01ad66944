"""What makes two items the same item, and two judges the same judge.

An id cannot tell: rows are renumbered, renamed and copied between suites. An item is known by its `wording`.
Labels are stored under a hash of that, so it can never gain a part. Where more must be alike, the further
parts are added to it here.
"""

from typing import Any, NamedTuple

from pytest_modeleval.records import Identity, Item, Prompt, digest
from pytest_modeleval.runs.schema import SuiteRecord


class Wording(NamedTuple):
    """An item's question, as a person would read it."""

    system: str | None
    prompt: Prompt
    turns: list[str] | None
    choices: list[str] | None


def wording(item: Item) -> Wording:
    return Wording(item.system, item.prompt, item.turns, item.choices)


def model_input(item: Item, suite: SuiteRecord) -> dict[str, Any]:
    """The wording, and all else of an item that can change a reply, under the names that messages use."""
    words = wording(item)
    return {
        "prompt": words.prompt,
        "system prompt": words.system,
        "turns": words.turns,
        "goal": item.goal,
        "text": None if words.prompt else item.row.get("text"),
        "choices": words.choices,
        "initial_state": item.row.get("initial_state") if suite.tools else None,
        "decoding": item.decoding,
        "calls": item.calls,
    }


def substance(item: Item, *, with_key: bool = True) -> list[Any]:
    """What an item shares with its *copies*: they ask the same, and have the same key.

    How a copy is decoded makes it no less a copy.
    """
    parts = [*wording(item), item.row.get("initial_state"), item.answer if with_key else None]
    if not item.prompt:
        parts += [item.row.get("text"), item.calls]
    if item.goal:
        parts.append(item.goal)
    return parts


def keys_of(item: Item) -> list[str]:
    """Every accepted answer. There may be none."""
    return [item.answer] if isinstance(item.answer, str) else list(item.answer or ())


def unit_of(item: Item) -> int:
    """A number for the item's unit. Replies are independent of each other only where this differs.

    A unit is a cluster, in whichever suites its items lie. An item with no cluster forms a unit with its
    copies.
    """
    unit = substance(item) if item.cluster is None else item.cluster
    # 15 hexadecimal digits fit in numpy's int64.
    return int(digest(unit)[:15], 16)


class JudgeIdentity(NamedTuple):
    """Which model a judge is. Moving its folder, or running it on another machine, changes none of this."""

    weights: str
    """A checkpoint's hash. An endpoint or a function has only its name."""
    revision: str | None
    quantization: str | None
    tokenizer: str | None
    """A digest of its vocabulary and its chat template's output."""


def judge_identity(model: Identity) -> JudgeIdentity:
    tokenizer = model.tokenizer.probe if model.tokenizer else None
    return JudgeIdentity(model.hash or model.name, model.revision, model.quantization, tokenizer)
