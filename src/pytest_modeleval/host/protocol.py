"""The messages between pytest's process and the host. They are pickled, over the host's standard streams.

The client numbers each `Call`, and the host sends an `Answer` with the same number. The call `run` also
gives a number to each of its jobs, and each is answered when it ends, in any order. Twice a second, the
host sends its `Status` unasked. It may also send a notice for the user.
"""

import copyreg
from dataclasses import fields
from operator import attrgetter
from typing import Any, NamedTuple

from pytest_modeleval.host.jobs import Job
from pytest_modeleval.records import Reply, Request

STATUS = -1
"""The number of an answer that holds a `Status`."""
NOTICE = -2
"""The number of an answer that holds a line for the user."""


class Call(NamedTuple):
    number: int
    method: str
    """The name of a method of `server.Server`."""
    arguments: tuple[Any, ...]


class Answer(NamedTuple):
    number: int
    value: Any
    """The result, or else the exception that the client is to raise."""
    reused: int
    """How many replies have come from the cache. Every answer says, so the count never lags the replies."""
    decode_steps: str | None
    """As `Manifest.decode_steps`, so far."""


class Status(NamedTuple):
    tokens: int
    """How many the model has generated so far."""
    memory_bytes: int


def _pickle_as_arguments(record: type[Any]) -> None:
    """A frozen dataclass with slots otherwise looks up its fields for each instance, at both ends."""
    values_of = attrgetter(*(field.name for field in fields(record)))
    copyreg.pickle(record, lambda instance: (record, values_of(instance)))


for _record in (Job, Request, Reply):
    _pickle_as_arguments(_record)
