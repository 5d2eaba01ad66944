"""What a model made of each token of a given text."""

import base64
import zlib
from typing import TYPE_CHECKING, Any, NotRequired, TypedDict

if TYPE_CHECKING:
    from numpy.typing import NDArray

ID, LOGPROB = "<u4", "<f2"
"""The types of packed token ids and log-probabilities."""


class TokenScores(TypedDict):
    """A plain mapping, so that the cache and a stored run hold it as it is."""

    ends: list[int]
    """`text[: ends[n]]` is the text up to and including token n."""
    logprobs: list[float]
    greedy: bool
    """Whether each token was the model's likeliest."""
    top_ids: NotRequired[str]
    """Packed: at each position, the `Request.top` likeliest tokens, the likeliest first."""
    top_logprobs: NotRequired[str]
    at_logprobs: NotRequired[str]
    """Packed: at each position, the log-probabilities of the tokens that `Request.at_ids` gives."""
    at_mark: NotRequired[str]
    """A digest of those ids, which the run adds."""
    at_others: NotRequired[dict[str, str]]
    """In a run with several baselines, further tables like `at_logprobs`, each under its own mark."""


def pack(table: "NDArray[Any]", kind: str) -> str:
    """A table with a row for each position, as short text."""
    # Like bytes stand together, which compresses better.
    planes = table.astype(kind).reshape(-1, 1).view("u1").T
    return base64.b64encode(zlib.compress(planes.tobytes())).decode()


def unpack(text: str, kind: str, positions: int) -> "NDArray[Any]":
    import numpy as np

    planes = np.frombuffer(zlib.decompress(base64.b64decode(text)), "u1").reshape(np.dtype(kind).itemsize, -1)
    return planes.T.copy().view(kind).reshape(positions, -1)
