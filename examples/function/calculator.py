"""A system under test that is only a function. It cannot read numbers in words."""

import operator
import re

OPERATIONS = {"plus": operator.add, "minus": operator.sub, "times": operator.mul}


def answer(messages):
    found = re.search(r"(\d+) (plus|minus|times) (\d+)", messages[-1]["content"])
    if not found:
        return "I cannot work that out."
    return f"The answer is {OPERATIONS[found[2]](int(found[1]), int(found[3]))}."
