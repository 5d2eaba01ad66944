"""Signs that an item was trained on in other words. They prove nothing, and fail nothing.

Rewording defeats any match of words. These two checks use a model instead:

- `find_paraphrases` looks for training text whose embedding is close to an item's.
- `find_familiar` looks for items that the trained model predicts unusually well. It needs no training data.
"""

import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pytest_modeleval.errors import Misuse, brief
from pytest_modeleval.files import encode, shown
from pytest_modeleval.models.backend import Model, check_requests
from pytest_modeleval.overlap.passages import passages_of
from pytest_modeleval.overlap.training import INNER_BREAK, STRING_EDGE, pieces, require_files
from pytest_modeleval.records import Decoding, Item, Request

LEAST_COSINE = 0.8
LEAST_DEVIATIONS = 3.5
FEWEST_ITEMS = 20
"""With fewer, a suite's median and spread say too little about what is usual in it."""

_SEGMENTS_PER_BATCH = 256
_SHORTEST_SEGMENT = 12
_LONGEST_SEGMENT = 1000
# Up to that many characters, within one line and one JSON string.
_SEGMENT = re.compile(f"[^\n{STRING_EDGE}]{{1,{_LONGEST_SEGMENT}}}")
_END_OF_KEY = f"{STRING_EDGE}:"

_DEVIATIONS_PER_MAD = 1.4826
"""For normal data, the standard deviation is this many times the median absolute deviation."""
_NEARLY_ZERO = 1e-6

Embed = Callable[[Sequence[str]], NDArray[np.float32]]
"""Gives a vector of length 1 for each text."""


@dataclass(frozen=True, slots=True)
class Paraphrase:
    """The training text that is closest in meaning to an item."""

    id: str
    file: str
    line: int
    text: str
    similarity: float
    """The cosine of the two embeddings."""


@dataclass(frozen=True, slots=True)
class Familiar:
    """An item that the model finds unusually likely."""

    id: str
    deviations: float
    """How much likelier than the suite's median item, in robust standard deviations."""


class _Segment(NamedTuple):
    line: int
    text: str


def find_paraphrases(items: Sequence[Item], train: Sequence[Path], embed: Embed) -> list[Paraphrase]:
    """For each item, the training text that is closest in meaning, if it is close."""
    require_files(train)
    questions = _questions_by_id(items)
    if not questions:
        return []
    ids = list(questions)
    question_vectors = embed(list(questions.values()))

    closest: dict[str, Paraphrase] = {}
    for path in train:
        segments = _segments(path)
        while batch := list(islice(segments, _SEGMENTS_PER_BATCH)):
            # A row for each question, and a column for each segment.
            cosines = question_vectors @ embed([segment.text for segment in batch]).T
            for row in np.flatnonzero(cosines.max(axis=1) >= LEAST_COSINE).tolist():
                id_, cosine = ids[row], float(cosines[row].max())
                if id_ not in closest or cosine > closest[id_].similarity:
                    segment = batch[cosines[row].argmax()]
                    closest[id_] = Paraphrase(id_, shown(path), segment.line, segment.text, cosine)
    return [closest[id_] for id_ in ids if id_ in closest]


def find_familiar(items: Sequence[Item], model: Model) -> list[Familiar]:
    """Items that the model predicts far better than the suite's others.

    A short or repetitive text is likely under any model. So each one's surprise, its negative
    log-probability, is divided by its compressed size. Outliers are then found by the median and the median
    absolute deviation, which they cannot sway. If most of a suite was trained on, none of it stands out.
    """
    questions = _questions_by_id(items)
    if len(questions) < FEWEST_ITEMS:
        raise Misuse(
            f"--likelihood compares items with each other, and {len(questions)} are too few. "
            f"It needs {FEWEST_ITEMS}."
        )

    log_surprises = []
    for text, logprob in zip(questions.values(), _logprobs(questions, model), strict=True):
        compressed_size = len(zlib.compress(encode(text)))
        log_surprises.append(np.log(max(-logprob, _NEARLY_ZERO) / compressed_size))

    below_median = np.median(log_surprises) - np.array(log_surprises)
    standard_deviation = max(_DEVIATIONS_PER_MAD * np.median(np.abs(below_median)), _NEARLY_ZERO)
    familiar = []
    for id_, deviations in zip(questions, below_median / standard_deviation, strict=True):
        if deviations >= LEAST_DEVIATIONS:
            familiar.append(Familiar(id_, float(deviations)))
    return familiar


def _logprobs(questions: dict[str, str], model: Model) -> list[float]:
    """The log-probability of each question under the model."""
    # A model needs some text before the first token that it scores.
    requests = [Request("\n", Decoding(), continuations=(text,)) for text in questions.values()]
    refusals = check_requests(model, requests).refused
    if refusals:
        position, reason = next(iter(refusals.items()))
        raise Misuse(f"--likelihood: item {brief(list(questions)[position])}: {reason}")

    logprobs = []
    for (id_, text), future in zip(questions.items(), model.submit(requests), strict=True):
        logprob = (future.result().logprobs or {}).get(text, np.nan)
        if not np.isfinite(logprob):
            raise Misuse(
                f"--likelihood: the model gave item {brief(id_)} no log-probability. Use a local one."
            )
        logprobs.append(logprob)
    return logprobs


def _questions_by_id(items: Sequence[Item]) -> dict[str, str]:
    """Each item's main message, without the sentences that are only the template's."""
    questions: dict[str, str] = {}
    for passage in passages_of(items):
        questions.setdefault(items[passage.item].id, passage.question)
    return questions


def _segments(path: Path) -> Iterator[_Segment]:
    """Each line, or each JSON string. Long ones come in parts, and short ones and keys not at all."""
    line = 1
    carried = ""
    # The added line break ends the last segment.
    for piece in chain(pieces(path), ["\n"]):
        text = carried + piece
        carried = ""
        counted_up_to = 0
        for match in _SEGMENT.finditer(text):
            line += text.count("\n", counted_up_to, match.start())
            counted_up_to = match.start()
            if match.end() == len(text):
                carried = match[0]  # The next piece may continue it.
            elif len(match[0]) >= _SHORTEST_SEGMENT and not text.startswith(_END_OF_KEY, match.end()):
                yield _Segment(line, match[0].replace(INNER_BREAK, "\n"))
        line += text.count("\n", counted_up_to)
