"""Chooses where, and at what precision, a model runs."""

import os
import platform
import sys
from importlib.metadata import version
from pathlib import Path

import psutil

from pytest_modeleval.errors import Misuse
from pytest_modeleval.models.backend import Memo, ModelOptions

Shares = dict[int | str, int]
"""The bytes of weights that each GPU, by its number, and the CPU may hold."""

_WEIGHTS_SHARE = 0.85
"""The rest of a device's memory is for keys, values and activations."""


def choose_device(options: ModelOptions, memo: Memo) -> tuple[str, str]:
    """The device and the dtype."""
    present = ["cpu"] if options.device == "cpu" else memo(["devices", *_machine()], _devices)
    device = options.device or ("cuda" if "cuda" in present else "cpu")
    if device not in present:
        raise Misuse(
            f"--modeleval-device: torch finds no {device} on this machine. Use one of: {', '.join(present)}."
        )
    return device, options.dtype or ("bfloat16" if device.startswith("cuda") else "float32")


def memory_to_spread_over(device: str, weight_bytes: int, memo: Memo) -> Shares | None:
    """Where the weights go if they are too many for one GPU. Else None."""
    if device != "cuda":
        return None
    shares = [int(_WEIGHTS_SHARE * size) for size in memo(["GPU memory", *_machine()], _gpu_memory)]
    if weight_bytes <= shares[0]:
        return None
    return {**dict(enumerate(shares)), "cpu": int(_WEIGHTS_SHARE * psutil.virtual_memory().total)}


def _gpu_memory() -> list[int]:
    import torch

    return [torch.cuda.get_device_properties(at).total_memory for at in range(torch.cuda.device_count())]


def _machine() -> list[object]:
    """What the list of devices depends on, found without the seconds that importing torch takes."""
    settings = {name: value for name, value in os.environ.items() if name.endswith("_VISIBLE_DEVICES")}
    cards = sorted(path.name for path in Path("/dev").glob("nvidia[0-9]*"))
    libraries = os.environ.get("LD_LIBRARY_PATH")
    return [
        platform.node(),
        psutil.boot_time() // 60,
        sys.prefix,
        version("torch"),
        libraries,
        settings,
        cards,
    ]


def _devices() -> list[str]:
    import torch

    cards = torch.cuda.device_count() if torch.cuda.is_available() else 0
    cuda = ["cuda", *(f"cuda:{index}" for index in range(cards))] if cards else []
    return ["cpu", *cuda, *(["mps"] if torch.backends.mps.is_available() else [])]
