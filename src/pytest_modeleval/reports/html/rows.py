"""The items as `items.js` reads them. Each text is stored once, and rows hold its position."""

import json
from collections.abc import Iterator
from typing import Any

from markupsafe import Markup

from pytest_modeleval.gates.columns import NO_CATEGORY
from pytest_modeleval.records import Item, Message, Reply, Score
from pytest_modeleval.reports.items import KINDS, ItemResult, item_results
from pytest_modeleval.runs.schema import Run

LONGEST, SHORTEST = 20_000, 120
"""A text is clipped to between these many characters: as many as let all of them fit in `ROOM`."""
ROOM = 12_000_000

Part = tuple[str, str]
"""A label and its text."""


class _Texts(dict[str | None, int]):
    def __missing__(self, text: str | None) -> int:
        self[text] = position = len(self)
        return position

    def parts(self, parts: Iterator[Part]) -> tuple[int, ...]:
        return tuple([self[text] for part in parts for text in part])


def items_json(run: Run) -> Markup:
    """For the inside of a script element."""
    return Markup(json.dumps(_data(run), separators=(",", ":")).replace("<", "\\u003c"))


def _data(run: Run) -> dict[str, Any]:
    results = list(item_results(run))
    texts = _Texts({None: 0})
    # What was lost is what gets read, so its texts come first and have a room of their own.
    rows = {result.key: _row(run, result, texts) for result in results if _is_lost(result)}
    first = len(texts)
    ordered = [rows.get(result.key) or _row(run, result, texts) for result in results]
    listed = [text or "" for text in texts]
    return {
        "kinds": KINDS,
        "paired": run.baseline is not None,
        "texts": [*_fitted(listed[:first]), *_fitted(listed[first:])],
        "rows": ordered,
    }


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


def _row(run: Run, result: ItemResult, texts: _Texts) -> tuple[Any, ...]:
    key, item, reply = result.key, result.item, result.reply
    suite = run.manifest.suites[key.suite]
    findings = []
    for found in result.findings:
        lower_is_better = suite.metrics[found.metric].lower_is_better
        scores = [_score(score, lower_is_better, texts) for score in (found.score, found.baseline)]
        findings.append((texts[found.metric], _bits(found.kinds), *scores))
    own = {"cut-off": reply.cut_off, "error": reply.error is not None}
    return (
        texts[key.suite],
        texts[key.id],
        key.trial if suite.trials > 1 else None,
        texts[NO_CATEGORY if item.category is None else item.category],
        _bits(frozenset(kind for kind, holds in own.items() if holds)),
        texts.parts(_question(item)),
        findings,
        *(side and (texts.parts(_said(item, side)), int(side.cut_off)) for side in (reply, result.baseline)),
    )


def _bits(kinds: frozenset[str]) -> int:
    return sum(1 << KINDS.index(kind) for kind in kinds) if kinds else 0


def _score(score: Score | None, lower_is_better: bool, texts: _Texts) -> tuple[int, ...] | None:
    if score is None:
        return None
    value, tone = score.value, None
    if score.error is not None:
        label, tone = "error", "bad"
    elif value is None:
        label = "does not apply"
    elif isinstance(value, bool):
        label, tone = "true" if value else "false", "bad" if value == lower_is_better else "good"
    else:
        label = str(value) if score.out_of is None else f"{value} of {score.out_of}"
    return texts[label], texts[tone], texts[score.error or score.why], texts[score.extracted]


def _question(item: Item) -> Iterator[Part]:
    if item.system:
        yield "system", item.system
    if isinstance(item.prompt, str):
        yield "prompt", item.prompt
    else:
        yield from map(_message, item.prompt)
    if item.answer is not None:
        yield "answer", item.answer if isinstance(item.answer, str) else " | ".join(item.answer)


def _said(item: Item, reply: Reply) -> Iterator[Part]:
    if reply.error is not None:
        yield "error", reply.error
        return
    transcript = reply.transcript or []
    if reply.turn_outputs and not any(message.get("tool_calls") for message in transcript):
        asked = item.turns or []
        for turn, output in enumerate(reply.turn_outputs):
            if 0 < turn < len(asked):
                yield "user", asked[turn]
            yield "assistant", output
    elif transcript:
        start = next((at + 1 for at, m in enumerate(transcript) if m.get("content") == item.prompt), 0)
        yield from map(_message, transcript[start:])
        if reply.output != transcript[-1].get("content"):
            yield "output", reply.output
    else:
        yield "", reply.output
    for label in ("tool_calls", "logprobs", "state", "meta"):
        if value := getattr(reply, label):
            yield label, _text(value)


def _message(message: Message) -> Part:
    calls = (call.get("function", call) for call in message.get("tool_calls") or ())
    lines = [
        _text(message.get("content") or ""),
        *(f"{c.get('name')}({_text(c.get('arguments'))})" for c in calls),
    ]
    return str(message.get("role")), "\n".join(filter(None, lines))


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=repr)
