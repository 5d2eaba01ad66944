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
from torch import Tensor

from pytest_modeleval.models.engine.kernels import Kernel, fused_on_cpu, fused_on_cuda


@dataclass(frozen=True, slots=True)
class Tuning:
    """The sizes that suit one kind of device. `scheduler.BatchLimits` explains the first three."""

    rows: int
    step_tokens: int
    node_overhead: int
    logits_at_once: int
    """The most logits, counted as tokens times vocabulary, that are made at once when scoring."""
    fused_kernel: Kernel | None
    """Without one, attention runs in ordinary operations."""
    queued: bool
    """The device works through a queue, as a GPU does.

    Each operation then costs a launch, and each look at a value a wait. So few large calls beat many small
    ones, even if they compute some padding.
    """


TUNINGS = {
    # A CPU's matrix products are at full speed by these sizes, and more rows only take memory.
    "cpu": Tuning(
        rows=128,
        step_tokens=1024,
        node_overhead=512,
        logits_at_once=2**23,
        fused_kernel=fused_on_cpu,
        queued=False,
    ),
    "cuda": Tuning(
        rows=256,
        step_tokens=4096,
        node_overhead=1024,
        logits_at_once=2**27,
        fused_kernel=fused_on_cuda,
        queued=True,
    ),
    "mps": Tuning(
        rows=64,
        step_tokens=512,
        node_overhead=1024,
        logits_at_once=2**25,
        fused_kernel=None,
        queued=True,
    ),
}


def send(numbers: Any, device: torch.device, dtype: type = np.int64) -> Tensor:
    """Put numbers on the device as a tensor. On CUDA this does not wait for the work that is queued."""
    return torch.from_numpy(np.asarray(numbers, dtype)).to(device, non_blocking=device.type == "cuda")


# The memory budget

_BUDGET_SHARE = 0.5
"""Of the free memory. The rest is for activations, scorers and a second model."""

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
    if device.type == "cuda":
        free, _total = torch.cuda.mem_get_info(device)
    else:
        free = min([psutil.virtual_memory().available, *cgroup_headroom()])
    return int(_BUDGET_SHARE * free)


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
    except (MemoryError, torch.OutOfMemoryError):
        return True
    except RuntimeError as error:
        # On some devices a failed allocation has no error class of its own.
        if any(message in str(error).lower() for message in _OUT_OF_MEMORY_MESSAGES):
            return True
        raise
    return False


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
    """Hand freed tensors back to the system. glibc keeps them, which can double a small model's memory."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)
