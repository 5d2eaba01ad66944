"""Attention kernels that also give each query's log-sum-exp (`lse`), which `attention` needs to join parts.

torch's public `scaled_dot_product_attention` discards that number, so we call the private kernels behind it.
They may change or be missing, so each is tried against `plain` before it is used. All kernels take and give:

    queries         [batch, head, query, feature]
    keys, values    [batch, head, key, feature]
    mask            added to the scores, and broadcast to [batch, head, query, key]; or None
    the output      [batch, head, query, feature]
    the lse         [batch, head, query], in float32
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

Kernel = Callable[..., tuple[Tensor, Tensor]]

_MASKED_SCORE = -1e6
"""What a mask adds for a hidden key. It is finite, since kernels differ on a query that sees no key."""

_MASK_ALIGNMENT = 16
"""CUDA's kernel wants each row of a mask to start at a multiple of this."""

_TRIAL_TOKENS = 37
"""No round number, so that a kernel's handling of its last block is tried too."""
_TRIAL_SCALE = 0.1
_TRIAL_TOLERANCE = 0.05
_NEGLIGIBLE_LSE = -1e4


def plain(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    scale: float,
    mask: Tensor | None,
    softcap: float | None = None,
) -> tuple[Tensor, Tensor]:
    """Attention in ordinary operations, which every device has. `softcap` bounds scores, as in Gemma 2."""
    scores = ((queries * scale) @ keys.mT).float()
    if softcap:
        scores.div_(softcap).tanh_().mul_(softcap)
    if mask is not None:
        scores += mask
    shares = scores.softmax(-1)
    # Any score, less the log of its share, is the log-sum-exp. The highest gives it most exactly.
    return shares.to(values.dtype) @ values, scores.amax(-1) - shares.amax(-1).log_()


def fused_on_cpu(
    queries: Tensor, keys: Tensor, values: Tensor, scale: float, mask: Tensor | None, causal: bool = False
) -> tuple[Tensor, Tensor]:
    output, lse = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default(
        queries, keys, values, is_causal=causal, attn_mask=mask, scale=scale
    )
    return output, lse


def fused_on_cuda(
    queries: Tensor, keys: Tensor, values: Tensor, scale: float, mask: Tensor | None, causal: bool = False
) -> tuple[Tensor, Tensor]:
    if mask is not None:
        # This kernel does not broadcast a mask.
        mask = mask.expand(*queries.shape[:3], -1)
    compute_lse = True
    output, lse, *_ = torch.ops.aten._scaled_dot_product_efficient_attention.default(
        queries, keys, values, mask, compute_lse, is_causal=causal, scale=scale
    )
    # It pads `lse` along the queries.
    return output, lse[:, :, : queries.shape[2]]


def as_mask(visible: Tensor, dtype: torch.dtype) -> Tensor:
    """Turn Booleans, [..., query, key], into what a kernel adds to its scores."""
    mask = torch.where(visible, 0.0, max(_MASKED_SCORE, torch.finfo(dtype).min)).to(dtype)
    # Padding the rows and slicing the padding off again leaves them aligned in memory.
    keys = mask.shape[-1]
    return functional.pad(mask, (0, -keys % _MASK_ALIGNMENT))[..., :keys]


def agrees_with_plain(kernel: Kernel, like: Tensor) -> bool:
    """Whether a fused kernel runs, and is right, on the device, dtype and number of features of `like`."""
    batch, heads, features = 2, 3, like.shape[-1]
    generator = torch.Generator().manual_seed(0)
    numbers = torch.randn(3, batch, heads, _TRIAL_TOKENS, features, generator=generator).to(like)
    queries = numbers[0]
    # The heads share their keys and values without a copy, as those of a group do.
    keys, values = numbers[1:, :, :1].expand_as(numbers[1:])
    everything = torch.ones(1, 1, _TRIAL_TOKENS, _TRIAL_TOKENS, dtype=torch.bool, device=like.device)
    causal_mask = as_mask(everything.tril(), like.dtype)
    # Under this mask the first query sees no key at all.
    strict_mask = as_mask(everything.tril(-1), like.dtype)

    def is_right(results: tuple[Tensor, Tensor], mask: Tensor) -> bool:
        for result, expected in zip(results, plain(queries, keys, values, _TRIAL_SCALE, mask), strict=True):
            # The first query's results need only be finite.
            close = torch.allclose(
                result[:, :, 1:], expected[:, :, 1:], rtol=_TRIAL_TOLERANCE, atol=_TRIAL_TOLERANCE
            )
            if not (close and result.isfinite().all()):
                return False
        return True

    try:
        if not is_right(kernel(queries, keys, values, _TRIAL_SCALE, None, causal=True), causal_mask):
            return False
        output, lse = kernel(queries, keys, values, _TRIAL_SCALE, strict_mask)
        return is_right((output, lse), strict_mask) and bool(lse[:, :, 0].max() < _NEGLIGIBLE_LSE)
    except RuntimeError:
        return False
