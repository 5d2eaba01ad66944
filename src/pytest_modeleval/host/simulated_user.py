"""A second model that plays the user, for a suite with a `[user]` table.

It is sent its instructions, and then the conversation with the roles swapped: what it wrote is the
assistant's, and what the model under test answered is the user's. It sees answers only, and no reasoning
or tool call. It ends the conversation by writing `ENDING`.

An answer cannot take the user's part:

- Only what the user's model writes is read as a message or as the ending.
- Anything in an answer that looks like a special token is broken up, so that it cannot start a chat turn.
- If an answer mentions the ending, a user that merely repeats it would end the conversation. The ending is
  then given a code, which is a hash of all the answers, and so cannot be in any of them.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pytest_modeleval.errors import ModelError, RunStopped, brief
from pytest_modeleval.records import Decoding, Message, Reply, Request, digest
from pytest_modeleval.scorers.judges.asking import without_special_tokens
from pytest_modeleval.suites.user import USER_PROMPT

ENDING = "END_OF_CONVERSATION"
NO_ANSWER = "(The assistant said nothing.)"
"""Stands for an empty answer, which some servers refuse."""


@dataclass(frozen=True, slots=True)
class SimulatedUser:
    goal: str
    opens: bool
    """It writes the first message too."""
    max_turns: int
    decoding: Decoding

    def request(self, conversation: Sequence[Message], seed: int) -> tuple[Request, str]:
        """The call for its next message, and the word with which it is told to end the conversation.

        `seed` is the trial's, so that each run's user starts alike, and each trial's may differ.
        """
        answers = [message["content"] for message in conversation if message["role"] == "assistant"]
        ending = ENDING
        if any(_letters(ENDING) in _letters(answer) for answer in answers):
            ending += f"_{digest(answers)[:10]}"

        prompt: list[Message] = [
            {"role": "user", "content": USER_PROMPT.format(goal=self.goal, ending=ending)}
        ]
        for message in conversation:
            if message["role"] == "user":
                _add(prompt, "assistant", message["content"])
            elif message["role"] == "assistant":
                _add(prompt, "user", without_special_tokens(message["content"].strip()) or NO_ANSWER)
        # Eight hexadecimal digits are 32 bits, and a seed has 31.
        own_seed = int(digest([seed, self.decoding.seed, len(conversation)])[:8], 16) >> 1
        return Request(prompt, self.decoding, own_seed), ending

    def next_message(
        self, conversation: Sequence[Message], seed: int, ask: Callable[[Request], Reply]
    ) -> str | None:
        """None if it ends the conversation. Its failure raises `ModelError`, and is never the agent's."""
        request, ending = self.request(conversation, seed)
        try:
            reply = ask(request)
        except RunStopped as error:
            raise RunStopped(f"the simulated user stopped: {error}") from None
        if reply.error is not None:
            raise ModelError(f"the simulated user gave no message: {reply.error}")
        if reply.cut_off:
            raise ModelError(
                f"the simulated user was cut off after {self.decoding.max_new_tokens} tokens, at "
                f"{brief(reply.output[-60:])}. Raise user.decoding.max_new_tokens, or use another model"
            )
        message = reply.text.strip()
        if not message:
            raise ModelError("the simulated user wrote an empty message")
        # Markdown may put a backslash before each underscore.
        if ending.casefold() not in message.replace("\\", "").casefold():
            return message
        if not conversation:
            raise ModelError(f"the simulated user ended the conversation before it began: {brief(message)}")
        return None


def _letters(text: str) -> str:
    return re.sub(r"[\W_]", "", text).casefold()


def _add(prompt: list[Message], role: str, text: str) -> None:
    """Many chat templates want the roles to alternate, so two messages of one speaker are joined."""
    if prompt[-1]["role"] == role:
        prompt[-1]["content"] += f"\n\n{text}"
    else:
        prompt.append({"role": role, "content": text})
