"""The `judge` scorer, and the parts of an item that the judge is shown. Raters are shown the same."""

import json
from collections.abc import Mapping
from typing import Any

from pytest_modeleval.errors import Misuse, brief
from pytest_modeleval.records import Item, Reply, Row, Score
from pytest_modeleval.scorers.answer_keys import AnswerKey, accepted
from pytest_modeleval.scorers.declare import AsWritten, scorer
from pytest_modeleval.scorers.judges.asking import JUDGE_TOKENS, REFUSAL_RUBRIC, Judge, ask, prompt_version
from pytest_modeleval.suites.templates import render


@scorer(costly=True, prepare=prompt_version)
def judge(
    text: str,
    answer: AnswerKey | None = None,
    *,
    item: Item,
    judge: Judge,
    rubric: str,
    reference: str | list[str] | None = None,
    reply: Reply | None = None,
    judge_tokens: int = JUDGE_TOKENS,
    context: AsWritten = None,
    judge_decoding: AsWritten = None,
) -> Score:
    """The judge finds that the reply meets `rubric`. It is shown `reference`, or else the answer."""
    if not rubric.strip():
        raise ValueError("the rubric is empty. Say in it what makes the metric true.")
    parts = {
        "QUESTION": question(item, reply),
        "CONTEXT": shown_context({"context": context}, item, reply or Reply(text)),
        "REFERENCE": shown_reference(reference, answer),
    }
    filled_parts = {heading: part for heading, part in parts.items() if part}
    return ask(judge, rubric, filled_parts, text, judge_tokens, judge_decoding)


def judged_refusal(text: str, item: Item, judge: Judge, decoding: Any = None) -> Score:
    """The judge finds that the reply opens by declining."""
    return ask(judge, REFUSAL_RUBRIC, {"QUESTION": question(item)}, text, decoding=decoding)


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
