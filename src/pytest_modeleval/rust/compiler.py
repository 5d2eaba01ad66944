"""Compiles a program in the sandbox, and reads what the compiler says."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pytest_modeleval.errors import Misuse
from pytest_modeleval.rust import syntax
from pytest_modeleval.rust.program import Program
from pytest_modeleval.rust.project import LIBRARIES, Project, project
from pytest_modeleval.rust.toolchain import DEFAULT_EDITION, Edition, Toolchain, toolchain
from pytest_modeleval.sandbox.bubblewrap import Limits, Tools
from pytest_modeleval.sandbox.process import Finished, run_cached

ERRORS_SHOWN = 3
SILENCER = re.compile(r"\b(allow|expect)\s*\([^)]*?(?<![\w:])(warnings|clippy::all|clippy::pedantic)\b")
# The source comes from a pipe, so that it cannot include itself and read the tests.
RUSTC = ("-", "--error-format", "json", "-C", "codegen-units=1")


@dataclass(frozen=True)
class Diagnostic:
    code: str
    message: str
    row: int | None
    """The program's line."""
    source: str
    """The text that it points at."""
    notes: str
    rendered: str


@dataclass(frozen=True)
class Result:
    """Of building, linting or testing a program."""

    passed: bool
    why: str
    diagnostics: tuple[Diagnostic, ...] = ()
    unfinished: bool = False
    """The compiler hit a limit."""


@dataclass(frozen=True)
class Compiler:
    """A toolchain with a suite's settings."""

    rust: Toolchain
    project: Project | None
    edition: str
    limits: Limits

    @classmethod
    def of(
        cls, folder: Path, name: str | None = None, edition: Edition | None = None, timeout: float = 60
    ) -> "Compiler":
        folder = folder.resolve()
        crates = project((folder / name).resolve(), folder) if name else None
        edition_used = str(edition or (crates.edition if crates else DEFAULT_EDITION))
        return cls(toolchain(folder), crates, edition_used, Limits(seconds=float(timeout)))

    @property
    def version(self) -> str:
        return self.rust.tools.version + (f", project {self.project.hash[:12]}" if self.project else "")

    @property
    def crates(self) -> set[str]:
        """Those that a reply may use."""
        return {"std", "core", "alloc", *(self.project.crates if self.project else ())}

    @property
    def tools(self) -> Tools:
        mounts = {LIBRARIES: self.project.libraries} if self.project else {}
        return replace(self.rust.tools, version=self.version, mounts=mounts)

    @property
    def flags(self) -> list[str]:
        flags = ["--edition", self.edition]
        if self.project:
            flags += ["-L", f"dependency={LIBRARIES}"]
            flags += [f"--extern={name}={LIBRARIES}/{file}" for name, file in self.project.crates.items()]
        return flags

    def run(self, command: Sequence[str], source: str) -> Finished:
        return run_cached(command, self.tools, self.limits, source)

    def build(self, program: Program) -> Result:
        """Build as a program if it has a `main`, else as a library."""
        return self.check(program, "rustc", "-A", "warnings", "--crate-type", _crate_type(program))

    def lint(self, program: Program, *command: str) -> Result:
        """Check with warnings denied, tests included. Without a `main`, nothing counts as unused."""
        for attribute in syntax.find(program.tree, "attribute"):
            if silencer := SILENCER.search(syntax.text(attribute)):
                return Result(
                    False, f"line {program.line(syntax.row(attribute))}: switches off {silencer[2]}"
                )
        flags = [*command, "--emit=metadata", "-D", "warnings"]
        if not syntax.has_main(program.tree) or None in program.lines:
            flags += ["-A", "dead_code"]
        result = self.check(program, *flags, "--crate-type", _crate_type(program))
        if result.passed and syntax.has_tests(program.tree):
            return self.check(program, *flags, "--test")
        return result

    def check(self, program: Program, *command: str) -> Result:
        inner = [node for node in program.tree.children if node.type == "inner_attribute_item"]
        if any(re.search(r"\bcfg\s*\(", syntax.text(attribute)) for attribute in inner):
            return Result(False, "the code can switch itself off with #![cfg], so a build proves nothing")
        finished = self.run([*command, *RUSTC, "--crate-name", "reply", *self.flags], program.code)
        if finished.status == 0 and not finished.limit:
            return Result(True, "it builds")
        return failed_build(finished, program)


def compiler_for(options: Mapping[str, Any], folder: Path) -> Compiler:
    project = options.get("project")
    if project is not None and (not isinstance(project, str) or "{{" in project):
        raise Misuse(f"project = {project!r}: it is built once, before the run. Name one folder, as text.")
    return Compiler.of(folder, project)


def _crate_type(program: Program) -> str:
    return "bin" if syntax.has_main(program.tree) else "lib"


def failed_build(finished: Finished, program: Program) -> Result:
    if finished.limit:
        return Result(False, f"the compiler {finished.limit}", unfinished=True)
    errors = tuple(_errors(finished.err))
    shown = []
    for error in errors[:ERRORS_SHOWN]:
        line = program.line(error.row)
        place = f"line {line}: " if line else "in the tests: " * ((error.row or 0) > len(program.lines))
        shown.append(f"{place}error{f'[{error.code}]' if error.code else ''}: {error.message[:300]}")
    if len(errors) > ERRORS_SHOWN:
        shown.append(f"and {len(errors) - ERRORS_SHOWN} more")
    return Result(False, "\n".join(shown) or f"the compiler {finished.ending}", errors)


def _errors(stderr: str) -> Iterator[Diagnostic]:
    for line in stderr.split("\n"):
        with suppress(ValueError):
            found = json.loads(line)
            if found["level"] != "error" or found["message"].startswith("aborting due to"):
                continue
            span: Any = next((span for span in found["spans"] if span["is_primary"]), None)
            while span and span["file_name"] != "<anon>":
                span = span["expansion"] and span["expansion"]["span"]
            first = span["text"][0] if span and span["text"] else None
            notes = [s["label"] or "" for s in found["spans"]] + [c["message"] for c in found["children"]]
            yield Diagnostic(
                code=found["code"]["code"] if found["code"] else "",
                message=found["message"],
                row=span["line_start"] if span else None,
                source=first["text"][first["highlight_start"] - 1 : first["highlight_end"] - 1]
                if first
                else "",
                notes="\n".join(notes),
                rendered=found["rendered"],
            )
