"""Checks, before its weights load, that a quantized checkpoint can run here."""

from copy import deepcopy
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from pytest_modeleval.errors import Misuse, describe

_PACKAGES = ("bitsandbytes", "compressed-tensors", "torchao", "gptqmodel", "optimum", "hqq")


def quantization_of(settings: dict[str, Any]) -> dict[str, Any] | None:
    """From a config.json. A vision-language model may have it for its text part alone."""
    found = settings.get("quantization_config") or (settings.get("text_config") or {}).get(
        "quantization_config"
    )
    return found or None


def package_versions() -> list[str | None]:
    """Of the packages that compute with quantized weights."""
    return list(map(_version, _PACKAGES))


def require_quantizer(name: str, quantization: dict[str, Any], device: str) -> str:
    """The method's name, once transformers has found all that it needs."""
    from transformers.quantizers import AutoHfQuantizer

    try:
        quantizer = AutoHfQuantizer.from_config(deepcopy(quantization), pre_quantized=True)
        quantizer.validate_environment(device_map={"": device}, weights_only=True)
    except Exception as error:
        if "kernels" in str(error):
            raise Misuse(
                f"{name} is quantized ({quantization.get('quant_method')}) in a way that needs code from the "
                "hub, which is never run. Serve the model and pass its URL."
            ) from None
        raise Misuse(
            f"{name} is quantized ({quantization.get('quant_method', 'in an unknown way')}), and cannot run "
            f"here: {describe(error)} Mend that, or serve the model and pass its URL."
        ) from None
    return str(quantization.get("quant_method", "bitsandbytes"))


def _version(package: str) -> str | None:
    try:
        return version(package)
    except PackageNotFoundError:
        return None
