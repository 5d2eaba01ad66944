"""A checkpoint's host starts before collection, and the run is the same as if it had started after."""

import sys
from contextlib import closing

import pytest

from pytest_modeleval.evaluation import running
from pytest_modeleval.evaluation.early_hosts import start_early_hosts
from pytest_modeleval.evaluation.options import Options
from pytest_modeleval.host import client
from pytest_modeleval.host.client import Host
from pytest_modeleval.models.backend import ModelOptions


class Noting:
    def open_early(self, options, will_generate):
        self.role = options.role


@pytest.mark.parametrize(
    ("options", "roles"),
    [
        (
            Options("new", ("old", "replies.jsonl", "py:app:answer", "new")),
            {"new": "model", "old": "baseline"},
        ),
        (Options("http://127.0.0.1:1/v1#name", ("old",)), {"old": "baseline"}),
        (Options("new", ("old",), serve="vllm"), {}),
        (Options("new.gguf"), {}),
    ],
)
def test_only_checkpoints_for_our_engine_get_one(options, roles):
    assert {name: host.role for name, host in start_early_hosts(options, Noting).items()} == roles


@pytest.fixture
def host(monkeypatch):
    # pytest changes this between a fixture and its test.
    monkeypatch.setattr(client, "_SET_BY_IMPORTS", (*client._SET_BY_IMPORTS, "PYTEST_CURRENT_TEST"))
    with closing(Host()) as host:
        yield host


def test_it_finds_the_modules_that_collection_made_importable(host, tmp_path, monkeypatch):
    (tmp_path / "found_late.py").write_text("def answer(messages): return 'a'")
    host.open_early(ModelOptions(str(tmp_path / "no such checkpoint")), will_generate=False)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("HF_XET_HIGH_PERFORMANCE", "1")
    assert host.catch_up()
    assert host.open(ModelOptions("py:found_late:answer")).result(60).name == "py:found_late:answer"


@pytest.mark.parametrize("change", ["variable", "directory", "library"])
def test_it_is_given_up_after_a_change_that_it_cannot_follow(change, host, tmp_path, monkeypatch):
    if change == "variable":
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7,3")
    elif change == "directory":
        monkeypatch.chdir(tmp_path)
    else:
        (tmp_path / "transformers.py").touch()
        monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    assert not host.catch_up()
    assert host.keeps_conversations().exception(60)


REPLACING = """
import shutil

def pytest_collection(session):
    evaluation = session.config.pluginmanager.get_plugin("modeleval-controller")._evaluation
    [host] = evaluation._early_hosts.values()
    # Calls are answered in order, so it has hashed the old weights by the time that this one is.
    host.has_failed().exception()
    shutil.copy("other/model.safetensors", "ckpt")
"""


@pytest.mark.slow
def test_weights_that_are_replaced_during_collection_are_the_ones_that_run(project, monkeypatch):
    from tests.models.engine.reference import open_model
    from tests.tiny_models import save_tiny_model

    project.suite("[decoding]\nmax_new_tokens = 6\n", n=3)
    save_tiny_model(project.path / "ckpt")
    save_tiny_model(project.path / "other", seed=1)
    project.run("ckpt", out="old")

    started = []
    monkeypatch.setattr(running, "Host", lambda *args: started.append(Host(*args)) or started[-1])
    project.write("conftest.py", REPLACING)
    project.run("ckpt", out="new")
    assert len(started) == 1

    stored_hash = project.read("new/manifest.json")["subject"]["model"]["hash"]
    assert stored_hash == open_model(project.path / "other").identity.hash
    old, new = ([row["output"] for row in project.read(f"{run}/outputs.jsonl")] for run in ("old", "new"))
    assert old != new
