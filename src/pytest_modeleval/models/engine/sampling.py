"""Picks the next token of every row at once."""

import hashlib
import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pytest_modeleval.models.engine.job import EngineJob
from pytest_modeleval.models.engine.tuning import TUNINGS, send
from pytest_modeleval.records import Decoding


def next_tokens(logits: Tensor, jobs: Sequence[EngineJob]) -> Tensor:
    """A token for each row of `logits`, or -1 where they are not numbers. In float32, like scores."""
    if logits.is_cpu and logits.dtype == torch.float32 and not TUNINGS["cpu"].queued:
        # Several times as fast as torch's.
        tokens = torch.from_numpy(logits.numpy().argmax(-1))
    else:
        tokens = logits.argmax(-1)
    sound = logits.gather(1, tokens[:, None])[:, 0].isfinite()
    if sampled := [row for row, job in enumerate(jobs) if job.request.decoding.temperature]:
        draws = [(jobs[row].request.seed, len(jobs[row].generated)) for row in sampled]
        rows = send(sampled, logits.device)
        tokens[rows] = sample(logits[rows], [jobs[row].request.decoding for row in sampled], draws)
    return torch.where(sound, tokens, -1).float()


def deliver_tokens(tokens: Any, jobs: Sequence[EngineJob]) -> None:
    for job, token in zip(jobs, tokens.tolist(), strict=True):
        job.add(None if token < 0 else int(token))


def sample(logits: Tensor, decodings: Sequence[Decoding], draws: Sequence[tuple[int, int]]) -> Tensor:
    """Draw each row's token with noise that depends on its seed and position alone, which `draws` gives.

    The draw is the highest logit after Gumbel noise. Unlike a walk along cumulative probabilities, that
    is not upset by the rounding that differs from one batch to another.
    """
    device, size = logits.device, logits.shape[1]
    settings = [
        (max(each.temperature, 1e-30), math.log(each.min_p) if each.min_p else -math.inf, each.top_p)
        for each in decodings
    ]
    temperature, floor, top_p = send(settings, device, np.float32).T[:, :, None]
    scores = logits.float()
    scores = (scores - scores.amax(-1, keepdim=True)).div_(temperature)
    counts = np.array([[each.top_k if each.top_k < size else 0] for each in decodings])
    if counts.any():
        least = scores.topk(int(counts.max())).values.gather(1, send((counts - 1).clip(0), device))
        scores.masked_fill_((scores < least) & send(counts > 0, device, bool), -math.inf)
    noisy = scores - _log_exponentials(draws, size, device)
    if any(each.min_p for each in decodings):
        noisy.masked_fill_(scores < floor, -math.inf)
    if all(each.top_p == 1 for each in decodings):
        return noisy.argmax(-1)
    mass = torch.where(top_p < 1, top_p.clamp(min=1e-30), math.inf)
    return (_by_sorting if TUNINGS[device.type].queued else _by_rejection)(noisy, scores, mass)


def _by_sorting(noisy: Tensor, scores: Tensor, mass: Tensor) -> Tensor:
    """The best draw in the nucleus: the tokens for which all likelier ones together have less than `mass`."""
    ordered = scores.sort(descending=True).values
    inside = (ordered.softmax(-1).cumsum(-1)[:, :-1] < mass).sum(-1, keepdim=True)
    return noisy.masked_fill_(scores < ordered.gather(1, inside), -math.inf).argmax(-1)


def _by_rejection(noisy: Tensor, scores: Tensor, mass: Tensor) -> Tensor:
    """`_by_sorting` for a CPU, where it is far cheaper to rule out the few draws that fall outside."""
    tokens, shares, rows = noisy.argmax(-1), scores.softmax(-1), torch.arange(len(scores))
    while len(rows):
        likelier = scores > scores.gather(1, tokens[rows, None])
        outside = (shares * likelier).sum(-1) >= mass[rows, 0]
        rows, scores, shares = rows[outside], scores[outside], shares[outside]
        tokens[rows] = noisy[rows].masked_fill_(~likelier[outside], -math.inf).argmax(-1)
    return tokens


def _log_exponentials(draws: Sequence[tuple[int, int]], size: int, device: torch.device) -> Tensor:
    """Gumbel noise, negated, by multiply-shift hashing: a draw's key times each token's, mod 2**64."""
    keys = [_random(f"{seed}/{position}", 1) | 1 for seed, position in draws]
    uniform = (send(keys, device) * _token_keys(size, device)).float().abs_().mul_(-(2.0**-63))
    return uniform.clamp_(2**-24 - 1, -1e-20).log1p_().neg_().log_()


@cache
def _token_keys(size: int, device: torch.device) -> Tensor:
    return send(_random("tokens", size).copy(), device)


def _random(name: str, count: int) -> Any:
    return np.frombuffer(hashlib.shake_128(name.encode()).digest(8 * count), "<i8")
