"""What a reply would have been under a smaller `max_new_tokens`."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from pytest_modeleval.errors import Misuse, describe
from pytest_modeleval.models.opened_reasoning import has_lone_close
from pytest_modeleval.reasoning import OPEN, first_tag
from pytest_modeleval.records import Reply


def cut(reply: Reply, budget: int) -> Reply:
    """The reply as it would have been with only `budget` tokens: the same object if it fits."""
    if reply.error is not None:
        return reply
    if reply.token_ends is None:
        return Reply(
            error="the reply does not say where its tokens end; name them with --modeleval-tokenizer"
        )
    if len(reply.token_ends) <= budget:
        return reply
    output = reply.output[: reply.token_ends[budget - 1]]
    if has_lone_close(reply) and first_tag(output, *reply.tags) is None:
        # It is cut before its closing tag, so all that is left is reasoning.
        output = OPEN + output
    shorter = reply.saying(output)
    kept = {name: getattr(reply, name) for name in ("prompt_tokens", "logprobs", "tokens")}
    return replace(shorter, finish_reason="length", output_tokens=budget, **kept)


def token_end_marker(name: str) -> Callable[[Reply], Reply]:
    """Gives a function that marks the token ends of a reply that came as text alone.

    `name` is the folder or hub id of a tokenizer.
    """
    try:
        from tokenizers import Tokenizer

        file = Path(name, "tokenizer.json")
        repository, _, revision = name.partition("@")
        if file.is_file():
            tokenizer = Tokenizer.from_file(str(file))
        else:
            tokenizer = Tokenizer.from_pretrained(repository, revision or "main")
    except Exception as error:
        raise Misuse(
            f"--modeleval-tokenizer {name}: {describe(error)}. Name a folder or hub id with a "
            "tokenizer.json, and install the package tokenizers."
        ) from None
    tokenizer.no_truncation()
    tokenizer.no_padding()

    def with_token_ends(reply: Reply) -> Reply:
        text = reply.output.encode(errors="replace").decode()
        return replace(
            reply, token_ends=[end for _, end in tokenizer.encode(text, add_special_tokens=False).offsets]
        )

    return with_token_ends
