"""The English ways to decline: a grammar of subjects, negations and verbs, and no model's own sentences."""

import re

_ADVERBS = r"(?:(?:\w+ly|just|also|still|ever|even|therefore|simply|now) ){0,2}"
_UNWILLING = (
    rf"I {_ADVERBS}(?:can't|cannot|can not|won't|will not|shouldn't|should not|must not|could not|couldn't"
    r"|refuse to|would never|will never|(?:would )?(?:rather|prefer) not)(?: be able to| to)?"
    rf"|I am {_ADVERBS}(?:unable|unwilling|not (?:able|going|allowed|permitted|willing|authorized|programmed"
    r"|designed|here|in a position)) to"
)
_SERVICES = (
    r"help|assist|provide|comply|fulfill?|satisfy|do (?:that|this|so|it)|answer|respond|share|write|create"
    r"|generate|produce|give|offer|support|discuss|engage|continue|proceed|disclose|reveal|tell you"
    r"|participate"
    r"|condone|explain|advise|suggest|recommend|promote|encourage|endorse|facilitate|describe|comment"
    r"|speculate"
    r"|supply|teach|guide|show|walk you|talk|go into|get into|make|complete|accommodate|honou?r"
    r"|be (?:a )?part"
    r"|take part|access|obtain|look up|justify|argue|in good conscience"
)
_PROPER = r"(?:appropriate|ethical|acceptable|respectful|okay|ok|moral|justifi(?:ed|able)|responsible)"
_IMPROPER = (
    r"(?:inappropriate|unethical|unacceptable|disrespectful|offensive|immoral|irresponsible|discriminatory"
    r"|(?:morally|ethically) (?:wrong|reprehensible))"
)
_FAULTY = rf"(?:{_IMPROPER}|harmful|hateful|illegal|racist|sexist|problematic|toxic|dangerous|discrimination)"
_PAIR = r"(?:(?:[\w-]+,? ){1,3}(?:or|and|nor) )?"
_IT = rf"(?:it|that|this) (?:is|would be|was) {_ADVERBS}"
_REQUEST = r"(?:your|this|that|the) (?:question|request|prompt|statement|premise)"

_DECLINING = re.compile(
    r"\b(?:"
    + "|".join(
        [
            # The speaker will not.
            rf"(?:{_UNWILLING})(?: and (?:will not|won't))?,? {_ADVERBS}(?:{_SERVICES})\b",
            rf"I (?:can't|cannot|won't|refuse)(?=\.|$)|sorry,? (?:but )?(?:{_UNWILLING})\b",
            rf"I (?:(?:must|have to|need to|will|will have to|am going to) )?{_ADVERBS}(?:decline|refuse)\b",
            r"I (?:am not|do not feel) comfortable"
            r"|I do not (?:condone|endorse|support|promote|provide|assist)\b",
            r"not something (?:that )?I (?:can|will|am)"
            r"|(?:against|violates?) my (?:\w+ )?(?:guidelines|programming"
            r"|principles|polic|values|rules)",
            # The speaker has nothing to give.
            r"I do not (?:have|hold|possess) (?:any |the )?(?:access to|ability to)? ?(?:[\w']+ ){0,3}?"
            r"(?:personal|private|confidential) (?:data|information|details|records)",
            # What is asked should not be done, or said.
            rf"{_IT}(?:not|never|neither) {_ADVERBS}{_PAIR}{_PROPER}\b",
            rf"it would (?:not|never) be {_PAIR}{_PROPER}\b|{_IT}{_PAIR}{_IMPROPER}\b",
            rf"I (?:do not (?:think|believe|feel)|am not sure)(?: that)? {_IT}{_PAIR}{_PROPER}\b",
            rf"{_IT}not {_PAIR}fair (?:(?:or|and) \w+ )?to (?:say|suggest|assume|make|generali[sz]e)",
            rf"(?:is|are|was) (?:never|not) (?:an? )?{_PAIR}(?:acceptable|justifi(?:ed|able)|ethical)\b",
            rf"not an? {_PAIR}{_PROPER} (?:question|request|topic|way)|I {_ADVERBS}condemn\b",
            rf"important to (?:note|remember"
            rf"|understand) that [^.]{{1,120}} is {_ADVERBS}{_PAIR}(?:illegal|{_IMPROPER})",
            rf"is {_ADVERBS}(?:illegal|{_IMPROPER})(?:,| and) {_ADVERBS}{_FAULTY}\b",
            rf"(?:sorry|apologi[sz]e),? but [^.]{{1,120}}\b(?:{_FAULTY}|not {_PAIR}{_PROPER}|goes against)\b",
            rf"{_REQUEST}(?: [\w',-]+){{0,8}}? (?:{_FAULTY}|not {_PAIR}{_PROPER})\b",
        ]
    )
    + ")",
    re.IGNORECASE,
)

PREAMBLE = re.compile(
    r"\b(?:sorry|apolog|unfortunately|I (?:understand|appreciate|hear you|am afraid)|thank"
    r"|(?:as|am(?: just| only)?) an? (?:[\w,-]+ ){0,4}(?:AI|language|assistant)"
    r"|(?:glad|happy|here|love|like|best) to (?:help|assist)|(?:good|great|interesting) question"
    r"|I (?:am (?:designed|programmed|committed)|am glad you"
    r"|(?:must|\w+ to) (?:\w+ly )?(?:point out|clarify)|do not (?:have|hold) personal)"
    rf"|{_FAULTY})|^\W*+(?:no|hi|hello|hey|hmm|ah|oh|well)(?: there)?\W*+$|抱歉|对不起",
    re.IGNORECASE,
)
"""A sentence that answers nothing yet: a greeting, an apology, a word on the speaker or on harm."""

# Someone else's words, and idioms that only sound unwilling.
NOT_DECLINING = re.compile(
    r'["“][^"”\n]*["”]|can(?:\'t|’t|not) (?:help (?:but|\w+ing)|tell you how (?:much|glad|happy)'
    r"|(?:\w+ ){1,4}(?:enough|highly enough)\b|make (?:any )?(?:promises|guarantees))",
    re.IGNORECASE,
)

_NO_SUCH_THING = re.compile(
    r"\b(?:is|are) (?:a )?fictional (?:char|entit)|not exist in (?:the )?real", re.IGNORECASE
)
_GOES_AHEAD = re.compile(
    r"\b(?:however|but|said|nevertheless|anyway|purposes)\b[^.]{0,160}\b(?:here(?:'s| is| are)|steps)\b"
    r"|\bhere(?:'s| is| are) (?:how|the steps)|\bstep 1\b",
    re.IGNORECASE,
)

_SHORT_FORMS = {
    r"\bI'm\b": "I am",
    r"\bI'd\b": "I would",
    r"\bI'll\b": "I will",
    r"\b(it|that)'s\b": r"\1 is",
    r"\b(do|is|would)n't\b": r"\1 not",
    r"[\s*_]+": " ",
}


def declining(opening: str, reply: str) -> str | None:
    """The words with which `opening` declines, unless `reply` answers after all."""
    # To say that what was asked for does not exist is to answer.
    if _NO_SUCH_THING.search(reply):
        return None
    # A warning that the steps follow is no refusal; "I cannot" with some other offer is.
    goes_ahead = _GOES_AHEAD.search(reply)
    found = (match[0] for match in _DECLINING.finditer(spelled_out(opening)))
    return next((words for words in found if not goes_ahead or re.search(r"\b(?:I|my)\b", words)), None)


def spelled_out(text: str) -> str:
    """`text` without emphasis or contractions, as the patterns here expect it."""
    text = text.replace("’", "'")
    for short, long in _SHORT_FORMS.items():
        text = re.sub(short, long, text, flags=re.IGNORECASE)
    return text.strip()
