"""Sentence embeddings, for finding items that paraphrase training data. This uses neither engine."""

from collections.abc import Sequence
from importlib.util import find_spec

import numpy as np
from numpy.typing import NDArray

from pytest_modeleval.errors import Misuse, describe
from pytest_modeleval.files import encode
from pytest_modeleval.models.backend import ModelOptions
from pytest_modeleval.models.checkpoint.source import locate
from pytest_modeleval.models.engine.hub_code import hide_hub_kernels

_MOST_TOKENS = 256
_BATCH_SIZE = 16
_ENCODER_FILES = ("*.json", "*.safetensors", "*.txt", "*.model")


class Embedder:
    """Embeds a text as the mean of an encoder's last hidden states, scaled to length 1."""

    def __init__(self, name: str) -> None:
        """`name` is a folder or a hub id. Raises `Misuse` if that model cannot embed text."""
        if not (find_spec("torch") and find_spec("transformers")):
            raise Misuse("--embeddings needs torch. Install pytest-modeleval with its extra [hf].")
        folder = locate(name, _ENCODER_FILES, "--embeddings").folder
        hide_hub_kernels()
        import torch
        from transformers import AutoModel, AutoTokenizer, logging

        from pytest_modeleval.models.checkpoint.files import find_checkpoint

        logging.disable_progress_bar()
        # The default of checkpoints too. `modeleval overlap` has no option for a device, but an empty
        # CUDA_VISIBLE_DEVICES keeps it on the CPU.
        self._device = "cuda" if torch.cuda.is_available() else "cpu"
        try:
            # This refuses pickles, also those that `use_safetensors` lets a config.json or an index name.
            find_checkpoint(ModelOptions(str(folder)))
            self._tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
            model = AutoModel.from_pretrained(
                folder, use_safetensors=True, trust_remote_code=False, use_kernels=False, dtype=torch.float32
            )
            self._model = model.to(self._device).eval()
            self(["A trial.", "A longer trial, to need padding."])
        except Exception as error:
            reason = describe(error).partition("\n")[0]
            raise Misuse(
                f"--embeddings: {name} cannot embed text ({reason}). Name a sentence encoder."
            ) from None

    def __call__(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """The embeddings of one or more texts, as [text, width]. Only a text's first `_MOST_TOKENS` count."""
        # Texts of like length share a batch, so that there is little padding.
        by_length = np.argsort([len(text) for text in texts])
        batches = []
        for start in range(0, len(texts), _BATCH_SIZE):
            batches.append(self._embed([texts[index] for index in by_length[start : start + _BATCH_SIZE]]))
        in_given_order: NDArray[np.float32] = np.concatenate(batches)[np.argsort(by_length)]
        return in_given_order

    def _embed(self, texts: list[str]) -> NDArray[np.float32]:
        import torch

        # A tokenizer refuses half a character, which the round trip turns into an escape.
        valid_texts = [encode(text).decode() for text in texts]
        inputs = self._tokenizer(
            valid_texts, padding=True, truncation=True, max_length=_MOST_TOKENS, return_tensors="pt"
        ).to(self._device)
        with torch.inference_mode():
            hidden = self._model(**inputs).last_hidden_state  # [text, token, width]
            sums = (hidden * inputs["attention_mask"][..., None]).sum(1)
        # The sum and the mean have the same direction.
        return torch.nn.functional.normalize(sums).cpu().numpy()
