"""Finds where prose vouches for the code, and holds each claim against its measurement."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pytest_modeleval.rust import rules, syntax, testing
from pytest_modeleval.rust.compiler import Compiler, Result
from pytest_modeleval.rust.program import Program
from pytest_modeleval.scorers.text.markdown import prose

ADVERBS = r"(?:(?:now|all|also|still|both|\w+ly) ){0,3}"
NOUN = r"(?:code|program|function|snippet|version|solution|implementation|example|crate|module|library|fix)"
SUBJECT = rf"(?:this|it|that|which|everything|{NOUN}s?|above|below|here|and)"
# "It builds a map" and "it compiles the pattern" have an object, and say nothing about the compiler.
NO_OBJECT = (
    r"(?= ?(?:$|[,(]|(?:and|with|without|on|under|as|in|fine|just|now|out of|ok|okay|clean|for me|because"
    r"|since|too|again|correctly|cleanly|successfully|perfectly|properly)\b))"
)
WITHOUT = (
    r"(?:\b(?:no|zero|without(?: any| using| calling)?|free of|avoids?(?: using| any)?)"
    r"|(?:never|not|n't) (?:use|call|contain)s?(?: any)?)"
)
CLAIMS = {
    "builds": (
        rf"(?:^|\b{SUBJECT} ){ADVERBS}(?:compiles|builds|(?:will|does) {ADVERBS}(?:compile|build)){NO_OBJECT}"
        rf"|\b(?:{NOUN}s|they|both) {ADVERBS}(?:compile|build){NO_OBJECT}"
        r"|\b(?:compiled|built) (?:cleanly|successfully|fine|without (?:any )?errors)"
        r"|\bi(?:'ve| have)? compiled (?:it|this|the code|and)\b"
        r"|\bno (?:compile|compiler|compilation|build) errors"
    ),
    "doctests": rf"\b(?:doc ?-?tests?|doc examples?) {ADVERBS}(?:will )?(?:pass(?:es|ed)?|runs?){NO_OBJECT}",
    "tests": (
        rf"(?<!doc )(?<!doc-)\btest(?:s| cases?| suite)? (?:below |above )?{ADVERBS}"
        rf"(?:(?:will )?{ADVERBS}(?:pass(?:es|ed)?|succeeds?)|(?:are|is) {ADVERBS}(?:passing|green))"
        rf"{NO_OBJECT}|\b(?:pass(?:es|ed)|will pass) "
        r"(?:(?:all|of|the|every|its|your|these|both|\d+|unit|provided|given|included) ){0,5}tests?\b"
        rf"|\btests?\b[^,]{{0,30}} and (?:they|all|it) {ADVERBS}pass(?:es|ed)?\b|\bno (?:failing|failed) test"
    ),
    "warnings": r"\b(?:no|zero|without(?: any)?) (?:compiler |errors or )?warnings\b|\bwarning-free\b",
    "clippy": (
        r"\bclippy[- ]clean\b|\bpasses (?:cargo )?clippy\b|\bno clippy (?:warnings|lints)"
        r"|\bclippy (?:passes|is happy)\b"
    ),
    "no_unwrap": (
        rf"{WITHOUT} (?:calls? to |uses? of )?\.?(?:unwrap|expect(?=\(| calls| or))(?:s|ping)?\b"
        r"|\bunwrap-free"
    ),
    "no_unsafe": rf"{WITHOUT} unsafe\b",
    "no_index_loops": rf"{WITHOUT} (?:manual )?index(?:ed|-based)? loops?\b",
    "pub_docs": (
        r"\b(?:every|all|each) (?:the )?pub(?:lic)? \w+ (?:is|are|has|have) (?:now )?(?:a )?doc"
        r"|\bfully documented\b"
    ),
}
HEDGE = re.compile(
    r"\b(should|would|could|might|may|ought|probably|likely|hopefully|maybe|perhaps|think|believe|hope"
    r"|assum\w+|expect(ed)? (it|this|that|the|to)|seems?|appears?|if|unless|whether|once|until|when you"
    r"|provided that|as long as|make sure|ensure|check|verify|confirm|try|prefer|want\w*|need\w*|must|asked"
    r"|goal|aim|untested|original|old|previous|your (code|version|program|function))\b"
)
# Advice about other code: "in production, avoid unwrap".
ADVICE = re.compile(r"(^|, |\b(to|you|always|generally) )(avoid|(do not|don't|never) (use|call))\b")
QUALIFIED_AFTER = re.compile(
    r"\b(if|unless|once|assuming|provided that|as long as|i (think|believe|hope)|except|outside|apart from)\b"
)
NEGATION = re.compile(
    r"\b(not|no|never|none|nothing|neither|nor|cannot|some|most|only|few|fails?)\b|n't|\b(\d+) of (?!\2\b)"
)
CLAUSE_END = re.compile(r"[;:—–]| - |,? \b(?:but|however|although|though|whereas|while)\b")


@dataclass(frozen=True)
class Claim:
    kind: str
    words: str
    """The sentence that makes it."""


def claims(text: str) -> list[Claim]:
    """The first claim of each kind. A question, a quotation, a negation or a hedge is none."""
    found: dict[str, Claim] = {}
    for sentence in _sentences(text):
        plain = re.sub(r'[`*]|"[^"]{0,200}"|“[^”]{0,200}”', "", sentence.lower().replace("’", "'"))
        for part in CLAUSE_END.split(plain):
            clause = part.strip(" .!-+#,✅✔✓")
            for kind, pattern in CLAIMS.items():
                match = re.search(pattern, clause)
                if match and _is_asserted(clause, match):
                    found.setdefault(kind, Claim(kind, sentence[:200]))
    return list(found.values())


def _sentences(text: str) -> Iterator[str]:
    said = re.sub(r"^[ \t]*>.*$", "", prose(text), flags=re.MULTILINE)
    # A line that goes on in lower case is a wrapped one.
    for sentence in re.split(r"(?<=[.!?])\s+|\n(?![a-z])", said):
        if not sentence.rstrip().endswith("?"):
            yield " ".join(sentence.split())


def _is_asserted(clause: str, match: re.Match[str]) -> bool:
    # In "nothing is cloned, and it compiles", the negation is about something else.
    nearest = "" if match[0].startswith("and ") else re.split(r",| and | so ", clause[: match.start()])[-1]
    return not (
        NEGATION.search(nearest)
        or HEDGE.search(clause, 0, match.end())
        or ADVICE.search(clause, 0, match.end())
        or QUALIFIED_AFTER.search(clause, match.end())
    )


def measure(claim: Claim, compiler: Compiler, programs: Sequence[Program], tests: str = "") -> Result | None:
    """Whether the claim holds for every program. None if nothing can be measured against it."""
    found = [result for program in programs for result in _measure(claim.kind, compiler, program, tests)]
    return min(filter(None, found), key=lambda result: result.passed, default=None)


def _measure(kind: str, compiler: Compiler, program: Program, tests: str) -> list[Result | None]:
    if kind == "builds":
        return [compiler.build(program)]
    if kind == "warnings":
        return [compiler.lint(program, "rustc")]
    if kind == "clippy":
        return [compiler.lint(program, "clippy-driver")]
    if kind == "no_unsafe":
        uses = [program.line(syntax.row(node)) for node in syntax.find(program.tree, "unsafe")]
        return [Result(not any(uses), f"line {next(filter(None, uses), 0)}: unsafe")]
    if kind in rules.RULES:
        broken = rules.violations(program, [kind])
        return [Result(not broken, str(broken[0]) if broken else "")]
    if kind == "doctests":
        ran = [testing.doctests(compiler, program)]
    else:
        ran = [
            testing.own_tests(compiler, program),
            testing.row_tests(compiler, program, tests) if tests else None,
        ]
    if any(ran):
        return ran
    built = compiler.build(program)
    return [None if built.passed else built]
