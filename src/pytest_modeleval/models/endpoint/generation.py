"""Gets one reply from a server whose dialect is known.

Two things can only be found out from real requests: whether the server takes a suite's stop strings, and
whether it takes back the reasoning that it sent. If a request is rejected, and is then taken without one of
these, later requests do without it too.
"""

from dataclasses import replace

from pytest_modeleval.models.endpoint.connection import Rejected
from pytest_modeleval.models.endpoint.request_bodies import Dialect, Fields, body_of, path_of, prefill_of
from pytest_modeleval.models.endpoint.responses import REASONING_FIELDS, as_reply, read_completion
from pytest_modeleval.models.endpoint.retries import Caller
from pytest_modeleval.models.endpoint.special_tokens import SpecialTokens
from pytest_modeleval.models.tool_calls import Malformed, has_call, looks_like_a_call, read_calls
from pytest_modeleval.reasoning import find_stop, first_tag
from pytest_modeleval.records import UNPARSED_CALLS, Reply, Request

MOST_STOP_STRINGS = 4
"""The most that OpenAI's API takes."""


class Generator:
    def __init__(self, caller: Caller, model_name: str, dialect: Dialect, repeats_prefill: bool) -> None:
        """`repeats_prefill` says that the server puts the start that a reply was given in front of it."""
        self._caller = caller
        self._model_name = model_name
        self._dialect = dialect
        self._repeats_prefill = repeats_prefill
        self._rejected_stop_strings: set[tuple[str, ...]] = set()
        self._rejected_reasoning_fields: set[str] = set()
        self._special_tokens = SpecialTokens()

    async def generate(self, request: Request) -> Reply:
        request = _without_fields(request, self._rejected_reasoning_fields)
        try:
            return await self._generate_until_stop(request)
        except Rejected as rejection:
            # A proxy may name a field in its replies that the provider behind it does not know.
            named = {name for name in REASONING_FIELDS if name in str(rejection)}
            without_reasoning = _without_fields(request, named)
            if without_reasoning == request:
                raise
            try:
                reply = await self._generate_until_stop(without_reasoning)
            except Rejected:
                raise rejection from None
            self._rejected_reasoning_fields |= named
            return reply

    async def _generate_until_stop(self, request: Request) -> Reply:
        """Let the server apply the stop strings where that is safe, since it saves tokens. Else we do."""
        stop_strings = request.decoding.stop
        if not self._server_may_stop(request) or stop_strings in self._rejected_stop_strings:
            return await self._post(request, send_stop=False)
        try:
            reply = await self._post(request, send_stop=True)
        except Rejected:
            reply = await self._post(request, send_stop=False)
            # That worked, so it was the stop strings that the server would not take.
            self._rejected_stop_strings.add(stop_strings)
            return reply
        if first_tag(reply.output, request.decoding.reasoning_tags):
            # The model reasoned after all, and the server may have stopped it in the middle of that.
            return await self._post(request, send_stop=False)
        return reply

    def _server_may_stop(self, request: Request) -> bool:
        """Whether to send the stop strings: not if the model may reason, as they would stop that too."""
        if not 0 < len(request.decoding.stop) <= MOST_STOP_STRINGS:
            return False
        if isinstance(request.prompt, str):
            return not first_tag(request.prompt, request.decoding.reasoning_tags)
        return request.decoding.thinking is False

    async def _post(self, request: Request, send_stop: bool) -> Reply:
        path, decoding = path_of(request), request.decoding
        body = body_of(request, self._model_name, self._dialect)
        if send_stop:
            body["stop"] = decoding.stop
        completion, seconds = await self._caller.call(path, body, read_completion)
        if self._repeats_prefill:
            completion = replace(completion, output=_after(prefill_of(request) or "", completion.output))
        reply = as_reply(completion, request, sent_stop=send_stop)

        async def ask_again(fields: Fields) -> str:
            other, _ = await self._caller.call(path, body | fields, read_completion)
            return other.output[: find_stop(other.output, decoding.stop, decoding.reasoning_tags)]

        output = reply.output
        # A suite that sets the field in `extra` gets what it asks for.
        we_kept_tokens = "special_tokens" in self._dialect and "skip_special_tokens" not in decoding.extra
        if we_kept_tokens and not _has_call_in_text(reply, request):
            output = await self._special_tokens.without(output, decoding.reasoning_tags, ask_again)
        meta = {UNPARSED_CALLS: 1} if _has_unparsed_call(reply, request) else {}
        return replace(reply, output=output, seconds=seconds, meta=meta)


def _without_fields(request: Request, names: set[str]) -> Request:
    """The request, without these fields in any of its messages."""
    if not names or isinstance(request.prompt, str):
        return request
    messages = []
    for message in request.prompt:
        messages.append({name: value for name, value in message.items() if name not in names})
    return replace(request, prompt=messages)


def _after(prefill: str, output: str) -> str:
    """What follows the prefill in the output. A server may have trimmed the space around the prefill."""
    if output.startswith(prefill):
        return output.removeprefix(prefill)
    return output.lstrip().removeprefix(prefill.strip())


def _has_unparsed_call(reply: Reply, request: Request) -> bool:
    """Whether the text holds a call that a parser should have found. A malformed one is the model's fault."""
    if not request.tools or reply.tool_calls:
        return False
    try:
        return bool(read_calls(reply.tagged(request.decoding), request.tools)[1])
    except Malformed:
        return False


def _has_call_in_text(reply: Reply, request: Request) -> bool:
    if not request.tools or reply.tool_calls:
        return False
    reply = reply.tagged(request.decoding)
    return has_call(reply, request.tools) or looks_like_a_call(reply.text, request.tools)
