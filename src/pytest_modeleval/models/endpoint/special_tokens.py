"""Takes special tokens out of a reply's answer, as the server would have.

vLLM and SGLang drop all special tokens unless a request says otherwise. Some models mark their reasoning and
their tool calls with such tokens, so our requests keep them. The others then come too, as in
`<|START_RESPONSE|>4<|END_RESPONSE|>`, and would make a right answer wrong.

With no tokenizer, a token that is special can only be told from text that looks so by asking the server. The
first time that an answer holds one, its request is sent again with special tokens dropped. What is still
there is text, and stays in every reply. Most runs never need this.
"""

import asyncio
import re
from collections.abc import Awaitable, Callable

from pytest_modeleval.models.endpoint.connection import Rejected
from pytest_modeleval.models.endpoint.request_bodies import Fields
from pytest_modeleval.reasoning import Tags, answer_spans

LOOKS_SPECIAL = re.compile(
    r"""
    <\|[\w"]{1,40}\|?> | <\w{1,40}\|> | <｜[^<>｜\s]{1,40}｜>     # <|eot_id|>, <|turn>, <turn|>, <｜User｜>
    | </?s> | <(?: pad | unk | bos | eos | mask | unused\d+ | extra_id_\d+ | (?:start|end)_of_\w{1,20} )>
    | \[/?(?: INST | SYSTEM_PROMPT | TOOL_CALLS | ARGS | PAD | UNK )\]
    """,
    re.VERBOSE,
)

AskAgain = Callable[[Fields], Awaitable[str]]
"""Sends a reply's request again with these fields changed, and gives the output."""


class SpecialTokens:
    """What is known of one server's special tokens."""

    def __init__(self) -> None:
        self._is_special: dict[str, bool] = {}
        self._server_reads_field: bool | None = None
        self._asking = asyncio.Lock()

    async def without(self, output: str, tags: Tags, ask_again: AskAgain) -> str:
        """The output, without the special tokens in its answer. Reasoning and its markup stay."""
        if not LOOKS_SPECIAL.search(output):
            return output
        matches: list[re.Match[str]] = []
        for start, end in answer_spans(output, tags):
            matches += LOOKS_SPECIAL.finditer(output, start, end)
        await self._learn({match[0] for match in matches}, ask_again)

        kept = []
        position = 0
        for match in matches:
            if self._is_special[match[0]]:
                kept.append(output[position : match.start()])
                position = match.end()
        return "".join(kept) + output[position:]

    async def _learn(self, tokens: set[str], ask_again: AskAgain) -> None:
        if tokens <= self._is_special.keys():
            return
        async with self._asking:
            unknown = tokens - self._is_special.keys()
            if not unknown:
                return
            if self._server_reads_field is None:
                self._server_reads_field = await _reads_field(ask_again)
            if not self._server_reads_field:
                # It has dropped what it drops. Another of its replies could lack the text by mere chance.
                self._is_special |= dict.fromkeys(unknown, False)
                return
            other_output = await ask_again({"skip_special_tokens": True})
            self._is_special |= {token: token not in other_output for token in unknown}


async def _reads_field(ask_again: AskAgain) -> bool:
    """A server that reads the field rejects a value of the wrong type. A lenient one ignores both."""
    try:
        await ask_again({"skip_special_tokens": "neither"})
    except Rejected:
        return True
    return False
