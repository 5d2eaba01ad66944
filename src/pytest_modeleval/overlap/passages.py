"""Decides what to look for: each item's text, with what every prompt shares set apart.

Prompts are often made from a template:

    Show your working. Question: Which river runs through Lisbon? Answer:
    Show your working. Question: How many legs have three spiders? Answer:

Training text that has only the instruction is no match. Text that has the question without the instruction is
one. The suite's template may be unknown, or written into its data, so it is inferred: it is the words with
which all prompts open or close, and any three words in a row that they all have. An item's other words are
*its own*.

An item gives a passage for each of its messages, and for a multiple-choice question, one more without the
options.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from pytest_modeleval.overlap.words import Hashes, Words, split
from pytest_modeleval.records import Item

GRAM = 13
"""So many words in a row are taken for copying, and not for chance."""

_TEMPLATE_RUN = 3
"""So many words in a row are part of the template, if every prompt has them."""
_FEWEST_WITHOUT_TEMPLATE = 3
"""Fewer words than this are looked for only together with their template."""
_FEWEST_IN_SIDE_MESSAGE = 6
"""A shorter message beside the main one ("Are you sure?") says nothing about its item."""

_Mask = NDArray[np.bool_]
_Prompt = Sequence[Words]
"""The words of each of an item's messages."""


@dataclass(frozen=True)
class Passage:
    """A text to look for: one message of an item, or that message without its options."""

    item: int
    """The item's position in the suite."""
    text: str
    words: Words
    is_own: _Mask
    """For each word, whether it is the item's own and not the template's. At least one is."""
    common_words: frozenset[int]
    """The hashes of the words that every prompt has somewhere."""

    @property
    def own_word_count(self) -> int:
        return int(self.is_own.sum())

    @property
    def core(self) -> slice:
        """The words from the first of the item's own to the last."""
        own_positions = np.flatnonzero(self.is_own)
        return slice(int(own_positions[0]), int(own_positions[-1]) + 1)

    @property
    def sentences(self) -> slice:
        """The core, widened to whole sentences, since the item may only fill a gap in the template's.

        If those have too few words to stand alone, it is the whole passage.
        """
        core = self.core
        boundaries = np.array([0, *np.flatnonzero(self.words.opens_sentence), len(self.words)])
        start = int(boundaries[boundaries <= core.start].max())
        stop = int(boundaries[boundaries >= core.stop].min())
        if stop - start < _FEWEST_WITHOUT_TEMPLATE:
            return slice(0, len(self.words))
        return slice(start, stop)

    @property
    def question(self) -> str:
        """The text of `sentences`, with its closing punctuation."""
        span, word_starts = self.sentences, self.words.starts
        start = word_starts[span.start] if span.start > 0 else 0
        end = word_starts[span.stop] if span.stop < len(word_starts) else len(self.text)
        return self.text[start:end].strip()

    @property
    def own_grams(self) -> Hashes:
        """The distinct hashes of its 13-grams that hold no word of the template."""
        grams = self.words.grams(GRAM)
        # A 13-gram holds none if as many lie before its end as before its start.
        template_words_before = np.concatenate([[0], np.cumsum(~self.is_own)])
        is_own_gram = template_words_before[GRAM:] == template_words_before[: len(grams)]
        own_grams: Hashes = np.unique(grams[is_own_gram])
        return own_grams


def passages_of(items: Sequence[Item]) -> list[Passage]:
    """The passages of all items, in the items' order, with each one's main message first.

    An item with no words has none.
    """
    texts = [item_texts(item) for item in items]
    prompts = []
    for messages in texts:
        prompts.append([split(text) for text in messages])
    template = _Template.of(prompts)

    by_item = []
    for position, item in enumerate(items):
        messages_as_passages = _message_passages(position, texts[position], prompts[position], template)
        by_item.append(_worth_searching(messages_as_passages, item.choices))
    return _without_shared_extras(by_item)


def item_texts(item: Item) -> list[str]:
    """What the item asks: its prompt, or each of its user messages. With no prompt, its text.

    Where another harness has put examples in the prompt, the column `own_prompt` has it without them.
    """
    column = "own_prompt" if item.prompt else "text"
    if text := item.row.get(column):
        return [str(text)]
    if item.turns:
        return item.turns
    if isinstance(item.prompt, str):
        return [item.prompt]
    user_messages = [message for message in item.prompt if message.get("role") == "user"]
    return [str(message.get("content") or "") for message in user_messages or item.prompt]


def _message_passages(item: int, texts: list[str], prompt: _Prompt, template: "_Template") -> list[Passage]:
    """A passage for each message that has words of its own. The main one, which has the most, is first."""
    passages = []
    for text, words, is_own in zip(texts, prompt, template.own_words(prompt), strict=True):
        if is_own.any():
            passages.append(Passage(item, text, words, is_own, template.common_words))
    return sorted(passages, key=lambda passage: -passage.own_word_count)


def _worth_searching(messages: list[Passage], choices: list[str] | None) -> list[Passage]:
    """The main message, the others that are long enough, and each one without its options."""
    passages = messages[:1]
    passages += [side for side in messages[1:] if side.own_word_count >= _FEWEST_IN_SIDE_MESSAGE]
    if choices:
        # Training data may have the question with other options, or none.
        for message in messages:
            if stem := _without_options(message, choices):
                passages.append(stem)
    return passages


def _without_options(passage: Passage, choices: list[str]) -> Passage | None:
    """The lines above the first option. None if the passage lists no options, or has nothing else."""
    # The search goes backwards, as the question itself may hold an option's text.
    first_option = len(passage.text)
    for choice in reversed(choices):
        first_option = passage.text.rfind(choice, 0, first_option)
        if first_option < 0:
            return None
    text, _, _ = passage.text[:first_option].rpartition("\n")
    words = split(text)
    is_own = passage.is_own[: len(words)]
    if not is_own.any():
        return None
    return Passage(passage.item, text, words, is_own, passage.common_words)


def _without_shared_extras(by_item: list[list[Passage]]) -> list[Passage]:
    """Each item's main passage, and those of its others that no other passage repeats.

    A stem or a side message that several items have, such as "Which of these is true?", belongs to none.
    """
    uses: Counter[bytes] = Counter()
    for passages in by_item:
        uses.update(_core_words(passage) for passage in passages)

    kept = []
    for passages in by_item:
        kept += passages[:1]
        kept += [extra for extra in passages[1:] if uses[_core_words(extra)] == 1]
    return kept


def _core_words(passage: Passage) -> bytes:
    return passage.words.hashes[passage.core].tobytes()


@dataclass(frozen=True)
class _Template:
    """What every prompt of a suite shares."""

    opening: int
    """The number of words with which all prompts open."""
    closing: int
    runs: Hashes
    """The runs of `_TEMPLATE_RUN` words that all prompts have."""
    common_words: frozenset[int]

    @classmethod
    def of(cls, all_prompts: Sequence[_Prompt]) -> "_Template":
        prompts = _distinct_prompts(all_prompts)
        if len(prompts) < 2:
            # With one prompt there is no telling its template from its question.
            return cls(opening=0, closing=0, runs=np.zeros(0, np.uint64), common_words=frozenset())

        words_by_prompt, runs_by_prompt = [], []
        for prompt in prompts:
            words_by_prompt.append(np.concatenate([message.hashes for message in prompt]))
            runs_by_prompt.append(np.concatenate([message.grams(_TEMPLATE_RUN) for message in prompt]))
        return cls(
            opening=_common_prefix_length(words_by_prompt),
            closing=_common_prefix_length([words[::-1] for words in words_by_prompt]),
            runs=reduce(np.intersect1d, runs_by_prompt),
            common_words=frozenset(reduce(np.intersect1d, words_by_prompt).tolist()),
        )

    def own_words(self, prompt: _Prompt) -> list[_Mask]:
        """For each message of a prompt, which of its words are not the template's."""
        lengths = [len(message) for message in prompt]
        is_own = np.ones(sum(lengths), np.bool_)
        is_own[: self.opening] = False
        is_own[len(is_own) - self.closing :] = False

        # These are views, so a change to them or to `is_own` shows in both.
        by_message = np.split(is_own, np.cumsum(lengths)[:-1])
        for mask, message in zip(by_message, prompt, strict=True):
            run_starts = np.flatnonzero(np.isin(message.grams(_TEMPLATE_RUN), self.runs))
            mask[np.add.outer(run_starts, np.arange(_TEMPLATE_RUN))] = False

        if not is_own.any():
            # A prompt that lies wholly inside all the others is still an item.
            is_own[:] = True
        return by_message


def _distinct_prompts(prompts: Sequence[_Prompt]) -> list[_Prompt]:
    """One of each set of prompts with the same words, and none that has no words."""
    by_words = {}
    for prompt in prompts:
        words = b"".join(message.hashes.tobytes() for message in prompt)
        if words:
            by_words[words] = prompt
    return list(by_words.values())


def _common_prefix_length(sequences: Sequence[Hashes]) -> int:
    prefix = sequences[0]
    for sequence in sequences:
        prefix = prefix[: len(sequence)]
        differences = np.flatnonzero(prefix != sequence[: len(prefix)])
        if len(differences):
            prefix = prefix[: differences[0]]
    return len(prefix)
