"""Finds a server's program on PATH, and its version, without starting a server.

The version is part of the cache's key, so even a run that is answered from the cache needs it. It is never
remembered, since an upgrade behind a script or a link leaves no sign. It is read from the package's metadata
where that lies beside the program, as pip leaves it, because `vllm --version` takes seconds to import torch.
Any other program is asked.
"""

import re
import shutil
import subprocess
from collections.abc import Mapping
from importlib.metadata import distributions
from pathlib import Path
from typing import NamedTuple

from pytest_modeleval.errors import Misuse, brief, describe
from pytest_modeleval.models.serving.programs import PROGRAMS, Program

ASKING_SECONDS = 300
_LIBRARIES = ("torch", "transformers", "tokenizers")
_VERSION = re.compile(r"^(?:(?:sglang )?version: (.+)|(\d+\.\d+\S*))$", re.MULTILINE)
"""A line such as `version: 6191 (b3be333)`, `sglang version: 1.0.1` or `0.36.0`."""


class Installed(NamedTuple):
    path: Path
    version: str
    libraries: dict[str, list[str]]
    """The versions of those in its environment that shape a reply too, where they are known."""


def check_server(name: str, serve_args: str | None) -> None:
    """Refuse a program that is missing, or flags that it may not get, before there is a model to serve."""
    program = PROGRAMS[name]
    program.read_flags(serve_args)
    find_installed(program, program.environment())


def find_installed(program: Program, environment: Mapping[str, str]) -> Installed:
    found = shutil.which(program.executable)
    if not found:
        raise Misuse(
            f"{program.name} is needed, and `{program.executable}` is not on PATH. Install it "
            f"({program.installing}), or add the folder that holds it to PATH."
        )
    path = Path(found).absolute()
    prefix = path.resolve().parent.parent
    folders = [
        str(folder) for folder in prefix.glob("lib/python*/*-packages") if not folder.parent.is_symlink()
    ]

    def versions_of(package: str) -> list[str]:
        return sorted(one.version for one in distributions(name=package, path=folders))

    versions = versions_of(program.package) if program.package and _is_entry_point(path, program) else []
    if len(versions) == 1:
        return Installed(path, versions[0], {library: versions_of(library) for library in _LIBRARIES})
    return Installed(path, _ask_for_version(path, program, environment), {})


def _is_entry_point(path: Path, program: Program) -> bool:
    """Whether it is the script that pip writes. A user's own may run another environment's package."""
    with path.open("rb") as file:
        return f"\nfrom {program.package}.".encode() in file.read(1000)


def _ask_for_version(path: Path, program: Program, environment: Mapping[str, str]) -> str:
    asked = f"`{path} {program.version_argument}`"
    advice = f"Repair it, or install {program.name} again."
    try:
        done = subprocess.run(
            [path, program.version_argument],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=environment,
            text=True,
            errors="replace",
            timeout=ASKING_SECONDS,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Misuse(f"{asked} failed: {describe(error)}. {advice}") from None
    match = _VERSION.search(done.stdout)
    if done.returncode or not match:
        last_line = done.stdout.strip().rpartition("\n")[2]
        raise Misuse(f"{asked} gave no version. It ended with {brief(last_line, 300)}. {advice}")
    return (match[1] or match[2]).strip()
