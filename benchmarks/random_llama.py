"""A Llama of random weights with a made-up language, for timing without a network.

Each word of the language is one token of four characters, as in English on average. The model never ends a
reply, so every program that runs it writes the same number of tokens.
"""

import string
from itertools import islice, product
from pathlib import Path
from typing import NamedTuple

START, END = "<|im_start|>", "<|im_end|>"
CHAT_TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
CONTEXT = 4096
VOCABULARY = 49_152
WORDS = ["".join(letters) for letters in product(string.ascii_lowercase, repeat=3)]


class Shape(NamedTuple):
    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int
    num_key_value_heads: int
    tie_word_embeddings: bool


SHAPES = {
    "7.4B": Shape(4096, 14336, 32, 32, 8, tie_word_embeddings=False),
    "135M": Shape(576, 1536, 30, 9, 3, tie_word_embeddings=True),
    "tiny": Shape(64, 128, 2, 2, 1, tie_word_embeddings=False),
}
"""The second is SmolLM2-135M's."""


def text(chance, tokens):
    return " ".join(chance.choices(WORDS, k=tokens))


def save(shape: Shape, folder: Path, device: str):
    """Save it in bfloat16, as `save_pretrained` does by default. `folder` appears only once it is whole."""
    import torch
    import transformers

    tokenizer = _tokenizer()
    config = transformers.LlamaConfig(
        **shape._asdict(),
        vocab_size=VOCABULARY,
        max_position_embeddings=CONTEXT,
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
    )
    torch.manual_seed(0)
    with torch.device(device):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    # A logit of zero is never the largest.
    model.lm_head.weight.data[tokenizer.convert_tokens_to_ids([START, END])] = 0

    unfinished = folder.with_name(f"{folder.name}-unfinished")
    transformers.logging.disable_progress_bar()
    model.save_pretrained(unfinished)
    tokenizer.save_pretrained(unfinished)
    unfinished.rename(folder)


def _tokenizer():
    """Byte-level BPE, whose merges build each word from the space before it, one letter at a time."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    tokens = [START, END, *sorted(pre_tokenizers.ByteLevel.alphabet())]
    spellings = (
        letters for length in range(1, 5) for letters in product(string.ascii_lowercase, repeat=length)
    )
    # Byte-level BPE writes a space as Ġ.
    words = ["Ġ" + "".join(letters) for letters in islice(spellings, VOCABULARY - len(tokens))]
    ids = {token: number for number, token in enumerate(tokens + words)}
    tokenizer = Tokenizer(models.BPE(ids, [(word[:-1], word[-1]) for word in words]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens([START, END])
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token=END, pad_token=END, chat_template=CHAT_TEMPLATE
    )
