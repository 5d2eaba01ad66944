import hashlib
import os
import random
import shutil
import threading
from contextlib import closing
from types import SimpleNamespace

import pytest

from pytest_modeleval.errors import RunStopped
from pytest_modeleval.models.backend import ModelOptions
from pytest_modeleval.models.checkpoint import identity
from pytest_modeleval.models.checkpoint.files import find_checkpoint
from pytest_modeleval.models.checkpoint.stamps import stamp_of
from pytest_modeleval.models.engine import weights
from pytest_modeleval.models.engine.model import open_early
from tests.models.checkpoint.editing import edit
from tests.models.engine.reference import Reference, Remembering, chat, forgetful, open_model, written
from tests.tiny_models import save_tiny_model


def test_the_hash_follows_what_inference_reads(ckpt, tiny):
    before = open_model(ckpt)
    for name in ("optimizer.pt", "trainer_state.json", "README.md", "optimizer.safetensors"):
        (ckpt / name).write_text("not for inference")
    assert open_model(ckpt).identity.hash == before.identity.hash == open_model(tiny).identity.hash
    assert before.identity.name == "ckpt"

    keys = {before.cache_key, open_model(ckpt, dtype="bfloat16").cache_key}
    for change in (
        lambda: save_tiny_model(ckpt, seed=1),
        lambda: edit(ckpt / "config.json", rms_norm_eps=0.1),
        lambda: edit(ckpt / "generation_config.json", eos_token_id=9),
        lambda: (ckpt / "chat_template.jinja").write_text("{{ messages }}"),
    ):
        change()
        keys.add(open_model(ckpt).cache_key)
    assert len(keys) == 6


def test_files_are_hashed_again_only_when_touched(tiny, tmp_path, monkeypatch):
    folder, memo, hashed = shutil.copytree(tiny, tmp_path / "ckpt"), Remembering(), []
    file, hash_file = folder / "model.safetensors", identity._hash_file
    monkeypatch.setattr(identity, "_CLOCK_TICK_NS", 0)
    before, stat = open_model(folder, memo).cache_key, file.stat()
    identity._hash_once_settled.cache_clear()
    monkeypatch.setattr(identity, "_hash_file", lambda *a: hashed.append(a[0]) or hash_file(*a))
    assert (open_model(folder, memo).cache_key, hashed) == (before, [])

    # Retrained in place: the same inode, size and modification time.
    file.write_bytes((save_tiny_model(tmp_path / "other", seed=1) / file.name).read_bytes())
    os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert open_model(folder, memo).cache_key != before
    assert hashed == [file]


def test_a_files_hash_is_its_sha256_however_many_blocks_it_takes(tmp_path, monkeypatch):
    monkeypatch.setattr(identity, "_BLOCK_BYTES", 100)
    files = {str(size): tmp_path / str(size) for size in (0, 1, 100, 101, 200, 201, 300, 1234, 9999)}
    for size, file in files.items():
        file.write_bytes(random.Random(size).randbytes(int(size)))
    expected = {name: hashlib.sha256(file.read_bytes()).hexdigest() for name, file in files.items()}
    files["absent"] = tmp_path / "absent"
    stamps = {name: stamp_of(file) for name, file in files.items()}
    assert identity.hash_files(files, stamps, Remembering()) == expected | {"absent": None}


@pytest.fixture
def large(ckpt, monkeypatch):
    """A checkpoint that counts as large, and as saved just now."""
    monkeypatch.setattr(identity, "_LARGE_BYTES", 1000)
    monkeypatch.setattr(identity, "_CLOCK_TICK_NS", 3 * 10**8)
    os.utime(ckpt / "model.safetensors")
    return find_checkpoint(ModelOptions(str(ckpt)))


@pytest.fixture
def slow_hashing(monkeypatch):
    """The weights' hash is not ready until `may_end` is set."""
    hashing, hash_file = SimpleNamespace(may_end=threading.Event(), times=0), identity._hash_file

    def hash_slowly(path, stamp):
        if path.name == "model.safetensors":
            hashing.times += 1
            assert hashing.may_end.wait(120)
        return hash_file(path, stamp)

    monkeypatch.setattr(identity, "_hash_file", hash_slowly)
    yield hashing
    hashing.may_end.set()


@pytest.fixture
def loads(monkeypatch, slow_hashing):
    """For each load of weights, whether the hashing was still under way. The first lets that end."""
    during_hashing, load = [], weights.load_weights

    def load_and_note(*arguments):
        during_hashing.append(not slow_hashing.may_end.is_set())
        try:
            return load(*arguments)
        finally:
            slow_hashing.may_end.set()

    monkeypatch.setattr(weights, "load_weights", load_and_note)
    return during_hashing


def test_new_weights_are_hashed_once_and_in_the_background(large, slow_hashing):
    memo = Remembering()
    assert identity.start_hashing(large, memo)
    assert identity.start_hashing(large, memo)
    slow_hashing.may_end.set()
    identity.wait_until_settled(large)
    assert identity.hash_checkpoint(large, memo) == identity.hash_checkpoint(large, forgetful)
    assert not identity.start_hashing(large, memo)
    assert slow_hashing.times == 1


def test_new_weights_load_once_while_they_are_hashed(large, ckpt, tiny, slow_hashing, loads):
    memo = Remembering()
    open_early(ModelOptions(str(ckpt)), memo, will_generate=False)
    with closing(open_model(ckpt, memo, runs_first=True)) as model:
        [reply] = [future.result(120) for future in model.submit([chat("a")])]
    assert (loads, slow_hashing.times) == ([True], 1)
    assert model.identity.hash == open_model(tiny).identity.hash
    assert written([reply]) == [Reference(tiny).reply(chat("a"))]


def test_they_wait_if_a_baseline_needs_the_memory_first(large, ckpt, slow_hashing, loads, monkeypatch):
    def hash_at_last(*arguments):
        slow_hashing.may_end.set()
        return identity.hash_checkpoint(*arguments)

    monkeypatch.setattr("pytest_modeleval.models.checkpoint.reader.hash_checkpoint", hash_at_last)
    open_model(ckpt)
    assert loads == []


def test_a_fault_in_loading_early_is_reported_with_the_first_request(ckpt, large, loads):
    edit(ckpt / "config.json", num_hidden_layers=3)
    [future] = open_model(ckpt, runs_first=True).submit([chat("a")])
    with pytest.raises(RunStopped, match="do not fit"):
        future.result(120)
    assert loads == [True, False]


def test_weights_that_change_between_loading_and_hashing_stop_the_run(large, ckpt, slow_hashing, monkeypatch):
    memo, load = Remembering(), weights.load_weights

    def load_then_train(*arguments):
        model = load(*arguments)
        save_tiny_model(ckpt, seed=1)
        slow_hashing.may_end.set()
        return model

    monkeypatch.setattr(weights, "load_weights", load_then_train)
    with pytest.raises(RunStopped, match="changed while the model was being loaded"):
        open_model(ckpt, memo, runs_first=True)
    assert open_model(ckpt, memo).identity.hash == open_model(ckpt).identity.hash
