"""Time the engine and batched `generate` on a GPU, with a Llama of random weights in bfloat16.

    python benchmarks/gpu.py                                   # 1.4 billion parameters
    python benchmarks/gpu.py --width 4096 --layers 32          # 8 billion
    python benchmarks/gpu.py --device cpu --width 128 --layers 1 --items 2 --tokens 4   # only to see it run

Both write the same number of tokens. Random weights leave near ties, so their replies are not compared.
"""

import argparse
import random
import sys
import time
from concurrent.futures import Future

import torch
import transformers

from pytest_modeleval.models.checkpoint.encoded import Encoded
from pytest_modeleval.models.checkpoint.output import Output
from pytest_modeleval.models.engine.job import EngineJob
from pytest_modeleval.models.engine.shared_prefix import SharedPrefixEngine
from pytest_modeleval.records import Decoding, Request

VOCABULARY = 128_256
WORKLOADS = {"few-shot": (1000, 1), "chat": (24, 2)}
"""The tokens that all prompts share, and the length of a reply in multiples of --tokens."""


def timed(work, *args):
    """Both kinds of work end by reading their last tokens, so the device has finished by then."""
    started = time.perf_counter()
    work(*args)
    return time.perf_counter() - started


def generate(model, prompts, tokens, batch_size):
    prompts = sorted(prompts, key=len)
    for start in range(0, len(prompts), batch_size):
        rows = prompts[start : start + batch_size]
        ids = torch.tensor([[0] * (len(rows[-1]) - len(row)) + row for row in rows], device=model.device)
        model.generate(ids, attention_mask=ids.ne(0).long(), max_new_tokens=tokens, do_sample=False).tolist()


def serve(engine, prompts, tokens):
    request, futures = Request("", Decoding(max_new_tokens=tokens)), [Future() for _ in prompts]
    for prompt, future in zip(prompts, futures, strict=True):
        output = Output(lambda ids: "x" * len(ids), (), ())
        engine.add(EngineJob(request, Encoded(tuple(prompt)), future, output, (), lambda: None))
    while engine.busy:
        engine.step()
    assert all(future.result().output_tokens == tokens for future in futures)


def fastest_generate(model, prompts, tokens):
    """The seconds and the batch size."""
    found = []
    for size in (16, 64, 256):
        try:
            found.append((timed(generate, model, prompts, tokens, size), size))
        except torch.OutOfMemoryError:
            break
    return min(found) if found else sys.exit("The model is too large for this GPU. Lower --layers.")


@torch.inference_mode()
def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", default="cuda")
    for name, default in (("width", 2048), ("layers", 16), ("items", 256), ("tokens", 128)):
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()
    if args.device.startswith("cuda") and not torch.cuda.is_available():
        sys.exit(f"torch {torch.__version__} finds no GPU. Install a build of it for CUDA.")
    config = transformers.LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=args.width,
        intermediate_size=args.width * 7 // 2,
        num_hidden_layers=args.layers,
        num_attention_heads=args.width // 128,
        num_key_value_heads=max(1, args.width // 512),
        eos_token_id=None,
        pad_token_id=0,
    )
    with torch.device(args.device):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    chance, work = random.Random(0), {}
    for name, (shared, multiple) in WORKLOADS.items():
        prefix = chance.choices(range(1, VOCABULARY), k=shared)
        own = [chance.choices(range(1, VOCABULARY), k=chance.randint(30, 120)) for _ in range(args.items)]
        work[name] = [prefix + each for each in own], multiple * args.tokens

    generate(model, work["chat"][0], 2, 16)
    theirs = {name: fastest_generate(model, *work[name]) for name in work}
    torch.cuda.empty_cache()
    engine = SharedPrefixEngine(model)
    serve(engine, work["chat"][0], 2)
    attention = "fused" if engine.tuning.fused_kernel else "plain, as the fused kernel failed its trial"
    print(f"{model.num_parameters() / 1e9:.1f} billion parameters on {args.device}; attention: {attention}")
    for name, (seconds, size) in theirs.items():
        ours = timed(serve, engine, *work[name])
        print(
            f"{name:9} ours {ours:6.1f} s   generate {seconds:6.1f} s (batch {size})   {seconds / ours:.1f}x"
        )


if __name__ == "__main__":
    main()
