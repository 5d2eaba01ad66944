"""Small checkpoints with random weights, which load in milliseconds."""

from functools import cache
from pathlib import Path

BOS, END, PAD = "<s>", "<|end|>", "<pad>"
TAGS = ["<|start|>", "<think>", "</think>", "<tool_call>", "</tool_call>"]

CHAT_TEMPLATE = (
    "{{ bos_token }}"
    "{% if tools %}<|start|>tools\n{{ tools | tojson }}<|end|>\n{% endif %}"
    "{% for message in messages %}<|start|>{{ message.role }}\n{{ message.content }}"
    "{% for call in message.tool_calls or [] %}"
    "<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}"
    "<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n"
    "{% if enable_thinking %}<think>\n{% endif %}{% endif %}"
)

_CORPUS = [
    "Question: What is the capital of France? Answer: The capital of France is Paris.",
    "Question: What is two and two? Answer: Two and two is four, and the sum of 12 and 30 is 42.",
    "The user asks, the assistant answers yes or no, and the system has tools.\n\nThat is all there is.",
]
_ATTENTION = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "max_position_embeddings": 2048,
    # Large weights make each token depend on the whole prompt, so that a fault in attention shows.
    "initializer_range": 0.3,
}
_FAMILIES = {
    "mistral": _ATTENTION | {"sliding_window": None},
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 2048, "initializer_range": 0.3},
    "mamba": {"hidden_size": 32, "num_hidden_layers": 2, "state_size": 4, "initializer_range": 0.5},
    "t5": {"d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 2, "num_heads": 4}
    | {"initializer_factor": 3.0, "decoder_start_token_id": 2},
}


@cache
def _vocabulary():
    """A tokenizer trained on `_CORPUS`, as JSON, from which each caller makes a copy of its own."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=384,
        special_tokens=[BOS, END, PAD, *TAGS],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(_CORPUS, trainer)
    tokenizer.post_processor = processors.TemplateProcessing(single=f"{BOS} $A", special_tokens=[(BOS, 0)])
    return tokenizer.to_str()


def tiny_tokenizer(chat_template=CHAT_TEMPLATE):
    """Byte-level BPE that puts BOS before plain text. Its reasoning and tool-call tags are special tokens."""
    from tokenizers import Tokenizer
    from transformers import PreTrainedTokenizerFast

    return PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(_vocabulary()),
        bos_token=BOS,
        eos_token=END,
        pad_token=PAD,
        chat_template=chat_template,
    )


def save_tiny_model(folder, family="llama", seed=0, chat_template=CHAT_TEMPLATE, tokenizer=True, **config):
    """Save a model of any transformers `model_type`, and return its folder. `config` overrides settings."""
    import torch
    import transformers

    vocabulary = tiny_tokenizer(chat_template)
    settings = {"vocab_size": len(vocabulary), "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 2}
    settings = transformers.AutoConfig.for_model(
        family, **settings | _FAMILIES.get(family, _ATTENTION) | config
    )
    seq2seq = settings.is_encoder_decoder
    kind = transformers.AutoModelForSeq2SeqLM if seq2seq else transformers.AutoModelForCausalLM
    transformers.logging.disable_progress_bar()
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        kind.from_config(settings).save_pretrained(folder)
    if tokenizer:
        vocabulary.save_pretrained(folder)
    return Path(folder)


_VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
_QWEN_VISION = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 32}
_MULTIMODAL_ROPE = {
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 1, 1]}
}
_LINEAR_ATTENTION = {"layer_types": ["linear_attention", "full_attention"]} | {
    f"linear_{name}": 4 for name in ("key_head_dim", "value_head_dim", "num_key_heads", "num_value_heads")
}
GEMMA4_LAYERS = {
    "num_hidden_layers": 4,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "sliding_window": 8,
    "num_kv_shared_layers": 2,
    "global_head_dim": 16,
}
GEMMA4_INPUTS = {"hidden_size_per_layer_input": 8, "vocab_size_per_layer_input": 512}
_SEES_IMAGES_WHOLE = {"use_bidirectional_attention": "vision", "final_logit_softcapping": 5.0}
# For each family, the settings of its text part and of its vision part.
_VISION_FAMILIES = {
    "qwen3_5": (_LINEAR_ATTENTION, _QWEN_VISION),
    "qwen2_5_vl": (_MULTIMODAL_ROPE, _QWEN_VISION),
    "qwen3_vl": (_MULTIMODAL_ROPE, _QWEN_VISION | {"deepstack_visual_indexes": []}),
    "llava": ({"model_type": "llama"}, _VISION | {"model_type": "clip_vision_model"}),
    "mistral3": ({"model_type": "mistral", "sliding_window": None}, _VISION | {"model_type": "pixtral"}),
    "gemma3": ({}, _VISION),
    "gemma4": (GEMMA4_LAYERS | GEMMA4_INPUTS | _SEES_IMAGES_WHOLE, _VISION | {"num_key_value_heads": 2}),
    "gemma4_unified": (GEMMA4_LAYERS | _SEES_IMAGES_WHOLE, {"mm_embed_dim": 16, "output_proj_dims": 16}),
}


def save_tiny_vision_model(folder, family):
    """Save a whole vision-language model."""
    import torch
    import transformers

    vocabulary, (text, vision) = tiny_tokenizer(), _VISION_FAMILIES[family]
    ids = {"vocab_size": len(vocabulary), "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 2}
    settings = transformers.AutoConfig.for_model(
        family, text_config=_ATTENTION | ids | text, vision_config=dict(vision), tie_word_embeddings=False
    )
    transformers.logging.disable_progress_bar()
    with torch.random.fork_rng():
        torch.manual_seed(0)
        transformers.AutoModelForImageTextToText.from_config(settings).save_pretrained(folder)
    vocabulary.save_pretrained(folder)
