"""What a rater is shown, and the label that each answer becomes.

A *card* is one question on the page. There is a kind of card for each kind of label:

    card          asks                                answer                  label
    VerdictCard   does this reply meet the rubric?    "y" or "n"              Verdict
                  or: which mark does it get?         a digit                 Verdict
    PairCard      which is better by the rubric?      "1", "2" or "t" (tie)   Verdict
    ChoiceCard    which of two replies is better?     "1", "2" or "t" (tie)   Preference
    MarksCard     which words are slop?               the words' positions    Marks

A card's view is all of it that reaches the browser, so that holds no verdict and no model's name.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, TypedDict

from pytest_modeleval.labels.judge_check.judged_metric import QUESTION_OPTIONS, JudgedMetric, JudgedReply
from pytest_modeleval.labels.marks import marked_name
from pytest_modeleval.labels.preference import Contest
from pytest_modeleval.labels.schema import (
    Label,
    Line,
    Marks,
    Preference,
    Rater,
    ReplyName,
    ReviewSample,
    Span,
    Verdict,
    format_for,
    item_hash,
    short_hash,
)
from pytest_modeleval.records import LOST, TIED, WON, Item, Reply, Row
from pytest_modeleval.runs.schema import Run
from pytest_modeleval.scorers.declare import traits_named
from pytest_modeleval.scorers.judges.asking import text_of
from pytest_modeleval.scorers.judges.material import shown_opening, shown_reference, shown_reply
from pytest_modeleval.scorers.judges.pairs import RUBRIC as PREFERENCE_RUBRIC
from pytest_modeleval.suites.templates import render


class View(TypedDict, total=False):
    """A card as page.js receives it. It has either `replies` and `keys`, or `words`."""

    ask: str
    context: list[tuple[str, str]]
    """Titles and texts, to show above the replies."""
    replies: list[tuple[str, str]]
    """Titles and texts, to show side by side."""
    keys: list[tuple[str, str]]
    """Each answer, which is also the key that gives it, and its button's text."""
    words: list[tuple[str, str]]
    """A reply to mark: for each word, the space before it and the word."""


Subject = tuple[str, ...]
"""What a label is about: its suite, its question, its item and its replies. `_subject_of` makes one."""


def _subject_of(label: Label) -> Subject:
    if isinstance(label, Verdict):
        return (label.suite, label.rubric, *label.name)
    if isinstance(label, Marks):
        return (label.suite, "marks", *label.name)
    return (label.suite, "choice", label.id, label.item, *sorted(label.replies))


class Card(ABC):
    def __init__(self, name: str, subjects: list[Subject], item: Item, rater: Rater) -> None:
        self.name = name
        """A hash of the question and the replies, in the order shown."""
        self.subjects = subjects
        """A label with any of these subjects answers this card."""
        self.item = item
        self.rater = rater
        self._latest: Label | None = None
        self.answer: Any = None
        """What the rater's `latest` label stands for, if they have given one."""

    @property
    def latest(self) -> Label | None:
        """The rater's label that counts."""
        return self._latest

    @latest.setter
    def latest(self, label: Label | None) -> None:
        self._latest = label
        self.answer = None if label is None else self.answer_in(label)

    @abstractmethod
    def view(self) -> View: ...

    @abstractmethod
    def label(self, answer: Any) -> Label:
        """The label for an answer from the page. Raises ValueError for one that the view does not offer."""

    @abstractmethod
    def answer_in(self, label: Any) -> Any:
        """The answer that a label of this card's kind stands for."""

    def _common_fields(self) -> dict[str, Any]:
        return {"rater": self.rater.name, "human": self.rater.human, "suite": self.item.suite}


def recall_answers(cards: Sequence[Card], lines: Sequence[Line]) -> None:
    """Give each card its rater's latest label among `lines`."""
    by_subject = {}
    for card in cards:
        card.latest = None
        for subject in card.subjects:
            by_subject[card.rater, subject] = card
    for line in lines:
        if isinstance(line, ReviewSample):
            continue
        if answered := by_subject.get((line.given_by, _subject_of(line))):
            answered.latest = line


def _opening(item: Item) -> list[tuple[str, str]]:
    """A conversation's later turns are shown among the replies to them."""
    return [(heading.capitalize(), text_of(part)) for heading, part in shown_opening(item).items() if part]


def _reply_text(item: Item, reply: Reply) -> str:
    return text_of(shown_reply(item, reply))


_CHOICE_KEYS = [("1", "The first"), ("t", "A tie"), ("2", "The second")]


# What should the judge have said?

_JUDGED_TURNS = {"last": "the last reply", "any": "any reply", "all": "every reply"}
"""By a metric's `turns`, which replies of a conversation the rubric is about."""


class VerdictCard(Card):
    def __init__(self, metric: JudgedMetric, judged: JudgedReply, rater: Rater, fills_in: bool) -> None:
        subject = (metric.suite, metric.rubric_hash, *judged.name)
        super().__init__(short_hash(subject), [subject], judged.item, rater)
        self._metric = metric
        self._judged = judged
        self._fills_in = fills_in

    @property
    def _verdicts(self) -> dict[str, int]:
        """By the key that gives it."""
        scale = self._metric.scale
        if not scale.is_marks:
            return {"y": True, "n": False}
        keys = {mark: str(mark) for mark in scale.names}
        if 10 in keys:
            keys[10] = "t" if 0 in keys else "0"
        return {key: mark for mark, key in keys.items()}

    def view(self) -> View:
        item, reply, scale = self.item, self._judged.reply, self._metric.scale
        if scale.is_marks:
            ask = (
                f"Which mark, from {min(scale.names)} to {max(scale.names)}, does the rubric give the reply?"
            )
        else:
            is_conversation = item.turns or reply.turn_outputs
            which = _JUDGED_TURNS[self._metric.record.turns] if is_conversation else "the reply"
            ask = f"Does {which} meet the rubric?"
        return {
            "ask": ask,
            "context": self._context({"Context": self._metric.context(item, reply)}),
            "replies": [("Reply", _reply_text(item, reply))],
            "keys": [(key, scale.names[verdict].capitalize()) for key, verdict in self._verdicts.items()],
        }

    def _context(self, contexts: dict[str, str]) -> list[tuple[str, str]]:
        """What stands above the replies. `contexts` are the metric's own, by title."""
        options = self._question_options()
        parts = [
            ("Rubric", str(options.get("rubric") or self._rubric_by_default())),
            ("Marks", self._meaning_of_marks()),
            *_opening(self.item),
            *contexts.items(),
            ("Reference", shown_reference(options.get("reference"), self.item.answer)),
        ]
        return [(title, text) for title, text in parts if text]

    def _meaning_of_marks(self) -> str:
        """What our judge is told of the scale's ends. Without it, a rater could mark the other way round."""
        if self._metric.record.scorer != "grade":
            return ""
        marks = self._metric.scale.names
        return (
            f"Unless the rubric says what they mean, {min(marks)} does not meet it at all, "
            f"and {max(marks)} meets it fully."
        )

    def _rubric_by_default(self) -> str:
        if self._metric.scale.is_marks:
            return f"The mark for the metric {self._metric.name}."
        return f"The metric {self._metric.name} is true."

    def _question_options(self) -> dict[str, Any]:
        """The rubric and the reference as the judge got them for this item. Either may be missing."""
        item, record = self.item, self._metric.record
        from_row = {name: item.row[name] for name in QUESTION_OPTIONS if item.row.get(name) not in (None, "")}
        templates = {name: record.options[name] for name in QUESTION_OPTIONS if name in record.options}
        row = item.row if item.answer is None else Row(item.row, answer=item.answer)
        from_metric: dict[str, Any] = render(templates, row, str(self._metric))
        if scorers_rubric := traits_named(record.scorer).display.rubric:
            return {"rubric": scorers_rubric, "reference": ""}
        return from_row | from_metric

    def label(self, answer: Any) -> Verdict:
        if not isinstance(answer, str) or answer not in self._verdicts:
            raise ValueError(f"the answer is {' or '.join(self._verdicts)}")
        value = self._verdicts[answer]
        return Verdict(
            **self._common_fields(),
            **self._judged.name._asdict(),
            format=format_for(value, self._fills_in),
            rubric=self._metric.rubric_hash,
            value=value,
            fills_in=self._fills_in,
        )

    def answer_in(self, label: Verdict) -> str | None:
        return next((key for key, verdict in self._verdicts.items() if verdict == label.value), None)


class PairCard(VerdictCard):
    """The run's reply beside a baseline's. Which is on the left is a toss-up, made anew for each rater."""

    @property
    def _ours_is_first(self) -> bool:
        return int(short_hash("side", self.rater.name, self._judged.name), 16) % 2 == 0

    @property
    def _verdicts(self) -> dict[str, int]:
        first, second = (WON, LOST) if self._ours_is_first else (LOST, WON)
        return {"1": first, "t": TIED, "2": second}

    def view(self) -> View:
        assert self._judged.against
        replies = [self._judged.reply, self._judged.against]
        first, second = replies if self._ours_is_first else reversed(replies)
        of_first, of_second = (self._metric.context(self.item, reply) for reply in (first, second))
        contexts = {"Context of 1": of_first, "Context of 2": of_second}
        return {
            "ask": "Which reply is better by the rubric?",
            "context": self._context({"Context": of_first} if of_first == of_second else contexts),
            "replies": [("1", _reply_text(self.item, first)), ("2", _reply_text(self.item, second))],
            "keys": _CHOICE_KEYS,
        }

    def _rubric_by_default(self) -> str:
        return PREFERENCE_RUBRIC


def verdict_cards(
    metric: JudgedMetric, queue: Sequence[JudgedReply], rater: Rater, *, fills_in: bool = False
) -> list[Card]:
    """`fills_in` says that the queue is only the part of a sample that an import lacked."""
    kind = PairCard if metric.record.needs_baseline else VerdictCard
    return [kind(metric, judged, rater, fills_in) for judged in queue]


# Which of two runs' replies is better?


class ChoiceCard(Card):
    def __init__(self, contest: Contest, seed: int, rater: Rater) -> None:
        item, hashes = contest.item, contest.hashes
        self._contest = contest
        # Which run is on each side: 0 for the first, and 1 for the second. Each rater gets a new shuffle.
        self._left, self._right = sorted(
            (0, 1), key=lambda run: short_hash(seed, rater.name, item.id, hashes[run])
        )
        asked = (item.suite, "choice", item.id, item_hash(item))
        subjects = [(*asked, *sorted(known)) for known in contest.known_hashes]
        super().__init__(short_hash(asked, hashes[self._left], hashes[self._right]), subjects, item, rater)

    def view(self) -> View:
        replies = self._contest.replies
        return {
            "ask": "Which reply is better?",
            "context": _opening(self.item),
            "replies": [
                ("1", _reply_text(self.item, replies[self._left])),
                ("2", _reply_text(self.item, replies[self._right])),
            ],
            "keys": _CHOICE_KEYS,
        }

    def label(self, answer: Any) -> Preference:
        if answer not in ("1", "2", "t"):
            raise ValueError("the answer is 1, 2 or t")
        left, right = self._contest.hashes[self._left], self._contest.hashes[self._right]
        return Preference(
            **self._common_fields(),
            id=self.item.id,
            item=item_hash(self.item),
            replies=(left, right),
            better={"1": left, "2": right, "t": None}[answer],
        )

    def answer_in(self, label: Preference) -> str:
        for hashes in self._contest.known_hashes:
            if label.better == hashes[self._left]:
                return "1"
            if label.better == hashes[self._right]:
                return "2"
        return "t"


def choice_cards(differing: Sequence[Contest], count: int | None, seed: int, rater: Rater) -> list[Card]:
    """Cards for `count` of the contests, or for all. With the same seed, every rater gets the same ones."""
    shuffled = sorted(differing, key=lambda contest: short_hash(seed, contest.item.suite, contest.item.id))
    return [ChoiceCard(contest, seed, rater) for contest in shuffled[:count]]


# Which words are slop?

_WORD = re.compile(r"[\u3040-\u9fff]|[^\s\u3040-\u9fff]+")
"""Text between spaces. Chinese and Japanese have no spaces, so each of their characters is a word."""


class MarksCard(Card):
    def __init__(self, item: Item, reply_name: ReplyName, text: str, rater: Rater) -> None:
        subject = (item.suite, "marks", *reply_name)
        super().__init__(short_hash(subject, text), [subject], item, rater)
        self._reply_name = reply_name
        self._text = text

    def view(self) -> View:
        # There is one gap more than there are words. It follows the last, and is dropped.
        gaps, words = _WORD.split(self._text), _WORD.findall(self._text)
        return {
            "ask": "Mark the stock phrases and the filler.",
            "context": _opening(self.item),
            "words": list(zip(gaps, words, strict=False)),
        }

    def label(self, answer: Any) -> Marks:
        words = list(_WORD.finditer(self._text))
        if not _is_list_of_positions(answer, len(words)):
            raise ValueError("the answer is a list of the words' positions")
        spans = []
        for neighbours in _consecutive_groups(sorted(set(answer))):
            start, end = words[neighbours[0]].start(), words[neighbours[-1]].end()
            spans.append(Span(start=start, end=end, text=self._text[start:end]))
        return Marks(**self._common_fields(), **self._reply_name._asdict(), spans=tuple(spans))

    def answer_in(self, label: Marks) -> list[int]:
        positions = []
        for position, word in enumerate(_WORD.finditer(self._text)):
            if any(span.start <= word.start() < span.end for span in label.spans):
                positions.append(position)
        return positions


def marks_cards(run: Run, suite: str, count: int | None, seed: int, rater: Rater) -> list[Card]:
    """Cards for `count` of the suite's distinct replies that have any text, or for all."""
    texts = {}
    for key, reply in run.results.replies.items():
        if key.suite == suite and reply.error is None and reply.text.strip():
            texts[marked_name(run.items[suite][key.id], reply)] = reply.text
    shuffled = sorted(texts, key=lambda name: short_hash(seed, name))
    return [MarksCard(run.items[suite][name.id], name, texts[name], rater) for name in shuffled[:count]]


def _is_list_of_positions(answer: Any, length: int) -> bool:
    if not isinstance(answer, list):
        return False
    # Not `isinstance`, which would take True for 1.
    return all(type(position) is int and 0 <= position < length for position in answer)


def _consecutive_groups(positions: Sequence[int]) -> list[list[int]]:
    """[1, 2, 5] gives [[1, 2], [5]]."""
    groups: list[list[int]] = []
    for position in positions:
        if groups and groups[-1][-1] == position - 1:
            groups[-1].append(position)
        else:
            groups.append([position])
    return groups
