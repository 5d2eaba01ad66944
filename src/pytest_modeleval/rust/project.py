"""A suite's Cargo project: built once in the sandbox, for replies to link against."""

import hashlib
import io
import json
import tarfile
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

from pytest_modeleval import files
from pytest_modeleval.cache import get_or_make_folder
from pytest_modeleval.errors import Misuse
from pytest_modeleval.rust.toolchain import Toolchain, toolchain
from pytest_modeleval.sandbox.bubblewrap import MIB, Limits
from pytest_modeleval.sandbox.process import run

LIMITS = Limits(seconds=1800, memory=8192 * MIB, processes=1024, disk=4096 * MIB, output=2048 * MIB)
LIBRARIES = "/libraries"
"""Where a reply's build sees the project's compiled libraries."""
CARGO = "--offline --locked --target-dir /tmp/target"
BUILD = f"""
cargo metadata --offline --locked --format-version 1 > /tmp/metadata.json &&
CARGO_PROFILE_DEV_DEBUG=0 CARGO_INCREMENTAL=0 cargo build {CARGO} -j4 \
  --message-format json-render-diagnostics > /tmp/built.json &&
cd /tmp && find target/debug/deps -name 'lib*' ! -name '*.d' | tar -c -T - metadata.json built.json
"""


@dataclass(frozen=True)
class Project:
    folder: Path
    hash: str
    edition: str
    libraries: Path
    crates: dict[str, str]
    """The file of each crate that a reply may use: the project's own library and its direct dependencies."""
    features: dict[str, list[str]]
    """By package name. The project's own are under ""."""


@cache
def project(folder: Path, suite_folder: Path) -> Project:
    for needed in ("Cargo.toml", "Cargo.lock"):
        if not (folder / needed).is_file():
            raise Misuse(
                f"project {files.shown(folder)!r} has no {needed}. Name the folder of a Cargo package, "
                "relative to the suite, and run `cargo vendor` in it."
            )
    rust = toolchain(suite_folder)
    rust.require("cargo")
    content = hashlib.sha256(_archive(folder)).hexdigest()
    built = get_or_make_folder(
        ["cargo build", rust.tools.version, BUILD, content],
        lambda: {path.name: data for path, data in cargo(folder, rust, BUILD)},
    )
    return _read(folder, content, built)


def cargo(folder: Path, rust: Toolchain, script: str) -> Iterator[tuple[PurePosixPath, bytes]]:
    """Run a script on a copy of the project, and give back the files of the archive that it prints."""
    finished = run(["sh", "-c", f"tar -x && {script}"], rust.tools, LIMITS, _archive(folder))
    if finished.status or finished.limit:
        raise Misuse(
            f"project {files.shown(folder)!r} does not build offline:\n"
            f"{finished.limit or finished.err.strip()[-1500:]}\n"
            "Run `cargo vendor` in it, and put the lines that this prints in its .cargo/config.toml."
        )
    with tarfile.open(fileobj=io.BytesIO(finished.stdout)) as archive:
        for member in archive:
            if member.isfile() and (file := archive.extractfile(member)):
                yield PurePosixPath(member.name), file.read()


def _archive(folder: Path) -> bytes:
    """A reproducible tar of only what cargo reads, so that a suite or its runs may share the folder."""
    try:
        manifest = tomllib.loads(files.read_text(folder / "Cargo.toml"))
    except tomllib.TOMLDecodeError as error:
        raise Misuse(f"{files.shown(folder / 'Cargo.toml')}: {error}. Correct it.") from None
    named = [manifest.get("lib", {}).get("path"), manifest.get("package", {}).get("build")]
    paths = {folder / name for name in ("Cargo.toml", "Cargo.lock", "build.rs", "README.md")}
    paths |= {folder / name for name in named if isinstance(name, str)}
    for entry in folder.iterdir():
        is_source = entry.name in ("src", ".cargo", "benches", "examples", "tests")
        if entry.is_dir() and (is_source or any(entry.glob("Cargo.toml")) or any(entry.glob("*/Cargo.toml"))):
            paths |= set(entry.rglob("*"))
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for path in sorted(filter(Path.is_file, paths)):
            data = files.read_bytes(path)
            member = tarfile.TarInfo(path.relative_to(folder).as_posix())
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def _read(folder: Path, content: str, built: Path) -> Project:
    metadata = json.loads((built / "metadata.json").read_bytes())
    root = metadata["resolve"]["root"]
    if root is None:
        raise Misuse(f"project {files.shown(folder)!r} is a workspace with no package. Name a package.")
    packages = {package["id"]: package for package in metadata["packages"]}
    messages: list[dict[str, Any]] = [
        json.loads(line) for line in (built / "built.json").read_bytes().splitlines() if line[:1] == b"{"
    ]
    libraries, own_name = {}, ""
    for message in messages:
        if message["reason"] == "compiler-artifact":
            for path in map(PurePosixPath, message["filenames"]):
                # Cargo reports the project's own library under a second name; its .rmeta has the first.
                name = path.name.replace(".rmeta", ".rlib")
                if name.endswith((".rlib", ".so")) and (built / name).exists():
                    libraries[message["package_id"]] = name
                    if message["package_id"] == root:
                        own_name = message["target"]["name"].replace("-", "_")
    direct = next(node["deps"] for node in metadata["resolve"]["nodes"] if node["id"] == root)
    wanted = {own_name: root} | {dependency["name"]: dependency["pkg"] for dependency in direct}
    return Project(
        folder=folder,
        hash=content,
        edition=packages[root]["edition"],
        libraries=built,
        crates={name: libraries[package] for name, package in wanted.items() if package in libraries},
        features={"" if key == root else p["name"]: sorted(p["features"]) for key, p in packages.items()},
    )
