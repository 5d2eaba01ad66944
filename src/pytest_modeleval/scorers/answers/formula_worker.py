"""The process that compares formulas: a line of JSON in, a line of JSON out. It imports nothing of ours.

sympy can compute for ever inside one call, so only the end of a process stops it. It also evaluates text as
Python in many places, so this process refuses to compile any but a numeral.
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
_NUMERAL = re.compile(
    rb"from sympy import \*|[-+ ]*(?:(?:Integer|Float) \('?[\d.]+(?:[eE][-+]?\d+)?'? \)|[\d.]+)"
)
_CLOSE = 1e-5
"""How close two numbers must be. math-verify alone rounds to 6 places, which makes all small ones equal."""


def refuse_code(event: str, details: tuple[Any, ...]) -> None:
    """An audit hook. All that `eval` and `exec` are given as text passes here first."""
    if event != "compile" or (isinstance(details[0], bytes) and _NUMERAL.fullmatch(details[0])):
        return
    # A module that is being imported may build classes from text of its own.
    frames = traceback.walk_stack(sys._getframe())
    if not any(frame.f_code.co_filename.startswith("<frozen importlib") for frame, _ in frames):
        raise PermissionError("text is never run as code")


def equal(key: str, given: str) -> bool | None:
    """None if `given` is no formula."""
    from math_verify import LatexExtractionConfig, parse, verify

    # Its rule for units would read 3t and 3c as 3.
    config = LatexExtractionConfig(boxed_match_priority=0)
    config = replace(config, normalization_config=replace(config.normalization_config, units=False))
    wanted, found = (
        parse(f"\\boxed{{{text}}}", [config], extraction_mode="first_match", parsing_timeout=None)
        for text in (key, given)
    )
    if verify(wanted, found, timeout_seconds=None):
        return not _far_apart(wanted[0], found[0]) or "%" in key + given
    return None if all(isinstance(form, str) for form in found) else False


def _far_apart(one: Any, other: Any) -> bool:
    try:
        first, second = (getattr(side, "rhs", side).doit().evalf(30, chop=1e-100) for side in (one, other))
        return bool(first.is_number and abs(first - second) > _CLOSE * max(abs(first), abs(second)))
    except Exception:  # They are not numbers, and sympy has no one way to say so.
        return False


def main() -> None:
    logging.disable()
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    equal("x^2 - 1", "(x - 1)(x + 1)")
    sys.addaudithook(refuse_code)
    print("ready", flush=True)
    for line in sys.stdin:
        key, given, seconds = json.loads(line)
        # Processor time, which a busy machine does not use up. Its signal ends the process.
        signal.setitimer(signal.ITIMER_PROF, seconds)
        print(json.dumps(equal(key, given)), flush=True)
        signal.setitimer(signal.ITIMER_PROF, 0)


if __name__ == "__main__":
    main()
