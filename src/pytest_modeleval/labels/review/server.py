"""Serves cards to one rater, on the loopback interface, under a path that cannot be guessed."""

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
from pytest_modeleval.labels.review.cards import Card, recall
from pytest_modeleval.labels.store import SUFFIX, LabelWriter, read_labels, short_hash

MAX_ANSWER_BYTES = 1_000_000
_FILES = {
    "": ("page.html", "text/html"),
    "page.js": ("page.js", "text/javascript"),
    "page.css": ("page.css", "text/css"),
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class ReviewServer(ThreadingHTTPServer):
    """Takes the address that the same cards last had, so that an open tab outlives a restart.

    Other cards, or another rater, get another token. So a card's number always means what the tab shows.
    """

    def __init__(self, cards: list[Card], writer: LabelWriter, port: int = 0) -> None:
        self.cards, self.writer = cards, writer
        self._lock = threading.Lock()
        self._sizes: dict[Path, int] | None = None
        name = short_hash(str(writer.folder.resolve()), writer.rater, writer.human, [c.name for c in cards])
        address = cache_folder() / "reviews" / name
        try:
            last_port, self.token = address.read_text().split()
            super().__init__(("127.0.0.1", port or int(last_port)), _Handler)
        except (OSError, OverflowError, ValueError):
            self.token = secrets.token_urlsafe(24)
            try:
                super().__init__(("127.0.0.1", port), _Handler)
            except (OSError, OverflowError) as error:
                raise Misuse(
                    f"--port {port}: cannot be used: {error}. Give another, or leave it out."
                ) from None
        with suppress(OSError):
            address.parent.mkdir(parents=True, exist_ok=True)
            address.touch(0o600)
            address.write_text(f"{self.server_port} {self.token}")

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server_port}/{self.token}/"

    def serve(self) -> None:
        """Serve until the rater finishes, on the page or with Ctrl-C."""
        with self, suppress(KeyboardInterrupt):
            self.serve_forever(poll_interval=0.05)

    def progress(self) -> dict[str, Any]:
        rater = self.writer.rater + ("" if self.writer.human else " (a model)")
        with self._lock:
            self._catch_up()
            return {"rater": rater, "answers": [card.answer for card in self.cards]}

    def save(self, card: Card, answer: Any, replaces: Any) -> bool:
        """Store an answer, unless it would overwrite one that the rater was not shown."""
        label = card.label(answer)
        with self._lock:
            self._catch_up()
            if card.answer not in (None, replaces, answer):
                return False
            self.writer.append(label)
            card.answer, self._sizes = card.read(label), self._file_sizes()
        return True

    def _catch_up(self) -> None:
        """Take in what others wrote to the folder: the rater may have a second review running."""
        if (sizes := self._file_sizes()) != self._sizes:
            recall(self.cards, read_labels(self.writer.folder), self.writer)
            self._sizes = sizes

    def _file_sizes(self) -> dict[Path, int]:
        return {path: path.stat().st_size for path in self.writer.folder.glob(f"[!.]*{SUFFIX}")}


class _Handler(BaseHTTPRequestHandler):
    server: ReviewServer
    timeout = 30

    def do_GET(self) -> None:
        if (route := self._route()) is None:
            return
        if route in _FILES:
            name, kind = _FILES[route]
            self._send(HTTPStatus.OK, files(__package__).joinpath(name).read_bytes(), kind)
        elif route == "progress":
            try:
                self._json(HTTPStatus.OK, self.server.progress())
            except (Misuse, OSError) as error:
                self._json(HTTPStatus.INTERNAL_SERVER_ERROR, {"error": str(error)})
        elif card := self._card(route):
            self._json(HTTPStatus.OK, card.view())

    def do_POST(self) -> None:
        if (route := self._route()) is None:
            return
        if route == "finish":
            self._json(HTTPStatus.OK, {})
            self.server.shutdown()
        elif card := self._card(route):
            try:
                size = int(self.headers.get("Content-Length", 0))
                if not 0 <= size <= MAX_ANSWER_BYTES:
                    raise ValueError(f"an answer may have {MAX_ANSWER_BYTES:,} bytes")
                match json.loads(self.rfile.read(size)):
                    case {"answer": answer, "replaces": replaces}:
                        saved = self.server.save(card, answer, replaces)
                    case _:
                        raise ValueError("send the answer, and the one that it replaces")
            except (ValueError, RecursionError) as error:
                self._json(HTTPStatus.BAD_REQUEST, {"error": str(error)})
            except (Misuse, OSError) as error:
                self._json(HTTPStatus.INSUFFICIENT_STORAGE, {"error": str(error)})
            else:
                self._json(HTTPStatus.OK, {"saved": saved})

    def log_message(self, format: str, *args: Any) -> None:
        """Requests hold the token, so none is logged."""

    def _route(self) -> str | None:
        token, slash, route = self.path.removeprefix("/").partition("/")
        # Any port will do: an ssh tunnel may have another at its near end.
        local = self.headers.get("Host", "").partition(":")[0] in ("127.0.0.1", "localhost")
        if local and slash and secrets.compare_digest(token.encode(), self.server.token.encode()):
            return route
        self._json(HTTPStatus.FORBIDDEN, {"error": "Open the whole address that modeleval review printed."})
        return None

    def _card(self, route: str) -> Card | None:
        number = route.removeprefix("cards/")
        if number.isdecimal() and len(number) < 10 and int(number) < len(self.server.cards):
            return self.server.cards[int(number)]
        self._json(HTTPStatus.NOT_FOUND, {"error": "There is no such card."})
        return None

    def _json(self, status: HTTPStatus, value: Any) -> None:
        self._send(status, json.dumps(value).encode(), "application/json")

    def _send(self, status: HTTPStatus, body: bytes, kind: str) -> None:
        headers = _HEADERS | {"Content-Type": f"{kind}; charset=utf-8", "Content-Length": str(len(body))}
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)
