"""Asks the model only for the replies that the cache does not hold.

A reply's key has two parts. Its *scope* stands for the model, and the rest for the request.

- A model with a `cache_key`, such as a hashed checkpoint or an endpoint with a stated revision, has one
  scope for all runs. So later runs reuse its replies.
- Any other model may have new weights under its old name. Its scope holds the run's id, so only a run that
  resumes this one reuses its replies.

`forget` drops all of a model's replies at once, without finding them. Under the model's usual scope it stores
a random one, which is used from then on.
"""

import json
import threading
import uuid
from collections.abc import Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any, NamedTuple

from pytest_modeleval.cache import Cache
from pytest_modeleval.errors import RunStopped, describe
from pytest_modeleval.models.backend import Model, backend_of, logprobs_key
from pytest_modeleval.records import Reply, Request, digest
from pytest_modeleval.runs.rows import stored_fields

SELDOM_SET = ("reasoning_tags", "extra")
"""Decoding settings that are part of a key only where they are set."""


def forget(model: Model, cache: Cache) -> None:
    """Drop a model's cached replies, by moving it to a scope that holds none."""
    if model.cache_key:
        cache.put(digest(model.cache_key), uuid.uuid4().hex)


class _Miss(NamedTuple):
    """A request that the model must answer, and the future that its callers wait on."""

    request: Request
    key: str
    future: Future[Reply]


class CachedModel:
    """A model behind the cache. Threads may share it."""

    def __init__(self, model: Model, cache: Cache, run_id: str, fresh: bool, shared: bool = True) -> None:
        """With `fresh`, no cached reply is read, though new ones are stored.

        Without `shared`, even a model with a `cache_key` is kept to the scope of this run.
        """
        self._model = model
        self._cache = cache
        self._fresh = fresh
        if shared and model.cache_key:
            usual_scope = digest(model.cache_key)
        else:
            usual_scope = digest([run_id, model.identity.model_dump(exclude={"unsent"})])
        self._scope = cache.get(usual_scope) or usual_scope
        self._greedy_ignores_seed = backend_of(model.identity).greedy_ignores_seed
        self._futures_by_key: dict[str, Future[Reply]] = {}
        self._lock = threading.Lock()
        self.reused = 0
        """How many replies came from the cache."""
        self.output_tokens = 0
        """How many tokens the model wrote, in the replies that did not."""

    def submit(self, requests: Sequence[Request]) -> list[Future[Reply]]:
        """A future for each request. Equal requests share one reply, and a cached reply has no `seconds`.

        A timed request always goes to the model.
        """
        futures = []
        misses = []
        for request in requests:
            key = self.key_of(request)
            future: Future[Reply] = Future()
            if not request.timed:
                with self._lock:
                    first_future = self._futures_by_key.setdefault(key, future)
                if first_future is not future:
                    futures.append(first_future)
                    continue
            futures.append(future)
            reply = None if request.timed else self._reuse(key)
            if reply is None:
                misses.append(_Miss(request, key, future))
            else:
                future.set_result(reply)

        if misses:
            # In one call, so that the model can batch them.
            try:
                model_futures = self._model.submit([miss.request for miss in misses])
            except Exception as error:
                # Equal requests may be waiting for these futures, now or later.
                for miss in misses:
                    miss.future.set_exception(RunStopped(f"the model took no requests: {describe(error)}"))
                return futures
            for miss, model_future in zip(misses, model_futures, strict=True):
                model_future.add_done_callback(partial(self._store_and_pass_on, miss))
        return futures

    def ask_uncached(self, request: Request) -> Reply:
        """The model's own reply, which is neither looked for in the cache nor stored."""
        reply = self._model.submit([request])[0].result()
        self.output_tokens += reply.output_tokens or 0
        return reply

    def stored(self, key: str) -> Any:
        return None if self._fresh else self._cache.get(key)

    def store(self, key: str, value: Any) -> None:
        """`key` must be made from a `key_of`, so that it lies in this model's scope."""
        self._cache.put(key, value)

    def count_as_reused(self, replies: int) -> None:
        with self._lock:
            self.reused += replies

    def key_of(self, request: Request) -> str:
        is_greedy = request.decoding.temperature == 0 or bool(request.continuations)
        seed = None if is_greedy and self._greedy_ignores_seed else request.seed
        # The request's own seed is made from the decoding's.
        settings = request.decoding.model_dump(exclude={"seed"})
        for name in SELDOM_SET:
            if not settings[name]:
                del settings[name]
        # The tools go in as text, because `digest` ignores the order of keys, which a prompt shows.
        key = [self._scope, request.prompt, settings, seed, json.dumps(request.tools), request.continuations]
        scoring_options = [request.per_token, request.top, request.at_ids, request.window, request.verbatim]
        if any(scoring_options):
            key += scoring_options
        if request.continuations and (further_key := logprobs_key(self._model)):
            key.append(further_key)
        return digest(key)

    def _reuse(self, key: str) -> Reply | None:
        fields = self.stored(key)
        if fields is None:
            return None
        self.count_as_reused(1)
        return Reply(**fields | {"seconds": None})

    def _store_and_pass_on(self, miss: _Miss, model_future: Future[Reply]) -> None:
        """Store a reply, unless it is an error, before anyone sees it. An interrupted run then loses none."""
        try:
            if model_future.cancelled():
                raise RunStopped("the model was closed")
            reply = model_future.result()
            if reply.error is None:
                self.store(miss.key, stored_fields(reply))
        except Exception as error:
            miss.future.set_exception(error)
        else:
            self.output_tokens += reply.output_tokens or 0
            miss.future.set_result(reply)
