"""The words by which a reply announces its answer, or starts on another question, in common languages."""

import re
from collections import deque
from collections.abc import Iterator

from pytest_modeleval.scorers.text.unicode import IDEOGRAPHS

MAX_CUES = 50
"""How many are tried. A model that has collapsed may repeat one without end."""

LETTER = rf"[^\W\d_{IDEOGRAPHS}\uac00-\ud7a3]"
"""A letter of a script that puts spaces around its words and their endings."""

ANSWER = (
    "answers?|antwort(?:en)?|réponses?|respuestas?|respostas?|rispost[ae]|antwoord|svar(?:et)?|odpowiedź"
    "|odpověď|răspuns(?:ul)?|cevap|yanıt|jawaban(?:nya)?|jibu|đáp án|câu trả lời|ответ|відповідь|απάντηση"
    "|उत्तर|উত্তর|الإجابة|الجواب|پاسخ|התשובה"
)
_UNSPACED_ANSWER = "答案|答え|正解|回答|解答|答|정답|답변|답|คำตอบ"
IS = "ist|sind|lautet|est|sont|es|son|é|são|è|sono|zijn|är|er|je|este|adalah|ni|là|это|είναι|है|হল|هي|هو|היא"
"""Outside English."""
_IS = rf"is|are|(?:would|should|must|will|might|may|could|(?:seems|appears|has) to)(?: \w+ly| then)? be|{IS}"
_RIGHT = r"correct[ae]?s?|corret+[ao]s?|finale?|definitiva|giusta|akhir|đúng|الصحيحة|النهائية"
_TO_WHAT = (
    r"(?:to|for) (?:th(?:is|e|at)|your) (?:\w+ )?(?:question|problem|puzzle|riddle)|here|therefore|then"
)

# "If the answer is negative" and "a common wrong answer is 12" announce nothing.
_NOT_MEANT = re.compile(
    r"(?:\b(?:if|whether|unless|when|suppose|assuming|assume|hope|wenn|falls|si|se|если) (?:\w+ ){0,2}"
    r"|\b(?:this|wrong|incorrect|tempting|previous|earlier|falsche|mauvaise) |(?:如果|假设|若|错误的?))$",
    re.IGNORECASE,
)
_CONDITION = re.compile(r"(?:[.:!] |\n|\()(?:[Ii]f|Otherwise|Had)\b(?:[^.\n]|\.\d)*+\Z")


def cue_pattern(nouns: str = "", others: str = "") -> re.Pattern[str]:
    """What matches "the answer is" or "Answer:", with further English `nouns` for it and `others` whole."""
    said = [
        rf"\b(?:{ANSWER}{nouns and '|'}{nouns})(?: (?:{_RIGHT}))?"
        rf"(?: (?:{_TO_WHAT}))? (?:{_IS})(?!\w)(?: ?:)?",
        rf"\b(?:{ANSWER})(?:\(s\))?(?: (?:{_RIGHT}))?[\"']? ?(?::|[—=] )",
        rf"^[# ]{{0,9}}(?:(?:final|correct|the) ){{0,2}}(?:{ANSWER}|{_UNSPACED_ANSWER}) ?\n",
        rf"(?:{_UNSPACED_ANSWER})(?:(?:应该|应|就)?(?:[是为為选選]|は|은|는|คือ),?(?: ?:)?| ?[:\]])",
        *([others] if others else []),
    ]
    return re.compile("|".join(said), re.IGNORECASE | re.MULTILINE)


CUE = cue_pattern()


def cues(text: str, pattern: re.Pattern[str] = CUE) -> Iterator[re.Match[str]]:
    """Each cue that is meant as one, from the last to the first. Those after an "if" come last."""
    conditional = []
    for cue in reversed(deque(pattern.finditer(text), MAX_CUES)):
        before = text[max(cue.start() - 160, 0) : cue.start()]
        if _NOT_MEANT.search(before[-40:]):
            continue
        if _CONDITION.search(before):
            conditional.append(cue)
        else:
            yield cue
    yield from conditional


_QUESTION = (
    "question|q|frage|pregunta|pergunta|domanda|vraag|pytanie|soru|pertanyaan|swali|câu hỏi|вопрос"
    "|प्रश्न|السؤال|问题|問題|题目|題目|问|質問|질문|문제|คำถาม"
)
_TASK = "problema?|problème|exercise|exercice|ejercicio|aufgabe|задача|task|example|input|user|human"
NEW_QUESTION = re.compile(
    rf"^[ #>\[-]{{0,9}}(?i:{_QUESTION}) ?[:\]]|(?<![\w'])(?<!the )(?:Question|QUESTION|Q):"
    rf"|(?P<maybe>^[ #>\[-]{{0,9}}(?i:(?:new |next |another )?(?:{_QUESTION}|{_TASK})) ?\d{{0,3}} ?[:\]\n])",
    re.MULTILINE,
)
"""The label of a question. One in the group `maybe` may also head a part of the working."""

OR = "or|oder|ou|o|oppure|lub|veya|atau|или|或者?|还是|または|か|또는"
AND = "and|und|et|y|e|en|dan|ve|и|和|与|及|と|와|과"
