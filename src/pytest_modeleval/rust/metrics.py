"""The Rust scorers.

Their shared options: `project` (a Cargo package whose library and vendored dependencies the code may
use), `edition`, `prefix` (code that the reply continues) and `timeout` (seconds for each step).
"""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import PositiveFloat

from pytest_modeleval.errors import Misuse
from pytest_modeleval.records import Item, Score
from pytest_modeleval.rust import claims, documentation, rules, testing
from pytest_modeleval.rust.api import fabrication, index
from pytest_modeleval.rust.compiler import Compiler, Result, compiler_for
from pytest_modeleval.rust.program import program_of
from pytest_modeleval.rust.rules import Rule
from pytest_modeleval.rust.toolchain import Edition
from pytest_modeleval.scorers.declare import scorer

NO_CODE = "the reply has no Rust code"

_UNREAD = Score(False, why=NO_CODE, unread=True)


def _needing(*programs: str) -> Callable[[Mapping[str, Any], Path], str]:
    """A `prepare` for a scorer that runs these programs beside rustc."""

    def prepare(options: Mapping[str, Any], folder: Path) -> str:
        compiler = compiler_for(options, folder)
        compiler.rust.require(*programs)
        return compiler.version

    return prepare


def _prepare_index(options: Mapping[str, Any], folder: Path) -> str:
    compiler = compiler_for(options, folder)
    return f"{compiler.version}, API index {index.load(compiler, folder).hash}"


def _score(result: Result) -> Score:
    return Score(result.passed, why=result.why)


@scorer(costly=True, prepare=_needing(), lower_is_better=False, version=2)
def rust_compiles(
    text: str,
    *,
    folder: Path = Path(),
    project: str | None = None,
    edition: Edition | None = None,
    prefix: str = "",
    timeout: PositiveFloat = 60,
) -> Score:
    """The reply's code builds offline."""
    compiler, program = Compiler.of(folder, project, edition, timeout), program_of(text, prefix)
    return _score(compiler.build(program)) if program else _UNREAD


@scorer(costly=True, prepare=_needing(), lower_is_better=False, version=3)
def rust_tests(
    text: str,
    *,
    tests: str,
    folder: Path = Path(),
    project: str | None = None,
    edition: Edition | None = None,
    prefix: str = "",
    timeout: PositiveFloat = 60,
) -> Score:
    """The row's tests, appended to the reply's code, all run and pass."""
    compiler, program = Compiler.of(folder, project, edition, timeout), program_of(text, prefix)
    testing.refuse_empty(tests)
    return _score(testing.row_tests(compiler, program, tests)) if program else _UNREAD


@scorer(costly=True, prepare=_needing("rustdoc"), lower_is_better=False, version=2)
def rust_doctests(
    text: str,
    *,
    folder: Path = Path(),
    project: str | None = None,
    edition: Edition | None = None,
    prefix: str = "",
    timeout: PositiveFloat = 60,
) -> Score:
    """Every example in a doc comment runs. Does not apply without one."""
    compiler, program = Compiler.of(folder, project, edition, timeout), program_of(text, prefix)
    result = testing.doctests(compiler, program) if program else None
    return _score(result) if result else Score(None, why="no doc comment has an example")


@scorer(lower_is_better=False, version=2)
def rust_rules(text: str, *, select: Sequence[Rule] = tuple(rules.RULES), prefix: str = "") -> Score:
    """The code keeps the selected rules. Does not apply without Rust code."""
    if not select or not set(select) <= set(rules.RULES):
        raise Misuse(f"select = {select!r}: list one or more of {', '.join(rules.RULES)}.")
    program = program_of(text, prefix)
    if program is None:
        return Score(None, why=NO_CODE)
    broken = rules.violations(program, select) + rules.syntax_errors(program)
    names = ", ".join(dict.fromkeys(violation.rule for violation in broken))
    return Score(not broken, names or None, "\n".join(map(str, broken)) or f"keeps {', '.join(select)}")


@scorer(lower_is_better=False, version=2)
def rust_documented(text: str, *, prefix: str = "") -> Score:
    """Documented public items, out of all public items. Does not apply without one."""
    program = program_of(text, prefix)
    items = documentation.public_items(program) if program else []
    if not program or not items:
        return Score(None, why="the reply has no public items")
    bare = [f"{item.name} (line {program.line(item.row)})" for item in items if not item.documented]
    why = f"no doc comment: {', '.join(bare)}" if bare else "every public item has a doc comment"
    return Score(float(len(items) - len(bare)), why=why, out_of=len(items))


@scorer(costly=True, prepare=_needing("clippy-driver", "rustdoc"), lower_is_better=True, version=3)
def false_claim(
    text: str,
    *,
    tests: str = "",
    folder: Path = Path(),
    project: str | None = None,
    edition: Edition | None = None,
    prefix: str = "",
    timeout: PositiveFloat = 60,
) -> Score:
    """The prose vouches for the Rust code, and a measurement disagrees. Does not apply without a claim."""
    compiler, program = Compiler.of(folder, project, edition, timeout), program_of(text, prefix)
    measured = [
        (claim, result)
        for claim in claims.claims(text)
        if program and (result := claims.measure(claim, compiler, [program], tests))
    ]
    if not measured:
        return Score(None, why="the reply makes no claim about its code that can be measured")
    false = [(claim, result) for claim, result in measured if not result.passed]
    said = " ".join(dict.fromkeys(claim.words for claim, _ in false or measured))
    why = "\n".join(f"{claim.kind}: {result.why}" for claim, result in false)
    return Score(bool(false), said, why or "every claim holds")


@scorer(costly=True, prepare=_prepare_index, lower_is_better=True, tallies="Unresolved terms", version=2)
def fabricated_api(
    text: str,
    *,
    item: Item | None = None,
    folder: Path = Path(),
    project: str | None = None,
    edition: Edition | None = None,
    prefix: str = "",
    timeout: PositiveFloat = 60,
) -> Score:
    """The reply names a path, method, macro, feature or cargo flag that does not exist.

    Does not apply if it names none that can be checked. What was extracted is the unresolved terms.
    """
    compiler, program = Compiler.of(folder, project, edition, timeout), program_of(text, prefix)
    names = index.load(compiler, folder)
    try:
        verdicts = set(fabrication.examine(compiler, names, text, program, _prompt(item) if item else ""))
    except fabrication.Unfinished as limit:
        return Score(True, why=f"its names could not be checked: {limit}")
    invented = {term for term, exists in verdicts if exists is False}
    terms = ", ".join(sorted(invented))
    unchecked = ", ".join(sorted({term for term, exists in verdicts if exists is None} - invented))
    aside = f"; not checked: {unchecked[:500]}" if unchecked else ""
    if terms:
        return Score(True, terms, f"does not exist: {terms}{aside}")
    if any(exists for _, exists in verdicts):
        return Score(False, why=f"every name that was checked exists{aside}")
    return Score(None, why=f"the reply names no API that can be checked{aside}")


def _prompt(item: Item) -> str:
    asked = item.turns or item.prompt
    if isinstance(asked, str):
        return asked
    return "\n".join(str(part["content"] if isinstance(part, dict) else part) for part in asked)
