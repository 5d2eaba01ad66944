"""The settings with which the engine's tests make a tiny model of each family."""

from tests.tiny_models import GEMMA4_INPUTS, GEMMA4_LAYERS

SLIDING = {"sliding_window": 8}
MIXED = SLIDING | {"layer_types": ["sliding_attention", "full_attention"]}
EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 16}
# What a tiny model of a family needs, or what brings out its special attention.
SETTINGS = {
    "ministral": MIXED,
    "gemma2": MIXED
    | {"attn_logit_softcapping": 2.0, "query_pre_attn_scalar": 8, "final_logit_softcapping": 5.0},
    "gemma3_text": MIXED,
    "gemma4_text": GEMMA4_LAYERS | GEMMA4_INPUTS,
    "gemma4_unified_text": GEMMA4_LAYERS,
    "olmo3": MIXED,
    "mixtral": SLIDING,
    "qwen3_moe": EXPERTS | SLIDING | {"num_experts": 4, "use_sliding_window": True},
    "gpt_oss": MIXED | EXPERTS | {"num_local_experts": 4},
    "olmoe": EXPERTS | {"num_experts": 4},
    "glm4_moe": EXPERTS | {"n_routed_experts": 4},
}
NO_SOFT_CAP = "plain: NotImplementedError: torch's flash operator cannot cap scores"
