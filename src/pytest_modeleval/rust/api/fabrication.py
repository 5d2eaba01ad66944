"""Decides which of the names that a reply uses do not exist.

Calling a real name invented is the worse mistake, so every doubt goes in the reply's favour:

- A name that the reply or its prompt defines is skipped.
- A name that may come from a *foreign* crate, one that the suite lacks, is reported as not checked.
- A path is invented only if the index lacks it and the compiler cannot resolve it either. A short path such
  as `Error::new` has several possible full paths, and is invented only if all of them are.
- A real name whose import was forgotten is a compile error, and no invention.

Paths, macros, features and cargo flags are looked up one by one, whether they stand in code or in prose. A
method call such as `v.sorted()` needs the type of `v`, so those are found in the errors from compiling the
reply's program.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from pytest_modeleval.rust import syntax
from pytest_modeleval.rust.api.index import TYPE_KINDS, Index
from pytest_modeleval.rust.api.mentions import DEFINITION, Mentions, find_mentions
from pytest_modeleval.rust.compiler import Compiler, Diagnostic, Result
from pytest_modeleval.rust.program import Program

TYPE_CHECK = ("rustc", "-Awarnings", "--emit=metadata")

# rustc's error codes, which `rustc --explain` describes.
NOT_IN_TRAIT = "E0407"
UNDECLARED_TYPE_OR_MODULE = "E0433"
NO_SUCH_MEMBER = "E0599"
UNKNOWN_FEATURE = "E0635"
UNRESOLVED_PATH = {
    "E0425",  # an unresolved name
    "E0432",  # an unresolved import
    UNDECLARED_TYPE_OR_MODULE,
    "E0576",  # an associated item that its trait lacks
    NO_SUCH_MEMBER,
    "E0782",  # a trait used as a type, which is how rustc reads `Trait::missing`
}

# These match rustc's messages.
MISSING_MEMBER = re.compile(r"no [\w ]+ named `\w+` found for (?P<kind>[\w ]+) `(?P<type>.+)` in")
"""Such as "no method named `sorted` found for struct `Vec<u8>` in the current scope"."""
NOT_AN_ITERATOR = re.compile(r"`(?P<type>.+)` is not an iterator")
"""What rustc says instead if the missing method is one of `Iterator`'s."""
MEMBER_EXISTS = re.compile(
    r"not in scope|the method was found for|exists (on the type|for)|is an associated function, not a method"
)
"""Hints that the member is real, and is only used wrongly."""
NOT_A_TRAIT_MEMBER = re.compile(r"`(?P<member>.+)` is .* trait `(?P<trait>.+)`")
TYPE_DECORATION = re.compile(r"&('\w+ )?(mut )?|\b(dyn|impl) |\w+::")
"""All but `Write` in `&'a mut dyn std::io::Write`."""

LOCAL_ROOTS = {"crate", "self", "super", "Self", "clippy", "rustfmt", "rustdoc", "diagnostic"}
"""A path that starts with one of these is in the reply's own crate, or is a tool's attribute or lint."""
POINTERS = {"Box", "Rc", "Arc", "Pin", "Ref", "RefMut", "MutexGuard", "RwLockReadGuard", "RwLockWriteGuard"}
"""Types that pass a method call on to what they point at."""
NOT_EXTENSION_TRAITS = {"Rng", "SeedableRng", "Regex", "Serialize", "Deserialize", "Error"}
"""Often imported from foreign crates, and taken to add no method to a type of the standard library."""
WELL_KNOWN_NAMES = {
    *NOT_EXTENSION_TRAITS,
    *("Utc", "Uuid", "json", "anyhow", "bail", "lazy_static"),
    *("trace", "debug", "info", "warn", "error"),
}
"""Real in widely used crates, so that using one without its import is a slip and no invention."""


class Lookup(NamedTuple):
    term: str
    """As the score shows it: `Vec::sorted`, `hashmap!` or `cargo build --fast`."""
    exists: bool | None
    """None if it could not be checked."""


class CompilerStopped(Exception):
    """The compiler hit one of the sandbox's limits, so its errors are not all known."""


def look_up_names(
    compiler: Compiler, index: Index, text: str, program: Program | None, prompt: str
) -> set[Lookup]:
    """Look up every name in a reply. A term that it uses in several places may get several answers."""
    mentions = find_mentions(text, program.code if program else "")
    mentions.defined.update(DEFINITION.findall(prompt))
    checker = _Checker(compiler, index, mentions, prompt_words=set(re.findall(r"\w+", prompt)))
    lookups = {
        *checker.paths(),
        *checker.macros(),
        *checker.language_features(),
        *checker.crate_features(),
        *checker.cargo_flags(),
    }
    if program:
        lookups.update(checker.compiled_names(program))
    return lookups


class _Checker:
    """Looks up the names of one reply. Each public method yields a `Lookup` for each name of one kind."""

    def __init__(self, compiler: Compiler, index: Index, mentions: Mentions, prompt_words: set[str]) -> None:
        self._compiler = compiler
        self._crates = compiler.crates
        self._index = index
        self._mentions = mentions
        self._prompt_words = prompt_words
        self._foreign_imports = [path for path in mentions.imports if self._is_foreign(path)]
        # After `use some_crate::*`, any name may exist.
        self._has_foreign_glob = any(self._is_foreign(path) for path in mentions.globs)

    # Where a path leads

    def _expand(self, path: str) -> str:
        """Apply the reply's imports: after `use std::mem;`, `mem::swap` is `std::mem::swap`."""
        root, separator, rest = path.partition("::")
        if root in self._crates:
            return path
        return self._mentions.imported_names.get(root, root) + separator + rest

    def _is_local(self, path: str) -> bool:
        """Whether an expanded path leads to something that the reply or its prompt defines."""
        root, *rest = path.split("::")
        if root in self._crates:
            return False
        if root in LOCAL_ROOTS or root in self._mentions.defined:
            return True
        # Doc examples call the reply's own crate by a name of their choice, as in `my_crate::add`.
        return root not in self._index.paths_by_name and bool(rest) and rest[0] in self._mentions.defined

    def _is_foreign(self, path: str) -> bool:
        """Whether a path starts with what looks like the name of a crate that the suite lacks."""
        path = self._expand(path)
        root = _root(path)
        return root[:1].islower() and root not in self._crates and not self._is_local(path)

    def _full_paths(self, path: str) -> list[str]:
        """What a path may stand for: `Error::new` may be `std::io::Error::new` or `std::fmt::Error::new`."""
        root, separator, rest = path.partition("::")
        if root in self._crates:
            return [path]
        full_paths = []
        for owner in self._index.paths_by_name.get(root, []):
            has_members = self._index.items[owner] in (*TYPE_KINDS, "mod")
            # std has the same items, and the index has members only for its copies.
            if has_members and not owner.startswith(("core::", "alloc::")):
                full_paths.append(owner + separator + rest)
        return full_paths

    def _needs_no_import(self, path: str) -> bool:
        """Whether it starts with one of the suite's crates, a name in the prelude or a primitive type."""
        root = _root(path)
        if root in self._crates:
            return True
        owners = self._index.paths_by_name.get(root, [])
        return any("::prelude::" in owner or "::primitive::" in owner for owner in owners)

    # Paths

    def paths(self) -> Iterator[Lookup]:
        not_in_index = {}
        for written, may_be_foreign in self._written_paths().items():
            path = self._expand(written)
            if self._is_local(path) or path.rpartition("::")[2] in self._mentions.trait_members:
                continue
            is_imported = written in self._mentions.imports or _root(written) in self._mentions.imported_names
            is_foreign_import = is_imported and self._is_foreign(path)
            is_ambiguous = may_be_foreign and not self._needs_no_import(path)
            full_paths = self._full_paths(path)
            if is_foreign_import or is_ambiguous or not full_paths:
                yield Lookup(written, None)
            elif any(self._index.has(full) or self._index.has(f"{full}!") for full in full_paths):
                yield Lookup(written, True)
            else:
                not_in_index[written] = full_paths

        unresolved = self._unresolved(sorted(set().union(*not_in_index.values())))
        for written, full_paths in not_in_index.items():
            yield Lookup(written, not unresolved.issuperset(full_paths))

    def _written_paths(self) -> dict[str, bool]:
        """Each path in the reply, and whether it may be a foreign crate's though it does not say so."""
        foreign_names = self._names_in_foreign_paths()
        may_be_foreign = {}
        for path in self._mentions.prose_paths:
            # Prose has no imports. Beside tokio, `Mutex::lock` and `time::sleep` need not be std's.
            may_be_foreign_module = bool(foreign_names) and path[0].islower()
            may_be_foreign[path] = (
                self._has_foreign_glob or _root(path) in foreign_names or may_be_foreign_module
            )
        for path in (*self._mentions.code_paths, *self._mentions.imports):
            may_be_foreign[path] = self._has_foreign_glob
        return may_be_foreign

    def _names_in_foreign_paths(self) -> set[str]:
        """For a reply that has `tokio::sync::Mutex`, these are `tokio`, `sync` and `Mutex`."""
        foreign_paths = list(self._foreign_imports)
        for path in (*self._mentions.code_paths, *self._mentions.prose_paths):
            if not self._full_paths(path) and self._is_foreign(path):
                foreign_paths.append(path)
        names = set()
        for path in foreign_paths:
            names.update(path.split("::"))
        return names

    def _unresolved(self, paths: list[str]) -> set[str]:
        """The paths that the compiler accepts neither as an import nor as a value."""
        if not paths:
            return set()
        lines = []
        line_numbers = {}
        for path in paths:
            lines.append(f"const _: () = {{ use {path} as _; }};")
            lines.append(f"const _: () = {{ let _ = {path}; }};")
            line_numbers[path] = {len(lines) - 1, len(lines)}
        lines.append("extern crate alloc;")

        failed_lines = set()
        for error in self._errors_in(lines):
            if error.code in UNRESOLVED_PATH and not MEMBER_EXISTS.search(error.message + error.notes):
                failed_lines.add(error.line)
        return {path for path in paths if line_numbers[path] <= failed_lines}

    def _errors_in(self, lines: list[str]) -> tuple[Diagnostic, ...]:
        """The compiler's errors for a library of these lines."""
        compiler = replace(self._compiler, edition="2021")
        return _all_errors(compiler.compile(Program("\n".join(lines), ()), *TYPE_CHECK, "--crate-type=lib"))

    # Macros, features and flags

    def macros(self) -> Iterator[Lookup]:
        for name in self._mentions.macros:
            if name in self._mentions.defined or name in self._mentions.imported_names:
                continue
            term = f"{name}!"
            if term in self._index.paths_by_name:
                yield Lookup(term, True)
            elif self._has_foreign_glob or name in WELL_KNOWN_NAMES:
                yield Lookup(term, None)
            else:
                yield Lookup(term, False)

    def language_features(self) -> Iterator[Lookup]:
        names = sorted(set(self._mentions.language_features))
        if not names:
            return
        errors = self._errors_in([f"#![feature({name})]" for name in names])
        unknown = {error.highlighted for error in errors if error.code == UNKNOWN_FEATURE}
        for name in names:
            yield Lookup(f"feature({name})", name not in unknown)

    def crate_features(self) -> Iterator[Lookup]:
        for package, feature in self._mentions.crate_features:
            if feature == "default" or (not package and feature in self._mentions.defined):
                continue
            term = f"feature {package}/{feature}" if package else f"feature {feature}"
            if package in self._index.features:
                yield Lookup(term, feature in self._index.features[package])
            else:
                yield Lookup(term, None)

    def cargo_flags(self) -> Iterator[Lookup]:
        known_flags = self._index.cargo
        for command, flag in self._mentions.cargo_flags:
            term = f"cargo {command} {flag}" if command else f"cargo {flag}"
            if command in known_flags:
                yield Lookup(term, flag in known_flags[command] or flag in known_flags[""])
            else:
                yield Lookup(term, None)

    # What only compiling the program shows

    def compiled_names(self, program: Program) -> Iterator[Lookup]:
        """Method calls, the members of trait impls, derives, and types that nothing declares."""
        # Every call is checked, provided that the code parses. An error below then names the invented ones.
        for method in self._mentions.methods - self._mentions.defined:
            yield Lookup(f".{method}()", None if program.tree.has_error else True)

        if syntax.has_tests(program.tree):
            result = self._compiler.compile(program, *TYPE_CHECK, "--test")
        else:
            result = self._compiler.build(program)
        for error in _all_errors(result):
            if program.reply_line(error.line) and not program.in_prefix(error.offset):
                yield from self._names_in_error(error)

    def _names_in_error(self, error: Diagnostic) -> Iterator[Lookup]:
        name = error.highlighted
        if error.code == NO_SUCH_MEMBER:
            if owner := self._library_type_without_member(error):
                exists = None if self._may_have_extension_trait() else False
                yield Lookup(self._as_written(f"{owner}::{name}"), exists)
        elif error.code == NOT_IN_TRAIT:
            if match := NOT_A_TRAIT_MEMBER.search(error.message):
                is_own_trait = match["trait"] in self._mentions.defined
                yield Lookup(f"{match['trait']}::{match['member']}", is_own_trait)
        elif self._may_only_lack_import(name):
            return
        elif error.message.startswith("cannot find derive macro"):
            yield Lookup(f"derive({name})", False)
        elif error.code == UNDECLARED_TYPE_OR_MODULE and name[:1].isupper():
            for path in self._mentions.code_paths:
                if path.startswith(f"{name}::"):
                    yield Lookup(path, False)

    def _library_type_without_member(self, error: Diagnostic) -> str | None:
        """The type that an error says has no such member, if it is a library's and the index agrees."""
        member = error.highlighted
        if not member.isidentifier() or MEMBER_EXISTS.search(error.notes):
            return None
        if match := MISSING_MEMBER.match(error.message):
            if match["kind"] == "type parameter":
                return None
        elif match := NOT_AN_ITERATOR.match(error.message):
            # Floats lack these because they are not `Ord`. That is a bound that fails, not a name made up.
            if member in ("cmp", "min", "max"):
                return None
        else:
            return None

        owner, pointee = _type_names(match["type"])
        if pointee in self._mentions.defined or pointee == "Self":
            return None
        for path in self._index.paths_by_name.get(owner, []):
            if self._index.has(f"{path}::{member}"):
                return None
        return owner

    def _may_have_extension_trait(self) -> bool:
        """Whether a foreign import may be a trait that adds methods to other types, as `Itertools` does."""
        if self._has_foreign_glob:
            return True
        for path in self._foreign_imports:
            name = syntax.last_name(path)
            # Such a trait is imported only to be in scope, so the code never names it again.
            is_unused = name not in self._mentions.code_words
            if name[:1].isupper() and is_unused and name not in NOT_EXTENSION_TRAITS:
                return True
        return False

    def _as_written(self, member: str) -> str:
        """The longer path by which the code names `Type::member`, if any, so that it is reported once."""
        for path in self._mentions.code_paths:
            if path.endswith(f"::{member}"):
                return path
        return member

    def _may_only_lack_import(self, name: str) -> bool:
        """Whether a name that the compiler cannot find is known to exist somewhere, or may."""
        return (
            self._has_foreign_glob
            or name in self._index.paths_by_name
            or name in self._mentions.defined
            or name in self._prompt_words
            or name in WELL_KNOWN_NAMES
        )


def _root(path: str) -> str:
    return path.partition("::")[0]


def _type_names(written: str) -> tuple[str, str]:
    """The name of a type from an error message, and of the type behind its pointers.

    These are `Vec` and `Vec` for `&Vec<u8>`, and `Rc` and `Node` for `Rc<Box<Node>>`.
    """
    bare = TYPE_DECORATION.sub("", written)
    names = re.findall(r"\w+", bare)
    if bare.startswith("["):
        return "slice", "slice"
    if bare.startswith("(") or not names:
        return "tuple", "tuple"
    pointee = next((name for name in names if name not in POINTERS), names[0])
    return names[0], pointee


def _all_errors(result: Result) -> tuple[Diagnostic, ...]:
    if result.unfinished:
        raise CompilerStopped(result.why)
    return () if result.passed else result.diagnostics
