"""An endpoint whose server is ours, and is started by the first call that needs it.

An `EndpointModel` with a `cache_key` remembers what its probes found. So once a model has been run, it can be
opened, checked and answered from the cache with no call at all, and its server is then never started.
"""

import asyncio
import json
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from pytest_modeleval.errors import Misuse, RunStopped
from pytest_modeleval.models.asynchronous import DEFAULT_CONCURRENCY
from pytest_modeleval.models.backend import Checked, Memo, ModelOptions, program_for
from pytest_modeleval.models.checkpoint.identity import hash_files
from pytest_modeleval.models.checkpoint.stamps import stamp_of
from pytest_modeleval.models.endpoint.connection import Connection
from pytest_modeleval.models.endpoint.model import LOGPROBS, EndpointModel
from pytest_modeleval.models.endpoint.names import Listing
from pytest_modeleval.models.endpoint.retries import Caller
from pytest_modeleval.models.serving import BACKEND
from pytest_modeleval.models.serving import flags as user_flags
from pytest_modeleval.models.serving.end_tokens import run_on_problem, unstated_turn_ends
from pytest_modeleval.models.serving.installed import find_installed
from pytest_modeleval.models.serving.process import LOOPBACK, START_SECONDS, Launch, ServerProcess, free_port
from pytest_modeleval.models.serving.programs import ADAPTER, MODEL, PROGRAMS, Job
from pytest_modeleval.records import Identity, Reply, Request, Server, digest

SERVING_VERSION = 1
"""Caches are keyed on this. Raise it with any change to how a server is started that can alter a reply."""

REPLY_SECONDS = 3600.0
"""The default time for one reply. It is long, since a server that is kept full writes each one slowly."""
SILENCE_SECONDS = 600.0
"""How long the server may answer nothing. While all its slots are busy, not even a short prompt gets in."""

_BYTES_PER_TOKEN = 2
"""Fewer than nearly any text has."""
_TEMPLATE_TOKENS = 512
_ADAPTER_PROBE = "Here is a list of twenty unrelated words, picked at random:"


class ServedModel(EndpointModel):
    def __init__(self, options: ModelOptions, memo: Memo) -> None:
        self._program = program = PROGRAMS[str(program_for(options.name, options.serve))]
        self._flags = flags = program.read_flags(options.serve_args)
        self._environment = program.environment()
        self._installed = find_installed(program, self._environment)
        named_by_flags = user_flags.named_paths(flags, program.naming_weights)
        self._weights = weights = program.find_weights(options, named_by_flags, memo)

        self._options = options
        self._port = free_port()
        self._server = _LazyServer(self._launch, self._wait_until_usable)
        self._api_key = (user_flags.value_of(flags, "--api-key") or "").partition(",")[0] or None
        self._longest_request = 0
        self._is_sent_messages = False
        as_endpoint = ModelOptions(
            f"http://{LOOPBACK}:{self._port}/v1#{ADAPTER if weights.adapter_settings else MODEL}",
            options.role,
            tokenizer=str(weights.checkpoint.tokenizer.folder) if weights.checkpoint else options.tokenizer,
            concurrency=options.concurrency or program.concurrency(flags, 0),
            timeout=options.timeout or REPLY_SECONDS,
            api_key=self._api_key,
        )
        super().__init__(as_endpoint, memo)

        self.identity = self._identify()
        self.cache_key = self._key_of_replies(memo)

    def check(self, requests: Sequence[Request]) -> Checked:
        self._size_for(requests)
        self._is_sent_messages |= any(map(_is_chat, requests))
        if refused := self._refuse_without_server(requests):
            return Checked(refused=refused)
        try:
            return super().check(requests)
        except Misuse as error:
            # The endpoint's message starts with an address that the user never gave.
            cause = str(error).partition(" cannot be used: ")[2] or str(error)
            raise Misuse(f"{self.identity.name}: {self._server.explain(cause)}") from None

    async def answer_batch(self, requests: Sequence[Request]) -> list[Reply]:
        try:
            replies = await super().answer_batch(requests)
            if self._program.maps_weights:
                self._weights.require_unchanged()
        except RunStopped as error:
            raise RunStopped(f"{self.identity.name}: {self._server.explain(str(error))}") from None
        return replies

    def has_failed(self) -> bool:
        return self._server.failure is not None

    def unload(self) -> None:
        self._server.stop()

    def close(self) -> None:
        super().close()
        self._server.stop()

    def _new_caller(self, options: ModelOptions) -> Caller:
        return _StartingCaller(self._connection, self._options.timeout or SILENCE_SECONDS, self._server)

    def _open(self) -> None:
        """There is no server to ask yet, and we know what it will list."""
        base_by_adapter = {ADAPTER: MODEL} if self._weights.adapter_settings else {}
        self._listing = Listing((MODEL, *base_by_adapter), base_by_adapter, owner=self._program.name)
        self._model_name = self._listing.name_to_send(self._model_name)

    def _remembered(self, kind: str, probe_now: Callable[[], Any]) -> Any:
        if kind != LOGPROBS:
            return super()._remembered(kind, probe_now)
        # These findings hold the server's context, which we may choose anew for each run.
        context = self._program.context(self._job())
        return self._memo([self.cache_key, kind, self.logprobs_key, context], probe_now)

    def _refuse_without_server(self, requests: Sequence[Request]) -> dict[int, str]:
        chat_problem = self._program.chat_problem(self._weights, self._flags)
        refused = {}
        for position, request in enumerate(requests):
            if request.continuations and not self.logprobs_key:
                refused[position] = (
                    f"{self._program.name} gives log-probabilities only for token ids. "
                    f"Name the checkpoint that {self.identity.name} was made from with --modeleval-tokenizer."
                )
            elif _is_chat(request) and (
                problem := chat_problem
                or run_on_problem(self._turn_ends, request.decoding, self._program.name)
            ):
                refused[position] = problem
        return refused

    @cached_property
    def _turn_ends(self) -> dict[str, int]:
        """Those at which the server would not stop. None are known of a GGUF file, or of another template."""
        checkpoint = self._weights.checkpoint
        if checkpoint is None or user_flags.value_of(self._flags, "--chat-template"):
            return {}
        turn_ends: dict[str, int] = self._memo(
            [self.cache_key, "turn ends"], lambda: unstated_turn_ends(checkpoint)
        )
        return turn_ends

    # What the model is.

    def _identify(self) -> Identity:
        weights, checkpoint = self._weights, self._weights.checkpoint
        return Identity(
            name=weights.name,
            backend=BACKEND.name,
            hash=weights.hash,
            commit=(checkpoint.adapter or checkpoint.model).commit if checkpoint else None,
            base=checkpoint.model.name if checkpoint and checkpoint.adapter else None,
            dtype=self._program.dtype(weights, self._flags, self._options.dtype),
            quantization=weights.quantization,
            # The endpoint's says how requests are written.
            engine=self.identity.engine,
            server=Server(
                program=self._program.name,
                version=self._installed.version,
                flags=user_flags.stored_words(self._flags),
            ),
        )

    def _key_of_replies(self, memo: Memo) -> str:
        """It covers more than the identity does, since a needless difference here only costs time."""
        path = self._installed.path
        # Builds of llama.cpp from an archive all have the version 0.
        executable = hash_files({"program": path}, {"program": stamp_of(path)}, memo)
        variables = {
            name: value
            for name, value in self._environment.items()
            if name.startswith(self._program.variables)
        }
        identity = self.identity.model_dump(exclude={"name", "commit", "base"})
        # A value in a flag's JSON may only look like a secret.
        words = [flag.words for flag in self._flags if not flag.is_secret]
        return digest([SERVING_VERSION, identity, words, executable, self._installed.libraries, variables])

    # Starting the server.

    def _size_for(self, requests: Sequence[Request]) -> None:
        """Choose the context and the concurrency that these requests need."""
        self._longest_request = max([self._longest_request, *map(_most_tokens, requests)])
        if self._options.concurrency:
            return
        self.concurrency = self._program.concurrency(self._flags, self._longest_request)
        if any(request.timed for request in requests):
            # Latency is measured under the same load as any endpoint's.
            self.concurrency = min(self.concurrency, DEFAULT_CONCURRENCY)

    def _job(self) -> Job:
        dtype, version = self.identity.dtype, self._installed.version
        return Job(self._weights, self._flags, dtype, version, self.concurrency, self._longest_request)

    def _launch(self) -> Launch:
        program = self._program
        return Launch(
            name=program.name,
            command=[str(self._installed.path), *program.arguments(self._job(), self._port)],
            environment=self._environment,
            port=self._port,
            secrets=user_flags.secrets(self._flags),
            memory_advice=program.memory_advice,
            fatal_warnings=program.chat_warnings() if self._is_sent_messages else {},
        )

    def _wait_until_usable(self, process: ServerProcess) -> None:
        process.wait_until_ready(max(START_SECONDS, self._options.timeout or 0))
        self._weights.require_unchanged()
        if self._weights.adapter_settings:
            self._require_adapter_applies(process)

    def _require_adapter_applies(self, process: ServerProcess) -> None:
        """A server skips the layers of an adapter whose names it does not expect, and then runs the base."""
        logprobs = []
        for name in (MODEL, self._model_name):
            body = {"model": name, "prompt": _ADAPTER_PROBE, "max_tokens": 8, "temperature": 0, "logprobs": 1}
            answer = process.post("/v1/completions", body, self._api_key)
            try:
                logprobs.append(answer["choices"][0]["logprobs"]["token_logprobs"])
            except (LookupError, TypeError):
                raise process.with_log(
                    f"{self._program.name} gave no log-probabilities for {name!r}."
                ) from None
        if logprobs[0] == logprobs[1]:
            raise process.with_log(
                f"{self._program.name} gives exactly the same log-probabilities with the adapter as without, "
                "so it does not apply it. Merge it into its base with `merge_and_unload`, and serve that."
            )


class _LazyServer:
    """A server that runs from its first use until `stop`. A later use starts it again, unless it failed."""

    def __init__(
        self, launch: Callable[[], Launch], wait_until_usable: Callable[[ServerProcess], None]
    ) -> None:
        self._launch = launch
        self._wait_until_usable = wait_until_usable
        self._process: ServerProcess | None = None
        self._starting: asyncio.Future[None]
        self.ended: asyncio.Future[int]
        self.failure: str | None = None

    async def start(self) -> ServerProcess:
        """Returns at once if it is running. Raises `RunStopped`."""
        if self.failure:
            raise RunStopped(self.failure)
        if self._process is None:
            self._process = ServerProcess(self._launch())
            self.ended = asyncio.wrap_future(self._process.ended)
            self._starting = asyncio.ensure_future(asyncio.to_thread(self._wait_until_usable, self._process))
        process = self._process
        try:
            # A caller that is cancelled must not cancel the start for the others.
            await asyncio.shield(self._starting)
        except RunStopped as error:
            raise self.fail(error) from None
        return process

    def fail(self, error: RunStopped) -> RunStopped:
        """The first failure stands."""
        self.failure = self.failure or str(error)
        return RunStopped(self.failure)

    def explain(self, why_the_run_stops: str) -> str:
        """The server's own failure, if it has one. Its log often shows why it does not answer."""
        if self.failure is None and self._process:
            self.fail(self._process.with_log(why_the_run_stops))
        return self.failure or why_the_run_stops

    def stop(self) -> None:
        process, self._process = self._process, None
        if process:
            process.stop()


class _StartingCaller(Caller):
    """Starts the server for the first call, and gives up every call at once if the server ends."""

    def __init__(self, connection: Connection, timeout: float, server: _LazyServer) -> None:
        super().__init__(connection, timeout)
        self._server = server

    async def call(self, *arguments: Any, **keywords: Any) -> Any:
        process = await self._server.start()
        ended: asyncio.Future[Any] = self._server.ended
        calling = asyncio.ensure_future(super().call(*arguments, **keywords))
        try:
            await asyncio.wait([calling, ended], return_when=asyncio.FIRST_COMPLETED)
            # Whatever answers on that port now is not our server.
            if ended.done():
                raise self._server.fail(process.death("during the run"))
            return calling.result()
        finally:
            calling.cancel()


def _is_chat(request: Request) -> bool:
    """Whether it goes through the server's chat template. A text to score goes through the tokenizer's."""
    return not (isinstance(request.prompt, str) or request.continuations)


def _most_tokens(request: Request) -> int:
    """A generous estimate of the context that a request needs. We may not have the tokenizer."""
    longest_continuation = max(request.continuations, key=len, default="")
    text = json.dumps([request.prompt, request.tools, longest_continuation], ensure_ascii=False)
    tokens = len(text.encode(errors="replace")) // _BYTES_PER_TOKEN
    if not request.continuations:
        tokens += request.decoding.max_new_tokens
    elif not request.prompt:
        # A document is scored in windows. The default one fits the least context that is ever chosen.
        tokens = min(tokens, request.window or 0)
    return tokens + _TEMPLATE_TOKENS
