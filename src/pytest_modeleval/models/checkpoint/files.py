"""Finds the files of a checkpoint that inference reads, and checks that they are whole.

A checkpoint has up to three parts, which may lie in different folders: the full model, a LoRA adapter on top
of it, and the tokenizer. Other files, such as a trainer's optimizer state, are neither downloaded nor hashed.

A trainer may still be writing to the folder. So each file's stamp is noted when it is found, and
`Checkpoint.require_unchanged` stops the run if what is loaded later might not be what was hashed.
"""

import json
import math
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from pytest_modeleval.errors import Misuse, brief, some
from pytest_modeleval.files import read_text, shown
from pytest_modeleval.models.backend import ModelOptions
from pytest_modeleval.models.checkpoint.source import ModelSource, locate
from pytest_modeleval.models.checkpoint.stamps import Stamp, require_unchanged, stamp_of

CONFIG = "config.json"
ADAPTER_CONFIG = "adapter_config.json"
GENERATION_CONFIG = "generation_config.json"
PROCESSOR_TEMPLATE = "chat_template.json"
"""Where older vision-language checkpoints keep their chat template."""

_WEIGHTS = "model.safetensors"
_SHARD_INDEX = "model.safetensors.index.json"
_ADAPTER_WEIGHTS = "adapter_model.safetensors"
_VOCABULARIES = (
    "tokenizer.json",
    "vocab.json",
    "vocab.txt",
    "tekken.json",
    "tokenizer.model",
    "spiece.model",
    "sentencepiece.bpe.model",
)
_TOKENIZER_FILES = (
    *_VOCABULARIES,
    "merges.txt",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "additional_chat_templates/*.jinja",
    PROCESSOR_TEMPLATE,
)
_SMALL_FILES = (CONFIG, GENERATION_CONFIG, ADAPTER_CONFIG, _SHARD_INDEX, *_TOKENIZER_FILES)
"""What is downloaded first. These say which files of weights are needed."""

_OPTION_OF_ROLE = {
    "model": "--model",
    "baseline": "--baseline",
    "judge": "--modeleval-judge",
    "user": "--modeleval-user",
}
_STORED_FLOAT_BYTES = {"F32": 4, "F16": 2, "BF16": 2}
_UNPACKED_METHODS = ("fp8", "mxfp4", "compressed-tensors")
"""The quantization methods whose weights become ordinary floats in memory."""
_EMBEDDING_TABLES = {"embed_tokens", "embed_in", "wte", "word_embeddings", "shared", "lm_head"}
"""What model families call the layers that have a row for each token."""


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """The parts of a checkpoint, and the files that inference reads from them."""

    model: ModelSource
    """The full model. With an adapter, this is its base."""
    adapter: ModelSource | None
    tokenizer: ModelSource
    files: dict[str, Path]
    """By part and name, such as `adapter/adapter_config.json`. Optional files are listed even if absent."""
    stamps: dict[str, Stamp | None]
    """Of `files`, when they were found. None for one that is absent."""

    def require_unchanged(self) -> None:
        """Raises `RunStopped` if any file was written, added or removed since the checkpoint was found."""
        require_unchanged(self.files, self.stamps)

    def weight_bytes(self, dtype: str) -> int:
        """The memory that the weights take when loaded as `dtype`, and unpacked if their method does so."""
        loaded_bytes = 4 if dtype == "float32" else 2
        is_unpacked = (self.quantization() or {}).get("quant_method") in _UNPACKED_METHODS
        total = 0
        for path in self.files.values():
            if path.suffix != ".safetensors":
                continue
            total += path.stat().st_size
            with safe_open(path, "numpy") as file:
                for name in file.keys():  # noqa: SIM118
                    tensor = file.get_slice(name)
                    size = math.prod(tensor.get_shape())
                    if stored_bytes := _STORED_FLOAT_BYTES.get(tensor.get_dtype()):
                        total += size * (loaded_bytes - stored_bytes)
                    elif is_unpacked:
                        total += _growth_when_unpacked(file, name, loaded_bytes)
        return total

    def quantization(self) -> dict[str, Any] | None:
        """The model's `quantization_config`. A vision-language model may have one for its text part alone."""
        settings = read_settings(self.model.folder / CONFIG)
        if settings.get("quantization_config"):
            return settings.get("quantization_config")
        text_settings = settings.get("text_config") or {}
        return text_settings.get("quantization_config") or None

    def adapter_vocabulary(self) -> int | None:
        """The size of the embedding table that the adapter brings along, as it does after adding tokens."""
        if not self.adapter:
            return None
        with safe_open(self.adapter.folder / _ADAPTER_WEIGHTS, "numpy") as file:
            for name in file.keys():  # noqa: SIM118
                in_a_table = not _EMBEDDING_TABLES.isdisjoint(name.split("."))
                if in_a_table and name.endswith(".weight") and "lora_" not in name:
                    return int(file.get_slice(name).get_shape()[0])
        return None

    def needs_whole_vision_model(self) -> bool:
        """Whether a vision-language model must be loaded whole, though only its text part is used.

        The names of its layers then go through `language_model`. An adapter that was trained on the whole
        has such names, and so has a quantizer's list of the layers that it left as they were.
        """
        if not self.adapter:
            return bool(self.quantization())
        with safe_open(self.adapter.folder / _ADAPTER_WEIGHTS, "numpy") as file:
            return any(".language_model." in name for name in file.keys())  # noqa: SIM118


def find_checkpoint(options: ModelOptions) -> Checkpoint:
    """Find, and if need be download, the checkpoint that `options` name. Raises `Misuse` if it is damaged."""
    option = _OPTION_OF_ROLE[options.role]
    _refuse_folder_of_gguf(options.name, option)
    named = locate(options.name, _SMALL_FILES, option)
    files: dict[str, Path] = {}

    if (named.folder / ADAPTER_CONFIG).exists():
        adapter, model = named, _find_base(named, options.base)
        _require_whole_weights(named, [_ADAPTER_WEIGHTS])
        files |= _paths("adapter", named, [ADAPTER_CONFIG, _ADAPTER_WEIGHTS])
    else:
        adapter, model = None, named

    _require_config(model)
    weight_names = _weight_names(model)
    _require_whole_weights(model, weight_names)
    files |= _paths("model", model, [CONFIG, GENERATION_CONFIG, _SHARD_INDEX, *weight_names])

    tokenizer = _find_tokenizer(options.tokenizer, adapter, model)
    files |= tokenizer_files(tokenizer)

    stamps = {name: stamp_of(path) for name, path in files.items()}
    return Checkpoint(model, adapter, tokenizer, files, stamps)


def read_settings(path: Path) -> dict[str, Any]:
    """One of a checkpoint's JSON files."""
    try:
        settings = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise Misuse(f"{shown(path)}, line {error.lineno}: {error.msg}. Save the checkpoint again.") from None
    if not isinstance(settings, dict):
        raise Misuse(f"{shown(path)}: {brief(settings)} is not a JSON object. Save the checkpoint again.")
    return settings


def _refuse_folder_of_gguf(name: str, option: str) -> None:
    """A folder or a hub id may hold many GGUF files, one for each quantization, so the user must name one."""
    path = Path(name).expanduser()
    # An `mmproj` file holds only the vision part of a model.
    gguf_files = sorted(file for file in path.glob("*.gguf") if not file.name.startswith("mmproj"))
    if gguf_files and not any(path.glob("*.safetensors")):
        advice = f"Name the file, as in {option} {shlex.quote(shown(gguf_files[0]))}."
    elif not path.exists() and name.lower().partition(":")[0].endswith("-gguf"):
        # A hub id such as `owner/model-GGUF:Q4_0`.
        repo = shlex.quote(name.partition(":")[0])
        advice = f"Get a file with `hf download {repo} FILE.gguf --local-dir .`, and pass {option} FILE.gguf."
    else:
        return
    raise Misuse(f"{name} is in the GGUF format, which llama.cpp runs. {advice}")


def _growth_when_unpacked(file: Any, name: str, loaded_bytes: int) -> int:
    """The bytes that a quantized tensor of this safetensors file gains by becoming floats of that size."""
    tensor = file.get_slice(name)
    stored_type, size = tensor.get_dtype(), math.prod(tensor.get_shape())
    if "scale" in name or "zero_point" in name:
        return 0
    if stored_type == "I32" and name.endswith("weight_packed"):
        # compressed-tensors fills each integer with as many weights as fit, and saves their true shape. That
        # may be in another shard, and 4 bits are usual.
        shape_name = name.removesuffix("packed") + "shape"
        weights = math.prod(file.get_tensor(shape_name).tolist()) if shape_name in file.keys() else 8 * size  # noqa: SIM118
        return int(weights * loaded_bytes - 4 * size)
    if stored_type == "U8":
        # Each byte holds two floats of 4 bits.
        return int(size * (2 * loaded_bytes - 1))
    if stored_type == "I8" or stored_type.startswith("F8"):
        return int(size * (loaded_bytes - 1))
    return 0


def _find_base(adapter: ModelSource, chosen_base: str | None) -> ModelSource:
    """The full model under an adapter: the one that the user chose, or else the one that it names."""
    settings = read_settings(adapter.folder / ADAPTER_CONFIG)
    place = f"{adapter.name}/{ADAPTER_CONFIG}"
    if settings.get("peft_type") != "LORA" or settings.get("alora_invocation_tokens"):
        raise Misuse(
            f"{place}: only plain LoRA adapters can be run, not this {brief(settings.get('peft_type'))} one. "
            "Merge it into its base, or wrap it in a function and pass py:module:function."
        )
    if (adapter.folder / _WEIGHTS).exists() or (adapter.folder / _SHARD_INDEX).exists():
        raise Misuse(f"{adapter.name} holds both an adapter and a full model. Move one to another folder.")

    if chosen_base:
        base = locate(chosen_base, _SMALL_FILES, "--modeleval-base")
    else:
        name = str(settings.get("base_model_name_or_path") or "")
        if settings.get("revision") and not Path(name).is_dir():
            name += f"@{settings['revision']}"
        try:
            base = locate(name, _SMALL_FILES, f"{place}, base_model_name_or_path", needs_owner=False)
        except Misuse as error:
            raise Misuse(f"{error} Or name the adapter's base model with --modeleval-base.") from None
    if (base.folder / ADAPTER_CONFIG).exists():
        raise Misuse(f"{base.name} is an adapter itself. Name a full model with --modeleval-base.")
    return base


def _require_config(model: ModelSource) -> None:
    if (model.folder / CONFIG).is_file():
        return
    # The folder may be a trainer's, with checkpoints inside it.
    inside = sorted({shown(path.parent) for path in model.folder.glob("*/*config.json")})
    advice = f"Name one of {some(inside)}." if inside else "Name a `save_pretrained` folder."
    raise Misuse(f"{model.name} has no {CONFIG}, so it is not a checkpoint. {advice}")


def _weight_names(model: ModelSource) -> list[str]:
    """The files of weights that transformers would load.

    It prefers a file, or an index of shards, that the configuration names; then a single file; then shards.
    """
    configured = read_settings(model.folder / CONFIG).get("transformers_weights")
    preferred = configured or _WEIGHTS
    model.fetch([preferred])
    if preferred.endswith(".safetensors") and (configured or (model.folder / preferred).exists()):
        return [preferred]

    index = model.folder / (configured or _SHARD_INDEX)
    if index.exists():
        shard_of_tensor = read_settings(index).get("weight_map")
        if isinstance(shard_of_tensor, dict):
            return sorted(set(shard_of_tensor.values()))
    # There are no weights, and this is the name under which they are reported missing.
    return [preferred]


def _require_whole_weights(source: ModelSource, names: list[str]) -> None:
    """Download the files, and raise `Misuse` unless each is a complete safetensors file."""
    source.fetch(names)
    for name in names:
        if not (source.folder / name).is_file():
            raise Misuse(
                f"{source.name} has no {name}. Only safetensors weights are read, as pickles (.bin, .pt) can "
                "run code. Wait until the trainer has finished, or save it again with `save_pretrained`."
            )
        try:
            # Opening it checks its length against its header.
            with safe_open(source.folder / name, "numpy"):
                pass
        except (SafetensorError, OSError) as error:
            raise Misuse(
                f"{source.name}/{name} is cut short or is not a safetensors file ({error}). "
                "Wait until the trainer has finished saving, or copy it again (from git: `git lfs pull`)."
            ) from None


def locate_tokenizer(name: str) -> ModelSource:
    """The tokenizer that `--modeleval-tokenizer` names."""
    return _require_vocabulary(locate(name, (CONFIG, *_TOKENIZER_FILES), "--modeleval-tokenizer"))


def tokenizer_files(tokenizer: ModelSource) -> dict[str, Path]:
    return _paths("tokenizer", tokenizer, _tokenizer_names(tokenizer))


def _find_tokenizer(chosen: str | None, adapter: ModelSource | None, model: ModelSource) -> ModelSource:
    if chosen:
        return locate_tokenizer(chosen)
    if adapter and _has_vocabulary(adapter):
        return adapter
    return _require_vocabulary(model)


def _require_vocabulary(tokenizer: ModelSource) -> ModelSource:
    if not _has_vocabulary(tokenizer):
        raise Misuse(
            f"{tokenizer.name} has no tokenizer (no tokenizer.json or other vocabulary). "
            "Name the folder or hub id of the one it was trained with in --modeleval-tokenizer."
        )
    return tokenizer


def _has_vocabulary(source: ModelSource) -> bool:
    return any((source.folder / name).is_file() for name in _VOCABULARIES)


def _tokenizer_names(tokenizer: ModelSource) -> list[str]:
    names = []
    for pattern in _TOKENIZER_FILES:
        for path in tokenizer.folder.glob(pattern):
            names.append(path.relative_to(tokenizer.folder).as_posix())
    return names


def _paths(part: str, source: ModelSource, names: list[str]) -> dict[str, Path]:
    """Entries for `Checkpoint.files`."""
    return {f"{part}/{name}": source.folder / name for name in names}
