"""The files that inference reads: finds them, checks that they are whole, and hashes them."""

import hashlib
import json
import math
import shlex
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from pytest_modeleval.errors import Misuse, RunStopped, brief, some
from pytest_modeleval.files import read_text, shown
from pytest_modeleval.models.backend import Memo, ModelOptions
from pytest_modeleval.models.checkpoint.source import ModelSource, locate
from pytest_modeleval.records import digest

CONFIG, GENERATION, ADAPTER = "config.json", "generation_config.json", "adapter_config.json"
WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"
PROCESSOR_TEMPLATE = "chat_template.json"
"""Where older vision-language checkpoints keep their template."""
VOCABULARIES = (
    *("tokenizer.json", "vocab.json", "vocab.txt", "tekken.json"),
    *("tokenizer.model", "spiece.model", "sentencepiece.bpe.model"),
)
TOKENIZER_FILES = (
    *VOCABULARIES,
    *("merges.txt", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    *("chat_template.jinja", "additional_chat_templates/*.jinja", PROCESSOR_TEMPLATE),
)
_SMALL_FILES = (CONFIG, GENERATION, ADAPTER, INDEX, *TOKENIZER_FILES)
_FLOAT_BYTES = {"F32": 4, "F16": 2, "BF16": 2}
_CLOCK_TICK_NS = 2 * 10**9

Stamp = tuple[int, int, int, int]


@dataclass(frozen=True, slots=True)
class Checkpoint:
    model: ModelSource
    """The full model: an adapter's base."""
    adapter: ModelSource | None
    tokenizer: ModelSource
    files: dict[str, Path]
    """By their part and name, such as `adapter/adapter_config.json`."""
    stamps: dict[str, Stamp | None]

    def hashes(self, memo: Memo) -> tuple[str, str]:
        """The content hash of everything, and of the tokenizer's files alone."""
        hashes = {name: _hash(path, self.stamps[name], memo) for name, path in self.files.items()}
        self.require_unchanged()
        return digest(hashes), digest(
            {name: hashes[name] for name in hashes if name.startswith("tokenizer/")}
        )

    def weight_bytes(self, dtype: str) -> int:
        """The memory that the weights take when loaded. Those that are not floats keep their size."""
        total = 0
        for path in (path for path in self.files.values() if path.suffix == ".safetensors"):
            total += path.stat().st_size
            with safe_open(path, "numpy") as file:
                for tensor in map(file.get_slice, file.keys()):
                    if stored := _FLOAT_BYTES.get(tensor.get_dtype()):
                        total += math.prod(tensor.get_shape()) * ((4 if dtype == "float32" else 2) - stored)
        return total

    def require_unchanged(self) -> None:
        if changed := [shown(path) for name, path in self.files.items() if _stamp(path) != self.stamps[name]]:
            raise RunStopped(
                f"{some(changed)} changed while the model was being loaded. "
                "Wait until the trainer has finished saving, or evaluate a copy."
            )


def find_checkpoint(options: ModelOptions) -> Checkpoint:
    flag = {"model": "--model", "baseline": "--baseline", "judge": "--modeleval-judge"}[options.role]
    _refuse_gguf(options.name, flag)
    model, adapter = locate(options.name, _SMALL_FILES, flag), None
    files: dict[str, Path] = {}
    if (model.folder / ADAPTER).exists():
        adapter, model = model, _base_of(model, options.base)
        files |= _part("adapter", adapter, [ADAPTER, *_whole(adapter, [ADAPTER_WEIGHTS])])
    if not (model.folder / CONFIG).is_file():
        inside = sorted(shown(path.parent) for path in model.folder.glob("*/*config.json"))
        way_out = (
            f"Name one of {some(dict.fromkeys(inside))}." if inside else "Name a `save_pretrained` folder."
        )
        raise Misuse(f"{model.name} has no {CONFIG}, so it is not a checkpoint. {way_out}")
    files |= _part("model", model, [CONFIG, GENERATION, INDEX, *_whole(model, _weight_names(model))])

    if options.tokenizer:
        tokenizer = locate(options.tokenizer, (CONFIG, *TOKENIZER_FILES), "--modeleval-tokenizer")
    else:
        tokenizer = adapter if adapter and _has_vocabulary(adapter) else model
    if not _has_vocabulary(tokenizer):
        raise Misuse(
            f"{tokenizer.name} has no tokenizer (no tokenizer.json or other vocabulary). "
            "Name the folder or hub id of the one it was trained with in --modeleval-tokenizer."
        )
    names = [path.relative_to(tokenizer.folder) for p in TOKENIZER_FILES for path in tokenizer.folder.glob(p)]
    files |= _part("tokenizer", tokenizer, [name.as_posix() for name in names])
    return Checkpoint(model, adapter, tokenizer, files, {name: _stamp(path) for name, path in files.items()})


def read_settings(path: Path) -> dict[str, Any]:
    try:
        settings = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise Misuse(f"{shown(path)}, line {error.lineno}: {error.msg}. Save the checkpoint again.") from None
    if not isinstance(settings, dict):
        raise Misuse(f"{shown(path)}: {brief(settings)} is not a JSON object. Save the checkpoint again.")
    return settings


def adapter_vocabulary(adapter: ModelSource) -> int | None:
    """The size of the embedding table that an adapter brings along, as it does after adding tokens."""
    tables = {"embed_tokens", "embed_in", "wte", "word_embeddings", "shared", "lm_head"}
    with safe_open(adapter.folder / ADAPTER_WEIGHTS, "numpy") as file:
        for name in file.keys():  # noqa: SIM118
            if name.endswith(".weight") and tables & set(name.split(".")) and "lora_" not in name:
                return int(file.get_slice(name).get_shape()[0])
    return None


def adapts_language_part(adapter: ModelSource) -> bool:
    """Whether an adapter was trained on a whole vision-language model, and so names its text part."""
    with safe_open(adapter.folder / ADAPTER_WEIGHTS, "numpy") as file:
        return any(".language_model." in name for name in file.keys())  # noqa: SIM118


def _refuse_gguf(name: str, flag: str) -> None:
    """transformers would turn its weights back into floats, which is not the model that users get."""
    path = Path(name).expanduser()
    inside = sorted(file for file in path.glob("*.gguf") if not file.name.startswith("mmproj"))
    if path.suffix.lower() == ".gguf":
        source = f"-m {shlex.quote(shown(path))}"
    elif inside and not any(path.glob("*.safetensors")):
        source = f"-m {shlex.quote(shown(inside[0]))}"
    elif not path.exists() and name.lower().partition(":")[0].endswith("-gguf"):
        source = f"-hf {shlex.quote(name)}"
    else:
        return
    raise Misuse(
        f"{name} is in the GGUF format, which llama.cpp runs. Start `llama-server {source} --alias model "
        f"--jinja --port 8080`, and pass {flag} 'http://127.0.0.1:8080/v1#model'."
    )


def _base_of(adapter: ModelSource, base: str | None) -> ModelSource:
    settings = read_settings(adapter.folder / ADAPTER)
    place = f"{adapter.name}/{ADAPTER}"
    if settings.get("peft_type") != "LORA" or settings.get("alora_invocation_tokens"):
        raise Misuse(
            f"{place}: only plain LoRA adapters can be run, not this {brief(settings.get('peft_type'))} one. "
            "Merge it into its base, or wrap it in a function and pass py:module:function."
        )
    if (adapter.folder / WEIGHTS).exists() or (adapter.folder / INDEX).exists():
        raise Misuse(f"{adapter.name} holds both an adapter and a full model. Move one to another folder.")
    if base:
        source = locate(base, _SMALL_FILES, "--modeleval-base")
    else:
        named = str(settings.get("base_model_name_or_path") or "")
        if settings.get("revision") and not Path(named).is_dir():
            named += f"@{settings['revision']}"
        try:
            source = locate(named, _SMALL_FILES, f"{place}, base_model_name_or_path", needs_owner=False)
        except Misuse as error:
            raise Misuse(f"{error} Or name the adapter's base model with --modeleval-base.") from None
    if (source.folder / ADAPTER).exists():
        raise Misuse(f"{source.name} is an adapter itself. Name a full model with --modeleval-base.")
    return source


def _weight_names(model: ModelSource) -> list[str]:
    """The weight files, in transformers' order of preference."""
    named = read_settings(model.folder / CONFIG).get("transformers_weights")
    first = named or WEIGHTS
    model.fetch([first])
    if first.endswith(".safetensors") and (named or (model.folder / first).exists()):
        return [first]
    index = model.folder / (named or INDEX)
    shards = read_settings(index).get("weight_map") if index.exists() else None
    return sorted(set(shards.values())) if isinstance(shards, dict) else [first]


def _whole(source: ModelSource, names: list[str]) -> list[str]:
    """`names`, once each is known to be a complete safetensors file."""
    source.fetch(names)
    for name in names:
        if not (source.folder / name).is_file():
            raise Misuse(
                f"{source.name} has no {name}. Only safetensors weights are read, as pickles (.bin, .pt) can "
                "run code. Wait until the trainer has finished, or save it again with `save_pretrained`."
            )
        try:
            with safe_open(source.folder / name, "numpy"):
                pass
        except (SafetensorError, OSError) as error:
            raise Misuse(
                f"{source.name}/{name} is cut short or is not a safetensors file ({error}). "
                "Wait until the trainer has finished saving, or copy it again (from git: `git lfs pull`)."
            ) from None
    return names


def _has_vocabulary(source: ModelSource) -> bool:
    return any((source.folder / name).is_file() for name in VOCABULARIES)


def _part(part: str, source: ModelSource, names: list[str]) -> dict[str, Path]:
    return {f"{part}/{name}": source.folder / name for name in names}


def _stamp(path: Path) -> Stamp | None:
    try:
        stat = path.stat()
    except FileNotFoundError:
        return None
    return stat.st_size, stat.st_ino, stat.st_mtime_ns, stat.st_ctime_ns


def _hash(path: Path, stamp: Stamp | None, memo: Memo) -> str | None:
    def compute() -> str:
        try:
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
        except OSError as error:
            raise Misuse(f"{shown(path)}: cannot be read: {error.strerror}. Check the file.") from None

    if stamp is None:
        return None
    # A file written this very moment could be written again under the same time stamp.
    if abs(time.time_ns() - stamp[-1]) < _CLOCK_TICK_NS:
        return compute()
    return str(memo(["file hash", str(path), *stamp], compute))
