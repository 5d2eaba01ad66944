import hashlib
import os
import random
import shutil
import threading

import pytest

from pytest_modeleval.errors import RunStopped
from pytest_modeleval.models.backend import ModelOptions
from pytest_modeleval.models.checkpoint import identity
from pytest_modeleval.models.checkpoint.files import find_checkpoint
from pytest_modeleval.models.checkpoint.stamps import stamp_of
from tests.models.checkpoint.editing import edit
from tests.models.engine.reference import Remembering, open_model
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
    identity._hash_settled_file.cache_clear()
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


def test_new_weights_are_hashed_once_and_beside_other_work(large, monkeypatch):
    memo, hashed, hash_file = Remembering(), [], identity._hash_file
    both_at_work = threading.Barrier(2, timeout=60)

    def hash_in_company(path, stamp):
        hashed.append(path.name)
        if path.name == "model.safetensors":
            both_at_work.wait()
        return hash_file(path, stamp)

    monkeypatch.setattr(identity, "_hash_file", hash_in_company)
    identity.hash_large_files(large, memo, meanwhile=both_at_work.wait)
    identity.hash_large_files(large, memo, meanwhile=lambda: pytest.fail("they are known by now"))
    identity.hash_checkpoint(large, memo)
    identity.hash_checkpoint(large, lambda key, compute: compute())
    assert hashed.count("model.safetensors") == 1


def test_weights_that_change_beside_the_hashing_stop_the_run(large, ckpt):
    memo = Remembering()
    with pytest.raises(RunStopped, match="changed while the model was being loaded"):  # noqa: PT012
        identity.hash_large_files(large, memo, meanwhile=lambda: save_tiny_model(ckpt, seed=1))
        identity.hash_checkpoint(large, memo)
    assert open_model(ckpt, memo).identity.hash == open_model(ckpt).identity.hash
