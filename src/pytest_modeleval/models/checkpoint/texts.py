"""Tokenizes the texts that a request scores token by token, and documents of any length."""

import zlib
from collections.abc import Callable
from dataclasses import replace
from itertools import accumulate, zip_longest
from typing import Any

from pytest_modeleval.errors import ModelError
from pytest_modeleval.models.checkpoint.architecture import Architecture
from pytest_modeleval.models.checkpoint.encoded import Encoded
from pytest_modeleval.records import Request
from pytest_modeleval.tokens import ID, unpack

DEFAULT_WINDOW = 2048


def encode_documents(
    request: Request, tokenizer: Any, ids: Callable[..., list[int]], architecture: Architecture
) -> Encoded:
    """Each text after one token, as in lm-eval: the start token or, for lack of one, the end token."""
    first = tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
    if first is None or architecture.config.is_encoder_decoder:
        raise ModelError("this model cannot score a text that follows nothing. Give the text a prompt.")
    # lm-eval also scores whatever the tokenizer puts around a document, such as a second start token.
    special, start = bool(request.verbatim and request.window), tokenizer.decode([first])
    texts = tuple(
        tuple(ids(text, special=special and not text.startswith(start))) for text in request.continuations
    )
    if not all(texts):
        raise ModelError("the text is empty, so it has no likelihood. Fill it in, or remove the row.")
    if (largest := max(first, *map(max, texts))) >= architecture.vocabulary:
        raise ModelError(
            f"the text has token id {largest}, but the model knows only {architecture.vocabulary} ids. "
            "Name its tokenizer with --modeleval-tokenizer."
        )
    window = request.window or DEFAULT_WINDOW
    encoded = Encoded((first,), texts, window=min(window, architecture.context or window))
    return per_token(encoded, request, "", tokenizer, architecture)


def joined(request: Request, prompt: str, text: str) -> str:
    """A rendered prompt with one of its continuations."""
    spaced = not isinstance(request.prompt, str) or not prompt or prompt[-1].isspace() or text[:1].isspace()
    return prompt + ("" if spaced or request.verbatim else " ") + text


def per_token(
    encoded: Encoded, request: Request, prompt: str, tokenizer: Any, architecture: Architecture
) -> Encoded:
    """`encoded` with all that `Reply.tokens` needs, if the request asks for that."""
    if not (request.per_token or request.top or request.at_ids):
        return encoded
    ends, at_ids, top = [], [], min(request.top, architecture.vocabulary)
    for text, option, at in zip_longest(request.continuations, encoded.options, request.at_ids):
        whole = text if architecture.config.is_encoder_decoder else joined(request, prompt, text)
        found = ([0] * len(option) + _ends(whole, tokenizer))[-len(option) :]
        # Counted from the end, which leaves out the prompt.
        inside = accumulate((end - len(whole) + len(text) for end in found[:-1]), max, initial=0)
        ends.append((*(min(end, len(text)) for end in list(inside)[1:]), len(text)))
        at_ids.append(_at_ids(at, len(option), top, architecture.vocabulary) if at else None)
    return replace(encoded, ends=tuple(ends), top=top, at_ids=tuple(at_ids))


def _ends(text: str, tokenizer: Any) -> list[int]:
    settings = {"add_special_tokens": False, "truncation": False, "verbose": False}
    if tokenizer.is_fast:
        return [end for _, end in tokenizer(text, return_offsets_mapping=True, **settings).offset_mapping]
    return list(accumulate(map(len, tokenizer.convert_ids_to_tokens(tokenizer.encode(text, **settings)))))


def _at_ids(packed: str, positions: int, top: int, vocabulary: int) -> Any:
    try:
        table = unpack(packed, ID, positions)
    except (ValueError, zlib.error):
        table = None
    if table is None or not table.size or top not in (0, table.shape[1]) or table.max() >= vocabulary:
        raise ModelError(
            "the baseline's likeliest tokens do not fit this model's tokens of the text. "
            "Compare models that have the same tokenizer."
        )
    return table
