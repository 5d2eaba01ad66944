import pytest
import torch
from transformers.models.gemma3.modeling_gemma3 import Gemma3RMSNorm
from transformers.models.llama.modeling_llama import LlamaRMSNorm

from pytest_modeleval.models.engine.norms import replace_if_rms_norm, use_torch_rms_norm


def norm(kind, dtype):
    module = kind(4096).requires_grad_(False)
    module.weight.normal_(generator=torch.Generator().manual_seed(0))
    module.variance_epsilon = 1e-6
    return module.to(dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
def test_only_a_norm_that_computes_the_same_is_replaced(dtype):
    # Gemma's adds one to its weights.
    llama, gemma = norm(LlamaRMSNorm, dtype), norm(Gemma3RMSNorm, dtype)
    use_torch_rms_norm(torch.nn.Sequential(llama, gemma))
    assert ("forward" in vars(llama), "forward" in vars(gemma)) == (True, False)


def test_a_norm_that_squares_in_float16_is_not_used():
    module = norm(LlamaRMSNorm, torch.float16)

    def in_float16(module, epsilon):
        return lambda x: (x * (x.square().float().mean(-1, True) + epsilon).rsqrt()).half() * module.weight

    replace_if_rms_norm(module, in_float16)
    assert "forward" not in vars(module)
