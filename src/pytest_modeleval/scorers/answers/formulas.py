r"""`math`: whether a reply's final answer is mathematically equal to the key, as `\frac{2}{4}` is to `0.5`.

This file finds the final answer, and writes it and the key as bare LaTeX. Where the two are the same text, or
both are plain numbers, that settles it. Any other pair goes to math-verify, which is built on sympy, in a
child process: `_Worker` here is our end of it, and `formula_worker.py` is the other.

Unlike the other scorers in this package, this one leaves the reply's markup in, since LaTeX is what it reads.
"""

import atexit
import json
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping
from functools import lru_cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from pydantic import PositiveFloat

from pytest_modeleval.errors import Misuse, brief, excerpt
from pytest_modeleval.records import Score
from pytest_modeleval.scorers.answer_keys import AnswerKey, accepted, expected
from pytest_modeleval.scorers.answers.cues import cues
from pytest_modeleval.scorers.answers.markup import last_box, with_carets
from pytest_modeleval.scorers.answers.numbers import number_in
from pytest_modeleval.scorers.answers.numerals import Number
from pytest_modeleval.scorers.answers.region import answer_region
from pytest_modeleval.scorers.declare import scorer

MAX_FORMULA = 2000
"""In characters."""


def _library_versions(options: Mapping[str, Any], folder: Path) -> str:
    try:
        return ", ".join(f"{name} {version(name)}" for name in ("math-verify", "sympy"))
    except PackageNotFoundError:
        raise Misuse(
            'the scorer `math` needs math-verify. Run: pip install "pytest-modeleval[math]"'
        ) from None


@scorer(prepare=_library_versions)
def math(text: str, answer: AnswerKey, *, timeout: PositiveFloat = 5) -> Score:
    r"""The final answer is mathematically equal to the answer, which may be a solution with a `\boxed`.

    Two plain numbers must be exactly equal, and a fraction is a plain number: 0.333333 is not `\frac{1}{3}`.
    Any other formula equals a decimal that matches it to 6 places: 1.414214 is `\sqrt{2}`.

    A key is refused only if it is empty or too long. It is not parsed beforehand, so malformed LaTeX or prose
    is accepted as a key, and replies that differ from it are wrong.

    The reply is compared with every key. If any one comparison takes `timeout` seconds of processor time, the
    reply is unread, even if it equals another key.
    """
    keys = [_bare_latex(last_box(key) or key) for key in accepted(answer)]
    if not all(0 < len(key) <= MAX_FORMULA for key in keys):
        raise ValueError(f"the answer {brief(answer)} is no formula. Give the final answer alone, in LaTeX.")

    region = answer_region(text, find_answer=_final_answer, clean=str.strip)
    final = _final_answer(region) or ""
    given = _bare_latex(final) if len(final) <= MAX_FORMULA else ""
    if not given:
        return Score(False, None, "the reply gives no final answer", unread=True)

    try:
        verdicts = [_are_equal(key, given, timeout) for key in keys]
    except TimeoutError:
        return Score(False, excerpt(final), f"comparing it hit the time limit of {timeout:g} s", unread=True)
    if any(verdicts):
        return Score(True, excerpt(final), "equals the answer")
    if all(verdict is None for verdict in verdicts):
        return Score(False, excerpt(final), "the final answer cannot be read as a formula", unread=True)
    return Score(False, excerpt(final), expected(keys))


# Finding the final answer.

# "#### 42" or "#### $x$", but not a Markdown heading such as "#### Step" or "#### 1. Simplify".
_HASH_LINE = re.compile(r"^ ?#### ?(?=[-\d$\\(])(?!\d+\. )(.+)", re.MULTILINE)
# After a digit or a bracket, "!" is a factorial.
_SENTENCE_END = re.compile(r"[.!](?!\S)(?<![\d)]!)|[\n。]|,? (?:because|since|which)\b")
# A formula in delimiters: $...$, $$...$$, \(...\) or \[...\].
_DELIMITED = re.compile(
    r"(?<!\\)\$\$?((?:[^$\\]|\\.)++)\$\$?|\\[(\[]((?:[^\\]|\\[^()\[\]])*+)\\[)\]]", re.DOTALL
)


def _final_answer(text: str) -> str | None:
    """The last box, else the first `####` line, else what follows a cue, else a closing formula.

    `stated_number` differs: it puts a `####` line before the box, but only one that holds just a numeral.
    """
    if box := last_box(text):
        return box
    if line := _HASH_LINE.search(text):
        return line[1]
    return _after_cue(text) or _formula_of(_last_sentence(text))


def _after_cue(text: str) -> str | None:
    """The formula in the sentence after a cue. A cue whose sentence gives none is passed over."""
    # Each ** becomes two spaces, which keeps every position the same. No cue may have two spaces inside it,
    # so "**Answer:** 5" is read, and "**Answer**: 5" is not.
    for cue in cues(text.replace("**", "  ")):
        rest = text[cue.end() : cue.end() + MAX_FORMULA].lstrip(":* \n")
        # The sentence cannot end inside a formula that opens it.
        opening_formula = _DELIMITED.match(rest)
        end = _SENTENCE_END.search(rest, opening_formula.end() if opening_formula else 0)
        sentence = rest[: end.start()] if end else rest
        if formula := _formula_of(sentence):
            return formula
    return None


def _last_sentence(text: str) -> str:
    """The last sentence. A formula that ends it is kept whole, even if that spans lines."""
    ending = text[-MAX_FORMULA:].rstrip(". \n")
    formula_start = len(ending)
    for formula in _DELIMITED.finditer(ending):
        if formula.end() == len(ending):
            formula_start = formula.start()
    return _SENTENCE_END.split(ending[:formula_start])[-1] + ending[formula_start:]


_HEDGE_OR_DENIAL = re.compile(r"\b(?:not|maybe|either|if|than)\b|n't\b")
# Three letters or more that are neither a function nor a part of a LaTeX command.
_PROSE_WORD = re.compile(r"(?<![\\\w{])(?!(?:sqrt|sin|cos|tan|log|exp|and)\b)[^\W\d_]{3,}")
_VERB = re.compile(r"\b(?:is|are|be|equals?|get|gives)\b:?")


def _formula_of(sentence: str) -> str | None:
    """The sentence if it is a formula, or else what follows its last verb, as in "so the area is 3π".

    A sentence that hedges or denies gives none. It does not withdraw a formula that an earlier cue gave.
    """
    if _HEDGE_OR_DENIAL.search(sentence):
        return None
    for candidate in (sentence, _VERB.split(sentence)[-1]):
        if not _PROSE_WORD.search(_bare_latex(candidate)):
            return candidate.strip() or None
    return None


# Writing it as LaTeX.

# Each pattern and its replacement, applied in this order.
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        # Bold type, backticks and LaTeX's delimiters go. Any ** that remains is a power.
        (r"(?<![\w)}])\*\*|\*\*(?![\w(-])|`|(?<!\\)\$|\\[()]|(?<!\\)\\[\[\]]", ""),
        (r"\*\*", "^"),
        # 2^10 and 2^(n) get braces.
        (r"\^\((-?\w+)\)|\^(-?\d+)", r"^{\1\2}"),
        (r"√(\d+|[a-z])|√\(([^()]*)\)", r"\\sqrt{\1\2}"),
        ("−", "-"),
        ("[×·]", r"\\times "),
        # The space in 1 000.
        (r"(?<=\d)(?: |\\,)(?=\d{3}(?!\d))", ""),
    ]
]
# Words after a final number: \text{ cm}^2, "square feet", "km". In \text{}, e, i, j, x, y and z are symbols.
# There is no list of units. Any one or two words of three or more small letters count, even "cos theta".
_UNIT = re.compile(
    r"(?:(?<=[\d})])|(?<=\\pi))(?:\s|\\[,;: ])*+"
    r"(?:\\(?:text|mbox|mathrm)\{(?!\s*[eijxyz]\s*\})(?P<in_latex>[a-zA-Z/ .]{1,30})\}"
    r"|(?<= )(?P<bare>[a-z]{3,20}(?: [a-z]{3,20})?|[ckm][mg]))"
    r"(?:\^\{?[23]\}?)?$"
)
# Words in a unit's place that change the value, and so must stay.
_NOT_A_UNIT = re.compile(
    r"\b(?:or|and|not|is|hundred|thousand|[mb]illion|trillion|squared|cubed|factorial|[ap]\.?m)\b"
)


def _bare_latex(text: str) -> str:
    r"""`text` as LaTeX, without delimiters, emphasis, a full stop, or closing words that look like a unit.

    So "2 square feet" becomes 2, and so does "2 cos theta". `2 \cos \theta` stays whole.
    """
    text = with_carets(text)
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    text = text.strip().removesuffix(".").strip()
    unit = _UNIT.search(text)
    if unit and not _NOT_A_UNIT.search(unit["in_latex"] or unit["bare"]):
        return text[: unit.start()]
    return text


# Comparing.


def _are_equal(key: str, given: str, seconds: float) -> bool | None:
    """None if `given` cannot be read as a formula. Raises TimeoutError after `seconds` of processor time."""
    if key.split() == given.split():
        return True
    key_number, given_number = _plain_number(key), _plain_number(given)
    if key_number and given_number:
        return key_number.equals(given_number)
    return _ask_worker(key, given, seconds)


def _plain_number(formula: str) -> Number | None:
    r"""The exact value of a formula that is one numeral, such as 0.5, 1,250 or `\frac{1}{3}`."""
    # These are left to math-verify: 10% may be 10 or 0.1, and "1,2" is two solutions.
    if re.search(r"%|,(?!\d{3})", formula):
        return None
    return number_in(formula)


class _Worker:
    """The child process that compares formulas. It starts on first use, and again after a time limit."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[str] | None = None
        atexit.register(self._stop)

    def are_equal(self, key: str, given: str, seconds: float) -> bool | None:
        with self._lock:
            try:
                process = self._process or self._start()
                print(json.dumps([key, given, seconds]), file=process.stdin, flush=True)
                verdict: bool | None = json.loads(_read_line(process))
            except BaseException:
                # Its next line would otherwise be taken for another reply's verdict.
                self._stop()
                raise
            return verdict

    def _start(self) -> subprocess.Popen[str]:
        script = Path(__file__).with_name("formula_worker.py")
        # -P keeps this folder off its path, where our numbers.py would hide Python's.
        command = [sys.executable, "-P", "-W", "ignore", str(script)]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        _read_line(self._process)  # It says "ready".
        return self._process

    def _stop(self) -> None:
        process, self._process = self._process, None
        if process:
            process.kill()
            process.communicate()


def _read_line(worker: subprocess.Popen[str]) -> str:
    assert worker.stdout
    if line := worker.stdout.readline():
        return line
    status = worker.wait()
    if status == -signal.SIGPROF:
        # The timer that it sets for each comparison has ended it.
        raise TimeoutError
    raise RuntimeError(f"the process that runs math-verify ended with status {status}")


_ask_worker = lru_cache(maxsize=4096)(_Worker().are_equal)
