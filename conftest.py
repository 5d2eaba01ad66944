"""Scorers for the example suites in evals/."""

import re

from pytest_modeleval import Score, scorer


@scorer
def ends_on_answer(text, answer):
    """The reply's last word is the answer, so that listing several guesses does not count."""
    last = "".join(re.findall(r"\w+", text)[-1:])
    return Score(
        last.casefold() == answer.casefold(), extracted=last, why=f"it ends on {last!r}; wanted {answer!r}"
    )
