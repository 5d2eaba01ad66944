"""Asks a model whether a reply meets a rubric."""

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
    shown = {name: part for name, part in parts.items() if part}
    return ask(judge, rubric, shown, text, judge_tokens, judge_decoding)


def judged_refusal(text: str, item: Item, judge: Judge, decoding: Any = None) -> Score:
    """The judge finds that the reply opens by declining."""
    return ask(judge, REFUSAL_RUBRIC, {"QUESTION": question(item)}, text, decoding=decoding)


def question(item: Item, reply: Reply | None = None) -> str:
    """What the model was asked. A conversation includes the earlier replies that `reply` holds."""
    said = [("system", item.system)] if item.system else []
    if item.turns:
        earlier = [turn.text for turn in reply.turns[:-1]] if reply else []
        for at, turn in enumerate(item.turns):
            said += [("user", turn), *(("assistant", text) for text in earlier[at : at + 1])]
    elif isinstance(item.prompt, str):
        said.append(("user", item.prompt))
    else:
        said += [(message["role"], str(message["content"])) for message in item.prompt]
    return said[0][1] if len(said) == 1 else "\n\n".join(f"{role}: {text}" for role, text in said)


def shown_context(options: Mapping[str, Any], item: Item, reply: Reply) -> str:
    """A metric's `context`, filled in from the row and the reply. Raises `Misuse`."""
    if not (template := options.get("context")):
        return ""
    row = Row(item.row, reply=reply, **{} if item.answer is None else {"answer": item.answer})
    value = render(template, row, "the judge's context")
    if value is None:
        raise Misuse(f'the judge\'s context {brief(template)} is null. For no context, give "".')
    parts = value if isinstance(value, list) else [value]
    return "\n\n".join(
        part if isinstance(part, str) else json.dumps(part, ensure_ascii=False, default=str) for part in parts
    )


def shown_reference(reference: AnswerKey | None, answer: AnswerKey | None) -> str:
    """What the judge is shown as right: `reference`, else the answer. An empty `reference` shows nothing."""
    key = answer if reference is None else reference
    if key in (None, "", []):
        return ""
    first, *others = accepted(key, "reference")
    return "\n- ".join(["Any one of these:", first, *others]) if others else first
