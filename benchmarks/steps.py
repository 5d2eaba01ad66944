"""What Python does for a checkpoint outside the forward pass, in CPU seconds.

    python -m benchmarks.steps [CASE...]

A fast GPU waits whenever this is slow. The worker, the scheduler, the preparation of each step, the jobs and
SmolLM2's tokenizer are the real ones, set up as for a GPU with 1,024 rows. The model's layers are skipped,
and each reply is given the tokens of a real text in place of those that the model picked.

The cases that write must reach 100,000 tokens a second. `choices` times the check of 1,319 prompts with 5
examples and 4 options, and their way into the engine and back.
"""

import random
import sys
import time
from array import array
from dataclasses import dataclass, replace
from functools import partial
from unittest.mock import patch

import torch
from transformers import LlamaConfig, LlamaForCausalLM
from transformers.modeling_outputs import BaseModelOutputWithPast

from benchmarks.engine import MODEL, PUBLIC_DATA, read_jsonl
from pytest_modeleval.models.backend import ModelOptions
from pytest_modeleval.models.checkpoint.architecture import read_architecture
from pytest_modeleval.models.checkpoint.files import find_checkpoint
from pytest_modeleval.models.checkpoint.prompter import Prompter
from pytest_modeleval.models.engine import graphs, model
from pytest_modeleval.models.engine.capture import Recording
from pytest_modeleval.models.engine.hardware import TUNINGS
from pytest_modeleval.models.engine.job import EngineJob
from pytest_modeleval.models.engine.shared_prefix import SharedPrefixEngine
from pytest_modeleval.records import Decoding, Request

ROWS = 1024
TARGET = 100_000
STOP = ("Question:", "</s>", "<|im_end|>")
"""Those of lm-eval's GSM8K."""

NOT_ASCII = [
    "她每天卖出{}个鸡蛋，所以一周的收入是{}元。",
    "りんごが{}個あり、さらに{}個買いました。",
    "Сначала найдём разность чисел {} и {}. ",
    "Η απάντηση είναι {}, όχι {}. ",
    "Größe {} × Höhe {} ✅🙂\n",
]


@dataclass(frozen=True)
class Case:
    tokens: int = 256
    """Of a reply, on average. Their lengths vary, so that rows start and end in most steps."""
    items: int = 1319
    stop: tuple[str, ...] = ()
    examples: int = 0
    """Without any, the prompt is a chat."""
    reasons: bool = False
    is_ascii: bool = True


CASES = {
    "chat": Case(),
    "stop": Case(stop=STOP),
    "few-shot": Case(stop=STOP, examples=5),
    "reasoning": Case(stop=("\n\n", *STOP), reasons=True),
    "not-ascii": Case(stop=STOP, is_ascii=False),
    "long": Case(tokens=2048, items=ROWS, stop=("\n\n", *STOP), reasons=True),
}


class ScriptedJob(EngineJob):
    """Writes the tokens in `scripts[seed]`, whatever the model picks."""

    __slots__ = ("_script",)
    scripts = ()

    def __post_init__(self):
        super().__post_init__()
        self._script = iter(self.scripts[self.request.seed] if self.scripts else ())

    def add_token(self, _):
        EngineJob.add_token(self, next(self._script, 0))


class IdleRecorder:
    """Decode steps are prepared as for a CUDA graph, whose replay then does nothing."""

    def record(self, work):
        return Recording(lambda: None, work())


def load_prompter():
    checkpoint = find_checkpoint(ModelOptions(MODEL))
    return Prompter(checkpoint.tokenizer, read_architecture(checkpoint))


def engine_without_layers(vocabulary):
    """`vocabulary` is kept small, since the output layer is part of the forward pass too."""
    sizes = {"hidden_size": 4, "intermediate_size": 4, "num_attention_heads": 1, "num_hidden_layers": 1}
    llama = LlamaForCausalLM(LlamaConfig(vocab_size=vocabulary, **sizes)).eval()
    TUNINGS["cpu"] = replace(TUNINGS["cuda"], rows=ROWS, fused_kernel=None, recorder=IdleRecorder)
    with torch.inference_mode(), patch.object(graphs.RecordedSteps, "try_out"):
        engine = SharedPrefixEngine(llama)
    llama.model.forward = lambda input_ids, **_: BaseModelOutputWithPast(torch.zeros(*input_ids.shape, 4))
    return engine


def prompts(count, examples):
    rows = read_jsonl(PUBLIC_DATA / "gsm8k/train-1000.jsonl")[:examples]
    shown = "".join(f"Question: {row['question']}\nAnswer: {row['answer']}\n\n" for row in rows)
    questions = [row["question"] for row in read_jsonl(PUBLIC_DATA / "gsm8k/test.jsonl")[:count]]
    if examples:
        return [f"{shown}Question: {question}\nAnswer:" for question in questions]
    return [[{"role": "user", "content": question}] for question in questions]


def scripts(case, prompter):
    """The tokens of each reply: stretches of a real model's solutions, or sentences in five languages."""
    draw, encode = random.Random(0), prompter.tokenizer.encode
    if case.is_ascii:
        text = "\n\n".join(row["output"] for row in read_jsonl(PUBLIC_DATA / "math/qwen2.5-math.jsonl"))
    else:
        text = "".join(draw.choice(NOT_ASCII).format(*draw.sample(range(999), 2)) for _ in range(5000))
    ids = encode(text)
    opening = encode("<think>\n") if case.reasons else []
    closing = encode("\n</think>\n\nThe answer is 42.") if case.reasons else []
    ending = encode("\n\nQuestion:") if case.stop else [min(prompter.end_ids)]
    for _ in range(case.items):
        length = draw.randrange(case.tokens // 2, case.tokens * 3 // 2)
        start = draw.randrange(len(ids) - length)
        # As a step's tokens do, they become Python's integers only when they are delivered.
        yield array("i", [*opening, *ids[start : start + length], *closing, *ending])


def serve(prompter, requests, vocabulary=4):
    """The replies, and the CPU seconds of checking and of serving, which a run does in that order."""
    engine = engine_without_layers(vocabulary)
    worker = model._Worker(lambda _: (prompter, engine))
    started = time.process_time()
    assert not prompter.check(requests).refused
    checked = time.process_time()
    # With no layers, there is no attention to check a recording against.
    with patch.object(model, "EngineJob", ScriptedJob), patch.object(graphs._Graph, "check"):
        replies = [future.result() for future in worker.submit(requests)]
    served = time.process_time()
    worker.stop("The benchmark is over.")
    assert engine.decode_steps == "recorded", engine.decode_steps
    return replies, checked - started, served - checked


def write(case):
    """Says whether the target was reached."""
    prompter = load_prompter()
    ScriptedJob.scripts = wanted = list(scripts(case, prompter))
    decoding = Decoding(max_new_tokens=2 * case.tokens, stop=case.stop)
    requests = [Request(text, decoding, seed) for seed, text in enumerate(prompts(case.items, case.examples))]

    replies, _, seconds = serve(prompter, requests)

    for reply, script in zip(replies, wanted, strict=True):
        assert reply.finish_reason == "stop"
        assert len(script) - 4 <= reply.output_tokens <= len(script), "a reply ended at the wrong place"
    tokens = sum(reply.output_tokens for reply in replies)
    print(f"{tokens:9,} tokens in {seconds:5.2f} s: {tokens / seconds:7,.0f} tokens/s")
    return tokens / seconds >= TARGET


def choices():
    """With scores by token, as an lm-eval task asks for them."""
    request = partial(Request, decoding=Decoding(), per_token=True, verbatim=True)
    options = (" 18", " 3", " 70000", " 540")
    requests = [request(text, continuations=options) for text in prompts(1319, examples=5)]
    prompter = load_prompter()
    vocabulary = 1 + max(prompter.tokenizer.encode("".join(options)))
    _, checking, serving = serve(prompter, requests, vocabulary)
    print(f"{checking:.2f} s to check, {serving:.2f} s to serve")
    return True


if __name__ == "__main__":
    torch.set_num_threads(1)
    reached = []
    for name in sys.argv[1:] or [*CASES, "choices"]:
        print(f"{name:10}", end="", flush=True)
        reached.append(choices() if name == "choices" else write(CASES[name]))
    if not all(reached):
        sys.exit(f"The target is {TARGET:,} tokens/s.")
