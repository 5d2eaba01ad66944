"""Builds or lints a program in the sandbox, and turns the compiler's errors into a short explanation."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tree_sitter import Node

from pytest_modeleval.errors import Misuse
from pytest_modeleval.rust import syntax
from pytest_modeleval.rust.program import Program
from pytest_modeleval.rust.project import Project, build_project
from pytest_modeleval.rust.toolchain import DEFAULT_EDITION, Edition, Toolchain, find_toolchain
from pytest_modeleval.sandbox.bubblewrap import Limits, Tools
from pytest_modeleval.sandbox.process import Finished, run_cached

# The source comes from standard input. As a file, it could `include_str!` itself and read the tests.
RUSTC_ARGUMENTS = ("-", "--error-format", "json", "-C", "codegen-units=1")
STDIN_NAME = "<anon>"
"""The file name that rustc gives to standard input."""
LIBRARIES_MOUNT = "/libraries"
"""Where a reply's build sees the project's compiled libraries."""

ERRORS_SHOWN = 3
MESSAGE_LENGTH = 300
"""How many characters of an error's or a panic's message are shown."""

SILENCED_LINTS = re.compile(
    r"\b(allow|expect)\s*\([^)]*?(?<![\w:])(?P<group>warnings|clippy::all|clippy::pedantic)\b"
)
"""An attribute that turns off a whole group of lints, such as `allow(warnings)`."""


@dataclass(frozen=True)
class Diagnostic:
    """One error or warning from the compiler."""

    level: str
    """`error` or `warning`."""
    code: str
    """Such as `E0599`, or a lint's name. May be empty."""
    message: str
    line: int | None
    """Its line in the source that was compiled."""
    offset: int | None
    """The byte of that source at which it starts."""
    highlighted: str
    """The text that it points at."""
    notes: str
    """Its labels and hints, one a line."""
    rendered: str
    """All of it, as a terminal would show it."""


@dataclass(frozen=True)
class Result:
    """How building, linting or testing a program went."""

    passed: bool
    why: str
    diagnostics: tuple[Diagnostic, ...] = ()
    """The errors of a build that failed, or the lints' warnings of one that did not."""
    unfinished: bool = False
    """The compiler hit one of the sandbox's limits, so it may not have reported every error."""


@dataclass(frozen=True)
class Compiler:
    """A toolchain with a suite's settings."""

    toolchain: Toolchain
    project: Project | None
    edition: str
    limits: Limits

    @classmethod
    def of(
        cls, folder: Path, project: str | None = None, edition: Edition | None = None, timeout: float = 60
    ) -> "Compiler":
        """The compiler for the suite in `folder`. The other arguments are the scorers' options."""
        folder = folder.resolve()
        built_project = None
        default_edition = DEFAULT_EDITION
        if project:
            built_project = build_project((folder / project).resolve(), folder)
            default_edition = built_project.edition
        limits = Limits(seconds=float(timeout))
        return cls(find_toolchain(folder), built_project, str(edition or default_edition), limits)

    @property
    def version(self) -> str:
        """Changes with the toolchain and with the project's sources."""
        if self.project is None:
            return self.toolchain.tools.version
        return f"{self.toolchain.tools.version}, project {self.project.hash[:12]}"

    @property
    def crates(self) -> set[str]:
        """The crates that a reply may use."""
        crates = {"std", "core", "alloc"}
        if self.project:
            crates.update(self.project.crates)
        return crates

    @property
    def tools(self) -> Tools:
        mounts = {LIBRARIES_MOUNT: self.project.libraries} if self.project else {}
        return replace(self.toolchain.tools, version=self.version, mounts=mounts)

    @property
    def flags(self) -> list[str]:
        """The edition and the project's crates, as rustc, clippy and rustdoc all take them."""
        flags = ["--edition", self.edition]
        if self.project:
            flags += ["-L", f"dependency={LIBRARIES_MOUNT}"]
            for name, file in self.project.crates.items():
                flags.append(f"--extern={name}={LIBRARIES_MOUNT}/{file}")
        return flags

    def run(self, command: Sequence[str], source: str) -> Finished:
        """Run a command in the sandbox with `source` as its input, unless the cache has the outcome."""
        return run_cached(command, self.tools, self.limits, source)

    def build(self, program: Program) -> Result:
        """Build as an executable if there is a `main`, and otherwise as a library. Warnings are allowed."""
        return self.compile(program, "rustc", "-A", "warnings", "--crate-type", _crate_type(program))

    def lint(self, program: Program, *linter: str) -> Result:
        """Check the code and its tests for warnings. `linter` is rustc or clippy, with any flags.

        A warning that points into the prefix is the suite's, and does not count.
        """
        for attribute in syntax.find(program.tree, "attribute"):
            silenced = SILENCED_LINTS.search(syntax.text(attribute))
            # An attribute that the prefix begins and the reply ends is the reply's.
            if silenced and not program.in_prefix(attribute.end_byte - 1):
                line = program.reply_line_of(attribute) or program.reply_line(attribute.end_point[0] + 1)
                return Result(False, f"line {line}: switches off {silenced['group']}")

        command = [*linter, "--emit=metadata", "-D", "warnings"]
        # Unused code is the reply's fault only if the reply wrote a whole program, `main` included.
        if not syntax.has_main(program.tree) or program.prefix_ranges or None in program.reply_lines:
            command += ["-A", "dead_code"]
        result = self._run_linter(program, *command, "--crate-type", _crate_type(program))
        if result.passed and syntax.has_tests(program.tree):
            return self._run_linter(program, *command, "--test")
        return result

    def _run_linter(self, program: Program, *command: str) -> Result:
        if not program.prefix_ranges:
            return self.compile(program, *command)
        # As an error, a lint in the prefix would fail the build, and could stop it before the reply's lints.
        # So all lints stay warnings, and the reply's are picked out.
        result = self.compile(program, *command, "--cap-lints", "warn")
        if not result.passed:
            return result
        of_reply = [warning for warning in result.diagnostics if not program.in_prefix(warning.offset)]
        if of_reply:
            return Result(False, _explain(of_reply, program), tuple(of_reply))
        return Result(True, result.why)

    def compile(self, program: Program, *command: str) -> Result:
        """Give the program to `command`, which is rustc or clippy with any flags."""
        if cfg := _crate_level_cfg(program):
            if program.in_prefix(cfg.end_byte - 1):
                raise Misuse("the prefix has #![cfg], so a build proves nothing. Take that out of it.")
            return Result(False, "the code can switch itself off with #![cfg], so a build proves nothing")
        finished = self.run([*command, *RUSTC_ARGUMENTS, "--crate-name", "reply", *self.flags], program.code)
        if finished.status == 0 and not finished.limit:
            return Result(True, "it builds", tuple(_lint_warnings(finished.err)))
        return failed_build(finished, program)


def compiler_for(options: Mapping[str, Any], folder: Path) -> Compiler:
    """The compiler for a metric's options as the suite file gives them, before any row has filled them in."""
    project = options.get("project")
    if project is not None and (not isinstance(project, str) or "{{" in project):
        raise Misuse(f"project = {project!r}: it is built once, before the run. Name one folder, as text.")
    return Compiler.of(folder, project)


def _crate_type(program: Program) -> str:
    return "bin" if syntax.has_main(program.tree) else "lib"


def _crate_level_cfg(program: Program) -> Node | None:
    for node in program.tree.children:
        if node.type == "inner_attribute_item" and re.search(r"\bcfg\s*\(", syntax.text(node)):
            return node
    return None


def failed_build(finished: Finished, program: Program) -> Result:
    """The result of a build that failed, explained by its first few errors."""
    if finished.limit:
        return Result(False, f"the compiler {finished.limit}", unfinished=True)
    errors = tuple(_errors(finished.err))
    return Result(False, _explain(errors, program) or f"the compiler {finished.ending}", errors)


def _explain(diagnostics: Sequence[Diagnostic], program: Program) -> str:
    lines = [_describe(diagnostic, program) for diagnostic in diagnostics[:ERRORS_SHOWN]]
    if len(diagnostics) > ERRORS_SHOWN:
        lines.append(f"and {len(diagnostics) - ERRORS_SHOWN} more")
    return "\n".join(lines)


def _describe(error: Diagnostic, program: Program) -> str:
    """Such as `line 10: error[E0308]: mismatched types`."""
    place = ""
    if reply_line := program.reply_line(error.line):
        place = f"line {reply_line}: "
    elif error.line and error.line > len(program.reply_lines):
        place = "in the tests: "
    label = f"{error.level}[{error.code}]" if error.code else error.level
    return f"{place}{label}: {error.message[:MESSAGE_LENGTH]}"


def _errors(stderr: str) -> Iterator[Diagnostic]:
    for error in _diagnostics(stderr, "error"):
        if not error.message.startswith("aborting due to"):
            yield error


def _lint_warnings(stderr: str) -> Iterator[Diagnostic]:
    # Other warnings, such as "2 warnings emitted", have no lint's name.
    for warning in _diagnostics(stderr, "warning"):
        if warning.code:
            yield warning


def _diagnostics(stderr: str, level: str) -> Iterator[Diagnostic]:
    """rustc's diagnostics of one level. It prints each as one JSON object on a line."""
    for line in stderr.split("\n"):
        try:
            diagnostic = json.loads(line)
        except ValueError:
            continue
        if diagnostic["level"] != level:
            continue
        span = _span_in_source(diagnostic["spans"])
        labels = [any_span["label"] or "" for any_span in diagnostic["spans"]]
        hints = [child["message"] for child in diagnostic["children"]]
        yield Diagnostic(
            level=level,
            code=diagnostic["code"]["code"] if diagnostic["code"] else "",
            message=diagnostic["message"],
            line=span["line_start"] if span else None,
            offset=span["byte_start"] if span else None,
            highlighted=_highlighted(span) if span else "",
            notes="\n".join(labels + hints),
            rendered=diagnostic["rendered"],
        )


def _span_in_source(spans: list[dict[str, Any]]) -> dict[str, Any] | None:
    """Where an error points. If that is inside a library's macro, the place that calls the macro."""
    span = next((span for span in spans if span["is_primary"]), None)
    while span and span["file_name"] != STDIN_NAME:
        expansion = span["expansion"]
        span = expansion["span"] if expansion else None
    return span


def _highlighted(span: dict[str, Any]) -> str:
    """The text that a span covers on its first line."""
    if not span["text"]:
        return ""
    first_line = span["text"][0]
    # rustc counts columns from 1.
    return str(first_line["text"][first_line["highlight_start"] - 1 : first_line["highlight_end"] - 1])
