"""Finds the key under which `reply.tokens` holds the log-probabilities of the reply's own text."""

from pytest_modeleval.reasoning import OPEN
from pytest_modeleval.records import Reply


def as_read(reply: Reply) -> str:
    """The text that the model was given when it scored its own reply. Empty if the reply is blank.

    That is `reply.output`, unless an opening reasoning tag was put in front of it afterwards.
    """
    scored_texts = reply.tokens or {}
    text = reply.output
    if text not in scored_texts and text.removeprefix(OPEN) in scored_texts:
        text = text.removeprefix(OPEN)
    return text if text.strip() else ""
