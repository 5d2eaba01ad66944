"""Makes one HTTP exchange with a server, and says what each kind of failure means.

Only this file sees the API key. It is sent to no other address, and is masked in whatever the server sends
back, because replies and error messages are stored with the run.
"""

import asyncio
import json
import os
import re
import time
from email.utils import mktime_tz, parsedate_tz
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

import openai
from httpx2 import create_ssl_context

from pytest_modeleval.errors import Misuse, ModelError, RunStopped, brief, describe

KEY_VARIABLES = {
    "model": "MODELEVAL_API_KEY",
    "baseline": "MODELEVAL_BASELINE_API_KEY",
    "judge": "MODELEVAL_JUDGE_API_KEY",
}
API_VERSION = re.compile(r"api-version=[\w.-]{1,24}")
"""The query that Azure's dated API needs. No other is allowed, since it might hold a secret."""
CONNECT_SECONDS = 10.0
LISTING_SECONDS = 20.0
"""The time limit for the list of models, which needs no generation."""
SHORTEST_SECRET = 12
"""A shorter key is a placeholder, such as `test`, that a model may also say by chance."""
KEPT_HEADERS = {"host", "accept", "accept-encoding", "content-length", "user-agent"}
QUOTED_CHARACTERS = 400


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


class Connection:
    def __init__(self, url: str, role: str, timeout: float) -> None:
        """`role` chooses the environment variable that holds the key. `timeout` is for one exchange."""
        self.url, question_mark, query = url.partition("?")
        self._query = question_mark + query
        self._timeout = timeout
        self._key_variable = KEY_VARIABLES[role]
        self._key = os.environ.get(self._key_variable, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise Misuse(
                f"{self._key_variable} holds a line break or a character outside ASCII. Set it again."
            )
        self._idle_clients: list[openai.AsyncOpenAI] = []
        self._tls = create_ssl_context()

    async def exchange(self, path: str, body: dict[str, Any] | None = None) -> Any:
        """The JSON that a POST of `body` gets back, or a GET where there is no body."""
        text = (await self._send(path, body)).decode(errors="replace")
        try:
            return json.loads(self._without_key(text) if len(self._key) >= SHORTEST_SECRET else text)
        except (ValueError, RecursionError):
            raise Transient(f"the body is not JSON: {self._quote(text)}", status=200) from None

    async def close(self) -> None:
        while self._idle_clients:
            await self._idle_clients.pop().close()

    async def _send(self, path: str, body: dict[str, Any] | None) -> bytes:
        # One client for each request in flight: a shared pool's bookkeeping grows with its size squared.
        client = self._idle_clients.pop() if self._idle_clients else self._new_client()
        seconds = self._timeout if body else min(self._timeout, LISTING_SECONDS)
        try:
            # The client's own time-out is for each read, so a trickle of bytes would never end.
            async with asyncio.timeout(seconds):
                if body is None:
                    return await client.get(path + self._query, cast_to=bytes)
                return await client.post(path + self._query, cast_to=bytes, content=json.dumps(body).encode())
        except TimeoutError:
            option = " (--modeleval-timeout)" if body else ""
            raise Transient(f"no reply within {seconds:g} s{option}") from None
        except openai.APIConnectionError as error:
            cause = self._quote(describe(error.__cause__ or error))
            raise Transient(f"the connection failed: {cause}") from None
        except openai.APIStatusError as error:
            raise self._error_for(path, error.response) from None
        finally:
            self._idle_clients.append(client)

    def _new_client(self) -> openai.AsyncOpenAI:
        """A client that only carries requests. Keys, retries and time limits are ours."""
        return openai.AsyncOpenAI(
            base_url=self.url,
            api_key="unused",
            max_retries=0,
            timeout=openai.Timeout(None, connect=CONNECT_SECONDS),
            http_client=openai.DefaultAsyncHttpxClient(
                verify=self._tls, follow_redirects=False, event_hooks={"request": [self._set_headers]}
            ),
        )

    async def _set_headers(self, request: Any) -> None:
        """Send our key, and none of the headers from OPENAI_* variables, which are for another host."""
        for name in set(request.headers) - KEPT_HEADERS:
            del request.headers[name]
        request.headers["content-type"] = "application/json"
        if self._key:
            request.headers["authorization"] = f"Bearer {self._key}"
            # Azure's dated API takes the key in a header of its own.
            if self._query:
                request.headers["api-key"] = self._key

    def _error_for(self, path: str, response: Any) -> Exception:
        """The exception for a response whose status is not a success."""
        status: int = response.status_code
        if status < 400:
            target = self._quote(response.headers.get("location", ""))
            return RunStopped(f"{self.url} redirects to {target}. No redirect is followed: use that URL.")

        message = f"HTTP {status} from {self.url}{path}: {self._quote(response.text)}"
        if status == HTTPStatus.UNAUTHORIZED:
            advice = "Check the key in" if self._key else "Put the key in"
            return Denied(f"{message}. {advice} {self._key_variable}.")
        if status == HTTPStatus.FORBIDDEN:
            return Rejected(f"{message}. Check the key in {self._key_variable}")
        if status in (HTTPStatus.NOT_FOUND, HTTPStatus.METHOD_NOT_ALLOWED, HTTPStatus.NOT_IMPLEMENTED):
            return Rejected(f"{message}. Check the model's name, and the URL, which usually ends in /v1")

        retry_after = response.headers.get("retry-after", "")
        if status == HTTPStatus.TOO_MANY_REQUESTS:
            if "insufficient_quota" in response.text:
                return RunStopped(f"{message}. No wait will help: add credit, and resume.")
            return RateLimited(message, status, seconds_to_wait(retry_after))
        if status in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.CONFLICT) or status >= 500:
            return Transient(message, status, seconds_to_wait(retry_after))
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
