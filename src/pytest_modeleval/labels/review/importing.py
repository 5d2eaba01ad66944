"""Turns a table of ids and verdicts into labels, or says where it does not match the run."""

import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from pytest_modeleval.errors import Misuse, brief, some
from pytest_modeleval.files import shown
from pytest_modeleval.labels.agreement import NO, YES
from pytest_modeleval.labels.columns import LabelColumn, cell, classes_of, identity, read_column
from pytest_modeleval.labels.judge_check.judged_metric import JudgedMetric, ReplyName
from pytest_modeleval.labels.store import Verdict, rater_name
from pytest_modeleval.records import Key
from pytest_modeleval.suites.rows import Located
from pytest_modeleval.suites.tables import read_rows

VERDICT_COLUMNS = ("verdict", "label")
REPLY_COLUMNS = ("output", "reply", "response")
_GRADES = ("pass", "fail", "correct", "incorrect")


@dataclass(frozen=True)
class Imported:
    labels: list[Verdict]
    skipped: int
    """Rows with no verdict, of another suite or metric, or on a reply that the metric does not apply to."""


def read_verdicts(argument: str, metric: JudgedMetric, raters: str, human: bool) -> Imported:
    """The labels in FILE or FILE:COLUMN. With a `rater` column, only those of `raters` can be people's."""
    column = _verdict_column(argument)
    named = _named_raters(column, raters) if human else set()
    cases = {case.key: case.name for case in metric.cases(metric.run.results)}
    keys: dict[str, list[Key]] = defaultdict(list)
    for key in metric.run.results.replies:
        if key.suite == metric.suite:
            keys[key.id].append(key)
    labels: dict[tuple[ReplyName, str], tuple[Verdict, Located]] = {}
    used = 0
    for found, value in _verdicts(column, metric):
        if (name := cases.get(_reply_of(found, keys, metric))) is None:
            continue
        rater = rater_name(cell(found, "rater") or raters)
        signed = {"rater": rater, "human": rater in named, "suite": metric.suite, "imported": True}
        label = Verdict.model_validate(signed | name._asdict() | {"rubric": metric.rubric, "value": value})
        first, row = labels.setdefault((name, rater), (label, found))
        if first.value != value:
            raise Misuse(
                f"{found.place}: gives item {brief(name.id)} another verdict than {row.place}. "
                "Keep one, or tell the raters apart in a column named rater."
            )
        used += 1
    if not labels:
        raise Misuse(f"{shown(column.path)}: has no verdict on a reply that {metric} applies to.")
    return Imported([label for label, _ in labels.values()], len(column.rows) - used)


def _verdict_column(argument: str) -> LabelColumn:
    if ":" in argument and not Path(argument).is_file():
        return read_column(argument)
    if not (rows := read_rows(Path(argument))):
        raise Misuse(f"{shown(argument)}: has no rows. Name a table of ids and verdicts.")
    known = list(dict.fromkeys(name for found in rows for name in found.row))
    if len(names := [name for name in VERDICT_COLUMNS if name in known]) != 1:
        raise Misuse(
            f"{shown(argument)}: needs one column named verdict or label, and has "
            f"{some(known, 8)}. Name the column: --import {argument}:COLUMN."
        )
    return LabelColumn(Path(argument), names[0], rows)


def _named_raters(column: LabelColumn, raters: str) -> Collection[str]:
    listed = {rater_name(cell(found, "rater")) for found in column.rows} - {""}
    if not listed:
        return {rater_name(raters)}
    if blank := next((f for f in column.rows if cell(f, column.name) and not cell(f, "rater")), None):
        raise Misuse(f"{blank.place}: has a verdict and no rater. Say who gave it.")
    named = set(map(rater_name, raters.split(",")))
    if unknown := sorted(named - listed):
        raise Misuse(
            f"--rater {unknown[0]!r}: is not in the rater column of {shown(column.path)}, which has "
            f"{some(sorted(listed), 8)}. Name those that are people: --rater A,B."
        )
    return named


def _verdicts(column: LabelColumn, metric: JudgedMetric) -> Iterator[tuple[Located, bool]]:
    for found, label in zip(column.rows, classes_of(column)[0], strict=True):
        ours = cell(found, "suite") in ("", metric.suite) and cell(found, "metric") in ("", metric.metric)
        if not ours or label == "":
            continue
        text = cell(found, column.name)
        # Where the rubric names a fault, "pass" may mean that the reply meets it, or that it does not.
        if label not in (YES, NO) or (metric.record.lower_is_better and text.casefold() in _GRADES):
            raise Misuse(
                f"{found.place}: {column.name} = {brief(text)}. Write yes where the reply meets the rubric, "
                "no where it does not, or nothing."
            )
        yield found, label == YES


def _reply_of(found: Located, keys: dict[str, list[Key]], metric: JudgedMetric) -> Key:
    """The reply that a row is about. Its `trial` and its text, where it has them, must fit the run's."""
    if not (id_ := cell(found, "id")):
        raise Misuse(f"{found.place}: has no id. Give each row its item's id, in a column named id.")
    fitting = keys.get(id_) or keys.get(identity(found, ["id"])[0])
    if not fitting:
        raise Misuse(
            f"{found.place}: {metric.suite} has no item {brief(id_)} in this run; its ids are "
            f"{some(keys)}. Correct the id, or name the run that was labelled."
        )
    [trial], replies = identity(found, ["trial"]), metric.run.results.replies
    if not (fitting := [key for key in fitting if trial in ("", str(key.trial))]):
        raise Misuse(f"{found.place}: item {brief(id_)} has no trial {brief(trial)}. Trials count from 0.")
    if name := next((name for name in REPLY_COLUMNS if cell(found, name)), None):
        text, there = cell(found, name), replies[fitting[0]].text
        fitting = [k for k in fitting if _words(text) in map(_words, (replies[k].output, replies[k].text))]
        if not fitting:
            raise Misuse(
                f"{found.place}: its {name} is {brief(text)}, and this run's reply to {brief(id_)} is "
                f"{brief(there)}. A label holds for one reply, so name the run that was labelled."
            )
    if len({replies[key].output for key in fitting}) > 1:
        raise Misuse(f"{found.place}: item {brief(id_)} has several replies. Add a column named trial.")
    return fitting[0]


def _words(text: str) -> list[str]:
    """A text, apart from what saving it in a table may change."""
    return unicodedata.normalize("NFC", text).split()
