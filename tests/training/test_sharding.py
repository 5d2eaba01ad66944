"""A training that would save only shards is refused before its first step.

Sharding takes GPUs. So a real Trainer runs on the CPU, and accelerate's state is given a real plugin.
"""

import pytest
import transformers
from accelerate.state import AcceleratorState
from accelerate.utils import DeepSpeedPlugin, FullyShardedDataParallelPlugin

from pytest_modeleval import Misuse, ModelevalCallback
from pytest_modeleval.training.sharding import require_whole_checkpoints
from tests.models.checkpoint.editing import load, save_adapter
from tests.tiny_models import save_tiny_model
from tests.training.test_callback import train

pytestmark = pytest.mark.filterwarnings("ignore")

GATHERS = {"stage3_gather_16bit_weights_on_model_save": True}


def fsdp(**settings):
    return "fsdp_plugin", lambda: FullyShardedDataParallelPlugin(sync_module_states=False, **settings)


def deepspeed(zero=None, config=None, **settings):
    whole_config = {"zero_optimization": zero} | (config or {}) if zero else None
    return "deepspeed_plugin", lambda: DeepSpeedPlugin(whole_config, zero3_init_flag=False, **settings)


def shard(monkeypatch, setup):
    name, make = setup
    monkeypatch.setattr(AcceleratorState, name, make(), raising=False)


@pytest.mark.parametrize(
    ("setup", "advice"),
    [
        (fsdp(fsdp_version=2), "FULL_STATE_DICT"),
        (fsdp(fsdp_version=1, state_dict_type="SHARDED_STATE_DICT"), "FULL_STATE_DICT"),
        (fsdp(fsdp_version=1, state_dict_type="LOCAL_STATE_DICT"), "FULL_STATE_DICT"),
        (deepspeed({"stage": 3}), "stage3_gather_16bit_weights_on_model_save"),
        (deepspeed(zero_stage=3), "zero3_save_16bit_model"),
        (deepspeed({"stage": 1}, {"tensor_parallel": {"autotp_size": 2}}), "stage3_gather"),
    ],
)
def test_a_training_that_saves_only_shards_takes_no_step(project, monkeypatch, setup, advice):
    class Sharded(transformers.TrainerCallback):
        def on_train_begin(self, *_, **__):
            shard(monkeypatch, setup)

        def on_step_begin(self, *_, **__):
            pytest.fail("the training took a step")

    project.suite(n=2)
    with pytest.raises(Misuse, match=f"only shards.*{advice}"):
        train(Sharded(), ModelevalCallback("evals"))


@pytest.mark.parametrize(
    ("setup", "is_adapter"),
    [
        (fsdp(fsdp_version=2, state_dict_type="FULL_STATE_DICT"), False),
        (deepspeed({"stage": 2}), False),
        (deepspeed({"stage": 3} | GATHERS), False),
        (deepspeed(zero_stage=3, zero3_save_16bit_model=True), False),
        (deepspeed({"stage": 3}), True),
    ],
)
def test_one_that_saves_whole_weights_goes_on(tmp_path, monkeypatch, setup, is_adapter):
    model = load(save_tiny_model(tmp_path))
    if is_adapter:
        model = save_adapter(model, tmp_path / "lora")
    shard(monkeypatch, setup)
    assert require_whole_checkpoints(model) is None
