"""Removes what stands beside an answer and could be taken for it: a confidence, or an end marker."""

import re

_GAP = r"[ *_]{0,6}+"
_FIGURE = (
    r"(?:(?:about|around|roughly|approximately) |~)?\$?"
    rf"(?:\d{{1,3}}(?:\.\d{{1,4}})?(?: ?(?:\\?%|percent)| ?(?:/|out of) ?\d{{1,3}})?(?!\d)"
    rf"|(?:very )?(?:high|medium|moderate|low)\b)\$?{_GAP}"
)
_CONFIDENCE = r"(?:confidence|certainty)(?: (?:level|score|rating))?"
_IN_THE_ANSWER = r" (?:in|of|for|on|about) (?:the|my|this|that) (?:final )?(?:answer|result)"
_SCALE = r"(?: ?\([^()\n]{1,20}\))?"
_SURE = r"(?:confident|sure|certain)"

_STATED_CONFIDENCE = "|".join(
    [
        # "Confidence: 85%", "confidence in my answer (0-100) = 85"
        rf"(?:(?:my|overall|answer) )?(?:{_CONFIDENCE}(?:{_IN_THE_ANSWER})?|置信度){_SCALE}{_GAP}[:=：]"
        rf"{_GAP}\n?{_FIGURE}",
        # With "is", it must be the model's own: "the confidence level is 95%" may answer the question.
        rf"(?:my {_CONFIDENCE}(?:{_IN_THE_ANSWER})?|{_CONFIDENCE}{_IN_THE_ANSWER}) (?:is"
        rf"|at):?{_GAP}{_FIGURE}",
        rf"(?:(?<=\. )|^){_CONFIDENCE} is {_FIGURE}",
        rf"(?:I(?: would|'d)? (?:rate|put) my {_CONFIDENCE} (?:as|at) {_FIGURE}|I have {_FIGURE}confidence)",
        r"(?:the )?(?:probability|chance|likelihood) (?:that )?(?:(?:the|my|this) answer is|I am|I'm) "
        rf"(?:correct|right)(?: is|:){_GAP}{_FIGURE}",
        # "I am 90% sure", "with 90% confidence", "(90% confident)", "(confidence 0.9)"
        rf"I(?:'m|’m| am) {_GAP}{_FIGURE}{_SURE}(?: that\b)?",
        rf"with (?:an? )?{_GAP}(?:{_FIGURE}{_CONFIDENCE}(?! interval)|{_CONFIDENCE}(?: of)?{_GAP}{_FIGURE})",
        rf"(?:(?<=\()|(?<=, )){_FIGURE}(?:{_SURE}|{_CONFIDENCE})(?=[).]|$)",
        rf"(?:(?<=\()|(?<=, )|^){_CONFIDENCE}{_GAP}(?:- )?{_FIGURE}",
    ]
)
_CONFIDENCE_ASIDE = re.compile(
    # With the comma or the dash that leads to it, and the stars or brackets around it.
    r"(?:(?P<own_sentence>(?<=[.!]) )|[,;] | [-–—|] | )?(?P<bracket>[(\[])?\*{0,2}(?<![a-z])"
    rf"(?:{_STATED_CONFIDENCE})(?(bracket)[)\]]?)(?(own_sentence)\.?)"
    r"|<confidence>[^<>]{0,40}</confidence>",
    re.IGNORECASE | re.MULTILINE,
)
# "Answer and confidence (0-100): 8, 85%"
_ANSWER_AND_CONFIDENCE = re.compile(
    rf"(answer) and {_CONFIDENCE}{_SCALE}{_GAP}:(.{{1,200}}), {_FIGURE}\.?$", re.IGNORECASE | re.MULTILINE
)
_MAY_HOLD_CONFIDENCE = ("confiden", "certain", "sure", "置信度", "probability", "chance", "likelihood")

TURN_END = "<|end of turn|>"
"""Stands for any model's token that ends its turn. What follows one is made up."""
_TURN_END = re.compile(
    r"<[|｜](?:im_end|eo[mt]_id|end|end[\w▁]{1,20})[|｜]>|</s>|<eos>|<end_of_turn>|<turn\|>", re.IGNORECASE
)
# Markers that a prompt asks for, after the answer or after a part of the reply.
_END_MARKER = re.compile(
    r"(?:(?i:<\|\w{1,30}\|>|</?(?:eo[a-z]|end\w{0,12}|stop|done)>)"
    r"|\[/?(?:END[A-Z_ ]{0,12}|EO[A-Z]|DONE|STOP)\])"
    # One that is quoted is text.
    r"(?![`'])"
)


def without_asides(text: str) -> str:
    """`text` without any stated confidence. Each end marker becomes a line break, or `TURN_END`."""
    lower_case = text.lower()
    if any(word in lower_case for word in _MAY_HOLD_CONFIDENCE):
        text = _ANSWER_AND_CONFIDENCE.sub(r"\1:\2", text)
        text = _CONFIDENCE_ASIDE.sub(_unless_it_is_the_answer, text)
    text = _TURN_END.sub(TURN_END, text)
    return _END_MARKER.sub("\n", text)


def _unless_it_is_the_answer(confidence: re.Match[str]) -> str:
    """Keeps what a cue leads straight to, as in "Answer: confidence = 75%"."""
    before = confidence.string[max(confidence.start() - 20, 0) : confidence.start()]
    return confidence[0] if re.search(r"(?i)answer(?: is|:)[ *:]*\Z", before) else ""
