"""The child process that compares formulas for `formulas.py`. It is a script, and imports nothing of ours.

It prints "ready", and then answers each line `[key, given, seconds]` with a line `true`, `false` or `null`.

There are two reasons for a separate process. sympy can compute for ever inside one call, and only ending the
process stops it. And sympy evaluates text as Python in many places, which must never happen to a model's
reply, so this process refuses to compile any text but a number.
"""

import json
import logging
import re
import signal
import sys
import traceback
from dataclasses import replace
from typing import Any

# All that sympy compiles in order to read a number.
_HARMLESS_SOURCE = re.compile(
    rb"from sympy import \*|[-+ ]*(?:(?:Integer|Float) \('?[\d.]+(?:[eE][-+]?\d+)?'? \)|[\d.]+)"
)
_RELATIVE_TOLERANCE = 1e-5
"""How close two numbers must be, relative to their size, after math-verify has found them equal.

It rounds to 6 places, which alone would make all tiny numbers equal.
"""


def refuse_code(event: str, details: tuple[Any, ...]) -> None:
    """An audit hook that stops `eval` and `exec` from being given text."""
    if event != "compile":
        return
    source = details[0]
    if isinstance(source, bytes) and _HARMLESS_SOURCE.fullmatch(source):
        return
    # A module that is being imported may build classes from text of its own.
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_filename.startswith("<frozen importlib"):
            return
    raise PermissionError("text is never run as code")


def are_equal(key: str, given: str) -> bool | None:
    """Whether two formulas in LaTeX are equal. None if `given` is no formula."""
    from math_verify import verify

    key_forms, given_forms = _parse(key), _parse(given)
    if verify(key_forms, given_forms, timeout_seconds=None):
        # math-verify lets 10% equal 10, which the further check would undo.
        return "%" in key + given or not _are_far_apart(key_forms[0], given_forms[0])
    if all(isinstance(form, str) for form in given_forms):
        return None
    return False


def _parse(latex: str) -> Any:
    """A list of the sympy expression, if the text can be parsed, and then the text itself."""
    from math_verify import LatexExtractionConfig, parse

    config = LatexExtractionConfig(boxed_match_priority=0)
    # Its rule for dropping units would read 3t and 3c as 3.
    config = replace(config, normalization_config=replace(config.normalization_config, units=False))
    return parse(f"\\boxed{{{latex}}}", [config], extraction_mode="first_match", parsing_timeout=None)


def _are_far_apart(key: Any, given: Any) -> bool:
    """Whether two expressions are numbers that differ by more than the tolerance."""
    try:
        first, second = _numeric_value(key), _numeric_value(given)
        tolerance = _RELATIVE_TOLERANCE * max(abs(first), abs(second))
        return bool(first.is_number and abs(first - second) > tolerance)
    except Exception:  # They are not numbers, and sympy has no one way to say so.
        return False


def _numeric_value(expression: Any) -> Any:
    """The value to 30 digits. Of an equation such as x = 2, that of its right side."""
    return getattr(expression, "rhs", expression).doit().evalf(30, chop=1e-100)


def main() -> None:
    logging.disable()
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # A first comparison loads the libraries, so that no reply's time limit pays for that.
    are_equal("x^2 - 1", "(x - 1)(x + 1)")
    sys.addaudithook(refuse_code)
    print("ready", flush=True)
    for line in sys.stdin:
        key, given, seconds = json.loads(line)
        # The timer counts processor time, which a busy machine does not use up. Its signal ends the process.
        signal.setitimer(signal.ITIMER_PROF, seconds)
        print(json.dumps(are_equal(key, given)), flush=True)
        signal.setitimer(signal.ITIMER_PROF, 0)


if __name__ == "__main__":
    main()
