"""The package as users get it, outside the checkout and with only the dependencies that it declares."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_a_wheel_and_a_git_url_both_give_a_working_starter(tmp_path):
    def run(*command, folder=tmp_path, status=0):
        environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    run(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT)
    run(sys.executable, "-m", "venv", "venv")
    bin_ = tmp_path / "venv/bin"
    wheel = next(tmp_path.glob("*.whl"))
    for name, source in (
        ("wheel", [wheel]),
        ("git", ["--force-reinstall", "--no-deps", f"git+{ROOT.as_uri()}"]),
    ):
        run(bin_ / "pip", "install", "--no-compile", *source)
        folder = tmp_path / name
        folder.mkdir()
        (folder / "m.py").write_text(
            "def good(messages): return str(eval(messages[-1]['content'].partition('=')[0]))\n"
            "def bad(messages): return '9'"
        )
        run(bin_ / "modeleval", "init", folder=folder)
        assert "60 skipped" in run(bin_ / "pytest", folder=folder)
        run(bin_ / "pytest", "--model", "py:m:good", "--modeleval-out", "runs/base", folder=folder)
        printed = run(
            bin_ / "pytest", "--model", "py:m:bad", "--baseline", "runs/base", folder=folder, status=1
        )
        assert "FAILED starter::correct" in printed
        assert (folder / "runs/base/report.html").is_file()
        assert "[hf]" in run(bin_ / "pytest", "--model", "some/checkpoint", folder=folder, status=4)
