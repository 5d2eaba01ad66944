"""Records a function's work on a GPU as a CUDA graph, which one launch then repeats.

A graph holds kernels and addresses, and none of the Python that chose them. So the function must take all
that can change from tensors that stay where they are, and must never look at a value on the device.
"""

import gc
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

_CAPTURING = threading.Lock()
"""torch allows one capture at a time in a process."""

_WAITED = "called a synchronizing CUDA operation"
"""torch's warning, in its debug mode for waits."""


class Recording(NamedTuple):
    replay: Callable[[], None]
    output: Tensor
    """Each replay writes its result here. It holds until any recording of the same recorder is replayed."""


class Recorder(Protocol):
    """Its recordings share their working memory, so none may be replayed once another was dropped."""

    def record(self, work: Callable[[], Tensor]) -> Recording:
        """May run `work`. If this raises, the device can still be used."""


class CudaRecorder:
    """Records on the current device."""

    def __init__(self) -> None:
        self._device = torch.cuda.current_device()
        self._pool = torch.cuda.graph_pool_handle()
        self._stream = torch.cuda.Stream(self._device)
        """The default stream cannot be recorded, and another recorder's will not do.

        Graphs use the memory that cuBLAS keeps for their stream, and torch frees it with any one of them.
        """

    def record(self, work: Callable[[], Tensor]) -> Recording:
        # Not `torch.cuda.graph`, which stays on its own stream if a capture fails.
        with _CAPTURING, torch.cuda.stream(self._stream):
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


@contextmanager
def _waits_refused() -> Iterator[None]:
    """Raise if this thread waits for the device. In a capture, a wait would leave torch in a poor state.

    torch can raise by itself, but then does so in every thread, and a pipeline's retriever may run in one.
    """
    thread, waits = threading.get_ident(), []

    def note_wait(message: Warning | str, *_: Any, **__: Any) -> None:
        if threading.get_ident() == thread and _WAITED in str(message):
            waits.append(message)

    mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="always"):
        warnings.showwarning = note_wait
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode(mode)
    if waits:
        raise RuntimeError(f"the model {_WAITED}")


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
