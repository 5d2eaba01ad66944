"""The tokenizer of a model that a server runs, as `--modeleval-tokenizer` names it.

It is a checkpoint's own `Prompter`, so there is one way to encode a request. The model itself may be of a
kind that transformers does not know, and its folder may have no configuration. So the limits of its context
and its vocabulary are left to the server.
"""

import re
import sys
from collections.abc import Iterable
from functools import cached_property
from importlib.metadata import PackageNotFoundError, version
from itertools import islice
from typing import TYPE_CHECKING

from pytest_modeleval.errors import Misuse
from pytest_modeleval.models.backend import Memo
from pytest_modeleval.models.checkpoint.identity import hash_files
from pytest_modeleval.models.checkpoint.reader import gc_paused_to_import
from pytest_modeleval.models.checkpoint.stamps import stamp_of
from pytest_modeleval.records import digest

if TYPE_CHECKING:
    from pytest_modeleval.models.checkpoint.prompter import Prompter
    from pytest_modeleval.models.checkpoint.source import ModelSource

BY_IDS_VERSION = 1
"""Caches are keyed on this. Raise it with any change that can alter what is scored by token ids."""


class ServedTokenizer:
    """Nothing is read until it is needed, since a run that only generates has no use for it."""

    def __init__(self, name: str, memo: Memo) -> None:
        self.name = name
        self._memo = memo

    @cached_property
    def key(self) -> str:
        """Stands for its files, and for the code that encodes with them."""
        versions = self._versions()
        from pytest_modeleval.models.checkpoint.files import tokenizer_files

        files = tokenizer_files(self._source)
        stamps = {name: stamp_of(path) for name, path in files.items()}
        return digest([hash_files(files, stamps, self._memo), versions])

    @cached_property
    def prompter(self) -> "Prompter":
        source = self._source
        with gc_paused_to_import("pytest_modeleval.models.checkpoint.prompter"):
            from pytest_modeleval.models.checkpoint.architecture import served_architecture
            from pytest_modeleval.models.checkpoint.prompter import Prompter

        return Prompter(source, served_architecture())

    @cached_property
    def trained_context(self) -> int:
        """The context of the model that the tokenizer was saved with. Boundless if it is not stated."""
        from pytest_modeleval.models.checkpoint.architecture import stated_context

        return stated_context(self._source) or sys.maxsize

    def spell(self, id_: int) -> str:
        return self.prompter.tokenizer.decode([id_])

    def is_whole(self, id_: int) -> bool:
        """Whether the token is made of whole characters, and is not some of the bytes of one."""
        return "\ufffd" not in self.spell(id_)

    def lowest_letters(self, count: int) -> list[int]:
        """The first tokens that are one letter each. Any model has ids as low as these."""
        ids = range(len(self.prompter.tokenizer.pretrained))
        return list(islice((id_ for id_ in ids if re.fullmatch("[A-Za-z]", self.spell(id_))), count))

    def telling_tokens(self, count: int) -> list[int]:
        """Tokens by which to tell this tokenizer from others: its markup, and `count` from all over the rest.

        Other added tokens are left out, as a conversion may drop those that the model never uses.
        """
        pretrained = self.prompter.tokenizer.pretrained
        template = self.prompter.template.source or ""
        markup = {pretrained.bos_token_id, pretrained.eos_token_id} - {None}
        added = pretrained.added_tokens_decoder
        markup |= {id_ for id_, token in added.items() if token.content in template}
        ordinary = [id_ for id_ in range(pretrained.vocab_size) if id_ not in added]
        spread = ordinary[:: -max(1, len(ordinary) // count)]
        return [id_ for id_ in (*spread, *sorted(markup)) if self._is_plain(id_)]

    def without_special(self, ids: Iterable[int]) -> list[int]:
        added = self.prompter.tokenizer.pretrained.added_tokens_decoder
        return [id_ for id_ in ids if not (id_ in added and added[id_].special)]

    def _is_plain(self, id_: int) -> bool:
        text = self.spell(id_).strip()
        return bool(text) and text.isprintable() and self.is_whole(id_)

    @cached_property
    def _source(self) -> "ModelSource":
        self._versions()
        from pytest_modeleval.models.checkpoint.files import locate_tokenizer

        return locate_tokenizer(self.name)

    def _versions(self) -> list[object]:
        """Raises `Misuse` if a library is not installed."""
        try:
            return [BY_IDS_VERSION, version("transformers"), version("tokenizers")]
        except PackageNotFoundError as error:
            raise Misuse(
                f"--modeleval-tokenizer {self.name}: sending token ids needs {error.name}. "
                "Install transformers, or pytest-modeleval with its extra [hf]."
            ) from None
