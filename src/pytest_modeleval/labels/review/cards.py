"""What a rater is shown, and the label that each answer becomes.

A card's view is all that reaches the browser, so it holds no verdict and no model's name.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any

from pytest_modeleval.labels.judge_check.judged_metric import JudgedMetric, JudgedReply, ReplyName
from pytest_modeleval.labels.preference import Contest, exchange
from pytest_modeleval.labels.store import (
    LabelWriter,
    Line,
    Marks,
    Preference,
    ReviewSample,
    Span,
    Verdict,
    item_hash,
    reply_hash,
    short_hash,
)
from pytest_modeleval.records import Item, Reply, Row
from pytest_modeleval.runs.schema import Run
from pytest_modeleval.scorers.declare import traits_named
from pytest_modeleval.scorers.judges.rubric import question, shown_reference
from pytest_modeleval.suites.templates import render

# Chinese and Japanese have no spaces, so each of their characters can be marked.
_WORD = re.compile(r"[\u3040-\u9fff]|[^\s\u3040-\u9fff]+")


@dataclass
class Card:
    name: str
    """A hash of the question and the replies, in the order shown."""
    subjects: list[tuple[str, ...]]
    """What a label is about, if it answers this card: see `_subject`."""
    view: Callable[[], dict[str, Any]]
    label: Callable[[Any], Line]
    """Raises ValueError for an answer that the view does not offer."""
    read: Callable[[Any], Any]
    """The answer that a label stands for."""
    answer: Any = None
    """The rater's latest."""


def recall(cards: list[Card], lines: Sequence[Line], by: LabelWriter) -> list[Card]:
    """Give each card the rater's latest answer among `lines`, and return the cards."""
    about = {subject: card for card in cards for subject in card.subjects}
    for card in cards:
        card.answer = None
    for line in lines:
        if isinstance(line, ReviewSample) or (line.rater, line.human) != (by.rater, by.human):
            continue
        if answered := about.get(_subject(line)):
            answered.answer = answered.read(line)
    return cards


def _subject(label: Verdict | Preference | Marks) -> tuple[str, ...]:
    replies = sorted(label.replies) if isinstance(label, Preference) else [label.reply]
    asked = label.rubric if isinstance(label, Verdict) else label.kind
    return label.suite, asked, label.id, label.item, *replies


def verdict_cards(
    metric: JudgedMetric, cases: Sequence[JudgedReply], lines: Sequence[Line], by: LabelWriter
) -> list[Card]:
    record, rubric = metric.record, metric.rubric

    def view(case: JudgedReply) -> dict[str, Any]:
        item = case.item
        row = item.row if item.answer is None else Row(item.row, answer=item.answer)
        given = {
            name: item.row[name] for name in ("rubric", "reference") if item.row.get(name) not in (None, "")
        }
        options = {name: record.options[name] for name in ("rubric", "reference") if name in record.options}
        given |= render(options, row, str(metric))
        if fixed := traits_named(record.scorer).display.rubric:
            given = {"rubric": fixed, "reference": ""}
        which = {"last": "the last reply", "any": "any reply", "all": "every reply"}[record.turns]
        context = {
            "Rubric": str(given.get("rubric") or f"The metric {metric.metric} is true."),
            "Question": _asked(item),
            "Context": metric.context(item, case.reply),
            "Reference": shown_reference(given.get("reference"), item.answer),
        }
        return {
            "ask": f"Does {which if item.turns else 'the reply'} meet the rubric?",
            "context": [part for part in context.items() if part[1]],
            "replies": [["Reply", _answered(item, case.reply)]],
            "keys": [["y", "Yes"], ["n", "No"]],
        }

    def label(case: JudgedReply, answer: Any) -> Line:
        if answer not in ("y", "n"):
            raise ValueError("the answer is y or n")
        return Verdict(**_signed(by, case.item), **case.name._asdict(), rubric=rubric, value=answer == "y")

    def read(line: Verdict) -> str:
        return "y" if line.value else "n"

    def card(case: JudgedReply) -> Card:
        subject = (metric.suite, rubric, *case.name)
        return Card(short_hash(subject), [subject], partial(view, case), partial(label, case), read)

    return recall([card(case) for case in cases], lines, by)


def choice_cards(
    found: Sequence[Contest], count: int | None, seed: int, lines: Sequence[Line], by: LabelWriter
) -> list[Card]:
    """Cards that ask which reply is better. Every rater gets the same items, with the sides shuffled anew."""

    def card(contest: Contest) -> Card:
        item, replies, hashes = contest
        left, right = sorted((0, 1), key=lambda run: short_hash(seed, by.rater, item.id, hashes[run]))

        def view() -> dict[str, Any]:
            return {
                "ask": "Which reply is better?",
                "context": [["Question", _asked(item)]],
                "replies": [["1", _played(item, replies[left])], ["2", _played(item, replies[right])]],
                "keys": [["1", "The first"], ["t", "A tie"], ["2", "The second"]],
            }

        def label(answer: Any) -> Line:
            if answer not in ("1", "2", "t"):
                raise ValueError("the answer is 1, 2 or t")
            better = {"1": hashes[left], "2": hashes[right]}.get(answer)
            shown = (hashes[left], hashes[right])
            return Preference(
                **_signed(by, item), id=item.id, item=item_hash(item), replies=shown, better=better
            )

        def read(line: Preference) -> str:
            sides = {pair[run]: key for pair in contest.names for run, key in ((left, "1"), (right, "2"))}
            return sides.get(line.better or "", "t")

        about = (item.suite, "choice", item.id, item_hash(item))
        subjects = [(*about, *sorted(pair)) for pair in contest.names]
        return Card(short_hash(about, hashes[left], hashes[right]), subjects, view, label, read)

    order = sorted(found, key=lambda contest: short_hash(seed, contest.item.suite, contest.item.id))
    return recall([card(contest) for contest in order[:count]], lines, by)


def marks_cards(
    run: Run, suite: str, count: int | None, seed: int, lines: Sequence[Line], by: LabelWriter
) -> list[Card]:
    """Cards on which to mark words. An answer is the words' positions, and neighbours make one span."""
    replies = {
        ReplyName(key.id, item_hash(run.items[suite][key.id]), reply_hash(reply)): reply.text
        for key, reply in run.results.replies.items()
        if key.suite == suite and reply.error is None and reply.text.strip()
    }

    def card(name: ReplyName) -> Card:
        item, text = run.items[suite][name.id], replies[name]

        def view() -> dict[str, Any]:
            return {
                "ask": "Mark the stock phrases and the filler.",
                "context": [["Question", _asked(item)]],
                "words": list(zip(_WORD.split(text), _WORD.findall(text), strict=False)),
            }

        def label(answer: Any) -> Line:
            words = [word.span() for word in _WORD.finditer(text)]
            if not isinstance(answer, list) or not all(
                type(at) is int and 0 <= at < len(words) for at in answer
            ):
                raise ValueError("the answer is a list of the words' positions")
            spans = []
            for _, group in groupby(enumerate(sorted(set(answer))), key=lambda pair: pair[1] - pair[0]):
                marked = [words[at] for _, at in group]
                start, end = marked[0][0], marked[-1][1]
                spans.append(Span(start=start, end=end, text=text[start:end]))
            return Marks(**_signed(by, item), **name._asdict(), spans=tuple(spans))

        def read(line: Marks) -> list[int]:
            starts = enumerate(word.start() for word in _WORD.finditer(text))
            return [at for at, start in starts if any(span.start <= start < span.end for span in line.spans)]

        subject = (suite, "marks", *name)
        return Card(short_hash(subject, text), [subject], view, label, read)

    order = sorted(replies, key=lambda name: short_hash(seed, name))
    return recall([card(name) for name in order[:count]], lines, by)


def _signed(by: LabelWriter, item: Item) -> dict[str, Any]:
    return {"rater": by.rater, "human": by.human, "suite": item.suite}


def _asked(item: Item) -> str:
    return item.turns[0] if item.turns and not item.system else question(item)


def _played(item: Item, reply: Reply) -> str:
    parts = exchange(item, reply)
    return parts[0][1] if len(parts) == 1 else "\n\n".join(f"{label}: {text}" for label, text in parts)


def _answered(item: Item, reply: Reply) -> str:
    first, *later = reply.turns
    turns = zip((item.turns or [])[1:], later, strict=False)
    return first.text + "".join(f"\n\nuser: {asked}\n\nassistant: {turn.text}" for asked, turn in turns)
