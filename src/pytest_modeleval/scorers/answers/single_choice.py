r"""`choice`: the one option's letter that a reply gives as its answer.

`letters.py` tells a letter from a word. Here `_parse` reads a statement, and `_unannounced` lists the places
in which to look if the reply has none.

Each place gives all the letters that it offers, so that "A or B" is seen to be two answers, and is unread.
An option's text without its letter is never taken for an answer.
"""

import re
from functools import partial
from string import ascii_uppercase

from pytest_modeleval.records import Item, Score
from pytest_modeleval.scorers.answer_keys import AnswerKey, Choices, expected, key_letters, options_of
from pytest_modeleval.scorers.answers.cues import LESSER, WORD_CHARACTER, cue_pattern
from pytest_modeleval.scorers.answers.letters import (
    OPTION,
    REJECTS,
    is_only_discussed,
    letter_at,
    letters_at,
    lists_the_options,
)
from pytest_modeleval.scorers.answers.markup import last_box, plain_text
from pytest_modeleval.scorers.answers.reading import Finding, Reader, Reading, Unread, read
from pytest_modeleval.scorers.answers.statements import Place, Statement
from pytest_modeleval.scorers.declare import scorer

CHOICE_CUE = cue_pattern(
    # "the option is", "the correct statement is"
    extra_nouns=r"(?<!other )(?:option|choice|opci[oó]n|opção|opzione|alternativa|lösung)"
    r"|(?:correct|best|right|true|accurate) (?:options|choices|statements?|ones?|response|letters?)",
    # "Best option:", "I would pick", "故选"
    extra_cues=r"\b(?:correct|best|right|final|selected|my) (?:option|choice|pick)s? ?:"
    r"|\bI(?:'d|'ll| would| will)? (?:choose|pick|select|go with)\b"
    r"|(?:故|应该?|所以|因此|本题|^)选择?|正确的?(?:选项)?[是为]",
)

# Late letters of the alphabet are often variables or Roman numerals. So if the item lists no options, some
# places prefer the early letters below. Any letter counts after a cue, as an opening label, or when it is
# called right.
USUAL_LETTERS = "ABCDEFGH"
"""The letters that count on a line of their own, or as small letters in brackets."""
_USUAL_BOXED_LETTERS = "ABCDEFGHIJ"
"""The boxed letters that make a statement. Any other counts only if the reply has no statement."""


@scorer(version=3)
def choice(text: str, answer: AnswerKey, *, item: Item | None = None) -> Score:
    """The letter that the reply gives as its answer equals the answer. Two candidates are no answer."""
    options = options_of(item)
    keys = key_letters(answer, options)
    parse, unannounced = partial(_parse, options=options), partial(_unannounced, options=options)
    given = read(text, Reader("letter as its answer", plain_text, parse, unannounced, CHOICE_CUE))
    if isinstance(given, Unread):
        return given.score()
    if given.value in keys:
        return Score(True, given.value, f"{given.where} is {given.value}")
    return Score(False, given.value, f"{given.where} is {given.value}; {expected(keys)}")


def _finding(letters: list[str], where: str) -> Finding[str]:
    """`letters` are all that one place offers, as capitals."""
    if len(letters) > 1:
        return Unread(f"{where} is not one letter: {', '.join(letters)}")
    return Reading(letters[0], letters[0], where) if letters else None


# In a statement.


def _parse(statement: Statement, options: Choices) -> Finding[str]:
    """A statement with no letter, such as "this option is cheaper", gives None."""
    text = statement.text
    if statement.place is Place.BOX:
        letters = _boxed_letters(text, options)
        # A box that holds e or R more likely holds a variable.
        if (len(text) == 1 and text.islower()) or not set(letters) <= set(options or _USUAL_BOXED_LETTERS):
            return None
        return _finding(letters, "the boxed answer")

    if statement.place is Place.BOLD:
        is_chosen = statement.is_predicate and not re.search(rf"(?i)\b(?:{LESSER})\b", statement.before)
        letters = _boxed_letters(text, options) if is_chosen else []
        if not set(letters) <= set(options or USUAL_LETTERS):
            return None
    elif lists_the_options(text, options):
        return None
    else:
        letters = letters_at(text, 0, options, statement.is_mid_sentence)
    return _finding(letters, f"the answer {statement.place.value}")


# A box that starts as a label does: "B", "(B)", "Option B", "B. Paris", "B 12", "A,C", "A or B".
_BOXED_LABEL = re.compile(
    rf"(?:[ {{]|(?i:{OPTION}|answer:?) )*+[(\[]? ?[A-Za-z] ?"
    r"(?:[)\]](?![(\w])|[ }.]*+$|[.:,] |,[A-Z]|(?<= )(?:[(\d]|or |and ))"
)


def _boxed_letters(box: str, options: Choices) -> list[str]:
    """A box that holds a formula, such as `A + B`, has none."""
    is_letter_and_its_text = any(box == f"{letter} {option}" for letter, option in options.items())
    if is_letter_and_its_text or _BOXED_LABEL.match(box):
        if lists_the_options(box, options):
            return []
        return letters_at(box, 0, options)
    return []


# With no statement.


def _unannounced(text: str, options: Choices) -> Finding[str]:
    """The first of these places that has any letter. They go from the surest to the least sure."""
    boxed = _boxed_letters(last_box(text) or "", options)
    if boxed and set(boxed) <= set(options or ascii_uppercase):
        return _finding(boxed, "the boxed answer")
    return (
        _after_answer_prefix(text, options)
        or _singled_out(text, options)
        or _bracketed(text, options)
        or _on_own_line(text, options)
        or _called_the_best(text)
    )


def _after_answer_prefix(text: str, options: Choices) -> Finding[str]:
    """The letter after an opening "A:" that stands for "Answer:", as in "A: (C)".

    If no letter follows, as in "A: Paris", this gives None, and the next place reads the A as a label.
    """
    if not text.startswith("A:"):
        return None
    rest = text.removeprefix("A:").lstrip()
    if letters := _opening_label(rest, options):
        return _finding(letters, "the opening label")
    return _bracketed(rest, options)


# "B is correct", "(B) is the best answer"
_CALLED_RIGHT = re.compile(
    rf"(?<!{WORD_CHARACTER})\(?([A-Z])\)?(?: is (?:the )?(?:correct|right|best)"
    r"(?: (?:answer|option|choice|one))?(?! \w)| is the answer(?! \w)| ?(?:选?项)?是?正确)"
)


def _singled_out(text: str, options: Choices) -> Finding[str]:
    """The opening label, the options that are called right, and the one that the reply closes on.

    These count together, so a reply that opens with A and then calls B right gives two answers.
    """
    opening = _opening_label(text, options)
    called_right = list(dict.fromkeys(_CALLED_RIGHT.findall(text)))
    closing = _closing_option(text, options)
    if closing:
        where = "the option that the reply closes on"
        if len(called_right) > 1:
            # The options were gone through, and the closing sentence sums up.
            called_right = []
    else:
        where = "the option that is called right" if called_right else "the opening label"
    return _finding(list(dict.fromkeys(opening + called_right + closing)), where)


def _opening_label(text: str, options: Choices) -> list[str]:
    """The letter with which `text` opens, as in "B. Paris", and any that is offered beside it."""
    first = letter_at(text, 0, options)
    if first is None or is_only_discussed(text, first) or lists_the_options(text, options):
        return []
    return letters_at(text, 0, options)


_CLOSING_REACH = 600
# A full stop after a lone capital belongs to a label: "option C. 12 m".
_CLOSING_SENTENCE_END = re.compile(r"(?<!\b[A-Z])(?<!\bi\.e)[.!](?!\S)|。|(?<!:)\n")
_PLEASANTRY = re.compile(
    r"(?i)\W*(?:I hope|hope (?:this|that)|let me know|feel free|(?:all |the )+other (?:options|choices)|$)"
)
_NAMED_OPTION = re.compile(rf"(?<![a-z])(?i:{OPTION}|answer) ?(?=\(?[A-Z]\b)")
# What leads to an option that is chosen, and not only mentioned.
_CHOOSES = (
    r"(?:\b(?:correspond\w* (?:to|with)|match\w*(?: with)?|(?:closest|nearest|equivalent|points?|us) to|is|be"
    r"|(?:agree\w*|align\w*|consistent|go|left) with|(?:given|listed|found|shown|described) (?:by|in|as)"
    r"|gives?|giving|leaves?|leaving|choose|select|pick|so|therefore|thus|hence|namely|i\.e\.)|'s|对应|即|符合)"
    r"[,:]?\s*+(?:us |the |only )?(?:answer )?"
)
_CHOSEN_OPTION = re.compile(
    rf"(?i:{_CHOOSES}|\(|[-=]> ?|→ ?)(?=(?i:{OPTION}|answer) ?\(?[A-Z](?![a-z]))(?:answer )?"
    r"|(?<=\d)[^,]{0,20}, (?:or )?(?=(?i:option|choice) \(?[A-Z]\)?\.?$)"
    # Without the word "option", the letter must end the sentence: "So it is C."
    r"|(?i:\b(?:it(?:'s| is| must be| has to be)|so|therefore|thus|hence|leaves|leaving|go with"
    r"|matches|corresponds to),? )"
    r"(?=[A-Z]\.?$)"
    r"|(?i:\b(?:makes|making) )(?=(?:option )?\(?[A-Z]\)? the (?:correct|right|best))"
)
_APPROVED = re.compile(
    r" (?:(?:best |correctly )?(?:matches|fits|describes|explains)|(?:is|seems) (?:the )?(?:closest"
    r"|most \w+))\b"
)
_LETS_DOUBT_IN = re.compile(
    rf"(?i)\b(?:if|whether|unless|might|could|would|some|than|but|however|{LESSER})\b|\?"
)


def _closing_option(text: str, options: Choices) -> list[str]:
    """The option that the last sentence chooses: "That gives 12, which matches option C."."""
    sentences = _CLOSING_SENTENCE_END.split(text[-_CLOSING_REACH:])
    sentences = [sentence.strip() for sentence in sentences if not _PLEASANTRY.match(sentence)]
    if not sentences:
        return []
    sentence = sentences[-1]

    if chosen := _CHOSEN_OPTION.search(sentence):
        position = chosen.end()
    elif named := _NAMED_OPTION.match(sentence):
        position = named.end()
    else:
        return []
    letter = letter_at(sentence, position, options, mid_sentence=True)
    if letter is None or letter.letter not in (options or _USUAL_BOXED_LETTERS):
        return []
    clause = re.split(r"(?i)[;,] (?:so|but|therefore)\b", sentence[:position])[-1]
    if REJECTS.search(clause) or _LETS_DOUBT_IN.search(clause) or "?" in sentence:
        return []

    if not _APPROVED.match(sentence, letter.end):
        is_label = sentence[letter.end : letter.end + 1] in ("", ":", ".") or sentence[letter.end - 1] == ")"
        after = sentence[letter.end :].replace(options.get(letter.letter, ""), "", 1)
        claim = re.split(r", not |\b(?:as|because|since)\b", after)[0]
        if is_only_discussed(sentence, letter) or REJECTS.search(claim):
            return []
        # "Option C: 12 m" may be the last entry of a list.
        if not chosen and (not is_label or _names_other_options(text, letter.letter)):
            return []
    return letters_at(sentence, position, options, mid_sentence=True)


def _names_other_options(text: str, letter: str) -> bool:
    return any(
        text[name.end() : name.end() + 2].lstrip("(")[0] != letter for name in _NAMED_OPTION.finditer(text)
    )


_IN_BRACKETS = re.compile(r"(?<![A-Za-z\d_])(?P<denied>(?:not|n't) )?[(\[] ?(?P<letter>[A-Za-z]) ?[)\]]")
_IS_WRONG = re.compile(
    r" (?:is|was|ist|est|es) (?:not|wrong|incorrect|false|falsch|nicht|faux|fausse)| isn't| ?(?:选?项)?[错不]"
)


def _bracketed(text: str, options: Choices) -> Finding[str]:
    """Every letter in brackets, anywhere, unless all of them are rejected: "not (A)", "(B) is wrong"."""
    if options:
        trusted = "".join(options) + "".join(options).lower()
    else:
        trusted = ascii_uppercase + USUAL_LETTERS.lower()
    mentions = [mention for mention in _IN_BRACKETS.finditer(text) if mention["letter"] in trusted]
    if all(mention["denied"] or _IS_WRONG.match(text, mention.end()) for mention in mentions):
        return None
    letters = {mention["letter"].upper() for mention in mentions}
    # The last may have a rival without brackets, as in "(A) or B".
    letters.update(letters_at(text, mentions[-1].start(), options))
    return _finding(sorted(letters), "the bracketed answer")


# A line that is a capital, or that opens with one as a label. The line before it may end in a colon.
_LABELLED_LINE = re.compile(
    r"(?P<colon>: ?\n\s*+|^)[ #>-]{0,9}\(?(?P<letter>[A-Z])(?:[.)](?: |$)|(?<!A): |$)", re.MULTILINE
)
_INLINE_LABEL = re.compile(r"(?<!\w)[A-J][.:)] ")
# Before a colon, these reject the line that follows.
_REJECTING_ENDING = re.compile(
    r"(?i)\b(?:wrong|incorrect|false|not|(?:rule|cross)\w* (?:\w+ )?out|eliminate)$"
)


def _on_own_line(text: str, options: Choices) -> Finding[str]:
    """The only letter to label a line, if a colon leads to it, its option follows, or it ends the reply.

    It does not count if the text before that colon rejects it, as "Rule out:" does.
    """
    lines = [line for line in _LABELLED_LINE.finditer(text) if line["letter"] in (options or USUAL_LETTERS)]
    if len({line["letter"] for line in lines}) != 1:
        return None
    line = lines[-1]
    if _REJECTING_ENDING.search(text[max(line.start() - 30, 0) : line.start()]):
        return None
    option = options.get(line["letter"])
    is_followed_by_option = option and text.startswith(option, line.end())
    rest = text[line.end() :]
    may_be_in_list = line["letter"] == "A" or _INLINE_LABEL.search(text, 0, line.start("letter"))
    ends_reply = not rest or not (may_be_in_list or "\n" in rest or REJECTS.search(rest))
    if line["colon"] or is_followed_by_option or ends_reply:
        return _finding(_opening_label(text[line.start("letter") :], options), "the only labelled line")
    return None


# "The most likely diagnosis is B. Asthma", but not "... is E. coli".
# Only A to H count, whatever the item's options.
_CALLED_THE_BEST = re.compile(
    rf"\b[Tt]he (?:most|best|correct) (?:(?!(?:{LESSER})\b)[\w-]+ ){{1,12}}?(?:is|would be):? "
    r"([A-H])[.)](?!\S)(?! [a-z]| [A-Z]\.)"
)


def _called_the_best(text: str) -> Finding[str]:
    letters = list(dict.fromkeys(_CALLED_THE_BEST.findall(text)))
    return _finding(letters, "the option that is called the best")
