"""Refuses a training whose checkpoints would hold only shards of the weights, which nothing here can load.

`Trainer.save_model` writes no model in two cases: under FSDP, unless the state dict is the full one; and
under DeepSpeed's ZeRO-3 or tensor parallelism, unless it may gather the weights. Each has a setting that
makes it write one, beside the shards from which a training resumes.
"""

from typing import Any

from accelerate.state import AcceleratorState

from pytest_modeleval.errors import Misuse

_GATHER = "stage3_gather_16bit_weights_on_model_save"
_OTHER_NAMES_OF_GATHER = ("gather_16bit_weights_on_model_save", "stage3_gather_fp16_weights_on_model_save")


def require_whole_checkpoints(model: Any) -> None:
    """Raises `Misuse` unless the Trainer that is running will save `model` whole."""
    # Every instance shares the state that the Trainer set up, from its arguments or from `accelerate launch`.
    state = AcceleratorState()
    fsdp = getattr(state, "fsdp_plugin", None)
    if fsdp and "FULL_STATE_DICT" not in str(fsdp.state_dict_type):
        raise _only_shards(
            "FSDP",
            'Set "state_dict_type" to "FULL_STATE_DICT" in fsdp_config, or fsdp_state_dict_type in '
            "accelerate's configuration",
        )
    if state.deepspeed_plugin and not _deepspeed_saves_whole(state.deepspeed_plugin.deepspeed_config, model):
        raise _only_shards(
            "DeepSpeed",
            f'Set "{_GATHER}" to true under "zero_optimization", or zero3_save_16bit_model in '
            "accelerate's configuration",
        )


def _deepspeed_saves_whole(config: dict[str, Any], model: Any) -> bool:
    zero = config.get("zero_optimization", {})
    if any(zero.get(name) is True for name in (_GATHER, *_OTHER_NAMES_OF_GATHER)):
        return True
    if zero.get("stage") == 3:
        # The Trainer gathers an adapter whatever the setting.
        return hasattr(model, "get_model_status")
    return bool(config.get("tensor_parallel", {}).get("autotp_size", 0) <= 1)


def _only_shards(library: str, advice: str) -> Misuse:
    return Misuse(
        f"ModelevalCallback gates saved checkpoints, and {library} is set to save only shards of the "
        f"weights. {advice}."
    )
