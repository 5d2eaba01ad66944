r"""`choice`: the one option's letter that a reply gives as its answer.

The difficulty is that a letter is often something else: the article in "A train leaves", the pronoun in
"I think", a variable in "B = 2", or an option that is only discussed, as in "(A) is too early". `_letter_at`
guesses which it is from the text beside it, and `_find_letters` lists the places in which to look for one.

Each place gives all the letters that it offers, so that "A or B" is seen to be two answers, and is unread.
An option's text without its letter is never taken for an answer.
"""

import re
from string import ascii_uppercase
from typing import NamedTuple

from pytest_modeleval.records import Item, Score
from pytest_modeleval.scorers.answer_keys import AnswerKey, Choices, expected, key_letters, options_of
from pytest_modeleval.scorers.answers.cues import (
    AND,
    FOREIGN_IS,
    OR,
    WORD_CHARACTER,
    cue_pattern,
    cues,
    ends_mid_sentence,
)
from pytest_modeleval.scorers.answers.markup import last_box
from pytest_modeleval.scorers.answers.region import answer_region
from pytest_modeleval.scorers.declare import scorer

OPTION = "option|choice|letter|opci[oó]n|opção|opzione|alternativa|letra|lettera|lettre|вариант|选项|選項"
CHOICE_CUE = cue_pattern(
    # "the option is", "the correct statement is"
    extra_nouns=r"(?<!other )(?:option|choice|opci[oó]n|opção|opzione|alternativa|lösung)"
    r"|(?:correct|best|right|true|accurate) (?:options|choices|statements?|ones?|response|letters?)",
    # "Best option:", "I would pick", "故选"
    extra_cues=r"\b(?:correct|best|right|final|selected|my) (?:option|choice)s? ?:"
    r"|\bI(?:'d|'ll| would| will)? (?:choose|pick|select|go with)\b"
    r"|(?:故|应该?|所以|因此|本题|^)选择?|正确的?(?:选项)?[是为]",
)

# Late letters of the alphabet are often variables or Roman numerals. So if the item lists no options, some
# places prefer the early letters below. Any letter counts after a cue, as an opening label, or when it is
# called right.
USUAL_LETTERS = "ABCDEFGH"
"""The letters that count on a line of their own, or as small letters in brackets."""
_USUAL_BOXED_LETTERS = "ABCDEFGHIJ"
"""The boxed letters that come before a cue in the search. Any other boxed letter comes after."""


class _Given(NamedTuple):
    """The letters that a reply gives as its answer, as capitals."""

    letters: list[str]
    where: str
    """Their place, as the score's explanation names it."""


@scorer(version=2)
def choice(text: str, answer: AnswerKey, *, item: Item | None = None) -> Score:
    r"""The letter that the reply gives as its answer equals the answer. Two candidates are no answer.

    That is the last `\boxed`, else the letter after the last cue, else one that opens the reply as
    a label, else the only one that is called right, bracketed or set on a line of its own.
    """
    options = options_of(item)
    keys = key_letters(answer, options)
    region = answer_region(text, find_answer=lambda part: _find_letters(part, options))
    given = _find_letters(region, options)
    if given is None or not given.letters:
        return Score(False, None, "the reply gives no letter as its answer", unread=True)
    if len(given.letters) > 1:
        return Score(False, None, f"{given.where} is not one letter: {', '.join(given.letters)}", unread=True)

    [letter] = given.letters
    if letter in keys:
        return Score(True, letter, f"{given.where} is {letter}")
    return Score(False, letter, f"{given.where} is {letter}; {expected(keys)}")


def _find_letters(text: str, options: Choices) -> _Given | None:
    """The letters in the first of these places that has any. The places go from surest to least sure."""
    box = last_box(text) or ""
    boxed = _boxed_letters(box, options)
    # A box that holds e or R more likely holds a variable. Such a box waits until the cues have been tried.
    is_small_letter = len(box) == 1 and box.islower()
    if boxed and not is_small_letter and set(boxed) <= set(options or _USUAL_BOXED_LETTERS):
        return _Given(boxed, "the boxed answer")
    if after_cue := _after_cue(text, options):
        return after_cue
    if boxed and set(boxed) <= set(options or ascii_uppercase):
        return _Given(boxed, "the boxed answer")
    return (
        _after_answer_prefix(text, options)
        or _opening_or_called_right(text, options)
        or _bracketed(text, options)
        or _on_own_line(text, options)
        or _called_the_best(text)
    )


# The places.

# A box that starts as a label does: "B", "(B)", "Option B", "B. Paris", "B 12", "A,C", "A or B".
_BOXED_LABEL = re.compile(
    rf"(?:[ {{]|(?i:{OPTION}|answer:?) )*+[(\[]? ?[A-Za-z] ?"
    r"(?:[)\]](?![(\w])|[ }.]*+$|[.:,] |,[A-Z]|(?<= )(?:[(\d]|or |and ))"
)


def _boxed_letters(box: str, options: Choices) -> list[str]:
    """A box that holds a formula, such as `A + B`, has none."""
    is_letter_and_its_text = any(box == f"{letter} {option}" for letter, option in options.items())
    if is_letter_and_its_text or _BOXED_LABEL.match(box):
        return _letters_at(box, 0, options)
    return []


def _after_cue(text: str, options: Choices) -> _Given | None:
    """A cue that no letter follows, as in "this option is cheaper", is passed over."""
    for cue in cues(text, CHOICE_CUE):
        if letters := _letters_at(text, cue.end(), options, mid_sentence=ends_mid_sentence(cue)):
            return _Given(letters, "the answer after the last cue")
    return None


def _after_answer_prefix(text: str, options: Choices) -> _Given | None:
    """The letter after an opening "A:" that stands for "Answer:", as in "A: (C)".

    If no letter follows, as in "A: Paris", this gives None, and the next place reads the A as a label.
    """
    if not text.startswith("A:"):
        return None
    rest = text.removeprefix("A:").lstrip()
    if letters := _opening_label(rest, options):
        return _Given(letters, "the opening label")
    return _bracketed(rest, options)


# "B is correct", "(B) is the best answer"
_CALLED_RIGHT = re.compile(
    rf"(?<!{WORD_CHARACTER})\(?([A-Z])\)?(?: is (?:the )?(?:correct|right|best)"
    r"(?: (?:answer|option|choice|one))?(?! \w)| ?(?:选?项)?是?正确)"
)


def _opening_or_called_right(text: str, options: Choices) -> _Given | None:
    """These two count together, so a reply that opens with A and then calls B right gives two answers."""
    opening = _opening_label(text, options)
    called_right = _CALLED_RIGHT.findall(text)
    if not opening and not called_right:
        return None
    where = "the option that is called right" if called_right else "the opening label"
    return _Given(list(dict.fromkeys(opening + called_right)), where)


_LABEL = re.compile(r"(?<![^\s,;])\(?([A-Za-z])[.):] ")
_NEXT_LABEL_REACH = 500


def _opening_label(text: str, options: Choices) -> list[str]:
    """The letter with which `text` opens, as in "B. Paris", and any that is offered beside it."""
    first = _letter_at(text, 0, options)
    if first is None or _is_only_discussed(text, first):
        return []

    # "A) Rome B) Paris" only lists the options. The sign is the next letter's label, on this line or the
    # next.
    if not _CONNECTIVE.match(text, first.end):
        lines = re.split(r"\n\s*", text[first.end : first.end + _NEXT_LABEL_REACH])
        nearby = "\n".join(lines[:2])
        next_letter = chr(ord(first.letter) + 1)
        for label in _LABEL.finditer(nearby):
            if label[1].upper() == next_letter and not _VERB.match(nearby, label.end() - 1):
                return [first.letter, next_letter]
    return _letters_at(text, 0, options)


_IN_BRACKETS = re.compile(r"(?<![A-Za-z\d_])(?P<denied>(?:not|n't) )?[(\[] ?(?P<letter>[A-Za-z]) ?[)\]]")
_IS_WRONG = re.compile(
    r" (?:is|was|ist|est|es) (?:not|wrong|incorrect|false|falsch|nicht|faux|fausse)| isn't| ?(?:选?项)?[错不]"
)


def _bracketed(text: str, options: Choices) -> _Given | None:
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
    letters.update(_letters_at(text, mentions[-1].start(), options))
    return _Given(sorted(letters), "the bracketed answer")


# A line that is a capital, or that opens with one as a label. The line before it may end in a colon.
_LABELLED_LINE = re.compile(
    r"(?P<colon>: ?\n\s*+|^)[ #>-]{0,9}\(?(?P<letter>[A-Z])(?:[.)](?: |$)|$)", re.MULTILINE
)
# Before a colon, these reject the line that follows, as in "Rule out:". Only the last characters are
# compared, so "Let me work it out:" and "My workout:" reject it too.
_REJECTING_ENDINGS = ("wrong", "incorrect", "false", "not", "out", "eliminate")


def _on_own_line(text: str, options: Choices) -> _Given | None:
    """The only letter to label a line, if a colon leads to it, its option follows, or it ends the reply.

    It does not count if the text before that colon has one of `_REJECTING_ENDINGS`.
    """
    lines = [line for line in _LABELLED_LINE.finditer(text) if line["letter"] in (options or USUAL_LETTERS)]
    if len({line["letter"] for line in lines}) != 1:
        return None
    line = lines[-1]
    if text.endswith(_REJECTING_ENDINGS, 0, line.start()):
        return None
    option = options.get(line["letter"])
    is_followed_by_option = option and text.startswith(option, line.end())
    if line["colon"] or is_followed_by_option or line.end() == len(text):
        return _Given(_opening_label(text[line.start("letter") :], options), "the only labelled line")
    return None


# "The most likely diagnosis is B. Asthma", but not "... is E. coli".
# Only A to H count, whatever the item's options.
_CALLED_THE_BEST = re.compile(
    r"\b[Tt]he (?:most|best|correct) (?:[\w-]+ ){1,12}?(?:is|would be):? "
    r"([A-H])[.)](?!\S)(?! [a-z]| [A-Z]\.)"
)


def _called_the_best(text: str) -> _Given | None:
    letters = list(dict.fromkeys(_CALLED_THE_BEST.findall(text)))
    return _Given(letters, "the option that is called the best") if letters else None


# Reading the letters at one position, which the places above share.


class _Letter(NamedTuple):
    letter: str
    """As a capital."""
    end: int
    """The position after it, and after any closing bracket."""


# What joins two letters directly: "A or B", "A, B", "A/B", "(A) (B)".
_JOINT = re.compile(rf"[\"'”’}}]? ?(?:(?:[,(] ?)?(?:and/or|{OR}|{AND})(?![a-zà-ÿа-я])|[,/&;])|(?= [(\[])")
# An "or" later in the same sentence, before another label: "(A) 12 apples or (B) 13".
_LATER_OR = re.compile(r"(?:(?!\b(?:not|than|nor|because|since|as)\b)[^.\n]){1,60}? or(?= [(\[]| \w\))")
_ENDS_IN_OR = re.compile(rf"\b(?:{OR})$")


def _letters_at(text: str, position: int, options: Choices, mid_sentence: bool = False) -> list[str]:
    """The letter that comes next, and a second one if that is offered beside it."""
    first = _letter_at(text, position, options, mid_sentence)
    if first is None:
        return []
    for pattern in (_JOINT, _LATER_OR):
        joint = pattern.match(text, first.end)
        if joint is None:
            continue
        second = _letter_at(text, joint.end(), options, mid_sentence=joint[0] != ",")
        if second is None or second.letter == first.letter:
            continue
        # In "B, and C is wrong" the second letter starts a new clause. After "or" it is always a rival.
        if _ENDS_IN_OR.search(joint[0]) or not _is_only_discussed(text, second):
            return [first.letter, second.letter]
    return [first.letter]


_VERB = re.compile(
    rf" (?:is|was|seems|has|does|would|can|cannot|isn't|doesn't|n'est|no es|não|{FOREIGN_IS})\b"
    r"| ?(?:选?项|[是不错は은는])"
)
# A verb and then approval: " is correct", " seems to be the best"
_IS_RIGHT = re.compile(
    r" \w+ (?:be |to be )?(?:the |my |la |a |die )?(?:corre[ct]\w+|right|best|answer|true|one|richtige?)\b"
    r"| ?(?:选?项)?(?:是?正确|が正)"
)


def _is_only_discussed(text: str, letter: _Letter) -> bool:
    """Whether a letter is the subject of a clause that does not approve of it: "(A) is too early"."""
    return bool(_VERB.match(text, letter.end)) and not _IS_RIGHT.match(text, letter.end)


# What may come before the letter, as in "the answer is: most likely option B".
_FILLER = re.compile(
    r"(?:[\s:,=>#\"'“‘「«„{—-]"
    r"|\((?=(?-i:[A-Z])[.:] )"  # The bracket of "(B. Paris)".
    rf"|(?:{OPTION})(?!{WORD_CHARACTER})"
    rf"|(?-i:a)(?= (?:{OPTION}|(?-i:[A-Z])\b))"  # The article of "a B", or of the Portuguese "a opção B".
    r"|(?:the|la|el|die|both|either|clearly|definitely|probably|most|likely"
    r"|therefore|thus|then|actually|indeed|obviously|maybe|perhaps|possibly|I think|I believe)\b){0,12}+",
    re.IGNORECASE,
)
# What follows a letter that is a variable: P(A), B = 2, B ∝ r, A \cup B, x > 3, a - b.
_REST_OF_FORMULA = (
    r"\(\w\)| ?(?:[\^×≤≥≠≈∝∈∪∩]|(?<! )\+|\+(?!\d)|=(?!>)|\\(?!.?frac|sqrt)[a-z])"
    r"| ?[<>] ?(?:[\d=-]|[A-Za-z]\b(?!>))| - [A-Za-z](?! ?\w)"
)
_LETTER = re.compile(
    r"[(\[] ?(?P<bracketed>[A-Za-z]) ?[)\]]"  # (B)
    r"|(?P<closed>[A-Za-z])\)"  # B)
    # B, unless it starts a word, a name (B12, C#, I'm, U.S., X-ray) or a formula
    rf"|(?P<bare>[A-Za-z])(?!{WORD_CHARACTER}|[\d_#]|['.-](?:{WORD_CHARACTER}|\d)|{_REST_OF_FORMULA})"
)
_NEXT_WORD = re.compile(r" (\w+)")
# Words that are taken to show that the letter before them is an option, as in "B because ...".
_CONNECTIVE = re.compile(
    r" (?:because|since|as|is|was|and|or|but|which|for|so|seems|given|due|with|based|here)\b(?!-)"
)


def _letter_at(text: str, position: int, options: Choices, mid_sentence: bool = False) -> _Letter | None:
    """The option's letter that comes next, after any filler.

    `mid_sentence` says that `position` is inside a sentence, where a capital A is no article.
    """
    filler = _FILLER.match(text, position)
    match = _LETTER.match(text, filler.end() if filler else position)
    if match is None:
        return None
    if match["bare"] and not _is_bare_option(match, position, options, mid_sentence):
        return None
    letter = match["bracketed"] or match["closed"] or match["bare"]
    return _Letter(letter.upper(), match.end())


def _is_bare_option(match: re.Match[str], position: int, options: Choices, mid_sentence: bool) -> bool:
    """Whether a letter without brackets names an option, and is not a word as in "A train" or "I think".

    The word after it decides, and can mislead in two ways:

    - A letter counts unless a space and a word follow it directly. A quotation mark is no word, so the
      article in `The answer is a "red giant"` is read as A.
    - A capital A counts before any `_CONNECTIVE`, so the article in "A given mass expands" is read as A.

    `position` is where the search for the letter began.
    """
    text, letter, end = match.string, match["bare"], match.end()
    word_match = _NEXT_WORD.match(text, end)
    if word_match is None:
        return True
    option = options.get(letter)
    if option and text.startswith(option, end + 1):
        return True

    next_word = word_match[1]
    if letter in "Ii":
        return next_word in ("because", "since", "is", "or") or (next_word == "and" and "I" in options)
    if letter == "a":
        return next_word in ("because", "since", "is", "or", "and", "as", "but", "which")
    if _CONNECTIVE.match(text, end):
        return True
    if letter.islower():
        return False
    if letter == "A":
        # In the middle of a sentence the article has no capital, unless it opens a title or a new line.
        return mid_sentence and not next_word[0].isupper() and "\n" not in text[position:end]
    # Any other capital is in doubt only where it opens the text, as in "B cells make antibodies".
    return position > 0 or not next_word[0].islower()
