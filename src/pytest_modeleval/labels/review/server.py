"""Serves cards to one rater, on the loopback interface, under a path that cannot be guessed.

Every path starts with `/TOKEN/`:

    GET  (nothing), page.js, page.css   the page
    GET  progress                       the rater's name, and their answer to each card or null
    GET  cards/N                        a card's view
    POST cards/N                        {"answer": ..., "replaces": ...}, which gives {"saved": true or false}
    POST finish                         stops the server

`replaces` is the earlier answer that the tab was showing. If another has been stored since, nothing is saved.
A request that fails gives {"error": ...}.
"""

import json
import secrets
import threading
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from pathlib import Path
from typing import Any

from pytest_modeleval.cache import cache_folder
from pytest_modeleval.errors import Misuse
from pytest_modeleval.labels.review.cards import Card, recall_answers
from pytest_modeleval.labels.schema import short_hash
from pytest_modeleval.labels.store import LabelWriter, label_files, read_labels

MAX_ANSWER_BYTES = 1_000_000

_LOOPBACK = "127.0.0.1"
_CARD_NUMBER_DIGITS = 9
"""Longer numbers are not converted, since `int` refuses very long ones with an error."""
_FILES = {
    "": ("page.html", "text/html"),
    "page.js": ("page.js", "text/javascript"),
    "page.css": ("page.css", "text/css"),
}
"""By route, a file's name and its media type."""
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class ReviewServer(ThreadingHTTPServer):
    """Serves one list of cards, and stores the answers to them.

    It takes the port and the token that the same cards last had, so that an open tab outlives a restart.
    Other cards, or another rater, get another token. So a card's number always means what the tab shows.
    """

    def __init__(self, cards: list[Card], writer: LabelWriter, port: int = 0) -> None:
        """With `port` 0, any free one will do."""
        self.cards = cards
        self.writer = writer
        self._lock = threading.Lock()
        self._known_sizes: dict[Path, int] | None = None
        """The label files' sizes when the cards' answers were last up to date."""

        address_file = self._address_file()
        try:
            last_port, self.token = address_file.read_text().split()
            super().__init__((_LOOPBACK, port or int(last_port)), _Handler)
        except (OSError, OverflowError, ValueError):
            # These cards have had no address yet, or its port is taken.
            self._listen_at_new_address(port)
        self._remember_address(address_file)

    def _address_file(self) -> Path:
        folder, rater = self.writer.folder.resolve(), self.writer.rater
        name = short_hash(str(folder), rater.name, rater.human, [card.name for card in self.cards])
        return cache_folder() / "reviews" / name

    def _listen_at_new_address(self, port: int) -> None:
        self.token = secrets.token_urlsafe(24)
        try:
            super().__init__((_LOOPBACK, port), _Handler)
        except (OSError, OverflowError) as error:
            raise Misuse(f"--port {port}: cannot be used: {error}. Give another, or leave it out.") from None

    def _remember_address(self, address_file: Path) -> None:
        # If this fails, the review still works, and a restart gets a new address.
        with suppress(OSError):
            address_file.parent.mkdir(parents=True, exist_ok=True)
            # It holds the token, so only its owner may read it.
            address_file.touch(0o600)
            address_file.write_text(f"{self.server_port} {self.token}")

    @property
    def url(self) -> str:
        return f"http://{_LOOPBACK}:{self.server_port}/{self.token}/"

    def serve(self) -> None:
        """Serve until the rater finishes, on the page or with Ctrl-C."""
        with self, suppress(KeyboardInterrupt):
            self.serve_forever(poll_interval=0.05)

    def progress(self) -> dict[str, Any]:
        with self._lock:
            self._catch_up()
            return {"rater": str(self.writer.rater), "answers": [card.answer for card in self.cards]}

    def save(self, card: Card, answer: Any, replaces: Any) -> bool:
        """Store an answer. Returns False if it would overwrite one that the rater was not shown."""
        label = card.label(answer)
        with self._lock:
            self._catch_up()
            if card.answer not in (None, replaces, answer):
                return False
            self.writer.append(label)
            card.answer = card.answer_in(label)
            self._known_sizes = self._file_sizes()
        return True

    def _catch_up(self) -> None:
        """Take in what others wrote to the folder: the rater may have a second review running."""
        sizes = self._file_sizes()
        if sizes != self._known_sizes:
            recall_answers(self.cards, read_labels(self.writer.folder))
            self._known_sizes = sizes

    def _file_sizes(self) -> dict[Path, int]:
        return {path: path.stat().st_size for path in label_files(self.writer.folder)}


class _Handler(BaseHTTPRequestHandler):
    server: ReviewServer
    timeout = 30

    def do_GET(self) -> None:
        route = self._route()
        if route is None:
            self._send_forbidden()
        elif route in _FILES:
            name, media_type = _FILES[route]
            self._send(HTTPStatus.OK, files(__package__).joinpath(name).read_bytes(), media_type)
        elif route == "progress":
            self._send_progress()
        elif card := self._card_at(route):
            self._send_json(card.view())
        else:
            self._send_no_such_card()

    def do_POST(self) -> None:
        route = self._route()
        if route is None:
            self._send_forbidden()
        elif route == "finish":
            self._send_json({})
            self.server.shutdown()
        elif card := self._card_at(route):
            self._save_answer(card)
        else:
            self._send_no_such_card()

    def log_message(self, format: str, *args: Any) -> None:
        """Requests hold the token, so none is logged."""

    def _route(self) -> str | None:
        """The path after the token. None if the token is wrong, or the request was meant for another host."""
        token, slash, route = self.path.removeprefix("/").partition("/")
        has_token = bool(slash) and secrets.compare_digest(token.encode(), self.server.token.encode())
        # Any port will do: an ssh tunnel may have another at its near end.
        host = self.headers.get("Host", "").partition(":")[0]
        if has_token and host in (_LOOPBACK, "localhost"):
            return route
        return None

    def _card_at(self, route: str) -> Card | None:
        digits = route.removeprefix("cards/")
        if not digits.isdecimal() or len(digits) > _CARD_NUMBER_DIGITS:
            return None
        cards = self.server.cards
        return cards[int(digits)] if int(digits) < len(cards) else None

    def _save_answer(self, card: Card) -> None:
        try:
            body = self._read_answer()
            saved = self.server.save(card, body["answer"], body["replaces"])
        except (ValueError, RecursionError) as error:
            self._send_error(HTTPStatus.BAD_REQUEST, str(error))
        except (Misuse, OSError) as error:
            self._send_error(HTTPStatus.INSUFFICIENT_STORAGE, str(error))
        else:
            self._send_json({"saved": saved})

    def _read_answer(self) -> dict[str, Any]:
        size = int(self.headers.get("Content-Length", 0))
        if not 0 <= size <= MAX_ANSWER_BYTES:
            raise ValueError(f"an answer may have {MAX_ANSWER_BYTES:,} bytes")
        body = json.loads(self.rfile.read(size))
        if not isinstance(body, dict) or not {"answer", "replaces"} <= body.keys():
            raise ValueError("send the answer, and the one that it replaces")
        return body

    def _send_progress(self) -> None:
        try:
            progress = self.server.progress()
        except (Misuse, OSError) as error:
            self._send_error(HTTPStatus.INTERNAL_SERVER_ERROR, str(error))
        else:
            self._send_json(progress)

    def _send_forbidden(self) -> None:
        self._send_error(HTTPStatus.FORBIDDEN, "Open the whole address that modeleval review printed.")

    def _send_no_such_card(self) -> None:
        self._send_error(HTTPStatus.NOT_FOUND, "There is no such card.")

    def _send_error(self, status: HTTPStatus, message: str) -> None:
        self._send_json({"error": message}, status)

    def _send_json(self, value: Any, status: HTTPStatus = HTTPStatus.OK) -> None:
        self._send(status, json.dumps(value).encode(), "application/json")

    def _send(self, status: HTTPStatus, body: bytes, media_type: str) -> None:
        headers = _HEADERS | {
            "Content-Type": f"{media_type}; charset=utf-8",
            "Content-Length": str(len(body)),
        }
        # The tab may have been closed meanwhile.
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)
