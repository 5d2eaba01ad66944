"""What the host is asked to do for one trial of one item."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from pytest_modeleval.host.simulated_user import SimulatedUser
from pytest_modeleval.models.agent_messages import opening_messages
from pytest_modeleval.models.opened_reasoning import with_opening_tag
from pytest_modeleval.records import Key, Prompt, Reply, Request, Row

Ask = Callable[[Request], Reply]
"""Calls a model, and waits for its reply."""


@dataclass(frozen=True, slots=True)
class Job:
    """The prompts and the user's code for one trial. It never holds the answer key."""

    key: Key
    request: Request
    """The first call: system prompt, examples and the item's prompt."""
    prompt: Prompt
    """The item's prompt alone."""
    category: str | None = None
    later_turns: tuple[str, ...] = ()
    """The user's messages after the first, in a conversation."""
    user: SimulatedUser | None = None
    """It writes the user's later messages. If it writes the first too, the prompt only stands in for that."""
    pipeline: str | None = None
    """`module:name` of the user's function that stands between the item and the model."""
    row: Row = field(default_factory=Row)
    """The columns that the pipeline may read."""
    system_texts: tuple[str, ...] = ()
    """The system prompts for the pipeline's calls. In a plain prompt, they cannot be told from the rest."""
    tools: tuple[str, ...] = ()
    """`module:name` of each function, or of one world class."""
    world: Any = None
    """The state that the item's toy world starts in."""
    max_steps: int = 8
    """The most calls of the model in one tool loop."""
    folder: str = "."
    """The suite's folder, where modules are looked for before the working directory."""
    opens_reasoning: bool = False
    """The model's chat template puts the tag that opens reasoning in the prompt. See `opened_reasoning`."""

    @property
    def is_single_call(self) -> bool:
        return not (self.later_turns or self.user or self.pipeline or self.tools)

    @property
    def runs_users_code(self) -> bool:
        return bool(self.pipeline or self.tools)

    def restore_opening_tag(self, reply: Reply) -> Reply:
        """The model's reply to one of this job's calls, with the tag if it was cut off inside reasoning."""
        if not self.opens_reasoning:
            return reply
        return with_opening_tag(reply, has_stop_strings=bool(self.request.decoding.stop))

    def with_transcript(self, reply: Reply) -> Reply:
        """The reply to a job of one call, with any steps that an agent took for it moved to a transcript."""
        if not reply.messages:
            return reply
        answer = {"role": "assistant", "content": reply.text}
        transcript = [*opening_messages(self.request.prompt), *reply.messages, answer]
        return replace(reply, messages=None, transcript=transcript)

    def asking(self, text: str) -> Prompt:
        """`text` as a prompt of its own, after this job's system prompt."""
        if isinstance(self.request.prompt, str):
            return "\n\n".join([*self.system_texts, text])
        system = [message for message in self.request.prompt[:1] if message["role"] == "system"]
        return [*system, {"role": "user", "content": text}]


@dataclass(frozen=True, slots=True)
class Trace:
    """A job's reply, with the model's reply to each call that went into it."""

    job: Job
    reply: Reply
    calls: list[Reply]
