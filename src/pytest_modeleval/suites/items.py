"""Turns a suite's rows into items.

It takes two passes. The first makes an item of each row by itself. The second turns multiple-choice answer
keys into letters, and needs all the rows: only together do they show what a key such as "2" means.

A faulty row does not end either pass, so that the user learns of all such rows at once.
"""

from collections.abc import Sequence
from dataclasses import replace

from pytest_modeleval.errors import Misuse, brief
from pytest_modeleval.records import Answer, Item
from pytest_modeleval.suites.choices import LETTERS, AnswerKey, KeyReader
from pytest_modeleval.suites.fields import NO_SCORER, Fields
from pytest_modeleval.suites.rows import Located
from pytest_modeleval.suites.schema import SuiteSpec

MAX_LISTED_IDS = 50
"""With more faulty rows than this, it is no use to offer a list of them to exclude."""


class FaultyRows(Misuse):
    """A few rows make no item, and could be excluded. The message is the first one's."""

    def __init__(self, first: Misuse, ids: list[str]) -> None:
        super().__init__(str(first))
        self.ids = ids


def row_ids(spec: SuiteSpec, rows: Sequence[Located]) -> list[str]:
    """Each row's own id or, where none has one, its number from 1."""
    if spec.id is None and not any("id" in located.row for located in rows):
        return [str(number) for number in range(1, len(rows) + 1)]
    return [Fields(spec, located).id() for located in rows]


def make_items(suite: str, spec: SuiteSpec, rows: Sequence[tuple[str, Located]]) -> tuple[list[Item], int]:
    """An item for each pair of id and row, and the number (0 or 1) that their keys count options from."""
    faults: list[Misuse] = []
    faulty_ids: list[str] = []

    drafts: list[tuple[Item, Fields, AnswerKey | None]] = []
    for id_, located in rows:
        fields = Fields(spec, located)
        try:
            item = fields.item(suite, id_)
        except Misuse as fault:
            faults.append(fault)
            faulty_ids.append(id_)
            if len(faults) > MAX_LISTED_IDS:
                raise faults[0] from None
        else:
            drafts.append((item, fields, _answer_key(item, fields)))

    reader = KeyReader([key for _, _, key in drafts if key], spec.count_from)
    items = []
    for item, fields, key in drafts:
        try:
            if key:
                item = replace(item, answer=_letters(key, reader, fields))
        except Misuse as fault:
            faults.append(fault)
            faulty_ids.append(item.id)
        else:
            items.append(item)

    if not faults:
        return items, reader.count_from
    # Where most rows are faulty, the mistake is more likely the suite's.
    if len(faults) > MAX_LISTED_IDS or len(faults) > len(items):
        raise faults[0]
    raise FaultyRows(faults[0], faulty_ids)


def _answer_key(item: Item, fields: Fields) -> AnswerKey | None:
    """None unless the item has both choices and an answer."""
    if fields.choices and item.answer:
        return AnswerKey(fields.place, item.answer, fields.choices)
    return None


def _letters(key: AnswerKey, reader: KeyReader, fields: Fields) -> Answer:
    """The key as letters. A list of different options is refused unless a scorer says what it means."""
    letters = reader.letters(key)
    if isinstance(letters, list):
        distinct_texts = {key.choices.texts[LETTERS.index(letter)] for letter in letters}
        if len(distinct_texts) > 1 and NO_SCORER in fields.scorers():
            raise Misuse(
                f"{key.place}: the answer {brief(key.answer)} could mean all of these options, or one. "
                'Set scorer = "all_choices" for all, or scorer = "choice" for any one.'
            )
    return letters
