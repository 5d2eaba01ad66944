"""Narrows a reply to the region in which to look for its answer."""

import re
from collections.abc import Callable

from pytest_modeleval.reasoning import without_reasoning
from pytest_modeleval.scorers.answers.cues import CUE
from pytest_modeleval.scorers.answers.json_answer import with_json_answers_as_text
from pytest_modeleval.scorers.answers.markup import without_markup

FindAnswer = Callable[[str], object]
"""A scorer's own search of a text. Its result is true if it found something."""


def answer_region(reply: str, find_answer: FindAnswer, clean: Callable[[str], str] = without_markup) -> str:
    """The part of `reply` that answers the question asked, after `clean` has removed its styling.

    Reasoning is dropped, and so is everything from a question that the model made up. If what remains has
    `<answer>` blocks, the region is the last of them.
    """

    def find_answer_in_block(part: str) -> object:
        return find_answer(_last_answer_block(part))

    text = without_reasoning(reply)
    text = with_json_answers_as_text(text)
    text = clean(text)
    text = _before_made_up_question(text, find_answer_in_block)
    return _last_answer_block(text)


_ANSWER_BLOCK = re.compile(r"<answer>((?:(?!</?answer>).)*+)</answer>", re.DOTALL)


def _last_answer_block(text: str) -> str:
    """The content of the last `<answer>` block. With no whole block, all of `text` without stray tags."""
    blocks: list[str] = _ANSWER_BLOCK.findall(text)
    if blocks:
        return blocks[-1].strip()
    return re.sub("</?answer>", "", text).strip()


_QUESTION = (
    "question|q|frage|pregunta|pergunta|domanda|vraag|pytanie|soru|pertanyaan|swali|câu hỏi|вопрос"
    "|प्रश्न|السؤال|问题|問題|题目|題目|问|質問|질문|문제|คำถาม"
)
_TASK = "problema?|problème|exercise|exercice|ejercicio|aufgabe|задача|task|example|input|user|human"
_QUESTION_LABEL = re.compile(
    # "Question:" in any language, at the start of a line
    rf"^[ #>\[-]{{0,9}}(?i:{_QUESTION}) ?[:\]]"
    # "Question:" or "Q:" in the middle of one
    r"|(?<![\w'])(?<!the )(?:Question|QUESTION|Q):"
    # "Problem 2:", "## Example": these may also head a part of the working
    rf"|(?P<doubtful>^[ #>\[-]{{0,9}}(?i:(?:new |next |another )?(?:{_QUESTION}|{_TASK}))"
    r" ?\d{0,3} ?[:\]\n])",
    re.MULTILINE,
)
_LINE_WITH_QUESTION_MARK = re.compile(r"\s*+[^?\n]{0,600}+\?")
# After a label, the question's own words: up to a question mark, the line's end, "answer" or "A:".
_QUESTION_WORDING = re.compile(r"\s*+.*?(?=\?|\n|\b(?i:answer)\b|\bA:|$)")
_GIVES_UP = re.compile(r"(?i)\b(?:do(?:n't| not) know|can(?:'t| ?not)|not sure|no idea|unknown|unclear)\b")


def _before_made_up_question(text: str, find_answer: FindAnswer) -> str:
    """Cut `text` into parts at labels such as "Question:", and give the first part that answers.

    A label that comes after an answer starts a question that the model made up. A label that comes before
    any answer only repeats ours:

        Question: What is 2 + 3?    <- ours, repeated. Its 2 and 3 are no answer.
        It is 5.
        Question: What is 4 + 4?    <- made up. The text is cut here.
        It is 8.

    "I don't know" counts as answering. If no earlier part answers, the last part is given.
    """
    part_start = 0
    previous_label_end = 0
    for label in _QUESTION_LABEL.finditer(text):
        since_previous_label = text[previous_label_end : label.start()]
        previous_label_end = label.end()
        if label["doubtful"]:
            asks = _LINE_WITH_QUESTION_MARK.match(text, label.end())
            if not asks and not _announces_an_answer(since_previous_label):
                continue

        part = text[part_start : label.start()]
        follows_a_label = part_start > 0
        response = _QUESTION_WORDING.sub("", part, count=1) if follows_a_label else part
        if response.strip() and (find_answer(response) or _GIVES_UP.search(response)):
            return part
        part_start = label.end()
    return text[part_start:]


def _announces_an_answer(text: str) -> bool:
    return bool(CUE.search(text)) or any(mark in text for mark in ("\\boxed", "####", "</answer>"))
