"""Pairs the rows of two columns of labels, or says why it cannot.

Rows that are paired wrongly still give a kappa, and nothing in it shows the mistake. So every doubt is an
error that names the option with which to settle it.

Two columns of one file pair by position. Two files pair by a *key*: the columns that identify a row in both.
Unless the user names the key, it is their shared ids and as many of their shared texts as it takes to tell
the rows apart. A key that we chose is then tested, since ids are often only row numbers.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pytest_modeleval.errors import Misuse, brief, nearest, some
from pytest_modeleval.files import shown
from pytest_modeleval.labels.agreement import NO, YES, Pair, yes_or_no
from pytest_modeleval.labels.columns import (
    BINARY_DIGITS,
    BLANK,
    Classes,
    LabelColumn,
    cell,
    class_of,
    classes_of,
    column_names,
    key_cell,
)
from pytest_modeleval.records import column_name
from pytest_modeleval.suites.rows import Located

MAX_CLASSES = 20
ID_COLUMNS = ("suite", "id", "trial", "metric")
LEAST_SHARE_PAIRED = 0.9
"""Of the shorter file's rows, the share that must find a partner under a key that we chose."""


@dataclass(frozen=True)
class PairedColumns:
    pairs: list[Pair]
    paired_on: str
    """The key's columns, or `position`."""
    left_out: dict[str, list[str]]
    """The places of the rows that are not compared, by reason: `unpaired`, `blank` or `unreadable`."""


class _Match(NamedTuple):
    """The positions of two rows that are about the same reply, one in each column."""

    first: int
    second: int


def pair_columns(
    first: LabelColumn,
    second: LabelColumn,
    *,
    on: Sequence[str] = (),
    by_position: bool = False,
    yes: Sequence[str] = (),
) -> PairedColumns:
    """Pair two columns' labels, with the first as the reference.

    `on` is the key. `yes`, if given, lists the labels that mean yes, and all others then mean no.
    """
    first_classes, second_classes = classes_of(first, second)
    if by_position or first.path.samefile(second.path):
        matches = _match_by_position(first, second)
        paired_on = "position"
    else:
        key = [column_name(name) for name in on] or _choose_key(first, second)
        matches = _match_by_key(first, second, key, first_classes, second_classes)
        if not on:
            _test_chosen_key(first, second, key, matches)
        paired_on = ", ".join(key)

    pairs = []
    left_out = {"unpaired": _unpaired_places(first, second, matches), "blank": [], "unreadable": []}
    for match in matches:
        first_row, second_row = first.rows[match.first], second.rows[match.second]
        reference, judged = first_classes[match.first], second_classes[match.second]
        if reference and judged:
            category = cell(first_row, "category") or cell(second_row, "category") or None
            pairs.append(Pair(_place_and_id(first_row), reference, judged, category))
        else:
            reason = "unreadable" if reference is None or judged is None else "blank"
            without_label = second_row if reference else first_row
            left_out[reason].append(without_label.place)

    _require_labels(pairs, first, second)
    if yes:
        pairs = _reduced_to_yes_or_no(pairs, yes)
    else:
        _require_shared_class(pairs, first, second)
    return PairedColumns(pairs, paired_on, left_out)


def _unpaired_places(first: LabelColumn, second: LabelColumn, matches: Sequence[_Match]) -> list[str]:
    paired_first = {match.first for match in matches}
    paired_second = {match.second for match in matches}
    places = [row.place for position, row in enumerate(first.rows) if position not in paired_first]
    places += [row.place for position, row in enumerate(second.rows) if position not in paired_second]
    return places


def _place_and_id(row: Located) -> str:
    row_id = cell(row, "id")
    return f"{row.place} (id {row_id})" if row_id else row.place


# Matching the rows.


def _match_by_position(first: LabelColumn, second: LabelColumn) -> list[_Match]:
    if len(first.rows) != len(second.rows):
        raise Misuse(
            f"{shown(first.path)} has {len(first.rows)} rows and {shown(second.path)} has "
            f"{len(second.rows)}, so they cannot be paired by position. Name the key with --on."
        )
    return [_Match(position, position) for position in range(len(first.rows))]


def _match_by_key(
    first: LabelColumn,
    second: LabelColumn,
    key: Sequence[str],
    first_classes: Classes,
    second_classes: Classes,
) -> list[_Match]:
    first_by_key = _positions_by_key(first, key)
    second_by_key = _positions_by_key(second, key)
    matches = []
    for values, in_first in first_by_key.items():
        in_second = second_by_key.get(values)
        if not in_second:
            continue
        # A key may repeat. If either side gives its repeats one label, any pairing gives the same table.
        first_labels = {first_classes[position] for position in in_first}
        second_labels = {second_classes[position] for position in in_second}
        order_matters = len(first_labels) > 1 and len(second_labels) > 1
        if order_matters or len(in_first) != len(in_second):
            repeat = first.rows[in_first[1]] if len(in_first) > 1 else second.rows[in_second[1]]
            raise Misuse(
                f"{repeat.place}: repeats {', '.join(key)} = {brief(', '.join(values))}, so its partner is "
                "unclear. Name columns that tell rows apart with --on, or give --by-position if the rows are "
                "in the same order."
            )
        matches += [_Match(*positions) for positions in zip(in_first, in_second, strict=True)]
    return sorted(matches)


def _positions_by_key(column: LabelColumn, key: Sequence[str]) -> dict[tuple[str, ...], list[int]]:
    """The rows that have each value of the key. Rows whose key is all blank are left out."""
    known = column_names(column.rows)
    for name in key:
        if name not in known:
            raise Misuse(f"{shown(column.path)}: has no column {name!r} to pair on. {nearest(name, known)}")
    positions = defaultdict(list)
    for position, row in enumerate(column.rows):
        values = _key_values(row, key)
        if any(values):
            positions[values].append(position)
    return positions


def _key_values(row: Located, key: Sequence[str]) -> tuple[str, ...]:
    return tuple(key_cell(row, name) for name in key)


# Choosing a key.


def _choose_key(first: LabelColumn, second: LabelColumn) -> list[str]:
    """The shared ids, and each shared text that tells more rows apart."""

    def distinct_rows(key: Sequence[str]) -> int:
        in_first = {_key_values(row, key) for row in first.rows}
        in_second = {_key_values(row, key) for row in second.rows}
        return len(in_first) + len(in_second)

    shared = _shared_columns(first, second)
    key = [name for name in ID_COLUMNS if name in shared]
    for name in _shared_texts(first, second):
        if distinct_rows([*key, name]) > distinct_rows(key):
            key.append(name)
    if not key:
        raise Misuse(
            f"{shown(first.path)} and {shown(second.path)} share no id or text by which to pair their rows. "
            "Name the key with --on, or give --by-position if the rows are in the same order."
        )
    return key


def _shared_columns(first: LabelColumn, second: LabelColumn) -> list[str]:
    in_second = column_names(second.rows)
    return [name for name in column_names(first.rows) if name in in_second]


def _shared_texts(first: LabelColumn, second: LabelColumn) -> list[str]:
    """The shared columns, ids aside, that have too many values to be labels. The most varied comes first."""
    most_for_labels = min(MAX_CLASSES, len(first.rows) / 2)
    variety = {}
    for name in _shared_columns(first, second):
        if name in (first.name, second.name, *ID_COLUMNS):
            continue
        values = {class_of(cell(row, name)) for row in first.rows} - {BLANK, YES, NO, *BINARY_DIGITS}
        if len(values) > most_for_labels:
            variety[name] = len(values)
    return sorted(variety, key=lambda name: variety[name], reverse=True)


def _test_chosen_key(
    first: LabelColumn, second: LabelColumn, key: Sequence[str], matches: Sequence[_Match]
) -> None:
    """Refuse a key that pairs too few rows, or pairs rows whose shared texts differ."""
    on = ",".join(key)
    fewer_rows = min(len(first.rows), len(second.rows))
    if len(matches) < LEAST_SHARE_PAIRED * fewer_rows:
        raise Misuse(
            f"Only {len(matches)} of {fewer_rows} rows of {shown(first.path)} and {shown(second.path)} agree "
            f"in {on}. Name the key with --on; --on {on} compares just those rows."
        )
    for name in _shared_texts(first, second):
        for match in matches:
            one, other = first.rows[match.first], second.rows[match.second]
            if key_cell(one, name) != key_cell(other, name):
                raise Misuse(
                    f"{one.place} and {other.place} agree in {on}, but their {name} is "
                    f"{brief(cell(one, name))} and {brief(cell(other, name))}. Give --on {on} if they are "
                    f"the same reply, or --on {on},{name} to leave such rows out."
                )


# Making sure that the two columns hold labels of the same kind.


def _classes_by_side(pairs: Sequence[Pair]) -> tuple[set[str], set[str]]:
    return {pair.reference for pair in pairs}, {pair.judged for pair in pairs}


def _require_labels(pairs: Sequence[Pair], first: LabelColumn, second: LabelColumn) -> None:
    if not pairs:
        raise Misuse(f"No row has a label in both {first} and {second}. Check the columns' names.")
    for column, classes in zip((first, second), _classes_by_side(pairs), strict=True):
        if len(classes) > MAX_CLASSES:
            raise Misuse(
                f"{column}: has {len(classes)} different values, such as {brief(min(classes))}; the limit is "
                f"{MAX_CLASSES}. Name a column of labels."
            )


def _require_shared_class(pairs: Sequence[Pair], first: LabelColumn, second: LabelColumn) -> None:
    in_first, in_second = _classes_by_side(pairs)
    # All yes against all no is a real result, and not two vocabularies.
    if in_first & in_second or in_first | in_second == {YES, NO}:
        return
    raise Misuse(
        f"{first} has {some(map(brief, sorted(in_first)))} and "
        f"{second} has {some(map(brief, sorted(in_second)))}: "
        "no label is in both. Name each that means yes with --yes."
    )


def _reduced_to_yes_or_no(pairs: Sequence[Pair], yes_labels: Sequence[str]) -> list[Pair]:
    in_first, in_second = _classes_by_side(pairs)
    classes = in_first | in_second
    meaning_yes = set()
    for label in map(class_of, yes_labels):
        # Unless the columns are a scale, their 1 and 0 were read as yes and no.
        meaning_yes.add(label if label in classes else BINARY_DIGITS.get(label, label))
    if unknown := sorted(meaning_yes - classes):
        raise Misuse(f"--yes {unknown[0]!r}: neither column has that label. {nearest(unknown[0], classes)}")

    reduced = []
    for pair in pairs:
        reference, judged = yes_or_no(pair.reference in meaning_yes), yes_or_no(pair.judged in meaning_yes)
        reduced.append(pair._replace(reference=reference, judged=judged))
    return reduced
