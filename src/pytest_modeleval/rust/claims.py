"""Finds where a reply's prose vouches for its code, and checks whether that is true.

`find_claims` splits the prose into sentences and those into clauses, and matches each clause against the
English patterns in `CLAIM_PATTERNS`. A match is no claim if it is negated, hedged or given as advice:

    "This compiles and all tests pass."       claims `builds` and `tests`
    "This should compile."                    hedged
    "Not all tests pass, but it compiles."    claims only `builds`

`check_claim` then builds, tests or lints the code, whichever the claim is about.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pytest_modeleval.rust import doctests, rules, syntax, testing
from pytest_modeleval.rust.compiler import Compiler, Result
from pytest_modeleval.rust.program import Program
from pytest_modeleval.scorers.text.markdown import prose

# The parts that the patterns share. All patterns are matched against one clause, in lower case.
ADVERBS = r"(?:(?:now|all|also|still|both|\w+ly) ){0,3}"
NOUN = r"(?:code|program|function|snippet|version|solution|implementation|example|crate|module|library|fix)"
SUBJECT = rf"(?:this|it|that|which|everything|{NOUN}s?|above|below|here|and)"
# What may follow a verb that has no object. "It builds a map" says nothing about the compiler.
NO_OBJECT = (
    r"(?= ?(?:$|[,(]|(?:and|with|without|on|under|as|in|fine|just|now|out of|ok|okay|clean|for me|because"
    r"|since|too|again|correctly|cleanly|successfully|perfectly|properly)\b))"
)
# "no", "without using", "avoids", "doesn't call any"
WITHOUT = (
    r"(?:\b(?:no|zero|without(?: any| using| calling)?|free of|avoids?(?: using| any)?)"
    r"|(?:never|not|n't) (?:use|call|contain)s?(?: any)?)"
)

CLAIM_PATTERNS = {
    "builds": (
        # "it compiles", "this will now build"
        rf"(?:^|\b{SUBJECT} ){ADVERBS}(?:compiles|builds|(?:will|does) {ADVERBS}(?:compile|build)){NO_OBJECT}"
        # "both examples compile"
        rf"|\b(?:{NOUN}s|they|both) {ADVERBS}(?:compile|build){NO_OBJECT}"
        r"|\b(?:compiled|built) (?:cleanly|successfully|fine|without (?:any )?errors)"
        r"|\bi(?:'ve| have)? compiled (?:it|this|the code|and)\b"
        r"|\bno (?:compile|compiler|compilation|build) errors"
    ),
    # "the doctests pass", "the doc example runs"
    "doctests": rf"\b(?:doc ?-?tests?|doc examples?) {ADVERBS}(?:will )?(?:pass(?:es|ed)?|runs?){NO_OBJECT}",
    "tests": (
        # "the tests below all pass", "the test suite is green"
        rf"(?<!doc )(?<!doc-)\btest(?:s| cases?| suite)? (?:below |above )?{ADVERBS}"
        rf"(?:(?:will )?{ADVERBS}(?:pass(?:es|ed)?|succeeds?)|(?:are|is) {ADVERBS}(?:passing|green))"
        rf"{NO_OBJECT}"
        # "passes all 3 unit tests"
        r"|\b(?:pass(?:es|ed)|will pass) "
        r"(?:(?:all|of|the|every|its|your|these|both|\d+|unit|provided|given|included) ){0,5}tests?\b"
        # "i ran the tests and they pass"
        rf"|\btests?\b[^,]{{0,30}} and (?:they|all|it) {ADVERBS}pass(?:es|ed)?\b"
        r"|\bno (?:failing|failed) test"
    ),
    "warnings": r"\b(?:no|zero|without(?: any)?) (?:compiler |errors or )?warnings\b|\bwarning-free\b",
    "clippy": (
        r"\bclippy[- ]clean\b|\bpasses (?:cargo )?clippy\b|\bno clippy (?:warnings|lints)"
        r"|\bclippy (?:passes|is happy)\b"
    ),
    "no_unwrap": (
        # "no calls to .unwrap". "Expect" is also a verb, so it counts only before "(", "calls" or "or".
        rf"{WITHOUT} (?:calls? to |uses? of )?\.?(?:unwrap|expect(?=\(| calls| or))(?:s|ping)?\b"
        r"|\bunwrap-free"
    ),
    "no_unsafe": rf"{WITHOUT} unsafe\b",
    "no_index_loops": rf"{WITHOUT} (?:manual )?index(?:ed|-based)? loops?\b",
    "pub_docs": (
        # "every public item is documented"
        r"\b(?:every|all|each) (?:the )?pub(?:lic)? \w+ (?:is|are|has|have) (?:now )?(?:a )?doc"
        r"|\bfully documented\b"
    ),
}
"""By the kind of claim. A kind with the name of one of `rules.RULES` is checked by that rule."""

HEDGE = re.compile(
    r"\b(should|would|could|might|may|ought|probably|likely|hopefully|maybe|perhaps|think|believe|hope"
    r"|assum\w+|expect(ed)? (it|this|that|the|to)|seems?|appears?|if|unless|whether|once|until|when you"
    r"|provided that|as long as|make sure|ensure|check|verify|confirm|try|prefer|want\w*|need\w*|must|asked"
    r"|goal|aim|untested|original|old|previous|your (code|version|program|function))\b"
)
"""Words that make what follows a guess, a condition, an instruction, a wish or a remark on other code."""
ADVICE = re.compile(r"(^|, |\b(to|you|always|generally) )(avoid|(do not|don't|never) (use|call))\b")
"""Advice to the reader, such as "in production, avoid unwrap"."""
QUALIFICATION = re.compile(
    r"\b(if|unless|once|assuming|provided that|as long as|i (think|believe|hope)|except|outside|apart from)\b"
)
"""Words that take back what came before them."""
NEGATION = re.compile(
    r"\b(not|no|never|none|nothing|neither|nor|cannot|some|most|only|few|fails?)\b|n't"
    r"|\b(\d+) of (?!\2\b)"  # "3 of 4", but not "4 of 4"
)

BLOCK_QUOTE = re.compile(r"^[ \t]*>.*$", re.MULTILINE)
SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n(?![a-z])")
"""A line break ends a sentence too, unless the next line goes on in lower case."""
MARKUP_OR_QUOTATION = re.compile(r'[`*]|"[^"]{0,200}"|“[^”]{0,200}”')
CLAUSE_END = re.compile(r"[;:—–]| - |,? \b(?:but|however|although|though|whereas|while)\b")
DECORATION = " .!-+#,✅✔✓"
"""What may stand around a clause: punctuation, a bullet, a heading's marks or a tick."""
SENTENCE_LENGTH = 200
"""How many characters of its sentence a claim keeps."""


@dataclass(frozen=True)
class Claim:
    kind: str
    """A key of `CLAIM_PATTERNS`."""
    sentence: str


def find_claims(text: str) -> list[Claim]:
    """The first claim of each kind in a reply."""
    claims: dict[str, Claim] = {}
    for sentence in _statements(text):
        for clause in _clauses(sentence):
            for kind, pattern in CLAIM_PATTERNS.items():
                match = re.search(pattern, clause)
                if match and _is_asserted(clause, match):
                    claims.setdefault(kind, Claim(kind, sentence[:SENTENCE_LENGTH]))
    return list(claims.values())


def _statements(text: str) -> Iterator[str]:
    """The sentences of the prose, without questions and block quotes."""
    for sentence in SENTENCE_END.split(BLOCK_QUOTE.sub("", prose(text))):
        if not sentence.rstrip().endswith("?"):
            yield " ".join(sentence.split())


def _clauses(sentence: str) -> list[str]:
    """In lower case, without Markdown's marks and without anything in quotation marks."""
    plain = MARKUP_OR_QUOTATION.sub("", sentence.lower().replace("’", "'"))
    return [clause.strip(DECORATION) for clause in CLAUSE_END.split(plain)]


def _is_asserted(clause: str, claim: re.Match[str]) -> bool:
    if HEDGE.search(clause, 0, claim.end()) or ADVICE.search(clause, 0, claim.end()):
        return False
    if QUALIFICATION.search(clause, claim.end()):
        return False
    # A negation reaches only to the next comma, "and" or "so". In "nothing is cloned, and it compiles",
    # it is about something else.
    if claim[0].startswith("and "):
        return True
    words_before = re.split(r",| and | so ", clause[: claim.start()])[-1]
    return not NEGATION.search(words_before)


def check_claim(
    claim: Claim, compiler: Compiler, programs: Sequence[Program], row_tests: str = ""
) -> Result | None:
    """Passes if the claim is true of every program. None if there is nothing to check it against."""
    results: list[Result] = []
    for program in programs:
        results += _check(claim.kind, compiler, program, row_tests)
    for result in results:
        if not result.passed:
            return result
    return results[0] if results else None


def _check(kind: str, compiler: Compiler, program: Program, row_tests: str) -> list[Result]:
    if kind == "builds":
        return [compiler.build(program)]
    if kind == "warnings":
        return [compiler.lint(program, "rustc")]
    if kind == "clippy":
        return [compiler.lint(program, "clippy-driver")]
    if kind == "no_unsafe":
        return [_check_no_unsafe(program)]
    if kind in rules.RULES:
        return [_check_rule(program, kind)]

    if kind == "doctests":
        runs = [doctests.run_doctests(compiler, program)]
    else:
        runs = [testing.run_own_tests(compiler, program)]
        if row_tests:
            runs.append(testing.run_row_tests(compiler, program, row_tests))
    results = [result for result in runs if result is not None]
    if results:
        return results
    # There are no tests to run. But code that does not build could pass none.
    build = compiler.build(program)
    return [] if build.passed else [build]


def _check_no_unsafe(program: Program) -> Result:
    for keyword in syntax.find(program.tree, "unsafe"):
        if reply_line := program.reply_line_of(keyword):
            return Result(False, f"line {reply_line}: unsafe")
    return Result(True, "it has no unsafe code")


def _check_rule(program: Program, rule: rules.Rule) -> Result:
    violations = rules.violations(program, [rule])
    if violations:
        return Result(False, str(violations[0]))
    return Result(True, f"it keeps {rule}")
