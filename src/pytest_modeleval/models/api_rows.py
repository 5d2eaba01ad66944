"""Reads the responses that APIs' batch jobs write, as rows of `output` and the columns beside it."""

from typing import Any

from pytest_modeleval.errors import Misuse, brief
from pytest_modeleval.records import Row


def unwrapped(place: str, row: Row) -> list[Row]:
    """A row for each reply in an OpenAI or Anthropic response. Any other row is given back as it is."""
    envelope = row.get("response") or row.get("result")
    in_batch = "custom_id" in row and (isinstance(envelope, dict) or row.get("error"))
    if "output" in row or not (in_batch or (isinstance(envelope, dict) and "choices" in envelope)):
        return [row]
    # A batch's own `id` names the request, not the item.
    known = Row(row, id=row["custom_id"]) if in_batch else row
    try:
        replies = [{"output": None}] if row.get("error") else _replies(envelope)
    except (LookupError, TypeError, AttributeError):
        raise Misuse(f'{place}: no reply is found in {brief(envelope)}. Give its text as "output".') from None
    if len(replies) > 1:
        replies = [reply | {"trial": trial} for trial, reply in enumerate(replies)]
    return [Row(known, **reply) for reply in replies]


def _replies(envelope: Any) -> list[dict[str, Any]]:
    body = envelope.get("body") or envelope.get("message") or envelope
    failed = envelope.get("status_code", 200) != 200 or envelope.get("type") in ("canceled", "expired")
    if failed or body.get("error"):
        return [{"output": None, "error": body.get("error") or envelope}]
    if "choices" in body:
        return [_choice(choice) for choice in body["choices"]] or [{"output": None}]
    if "content" in body:
        parts = [] if isinstance(body["content"], str) else body["content"]
        calls = [_call(part["name"], part["input"]) for part in parts if part.get("type") == "tool_use"]
        return [_reply(_text(body["content"]), body.get("stop_reason"), calls)]
    parts = [part for entry in body["output"] if entry["type"] == "message" for part in entry["content"]]
    calls = [
        _call(entry["name"], entry["arguments"])
        for entry in body["output"]
        if entry["type"] == "function_call"
    ]
    return [_reply(_text(parts), (body.get("incomplete_details") or {}).get("reason"), calls)]


def _reply(output: str, finish_reason: str | None, tool_calls: Any) -> dict[str, Any]:
    return {"output": output, "finish_reason": finish_reason, "tool_calls": tool_calls}


def _call(name: str, arguments: Any) -> dict[str, Any]:
    return {"type": "function", "function": {"name": name, "arguments": arguments}}


def _choice(choice: dict[str, Any]) -> dict[str, Any]:
    message = choice.get("message") or {"content": choice["text"]}
    output = _text(message.get("content") or message.get("refusal") or "")
    return _reply(output, choice.get("finish_reason"), message.get("tool_calls"))


def _text(content: Any) -> str:
    if isinstance(content, str):
        return content
    return "".join(part.get("text") or part.get("refusal") or "" for part in content)
