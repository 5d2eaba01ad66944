"""Runs the engine's CUDA code path on a CPU, with stand-ins for CUDA's kernels and graphs."""

from collections import Counter
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from pytest_modeleval.models.engine.capture import Recording
from pytest_modeleval.models.engine.hardware import TUNINGS

aten = torch.ops.aten
_LOOKS = ("cpu", "tolist", "item", "__bool__")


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


def flash_attention(
    query, key, value, cum_seq_q, cum_seq_k, max_q, max_k, dropout, is_causal, return_debug_mask,
    *, scale=None, seqused_k=None, in_float32=False,
):  # fmt: skip
    """Stands in for `aten._flash_attention_forward` on runs of keys. It refuses what that would misread too.

    With `in_float32` it takes that dtype as well, so that replies can be compared exactly.
    """
    if query.dtype not in (torch.float16, torch.bfloat16) and not in_float32:
        raise RuntimeError("FlashAttention only support fp16 and bf16 data type")
    (_, heads, features), runs = query.shape, len(cum_seq_q) - 1
    if features % 8 or features > 256:
        raise RuntimeError("FlashAttention forward only supports head dimension at most 256")
    assert (dropout, is_causal, return_debug_mask) == (0, False, False)
    assert key.shape == value.shape == (len(key), key.shape[1], features)
    assert heads % key.shape[1] == 0
    for tensor in (query, key, value):
        assert (tensor.dtype, tensor.stride(2)) == (query.dtype, 1)
        assert not any(step % 8 for step in (*tensor.stride()[:2], tensor.storage_offset()))
    for tensor, length in ((cum_seq_q, runs + 1), (cum_seq_k, runs + 1), (seqused_k, runs)):
        assert (tensor.dtype, tensor.shape, tensor.is_contiguous()) == (torch.int32, (length,), True)
    assert 0 < runs < 2**16
    counts, first_slots = cum_seq_q.diff(), cum_seq_k[:-1]
    assert (cum_seq_q[0], cum_seq_q[-1]) == (0, len(query))
    # With one query to a run, the kernel does not read `cum_seq_q`.
    assert (counts == 1).all() if max_q == 1 else ((counts >= 0) & (counts <= max_q)).all()
    assert ((seqused_k >= 0) & (seqused_k <= max_k)).all()
    assert ((first_slots >= 0) & (first_slots + seqused_k <= len(key))).all()

    is_query = torch.arange(max_q) < counts[:, None]
    is_key = torch.arange(max(1, int(seqused_k.max()))) < seqused_k[:, None]
    queries = query.new_zeros(runs, max_q, heads, features).index_put_((is_query,), query).float()
    slots = (first_slots[:, None] + torch.arange(is_key.shape[1])) * is_key
    keys, values = (
        pool[slots].float().where(is_key[..., None, None], 0).repeat_interleave(heads // key.shape[1], 2)
        for pool in (key, value)
    )
    scores = torch.einsum("rqhf,rkhf->rqhk", queries, keys) * scale
    scores.masked_fill_(~is_key[:, None, None], -torch.inf)
    is_empty = (seqused_k == 0)[:, None, None]
    output = torch.einsum("rqhk,rkhf->rqhf", scores.softmax(-1).masked_fill_(is_empty[..., None], 0), values)
    lse = scores.logsumexp(-1).masked_fill_(is_empty, torch.inf)
    return output[is_query].to(query.dtype), lse[is_query].T.contiguous(), *[torch.empty(0)] * 3


def _waits(function, args):
    """Whether an operation must look at values on the device."""
    if function.overloadpacket is aten.index_put_ and len(args[1]) == 1 and args[2].dim() == 0:
        # torch turns `tensor[mask] = number` into `masked_fill_`.
        return False
    if function.overloadpacket in (aten.index, aten.index_put, aten.index_put_):
        return any(index is not None and index.dtype == torch.bool for index in args[1])
    return function.overloadpacket in (aten.item, aten.is_nonzero) or bool(
        {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*function.tags}
    )


class Tape:
    """Stands in for a CUDA graph: it repeats the recorded operations on the very tensors that they had.

    So it fails as a graph would if a Python value or a new tensor was meant to reach a later step.
    """

    def record(self, work):
        calls = []

        class Recorded(TorchDispatchMode):
            def __torch_dispatch__(self, function, types, args=(), kwargs=None):
                is_from_host = function.overloadpacket is aten.lift_fresh and args[0].dim()
                if _waits(function, args) or is_from_host:
                    raise RuntimeError(f"operation not permitted when stream is capturing: {function}")
                # Views of their own, since a later operation may reshape a tensor in place.
                inputs = tree_map_only(torch.Tensor, torch.Tensor.detach, (args, kwargs or {}))
                result = function(*args, **kwargs or {})
                known = {leaf.untyped_storage().data_ptr() for leaf in _tensors(inputs)}
                outputs = [leaf.detach() for leaf in _tensors(result)]
                if any(leaf.untyped_storage().data_ptr() not in known for leaf in outputs):
                    calls.append((function, inputs, outputs))
                elif function._schema.is_mutable and torch.Tag.inplace_view not in function.tags:
                    calls.append((function, inputs, []))
                return result

        with _Calls(*_LOOKS, "tensor", "as_tensor", "numpy") as copies, Recorded():
            output = work()
        if copies.count:
            raise RuntimeError("operation not permitted when stream is capturing: a copy to or from the host")
        return Recording(partial(self.replay, calls), output)

    def replay(self, calls):
        # A replay is one launch, so `counted` must not see inside it.
        with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
            for function, (args, kwargs), outputs in calls:
                for output, result in zip(outputs, _tensors(function(*args, **kwargs)), strict=False):
                    output.copy_(result)


def _tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


class _Calls(TorchFunctionMode):
    """Counts the calls of torch's functions of these names."""

    def __init__(self, *names):
        super().__init__()
        self.count, self._names = 0, names

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.count += getattr(function, "__name__", "") in self._names
        return function(*args, **kwargs or {})


@contextmanager
def as_if_on_cuda(kernel=efficient_attention, flash=None, recorder=Tape, **tuning):
    """Unless told otherwise, flash attention here takes float32 too, so that every test meets it."""
    like_cuda = replace(TUNINGS["cuda"], recorder=recorder, **tuning)
    with (
        torch.library._scoped_library("aten", "IMPL") as library,
        patch.dict(TUNINGS, cpu=like_cuda),
        patch("pytest_modeleval.models.engine.weights.pack_linear_layers"),
    ):
        library.impl("_scaled_dot_product_efficient_attention", kernel, "CPU")
        library.impl("_flash_attention_forward", flash or partial(flash_attention, in_float32=True), "CPU")
        yield


@contextmanager
def counted():
    """Counts this thread's tensor operations, views included, and under "waits" each look at a value."""
    counts = Counter()

    class Operations(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            counts.update(["operations", function.overloadpacket.__name__])
            result = function(*args, **kwargs or {})
            counts["waits"] += _waits(function, args)
            if isinstance(result, torch.Tensor) and result.dtype == torch.float32:
                counts["largest float32"] = max(counts["largest float32"], result.numel())
            return result

    with _Calls(*_LOOKS) as looks, Operations():
        yield counts
    counts["waits"] += looks.count
