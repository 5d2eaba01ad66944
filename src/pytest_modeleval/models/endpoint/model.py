"""Sends requests to a server, once probes have shown how.

Requests with the same settings are of one *kind*, and the server is probed once for each kind. That happens
in `check`, before the run. If the user states a revision, `check` may instead take an earlier run's findings
from the cache. The probes then wait for the first request that the cache cannot answer, so a run whose
replies are all cached generates nothing.
"""

import asyncio
from collections.abc import Callable, Coroutine, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from pytest_modeleval.errors import Misuse, ModelError, RunStopped, nearest
from pytest_modeleval.models.asynchronous import AsyncModel
from pytest_modeleval.models.backend import Checked, Memo, ModelOptions
from pytest_modeleval.models.endpoint.connection import Connection, Denied, Rejected, Transient, split_address
from pytest_modeleval.models.endpoint.logprobs.server import (
    Findings,
    LogprobServer,
    batches_of,
    check_logprob_requests,
)
from pytest_modeleval.models.endpoint.logprobs.tokenizer import ServedTokenizer
from pytest_modeleval.models.endpoint.names import Listing, check_name, read_listing
from pytest_modeleval.models.endpoint.probes import TextServer
from pytest_modeleval.models.endpoint.request_bodies import (
    REQUESTS_VERSION,
    Unsupported,
    path_of,
    prefill_of,
    problem_with_extra,
)
from pytest_modeleval.models.endpoint.retries import FEW_TRIES, Caller, unread
from pytest_modeleval.records import Reply, Request

LOGPROBS = "log-probabilities"
"""The one kind of all log-probability requests."""

T = TypeVar("T")


class EndpointModel(AsyncModel):
    def __init__(self, options: ModelOptions, memo: Memo = lambda key, compute: compute()) -> None:
        self._url, self._model_name = split_address(options.name)
        super().__init__(replace(options, name=f"{self._url}#{self._model_name}"))
        self.identity = self.identity.model_copy(update={"engine": f"requests {REQUESTS_VERSION}"})
        self._memo = memo
        self._connection = Connection(self._url, options.role, self.timeout, options.api_key)
        self._caller = self._new_caller(options)
        self._probing = asyncio.Lock()
        self._probed_by_kind: dict[str, TextServer | LogprobServer] = {}
        self._found_by_kind: dict[str, Any] = {}
        """What `check` took the probes to have found, as JSON values. The run has recorded it."""
        self._tokenizer = ServedTokenizer(options.tokenizer, memo) if options.tokenizer else None
        self._listing = Listing()
        self._open()

    def _new_caller(self, options: ModelOptions) -> Caller:
        return Caller(self._connection, options.timeout)

    def _open(self) -> None:
        """Refuse a URL at which nothing answers. Apart from this, only probes and answers reach the server.

        `models/serving` overrides this, so that its server is not started until one of those needs it.
        """
        try:
            self._listing = self._wait_for(self._list_models())
            if not self._model_name:
                offer = nearest("", self._listing.names)
                raise Misuse(f"{self._url} names no model. Write {self._url}#NAME. {offer}")
        except Misuse:
            self.close()
            raise
        self._model_name = self._listing.name_to_send(self._model_name)
        if adapter := self._listing.adapter(self._model_name):
            self.identity = self.identity.model_copy(update={"base": self._listing.base_by_adapter[adapter]})

    def close(self) -> None:
        super().close()
        asyncio.run_coroutine_threadsafe(self._connection.close(), self._loop)

    @property
    def logprobs_key(self) -> str | None:
        return self._tokenizer.key if self._tokenizer else None

    def check(self, requests: Sequence[Request]) -> Checked:
        """Probe the server for each kind of request, and refuse the kinds that it cannot serve."""
        refused: dict[int, str] = {}
        requests_by_kind: dict[str, dict[int, Request]] = {}
        for position, request in enumerate(requests):
            if not request.continuations and (problem := problem_with_extra(request.decoding)):
                refused[position] = problem
            else:
                requests_by_kind.setdefault(_kind_of(request), {})[position] = request

        all_checked = [self._check_kind(kind, of_kind) for kind, of_kind in requests_by_kind.items()]
        for checked in all_checked:
            refused |= checked.refused
        unsent = {name for checked in all_checked for name in checked.unsent}
        method = next((checked.logprobs for checked in all_checked if checked.logprobs), None)
        return Checked(refused=refused, unsent=tuple(sorted(unsent)), logprobs=method)

    def batches(self, requests: Sequence[Request]) -> list[list[int]]:
        """Log-probability requests go many at a time. Batches keep the order of their first requests."""
        findings = self._found_by_kind.get(LOGPROBS)
        if findings and not Findings(**findings).takes_many_prompts:
            # A batch would be no quicker, and none of its replies would be cached before the last.
            return super().batches(requests)
        to_score = {position: request for position, request in enumerate(requests) if request.continuations}
        alone = [[position] for position in range(len(requests)) if position not in to_score]
        return sorted([*alone, *batches_of(to_score)])

    async def answer(self, request: Request) -> Reply:
        server = await self._probe(request)
        assert isinstance(server, TextServer)
        return await self._unless_down(server.generate(request))

    async def answer_batch(self, requests: Sequence[Request]) -> list[Reply]:
        if not requests[0].continuations:
            return await super().answer_batch(requests)
        server = await self._probe(requests[0])
        assert isinstance(server, LogprobServer)
        return await self._unless_down(server.score(requests))

    async def _unless_down(self, work: Coroutine[Any, Any, T]) -> T:
        """If the work fails, and a short request does too, the run stops."""
        try:
            return await work
        except (Rejected, Transient) as error:
            await self._caller.check_alive(error)
            raise

    def _wait_for(self, work: Coroutine[Any, Any, T]) -> T:
        """Run a coroutine on the model's loop, from another thread."""
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _list_models(self) -> Listing:
        """The models that the server lists. Raises `Misuse` if nothing answers at the URL.

        Many a working server has no such list, or keeps it from us, so any other failure gives an empty one.
        """
        try:
            listing, _ = await self._caller.call("/models", None, unread, FEW_TRIES)
            return read_listing(listing)
        except (Rejected, Denied, LookupError, TypeError):
            return Listing()
        except Transient as error:
            if error.status:
                return Listing()
            advice = "Check the URL, and that the server is running."
            raise Misuse(f"{self._url} cannot be used: {error}. {advice}") from None
        except RunStopped as error:
            raise Misuse(f"{self._url} cannot be used: {error}") from None

    def _check_kind(self, kind: str, requests: Mapping[int, Request]) -> Checked:
        """`requests` are all of one kind, by their positions."""
        request = next(iter(requests.values()))

        def probe_now() -> Any:
            return _findings(self._wait_for(self._probe(request)), request)

        try:
            if kind not in self._found_by_kind:
                self._found_by_kind[kind] = self._remembered(kind, probe_now)
        except Unsupported as error:
            return Checked(refused=dict.fromkeys(requests, str(error)))
        except RunStopped as error:
            raise Misuse(f"{self._url} cannot be used: {error}") from None
        if kind == LOGPROBS:
            return check_logprob_requests(requests, Findings(**self._found_by_kind[kind]), self._tokenizer)
        return Checked(unsent=tuple(self._found_by_kind[kind]))

    def _remembered(self, kind: str, probe_now: Callable[[], Any]) -> Any:
        if not self.cache_key:
            return probe_now()
        further_key = [self.logprobs_key] if kind == LOGPROBS else []
        return self._memo([self.cache_key, kind, *further_key], probe_now)

    async def _probe(self, request: Request) -> TextServer | LogprobServer:
        """Probe the server for this kind of request, unless that has been done. Raises `RunStopped`."""
        kind = _kind_of(request)
        if kind in self._probed_by_kind:
            return self._probed_by_kind[kind]
        async with self._probing:
            # Another request may have probed while this one waited.
            if kind in self._probed_by_kind:
                return self._probed_by_kind[kind]
            server: TextServer | LogprobServer
            if request.continuations:
                server = LogprobServer(self._caller, self._model_name, self._tokenizer)
            else:
                server = TextServer(self._caller, self._model_name, request)
            is_first_probe = not self._probed_by_kind
            try:
                await server.probe()
                if is_first_probe:
                    await check_name(self._caller, self._model_name, self._listing)
            except ModelError as error:
                hint = self._listing.hint(self._model_name)
                raise RunStopped(f"even a short prompt fails: {error}.{hint}") from None
            # What `check` said may have come from the cache, and the run has recorded it.
            if kind in self._found_by_kind and self._found_by_kind[kind] != _findings(server, request):
                raise RunStopped(
                    f"{self._url} takes other fields than it did under this revision. State a new revision."
                )
            self._probed_by_kind[kind] = server
            return server


def _kind_of(request: Request) -> str:
    """A name that is equal for all the requests that one round of probes speaks for."""
    if request.continuations:
        return LOGPROBS
    settings = request.decoding.model_dump_json(exclude={"seed", "stop", "max_new_tokens"})
    return f"{path_of(request)} {settings} {bool(request.tools)} {prefill_of(request) is not None}"


def _findings(server: TextServer | LogprobServer, request: Request) -> Any:
    """What the probes found, as JSON values: for text, the settings that the server does not take."""
    return server.findings.model_dump() if isinstance(server, LogprobServer) else server.unsent(request)
