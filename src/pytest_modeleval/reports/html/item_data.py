"""Every item of a run, as the JSON that `item_data.js` reads. It makes up most of a large page.

To keep it small, each distinct text is stored once, in `texts`, and is elsewhere given by its position there.
What is the same against every baseline is stored once too, in `rows`, which has one for each reply:

    {"kinds": [...], "texts": [...], "rows": [_Row, ...],
     "comparisons": [{"baseline": "release", ..., "rows": [_ComparedRow, ...]}, ...], "leading": 0}

`comparisons` has one entry for each baseline, or a single one if there is none. Its `rows` match the run's by
position. The named tuples below become JSON arrays, so their fields' order is part of the format.

Long texts are clipped, so that the page stays a size that a browser opens. The texts of lost items, which are
the ones that get read, may fill `ROOM`, and all the others may fill as much again. However many baselines
there are, they share those two amounts.
"""

import json
from collections.abc import Iterable
from typing import Any, NamedTuple

from markupsafe import Markup

from pytest_modeleval.analysis.changes import Change
from pytest_modeleval.causes.scope import applying_name
from pytest_modeleval.gates.report import Decision, Report
from pytest_modeleval.metrics.columns import NO_CATEGORY, Sheet
from pytest_modeleval.records import Item, Key, Reply, Score
from pytest_modeleval.reports.baselines import name_among_several
from pytest_modeleval.reports.exchange import Part, asked, said
from pytest_modeleval.reports.html.cause_data import cause_data
from pytest_modeleval.reports.items import KINDS, Finding, ItemResult, item_results, value_of
from pytest_modeleval.reports.meanings import REPLY_KINDS
from pytest_modeleval.runs.schema import Run

ROOM = 12_000_000
LONGEST = 20_000
SHORTEST = 120
"""In characters. Texts are clipped to the length between these two that lets them all fit in `ROOM`."""

_Text = int
"""A position in `texts`. Position 0 is the empty text, which stands for None."""
_Parts = tuple[_Text, ...]
"""A label, its text, the next label, and so on."""
_KindBits = int
"""Bit n is set for `KINDS[n]`."""


class _Reply(NamedTuple):
    parts: _Parts
    cut_off: int


class _Row(NamedTuple):
    """One of the run's replies, with its item."""

    suite: _Text
    id: _Text
    trial: int | None
    """None in a suite of one trial."""
    groups: _Parts
    """Its category, which has no label, and then the column and the value of each slice that it is in."""
    kinds: _KindBits
    """Those that need no metric."""
    question: _Parts
    reply: _Reply


class _Score(NamedTuple):
    value: _Text
    tone: _Text
    why: _Text
    extracted: _Text


class _Finding(NamedTuple):
    metric: _Text
    kinds: _KindBits
    score: _Score
    baseline_score: _Score | None


class _ComparedRow(NamedTuple):
    """The same reply beside one baseline's. Its own scores are here too, as some depend on the baseline."""

    findings: list[_Finding]
    baseline_reply: _Reply | None


def items_json(decision: Decision) -> Markup:
    """For the inside of a script element, which no text can close since it holds no `<`."""
    return Markup(json.dumps(_data(decision), separators=(",", ":")).replace("<", "\\u003c"))


def _data(decision: Decision) -> dict[str, Any]:
    reports = decision.reports
    writer = _RowWriter(decision.compared.run)
    results_by_baseline = [list(item_results(report.comparison, report.gains)) for report in reports]

    # The lost items are written first, so that their texts lie together at the start of the list.
    for results in results_by_baseline:
        for result in results:
            if any("lost" in finding.kinds for finding in result.findings):
                writer.row(result)
                writer.compared_row(result)
    lost_texts = len(writer.texts)

    rows = [writer.row(result) for result in results_by_baseline[0]]
    comparisons = []
    for report, results in zip(reports, results_by_baseline, strict=True):
        comparisons.append(_comparison(report, results, writer))
    texts = [text or "" for text in writer.texts]
    return {
        "kinds": KINDS,
        "kindMeanings": REPLY_KINDS,
        "texts": [*_fitted(texts[:lost_texts]), *_fitted(texts[lost_texts:])],
        "rows": rows,
        "paired": bool(decision.compared.baselines),
        "comparisons": comparisons,
        "leading": [report is decision.leading_report for report in reports].index(True),
    }


class _Texts(dict[str | None, _Text]):
    """The position of each text. Looking up a new one adds it."""

    def __missing__(self, text: str | None) -> _Text:
        position = len(self)
        self[text] = position
        return position


class _RowWriter:
    """Turns results into rows, and collects their texts."""

    def __init__(self, run: Run) -> None:
        self.texts = _Texts({None: 0})
        self._suites = run.manifest.suites
        self._slices = _slices_by_item(run)
        self._rows: dict[Key, _Row] = {}

    def row(self, result: ItemResult) -> _Row:
        """It is the same against every baseline, and is made once."""
        if result.key not in self._rows:
            self._rows[result.key] = self._new_row(result.key, result.item, result.reply)
        return self._rows[result.key]

    def compared_row(self, result: ItemResult) -> _ComparedRow:
        findings = []
        for finding in result.findings:
            score, baseline_score = self._score(finding, finding.score), None
            if finding.baseline is not None:
                baseline_score = self._score(finding, finding.baseline)
            findings.append(_Finding(self.texts[finding.metric], _bits(finding.kinds), score, baseline_score))
        baseline_reply = self._reply(result.item, result.baseline) if result.baseline else None
        return _ComparedRow(findings, baseline_reply)

    def _new_row(self, key: Key, item: Item, reply: Reply) -> _Row:
        category = NO_CATEGORY if item.category is None else item.category
        kinds = []
        if reply.cut_off:
            kinds.append("cut-off")
        if reply.error is not None:
            kinds.append("error")
        return _Row(
            suite=self.texts[key.suite],
            id=self.texts[key.id],
            trial=key.trial if self._suites[key.suite].trials > 1 else None,
            groups=self._parts([("", category), *self._slices.get((key.suite, key.id), ())]),
            kinds=_bits(kinds),
            question=self._parts(asked(item)),
            reply=self._reply(item, reply),
        )

    def _reply(self, item: Item, reply: Reply) -> _Reply:
        return _Reply(self._parts(said(item, reply)), int(reply.cut_off))

    def _parts(self, parts: Iterable[Part]) -> _Parts:
        positions: list[_Text] = []
        for label, text in parts:
            positions += (self.texts[label], self.texts[text])
        return tuple(positions)

    def _score(self, finding: Finding, score: Score) -> _Score:
        tone = None
        if score.error is not None:
            tone = "bad"
        elif isinstance(score.value, bool):
            tone = "bad" if score.value == finding.lower_is_better else "good"
        texts = self.texts
        return _Score(
            texts[value_of(score)], texts[tone], texts[finding.reason(score)], texts[score.extracted]
        )


def _comparison(report: Report, results: list[ItemResult], writer: _RowWriter) -> dict[str, Any]:
    rows = [writer.compared_row(result) for result in results]
    return {
        "baseline": name_among_several(report),
        # The list opens on the first of these kinds that has any item.
        "opensOn": ["error"] if report.verdict == "incomplete" else ["lost", "error", "wrong"],
        "advisory": _advisory_metrics(report, writer.texts),
        "pools": [_moved_rows(pool.change, results) for pool in report.pools],
        "causes": cause_data(report, results),
        "hasUnread": any(row.coverage.unread for row in report.metrics),
        "rows": rows,
    }


def _moved_rows(change: Change, results: list[ItemResult]) -> dict[str, list[int]]:
    """The positions of the rows that a pool counts as lost, and as won."""

    def positions(keys: set[Key]) -> list[int]:
        return [position for position, result in enumerate(results) if result.key in keys]

    return {"lost": positions(set(change.lost_keys)), "won": positions(set(change.won_keys))}


def _advisory_metrics(report: Report, texts: _Texts) -> list[tuple[_Text, _Text]]:
    """The suite and name of each metric whose losses would only bury those of the gated metrics."""
    rows = [row for row in report.metrics if row.category is None]
    if all(row.advisory for row in rows):
        return []
    metrics = []
    for row in rows:
        for metric in (row.metric, applying_name(row.metric)):
            if row.advisory and row.suite in texts and metric in texts:
                metrics.append((texts[row.suite], texts[metric]))
    return metrics


def _slices_by_item(run: Run) -> dict[tuple[str, str], list[Part]]:
    """By suite and id, the column and the value of each slice that the item is in."""
    slices: dict[tuple[str, str], list[Part]] = {}
    for name, suite in run.manifest.suites.items():
        if not suite.slices:
            continue
        sheet = Sheet(run, name)
        for column in suite.slices:
            for value, rows in sheet.slices(column).items():
                for item_id in sheet.ids[rows]:
                    slices.setdefault((name, item_id), []).append((column, value))
    return slices


def _bits(kinds: Iterable[str]) -> _KindBits:
    bits = 0
    for kind in kinds:
        bits |= 1 << KINDS.index(kind)
    return bits


def _fitted(texts: list[str]) -> list[str]:
    limit = _longest_that_fits([len(text) for text in texts])
    return [_clipped(text, limit) for text in texts]


def _longest_that_fits(lengths: list[int]) -> int:
    """The length to clip texts to. The short ones stay whole, and the others share what is left of `ROOM`."""
    room, texts_left = ROOM, len(lengths)
    for length in sorted(lengths):
        length = min(length, LONGEST)
        if length * texts_left > room:
            return max(SHORTEST, room // texts_left)
        room -= length
        texts_left -= 1
    return LONGEST


def _clipped(text: str, limit: int) -> str:
    """The middle goes, as an answer is usually at the end."""
    if len(text) <= limit:
        return text
    half = limit // 2
    gap = f"\n[{len(text) - 2 * half} characters left out: see modeleval show]\n"
    if len(text) <= limit + len(gap):
        # Saying so would take more room than it saves.
        return text
    return text[:half] + gap + text[-half:]
