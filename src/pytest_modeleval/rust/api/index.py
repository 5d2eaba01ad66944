"""The API index: the names that exist in the toolchain, in a suite's project and in its dependencies.

It is read from rustdoc's HTML, which also lists what macros generate and what `Deref` adds. A page's path
gives an item's path and kind: `std/vec/struct.Vec.html` is the struct `std::vec::Vec`. The anchors in a
type's page give its members: `id="method.push"`. Cargo's flags come from its `--help`.
"""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path, PurePosixPath

from pytest_modeleval import files
from pytest_modeleval.cache import get_or_make_folder
from pytest_modeleval.errors import Misuse
from pytest_modeleval.records import digest
from pytest_modeleval.rust.compiler import Compiler
from pytest_modeleval.rust.project import CARGO_FLAGS, ArchivedFile, Project, run_cargo
from pytest_modeleval.rust.toolchain import Toolchain
from pytest_modeleval.sandbox.bubblewrap import Limits
from pytest_modeleval.sandbox.process import run_cached

FORMAT = 1
FILE = "api-index.json"
TYPE_KINDS = ("struct", "enum", "union", "trait", "type", "primitive")
"""The kinds of item that have members."""

UNINDEXED_MODULES = {"arch", "intrinsics", "simd"}
"""These hold tens of thousands of items, whose short names would match anything. The compiler checks them."""
HEAD_BYTES = 500
"""Enough of a page to tell whether it only redirects to another."""
MEMBER_ANCHOR = re.compile(
    rb' id="(?:method|tymethod|associatedconstant|associatedtype|variant|structfield)\.(\w+)'
)
REEXPORT_ANCHOR = re.compile(rb' id="reexport\.(\w+)"')
DOC_SCRIPT = (
    f"cargo doc {CARGO_FLAGS} --lib -j4 >&2 && cd /tmp/target/doc && find . -name '*.html' | tar -c -T -"
)
"""Prints an archive of the project's documentation."""

CARGO_HELP_SCRIPT = """
for command in $(cargo --list | awk 'NR > 1 { print $1 }'); do
  echo "== $command"; cargo $command --help 2>/dev/null
done
echo "== "; cargo --help
"""
"""Prints each command's help under a line `== command`. Cargo's own help has an empty name."""
FLAG = re.compile(r"(?<![\w-])(--[a-z][\w-]*|-[A-Za-z]\b)")
"""`--release` or `-r`."""


@dataclass(frozen=True)
class Index:
    """Its fields are the keys of the stored file."""

    hash: str
    items: dict[str, str]
    """The kind of each path: `std::vec::Vec` is a `struct`. A macro's path ends in `!`."""
    members: dict[str, str]
    """By a type's path, its methods, constants, variants and fields, with spaces between."""
    cargo: dict[str, list[str]]
    """The flags of each cargo command. Those that every command takes are under ""."""
    features: dict[str, list[str]]
    """As `Project.features`."""

    @cached_property
    def paths_by_name(self) -> dict[str, list[str]]:
        """The paths that end in each name: `Result` has `std::io::Result`, `std::fmt::Result` and more."""
        paths: dict[str, list[str]] = {}
        for path in self.items:
            paths.setdefault(path.rpartition("::")[2], []).append(path)
        return paths

    def has(self, path: str) -> bool:
        """Whether this full path is an item or a type's member."""
        owner, _, name = path.rpartition("::")
        return path in self.items or name in self.members.get(owner, "").split()


def pinned_path(compiler: Compiler, suite_folder: Path) -> Path:
    """Where `modeleval api-index` writes the index: in the project if there is one, or beside the suite."""
    folder = compiler.project.folder if compiler.project else suite_folder
    return folder / FILE


def load(compiler: Compiler, suite_folder: Path) -> Index:
    """The pinned index if there is one. Otherwise one that is built once and kept in the cache."""
    path = pinned_path(compiler, suite_folder)
    if not path.exists():
        key = ["api-index", FORMAT, compiler.version]
        path = get_or_make_folder(key, lambda: {FILE: files.encode(build(compiler))}) / FILE
    return _read(path, path.stat().st_mtime_ns, compiler.version)


@cache
def _read(path: Path, _modified: int, compiler_version: str) -> Index:
    """`_modified` is there for `@cache`, so that a file that has changed is read again."""
    remedy = "Build it again: modeleval api-index SUITE"
    try:
        stored = json.loads(files.read_bytes(path))
        stored_format, built_for = stored.pop("format"), stored.pop("built_for")
        if stored_format != FORMAT or built_for != compiler_version:
            raise Misuse(
                f"{files.shown(path)} is stale: it describes {built_for}, and this is {compiler_version}. "
                f"{remedy}"
            )
        content = {key: value for key, value in stored.items() if key != "hash"}
        if stored["hash"] != digest(content):
            raise Misuse(f"{files.shown(path)} has been edited: it does not match its hash. {remedy}")
        return Index(**stored)
    except (ValueError, KeyError, TypeError, AttributeError):
        raise Misuse(f"{files.shown(path)} is not an API index. {remedy}") from None


def build(compiler: Compiler) -> str:
    """The text of an index file for this toolchain and project."""
    toolchain, project = compiler.toolchain, compiler.project
    toolchain.require("cargo")
    items, members = _read_pages(_standard_pages(toolchain))
    if project:
        project_items, project_members = _read_pages(_project_pages(project, toolchain))
        items |= project_items
        members |= project_members
    content = {
        "items": items,
        "members": members,
        "cargo": _cargo_flags(toolchain),
        "features": project.features if project else {},
    }
    header = {"format": FORMAT, "built_for": compiler.version, "hash": digest(content)}
    return json.dumps(header | content, indent=0, sort_keys=True) + "\n"


def _standard_pages(toolchain: Toolchain) -> Iterator[ArchivedFile]:
    """The pages of std, core and alloc, from the documentation that is installed with the toolchain."""
    front_pages = sorted(toolchain.sysroot.glob("share/doc/*/html/std/index.html"))
    if not front_pages:
        raise Misuse(
            f"the API index is read from the toolchain's documentation, and {toolchain.sysroot} has "
            "none. Install it: `rustup component add rust-docs`."
        )
    html_folder = front_pages[0].parents[1]
    for crate in ("std", "core", "alloc"):
        # std has the types of core and alloc too, so only its pages are read for their members.
        size = -1 if crate == "std" else HEAD_BYTES
        for page in _crate_pages(html_folder / crate):
            with page.open("rb") as file:
                yield ArchivedFile(PurePosixPath(page.relative_to(html_folder)), file.read(size))


def _crate_pages(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.name in UNINDEXED_MODULES:
            continue
        if path.is_dir():
            yield from sorted(path.rglob("*.html"))
        else:
            yield path


def _project_pages(project: Project, toolchain: Toolchain) -> Iterator[ArchivedFile]:
    """The pages of the crates that a reply may use. Cargo documents their dependencies as well."""
    for page in run_cargo(project.folder, toolchain, DOC_SCRIPT):
        if page.path.parts[0] in project.crates:
            yield page


def _read_pages(pages: Iterable[ArchivedFile]) -> tuple[dict[str, str], dict[str, str]]:
    """`Index.items` and `Index.members`."""
    items: dict[str, str] = {}
    members: dict[str, str] = {}
    for page, html in pages:
        is_redirect = b'http-equiv="refresh"' in html[:HEAD_BYTES]
        if page.suffix != ".html" or is_redirect:
            continue
        module = "::".join(page.parent.parts)
        kind, _, name = page.stem.partition(".")
        if kind == "index":
            items[module] = "mod"
            for reexport in REEXPORT_ANCHOR.findall(html):
                items.setdefault(f"{module}::{reexport.decode()}", "reexport")
        elif kind in TYPE_KINDS and name:
            path = _item_path(module, kind, name)
            items[path] = kind
            if member_names := set(MEMBER_ANCHOR.findall(html)):
                members[path] = b" ".join(sorted(member_names)).decode()
        elif kind != "keyword" and name:
            # This must not replace a type or module of the same name, as the derive `Debug` would the trait.
            path = _item_path(module, kind, name)
            if path not in items or items[path] == "reexport":
                items[path] = kind
    return items, members


def _item_path(module: str, kind: str, name: str) -> str:
    """A primitive or a macro is marked, as it may share its name with a module: `std::str`, `std::vec`."""
    if kind == "primitive":
        return f"{module}::primitive::{name}"
    if kind == "macro":
        return f"{module}::{name}!"
    return f"{module}::{name}"


def _cargo_flags(toolchain: Toolchain) -> dict[str, list[str]]:
    finished = run_cached(["sh", "-c", CARGO_HELP_SCRIPT], toolchain.tools, Limits(), "")
    if finished.status or finished.limit:
        raise Misuse(f"`cargo --help` failed: {finished.limit or finished.err[:500]}. Repair the toolchain.")
    flags = {}
    for section in re.split(r"^== ", finished.out, flags=re.MULTILINE)[1:]:
        command, _, help_text = section.partition("\n")
        if command_flags := set(FLAG.findall(help_text)):
            flags[command] = command_flags
    # Clippy passes the flags that it does not know on to these two.
    if "clippy" in flags:
        flags["clippy"] |= flags["check"] | flags["fix"]
    return {command: sorted(command_flags) for command, command_flags in flags.items()}
