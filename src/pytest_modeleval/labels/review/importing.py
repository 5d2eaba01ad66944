"""Stores a table of ids and verdicts as labels, or says where it does not match the run.

The whole table is read and checked before anything is stored.

A table does not say how its replies were chosen, and they may be the easy ones. So the import also draws a
random sample, and only the labels in that check the judge.
"""

import unicodedata
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_modeleval import figures
from pytest_modeleval.errors import Misuse, brief, some
from pytest_modeleval.files import shown
from pytest_modeleval.labels.agreement import Description
from pytest_modeleval.labels.columns import (
    BLANK,
    Classes,
    LabelColumn,
    cell,
    class_of,
    classes_of,
    column_names,
    key_cell,
    read_column,
)
from pytest_modeleval.labels.judge_check.judged_metric import JudgedMetric
from pytest_modeleval.labels.judge_check.sampling import draw
from pytest_modeleval.labels.judge_check.scales import WON_OR_LOST, YES_OR_NO
from pytest_modeleval.labels.schema import (
    Rater,
    ReplyName,
    ReviewSample,
    Verdict,
    format_for,
    rater_name,
)
from pytest_modeleval.labels.store import LabelWriter, read_labels
from pytest_modeleval.records import LOST, TIED, WON, Key, Reply
from pytest_modeleval.suites.rows import Located
from pytest_modeleval.suites.tables import read_rows

VERDICT_COLUMNS = ("verdict", "label")
REPLY_COLUMNS = ("output", "reply", "response")

_GRADES = ("pass", "fail", "correct", "incorrect")
"""Where the rubric names a fault, "pass" may mean that the reply meets it, or that it does not."""
_OTHER_OUTCOMES = {"win": WON, "better": WON, "tie": TIED, "same": TIED, "loss": LOST, "worse": LOST}
"""Further words for a pairwise verdict. A number is none of them, since 1 may mean the first of two."""
_NAMES_SHOWN = 8


def import_table(
    argument: str, metric: JudgedMetric, writer: LabelWriter, count: int | None, seed: int
) -> Description:
    """Store the labels in FILE or FILE:COLUMN that are new. `count` and `seed` are for the random sample."""
    table = _read_table(argument, metric, writer.rater)
    stored = read_labels(writer.folder)
    to_store, replacing = _new_labels(table.labels, metric.labels(stored))
    total = len(table.labels)
    by_people = len([label for label in table.labels if label.human])
    lines = [
        f"Imported {figures.count(total, 'label')}: {by_people} by people, {total - by_people} by models, "
        f"{total - len(to_store)} stored already. {figures.count(table.skipped, 'row')} skipped."
    ]
    if replacing:
        lines.append(f"They replace {figures.count(replacing, 'other verdict')} by the same rater.")

    if by_people:
        labelled = metric.human_labels([*stored, *to_store])
        sample = _sample_for(metric, labelled, count, seed)
        writer.use_sample(sample)
        if left := _unlabelled_count(sample, labelled):
            lines.append(
                f"They cover {len(sample.drawn) - left} of a random sample of {len(sample.drawn)}, and check "
                f"the judge once it is all labelled. This command without --import asks for the other {left}."
            )

    if to_store:
        writer.append(*to_store)
    return Description(lines, {"imported": total, "human": by_people, "skipped": table.skipped})


def _new_labels(labels: Sequence[Verdict], stored: Sequence[Verdict]) -> tuple[list[Verdict], int]:
    """The labels that are not stored yet, and how many of them overturn their rater's latest verdict."""
    latest = {(label.name, label.given_by): label for label in stored}
    new = []
    overturning = 0
    for label in labels:
        earlier = latest.get((label.name, label.given_by))
        if earlier is None:
            new.append(label)
        elif label.model_dump(exclude={"time"}) != earlier.model_dump(exclude={"time"}):
            new.append(label.later_than(earlier))
            overturning += label.value != earlier.value
    return new, overturning


def _sample_for(
    metric: JudgedMetric, labelled: Container[ReplyName], count: int | None, seed: int
) -> ReviewSample:
    """The whole run if all of it is labelled, and otherwise a random sample."""
    whole_run = draw(metric, len(metric.run_replies), seed).sample
    if _unlabelled_count(whole_run, labelled) == 0:
        return whole_run
    return draw(metric, count, seed).sample


def _unlabelled_count(sample: ReviewSample, labelled: Container[ReplyName]) -> int:
    return len([drawn for drawn in sample.drawn if drawn.name not in labelled])


# Reading the table.


@dataclass(frozen=True)
class _Table:
    labels: list[Verdict]
    """One for each rater and distinct reply."""
    skipped: int
    """Rows with no verdict, of another suite or metric, or on a reply that the metric does not apply to."""


def _read_table(argument: str, metric: JudgedMetric, importer: Rater) -> _Table:
    """`importer` is who the command line says gave the labels."""
    if metric.record.needs_baseline and len(metric.compared.baselines) > 1:
        raise Misuse(
            f"{metric}: has verdicts against several baselines, and a table does not say which one it means. "
            "Import into a run with that one alone, which `modeleval compare BASELINE RUN --out DIR` stores."
        )
    column = _verdict_column(argument)
    people = _people(column, importer)
    names = {reply.key: reply.name for reply in metric.run_replies}
    keys_by_id: dict[str, list[Key]] = defaultdict(list)
    for key in metric.run.results.replies:
        if key.suite == metric.suite:
            keys_by_id[key.id].append(key)

    labels: dict[tuple[ReplyName, str], Verdict] = {}
    places: dict[tuple[ReplyName, str], str] = {}
    rows_used = 0
    for row, value in _verdicts(column, metric):
        name = names.get(_key_of(row, keys_by_id, names, metric))
        if name is None:
            continue
        rows_used += 1
        rater = rater_name(cell(row, "rater") or importer.name)
        if (name, rater) not in labels:
            places[name, rater] = row.place
            labels[name, rater] = Verdict(
                format=format_for(value),
                suite=metric.suite,
                rater=rater,
                human=rater in people,
                id=name.id,
                item=name.item,
                reply=name.reply,
                rubric=metric.rubric_hash,
                value=value,
                imported=True,
            )
        elif labels[name, rater].value != value:
            raise Misuse(
                f"{row.place}: gives item {brief(name.id)} another verdict than {places[name, rater]}. "
                "Keep one, or tell the raters apart in a column named rater."
            )
    if not labels:
        raise Misuse(f"{shown(column.path)}: has no verdict on a reply that {metric} applies to.")
    return _Table(list(labels.values()), skipped=len(column.rows) - rows_used)


def _verdict_column(argument: str) -> LabelColumn:
    path = Path(argument)
    if ":" in argument and not path.is_file():
        return read_column(argument)
    rows = read_rows(path)
    if not rows:
        raise Misuse(f"{shown(argument)}: has no rows. Name a table of ids and verdicts.")
    known = column_names(rows)
    candidates = [name for name in VERDICT_COLUMNS if name in known]
    if len(candidates) != 1:
        raise Misuse(
            f"{shown(argument)}: needs one column named verdict or label, and has "
            f"{some(known, _NAMES_SHOWN)}. Name the column: --import {argument}:COLUMN."
        )
    return LabelColumn(path, candidates[0], rows)


def _people(column: LabelColumn, importer: Rater) -> set[str]:
    """The raters whose labels are stored as human.

    If the table has a `rater` column, the importer's name is a list, with commas, of those who are people.
    """
    if not importer.human:
        return set()
    in_table = {rater_name(cell(row, "rater")) for row in column.rows} - {""}
    if not in_table:
        return {rater_name(importer.name)}
    for row in column.rows:
        if cell(row, column.name) and not cell(row, "rater"):
            raise Misuse(f"{row.place}: has a verdict and no rater. Say who gave it.")
    people = {rater_name(name) for name in importer.name.split(",")}
    if unknown := sorted(people - in_table):
        raise Misuse(
            f"--rater {unknown[0]!r}: is not in the rater column of {shown(column.path)}, which has "
            f"{some(sorted(in_table), _NAMES_SHOWN)}. Name those that are people: --rater A,B."
        )
    return people


def _verdicts(column: LabelColumn, metric: JudgedMetric) -> Iterator[tuple[Located, int]]:
    """Each row that gives a verdict for this metric, with that verdict."""
    scale = metric.scale
    verdicts = {name: verdict for verdict, name in scale.names.items()}
    classes: Classes = [class_of(cell(row, column.name)) for row in column.rows]
    if scale is YES_OR_NO:
        [classes] = classes_of(column)
        wanted = "yes where the reply meets the rubric, no where it does not"
    elif scale is WON_OR_LOST:
        verdicts |= _OTHER_OUTCOMES
        wanted = "won where this run's reply is the better, lost where the baseline's is, tied"
    else:
        wanted = f"a whole mark from {min(scale.names)} to {max(scale.names)}"

    for row, label in zip(column.rows, classes, strict=True):
        is_of_metric = cell(row, "suite") in ("", metric.suite) and cell(row, "metric") in ("", metric.name)
        if not is_of_metric or label == BLANK:
            continue
        text = cell(row, column.name)
        is_ambiguous = metric.record.lower_is_better and text.casefold() in _GRADES
        if is_ambiguous or label is None or label not in verdicts:
            raise Misuse(f"{row.place}: {column.name} = {brief(text)}. Write {wanted}, or nothing.")
        yield row, verdicts[label]


# Finding the reply that a row is about.


def _key_of(
    row: Located, keys_by_id: Mapping[str, list[Key]], names: Mapping[Key, ReplyName], metric: JudgedMetric
) -> Key:
    """The row's id gives an item's replies. Its trial and its text, where it has them, narrow those down."""
    item_id = cell(row, "id")
    if not item_id:
        raise Misuse(f"{row.place}: has no id. Give each row its item's id, in a column named id.")
    keys = keys_by_id.get(item_id) or keys_by_id.get(key_cell(row, "id"))
    if not keys:
        raise Misuse(
            f"{row.place}: {metric.suite} has no item {brief(item_id)} in this run; its ids are "
            f"{some(keys_by_id)}. Correct the id, or name the run that was labelled."
        )

    if trial := key_cell(row, "trial"):
        keys = [key for key in keys if str(key.trial) == trial]
        if not keys:
            raise Misuse(
                f"{row.place}: item {brief(item_id)} has no trial {brief(trial)}. Trials count from 0."
            )

    replies = metric.run.results.replies
    reply_column = next((name for name in REPLY_COLUMNS if cell(row, name)), None)
    if reply_column:
        in_table, in_run = cell(row, reply_column), replies[keys[0]].text
        keys = [key for key in keys if _is_text_of(replies[key], in_table)]
        if not keys:
            raise Misuse(
                f"{row.place}: its {reply_column} is {brief(in_table)}, and this run's reply to "
                f"{brief(item_id)} is {brief(in_run)}. A label holds for one reply, so name the run that was "
                "labelled."
            )

    if len({names.get(key) or replies[key].output for key in keys}) > 1:
        raise Misuse(f"{row.place}: item {brief(item_id)} has several replies. Add a column named trial.")
    return keys[0]


def _is_text_of(reply: Reply, text: str) -> bool:
    """A table may hold the reply with its reasoning or without."""
    return _words(text) in (_words(reply.output), _words(reply.text))


def _words(text: str) -> list[str]:
    """A text, apart from what saving it in a table may change."""
    return unicodedata.normalize("NFC", text).split()
