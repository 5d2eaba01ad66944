"""Remembers where a review has been served, so that an open tab outlives a restart.

One review may have had several addresses, since a second server cannot share the port of the first. A tab
may be open on any of them, so all are kept. Other cards, or another rater, get other addresses, and so a
card's number always means what the tab shows.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from pytest_modeleval.cache import cache_folder, locked
from pytest_modeleval.labels.review.cards import Card
from pytest_modeleval.labels.schema import short_hash
from pytest_modeleval.labels.store import LabelWriter

MOST_ADDRESSES = 8
"""Past this many, the oldest is forgotten."""


class Address(NamedTuple):
    port: int
    token: str
    """Each port has its own, since whoever takes a port over is sent its token by any tab that is open."""


class AddressBook:
    def __init__(self, cards: Sequence[Card], writer: LabelWriter) -> None:
        folder, rater = writer.folder.resolve(), writer.rater
        self._name = short_hash(str(folder), rater.name, rater.human, [card.name for card in cards])
        self._file = cache_folder() / "reviews" / self._name

    def addresses(self) -> list[Address]:
        """Oldest first."""
        try:
            rows = [line.split() for line in self._file.read_text().splitlines()]
            return [Address(int(port), token) for port, token in rows]
        except (OSError, ValueError):
            return []

    def add(self, address: Address) -> None:
        # If this fails, the review still works, and a restart gets a new address.
        with locked(self._name), suppress(OSError):
            others = [known for known in self.addresses() if known.port != address.port]
            kept = [*others, address][-MOST_ADDRESSES:]
            self._file.parent.mkdir(parents=True, exist_ok=True)
            # It holds tokens, so only its owner may read it.
            self._file.touch(0o600)
            self._file.write_text("".join(f"{port} {token}\n" for port, token in kept))
