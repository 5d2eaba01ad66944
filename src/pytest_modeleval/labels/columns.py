"""Reads two columns of labels and lines their rows up, or says why it cannot."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_modeleval.errors import Misuse, brief, nearest, some
from pytest_modeleval.files import shown
from pytest_modeleval.labels.agreement import NO, YES, Pair, word
from pytest_modeleval.records import column_name
from pytest_modeleval.scorers.judges.asking import opening_verdict
from pytest_modeleval.suites.rows import Located
from pytest_modeleval.suites.tables import read_rows

MAX_CLASSES = 20
_WORDS = dict.fromkeys(("yes", "y", "true", "pass", "correct"), YES) | dict.fromkeys(
    ("no", "n", "false", "fail", "incorrect"), NO
)
_DIGITS = {"1": YES, "0": NO}
_KEYS = ("suite", "id", "trial", "metric")


@dataclass(frozen=True)
class LabelColumn:
    path: Path
    name: str
    rows: list[Located]


@dataclass(frozen=True)
class PairedColumns:
    pairs: list[Pair]
    paired_on: str
    left_out: dict[str, list[str]]
    """The places of the rows that are not compared, by reason: `unpaired`, `blank` or `unreadable`."""


def read_column(argument: str) -> LabelColumn:
    """Read the labels that FILE:COLUMN names, where either may hold a colon."""
    splits = [(argument[: colon.start()], argument[colon.end() :]) for colon in re.finditer(":", argument)]
    if not splits:
        raise Misuse(f"{brief(argument)} names no column. Write FILE:COLUMN.")
    file, name = next((split for split in splits if Path(split[0]).is_file()), splits[-1])
    path = Path(file)
    if not (rows := read_rows(path)):
        raise Misuse(f"{shown(path)}: has no rows. Name a file of labels.")
    if column_name(name) not in (known := _columns(rows)):
        raise Misuse(f"{shown(path)}: has no column {name!r}. {nearest(name, known)}")
    return LabelColumn(path, column_name(name), rows)


def line_up(
    first: LabelColumn,
    second: LabelColumn,
    on: Sequence[str] = (),
    by_position: bool = False,
    yes: Sequence[str] = (),
) -> PairedColumns:
    """Pair two columns' labels. `on` names the columns that identify a row; `yes`, what counts as yes."""
    left, right = classes_of(first, second)
    if first.path.samefile(second.path) or by_position:
        if len(first.rows) != len(second.rows):
            raise Misuse(
                f"{shown(first.path)} has {len(first.rows)} rows and {shown(second.path)} has "
                f"{len(second.rows)}, so they cannot be paired by position. Name the key with --on."
            )
        matches, paired_on = [(at, at) for at in range(len(left))], "position"
    else:
        key = [column_name(name) for name in on] or _key(first, second)
        matches, paired_on = _joined(first, second, key, left, right), ", ".join(key)
        if not on:
            _check_key(first, second, key, matches)
    left_out: dict[str, list[str]] = {"unpaired": [], "blank": [], "unreadable": []}
    for side, column in enumerate((first, second)):
        paired = {match[side] for match in matches}
        left_out["unpaired"] += [found.place for at, found in enumerate(column.rows) if at not in paired]
    pairs = []
    for i, j in matches:
        one, other, a, b = first.rows[i], second.rows[j], left[i], right[j]
        if a and b:
            category = cell(one, "category") or cell(other, "category") or None
            name = one.place + (f" (id {cell(one, 'id')})" if cell(one, "id") else "")
            pairs.append(Pair(name, a, b, category))
        else:
            left_out["unreadable" if None in (a, b) else "blank"].append((other if a else one).place)
    return PairedColumns(_in_classes(pairs, first, second, yes), paired_on, left_out)


def _columns(rows: Sequence[Located]) -> list[str]:
    return list(dict.fromkeys(name for found in rows for name in found.row))


def cell(found: Located, name: str) -> str:
    value = found.row.get(name)
    return "" if value is None else " ".join(str(value).split())


def _class(text: str) -> str:
    text = re.sub(r"^(-?\d+)[.,]0+$", r"\1", text.casefold())
    verdict = opening_verdict(text)
    return _WORDS.get(text.strip(".*"), text) if verdict is None else word(verdict)


def classes_of(*columns: LabelColumn) -> list[list[str | None]]:
    """Each row's class: empty if blank, None for a sentence with no verdict among those that have one."""
    found = [[_class(cell(row, column.name)) for row in column.rows] for column in columns]
    # On a scale from 0 to 2, 1 is not yes.
    scale = any(
        re.fullmatch(r"-?[\d.,]+", label) and label not in _DIGITS for side in found for label in side
    )
    read: list[list[str | None]] = []
    for side in found:
        side = side if scale else [_DIGITS.get(label, label) for label in side]
        verdicts = YES in side or NO in side
        read.append([None if verdicts and label.count(" ") > 2 else label for label in side])
    return read


def _in_classes(pairs: list[Pair], first: LabelColumn, second: LabelColumn, yes: Sequence[str]) -> list[Pair]:
    names = [f"{shown(column.path)}:{column.name}" for column in (first, second)]
    sides = [{pair.reference for pair in pairs}, {pair.judged for pair in pairs}]
    if not pairs:
        raise Misuse(f"No row has a label in both {' and '.join(names)}. Check the columns' names.")
    for name, classes in zip(names, sides, strict=True):
        if len(classes) > MAX_CLASSES:
            raise Misuse(
                f"{name}: has {len(classes)} different values, such as {brief(min(classes))}; the limit is "
                f"{MAX_CLASSES}. Name a column of labels."
            )
    both = sides[0] | sides[1]
    if yes:
        wanted = {label if label in both else _DIGITS.get(label, label) for label in map(_class, yes)}
        if unknown := sorted(wanted - both):
            raise Misuse(f"--yes {unknown[0]!r}: neither column has that label. {nearest(unknown[0], both)}")
        return [
            p._replace(reference=word(p.reference in wanted), judged=word(p.judged in wanted)) for p in pairs
        ]
    if sides[0].isdisjoint(sides[1]) and both != {YES, NO}:
        has = (
            f"{name} has {some(map(brief, sorted(side)))}" for name, side in zip(names, sides, strict=True)
        )
        raise Misuse(f"{' and '.join(has)}: no label is in both. Name each that means yes with --yes.")
    return pairs


def identity(found: Located, key: Sequence[str]) -> tuple[str, ...]:
    # Tools that save a table add or drop quotes, and write 7 as 7.0.
    return tuple(re.sub(r"^(\d+)\.0$", r"\1", cell(found, name).replace('"', "")) for name in key)


def _texts(first: LabelColumn, second: LabelColumn) -> list[str]:
    """The shared columns that hold something other than labels, most varied first."""
    variety = {}
    for name in _columns(first.rows):
        if name not in (first.name, second.name, *_KEYS) and name in _columns(second.rows):
            values = {_class(cell(found, name)) for found in first.rows} - {"", YES, NO, *_DIGITS}
            if len(values) > min(MAX_CLASSES, len(first.rows) / 2):
                variety[name] = len(values)
    return sorted(variety, key=lambda name: -variety[name])


def _key(first: LabelColumn, second: LabelColumn) -> list[str]:
    """The id, and as few shared texts as it takes to tell rows apart."""

    def distinct(key: Sequence[str]) -> int:
        return sum(len({identity(found, key) for found in column.rows}) for column in (first, second))

    key = [name for name in _KEYS if name in _columns(first.rows) and name in _columns(second.rows)]
    for name in _texts(first, second):
        if distinct([*key, name]) > distinct(key):
            key.append(name)
    if not key:
        raise Misuse(
            f"{shown(first.path)} and {shown(second.path)} share no id or text by which to pair their rows. "
            "Name the key with --on, or give --by-position if the rows are in the same order."
        )
    return key


def _joined(
    first: LabelColumn, second: LabelColumn, key: Sequence[str], *labels: Sequence[str | None]
) -> list[tuple[int, int]]:
    groups: dict[tuple[str, ...], tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    for side, column in enumerate((first, second)):
        if missing := [name for name in key if name not in _columns(column.rows)]:
            hint = nearest(missing[0], _columns(column.rows))
            raise Misuse(f"{shown(column.path)}: has no column {missing[0]!r} to pair on. {hint}")
        for at, found in enumerate(column.rows):
            if any(values := identity(found, key)):
                groups[values][side].append(at)
    matches: list[tuple[int, int]] = []
    for values, group in groups.items():
        if not all(group):
            continue
        # Where one side gives its repeats one label, every way of pairing them gives the same table.
        uniform = any(len({side[at] for at in rows}) == 1 for side, rows in zip(labels, group, strict=True))
        if len(group[0]) != len(group[1]) or not uniform:
            repeat = first.rows[group[0][1]] if group[0][1:] else second.rows[group[1][1]]
            raise Misuse(
                f"{repeat.place}: repeats {', '.join(key)} = {brief(', '.join(values))}, so its partner is "
                "unclear. Name columns that tell rows apart with --on, or give --by-position if the rows are "
                "in the same order."
            )
        matches += zip(*group, strict=True)
    return sorted(matches)


def _check_key(
    first: LabelColumn, second: LabelColumn, key: Sequence[str], matches: Sequence[tuple[int, int]]
) -> None:
    """Refuse a key that we chose if the rows that it pairs differ elsewhere: ids are often row numbers."""
    on, fewer = ",".join(key), min(len(first.rows), len(second.rows))
    if len(matches) < 0.9 * fewer:
        raise Misuse(
            f"Only {len(matches)} of {fewer} rows of {shown(first.path)} and {shown(second.path)} agree in "
            f"{on}. Name the key with --on; --on {on} compares just those rows."
        )
    for name in _texts(first, second):
        for one, other in ((first.rows[i], second.rows[j]) for i, j in matches):
            if identity(one, [name]) != identity(other, [name]):
                raise Misuse(
                    f"{one.place} and {other.place} agree in {on}, but their {name} is "
                    f"{brief(cell(one, name))} and {brief(cell(other, name))}. Give --on {on} if they are "
                    f"the same reply, or --on {on},{name} to leave such rows out."
                )
