"""Keeps libraries from downloading code and running it.

transformers, bitsandbytes and others fetch compiled kernels from the hub whenever the package `kernels` is
installed. That needs a network, and neither the cache key nor the manifest could say which code ran.
They have no switch in common, but each falls back on code of its own when the package is missing.

So the package is hidden, from the whole process and for good. That process is the model host, where the
user's pipelines and tools run too, or else `modeleval overlap`. It is never pytest's.

A package that was imported already is left alone, since transformers would then crash for the lack of it.
So both of those processes hide it before they import any code of the user's.
"""

import sys
from copy import deepcopy
from importlib import metadata
from typing import Any

_IMPLEMENTATIONS = ("_attn_implementation", "_experts_implementation")
"""Settings that choose the code of a layer. They change how fast it is, and not what it computes."""


def hide_hub_kernels() -> None:
    """Make the hub's `kernels` look uninstalled to this process. Call it before transformers is imported."""
    try:
        metadata.distribution("kernels")
    except metadata.PackageNotFoundError:
        # Any module of that name is then the user's own.
        return
    modules: dict[str, Any] = sys.modules
    # None in place of a module makes importing it fail, and `find_spec` find nothing.
    modules.setdefault("kernels", None)


def without_hub_kernels(config: Any) -> Any:
    """A copy of a model's configuration that needs no kernel from the hub."""
    config = deepcopy(config)
    for setting in _IMPLEMENTATIONS:
        # Any value but "eager" may name a repository, or stand for one. None lets transformers choose.
        if getattr(config, setting, None) != "eager":
            setattr(config, setting, None)
    for part in (config, config.get_text_config()):
        quantization = getattr(part, "quantization_config", None)
        if isinstance(quantization, dict) and quantization.get("quant_method") in ("fp8", "mxfp4"):
            # transformers can multiply such weights only with a hub kernel.
            quantization["dequantize"] = True
    return config
