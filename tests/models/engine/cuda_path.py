"""Runs the engine's CUDA code path on a CPU, and counts its operations."""

from collections import Counter
from contextlib import contextmanager
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from pytest_modeleval.models.engine.hardware import TUNINGS


def efficient_attention(query, key, value, bias, weights, dropout=0.0, is_causal=False, *, scale=None):
    """Stands in for CUDA's kernel, with its demands on its inputs and its padded second result."""
    assert query.shape[:2] == key.shape[:2] == value.shape[:2]
    for tensor in (query, key, value, *([] if bias is None else [bias])):
        assert (tensor.dim(), tensor.dtype, tensor.stride(3)) == (4, query.dtype, 1)
        assert not any(step % 8 for step in (*tensor.stride()[:3], tensor.storage_offset()))
    assert bias is None or bias.shape == (*query.shape[:3], key.shape[2])
    output, weight = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(
        query, key, value, is_causal=is_causal, attn_mask=bias, scale=scale
    )
    padded = torch.nn.functional.pad(weight, (0, -query.shape[2] % 32), value=torch.inf)
    return output.transpose(1, 2).contiguous().transpose(1, 2), padded, torch.empty(()), torch.empty(())


@contextmanager
def as_if_on_cuda(kernel=efficient_attention):
    with torch.library._scoped_library("aten", "IMPL") as library, patch.dict(TUNINGS, cpu=TUNINGS["cuda"]):
        library.impl("_scaled_dot_product_efficient_attention", kernel, "CPU")
        yield


@contextmanager
def counted():
    """Counts this thread's tensor operations, views included, and under "waits" each look at a value."""
    counts = Counter()

    class Operations(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            counts.update(["operations", function.overloadpacket.__name__])
            result = function(*args, **kwargs or {})
            if {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*function.tags}:
                by_integers = function is torch.ops.aten.index.Tensor and all(
                    index is None or index.dtype == torch.long for index in args[1]
                )
                counts["waits"] += not by_integers
            if isinstance(result, torch.Tensor) and result.dtype == torch.float32:
                counts["largest float32"] = max(counts["largest float32"], result.numel())
            return result

    class Copies(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            counts["waits"] += getattr(function, "__name__", "") in ("cpu", "tolist", "item", "__bool__")
            return function(*args, **kwargs or {})

    with Copies(), Operations():
        yield counts
