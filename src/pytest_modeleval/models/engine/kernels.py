"""Attention kernels that also give the log of each softmax's denominator, so that parts can be joined.

Tensors are [batch, head, token, feature], and `mask` is added to the scores.
"""

from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_ALIGNMENT = 16
"""CUDA's kernel wants each row of a mask to start at a multiple of this."""


def plain(
    queries: Tensor, keys: Tensor, values: Tensor, scale: float, mask: Tensor | None, cap: float | None = None
) -> tuple[Tensor, Tensor]:
    """In ordinary operations, which every device has. `cap` bounds the scores softly, as Gemma 2 does."""
    scores = ((queries * scale) @ keys.mT).float()
    if cap:
        scores.div_(cap).tanh_().mul_(cap)
    if mask is not None:
        scores += mask
    shares = scores.softmax(-1)
    # Any score, less the log of its share, is the log of the denominator. The highest is the most exact.
    return shares.to(values.dtype) @ values, scores.amax(-1) - shares.amax(-1).log_()


def fused_on_cpu(
    queries: Tensor, keys: Tensor, values: Tensor, scale: float, mask: Tensor | None, causal: bool = False
) -> tuple[Tensor, Tensor]:
    # A kernel behind scaled_dot_product_attention, which itself discards the denominator.
    output, weight = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default(
        queries, keys, values, is_causal=causal, attn_mask=mask, scale=scale
    )
    return output, weight


def fused_on_cuda(
    queries: Tensor, keys: Tensor, values: Tensor, scale: float, mask: Tensor | None, causal: bool = False
) -> tuple[Tensor, Tensor]:
    if mask is not None:
        mask = mask.expand(*queries.shape[:3], -1)
    output, weight, *_ = torch.ops.aten._scaled_dot_product_efficient_attention.default(
        queries, keys, values, mask, True, is_causal=causal, scale=scale
    )
    return output, weight[:, :, : queries.shape[2]]


def as_mask(visible: Tensor, dtype: torch.dtype) -> Tensor:
    """What to add to the scores. It is finite: kernels differ on a query that may see no key of a part."""
    mask = torch.where(visible, 0.0, max(-1e6, torch.finfo(dtype).min)).to(dtype)
    return functional.pad(mask, (0, -mask.shape[-1] % _ALIGNMENT))[..., : mask.shape[-1]]


def agrees_with_plain(kernel: Any, like: Tensor) -> bool:
    """Whether a fused kernel runs, and is right, on this device, at this precision and number of features."""
    numbers = torch.randn(3, 2, 3, 37, like.shape[-1], generator=torch.Generator().manual_seed(0)).to(like)
    queries, keys, values = numbers[0], *numbers[1:, :, :1].expand_as(numbers[1:])
    ones = torch.ones(1, 1, 37, 37, dtype=torch.bool, device=like.device)
    earlier, blind_first = as_mask(ones.tril(), like.dtype), as_mask(ones.tril(-1), like.dtype)
    with suppress(RuntimeError):
        for given, meant, causal in ((None, earlier, True), (blind_first, blind_first, False)):
            found = kernel(queries, keys, values, 0.1, given, causal)
            for part, expected in zip(found, plain(queries, keys, values, 0.1, meant), strict=True):
                close = torch.allclose(part[:, :, 1:], expected[:, :, 1:], rtol=0.05, atol=0.05)
                if not (close and part.isfinite().all()):
                    return False
        return bool(found[1][:, :, 0].max() < -1e4)
    return False
