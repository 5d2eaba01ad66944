"""Sums up the words that raters marked as slop. The marks are shown beside a metric, and never change it."""

from collections import Counter
from collections.abc import Sequence

from pytest_modeleval.errors import brief, some
from pytest_modeleval.figures import count
from pytest_modeleval.labels.schema import Line, Marks, Rater, ReplyName, Span, item_hash, reply_hash
from pytest_modeleval.records import Item, Reply
from pytest_modeleval.runs.schema import Run
from pytest_modeleval.scorers.declare import traits_named

SPAN_LENGTH = 40
"""How many characters of a marked span are quoted."""


def marked_metrics(run: Run) -> list[tuple[str, str]]:
    """The suite and name of each metric for which raters can mark words in a reply."""
    return [
        (suite, metric)
        for suite, metric, record in run.manifest.metrics()
        if traits_named(record.scorer).display.marked
    ]


def marked_name(item: Item, reply: Reply) -> ReplyName:
    """The name under which a reply's marks are stored."""
    return ReplyName(item.id, item_hash(item), reply_hash(reply))


def marks_note(run: Run, suite: str, lines: Sequence[Line]) -> str | None:
    """What people marked in this run's replies, and what models did. None if no rater has read one."""
    latest = _latest_marks(run, suite, lines)
    by_people = [marks for marks in latest if marks.human]
    by_models = [marks for marks in latest if not marks.human]
    sentences = []
    if by_people:
        sentences.append(_sentence("people", by_people))
    if by_models:
        sentences.append(_sentence("models", by_models))
    return " ".join(sentences) or None


def _latest_marks(run: Run, suite: str, lines: Sequence[Line]) -> list[Marks]:
    """Each rater's latest marks on each of the run's replies."""
    latest: dict[tuple[ReplyName, Rater], Marks] = {}
    for line in lines:
        if isinstance(line, Marks) and line.suite == suite:
            latest[line.name, line.given_by] = line

    # Only the replies to these items need to be hashed.
    marked_ids = {marks.id for marks in latest.values()}
    in_run = set()
    for key, reply in run.results.replies.items():
        if key.suite == suite and key.id in marked_ids:
            in_run.add(marked_name(run.items[suite][key.id], reply))
    return [marks for marks in latest.values() if marks.name in in_run]


def _sentence(who: str, labels: Sequence[Marks]) -> str:
    # A span that several raters marked counts once.
    spans: set[tuple[ReplyName, Span]] = set()
    for marks in labels:
        spans.update((marks.name, span) for span in marks.spans)
    replies = count(len({marks.name for marks in labels}), "reply", "replies")
    sentence = f"Apart from this figure, {who} marked {count(len(spans), 'span')} in {replies} read"
    if not spans:
        return f"{sentence}."

    # Sorted, so that equally common texts are quoted in a fixed order.
    texts = Counter(sorted(span.text.casefold() for _, span in spans))
    return f"{sentence}: {some(brief(text, SPAN_LENGTH) for text, _ in texts.most_common())}."
