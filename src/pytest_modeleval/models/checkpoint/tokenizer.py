"""A checkpoint's tokenizer, with none of the settings that it was saved with in force.

A tokenizer saved during training may truncate, pad, append an end token, split special tokens or drop merges
at random. Any of those would make two checkpoints of one model see different prompts.
"""

import json
import re
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from itertools import accumulate
from typing import Any

from transformers import AutoTokenizer, PreTrainedTokenizerFast

from pytest_modeleval.errors import Misuse, ModelError, describe
from pytest_modeleval.models.checkpoint.architecture import Architecture
from pytest_modeleval.models.checkpoint.files import CONFIG, PROCESSOR_TEMPLATE, read_settings
from pytest_modeleval.models.checkpoint.growing_text import HALF_A_CHARACTER
from pytest_modeleval.models.checkpoint.source import ModelSource

# Special tokens with such names mark reasoning or tool calls, so an output always keeps them.
_MEANINGFUL_TAG = re.compile(r"think|channel|tool|function|python_tag|\[ARGS\]", re.IGNORECASE)

_SURROGATE = re.compile("[\ud800-\udfff]")

_REMEMBERED_TEXTS = 2**16
"""The texts of so many short runs of tokens are kept. That holds the characters of several languages."""

_TOKEN_BY_TOKEN_DECODERS = (
    ["ByteLevel"],  # GPT-2, Llama 3, Qwen
    ["Metaspace"],  # T5
    ["Replace", "ByteFallback", "Fuse"],  # Gemma
    ["Replace", "ByteFallback", "Fuse", "Strip"],  # Llama 2, Mistral
)
"""The steps of the decoders that join tokens' texts, and treat only the start of the whole specially."""


class CheckpointTokenizer:
    def __init__(self, source: ModelSource, architecture: Architecture) -> None:
        self.pretrained = _load(source, architecture)
        """transformers' own object."""
        self.backend = _bare_backend(self.pretrained)
        self.start_ids = self._find_start_ids()
        """What the tokenizer puts before a plain text: usually one start token, or nothing."""
        self.end_ids = architecture.end_ids
        """The tokens that end a reply, by the model's account or by the tokenizer's."""
        if self.pretrained.eos_token_id is not None:
            self.end_ids |= {self.pretrained.eos_token_id}

        self._droppable: dict[int, str] = {}
        for token_id, token in self.pretrained.added_tokens_decoder.items():
            if token.special and not _MEANINGFUL_TAG.search(token.content):
                self._droppable[token_id] = token.content
        self.hidden_ids = lru_cache(self._hidden_ids)
        self.decode_few = lru_cache(_REMEMBERED_TEXTS)(self.decode)
        """`decode`, for the tuples of one token or a few by which a reply is decoded."""
        self._decodes_token_by_token = _decodes_token_by_token(self.backend)
        self.plain_text = cache(self._plain_text)

    def encode(self, text: str, *, add_special_tokens: bool = False) -> list[int]:
        """Raises `ModelError` for a text that is not valid Unicode."""
        if surrogate := _SURROGATE.search(text):
            raise ModelError(
                f"the prompt has half a character ({surrogate[0]!r}), which has no token. Remove it."
            )
        return list(
            self.pretrained.encode(
                text, add_special_tokens=add_special_tokens, truncation=False, verbose=False
            )
        )

    def decode(self, ids: Sequence[int]) -> str:
        """The text of every token, with no tidying up."""
        if self.backend is not None:
            return str(self.backend.decode(ids, skip_special_tokens=False))
        return str(
            self.pretrained.decode(list(ids), skip_special_tokens=False, clean_up_tokenization_spaces=False)
        )

    def token_ends(self, text: str) -> list[int]:
        """The offset in `text` at which each of its tokens ends."""
        tokenizer = self.pretrained
        settings = {"add_special_tokens": False, "truncation": False, "verbose": False}
        if tokenizer.is_fast:
            return [end for _, end in tokenizer(text, return_offsets_mapping=True, **settings).offset_mapping]
        # A slow tokenizer gives no offsets. The lengths of its tokens' names come close.
        token_names = tokenizer.convert_ids_to_tokens(tokenizer.encode(text, **settings))
        return list(accumulate(map(len, token_names)))

    def end_tokens(self) -> list[str]:
        """The text of those `end_ids` that have any."""
        known_ids = [token_id for token_id in self.end_ids if 0 <= token_id < len(self.pretrained)]
        texts = [self.decode([token_id]) for token_id in known_ids]
        return [text for text in texts if text]

    def _plain_text(self, token: int) -> str:
        """The text that a token adds after any whole character. Empty if that may depend on which."""
        if not self._decodes_token_by_token:
            return ""
        alone = self.decode([token])
        if HALF_A_CHARACTER in alone:
            return ""
        # At the start of a text it may lose a space, which it keeps after another token, such as itself.
        return self.decode([token, token])[len(alone) :]

    def _hidden_ids(self, needed: str) -> set[int]:
        """The special tokens to leave out of an output. Any that occurs in the text `needed` is kept."""
        return {token_id for token_id, text in self._droppable.items() if text not in needed}

    def _find_start_ids(self) -> list[int]:
        bare = self.encode("a")
        if not bare:
            return []
        # What comes after the text is left out: a tokenizer saved for training may append an end token.
        with_special_tokens = self.encode("a", add_special_tokens=True)
        return with_special_tokens[: with_special_tokens.index(bare[0])]


class TokenizedTexts:
    """Many texts, tokenized in one call, which uses all cores and lets Python's other threads run meanwhile.

    It answers as the tokenizer itself does, and asks that about any text that was not given.
    """

    def __init__(self, tokenizer: CheckpointTokenizer, texts: Iterable[str]) -> None:
        self._tokenizer = tokenizer
        self._encodings: dict[str, Any] = {}
        if tokenizer.backend is not None:
            valid = [text for text in dict.fromkeys(texts) if not _SURROGATE.search(text)]
            encodings = tokenizer.backend.encode_batch(valid, add_special_tokens=False)
            self._encodings = dict(zip(valid, encodings, strict=True))

    def encode(self, text: str, *, add_special_tokens: bool = False) -> list[int]:
        if text in self._encodings and not add_special_tokens:
            ids: list[int] = self._encodings[text].ids
            return ids
        return self._tokenizer.encode(text, add_special_tokens=add_special_tokens)

    def token_ends(self, text: str) -> list[int]:
        if text in self._encodings:
            return [end for _, end in self._encodings[text].offsets]
        return self._tokenizer.token_ends(text)


def _bare_backend(tokenizer: Any) -> Any:
    """The `tokenizers` object that does a tokenizer's work, which decodes many times faster when called bare.

    None if there is none, or if the tokenizer's class adds rules of its own, as Code Llama's does.
    """
    for method in ("encode", "_encode_plus", "decode", "_decode"):
        if getattr(type(tokenizer), method, None) is not getattr(PreTrainedTokenizerFast, method):
            return None
    backend = tokenizer.backend_tokenizer
    backend.no_truncation()
    backend.no_padding()
    backend.encode_special_tokens = False
    return backend


def _decodes_token_by_token(backend: Any) -> bool:
    if backend is None or backend.decoder is None:
        return False
    decoder = json.loads(backend.decoder.__getstate__())
    steps = decoder.get("decoders", [decoder])
    if [step["type"] for step in steps] not in _TOKEN_BY_TOKEN_DECODERS:
        return False
    # `Strip` must take one character from the start of the text, and none from its end.
    return all((step["start"], step["stop"]) == (1, 0) for step in steps if step["type"] == "Strip")


def _load(source: ModelSource, architecture: Architecture) -> Any:
    # transformers chooses the tokenizer's class by a model's configuration, which its folder may lack.
    settings = {} if (source.folder / CONFIG).exists() else {"config": architecture.config}
    try:
        tokenizer = AutoTokenizer.from_pretrained(source.folder, trust_remote_code=False, **settings)
    except Exception as error:
        raise Misuse(
            f"{source.name}: its tokenizer cannot be loaded ({describe(error)}). "
            "Save it again, or name another with --modeleval-tokenizer."
        ) from None

    tokenizer.split_special_tokens = False
    tokenizer.sanitize_control_tokens = False
    backend = getattr(tokenizer, "backend_tokenizer", None)
    if hasattr(getattr(backend, "model", None), "dropout"):
        tokenizer.backend_tokenizer.model.dropout = None

    processor_template = source.folder / PROCESSOR_TEMPLATE
    if not tokenizer.chat_template and processor_template.exists():
        tokenizer.chat_template = read_settings(processor_template).get("chat_template")
    return tokenizer
