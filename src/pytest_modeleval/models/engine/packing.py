"""Faster layers for a float32 model on the CPU. Above all, weights are laid out for their kernel once."""

import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from pytest_modeleval.models.engine.memory import return_freed_memory

_USUAL_ROWS = 64
_MOST_AT_ONCE = 4
"""Packing a layer takes one core, and a second copy of its weights."""
_MODULES_BETWEEN_RETURNS = 16
"""Returning the old weights' memory keeps the peak low, but each time the scratch space goes with it."""
_SAME_INPUT = (("q_proj", "k_proj", "v_proj"), ("gate_proj", "up_proj"))

Product = Callable[[Tensor], Tensor]


def _in_32_bits(weight: Tensor, bias: Tensor | None) -> Product:
    packed = torch.ops.mkldnn._reorder_linear_weight(weight, _USUAL_ROWS)
    return lambda inputs: torch.ops.mkldnn._linear_pointwise.default(inputs, packed, bias, "none", [], "")


def _in_16_bits(weight: Tensor, bias: Tensor | None) -> Product | None:
    """Half the memory to read at each step, if float16 holds every weight exactly. Sums stay in float32.

    A bfloat16 checkpoint's weights fit once a power of two has moved them to the top of float16's range.
    """
    kernel = getattr(torch.ops.quantized, "linear_dynamic_fp16", None)
    if not kernel or torch.backends.quantized.engine not in ("x86", "fbgemm"):
        return None
    largest = float(max(map(abs, weight.aminmax())))
    # Outside this range the scaled inputs could underflow, and packing would clip an infinity.
    if not 1e-10 < largest < 1e10:
        return None
    scale = 2.0 ** (15 - math.frexp(largest)[1])
    scaled = weight * scale
    if not all(torch.equal(rows.half().float(), rows) for rows in scaled.split(1024)):
        return None
    packed, back = torch.ops.quantized.linear_prepack_fp16(scaled, bias), torch.tensor(1 / scale)
    return lambda inputs: kernel.default(inputs * back, packed)


class PackedLinear(nn.Module):
    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        weight, bias = weight.contiguous(), None if bias is None else bias.clone()
        self._product = _in_16_bits(weight, bias) or _in_32_bits(weight, bias)
        self._width = len(weight)

    def forward(self, inputs: Tensor) -> Tensor:
        if not inputs.numel():
            return inputs.new_empty(*inputs.shape[:-1], self._width)
        return self._product(inputs)


class _Joint:
    """Layers that read the same input, as one product. The first to be called computes it for all."""

    def __init__(self, layers: list[Any]) -> None:
        biases = [torch.zeros(len(layer.weight)) if layer.bias is None else layer.bias for layer in layers]
        bias = torch.cat(biases) if any(layer.bias is not None for layer in layers) else None
        self._whole = PackedLinear(torch.cat([layer.weight for layer in layers]), bias)
        self._widths = [len(layer.weight) for layer in layers]
        self._ready: dict[int, tuple[Tensor, Tensor]] = {}

    def product(self, number: int, inputs: Tensor) -> Tensor:
        if number not in self._ready or self._ready[number][0] is not inputs:
            outputs = self._whole.forward(inputs).split(self._widths, -1)
            self._ready = {at: (inputs, output) for at, output in enumerate(outputs)}
        return self._ready.pop(number)[1]


def _fuse_norm(module: Any) -> None:
    """An RMS norm in fewer passes over its input, if the module gives the same."""
    weight, epsilon = getattr(module, "weight", None), getattr(module, "variance_epsilon", None)
    if type(module).__name__.endswith("RMSNorm") and weight is not None and epsilon:
        floor, share = torch.tensor(epsilon), 1 / weight.shape[-1]

        def fused(inputs: Tensor) -> Tensor:
            length = torch.linalg.vector_norm(inputs, dim=-1, keepdim=True)
            return (inputs * floor.addcmul(length, length, value=share).rsqrt_()).mul_(module.weight)

        sample = torch.linspace(-1, 2, weight.numel()).view(1, *weight.shape)
        if torch.allclose(module(sample), fused(sample), rtol=1e-5):
            module.forward = fused


def pack_linear_layers(model: Any) -> None:
    """Swap in `PackedLinear` layers, for a float32 model on the CPU. The arithmetic stays in float32."""
    if not torch.backends.mkldnn.is_available() or torch.backends.cpu.get_cpu_capability() not in (
        "AVX2",
        "AVX512",
    ):
        return
    # By default, code compiled for each size of batch is kept, which grows to a gigabyte in a long run.
    for setting in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(setting, "128")
    parents = [module for module in model.modules() if [*module.children()]]
    with ThreadPoolExecutor(min(torch.get_num_threads(), _MOST_AT_ONCE)) as pool:
        for start in range(0, len(parents), _MODULES_BETWEEN_RETURNS):
            list(pool.map(_pack_children, parents[start : start + _MODULES_BETWEEN_RETURNS]))
            return_freed_memory()


def _pack_children(module: Any) -> None:
    for names in _SAME_INPUT:
        layers: list[Any] = [getattr(module, name, None) for name in names]
        if all(type(layer) is nn.Linear for layer in layers):
            joint = _Joint(layers)
            for number, name in enumerate(names):
                delattr(module, name)
                setattr(module, name, partial(joint.product, number))
    for name, layer in list(module.named_children()):
        if type(layer) in (nn.Linear, Conv1D):
            weight = layer.weight.T if isinstance(layer, Conv1D) else layer.weight
            setattr(module, name, PackedLinear(weight, layer.bias))
        else:
            _fuse_norm(layer)
