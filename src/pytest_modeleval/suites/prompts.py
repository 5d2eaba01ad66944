"""Puts together what the model is sent for an item: the whole prompt, and each trial's seed."""

from collections.abc import Sequence

from pytest_modeleval.records import Decoding, Item, Message, Prompt, digest
from pytest_modeleval.suites.schema import Example


def full_prompt(
    item: Item, examples: Sequence[Example], chat: bool, system_prompt: str | None = None
) -> Prompt:
    """The run's system prompt, then the suite's, then the examples, then the item's own prompt.

    It is a list of messages for `chat`, and otherwise one text.
    """
    system_texts = system_prompts(item, system_prompt)
    if chat:
        return _chat_prompt(system_texts, examples, item.prompt)
    shots = [_prompt_with_answer(str(example.prompt), example.answer) for example in examples]
    return "\n\n".join([*system_texts, *shots, str(item.prompt)])


def system_prompts(item: Item, runs_system_prompt: str | None) -> list[str]:
    """The run's system prompt and then the suite's, where there are such."""
    return [text for text in (runs_system_prompt, item.system) if text]


def trial_seed(decoding: Decoding, item: Item, trial: int) -> int:
    """A trial's seed: 31 bits, which every server takes, and the same in any order, batch or worker."""
    first_32_bits = int(digest([decoding.seed, item.id, trial])[:8], 16)
    return first_32_bits >> 1


def _chat_prompt(system_texts: list[str], examples: Sequence[Example], prompt: Prompt) -> list[Message]:
    """The system texts, and a system message that opens the prompt, become one first message."""
    question = _as_message_list(prompt)
    if question[0]["role"] == "system":
        system_texts = [*system_texts, question[0]["content"]]
        question = question[1:]

    messages: list[Message] = []
    if system_texts:
        messages.append({"role": "system", "content": "\n\n".join(system_texts)})
    for example in examples:
        messages += [message for message in _as_message_list(example.prompt) if message["role"] != "system"]
        messages.append({"role": "assistant", "content": example.answer})
    return messages + question


def _as_message_list(prompt: Prompt) -> list[Message]:
    if isinstance(prompt, str):
        return [{"role": "user", "content": prompt}]
    return prompt


def _prompt_with_answer(prompt: str, answer: str) -> str:
    """The two joined by a space, unless there is whitespace between them already."""
    if prompt[-1:].isspace() or answer[:1].isspace():
        return prompt + answer
    return f"{prompt} {answer}"
