"""Serves cards to one rater, on the loopback interface, under a path that cannot be guessed.

Every path starts with `/TOKEN/`:

    GET  (nothing), page.js, page.css   the page
    GET  progress                       the rater, the labels' folder, and the answer to each card or null
    GET  cards/N                        a card's view
    POST cards/N                        {"answer": ..., "replaces": ...}, which gives {"saved": true or false}
    POST finish                         stops the server

`replaces` is the earlier answer that the tab was showing. If another has been stored since, nothing is saved.
A request that fails gives {"error": ...}, except that a browser at a wrong address gets a page.
"""

import json
import secrets
import threading
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from typing import Any

from pytest_modeleval.errors import Misuse
from pytest_modeleval.labels.review.addresses import Address, AddressBook
from pytest_modeleval.labels.review.answers import Answers
from pytest_modeleval.labels.review.cards import Card
from pytest_modeleval.labels.store import LabelWriter

MAX_ANSWER_BYTES = 1_000_000

_LOOPBACK = "127.0.0.1"
_CARD_NUMBER_DIGITS = 9
"""Longer numbers are not converted, since `int` refuses very long ones with an error."""
_POLL_SECONDS = 0.05
"""How long a server may take to notice that it is to stop."""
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


class ReviewServer:
    """Serves one list of cards, and stores the answers to them.

    It listens at every address that the same cards have had and that is free, so that any open tab goes on.
    """

    def __init__(self, cards: list[Card], writer: LabelWriter, port: int = 0) -> None:
        """With `port` 0, any free one will do. Otherwise it listens on that port alone."""
        self.answers = Answers(cards, writer)
        self.finished = threading.Event()
        self._listeners: list[_Listener] = []

        book = AddressBook(cards, writer)
        for address in book.addresses():
            if port in (0, address.port):
                # The port may be taken, by another server of this review or by anything else.
                with suppress(OSError, OverflowError):
                    self._listen_at(address)
        if self._listeners:
            return
        try:
            listener = self._listen_at(Address(port, secrets.token_urlsafe(24)))
        except (OSError, OverflowError) as error:
            raise Misuse(f"--port {port}: cannot be used: {error}. Give another, or leave it out.") from None
        book.add(Address(listener.server_port, listener.token))

    def _listen_at(self, address: Address) -> "_Listener":
        self._listeners.append(_Listener(address, self.answers, self.finished))
        return self._listeners[-1]

    @property
    def url(self) -> str:
        first = self._listeners[0]
        return f"http://{_LOOPBACK}:{first.server_port}/{first.token}/"

    def serve(self) -> None:
        """Serve until the rater finishes, on the page or with Ctrl-C."""
        for listener in self._listeners:
            threading.Thread(target=listener.serve_forever, args=[_POLL_SECONDS], daemon=True).start()
        with suppress(KeyboardInterrupt):
            self.finished.wait()
        for listener in self._listeners:
            listener.shutdown()
            listener.server_close()


class _Listener(ThreadingHTTPServer):
    """One of a review's addresses."""

    def __init__(self, address: Address, answers: Answers, finished: threading.Event) -> None:
        super().__init__((_LOOPBACK, address.port), _Handler)
        self.token = address.token
        self.answers = answers
        self.finished = finished


class _Handler(BaseHTTPRequestHandler):
    server: _Listener
    timeout = 30

    def do_GET(self) -> None:
        route = self._route()
        if route is None:
            self._send_forbidden()
        elif self.path.count("/") == 1:
            # The last slash was lost in copying. Without it, the page's own requests would lack the token.
            self._send(HTTPStatus.FOUND, b"", "text/plain", {"Location": f"/{self.server.token}/"})
        elif route in _FILES:
            self._send_file(HTTPStatus.OK, *_FILES[route])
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
            self.server.finished.set()
        elif card := self._card_at(route):
            self._save_answer(card)
        else:
            self._send_no_such_card()

    def log_message(self, format: str, *args: Any) -> None:
        """Requests hold the token, so none is logged."""

    def _route(self) -> str | None:
        """The path after the token. None if the token is wrong, or the request was meant for another host."""
        token, _, route = self.path.removeprefix("/").partition("/")
        has_token = secrets.compare_digest(token.encode(), self.server.token.encode())
        # Any port will do: an ssh tunnel may have another at its near end.
        host = self.headers.get("Host", "").partition(":")[0]
        if has_token and host in (_LOOPBACK, "localhost"):
            return route
        return None

    def _card_at(self, route: str) -> Card | None:
        digits = route.removeprefix("cards/")
        if not digits.isdecimal() or len(digits) > _CARD_NUMBER_DIGITS:
            return None
        cards = self.server.answers.cards
        return cards[int(digits)] if int(digits) < len(cards) else None

    def _save_answer(self, card: Card) -> None:
        try:
            body = self._read_answer()
            saved = self.server.answers.save(card, body["answer"], body["replaces"])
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
        writer = self.server.answers.writer
        try:
            answers = self.server.answers.stored()
        except (Misuse, OSError) as error:
            self._send_error(HTTPStatus.INTERNAL_SERVER_ERROR, str(error))
        else:
            self._send_json(
                {"rater": str(writer.rater), "folder": str(writer.folder.resolve()), "answers": answers}
            )

    def _send_forbidden(self) -> None:
        self._send_wrong_address(
            HTTPStatus.FORBIDDEN, "Open the whole address that modeleval review printed."
        )

    def _send_no_such_card(self) -> None:
        self._send_wrong_address(HTTPStatus.NOT_FOUND, "There is no such card.")

    def _send_wrong_address(self, status: HTTPStatus, message: str) -> None:
        """The message is for page.js. Anyone else gets a page."""
        if self.headers.get("Accept") == "application/json":
            self._send_error(status, message)
        else:
            self._send_file(status, "wrong_address.html", "text/html")

    def _send_file(self, status: HTTPStatus, name: str, media_type: str) -> None:
        self._send(status, files(__package__).joinpath(name).read_bytes(), media_type)

    def _send_error(self, status: HTTPStatus, message: str) -> None:
        self._send_json({"error": message}, status)

    def _send_json(self, value: Any, status: HTTPStatus = HTTPStatus.OK) -> None:
        self._send(status, json.dumps(value).encode(), "application/json")

    def _send(
        self, status: HTTPStatus, body: bytes, media_type: str, more_headers: dict[str, str] | None = None
    ) -> None:
        headers = {
            **_HEADERS,
            **(more_headers or {}),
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
