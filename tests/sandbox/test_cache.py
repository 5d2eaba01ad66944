import sqlite3
import subprocess
import sys
from contextlib import closing

from pytest_modeleval.cache import DATABASE
from pytest_modeleval.sandbox.bubblewrap import Limits, Tools
from pytest_modeleval.sandbox.process import run_cached

FRESH = "cat /proc/sys/kernel/random/uuid"


def result(script=FRESH, version="1", stdin=""):
    return run_cached(["sh", "-c", script], Tools(version), Limits(), stdin)


def test_a_result_is_kept_by_code_and_toolchain():
    assert result() == result()
    assert len({result().out, result(version="2").out, result(stdin="other").out}) == 3


def test_a_time_out_or_a_kill_is_not_kept(endless_sleep):
    for script in (f"{FRESH}; {endless_sleep}", f"{FRESH}; kill -9 $$"):
        assert result(script).out != result(script).out


def test_a_damaged_entry_is_built_again(cache_folder):
    first = result()
    with closing(sqlite3.connect(cache_folder / DATABASE)) as database, database:
        database.execute("UPDATE entries SET value = ?", [b'[0, "", ""]'])
    assert result().out not in (first.out, "")


def test_processes_that_ask_together_share_one_run():
    script = f"from tests.sandbox.test_cache import *; print(result('sleep 0.5; {FRESH}').out)"
    processes = [subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) for _ in range(3)]
    (only,) = {process.communicate()[0] for process in processes}
    assert len(only.strip()) == 36
