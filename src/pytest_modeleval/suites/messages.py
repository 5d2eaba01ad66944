"""Reads a list of chat messages, in the forms that data sets write them.

{"role": "user", "content": "Hi"}                                OpenAI's, and ours
{"role": "user", "content": [{"type": "text", "text": "Hi"}]}    the same, in parts
{"from": "human", "value": "Hi"}                                 ShareGPT's
"""

from typing import Any

from pytest_modeleval.records import Message

ROLES = ("system", "user", "assistant", "tool")
CONVERSATION_COLUMNS = ("messages", "conversations", "conversation")
"""Where chat data sets keep a whole conversation."""
_ROLE_SYNONYMS = {"human": "user", "gpt": "assistant", "chatgpt": "assistant", "model": "assistant"}


def as_messages(value: Any) -> list[Message] | None:
    """`value` as messages with one of `ROLES` and text as their content, or None if it is anything else."""
    if not isinstance(value, list) or not value:
        return None
    messages = []
    for entry in value:
        if not isinstance(entry, dict):
            return None
        message = _normalized(entry)
        if message["role"] not in ROLES or not isinstance(message["content"], str):
            return None
        messages.append(message)
    return messages


def _normalized(entry: dict[str, Any]) -> Message:
    """The entry in our form. One that has a `role` keeps its other keys, such as `tool_calls`."""
    if "role" not in entry:
        entry = {"role": entry.get("from"), "content": entry.get("value")}
    role = str(entry["role"]).lower()
    content = entry.get("content")
    if isinstance(content, list) and all(_is_text_part(part) for part in content):
        content = "".join(part["text"] for part in content)
    return entry | {"role": _ROLE_SYNONYMS.get(role, role), "content": content}


def _is_text_part(part: Any) -> bool:
    return isinstance(part, dict) and isinstance(part.get("text"), str)
