r"""The one order in which every scorer of this package reads a reply.

    Half of 36 is 18, so \boxed{18}.       a statement, which is then retracted
    Wait, that is wrong: I forgot the 6.
    The answer is 24.                      the last statement that stands
    Confidence in the answer: 90%          an aside

    Question: What is 7 + 5?               made up, as base models do
    Answer: 12

1. **Clean.** Reasoning, asides (`asides.py`) and styling (`markup.py`) go.
2. **Find** each place where the reply states an answer (`statements.py`).
3. **Drop** what follows a made-up question (`made_up.py`), and what is retracted (`second_thoughts.py`).
4. **Take** the last statement that stands.
5. **Parse** it as a number, a choice, a phrase or a formula. This step alone differs between the scorers,
   each of which gives a `Reader`.

A statement may turn out to hold nothing of the reader's kind, as "the answer is rounded" holds no number. It
is then no statement, and the one before it is taken. But one that holds two answers, or that the reply goes
on to doubt, ends the search: the reply is unread, since an earlier answer is one that the model has left.

If no statement stands, the answer is what the reply sets in bold (`bold.py`), or else what the reader finds
unannounced, such as the last number.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Generic, TypeAlias, TypeVar

from pytest_modeleval.errors import excerpt
from pytest_modeleval.reasoning import without_reasoning
from pytest_modeleval.records import Score
from pytest_modeleval.scorers.answers import second_thoughts
from pytest_modeleval.scorers.answers.asides import without_asides
from pytest_modeleval.scorers.answers.bold import bold_statements, may_be_a_step, one_of_several
from pytest_modeleval.scorers.answers.cues import CUE
from pytest_modeleval.scorers.answers.made_up import own_part
from pytest_modeleval.scorers.answers.statements import (
    Passage,
    Place,
    Statement,
    cleaned,
    find_statements,
    is_repeated,
)

Value = TypeVar("Value")


@dataclass(frozen=True)
class Reading(Generic[Value]):
    """An answer that a reply gives."""

    value: Value
    """Two readings are the same answer if their values are equal."""
    written: str
    where: str
    """Its place, as the score's explanation names it."""
    is_loose: bool = False
    """It was picked out of a sentence, as the last number is. It gives way to an answer that is marked."""


@dataclass(frozen=True)
class Unread:
    """The finding that a reply gives something as its answer, but not one answer that can be read."""

    why: str
    written: str | None = None
    is_loose: bool = False

    def score(self) -> Score:
        return Score(False, excerpt(self.written) if self.written else None, self.why, unread=True)


_TWO_ANSWERS = Unread("the reply offers a second answer")

Finding: TypeAlias = Reading[Value] | Unread | None
"""None says that there is no answer here, and that the search goes on."""


@dataclass(frozen=True)
class Reader(Generic[Value]):
    """What differs between the kinds of answer."""

    what: str
    """The kind, as it completes "the reply gives no ..."."""
    clean: Callable[[str], str]
    parse: Callable[[Statement], Finding[Value]]
    unannounced: Callable[[str], Finding[Value]]
    """Finds the answer in a text that has no statement."""
    cue: re.Pattern[str] = CUE


def read(reply: str, reader: Reader[Value]) -> Reading[Value] | Unread:
    """The answer that `reply` gives in the end."""
    passage = cleaned(without_asides(without_reasoning(reply)), reader.clean)
    passage = own_part(passage, holds_answer=lambda part: _last_answer(part, reader) is not None)
    return _last_answer(passage, reader) or Unread(f"the reply gives no {reader.what}")


def _last_answer(passage: Passage, reader: Reader[Value]) -> Finding[Value]:
    statements = find_statements(passage.text, reader.cue)
    retracted_to = second_thoughts.end_of_last_retraction(passage.text, statements)
    standing = [statement for statement in statements if statement.start >= retracted_to]
    standing += second_thoughts.corrections(passage.text, statements, retracted_to)
    standing = _in_order_of_trial(standing, reader)

    denied: list[Finding[Value]] = []
    for index, statement in enumerate(standing):
        finding = _parse(statement, reader)
        if finding is not None:
            if isinstance(finding, Reading) and finding.is_loose:
                finding = _bold_part(statement, passage, reader) or finding
            finding = _marked_one_instead(finding, statement, standing[index + 1 :], reader)
            return _unless_denied(_unless_doubted(finding, statement, reader), denied)
        if given_up_to := second_thoughts.end_of_giving_up(statement):
            retracted_to = given_up_to
            break
        if denial := second_thoughts.what_is_denied(statement):
            denied.append(reader.parse(denial))

    finding = _unless_denied(_unannounced(passage.cut(retracted_to), reader), denied)
    if finding is None and retracted_to and statements:
        return Unread("the reply withdraws its answer, and gives no other")
    return finding


def _in_order_of_trial(statements: list[Statement], reader: Reader[Value]) -> list[Statement]:
    """From the last to the first, with side remarks ("If ..., the answer is") after the rest.

    A `#### 24` line ends a solution, so whatever is stated after it belongs to a made-up one.
    """
    kept = []
    for statement in sorted(statements, key=lambda statement: statement.start):
        kept.append(statement)
        if statement.place is Place.HASH_LINE and reader.parse(statement) is not None:
            break
    return sorted(kept, key=lambda statement: (statement.is_side_remark, -statement.start))


def _parse(statement: Statement, reader: Reader[Value]) -> Finding[Value]:
    if statement.place is Place.BLOCK:
        # A block may hold a whole explanation, so it is read as a reply is.
        finding = _last_answer(Passage(statement.text.strip()), reader)
        if finding is None:
            return Unread(f"the answer block holds no {reader.what}")
        return replace(finding, is_loose=False)

    finding = reader.parse(statement)
    if statement.place is Place.CORRECTION:
        # In "Wait, it is 3 boxes. So 3 × 4 = 12", what is corrected is a step of the working.
        later = reader.unannounced(statement.after.lstrip(".! \n"))
        if later is not None and not _agree(finding, later):
            return None
    return finding


def _agree(first: Finding[Value], second: Finding[Value]) -> bool:
    return isinstance(first, Reading) and isinstance(second, Reading) and first.value == second.value


def _bold_part(statement: Statement, passage: Passage, reader: Reader[Value]) -> Reading[Value] | None:
    """Of "Answer: working 5 days earns him **$400**", the one thing in the sentence that is bold."""
    in_bold = bold_statements(passage.cut(statement.start, statement.sentence_end + 1))
    finding = reader.parse(in_bold[0]) if len(in_bold) == 1 else None
    return replace(finding, is_loose=True) if isinstance(finding, Reading) else None


def _marked_one_instead(
    finding: Reading[Value] | Unread, statement: Statement, earlier: list[Statement], reader: Reader[Value]
) -> Reading[Value] | Unread:
    r"""In "\boxed{1/3}. As a decimal, the answer is 0.33", the later words only comment on the box.

    Such words replace it only if they are called final, or give a new answer after a doubt.
    """
    if not finding.is_loose and (statement.is_final or not statement.is_comment):
        return finding
    for other in earlier:
        if other.place not in (Place.BOX, Place.BLOCK):
            continue
        marked = _parse(other, reader)
        if not isinstance(marked, Reading):
            break
        if not finding.is_loose and second_thoughts.after_doubt(other) is not None:
            return finding
        is_replaced = statement.is_final and not is_repeated(marked.written, statement.text)
        return finding if is_replaced else _unless_doubted(marked, other, reader)
    return finding


def _unless_doubted(
    finding: Reading[Value] | Unread, statement: Statement, reader: Reader[Value]
) -> Reading[Value] | Unread:
    """An answer stands only if the reply does not offer another too, or doubt it and arrive at another."""
    if isinstance(finding, Unread):
        return finding
    for rival in second_thoughts.rivals(statement):
        offered = reader.parse(rival)
        if offered is not None and not _agree(finding, offered):
            return _TWO_ANSWERS
    rethinking = second_thoughts.after_doubt(statement)
    if rethinking is None:
        return finding
    later = reader.unannounced(second_thoughts.after_any_confirmation(rethinking, finding.written))
    if later is None or _agree(finding, later):
        return finding
    return Unread("the reply doubts its answer, and states no other")


def _unless_denied(finding: Finding[Value], denied: list[Finding[Value]]) -> Finding[Value]:
    if any(_agree(finding, denial) for denial in denied):
        return Unread("the reply denies its answer, and gives no other")
    return finding


def _unannounced(passage: Passage, reader: Reader[Value]) -> Finding[Value]:
    """The answer of a text with no statement. Bold type beats a loose finding, such as the last number."""
    if hedged := second_thoughts.closing_rival(passage.text):
        before, rival = hedged
        first, second = reader.unannounced(before), reader.parse(rival)
        if first is not None and second is not None and not _agree(first, second):
            return _TWO_ANSWERS

    finding = reader.unannounced(passage.text)
    if finding is not None and not finding.is_loose:
        return finding

    in_bold = []
    for statement in bold_statements(passage):
        if bold_finding := reader.parse(statement):
            in_bold.append((statement, bold_finding))
    if not in_bold:
        return finding
    statement, last = in_bold[-1]
    if _agree(last, finding):
        return last
    if not all(other is last or _agree(other, last) for _, other in in_bold):
        chosen = one_of_several([statement for statement, _ in in_bold])
        if chosen is None:
            return finding
        statement = chosen
    if finding is not None and may_be_a_step(statement):
        return Unread("the reply sets one answer in bold, and ends on another")
    return reader.parse(statement)
