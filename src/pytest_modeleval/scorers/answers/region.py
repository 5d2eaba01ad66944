"""Narrows a reply to the region in which to look for its answer."""

import re
from collections.abc import Callable

from pytest_modeleval.reasoning import without_reasoning
from pytest_modeleval.scorers.answers.cues import CUE
from pytest_modeleval.scorers.answers.json_answer import with_json_answers_as_text
from pytest_modeleval.scorers.answers.markup import without_markup

FindAnswer = Callable[[str], object]
"""A scorer's test of whether a text holds an answer, which it does if the result is true."""


def answer_region(reply: str, find_answer: FindAnswer, clean: Callable[[str], str] = without_markup) -> str:
    """The part of `reply` that answers the question asked, after `clean` has removed its styling.

    Reasoning is dropped. So is a question that the model made up, and all after it, if an answer comes before
    it. If what remains has `<answer>` blocks, the region is the last of them.
    """

    def find_answer_in_block(part: str) -> object:
        return find_answer(_last_answer_block(part))

    text = without_reasoning(reply)
    text = with_json_answers_as_text(text)
    text = clean(text)
    text = _first_answered_part(text, find_answer_in_block)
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
    # "Problem 2:", "## Example": a heading, of either a question or a part of the working
    rf"|(?P<heading>^[ #>\[-]{{0,9}}(?i:(?:new |next |another )?(?:{_QUESTION}|{_TASK}))"
    r" ?\d{0,3} ?[:\]\n])",
    re.MULTILINE,
)
_LINE_WITH_QUESTION_MARK = re.compile(r"\s*+[^?\n]{0,600}+\?")
# After a label, the question's own words: up to a question mark, the line's end, "answer" or "A:".
_QUESTION_WORDING = re.compile(r"\s*+.*?(?=\?|\n|\b(?i:answer)\b|\bA:|$)")
# These words count anywhere, even in "Let x be the unknown".
_GIVES_UP = re.compile(r"(?i)\b(?:do(?:n't| not) know|can(?:'t| ?not)|not sure|no idea|unknown|unclear)\b")


def _first_answered_part(text: str, find_answer: FindAnswer) -> str:
    """Cut `text` into parts at labels such as "Question:", and give the first part that holds an answer.

    A label before any answer is taken to repeat our question, and one after an answer to start a made-up one:

        Question: What is 2 + 3?    <- ours, repeated. The first part with an answer starts here.
        It is 5.
        Question: What is 4 + 4?    <- made up. That part ends here.
        It is 8.

    A part holds an answer if, apart from its question, it passes `find_answer` or gives up ("I don't know").
    If no earlier part holds one, the last part is given.

    A heading such as "Problem 2:" may only divide the working. It counts as a label if the text after it has
    a question mark in its first line, or if an answer was announced since the previous label or heading.

    There are three limits:

    - The part is given with its question, which the scorer then searches too. `stated_number` reads
      "Question: What is 2 + 3?" and then "I don't know." as 3.
    - An answer that fails `find_answer`, such as "five" or "Oslo (or Bergen)", does not end the search. The
      answer to a made-up question after it is read in its place.
    - An opening remark that passes `find_answer`, such as "I'll use 2 steps.", does end the search. If our
      question is repeated after it, the real answer is dropped.
    """
    part_start = 0
    previous_label_end = 0
    for label in _QUESTION_LABEL.finditer(text):
        since_previous_label = text[previous_label_end : label.start()]
        previous_label_end = label.end()
        if label["heading"]:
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
