"""Scorers for multiple choice."""

import math
import re
from collections.abc import Mapping
from string import ascii_uppercase
from typing import Any, Literal

from pytest_modeleval.errors import brief
from pytest_modeleval.files import encode
from pytest_modeleval.records import Item, Reply, Score
from pytest_modeleval.scorers.answer_keys import AnswerKey, accepted, expected
from pytest_modeleval.scorers.answers.cues import AND, IS, LETTER, OR, cue_pattern, cues
from pytest_modeleval.scorers.answers.statement import last_box, statement
from pytest_modeleval.scorers.declare import scorer

_KEY = re.compile(r"[(\[]?([A-Za-z])[)\]]?[.:]?")
OPTION = "option|choice|letter|opci[oó]n|opção|opzione|alternativa|letra|lettera|lettre|вариант|选项|選項"
CUE = cue_pattern(
    r"(?<!other )(?:option|choice|opci[oó]n|opção|opzione|alternativa|lösung)"
    r"|(?:correct|best|right|true|accurate) (?:options|choices|statements?|ones?|response|letters?)",
    r"\b(?:correct|best|right|final|selected|my) (?:option|choice)s? ?:"
    r"|\bI(?:'d|'ll| would| will)? (?:choose|pick|select|go with)\b"
    r"|(?:故|应该?|所以|因此|本题|^)选择?|正确的?(?:选项)?[是为]",
)
_FILLER = re.compile(
    rf"(?:[\s:,=>#\"'“‘「«„{{—-]|\((?=(?-i:[A-Z])[.:] )|(?:{OPTION})(?!{LETTER})"
    rf"|(?-i:a)(?= (?:{OPTION}|(?-i:[A-Z])\b))"
    r"|(?:the|la|el|die|both|either|clearly|definitely|probably|most|likely"
    r"|therefore|thus|then|actually|indeed|obviously|maybe|perhaps|possibly|I think|I believe)\b){0,12}+",
    re.IGNORECASE,
)
# What makes a letter a variable: B = 2, B ∝ r, x > 3, P(A), A \cup B.
_FORMULA = (
    r"\(\w\)| ?(?:[\^×≤≥≠≈∝∈∪∩]|(?<! )\+|\+(?!\d)|=(?!>)|\\(?!.?frac|sqrt)[a-z])"
    r"| ?[<>] ?(?:[\d=-]|[A-Za-z]\b(?!>))| - [A-Za-z](?! ?\w)"
)
_LETTER = re.compile(
    r"[(\[] ?(?P<bracketed>[A-Za-z]) ?[)\]]"
    r"|(?P<closed>[A-Za-z])\)"
    rf"|(?P<bare>[A-Za-z])(?!{LETTER}|[\d_#]|['.-](?:{LETTER}|\d)|{_FORMULA})"
)
_BOXED_LABEL = re.compile(
    rf"(?:[ {{]|(?i:{OPTION}|answer:?) )*+[(\[]? ?[A-Za-z] ?(?:[)\]](?![(\w])|[ }}.]*+$|[.:,] |,[A-Z]"
    rf"|(?<= )(?:[(\d]|or |and ))"
)
_BRACKETED = re.compile(r"(?<![A-Za-z\d_])(?P<denied>(?:not|n't) )?[(\[] ?(?P<letter>[A-Za-z]) ?[)\]]")
_NEXT_WORD = re.compile(r" (\w+)")
_CONNECTIVE = re.compile(
    r" (?:because|since|as|is|was|and|or|but|which|for|so|seems|given|due|with|based|here)\b(?!-)"
)
_JOINT = re.compile(rf"[\"'”’}}]? ?(?:(?:[,(] ?)?(?:and/or|{OR}|{AND})(?![a-zà-ÿа-я])|[,/&;])|(?= [(\[])")
_LATER_OR = re.compile(r"(?:(?!\b(?:not|than|nor|because|since|as)\b)[^.\n]){1,60}? or(?= [(\[]| \w\))")
_VERB = re.compile(
    rf" (?:is|was|seems|has|does|would|can|cannot|isn't|doesn't|n'est|no es|não|{IS})\b"
    rf"| ?(?:选?项|[是不错は은는])"
)
_PRAISE = re.compile(
    r" \w+ (?:be |to be )?(?:the |my |la |a |die )?(?:corre[ct]\w+|right|best|answer|true|one|richtige?)\b"
    r"| ?(?:选?项)?(?:是?正确|が正)"
)
_BLAME = re.compile(
    r" (?:is|was|ist|est|es) (?:not|wrong|incorrect|false|falsch|nicht|faux|fausse)| isn't| ?(?:选?项)?[错不]"
)
_PRAISED = re.compile(
    rf"(?<!{LETTER})\(?([A-Z])\)?(?: is (?:the )?(?:correct|right|best)"
    r"(?: (?:answer|option|choice|one))?(?! \w)| ?(?:选?项)?是?正确)"
)
_THE_BEST = re.compile(
    r"\b[Tt]he (?:most|best|correct) (?:[\w-]+ ){1,12}?(?:is|would be):? "
    r"([A-H])[.)](?!\S)(?! [a-z]| [A-Z]\.)"
)
_LABELLED_LINE = re.compile(
    r"(?P<colon>: ?\n\s*+|^)[ #>-]{0,9}\(?(?P<letter>[A-Z])(?:[.)](?: |$)|$)", re.MULTILINE
)
_LABEL = re.compile(r"(?<![^\s,;])\(?([A-Za-z])[.):] ")

Candidates = tuple[list[str], str]
"""The letters given as the answer, and where they stood."""


@scorer(version=2)
def choice(text: str, answer: AnswerKey, *, item: Item | None = None) -> Score:
    """The letter that the reply gives as its answer equals the answer. Two candidates are no answer.

    That is the last `\\boxed`, else the letter after the last cue, else one that opens the reply as
    a label, else the only one that is praised, bracketed or set on a line of its own.
    """
    options = options_of(item)
    keys = key_letters(answer, options)
    said = statement(text, lambda part: _candidates(part, options))
    letters, where = _candidates(said, options) or ([], "")
    if not letters:
        return Score(False, None, "the reply gives no letter as its answer", unread=True)
    if len(letters) > 1:
        return Score(False, None, f"{where} is not one letter: {', '.join(letters)}", unread=True)
    right = letters[0] in keys
    return Score(right, letters[0], f"{where} is {letters[0]}" + ("" if right else f"; {expected(keys)}"))


def options_of(item: Item | None) -> dict[str, str]:
    """Each of the item's choices, by its letter."""
    return dict(zip(ascii_uppercase, item.choices or [], strict=False)) if item else {}


def choice_kind(options: Mapping[str, Any]) -> str:
    return str(options.get("of") or "text")


def choice_texts(item: Item, options: Mapping[str, Any]) -> list[str]:
    """The text that stands for each choice."""
    if not item.choices:
        raise ValueError("there are no choices. Give the row that column")
    return item.choices if choice_kind(options) == "text" else list(ascii_uppercase[: len(item.choices)])


@scorer(generates=False, continuations=choice_texts, continuation_kind=choice_kind)
def likeliest(
    text: str,
    answer: AnswerKey,
    *,
    reply: Reply,
    item: Item,
    of: Literal["text", "letter"] = "text",
    per_byte: bool = False,
) -> Score:
    """The option that the model finds likeliest, by its text or its letter, is the answer."""
    if not item.choices or "" in item.choices:
        raise ValueError("`likeliest` needs options, none of them empty. Give the row or suite `choices`.")
    if of not in ("text", "letter"):
        raise ValueError(f'`of` is {brief(of)}. Give "text" or "letter".')
    options = options_of(item)
    keys = key_letters(answer, options)
    scored = dict(zip(options, choice_texts(item, {"of": of}), strict=False))
    logprobs = reply.logprobs or {}
    if missing := [one for one in scored.values() if math.isnan(logprobs.get(one, math.nan))]:
        return Score(None, error=f"the reply has no log-probability for {brief(missing[0])}")
    values = {letter: logprobs[one] / (len(encode(one)) if per_byte else 1) for letter, one in scored.items()}
    best = [letter for letter, value in values.items() if value == max(values.values())]
    listing = ", ".join(f"{letter} {value:.3f}" for letter, value in values.items())
    listing = f"log-probability{' per byte' if per_byte else ''}: {listing}"
    # Taking the first of a tie would give a model that has collapsed every item whose answer is A.
    if len({scored[letter] for letter in best}) > 1:
        return Score(False, None, f"{', '.join(best)} tie; {listing}")
    picked = next((letter for letter in best if letter in keys), best[0])
    return Score(picked in keys, picked, listing if picked in keys else f"{expected(keys)}; {listing}")


def key_letters(answer: AnswerKey, options: dict[str, str]) -> list[str]:
    keys = []
    for key in accepted(answer):
        if not (letter := _KEY.fullmatch(key.strip())):
            raise ValueError(
                f"the answer {brief(key)} is not one letter. Give one, or give the row `choices`. "
                'Where several must all be given, use scorer = "all_choices".'
            )
        if options and letter[1].upper() not in options:
            raise ValueError(f"the answer {brief(key)} is not an option. Give one of {', '.join(options)}.")
        keys.append(letter[1].upper())
    return keys


def _candidates(text: str, options: dict[str, str]) -> Candidates | None:
    box = last_box(text) or ""
    boxed = _letters_at(box, 0, options) if _BOXED_LABEL.match(box) or _names_option(box, options) else []
    # A box that holds e or R more likely holds a variable, so a cue comes first.
    if boxed and not (len(box) == 1 and box.islower()) and set(boxed) <= set(options or "ABCDEFGHIJ"):
        return boxed, "the boxed answer"
    # A cue that no letter follows ("this option is cheaper") is passed over.
    for cue in cues(text, CUE):
        if letters := _letters_at(text, cue.end(), options, mid_sentence=cue[0][-1].isalpha()):
            return letters, "the answer after the last cue"
    if boxed and set(boxed) <= set(options or ascii_uppercase):
        return boxed, "the boxed answer"
    # After "Q:", an "A:" only opens the answer.
    if text.startswith("A:"):
        rest = text[2:].lstrip()
        if letters := _opening_label(rest, options):
            return letters, "the opening label"
        if found := _bracketed(rest, options):
            return found
    opening, praised = _opening_label(text, options), _PRAISED.findall(text)
    if opening or praised:
        where = "the option that is called right" if praised else "the opening label"
        return list(dict.fromkeys(opening + praised)), where
    if found := _bracketed(text, options) or _on_own_line(text, options):
        return found
    best = list(dict.fromkeys(_THE_BEST.findall(text)))
    return (best, "the option that is called the best") if best else None


def _names_option(text: str, options: dict[str, str]) -> bool:
    return any(text == f"{letter} {option}" for letter, option in options.items())


def _letter_at(text: str, at: int, options: dict[str, str], mid_sentence: bool) -> tuple[str, int] | None:
    """The option letter that comes next, and where it ends. "A train" and "I think" have none."""
    filler = _FILLER.match(text, at)
    if not (found := _LETTER.match(text, filler.end() if filler else at)):
        return None
    letter, end = found["bracketed"] or found["closed"] or found["bare"], found.end()
    word = _NEXT_WORD.match(text, end)
    option = options.get(letter)
    if not found["bare"] or not word or (option and text.startswith(option, end + 1)):
        return letter.upper(), end
    if letter in "Ii":
        is_letter = word[1] in ("because", "since", "is", "or") or (word[1] == "and" and "I" in options)
    elif letter == "a":
        is_letter = word[1] in ("because", "since", "is", "or", "and", "as", "but", "which")
    elif letter.islower() or _CONNECTIVE.match(text, end):
        is_letter = bool(_CONNECTIVE.match(text, end))
    elif letter == "A":
        # In the middle of a sentence the article has no capital, unless it opens a title.
        is_letter = mid_sentence and not word[1][0].isupper() and "\n" not in text[at:end]
    else:
        is_letter = at > 0 or not word[1][0].islower()
    return (letter.upper(), end) if is_letter else None


def _letters_at(text: str, at: int, options: dict[str, str], mid_sentence: bool = False) -> list[str]:
    """The letter that comes next, and the one offered beside it: "A or B", "(A) 12 or (B) 13"."""
    if not (first := _letter_at(text, at, options, mid_sentence)):
        return []
    for pattern in (_JOINT, _LATER_OR):
        joint = pattern.match(text, first[1])
        second = _letter_at(text, joint.end(), options, joint[0] != ",") if joint else None
        if joint and second and second[0] != first[0]:
            # In "B, and C is wrong" the second letter starts a new clause.
            new_clause = _VERB.match(text, second[1]) and not _PRAISE.match(text, second[1])
            if re.search(rf"\b(?:{OR})$", joint[0]) or not new_clause:
                return [first[0], second[0]]
    return [first[0]]


def _opening_label(text: str, options: dict[str, str]) -> list[str]:
    if not (first := _letter_at(text, 0, options, False)):
        return []
    letter, end = first
    # "(A) is too early" starts a discussion of the options.
    if _VERB.match(text, end) and not _PRAISE.match(text, end):
        return []
    # "A) Rome B) Paris" only lists them.
    if not _CONNECTIVE.match(text, end):
        near = "\n".join(re.split(r"\n\s*", text[end : end + 500])[:2])
        for label in _LABEL.finditer(near):
            if ord(label[1].upper()) == ord(letter) + 1 and not _VERB.match(near, label.end() - 1):
                return [letter, label[1].upper()]
    return _letters_at(text, 0, options)


def _bracketed(text: str, options: dict[str, str]) -> Candidates | None:
    # With no options to go by, (i), (v) and (x) are more likely numerals and variables.
    known = "".join(options) + "".join(options).lower() or ascii_uppercase + "abcdefgh"
    found = [one for one in _BRACKETED.finditer(text) if one["letter"] in known]
    if all(one["denied"] or _BLAME.match(text, one.end()) for one in found):
        return None
    letters = {one["letter"].upper() for one in found}
    beside = _letters_at(text, found[-1].start(), options)
    return sorted(letters.union(beside)), "the bracketed answer"


def _on_own_line(text: str, options: dict[str, str]) -> Candidates | None:
    """The reply's only label, where a colon leads to it, or its option follows, or it ends the reply."""
    lines = [line for line in _LABELLED_LINE.finditer(text) if line["letter"] in (options or "ABCDEFGH")]
    if len({line["letter"] for line in lines}) != 1:
        return None
    line = lines[-1]
    option = options.get(line["letter"])
    if text.endswith(("wrong", "incorrect", "false", "not", "out", "eliminate"), 0, line.start()):
        return None
    if line["colon"] or line.end() == len(text) or (option and text.startswith(option, line.end())):
        return _opening_label(text[line.start("letter") :], options), "the only labelled line"
    return None
