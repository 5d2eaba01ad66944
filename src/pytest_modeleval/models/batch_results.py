"""Reads the files that OpenAI's and Anthropic's batch jobs write, in which each row holds an API response.

Such a row is turned into plain ones, with `id`, `output`, `finish_reason`, `tool_calls` and `error`:

    {"custom_id": "7", "response": {"body": {"choices": [{"message": {"content": "Paris"}}]}}}
    becomes {"id": "7", "output": "Paris", ...}
"""

from typing import Any

from pytest_modeleval.errors import Misuse, brief
from pytest_modeleval.records import Row

Columns = dict[str, Any]


def plain_rows(place: str, row: Row) -> list[Row]:
    """A row for each reply in the row's API response. A row that holds no response is given back as it is."""
    if "output" in row:
        return [row]
    # OpenAI's name for it, or else Anthropic's.
    response = row.get("response") or row.get("result")
    if "custom_id" in row and (isinstance(response, dict) or row.get("error")):
        # A batch's own `id` names the request, not the item.
        row = Row(row, id=row["custom_id"])
    elif not (isinstance(response, dict) and "choices" in response):
        return [row]

    try:
        replies = [{"output": None}] if row.get("error") else _replies_in(response)
    except (LookupError, TypeError, AttributeError):
        raise Misuse(f'{place}: no reply is found in {brief(response)}. Give its text as "output".') from None
    if len(replies) > 1:
        replies = [reply | {"trial": trial} for trial, reply in enumerate(replies)]
    return [Row(row, **reply) for reply in replies]


def _replies_in(response: Any) -> list[Columns]:
    body = response.get("body") or response.get("message") or response
    failed = response.get("status_code", 200) != 200 or response.get("type") in ("canceled", "expired")
    if failed or body.get("error"):
        return [{"output": None, "error": body.get("error") or response}]
    if "choices" in body:
        return [_from_openai_choice(choice) for choice in body["choices"]] or [{"output": None}]
    if "content" in body:
        return [_from_anthropic_message(body)]
    return [_from_openai_responses_api(body)]


def _from_openai_choice(choice: dict[str, Any]) -> Columns:
    # A plain completion has `text` in place of a message.
    message = choice.get("message") or {"content": choice["text"]}
    output = _text_of(message.get("content") or message.get("refusal") or "")
    return _columns(output, choice.get("finish_reason"), message.get("tool_calls"))


def _from_anthropic_message(message: dict[str, Any]) -> Columns:
    content = message["content"]
    calls = []
    if not isinstance(content, str):
        for part in content:
            if part.get("type") == "tool_use":
                calls.append(_tool_call(part["name"], part["input"]))
    return _columns(_text_of(content), message.get("stop_reason"), calls)


def _from_openai_responses_api(body: dict[str, Any]) -> Columns:
    parts = []
    calls = []
    for entry in body["output"]:
        if entry["type"] == "message":
            parts += entry["content"]
        elif entry["type"] == "function_call":
            calls.append(_tool_call(entry["name"], entry["arguments"]))
    finish_reason = (body.get("incomplete_details") or {}).get("reason")
    return _columns(_text_of(parts), finish_reason, calls)


def _columns(output: str, finish_reason: str | None, tool_calls: Any) -> Columns:
    return {"output": output, "finish_reason": finish_reason, "tool_calls": tool_calls}


def _tool_call(name: str, arguments: Any) -> dict[str, Any]:
    return {"type": "function", "function": {"name": name, "arguments": arguments}}


def _text_of(content: Any) -> str:
    """A message's content is text, or a list of parts of which some hold text."""
    if isinstance(content, str):
        return content
    return "".join(part.get("text") or part.get("refusal") or "" for part in content)
