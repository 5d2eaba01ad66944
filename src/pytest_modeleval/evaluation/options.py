"""What the command line, and the project's defaults, ask of a run."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, get_args

from pytest_modeleval.errors import Misuse, brief, nearest
from pytest_modeleval.evaluation.project import project_table
from pytest_modeleval.files import read_text, shown
from pytest_modeleval.suites.schema import MAX_TRIALS

DTYPES = ("float32", "bfloat16", "float16")
MOST_LOOKS = 1_000_000_000
OFF = "none"
_FILES = ("out", "system")
_MODELS = ("model", "baseline", "judge", "tokenizer", "base")
"""These take a path, or a name such as a hub id."""
_KINDS = {str: "text in quotes", int: "a whole number", float: "a number", bool: "true or false"}


def check_tolerances(prefix: str, tolerance: float | None, relative: float | None) -> None:
    """Refuse a tolerance that is written in percent, and so would pass any drop."""
    for name, value in (("tolerance", tolerance), ("relative-tolerance", relative)):
        if value is not None and not 0 <= value < 1:
            raise Misuse(f"{prefix}{name} {value:g}: give a fraction from 0 to below 1. For 2%, write 0.02.")


def check_looks(prefix: str, looks: int | None) -> None:
    if looks is not None and not 1 <= looks <= MOST_LOOKS:
        raise Misuse(
            f"{prefix}looks {looks}: give the number of runs that you gate, from 1 to {MOST_LOOKS:,}."
        )


def one_value(flag: str, values: Sequence[Any]) -> Any:
    """The value of an option that was given several times. Raises `Misuse` rather than drop one."""
    if flag.endswith("-vary"):
        # It takes a list, and a refusal suggests the user's own command with one more at its end.
        return ",".join(values)
    for value in values:
        if value != values[0]:
            # An endpoint's address may hold a key.
            both = ["an endpoint" if "://" in str(one) else _as_typed(one) for one in (values[0], value)]
            raise Misuse(f"{flag} is given twice, as {' and as '.join(both)}. It takes one value: drop one.")
    return values[0]


def _as_typed(value: Any) -> str:
    return " ".join(map(str, value)) if isinstance(value, list) else str(value)


@dataclass(frozen=True)
class Options:
    """Each is the option `--modeleval-NAME`."""

    model: str
    baseline: str | None = None
    out: str | None = None
    system: str | None = None
    pipeline: str | None = None
    vary: str | None = None
    tolerance: float | None = None
    relative_tolerance: float | None = None
    device: str | None = None
    dtype: str | None = None
    tokenizer: str | None = None
    base: str | None = None
    trials: int | None = None
    seed: int | None = None
    fresh: bool = False
    resume: bool = False
    early_stop: bool = False
    looks: int | None = None
    shard: str | None = None
    judge: str | None = None
    judge_revision: str | None = None
    revision: str | None = None
    quantization: str | None = None
    concurrency: int | None = None
    timeout: float | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            # `--baseline "$UNSET"` must not quietly turn the gate off.
            if isinstance(value, str) and not value.strip():
                raise Misuse(f"--modeleval-{name} is empty. Give it a value, or leave it out.")
            if (
                name in ("trials", "concurrency", "timeout")
                and value is not None
                and not 0 < value <= MAX_TRIALS
            ):
                raise Misuse(f"--modeleval-{name} {value}: give a number above 0, and at most {MAX_TRIALS}.")
        check_looks("--modeleval-", self.looks)
        check_tolerances("--modeleval-", self.tolerance, self.relative_tolerance)
        if self.dtype not in (None, *DTYPES):
            way_out = nearest(str(self.dtype), DTYPES)
            raise Misuse(f"--modeleval-dtype: {brief(self.dtype)} is not a dtype. {way_out}")
        if self.device and not re.fullmatch(r"cpu|mps|cuda(:\d+)?", self.device):
            raise Misuse(f"--modeleval-device: {brief(self.device)} is not one of cpu, cuda, cuda:N and mps.")
        if self.shard and not self.shard_numbers:
            raise Misuse(f"--modeleval-shard {self.shard}: give I/N with I from 1 to N, such as 2/4.")
        if self.resume and (self.fresh or not self.out):
            raise Misuse("--modeleval-resume needs the run's --modeleval-out, and no --modeleval-fresh.")
        if self.early_stop and (not self.baseline or self.shard):
            raise Misuse(
                "--modeleval-early-stop needs --baseline and a whole run, not a shard. Leave it out."
            )

    @property
    def shard_numbers(self) -> tuple[int, int] | None:
        found = re.fullmatch(r"([0-9]{1,6})/([0-9]{1,6})", self.shard or "")
        return (int(found[1]), int(found[2])) if found and 1 <= int(found[1]) <= int(found[2]) else None

    def system_prompt(self) -> str | None:
        if self.system is None:
            return None
        if text := read_text(Path(self.system)).strip():
            return text
        raise Misuse(
            f"{shown(self.system)}: the system prompt is empty. Write one, or drop --modeleval-system."
        )


def project_defaults(start: Path) -> dict[str, Any]:
    """`[tool.modeleval]` by the fields of `Options`, checked, with paths from the working directory."""
    table = project_table(start)
    if table is None:
        return {}
    place = f"{shown(table.file)}, [tool.modeleval]"
    kinds: dict[str, Any] = {field.name: (*get_args(field.type), field.type)[0] for field in fields(Options)}
    defaults: dict[str, Any] = {}
    for key, value in table.keys.items():
        name = key.replace("-", "_")
        if name not in kinds:
            raise Misuse(
                f"{place}: unknown key {key!r}. {nearest(key, (n.replace('_', '-') for n in kinds))}"
            )
        if name in defaults:
            raise Misuse(f"{place}: {key} is set twice, with a hyphen and with an underscore. Remove one.")
        if name == "vary" and isinstance(value, list):
            value = ",".join(map(str, value))
        if (type(value), kinds[name]) not in ((kinds[name], kinds[name]), (int, float)) or value == "":
            raise Misuse(f"{place}: {key} = {brief(value)}. Give {_KINDS[kinds[name]]}.")
        defaults[name] = _from_here(name, value, table.file.parent)
    check_tolerances(f"{place}: ", defaults.get("tolerance"), defaults.get("relative_tolerance"))
    return defaults


def _from_here(name: str, value: Any, project: Path) -> Any:
    if name not in (*_FILES, *_MODELS) or value == OFF or project == Path.cwd():
        return value
    path = Path(value).expanduser()
    top = next(iter(path.parts), "")
    # If only the working directory has such a path, it must still not be taken for the project's.
    is_path = name in _FILES or (project / top).exists() or path.exists()
    return shown(project / path) if is_path else value


def without_none(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options, less each model or system prompt that `none` turns off."""
    return {
        name: value for name, value in options.items() if value != OFF or name not in (*_MODELS, "system")
    }
