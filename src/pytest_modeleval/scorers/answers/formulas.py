"""`math`: whether a reply's final answer is mathematically equal to the key."""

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
from pytest_modeleval.scorers.answers.numbers import number_in
from pytest_modeleval.scorers.answers.statement import last_box, statement, with_carets
from pytest_modeleval.scorers.declare import scorer

MAX_FORMULA = 2000

_HASH_LINE = re.compile(r"^ ?#### ?(?=[-\d$\\(])(?!\d+\. )(.+)", re.MULTILINE)
_SENTENCE_END = re.compile(r"[.!](?!\S)(?<![\d)]!)|[\n。]|,? (?:because|since|which)\b")
_MATH = re.compile(r"(?<!\\)\$\$?((?:[^$\\]|\\.)++)\$\$?|\\[(\[]((?:[^\\]|\\[^()\[\]])*+)\\[)\]]", re.DOTALL)
_WORD = re.compile(r"(?<![\\\w{])(?!(?:sqrt|sin|cos|tan|log|exp|and)\b)[^\W\d_]{3,}")
_UNIT = re.compile(
    r"(?:(?<=[\d})])|(?<=\\pi))(?:\s|\\[,;: ])*+(?:\\(?:text|mbox"
    r"|mathrm)\{(?!\s*[eijxyz]\s*\})([a-zA-Z/ .]{1,30})\}"
    r"|(?<= )([a-z]{3,20}(?: [a-z]{3,20})?|[ckm][mg]))(?:\^\{?[23]\}?)?$"
)
_NO_UNIT = re.compile(
    r"\b(?:or|and|not|is|hundred|thousand|[mb]illion|trillion|squared|cubed|factorial|[ap]\.?m)\b"
)
_SPELLINGS = [
    (re.compile(pattern), latex)
    for pattern, latex in [
        (r"(?<![\w)}])\*\*|\*\*(?![\w(-])|`|(?<!\\)\$|\\[()]|(?<!\\)\\[\[\]]", ""),
        (r"\*\*", "^"),
        (r"\^\((-?\w+)\)|\^(-?\d+)", r"^{\1\2}"),
        (r"√(\d+|[a-z])|√\(([^()]*)\)", r"\\sqrt{\1\2}"),
        ("−", "-"),
        ("[×·]", r"\\times "),
        (r"(?<=\d)(?: |\\,)(?=\d{3}(?!\d))", ""),
    ]
]


class _Worker:
    """The process that compares formulas. It starts on first use, and again after a time limit."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[str] | None = None
        atexit.register(self._end)

    def equal(self, key: str, given: str, seconds: float) -> bool | None:
        """Raises TimeoutError at the limit."""
        with self._lock:
            try:
                if self._process is None:
                    command = [
                        sys.executable,
                        "-P",
                        "-W",
                        "ignore",
                        str(Path(__file__).with_name("formula_worker.py")),
                    ]
                    self._process = subprocess.Popen(
                        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
                    )
                    self._line()
                print(json.dumps([key, given, seconds]), file=self._process.stdin, flush=True)
                verdict: bool | None = json.loads(self._line())
            except BaseException:
                # Its next line would otherwise be taken for another reply's verdict.
                self._end()
                raise
            return verdict

    def _line(self) -> str:
        assert self._process
        assert self._process.stdout
        if line := self._process.stdout.readline():
            return line
        if (status := self._process.wait()) == -signal.SIGPROF:
            raise TimeoutError
        raise RuntimeError(f"the process that runs math-verify ended with status {status}")

    def _end(self) -> None:
        process, self._process = self._process, None
        if process:
            process.kill()
            process.communicate()


_equal = lru_cache(maxsize=4096)(_Worker().equal)


def _libraries(options: Mapping[str, Any], folder: Path) -> str:
    try:
        return ", ".join(f"{name} {version(name)}" for name in ("math-verify", "sympy"))
    except PackageNotFoundError:
        raise Misuse(
            'the scorer `math` needs math-verify. Run: pip install "pytest-modeleval[math]"'
        ) from None


@scorer(prepare=_libraries)
def math(text: str, answer: AnswerKey, *, timeout: PositiveFloat = 5) -> Score:
    """The final answer is mathematically equal to the answer, which may be a solution with a `\\boxed`."""
    keys = [_formula(last_box(key) or key) for key in accepted(answer)]
    if not all(0 < len(key) <= MAX_FORMULA for key in keys):
        raise ValueError(f"the answer {brief(answer)} is no formula. Give the final answer alone, in LaTeX.")
    final = _final(statement(text, _final, str.strip))
    if not final or len(final) > MAX_FORMULA or not (given := _formula(final)):
        return Score(False, None, "the reply gives no final answer", unread=True)
    try:
        verdicts = [_same(key, given, timeout) for key in keys]
    except TimeoutError:
        return Score(False, excerpt(final), f"comparing it hit the time limit of {timeout:g} s", unread=True)
    if any(verdicts):
        return Score(True, excerpt(final), "equals the answer")
    if False in verdicts:
        return Score(False, excerpt(final), expected(keys))
    return Score(False, excerpt(final), "the final answer cannot be read as a formula", unread=True)


def _same(key: str, given: str, seconds: float) -> bool | None:
    if key.split() == given.split():
        return True
    # Plain numbers are compared exactly. 10% may be 10 or 0.1, and "1,2" is two solutions.
    wanted, found = (None if re.search(r"%|,(?!\d{3})", one) else number_in(one) for one in (key, given))
    return wanted.equals(found) if wanted and found else _equal(key, given, seconds)


def _final(text: str) -> str | None:
    """The last box, else a `####` line, else what follows a cue, else the formula that ends the reply."""
    if box := last_box(text):
        return box
    if line := _HASH_LINE.search(text):
        return line[1]
    for cue in cues(text.replace("**", "  ")):
        rest = text[cue.end() : cue.end() + MAX_FORMULA].lstrip(":* \n")
        display = _MATH.match(rest)
        end = _SENTENCE_END.search(rest, display.end() if display else 0)
        if said := _only_formula(rest[: end.start()] if end else rest):
            return said
    ending = text[-MAX_FORMULA:].rstrip(". \n")
    formulas = [found for found in _MATH.finditer(ending) if found.end() == len(ending)]
    start = formulas[0].start() if formulas else len(ending)
    return _only_formula(_SENTENCE_END.split(ending[:start])[-1] + ending[start:])


def _only_formula(sentence: str) -> str | None:
    """A sentence that is a formula, or the one that ends it. Beside "or" or "not", none is an answer."""
    if re.search(r"\b(?:not|maybe|either|if|than)\b|n't\b", sentence):
        return None
    formula = _formula(sentence)
    if not _WORD.search(formula):
        return sentence.strip() or None
    last = re.split(r"\b(?:is|are|be|equals?|get|gives)\b:?", sentence)[-1]
    return None if _WORD.search(_formula(last)) else last.strip() or None


def _formula(text: str) -> str:
    """`text` as LaTeX, without delimiters, emphasis, a full stop or a unit."""
    text = with_carets(text)
    for pattern, latex in _SPELLINGS:
        text = pattern.sub(latex, text)
    text = text.strip().removesuffix(".").strip()
    unit = _UNIT.search(text)
    return text[: unit.start()] if unit and not _NO_UNIT.search(unit[1] or unit[2]) else text
