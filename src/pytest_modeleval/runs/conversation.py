"""The whole conversation behind a reply, as judges, raters and reports read it.

Its parts lie in several places. The item has the prompt, and the later turns if they are scripted. The reply
has each turn's answer. Its transcript, if it has one, has everything in order, but starts with the run's
system prompt and the suite's examples, which are no part of the conversation.
"""

import json

from pytest_modeleval.records import Item, Message, Reply


def whole_conversation(item: Item, reply: Reply) -> list[Message]:
    """Every message from the item's system prompt to the last answer, without reasoning.

    `reply` may be one of `Reply.turns`. Of the later messages, only that turn's are then given.
    """
    messages: list[Message] = []
    if item.system:
        messages.append({"role": "system", "content": item.system})
    if not (item.user_opens and reply.transcript):
        messages += prompt_messages(item)

    if reply.transcript:
        messages += reply.transcript[end_of_prompt(item, reply.transcript) :]
        if reply.turn_outputs or _is_answer(messages[-1], reply):
            # The last turn's calls that were not run are on the reply itself.
            if reply.tool_calls:
                messages[-1] = messages[-1] | {"tool_calls": reply.tool_calls}
            return messages
        return [*messages, _answer(reply)]

    first, *later = reply.turns
    messages.append(_answer(first))
    for question, turn in zip((item.turns or [])[1:], later, strict=False):
        messages += [{"role": "user", "content": question}, _answer(turn)]
    return messages


def is_own_conversation(item: Item, reply: Reply) -> bool:
    """Whether it holds more than the item's own messages and the answers: steps, or an unscripted user."""
    transcript = reply.transcript or []
    later = transcript[end_of_prompt(item, transcript) :]
    user_messages = [message["content"] for message in later if message["role"] == "user"]
    has_steps = len(later) > 2 * len(user_messages) + 1
    return has_steps or any(text not in (item.turns or ()) for text in user_messages)


def prompt_messages(item: Item) -> list[Message]:
    if isinstance(item.prompt, str):
        return [{"role": "user", "content": item.prompt}]
    return item.prompt


def end_of_prompt(item: Item, transcript: list[Message]) -> int:
    """The position that follows the item's prompt. If the prompt is not there, its system messages end it."""
    if not item.user_opens:
        prompt = prompt_messages(item)
        last = prompt[-1].get("content")
        # A prompt of several messages may say the same twice.
        repeats = sum(message.get("content") == last for message in prompt)
        matches = [position for position, message in enumerate(transcript) if message.get("content") == last]
        if matches:
            return matches[:repeats][-1] + 1
    position = 0
    while position < len(transcript) and transcript[position].get("role") == "system":
        position += 1
    return position


def message_text(message: Message) -> str:
    """A message's content, followed by a line for each of its tool calls."""
    lines = []
    if message.get("content"):
        lines.append(as_json_text(message["content"]))
    for call in message.get("tool_calls") or ():
        function = call.get("function", call)
        lines.append(f"{function.get('name')}({as_json_text(function.get('arguments'))})")
    return "\n".join(lines)


def as_json_text(value: object) -> str:
    """Text as it stands, and anything else as JSON."""
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, default=repr)


def _is_answer(message: Message, reply: Reply) -> bool:
    return message["role"] == "assistant" and message.get("content") in (reply.text, reply.output)


def _answer(turn: Reply) -> Message:
    answer: Message = {"role": "assistant", "content": turn.text}
    if turn.tool_calls:
        answer["tool_calls"] = turn.tool_calls
    return answer
