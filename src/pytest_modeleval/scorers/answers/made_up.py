"""Drops what a model makes up after its answer: a further question, and the answer to that.

The reply is cut into parts at labels such as "Question:", and at any token that ends a turn. A label before
any answer is taken to repeat our question, and one after an answer to start a made-up one:

    Question: What is 2 + 3?    ours, repeated
    It is 5.                    the reply's own part
    Question: What is 4 + 4?    made up
    It is 8.
"""

import re
from collections.abc import Callable

from pytest_modeleval.scorers.answers.asides import TURN_END
from pytest_modeleval.scorers.answers.cues import CUE
from pytest_modeleval.scorers.answers.statements import Passage

_QUESTION = (
    "question|frage|pregunta|pergunta|domanda|vraag|pytanie|soru|pertanyaan|swali|câu hỏi|вопрос"
    "|प्रश्न|السؤال|问题|問題|题目|題目|问|質問|질문|문제|คำถาม"
)
_TASK = "problema?|problème|exercise|exercice|ejercicio|aufgabe|задача|task|example|input|user|human"
_LINE_START = r"^[ #>\[-]{0,9}"
_LABEL = re.compile(
    rf"(?P<turn_end>{re.escape(TURN_END)})"
    # "Question:" in any language at the start of a line, or in English in the middle of one
    rf"|{_LINE_START}(?i:{_QUESTION}) ?[:\]]|(?<![\w'])(?<!the )(?:Question|QUESTION):"
    # "Q:", which may also name a point or a quantity
    rf"|(?P<q>(?:{_LINE_START}|(?<=[.!?] ))[Qq] ?[:\]])|(?P<q_in_sentence>(?<![\w'])Q:)"
    # "Problem 2:", "## Example": a heading, of either a question or a part of the working
    rf"|(?P<heading>{_LINE_START}(?i:(?:new |next |another )?(?:{_QUESTION}|q|{_TASK})) ?"
    r"(?:\d{0,3} ?[:\]\n]|\d{1,3}\. ))",
    re.MULTILINE,
)
_UP_TO_QUESTION_MARK = re.compile(r"\s*+[^?\n]{0,600}+\?")
# A question with no question mark ends with its line, or at "answer" or "A:".
_QUESTION_WORDING = re.compile(r"\s*+.*?(?:\?|\n|(?=\b(?i:answer)\b|\bA:)|$)")
_FOUR_WORDS = re.compile(r"\s*+(?:[^\W\d]{2,20}+[^\n=]{1,20}?\b){4}")
_POINT_P = re.compile(r"\bP ?:")
_GIVES_UP = re.compile(r"(?i)\b(?:do(?:n't| not) know|can(?:'t| ?not)|not sure|no idea|unknown|unclear)\b")
# One sentence that only says what is to come, perhaps after a "Sure!".
_PLAN = re.compile(
    r"(?i)(?:(?:sure|okay|ok|certainly|of course)\b\W*+)?"
    r"(?:(?:I(?:'ll| will| am going to)|we(?:'ll| will)|let(?: me|'s| us))\b(?![^\n]*\b(?:say|go with|get)\b)"
    r"[^.=\n]*+\.?)?"
)


def own_part(passage: Passage, holds_answer: Callable[[Passage], bool]) -> Passage:
    """The first part that, apart from its question, holds an answer or gives up. Otherwise the last part."""
    text = passage.text
    part_start = 0
    follows_question = False
    previous_label_end = 0
    for label in _LABEL.finditer(text):
        since_previous_label = text[previous_label_end : label.start()]
        previous_label_end = label.end()
        if not _starts_another_part(label, since_previous_label):
            continue

        if follows_question and (wording := _QUESTION_WORDING.match(text, part_start, label.start())):
            part_start = wording.end()
        part = passage.cut(part_start, label.start())
        if label["turn_end"] and part.text:
            return part
        is_plan = _PLAN.fullmatch(part.text) and not _announces_an_answer(part.text)
        if not is_plan and (holds_answer(part) or _GIVES_UP.search(part.text)):
            return part
        part_start = label.end()
        follows_question = not label["turn_end"]

    if follows_question and (question := _UP_TO_QUESTION_MARK.match(text, part_start)):
        part_start = question.end()
    return passage.cut(part_start)


def _starts_another_part(label: re.Match[str], before: str) -> bool:
    """A heading may only divide the working, and "Q:" may name something. These need a further sign."""
    if label.lastgroup in (None, "turn_end"):
        return True
    asks = bool(_UP_TO_QUESTION_MARK.match(label.string, label.end()))
    if label["heading"]:
        return asks or _announces_an_answer(before)
    if label["q_in_sentence"]:
        return asks and _announces_an_answer(before)
    if _POINT_P.search(before):
        return False
    return asks or _announces_an_answer(before) or bool(_FOUR_WORDS.match(label.string, label.end()))


def _announces_an_answer(text: str) -> bool:
    return bool(CUE.search(text)) or any(mark in text for mark in ("\\boxed", "####", "</answer>"))
