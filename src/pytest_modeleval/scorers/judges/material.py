"""What a judge is shown of an item and its reply. Raters are shown the same."""

import json
from collections.abc import Mapping
from typing import Any

from pytest_modeleval.errors import Misuse, brief
from pytest_modeleval.records import Item, Reply, Row, from_cell
from pytest_modeleval.runs.conversation import message_text, prompt_messages, whole_conversation
from pytest_modeleval.scorers.answer_keys import AnswerKey, accepted
from pytest_modeleval.scorers.judges.asking import Part, Said
from pytest_modeleval.suites.templates import render

CONVERSATIONS = (
    "A reply may be the whole rest of a conversation, with the assistant's tool calls and their results. "
    "Each message then starts with its speaker and the same code, and only the assistant is assessed."
)
"""For a prompt that shows `shown_reply`."""


def opening(item: Item) -> list[Said]:
    """The messages that are the same for every model. A simulated user's first words are not among them."""
    messages = [Said("system", item.system)] if item.system else []
    if not item.user_opens:
        messages += [Said(message["role"], message_text(message)) for message in prompt_messages(item)]
    return messages


def exchange(item: Item, reply: Reply) -> list[Said]:
    """All that followed the `opening`: answers, tool calls, their results and the user's later messages."""
    said = []
    for message in whole_conversation(item, reply)[len(opening(item)) :]:
        if message.get("tool_calls"):
            message = message | {"tool_calls": [_in_one_spelling(call) for call in message["tool_calls"]]}
        said.append(Said(message["role"], message_text(message)))
    return said


def _in_one_spelling(call: Mapping[str, Any]) -> dict[str, Any]:
    """A call's id, and the order and spacing of its arguments, are the server's doing and not the model's."""
    function = call.get("function", call)
    arguments = from_cell(function.get("arguments"))
    if not isinstance(arguments, str):
        arguments = json.dumps(arguments, ensure_ascii=False, sort_keys=True, default=str)
    return {"name": function.get("name"), "arguments": arguments}


def read_alike(item: Item, first: Reply, second: Reply) -> bool:
    """Whether there is nothing to choose between two replies.

    A tool may answer the same call differently each time, which is no difference between the models.
    """

    def without_tool_results(reply: Reply) -> list[Said]:
        return [Said(speaker, text.strip()) for speaker, text in exchange(item, reply) if speaker != "tool"]

    return without_tool_results(first) == without_tool_results(second)


def shown_opening(item: Item) -> dict[str, Part]:
    """By heading, what a reply is a reply to. Either part may be empty."""
    return {"USER'S GOAL": item.goal or "", "QUESTION": _bare_if_alone(opening(item), "user")}


def shown_reply(item: Item, reply: Reply) -> Part:
    return _bare_if_alone(exchange(item, reply), "assistant")


def _bare_if_alone(messages: list[Said], speaker: str) -> Part:
    if [message.speaker for message in messages] == [speaker]:
        return messages[0].text
    return messages


def filled(parts: Mapping[str, Part]) -> dict[str, Part]:
    return {heading: part for heading, part in parts.items() if part}


def question(item: Item, reply: Reply | None = None) -> str:
    """What the model was asked, as text. A conversation includes the earlier answers that `reply` holds."""
    messages: list[tuple[str, str]] = []
    if item.system:
        messages.append(("system", item.system))
    if item.turns:
        earlier_answers = [turn.text for turn in reply.turns[:-1]] if reply else []
        for number, turn in enumerate(item.turns):
            messages.append(("user", turn))
            if number < len(earlier_answers):
                messages.append(("assistant", earlier_answers[number]))
    elif isinstance(item.prompt, str):
        messages.append(("user", item.prompt))
    else:
        messages += [(message["role"], str(message["content"])) for message in item.prompt]

    if len(messages) == 1:
        [(_role, text)] = messages
        return text
    return "\n\n".join(f"{role}: {text}" for role, text in messages)


def shown_context(options: Mapping[str, Any], item: Item, reply: Reply) -> str:
    """A metric's `context`, such as retrieved passages, filled in from the row and the reply.

    Raises `Misuse` if the template cannot be filled in.
    """
    template = options.get("context")
    if not template:
        return ""
    row = Row(item.row, reply=reply)
    if item.answer is not None:
        row["answer"] = item.answer
    context = render(template, row, "the judge's context")
    if context is None:
        raise Misuse(f'the judge\'s context {brief(template)} is null. For no context, give "".')
    parts = context if isinstance(context, list) else [context]
    return "\n\n".join(_as_text(part) for part in parts)


def _as_text(part: Any) -> str:
    return part if isinstance(part, str) else json.dumps(part, ensure_ascii=False, default=str)


def shown_reference(reference: AnswerKey | None, answer: AnswerKey | None) -> str:
    """What the judge is shown as right: `reference`, else the answer. An empty `reference` shows nothing."""
    key = answer if reference is None else reference
    if key in (None, "", []):
        return ""
    references = accepted(key, "reference")
    if len(references) == 1:
        return references[0]
    return "\n- ".join(["Any one of these:", *references])
