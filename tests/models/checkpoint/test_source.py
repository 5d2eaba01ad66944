import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from pytest_modeleval.errors import Misuse
from tests.models.engine.reference import open_model

COMMIT = "ab" * 20
FIND = """
import sys
from pytest_modeleval.models.checkpoint.files import find_checkpoint
from pytest_modeleval.models.backend import ModelOptions
print(find_checkpoint(ModelOptions(sys.argv[1])).model.commit)
"""


@pytest.mark.parametrize(
    "name", ["ckpt", "./ckpt", "/no/such/ckpt", "~/no-such-ckpt", "out/ckpt-5", "a/b/c", ""]
)
def test_a_missing_path_is_not_looked_for_on_the_hub(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delattr("pytest_modeleval.models.checkpoint.source._download")
    (tmp_path / "out").mkdir()
    with pytest.raises(Misuse, match=f"--baseline: there is no folder '{name}'. Check the path"):
        open_model(name, role="baseline")


def test_a_file_is_not_a_checkpoint(tiny):
    with pytest.raises(Misuse, match=r"is a file. Name the folder"):
        open_model(tiny / "model.safetensors")


@pytest.fixture
def hub(tiny, tmp_path):
    """A hub with one model, lab/tiny. Returns a function that looks a name up, and the paths asked for."""
    extras = (
        "optimizer.pt",
        "pytorch_model.bin",
        "consolidated.safetensors",
        "onnx/config.json",
        "custom.py",
    )
    files = {path.name: path.read_bytes() for path in tiny.iterdir()} | {
        name: name.encode() for name in extras
    }
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(path := self.path.partition("?")[0])
            if "/resolve/" in path:
                body = files[path.partition(f"{COMMIT}/")[2]]
            elif "/tree/" in path:
                tree = [{"type": "file", "path": n, "size": len(b), "oid": sha1(b)} for n, b in files.items()]
                body = json.dumps(tree).encode()
            else:
                siblings = [{"rfilename": name} for name in files]
                body = json.dumps({"id": "lab/tiny", "sha": COMMIT, "siblings": siblings}).encode()
            self.send_response(200 if "lab/tiny" in path else 404)
            for name, value in {
                "Content-Length": len(body),
                "ETag": sha1(body),
                "X-Repo-Commit": COMMIT,
            }.items():
                self.send_header(name, str(value))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        do_HEAD = do_GET

    def sha1(body):
        return hashlib.sha1(body).hexdigest()

    def find(name):
        settings = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path)}
        settings |= {"HF_HUB_OFFLINE": "0", "HF_HUB_CACHE": str(tmp_path / "hub"), "NO_PROXY": "127.0.0.1"}
        done = subprocess.run(
            [sys.executable, "-c", FIND, name], env=os.environ | settings, text=True, capture_output=True
        )
        return done.stdout.strip() or done.stderr

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield find, asked
        server.shutdown()


def test_the_hub_is_asked_for_what_inference_needs_and_a_pinned_commit_only_once(hub, tiny):
    find, asked = hub
    assert find("lab/tiny") == COMMIT
    fetched = {path.partition(f"{COMMIT}/")[2] for path in asked if "/resolve/" in path}
    assert fetched == {path.name for path in tiny.iterdir()}
    asked.clear()
    assert (find(f"lab/tiny@{COMMIT}"), asked) == (COMMIT, [])
    assert "no folder 'lab/other', and lab/other@main could not be fetched" in find("lab/other")
