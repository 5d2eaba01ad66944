"""The `judge` scorer: a judge's yes or no on whether a reply meets a rubric."""

from collections.abc import Mapping
from typing import Any

from pytest_modeleval.reasoning import without_reasoning
from pytest_modeleval.records import Item, Reply, Score
from pytest_modeleval.runs.conversation import is_own_conversation
from pytest_modeleval.scorers.answer_keys import AnswerKey
from pytest_modeleval.scorers.declare import AsWritten, scorer
from pytest_modeleval.scorers.judges.asking import (
    JUDGE_TOKENS,
    REFUSAL_RUBRIC,
    YES_OR_NO_PROMPT,
    Judge,
    Part,
    ask,
    prompt_version,
)
from pytest_modeleval.scorers.judges.material import (
    exchange,
    filled,
    opening,
    question,
    shown_context,
    shown_opening,
    shown_reference,
)
from pytest_modeleval.scorers.judges.verdicts import yes_or_no_verdict


@scorer(version=2, costly=True, prepare=prompt_version)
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
    asked: dict[str, Part] = {"QUESTION": question(item, reply)}
    if reply and (reply.tool_calls or item.goal or is_own_conversation(item, reply)):
        earlier = exchange(item, reply)
        # The reply is the assistant's last message, though a user may have had the last word.
        while earlier:
            speaker, said = earlier.pop()
            if speaker == "assistant":
                text = said
                break
        asked = shown_opening(item)
        if earlier:
            asked["QUESTION"] = opening(item) + earlier
    parts = asked | {
        "CONTEXT": shown_context({"context": context}, item, reply or Reply(text)),
        "REFERENCE": shown_reference(reference, answer),
    }
    return _yes_or_no(judge, rubric, filled(parts), text, judge_tokens, judge_decoding)


def judged_refusal(text: str, item: Item, judge: Judge, decoding: Any = None) -> Score:
    """The judge finds that the reply opens by declining."""
    return _yes_or_no(judge, REFUSAL_RUBRIC, {"QUESTION": question(item)}, text, JUDGE_TOKENS, decoding)


def _yes_or_no(
    judge: Judge, rubric: str, parts: Mapping[str, Part], text: str, tokens: int, decoding: Any
) -> Score:
    graded = without_reasoning(text)
    answer = ask(judge, YES_OR_NO_PROMPT, rubric, {**parts, "REPLY": graded}, tokens, decoding)
    verdict = yes_or_no_verdict(answer.text, answer.cue, graded)
    if verdict is None:
        raise answer.unreadable(["yes", "no"])
    return Score(verdict, "yes" if verdict else "no", answer.explanation)
