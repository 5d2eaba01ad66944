import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from itertools import count

import pytest

from pytest_modeleval import cache
from pytest_modeleval.cache import DATABASE, Codec, folder_for_library, get_or_make, get_or_make_folder


@pytest.fixture
def make():
    """Gives 1, 2, 3..., so a value tells how often it has been made."""
    return count(1).__next__


@pytest.fixture
def unwritable(tmp_path, monkeypatch):
    """A cache folder that not even root can make."""
    (tmp_path / "file").touch()
    monkeypatch.setenv("MODELEVAL_CACHE", str(tmp_path / "file" / "cache"))


def folder_in_a_new_process(make):
    cache._checked_folders.clear()
    return get_or_make_folder("key", lambda: {"a": b"%d" % make(), "b": b"same"})


def test_a_value_is_made_once_for_each_key(make, cache_folder):
    assert [get_or_make(key, make) for key in ("a", ["b", 1], "a", ("b", 1))] == [1, 2, 1, 2]
    assert (cache_folder / DATABASE).stat().st_mode & 0o777 == 0o600


def test_errors_and_values_that_cannot_be_kept_are_not_stored(make):
    with pytest.raises(ZeroDivisionError):
        get_or_make("a", lambda: 1 / 0)
    assert get_or_make("a", make, can_keep=lambda _: False) == 1
    assert get_or_make("a", lambda: {make()}) == {2}
    assert [get_or_make("a", make), get_or_make("a", make)] == [3, 3]


def test_a_stale_or_unreadable_value_is_replaced(make):
    assert [get_or_make("a", make, is_current=lambda value: value > 1) for _ in range(3)] == [1, 2, 2]
    assert get_or_make("a", make, Codec(cache.JSON.encode, lambda _: 1 / 0)) == 3
    assert get_or_make("a", make) == 3


@pytest.mark.parametrize("damage", ["value", "swap", "header"])
def test_a_damaged_entry_is_made_again(make, cache_folder, damage):
    assert [get_or_make("a", make), get_or_make("b", make)] == [1, 2]
    if damage == "header":
        (cache_folder / DATABASE).write_bytes(b"junk" * 1000)
    else:
        other = "(SELECT value, checksum FROM entries ORDER BY value DESC)"
        change = "value = CAST('7' AS BLOB)" if damage == "value" else f"(value, checksum) = {other}"
        with closing(sqlite3.connect(cache_folder / DATABASE)) as database, database:
            database.execute(f"UPDATE entries SET {change}")
    assert [get_or_make("a", make), get_or_make("a", make)] == [3, 3]


def test_a_cache_that_cannot_be_written_costs_only_time(make, unwritable):
    assert [get_or_make("a", make), get_or_make("a", make)] == [1, 2]
    folder = get_or_make_folder("key", lambda: {"a": b"%d" % make()})
    assert (folder / "a").read_bytes() == b"3"
    assert get_or_make_folder("key", dict) == folder
    (folder_for_library("tasks") / "data").mkdir(parents=True, exist_ok=True)


def test_a_read_only_database_is_still_read(make, monkeypatch):
    assert get_or_make("a", make) == 1
    connect = sqlite3.connect
    monkeypatch.setattr(sqlite3, "connect", lambda path, **_: connect(f"file:{path}?mode=ro", uri=True))
    assert [get_or_make(key, make) for key in "abba"] == [1, 2, 3, 1]


@pytest.mark.parametrize(
    "damage",
    [
        lambda folder: (folder / "b").write_bytes(b"sane"),
        lambda folder: (folder / "b").unlink(),
        lambda folder: (folder / "c").touch(),
        lambda folder: (folder / cache.CHECKSUM_FILE).unlink(),
    ],
    ids=["changed", "missing", "added", "unfinished"],
)
def test_a_folder_is_made_once_unless_it_is_damaged(make, damage):
    folder = folder_in_a_new_process(make)
    assert (folder_in_a_new_process(make) / "a").read_bytes() == b"1"
    damage(folder)
    assert folder_in_a_new_process(make) == folder
    assert {path.name: path.read_bytes() for path in folder.glob("?")} == {"a": b"2", "b": b"same"}


def test_threads_that_ask_together_share_one_value(make):
    values = []
    threads = [threading.Thread(target=lambda: values.append(get_or_make("a", make))) for _ in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert values == [1] * 8


def test_processes_that_ask_together_share_one_folder():
    script = (
        "import os, time; from pytest_modeleval.cache import get_or_make_folder\n"
        "def make(): time.sleep(0.5); return {'pid': b'%d' % os.getpid()}\n"
        "print((get_or_make_folder('key', make) / 'pid').read_text())"
    )
    processes = [subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) for _ in range(3)]
    (only,) = {process.communicate()[0] for process in processes}
    assert int(only) in [process.pid for process in processes]
