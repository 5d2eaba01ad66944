"""The route to llama.cpp's server, which gives no log-probabilities of a prompt.

It does give those of a token that it writes, as they were before any sampling. So each target is scored by an
exchange of its own: the prompt is all that comes before the target, and a bias makes the server write the
target. The server keeps the last prompt of each of its *slots*, so a passage that stays in one slot costs one
step of the model for each token, as generation does.

The server says nothing of a token that is only part of a character. Such a target is looked up among the
likeliest tokens instead, in a list that is made longer until it holds the target.
"""

import asyncio
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

from pytest_modeleval.errors import ModelError
from pytest_modeleval.models.checkpoint.encoded import PassageScores
from pytest_modeleval.models.endpoint.connection import BESIDE
from pytest_modeleval.models.endpoint.logprobs.routes import (
    Likeliest,
    Passage,
    Route,
    passage_scores,
    require_all_read,
)
from pytest_modeleval.models.endpoint.retries import Caller

LISTED = 64
"""How many of the likeliest tokens are asked for. Choices that start with one of them share an exchange."""
LONGER_LISTS = (2_048, 65_536, 2**24)
"""The last is longer than any vocabulary."""
CERTAIN = 1e4
"""A bias that no logit outweighs."""


class LlamaCpp(Route):
    name = "llama.cpp"
    takes_many_prompts = False

    def __init__(
        self, caller: Caller, model_name: str, slots: int, is_whole: Callable[[int], bool], letter: int
    ) -> None:
        """`is_whole` says whether a token is made of whole characters, and `letter` is one that is."""
        super().__init__(caller, model_name)
        self._is_whole = is_whole
        self._letter = letter
        self._free_slots: asyncio.Queue[int] = asyncio.Queue()
        for slot in range(slots):
            self._free_slots.put_nowait(slot)

    async def score(self, passages: Sequence[Passage]) -> list[PassageScores]:
        groups = [list(group) for _, group in groupby(passages, lambda passage: passage.context)]
        tasks = [asyncio.ensure_future(self._score_after_one_context(group)) for group in groups]
        try:
            return [scores for group in await asyncio.gather(*tasks) for scores in group]
        finally:
            for task in tasks:
                task.cancel()

    async def spell(self, ids: Sequence[int]) -> str:
        body = {"model": self._model_name, "tokens": ids}
        return await self._post(f"{BESIDE}/detokenize", body, lambda data: str(data["content"]))

    async def _score_after_one_context(self, passages: Sequence[Passage]) -> list[PassageScores]:
        slot = await self._free_slots.get()
        try:
            all_scores = []
            first: Likeliest = {}
            for passage in passages:
                if passage.targets[0] not in first:
                    first = await self._listed(passage.context, passage.targets[0], slot)
                listed = [first]
                for position in range(len(passage.context) + 1, len(passage.ids)):
                    listed.append(await self._listed(passage.ids[:position], passage.ids[position], slot))
                all_scores.append(passage_scores(passage, listed))
            return all_scores
        finally:
            self._free_slots.put_nowait(slot)

    async def _listed(self, prompt: Sequence[int], target: int, slot: int) -> Likeliest:
        """The likeliest tokens after `prompt`, and `target`."""
        written = target if self._is_whole(target) else self._letter
        likeliest = await self._write(prompt, written, LISTED, slot)
        longer = likeliest
        for length in LONGER_LISTS:
            if target not in longer:
                longer = await self._write(prompt, self._letter, length, slot)
        if target not in longer:
            raise ModelError(f"the server knows no token {target}")
        return likeliest | {target: longer[target]}

    async def _write(self, prompt: Sequence[int], token: int, count: int, slot: int) -> Likeliest:
        """Have the server write `token`. Gives that, and the `count` likeliest tokens in its place."""

        def read(data: Any) -> Likeliest:
            require_all_read(0 if data["truncated"] else data["tokens_evaluated"], len(prompt))
            [written] = data["completion_probabilities"]
            return {entry["id"]: entry["logprob"] for entry in [*written["top_logprobs"], written]}

        body = {
            "model": self._model_name,
            "prompt": prompt,
            "n_predict": 1,
            "temperature": 0,
            "logit_bias": [[token, CERTAIN]],
            "n_probs": count,
            "post_sampling_probs": False,
            "id_slot": slot,
            "cache_prompt": True,
            # This would move cached tokens to other positions, which only comes close to reading them there.
            "n_cache_reuse": 0,
            "response_fields": ["completion_probabilities", "tokens_evaluated", "truncated"],
        }
        return await self._post(f"{BESIDE}/completion", body, read)
