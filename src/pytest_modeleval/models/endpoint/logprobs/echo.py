"""Asks `/completions` to echo prompts, with the log-probability of each of their tokens."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from pydantic import BaseModel, Field, FiniteFloat

from pytest_modeleval.errors import ModelError
from pytest_modeleval.models.endpoint.responses import Usage, parse

PATH = "/completions"
BATCH_NOISE = 0.3
"""The nats by which a server's batches may move one log-probability."""


class Logprobs(BaseModel):
    tokens: list[str] = []
    token_logprobs: list[FiniteFloat | None] = []
    top_logprobs: list[dict[str, float] | None] = []


class Choice(BaseModel):
    index: int = 0
    logprobs: Logprobs | None = None
    prompt_logprobs: list[Any] | None = None
    """vLLM's own field. Most of it is about the context, so it is not parsed here."""


class Completions(BaseModel):
    choices: list[Choice] = Field(min_length=1)
    usage: Usage | None = None


class Token(NamedTuple):
    text: str
    logprob: float | None
    top: dict[str, float] | None
    """The likeliest tokens at its position, with their log-probabilities."""

    @property
    def is_likeliest(self) -> bool:
        """A tie does not count, or a model that finds all tokens alike would always be right."""
        # Servers lose the space of a token in one place, and keep it in another.
        others = [logprob for text, logprob in (self.top or {}).items() if text.strip() != self.text.strip()]
        if not self.top or self.logprob is None:
            return False
        return self.logprob >= max(self.top.values()) and all(other < self.logprob for other in others)


def completion_body(model_name: str, prompts: Sequence[Any]) -> dict[str, Any]:
    """Asks for as little text as possible after each prompt, which is a text or token ids."""
    return {
        "model": model_name,
        "prompt": prompts[0] if len(prompts) == 1 else prompts,
        # To some servers, a budget of 0 means no limit.
        "max_tokens": 1,
        "temperature": 0,
    }


def echo_body(model_name: str, prompts: Sequence[Any]) -> dict[str, Any]:
    return completion_body(model_name, prompts) | {"echo": True, "logprobs": 1}


def read_choices(count: int, data: Any) -> tuple[list[Choice], Usage]:
    """The choice of each of `count` prompts, in their order."""
    response = parse(Completions, data)
    choices = sorted(response.choices, key=lambda choice: choice.index)
    if [choice.index for choice in choices] != list(range(count)):
        raise ModelError(f"it did not answer each of {count} prompts once")
    return choices, response.usage or Usage()


def read_echoes(count: int, data: Any) -> list[list[Token]]:
    """The tokens of each of `count` prompts, without the one that the server generates after them."""
    choices, usage = read_choices(count, data)
    generated = count if usage.completion_tokens is None else usage.completion_tokens
    if generated % count:
        raise ModelError("it does not say which of the prompts it wrote a token after")

    echoes = []
    for choice in choices:
        logprobs = choice.logprobs or Logprobs()
        tokens = list(map(Token, logprobs.tokens, logprobs.token_logprobs, logprobs.top_logprobs))
        echoes.append(tokens[: max(0, len(tokens) - generated // count)])
    # Each prompt's start token may be counted and not echoed.
    fewer_than_counted = (usage.prompt_tokens or 0) - sum(map(len, echoes)) > count
    if fewer_than_counted or not all(echoes):
        raise ModelError("it did not echo all of the prompt's tokens")
    return echoes
