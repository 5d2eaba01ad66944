"""Loads a checkpoint's weights, with any adapter, and makes an engine for them.

Where weights are missing or misshapen, transformers and peft make up random ones or go on without them. An
evaluation would then score another model than the one it names. So any such misfit stops the run.
"""

import re
import threading
import warnings
from collections.abc import Collection
from typing import Any

import torch
import transformers

from pytest_modeleval.errors import RunStopped, some
from pytest_modeleval.models.checkpoint.architecture import Architecture
from pytest_modeleval.models.checkpoint.files import Checkpoint
from pytest_modeleval.models.checkpoint.source import ModelSource
from pytest_modeleval.models.engine.fallback import GenerateEngine
from pytest_modeleval.models.engine.hardware import return_freed_memory, reuse_freed_memory
from pytest_modeleval.models.engine.hub_code import without_hub_kernels
from pytest_modeleval.models.engine.job import Engine
from pytest_modeleval.models.engine.packing import pack_linear_layers
from pytest_modeleval.models.engine.shared_prefix import SharedPrefixEngine
from pytest_modeleval.models.engine.support import MemoryShares, can_share_prefixes

_LOADING = threading.Lock()
"""transformers swaps global functions while it loads, so two loads at once corrupt each other."""

# The name of a tensor in a numbered layer, after the model's own prefix: `layers.3.mlp.up_proj.weight`,
# `h.3.attn.c_proj.bias`, `decoder.block.3.layer.0.layer_norm.weight`.
_IN_A_LAYER = r"(language_model\.|(en|de)coder\.)?(layers|h|block)\.\d+\..*"
# Tensors that some checkpoints save, and that the model does without: causal masks, rotary frequencies, and
# the scales with which a server would round activations, keys and values. Not the scales of weights, without
# which quantized weights are other numbers.
_SAVED_BUFFER = re.compile(
    r".*(\.attn\.bias|\.attention\.bias|masked_bias|inv_freq"
    r"|(\.[qkv]|\.kv|\.prob|[._]input|[._]output|[._]activation)_scale)"
)

_LONGEST_QUOTED_ERROR = 300


def load_weights(
    checkpoint: Checkpoint, architecture: Architecture, device: str, dtype: str, spread: MemoryShares | None
) -> Any:
    """The model, for `make_engine`.

    Raises `RunStopped` if the weights do not fit the configuration, or are not those that were stamped.
    """
    checkpoint.require_unchanged()
    placement = {"device_map": "auto", "max_memory": spread} if spread else {"device_map": {"": device}}
    try:
        with _LOADING:
            model = _load_model(checkpoint, architecture, dtype, placement)
            if _is_quantized(model):
                _compute_in(model, getattr(torch, dtype))
                # compressed-tensors unpacks its weights in the first pass, and peft needs them.
                _run_one_token(model)
            if checkpoint.adapter:
                merge = _may_rewrite(model, dtype, spread)
                model = _adapt(model, checkpoint.adapter, checkpoint.model, architecture, merge=merge)
    finally:
        # After a failure too, since a file that is being written is then the likely cause.
        checkpoint.require_unchanged()
    return model.eval().requires_grad_(False)


def make_engine(
    model: Any,
    checkpoint: Checkpoint,
    architecture: Architecture,
    dtype: str,
    spread: MemoryShares | None,
    alone: bool,
    writes_little: bool,
) -> Engine:
    """It measures the free memory, so call it only when there is work. Raises `RunStopped`."""
    shares_prefixes = can_share_prefixes(architecture) and not spread
    if model.device.type == "cpu" and not spread:
        # Weights may still be mapped from their file, which a trainer could write to at any time.
        checkpoint.require_unchanged()
        try:
            reuse_freed_memory()
            if shares_prefixes and _may_rewrite(model, dtype, spread):
                pack_linear_layers(model, writes_little)
            for parameter in model.parameters():
                parameter.data = parameter.data.clone()
            return_freed_memory()
        finally:
            checkpoint.require_unchanged()

    with torch.inference_mode():
        if shares_prefixes:
            return SharedPrefixEngine(model, alone)
        return GenerateEngine(model, architecture)


def _is_quantized(model: Any) -> bool:
    return getattr(model, "is_quantized", False)


def _may_rewrite(model: Any, dtype: str, spread: MemoryShares | None) -> bool:
    """Merging an adapter and packing layers are faster, but need plain float32 weights in one place.

    In fewer bits, a merge would round small updates away.
    """
    return dtype == "float32" and not spread and not _is_quantized(model)


def _load_model(
    checkpoint: Checkpoint, architecture: Architecture, dtype: str, placement: dict[str, Any]
) -> Any:
    """The full model, without any adapter."""
    transformers.logging.disable_progress_bar()
    config = without_hub_kernels(architecture.config)
    config.output_attentions = False
    config.output_hidden_states = False
    # Saved generation settings are never used, so invalid ones must not stop the load either.
    generation_config = transformers.GenerationConfig(
        decoder_start_token_id=getattr(config, "decoder_start_token_id", None),
        bos_token_id=getattr(config, "bos_token_id", None),
    )
    model, report = _auto_class(checkpoint, architecture.config).from_pretrained(
        checkpoint.model.folder,
        config=config,
        generation_config=generation_config,
        dtype=getattr(torch, dtype),
        use_safetensors=True,
        trust_remote_code=False,
        use_kernels=False,
        # So that they are in the report, and are refused below with every other misfit.
        ignore_mismatched_sizes=True,
        output_loading_info=True,
        **placement,
    )

    unused = [name for name in report["unexpected_keys"] if _is_needed(name, model)]
    advice = "Save the checkpoint again with `save_pretrained`, from the unwrapped model."
    if any("weight_scale" in name for name in unused):
        advice = "It is quantized, so its config.json needs the `quantization_config` that it was saved with."
    _require_fit(
        f"The weights of {checkpoint.model.name} do not fit its config.json",
        advice,
        missing=report["missing_keys"],
        misshapen=[name for name, *_shapes in report["mismatched_keys"]],
        unused=unused,
    )
    return model


def _is_needed(name: str, model: Any) -> bool:
    """Whether leaving out a saved tensor, for which `model` has no place, makes it another model.

    Extra heads, such as a value head, do no harm. Layers that the configuration leaves out do, and so does
    the scale of any weight that was loaded.
    """
    if _SAVED_BUFFER.fullmatch(name):
        return False
    if re.fullmatch(rf"({model.base_model_prefix}\.)?{_IN_A_LAYER}", name):
        return True
    module_name, _, tensor_name = name.rpartition(".")
    return tensor_name.startswith("weight_scale") and module_name in dict(model.named_modules())


def _auto_class(checkpoint: Checkpoint, config: Any) -> Any:
    """The class to load with. A vision-language model loads as its text part alone, if that is possible."""
    if config.is_encoder_decoder:
        return transformers.AutoModelForSeq2SeqLM
    if type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        text_part_loads_alone = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
        if not text_part_loads_alone or checkpoint.needs_whole_vision_model():
            return transformers.AutoModelForImageTextToText
    return transformers.AutoModelForCausalLM


def _compute_in(model: Any, dtype: torch.dtype) -> None:
    """Make bitsandbytes' 4-bit layers compute in the run's dtype. Call it before the first pass.

    Left alone, they use the `bnb_4bit_compute_dtype` that they were saved with, and always bfloat16 on a CPU
    that has AVX-512 BF16. A run would then say float32, and its replies would depend on the machine.
    """
    for module in model.modules():
        if hasattr(module, "compute_type_is_set"):
            module.compute_dtype = dtype
            module.compute_type_is_set = True
            if dtype != torch.bfloat16:
                module.support_avx512bf16_for_cpu = False


def _run_one_token(model: Any) -> None:
    token = torch.tensor([[0]], device=model.device)
    inputs = {"input_ids": token}
    if model.config.is_encoder_decoder:
        inputs["decoder_input_ids"] = token
    with torch.no_grad():
        model(**inputs)


def _adapt(
    model: Any, adapter: ModelSource, base: ModelSource, architecture: Architecture, *, merge: bool
) -> Any:
    """The model with a LoRA adapter, which is merged into its weights or else runs beside them."""
    from peft import PeftConfig, PeftModel

    places = set(getattr(model, "hf_device_map", {}).values())
    is_offloaded = len(places) > 1 and places & {"cpu", "disk"}
    if is_offloaded:
        raise RunStopped(
            f"{base.name} does not fit on the GPUs, and {adapter.name} cannot adapt the layers that are left "
            "over. Merge the adapter into its base, or serve both and pass the URL."
        )

    # An adapter that was trained with added tokens brings embedding tables of its own size.
    if architecture.vocabulary != model.get_input_embeddings().num_embeddings:
        model.resize_token_embeddings(architecture.vocabulary, mean_resizing=False)
        # The new rows are random. As NaN they cannot pass unseen, should the adapter not replace them.
        base_vocabulary = architecture.config.get_text_config().vocab_size
        for table in (model.get_input_embeddings(), model.get_output_embeddings()):
            table.weight.data[base_vocabulary:] = torch.nan

    problem = f"The adapter {adapter.name} does not fit {base.name}"
    advice = "Name the model that it was trained on with --modeleval-base."
    try:
        with warnings.catch_warnings(action="ignore"):
            config = PeftConfig.from_pretrained(str(adapter.folder))
            config.inference_mode = True
            wrapped = PeftModel(model, config)
            # Unlike `PeftModel.from_pretrained`, this returns the names that did not match.
            report = wrapped.load_adapter(str(adapter.folder), "default", torch_device=str(model.device))
            _require_fit(problem, advice, missing=report.missing_keys, unused=report.unexpected_keys)
            return wrapped.merge_and_unload() if merge else wrapped.get_base_model()
    except (RuntimeError, ValueError) as error:
        reason = " ".join(str(error).split())[:_LONGEST_QUOTED_ERROR]
        raise RunStopped(f"{problem}: {reason} {advice}") from None


def _require_fit(problem: str, advice: str, **tensors_by_fault: Collection[str]) -> None:
    """Raises `RunStopped` if any tensors are named. Each keyword says what is wrong with its tensors."""
    faults = [f"{fault}: {some(sorted(names))}" for fault, names in tensors_by_fault.items() if names]
    if faults:
        raise RunStopped(f"{problem} ({'; '.join(faults)}). {advice}")
