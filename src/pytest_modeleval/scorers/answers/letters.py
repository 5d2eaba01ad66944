"""Reads an option's letter at one position.

The difficulty is that a letter is often something else: the article in "A train leaves", the pronoun in
"I think", a variable in "B = 2", an initial in "D. H. Lawrence", or an option that is only discussed, as in
"(A) is too early". `letter_at` guesses which it is from the text beside it.
"""

import re
from typing import NamedTuple

from pytest_modeleval.scorers.answer_keys import Choices
from pytest_modeleval.scorers.answers.cues import AND, FOREIGN_IS, OR, WORD_CHARACTER

OPTION = "option|choice|letter|opci[oó]n|opção|opzione|alternativa|letra|lettera|lettre|вариант|选项|選項"


class Letter(NamedTuple):
    letter: str
    """As a capital."""
    end: int
    """The position after it, and after any closing bracket."""


# What joins two letters directly: "A or B", "A, B", "A/B", "(A) (B)", "A B C".
_JOINT = re.compile(
    rf"[\"'”’}}]? ?(?:(?:[,(] ?)?(?:and/or|{OR}|{AND})(?![a-zà-ÿа-я])|[,/&;])|(?= [(\[])"
    r"|(?<=[A-Z])(?=\s[A-H](?:\s[A-H]\b|\s*+$))"
)
# An "or" later in the same sentence, before another label: "(A) 12 apples or (B) 13".
_LATER_OR = re.compile(r"(?:(?!\b(?:not|than|nor|because|since|as)\b)[^.\n]){1,60}? or(?= [(\[]| \w\))")
_ENDS_IN_OR = re.compile(rf"\b(?:{OR})$")


def letters_at(text: str, position: int, options: Choices, mid_sentence: bool = False) -> list[str]:
    """The letter that comes next, and a second one if that is offered beside it."""
    first = letter_at(text, position, options, mid_sentence)
    if first is None:
        return []
    for pattern in (_JOINT, _LATER_OR):
        joint = pattern.match(text, first.end)
        if joint is None:
            continue
        second = letter_at(text, joint.end(), options, mid_sentence=joint[0] != ",")
        if second is None or second.letter == first.letter:
            continue
        # In "B, and C is wrong" the second letter starts a new clause. After "or" it is always a rival.
        if _ENDS_IN_OR.search(joint[0]) or not is_only_discussed(text, second):
            return [first.letter, second.letter]
    return [first.letter]


_VERB = re.compile(
    rf" (?:is|was|seems|has|does|would|can|cannot|isn't|doesn't|n'est|no es|não|{FOREIGN_IS})\b"
    r"| ?(?:选?项|[是不错は은는])"
)
# A verb and then approval: " is correct", " seems to be the best"
_IS_RIGHT = re.compile(
    r" \w+ (?:be |to be )?(?:the |my |la |a |die )?"
    r"(?:corre[ct]\w+|right|best|better|answer|true|one|richtige?)\b"
    r"| ?(?:选?项)?(?:是?正确|が正)"
)


def is_only_discussed(text: str, letter: Letter) -> bool:
    """Whether a letter is the subject of a clause that does not approve of it: "(A) is too early"."""
    return bool(_VERB.match(text, letter.end)) and not _IS_RIGHT.match(text, letter.end)


# What may come before the letter, as in "the answer is: most likely option B".
_FILLER = re.compile(
    r"(?:[\s:,=>#\"'“‘「«„{—-]"
    r"|\((?=(?-i:[A-Z])[.:] )"  # The bracket of "(B. Paris)".
    rf"|选项|選項|(?:{OPTION})(?!{WORD_CHARACTER})"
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
    rf"|(?P<bare>[A-Za-z])(?!{WORD_CHARACTER}|[\d_#]|['.-]{WORD_CHARACTER}|['-]\d|{_REST_OF_FORMULA})"
)
_NEXT_WORD = re.compile(r" [\"'“‘]?(\w+)")
# Words that are taken to show that the letter before them is an option, as in "B because ...".
_CONNECTIVE = re.compile(
    r" (?:because|since|as|is|was|and|or|but|which|for|so|seems|with|here|due to|based on"
    r"|given (?:that|the|its|this|these|how|what))\b(?!-)"
)


def letter_at(text: str, position: int, options: Choices, mid_sentence: bool = False) -> Letter | None:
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
    return Letter(letter.upper(), match.end())


def _is_bare_option(match: re.Match[str], position: int, options: Choices, mid_sentence: bool) -> bool:
    """Whether a letter without brackets names an option, and is not a word as in "A train" or "I think".

    The word after it decides. `position` is where the search for the letter began.
    """
    text, letter, end = match.string, match["bare"], match.end()
    word_match = _NEXT_WORD.match(text, end)
    if word_match is None:
        return True
    option = options.get(letter)
    if option and (text.startswith(option, end + 1) or text.startswith(option, word_match.start(1))):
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


_LIST_REACH = 1000
REJECTS = re.compile(
    r"(?i)\b(?:not|no|never|neither|nor|wrong|incorrect|false|invalid|unlikely|least|fails?|cannot"
    r"|eliminat\w+|exclud\w+|reject\w*|discard\w*|rul\w+ out|distractor|trap"
    r"|tempting|mistake)\b|n't\b|[错不✗❌]"
)


_ONLY_LABELS = re.compile(r"(?: [A-Z]\.){2,}")


def lists_the_options(text: str, options: Choices) -> bool:
    """Whether `text` opens by going through the options, as "A) Rome B) Paris" does.

    The sign is a second label in the same style: the next letter's on this line, or any later one's at the
    start of the next. A letter and a full stop inside a line may be an initial, as in "C. Franklin D.
    Roosevelt". That counts only after option A or the option's own text, or if a third label follows.
    """
    first = letter_at(text, 0, options)
    if first is None or _CONNECTIVE.match(text, first.end):
        return False
    mark_start = first.end - 1 if text[first.end - 1] in ")]" else first.end
    style = _LABEL_MARK.match(text, mark_start)
    if style is None:
        return False
    mark = style[0]
    lines = re.split(r"\n\s*", text[style.end() : style.end() + _LIST_REACH])
    if _ONLY_LABELS.fullmatch(lines[0]):
        return True
    option = options.get(first.letter, "")
    has_its_text = bool(option) and lines[0].lstrip().startswith(option)
    entry = lines[0].lstrip().removeprefix(option)

    second = _next_label(first.letter, mark, entry)
    if second and (has_its_text or not _ANY_LABEL.match(entry)):
        further = entry[second.end() :]
        if _next_label(second[1], mark, further):
            return True
        is_initial = mark == "." and not has_its_text and (first.letter != "A" or not further)
        return not is_initial and not _is_explained_away(entry[: second.start()], further)

    second = _ANY_LABEL.match(lines[1]) if len(lines) > 1 else None
    if second is None or second["mark"] != mark or not first.letter < second[1].upper() <= "J":
        return False
    return not _is_explained_away(entry, lines[1][second.end() :])


_LABEL_MARK = re.compile(r"[.:)\]]| -(?= )")
_ANY_LABEL = re.compile(
    rf"[ #>-]*+(?i:option )?[(\[]?([A-Za-z])"
    rf"(?P<mark>{_LABEL_MARK.pattern})(?:\s|$|(?![ -~]))"
)


def _next_label(letter: str, mark: str, text: str) -> re.Match[str] | None:
    """The first label in `text` of the letter that follows `letter`."""
    following = re.escape(chr(ord(letter) + 1) + mark)
    return re.search(rf"(?<![^\s,;])[(\[]?(?=(.)){following}(?: |$|(?![ -~]))", text, re.IGNORECASE)


def _is_explained_away(first_entry: str, second_entry: str) -> bool:
    """Whether the first is chosen and the second only discussed: "(A) Rome. (B) is in France."."""
    # Its first word may be the option itself, as in "B. No".
    comment = second_entry.partition(" ")[2]
    is_rejected = REJECTS.search(comment) or re.match(r"(?i)wrong|incorrect", second_entry)
    return bool(_VERB.match(f" {second_entry}") or (is_rejected and not REJECTS.search(first_entry)))
