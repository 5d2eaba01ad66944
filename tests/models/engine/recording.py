"""Records the engine's replies, with the `ENGINE_VERSION` that gave them, for `test_version.py`.

    python -m tests.models.engine.recording

The command refuses to replace a recorded reply with a different one unless the version was raised. Cases may
be added or dropped under any version. To change a case, give it a new name.

The recording has to hold on any CPU and with any release of the libraries, so:
- The weights come from a hash of each tensor's name, and the tokenizer is spelt out. No library's random
  generator or trainer has a say.
- Log-probabilities are compared with a tolerance.
- No reply may hang on a near tie between two tokens. The command runs every case again with the weights
  nudged both ways, by far more than rounding differs between CPUs, and refuses a case whose reply moves.
"""

import hashlib
import json
import math
import string
import sys
import tempfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import transformers
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

from pytest_modeleval.errors import ModelError
from pytest_modeleval.models.engine.model import ENGINE_VERSION
from pytest_modeleval.tokens import ID, LOGPROB, unpack
from tests.models.engine.reference import chat, open_model, plain

RECORDING = Path(__file__).with_name("recording.json")

TOLERANCE = 5e-3
"""For a log-probability. The top ones are kept in float16, whose step is 0.004 between -4 and -8."""

NUDGE = 2e-5
"""The most that a weight is nudged, as a share of itself: some 300 times the rounding of a float32."""

SPECIAL_TOKENS = [
    "<s>",
    "<|end|>",
    "<unk>",
    "<|start|>",
    "<think>",
    "</think>",
    "<tool_call>",
    "</tool_call>",
]
WORDS = ["the", "capital", "of", "France", "is", "Paris", "two", "and", "four"]
CHAT_TEMPLATE = (
    "{{ bos_token }}{{ strftime_now('%d %b %Y') }}"
    "{% if tools %}<|start|>tools\n{{ tools | tojson }}<|end|>\n{% endif %}"
    "{% for message in messages %}<|start|>{{ message.role }}\n{{ message.content }}"
    "{% for call in message.tool_calls or [] %}"
    "<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}"
    "<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n"
    "{% if enable_thinking %}<think>\n{% endif %}{% endif %}"
)

_DECODER = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "max_position_embeddings": 512,
    "rms_norm_eps": 1e-6,
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e4},
}
FAMILIES = {
    "llama": _DECODER,
    "gemma2": {
        **_DECODER,
        "sliding_window": 8,
        "layer_types": ["sliding_attention", "full_attention"],
        "query_pre_attn_scalar": 8,
        "attn_logit_softcapping": 2.0,
        "final_logit_softcapping": 5.0,
    },
    # The fallback serves these two: a recurrent model, and an encoder with a decoder.
    "mamba": {"hidden_size": 32, "num_hidden_layers": 2, "state_size": 4},
    "t5": {
        "d_model": 32,
        "d_kv": 8,
        "d_ff": 64,
        "num_layers": 2,
        "num_heads": 4,
        "decoder_start_token_id": 0,
    },
}

EXAMPLES = "two and two is four\nthe capital of France is Paris\n" * 12
"""Long enough to be shared through the prefix tree, and to fill more than a page."""
QUESTION = "the capital of France is"
TOOLS = ({"type": "function", "function": {"name": "look_up", "parameters": {"type": "object"}}},)
SYSTEM = {"role": "system", "content": "Be brief."}
STARTED_ANSWER = {"role": "assistant", "content": "It is"}


def cases(family):
    """The requests, by name. What does not depend on the kind of model is asked of one family only."""
    requests = {
        "greedy": plain(QUESTION, max_new_tokens=24),
        "sampled": plain(QUESTION, 1, temperature=1.0, max_new_tokens=24),
        "chat": chat(QUESTION),
        "choices": plain(QUESTION, continuations=("Paris", "Paris and two", " four")),
        "top tokens": replace(plain(QUESTION, continuations=("Paris, é日",)), per_token=True, top=2),
        "document": replace(plain("", continuations=(EXAMPLES[:100],)), per_token=True, window=8),
    }
    for number in range(6):
        requests[f"few-shot {number}"] = plain(f"{EXAMPLES}{WORDS[number]} is", max_new_tokens=6)
    if family != "llama":
        return requests

    for seed in range(3):
        for setting, value in (("temperature", 0.5), ("top_k", 4), ("top_p", 0.6), ("min_p", 0.2)):
            requests[f"{setting}, seed {seed}"] = chat(QUESTION, seed, **{"temperature": 1.5, setting: value})
        # Long and nearly random, so that they meet end tokens, hidden tokens, tags and halves of characters.
        wild = {"temperature": 4.0, "max_new_tokens": 80}
        requests[f"long, seed {seed}"] = plain("é日", seed, **wild)
        requests[f"stop strings, seed {seed}"] = plain("é日", seed, stop=("an", " t", "\n"), **wild)
        requests[f"stop in reasoning, seed {seed}"] = chat("Hi", seed, stop=("a",), thinking=True, **wild)
    return requests | {
        "one token": plain(QUESTION, max_new_tokens=1),
        "until the end token": plain(QUESTION, 7, temperature=4.0, max_new_tokens=400),
        "empty prompt": plain(""),
        "prompt with a start token": plain(f"<s>{QUESTION}"),
        "prompt with spaces around it": plain(f"  {QUESTION} \n"),
        "system prompt": plain([SYSTEM, *chat(QUESTION).prompt]),
        "started answer": plain([*chat(QUESTION).prompt, STARTED_ANSWER]),
        "tools": replace(chat(QUESTION), tools=TOOLS),
        "own reasoning tags": chat(QUESTION, reasoning_tags=("[", "]")),
        "choices after a space": plain(f"{QUESTION} ", continuations=("Paris", "zq")),
        "choices in a chat": chat(QUESTION, continuations=("Paris", "four")),
        "choices as in lm-eval": replace(plain(f"{QUESTION} ", continuations=("Paris", "zq")), verbatim=True),
        "refused: too long": plain(QUESTION, max_new_tokens=512),
        "refused: empty choice": plain(QUESTION, continuations=("Paris", "")),
        "refused: thinking without a chat": plain(QUESTION, thinking=True),
        "refused: unknown variable": chat(QUESTION, extra={"effort": "low"}),
    }


def make_tokenizer():
    """A small SentencePiece-style tokenizer: ASCII, a few words, and the bytes of two more characters."""
    tokens = [*SPECIAL_TOKENS, "▁", "\n", *string.ascii_letters, *string.digits, *string.punctuation]
    tokens += [f"<0x{byte:02X}>" for byte in "é日".encode()]
    merges = []
    for word in WORDS:
        piece = "▁"
        for letter in word:
            if piece + letter not in tokens:
                merges.append((piece, letter))
                tokens.append(piece + letter)
            piece += letter
    vocabulary = {token: number for number, token in enumerate(tokens)}
    tokenizer = Tokenizer(models.BPE(vocabulary, merges, unk_token="<unk>", byte_fallback=True))
    tokenizer.add_special_tokens(SPECIAL_TOKENS)
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", left=1)]
    )
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<s>", eos_token="<|end|>", chat_template=CHAT_TEMPLATE
    )


def hashed_numbers(name, shape):
    """Multiples of 1/128 from -1 to 1, which depend on the name alone."""
    numbers = np.frombuffer(hashlib.shake_128(name.encode()).digest(math.prod(shape)), np.int8)
    return torch.tensor(numbers / 128, dtype=torch.float32).reshape(shape)


def save_model(folder, family, nudge=0.0):
    tokenizer = make_tokenizer()
    tokenizer.save_pretrained(folder)
    token_ids = {"vocab_size": len(tokenizer), "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 2}
    config = transformers.AutoConfig.for_model(
        family, tie_word_embeddings=False, **token_ids, **FAMILIES[family]
    )
    transformers.logging.disable_progress_bar()
    if config.is_encoder_decoder:
        transformers.AutoModelForSeq2SeqLM.from_config(config).save_pretrained(folder)
    else:
        transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)

    weights = {}
    for name, tensor in load_file(folder / "model.safetensors").items():
        weight = hashed_numbers(name, tensor.shape) / 2
        if "norm" in name:
            weight += 1
        weights[name] = weight * (1 + nudge * hashed_numbers(f"nudge {name}", tensor.shape))
    (folder / "model.safetensors").unlink()
    save_file(weights, folder / "model.safetensors", {"format": "pt"})


def describe_reply(reply):
    """What the cache would keep of a reply, as JSON values."""
    fields = (
        *("output", "finish_reason", "prompt_tokens", "output_tokens", "token_ends", "logprobs"),
        *("reasoning_tags", "template_tags", "call_format"),
    )
    described = {field: getattr(reply, field) for field in fields if getattr(reply, field) is not None}
    for text, scores in (reply.tokens or {}).items():
        unpacked = dict(scores)
        for table, kind in (("top_ids", ID), ("top_logprobs", LOGPROB)):
            if table in scores:
                unpacked[table] = unpack(scores[table], kind, len(scores["ends"])).tolist()
        described.setdefault("tokens", {})[text] = unpacked
    return described


def run_cases(folder, family, nudge=0.0):
    """Today's result of each case of a family, under names such as `llama: greedy`."""
    save_model(folder, family, nudge)
    requests = cases(family)
    with closing(open_model(folder, device="cpu")) as model:
        tokenizer = model.identity.tokenizer
        results = {f"{family}: tokenizer": {"probe": tokenizer.probe, "end_ids": list(tokenizer.end_ids)}}
        futures = model.submit(list(requests.values()))
        for (name, request), future in zip(requests.items(), futures, strict=True):
            try:
                result = describe_reply(future.result(timeout=120))
            except ModelError as error:
                result = {"refused": str(error).replace(model.identity.name, "MODEL")}
            results[f"{family}: {name}"] = result | {"prompt_digest": model.check([request]).tokens[:12]}
    return results


def agree(old, new):
    """Whether two JSON values are equal, with floats to within the tolerance."""
    if isinstance(old, float) and isinstance(new, float):
        return abs(old - new) <= TOLERANCE
    if isinstance(old, dict) and isinstance(new, dict):
        return old.keys() == new.keys() and all(agree(old[key], new[key]) for key in old)
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(map(agree, old, new))
    return old == new


def changed_cases(old, new):
    """The names of the cases that both have, with different results."""
    return [name for name in new if name in old and not agree(old[name], new[name])]


def read_recording(path=RECORDING):
    """The version, and the results that it gave."""
    recording = json.loads(path.read_text(encoding="utf-8"))
    return recording["engine_version"], recording["results"]


def write_recording(results, version, path=RECORDING):
    """Exits with a message, and writes nothing, if a result has changed and the version was not raised."""
    if path.exists():
        recorded_version, recorded = read_recording(path)
        changed = changed_cases(recorded, results)
        if version < recorded_version:
            sys.exit(f"ENGINE_VERSION went back from {recorded_version} to {version}. Never reuse a version.")
        if changed and version == recorded_version:
            sys.exit(f"These replies changed, so raise ENGINE_VERSION first: {'; '.join(changed)}")
        # Keep what still agrees as it is, so that one CPU's rounding does not rewrite another's.
        results = {
            name: recorded[name] if name in recorded and name not in changed else result
            for name, result in results.items()
        }
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(result)}" for name, result in results.items())
    path.write_text(f'{{"engine_version": {version}, "results": {{\n{lines}\n}}}}\n', encoding="utf-8")


def run_all_cases(nudge=0.0):
    results = {}
    for family in FAMILIES:
        with tempfile.TemporaryDirectory() as folder:
            results |= run_cases(Path(folder), family, nudge)
    return results


def main():
    results = run_all_cases()
    for nudge in (NUDGE, -NUDGE):
        if fragile := changed_cases(results, run_all_cases(nudge)):
            sys.exit(f"These hang on a near tie, so give them another prompt or seed: {'; '.join(fragile)}")
    write_recording(results, ENGINE_VERSION)
    print(f"Recorded {len(results)} cases under ENGINE_VERSION {ENGINE_VERSION}.")


if __name__ == "__main__":
    main()
