"""Reads the `messages` that an agent reports, in OpenAI's chat format.

A function returns those of one turn, which `steps_of_turn` reads. A file of replies holds a whole
conversation, which `recorded_reply` reads. Both raise ValueError for anything in another format: a call that
went unseen would be scored as a call that the agent did not make.
"""

import json
from dataclasses import replace
from typing import Any

from pytest_modeleval.errors import brief
from pytest_modeleval.records import IN_PROMPT, MAX_REPLY_CHARACTERS, Item, Message, Prompt, Reply
from pytest_modeleval.runs.conversation import as_json_text, end_of_prompt, prompt_messages

ROLES = ("system", "user", "assistant", "tool")
_KEYS_OF_A_BARE_CALL = {"name", "id", "type", "index"}
"""A call with any other key and no `arguments` has them under another name, as LangChain's `args`."""


def read_messages(value: Any) -> list[Message]:
    """The messages, each with text as its content and without its null fields."""
    if not isinstance(value, list):
        raise ValueError(f"{brief(value)} is not a list of messages")
    messages = []
    for number, entry in enumerate(value, 1):
        try:
            messages.append(_read_message(entry))
        except ValueError as error:
            raise ValueError(f"message {number} {error}") from None
    size = len(json.dumps(messages, ensure_ascii=False))
    if size > MAX_REPLY_CHARACTERS:
        raise ValueError(f"they have {size:,} characters, and the limit is {MAX_REPLY_CHARACTERS:,}")
    return messages


def _read_message(entry: Any) -> Message:
    if not isinstance(entry, dict):
        raise ValueError(f"is {brief(entry)}, and not an object with a role")
    message = {key: value for key, value in entry.items() if value is not None and key != IN_PROMPT}
    if message.get("role") == "developer":
        message["role"] = "system"
    if message.get("role") not in ROLES:
        raise ValueError(f"has the role {brief(entry.get('role'))}, which is not one of {', '.join(ROLES)}")
    message["content"] = _read_content(message)

    if "function_call" in message:
        raise ValueError("has a `function_call`. Give it in `tool_calls`")
    calls = message.pop("tool_calls", [])
    if not isinstance(calls, list):
        raise ValueError(f"has tool_calls = {brief(calls)}, which is not a list")
    if calls and message["role"] != "assistant":
        raise ValueError("has tool calls, and is not the assistant's")
    if calls:
        message["tool_calls"] = [_checked_call(call) for call in calls]
    return message


def _read_content(message: Message) -> str:
    content = message.get("content", "")
    if isinstance(content, list) and all(_is_text_part(part) for part in content):
        return "".join(part["text"] for part in content)
    if isinstance(content, str) or message["role"] == "tool":
        return as_json_text(content)
    raise ValueError(f"has the content {brief(content)}, which is not text. Calls go in `tool_calls`")


def _is_text_part(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") == "text" and isinstance(part.get("text"), str)


def _checked_call(call: Any) -> Any:
    """Its arguments may be text that is not JSON. That is the model's mistake, and is scored."""
    function = call.get("function", call) if isinstance(call, dict) else None
    if not isinstance(function, dict) or not isinstance(function.get("name"), str) or not function["name"]:
        raise ValueError(f"has a tool call that names no tool: {brief(call)}")
    has_other_keys = not function.keys() <= _KEYS_OF_A_BARE_CALL
    if has_other_keys and not isinstance(function.get("arguments", []), dict | str | None):
        raise ValueError(f"has a tool call without `arguments` as an object or JSON text: {brief(call)}")
    return call


def opening_messages(prompt: Prompt) -> list[Message]:
    """A prompt as the start of a transcript."""
    if isinstance(prompt, str):
        return [{"role": "user", "content": prompt}]
    return [message | {IN_PROMPT: True} if message.get("tool_calls") else message for message in prompt]


# One turn, from a function or a pipeline.


def steps_of_turn(value: Any, prompt: Prompt, reply: Reply) -> list[Message]:
    """What lies between the prompt and the answer. `value` may repeat either, as an agent's history does."""
    steps = _after_history(read_messages(value), opening_messages(prompt))
    if any(step["role"] == "user" for step in steps):
        # It would start a turn that the user never took.
        raise ValueError("they hold a user's message that we did not send. Return only this turn's steps")
    if steps and _is_answer(steps[-1], reply):
        return steps[:-1]
    return steps


def _after_history(messages: list[Message], prompt: list[Message]) -> list[Message]:
    """The messages, less any start that repeats the prompt. Its calls would otherwise count in every turn."""
    user_positions = [position for position, message in enumerate(messages) if message["role"] == "user"]
    if not user_positions:
        return messages
    said = [messages[position]["content"] for position in user_positions]
    sent = [message["content"] for message in prompt if message["role"] == "user"]
    first = user_positions[0]
    # A call before the first user's message is a step of this turn, unless the prompt has it.
    calls_sent = [message["tool_calls"] for message in prompt if message.get("tool_calls")]
    if any(message.get("tool_calls") not in (None, *calls_sent) for message in messages[:first]):
        return messages
    for count in range(min(len(said), len(sent)), 0, -1):
        if said[:count] == sent[-count:]:
            return messages[user_positions[count - 1] + 1 :]
    # The agent may have reworded the user's message, as to add what it retrieved.
    return messages[first + 1 :] if len(said) == 1 else messages


def _is_answer(message: Message, reply: Reply) -> bool:
    is_plain = message["role"] == "assistant" and "tool_calls" not in message
    return is_plain and message["content"].strip() in (reply.output.strip(), reply.text.strip())


# A whole conversation, from a file.


def recorded_reply(messages: list[Message], item: Item, stated: Reply | None) -> Reply:
    """The reply that a recorded conversation amounts to. `stated` is what the row's other columns give."""
    start = _start_of_replies(messages, item)
    if start == 0:
        opening, later = opening_messages(prompt_messages(item)), messages
    elif isinstance(item.prompt, str):
        opening, later = messages[:start], messages[start:]
    else:
        opening, later = opening_messages(messages[:start]), messages[start:]

    turns, closing_words = _turns(later)
    if not turns:
        if stated is None:
            raise ValueError("they hold nothing of the assistant's")
        return stated
    scripted_turns = len(item.turns or ())
    if stated and stated.output:
        answer = {"role": "assistant", "content": stated.output}
        is_in_the_messages = _is_answer(turns[-1][-1], stated)
        if closing_words and (len(turns) < scripted_turns or not is_in_the_messages):
            # The messages are the last request, and the output answers it.
            turns.append([*closing_words, answer])
            closing_words = []
        elif not is_in_the_messages:
            turns[-1].append(answer)
    if start and len(turns) < scripted_turns:
        # An earlier answer would be scored as the last, and the missing turns would do no harm.
        return Reply(
            error=f"the recorded messages answer only {len(turns)} of the item's {scripted_turns} turns"
        )
    for turn in turns:
        # A turn may end with a tool's result, as when the agent hands over to a person.
        if turn[-1]["role"] != "assistant":
            turn.append({"role": "assistant", "content": ""})

    outputs = [turn[-1]["content"] for turn in turns]
    if stated and stated.output:
        outputs[-1] = stated.output
    reply = replace(
        stated or Reply(),
        output=outputs[-1],
        turn_outputs=outputs if len(turns) > 1 or closing_words else None,
        transcript=[*opening, *(message for turn in turns for message in turn), *closing_words],
    )
    # A column of calls beside the conversation only repeats those in it.
    without_column = replace(reply, tool_calls=None)
    return without_column if without_column.all_tool_calls else reply


def _start_of_replies(messages: list[Message], item: Item) -> int:
    """The position after the item's prompt or, failing that, after the first message of the user, if any."""
    position = end_of_prompt(item, messages)
    if position and messages[position - 1]["role"] != "system":
        return position
    for position, message in enumerate(messages):
        if message["role"] == "user":
            return position + 1
    return 0


def _turns(messages: list[Message]) -> tuple[list[list[Message]], list[Message]]:
    """The messages of each turn, and the user's closing ones, which got no answer."""
    turns: list[list[Message]] = []
    unanswered: list[Message] = []
    for message in messages:
        if message["role"] == "user":
            unanswered.append(message)
        elif unanswered or not turns:
            turns.append([*unanswered, message])
            unanswered = []
        else:
            turns[-1].append(message)
    return turns, unanswered
