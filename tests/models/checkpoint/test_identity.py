import os
import shutil

from pytest_modeleval.models.checkpoint import identity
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
    file, file_digest = folder / "model.safetensors", identity.hashlib.file_digest
    monkeypatch.setattr(identity, "_CLOCK_TICK_NS", 0)
    before, stat = open_model(folder, memo).cache_key, file.stat()
    monkeypatch.setattr(
        identity.hashlib, "file_digest", lambda *a: hashed.append(a[0].name) or file_digest(*a)
    )
    assert (open_model(folder, memo).cache_key, hashed) == (before, [])

    # Retrained in place: the same inode, size and modification time.
    file.write_bytes((save_tiny_model(tmp_path / "other", seed=1) / file.name).read_bytes())
    os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert open_model(folder, memo).cache_key != before
    assert hashed == [str(file)]
