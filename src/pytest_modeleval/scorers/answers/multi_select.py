"""`all_choices`, for "select all that apply"."""

import re
from string import ascii_uppercase

from pytest_modeleval.records import Item, Score
from pytest_modeleval.scorers.answer_keys import AnswerKey, accepted
from pytest_modeleval.scorers.answers.cues import AND, LETTER, OR, cues
from pytest_modeleval.scorers.answers.single_choice import CUE, OPTION, key_letters, options_of
from pytest_modeleval.scorers.answers.statement import last_box, statement
from pytest_modeleval.scorers.declare import scorer

_LEAD = rf"(?:[\s:\"'\[{{#>-]|(?i:(?:{OPTION}|both|only|les|las)s?)(?!{LETTER})){{0,12}}+"
_ONE = rf"\(?(?:[A-Z]{{1,26}}+|[a-z](?= ?(?:[).,;\n]|$|(?:{AND}|{OR}) )))(?!{LETTER}|[\d']|\.\w)\)?[\"']?"
_JOINT = rf"(?:[\s,;/&+\"'-]|(?:{AND})(?![a-z])|(?i:{OPTION})(?!{LETTER})){{1,12}}+"
_LIST = re.compile(rf"{_LEAD}(?P<letters>{_ONE}(?:(?:{_JOINT}|(?<=\))){_ONE}){{0,25}})")
_LIST_END = re.compile(
    r"[\]}]? ?(?:$|[\n。]|[.!](?!\S)|,? (?:because|since|as|only|(?:but |and )?not)\b"
    r"|are (?:both |all |the )?"
    r"(?:correct|true|right)|is (?:the only )?(?:correct|true|right)|apply\b|[(-] ?\w{2}|正确|です|입니다)"
)
_LABEL = re.compile(
    rf"(?:^[ #>-]{{0,9}}|[,;] | (?:{AND}) )\(?([A-Za-z])(?:[.):]| -| (?=\()) ?(?=\S)", re.MULTILINE
)
_BLOCK_END = re.compile(r"\n\s*\n(?![ #>-]{0,9}\(?[A-Z][.):])")
_DOUBT = re.compile(r"(?i)\b(?:not|wrong|incorrect|false|no|maybe|perhaps|possibly)\b|n't\b|错|不正确|[✗❌]")
_MENTION = re.compile(rf"(?<!{LETTER})(?:[B-HJ-Z]|[AI](?! [a-z])|A(?= (?:is|too|also)\b))(?!{LETTER}|[\d'])")
_MORE = re.compile(rf"(?i:\b(?:also|too|as well|additionally|{OR})\b)")
_DENIED = re.compile(r"\b(?:not|because|since|while|whereas)\b.*")
_REACH = 2000


@scorer(example_answer=", ".join)
def all_choices(text: str, answer: AnswerKey, *, item: Item | None = None) -> Score:
    """The set of letters that the reply gives as its answer equals the answer's.

    They are in the last `\\boxed`, else after the last cue, else at the start of the reply.
    """
    options = options_of(item)
    parts = [part for key in accepted(answer) for part in _letters(key) or [key]]
    keys = set(key_letters(parts, options))
    given = _selection(statement(text, lambda part: _selection(part, options)), options)
    if not given:
        return Score(False, None, "the reply gives no one set of letters as its answer", unread=True)
    # Two options with the same text are one.
    wanted, chosen = ({options.get(letter, letter) for letter in letters} for letters in (keys, given))
    said, needed = (", ".join(sorted(letters)) for letters in (given, keys))
    return Score(chosen == wanted, said, "equals the answer" if chosen == wanted else f"expected {needed}")


def _letters(text: str) -> list[str]:
    """The letters of a text that only lists them. Joined ones are in order, as in ACD, unlike a word's."""
    if not (listed := _LIST.fullmatch(text.strip().rstrip("]."))):
        return []
    runs = re.findall(
        r"\b[A-Za-z]+\b", re.sub(rf"(?i:{OPTION})|(?<= )(?:{AND})(?= )", " ", listed["letters"]), re.ASCII
    )
    return list("".join(runs).upper()) if all(list(run) == sorted(set(run)) for run in runs) else []


def _selection(text: str, options: dict[str, str]) -> set[str] | None:
    """None where no letters are given; an empty set where they are in doubt."""
    places = [last_box(text) or "", *(text[cue.end() : cue.end() + _REACH] for cue in cues(text, CUE))]
    found = (_at_start(place, options) for place in [*places, text[:_REACH]])
    return next((letters for letters in found if letters is not None), None)


def _at_start(text: str, options: dict[str, str]) -> set[str] | None:
    block = _BLOCK_END.split(text.lstrip(), maxsplit=1)[0]
    if not (listed := _LIST.match(block)) or not (letters := set(_letters(listed["letters"]))):
        return None
    if not letters <= set(options or ascii_uppercase):
        return None
    entries = block[listed.start("letters") :]
    labels = _LABEL.findall(entries)
    if _LABEL.match(entries) and (len(labels) > 1 or not _LIST_END.match(block, listed.end())):
        # "A. Oak" and "C. Elm", with the options' texts. A list that judges each option chooses none.
        letters, rest = {label.upper() for label in labels}, _LABEL.sub("\n", entries)
        for option in options.values():
            rest = rest.replace(option, "")
        return set() if _DOUBT.search(rest) or _adds_to(letters, rest, options) else letters
    rest = block[listed.end() :]
    if _adds_to(letters, rest, options):
        return set()
    return letters if _LIST_END.match(rest) else None


def _adds_to(letters: set[str], rest: str, options: dict[str, str]) -> bool:
    """Whether what follows offers a further letter, as "or B" and "C is also right" do."""
    for number, sentence in enumerate(re.split(r"[.!\n] ?", rest)):
        meant = _DENIED.sub("", sentence)
        others = set(_MENTION.findall(meant)) & set(options or "ABCDEFGH") - letters
        if others and (number == 0 or _MORE.search(meant) or not _DOUBT.search(sentence)):
            return True
    return False
