"""What the command line, and the project's defaults, ask of a run."""

import os.path
import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from math import inf
from pathlib import Path
from typing import Any, get_args

from pytest_modeleval.comparison.project_code import project_root
from pytest_modeleval.errors import Misuse, brief, nearest
from pytest_modeleval.evaluation.project import project_folder, project_table
from pytest_modeleval.evaluation.sources import is_stored
from pytest_modeleval.files import read_text, shown
from pytest_modeleval.models.backend import LLAMA_CPP, SERVERS, backend_for, program_for
from pytest_modeleval.records import Prices
from pytest_modeleval.runs.schema import Run
from pytest_modeleval.suites.schema import MAX_TRIALS

DTYPES = ("float32", "bfloat16", "float16")
MOST_LOOKS = 1_000_000_000
OFF = "none"
"""As the value of a model, a system prompt or a server, this turns a project's default off."""
_FILES = ("out", "system")
"""The options that take a path."""
_MODELS = ("model", "baseline", "judge", "user", "tokenizer", "base")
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


def parse_prices(text: str | None) -> Prices | None:
    """The two numbers of `IN,OUT`. Raises `Misuse`."""
    if text is None:
        return None
    with suppress(ValueError):
        prompt_price, output_price = map(float, text.split(","))
        if 0 <= prompt_price < inf and 0 <= output_price < inf:
            return prompt_price, output_price
    raise Misuse(
        f"--modeleval-prices {brief(text)}: give two numbers from 0 up, the prices of a million tokens read "
        "and written, with no currency sign: 0.15,0.60."
    )


def one_value(flag: str, values: Sequence[Any]) -> Any:
    """The value of an option that was given several times. Raises `Misuse` rather than drop one."""
    if flag.endswith("-vary"):
        # It takes a list, and a refusal suggests the user's own command with one more at its end.
        return ",".join(values)
    for value in values:
        if value != values[0]:
            if flag.endswith("-serve-args"):
                raise Misuse(f"{flag} is given twice. Put all of the server's flags in one.")
            # An endpoint's address may hold a key.
            both = ["an endpoint" if "://" in str(one) else _as_typed(one) for one in (values[0], value)]
            raise Misuse(f"{flag} is given twice, as {' and as '.join(both)}. It takes one value: drop one.")
    return values[0]


def baseline_list(names: Sequence[str], place: str) -> tuple[str, ...]:
    """The baselines that one place names, each once. `(OFF,)` turns them off. Raises `Misuse`."""
    distinct = tuple(dict.fromkeys(names))
    if not distinct:
        # A list that came out empty must not quietly turn the gate off.
        raise Misuse(f"{place} is an empty list. Name a baseline or, to go without, give {OFF!r}.")
    if OFF in distinct and len(distinct) > 1:
        raise Misuse(
            f"{place}: {OFF!r} turns baselines off, and another is named too. Keep one or the other."
        )
    return distinct


def is_off(value: object) -> bool:
    return value in (OFF, (OFF,))


def server_of(model: str, serve: str | None) -> str | None:
    """The program that is started for a `--model` or a `--baseline`, if any."""
    return None if is_stored(model) else program_for(model, serve)


def _as_typed(value: Any) -> str:
    return " ".join(map(str, value)) if isinstance(value, list) else str(value)


@dataclass(frozen=True)
class Options:
    """Each is the option `--modeleval-NAME`.

    `plugin/arguments.py` has their help. A bad value raises `Misuse`.
    """

    model: str
    baseline: tuple[str, ...] = ()
    """Every one that the run must pass against."""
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
    serve: str | None = None
    serve_args: str | None = None
    trials: int | None = None
    seed: int | None = None
    fresh: bool = False
    resume: bool = False
    early_stop: bool = False
    quick: float | None = None
    """The margin of a quick gate. 0 asks for a full run, as None does."""
    looks: int | None = None
    shard: str | None = None
    judge: str | None = None
    judge_revision: str | None = None
    user: str | None = None
    user_revision: str | None = None
    revision: str | None = None
    quantization: str | None = None
    prices: str | None = None
    concurrency: int | None = None
    timeout: float | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            # `--baseline "$UNSET"` must not quietly turn the gate off.
            values = value if isinstance(value, tuple) else (value,)
            if any(isinstance(one, str) and not one.strip() for one in values):
                raise Misuse(
                    f"--modeleval-{name.replace('_', '-')} is empty. Give it a value, or leave it out."
                )
        # The limit on trials serves for the other two as well, since no sensible value comes near it.
        for name in ("trials", "concurrency", "timeout"):
            value = getattr(self, name)
            if value is not None and not 0 < value <= MAX_TRIALS:
                raise Misuse(f"--modeleval-{name} {value}: give a number above 0, and at most {MAX_TRIALS}.")
        check_looks("--modeleval-", self.looks)
        parse_prices(self.prices)
        check_tolerances("--modeleval-", self.tolerance, self.relative_tolerance)
        if self.dtype not in (None, *DTYPES):
            way_out = nearest(str(self.dtype), DTYPES)
            raise Misuse(f"--modeleval-dtype: {brief(self.dtype)} is not a dtype. {way_out}")
        if self.device and not re.fullmatch(r"cpu|mps|cuda(:\d+)?", self.device):
            raise Misuse(f"--modeleval-device: {brief(self.device)} is not one of cpu, cuda, cuda:N and mps.")
        self._check_serving()
        if self.shard and not self.shard_numbers:
            raise Misuse(f"--modeleval-shard {self.shard}: give I/N with I from 1 to N, such as 2/4.")
        if self.resume and (self.fresh or not self.out):
            raise Misuse("--modeleval-resume needs the run's --modeleval-out, and no --modeleval-fresh.")
        if self.early_stop and (not self.baseline or self.shard):
            raise Misuse(
                "--modeleval-early-stop needs --baseline and a whole run, not a shard. Leave it out."
            )
        self._check_quick()

    def _check_quick(self) -> None:
        if not self.quick:
            return
        if not 0 < self.quick < 1:
            raise Misuse(
                f"--modeleval-quick {self.quick:g}: give a margin from 0 to below 1. "
                "For 2 points, write 0.02."
            )
        if not self.baseline:
            raise Misuse(
                "--modeleval-quick needs --baseline: it passes a model once a sample shows that it is close "
                "to one. Name a baseline, or leave the option out."
            )
        if self.shard:
            raise Misuse(
                "--modeleval-quick cannot run in shards: which items it needs next depends on the scores of "
                "the whole run so far. Leave out one option or the other."
            )

    @property
    def may_end_early(self) -> bool:
        return self.early_stop or bool(self.quick)

    def _check_serving(self) -> None:
        if self.serve not in (None, *SERVERS):
            way_out = nearest(str(self.serve), SERVERS)
            raise Misuse(f"--modeleval-serve: {brief(self.serve)} cannot be started. {way_out}")
        program = server_of(self.model, self.serve)
        if self.serve and program != self.serve:
            if program == LLAMA_CPP:
                why = "a GGUF file is run by llama.cpp. Leave the option out."
            elif is_stored(self.model) or not backend_for(self.model).runs_here:
                why = "only a checkpoint can be served, and --model names none. Leave the option out."
            else:
                why = "it runs only GGUF files. Make one with its convert_hf_to_gguf.py, and name that."
            raise Misuse(f"--modeleval-serve {self.serve}: {why}")
        if self.serve_args and not program:
            raise Misuse("--modeleval-serve-args needs a server. Add --modeleval-serve, or name a GGUF file.")

    @property
    def shard_numbers(self) -> tuple[int, int] | None:
        """The I and N of `I/N`. None if there is no shard, or it is badly written."""
        match = re.fullmatch(r"([0-9]{1,6})/([0-9]{1,6})", self.shard or "")
        if match is None:
            return None
        number, shards = int(match[1]), int(match[2])
        return (number, shards) if 1 <= number <= shards else None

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
    known = {field.name: field.type for field in fields(Options)}
    defaults: dict[str, Any] = {}
    for key, value in table.keys.items():
        name = key.replace("-", "_")
        if name not in known:
            hint = nearest(key, (option.replace("_", "-") for option in known))
            raise Misuse(f"{place}: unknown key {key!r}. {hint}")
        if name in defaults:
            raise Misuse(f"{place}: {key} is set twice, with a hyphen and with an underscore. Remove one.")
        if name in ("vary", "prices") and isinstance(value, list):
            value = ",".join(map(str, value))
        if name == "serve_args" and isinstance(value, list):
            value = shlex.join(map(str, value))

        values = value if name == "baseline" and isinstance(value, list) else [value]
        for one in values:
            _check_type(one, known[name], f"{place}: {key} = {brief(value)}")
        values = [_from_working_directory(name, one, table.file.parent) for one in values]
        defaults[name] = baseline_list(values, f"{place}: {key}") if name == "baseline" else values[0]
    check_tolerances(f"{place}: ", defaults.get("tolerance"), defaults.get("relative_tolerance"))
    return defaults


def defaults_of(run: Run, folder: Path) -> dict[str, Any]:
    """The `[tool.modeleval]` that pytest would follow for the suites of the run in `folder`."""
    paths = sorted(suite.path for suite in run.manifest.suites.values() if suite.path)
    root = project_root(paths[:1], folder)
    first_suite = Path(os.path.normpath(root / paths[0])) if root else Path.cwd()
    return project_defaults(project_folder(first_suite, Path.cwd()))


def without_none(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options, less each model, system prompt or server that `none` turns off."""
    can_be_off = (*_MODELS, "system", "serve", "serve_args")
    return {name: value for name, value in options.items() if not (name in can_be_off and is_off(value))}


def _check_type(value: Any, annotation: Any, written: str) -> None:
    """`annotation` is a field's type, such as `int | None`. Its first part is the type of one value."""
    wanted = next(iter(get_args(annotation)), annotation)
    is_right = type(value) is wanted or (type(value) is int and wanted is float)
    if not is_right or value == "":
        raise Misuse(f"{written}. Give {_KINDS[wanted]}.")


def _from_working_directory(name: str, value: Any, project: Path) -> Any:
    """A path in the project's file starts from the project. Other values, hub ids too, stay as they are."""
    if name not in (*_FILES, *_MODELS) or value == OFF or project == Path.cwd():
        return value
    path = Path(value).expanduser()
    top_folder = next(iter(path.parts), "")
    # If only the working directory has such a path, it must still not be taken for the project's.
    is_path = name in _FILES or (project / top_folder).exists() or path.exists()
    return shown(project / path) if is_path else value
