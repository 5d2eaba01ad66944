"""Makes a float32 model faster on an x86 CPU, by swapping some of its layers. Arithmetic stays in float32.

- Each linear layer's weights are *packed*: laid out once as their kernel wants them, and not at every call.
- Weights that float16 holds exactly, as it does those of most checkpoints saved in 16 bits, are packed as
  float16. A step of a few tokens, as in writing, then waits for half as much memory.
- A run that writes little or nothing keeps its weights in float32. Its steps have hundreds of tokens, for
  which that kernel is a fifth faster, and packing in float16 would take seconds. If small steps do come,
  each layer changes over by itself.
- Layers that read the same input, such as the projections for queries, keys and values, become one product.
- RMS norms make fewer passes over their input.
"""

import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers.pytorch_utils import Conv1D

from pytest_modeleval.models.engine.hardware import return_freed_memory
from pytest_modeleval.models.engine.norms import Norm, replace_if_rms_norm

Product = Callable[[Tensor], Tensor]
"""A linear layer as a function, from [..., input] to [..., output]."""

_LAYERS_WITH_ONE_INPUT = (("q_proj", "k_proj", "v_proj"), ("gate_proj", "up_proj"))

_USUAL_TOKENS = 64
"""The size of batch that the float32 layout is chosen for. It serves any other size too."""

_SMALL_STEPS_BEFORE_CHANGING = 32
"""So many steps in a row of at most `_USUAL_TOKENS` show that the model is writing at length after all."""

_MOST_THREADS = 4
"""Packing a layer takes one core, and a second copy of its weights."""

_MODULES_BETWEEN_RETURNS = 16
"""Returning the old weights' memory keeps the peak low, but each time the scratch space goes with it."""

_CACHED_KERNELS = 128
"""By default, code compiled for each size of batch is kept, which grows to a gigabyte in a long run."""

_FLOAT16_TOP_EXPONENT = 15
"""Weights are scaled to just under 2**15. The largest float16 is just under 2**16."""

_OUTPUTS_CHECKED_AT_ONCE = 1024


def pack_linear_layers(model: Any, large_steps: bool = False) -> None:
    """Swap the layers of a float32 model in place. It does nothing on a CPU without AVX2 or AVX-512.

    `large_steps` says that few tokens are expected to be written. It changes only speed and rounding.
    """
    if not torch.backends.mkldnn.is_available():
        return
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        return
    for setting in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(setting, str(_CACHED_KERNELS))

    # Only parents are listed, since a list of the layers themselves would keep their old weights alive.
    parents = [module for module in model.modules() if list(module.children())]
    with ThreadPoolExecutor(min(torch.get_num_threads(), _MOST_THREADS)) as pool:
        for start in range(0, len(parents), _MODULES_BETWEEN_RETURNS):
            some_parents = parents[start : start + _MODULES_BETWEEN_RETURNS]
            list(pool.map(partial(_pack_children, large_steps=large_steps), some_parents))
            return_freed_memory()


def _pack_children(parent: Any, large_steps: bool) -> None:
    for names in _LAYERS_WITH_ONE_INPUT:
        layers: list[Any] = [getattr(parent, name, None) for name in names]
        if all(type(layer) is nn.Linear for layer in layers):
            joint = _JointLinear(layers, large_steps)
            for number, name in enumerate(names):
                # torch lets a function take a module's place only once the module is deleted.
                delattr(parent, name)
                setattr(parent, name, partial(joint.output_of, number))

    for name, child in list(parent.named_children()):
        if type(child) is nn.Linear:
            setattr(parent, name, PackedLinear(child.weight, child.bias, large_steps))
        elif type(child) is Conv1D:
            # GPT-2's linear layer, which keeps its weights transposed.
            setattr(parent, name, PackedLinear(child.weight.T, child.bias, large_steps))
        else:
            replace_if_rms_norm(child, _fused_rms_norm)


class PackedLinear(nn.Module):
    """A linear layer with packed weights. `weight` is [output, input]."""

    def __init__(self, weight: Tensor, bias: Tensor | None, large_steps: bool = False) -> None:
        super().__init__()
        # They may still be mapped from the checkpoint's file, so only copies are kept.
        weight = weight.detach().contiguous()
        self._bias = None if bias is None else bias.detach().clone()
        self._outputs = len(weight)
        self._small_steps = 0
        self._weight_to_pack: Tensor | None = None
        """While it expects large steps, its weights in the layout that their kernel reads."""
        if not large_steps:
            self._pack_for_writing(weight)
        elif _is_intel():
            # There torch's usual kernel, MKL's, is the fastest for large steps. Elsewhere it is far slower.
            self._weight_to_pack = weight.clone()
            self._product: Product = partial(functional.linear, weight=self._weight_to_pack, bias=self._bias)
        else:
            self._weight_to_pack = _in_onednn_layout(weight)
            self._product = _in_32_bits(self._weight_to_pack, self._bias)

    def forward(self, inputs: Tensor) -> Tensor:
        if not inputs.numel():
            return inputs.new_empty(*inputs.shape[:-1], self._outputs)
        if self._weight_to_pack is not None:
            is_small = inputs.numel() <= _USUAL_TOKENS * inputs.shape[-1]
            self._small_steps = self._small_steps + 1 if is_small else 0
            if self._small_steps >= _SMALL_STEPS_BEFORE_CHANGING:
                self._pack_for_writing(self._weight_to_pack.to_dense())
        return self._product(inputs)

    def _pack_for_writing(self, weight: Tensor) -> None:
        self._product = _in_16_bits(weight, self._bias) or _in_32_bits(_in_onednn_layout(weight), self._bias)
        self._weight_to_pack = None


@cache
def _is_intel() -> bool:
    with suppress(OSError):
        return b"GenuineIntel" in Path("/proc/cpuinfo").read_bytes()
    return False


def _in_onednn_layout(weight: Tensor) -> Tensor:
    packed: Tensor = torch.ops.mkldnn._reorder_linear_weight(weight, _USUAL_TOKENS)
    return packed


def _in_32_bits(packed: Tensor, bias: Tensor | None) -> Product:
    # The last three arguments say that no activation follows.
    return lambda inputs: torch.ops.mkldnn._linear_pointwise.default(inputs, packed, bias, "none", [], "")


def _in_16_bits(weight: Tensor, bias: Tensor | None) -> Product | None:
    """The product with weights kept as float16, or None if that would round any. Sums stay in float32.

    bfloat16 has fewer digits than float16, and a wider range. So its weights mostly fit once a power of two
    has moved them to the top of float16's range. The inputs are divided by the same power, which is exact.
    """
    kernel = getattr(torch.ops.quantized, "linear_dynamic_fp16", None)
    if not kernel or torch.backends.quantized.engine not in ("x86", "fbgemm"):
        return None
    largest = float(max(map(abs, weight.aminmax())))
    # Outside this range the scaled inputs could underflow, and packing would clip an infinity.
    if not 1e-10 < largest < 1e10:
        return None
    _, exponent = math.frexp(largest)
    scale = 2.0 ** (_FLOAT16_TOP_EXPONENT - exponent)
    scaled = weight * scale
    if not all(torch.equal(part.half().float(), part) for part in scaled.split(_OUTPUTS_CHECKED_AT_ONCE)):
        return None
    packed = torch.ops.quantized.linear_prepack_fp16(scaled, bias)
    inverse_scale = torch.tensor(1 / scale)
    return lambda inputs: kernel.default(inputs * inverse_scale, packed)


class _JointLinear:
    """Linear layers that read the same input, as one product.

    The model still calls them one by one. The first call computes for all, and the others take their share.
    """

    def __init__(self, layers: list[Any], large_steps: bool) -> None:
        self._widths = [len(layer.weight) for layer in layers]
        bias = None
        if any(layer.bias is not None for layer in layers):
            biases = [
                torch.zeros(len(layer.weight)) if layer.bias is None else layer.bias for layer in layers
            ]
            bias = torch.cat(biases)
        self._joint = PackedLinear(torch.cat([layer.weight for layer in layers]), bias, large_steps)
        self._inputs: Tensor | None = None
        self._unclaimed: dict[int, Tensor] = {}
        """The outputs for `_inputs` that no call has picked up yet, by the number of their layer."""

    def output_of(self, number: int, inputs: Tensor) -> Tensor:
        if inputs is not self._inputs or number not in self._unclaimed:
            self._unclaimed = dict(enumerate(self._joint.forward(inputs).split(self._widths, -1)))
            self._inputs = inputs
        output = self._unclaimed.pop(number)
        if not self._unclaimed:
            # Otherwise every layer would keep a step's activations alive.
            self._inputs = None
        return output


def _fused_rms_norm(module: Any, epsilon: float) -> Norm:
    epsilon_tensor = torch.tensor(epsilon)
    inverse_width = 1 / module.weight.shape[-1]

    def fused(inputs: Tensor) -> Tensor:
        # inputs / sqrt(epsilon + length**2 / width) * weight
        length = torch.linalg.vector_norm(inputs, dim=-1, keepdim=True)
        inverse_rms = epsilon_tensor.addcmul(length, length, value=inverse_width).rsqrt_()
        return (inputs * inverse_rms).mul_(module.weight)

    return fused
