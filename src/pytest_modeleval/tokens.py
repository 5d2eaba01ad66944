"""The log-probability of each token of a given text, as `Reply.tokens` holds it.

The tables of likeliest tokens have a row for each position, and would dwarf the rest of a stored run. So they
are kept *packed*, as compressed text. For example, `unpack(scores["top_ids"], ID, len(scores["ends"]))` gives
the ids as a numpy array.
"""

import base64
import math
import zlib
from typing import TYPE_CHECKING, Any, NotRequired, TypedDict

if TYPE_CHECKING:
    from numpy.typing import NDArray

ID, LOGPROB = "<u4", "<f2"
"""The numpy types in which token ids and log-probabilities are packed."""
UNLISTED = math.inf
"""In `at_logprobs`, a token that was not among the likeliest of a server which gives only those."""


class TokenScores(TypedDict):
    """One text, token by token. It is a plain dict, so that the cache and a stored run hold it as it is."""

    ends: list[int]
    """`text[: ends[n]]` is the text up to and including token n."""
    logprobs: list[float]
    greedy: bool
    """Whether every token was the model's likeliest."""
    top_ids: NotRequired[str]
    """Packed: at each position, the `Request.top` likeliest tokens, the likeliest first."""
    top_logprobs: NotRequired[str]
    """Packed: the log-probabilities of those tokens."""
    at_logprobs: NotRequired[str]
    """Packed: at each position, the log-probabilities of the tokens that `Request.at_ids` gives."""
    at_mark: NotRequired[str]
    """A digest of the `at_ids`, which tells whose tokens they were. The run adds it, and not the model."""
    at_others: NotRequired[dict[str, str]]
    """In a run with several baselines, further tables like `at_logprobs`, each under its own mark."""


def pack(table: "NDArray[Any]", kind: str) -> str:
    """A table with a row for each position, as short text. `kind` is `ID` or `LOGPROB`."""
    # All the values' first bytes come first, then all their second bytes, and so on. That compresses better.
    bytes_by_value = table.astype(kind).reshape(-1, 1).view("u1")
    return base64.b64encode(zlib.compress(bytes_by_value.T.tobytes())).decode()


def unpack(text: str, kind: str, positions: int) -> "NDArray[Any]":
    """The table that `pack` was given, which has `positions` rows."""
    import numpy as np

    raw = np.frombuffer(zlib.decompress(base64.b64decode(text)), "u1")
    bytes_by_value = raw.reshape(np.dtype(kind).itemsize, -1).T.copy()
    return bytes_by_value.view(kind).reshape(positions, -1)
