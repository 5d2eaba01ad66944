"""Finds the installed Rust toolchain, and checks that it works in the sandbox."""

import subprocess
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Literal

from pytest_modeleval.errors import Misuse
from pytest_modeleval.sandbox.bubblewrap import Limits, Tools
from pytest_modeleval.sandbox.process import run

Edition = Literal["2015", "2018", "2021", "2024", 2015, 2018, 2021, 2024]
DEFAULT_EDITION = "2024"

COMPONENTS = {"cargo": "cargo", "clippy-driver": "clippy", "rustdoc": "rustc"}
"""The rustup component that installs each program."""
SMOKE_TEST = "rustc -V && echo 'fn main() {}' | rustc --edition 2024 -o probe - && ./probe"
"""Prints rustc's version, then builds and runs an empty program."""


@dataclass(frozen=True)
class Toolchain:
    sysroot: Path
    tools: Tools
    """What the sandbox shows of the toolchain. Its `version` is the output of `rustc -V`."""

    def require(self, *programs: str) -> None:
        """Raise `Misuse` unless these programs are installed beside rustc."""
        for program in programs:
            if not (self.sysroot / "bin" / program).exists():
                remedy = f"rustup component add {COMPONENTS[program]}"
                raise Misuse(f"{self.tools.version} has no {program}. Install it: `{remedy}`.")


@cache
def find_toolchain(folder: Path) -> Toolchain:
    """The toolchain that `rustc` means in the suite's folder, so a rust-toolchain.toml there is followed."""
    sysroot = _sysroot(folder)
    tools = Tools(
        version="",
        paths=(sysroot / "bin", sysroot / "lib"),
        environment={"PATH": f"{sysroot / 'bin'}:/usr/bin:/bin", "RUST_TEST_THREADS": "1"},
        hidden=(folder,),
    )
    finished = run(["sh", "-c", SMOKE_TEST], tools, Limits())
    if finished.status or finished.limit:
        cause = finished.limit or finished.err.strip()[:500]
        raise Misuse(
            f"Rust cannot build an empty program in the sandbox: {cause}. "
            f"It needs Rust 1.85 or later, a linker at /usr/bin/cc, and {sysroot} readable by every user."
        )
    return Toolchain(sysroot, replace(tools, version=finished.out.strip()))


def _sysroot(folder: Path) -> Path:
    try:
        rustc = subprocess.run(
            ["rustc", "--print", "sysroot"], cwd=folder, capture_output=True, text=True, check=False
        )
    except OSError as error:
        raise Misuse(
            f"Rust is scored by compiling it, and rustc cannot be run: {error.strerror}. "
            "Install Rust 1.85 or later, and put rustc on PATH."
        ) from None
    if rustc.returncode:
        raise Misuse(f"`rustc --print sysroot` failed: {rustc.stderr.strip()[:500]}. Repair the toolchain.")
    return Path(rustc.stdout.strip()).resolve()
