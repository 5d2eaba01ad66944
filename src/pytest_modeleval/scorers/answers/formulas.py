r"""`math`: whether a reply's final answer is mathematically equal to the key, as `\frac{2}{4}` is to `0.5`.

This file parses the final answer, and `latex.py` writes it and the key as bare LaTeX. Where the two are the
same text, or both are plain numbers, that settles it. Any other pair goes to math-verify, which is built on
sympy, in a child process: `_Worker` here is our end of it, and `formula_worker.py` is the other.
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
from pytest_modeleval.scorers.answers.json_answer import with_json_answers_as_text
from pytest_modeleval.scorers.answers.latex import bare_latex, has_prose, have_unlike_units, without_emphasis
from pytest_modeleval.scorers.answers.markup import last_box
from pytest_modeleval.scorers.answers.numbers import number_in
from pytest_modeleval.scorers.answers.numerals import Number
from pytest_modeleval.scorers.answers.reading import Finding, Reader, Reading, Unread, read
from pytest_modeleval.scorers.answers.statements import Place, Statement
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


@scorer(prepare=_library_versions, version=2)
def math(text: str, answer: AnswerKey, *, timeout: PositiveFloat = 5) -> Score:
    r"""The final answer is mathematically equal to the answer, which may be a solution with a `\boxed`.

    Two plain numbers must be exactly equal, and a fraction is a plain number: 0.333333 is not `\frac{1}{3}`.
    Any other formula equals a decimal that matches it to 6 places: 1.414214 is `\sqrt{2}`.

    A key is refused only if it is empty or too long. It is not parsed beforehand, so malformed LaTeX or prose
    is accepted as a key, and replies that differ from it are wrong.

    The reply is compared with every key. If any one comparison takes `timeout` seconds of processor time, the
    reply is unread, even if it equals another key.
    """
    written_keys = [last_box(key) or key for key in accepted(answer)]
    keys = [bare_latex(key) for key in written_keys]
    if not all(0 < len(key) <= MAX_FORMULA for key in keys):
        raise ValueError(f"the answer {brief(answer)} is no formula. Give the final answer alone, in LaTeX.")

    reading = read(text, Reader("final answer", _cleaned, _parse, _closing_formula))
    if isinstance(reading, Unread):
        return reading.score()

    final, given = reading.written, reading.value
    in_like_units = [bare_latex(key) for key in written_keys if not have_unlike_units(key, final)]
    if not in_like_units:
        return Score(False, excerpt(final), f"its unit differs; {expected(written_keys)}")
    try:
        verdicts = [_are_equal(key, given, timeout) for key in in_like_units]
    except TimeoutError:
        return Score(False, excerpt(final), f"comparing it hit the time limit of {timeout:g} s", unread=True)
    if any(verdicts):
        return Score(True, excerpt(final), "equals the answer")
    if all(verdict is None for verdict in verdicts):
        return Score(False, excerpt(final), "the final answer cannot be read as a formula", unread=True)
    return Score(False, excerpt(final), expected(keys))


# Parsing the final answer.

_FULL_WIDTH = str.maketrans("：，【】（）’", ":,[]()'")
# After a digit or a bracket, "!" is a factorial.
_SENTENCE_END = re.compile(
    r"(?<!\b[ap]\.m)[.!](?!\S)(?<![\d)]!)|(?<=\b[ap]\.m\.) (?=[A-Z])|[\n。]"
    r"|,? (?:because|since|which)\b|, (?:not|from|as|so)\b"
)
# A formula in delimiters: $...$, $$...$$, \(...\) or \[...\].
_DELIMITED = re.compile(
    r"(?<!\\)\$\$?((?:[^$\\]|\\.)++)\$\$?|\\[(\[]((?:[^\\]|\\[^()\[\]])*+)\\[)\]]", re.DOTALL
)
_HEDGE = re.compile(r"\b(?:maybe|perhaps|possibly|either)\b")
_DENIAL_OR_BOUND = re.compile(r"\b(?:not|if|than)\b|n't\b")
_VERB = re.compile(r"\b(?:is|are|be|equals?|get|gives)\b:?")


def _cleaned(reply: str) -> str:
    """Unlike the other readers, this one leaves LaTeX in."""
    return without_emphasis(with_json_answers_as_text(reply)).translate(_FULL_WIDTH).strip()


def _reading(formula: str, is_loose: bool = False) -> Reading[str] | Unread:
    latex = bare_latex(formula) if len(formula) <= MAX_FORMULA else ""
    if not latex:
        return Unread("the reply gives no final answer", is_loose=is_loose)
    return Reading(latex, formula, "the final answer", is_loose)


def _parse(statement: Statement) -> Finding[str]:
    if statement.place in (Place.BOX, Place.HASH_LINE):
        return _reading(statement.text)
    if statement.place is Place.BOLD:
        return None if has_prose(statement.text) or not statement.is_predicate else _reading(statement.text)

    rest = statement.text[:MAX_FORMULA].lstrip(":* \n")
    # The sentence cannot end inside a formula that opens it.
    opening_formula = _DELIMITED.match(rest)
    end = _SENTENCE_END.search(rest, opening_formula.end() if opening_formula else 0)
    sentence = rest[: end.start()] if end else rest
    if _HEDGE.search(sentence):
        return Unread("the reply hedges its answer")
    formula = _formula_of(sentence)
    if formula is None:
        return None
    is_approximate = formula.lstrip("$\\( ").startswith(("≈", "approx"))
    # "The answer is (C)" after a box names the option that has the box's value.
    is_option = bool(re.fullmatch(r"\(?[A-J]\)?", formula))
    return _reading(formula, is_loose=is_approximate or is_option or formula != sentence.strip())


def _closing_formula(text: str) -> Finding[str]:
    sentence = _last_sentence(text)
    formula = None if _HEDGE.search(sentence) else _formula_of(sentence)
    return _reading(formula, is_loose=True) if formula else None


def _last_sentence(text: str) -> str:
    """The last sentence. A formula that ends it is kept whole, even if that spans lines."""
    ending = text[-MAX_FORMULA:].rstrip(". \n")
    formula_start = len(ending)
    for formula in _DELIMITED.finditer(ending):
        if formula.end() == len(ending):
            formula_start = formula.start()
    *earlier, last = _SENTENCE_END.split(ending[:formula_start])
    if earlier and ending.endswith(f", not{last}", 0, formula_start):
        return earlier[-1]
    return last + ending[formula_start:]


def _formula_of(sentence: str) -> str | None:
    """The sentence if it is a formula, or else what follows its last verb, as in "so the area is 3π"."""
    if _DENIAL_OR_BOUND.search(sentence):
        return None
    for candidate in (sentence, _VERB.split(sentence)[-1]):
        if not has_prose(candidate):
            return candidate.strip() or None
    return None


# Comparing.

# A number and its base: 212_3, (212)_3, 1A_{16} or 212_{\text{three}}. A lone letter is a variable: A_1.
_IN_A_BASE = re.compile(
    r"(?<![\w\\])(?P<bracket>\()?(?P<digits>\d[\dA-F.]*+|[A-F][\dA-F]++)(?(bracket)\)|(?P<brace>\})?)"
    r"_(?:\{ ?(?:\\text\{(?P<word>\w++)\}|(?P<braced>[^{}]++))\}|(?P<bare>\d++))"
)
_BASE_WORDS = {
    word: str(base)
    for base, word in enumerate(["two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"], 2)
}
_COLON = re.compile(r"\{:\}|\\colon\b|(?<!\\):")
_HALF_OF_DAY = re.compile(r"(?:[\s~]|\\[,; ]|\\(?:text|mbox|mathrm)\{)*+([ap])\.? ?m\.?\}?$", re.IGNORECASE)
_FRACTION = re.compile(r"\\[dt]?frac\{([^{}]+)\}\{([^{}]+)\}|\\[dt]?frac(\d)(\d)|(\w+)/(\w+)")


def _are_equal(key: str, given: str, seconds: float) -> bool | None:
    """None if `given` cannot be read as a formula. Raises TimeoutError after `seconds` of processor time."""
    if key.split() == given.split():
        return True
    # math-verify would drop a number's base, and read a colon as a division. The question often fixes the
    # base, so one side may leave it out.
    (key, key_bases), (given, given_bases) = _apart_from_bases(key), _apart_from_bases(given)
    if key_bases and given_bases and key_bases != given_bases:
        return False
    if (key_bases or given_bases) and re.search("[A-F]", key + given):
        # To math-verify, the digits 1A would be a product.
        return "".join(key.split()) == "".join(given.split())
    if _has_terms(key) or _has_terms(given):
        return _have_equal_terms(key, given, seconds)

    key_number, given_number = _plain_number(key), _plain_number(given)
    if key_number and given_number:
        return key_number == given_number
    return _ask_worker(key, given, seconds)


def _apart_from_bases(formula: str) -> tuple[str, list[str]]:
    """The formula without its numbers' bases, and those bases."""
    bases = []
    for number in _IN_A_BASE.finditer(formula):
        base = (number["word"] or number["braced"] or number["bare"]).strip()
        bases.append(_BASE_WORDS.get(base, base))
    return _IN_A_BASE.sub(r"\g<digits>\g<brace>", formula), bases


def _has_terms(formula: str) -> bool:
    r"""Whether a formula is a time or a ratio. A set, `\{x : x > 0\}`, or a label is neither."""
    terms = _COLON.split(formula)
    return len(terms) > 1 and "\\{" not in formula and not re.search(r"[a-zA-Z]{3}[ }]*$", terms[0])


def _have_equal_terms(key: str, given: str, seconds: float) -> bool:
    """Times and ratios are compared term by term, so 6:30 is not 2:10. The ratio 1:2 is the fraction 1/2."""
    key_terms, key_half = _terms(key)
    given_terms, given_half = _terms(given)
    if len(key_terms) != len(given_terms) or (key_half and given_half and key_half != given_half):
        return False
    return all(_are_equal(*pair, seconds) for pair in zip(key_terms, given_terms, strict=True))


def _terms(formula: str) -> tuple[list[str], str]:
    """The terms, and "a" or "p" if a.m. or p.m. follows them."""
    formula = re.sub(r"^\\text\{([^{}]*)\}$", r"\1", formula).replace("\\!", "")
    half_of_day = _HALF_OF_DAY.search(formula)
    if half_of_day:
        formula = formula[: half_of_day.start()]
    if fraction := _FRACTION.fullmatch(formula):
        return [term for term in fraction.groups() if term], ""
    return [term.strip() for term in _COLON.split(formula)], half_of_day[1].lower() if half_of_day else ""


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
