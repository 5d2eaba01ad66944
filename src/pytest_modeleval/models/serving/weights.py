"""Finds and hashes all that a server will read: the model, and each file that the user's flags name."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pytest_modeleval.errors import Misuse, some
from pytest_modeleval.files import shown
from pytest_modeleval.models.backend import Memo, ModelOptions
from pytest_modeleval.models.checkpoint.identity import hash_checkpoint, hash_files
from pytest_modeleval.models.checkpoint.stamps import Stamp, require_unchanged, stamp_of
from pytest_modeleval.models.serving import gguf
from pytest_modeleval.records import digest

if TYPE_CHECKING:
    from pytest_modeleval.models.checkpoint.files import Checkpoint

_ALSO_READ = ("*.py", "params.json", "*processor*.json", "*quant*.json", "*tiktoken*")
"""What servers read of a checkpoint, though our engine does not. Its code runs only under a flag for that."""


@dataclass(frozen=True)
class Weights:
    name: str
    """As a run stores it."""
    path: Path
    """The full model's folder, or the first GGUF file."""
    hash: str
    files: dict[str, Path]
    stamps: dict[str, Stamp | None]
    settings: dict[str, Any]
    """config.json, or the GGUF file's header."""
    quantization: str | None
    checkpoint: "Checkpoint | None" = None
    """None for a GGUF file."""
    adapter_settings: dict[str, Any] = field(default_factory=dict)

    def require_unchanged(self) -> None:
        """Raises `RunStopped` if what the server has read may not be what was hashed."""
        require_unchanged(self.files, self.stamps)


def find_gguf(options: ModelOptions, named_by_flags: Sequence[Path], memo: Memo) -> Weights:
    path = Path(options.name).expanduser().absolute()
    if not path.is_file():
        raise Misuse(f"there is no file {options.name!r}. Check the path; download a hub's GGUF file first.")
    parts = gguf.parts_of(path)
    if missing := [part.name for part in parts if not part.is_file()]:
        raise Misuse(f"{shown(path)} is one part of a model, and {some(missing)} is not beside it.")
    files = {f"model/{number}": part for number, part in enumerate(parts)} | _flags_files(named_by_flags)
    stamps = {name: stamp_of(file) for name, file in files.items()}

    header = gguf.read_header(parts[0])
    if header.get("general.type") == "adapter":
        raise Misuse(
            f"{shown(path)} is a LoRA adapter. Name its base's GGUF file as the model, and add "
            f"--modeleval-serve-args='--lora {shown(path)}'."
        )
    file_type = header.get("general.file_type")
    quantization = None if file_type is None else gguf.FILE_TYPES.get(file_type, f"GGUF type {file_type}")
    hash = digest(hash_files(files, stamps, memo))
    return Weights(shown(parts[0]), parts[0], hash, files, stamps, header, quantization)


def find_folder(options: ModelOptions, named_by_flags: Sequence[Path], memo: Memo) -> Weights:
    """A transformers checkpoint or a LoRA adapter. Unless more is read of it, its hash is the engine's."""
    if not find_spec("transformers"):
        raise Misuse(f"{options.name}: reading a checkpoint needs pytest-modeleval's extra [hf]. Install it.")
    from pytest_modeleval.models.checkpoint.files import (
        ADAPTER_CONFIG,
        CONFIG,
        find_checkpoint,
        read_settings,
    )

    checkpoint = find_checkpoint(options)
    checkpoint.model.fetch(_ALSO_READ)
    files = _flags_files(named_by_flags)
    for part, source in (("model", checkpoint.model), ("tokenizer", checkpoint.tokenizer)):
        # A server may prefer other weights in the folder, such as Mistral's `consolidated.safetensors`.
        for pattern in (*_ALSO_READ, "*.safetensors") if part == "model" else ("*.py",):
            for path in source.folder.glob(pattern):
                if path.is_file() and path not in checkpoint.files.values():
                    files[f"{part}/{path.name}"] = path
    stamps = {name: stamp_of(file) for name, file in files.items()}
    hash = hash_checkpoint(checkpoint, memo).whole
    if files:
        hash = digest([hash, hash_files(files, stamps, memo)])

    quantization = checkpoint.quantization()
    adapter = checkpoint.adapter
    return Weights(
        name=(adapter or checkpoint.model).name,
        path=checkpoint.model.folder,
        hash=hash,
        files=checkpoint.files | files,
        stamps=checkpoint.stamps | stamps,
        settings=read_settings(checkpoint.model.folder / CONFIG),
        quantization=str(quantization.get("quant_method", "bitsandbytes")) if quantization else None,
        checkpoint=checkpoint,
        adapter_settings=read_settings(adapter.folder / ADAPTER_CONFIG) if adapter else {},
    )


def _flags_files(paths: Sequence[Path]) -> dict[str, Path]:
    """The files that these paths stand for. They are keyed by position, since a hash knows no path."""
    files: dict[str, Path] = {}
    for number, path in enumerate(paths):
        if path.is_dir():
            files |= {
                f"flag {number}/{file.name}": file.absolute() for file in path.iterdir() if file.is_file()
            }
        else:
            files |= {f"flag {number}/{n}": part for n, part in enumerate(gguf.parts_of(path.absolute()))}
    return files
