"""The *routes* by which servers score token ids.

    route     many prompts at once   the likeliest tokens   any tokens that we name
    vLLM      yes                    `prompt_logprobs`      `prompt_logprob_token_ids`, if it is enabled
    SGLang    yes                    `top_logprobs_num`     `token_ids_logprob_rows`
    echo      yes                    no, only their text    no

A route only translates. `by_ids` finds out which of these things a server really does. Each route makes sure
that the server has read every token that it was sent, since some can be set to cut a prompt that is too long.
"""

import base64
import io
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from pytest_modeleval.errors import ModelError, describe
from pytest_modeleval.models.checkpoint.encoded import PassageScores
from pytest_modeleval.models.endpoint.connection import BESIDE
from pytest_modeleval.models.endpoint.logprobs import echo
from pytest_modeleval.models.endpoint.retries import TRIES, Caller
from pytest_modeleval.tokens import UNLISTED

T = TypeVar("T")

Likeliest = dict[int, float]
"""The likeliest tokens at one position, by id, with their log-probabilities."""


class Passage(NamedTuple):
    """Token ids for a server to read. The last of them are the `targets`, which it scores."""

    context: tuple[int, ...]
    targets: tuple[int, ...]
    top: int = 0
    at_ids: NDArray[Any] | None = None
    """These two are as in `TokenPassage`."""

    @property
    def ids(self) -> tuple[int, ...]:
        return self.context + self.targets


class Route(ABC):
    name: str
    """As a run stores it."""
    takes_many_prompts = True
    gives_ids_of_likeliest = True
    may_score_any_token = False
    """Whether there is a way to ask for `at_ids`. If the server lacks it, `by_ids` turns this off."""

    def __init__(self, caller: Caller, model_name: str) -> None:
        self._caller = caller
        self._model_name = model_name
        self.tries = TRIES

    @abstractmethod
    async def score(self, passages: Sequence[Passage]) -> list[PassageScores]:
        """In one exchange, if the server allows."""

    @abstractmethod
    async def spell(self, ids: Sequence[int]) -> str:
        """What these ids mean to the server."""

    async def _post(self, path: str, body: dict[str, Any] | None, read: Callable[[Any], T]) -> T:
        def read_or_explain(data: Any) -> T:
            try:
                return read(data)
            except (LookupError, TypeError, ValueError, AttributeError) as error:
                raise ModelError(f"its answer lacks the log-probabilities ({describe(error)})") from None

        return (await self._caller.call(path, body, read_or_explain, self.tries)).value


def passage_scores(
    passage: Passage, listed: Sequence[Likeliest], at_logprobs: NDArray[Any] | None = None
) -> PassageScores:
    """`listed` has, at each target, the target itself and the likeliest tokens.

    Without `at_logprobs`, the passage's `at_ids` are looked up there too, and some may be `UNLISTED`.
    """
    logprobs = [row[target] for row, target in zip(listed, passage.targets, strict=True)]
    if not all(math.isfinite(logprob) for row in listed for logprob in row.values()):
        raise ModelError("the server gave a log-probability that is not a number")
    # Of tokens that tie, a checkpoint takes the one with the lowest id.
    ranked = [sorted(row.items(), key=lambda entry: (-entry[1], entry[0])) for row in listed]
    if any(len(row) < passage.top for row in ranked):
        raise ModelError(f"the server listed fewer than the {passage.top} likeliest tokens")
    top = np.array([row[: passage.top] for row in ranked]).reshape(len(ranked), passage.top, 2)

    if passage.at_ids is None:
        at_logprobs = np.empty((len(listed), 0))
    elif at_logprobs is None:
        wanted = zip(listed, passage.at_ids.tolist(), strict=True)
        at_logprobs = np.array([[row.get(token, UNLISTED) for token in ids] for row, ids in wanted])
    elif at_logprobs.shape != passage.at_ids.shape or not (at_logprobs < UNLISTED).all():
        raise ModelError("the server did not score each of the baseline's likeliest tokens")
    return PassageScores(
        logprobs=np.array(logprobs),
        greedy=tuple(row[0][0] for row in ranked) == passage.targets,
        top_ids=top[:, :, 0].astype(int),
        top_logprobs=top[:, :, 1],
        at_logprobs=at_logprobs,
    )


def require_all_read(read: int, sent: int) -> None:
    if read != sent:
        raise ModelError(f"the server read {read} tokens of the {sent} that it was sent")


class Echo(Route):
    """OpenAI's own form, with ids in place of text. It names tokens only by their text."""

    name = "echo"
    gives_ids_of_likeliest = False

    async def score(self, passages: Sequence[Passage]) -> list[PassageScores]:
        all_scores = []
        for passage, tokens in zip(passages, await self._echo([one.ids for one in passages]), strict=True):
            scored = tokens[len(passage.context) :]
            if any(token.logprob is None for token in scored):
                raise ModelError("the server gave no log-probability for a token of the text")
            logprobs = np.array([token.logprob for token in scored])
            nothing = np.empty((len(scored), 0))
            greedy = all(token.is_likeliest for token in scored)
            all_scores.append(PassageScores(logprobs, greedy, nothing, nothing, nothing))
        return all_scores

    async def spell(self, ids: Sequence[int]) -> str:
        [tokens] = await self._echo([ids])
        return "".join(token.text for token in tokens)

    async def _echo(self, prompts: Sequence[Sequence[int]]) -> list[list[echo.Token]]:
        body = echo.echo_body(self._model_name, prompts)
        echoes = await self._post(echo.PATH, body, partial(echo.read_echoes, len(prompts)))
        for ids, tokens in zip(prompts, echoes, strict=True):
            require_all_read(len(tokens), len(ids))
        return echoes


class Vllm(Route):
    """`prompt_logprobs` has an entry for each token of a prompt: null, then a table of tokens by id."""

    name = "vLLM"
    may_score_any_token = True

    async def score(self, passages: Sequence[Passage]) -> list[PassageScores]:
        if self.may_score_any_token and any(passage.at_ids is not None for passage in passages):
            return [await self._score_alone(passage) for passage in passages]

        def read(data: Any) -> list[PassageScores]:
            choices, _ = echo.read_choices(len(passages), data)
            return [
                passage_scores(passage, self._listed(passage, choice.prompt_logprobs))
                for passage, choice in zip(passages, choices, strict=True)
            ]

        body = echo.completion_body(self._model_name, [passage.ids for passage in passages])
        return await self._post(echo.PATH, body | {"prompt_logprobs": _how_many(passages)}, read)

    async def spell(self, ids: Sequence[int]) -> str:
        def read(data: Any) -> str:
            # The first token of a prompt has no entry, so it is sent twice.
            _, *entries = data["choices"][0]["prompt_logprobs"]
            return "".join(entry[str(id_)]["decoded_token"] for entry, id_ in zip(entries, ids, strict=True))

        body = echo.completion_body(self._model_name, [[ids[0], *ids]])
        return await self._post(echo.PATH, body | {"prompt_logprobs": 1}, read)

    async def _score_alone(self, passage: Passage) -> PassageScores:
        """Only `vllm serve --enable-scale-out` has this path."""
        settings: dict[str, Any] = {
            "max_tokens": 1,
            "temperature": 0,
            "prompt_logprobs": _how_many([passage]),
            # Row n predicts token n + 1.
            "prompt_logprob_start": len(passage.context) - 1,
        }
        if passage.at_ids is not None:
            settings["prompt_logprob_token_ids"] = passage.at_ids.tolist()

        def read(data: Any) -> PassageScores:
            table = None
            if passage.at_ids is not None:
                file = io.BytesIO(base64.b64decode(data["prompt_token_id_logprobs"]))
                table = np.load(file, allow_pickle=False)
            return passage_scores(passage, self._listed(passage, data["prompt_logprobs"]), table)

        body = {"model": self._model_name, "token_ids": passage.ids, "sampling_params": settings}
        return await self._post(f"{BESIDE}/inference/v1/generate", body, read)

    def _listed(self, passage: Passage, entries: Any) -> list[Likeliest]:
        if entries is None:
            raise ModelError("it gave no prompt_logprobs")
        require_all_read(len(entries), len(passage.ids))
        return [
            {int(id_): token["logprob"] for id_, token in entry.items()}
            for entry in entries[len(passage.context) :]
        ]


class Sglang(Route):
    """Its own `/generate`, which scores only from `logprob_start_len` on, and so can reuse a cached context.

    Each token comes as `[log-probability, id, text]`. The first position has no log-probability.
    """

    name = "SGLang"
    may_score_any_token = True

    def __init__(self, caller: Caller, model_name: str, adapter: str | None) -> None:
        """This path takes no model's name, and scores the base model unless it is told of an `adapter`."""
        super().__init__(caller, model_name)
        self._adapter = adapter

    async def score(self, passages: Sequence[Passage]) -> list[PassageScores]:
        if self.may_score_any_token and any(passage.at_ids is not None for passage in passages):
            return [await self._score_alone(passage) for passage in passages]

        def read(data: Any) -> list[PassageScores]:
            return [
                passage_scores(passage, self._listed(passage, result["meta_info"]))
                for passage, result in zip(passages, data, strict=True)
            ]

        ids, starts = [one.ids for one in passages], [len(one.context) - 1 for one in passages]
        return await self._generate(read, ids, starts, top_logprobs_num=_how_many(passages))

    async def spell(self, ids: Sequence[int]) -> str:
        def read(data: Any) -> str:
            return "".join(text for _, _, text in data["meta_info"]["input_token_logprobs"])

        return await self._generate(read, ids, 0, return_text_in_logprobs=True)

    async def _score_alone(self, passage: Passage) -> PassageScores:
        fields: dict[str, Any] = {"top_logprobs_num": _how_many([passage])}
        if passage.at_ids is not None:
            fields["token_ids_logprob_rows"] = passage.at_ids.tolist()

        def read(data: Any) -> PassageScores:
            table = None
            if passage.at_ids is not None:
                rows = data["meta_info"]["input_token_ids_logprobs"][1:]
                table = np.array([[logprob for logprob, _, _ in row] for row in rows], dtype=float)
            return passage_scores(passage, self._listed(passage, data["meta_info"]), table)

        return await self._generate(read, passage.ids, len(passage.context) - 1, **fields)

    async def _generate(self, read: Callable[[Any], T], ids: Any, start: Any, **fields: Any) -> T:
        body = {
            "input_ids": ids,
            "sampling_params": {"max_new_tokens": 0, "temperature": 0},
            "return_logprob": True,
            "logprob_start_len": start,
            **fields,
        }
        if self._adapter:
            body["lora_path"] = self._adapter
        return await self._post(f"{BESIDE}/generate", body, read)

    def _listed(self, passage: Passage, meta_info: Any) -> list[Likeliest]:
        require_all_read(meta_info["prompt_tokens"], len(passage.ids))
        positions = zip(meta_info["input_token_logprobs"], meta_info["input_top_logprobs"], strict=True)
        return [{id_: logprob for logprob, id_, _ in [*top, own]} for own, top in list(positions)[1:]]


def _how_many(passages: Sequence[Passage]) -> int:
    """Of the likeliest tokens. One is always needed, to tell whether a target is the likeliest."""
    return max(1, *(passage.top for passage in passages))
