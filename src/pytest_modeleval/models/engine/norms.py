"""Gives a model's RMS norms a faster `forward`. As transformers writes one, it is eight operations."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

Norm = Callable[[Tensor], Tensor]


def use_torch_rms_norm(model: Any) -> None:
    """For a GPU, where recent versions of torch make it one kernel."""
    for module in model.modules():
        replace_if_rms_norm(module, _torch_rms_norm)


def replace_if_rms_norm(module: Any, make: Callable[[Any, float], Norm]) -> None:
    """Use `make(module, epsilon)`, if a trial shows that it computes the same as the module's own code."""
    weight = getattr(module, "weight", None)
    epsilon = getattr(module, "variance_epsilon", None)
    if not type(module).__name__.endswith("RMSNorm") or weight is None or not epsilon:
        return
    faster = make(module, epsilon)
    # Epsilon shows in the smallest inputs, and the squares of the largest are too much for float16.
    ramp = torch.linspace(-1, 2, weight.numel()).view(weight.shape)
    trial = torch.stack([ramp / 1000, ramp, ramp * 1000]).to(weight)
    precision = torch.finfo(weight.dtype)
    relative, absolute = max(1e-5, 2 * precision.eps), max(1e-8, precision.tiny)
    if torch.allclose(module(trial), faster(trial), rtol=relative, atol=absolute):
        module.forward = faster


def _torch_rms_norm(module: Any, epsilon: float) -> Norm:
    return partial(
        functional.rms_norm, normalized_shape=module.weight.shape, weight=module.weight, eps=epsilon
    )
