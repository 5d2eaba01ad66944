"""How the engine's work is sized for each kind of device."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pytest_modeleval.models.engine.kernels import fused_on_cpu, fused_on_cuda


@dataclass(frozen=True, slots=True)
class Tuning:
    rows: int
    step_tokens: int
    worth_sharing: int
    logits_at_once: int
    kernel: Callable[..., tuple[Tensor, Tensor]] | None
    queued: bool
    """The device works through a queue, so each operation costs a launch, and each look at a value a wait."""


TUNINGS = {
    # A CPU's matrix products are at full speed by this size, and more rows only take memory.
    "cpu": Tuning(128, 1024, 512, 2**23, fused_on_cpu, queued=False),
    "cuda": Tuning(256, 4096, 1024, 2**27, fused_on_cuda, queued=True),
    "mps": Tuning(64, 512, 1024, 2**25, None, queued=True),
}


def send(numbers: Any, device: torch.device, kind: type = np.int64) -> Tensor:
    """Numbers as a tensor on the device, without waiting for the work that is queued there."""
    return torch.from_numpy(np.asarray(numbers, kind)).to(device, non_blocking=device.type == "cuda")
