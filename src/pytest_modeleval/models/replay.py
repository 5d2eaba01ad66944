"""Replies that were made elsewhere, from a file of `{id, output}` rows."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pytest_modeleval.errors import Misuse, brief, nearest
from pytest_modeleval.files import shown
from pytest_modeleval.models.api_rows import unwrapped
from pytest_modeleval.records import MAX_REPLY_CHARACTERS, Item, Key, Reply, Row, from_cell
from pytest_modeleval.suites.messages import as_messages
from pytest_modeleval.suites.rows import as_text
from pytest_modeleval.suites.tables import read_rows

OUTPUTS = (
    *("completion", "response", "reply", "prediction", "generation", "generated_text"),
    *("model_output", "model_outputs", "model_response", "model_answer"),
)
"""Other names for `output`."""
IDS = ("id", "custom_id", "task_id", "question_id")
PROMPTS = ("prompt", "messages", "input", "question", "instruction")
NO_CALLS = re.compile(r"[0-9.]*|true|false|none|null|nan|n/?a|-", re.IGNORECASE)
CUT_OFF = ("length", "max_tokens", "max_output_tokens")


def read_replies(path: Path, suites: Mapping[str, Sequence[Item]]) -> dict[Key, Reply]:
    """The file's replies to the items of `suites`. Rows for other items are passed over."""
    rows = [(place, row) for place, found, _ in read_rows(path) for row in unwrapped(place, found)]
    output = _output_column(shown(path), {name for _, row in rows for name in row})
    finder = _Finder(rows, [item for items in suites.values() for item in items])
    first_trial = 0 if any(_trial(place, row) == 0 for place, row in rows) else 1
    replies: dict[Key, Reply] = {}
    places: dict[Key, str] = {}
    for place, row in rows:
        trial = _trial(place, row)
        for alike in finder.items(place, row):
            keys = [Key(item.suite, item.id, 0 if trial is None else trial - first_trial) for item in alike]
            if not (key := next((key for key in keys if key not in replies), None)):
                raise Misuse(
                    f"{place}: the id {brief(keys[0].id)} already has a reply, at {places[keys[0]]}. "
                    'Remove one, or number them with "trial".'
                )
            replies[key], places[key] = _reply(place, row, output), place
    return replies


def _output_column(name: str, columns: set[str]) -> str:
    """The column of the replies. It is one for the whole file, as another may hold the answer key."""
    found = [] if "output" in columns else [column for column in OUTPUTS if column in columns]
    if len(found) > 1:
        raise Misuse(f'{name}: the reply could be {" or ".join(map(repr, found))}. Rename it "output".')
    return found[0] if found else "output"


class _Finder:
    """Finds the items that a row answers: by its id or, in a file with none, by its prompt."""

    def __init__(self, rows: Sequence[tuple[str, Row]], items: Sequence[Item]) -> None:
        # Another harness's question_id may count from 0, so it is never taken for a row's number.
        numbered = [item for item in items if item.id.isdigit() and "id" not in item.row]
        ids = [name for name in IDS if name in IDS[:2] or all(name in item.row for item in numbered)]
        self.id = next((name for name in ids if any(name in row for _, row in rows)), "")
        self.prompt = next((name for name in PROMPTS if all(row.get(name) for _, row in rows)), "")
        self.by_id: dict[str, list[Item]] = defaultdict(list)
        self.by_prompt: dict[str, dict[str, dict[str, Item]]] = defaultdict(lambda: defaultdict(dict))
        """By wording, suite and id."""
        for item in items:
            own = _label(item.row, self.id) if self.id != "id" else ""
            self.by_id[own or item.id].append(item)
            wordings = (item.prompt, item.row.get("prompt"), item.row.get(self.prompt)) if self.prompt else ()
            for wording in filter(None, map(_wording, wordings)):
                self.by_prompt[wording][item.suite][item.id] = item

    def items(self, place: str, row: Row) -> list[list[Item]]:
        """For each suite, the items that the row could answer. All of them ask the same."""
        column = self.id or self.prompt
        if not (label := _label(row, column)):
            raise Misuse(
                f'{place}: the row has no id. Give every reply the "id" of its item, or its "prompt".'
            )
        opening = f"{place}: the {column} {brief(label)}"
        asked = self.by_prompt.get(_wording(row.get(self.prompt)), {})
        matches = (
            self.by_id.get(label, []) if self.id else [i for ids in asked.values() for i in ids.values()]
        )
        found = [item for item in matches if _label(row, "suite") in ("", item.suite)]
        suites = [*dict.fromkeys(item.suite for item in found)]
        if any(item.prompt != found[0].prompt for item in found):
            if len(suites) == 1:
                raise Misuse(f'{opening} fits several items. Give each reply the "id" of its own.')
            raise Misuse(
                f'{opening} is in the suites {", ".join(suites)}. Add "suite" to each row, or run one suite.'
            )
        for item in found:
            if (others := asked.get(item.suite)) and item.id not in others:
                raise Misuse(
                    f"{opening} comes with the {self.prompt} of item {brief(next(iter(others)))}. "
                    "Correct the ids, or remove them so that replies are matched by prompt."
                )
        return [[item for item in found if item.suite == suite] for suite in suites]


def _wording(prompt: Any) -> str:
    """What a prompt asks, whatever its spacing: its text, or its users' messages."""
    if messages := as_messages(from_cell(prompt)):
        prompt = " ".join(message["content"] for message in messages if message["role"] == "user")
    return "" if prompt is None else " ".join(as_text(prompt).split())


def _label(row: Row, column: str) -> str:
    return "" if row.get(column) is None else as_text(row[column]).strip()


def _trial(place: str, row: Row) -> int | None:
    text = _label(row, "trial")
    if text and not re.fullmatch(r"[0-9]{1,6}(\.0)?", text):
        raise Misuse(f"{place}: trial = {brief(row['trial'])}. Number the trials from 0.")
    return int(float(text)) if text else None


def _reply(place: str, row: Row, column: str) -> Reply:
    ending = _label(row, "finish_reason").lower()
    if _label(row, "error").lower() not in ("", "false", "0", "none", "null", "{}"):
        return Reply(error=_label(row, "error"))
    if ending in ("error", "content_filter"):
        return Reply(error=f"{place}: finish_reason is {ending}")
    if column not in row:
        raise Misuse(f'{place}: the row has no output. {nearest("output", row)} Name the reply "output".')
    tool_calls = _tool_calls(row)
    if row[column] is None and not tool_calls:
        return Reply(error=f"{place}: the output is null")
    if isinstance(row[column], list | dict):
        raise Misuse(f"{place}: {column} = {brief(row[column])}. Give the reply as text.")
    output = "" if row[column] is None else as_text(row[column])
    if len(output) > MAX_REPLY_CHARACTERS:
        raise Misuse(
            f"{place}: the output has {len(output):,} characters; the limit is {MAX_REPLY_CHARACTERS:,}. "
            "Shorten it."
        )
    return Reply(output, "length" if ending in CUT_OFF else "stop", tool_calls=tool_calls)


def _tool_calls(row: Row) -> list[dict[str, Any]] | None:
    calls = from_cell(row.get("tool_calls"))
    # Other programs keep a count or a flag under this name, which holds nothing that a scorer could read.
    if not calls or NO_CALLS.fullmatch(as_text(calls).strip()):
        return None
    # A cell that is not JSON, such as Python's repr of the calls, is kept as text. `leak` must still see it.
    calls = calls if isinstance(calls, list) else [calls]
    return [call if isinstance(call, dict) else {"name": as_text(call)} for call in calls]
