"""Picks the next token of every row at once, greedily or by sampling.

Sampling uses the Gumbel-max trick: add Gumbel noise to each token's score, and take the highest. That keeps a
reply as independent of the rest of its batch as it can be:

- The noise is identical in any batch, and after a restart for lack of memory. It comes from no generator with
  a state, but is a hash of the request's seed, the position in the reply and the token.
- The logits are rounded a little differently from one batch to another. That flips a token only if the two
  highest noisy scores nearly tie, or it lies at the very edge of `top_k`, `top_p` or `min_p`. In a walk along
  cumulative probabilities, the errors of all the tokens would add up.

The prompt is no part of the hash, so two requests with one seed get the same noise. It is
`suites.prompts.trial_seed` that gives each trial of each item a seed of its own.

The settings apply in transformers' order: temperature, `top_k`, `top_p`, `min_p`.
"""

import hashlib
import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pytest_modeleval.models.engine.hardware import TUNINGS, send
from pytest_modeleval.models.engine.job import EngineJob
from pytest_modeleval.records import Decoding

_NO_TOKEN = -1
"""Stands in for the token of a row whose logits are not numbers."""

_TINY = 1e-30
"""Smaller temperatures and `top_p` are raised to this, so that they are not zero in float32."""

# Uniform numbers are kept inside these bounds, so that the noise is finite in float32.
_LOWEST_UNIFORM = 1e-20
_HIGHEST_UNIFORM = 1 - 2**-24


def next_tokens(logits: Tensor, jobs: Sequence[EngineJob], positions: Sequence[int] | None = None) -> Tensor:
    """Pick a token for each job, from logits [row, vocabulary]. The result, [row], is for `deliver_tokens`.

    It is in float32, so that it can come back from the device in one tensor with a step's scores.
    Jobs that may not have been given all their tokens yet need `positions`: of each row's token, in its text.
    """
    if logits.dtype == torch.float32 and not TUNINGS[logits.device.type].queued:
        # Only the CPU has no queue. There NumPy's argmax is several times as fast as torch's.
        tokens = torch.from_numpy(logits.numpy().argmax(-1))
    else:
        tokens = logits.argmax(-1)
    # A NaN counts as the highest value, so checking the highest checks the row.
    is_finite = logits.gather(1, tokens[:, None])[:, 0].isfinite()

    sampled_rows = [row for row, job in enumerate(jobs) if job.samples]
    # Sampling takes some 30 bytes for each logit.
    rows_at_once = max(1, TUNINGS[logits.device.type].logits_at_once // logits.shape[1])
    for start in range(0, len(sampled_rows), rows_at_once):
        rows = sampled_rows[start : start + rows_at_once]
        decodings, draws = [], []
        for row in rows:
            job = jobs[row]
            written = positions[row] + 1 - len(job.encoded.prompt) if positions else len(job.generated)
            decodings.append(job.request.decoding)
            draws.append((job.request.seed, written))
        index = send(rows, logits.device)
        tokens[index] = sample(logits[index], decodings, draws)
    return torch.where(is_finite, tokens, _NO_TOKEN).float()


def deliver_tokens(tokens: Any, jobs: Sequence[EngineJob]) -> None:
    """Give each job its token, from a tensor or an array that `next_tokens` made."""
    for job, token in zip(jobs, map(int, tokens.tolist()), strict=True):
        job.add_token(None if token == _NO_TOKEN else token)


def sample(logits: Tensor, decodings: Sequence[Decoding], draws: Sequence[tuple[int, int]]) -> Tensor:
    """Sample a token for each row of logits [row, vocabulary], with that row's own settings.

    `draws` gives each row's seed, and the position in its reply.
    """
    device, vocabulary = logits.device, logits.shape[1]
    settings = []
    for decoding in decodings:
        log_min_p = math.log(decoding.min_p) if decoding.min_p else -math.inf
        settings.append((max(decoding.temperature, _TINY), log_min_p, decoding.top_p))
    temperatures, log_min_ps, top_ps = send(settings, device, np.float32).T[:, :, None]  # Each is [row, 1].

    # A score is the log of a token's probability over the likeliest token's.
    scores = logits.float()
    scores = (scores - scores.amax(-1, keepdim=True)).div_(temperatures)
    _keep_top_k(scores, decodings)

    noisy = scores - _negated_gumbel_noise(draws, vocabulary, device)
    if any(decoding.min_p for decoding in decodings):
        # Only from the draw: `top_p` comes first, and so counts these tokens' probabilities.
        noisy.masked_fill_(scores < log_min_ps, -math.inf)
    if all(decoding.top_p == 1 for decoding in decodings):
        return noisy.argmax(-1)

    # A sum of probabilities may round to more than 1, so a `top_p` of 1 becomes no limit at all.
    top_ps = torch.where(top_ps < 1, top_ps.clamp(min=_TINY), math.inf)
    if TUNINGS[device.type].queued:
        return _best_in_nucleus_by_sorting(noisy, scores, top_ps)
    return _best_in_nucleus_by_rejection(noisy, scores, top_ps)


def _keep_top_k(scores: Tensor, decodings: Sequence[Decoding]) -> None:
    """Rule out, in place, the scores below each row's `top_k` highest."""
    device, vocabulary = scores.device, scores.shape[1]
    # [row, 1], with 0 for no limit.
    counts = np.array([[decoding.top_k if decoding.top_k < vocabulary else 0] for decoding in decodings])
    if counts.any():
        highest = scores.topk(int(counts.max())).values
        lowest_kept = highest.gather(1, send((counts - 1).clip(0), device))
        scores.masked_fill_((scores < lowest_kept) & send(counts > 0, device, bool), -math.inf)


def _best_in_nucleus_by_sorting(noisy: Tensor, scores: Tensor, top_ps: Tensor) -> Tensor:
    """The token with the highest noisy score in each row's nucleus. It never waits for the device.

    A token is in the *nucleus* if all likelier tokens together have a probability of less than `top_p`.
    """
    ordered = scores.sort(descending=True).values
    last_rank_inside = (ordered.softmax(-1).cumsum(-1)[:, :-1] < top_ps).sum(-1, keepdim=True)
    return noisy.masked_fill_(scores < ordered.gather(1, last_rank_inside), -math.inf).argmax(-1)


def _best_in_nucleus_by_rejection(noisy: Tensor, scores: Tensor, top_ps: Tensor) -> Tensor:
    """The same token as by sorting, found far more cheaply on a CPU.

    Take the best token, and check that it is in the nucleus, which it mostly is. If it is not, then neither
    is any token that is no likelier, so take the best of the likelier ones and check again.
    """
    tokens = noisy.argmax(-1)
    probabilities = scores.softmax(-1)
    # The rows that are still to be checked. `scores` and `probabilities` are cut down to them.
    rows = torch.arange(len(scores))
    while len(rows):
        likelier = scores > scores.gather(1, tokens[rows, None])
        outside = (probabilities * likelier).sum(-1) >= top_ps[rows, 0]
        rows, scores, probabilities = rows[outside], scores[outside], probabilities[outside]
        tokens[rows] = noisy[rows].masked_fill_(~likelier[outside], -math.inf).argmax(-1)
    return tokens


def _negated_gumbel_noise(draws: Sequence[tuple[int, int]], vocabulary: int, device: torch.device) -> Tensor:
    """[row, vocabulary] of `log(-log(1 - u))`, for `u` uniform between 0 and 1.

    The usual formula has `u` for `1 - u`, which is just as uniform. But the large noise that lets an unlikely
    token win would then need a `u` next to 1, where float32 is coarse. Here it needs a tiny one, which
    float32 holds finely and `log1p` keeps.

    `u` comes from multiplicative hashing: an odd 64-bit key for the draw, times a key for the token, modulo
    2**64. That takes one multiplication on the device, however many rows there are.
    """
    draw_keys = _hashed_integers([f"{seed}/{position}" for seed, position in draws], 1) | 1  # [row, 1]
    products = send(draw_keys, device) * _token_keys(vocabulary, device)
    minus_u = products.float().abs_().mul_(-(2.0**-63))
    return minus_u.clamp_(-_HIGHEST_UNIFORM, -_LOWEST_UNIFORM).log1p_().neg_().log_()


@cache
def _token_keys(vocabulary: int, device: torch.device) -> Tensor:
    # A copy, since torch warns of an array that is read-only.
    return send(_hashed_integers(["tokens"], vocabulary).copy(), device)


def _hashed_integers(names: Sequence[str], count: int) -> Any:
    """[name, count]: signed 64-bit integers that look random, and depend on their name alone."""
    digests = b"".join([hashlib.shake_128(name.encode()).digest(8 * count) for name in names])
    return np.frombuffer(digests, "<i8").reshape(-1, count)
