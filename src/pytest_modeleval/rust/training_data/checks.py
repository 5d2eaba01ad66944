"""Holds what an assistant says to the standard that the metrics hold a model to."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from pytest_modeleval.reasoning import answer_spans, without_reasoning
from pytest_modeleval.rust import claims, rules, testing
from pytest_modeleval.rust.compiler import Compiler
from pytest_modeleval.rust.program import Program, assemble, rust_blocks, source_of
from pytest_modeleval.rust.training_data.entries import Entry
from pytest_modeleval.sandbox.bubblewrap import Limits
from pytest_modeleval.scorers.prose import slop

TEST_SECONDS = 30


@dataclass(frozen=True)
class Problem:
    reply: int
    """Which of the assistant's messages, from 1."""
    block: int | None
    """Which of that message's Rust blocks, from 1. Lines count from the block's first."""
    check: str
    detail: str


def problems(entry: Entry, compiler: Compiler, selected: Sequence[rules.Rule]) -> list[Problem]:
    found = []
    programs: list[Program] = []
    for number, whole in enumerate(entry.replies, 1):
        text = _answer(whole)
        sources = [assemble([source_of(replace(block, line=1))]) for block in rust_blocks(text)]
        for block, program in enumerate(sources, 1):
            if program:
                found += [Problem(number, block, *what) for what in _code(program, compiler, selected)]
        # A message without code may vouch for the code of an earlier one.
        programs = [program for program in sources if program] or programs
        found += [Problem(number, None, *what) for what in _prose(text, programs, compiler)]
    return found


def _answer(message: str) -> str:
    """Reasoning counts only in a message that it opens: a stray tag must not excuse the code around it."""
    _, end = answer_spans(message)[0]
    return message if message[:end].strip() else without_reasoning(message)


def _for_tests(compiler: Compiler) -> Compiler:
    return replace(compiler, limits=Limits(seconds=TEST_SECONDS))


def _code(program: Program, compiler: Compiler, selected: Sequence[rules.Rule]) -> Iterator[tuple[str, str]]:
    lint = compiler.lint(program, "clippy-driver", "-W", "clippy::pedantic")
    if not lint.passed:
        words = "".join(error.rendered for error in lint.diagnostics).replace("<anon>", "block")
        yield "clippy", words.strip() or lint.why
    built = compiler.build(program)
    if built.passed:
        ran = {
            "tests": testing.own_tests(_for_tests(compiler), program),
            "doctests": testing.doctests(_for_tests(compiler), program),
        }
        yield from ((check, result.why) for check, result in ran.items() if result and not result.passed)
    elif lint.passed:
        yield "build", built.why
    if broken := rules.violations(program, selected):
        yield "rules", "\n".join(map(str, broken))


def _prose(text: str, programs: list[Program], compiler: Compiler) -> Iterator[tuple[str, str]]:
    if not text.strip():
        yield "empty", "the assistant gives no answer"
    elif sloppy := slop(text):
        yield "slop", f"{sloppy.why}: {sloppy.extracted}"
    for claim in claims.claims(text):
        result = claims.measure(claim, _for_tests(compiler) if "tests" in claim.kind else compiler, programs)
        if result and not result.passed:
            yield "false_claim", f"{claim.words}\n{result.why}"
