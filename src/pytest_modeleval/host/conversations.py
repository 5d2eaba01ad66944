"""Plays jobs with a model that keeps its conversations, as an agent's service does.

Such a model answers a turn from what it remembers, and acts on it. Were the first turn answered from the
cache and the second sent, it would answer the second without having heard the first. So the unit of caching
is the whole job:

- A job that the model answers gets a new id, and every one of its calls is sent, exactly once. Only when it
  has ended without an error are they stored, together, as its *recording*.
- A job with a recording is played against that, and nothing is sent. Its pipeline, tools and simulated user
  run as usual. If they now lead to any other call, the recording is dropped and the job starts again.

A job that was cut short therefore starts again from its first turn, under a new id.

A pipeline may keep conversations too, through a client of its own. It runs whenever its job is played, so its
job is never played against a recording, where it might have to start again.
"""

import threading
import uuid
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from pytest_modeleval.errors import ModelError
from pytest_modeleval.host.cached_model import CachedModel
from pytest_modeleval.host.jobs import Ask, Job
from pytest_modeleval.host.multi_call import pipeline_remembers
from pytest_modeleval.records import Reply, Request, digest
from pytest_modeleval.runs.rows import stored_fields

Play = Callable[[Job, Ask], Reply]
"""Runs a job from its start, with this way of calling the model."""
Recording = list[tuple[str, dict[str, Any]]]
"""For each call, the key of its request and the fields of its reply."""


def with_new_id(job: Job) -> Job:
    """The job as a new conversation. Its pipeline and each of its calls get the id."""
    return replace(job, request=replace(job.request, conversation=str(uuid.uuid4())))


def converse(model: CachedModel, job: Job, play: Play) -> Reply:
    # Equal requests of two items or trials are two conversations, so the job's own name is part of the key.
    key = digest(["conversation", job.key, model.key_of(job.request)])
    recording = None if job.request.timed or pipeline_remembers(job) else model.stored(key)
    if recording is not None and (reply := _Playback(model, recording).run(job, play)):
        return reply

    calls: Recording = []

    def ask(request: Request) -> Reply:
        answer = model.ask_uncached(request)
        calls.append((model.key_of(request), stored_fields(answer)))
        return answer

    reply = play(with_new_id(job), ask)
    if reply.error is None:
        model.store(key, calls)
    return reply


class _Playback:
    """Answers a job's calls from its recording, for as long as they are the recorded ones, in their order."""

    def __init__(self, model: CachedModel, recording: Recording) -> None:
        self._model = model
        self._recording = recording
        self._played = 0
        self._has_diverged = False
        self._lock = threading.Lock()

    def run(self, job: Job, play: Play) -> Reply | None:
        """None if the job asked for something else."""
        try:
            reply = play(job, self._ask)
        except ModelError:
            if self._has_diverged:
                return None
            raise
        self._model.count_as_reused(self._played)
        return reply

    def _ask(self, request: Request) -> Reply:
        with self._lock:
            if self._played < len(self._recording):
                key, fields = self._recording[self._played]
                if key == self._model.key_of(request):
                    self._played += 1
                    return replace(Reply(**fields), seconds=None)
            self._has_diverged = True
        # A job fails with any failed call, even one that its pipeline catches.
        raise ModelError("the recorded conversation has no such call")
