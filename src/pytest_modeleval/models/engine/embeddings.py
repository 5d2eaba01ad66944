"""Sentence embeddings: the mean of an encoder's last hidden states."""

from collections.abc import Sequence
from importlib.util import find_spec

import numpy as np
from numpy.typing import NDArray

from pytest_modeleval.errors import Misuse, describe
from pytest_modeleval.files import encode
from pytest_modeleval.models.checkpoint.source import locate
from pytest_modeleval.models.engine.hub_code import hide_hub_kernels

MAX_TOKENS = 256
_BATCH = 16


class Embedder:
    def __init__(self, name: str) -> None:
        if not (find_spec("torch") and find_spec("transformers")):
            raise Misuse("--embeddings needs torch. Install pytest-modeleval with its extra [hf].")
        folder = locate(name, ["*.json", "*.safetensors", "*.txt", "*.model"], "--embeddings").folder
        hide_hub_kernels()
        import torch
        from transformers import AutoModel, AutoTokenizer, logging

        logging.disable_progress_bar()
        self._device = "cuda" if torch.cuda.is_available() else "cpu"
        try:
            self._tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
            model = AutoModel.from_pretrained(
                folder, trust_remote_code=False, use_kernels=False, dtype=torch.float32
            )
            self._model = model.to(self._device).eval()
            self(["A trial.", "A longer trial, to need padding."])
        except Exception as error:
            reason = describe(error).partition("\n")[0]
            raise Misuse(
                f"--embeddings: {name} cannot embed text ({reason}). Name a sentence encoder."
            ) from None

    def __call__(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """A vector of length 1 for each text. Tokens past `MAX_TOKENS` are left out."""
        import torch

        order = np.argsort([len(text) for text in texts])
        vectors = []
        for start in range(0, len(order), _BATCH):
            batch = [encode(texts[at]).decode() for at in order[start : start + _BATCH]]
            tokens = self._tokenizer(
                batch, padding=True, truncation=True, max_length=MAX_TOKENS, return_tensors="pt"
            ).to(self._device)
            with torch.inference_mode():
                sums = (self._model(**tokens).last_hidden_state * tokens["attention_mask"][..., None]).sum(1)
            vectors.append(torch.nn.functional.normalize(sums).cpu().numpy())
        ordered: NDArray[np.float32] = np.concatenate(vectors)[np.argsort(order)]
        return ordered
