"""Decides which of the names that a reply uses do not exist.

A path counts as invented only if the index lacks it and the compiler cannot resolve it either.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from pytest_modeleval.rust import syntax
from pytest_modeleval.rust.api.index import TYPES, Index
from pytest_modeleval.rust.api.mentions import DEFINITION, Mentions, mentions
from pytest_modeleval.rust.compiler import Compiler, Diagnostic, Result
from pytest_modeleval.rust.program import Program

CHECK = ("rustc", "-Awarnings", "--emit=metadata")
OWN_ROOTS = {"crate", "self", "super", "Self", "clippy", "rustfmt", "rustdoc", "diagnostic"}
UNRESOLVED = {"E0425", "E0432", "E0433", "E0576", "E0599", "E0782"}
MISSING_MEMBER = re.compile(r"no [\w ]+ named `\w+` found for ([\w ]+) `(.+)` in|()`(.+)` is not an iterator")
MEMBER_EXISTS = re.compile(
    r"not in scope|the method was found for|exists (on the type|for)|is an associated function, not a method"
)
POINTERS = {"Box", "Rc", "Arc", "Pin", "Ref", "RefMut", "MutexGuard", "RwLockReadGuard", "RwLockWriteGuard"}
# Often imported, and known to add no method to a type of the standard library.
NOT_EXTENSIONS = {"Rng", "SeedableRng", "Regex", "Serialize", "Deserialize", "Error"}
# Real in widely used crates, so that using one without its import is a slip and no invention.
FAMILIAR = {*NOT_EXTENSIONS, "Utc", "Uuid", "json", "anyhow", "bail", "lazy_static"}
FAMILIAR |= {"trace", "debug", "info", "warn", "error"}


class Unfinished(Exception):
    """The compiler hit a limit."""


Verdicts = Iterator[tuple[str, bool | None]]
"""Each term, and whether it exists. None where that is unknown, as for a crate that the suite lacks."""


def examine(compiler: Compiler, index: Index, text: str, program: Program | None, prompt: str) -> Verdicts:
    """Look up each term that a reply names. What the reply or its prompt defines is not invented."""
    named = mentions(text, program.code if program else "")
    named.defined |= set(DEFINITION.findall(prompt))
    scope = _Scope(compiler, index, named, set(re.findall(r"\w+", prompt)))
    yield from chain(scope.paths(), scope.macros(), scope.features(), scope.flags())
    if program:
        yield from scope.diagnosed(program)


def _errors(built: Result) -> tuple[Diagnostic, ...]:
    if built.unfinished:
        raise Unfinished(built.why)
    return built.diagnostics


class _Scope:
    def __init__(self, compiler: Compiler, index: Index, named: Mentions, prompt_words: set[str]) -> None:
        self.compiler, self.index, self.named, self.prompt_words = compiler, index, named, prompt_words
        self.crates = compiler.crates
        # Under a glob from an unknown crate, any name may exist.
        self.open = any(map(self._is_outside, named.globs))
        self.outside = [path for path in named.imports if self._is_outside(path)]

    def _expanded(self, path: str) -> str:
        root, separator, rest = path.partition("::")
        return path if root in self.crates else self.named.aliases.get(root, root) + separator + rest

    def _is_own(self, path: str) -> bool:
        root, *rest = path.split("::")
        if root in self.crates:
            return False
        # Examples call the reply's own crate by a name of their choice.
        is_own_crate = root not in self.index.paths and bool(rest) and rest[0] in self.named.defined
        return root in OWN_ROOTS or root in self.named.defined or is_own_crate

    def _is_outside(self, path: str) -> bool:
        path = self._expanded(path)
        root = path.split("::")[0]
        return root not in self.crates and not self._is_own(path) and root[:1].islower()

    def _meanings(self, path: str, in_doubt: bool) -> list[str]:
        """The full paths that `path` may stand for. In doubt, only the prelude's names are taken as known."""
        root, separator, rest = path.partition("::")
        if root in self.crates:
            return [path]
        known = self.index.paths.get(root, [])
        if in_doubt and not any("::prelude::" in full or "::primitive::" in full for full in known):
            return []
        return [
            full + separator + rest
            for full in known
            if self.index.items[full] in (*TYPES, "mod") and not full.startswith(("core::", "alloc::"))
        ]

    def paths(self) -> Verdicts:
        named = self.named
        spelled = [p for p in (*named.code_paths, *named.prose_paths) if not self._meanings(p, False)]
        elsewhere = {
            name for p in (*self.outside, *filter(self._is_outside, spelled)) for name in p.split("::")
        }
        # Prose imports nothing: beside tokio, `time::sleep` and `Mutex::lock` need not be std's.
        doubts = {
            path: self.open or path.split("::")[0] in elsewhere or (bool(elsewhere) and path[0].islower())
            for path in named.prose_paths
        }
        doubts |= dict.fromkeys([*named.code_paths, *named.imports], self.open)
        suspects = {}
        for written, in_doubt in doubts.items():
            path = self._expanded(written)
            if self._is_own(path) or path.rpartition("::")[2] in named.trait_members:
                continue
            is_imported = written in named.imports or written.split("::")[0] in named.aliases
            meanings = [] if is_imported and self._is_outside(path) else self._meanings(path, in_doubt)
            if not meanings:
                yield written, None
            elif any(self.index.has(full) or self.index.has(f"{full}!") for full in meanings):
                yield written, True
            else:
                suspects[written] = meanings
        missing = self._unresolved(sorted({full for meanings in suspects.values() for full in meanings}))
        for written, meanings in suspects.items():
            yield written, not missing.issuperset(meanings)

    def _unresolved(self, paths: list[str]) -> set[str]:
        """Those that the compiler finds neither as an import nor as a value."""
        lines = [
            f"const _: () = {{ {statement} }};"
            for path in paths
            for statement in (f"use {path} as _;", f"let _ = {path};")
        ]
        failed = {
            error.row
            for error in self._probe([*lines, "extern crate alloc;"] if lines else [])
            if error.code in UNRESOLVED and not MEMBER_EXISTS.search(error.message + error.notes)
        }
        return {path for at, path in enumerate(paths) if {2 * at + 1, 2 * at + 2} <= failed}

    def _probe(self, lines: list[str]) -> tuple[Diagnostic, ...]:
        """The compiler's errors for a library of these lines."""
        if not lines:
            return ()
        compiler = replace(self.compiler, edition="2021")
        return _errors(compiler.check(Program("\n".join(lines), ()), *CHECK, "--crate-type=lib"))

    def macros(self) -> Verdicts:
        for name in self.named.macros:
            if name not in self.named.defined and name not in self.named.aliases:
                in_doubt = self.open or name in FAMILIAR
                yield f"{name}!", f"{name}!" in self.index.paths or (None if in_doubt else False)

    def features(self) -> Verdicts:
        names = sorted(set(self.named.language_features))
        errors = self._probe([f"#![feature({name})]" for name in names])
        unknown = {error.source for error in errors if error.code == "E0635"}
        for name in names:
            yield f"feature({name})", name not in unknown
        for package, feature in self.named.crate_features:
            known = self.index.features.get(package)
            if feature != "default" and (package or feature not in self.named.defined):
                term = f"feature {package}/{feature}" if package else f"feature {feature}"
                yield term, None if known is None else feature in known

    def flags(self) -> Verdicts:
        for command, flag in self.named.cargo_flags:
            known = self.index.cargo.get(command)
            exists = None if known is None else flag in known or flag in self.index.cargo[""]
            yield " ".join(filter(None, ["cargo", command, flag])), exists

    def diagnosed(self, program: Program) -> Verdicts:
        """What only the compiler can tell: the type that a method is called on, and what is in scope."""
        named = self.named
        for method in named.methods - named.defined:
            yield f".{method}()", None if program.tree.has_error else True
        # A trait is imported to be in scope, and is then never named again.
        extended = self.open or any(
            name[:1].isupper() and name not in named.words | NOT_EXTENSIONS
            for name in map(syntax.last_name, self.outside)
        )
        accounted_for = named.defined | self.prompt_words | FAMILIAR
        tested = syntax.has_tests(program.tree)
        built = self.compiler.check(program, *CHECK, "--test") if tested else self.compiler.build(program)
        for error in _errors(built):
            name = error.source
            if not program.line(error.row):
                continue
            if error.code == "E0599" and (owner := self._lacks(error)):
                spelled = (path for path in named.code_paths if path.endswith(f"::{owner}::{name}"))
                yield next(spelled, f"{owner}::{name}"), None if extended else False
            elif error.code == "E0407" and (member := re.search(r"`(.+)` is .* trait `(.+)`", error.message)):
                yield f"{member[2]}::{member[1]}", member[2] in named.defined
            elif not (self.open or name in self.index.paths or name in accounted_for):
                if error.message.startswith("cannot find derive macro"):
                    yield f"derive({name})", False
                elif error.code == "E0433" and name[:1].isupper():
                    yield from ((path, False) for path in named.code_paths if path.startswith(f"{name}::"))

    def _lacks(self, error: Diagnostic) -> str | None:
        """The library type that has no such member, if that is what the error says."""
        missing = MISSING_MEMBER.match(error.message)
        if not missing or not error.source.isidentifier():
            return None
        if missing[1] == "type parameter" or MEMBER_EXISTS.search(error.notes):
            return None
        # Floats lack these because they are not `Ord`: a bound that fails, not a name made up.
        if missing[4] and error.source in ("cmp", "min", "max"):
            return None
        written = re.sub(r"&('\w+ )?(mut )?|\b(dyn|impl) |\w+::", "", missing[2] or missing[4])
        names = re.findall(r"\w+", written)
        owner = "slice" if written[0] == "[" else "tuple" if written[0] == "(" or not names else names[0]
        target = owner if owner not in POINTERS else next((n for n in names if n not in POINTERS), owner)
        if target in self.named.defined or target == "Self":
            return None
        listed = any(self.index.has(f"{path}::{error.source}") for path in self.index.paths.get(owner, []))
        return None if listed else owner
