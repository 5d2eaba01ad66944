"""Ways to ask a checkpoint: through our engine, and the slow, plain way of transformers for comparison."""

import json
import os
from contextlib import closing

import torch
import transformers

from pytest_modeleval.models.backend import ModelOptions
from pytest_modeleval.models.engine.model import LocalModel
from pytest_modeleval.records import Decoding, Request, digest

_DEVICE = os.environ.get("MODELEVAL_TEST_DEVICE")
_PLACE = {"device": _DEVICE, "dtype": "float32"} if _DEVICE else {"device": "cpu"}


def forgetful(key, compute):
    """A memo that keeps nothing, but demands JSON keys and values as the real one does."""
    json.dumps(key)
    return json.loads(json.dumps(compute()))


class Remembering(dict):
    """A memo that keeps its values."""

    def __call__(self, key, compute):
        if digest(key) not in self:
            self[digest(key)] = forgetful(key, compute)
        return self[digest(key)]


def open_model(name, memo=forgetful, **options):
    return LocalModel(ModelOptions(str(name), **_PLACE | options), memo)


def ask(name, requests, **options):
    """The engine's replies."""
    return ask_and_see_how(name, requests, **options)[0]


def ask_and_see_how(name, requests, **options):
    """The engine's replies, and how its decode steps ran."""
    with closing(open_model(name, **options)) as model:
        return [future.result(timeout=120) for future in model.submit(requests)], model.decode_steps


def plain(text, seed=0, continuations=(), **decoding):
    """A request to complete a text as it stands."""
    return Request(text, Decoding(**{"max_new_tokens": 12} | decoding), seed, continuations=continuations)


def chat(text, seed=0, continuations=(), **decoding):
    return plain([{"role": "user", "content": text}], seed, continuations, **decoding)


class Reference:
    """transformers alone, on one prompt at a time."""

    def __init__(self, folder, model=None):
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        self.seq2seq = model is None and transformers.AutoConfig.from_pretrained(folder).is_encoder_decoder
        kind = transformers.AutoModelForSeq2SeqLM if self.seq2seq else transformers.AutoModelForCausalLM
        self.model = (model or kind.from_pretrained(folder, dtype=torch.float32, use_kernels=False)).eval()

    def ids(self, prompt):
        if isinstance(prompt, str):
            return self.tokenizer(prompt).input_ids
        return self.tokenizer.apply_chat_template(prompt, add_generation_prompt=True).input_ids

    def tokens(self, request):
        ids = torch.tensor([self.ids(request.prompt)])
        written = self.model.generate(
            input_ids=ids,
            attention_mask=torch.ones_like(ids),
            do_sample=False,
            max_new_tokens=request.decoding.max_new_tokens,
        )
        return written[0, 1 if self.seq2seq else ids.shape[1] :].tolist()

    def reply(self, request):
        """The text and the number of tokens."""
        tokens = self.tokens(request)
        hidden = {*self.tokenizer.all_special_ids, self.tokenizer.get_vocab().get("<|start|>")}
        return self.tokenizer.decode([token for token in tokens if token not in hidden]), len(tokens)

    @torch.inference_mode()
    def logprob(self, context, option):
        """Of the token ids `option` after the token ids `context`."""
        if self.seq2seq:
            loss = self.model(input_ids=torch.tensor([context]), labels=torch.tensor([option])).loss
        else:
            labels = torch.tensor([[-100] * len(context) + option])
            loss = self.model(input_ids=torch.tensor([context + option]), labels=labels).loss
        return -loss.item() * len(option)


def written(replies):
    """Replies in the form of `Reference.reply`."""
    return [(reply.output, reply.output_tokens) for reply in replies]
