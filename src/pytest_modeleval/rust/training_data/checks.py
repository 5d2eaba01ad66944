"""Lists the problems in what the assistant says in one training conversation.

Each Rust block is checked alone, since a model that learns from it should write blocks that work alone. It
must pass pedantic clippy, its own tests and doctests, and the rules. The prose must be free of slop and of
false claims about the code.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from pytest_modeleval.reasoning import answer_spans, without_reasoning
from pytest_modeleval.rust import claims, doctests, rules, testing
from pytest_modeleval.rust.compiler import STDIN_NAME, Compiler
from pytest_modeleval.rust.program import Program, assemble, rust_blocks, source_of
from pytest_modeleval.rust.training_data.entries import Entry
from pytest_modeleval.sandbox.bubblewrap import Limits
from pytest_modeleval.scorers.prose import slop

TEST_SECONDS = 30


@dataclass(frozen=True)
class Problem:
    """Its fields are the keys of a problem under `--json`."""

    reply: int
    """Which of the assistant's messages, from 1."""
    block: int | None
    """Which of that message's Rust blocks, from 1. None for a problem of the prose."""
    check: str
    detail: str
    """A line number in it counts from the block's first line."""


class _Failure(NamedTuple):
    check: str
    detail: str


def find_problems(entry: Entry, compiler: Compiler, selected_rules: Sequence[rules.Rule]) -> list[Problem]:
    problems = []
    latest_programs: list[Program] = []
    for reply_number, reply in enumerate(entry.replies, 1):
        answer = _answer(reply)
        programs = []
        for block_number, block in enumerate(rust_blocks(answer), 1):
            program = assemble([source_of(replace(block, line=1))])
            if program is None:
                continue
            programs.append(program)
            for check, detail in _check_code(program, compiler, selected_rules):
                problems.append(Problem(reply_number, block_number, check, detail))

        # A message without code may vouch for the code of an earlier one.
        if programs:
            latest_programs = programs
        for check, detail in _check_prose(answer, latest_programs, compiler):
            problems.append(Problem(reply_number, None, check, detail))
    return problems


def _answer(reply: str) -> str:
    """The reply without the reasoning that it opens with.

    A reply that opens with other text is checked whole, so that a stray tag cannot hide the code after it.
    """
    _, first_span_end = answer_spans(reply)[0]
    if reply[:first_span_end].strip():
        return reply
    return without_reasoning(reply)


def _with_test_timeout(compiler: Compiler) -> Compiler:
    return replace(compiler, limits=Limits(seconds=TEST_SECONDS))


def _check_code(
    program: Program, compiler: Compiler, selected_rules: Sequence[rules.Rule]
) -> Iterator[_Failure]:
    lint = compiler.lint(program, "clippy-driver", "-W", "clippy::pedantic")
    if not lint.passed:
        rendered = "".join(error.rendered for error in lint.diagnostics).replace(STDIN_NAME, "block")
        yield _Failure("clippy", rendered.strip() or lint.why)

    build = compiler.build(program)
    if build.passed:
        for check, run in (("tests", testing.run_own_tests), ("doctests", doctests.run_doctests)):
            result = run(_with_test_timeout(compiler), program)
            if result is not None and not result.passed:
                yield _Failure(check, result.why)
    elif lint.passed:
        # Clippy reports compile errors too, so a failed build is news only if clippy passed.
        yield _Failure("build", build.why)

    if violations := rules.violations(program, selected_rules):
        yield _Failure("rules", "\n".join(map(str, violations)))


def _check_prose(answer: str, programs: list[Program], compiler: Compiler) -> Iterator[_Failure]:
    if not answer.strip():
        yield _Failure("empty", "the assistant gives no answer")
        return
    slop_score = slop(answer)
    if slop_score.value:
        yield _Failure("slop", f"{slop_score.why}: {slop_score.extracted}")

    for claim in claims.find_claims(answer):
        runs_tests = claim.kind in ("tests", "doctests")
        result = claims.check_claim(claim, _with_test_timeout(compiler) if runs_tests else compiler, programs)
        if result is not None and not result.passed:
            yield _Failure("false_claim", f"{claim.sentence}\n{result.why}")
