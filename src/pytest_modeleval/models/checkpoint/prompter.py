"""Turns a request into token ids, or says why the model cannot serve it.

There are three kinds of request:
- One for text. Its messages are rendered with the chat template, or its plain prompt is taken as it stands.
- A log-probability request with a prompt. Its continuations are tokenized together with that prompt.
- A log-probability request with an empty prompt. Its continuations are documents, of any length.

Nothing is ever truncated: a request that does not fit the model's context is refused.

Tokenizing is most of the work, since each choice is tokenized with its whole prompt, examples and all. So the
texts of many requests go to the tokenizer together, and what `check` has encoded is kept for the run.
"""

import pickle
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any, NamedTuple

from pytest_modeleval.errors import ModelError, brief
from pytest_modeleval.models.backend import Checked
from pytest_modeleval.models.checkpoint.architecture import Architecture
from pytest_modeleval.models.checkpoint.encoded import Encoded, common_length, request_digest
from pytest_modeleval.models.checkpoint.output import Output
from pytest_modeleval.models.checkpoint.source import ModelSource
from pytest_modeleval.models.checkpoint.template import ChatTemplate
from pytest_modeleval.models.checkpoint.tokenizer import CheckpointTokenizer, TokenizedTexts
from pytest_modeleval.reasoning import markups, opening
from pytest_modeleval.records import Decoding, Message, Request, digest
from pytest_modeleval.tokens import ID, unpack

_DEFAULT_WINDOW = 2048
"""The most tokens of a document that are read at once, unless the request says otherwise."""

_PROBE_TEXTS = ("Hello, world!", "  two spaces\n\n\ta tab, 12345.6 ", "Ünïcödé ﬁ 日本語 🙂")

_TOKENS_BEFORE_OUTPUT = 4
"""So many of a plain prompt's last tokens are decoded together with the first token of the reply."""

_TOKENS_SEARCHED_FOR_TAG = 48
"""So many of a prompt's last tokens are searched for a tag that opens reasoning."""

_CHARACTERS_AT_ONCE = 2**20
"""Texts are tokenized together up to this length in all, which keeps many cores busy in little memory."""

_MOST_KEPT_BYTES = 2**28
"""A kept token takes 3 to 5 bytes. Requests beyond this limit are encoded again for the run."""


class _Attempt(NamedTuple):
    """What came of encoding a request."""

    prompt_digest: str
    """Of the whole prompt's tokens, if it has any, even where its request was then refused."""
    result: Encoded | ModelError


class Prompter:
    """Stands between requests and a model: `encode` gives its input, and `output` takes what it writes."""

    def __init__(self, source: ModelSource, architecture: Architecture) -> None:
        """`source` is where the tokenizer is."""
        self.architecture = architecture
        self.tokenizer = CheckpointTokenizer(source, architecture)
        self.template = ChatTemplate(self.tokenizer.pretrained, source.name, self.tokenizer.end_tokens())
        self.end_ids = self.tokenizer.end_ids | self.template.end_ids
        self._kept: dict[str, bytes] = {}
        """By `request_digest`, the attempts that `check` has made. Pickles take a tenth of the room."""
        self._kept_bytes = 0

    def encode(self, request: Request) -> Encoded:
        """A request's token ids. Raises `ModelError` if it cannot be served."""
        [result] = self.encode_all([request])
        if isinstance(result, ModelError):
            raise result
        return result

    def encode_all(self, requests: Sequence[Request]) -> list[Encoded | ModelError]:
        """Each request's token ids, or why it cannot be served."""
        return [attempt.result for attempt in self._attempts(requests, keep=False)]

    def check(self, requests: Sequence[Request]) -> Checked:
        """Encode every request, and return a digest of the prompts' tokens and the reason of each refusal."""
        digests = []
        refused = {}
        for position, (prompt_digest, result) in enumerate(self._attempts(requests, keep=True)):
            digests.append(prompt_digest)
            if isinstance(result, ModelError):
                refused[position] = str(result)
        return Checked(digest(digests), refused)

    def probe(self) -> str:
        """A digest that tells tokenizers apart by what they do, however their files were saved."""
        requests = [Request(text, Decoding()) for text in _PROBE_TEXTS]
        requests.append(Request([{"role": "user", "content": _PROBE_TEXTS[0]}], Decoding()))
        return digest([self.tokenizer.pretrained.get_vocab(), self.check(requests).tokens])

    def output(self, request: Request, encoded: Encoded) -> Output:
        """The empty text of a reply to this request, ready to take tokens."""
        decoding, reasoning = request.decoding, self.template.reasoning
        markup: dict[str, Any] = {
            "reasoning_tags": list(decoding.reasoning_tags) if decoding.reasoning_tags else None,
            "template_tags": reasoning.tags,
            "call_format": self.template.calls.format if request.tools else None,
        }

        # A special token stays in the output if it is part of a stop string, or of the model's markup.
        call_example = self.template.calls.example if request.tools else ""
        needed = [*decoding.stop, *(decoding.reasoning_tags or ()), reasoning.example, call_example]
        hidden = self.tokenizer.hidden_ids("\n".join(needed))

        # Some tokenizers drop a first token's leading space, which in a completion is part of the text.
        before: Sequence[int] = ()
        if isinstance(request.prompt, str) and not self.architecture.is_encoder_decoder:
            before = encoded.prompt[-_TOKENS_BEFORE_OUTPUT:]

        prompt_end = ""
        if not request.continuations:
            prompt_end = self.tokenizer.decode(encoded.prompt[-_TOKENS_SEARCHED_FOR_TAG:])
        opening_tag = opening(prompt_end, decoding.reasoning_tags, reasoning.tags)
        return Output(
            self.tokenizer.decode_few,
            hidden,
            decoding.stop,
            before,
            plain_text=self.tokenizer.plain_text,
            opening=opening_tag,
            markup=markup,
            in_tool_loop=bool(request.tools),
        )

    # Many requests at once

    def _attempts(self, requests: Sequence[Request], *, keep: bool) -> Iterator[_Attempt]:
        """The attempt for each request, which is made unless it was kept."""
        keys = [request_digest(request) for request in requests]
        kept = [self._kept.get(key) for key in keys]
        made = self._make_attempts([request for request, old in zip(requests, kept, strict=True) if not old])
        for key, old in zip(keys, kept, strict=True):
            if old:
                yield pickle.loads(old)
                continue
            attempt = next(made)
            if keep and self._kept_bytes < _MOST_KEPT_BYTES:
                self._kept[key] = pickle.dumps(attempt)
                self._kept_bytes += len(self._kept[key])
            yield attempt

    def _make_attempts(self, requests: Sequence[Request]) -> Iterator[_Attempt]:
        rendered: list[tuple[Request, str | ModelError]] = []
        texts: list[str] = []
        characters = 0
        for count, request in enumerate(requests, 1):
            try:
                prompt = self._prompt_text(request)
            except ModelError as error:
                rendered.append((request, _without_frames(error)))
            else:
                rendered.append((request, prompt))
                for text in self._texts_with_prompt(request, prompt):
                    texts.append(text)
                    characters += len(text)
            if characters >= _CHARACTERS_AT_ONCE or count == len(requests):
                tokenized = TokenizedTexts(self.tokenizer, texts)
                yield from (self._attempt(*pair, tokenized) for pair in rendered)
                rendered, texts, characters = [], [], 0

    def _texts_with_prompt(self, request: Request, prompt: str) -> list[str]:
        """What to tokenize ahead of time. Any other text is tokenized by itself, when it is needed."""
        if self.architecture.is_encoder_decoder:
            return []
        texts = [prompt, *(_join(request, prompt, text) for text in request.continuations)]
        if request.continuations and request.verbatim:
            texts.append(prompt.rstrip())
        return texts

    def _attempt(self, request: Request, prompt: str | ModelError, tokenized: TokenizedTexts) -> _Attempt:
        if isinstance(prompt, ModelError):
            return _Attempt(digest(None), prompt)
        prompt_ids = None
        try:
            prompt_ids = self._prompt_ids(request, prompt, tokenized)
            encoded = self._encode(request, prompt, prompt_ids, tokenized)
        except ModelError as error:
            return _Attempt(digest(prompt_ids), _without_frames(error))
        return _Attempt(digest(prompt_ids), encoded)

    # The prompt

    def _prompt_text(self, request: Request) -> str:
        if not isinstance(request.prompt, str):
            return self._render_chat(request, request.prompt)
        sends_extra = request.decoding.extra and not request.continuations
        if request.tools or request.decoding.thinking or sends_extra:
            raise ModelError(
                "tools, extra and thinking = true work through the chat template. Set chat = true."
            )
        return request.prompt

    def _render_chat(self, request: Request, messages: list[Message]) -> str:
        prompt = self.template.prompt(messages, request.tools, request.decoding)
        if not request.continuations:
            self.template.check_reasoning(request.decoding)
            return prompt
        if request.verbatim or messages[-1]["role"] == "assistant":
            return prompt

        # The continuations are the assistant's next message, so the prompt must end where they begin.
        tags = request.decoding.reasoning_tags, self.template.reasoning.tags
        opening_tags = tuple(markup.open for markup in markups(*tags))
        if not all(text.startswith(opening_tags) for text in request.continuations):
            return prompt + self.template.reasoning.answer_header
        # They open their own reasoning, as a model's replies do, so the prompt must not open it too.
        if opening_tag := opening(prompt, *tags):
            return prompt.rpartition(opening_tag.rstrip())[0]
        return prompt

    def _prompt_ids(self, request: Request, text: str, tokenized: TokenizedTexts) -> list[int]:
        """Tokenize a text that begins with the request's prompt, so that it has its start token just once."""
        if not isinstance(request.prompt, str):
            # The chat template has written whatever start token the model needs.
            return tokenized.encode(text)
        if self.architecture.is_encoder_decoder:
            return tokenized.encode(text, add_special_tokens=True)
        ids, start_ids = tokenized.encode(text), self.tokenizer.start_ids
        if ids[: len(start_ids)] == start_ids:
            return ids
        return start_ids + ids

    # The whole request

    def _encode(
        self, request: Request, prompt: str, prompt_ids: list[int], tokenized: TokenizedTexts
    ) -> Encoded:
        if request.continuations and request.prompt == "":
            encoded = self._encode_documents(request, tokenized)
        else:
            continuations: list[list[int]] = []
            if request.continuations:
                prompt_ids, continuations = self._encode_continuations(request, prompt, prompt_ids, tokenized)
            encoded = Encoded(tuple(prompt_ids), tuple(map(tuple, continuations)))
            self._require_fit(request, encoded)
        if request.per_token or request.top or request.at_ids:
            return self._with_token_details(encoded, request, prompt, tokenized)
        return encoded

    def _require_fit(self, request: Request, encoded: Encoded) -> None:
        """Raises `ModelError` unless the model knows every token, and has room for them all."""
        if not encoded.prompt:
            raise ModelError("the prompt is empty, so the model has nothing to continue. Give it some text.")
        vocabulary, context = self.architecture.vocabulary, self.architecture.context
        largest_id = max(max(ids) for ids in (encoded.prompt, *encoded.continuations))
        if largest_id >= vocabulary:
            token = brief(self.tokenizer.decode([largest_id]))
            raise ModelError(
                f"the prompt has token {token} (id {largest_id}), but the model knows "
                f"only {vocabulary} ids. Name its tokenizer with --modeleval-tokenizer."
            )

        prompt_length = len(encoded.prompt)
        if encoded.continuations:
            reply_length = max(map(len, encoded.continuations))
            reply_name = "its text to score" if request.per_token else "its longest choice"
        else:
            reply_length, reply_name = request.decoding.max_new_tokens, "max_new_tokens"
        if self.architecture.is_encoder_decoder:
            # The encoder and the decoder each have the whole context.
            needed = max(prompt_length, reply_length)
        else:
            needed = prompt_length + reply_length
        if context and needed > context:
            raise ModelError(
                f"the prompt's {prompt_length} tokens and {reply_name} ({reply_length}) do not fit the "
                f"model's context of {context} tokens. Shorten the prompt or {reply_name}."
            )

    # Log-probability requests

    def _encode_continuations(
        self, request: Request, prompt: str, prompt_ids: list[int], tokenized: TokenizedTexts
    ) -> tuple[list[int], list[list[int]]]:
        """The tokens that all continuations follow, and the tokens of each.

        Each is tokenized with the prompt, as the model met such text in training. A token may then span the
        join, as ` Paris` does in `Answer: ` + `Paris`. The prompt ends before such a token for all
        continuations alike, so that their sums stay comparable.
        """
        if self.architecture.is_encoder_decoder:
            continuations = [self.tokenizer.encode(text) for text in request.continuations]
        else:
            wholes = [
                self._prompt_ids(request, _join(request, prompt, text), tokenized)
                for text in request.continuations
            ]
            if request.verbatim:
                # lm-eval's rule: the prompt's trailing whitespace is scored with each continuation.
                prompt_ids = self._prompt_ids(request, prompt.rstrip(), tokenized)
            else:
                prompt_ids = prompt_ids[: min(common_length(prompt_ids, whole) for whole in wholes)]
            continuations = [whole[len(prompt_ids) :] for whole in wholes]

        has_empty_text = not request.verbatim and not all(request.continuations)
        if has_empty_text or not all(continuations):
            raise ModelError("one of the choices is empty, so it has no likelihood. Give each some text.")
        return prompt_ids, continuations

    def _encode_documents(self, request: Request, tokenized: TokenizedTexts) -> Encoded:
        """As in lm-eval, a document follows one token: the start token or, failing that, the end token."""
        pretrained, vocabulary = self.tokenizer.pretrained, self.architecture.vocabulary
        first_id = pretrained.eos_token_id if pretrained.bos_token_id is None else pretrained.bos_token_id
        if first_id is None or self.architecture.is_encoder_decoder:
            raise ModelError("this model cannot score a text that follows nothing. Give the text a prompt.")

        # lm-eval also scores whatever the tokenizer puts around a document, such as a second start token.
        as_in_lm_eval = bool(request.verbatim and request.window)
        first_token = pretrained.decode([first_id])
        documents = []
        for text in request.continuations:
            add_special_tokens = as_in_lm_eval and not text.startswith(first_token)
            documents.append(tuple(tokenized.encode(text, add_special_tokens=add_special_tokens)))

        if not all(documents):
            raise ModelError("the text is empty, so it has no likelihood. Fill it in, or remove the row.")
        largest_id = max(first_id, *map(max, documents))
        if largest_id >= vocabulary:
            raise ModelError(
                f"the text has token id {largest_id}, but the model knows only {vocabulary} ids. "
                "Name its tokenizer with --modeleval-tokenizer."
            )
        window = request.window or _DEFAULT_WINDOW
        if self.architecture.context:
            window = min(window, self.architecture.context)
        return Encoded((first_id,), tuple(documents), window=window)

    def _with_token_details(
        self, encoded: Encoded, request: Request, prompt: str, tokenized: TokenizedTexts
    ) -> Encoded:
        """Add what is needed to score each continuation token by token, for `Reply.tokens`."""
        top = min(request.top, self.architecture.vocabulary)
        token_ends = []
        at_ids = []
        for text, ids, packed_ids in zip_longest(
            request.continuations, encoded.continuations, request.at_ids
        ):
            whole = text if self.architecture.is_encoder_decoder else _join(request, prompt, text)
            token_ends.append(self._token_ends(whole, text, len(ids), tokenized))
            at_ids.append(self._unpack_at_ids(packed_ids, len(ids), top) if packed_ids else None)
        return replace(encoded, token_ends=tuple(token_ends), top=top, at_ids=tuple(at_ids))

    def _token_ends(self, whole: str, text: str, count: int, tokenized: TokenizedTexts) -> tuple[int, ...]:
        """Where in `text` each of the last `count` tokens of `whole` ends. `whole` ends with `text`."""
        # The zeros stand for special tokens that were put before a document, and have no text.
        ends_in_whole = ([0] * count + tokenized.token_ends(whole))[-count:]
        text_start = len(whole) - len(text)
        ends = []
        furthest = 0
        for end in ends_in_whole[:-1]:
            furthest = max(furthest, end - text_start)
            ends.append(min(furthest, len(text)))
        return (*ends, len(text))

    def _unpack_at_ids(self, packed_ids: str, positions: int, top: int) -> Any:
        """Another model's likeliest tokens at each position of a text, as a table [position, n]."""
        try:
            table = unpack(packed_ids, ID, positions)
        except (ValueError, zlib.error):
            pass
        else:
            if table.size and top in (0, table.shape[1]) and table.max() < self.architecture.vocabulary:
                return table
        raise ModelError(
            "the baseline's likeliest tokens do not fit this model's tokens of the text. "
            "Compare models that have the same tokenizer."
        )


def _without_frames(error: ModelError) -> ModelError:
    """An error's traceback would keep the tokens of all the requests beside it alive."""
    return ModelError(str(error))


def _join(request: Request, prompt: str, continuation: str) -> str:
    """A rendered prompt with one of its continuations. A plain prompt gets a space if the join has none."""
    is_chat = not isinstance(request.prompt, str)
    if is_chat or request.verbatim or not prompt or prompt[-1].isspace() or continuation[:1].isspace():
        return prompt + continuation
    return f"{prompt} {continuation}"
