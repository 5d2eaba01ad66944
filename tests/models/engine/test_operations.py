"""On a GPU, each operation costs a launch and each look at a value a wait, so both are counted.

These are of the plain path, which runs every prefill. `test_graphs` has those of recorded steps.
"""

from concurrent.futures import Future

import pytest
import torch
import transformers

from pytest_modeleval.models.checkpoint.encoded import Encoded
from pytest_modeleval.models.checkpoint.output import Output
from pytest_modeleval.models.engine.job import EngineJob
from pytest_modeleval.models.engine.shared_prefix import SharedPrefixEngine
from pytest_modeleval.records import Decoding, Request
from tests.models.engine.cuda_path import as_if_on_cuda, counted, efficient_attention
from tests.tiny_models import save_tiny_model

SAMPLED = {"temperature": 0.7, "top_p": 0.9, "top_k": 50, "min_p": 0.01}
KERNEL = "_scaled_dot_product_efficient_attention"


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    folder = save_tiny_model(tmp_path_factory.mktemp("four-layers"), num_hidden_layers=4, head_dim=64)
    return lambda: transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16)


def prompts(count, length):
    return [(0, 1, 2, 3, 8 + row, *[9] * (length - 5)) for row in range(count)]


def no_flash(*_, **__):
    raise RuntimeError("FlashAttention only supports Ampere GPUs or newer.")


def steps(model, prompts, count, options=(), kernel=efficient_attention, **decoding):
    """The counts of an engine's first steps."""
    with as_if_on_cuda(kernel, no_flash), torch.inference_mode():
        engine, counts_by_step = SharedPrefixEngine(model), []
        for seed, prompt in enumerate(prompts):
            request = Request("", Decoding(**decoding), seed, continuations=tuple(map(str, options)))
            output = Output(lambda ids: "x" * len(ids), (), ())
            engine.add(EngineJob(request, Encoded(prompt, options), Future(), output, (), lambda: None))
        for _ in range(count):
            with counted() as counts:
                engine.step()
            counts_by_step.append(counts)
    return counts_by_step


def test_a_prefill_of_short_prompts_takes_few_more_operations_than_a_batched_forward(load):
    model, ids = load(), torch.tensor(prompts(200, 24))
    with torch.inference_mode(), counted() as theirs:
        model(ids, use_cache=False)
    [ours] = steps(load(), prompts(200, 24), 1)
    assert ours["operations"] <= 3 * theirs["operations"]


@pytest.mark.parametrize("options", [(), ((5, 6), (5, 7, 8), (9,))], ids=["writing", "scoring"])
def test_operations_do_not_grow_with_rows_and_a_step_waits_once(load, options):
    few, many = (steps(load(), prompts(rows, 14), 3, options, **SAMPLED) for rows in (180, 250))
    assert [counts["waits"] for counts in many] == [0, 0, 1]
    for small, large in zip(few, many, strict=True):
        assert large["operations"] <= small["operations"] + 8
    assert 0 < many[1][KERNEL] <= 2 * 4


def test_sampling_256_rows_takes_few_more_operations_than_picking_the_likeliest(load):
    greedy, sampled = (steps(load(), prompts(256, 10), 3, **decoding)[-1] for decoding in ({}, SAMPLED))
    assert greedy["operations"] < sampled["operations"] <= 1.3 * greedy["operations"]
    assert sampled["waits"] == 1


def test_the_cache_is_never_copied_to_float32(load):
    last = steps(load(), prompts(2, 600), 3)[-1]
    assert last[KERNEL]
    assert last["largest float32"] < 600 * 64


@pytest.mark.parametrize("fault", ["raises", "miscounts"])
def test_a_kernel_that_fails_its_trial_is_not_used(load, fault):
    def kernel(*args, **kwargs):
        if fault == "raises":
            raise RuntimeError("no kernel found to launch")
        output, weight, *rest = efficient_attention(*args, **kwargs)
        return output, weight / 0.693, *rest

    last = steps(load(), prompts(2, 10), 3, kernel=kernel)[-1]
    assert (last[KERNEL], last["waits"]) == (0, 1)
