"""Saves a copy of a loaded model or tokenizer, for another process to read."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import extract_model_from_parallel

from pytest_modeleval.errors import Misuse
from pytest_modeleval.files import read_text, shown, write_text

_ADDED_BY_PEFT = ("lora_", ".modules_to_save.", ".trainable_tokens_")
"""A weight whose name holds one of these is the adapter's."""
_PEFT_WRAPPERS = (".base_layer.", ".original_module.", ".token_adapter.")
"""peft moves each weight that it wraps down a level: `q_proj.weight` becomes `q_proj.base_layer.weight`."""


@contextmanager
def saved(loaded: Any, folder: Path) -> Iterator[str]:
    """Yield the name of a copy in `folder`, which is then removed."""
    if isinstance(loaded, torch.nn.Module):
        _refuse_sharded(loaded)
        # Take off the wrappers of data parallelism and of `torch.compile`.
        loaded = extract_model_from_parallel(loaded, keep_torch_compile=False)
    if not hasattr(loaded, "save_pretrained"):
        raise Misuse(f"A {type(loaded).__name__} cannot be saved. Give a transformers model and tokenizer.")
    # A process that was killed may have left a copy here.
    shutil.rmtree(folder, ignore_errors=True)
    try:
        is_peft_model = hasattr(loaded, "get_model_status")
        if is_peft_model:
            yield shown(_save_adapter_and_base(loaded, folder))
        else:
            loaded.save_pretrained(folder)
            yield shown(folder)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _refuse_sharded(model: torch.nn.Module) -> None:
    """Gathering the parts would take every process, and `evaluate` has let the others go on."""
    class_names = {type(part).__name__ for part in (*model.modules(), *model.parameters())}
    is_sharded_by_torch = bool(class_names & {"FullyShardedDataParallel", "DTensor"})
    is_sharded_by_deepspeed = any(hasattr(parameter, "ds_id") for parameter in model.parameters())
    if is_sharded_by_torch or is_sharded_by_deepspeed:
        raise Misuse("model: its weights are sharded over processes. Save a checkpoint, and name its folder.")


def _save_adapter_and_base(model: Any, folder: Path) -> Path:
    """Save a peft model's active adapter, and return its folder.

    The base that is in memory is saved beside it, since the one that the adapter names may differ.
    """
    status = model.get_model_status()
    # `enabled` is a string if only some layers are.
    if status.enabled is not True or status.merged_adapters or len(status.active_adapters) != 1:
        raise Misuse("model: it must have one active adapter, enabled and not merged. Or pass a plain model.")
    [adapter] = status.active_adapters
    base = model.get_base_model()
    base.save_pretrained(folder / "base", state_dict=_weights_without_adapters(base))
    model.save_pretrained(folder / "adapter", selected_adapters=[adapter], save_embedding_layers=False)

    # peft puts an adapter in a folder of its own name, unless that is `default`.
    config_file = next((folder / "adapter").rglob("adapter_config.json"))
    config = json.loads(read_text(config_file))
    config["base_model_name_or_path"] = str(folder / "base")
    config["revision"] = None
    # Some ways to start an adapter rewrite its base, and would do so again when it is loaded.
    config["init_lora_weights"] = True
    write_text(config_file, json.dumps(config))
    return config_file.parent


def _weights_without_adapters(base: torch.nn.Module) -> dict[str, torch.Tensor]:
    """The base's own weights, under the names that they had before peft wrapped it."""
    weights = {}
    for name, weight in base.state_dict().items():
        if any(part in name for part in _ADDED_BY_PEFT):
            continue
        for wrapper in _PEFT_WRAPPERS:
            name = name.replace(wrapper, ".")
        weights[name] = weight
    return weights
