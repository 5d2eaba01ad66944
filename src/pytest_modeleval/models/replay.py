"""Reads replies that were made elsewhere, from a file with a row for each.

Our own form has the columns `id` and `output`. Other programs' files have other names for these, or no ids
at all. So the columns are chosen first, once for the whole file. Then each row is matched to its items, and
made into a `Reply`. Where a row could be meant for more than one question, the file is refused.

A `messages` column may be the prompt that was sent, or a recorded conversation, which then needs no `output`.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from pytest_modeleval.errors import Misuse, brief, nearest
from pytest_modeleval.files import shown
from pytest_modeleval.models.agent_messages import read_messages, recorded_reply
from pytest_modeleval.models.batch_results import plain_rows
from pytest_modeleval.records import MAX_REPLY_CHARACTERS, Item, Key, Reply, Row, from_cell
from pytest_modeleval.suites.messages import as_messages
from pytest_modeleval.suites.rows import as_text
from pytest_modeleval.suites.tables import read_rows

OTHER_OUTPUT_COLUMNS = (
    *("completion", "response", "reply", "prediction", "generation", "generated_text"),
    *("model_output", "model_outputs", "model_response", "model_answer"),
)
ID_COLUMNS = ("id", "custom_id")
DATA_SET_ID_COLUMNS = ("task_id", "question_id")
"""Ids that a data set gave its rows. They may count from 0, so they are never taken for a row's number."""
PROMPT_COLUMNS = ("prompt", "messages", "input", "question", "instruction")

NO_ERROR = ("", "false", "0", "none", "null", "{}")
CUT_OFF = ("length", "max_tokens", "max_output_tokens")
NO_CALLS = re.compile(r"[0-9.]*|true|false|none|null|nan|n/?a|-", re.IGNORECASE)
"""A count, a flag, or a way to write an empty cell. Other programs keep these under the name `tool_calls`."""
TRIAL = re.compile(r"[0-9]{1,6}(\.0)?")
"""A whole number, which a table of floats writes as 2.0."""


class _PlacedRow(NamedTuple):
    place: str
    """Where the row is in its file, for messages."""
    row: Row


def read_replies(path: Path, suites: Mapping[str, Sequence[Item]]) -> dict[Key, Reply]:
    """The file's replies to the items of `suites`. Rows for other items are passed over."""
    rows = []
    for place, row_in_file, _ in read_rows(path):
        rows += [_PlacedRow(place, row) for row in plain_rows(place, row_in_file)]
    columns = {column for _, row in rows for column in row}
    output_column = _output_column(path, columns)
    matcher = _Matcher(rows, columns, [item for items in suites.values() for item in items])
    # A file with no trial 0 is taken to count from 1.
    first_trial = 0 if any(_trial(place, row) == 0 for place, row in rows) else 1

    replies: dict[Key, Reply] = {}
    places: dict[Key, str] = {}
    for place, row in rows:
        stated_trial = _trial(place, row)
        trial = 0 if stated_trial is None else stated_trial - first_trial
        for items in matcher.items_by_suite(place, row):
            # Where several items ask the same, each row goes to the first that has no reply yet.
            keys = [Key(item.suite, item.id, trial) for item in items]
            key = next((key for key in keys if key not in replies), None)
            if key is None:
                raise Misuse(
                    f"{place}: the id {brief(keys[0].id)} already has a reply, at {places[keys[0]]}. "
                    'Remove one, or number them with "trial".'
                )
            replies[key] = _reply(place, row, output_column, items[keys.index(key)])
            places[key] = place
    return replies


def _output_column(path: Path, columns: set[str]) -> str:
    """The column of the replies. It is one for the whole file, as another may hold the answer key."""
    candidates = [column for column in OTHER_OUTPUT_COLUMNS if column in columns]
    if "output" in columns or not candidates:
        return "output"
    if len(candidates) > 1:
        names = " or ".join(map(repr, candidates))
        raise Misuse(f'{shown(path)}: the reply could be {names}. Rename it "output".')
    return candidates[0]


def _id_column(columns: set[str], items: Sequence[Item]) -> str:
    """The column of the ids, or "" if there is none."""
    known_by_row_number = [item for item in items if item.id.isdigit() and "id" not in item.row]
    usable = list(ID_COLUMNS)
    for column in DATA_SET_ID_COLUMNS:
        if all(column in item.row for item in known_by_row_number):
            usable.append(column)
    return next((column for column in usable if column in columns), "")


def _prompt_column(rows: Sequence[_PlacedRow]) -> str:
    """The column in which every row has a prompt, or "" if there is none."""
    for column in PROMPT_COLUMNS:
        if all(row.get(column) for _, row in rows):
            return column
    return ""


class _Matcher:
    """Finds the items that a row answers: by its id or, in a file with no ids, by its prompt."""

    def __init__(self, rows: Sequence[_PlacedRow], columns: set[str], items: Sequence[Item]) -> None:
        self._id_column = _id_column(columns, items)
        self._prompt_column = _prompt_column(rows)
        self._by_id: dict[str, list[Item]] = defaultdict(list)
        self._by_wording: dict[str, dict[str, dict[str, Item]]] = defaultdict(lambda: defaultdict(dict))
        """By the wording of a prompt, then by suite, then by id."""
        for item in items:
            self._by_id[self._id_in_file(item)].append(item)
            for wording in self._wordings_of(item):
                self._by_wording[wording][item.suite][item.id] = item

    def _id_in_file(self, item: Item) -> str:
        """Where the suite's data has the same column of ids as the file, its value there names the item."""
        if self._id_column == "id":
            return item.id
        return _cell(item.row, self._id_column) or item.id

    def _wordings_of(self, item: Item) -> list[str]:
        """The file may hold the prompt that we would send, or the cell that it was made from."""
        if not self._prompt_column:
            return []
        prompts = (item.prompt, item.row.get("prompt"), item.row.get(self._prompt_column))
        return [wording for wording in map(_wording, prompts) if wording]

    def items_by_suite(self, place: str, row: Row) -> list[list[Item]]:
        """For each suite, the items that the row could answer. All of them have the same prompt."""
        column = self._id_column or self._prompt_column
        value = _cell(row, column)
        if not value:
            raise Misuse(
                f'{place}: the row has no id. Give every reply the "id" of its item, or its "prompt".'
            )
        with_this_prompt = self._by_wording.get(_wording(row.get(self._prompt_column)), {})
        if self._id_column:
            items = self._by_id.get(value, [])
        else:
            items = [item for by_id in with_this_prompt.values() for item in by_id.values()]
        if stated_suite := _cell(row, "suite"):
            items = [item for item in items if item.suite == stated_suite]
        by_suite: dict[str, list[Item]] = {}
        for item in items:
            by_suite.setdefault(item.suite, []).append(item)

        subject = f"{place}: the {column} {brief(value)}"
        if any(item.prompt != items[0].prompt for item in items):
            if len(by_suite) == 1:
                raise Misuse(f'{subject} fits several items. Give each reply the "id" of its own.')
            suites = ", ".join(by_suite)
            raise Misuse(f'{subject} is in the suites {suites}. Add "suite" to each row, or run one suite.')
        for item in items:
            # An id that points to one item, beside the prompt of another, shows that the ids are not ours.
            ids_by_prompt = with_this_prompt.get(item.suite)
            if ids_by_prompt and item.id not in ids_by_prompt:
                other_id = next(iter(ids_by_prompt))
                raise Misuse(
                    f"{subject} comes with the {self._prompt_column} of item {brief(other_id)}. "
                    "Correct the ids, or remove them so that replies are matched by prompt."
                )
        return list(by_suite.values())


def _wording(prompt: Any) -> str:
    """What a prompt asks, whatever its spacing: its text, or its users' messages."""
    if messages := as_messages(from_cell(prompt)):
        prompt = " ".join(message["content"] for message in messages if message["role"] == "user")
    return "" if prompt is None else " ".join(as_text(prompt).split())


def _cell(row: Row, column: str) -> str:
    """A cell as text, or "" if it is absent or null."""
    return "" if row.get(column) is None else as_text(row[column]).strip()


def _trial(place: str, row: Row) -> int | None:
    text = _cell(row, "trial")
    if not text:
        return None
    if not TRIAL.fullmatch(text):
        raise Misuse(f"{place}: trial = {brief(row['trial'])}. Number the trials from 0.")
    return int(float(text))


def _reply(place: str, row: Row, output_column: str, item: Item) -> Reply:
    """A failed request gives a reply with an `error`. A row that cannot be read raises `Misuse`."""
    error = _cell(row, "error")
    if error.lower() not in NO_ERROR:
        return Reply(error=error)
    finish_reason = _cell(row, "finish_reason").lower()
    if finish_reason in ("error", "content_filter"):
        return Reply(error=f"{place}: finish_reason is {finish_reason}")

    messages = from_cell(row.get("messages"))
    if messages in (None, "", []):
        return _stated_reply(place, row, output_column)
    stated = None
    if _cell(row, output_column) or _tool_calls(row):
        stated = _stated_reply(place, Row({output_column: None} | row), output_column)
    # A blank output is still the row's word on what the reply was.
    beside = stated or (Reply() if output_column in row else None)
    if not _is_recording(messages, item, beside):
        return stated or _stated_reply(place, row, output_column)
    try:
        reply = recorded_reply(read_messages(as_messages(messages) or messages), item, stated)
    except ValueError as error:
        raise Misuse(
            f"{place}: the messages of item {brief(item.id)} are not in OpenAI's format: {error}. "
            "Correct them, or rename the column."
        ) from None
    return replace(reply, finish_reason="length") if finish_reason in CUT_OFF else reply


def _is_recording(value: Any, item: Item, stated: Reply | None) -> bool:
    """Whether a `messages` cell tells how the reply came about, and is not only the prompt or the data's.

    `stated` is None only where the row has no output at all.
    """
    messages = as_messages(value)
    if messages is None:
        return not (isinstance(value, str) and _wording(value) == _wording(item.prompt))
    if all(message["role"] in ("system", "user") for message in messages) or messages == item.prompt:
        return False
    if stated is None:
        return True
    if isinstance(item.prompt, list) and value == from_cell(item.row.get("messages")):
        # A chat data set's own column, which ends with its answer key.
        return False
    has_steps = any(message.keys() & {"tool_calls", "function_call"} for message in messages)
    answers = [message["content"].strip() for message in messages if message["role"] == "assistant"]
    ends_alike = answers[-1:] in ([stated.output.strip()], [stated.text.strip()])
    return has_steps or ends_alike or bool(item.turns or item.goal)


def _stated_reply(place: str, row: Row, output_column: str) -> Reply:
    """From the row's output and tool calls."""
    if output_column not in row:
        raise Misuse(f'{place}: the row has no output. {nearest("output", row)} Name the reply "output".')
    value = row[output_column]
    tool_calls = _tool_calls(row)
    if value is None and not tool_calls:
        return Reply(error=f"{place}: the output is null")
    if isinstance(value, list | dict):
        raise Misuse(f"{place}: {output_column} = {brief(value)}. Give the reply as text.")
    output = "" if value is None else as_text(value)
    if len(output) > MAX_REPLY_CHARACTERS:
        raise Misuse(
            f"{place}: the output has {len(output):,} characters; the limit is {MAX_REPLY_CHARACTERS:,}. "
            "Shorten it."
        )
    is_cut_off = _cell(row, "finish_reason").lower() in CUT_OFF
    return Reply(output, "length" if is_cut_off else "stop", tool_calls=tool_calls)


def _tool_calls(row: Row) -> list[dict[str, Any]] | None:
    calls = from_cell(row.get("tool_calls"))
    if not calls or NO_CALLS.fullmatch(as_text(calls).strip()):
        return None
    if not isinstance(calls, list):
        calls = [calls]
    # A cell that is not JSON, such as Python's repr of the calls, is kept as text. `leak` must still see it.
    return [call if isinstance(call, dict) else {"name": as_text(call)} for call in calls]
