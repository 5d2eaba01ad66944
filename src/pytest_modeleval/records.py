"""The records that travel between the packages.

A suite's row becomes an `Item`. A model gets a `Request` for it, with the suite's `Decoding`, and gives back
a `Reply`. A scorer turns that into a `Score`. A `Key` names each reply, and an `Identity` the model that gave
it.
"""

import hashlib
import json
import re
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, JsonValue, SerializerFunctionWrapHandler, model_serializer

from pytest_modeleval.errors import nearest
from pytest_modeleval.reasoning import Tags, without_reasoning
from pytest_modeleval.tokens import TokenScores

Message = dict[str, Any]
"""`role` and `content`. An assistant's may add `tool_calls`, a tool's `tool_call_id` and `name`."""

Prompt = str | list[Message]
Answer = str | list[str]
Tag = Annotated[str, Field(pattern=r"\S")]
"""A tag that opens or closes reasoning. It cannot be blank."""

Prices = tuple[float, float]
"""What a million tokens cost: those that a model reads, and those that it writes."""

MAX_REPLY_CHARACTERS = 4_000_000
COST = "cost"
"""The key in `Reply.meta` under which a function or a pipeline states what a reply cost."""
IN_PROMPT = "in_prompt"
"""Marks a transcript's message whose tool calls came with the prompt, and so are not the model's."""
UNREAD_CALLS = "unread_calls"
"""The key in `Reply.meta` for how many steps of a tool loop seemed to hold a call, and gave none to run."""
UNPARSED_CALLS = "unparsed_calls"
"""The key in `Reply.meta` for how many steps had a sound call that a server left in the text."""


def digest(value: Any) -> str:
    """The SHA-256 of a JSON value, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


@lru_cache(maxsize=4096)
def column_name(name: str) -> str:
    """Column names match whatever their case and spacing: `Order ID` is `order_id`."""
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def from_cell(value: Any) -> Any:
    """Parse a list or an object that a spreadsheet's cell holds as JSON. Any other value is unchanged."""
    if isinstance(value, str) and value.lstrip()[:1] in ("[", "{"):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


class Schema(BaseModel):
    """An immutable record that refuses unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class Key(NamedTuple):
    """Names one reply. Trials count from 0."""

    suite: str
    id: str
    trial: int


class Row(dict[str, Any]):
    """A row of data. Its keys are in the form that `column_name` gives, and a lookup may use any spelling."""

    def __missing__(self, name: str) -> Any:
        if column_name(name) in self:
            return self[column_name(name)]
        raise KeyError(f"the row has no column {name!r}. {nearest(name, self)}")


@dataclass(frozen=True, slots=True)
class Item:
    """One held-out question. `item["column"]` reads the row that it came from."""

    suite: str
    id: str
    prompt: Prompt
    answer: Answer | None = None
    """The accepted answer or answers, as text. With `choices`, their letters."""
    category: str | None = None
    cluster: str | None = None
    """Shared by items that are not independent, such as the questions on one passage."""
    system: str | None = None
    choices: list[str] | None = None
    turns: list[str] | None = None
    """Every user message of a conversation; `prompt` is then the first."""
    row: Row = field(default_factory=Row)
    decoding: dict[str, Any] | None = None
    """The settings that differ from its suite's, as they may between the tasks of an lm-eval group."""
    calls: list[dict[str, Any]] | None = None
    """The requests to make in place of the usual one, where another harness dictates them.

    Each holds fields of a `Request`: `continuations`, `window`, and a `prompt` unless it is the item's.
    """
    goal: str | None = None
    """What the suite's simulated user wants. The model under test is never given it."""
    user_opens: bool | None = None
    """True where the simulated user writes the first message too. `prompt` then only repeats the goal."""

    def __getitem__(self, column: str) -> Any:
        return self.row[column]


@dataclass(frozen=True, slots=True)
class Question:
    """What a pipeline may know of an item: never the answer key."""

    id: str
    prompt: Prompt
    category: str | None
    messages: Prompt
    """What the model would get with no pipeline: system prompt, examples, earlier turns and `prompt`."""
    row: Row = field(default_factory=Row)
    """The item's row, without the columns that it is scored by. `question["column"]` reads it."""

    def __getitem__(self, column: str) -> Any:
        try:
            return self.row[column]
        except KeyError as missing:
            raise KeyError(f"{missing.args[0]} A pipeline gets no column that scores the item.") from None


class Decoding(Schema):
    """Every setting that steers generation. None comes from a checkpoint or a server."""

    max_new_tokens: int = Field(default=256, ge=1, strict=True)
    temperature: float = Field(default=0.0, ge=0, strict=True)
    top_p: float = Field(default=1.0, gt=0, le=1, strict=True)
    top_k: int = Field(default=0, ge=0, strict=True)
    min_p: float = Field(default=0.0, ge=0, le=1, strict=True)
    seed: int = Field(default=0, strict=True)
    stop: tuple[Annotated[str, Field(min_length=1)], ...] = ()
    thinking: bool | None = None
    """None leaves the choice to the chat template."""
    reasoning_tags: tuple[Tag, Tag] | None = None
    """What opens and closes reasoning, where it cannot be learnt from the chat template."""
    extra: dict[str, JsonValue] = {}
    """Further fields of an endpoint's request, or variables of a checkpoint's chat template."""


@dataclass(frozen=True, slots=True)
class Request:
    """One call of a model. Text is completed as it stands; messages go through the chat template."""

    prompt: Prompt
    decoding: Decoding
    seed: int = 0
    """This call's own 31-bit seed, made from the decoding's seed, the item and the trial."""
    tools: tuple[dict[str, Any], ...] = ()
    """Function schemas, in the OpenAI format."""
    continuations: tuple[str, ...] = ()
    """Texts to score instead of generating. A space joins them to a plain prompt that ends without one.

    After an empty prompt, each is a document of any length, and is scored in windows.
    """
    per_token: bool = False
    """Give `Reply.tokens` too."""
    top: int = 0
    """How many of the likeliest tokens to give at each position."""
    at_ids: tuple[str | None, ...] = ()
    """For each continuation, another model's `top_ids`, whose log-probabilities are wanted."""
    window: int | None = None
    """The most tokens of a document that are scored at once."""
    timed: bool = False
    """Its time is measured, so no cached reply will do."""
    verbatim: bool = False
    """Join continuations as lm-eval does: add no space, and score the prompt's trailing whitespace too."""
    conversation: str | None = None
    """For a model that keeps conversations, the id of the one that this call belongs to."""
    in_series: bool = False
    """Its caller may go on to send a prompt that begins alike, such as a conversation's next turn."""


@dataclass(frozen=True, slots=True)
class Reply:
    """What the system under test gave back."""

    output: str = ""
    """All of it, reasoning included, without the stop string."""
    finish_reason: Literal["stop", "length"] = "stop"
    prompt_tokens: int | None = None
    output_tokens: int | None = None
    # Kept out of repr(), which pytest quotes in the explanations that a run stores.
    seconds: float | None = field(default=None, repr=False)
    error: str | None = None
    logprobs: dict[str, float] | None = None
    """The summed log-probability of each requested continuation."""
    tokens: dict[str, TokenScores] | None = field(default=None, repr=False)
    """Each continuation, token by token."""
    calls: list[Any] | None = field(default=None, repr=False)
    """For each of `Item.calls`, its output, or each continuation's log-probability and greediness."""
    token_ends: list[int] | None = field(default=None, repr=False)
    """`output[: token_ends[n - 1]]` is the output had `max_new_tokens` been n."""
    tool_calls: list[dict[str, Any]] | None = None
    """Calls that came apart from the text and were not run, in the OpenAI format.

    Those of earlier turns, and those that were run, are in `transcript`.
    """
    turn_outputs: list[str] | None = None
    """In a conversation, the output of each turn."""
    transcript: list[Message] | None = None
    """Every message of a conversation, a tool loop or an agent's own steps, from the prompt on."""
    messages: list[Message] | None = field(default=None, repr=False)
    """The steps that an agent took for one call. They are moved to `transcript`, where scorers find them."""
    state: Any = None
    """The final state of the item's toy world."""
    meta: dict[str, Any] = field(default_factory=dict)
    """Whatever else a function or a pipeline reports."""
    reasoning_tags: list[str] | None = field(default=None, repr=False)
    """The opening and closing tags that the suite sets, if any."""
    template_tags: list[str] | None = field(default=None, repr=False)
    """The reasoning markup that was learnt from the chat template, if it is not a known one."""
    call_format: dict[str, str] | None = field(default=None, repr=False)
    """How the chat template writes tool calls, if not as JSON of a known form."""
    finish_without_stop: Literal["stop", "length"] | None = field(default=None, repr=False)
    """The `finish_reason` before stop strings were applied, where we applied them to a whole reply."""
    reasoning_fields: dict[str, Any] | None = field(default=None, repr=False)
    """Where tools were offered, the fields with which this message gives the model its reasoning back."""
    prices: list[float] | None = field(default=None, repr=False)
    """The `Prices` of the model that gave it, if the run was told them."""

    @property
    def tags(self) -> tuple[Tags, Tags]:
        """The markups that the functions in `reasoning` need for this reply, beyond the known ones."""
        return self.reasoning_tags, self.template_tags

    @property
    def text(self) -> str:
        """The answer, without reasoning."""
        return without_reasoning(self.output, *self.tags)

    def tagged(self, decoding: Decoding) -> "Reply":
        """The reply, to be read with a suite's reasoning tags. The same object if it has them."""
        tags = list(decoding.reasoning_tags) if decoding.reasoning_tags else None
        return self if tags == self.reasoning_tags else replace(self, reasoning_tags=tags)

    def priced(self, prices: Prices | None) -> "Reply":
        """The reply, at these prices. With None it keeps any that it has."""
        return self if prices is None else replace(self, prices=list(prices))

    def saying(self, output: str) -> "Reply":
        """A reply with only this output, which is read with the same reasoning tags."""
        return Reply(output, reasoning_tags=self.reasoning_tags, template_tags=self.template_tags)

    @property
    def turns(self) -> list["Reply"]:
        """The reply to each user message of a conversation, with the tool calls of that turn."""
        if not self.turn_outputs:
            return [self]
        turns = [self.saying(output) for output in self.turn_outputs]
        turns[-1] = replace(turns[-1], tool_calls=self.tool_calls)
        for number, messages in enumerate(_split_into_turns(self.transcript or [], turns)):
            *steps, answer = messages
            tool_calls = answer.get("tool_calls") or turns[number].tool_calls
            turns[number] = replace(turns[number], transcript=steps or None, tool_calls=tool_calls)
        return turns

    @property
    def all_tool_calls(self) -> list[dict[str, Any]]:
        """The `name` and `arguments` of each call that the model made, in any turn."""
        calls: list[dict[str, Any]] = []
        for message in self.transcript or ():
            if message.get("role") == "assistant" and not message.get(IN_PROMPT):
                calls += message.get("tool_calls") or ()
        calls += self.tool_calls or ()
        return [call.get("function", call) for call in calls]

    @property
    def stated_cost(self) -> float | None:
        """`meta["cost"]`, where a function or a pipeline has put a number there that is not negative."""
        cost = self.meta.get(COST)
        if isinstance(cost, int | float) and not isinstance(cost, bool) and cost >= 0:
            return cost
        return None

    @property
    def cut_off(self) -> bool:
        """Whether it ran out of tokens."""
        return self.finish_reason == "length"


def _split_into_turns(transcript: list[Message], turns: list[Reply]) -> list[list[Message]]:
    """The messages of each turn, which end with its answer. Nothing if the transcript has too few turns.

    The transcript is cut from its end, since few-shot examples may come before the first turn. The first
    turn's messages include those.
    """
    if not transcript:
        return []
    later_turns: list[list[Message]] = []
    end = len(transcript)
    # In a recorded conversation, the user may have the last word.
    while end > 1 and transcript[end - 1].get("role") == "user":
        end -= 1
    for previous_turn in reversed(turns[:-1]):
        user_messages = [index for index in range(1, end) if transcript[index].get("role") == "user"]
        if not user_messages:
            return []
        # A user message may also lie inside a turn, to tell the model of a tool call that cannot be read.
        # So the turn starts at the last one that follows the previous turn's answer, if there is such a one.
        answer = previous_turn.text
        after_answer = [index for index in user_messages if transcript[index - 1].get("content") == answer]
        start = after_answer[-1] if after_answer else user_messages[-1]
        later_turns.insert(0, transcript[start:end])
        end = start
    return [transcript[:end], *later_turns]


SCORE_ERRORS: ContextVar[list[str]] = ContextVar("score_errors")
"""Collects the errors of the scores that are made while a Python test runs.

A test that reads only `score.value` would otherwise turn an error into a wrong answer.
"""

WON, TIED, LOST = 1, 0, -1
"""The values of a pairwise score: how a reply did against the baseline's."""
ORDER_CHANGED = "order_changed"
"""A pairwise score's count of 1 if its judge's verdict turned on which reply came first, and else of 0."""


@dataclass(frozen=True, slots=True)
class Score:
    """A scorer's finding. The value is true when the thing it names happened, None if it does not apply."""

    value: bool | float | None
    extracted: str | None = None
    """What the scorer took from the reply, such as its answer."""
    why: str | None = None
    out_of: float | None = None
    """Makes the metric a ratio: the sum of the values over the sum of these."""
    error: str | None = None
    """Why the reply could not be scored. That is never taken for a wrong answer."""
    counts: dict[str, float] | None = None
    """Named counts, of whose sums the metric is a function. `value` then says only how this reply did."""
    unread: bool = False
    """The scorer found no answer to read in the reply, so the value is the bad one for that reason."""
    labelled: bool = False
    """The value is a rater's label, which replaces the judge's verdict."""
    verdict: int | None = None
    """Where `labelled`, the judge's verdict, so that the judge can still be checked against the raters."""
    overturns: float | None = None
    """The verdict that the same judge gave this reply when its run was stored, if that was another."""

    def unlabelled(self) -> "Score":
        """The score as its scorer gave it."""
        if not self.labelled:
            return self
        if self.verdict is None:
            return Score(None, error="the judge gave no verdict")
        return Score(self.verdict, counts=self.counts)

    def __post_init__(self) -> None:
        if self.error:
            SCORE_ERRORS.get([]).append(self.error)

    def __bool__(self) -> bool:
        if self.error:
            raise ValueError(f"a score with an error is neither true nor false: {self.error}")
        return bool(self.value)


class Tokenizer(Schema):
    """What a run keeps of a checkpoint's tokenizer, to tell whether another run used the same."""

    hash: str
    """A digest of the tokenizer and template files. Merely saving them changes it, so it is not compared."""
    probe: str
    """A digest of the vocabulary and of the token ids of a few fixed prompts."""
    end_ids: tuple[int, ...]
    chat_template: str | None


class Server(Schema):
    """The program that was started to run a model's weights."""

    program: str
    version: str
    flags: tuple[str, ...] = ()
    """The user's, without secrets."""


class LogprobMethod(Schema):
    """How a server was asked for log-probabilities."""

    route: str
    """Whose form of request was used: `vLLM`, `SGLang`, `llama.cpp`, or OpenAI's `echo`."""
    tokenizer: str | None = None
    """The `Tokenizer.probe` of the tokenizer whose ids it was sent. None if it was sent text."""
    tokens: Literal["own", "likeliest", "any"] = "own"
    """Which tokens it scores at each position: the text's own, its likeliest too, or any that we name."""


class Identity(Schema):
    """Which model replied, and how it was run. None means unknown."""

    name: str
    """As the user would type it; paths are relative."""
    backend: str
    """`transformers`, `served`, `endpoint`, `function`, `replay`, or the harness of an imported run."""
    hash: str | None = None
    commit: str | None = None
    base: str | None = None
    device: str | None = None
    dtype: str | None = None
    revision: str | None = None
    quantization: str | None = None
    engine: str | None = None
    unsent: tuple[str, ...] = ()
    """The fields that its server would not take, and that are left out of requests."""
    logprobs: LogprobMethod | None = None
    """Only for a server that was asked for any."""
    tokenizer: Tokenizer | None = None
    server: Server | None = None

    @model_serializer(mode="wrap")
    def _without_unused_fields(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Digests are made of this, so a field that was added later is left out where it is not used."""
        fields: dict[str, Any] = serialize(self)
        for name in ("server", "logprobs"):
            if fields.get(name) is None:
                fields.pop(name, None)
        return fields
