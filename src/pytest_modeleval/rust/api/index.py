"""The names that exist: those of the toolchain, of a suite's project and of its dependencies."""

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
from pytest_modeleval.rust import project
from pytest_modeleval.rust.compiler import Compiler
from pytest_modeleval.sandbox.bubblewrap import Limits
from pytest_modeleval.sandbox.process import run_cached

FORMAT = 1
FILE = "api-index.json"
TYPES = ("struct", "enum", "union", "trait", "type", "primitive")
MEMBER = re.compile(rb' id="(?:method|tymethod|associatedconstant|associatedtype|variant|structfield)\.(\w+)')
# Tens of thousands of intrinsics and platform items, whose short names would match anything.
LEFT_TO_THE_COMPILER = {"arch", "intrinsics", "simd"}
DOCUMENT = (
    f"cargo doc {project.CARGO} --lib -j4 >&2 && cd /tmp/target/doc && find . -name '*.html' | tar -c -T -"
)
CARGO_HELP = """
for command in $(cargo --list | awk 'NR > 1 { print $1 }'); do
  echo "== $command"; cargo $command --help 2>/dev/null
done
echo "== "; cargo --help
"""

Page = tuple[PurePosixPath, bytes]


@dataclass(frozen=True)
class Index:
    hash: str
    items: dict[str, str]
    """The kind of each path: `std::vec::Vec` is a `struct`."""
    members: dict[str, str]
    """Each type's methods, constants, variants and fields, with spaces between."""
    cargo: dict[str, list[str]]
    """The flags of each cargo command. Those for every command are under ""."""
    features: dict[str, list[str]]

    @cached_property
    def paths(self) -> dict[str, list[str]]:
        """By last name."""
        found: dict[str, list[str]] = {}
        for path in self.items:
            found.setdefault(path.rpartition("::")[2], []).append(path)
        return found

    def has(self, path: str) -> bool:
        owner, _, name = path.rpartition("::")
        return path in self.items or name in self.members.get(owner, "").split()


def location(compiler: Compiler, folder: Path) -> Path:
    return (compiler.project.folder if compiler.project else folder) / FILE


def load(compiler: Compiler, folder: Path) -> Index:
    """The index that `modeleval api-index` pinned; without one, today's, which the cache keeps."""
    path = location(compiler, folder)
    if not path.exists():
        key = ["api-index", FORMAT, compiler.version]
        path = get_or_make_folder(key, lambda: {FILE: files.encode(build(compiler))}) / FILE
    return _read(path, path.stat().st_mtime_ns, compiler.version)


@cache
def _read(path: Path, _modified: int, version: str) -> Index:
    remedy = "Build it again: modeleval api-index SUITE"
    try:
        stored = json.loads(files.read_bytes(path))
        made_for = (stored.pop("format"), stored.pop("built_for"))
        if made_for != (FORMAT, version):
            raise Misuse(
                f"{files.shown(path)} is stale: it describes {made_for[1]}, and this is {version}. {remedy}"
            )
        if stored["hash"] != digest({key: value for key, value in stored.items() if key != "hash"}):
            raise Misuse(f"{files.shown(path)} has been edited: it does not match its hash. {remedy}")
        return Index(**stored)
    except (ValueError, KeyError, TypeError, AttributeError):
        raise Misuse(f"{files.shown(path)} is not an API index. {remedy}") from None


def build(compiler: Compiler) -> str:
    """The index as JSON, read from rustdoc's pages: they list what macros generate and what `Deref` adds."""
    compiler.rust.require("cargo")
    items, members = _names(_standard_pages(compiler))
    if compiler.project:
        pages = project.cargo(compiler.project.folder, compiler.rust, DOCUMENT)
        more = _names(page for page in pages if page[0].parts[0] in compiler.project.crates)
        items, members = items | more[0], members | more[1]
    content = {
        "items": items,
        "members": members,
        "cargo": _cargo_flags(compiler),
        "features": compiler.project.features if compiler.project else {},
    }
    stamp = {"format": FORMAT, "built_for": compiler.version, "hash": digest(content)}
    return json.dumps(stamp | content, indent=0, sort_keys=True) + "\n"


def _standard_pages(compiler: Compiler) -> Iterator[Page]:
    found = sorted(compiler.rust.sysroot.glob("share/doc/*/html/std/index.html"))
    if not found:
        raise Misuse(
            f"the API index is read from the toolchain's documentation, and {compiler.rust.sysroot} has "
            "none. Install it: `rustup component add rust-docs`."
        )
    html = found[0].parents[1]
    for crate in ("std", "core", "alloc"):
        for path in sorted((html / crate).iterdir()):
            if path.name not in LEFT_TO_THE_COMPILER:
                for page in sorted(path.rglob("*.html")) if path.is_dir() else [path]:
                    name = PurePosixPath(page.relative_to(html))
                    with page.open("rb") as file:
                        # What core and alloc have, std has too, so its pages give the members.
                        yield name, file.read(-1 if crate == "std" else 500)


def _names(pages: Iterable[Page]) -> tuple[dict[str, str], dict[str, str]]:
    items, members = {}, {}
    for page, html in pages:
        if page.suffix != ".html" or b'http-equiv="refresh"' in html[:500]:
            continue
        module = "::".join(page.parent.parts)
        kind, _, name = page.stem.partition(".")
        if kind == "index":
            items[module] = "mod"
            for alias in re.findall(rb' id="reexport\.(\w+)"', html):
                items.setdefault(f"{module}::{alias.decode()}", "reexport")
        elif name and kind != "keyword":
            # A macro may share its name with a module or a trait.
            path = f"{module}::{'primitive::' * (kind == 'primitive')}{name}{'!' * (kind == 'macro')}"
            if kind in TYPES or items.get(path, "reexport") == "reexport":
                items[path] = kind
            if kind in TYPES and (listed := MEMBER.findall(html)):
                members[path] = b" ".join(sorted(set(listed))).decode()
    return items, members


def _cargo_flags(compiler: Compiler) -> dict[str, list[str]]:
    finished = run_cached(["sh", "-c", CARGO_HELP], compiler.rust.tools, Limits(), "")
    if finished.status or finished.limit:
        raise Misuse(f"`cargo --help` failed: {finished.limit or finished.err[:500]}. Repair the toolchain.")
    flags = {}
    for section in re.split(r"^== ", finished.out, flags=re.MULTILINE)[1:]:
        command, _, text = section.partition("\n")
        if found := set(re.findall(r"(?<![\w-])(--[a-z][\w-]*|-[A-Za-z]\b)", text)):
            flags[command] = found
    if "clippy" in flags:
        flags["clippy"] |= flags["check"] | flags["fix"]
    return {command: sorted(found) for command, found in flags.items()}
