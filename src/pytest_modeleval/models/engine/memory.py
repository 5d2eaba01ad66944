"""How much memory a model's work may take, and what running out of it looks like."""

import ctypes
import platform
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil
import torch

_SHARE = 0.5
"""The rest is for activations, scorers and a second model."""

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3
_CGROUP_FILES = (
    ("", "memory.max", "anon"),
    ("memory", "memory.limit_in_bytes", "total_rss"),
)


def memory_budget(device: torch.device) -> int:
    """The bytes that keys and values may take, once the weights are loaded."""
    if device.type == "cuda":
        return int(_SHARE * torch.cuda.mem_get_info(device)[0])
    return int(_SHARE * min([psutil.virtual_memory().available, *cgroup_headroom()]))


def cgroup_headroom(root: Path = Path("/")) -> list[int]:
    """What is left under each limit of a container or a job scheduler, in both versions of cgroups."""
    groups = {Path()}
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            group = Path(line.split(":", 2)[2].lstrip("/"))
            groups |= {group, *group.parents}
    left = []
    for group in groups:
        for controller, limit, used in _CGROUP_FILES:
            folder = root / "sys/fs/cgroup" / controller / group
            # An unlimited group says "max". Cached files do not count as used: they make way.
            with suppress(OSError, ValueError, KeyError):
                usage = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
                left.append(max(0, int((folder / limit).read_text()) - int(usage[used])))
    return left


def reuse_freed_memory() -> None:
    """Keep one layer's freed activations for the next. Fresh pages from the system are slow to come by."""
    if _GLIBC:
        for setting, size in ((_M_MMAP_THRESHOLD, 2**25), (_M_TOP_PAD, 2**26), (_M_TRIM_THRESHOLD, 2**28)):
            _GLIBC.mallopt(setting, size)


def return_freed_memory() -> None:
    """Hand freed tensors back to the system. glibc keeps them, which can double a small model's memory."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)


def ran_out_of_memory(work: Callable[[], object]) -> bool:
    """Do the work, and say whether memory ran out. By then the tensors of a failed attempt are free."""
    try:
        work()
    except (MemoryError, torch.OutOfMemoryError):
        return True
    except RuntimeError as error:
        if any(
            sign in str(error).lower() for sign in ("out of memory", "allocate memory", "not enough memory")
        ):
            return True
        raise
    return False
