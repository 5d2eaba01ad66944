"""What an item asked and what its reply said, as labelled texts in their order."""

import json
from collections.abc import Iterator

from pytest_modeleval.errors import excerpt
from pytest_modeleval.reasoning import answer_spans, has_reasoned, is_unclosed
from pytest_modeleval.records import Item, Message, Prompt, Reply

Part = tuple[str, str]
"""A label and its text. A lone answer has no label."""


def asked(item: Item) -> Iterator[Part]:
    """The prompt or the document, and then the answer key."""
    if item.system:
        yield "system", item.system
    if item.turns:
        yield from ((f"turn {number}", turn) for number, turn in enumerate(item.turns, 1))
    elif item.prompt:
        yield from _prompt(item.prompt)
    elif "text" in item.row:
        yield "text", _text(item.row["text"])
    for call in item.calls or ():
        if call.get("prompt"):
            yield from _prompt(call["prompt"])
    if item.answer is not None:
        yield "answer", item.answer if isinstance(item.answer, str) else " | ".join(item.answer)


def said(item: Item, reply: Reply) -> Iterator[Part]:
    if reply.error is not None:
        yield "error", reply.error
        return
    if reply.calls:
        yield from _calls(item, reply)
    elif any(message.get("role") == "assistant" for message in reply.transcript or ()):
        yield from _transcript(item, reply)
    elif reply.turn_outputs:
        questions = item.turns or []
        for number, turn in enumerate(reply.turns):
            if 0 < number < len(questions):
                yield "user", questions[number]
            yield from _spoken("assistant", turn)
    elif reply.output or not reply.logprobs:
        yield from _spoken("", reply)
    if reply.logprobs:
        yield "logprobs", "\n".join(_scored(*pair) for pair in reply.logprobs.items())
    for label in ("tool_calls", "state", "meta"):
        if value := getattr(reply, label):
            yield label, _text(value)


def _prompt(prompt: Prompt) -> list[Part]:
    return [("prompt", prompt)] if isinstance(prompt, str) else [_message(message) for message in prompt]


def _spoken(label: str, reply: Reply) -> Iterator[Part]:
    yield from _reasoning(reply)
    yield label, reply.text


def _reasoning(reply: Reply) -> Iterator[Part]:
    """All of the output that is not its answer."""
    output = reply.output
    unclosed = is_unclosed(output, *reply.tags)
    if unclosed or has_reasoned(output, *reply.tags):
        edges = [0, *(edge for span in answer_spans(output, *reply.tags) for edge in span), len(output)]
        stretches = (output[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))
        yield "unfinished reasoning" if unclosed else "reasoning", "\n".join(filter(None, stretches))


def _transcript(item: Item, reply: Reply) -> Iterator[Part]:
    """What followed the prompt. A turn's last message has lost its reasoning, so its output stands in."""
    messages, turns = reply.transcript or [], iter(reply.turns)
    prompt = item.prompt if isinstance(item.prompt, str) else item.prompt[-1].get("content")
    start = next((at + 1 for at, message in enumerate(messages) if message.get("content") == prompt), 0)
    later = (item.turns or [])[1:]
    for message, following in zip(messages[start:], [*messages[start + 1 :], None], strict=False):
        role, text = _message(message)
        ends_turn = following is None or (following.get("role") == "user" and following["content"] in later)
        if role == "assistant" and ends_turn and (turn := next(turns, None)):
            yield from _spoken(role, turn)
            if message.get("tool_calls"):
                yield _message(message | {"content": ""})
        elif role == "user" and text not in later and text.startswith("Error: "):
            # Our answer to a tool call that could not be read.
            yield "modeleval", text
        else:
            yield from _reasoning(reply.saying(message.get("output", "")))
            yield role, text


def _calls(item: Item, reply: Reply) -> Iterator[Part]:
    for call, result in zip(item.calls or (), reply.calls or (), strict=False):
        if isinstance(result, str):
            yield from _spoken("", reply.saying(result))
        else:
            pairs = zip(call["continuations"], result, strict=True)
            yield "logprobs", "\n".join(_scored(text, logprob) for text, (logprob, _) in pairs)


def _scored(text: str, logprob: float) -> str:
    return f"{logprob:.2f} {excerpt(text, 100)!r}"


def _message(message: Message) -> Part:
    calls = (call.get("function", call) for call in message.get("tool_calls") or ())
    lines = [
        _text(message.get("content") or ""),
        *(f"{c.get('name')}({_text(c.get('arguments'))})" for c in calls),
    ]
    return str(message.get("role")), "\n".join(filter(None, lines))


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=repr)
