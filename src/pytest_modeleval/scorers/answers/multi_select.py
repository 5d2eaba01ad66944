"""`all_choices`: the set of letters that a reply gives for "select all that apply".

The letters must open a statement, the reply itself, or its closing conclusion. They come in one of two forms:

    A, C and D          a plain list, which may also be written ACD

    A. Oak              labelled entries, with the options' texts
    C. Elm

A reply that goes on to offer a further letter ("A and C, or maybe B") is unread. So is one that goes through
the options and rejects some ("A. Oak: yes  B. Rose: no").
"""

import re
from functools import partial
from string import ascii_uppercase

from pytest_modeleval.records import Item, Score
from pytest_modeleval.scorers.answer_keys import AnswerKey, Choices, accepted, key_letters, options_of
from pytest_modeleval.scorers.answers.cues import AND, OR, THEREFORE, WORD_CHARACTER
from pytest_modeleval.scorers.answers.letters import OPTION
from pytest_modeleval.scorers.answers.markup import plain_text
from pytest_modeleval.scorers.answers.reading import Finding, Reader, Reading, Unread, read
from pytest_modeleval.scorers.answers.single_choice import CHOICE_CUE, USUAL_LETTERS
from pytest_modeleval.scorers.answers.statements import Place, Statement
from pytest_modeleval.scorers.declare import scorer

_REACH = 2000
"""How many characters are read from the start of a statement, or of the reply."""


@scorer(example_answer=", ".join, version=2)
def all_choices(text: str, answer: AnswerKey, *, item: Item | None = None) -> Score:
    """The set of letters that the reply gives as its answer equals the answer's."""
    options = options_of(item)
    keys = _key_set(answer, options)
    parse, unannounced = partial(_parse, options=options), partial(_unannounced, options=options)
    given = read(text, Reader("set of letters as its answer", plain_text, parse, unannounced, CHOICE_CUE))
    if isinstance(given, Unread):
        return given.score()
    if _option_texts(given.value, options) == _option_texts(keys, options):
        return Score(True, given.written, "equals the answer")
    return Score(False, given.written, f"expected {', '.join(sorted(keys))}")


def _key_set(answer: AnswerKey, options: Choices) -> set[str]:
    """The key's letters, whether it is ["A", "C"], "A, C" or "AC"."""
    letters = []
    for key in accepted(answer):
        letters += _listed_letters(key) or [key]
    return set(key_letters(letters, options))


def _option_texts(letters: set[str], options: Choices) -> set[str]:
    """What is compared, so that two options with the same text count as one."""
    return {options.get(letter, letter) for letter in letters}


def _parse(statement: Statement, options: Choices) -> Finding[set[str]]:
    # Bold type may mark one letter of several.
    return None if statement.place is Place.BOLD else _selection(statement.text, options)


# "Thus, options A and D are correct."
_CONCLUSION = re.compile(
    rf"(?:^|(?<=\. ))(?i:{THEREFORE}),? ([^.\n]{{1,80}} are (?:both |all )?correct)\.?\Z", re.MULTILINE
)
_CALLED_CORRECT = re.compile(r"\b([A-Z])\)? is (?:also )?(?:correct|true|right)")


def _unannounced(text: str, options: Choices) -> Finding[set[str]]:
    """A closing conclusion counts only if it leaves out no option that the reply has called correct."""
    if conclusion := _CONCLUSION.search(text[-_REACH:]):
        finding = _selection(conclusion[1], options)
        if isinstance(finding, Reading) and finding.value >= set(_CALLED_CORRECT.findall(text)):
            return finding
    return _selection(text, options)


def _selection(text: str, options: Choices) -> Finding[set[str]]:
    letters = _opening_selection(text[:_REACH], options)
    if letters is None:
        return None
    if not letters:
        return Unread("the reply gives no one set of letters as its answer")
    return Reading(letters, ", ".join(sorted(letters)), "the letters")


# What may come before a list, as in ": options ".
_FILLER = rf"(?:[\s:\"'\[{{#>-]|(?i:(?:{OPTION}|both|only|les|las)s?)(?!{WORD_CHARACTER})){{0,12}}+"
# A run of capitals, or a small letter that punctuation or a conjunction follows. Either may be in brackets.
_MEMBER = (
    rf"\(?(?:(?!END\b)[A-Z]{{1,26}}+|[a-z](?= ?(?:[).,;\n]|$|(?:{AND}|{OR}) )))"
    rf"(?!{WORD_CHARACTER}|[\d']|\.\w)\)?[\"']?"
)
_JOINT = rf"(?:[\s,;/&+\"'-]|(?:{AND})(?![a-z])|(?i:{OPTION})(?!{WORD_CHARACTER})){{1,12}}+"
_LIST = re.compile(rf"{_FILLER}(?P<members>{_MEMBER}(?:(?:{_JOINT}|(?<=\))){_MEMBER}){{0,25}})")
_WORD_IN_LIST = re.compile(rf"(?i:{OPTION})|(?<= )(?:{AND})(?= )")
_RUN_OF_LETTERS = re.compile(r"\b[A-Za-z]+\b", re.ASCII)


def _listed_letters(text: str) -> list[str]:
    """The letters of a text that is a plain list and nothing else, as capitals. Otherwise, none."""
    listed = _LIST.fullmatch(text.strip().rstrip("]."))
    if listed is None:
        return []
    runs = _RUN_OF_LETTERS.findall(_WORD_IN_LIST.sub(" ", listed["members"]))
    # Letters that are run together must be in alphabetical order. That tells ACD from a word such as DNA.
    if any(list(run) != sorted(set(run)) for run in runs):
        return []
    return list("".join(runs).upper())


# A blank line, unless another labelled entry follows it.
_PARAGRAPH_END = re.compile(r"\n\s*\n(?![ #>-]{0,9}\(?[A-Z][.):])")
# What shows that a plain list is complete, and is not the start of a sentence such as "A tree is ...".
_LIST_END = re.compile(
    r"[\]}]? ?(?:$|[\n。]|[.!](?!\S)"
    r"|,? (?:because|since|as|only|(?:but |and )?not)\b"
    r"|are (?:both |all |the )?(?:correct|true|right)|is (?:the only )?(?:correct|true|right)|apply\b"
    r"|[(\[<-] ?/?\w{2}|END\b|[#✓✔✅]|正确|です|입니다)"
)
# The label of an entry, at the start of a line or after a comma or "and": "A. ", "(A) ", "A - ".
_ENTRY_LABEL = re.compile(
    rf"(?:^[ #>-]{{0,9}}|[,;] | (?:{AND}) )\(?([A-Za-z])(?:[.):]| -| (?=\()) ?(?=\S)", re.MULTILINE
)
_DOUBT = re.compile(r"(?i)\b(?:not|wrong|incorrect|false|no|maybe|perhaps|possibly)\b|n't\b|错|不正确|[✗❌]")


def _opening_selection(text: str, options: Choices) -> set[str] | None:
    """The letters with which `text` opens. None if it opens with none; empty if they are in doubt."""
    paragraph = _PARAGRAPH_END.split(text.lstrip(), maxsplit=1)[0]
    listed = _LIST.match(paragraph)
    if listed is None:
        return None
    letters = set(_listed_letters(listed["members"]))
    if not letters or not letters <= set(options or ascii_uppercase):
        return None

    entries = paragraph[listed.start("members") :]
    if _ENTRY_LABEL.match(entries):
        labels = _ENTRY_LABEL.findall(entries)
        has_texts = len(labels) > len(letters)
        if has_texts or not _LIST_END.match(paragraph, listed.end()):
            return _labelled_selection(entries, labels, options)

    rest = paragraph[listed.end() :]
    if _offers_another_letter(rest, letters, options):
        return set()
    return letters if _LIST_END.match(rest) else None


def _labelled_selection(entries: str, labels: list[str], options: Choices) -> set[str]:
    """The labels of the entries, or none if what the reply adds to the options' texts puts them in doubt."""
    letters = {label.upper() for label in labels}
    comments = _ENTRY_LABEL.sub("\n", entries)
    for option in options.values():
        comments = comments.replace(option, "")
    if _DOUBT.search(comments) or _offers_another_letter(comments, letters, options):
        return set()
    return letters


# The end of a sentence, from a word after which it rejects or explains, and no longer chooses.
_REJECTION_OR_REASON = re.compile(r"\b(?:not|because|since|while|whereas)\b.*")
# A capital that stands alone, other than the words "A" and "I".
_LONE_CAPITAL = re.compile(
    rf"(?<!{WORD_CHARACTER})(?:[B-HJ-Z]|[AI](?! [a-z])|A(?= (?:is|too|also)\b))(?!{WORD_CHARACTER}|[\d'])"
)
_ADDS = re.compile(rf"(?i:\b(?:also|too|as well|additionally|{OR})\b)")


def _offers_another_letter(rest: str, letters: set[str], options: Choices) -> bool:
    """Whether the text after a selection offers a further letter, as "or B" and "C is also right" do.

    A later sentence may name one in order to reject it, as in "B is wrong."
    """
    others = set(options or USUAL_LETTERS) - letters
    for number, sentence in enumerate(re.split(r"[.!\n] ?", rest)):
        claim = _REJECTION_OR_REASON.sub("", sentence)
        if others.isdisjoint(_LONE_CAPITAL.findall(claim)):
            continue
        continues_the_list = number == 0
        if continues_the_list or _ADDS.search(claim) or not _DOUBT.search(sentence):
            return True
    return False
