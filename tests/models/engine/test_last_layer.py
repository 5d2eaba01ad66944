import pytest
import torch
from transformers import AutoModelForCausalLM

from pytest_modeleval.models.engine.last_layer import LastLayer
from tests.tiny_models import save_tiny_model


@pytest.mark.parametrize(("family", "skips"), [("llama", True), ("gpt2", True), ("mixtral", False)])
@torch.inference_mode()
def test_only_the_unread_tokens_lose_their_logits(family, skips, tmp_path):
    model = AutoModelForCausalLM.from_pretrained(save_tiny_model(tmp_path, family))
    ids = torch.arange(10, 19)[None]
    whole = model(ids).logits[0]
    with LastLayer(model, number=1).skipping(6):
        skipped = model(ids).logits[0]
    torch.testing.assert_close(skipped[6:], whole[6:], atol=1e-4, rtol=1e-4)
    assert torch.allclose(skipped[:6], whole[:6], atol=1e-4) != skips
    assert torch.equal(model(ids).logits[0], whole)
