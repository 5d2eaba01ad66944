"""Builds a suite's Cargo project once, so that replies can use its library and its dependencies.

Cargo runs in the sandbox, since build scripts and procedural macros are code too. The project goes in as a
tar archive on standard input, and the compiled libraries come back as one on standard output. They are kept
in the cache. A reply is then built by rustc alone, which sees those libraries and none of their sources.
"""

import hashlib
import io
import json
import tarfile
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from pytest_modeleval import files
from pytest_modeleval.cache import get_or_make_folder
from pytest_modeleval.errors import Misuse
from pytest_modeleval.rust.toolchain import Toolchain, find_toolchain
from pytest_modeleval.sandbox.bubblewrap import MIB, Limits
from pytest_modeleval.sandbox.process import run

CARGO_LIMITS = Limits(seconds=1800, memory=8192 * MIB, processes=1024, disk=4096 * MIB, output=2048 * MIB)
CARGO_FLAGS = "--offline --locked --target-dir /tmp/target"
BUILD_SCRIPT = f"""
cargo metadata --offline --locked --format-version 1 > /tmp/metadata.json &&
CARGO_PROFILE_DEV_DEBUG=0 CARGO_INCREMENTAL=0 cargo build {CARGO_FLAGS} -j4 \
  --message-format json-render-diagnostics > /tmp/built.json &&
cd /tmp && find target/debug/deps -name 'lib*' ! -name '*.d' | tar -c -T - metadata.json built.json
"""
"""Prints an archive of the libraries, the dependency graph and cargo's messages about what it built."""

SOURCE_FILES = ("Cargo.toml", "Cargo.lock", "build.rs", "README.md")
SOURCE_FOLDERS = ("src", ".cargo", "benches", "examples", "tests")


@dataclass(frozen=True)
class Project:
    folder: Path
    hash: str
    """Of the files that cargo reads."""
    edition: str
    libraries: Path
    """The folder in the cache that holds the compiled libraries."""
    crates: dict[str, str]
    """The file of each crate that a reply may use: the project's own library and its direct dependencies."""
    features: dict[str, list[str]]
    """Each package's Cargo features, by its name. The project's own are under ""."""


class ArchivedFile(NamedTuple):
    path: PurePosixPath
    content: bytes


@cache
def build_project(folder: Path, suite_folder: Path) -> Project:
    """The package in `folder`, built with the suite's toolchain unless the cache has it."""
    for needed in ("Cargo.toml", "Cargo.lock"):
        if not (folder / needed).is_file():
            raise Misuse(
                f"project {files.shown(folder)!r} has no {needed}. Name the folder of a Cargo package, "
                "relative to the suite, and run `cargo vendor` in it."
            )
    toolchain = find_toolchain(suite_folder)
    toolchain.require("cargo")
    source_hash = hashlib.sha256(_archive(folder)).hexdigest()

    def build() -> dict[str, bytes]:
        return {file.path.name: file.content for file in run_cargo(folder, toolchain, BUILD_SCRIPT)}

    built = get_or_make_folder(["cargo build", toolchain.tools.version, BUILD_SCRIPT, source_hash], build)
    return _read_build(folder, source_hash, built)


def run_cargo(folder: Path, toolchain: Toolchain, script: str) -> Iterator[ArchivedFile]:
    """Run a script in a sandboxed copy of the project, and yield the files of the archive that it prints."""
    finished = run(["sh", "-c", f"tar -x && {script}"], toolchain.tools, CARGO_LIMITS, _archive(folder))
    if finished.status or finished.limit:
        raise Misuse(
            f"project {files.shown(folder)!r} does not build offline:\n"
            f"{finished.limit or finished.err.strip()[-1500:]}\n"
            "Run `cargo vendor` in it, and put the lines that this prints in its .cargo/config.toml."
        )
    with tarfile.open(fileobj=io.BytesIO(finished.stdout)) as archive:
        for member in archive:
            if member.isfile() and (file := archive.extractfile(member)):
                yield ArchivedFile(PurePosixPath(member.name), file.read())


def _archive(folder: Path) -> bytes:
    """A tar of the project's sources. It holds no times or owners, so the same files give the same bytes."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for path in _source_files(folder):
            content = files.read_bytes(path)
            member = tarfile.TarInfo(path.relative_to(folder).as_posix())
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def _source_files(folder: Path) -> list[Path]:
    """Only what cargo reads, so that a suite or its runs may share the folder without changing the hash."""
    try:
        manifest = tomllib.loads(files.read_text(folder / "Cargo.toml"))
    except tomllib.TOMLDecodeError as error:
        raise Misuse(f"{files.shown(folder / 'Cargo.toml')}: {error}. Correct it.") from None

    paths = {folder / name for name in SOURCE_FILES}
    library_root = manifest.get("lib", {}).get("path")
    build_script = manifest.get("package", {}).get("build")
    for name in (library_root, build_script):
        if isinstance(name, str):
            paths.add(folder / name)
    for entry in folder.iterdir():
        if entry.is_dir() and (entry.name in SOURCE_FOLDERS or _holds_packages(entry)):
            paths.update(entry.rglob("*"))
    return sorted(path for path in paths if path.is_file())


def _holds_packages(folder: Path) -> bool:
    """Whether it is a package, as a path dependency is, or a folder of them, as `vendor` is."""
    return any(folder.glob("Cargo.toml")) or any(folder.glob("*/Cargo.toml"))


def _read_build(folder: Path, source_hash: str, built: Path) -> Project:
    metadata = json.loads((built / "metadata.json").read_bytes())
    root_id = metadata["resolve"]["root"]
    if root_id is None:
        raise Misuse(f"project {files.shown(folder)!r} is a workspace with no package. Name a package.")
    packages = {package["id"]: package for package in metadata["packages"]}
    libraries = _libraries(built)

    crates = {}
    if root_id in libraries:
        crates[libraries[root_id].crate] = libraries[root_id].file
    root_node = next(node for node in metadata["resolve"]["nodes"] if node["id"] == root_id)
    for dependency in root_node["deps"]:
        if dependency["pkg"] in libraries:
            # Cargo.toml may give a dependency another name than its own.
            crates[dependency["name"]] = libraries[dependency["pkg"]].file

    features = {}
    for package_id, package in packages.items():
        name = "" if package_id == root_id else package["name"]
        features[name] = sorted(package["features"])
    return Project(folder, source_hash, packages[root_id]["edition"], built, crates, features)


class _Library(NamedTuple):
    crate: str
    file: str


def _libraries(built: Path) -> dict[str, _Library]:
    """Each package's compiled library, by the package's id."""
    libraries = {}
    for artifact in _artifacts(built):
        for path in artifact["filenames"]:
            # Cargo reports the project's own .rlib under a name without the hash that the file in `deps`
            # has. Its .rmeta is reported with the hash.
            file = PurePosixPath(path).name.replace(".rmeta", ".rlib")
            if file.endswith((".rlib", ".so")) and (built / file).exists():
                crate = artifact["target"]["name"].replace("-", "_")
                libraries[artifact["package_id"]] = _Library(crate, file)
    return libraries


def _artifacts(built: Path) -> Iterator[dict[str, Any]]:
    """Cargo's message about each target that it compiled."""
    for line in (built / "built.json").read_bytes().splitlines():
        if line.startswith(b"{"):
            message = json.loads(line)
            if message["reason"] == "compiler-artifact":
                yield message
