"""Decides how long to keep trying a server: through failures, rate limits and silence.

Failures
    A `Transient` failure is tried again, after a wait that doubles each time, up to `TRIES` tries.
Rate limits
    A request that is rate-limited is only waiting for its turn, so this uses up no try. It gives up when the
    limit has let no request at all through for `RATE_LIMIT_SECONDS`.
Silence
    A server that says nothing may be hung, or busy with long replies. So after `NUDGE_SECONDS` of silence it
    is sent a short prompt, which a busy one can usually answer. After `HUNG_SECONDS` the run stops.

A request that fails for good is one item's error, unless the server is down. `check_alive` finds out which.
"""

import asyncio
import math
import random
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Generic, NamedTuple, TypeVar

from pytest_modeleval.errors import ModelError, RunStopped
from pytest_modeleval.models.endpoint.connection import Connection, RateLimited, Rejected, Transient

TRIES = 9
FEW_TRIES = 4
"""For requests that only ask how the server is."""

# Waits between tries, in seconds.
FIRST_WAIT = 0.25
LONGEST_WAIT = 4.0
LONGEST_RATE_LIMITED_WAIT = 16.0

RATE_LIMIT_SECONDS = 300.0
NUDGE_SECONDS = 30.0
HUNG_SECONDS = 100.0
SLOW_SERVER_MARGIN = 3
"""A server may be silent for this many times as long as any silence that it has come back from."""
SILENCE_CHECK_SECONDS = 2.0

T = TypeVar("T")


class Post(NamedTuple):
    path: str
    body: dict[str, Any]


class Timed(NamedTuple, Generic[T]):
    value: T
    seconds: float
    """How long the successful try took."""


def unread(data: Any) -> Any:
    """The `read` for a call whose answer may be any JSON."""
    return data


def _now() -> float:
    return asyncio.get_running_loop().time()


class Caller:
    """Makes all the calls to one server, so that each can tell from the others how the server is."""

    def __init__(self, connection: Connection, timeout: float | None) -> None:
        """`timeout` is the user's own limit for one try, which a silence may last too."""
        self._connection = connection
        self._longest_silence = max(HUNG_SECONDS, timeout or 0)
        self._silent_since = -math.inf
        """When the server last answered or refused. If it has asked for a wait, when that wait ends."""
        self._last_success = -math.inf
        self._began_by_limit: dict[asyncio.Timeout, float] = {}
        """For each call under way, what ends it and when it began."""
        self._next_check: asyncio.TimerHandle | None = None
        self._nudge_task: asyncio.Task[None] | None = None
        self._checking_alive = asyncio.Lock()
        self.short_request: Post | None = None
        """One that the server is known to take. The probes set it."""

    async def call(
        self, path: str, body: dict[str, Any] | None, read: Callable[[Any], T], tries: int = TRIES
    ) -> Timed[T]:
        """What `read` makes of the server's JSON. If `read` raises `Transient`, the call is tried again."""
        self._plan_check()
        try:
            # It has no time set. `_check_for_silence` lets it expire if the server is hung.
            async with asyncio.timeout(None) as limit:
                self._began_by_limit[limit] = _now()
                try:
                    return await self._call_with_retries(path, body, read, tries)
                finally:
                    del self._began_by_limit[limit]
        except TimeoutError:
            if not limit.expired():
                # Something else timed out, which says nothing of the server.
                raise
            raise RunStopped(
                f"{self._connection.url} has answered nothing for {self._longest_silence:.0f} s, not even "
                "a short prompt. If it is only slow, allow it longer with --modeleval-timeout."
            ) from None

    async def check_alive(self, failure: ModelError) -> None:
        """After a request has failed, raise `RunStopped` if even a short one does."""
        failed_at = _now()
        # Many requests fail together. One of them checks, and if that succeeds the others need not.
        async with self._checking_alive:
            if not self.short_request or self._last_success > failed_at:
                return
            # A rate limit that was waited out once is not waited out again.
            tries = 1 if isinstance(failure, RateLimited) else FEW_TRIES
            try:
                await self.call(*self.short_request, unread, tries)
            except RateLimited as error:
                raise RunStopped(f"{error}. The rate limit lets nothing through: resume later.") from None
            except ModelError as error:
                raise RunStopped(f"{self._connection.url} has stopped answering: {error}.") from None

    def _check_for_silence(self) -> None:
        """Runs every few seconds, for as long as any call is under way."""
        self._next_check = None
        for limit, began in self._began_by_limit.items():
            self._act_on_silence(limit, seconds=_now() - max(began, self._silent_since))
        if self._began_by_limit:
            self._plan_check()

    def _plan_check(self) -> None:
        if self._next_check is None:
            loop = asyncio.get_running_loop()
            self._next_check = loop.call_later(SILENCE_CHECK_SECONDS, self._check_for_silence)

    def _act_on_silence(self, limit: asyncio.Timeout, seconds: float) -> None:
        if seconds >= self._longest_silence:
            if self._nudge_task:
                self._nudge_task.cancel()
            if not limit.expired():
                limit.reschedule(_now())
            return
        is_nudging = self._nudge_task is not None and not self._nudge_task.done()
        if seconds >= NUDGE_SECONDS and not is_nudging:
            self._nudge_task = asyncio.ensure_future(self._nudge())

    async def _nudge(self) -> None:
        """Send the short request. An answer ends the silence for every call."""
        if self.short_request:
            with suppress(ModelError, RunStopped):
                await self._exchange(*self.short_request)

    async def _call_with_retries(
        self, path: str, body: dict[str, Any] | None, read: Callable[[Any], T], tries: int
    ) -> Timed[T]:
        began = _now()
        attempts = 0
        failures = 0
        while True:
            sent = _now()
            try:
                value = read(await self._exchange(path, body))
            except Transient as error:
                attempts += 1
                if isinstance(error, RateLimited):
                    blocked_for = _now() - max(began, self._last_success)
                    gives_up = tries == 1 or blocked_for >= RATE_LIMIT_SECONDS
                else:
                    failures += 1
                    gives_up = failures >= tries
                if gives_up:
                    raise type(error)(f"{error} ({attempts} tries)", error.status) from None
                await self._wait_before_retry(error, attempts)
            else:
                self._last_success = _now()
                return Timed(value, self._last_success - sent)

    async def _wait_before_retry(self, error: Transient, attempts: int) -> None:
        asked_for = error.retry_after
        if asked_for > RATE_LIMIT_SECONDS:
            raise RunStopped(f"{error}. It asks for a wait of {asked_for:g} s: resume later.") from None
        if asked_for:
            self._silent_since = max(self._silent_since, _now() + asked_for)
        longest = LONGEST_RATE_LIMITED_WAIT if isinstance(error, RateLimited) else LONGEST_WAIT
        # Attempts under a rate limit have no bound, and the power must not overflow.
        doublings = min(attempts - 1, 10)
        backoff = min(FIRST_WAIT * 2**doublings, longest)
        # The jitter keeps requests that failed together from coming back together.
        await asyncio.sleep(max(asked_for, backoff * random.uniform(0.75, 1)))

    async def _exchange(self, path: str, body: dict[str, Any] | None) -> Any:
        """One try. A 5xx does not end a silence, since a gateway sends those for a server that is hung."""
        began = _now()
        try:
            data = await self._connection.exchange(path, body)
        except (Rejected, RateLimited):
            self._silent_since = max(self._silent_since, _now())
            raise
        # A server that takes one request at a time is silent for as long as each reply takes.
        silence = _now() - max(began, self._silent_since)
        self._longest_silence = max(self._longest_silence, SLOW_SERVER_MARGIN * silence)
        self._silent_since = max(self._silent_since, _now())
        return data
