"""Loads a checkpoint's weights, and refuses any that transformers would make up."""

import re
import threading
import warnings
from collections.abc import Iterable
from typing import Any

import torch
import transformers

from pytest_modeleval.errors import RunStopped, some
from pytest_modeleval.models.checkpoint.architecture import Architecture
from pytest_modeleval.models.checkpoint.files import Checkpoint, adapts_language_part
from pytest_modeleval.models.checkpoint.source import ModelSource
from pytest_modeleval.models.engine.device import Shares
from pytest_modeleval.models.engine.fallback import GenerateEngine
from pytest_modeleval.models.engine.hub_code import without_hub_kernels
from pytest_modeleval.models.engine.job import Engine
from pytest_modeleval.models.engine.memory import return_freed_memory, reuse_freed_memory
from pytest_modeleval.models.engine.packing import pack_linear_layers
from pytest_modeleval.models.engine.shared_prefix import SharedPrefixEngine

_LOADING = threading.Lock()
"""transformers swaps global functions while it loads, so two loads at once corrupt each other."""


def load_engine(
    checkpoint: Checkpoint, architecture: Architecture, device: str, dtype: str, spread: Shares | None
) -> Engine:
    checkpoint.require_unchanged()
    shares_prefixes = architecture.shares_prefixes and not spread
    placement = {"device_map": "auto", "max_memory": spread} if spread else {"device_map": {"": device}}
    try:
        with _LOADING:
            kind = _auto_class(checkpoint, architecture.config)
            model = _load(kind, checkpoint.model, architecture, dtype, placement)
            if quantized := getattr(model, "is_quantized", False):
                # compressed-tensors unpacks its weights in the first pass, and peft needs them.
                with torch.no_grad():
                    model(**dict.fromkeys(_inputs(model), torch.tensor([[0]], device=model.device)))
            # Merging and packing are faster, but elsewhere a merge would round small updates away.
            rewritable = dtype == "float32" and not (spread or quantized)
            if checkpoint.adapter:
                model = _adapt(model, checkpoint.adapter, checkpoint.model, architecture, merge=rewritable)
        model.eval().requires_grad_(False)
        if device == "cpu":
            reuse_freed_memory()
            if shares_prefixes and rewritable:
                pack_linear_layers(model)
            # Weights may still be mapped from their file, which a trainer could write to at any time.
            for parameter in model.parameters():
                parameter.data = parameter.data.clone()
            return_freed_memory()
    finally:
        checkpoint.require_unchanged()
    with torch.inference_mode():
        return SharedPrefixEngine(model) if shares_prefixes else GenerateEngine(model, architecture)


def _inputs(model: Any) -> list[str]:
    return ["input_ids", *["decoder_input_ids"] * model.config.is_encoder_decoder]


def _auto_class(checkpoint: Checkpoint, config: Any) -> Any:
    """A vision-language model loads as its text part alone, if it can and its adapter was trained so."""
    if config.is_encoder_decoder:
        return transformers.AutoModelForSeq2SeqLM
    whole = type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING and (
        type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
        or (checkpoint.adapter and adapts_language_part(checkpoint.adapter))
    )
    return transformers.AutoModelForImageTextToText if whole else transformers.AutoModelForCausalLM


def _load(
    kind: Any, source: ModelSource, architecture: Architecture, dtype: str, placement: dict[str, Any]
) -> Any:
    transformers.logging.disable_progress_bar()
    config = without_hub_kernels(architecture.config)
    config.output_attentions = config.output_hidden_states = False
    # Saved generation settings are never used, so invalid ones must not stop the load either.
    starts = {key: getattr(config, key, None) for key in ("decoder_start_token_id", "bos_token_id")}
    model, report = kind.from_pretrained(
        source.folder,
        config=config,
        generation_config=transformers.GenerationConfig(**starts),
        dtype=getattr(torch, dtype),
        use_safetensors=True,
        trust_remote_code=False,
        use_kernels=False,
        ignore_mismatched_sizes=True,
        output_loading_info=True,
        **placement,
    )
    # Extra heads, such as a value head, do no harm. Layers that the configuration leaves out do.
    layer = re.compile(
        rf"({model.base_model_prefix}\.)?(language_model\.|(en|de)coder\.)?(layers|h|block)\.\d+\..*"
    )
    buffer = re.compile(r".*(\.attn\.bias|\.attention\.bias|masked_bias|inv_freq|_scale)")
    _require_fit(
        f"The weights of {source.name} do not fit its config.json",
        "Save the checkpoint again with `save_pretrained`, from the unwrapped model.",
        missing=report["missing_keys"],
        misshapen=[name for name, *_ in report["mismatched_keys"]],
        unused=[
            name for name in report["unexpected_keys"] if layer.fullmatch(name) and not buffer.fullmatch(name)
        ],
    )
    return model


def _adapt(
    model: Any, adapter: ModelSource, base: ModelSource, architecture: Architecture, *, merge: bool
) -> Any:
    from peft import PeftConfig, PeftModel

    places = set(getattr(model, "hf_device_map", {}).values())
    if len(places) > 1 and places & {"cpu", "disk"}:
        raise RunStopped(
            f"{base.name} does not fit on the GPUs, and {adapter.name} cannot adapt the layers that are left "
            "over. Merge the adapter into its base, or serve both and pass the URL."
        )
    if architecture.vocabulary != model.get_input_embeddings().num_embeddings:
        model.resize_token_embeddings(architecture.vocabulary, mean_resizing=False)
        # The new rows are random. As NaN they cannot pass unseen, should the adapter not replace them.
        known = architecture.config.get_text_config().vocab_size
        for table in (model.get_input_embeddings(), model.get_output_embeddings()):
            table.weight.data[known:] = torch.nan
    problem = f"The adapter {adapter.name} does not fit {base.name}"
    way_out = "Name the model that it was trained on with --modeleval-base."
    try:
        with warnings.catch_warnings(action="ignore"):
            config = PeftConfig.from_pretrained(str(adapter.folder))
            config.inference_mode = True
            wrapped = PeftModel(model, config)
            report = wrapped.load_adapter(str(adapter.folder), "default", torch_device=str(model.device))
            _require_fit(problem, way_out, missing=report.missing_keys, unused=report.unexpected_keys)
            return wrapped.merge_and_unload() if merge else wrapped.get_base_model()
    except (RuntimeError, ValueError) as error:
        raise RunStopped(f"{problem}: {' '.join(str(error).split())[:300]} {way_out}") from None


def _require_fit(problem: str, way_out: str, **faults: Iterable[str]) -> None:
    if found := [f"{fault}: {some(sorted(names))}" for fault, names in faults.items() if names]:
        raise RunStopped(f"{problem} ({'; '.join(found)}). {way_out}")
