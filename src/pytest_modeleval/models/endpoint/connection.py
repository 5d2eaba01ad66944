"""Makes one HTTP exchange with a server, and says what each kind of failure means.

Only this file sees the API key. It is sent to no other address, and is masked in whatever the server sends
back, because replies and error messages are stored with the run.
"""

import asyncio
import json
import os
import re
import ssl
import time
from email.utils import mktime_tz, parsedate_tz
from http import HTTPStatus
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import aiohttp

from pytest_modeleval.errors import Misuse, ModelError, RunStopped, brief, describe
from pytest_modeleval.models.endpoint.proxies import proxy_for

KEY_VARIABLES = {
    "model": "MODELEVAL_API_KEY",
    "baseline": "MODELEVAL_BASELINE_API_KEY",
    "judge": "MODELEVAL_JUDGE_API_KEY",
    "user": "MODELEVAL_USER_API_KEY",
}
API_VERSION = re.compile(r"api-version=[\w.-]{1,24}")
"""The query that Azure's dated API needs. No other is allowed, since it might hold a secret."""
CONNECT_SECONDS = 10.0
LISTING_SECONDS = 20.0
"""The time limit for the list of models, which needs no generation."""
SHORTEST_SECRET = 12
"""A shorter key is a placeholder, such as `test`, that a model may also say by chance."""
QUOTED_CHARACTERS = 400
IDLE_SECONDS = 4.0
"""How long an unused connection is kept. uvicorn and llama.cpp drop theirs after 5 s."""
LONGEST_HEADER = 65_536
BESIDE = "/.."
"""Starts a path that lies beside `/v1` and not under it, as a server's own routes do."""


class Transient(ModelError):
    """The same request may succeed later."""

    def __init__(self, message: str, status: int | None = None, retry_after: float = 0.0) -> None:
        super().__init__(message)
        self.status = status
        """None if no answer came."""
        self.retry_after = retry_after
        """The seconds that the server asks us to wait."""


class RateLimited(Transient):
    """The server works, and wants fewer requests."""


class Denied(RunStopped):
    """The server does not accept the API key."""


class Rejected(ModelError):
    """The server will not take this request."""


def split_address(address: str) -> tuple[str, str]:
    """The base URL and the model's name. No message quotes an address that may hold a secret."""
    url, _, name = address.partition("#")
    try:
        parts = urlsplit(url)
        has_other_query = "?" in name or ("?" in url and not API_VERSION.fullmatch(parts.query))
        if "@" in url or has_other_query:
            raise Misuse(
                "the endpoint's URL holds credentials, or a query other than ?api-version=, "
                "which would be stored with the run. "
                f"Remove them, and put the key in {KEY_VARIABLES['model']}."
            )
        # Reading the port raises ValueError if it is no number in range.
        valid = parts.hostname and parts.port != 0 and url.isprintable()
    except ValueError:
        valid = False
    if not valid:
        raise Misuse("the endpoint's host or port is not valid. Write http://host:port/v1#name.")
    return url.rstrip("/"), name


def seconds_to_wait(retry_after: str) -> float:
    """Reads a Retry-After header, which holds either seconds or a date. 0 if it holds neither."""
    try:
        return max(0.0, float(retry_after))
    except ValueError:
        date = parsedate_tz(retry_after)
        return max(0.0, mktime_tz(date) - time.time()) if date else 0.0


class _Response(NamedTuple):
    status: int
    text: str
    location: str
    retry_after: str


class Connection:
    def __init__(self, url: str, role: str, timeout: float, key: str | None = None) -> None:
        """Without a `key`, `role` chooses the variable that holds it. `timeout` is for one exchange."""
        self.url, question_mark, query = url.partition("?")
        self._query = question_mark + query
        self._timeout = timeout
        self._key_variable = KEY_VARIABLES[role]
        self._key = key or os.environ.get(self._key_variable, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise Misuse(
                f"{self._key_variable} holds a line break or a character outside ASCII. Set it again."
            )
        self._headers = {"accept": "application/json", "content-type": "application/json"}
        if self._key:
            self._headers["authorization"] = f"Bearer {self._key}"
            # Azure's dated API takes the key in a header of its own.
            if self._query:
                self._headers["api-key"] = self._key
        self._proxy = proxy_for(self.url)
        self._session: aiohttp.ClientSession | None = None

    async def exchange(self, path: str, body: dict[str, Any] | None = None) -> Any:
        """The JSON that a POST of `body` gets back, or a GET where there is no body."""
        url = self._url_of(path)
        response = await self._send(url, body)
        if response.status >= HTTPStatus.MULTIPLE_CHOICES:
            raise self._error_for(url, response)
        text = response.text
        try:
            return json.loads(self._without_key(text) if len(self._key) >= SHORTEST_SECRET else text)
        except (ValueError, RecursionError):
            raise Transient(f"the body is not JSON: {self._quote(text)}", status=200) from None

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    def _url_of(self, path: str) -> str:
        if path.startswith(BESIDE):
            return self.url.removesuffix("/v1") + path.removeprefix(BESIDE)
        return self.url + path

    async def _send(self, url: str, body: dict[str, Any] | None) -> _Response:
        # A session belongs to the event loop that it is made in.
        self._session = self._session or self._new_session()
        seconds = self._timeout if body else min(self._timeout, LISTING_SECONDS)
        try:
            async with (
                asyncio.timeout(seconds),
                self._session.request(
                    "GET" if body is None else "POST",
                    url + self._query,
                    data=None if body is None else json.dumps(body).encode(),
                    # A session's own headers would be sent to a proxy too.
                    headers=self._headers,
                    proxy=self._proxy,
                    allow_redirects=False,
                ) as response,
            ):
                text = (await response.read()).decode(errors="replace")
        except aiohttp.ClientError as error:
            raise Transient(f"the connection failed: {self._quote(_cause_of(error))}") from None
        except TimeoutError:
            option = " (--modeleval-timeout)" if body else ""
            raise Transient(f"no reply within {seconds:g} s{option}") from None
        headers = response.headers
        return _Response(response.status, text, headers.get("location", ""), headers.get("retry-after", ""))

    def _new_session(self) -> aiohttp.ClientSession:
        """It only carries requests. Keys, retries, time limits and the number at once are ours."""
        uses_tls = any(url.lower().startswith("https:") for url in (self.url, self._proxy or ""))
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                limit=0, keepalive_timeout=IDLE_SECONDS, ssl=_tls_context() if uses_tls else True
            ),
            timeout=aiohttp.ClientTimeout(total=None, connect=CONNECT_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            max_field_size=LONGEST_HEADER,
        )

    def _error_for(self, url: str, response: _Response) -> Exception:
        """The exception for a response whose status is not a success."""
        status = response.status
        if status < 400:
            target = self._quote(response.location)
            return RunStopped(f"{self.url} redirects to {target}. No redirect is followed: use that URL.")

        message = f"HTTP {status} from {url}: {self._quote(response.text)}"
        if status == HTTPStatus.UNAUTHORIZED:
            advice = "Check the key in" if self._key else "Put the key in"
            return Denied(f"{message}. {advice} {self._key_variable}.")
        if status == HTTPStatus.FORBIDDEN:
            return Rejected(f"{message}. Check the key in {self._key_variable}")
        if status in (HTTPStatus.NOT_FOUND, HTTPStatus.METHOD_NOT_ALLOWED, HTTPStatus.NOT_IMPLEMENTED):
            return Rejected(f"{message}. Check the model's name, and the URL, which usually ends in /v1")

        if status == HTTPStatus.TOO_MANY_REQUESTS:
            if "insufficient_quota" in response.text:
                return RunStopped(f"{message}. No wait will help: add credit, and resume.")
            return RateLimited(message, status, seconds_to_wait(response.retry_after))
        if status in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.CONFLICT) or status >= 500:
            return Transient(message, status, seconds_to_wait(response.retry_after))
        return Rejected(message)

    def _quote(self, text: str) -> str:
        """The server's text, as it may go into a message."""
        return brief(self._without_key(text), QUOTED_CHARACTERS)

    def _without_key(self, text: str) -> str:
        if not self._key:
            return text
        # Inside JSON the key may be escaped, and some servers escape slashes too.
        escaped = json.dumps(self._key)[1:-1]
        for form in (self._key, escaped, escaped.replace("/", "\\/")):
            text = text.replace(form, "[key]")
        return text


def _tls_context() -> ssl.SSLContext:
    """Trusts the system's certificates, or those that SSL_CERT_FILE or SSL_CERT_DIR names."""
    # Python's own default misses the system's on macOS, and in builds that were made for another Linux.
    # It is imported late, since most servers need no TLS.
    from httpx2 import create_ssl_context

    return create_ssl_context()


def _cause_of(error: aiohttp.ClientError) -> str:
    """What went wrong, without the URL that some errors quote: a proxy's may hold a password."""
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the proxy answered {error.status} {error.message}"
    if isinstance(error, aiohttp.ClientResponseError):
        return error.message
    if isinstance(error, aiohttp.InvalidURL):
        return "the URL of the server or of its proxy is not valid"
    return describe(error)
