"""Turns requests into token ids, and token ids back into text."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from transformers import AutoTokenizer

from pytest_modeleval.errors import Misuse, ModelError, brief, describe
from pytest_modeleval.models.backend import Checked
from pytest_modeleval.models.checkpoint.architecture import Architecture
from pytest_modeleval.models.checkpoint.encoded import Encoded, common_length
from pytest_modeleval.models.checkpoint.files import PROCESSOR_TEMPLATE, read_settings
from pytest_modeleval.models.checkpoint.output import Output
from pytest_modeleval.models.checkpoint.source import ModelSource
from pytest_modeleval.models.checkpoint.template import ChatTemplate
from pytest_modeleval.models.checkpoint.texts import encode_documents, joined, per_token
from pytest_modeleval.reasoning import markups, opening
from pytest_modeleval.records import Decoding, Request, digest

_MEANINGFUL_TAG = re.compile(r"think|channel|tool|function|python_tag|\[ARGS\]", re.IGNORECASE)
_PROBE_TEXTS = ("Hello, world!", "  two spaces\n\n\ta tab, 12345.6 ", "Ünïcödé ﬁ 日本語 🙂")
_CONTEXT_FOR_DECODING = 4
_CONTEXT_FOR_TAGS = 48


class Prompter:
    """A checkpoint's tokenizer and chat template, with none of their saved settings in force."""

    def __init__(self, source: ModelSource, architecture: Architecture) -> None:
        self._architecture = architecture
        self._seq2seq = bool(architecture.config.is_encoder_decoder)
        own_config = {} if (source.folder / "config.json").exists() else {"config": architecture.config}
        try:
            tokenizer = AutoTokenizer.from_pretrained(source.folder, trust_remote_code=False, **own_config)
        except Exception as error:
            raise Misuse(
                f"{source.name}: its tokenizer cannot be loaded ({describe(error)}). "
                "Save it again, or name another with --modeleval-tokenizer."
            ) from None
        tokenizer.split_special_tokens = tokenizer.sanitize_control_tokens = False
        if hasattr(getattr(getattr(tokenizer, "backend_tokenizer", None), "model", None), "dropout"):
            tokenizer.backend_tokenizer.model.dropout = None
        self._tokenizer = tokenizer
        # Only what goes before the text: a tokenizer saved for training may also append an end token.
        marked, bare = self._ids("a", special=True), self._ids("a")
        self._opening: list[int] = marked[: marked.index(bare[0])] if bare else []
        special = {id: token.content for id, token in tokenizer.added_tokens_decoder.items() if token.special}
        droppable = {id: text for id, text in special.items() if not _MEANINGFUL_TAG.search(text)}
        # The special tokens to leave out of an output: all but those in a text that shows what is needed.
        self._hidden = lru_cache(lambda needed: {id for id, text in droppable.items() if text not in needed})
        self.end_ids: frozenset[int] = architecture.end_ids | {tokenizer.eos_token_id} - {None}
        if not tokenizer.chat_template and (file := source.folder / PROCESSOR_TEMPLATE).exists():
            tokenizer.chat_template = read_settings(file).get("chat_template")
        end_tokens = [self._decode([id]) for id in self.end_ids if 0 <= id < len(tokenizer)]
        self.template = ChatTemplate(tokenizer, source.name, list(filter(None, end_tokens)))

    def probe(self) -> str:
        """A digest that tells tokenizers apart by what they do, however their files were saved."""
        requests = [Request(text, Decoding()) for text in _PROBE_TEXTS]
        requests.append(Request([{"role": "user", "content": _PROBE_TEXTS[0]}], Decoding()))
        return digest([self._tokenizer.get_vocab(), self.check(requests).tokens])

    def check(self, requests: Sequence[Request]) -> Checked:
        digests, refused = [], {}
        for position, request in enumerate(requests):
            ids = None
            try:
                text, ids = self._prompt(request)
                self._complete(request, text, ids)
            except ModelError as error:
                refused[position] = str(error)
            digests.append(digest(ids))
        return Checked(digest(digests), refused)

    def encode(self, request: Request) -> Encoded:
        """A request's token ids. Raises `ModelError` if it cannot be served."""
        return self._complete(request, *self._prompt(request))

    def output(self, request: Request, encoded: Encoded) -> Output:
        """An empty reply, ready to take tokens."""
        decoding, template = request.decoding, self.template
        markup: dict[str, Any] = {
            "reasoning_tags": list(decoding.reasoning_tags) if decoding.reasoning_tags else None,
            "template_tags": template.reasoning.tags,
            "call_format": template.calls.format if request.tools else None,
        }
        meant = [*decoding.stop, *(decoding.reasoning_tags or ()), template.reasoning.shown]
        hidden = self._hidden("\n".join([*meant, template.calls.shown if request.tools else ""]))
        # Some tokenizers drop a first token's leading space, which in a completion is part of the text.
        continues = isinstance(request.prompt, str) and not self._seq2seq
        before = encoded.prompt[-_CONTEXT_FOR_DECODING:] if continues else ()
        end = "" if request.continuations else self._decode(list(encoded.prompt[-_CONTEXT_FOR_TAGS:]))
        tag = opening(end, decoding.reasoning_tags, template.reasoning.tags)
        return Output(self._decode, hidden, decoding.stop, before, opening=tag, markup=markup)

    def _decode(self, ids: list[int]) -> str:
        return str(self._tokenizer.decode(ids, skip_special_tokens=False, clean_up_tokenization_spaces=False))

    def _ids(self, text: str, *, special: bool = False) -> list[int]:
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise ModelError(
                f"the prompt has half a character ({text[error.start]!r}), which has no token. Remove it."
            ) from None
        ids = self._tokenizer.encode(text, add_special_tokens=special, truncation=False, verbose=False)
        return list(ids)

    def _prompt_ids(self, request: Request, text: str) -> list[int]:
        if not isinstance(request.prompt, str):
            return self._ids(text)
        if self._seq2seq:
            return self._ids(text, special=True)
        ids = self._ids(text)
        return ids if ids[: len(self._opening)] == self._opening else self._opening + ids

    def _prompt(self, request: Request) -> tuple[str, list[int]]:
        if not isinstance(request.prompt, str):
            text = self.template.prompt(request.prompt, request.tools, request.decoding)
            if not request.continuations:
                self.template.check_reasoning(request.decoding)
            elif not request.verbatim and request.prompt[-1]["role"] != "assistant":
                text = self._before_continuations(request, text)
        elif (
            request.tools
            or request.decoding.thinking
            or (request.decoding.extra and not request.continuations)
        ):
            raise ModelError(
                "tools, extra and thinking = true work through the chat template. Set chat = true."
            )
        else:
            text = request.prompt
        return text, self._prompt_ids(request, text)

    def _before_continuations(self, request: Request, text: str) -> str:
        """A reply that is read back brings its own reasoning, and the tag with which the prompt opened it."""
        tags = request.decoding.reasoning_tags, self.template.reasoning.tags
        openings = tuple(each.open for each in markups(*tags))
        if not all(each.startswith(openings) for each in request.continuations):
            return text + self.template.reasoning.answer_header
        return text.rpartition(tag.rstrip())[0] if (tag := opening(text, *tags)) else text

    def _complete(self, request: Request, prompt: str, ids: list[int]) -> Encoded:
        if request.continuations and request.prompt == "":
            return encode_documents(request, self._tokenizer, self._ids, self._architecture)
        ids, options = self._options(request, prompt, ids) if request.continuations else (ids, [])
        if not ids:
            raise ModelError("the prompt is empty, so the model has nothing to continue. Give it some text.")
        if (largest := max(max(part) for part in (ids, *options))) >= self._architecture.vocabulary:
            raise ModelError(
                f"the prompt has token {brief(self._decode([largest]))} (id {largest}), but the model knows "
                f"only {self._architecture.vocabulary} ids. Name its tokenizer with --modeleval-tokenizer."
            )
        more = max(map(len, options), default=request.decoding.max_new_tokens)
        context = self._architecture.context
        if context and (max(len(ids), more) if self._seq2seq else len(ids) + more) > context:
            scored = "its text to score" if request.per_token else "its longest choice"
            what = scored if options else "max_new_tokens"
            raise ModelError(
                f"the prompt's {len(ids)} tokens and {what} ({more}) do not fit the model's context of "
                f"{context} tokens. Shorten the prompt or {what}."
            )
        encoded = Encoded(tuple(ids), tuple(map(tuple, options)))
        return per_token(encoded, request, prompt, self._tokenizer, self._architecture)

    def _options(self, request: Request, prompt: str, ids: list[int]) -> tuple[list[int], list[list[int]]]:
        """The context that all continuations share, and the tokens that each adds to it.

        Each is tokenized with the prompt, as the model met such text in training. Where a token spans
        the join, the context ends before it for all alike, so that their sums stay comparable.
        """
        if self._seq2seq:
            options = [self._ids(text) for text in request.continuations]
        elif request.verbatim:
            ids = self._prompt_ids(request, prompt.rstrip())
            options = [self._prompt_ids(request, prompt + text)[len(ids) :] for text in request.continuations]
        else:
            wholes = [
                self._prompt_ids(request, joined(request, prompt, text)) for text in request.continuations
            ]
            shared = min(common_length(ids, whole) for whole in wholes)
            ids, options = ids[:shared], [whole[shared:] for whole in wholes]
        if not all(options) or not (request.verbatim or all(request.continuations)):
            raise ModelError("one of the choices is empty, so it has no likelihood. Give each some text.")
        return ids, options
