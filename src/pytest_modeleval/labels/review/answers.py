"""Stores one rater's answers to a list of cards, and never overwrites a label that they were not shown.

A rater may have several tabs open, on one server or on several. So the label files are the only truth, and
each answer names the label that its tab was showing. Under a lock that all servers of the folder share, that
label is compared with the stored one. If they differ, the answer is refused and the tab shows the stored one.
"""

import threading
from pathlib import Path
from typing import Any

from pytest_modeleval.cache import locked
from pytest_modeleval.labels.review.cards import Card, recall_answers
from pytest_modeleval.labels.schema import short_hash
from pytest_modeleval.labels.store import LabelWriter, label_files, read_labels

_Stamps = dict[Path, tuple[int, int]]
"""Each label file's size, and the time of its last change."""


class Answers:
    def __init__(self, cards: list[Card], writer: LabelWriter) -> None:
        self.cards = cards
        self.writer = writer
        self._lock = threading.Lock()
        self._known: _Stamps | None = None
        """How the files stood when the cards' answers were last up to date."""

    def stored(self) -> list[Any]:
        """The rater's latest answer to each card, or None."""
        with self._lock:
            self._catch_up()
            return [card.answer for card in self.cards]

    def save(self, card: Card, answer: Any, replaces: Any) -> bool:
        """Store an answer. Returns False if it would overwrite another than the one that it `replaces`."""
        label = card.label(answer)
        folder_lock = short_hash("labels", str(self.writer.folder.resolve()))
        with self._lock, locked(folder_lock):
            known = self._catch_up()
            if card.answer not in (None, replaces, answer):
                return False
            if card.latest:
                label = label.later_than(card.latest)
            path = self.writer.append(label)
            card.latest = label
            # Only our own file is known to be up to date. Git or an import may have changed another.
            known[path] = _stamp(path)
        return True

    def _catch_up(self) -> _Stamps:
        """Take in what others have done to the folder."""
        stamps = {path: _stamp(path) for path in label_files(self.writer.folder)}
        if stamps != self._known:
            recall_answers(self.cards, read_labels(self.writer.folder))
        self._known = stamps
        return stamps


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns
