"""Changes a saved checkpoint, or saves an adapter for it."""

import json
import warnings

import torch
import transformers
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file


def load(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder)


def edit(path, **changes):
    """Set keys of a JSON file."""
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def save_adapter(model, folder, **settings):
    """Add a LoRA adapter with random weights to `model`, save it, and return the adapted model."""
    torch.manual_seed(0)
    adapted = get_peft_model(model, LoraConfig(r=2, init_lora_weights=False, **settings))
    with warnings.catch_warnings(action="ignore"):
        adapted.save_pretrained(folder)
    return adapted


def edit_weights(folder, change):
    """Let `change` alter the saved tensors, by name, in place."""
    weights = load_file(folder / "model.safetensors")
    change(weights)
    save_file({name: tensor.clone() for name, tensor in weights.items()}, folder / "edited", {"format": "pt"})
    (folder / "edited").replace(folder / "model.safetensors")
