"""Reads what a checkpoint's configuration says of its model, and refuses one that cannot write text."""

import math
import sys
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import transformers

from pytest_modeleval.errors import Misuse, brief
from pytest_modeleval.models.checkpoint.files import CONFIG, GENERATION_CONFIG, Checkpoint, read_settings
from pytest_modeleval.models.checkpoint.source import ModelSource

_FIXED_ROPE_TYPES = ("default", "linear", "llama3", "yarn", "proportional")
"""Kinds of rotary position embedding (RoPE) whose frequencies do not depend on the length of the text."""

_CONTEXT_SETTINGS = ("max_position_embeddings", "n_positions", "max_seq_len", "context_length")
"""What model families call their context length."""


@dataclass(frozen=True, slots=True)
class Architecture:
    family: str
    """The `model_type` in config.json."""
    config: Any
    """transformers' configuration of the whole model."""
    text_config: Any
    """That of its language model. The two differ in a vision-language model."""
    context: int | None
    """The most tokens that a prompt and its reply may have together. None if there is no known limit."""
    vocabulary: int
    """How many token ids the model knows."""
    end_ids: frozenset[int]
    """The tokens that end a reply."""
    rope_fixed_until: float
    """The length up to which rotary frequencies are fixed. For most models it is infinite.

    Past it, transformers sets them by the longest text in a batch, so the texts would affect each other.
    """

    @property
    def is_encoder_decoder(self) -> bool:
        return bool(self.config.is_encoder_decoder)


def read_architecture(checkpoint: Checkpoint) -> Architecture:
    """Raises `Misuse` unless the checkpoint is of a language model that transformers knows."""
    model = checkpoint.model
    family = _read_family(model)
    try:
        config = transformers.AutoConfig.from_pretrained(model.folder, trust_remote_code=False)
    except Exception as error:
        raise Misuse(f"{model.name}/{CONFIG}: {error} Correct it, or save the checkpoint again.") from None
    if not _writes_text(config):
        raise Misuse(f"{model.name} is a {family} model, which does not write text. Name a language model.")

    text_config = config.get_text_config(decoder=None if config.is_encoder_decoder else True)
    return Architecture(
        family=family,
        config=config,
        text_config=text_config,
        context=_context_length(text_config),
        vocabulary=checkpoint.adapter_vocabulary() or text_config.vocab_size,
        end_ids=_end_ids(model, config, text_config),
        rope_fixed_until=min(_rope_fixed_until(rope, text_config) for rope in _rope_settings(text_config)),
    )


def served_architecture() -> Architecture:
    """Stands for a model that a server runs. It may be of any kind, and the server sets its limits."""
    config = transformers.PreTrainedConfig()
    return Architecture(
        family="",
        config=config,
        text_config=config,
        context=None,
        vocabulary=sys.maxsize,
        end_ids=frozenset(),
        rope_fixed_until=math.inf,
    )


def stated_end_ids(source: ModelSource) -> frozenset[int]:
    """The end-of-sequence ids that a model's folder states, even if transformers does not know the model."""
    settings = read_settings(source.folder / CONFIG)
    text_settings = settings.get("text_config") or {}
    return _end_ids(source, SimpleNamespace(**settings), SimpleNamespace(**text_settings))


def stated_context(source: ModelSource) -> int | None:
    """The context that a folder's configuration states, even if transformers does not know its model."""
    if not (source.folder / CONFIG).is_file():
        return None
    settings = read_settings(source.folder / CONFIG)
    settings = settings.get("text_config") or settings
    # Configurations that were saved before transformers 5 have the older name.
    rope = settings.get("rope_parameters") or settings.get("rope_scaling")
    if rope and "type" in rope:
        rope = {"rope_type": rope["type"]} | rope
    return _context_length(SimpleNamespace(**settings | {"rope_parameters": rope}))


def _read_family(model: ModelSource) -> str:
    family = read_settings(model.folder / CONFIG).get("model_type")
    if not isinstance(family, str) or family not in transformers.CONFIG_MAPPING:
        raise Misuse(
            f"{model.name}/{CONFIG}: transformers {transformers.__version__} has no model_type "
            f"{brief(family)}, and code that comes with a checkpoint is never run. Upgrade transformers, "
            "or serve the model and pass its URL."
        )
    return family


def _writes_text(config: Any) -> bool:
    kind = type(config)
    if config.is_encoder_decoder:
        return kind in transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING
    # Encoders such as BERT are listed as causal models too, but are so only when configured as decoders.
    if kind in transformers.MODEL_FOR_MASKED_LM_MAPPING and not getattr(config, "is_decoder", False):
        return False
    return (
        kind in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
        or kind in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    )


def _rope_settings(config: Any) -> list[dict[str, Any]]:
    """The model's RoPE parameters: one set for each kind of layer, or a single set, which may be empty."""
    parameters = getattr(config, "rope_parameters", None) or {}
    by_kind_of_layer = [value for value in parameters.values() if isinstance(value, dict)]
    return by_kind_of_layer or [parameters]


def _rope_fixed_until(rope: dict[str, Any], config: Any) -> float:
    rope_type = rope.get("rope_type", "default")
    if rope_type in _FIXED_ROPE_TYPES:
        return math.inf
    if rope_type == "longrope":
        return int(rope.get("original_max_position_embeddings") or 0)
    if rope_type == "dynamic":
        return int(config.max_position_embeddings)
    # Of a kind that we do not know, assume the worst.
    return 0


def _context_length(config: Any) -> int | None:
    for setting in _CONTEXT_SETTINGS:
        context: int = getattr(config, setting, None) or 0
        if context > 0:
            break
    else:
        return None

    # These kinds of RoPE stretch the length that the model was trained on, which the setting may not show.
    rope = _rope_settings(config)[0]
    if rope.get("rope_type") in ("dynamic", "yarn"):
        trained_length = rope.get("original_max_position_embeddings") or context
        return max(context, int(trained_length * (rope.get("factor") or 1)))
    return context


def _end_ids(model: ModelSource, config: Any, text_config: Any) -> frozenset[int]:
    """The first `eos_token_id` that is set. It is the only generation setting taken from a checkpoint."""
    path = model.folder / GENERATION_CONFIG
    generation = read_settings(path) if path.exists() else {}
    for ids in (
        generation.get("eos_token_id"),
        getattr(config, "eos_token_id", None),
        getattr(text_config, "eos_token_id", None),
    ):
        if ids is not None:
            return frozenset(ids if isinstance(ids, list) else [ids])
    return frozenset()
