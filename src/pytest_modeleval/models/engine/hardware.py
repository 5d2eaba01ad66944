"""What the engines need to know of a device: how to size their work for it, and how much memory it has."""

import ctypes
import platform
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
import torch
from numpy.typing import NDArray
from torch import Tensor

from pytest_modeleval.models.engine.capture import CudaRecorder, Recorder
from pytest_modeleval.models.engine.kernels import Kernel, fused_on_cpu, fused_on_cuda

Integers = NDArray[Any]


@dataclass(frozen=True, slots=True)
class Tuning:
    """The sizes that suit one kind of device. `scheduler.BatchLimits` explains the first five."""

    rows: int
    step_tokens: int
    node_overhead: int
    page: int
    admission_pause: int
    logits_at_once: int
    """The most logits, counted as tokens times vocabulary, that are scored or sampled at once."""
    fused_kernel: Kernel | None
    """Without one, attention runs in ordinary operations."""
    queued: bool
    """The device works through a queue, as a GPU does.

    Each operation then costs a launch, and each look at a value a wait. So few large calls beat many small
    ones, even if they compute some padding.
    """
    recorder: Callable[[], Recorder] | None = None
    """Where a step can be recorded and replayed. There Python also works one step ahead of the device."""


TUNINGS = {
    # A CPU's matrix products are at full speed by these sizes, and more rows only take memory.
    "cpu": Tuning(
        rows=128,
        step_tokens=1024,
        node_overhead=512,
        page=64,
        admission_pause=0,
        logits_at_once=2**23,
        fused_kernel=fused_on_cpu,
        queued=False,
    ),
    "cuda": Tuning(
        rows=2048,
        step_tokens=4096,
        node_overhead=1024,
        # Each page has a query to read and a result to join, and flash attention skips its empty slots.
        page=256,
        admission_pause=16,
        logits_at_once=2**26,
        fused_kernel=fused_on_cuda,
        queued=True,
        recorder=CudaRecorder,
    ),
    "mps": Tuning(
        rows=64,
        step_tokens=512,
        node_overhead=1024,
        page=64,
        admission_pause=0,
        logits_at_once=2**25,
        fused_kernel=None,
        queued=True,
    ),
}


def send(numbers: Any, device: torch.device, dtype: type = np.int64) -> Tensor:
    """Put numbers on the device as a tensor. On CUDA this does not wait for the work that is queued."""
    tensor = torch.from_numpy(np.asarray(numbers, dtype))
    if device.type == "cuda":
        # Only a copy from pinned memory never waits.
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def fetch(tensor: Tensor) -> Callable[[], NDArray[Any]]:
    """Start to bring a tensor back. The function that is returned waits for it, and for no later work."""
    if not tensor.is_cuda:
        return lambda: tensor.cpu().numpy()
    copy = tensor.to("cpu", non_blocking=True)
    arrival = torch.cuda.current_stream(tensor.device).record_event()

    def wait() -> NDArray[Any]:
        arrival.synchronize()
        return copy.numpy()

    return wait


# The memory budget

_BUDGET_SHARE = 0.5
"""Of the free memory. The rest is for activations, scorers and a second model."""

_SHARE_WHEN_ALONE = 0.9
_WORKING_BYTES = 2 * 2**30
"""A model that has a GPU to itself takes that share of what is free, less this, for keys and values."""
_SHARE_OF_A_SHARED_CARD = 0.25
"""Of all its memory. What is free depends on how far the other model has loaded, and must not set batches."""
_BUDGET_UNIT = 2**28
"""What is free on an idle GPU varies by a few megabytes, which this rounds away."""

_OUT_OF_MEMORY_MESSAGES = ("out of memory", "allocate memory", "not enough memory")


class _CgroupLayout(NamedTuple):
    folder: str
    """Below /sys/fs/cgroup."""
    limit_file: str
    usage_key: str
    """In memory.stat. It leaves out cached files, which make way when memory is needed."""


_CGROUP_LAYOUTS = (
    _CgroupLayout("", "memory.max", "anon"),  # Version 2
    _CgroupLayout("memory", "memory.limit_in_bytes", "total_rss"),  # Version 1
)


def memory_budget(device: torch.device) -> int:
    """The bytes that keys and values may take. Call it once the weights are loaded."""
    return int(_BUDGET_SHARE * _in_whole_units(free_memory(device)))


def free_memory(device: torch.device) -> int:
    if device.type == "cuda":
        free: int = torch.cuda.mem_get_info(device)[0]
        return free
    return min([psutil.virtual_memory().available, *cgroup_headroom()])


def cache_budget(device: torch.device, alone: bool) -> int:
    """Like `memory_budget`, for an engine that knows what it stores and so can fill a GPU."""
    if device.type != "cuda":
        return memory_budget(device)
    torch.cuda.empty_cache()
    return gpu_budget(*torch.cuda.mem_get_info(device), alone)


def gpu_budget(free: int, total: int, alone: bool) -> int:
    free = _in_whole_units(free)
    if alone:
        return int(max(_BUDGET_SHARE * free, _SHARE_WHEN_ALONE * free - _WORKING_BYTES))
    return int(min(_BUDGET_SHARE * free, _SHARE_OF_A_SHARED_CARD * total))


def _in_whole_units(free: int) -> int:
    return free - free % _BUDGET_UNIT if free > _BUDGET_UNIT else free


def cgroup_headroom(root: Path = Path("/")) -> list[int]:
    """The bytes left under each memory limit that a container or a job scheduler puts on this process."""
    # The limits of the process's own groups apply, and so do those of all groups above them.
    groups = {Path()}
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            # Such as `4:memory:/docker/abc`.
            group = Path(line.split(":", 2)[2].lstrip("/"))
            groups |= {group, *group.parents}

    headroom = []
    for group in groups:
        for layout in _CGROUP_LAYOUTS:
            folder = root / "sys/fs/cgroup" / layout.folder / group
            # The files may be absent, and a group without a limit says "max".
            with suppress(OSError, ValueError, KeyError):
                usage = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
                limit = int((folder / layout.limit_file).read_text())
                headroom.append(max(0, limit - int(usage[layout.usage_key])))
    return headroom


def ran_out_of_memory(work: Callable[[], object]) -> bool:
    """Do the work, and say whether memory ran out.

    An exception keeps the tensors of the failed attempt alive. By the time that this returns, they are free.
    """
    try:
        work()
    except Exception as error:
        if is_out_of_memory(error):
            return True
        raise
    return False


def is_out_of_memory(error: Exception) -> bool:
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        return True
    # On some devices a failed allocation has no error class of its own.
    return isinstance(error, RuntimeError) and any(
        message in str(error).lower() for message in _OUT_OF_MEMORY_MESSAGES
    )


# glibc's allocator, which tensors on the CPU come from

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
# The numbers of `mallopt`'s settings, from malloc.h.
_M_TRIM_THRESHOLD = -1
_M_TOP_PAD = -2
_M_MMAP_THRESHOLD = -3
_MIB = 2**20


def reuse_freed_memory() -> None:
    """Keep one layer's freed activations for the next, since fresh memory from the system is slow."""
    if _GLIBC:
        _GLIBC.mallopt(_M_MMAP_THRESHOLD, 32 * _MIB)
        _GLIBC.mallopt(_M_TOP_PAD, 64 * _MIB)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, 256 * _MIB)


def return_freed_memory() -> None:
    """Hand freed tensors back to the system. glibc keeps them, which can double a small model's memory.

    So does torch on CUDA, where a small tensor could then settle in an old pool and keep all of it taken.
    """
    if _GLIBC:
        _GLIBC.malloc_trim(0)
    torch.cuda.empty_cache()
