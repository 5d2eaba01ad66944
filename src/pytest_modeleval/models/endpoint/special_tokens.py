"""Takes special tokens out of a reply's answer, as the server would have.

vLLM and SGLang drop all special tokens unless a request says otherwise. Some models mark their reasoning and
their tool calls with such tokens, so our requests keep them. The others then come too, as in
`<|START_RESPONSE|>4<|END_RESPONSE|>`, and would make a right answer wrong.

With no tokenizer, a token that is special can only be told from text that looks so by asking the server. The
first time that an answer holds one, its request is sent again with special tokens dropped. What is still
there is text, and stays in every reply. Most runs never need this.

The second reply may lack a text by mere chance, so the server is asked a few times. And a plain tag around an
answer, such as `<answer>`, is usually text. It is special only if the same reply comes back without it.
"""

import asyncio
import re
from collections.abc import Awaitable, Callable, Iterator

from pytest_modeleval.models.endpoint.connection import Rejected
from pytest_modeleval.models.endpoint.request_bodies import Fields
from pytest_modeleval.reasoning import Tags, answer_spans

LOOKS_SPECIAL = re.compile(
    r"""
    <\|[\w":/.-]{1,40}\|?> | <\w{1,40}\|> | <｜[^<>｜\s]{1,40}｜>  # <|eot_id|>, <|turn>, <turn|>, <｜User｜>
    | \[\|\w{1,40}\|\]                                          # [|endofturn|]
    | </?s> | <(?: pad | unk | bos | eos | mask | unused\d+ | extra_id_\d+ | (?:start|end)_of_\w{1,20} )>
    | \[/?(?: INST | SYSTEM_PROMPT | TOOL_CALLS | ARGS | PAD | UNK )\]
    """,
    re.VERBOSE,
)
_PLAIN_TAG = r"</?[A-Za-z][\w:.-]{1,40}>|\[/?[A-Za-z][A-Za-z_]{2,40}\]"
_ANY_TOKEN = re.compile(f"{LOOKS_SPECIAL.pattern}|{_PLAIN_TAG}", re.VERBOSE)
TRIES = 3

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
        matches: list[re.Match[str]] = []
        for start, end in answer_spans(output, tags):
            matches += _suspects(output, start, end)
        await self._learn({match[0] for match in matches}, output, ask_again)

        kept = []
        position = 0
        for match in matches:
            if self._is_special[match[0]]:
                kept.append(output[position : match.start()])
                position = match.end()
        return "".join(kept) + output[position:]

    async def _learn(self, tokens: set[str], output: str, ask_again: AskAgain) -> None:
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
            dropped = await _dropped_by_server(unknown, output, ask_again)
            self._is_special |= {token: token in dropped for token in unknown}


def _suspects(output: str, start: int, end: int) -> Iterator[re.Match[str]]:
    """What looks special in this stretch of an answer, and the plain tags before and after its text."""
    blanked = _ANY_TOKEN.sub(lambda match: " " * len(match[0]), output[start:end])
    text_start, text_end = end - len(blanked.lstrip()), start + len(blanked.rstrip())
    for match in _ANY_TOKEN.finditer(output, start, end):
        if LOOKS_SPECIAL.fullmatch(match[0]) or not text_start < match.start() < text_end:
            yield match


async def _dropped_by_server(tokens: set[str], output: str, ask_again: AskAgain) -> set[str]:
    """Which of these tokens of `output` the server leaves out when it is told to drop special ones."""
    others: list[str] = []
    while tokens and len(others) < TRIES:
        others.append(await ask_again({"skip_special_tokens": True}))
        tokens = {token for token in tokens if token not in others[-1]}

    all_others = "\n".join(others)
    rest = _ANY_TOKEN.sub(lambda match: match[0] if match[0] in all_others else "", output)
    came_back_the_same = any("".join(rest.split()) == "".join(other.split()) for other in others)
    return {token for token in tokens if came_back_the_same or LOOKS_SPECIAL.fullmatch(token)}


async def _reads_field(ask_again: AskAgain) -> bool:
    """A server that reads the field rejects a value of the wrong type. A lenient one ignores both."""
    try:
        await ask_again({"skip_special_tokens": "neither"})
    except Rejected:
        return True
    return False
