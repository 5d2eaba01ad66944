import json
import os
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
from safetensors.numpy import save_file

from pytest_modeleval.models.serving.keeper import is_alive


class Servers:
    """Stand-ins for vLLM and SGLang on PATH, and checkpoints for them to serve."""

    def __init__(self, folder):
        self.folder = folder

    def checkpoint(self, name="ckpt", weight=0.0, **config):
        folder = self.folder / name
        folder.mkdir(exist_ok=True)
        (folder / "config.json").write_text(json.dumps({"model_type": "unheard_of", **config}))
        (folder / "tokenizer.json").write_text("{}")
        save_file({"weight": np.array([weight])}, folder / "model.safetensors")
        return name

    def adapter(self, name="lora", base="ckpt", **config):
        folder = self.folder / name
        folder.mkdir(exist_ok=True)
        settings = {"peft_type": "LORA", "base_model_name_or_path": base, "r": 48, **config}
        (folder / "adapter_config.json").write_text(json.dumps(settings))
        save_file({"q_proj.lora_A.weight": np.ones(1)}, folder / "adapter_model.safetensors")
        return name

    def starts(self):
        path = self.folder / "starts.jsonl"
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []

    def alive(self):
        """The servers and their workers that are still running."""
        pids = [pid for start in self.starts() for pid in start["pids"]]
        return [process for process in psutil.process_iter() if process.pid in pids and is_alive(process)]


@pytest.fixture
def servers(project, monkeypatch):
    programs = project.path / "bin"
    programs.mkdir()
    source = Path(__file__).with_name("stand_in.py").read_text()
    for name in ("vllm", "sglang"):
        (programs / name).write_text(f"#!{sys.executable} -S\n{source}")
        (programs / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{programs}{os.pathsep}{os.environ['PATH']}")
    servers = Servers(project.path)
    yield servers
    left = servers.alive()
    for process in left:
        process.kill()
    assert not left, "a server outlived its run"
