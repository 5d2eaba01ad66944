"""Finds cues: the words with which a reply announces its answer, such as "the answer is" or "Antwort:".

The word lists here cover about 20 languages. Each is a bare alternation, for use inside other patterns.
"""

import re

from pytest_modeleval.scorers.text.unicode import IDEOGRAPHS

ANSWER = (
    "answers?|antwort(?:en)?|réponses?|respuestas?|respostas?|rispost[ae]|antwoord|svar(?:et)?|odpowiedź"
    "|odpověď|răspuns(?:ul)?|cevap|yanıt|jawaban(?:nya)?|jibu|đáp án|câu trả lời|ответ|відповідь|απάντηση"
    "|उत्तर|উত্তর|الإجابة|الجواب|پاسخ|התשובה"
)
_UNSPACED_ANSWER = "答案|答え|正解|回答|解答|答|정답|답변|답|คำตอบ"
"""The word "answer" in scripts where no word boundary need surround it."""
FOREIGN_IS = (
    "ist|sind|lautet|est|sont|es|son|é|são|è|sono|zijn|är|er|je|este|adalah|ni|là|это|είναι|है|হল|هي|هو|היא"
)
OR = "or|oder|ou|o|oppure|lub|veya|atau|или|或者?|还是|または|か|또는"
AND = "and|und|et|y|e|en|dan|ve|и|和|与|及|と|와|과"
THEREFORE = (
    "so|therefore|thus|hence|consequently|finally|daher|somit|insgesamt|donc|por lo tanto|entonces|portanto"
    "|quindi|dus|jadi|итак|поэтому|所以|因此|したがって|따라서"
)
LESSER = (
    r"(?:second|next)[- ](?:best|closest|most likely)|runner-up|distractor|(?<=the )trap"
    r"|(?:worst|weakest)(?= (?:one|option|choice|answer)| $)"
)
"""What a reply calls an answer that it has not chosen."""

WORD_CHARACTER = rf"[^\W\d_{IDEOGRAPHS}\uac00-\ud7a3]"
"""A letter that would make its neighbour part of a longer word.

Chinese, Japanese and Korean are left out, since they put no space beside the B in "答案是B" or "B입니다".
"""

_IS = (
    r"is|are|(?:would|should|must|will|might|may|could|(?:seems|appears|has) to)(?: \w+ly| then)? be"
    rf"|{FOREIGN_IS}"
)
# Adjectives that follow their noun, as in "la réponse finale".
_ADJECTIVE = r"correct[ae]?s?|corret+[ao]s?|finale?|definitiva|giusta|akhir|đúng|الصحيحة|النهائية"
# What may come between "answer" and "is".
_ASIDE = r"(?:to|for) (?:th(?:is|e|at)|your) (?:\w+ )?(?:question|problem|puzzle|riddle)|here|therefore|then"
# And what may come after "is", before the answer itself.
_ADVERB = r"in fact|actually|indeed|therefore|thus|clearly|definitely|obviously"


def cue_pattern(extra_nouns: str = "", extra_cues: str = "") -> re.Pattern[str]:
    """A pattern for cues, to which a scorer can add its own.

    `extra_nouns` may stand for "answer" in "the answer is". `extra_cues` are whole cues.
    """
    nouns = f"{ANSWER}|{extra_nouns}" if extra_nouns else ANSWER
    forms = [
        # "answer is", "answer to this question would be:"
        rf"\b(?:{nouns})(?: (?:{_ADJECTIVE}))?(?: (?:{_ASIDE}))? (?:{_IS})"
        rf"(?:(?=n't )|(?!\w)(?:,? (?:{_ADVERB})(?=,? \S),?)?(?: ?:)?)",
        # "Answer:", "answer = "
        rf"\b(?:{ANSWER})(?:\(s\))?(?: (?:{_ADJECTIVE}))?[\"']? ?(?::|[—=] )",
        # "## Final answer", on a line of its own
        rf"^[# ]{{0,9}}(?:(?:final|correct|the) ){{0,2}}(?:{ANSWER}|{_UNSPACED_ANSWER}) ?\n",
        r"^(?:(?:my|best|final) ){0,2}guess:",
        # "答案是", "정답:"
        rf"(?:{_UNSPACED_ANSWER})(?:(?:应该|应|就)?(?:[是为為选選]|は|은|는|คือ),?(?: ?:)?| ?[:\]])",
    ]
    if extra_cues:
        forms.append(extra_cues)
    return re.compile("|".join(forms), re.IGNORECASE | re.MULTILINE)


CUE = cue_pattern()

# Both patterns are matched against the text that ends where a cue begins.
_CANCELS_CUE = re.compile(
    # It is supposed: "if the answer is", "you might think the answer is"
    r"(?:\b(?:if|whether|unless|when|suppose|assuming|assume|hope|wenn|falls|si|se|если) (?:\w+ ){0,2}"
    r"|\b(?:(?:you|one|some|many|people) (?:might|may|could) \w+|at first(?: glance| sight)?,?"
    r"|(?:first|initially|originally) thought|(?:some|many)(?: \w+)? (?:say|claim|think)) (?:\w+ ){0,3}"
    # It is some other answer: "the wrong answer is"
    r"|\b(?:this|wrong|incorrect|tempting|previous|earlier|another|similar|naive|intuitive|initial|student's"
    r"|falsche|mauvaise) "
    # What follows is about the answer: "Reason for my answer:", "Time to answer:"
    r"|\b(?:confiden\w+|probability|likelihood|sure(?: I am)?|certainty|explanation|reasons?|reasoning"
    r"|justification|rationale|sources?|evidence|basis) (?:of|in|for|about|behind) (?:\w+ ){0,2}"
    r"|\b(?:check(?:ing)?|verify(?:ing)?|how I (?:got|found|reached)) (?:the|my|our|this) "
    r"|\btime (?:\w+ )?to |\bprint\(f?[\"'](?:\w+ ){0,2}|(?:如果|假设|若|错误的?))$",
    re.IGNORECASE,
)
_CANCEL_REACH = 60
_SIDE_REMARK = re.compile(rf"(?:[.:!] |\n|\()(?:[Ii]f|Otherwise|Had)\b(?:[^.\n]|\.\d)*+\Z|\b(?i:{LESSER}) \Z")
_REMARK_REACH = 160


def is_cancelled(cue: re.Match[str]) -> bool:
    """Whether a cue announces nothing: "if the answer is negative", "a common wrong answer is 12"."""
    return bool(_CANCELS_CUE.search(cue.string[max(cue.start() - _CANCEL_REACH, 0) : cue.start()]))


def is_side_remark(cue: re.Match[str]) -> bool:
    """Whether a cue gives the answer to another question, or the second best.

    One of the first kind is "If tax were included, the answer would be 30".
    """
    return bool(_SIDE_REMARK.search(cue.string[max(cue.start() - _REMARK_REACH, 0) : cue.start()]))
