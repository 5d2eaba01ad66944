"""Decides how a checkpoint can run here, before its weights load: on which device, and with which engine.

Only the functions that need torch or transformers import them, since their answers are mostly cached.
"""

import math
import os
import platform
import sys
from copy import deepcopy
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psutil

from pytest_modeleval.errors import Misuse, describe
from pytest_modeleval.models.backend import Memo, ModelOptions

if TYPE_CHECKING:
    from pytest_modeleval.models.checkpoint.architecture import Architecture

# The engine

_DENSE_FAMILIES = (
    *("llama", "mistral", "ministral", "ministral3", "qwen2", "qwen3", "gpt2", "granite", "phi3", "smollm3"),
    *("gemma", "gemma2", "gemma3_text", "gemma4_text", "gemma4_unified_text", "olmo2", "olmo3", "glm4"),
)
_EXPERT_FAMILIES = ("mixtral", "qwen3_moe", "gpt_oss", "olmoe", "granitemoe", "glm4_moe")

ENGINE_FAMILIES = (*_DENSE_FAMILIES, *_EXPERT_FAMILIES)
"""The model types that the shared-prefix engine serves.

Their layers mix positions through causal attention alone. The tests compare each with `generate`.
"""

_VISION_WRAPPERS = ("gemma3", "gemma4", "gemma4_unified", "mistral3", "llava")
"""Vision-language models that hand plain text straight to their language model."""


def can_share_prefixes(architecture: "Architecture") -> bool:
    """Whether the shared-prefix engine gives this model's replies exactly. Otherwise the fallback runs it."""
    text_config = architecture.text_config
    if architecture.family not in (*ENGINE_FAMILIES, *_VISION_WRAPPERS):
        return False
    if text_config.model_type not in ENGINE_FAMILIES:
        return False
    # A prefix's keys must not depend on what follows it: neither on its length, nor on its tokens.
    if architecture.rope_fixed_until != math.inf or not getattr(text_config, "is_causal", True):
        return False
    return getattr(text_config, "use_bidirectional_attention", None) in (None, False, "vision")


# The device

MemoryShares = dict[int | str, int]
"""The bytes of weights that each GPU, by its number, and the CPU may hold."""

_WEIGHTS_SHARE = 0.85
"""Of a device's memory. The rest is for keys, values and activations."""


def choose_device(options: ModelOptions, memo: Memo) -> tuple[str, str]:
    """The device and the dtype: those asked for, or else CUDA in bfloat16, or else the CPU in float32."""
    present = ["cpu"] if options.device == "cpu" else memo(["devices", *_machine_key()], _devices)
    default_device = "cuda" if "cuda" in present else "cpu"
    device = options.device or default_device
    if device not in present:
        raise Misuse(
            f"--modeleval-device: torch finds no {device} on this machine. Use one of: {', '.join(present)}."
        )
    default_dtype = "bfloat16" if device.startswith("cuda") else "float32"
    return device, options.dtype or default_dtype


def memory_to_spread_over(device: str, weight_bytes: int, memo: Memo) -> MemoryShares | None:
    """Where the weights may go if they are too large for the first GPU. None if they stay on `device`."""
    # A user who names one card, as in `cuda:1`, gets that card alone.
    if device != "cuda":
        return None
    gpu_shares = [int(_WEIGHTS_SHARE * size) for size in memo(["GPU memory", *_machine_key()], _gpu_memory)]
    if weight_bytes <= gpu_shares[0]:
        return None
    return {**dict(enumerate(gpu_shares)), "cpu": int(_WEIGHTS_SHARE * psutil.virtual_memory().total)}


def _devices() -> list[str]:
    import torch

    devices = ["cpu"]
    cards = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if cards:
        devices += ["cuda", *(f"cuda:{card}" for card in range(cards))]
    if torch.backends.mps.is_available():
        devices.append("mps")
    return devices


def _gpu_memory() -> list[int]:
    import torch

    return [torch.cuda.get_device_properties(card).total_memory for card in range(torch.cuda.device_count())]


def _machine_key() -> list[object]:
    """All that the list of devices depends on, found without the seconds that importing torch takes."""
    boot_minute = psutil.boot_time() // 60
    library_path = os.environ.get("LD_LIBRARY_PATH")
    visibility = {name: value for name, value in os.environ.items() if name.endswith("_VISIBLE_DEVICES")}
    cards = sorted(path.name for path in Path("/dev").glob("nvidia[0-9]*"))
    return [platform.node(), boot_minute, sys.prefix, version("torch"), library_path, visibility, cards]


# Quantized weights

_QUANTIZER_PACKAGES = ("bitsandbytes", "compressed-tensors", "torchao", "gptqmodel", "optimum", "hqq")


def quantizer_versions() -> list[str | None]:
    """The version of each package that computes with quantized weights, or None where it is not installed."""
    versions: list[str | None] = []
    for package in _QUANTIZER_PACKAGES:
        try:
            versions.append(version(package))
        except PackageNotFoundError:
            versions.append(None)
    return versions


def require_quantizer(name: str, quantization: dict[str, Any], device: str) -> str:
    """The name of a checkpoint's quantization method. Raises `Misuse` if transformers cannot run it here."""
    from transformers.quantizers import AutoHfQuantizer

    try:
        quantizer = AutoHfQuantizer.from_config(deepcopy(quantization), pre_quantized=True)
        quantizer.validate_environment(device_map={"": device}, weights_only=True)
    except Exception as error:
        # transformers asks for the package `kernels`, which `hub_code` hides.
        if "kernels" in str(error):
            raise Misuse(
                f"{name} is quantized ({quantization.get('quant_method')}) in a way that needs code from the "
                "hub, which is never run. Serve the model and pass its URL."
            ) from None
        raise Misuse(
            f"{name} is quantized ({quantization.get('quant_method', 'in an unknown way')}), and cannot run "
            f"here: {describe(error)} Mend that, or serve the model and pass its URL."
        ) from None
    # transformers takes `load_in_4bit` or `load_in_8bit`, with no method named, for bitsandbytes.
    return str(quantization.get("quant_method", "bitsandbytes"))
