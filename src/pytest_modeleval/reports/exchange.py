"""What an item asked and what its reply said, as labelled texts in the order of the conversation.

A reply that used a tool might give:

    ("reasoning", "<think>Look it up.</think>"), ("assistant", 'read({"sku": "bolt"})'), ("tool", "5 free"),
    ("assistant", "Five.")
"""

from collections.abc import Iterator
from math import exp

from pytest_modeleval import figures
from pytest_modeleval.errors import excerpt
from pytest_modeleval.reasoning import answer_spans, has_reasoned, is_unclosed
from pytest_modeleval.records import Item, Message, Prompt, Reply
from pytest_modeleval.runs.conversation import as_json_text, end_of_prompt, message_text

Part = tuple[str, str]
"""A label and its text."""

NO_LABEL = ""
"""A reply that is a single answer needs none."""
SCORED = "scored"
"""The label of the texts that the model did not write, and only gave a probability."""
LONGEST_CONTINUATION = 100
SMALLEST_PROBABILITY = 1e-4


def asked(item: Item) -> Iterator[Part]:
    """The prompt or the document, and then the answer key."""
    if item.system:
        yield "system", item.system
    if item.goal:
        yield "goal", item.goal
    if item.turns:
        for number, turn in enumerate(item.turns, start=1):
            yield f"turn {number}", turn
    elif item.prompt and not item.user_opens:
        yield from _prompt(item.prompt)
    elif "text" in item.row:
        yield "text", as_json_text(item.row["text"])
    for call in item.calls or ():
        if call.get("prompt"):
            yield from _prompt(call["prompt"])
    if isinstance(item.answer, str):
        yield "answer", item.answer
    elif item.answer is not None:
        yield "answer", " | ".join(item.answer)


def said(item: Item, reply: Reply) -> Iterator[Part]:
    """All that followed the first prompt, with reasoning set apart from answers."""
    if reply.error is not None:
        yield "error", reply.error
        return

    if reply.calls:
        yield from _results_of_calls(item, reply)
    elif any(message.get("role") == "assistant" for message in reply.transcript or ()):
        yield from _transcript(item, reply)
    elif reply.turn_outputs:
        yield from _turns(item, reply)
    elif reply.output or not reply.logprobs:
        # An empty output is shown too, unless only log-probabilities were asked for.
        yield from _reasoning_and_answer(NO_LABEL, reply)

    if reply.logprobs:
        yield SCORED, "\n".join(_scored_texts(item, reply))
    for label, value in (("tool_calls", reply.tool_calls), ("state", reply.state), ("meta", reply.meta)):
        if value:
            yield label, as_json_text(value)


def _prompt(prompt: Prompt) -> list[Part]:
    if isinstance(prompt, str):
        return [("prompt", prompt)]
    return [_message(message) for message in prompt]


def _reasoning_and_answer(label: str, reply: Reply) -> Iterator[Part]:
    yield from _reasoning(reply)
    yield label, reply.text


def _reasoning(reply: Reply) -> Iterator[Part]:
    """All of the output that is not its answer, if the model reasoned."""
    output = reply.output
    if is_unclosed(output, *reply.tags):
        label = "unfinished reasoning"
    elif has_reasoned(output, *reply.tags):
        label = "reasoning"
    else:
        return
    stretches, position = [], 0
    for start, end in answer_spans(output, *reply.tags):
        stretches.append(output[position:start])
        position = end
    stretches.append(output[position:])
    yield label, "\n".join(stretch for stretch in stretches if stretch)


def _turns(item: Item, reply: Reply) -> Iterator[Part]:
    """A conversation without tools. Its first question is the prompt, and is left out."""
    questions = item.turns or []
    for number, turn in enumerate(reply.turns):
        if 0 < number < len(questions):
            yield "user", questions[number]
        yield from _reasoning_and_answer("assistant", turn)


def _transcript(item: Item, reply: Reply) -> Iterator[Part]:
    """The messages that followed the prompt.

    The transcript holds the last message of each turn without its reasoning. So the turn's whole output is
    shown in that message's place.
    """
    transcript = reply.transcript or []
    answers = _answers_by_position(reply)
    for position in range(end_of_prompt(item, transcript), len(transcript)):
        message = transcript[position]
        role, text = _message(message)
        if position in answers:
            yield from _reasoning_and_answer(role, answers[position])
            if message.get("tool_calls"):
                yield _message(message | {"content": ""})
        elif role == "user" and position - 1 not in answers and text.startswith("Error: "):
            # Our answer to a tool call that could not be read.
            yield "modeleval", text
        else:
            yield from _reasoning(reply.saying(message.get("output", "")))
            yield role, text


def _answers_by_position(reply: Reply) -> dict[int, Reply]:
    """Each turn, under the position in the transcript of the message that ends it."""
    transcript = reply.transcript or []
    if not reply.turn_outputs:
        return {len(transcript) - 1: reply} if transcript[-1].get("role") == "assistant" else {}
    answers, start = {}, 0
    for turn in reply.turns:
        if turn.transcript:
            answers[start + len(turn.transcript)] = turn
            start += len(turn.transcript) + 1
    return answers


def _results_of_calls(item: Item, reply: Reply) -> Iterator[Part]:
    """For an item of another harness, which lists its own requests: for text, or for log-probabilities."""
    for call, result in zip(item.calls or (), reply.calls or (), strict=False):
        if isinstance(result, str):
            yield from _reasoning_and_answer(NO_LABEL, reply.saying(result))
        else:
            scored = zip(call["continuations"], result, strict=True)
            yield SCORED, "\n".join(_how_likely(text, logprob) for text, (logprob, _) in scored)


def _scored_texts(item: Item, reply: Reply) -> Iterator[str]:
    for text, logprob in (reply.logprobs or {}).items():
        tokens = len(reply.tokens[text]["ends"]) if reply.tokens and text in reply.tokens else 0
        if tokens < 2:
            yield _how_likely(text, logprob)
            continue
        # Any long text is all but impossible as a whole. The geometric mean of its tokens says more.
        name = "the text" if text == item.row.get("text") else _quoted(text)
        yield f"{name}: a typical token of its {tokens} is {_probability(logprob / tokens)} likely"


def _how_likely(text: str, logprob: float) -> str:
    return f"{_quoted(text)}: {_probability(logprob)} likely (log-probability {logprob:.2f})"


def _quoted(text: str) -> str:
    return repr(excerpt(text, LONGEST_CONTINUATION))


def _probability(logprob: float) -> str:
    probability = exp(min(logprob, 0))
    if probability < SMALLEST_PROBABILITY:
        return f"under {figures.value(SMALLEST_PROBABILITY, share=True)}"
    return figures.value(probability, share=True)


def _message(message: Message) -> Part:
    return str(message.get("role")), message_text(message)
