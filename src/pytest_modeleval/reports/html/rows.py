"""The items as `items.js` reads them. Each text is stored once, and rows hold its position."""

import json
from collections.abc import Iterable
from typing import Any

from markupsafe import Markup

from pytest_modeleval.analysis.changes import Change
from pytest_modeleval.gates.report import Report
from pytest_modeleval.metrics.columns import NO_CATEGORY, Sheet
from pytest_modeleval.records import Score
from pytest_modeleval.reports.exchange import Part, asked, said
from pytest_modeleval.reports.items import KINDS, ItemResult, applying_name, item_results, value_of
from pytest_modeleval.runs.schema import Run

LONGEST, SHORTEST = 20_000, 120
"""A text is clipped to between these many characters: as many as let all of them fit in `ROOM`."""
ROOM = 12_000_000

Groups = dict[tuple[str, str], list[Part]]
"""By suite and id, the column and value of each slice that the item is in."""


class _Texts(dict[str | None, int]):
    def __missing__(self, text: str | None) -> int:
        self[text] = position = len(self)
        return position

    def parts(self, parts: Iterable[Part]) -> tuple[int, ...]:
        return tuple([self[text] for part in parts for text in part])


def items_json(report: Report) -> Markup:
    """For the inside of a script element."""
    return Markup(json.dumps(_data(report), separators=(",", ":")).replace("<", "\\u003c"))


def _data(report: Report) -> dict[str, Any]:
    run = report.comparison.run
    results, groups = list(item_results(report.comparison, report.gains)), _groups(run)
    texts = _Texts({None: 0})
    # What was lost is what gets read, so its texts come first and have a room of their own.
    rows = {result.key: _row(run, result, groups, texts) for result in results if _is_lost(result)}
    first = len(texts)
    ordered = [rows.get(result.key) or _row(run, result, groups, texts) for result in results]
    listed = [text or "" for text in texts]
    return {
        "kinds": KINDS,
        "paired": report.comparison.baseline is not None,
        "opensOn": ["error"] if report.verdict == "incomplete" else ["lost", "error", "wrong"],
        "advisory": _advisory(report, texts),
        "pools": [_moved_rows(pool.change, results) for pool in report.pools],
        "texts": [*_fitted(listed[:first]), *_fitted(listed[first:])],
        "rows": ordered,
    }


def _moved_rows(change: Change, results: list[ItemResult]) -> dict[str, list[int]]:
    """The positions of the rows that a pool counts as lost, and as won."""
    moved = {"lost": set(change.lost_keys), "won": set(change.won_keys)}
    return {kind: [at for at, result in enumerate(results) if result.key in moved[kind]] for kind in moved}


def _advisory(report: Report, texts: _Texts) -> list[tuple[int | None, int | None]]:
    """The metrics whose losses would only bury those of the gated ones."""
    rows = [row for row in report.metrics if row.category is None]
    advisory = [row for row in rows if row.advisory]
    if len(advisory) == len(rows):
        return []
    names = [(row.suite, metric) for row in advisory for metric in (row.metric, applying_name(row.metric))]
    return [(texts.get(suite), texts.get(metric)) for suite, metric in names if metric in texts]


def _groups(run: Run) -> Groups:
    groups: Groups = {}
    for name, suite in run.manifest.suites.items():
        if suite.slices:
            sheet = Sheet(run, name)
            for column in suite.slices:
                for value, rows in sheet.slices(column).items():
                    for item_id in sheet.ids[rows]:
                        groups.setdefault((name, item_id), []).append((column, value))
    return groups


def _is_lost(result: ItemResult) -> bool:
    return any("lost" in found.kinds for found in result.findings)


def _fitted(texts: list[str]) -> list[str]:
    limit = _limit([len(text) for text in texts])
    return [_clipped(text, limit) for text in texts]


def _limit(lengths: list[int]) -> int:
    room = ROOM
    for left, length in zip(range(len(lengths), 0, -1), sorted(lengths), strict=True):
        if min(length, LONGEST) * left > room:
            return max(SHORTEST, room // left)
        room -= min(length, LONGEST)
    return LONGEST


def _clipped(text: str, limit: int) -> str:
    """The middle goes, as an answer is usually at the end."""
    if len(text) <= limit:
        return text
    half = limit // 2
    gap = f"\n[{len(text) - 2 * half} characters left out: see modeleval show]\n"
    return text if len(text) <= limit + len(gap) else text[:half] + gap + text[-half:]


def _row(run: Run, result: ItemResult, groups: Groups, texts: _Texts) -> tuple[Any, ...]:
    key, item, reply = result.key, result.item, result.reply
    suite = run.manifest.suites[key.suite]
    findings = []
    for found in result.findings:
        scores = [_score(score, found.lower_is_better, texts) for score in (found.score, found.baseline)]
        findings.append((texts[found.metric], _bits(found.kinds), *scores))
    category = NO_CATEGORY if item.category is None else item.category
    own = {"cut-off": reply.cut_off, "error": reply.error is not None}
    return (
        texts[key.suite],
        texts[key.id],
        key.trial if suite.trials > 1 else None,
        texts.parts([("", category), *groups.get(key[:2], ())]),
        _bits(frozenset(kind for kind, holds in own.items() if holds)),
        texts.parts(asked(item)),
        findings,
        *(side and (texts.parts(said(item, side)), int(side.cut_off)) for side in (reply, result.baseline)),
    )


def _bits(kinds: frozenset[str]) -> int:
    return sum(1 << KINDS.index(kind) for kind in kinds) if kinds else 0


def _score(score: Score | None, lower_is_better: bool, texts: _Texts) -> tuple[int, ...] | None:
    if score is None:
        return None
    tone = None
    if score.error is not None:
        tone = "bad"
    elif isinstance(score.value, bool):
        tone = "bad" if score.value == lower_is_better else "good"
    return texts[value_of(score)], texts[tone], texts[score.error or score.why], texts[score.extracted]
