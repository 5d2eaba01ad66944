"""A Python function as the model: `py:module:function`."""

import asyncio
import inspect
import json
import sys
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any, Literal

from pydantic import ConfigDict, Field, NonNegativeInt, ValidationError

from pytest_modeleval.errors import Misuse, ModelError, RunStopped, brief
from pytest_modeleval.models import user_code
from pytest_modeleval.models.asynchronous import AsyncModel, within_limit
from pytest_modeleval.models.backend import Backend, Checked, ModelOptions
from pytest_modeleval.reasoning import find_stop
from pytest_modeleval.records import Reply, Request, Schema, digest
from pytest_modeleval.scorers.fingerprint import code_fingerprint

OFFERED = ("decoding", "seed", "tools")


class Returned(Schema):
    """The fields of a reply that the user's code may set."""

    model_config = ConfigDict(strict=True)

    output: str
    finish_reason: Literal["stop", "length"] = "stop"
    prompt_tokens: NonNegativeInt | None = None
    output_tokens: NonNegativeInt | None = None
    tool_calls: list[dict[str, Any]] | None = None
    meta: dict[str, Any] = Field(default_factory=dict)


def as_reply(value: object, source: str) -> Reply:
    """What a function or a pipeline returned, checked so that it can be stored."""
    if isinstance(value, str):
        return within_limit(Reply(value))
    if isinstance(value, Reply):
        if value.error is not None:
            raise ModelError(f"{source}: {user_code.without_folders(str(value.error))}")
        value = {name: getattr(value, name) for name in Returned.model_fields}
    if not isinstance(value, Mapping):
        given = user_code.without_folders(brief(value))
        raise ModelError(f"{source} returned {given}. Return text, a Reply or a dict with `output`.")
    try:
        fields = json.loads(json.dumps(dict(value), allow_nan=False))
        Returned.model_validate(fields)
    except ValidationError as error:
        problem = error.errors()[0]
        raise ModelError(
            f"{source} returned a reply with a bad `{problem['loc'][0]}`: {problem['msg']}. "
            f"A reply has {', '.join(Returned.model_fields)}."
        ) from None
    except (TypeError, ValueError) as error:
        raise ModelError(f"{source} returned a reply that cannot be stored as JSON: {error}") from None
    return within_limit(Reply(**fields))


class FunctionModel(AsyncModel):
    def __init__(self, options: ModelOptions) -> None:
        self._name = options.name
        self._function = user_code.load(options.name.removeprefix("py:"))
        self._takes = self._keywords()
        self._hung_in_a_row = 0
        _, module, name = options.name.split(":")
        super().__init__(options, hash=digest([name, code_fingerprint([sys.modules[module]])]))

    def _keywords(self) -> list[str]:
        try:
            signature = inspect.signature(self._function)
            takes_all = any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values())
            takes = [name for name in OFFERED if takes_all or name in signature.parameters]
            signature.bind([], **dict.fromkeys(takes))
        except (TypeError, ValueError) as error:
            raise Misuse(
                f"{self._name}: {error}. It must take the messages first, and may take {', '.join(OFFERED)}."
            ) from None
        return takes

    def check(self, requests: Sequence[Request]) -> Checked:
        refused = {}
        for at, request in enumerate(requests):
            given = {
                "tools": ("offers tools", request.tools),
                "decoding": ("sets extra", request.decoding.extra),
            }
            for name, (what, value) in given.items():
                if value and name not in self._takes:
                    refused[at] = (
                        f"the suite {what}, which {self._name} would not see. Give it a `{name}` parameter."
                    )
        return Checked(refused=refused)

    async def answer(self, request: Request) -> Reply:
        call = asyncio.wrap_future(user_code.in_thread(lambda: self._call(request)))
        try:
            reply = await asyncio.wait_for(call, self.timeout)
        except TimeoutError:
            self._hung_in_a_row += 1
            why = f"{self._name} gave no reply within {self.timeout:g} s (--modeleval-timeout)"
            if self._hung_in_a_row >= max(2 * self.concurrency, 8):
                raise RunStopped(f"{why}, {self._hung_in_a_row} times in a row.") from None
            raise ModelError(why) from None
        self._hung_in_a_row = 0
        return reply

    def _call(self, request: Request) -> Reply:
        offered = {"decoding": request.decoding, "seed": request.seed, "tools": deepcopy([*request.tools])}
        try:
            value = self._function(deepcopy(request.prompt), **{name: offered[name] for name in self._takes})
            # The margin lets `answer` name the time-out before the coroutine is cancelled.
            value = user_code.resolve(value, self.timeout + 1)
        except RunStopped:
            raise
        except BaseException as error:
            raise ModelError(f"{self._name} raised {user_code.explain(error)}") from None
        reply = as_reply(value, self._name)
        # A function that is told the stop strings may have stopped at one, which looks like finishing.
        if request.decoding.stop and (reply.cut_off or "decoding" not in self._takes):
            reply = replace(reply, finish_without_stop=reply.finish_reason)
        stop = find_stop(reply.output, request.decoding.stop, request.decoding.reasoning_tags)
        if stop is None:
            return reply
        return replace(reply, output=reply.output[:stop], finish_reason="stop")


BACKEND = Backend(
    "function", lambda options, _: FunctionModel(options), hashes_source=True, extra_fields=True
)
