"""Records a function's work on a GPU as a CUDA graph, which one launch then repeats.

A graph holds kernels and addresses, and none of the Python that chose them. So the function must take all
that can change from tensors that stay where they are, and must never look at a value on the device.
"""

import gc
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

_CAPTURING = threading.Lock()
"""torch allows one capture at a time in a process."""


class Recording(NamedTuple):
    replay: Callable[[], None]
    output: Tensor
    """Each replay writes its result here. It holds until any recording of the same recorder is replayed."""


class Recorder(Protocol):
    """Its recordings share their working memory, which is freed with the last of them."""

    def record(self, work: Callable[[], Tensor]) -> Recording:
        """May run `work`. If this raises, the device can still be used."""


class CudaRecorder:
    """Records on the current device."""

    def __init__(self) -> None:
        self._device = torch.cuda.current_device()
        self._pool = torch.cuda.graph_pool_handle()

    def record(self, work: Callable[[], Tensor]) -> Recording:
        # Not `torch.cuda.graph`, which stays on its own stream if a capture fails.
        stream = _capture_stream(self._device)
        with _CAPTURING, torch.cuda.stream(stream):
            torch.cuda.synchronize()
            try:
                # Libraries set themselves up in their first call of each size, which cannot be recorded.
                with _waits_refused():
                    work()
            finally:
                torch.cuda.synchronize()
            # Memory that torch has cached cannot be given to the graph once the capture has begun.
            torch.cuda.empty_cache()
            return self._capture(work)

    def _capture(self, work: Callable[[], Tensor]) -> Recording:
        graph = torch.cuda.CUDAGraph()
        with _no_collection():
            # Other threads may go on using the device.
            graph.capture_begin(self._pool, capture_error_mode="thread_local")
            try:
                output = work()
            finally:
                self._end(graph)
        return Recording(graph.replay, output)

    def _end(self, graph: Any) -> None:
        try:
            graph.capture_end()
        except RuntimeError:
            # After a capture that CUDA declared invalid, torch's allocator may believe that it goes on, and
            # then never frees memory again. The function that tells it has had two names.
            for name in ("_cuda_endAllocateToPool", "_cuda_endAllocateCurrentStreamToPool"):
                with suppress(AttributeError, RuntimeError):
                    getattr(torch._C, name)(self._device, self._pool)
            # CUDA reports the failure once more, at the next launch.
            with suppress(RuntimeError):
                torch.zeros(1, device="cuda").add_(1)
            raise


@cache
def _capture_stream(device: int) -> Any:
    """The default stream cannot be recorded. There is one other, since cuBLAS keeps memory for each."""
    return torch.cuda.Stream(device)


@contextmanager
def _waits_refused() -> Iterator[None]:
    """Make a wait for the device an ordinary error. In a capture, it would leave torch in a poor state."""
    mode = torch.cuda.get_sync_debug_mode()
    # torch warns that it may miss some waits.
    with warnings.catch_warnings(action="ignore"):
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(mode)


@contextmanager
def _no_collection() -> Iterator[None]:
    """The garbage collector could free an older graph, which would make the capture invalid."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
