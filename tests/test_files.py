"""Writing a file whole."""

import signal
import subprocess
import sys

from pytest_modeleval.files import write_text

KILLED_WHILE_WRITING = """
import os, signal, sys
from pathlib import Path
from pytest_modeleval.files import write_text

os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)
write_text(Path(sys.argv[1]), "second")
"""


def test_a_kill_keeps_the_old_file_and_the_next_write_clears_its_draft_away(tmp_path):
    path, users_own = tmp_path / "scores [1].jsonl", tmp_path / ".notes.1.draft"
    users_own.touch()
    write_text(path, "first")
    killed = subprocess.run([sys.executable, "-c", KILLED_WHILE_WRITING, path], check=False)
    assert (killed.returncode, path.read_text(), len([*tmp_path.iterdir()])) == (-signal.SIGKILL, "first", 3)
    write_text(path, "third")
    assert (path.read_text(), set(tmp_path.iterdir())) == ("third", {path, users_own})
