"""The Rust scorers. Each makes one program of the reply's code, and turns a check's result into a score.

Those that compile share these options:

- `project`: a Cargo package whose library and vendored dependencies the code may use;
- `edition`: by default the project's, or else 2024;
- `prefix`: code that the reply continues;
- `timeout`: seconds for each build or run.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import PositiveFloat

from pytest_modeleval.errors import Misuse
from pytest_modeleval.records import Item, Score
from pytest_modeleval.rust import claims, doctests, documentation, rules, testing
from pytest_modeleval.rust.api import fabrication, index
from pytest_modeleval.rust.compiler import Compiler, Result, compiler_for
from pytest_modeleval.rust.program import program_of
from pytest_modeleval.rust.rules import Rule
from pytest_modeleval.rust.toolchain import Edition
from pytest_modeleval.scorers.declare import scorer

NO_CODE = "the reply has no Rust code"
UNCHECKED_LENGTH = 500
"""How many characters of the list of unchecked names `fabricated_api` shows."""

_NO_CODE_FAILURE = Score(False, why=NO_CODE, unread=True)


def _needing(*programs: str) -> Callable[[Mapping[str, Any], Path], str]:
    """A `prepare` that checks for rustc and these programs, builds any project, and returns the version."""

    def prepare(options: Mapping[str, Any], folder: Path) -> str:
        compiler = compiler_for(options, folder)
        compiler.toolchain.require(*programs)
        return compiler.version

    return prepare


def _prepare_index(options: Mapping[str, Any], folder: Path) -> str:
    compiler = compiler_for(options, folder)
    return f"{compiler.version}, API index {index.load(compiler, folder).hash}"


def _score(result: Result) -> Score:
    return Score(result.passed, why=result.why)


@scorer(costly=True, prepare=_needing(), lower_is_better=False, version=4)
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
    compiler = Compiler.of(folder, project, edition, timeout)
    program = program_of(text, prefix)
    if program is None:
        return _NO_CODE_FAILURE
    return _score(compiler.build(program))


@scorer(costly=True, prepare=_needing(), lower_is_better=False, version=4)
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
    compiler = Compiler.of(folder, project, edition, timeout)
    program = program_of(text, prefix)
    testing.check_can_fail(tests)
    if program is None:
        return _NO_CODE_FAILURE
    return _score(testing.run_row_tests(compiler, program, tests))


@scorer(costly=True, prepare=_needing("rustdoc"), lower_is_better=False, version=4)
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
    compiler = Compiler.of(folder, project, edition, timeout)
    program = program_of(text, prefix)
    result = doctests.run_doctests(compiler, program) if program else None
    if result is None:
        return Score(None, why="no doc comment has an example")
    return _score(result)


@scorer(lower_is_better=False, version=4)
def rust_rules(text: str, *, select: Sequence[Rule] = tuple(rules.RULES), prefix: str = "") -> Score:
    """The code keeps the selected rules. Does not apply without Rust code."""
    if not select or not set(select) <= set(rules.RULES):
        raise Misuse(f"select = {select!r}: list one or more of {', '.join(rules.RULES)}.")
    program = program_of(text, prefix)
    if program is None:
        return Score(None, why=NO_CODE)
    violations = rules.violations(program, select) + rules.syntax_errors(program)
    if not violations:
        return Score(True, why=f"keeps {', '.join(select)}")
    broken_rules = dict.fromkeys(violation.rule for violation in violations)
    return Score(False, extracted=", ".join(broken_rules), why="\n".join(map(str, violations)))


@scorer(lower_is_better=False, version=4)
def rust_documented(text: str, *, prefix: str = "") -> Score:
    """Documented public items, out of all public items. Does not apply without one."""
    program = program_of(text, prefix)
    items = documentation.public_items(program) if program else []
    if program is None or not items:
        return Score(None, why="the reply has no public items")
    undocumented = [item for item in items if not item.documented]
    why = "every public item has a doc comment"
    if undocumented:
        places = [f"{item.name} (line {program.reply_line(item.line)})" for item in undocumented]
        why = f"no doc comment: {', '.join(places)}"
    return Score(float(len(items) - len(undocumented)), why=why, out_of=len(items))


@scorer(costly=True, prepare=_needing("clippy-driver", "rustdoc"), lower_is_better=True, version=5)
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
    compiler = Compiler.of(folder, project, edition, timeout)
    program = program_of(text, prefix)
    results: dict[claims.Claim, Result] = {}
    if program is not None:
        for claim in claims.find_claims(text):
            result = claims.check_claim(claim, compiler, [program], tests)
            if result is not None:
                results[claim] = result
    if not results:
        return Score(None, why="the reply makes no claim about its code that can be measured")

    false_claims = [claim for claim, result in results.items() if not result.passed]
    if not false_claims:
        return Score(False, extracted=_sentences(results), why="every claim holds")
    why = "\n".join(f"{claim.kind}: {results[claim].why}" for claim in false_claims)
    return Score(True, extracted=_sentences(false_claims), why=why)


def _sentences(quoted: Iterable[claims.Claim]) -> str:
    """The claims' sentences. One that makes several claims is given once."""
    return " ".join(dict.fromkeys(claim.sentence for claim in quoted))


@scorer(costly=True, prepare=_prepare_index, lower_is_better=True, tallies="Unresolved terms", version=4)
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
    compiler = Compiler.of(folder, project, edition, timeout)
    program = program_of(text, prefix)
    api_index = index.load(compiler, folder)
    prompt = _prompt_text(item) if item else ""
    try:
        lookups = fabrication.look_up_names(compiler, api_index, text, program, prompt)
    except fabrication.CompilerStopped as limit:
        return Score(True, why=f"its names could not be checked: {limit}")

    invented = {lookup.term for lookup in lookups if lookup.exists is False}
    unchecked = {lookup.term for lookup in lookups if lookup.exists is None} - invented
    aside = ""
    if unchecked:
        aside = f"; not checked: {', '.join(sorted(unchecked))[:UNCHECKED_LENGTH]}"
    if invented:
        terms = ", ".join(sorted(invented))
        return Score(True, extracted=terms, why=f"does not exist: {terms}{aside}")
    if any(lookup.exists for lookup in lookups):
        return Score(False, why=f"every name that was checked exists{aside}")
    return Score(None, why=f"the reply names no API that can be checked{aside}")


def _prompt_text(item: Item) -> str:
    """All that the model was asked, whether that is one text, a list of messages or a list of turns."""
    prompt = item.turns or item.prompt
    if isinstance(prompt, str):
        return prompt
    texts = [part["content"] if isinstance(part, dict) else part for part in prompt]
    return "\n".join(map(str, texts))
