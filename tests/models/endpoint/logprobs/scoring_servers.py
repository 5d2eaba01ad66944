"""Servers that score token ids with a real model, in the forms of vLLM 0.36 and SGLang 1.0.

They follow those programs' source, down to what they refuse. Their numbers come from a plain transformers
model, one prompt at a time, and owe nothing to our engine.
"""

import base64
import io
import json

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.servers import FakeServer, Response


class RefusalError(Exception):
    pass


def require(condition, message):
    if not condition:
        raise RefusalError(message)


class Weights:
    """A checkpoint's model and tokenizer. With `bits`, each row of each layer is rounded to so many."""

    def __init__(self, folder, bits=None):
        self.tokenizer = AutoTokenizer.from_pretrained(folder)
        self.model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        for name, weight in self.model.named_parameters():
            if bits and name.endswith("proj.weight"):
                step = weight.data.abs().amax(dim=1, keepdim=True) / (2 ** (bits - 1) - 1)
                weight.data = (weight.data / step).round() * step

    def logits(self, ids):
        """Row n predicts token n + 1."""
        require(max(ids) < self.model.config.vocab_size, f"Token id {max(ids)} is out of vocabulary")
        with torch.inference_mode():
            return self.model(torch.tensor([ids])).logits[0]

    def logprobs(self, ids):
        return self.logits(ids).log_softmax(-1)

    def text(self, id_):
        return self.tokenizer.decode([id_])


def likeliest(row, count):
    values, ids = row.topk(count)
    return list(zip(ids.tolist(), values.tolist(), strict=True))


class ScoringServer(FakeServer):
    """`posts` has the path and the body of each request. With `only_v1`, it stands behind a gateway."""

    owner = "someone"

    def __init__(self, weights, context=4096, only_v1=False, cuts=False, chats=False):
        """If it `cuts`, a prompt that is too long loses its end, and the server does not tell its context.

        If it `chats`, it answers a chat prompt with that prompt. Otherwise it has no such route.
        """
        super().__init__()
        self.weights, self.context, self.only_v1, self.cuts = weights, context, only_v1, cuts
        self.chats, self.posts = chats, []

    def listing(self):
        return [{"id": "tiny", "owned_by": self.owner, "max_model_len": None if self.cuts else self.context}]

    def routes(self):
        return {"/v1/completions": self.completions}

    async def _respond(self, path, headers, content):
        if path == "/v1/models":
            return Response({"data": self.listing()})
        if path == "/v1/chat/completions" and self.chats:
            return await super()._respond(path, headers, content)
        if path not in self.routes() or (self.only_v1 and not path.startswith("/v1")):
            return Response({"detail": "Not Found"}, 404)
        body = json.loads(content)
        self.posts.append((path, body))
        try:
            answer = self.routes()[path](body)
        except RefusalError as refusal:
            return Response({"error": {"message": str(refusal)}}, 400)
        return answer if isinstance(answer, Response) else Response(answer)

    def weights_for(self, name):
        require(name == "tiny", f"The model `{name}` does not exist.")
        return self.weights

    def fitted(self, prompt):
        ids = self.weights.tokenizer.encode(prompt) if isinstance(prompt, str) else prompt
        if self.cuts:
            return ids[: self.context - 1]
        require(
            len(ids) + 1 <= self.context, f"This model's maximum context length is {self.context} tokens."
        )
        return ids

    def completions(self, body):
        prompt, weights = body["prompt"], self.weights_for(body["model"])
        is_one = isinstance(prompt, str) or isinstance(prompt[0], int)
        prompts = [self.fitted(one) for one in ([prompt] if is_one else prompt)]
        choices = [
            {"index": n, "text": "", **self.choice(weights, ids, body)} for n, ids in enumerate(prompts)
        ]
        usage = {"prompt_tokens": sum(map(len, prompts)), "completion_tokens": len(prompts)}
        # Nothing promises their order.
        return {"choices": choices[::-1], "usage": usage}

    def choice(self, weights, ids, body):
        if not body.get("echo"):
            return {}
        rows = weights.logprobs(ids)
        written = [*ids, int(rows[-1].argmax())]
        tops = [{weights.text(id_): value for id_, value in likeliest(row, 1)} for row in rows]
        logprobs = {
            "tokens": [*map(weights.text, written)],
            "token_logprobs": [None, *(float(row[id_]) for row, id_ in zip(rows, written[1:], strict=True))],
            "top_logprobs": [None, *tops],
        }
        return {"logprobs": logprobs}


class Vllm(ScoringServer):
    """`scale_out`, `max_logprobs` and `logits` are its flags --enable-scale-out, and so on."""

    owner = "vllm"

    def __init__(self, weights, scale_out=False, max_logprobs=20, logits=False, **settings):
        super().__init__(weights, **settings)
        self.scale_out, self.max_logprobs = scale_out, max_logprobs
        self.rows = weights.logits if logits else weights.logprobs

    def routes(self):
        return super().routes() | {"/inference/v1/generate": self.generate}

    def choice(self, weights, ids, body):
        if body.get("prompt_logprobs") is None:
            return super().choice(weights, ids, body)
        return {"prompt_logprobs": self.prompt_logprobs(ids, self.rows(ids), body["prompt_logprobs"])}

    def prompt_logprobs(self, ids, rows, count, start=0):
        require(count <= self.max_logprobs, f"{count} is greater than max allowed: {self.max_logprobs}")
        entries = [None] * (start + 1)
        for row, own in zip(rows[start:], ids[start + 1 :], strict=False):
            listed = [(own, float(row[own])), *likeliest(row, count)]
            entries.append(
                {id_: {"logprob": value, "decoded_token": self.weights.text(id_)} for id_, value in listed}
            )
        return entries

    def generate(self, body):
        if not self.scale_out:
            return Response({"error": {"message": "Scale-out endpoints are disabled."}}, 403)
        self.weights_for(body["model"])
        ids, settings = self.fitted(body["token_ids"]), body["sampling_params"]
        start, wanted = settings.get("prompt_logprob_start", 0), settings["prompt_logprob_token_ids"]
        require(len(wanted) == len(ids) - 1 - start, f"prompt_logprob_token_ids has {len(wanted)} rows")
        require(len(wanted[0]) <= self.max_logprobs, "greater than max allowed")
        rows, file = self.rows(ids), io.BytesIO()
        np.save(file, rows[start:-1].gather(1, torch.tensor(wanted)).numpy())
        return {
            "prompt_logprobs": self.prompt_logprobs(ids, rows, settings["prompt_logprobs"], start),
            "prompt_token_id_logprobs": base64.b64encode(file.getvalue()).decode(),
        }


class Sglang(ScoringServer):
    """An `adapter`'s weights are served as `tuned`. An `old` one ignores `token_ids_logprob_rows`."""

    owner = "sglang"

    def __init__(self, weights, adapter=None, old=False, **settings):
        super().__init__(weights, **settings)
        self.adapter, self.old = adapter, old

    def listing(self):
        adapters = [{"id": "tuned", "parent": "tiny", "owned_by": self.owner}] if self.adapter else []
        return super().listing() + adapters

    def routes(self):
        return super().routes() | {"/generate": self.generate}

    def weights_for(self, name):
        return self.with_adapter(name.partition(":")[2])

    def with_adapter(self, name):
        require(not name or (name == "tuned" and self.adapter), f"{name} has never been loaded")
        return self.adapter if name else self.weights

    def generate(self, body):
        if isinstance(body["input_ids"][0], int):
            return self.result(body, body["input_ids"], body["logprob_start_len"])
        require("token_ids_logprob_rows" not in body, "token_ids_logprob_rows scores one input_ids sequence")
        pairs = zip(body["input_ids"], body["logprob_start_len"], strict=True)
        return [self.result(body, ids, start) for ids, start in pairs]

    def result(self, body, ids, start):
        weights, ids = self.with_adapter(body.get("lora_path")), self.fitted(ids)
        start = min(start, len(ids) - 1)
        rows = weights.logprobs(ids)[start:-1]

        def entry(id_, logprob):
            return [logprob, id_, weights.text(id_) if body.get("return_text_in_logprobs") else None]

        own = [entry(id_, float(row[id_])) for row, id_ in zip(rows, ids[start + 1 :], strict=True)]
        meta = {"prompt_tokens": len(ids), "input_token_logprobs": [entry(ids[start], None), *own]}
        if count := body.get("top_logprobs_num"):
            tops = [[entry(*pair) for pair in likeliest(row, count)] for row in rows]
            meta["input_top_logprobs"] = [None, *tops]
        if (wanted := body.get("token_ids_logprob_rows")) and not self.old:
            require(body["sampling_params"]["max_new_tokens"] == 0, "it requires max_new_tokens=0")
            require(len(wanted) == len(ids) - start - 1, "token_ids_logprob_rows has the wrong length")
            pairs = zip(rows, wanted, strict=True)
            table = [[entry(id_, float(row[id_])) for id_ in at] for row, at in pairs]
            meta["input_token_ids_logprobs"] = [None, *table]
        return {"text": "", "meta_info": meta}
