"""What a checkpoint's configuration says about how it can be served."""

import math
from dataclasses import dataclass
from typing import Any

import transformers

from pytest_modeleval.errors import Misuse, brief
from pytest_modeleval.models.checkpoint.files import (
    CONFIG,
    GENERATION,
    Checkpoint,
    adapter_vocabulary,
    read_settings,
)

ENGINE_FAMILIES = (
    *("llama", "mistral", "ministral", "ministral3", "qwen2", "qwen3", "gpt2", "granite", "phi3", "smollm3"),
    *("gemma", "gemma2", "gemma3_text", "gemma4_text", "olmo2", "olmo3", "glm4"),
    *("mixtral", "qwen3_moe", "gpt_oss", "olmoe", "granitemoe", "glm4_moe"),
)
"""Their layers mix positions through causal attention alone. Each is tested against `generate`."""

ENGINE_WRAPPERS = ("gemma3", "mistral3", "llava")
"""Vision-language models that hand plain text straight to their language model."""

_FIXED_ROPE = ("default", "linear", "llama3", "yarn", "proportional")
_CONTEXT_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len", "context_length")


@dataclass(frozen=True, slots=True)
class Architecture:
    config: Any
    context: int | None
    """The most tokens that a prompt and its reply may have together."""
    vocabulary: int
    end_ids: frozenset[int]
    rope_fixed_until: float
    """The length past which rotary frequencies follow the longest text of a batch."""
    shares_prefixes: bool


def read_architecture(checkpoint: Checkpoint) -> Architecture:
    model = checkpoint.model
    family = read_settings(model.folder / CONFIG).get("model_type")
    if not isinstance(family, str) or family not in transformers.CONFIG_MAPPING:
        raise Misuse(
            f"{model.name}/{CONFIG}: transformers {transformers.__version__} has no model_type "
            f"{brief(family)}, and code that comes with a checkpoint is never run. Upgrade transformers, "
            "or serve the model and pass its URL."
        )
    try:
        config = transformers.AutoConfig.from_pretrained(model.folder, trust_remote_code=False)
    except Exception as error:
        raise Misuse(f"{model.name}/{CONFIG}: {error} Correct it, or save the checkpoint again.") from None
    writers = transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    if config.is_encoder_decoder:
        writers = transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING
    only_encodes = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING and not (
        config.is_encoder_decoder or getattr(config, "is_decoder", False)
    )
    reads_images = (
        type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING and not config.is_encoder_decoder
    )
    if not (type(config) in writers or reads_images) or only_encodes:
        raise Misuse(f"{model.name} is a {family} model, which does not write text. Name a language model.")

    text = config.get_text_config(decoder=not config.is_encoder_decoder or None)
    context = _context(text)
    rope_fixed_until = min(_fixed_until(rope, text) for rope in _ropes(text))
    return Architecture(
        config=config,
        context=context,
        vocabulary=(checkpoint.adapter and adapter_vocabulary(checkpoint.adapter)) or text.vocab_size,
        end_ids=_end_ids(checkpoint, config, text),
        rope_fixed_until=rope_fixed_until,
        shares_prefixes=family in (*ENGINE_FAMILIES, *ENGINE_WRAPPERS)
        and text.model_type in ENGINE_FAMILIES
        and rope_fixed_until == math.inf
        and getattr(text, "is_causal", True)
        and getattr(text, "use_bidirectional_attention", None) in (None, False, "vision"),
    )


def _fixed_until(rope: dict[str, Any], config: Any) -> float:
    kind = rope.get("rope_type", "default")
    if kind == "longrope":
        return int(rope.get("original_max_position_embeddings") or 0)
    return math.inf if kind in _FIXED_ROPE else config.max_position_embeddings if kind == "dynamic" else 0


def _ropes(config: Any) -> list[dict[str, Any]]:
    """One set of parameters, or one for each kind of layer."""
    rope = getattr(config, "rope_parameters", None) or {}
    return [part for part in rope.values() if isinstance(part, dict)] or [rope]


def _context(config: Any) -> int | None:
    context = next((size for key in _CONTEXT_KEYS if (size := getattr(config, key, None) or 0) > 0), None)
    rope = _ropes(config)[0]
    if context and rope.get("rope_type") in ("dynamic", "yarn"):
        trained = rope.get("original_max_position_embeddings") or context
        return max(context, int(trained * (rope.get("factor") or 1)))
    return context


def _end_ids(checkpoint: Checkpoint, *configs: Any) -> frozenset[int]:
    """The tokens that end a reply: the only generation setting that is taken from a checkpoint."""
    path = checkpoint.model.folder / GENERATION
    saved = read_settings(path).get("eos_token_id") if path.exists() else None
    for ids in (saved, *(getattr(config, "eos_token_id", None) for config in configs)):
        if ids is not None:
            return frozenset(ids if isinstance(ids, list) else [ids])
    return frozenset()
