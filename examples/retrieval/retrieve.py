"""Puts the handbook's nearest line before the question."""

import re
from pathlib import Path

HANDBOOK = Path(__file__).with_name("handbook.txt").read_text().splitlines()


def words(text):
    return set(re.findall(r"\w{4,}", text.lower()))


def with_handbook(question, model):
    passage = max(HANDBOOK, key=lambda line: len(words(line) & words(question.prompt)))
    reply = model(f"{passage}\n\n{question.prompt}")
    reply.meta["passage"] = passage
    return reply
