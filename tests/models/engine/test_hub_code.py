"""No library may fetch a kernel from the hub on behalf of a checkpoint."""

import json
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec

import pytest
import transformers

from pytest_modeleval.models.engine.embeddings import Embedder
from pytest_modeleval.models.engine.hub_code import hide_hub_kernels, without_hub_kernels
from tests.models.engine.reference import ask, chat

LOOK = """
    import importlib.util

    def after_loading(question, model):
        model(question.prompt)
        from transformers.utils import is_kernels_available

        return str(bool(is_kernels_available() or importlib.util.find_spec("kernels")))
    """


def test_the_process_that_runs_a_checkpoint_has_no_way_to_hub_kernels(project, tiny):
    pytest.importorskip("kernels")
    project.write("look.py", LOOK)
    project.suite('pipeline = "look:after_loading"\n[decoding]\nmax_new_tokens = 1', n=1)
    project.run(tiny, out="run")
    assert project.read("run/outputs.jsonl")[0]["output"] == "False"


ON_A_CPU_WITH_BF16 = """
import ctypes, sys
from pytest_modeleval.models.backend import ModelOptions
from pytest_modeleval.models.engine.model import LocalModel

def load_library(name):
    library = ctypes.CDLL(name)
    library.has_avx512bf16_cpu = lambda: True
    return library

ctypes.cdll.LoadLibrary = load_library
LocalModel(ModelOptions(sys.argv[1], device="cpu"), lambda _, compute: compute())
import bitsandbytes.backends.cpu.ops as operations
print(operations.gemm_4bit_forward_kernel, sys.modules["kernels"])
"""


def test_bitsandbytes_cannot_fetch_its_kernel(tiny):
    """It tries as it is imported, on a CPU with AVX-512 BF16."""
    pytest.importorskip("kernels")
    command = [sys.executable, "-c", ON_A_CPU_WITH_BF16, tiny]
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}
    assert subprocess.check_output(command, env=offline, text=True).split() == ["None", "None"]


def test_a_module_of_the_user_s_that_has_the_same_name_stays_importable(tmp_path, monkeypatch):
    (tmp_path / "kernels.py").touch()
    with monkeypatch.context() as patch:
        # With only this folder on the path, the hub's package is not installed.
        patch.setattr(sys, "path", [str(tmp_path)])
        patch.delitem(sys.modules, "kernels", raising=False)
        hide_hub_kernels()
        spec = find_spec("kernels")
    assert spec.origin == str(tmp_path / "kernels.py")


def test_nor_are_they_asked_for_where_the_package_was_already_imported(tiny, monkeypatch):
    asked = []
    monkeypatch.setattr(transformers.PreTrainedModel, "set_use_kernels", lambda _, use, *a: asked.append(use))
    ask(tiny, [chat("hi", max_new_tokens=1)])
    Embedder(str(tiny))
    assert asked == [False, False]


def test_a_kernel_that_the_configuration_names_is_not_used(tiny, tmp_path):
    config = shutil.copytree(tiny, tmp_path / "ckpt") / "config.json"
    named = {"attn_implementation": "nobody/no-kernel"}
    config.write_text(json.dumps(json.loads(config.read_text()) | named))
    request = chat("hi", max_new_tokens=4)
    assert ask(tmp_path / "ckpt", [request])[0].output == ask(tiny, [request])[0].output


def test_fp8_weights_are_unpacked():
    from transformers.quantizers import AutoHfQuantizer

    config = without_hub_kernels(transformers.LlamaConfig(quantization_config={"quant_method": "fp8"}))
    assert AutoHfQuantizer.from_config(config.quantization_config).quantization_config.dequantize


def test_a_method_that_has_only_a_hub_kernel_is_refused(project, tiny):
    config = shutil.copytree(tiny, project.path / "ckpt") / "config.json"
    quantized = {"quantization_config": {"quant_method": "eetq"}}
    config.write_text(json.dumps(json.loads(config.read_text()) | quantized))
    project.suite(n=1)
    assert "needs code from the hub, which is never run" in project.refused("ckpt")
