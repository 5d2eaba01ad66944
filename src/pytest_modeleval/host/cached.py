"""Asks the model only for what has not been asked before."""

import json
import threading
import uuid
from collections.abc import Sequence
from concurrent.futures import Future
from functools import partial

from pytest_modeleval.errors import RunStopped
from pytest_modeleval.host.cache import Cache
from pytest_modeleval.models.backend import Model, backend_of
from pytest_modeleval.records import Reply, Request, digest
from pytest_modeleval.runs.rows import stored_fields

SELDOM_SET = ("reasoning_tags", "extra")
"""Decoding settings that are part of a key only where they are set."""


def forget(model: Model, cache: Cache) -> None:
    """Drop a model's replies, by moving it to a scope that holds none."""
    if model.cache_key:
        cache.put(digest(model.cache_key), uuid.uuid4().hex)


class CachedModel:
    def __init__(self, model: Model, cache: Cache, run_id: str, fresh: bool, shared: bool = True) -> None:
        """A model whose weights may change unseen shares replies only with the run that `run_id` resumes.

        Without `shared`, so does one that states a revision.
        """
        self._model, self._cache, self._fresh = model, cache, fresh
        scope = digest(
            (shared and model.cache_key) or [run_id, model.identity.model_dump(exclude={"unsent"})]
        )
        self._scope = cache.get(scope) or scope
        self._greedy_repeats = backend_of(model.identity).greedy_ignores_seed
        self._asked: dict[str, Future[Reply]] = {}
        self._lock = threading.Lock()
        self.output_tokens = 0

    def submit(self, requests: Sequence[Request]) -> list[Future[Reply]]:
        """Like requests share one reply, unless they are timed. A cached reply has no `seconds`."""
        futures, missing = [], []
        for request in requests:
            key, new = self._key(request), Future[Reply]()
            with self._lock:
                futures.append(new if request.timed else self._asked.setdefault(key, new))
            if futures[-1] is not new:
                continue
            if not (self._fresh or request.timed) and (stored := self._cache.get(key)) is not None:
                with self._lock:
                    self._cache.reused += 1
                new.set_result(Reply(**stored | {"seconds": None}))
            else:
                missing.append((request, partial(self._store, key, new)))
        if missing:
            made = self._model.submit([request for request, _ in missing])
            for future, (_, store) in zip(made, missing, strict=True):
                future.add_done_callback(store)
        return futures

    def _key(self, request: Request) -> str:
        repeats = self._greedy_repeats and (request.decoding.temperature == 0 or request.continuations)
        decoding = request.decoding.model_dump(exclude={"seed"})
        asked = [
            request.prompt,
            {name: value for name, value in decoding.items() if value or name not in SELDOM_SET},
            None if repeats else request.seed,
            json.dumps(request.tools),
            request.continuations,
        ]
        detail = [request.per_token, request.top, request.at_ids, request.window, request.verbatim]
        return digest([self._scope, *asked, *(detail if any(detail) else [])])

    def _store(self, key: str, asked: Future[Reply], made: Future[Reply]) -> None:
        try:
            if made.cancelled():
                raise RunStopped("the model was closed")
            reply = made.result()
            if reply.error is None:
                self._cache.put(key, stored_fields(reply))
        except Exception as error:
            asked.set_exception(error)
        else:
            self.output_tokens += reply.output_tokens or 0
            asked.set_result(reply)
