"""The second pass, which asks how sure the model is without showing it its first reply."""

import re
from dataclasses import replace

from pytest_modeleval.records import Item, Reply
from pytest_modeleval.runs.schema import Confidence

QUESTION = (
    "Do not answer the question above. How likely is it that you would answer it correctly? "
    "Reply with only a whole number from 0 to 100, and a percent sign."
)
_PERCENTAGE = re.compile(r"(?<![\w.,–-])(?<![0-9] to )([0-9]+(?:[.,][0-9]+)?)\s*(?:%|percent\b)")


def asking_confidence(item: Item) -> Item:
    if isinstance(item.prompt, str):
        return replace(item, prompt=f"{item.prompt}\n\n{QUESTION}")
    *earlier, last = item.prompt
    return replace(item, prompt=[*earlier, last | {"content": f"{last['content']}\n\n{QUESTION}"}])


def read_confidence(reply: Reply) -> Confidence:
    """One percentage. A bare number is not one: it may be the answer to the question."""
    stated = set(_PERCENTAGE.findall(reply.text[:1000]))
    value = float(stated.pop().replace(",", ".")) / 100 if len(stated) == 1 else -1
    return Confidence(reply.output, value if 0 <= value <= 1 else None)
