"""Writes the body of a request, in a way that the server takes.

A request states every setting, even at its neutral value, so that no default of the server's applies. But
servers name some settings differently, and strict ones reject a field that they do not know. So each setting
has a list of *spellings*. The budget, for example, is `max_tokens` or else `max_completion_tokens`.

A server's *dialect* says which settings it is sent, and in which spelling. `negotiate` finds it by trial,
and `body_of` writes a request in it.
"""

import json
from collections.abc import Awaitable, Callable, Mapping
from copy import deepcopy
from typing import Any, NamedTuple

from pytest_modeleval.errors import RunStopped
from pytest_modeleval.models.endpoint.connection import Rejected
from pytest_modeleval.records import Decoding, Message, Request

REQUESTS_VERSION = 2
"""Raise it with any change in what is sent, or in how a response is read, that can alter a reply.

It is part of an endpoint's identity, so cached replies are made again, and an older baseline is pointed out.
"""

Fields = dict[str, Any]
"""Part of a request's body."""
Dialect = Mapping[str, int]
"""The settings that are sent, each with the position of its spelling in `spellings`."""

USUAL = 0
"""The position of a setting's commonest spelling."""
MAX_COMPLETION_TOKENS = 1
"""The position of the budget's other spelling."""
REASONING_EFFORT = 1
"""The position of the other spelling of `thinking`."""

IN_GENERATION_CONFIG = ("top_k", "min_p", "repetition_penalty")
"""The settings that `transformers serve` takes only inside the field `generation_config`."""
THINKING_VARIABLES = ("enable_thinking", "thinking")
"""The variables by which chat templates switch reasoning."""

RESERVED_FIELDS = {
    **dict.fromkeys(["max_tokens", "max_completion_tokens", "max_new_tokens", "n_predict"], "max_new_tokens"),
    **{name: name for name in ("temperature", "top_p", "top_k", "min_p", "seed", "stop")},
    "random_seed": "seed",
    **dict.fromkeys(["model", "messages", "prompt", "tools", "stream", "n", "best_of", "echo"]),
    **dict.fromkeys(["generation_config", "truncate_prompt_tokens"]),
}
"""The fields that `extra` may not hold, each with the setting to use instead, if there is one."""


class Prefill(NamedTuple):
    """A way to ask that the last message be continued."""

    in_body: Fields
    in_message: Fields


PREFILLS = (
    # vLLM and SGLang
    Prefill({"continue_final_message": True, "add_generation_prompt": False}, {}),
    # llama.cpp, Ollama and OpenRouter continue it unasked.
    Prefill({}, {}),
    # Mistral and DeepSeek
    Prefill({}, {"prefix": True}),
    # Kimi
    Prefill({}, {"partial": True}),
)


class Unsupported(RunStopped):
    """The server cannot do what a suite asks. The message gives the way out."""


def problem_with_extra(decoding: Decoding) -> str | None:
    """Why the decoding's `extra` cannot be sent to any server, if it cannot."""
    variables = decoding.extra.get("chat_template_kwargs", {})
    if not isinstance(variables, dict):
        return "the decoding's extra.chat_template_kwargs must be a table."
    for name in decoding.extra:
        if name in RESERVED_FIELDS:
            return _would_override(name, RESERVED_FIELDS[name])
    if decoding.thinking is not None:
        for name in THINKING_VARIABLES:
            if name in variables:
                return _would_override(f"chat_template_kwargs.{name}", "thinking")
    return None


def _would_override(field: str, setting: str | None) -> str:
    advice = f"Set the decoding's {setting} instead." if setting else "Remove it."
    return f"the decoding's extra.{field} would override what the run controls. {advice}"


def spellings(request: Request) -> dict[str, list[Fields]]:
    """Each setting's spellings, in the order to try them."""
    decoding = request.decoding
    samples = bool(decoding.temperature)
    by_setting: dict[str, list[Fields]] = {
        "temperature": [{"temperature": decoding.temperature}],
        "top_p": [{"top_p": decoding.top_p if samples else 1.0}],
        "seed": [{"seed": request.seed}],
        "frequency_penalty": [{"frequency_penalty": 0.0}],
        "presence_penalty": [{"presence_penalty": 0.0}],
    }
    generation_config: Fields = {"do_sample": samples, "num_beams": 1, "no_repeat_ngram_size": 0}
    if samples:
        # To turn top_k off, some servers want 0 and others -1.
        by_setting["top_k"] = [{"top_k": decoding.top_k}, {"top_k": decoding.top_k or -1}]
        by_setting["min_p"] = [{"min_p": decoding.min_p}]
        generation_config |= {"top_k": decoding.top_k, "min_p": decoding.min_p}
    generation_config["repetition_penalty"] = 1.0

    # `repeat_penalty` is llama.cpp's name. A lenient server ignores the name that it does not know.
    by_setting["repetition_penalty"] = [
        {"repetition_penalty": 1.0, "repeat_penalty": 1.0},
        {"repetition_penalty": 1.0},
        {"repeat_penalty": 1.0},
    ]
    by_setting["generation_config"] = [{"generation_config": json.dumps(generation_config)}]
    by_setting["max_new_tokens"] = [
        {"max_tokens": decoding.max_new_tokens},
        {"max_completion_tokens": decoding.max_new_tokens},
    ]
    by_setting["thinking"] = [
        {"chat_template_kwargs": dict.fromkeys(THINKING_VARIABLES, decoding.thinking)},
        {"reasoning_effort": "medium" if decoding.thinking else "none"},
    ]
    # vLLM and SGLang would drop special tokens, and with them some models' tags for reasoning and calls.
    by_setting["special_tokens"] = [
        {"skip_special_tokens": False, "spaces_between_special_tokens": False},
        {"skip_special_tokens": False},
    ]
    by_setting["prefill"] = [{} if prefill_of(request) is None else way.in_body for way in PREFILLS]
    # `body_of` adds these fields itself, after all the others.
    by_setting["extra"] = [{}]
    return by_setting


def _sampling_settings(request: Request) -> list[str]:
    """The settings that are stated whatever their value, and are recorded as unsent if they cannot be."""
    others = ("generation_config", "max_new_tokens", "thinking", "special_tokens", "prefill", "extra")
    return [name for name in spellings(request) if name not in others]


def _required_settings(decoding: Decoding) -> list[str]:
    """The settings that are not at their neutral value, so that leaving one out would change replies."""
    required = []
    if decoding.extra:
        required.append("extra")
    if decoding.temperature != 1:
        required.append("temperature")
    if decoding.temperature:
        if decoding.top_p < 1:
            required.append("top_p")
        if decoding.top_k:
            required.append("top_k")
        if decoding.min_p:
            required.append("min_p")
    return required


def unsent_settings(request: Request, dialect: Dialect) -> list[str]:
    """The settings that this dialect leaves to the server's defaults."""
    sent = {*dialect, *request.decoding.extra}
    if "generation_config" in dialect:
        sent.update(IN_GENERATION_CONFIG)
    return [name for name in _sampling_settings(request) if name not in sent]


async def negotiate(request: Request, send: Callable[[Dialect], Awaitable[object]]) -> Dialect:
    """The fullest dialect in which `send` is not rejected. `thinking` and `prefill` are left to probes.

    Servers word their rejections in too many ways to tell from one which field was meant. So unless all
    settings are taken at once, they are added one by one. Raises `Unsupported` if a required setting is
    rejected, and `Rejected` if even the barest request is.
    """
    trials = _Trials(send)
    everything = dict.fromkeys(
        [*_sampling_settings(request), "max_new_tokens", "special_tokens", "extra"], USUAL
    )
    if await trials.accepts(everything):
        return everything
    # Only a server that is strict enough to name this field would not just ignore `generation_config`.
    if "repeat_penalty" in trials.last_rejection:
        unknown_to_it = (*IN_GENERATION_CONFIG, "special_tokens")
        dialect = {name: USUAL for name in everything if name not in unknown_to_it}
        dialect["generation_config"] = USUAL
        if await trials.accepts(dialect):
            return dialect

    dialect = await _barest_dialect(trials)
    required = _required_settings(request.decoding)
    optional = [name for name in _sampling_settings(request) if name not in required]
    # The required ones go first, so that a server which takes only one of two settings gets the right one.
    for name in [*required, *optional, "special_tokens"]:
        for spelling in range(len(spellings(request)[name])):
            fuller = {**dialect, name: spelling}
            if await trials.accepts(fuller):
                dialect = fuller
                break
        if name in required and name not in dialect:
            advice = "Set temperature = 1.0" if name == "temperature" else "Remove it"
            raise Unsupported(
                f"the server rejects {name} = {getattr(request.decoding, name)}: {trials.last_rejection}. "
                f"{advice} in the suite's [decoding], or for a judge in the metric's judge_decoding."
            )
    return dialect


class _Trials:
    """Tries dialects on the server, and remembers what it last said against one."""

    def __init__(self, send: Callable[[Dialect], Awaitable[object]]) -> None:
        self._send = send
        self.last_rejection = ""

    async def accepts(self, dialect: Dialect) -> bool:
        try:
            await self._send(dialect)
        except Rejected as error:
            self.last_rejection = str(error)
            return False
        return True


async def _barest_dialect(trials: _Trials) -> dict[str, int]:
    """One with nothing but the budget."""
    dialect = {"max_new_tokens": USUAL}
    if await trials.accepts(dialect):
        return dialect
    # A server that does not ask for the other name would ignore it, and so the budget.
    if "max_completion_tokens" in trials.last_rejection:
        dialect = {"max_new_tokens": MAX_COMPLETION_TOKENS}
        if await trials.accepts(dialect):
            return dialect
    raise Rejected(trials.last_rejection)


def path_of(request: Request) -> str:
    return "/completions" if isinstance(request.prompt, str) else "/chat/completions"


def prefill_of(request: Request) -> str | None:
    """The start of the reply, if the prompt ends with a message of the assistant's."""
    if isinstance(request.prompt, str) or request.prompt[-1]["role"] != "assistant":
        return None
    return str(request.prompt[-1]["content"])


def body_of(request: Request, model_name: str, dialect: Dialect) -> Fields:
    """The request's JSON, without its stop strings."""
    body: Fields = {"model": model_name, "stream": False}
    by_setting = spellings(request)
    for name, spelling in dialect.items():
        body |= by_setting[name][spelling]
    if "extra" in dialect:
        for name, value in request.decoding.extra.items():
            # The user's `chat_template_kwargs` join ours, and do not replace them.
            if isinstance(body.get(name), dict):
                body[name] = body[name] | value
            else:
                body[name] = value
    if isinstance(request.prompt, str):
        body["prompt"] = request.prompt
    else:
        body["messages"] = [_with_arguments_as_text(message) for message in request.prompt]
        if "prefill" in dialect and prefill_of(request) is not None:
            body["messages"][-1] |= PREFILLS[dialect["prefill"]].in_message
    if request.tools:
        body["tools"] = request.tools
        _fill_in_reasoning(body["messages"])
    return body


def _fill_in_reasoning(messages: list[Message]) -> None:
    """DeepSeek wants `reasoning_content` in all of the assistant's messages, even in those we wrote."""
    if any("reasoning_content" in message for message in messages):
        for message in messages:
            if message["role"] == "assistant":
                message.setdefault("reasoning_content", "")


def _with_arguments_as_text(message: Message) -> Message:
    """A copy with its tool calls' arguments as JSON text, as servers want. Templates take an object."""
    if not message.get("tool_calls"):
        return dict(message)
    message = deepcopy(message)
    for call in message["tool_calls"]:
        function = call["function"]
        if isinstance(function["arguments"], dict):
            function["arguments"] = json.dumps(function["arguments"], ensure_ascii=False)
    return message
