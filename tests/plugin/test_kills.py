"""kill -9 at random moments. MODELEVAL_KILLS=50 makes it the long version."""

import os
import random

import psutil
import pytest

from tests.project import until

pytestmark = pytest.mark.slow


def test_no_moment_of_death_damages_a_run_or_passes_one(project):
    project.suite(n=60)
    project.write("worse.py", "import echo\ndef say(messages): return echo.slow(messages).replace('1', 'x')")
    stored = project.content(project.baseline("py:echo:right"))
    arguments = ("py:worse:say", "--modeleval-concurrency", "4")
    assert project.run(*arguments, baseline="base", out="whole").ret == 1
    rng = random.Random(0)
    for number in range(int(os.environ.get("MODELEVAL_KILLS", 4))):
        out = f"run{number}"
        with project.start(*arguments, baseline="base", out=out) as process:
            wait_for_moment(project, process, project.path / out, number, rng)
            process.kill()
            process.communicate()
        assert process.returncode in (-9, 1)
        until(lambda: not hosts_in(project.path))
        # Either the run had been stored whole, and fails its gate, or it does not open and is resumed.
        status, _ = project.cli("compare", "base", out)
        assert status in (1, 4)
        if status == 4:
            assert project.run(*arguments, "--modeleval-resume", baseline="base", out=out).ret == 1
        assert project.content(out) == project.content("whole")
    assert project.content("base") == stored


def wait_for_moment(project, process, folder, number, rng):
    """In turn: until the model has had some calls, and until one of the run's files has been written."""
    calls = len(project.calls()) + rng.randint(1, 60)
    file = folder / rng.choice(["manifest.json", "items.jsonl", "scores.jsonl", "report.json"])
    reached = file.exists if number % 2 else lambda: len(project.calls()) >= calls
    until(lambda: reached() or process.poll() is not None)


def hosts_in(folder):
    found = (process.info for process in psutil.process_iter(["cmdline", "cwd"]))
    return [
        info
        for info in found
        if info["cwd"] == str(folder) and "pytest_modeleval.host.server" in (info["cmdline"] or ())
    ]
