import json
import shutil

import pytest
import torch
from safetensors.torch import load_file

from pytest_modeleval.errors import Misuse
from pytest_modeleval.models.engine.embeddings import Embedder
from tests.models.checkpoint.editing import edit


@pytest.mark.parametrize("named_by", ["default", "config", "index"])
def test_a_pickle_is_never_loaded(tiny, tmp_path, named_by):
    folder = shutil.copytree(tiny, tmp_path / "encoder")
    tensors = load_file(tiny / "model.safetensors")
    (folder / "model.safetensors").unlink()
    pickle = "pytorch_model.bin" if named_by == "default" else "adapter_model.bin"
    torch.save(tensors, folder / pickle)
    if named_by == "config":
        edit(folder / "config.json", transformers_weights=pickle)
    elif named_by == "index":
        index = {"metadata": {}, "weight_map": dict.fromkeys(tensors, pickle)}
        (folder / "model.safetensors.index.json").write_text(json.dumps(index))

    with pytest.raises(Misuse, match="cannot embed text"):
        Embedder(str(folder))
