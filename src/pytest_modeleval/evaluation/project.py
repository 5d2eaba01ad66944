"""Finds a project's `[tool.modeleval]`. Runs of ordinary tests load this too, so it imports little."""

import tomllib
from pathlib import Path
from typing import Any, NamedTuple

from pytest_modeleval.errors import Misuse


class ProjectTable(NamedTuple):
    file: Path
    keys: dict[str, Any]


def project_table(start: Path) -> ProjectTable | None:
    """The table of the nearest pyproject.toml that has one, from the folder `start` upwards."""
    for folder in (start, *start.parents):
        file = folder / "pyproject.toml"
        data = file.read_bytes() if file.is_file() else b""
        # A file that does not concern us is not parsed, so a fault in it is not ours to report.
        if b"modeleval" not in data:
            continue
        try:
            keys = tomllib.loads(data.decode("utf-8-sig")).get("tool", {}).get("modeleval")
        except ValueError as error:
            raise Misuse(f"{file}: not TOML: {error}. Correct the file.") from None
        if isinstance(keys, dict):
            return ProjectTable(file, keys)
        if keys is not None:
            raise Misuse(f"{file}: tool.modeleval must be one table. Write [tool.modeleval].")
    return None


def project_folder(path: Path, outer: Path) -> Path:
    """The folder of the table that is nearest to `path`, or else to `outer`. With no table, `outer`."""
    table = project_table(path) or project_table(outer)
    return table.file.parent if table else outer
