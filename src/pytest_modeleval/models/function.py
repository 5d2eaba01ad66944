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
from pytest_modeleval.models.agent_messages import steps_of_turn
from pytest_modeleval.models.asynchronous import AsyncModel, check_length
from pytest_modeleval.models.backend import Backend, Checked, ModelOptions
from pytest_modeleval.reasoning import find_stop
from pytest_modeleval.records import Decoding, Prompt, Reply, Request, Schema, digest
from pytest_modeleval.scorers.fingerprint import code_fingerprint

OPTIONAL_PARAMETERS = ("decoding", "seed", "tools")
"""What a function is given besides the messages, if it has parameters of these names."""
CONVERSATION = "conversation"
"""Another such parameter. It changes how the function is cached, so `**keywords` does not ask for it."""
FEWEST_TIMEOUTS_TO_STOP = 8
"""The run stops after this many time-outs in a row, or after twice the concurrency if that is more."""


class ReturnedReply(Schema):
    """The fields of a reply that the user's code may set."""

    model_config = ConfigDict(strict=True)

    output: str
    finish_reason: Literal["stop", "length"] = "stop"
    prompt_tokens: NonNegativeInt | None = None
    output_tokens: NonNegativeInt | None = None
    tool_calls: list[dict[str, Any]] | None = None
    reasoning_fields: dict[str, Any] | None = None
    messages: Any = None
    """`steps_of_turn` checks these."""
    meta: dict[str, Any] = Field(default_factory=dict)


def as_reply(value: object, source: str, prompt: Prompt) -> Reply:
    """What a function or a pipeline returned, as a reply. Raises `ModelError` if it cannot be stored.

    It may be text, a `Reply` or a dict. `source` names the function in errors, and `prompt` is what it got.
    """
    if isinstance(value, str):
        return check_length(Reply(value))
    if isinstance(value, Reply):
        if value.error is not None:
            raise ModelError(f"{source}: {user_code.without_folders(str(value.error))}")
        value = {name: getattr(value, name) for name in ReturnedReply.model_fields}
    if not isinstance(value, Mapping):
        given = user_code.without_folders(brief(value))
        raise ModelError(f"{source} returned {given}. Return text, a Reply or a dict with `output`.")
    try:
        # By way of JSON, so that scorers see now what they would read from the stored run.
        fields = json.loads(json.dumps(dict(value), allow_nan=False))
        ReturnedReply.model_validate(fields)
    except ValidationError as error:
        problem = error.errors()[0]
        raise ModelError(
            f"{source} returned a reply with a bad `{problem['loc'][0]}`: {problem['msg']}. "
            f"A reply has {', '.join(ReturnedReply.model_fields)}."
        ) from None
    except (TypeError, ValueError) as error:
        raise ModelError(f"{source} returned a reply that cannot be stored as JSON: {error}") from None
    reply = check_length(Reply(**fields))
    if reply.messages is None:
        return reply
    try:
        return replace(reply, messages=steps_of_turn(reply.messages, prompt, reply) or None)
    except ValueError as error:
        raise ModelError(f"{source} returned `messages` that are not in OpenAI's format: {error}.") from None


class FunctionModel(AsyncModel):
    """Calls the function in a new thread for each request, so that one which hangs can be left behind."""

    def __init__(self, options: ModelOptions) -> None:
        self._name = options.name
        self._function = user_code.load(options.name.removeprefix("py:"))
        self._parameters = self._find_optional_parameters()
        self.keeps_conversations = CONVERSATION in self._parameters
        self._timeouts_in_a_row = 0
        _, module_name, function_name = options.name.split(":")
        code = code_fingerprint([sys.modules[module_name]])
        super().__init__(options, hash=digest([function_name, code]))

    def _find_optional_parameters(self) -> list[str]:
        """Those that the function takes. Raises `Misuse` if it cannot be called as we will call it."""
        try:
            signature = inspect.signature(self._function)
            kinds = [parameter.kind for parameter in signature.parameters.values()]
            takes_all = inspect.Parameter.VAR_KEYWORD in kinds
            names = [name for name in OPTIONAL_PARAMETERS if takes_all or name in signature.parameters]
            # The first parameter gets the messages, whatever its name.
            if CONVERSATION in list(signature.parameters)[1:]:
                names.append(CONVERSATION)
            signature.bind([], **dict.fromkeys(names))
        except (TypeError, ValueError) as error:
            optional = ", ".join([*OPTIONAL_PARAMETERS, CONVERSATION])
            raise Misuse(
                f"{self._name}: {error}. It must take the messages first, and may take {optional}."
            ) from None
        return names

    def check(self, requests: Sequence[Request]) -> Checked:
        """Refuse the requests with something that the function has no parameter for."""
        refused = {}
        for position, request in enumerate(requests):
            if request.decoding.extra and "decoding" not in self._parameters:
                refused[position] = self._would_not_see("sets extra", parameter="decoding")
            elif request.tools and "tools" not in self._parameters:
                refused[position] = self._would_not_see("offers tools", parameter="tools")
        return Checked(refused=refused)

    def _would_not_see(self, what: str, parameter: str) -> str:
        return f"the suite {what}, which {self._name} would not see. Give it a `{parameter}` parameter."

    async def answer(self, request: Request) -> Reply:
        call = asyncio.wrap_future(user_code.in_thread(lambda: self._call(request)))
        try:
            reply = await asyncio.wait_for(call, self.timeout)
        except TimeoutError:
            self._timeouts_in_a_row += 1
            why = f"{self._name} gave no reply within {self.timeout:g} s (--modeleval-timeout)"
            if self._timeouts_in_a_row >= max(2 * self.concurrency, FEWEST_TIMEOUTS_TO_STOP):
                raise RunStopped(f"{why}, {self._timeouts_in_a_row} times in a row.") from None
            raise ModelError(why) from None
        self._timeouts_in_a_row = 0
        return reply

    def _call(self, request: Request) -> Reply:
        # The function gets copies of the messages and tools, since it may change them.
        optional = {"decoding": request.decoding, "seed": request.seed, "tools": deepcopy([*request.tools])}
        optional[CONVERSATION] = request.conversation
        keywords = {name: optional[name] for name in self._parameters}
        try:
            value = self._function(deepcopy(request.prompt), **keywords)
            # The extra second lets `answer` name the time-out before the coroutine is cancelled.
            value = user_code.resolve(value, self.timeout + 1)
        except RunStopped:
            raise
        except BaseException as error:
            raise ModelError(f"{self._name} raised {user_code.explain(error)}") from None
        return self._apply_stop_strings(as_reply(value, self._name, request.prompt), request.decoding)

    def _apply_stop_strings(self, reply: Reply, decoding: Decoding) -> Reply:
        # A function that is told the stop strings may have stopped at one, which looks like finishing.
        ending_is_known = reply.cut_off or "decoding" not in self._parameters
        if decoding.stop and ending_is_known:
            reply = replace(reply, finish_without_stop=reply.finish_reason)
        stop_at = find_stop(reply.output, decoding.stop, decoding.reasoning_tags)
        if stop_at is None:
            return reply
        return replace(reply, output=reply.output[:stop_at], finish_reason="stop")


BACKEND = Backend(
    "function", open=lambda options, memo: FunctionModel(options), hashes_source=True, extra_fields=True
)
