"""Scorers for the example suites in evals/."""

import re

from pytest_modeleval import Score, scorer


@scorer
def says_word(text, answer):
    """The answer is a whole word of the reply: unlike `contains`, this does not find 1 in 17."""
    found = answer.casefold() in re.findall(r"\w+", text.casefold())
    return Score(found, why=f"it {'says' if found else 'does not say'} {answer!r}")
