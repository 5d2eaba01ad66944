"""Each guard is tried on files and listeners that the test sets up, and every hog is bounded."""

import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from pytest_modeleval.errors import Misuse
from pytest_modeleval.sandbox import bubblewrap
from pytest_modeleval.sandbox.bubblewrap import MIB, Limits, Tools
from pytest_modeleval.sandbox.process import SandboxError, run

NO_TOOLS = Tools("none")
SPAWN_40 = "n=0; while [ $n -lt 40 ]; do sleep 600 & n=$((n + 1)); echo $n; done"


def shell(script, tools=NO_TOOLS, stdin=b"", **limits):
    return run(["bash", "-c", script], tools, Limits(**limits), stdin)


def alive(mark):
    return [p for p in psutil.process_iter(["cmdline"]) if mark in " ".join(p.info["cmdline"] or [])]


def soon(condition):
    deadline = time.monotonic() + 120
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def test_input_output_and_status_pass_through():
    finished = shell("cat; echo oops >&2; exit 3", stdin=b"x" * 300_000)
    assert (finished.status, finished.out, finished.err, finished.limit) == (3, "x" * 300_000, "oops\n", None)


def test_a_command_need_not_read_its_input():
    assert shell("true", stdin=b"x" * 300_000).status == 0


def test_each_run_starts_in_an_empty_folder():
    assert shell("echo a > left; echo b > /tmp/behind; cat left").out == "a\n"
    assert shell("ls -A; ls -A /tmp").out == "scratch\n"


def test_no_process_sees_the_environment(monkeypatch):
    monkeypatch.setenv("ANSWER_KEY", "swordfish")
    seen = shell("env; cat /proc/*/environ").out
    assert "PATH=" in seen
    assert "swordfish" not in seen


def test_a_toolchain_shows_without_the_project_or_home_around_it(tmp_path, monkeypatch):
    home = tmp_path / "home"
    tool = home / "project" / ".venv"
    tool.mkdir(parents=True)
    (tool / "tool").write_text("visible")
    (home / "token").write_text("secret")
    (home / "project" / "answers").write_text("secret")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.chdir(home / "project")
    found = shell(f"find {home} -type f -exec cat {{}} +", Tools("", (tool,)))
    assert found.out == "visible"


def test_a_project_inside_a_toolchain_is_covered(tmp_path):
    suite = tmp_path / "toolchain" / "suite"
    (suite / "venv").mkdir(parents=True)
    (suite / "answers").write_text("secret")
    (suite / "venv" / "tool").write_text("inner")
    tools = Tools("", (suite.parent, suite / "venv"), hidden=(suite,))
    assert (
        shell(f"find {suite.parent} -type f -exec cat {{}} +; touch {suite}/new && echo wrote", tools).out
        == "inner"
    )


def test_only_the_scratch_folder_is_writable(tmp_path):
    tool = tmp_path / "tool"
    tool.mkdir()
    tool.chmod(0o777)
    script = f"for place in {tool} / /dev .; do touch $place/new && echo $place; done"
    assert shell(script, Tools("", (tool,))).out == ".\n"
    assert not list(tool.iterdir())


def test_a_listener_outside_cannot_be_reached():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        script = f"echo hello > /dev/tcp/127.0.0.1/{listener.getsockname()[1]}"
        assert shell(script).status != 0
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
        assert subprocess.run(["bash", "-c", script], check=False).returncode == 0


def test_the_time_limit_ends_every_process(mark, endless_sleep):
    assert shell(f"setsid {endless_sleep} & {endless_sleep}").limit == "hit the time limit of 60 s"
    assert soon(lambda: not alive(mark))


def test_closing_its_pipes_does_not_free_a_command_from_the_time_limit(endless_sleep):
    assert "time limit" in shell(f"exec <&- >&- 2>&-; {endless_sleep}").limit


def test_a_background_process_ends_with_the_command(mark):
    assert shell(f"setsid sleep {mark} & echo done").limit is None
    assert soon(lambda: not alive(mark))


@pytest.mark.parametrize("in_worker", [False, True])
def test_nothing_outlives_a_killed_pytest(mark, in_worker):
    script = (
        "import os; from pytest_modeleval.sandbox.process import *;"
        "run(['sh', '-c', 'setsid sleep $0 & sleep $0', os.environ['MARK']], Tools(''), Limits())"
    )
    command = [sys.executable, "-c", script]
    if in_worker:
        command = ["sh", "-c", 'PYTEST_XDIST_WORKER=gw0 "$@" 2>/dev/null; true', "sh", *command]
    with subprocess.Popen(command, env=os.environ | {"MARK": mark}) as parent:
        try:
            assert soon(lambda: len(alive(f"sleep {mark}")) == 2)
        finally:
            parent.kill()
    assert soon(lambda: not alive(mark))


def test_the_process_limit_holds():
    counts = [
        int(run(["sh", "-c", SPAWN_40], NO_TOOLS, Limits(processes=n)).out.split()[-1]) for n in (12, 60)
    ]
    assert counts[0] < 12
    assert counts[1] == 40


def test_the_process_limit_holds_for_an_ordinary_user(monkeypatch):
    other = {"user": 65534, "group": 65534, "extra_groups": []} if os.getuid() == 0 else {}
    monkeypatch.setattr(bubblewrap.os, "getuid", lambda: 65534)
    command = [*bubblewrap.sandbox_prefix(NO_TOOLS, Limits(processes=12)), "sh", "-c", SPAWN_40]
    finished = subprocess.run(command, capture_output=True, text=True, env={}, cwd="/", check=False, **other)
    assert 5 < int(finished.stdout.split()[-1]) < 12


def test_root_in_a_container_has_the_sandbox_and_its_process_limit():
    script = (
        "from tests.sandbox.test_process import *\n"
        "print(run(['sh', '-c', 'id -u;' + SPAWN_40], NO_TOOLS, Limits(processes=12)).out)"
    )
    contained = ["setpriv", "--bounding-set=-sys_admin"] * (os.getuid() == 0)
    root = Path(__file__).parents[2]
    said = subprocess.check_output([*contained, sys.executable, "-c", script], text=True, cwd=root).split()
    assert int(said[0]) != 0
    assert 5 < int(said[-1]) < 12


def test_one_process_cannot_pass_the_memory_limit():
    script = "dd if=/dev/zero of=/dev/null bs=100M count=1"
    assert shell(script, memory=200 * MIB).status == 0
    assert "memory exhausted" in shell(script, memory=50 * MIB).err


def test_several_processes_share_the_memory_limit():
    script = "for n in 1 2 3 4; do dd if=/dev/zero bs=30M count=1 | sleep 600 & done; wait"
    assert shell(script, memory=80 * MIB).limit == "hit the memory limit of 80 MiB"


def test_the_file_size_limit_holds_for_one_file_and_for_all():
    assert "file size limit" in shell("exec truncate -s 3M big", disk=2 * MIB).limit
    assert "No space" in shell("for n in 1 2 3; do head -c 1M /dev/zero > $n; done", disk=2 * MIB).err


def test_the_output_limit_holds():
    finished = shell("head -c 20M /dev/zero >&2", output=MIB)
    assert finished.limit == "hit the output limit of 1 MiB"
    assert len(finished.stderr) < 2 * MIB


def test_without_bubblewrap_nothing_runs(tmp_path, monkeypatch):
    touch = shutil.which("touch")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(Misuse, match="apt install bubblewrap"):
        run([touch, str(tmp_path / "ran")], NO_TOOLS, Limits())
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("status", [0, 1])
def test_a_broken_sandbox_is_an_error_and_no_verdict(tmp_path, monkeypatch, status):
    (tmp_path / "bwrap").write_text(f"#!/bin/sh\necho 'No permissions' >&2\nexit {status}\n")
    Path(tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SandboxError, match="did not start: No permissions"):
        shell("true")


def test_a_missing_program_is_an_error_and_no_verdict():
    with pytest.raises(SandboxError, match="no-such-compiler: not found"):
        run(["no-such-compiler"], NO_TOOLS, Limits())
