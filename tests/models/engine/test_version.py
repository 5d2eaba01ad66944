"""The reply cache is keyed on `ENGINE_VERSION`, so the engine's replies may change only when it does."""

import pytest

from pytest_modeleval.models.engine.model import ENGINE_VERSION
from tests.models.engine.recording import (
    FAMILIES,
    changed_cases,
    read_recording,
    run_cases,
    write_recording,
)

RECORD_AGAIN = "run: python -m tests.models.engine.recording"


def assert_as_recorded(folder, family):
    version, recorded = read_recording()
    assert version == ENGINE_VERSION, f"The recording is of another version, so {RECORD_AGAIN}"

    results = run_cases(folder, family)

    changed = changed_cases(recorded, results)
    assert {name: results[name] for name in changed} == {name: recorded[name] for name in changed}, (
        f"Caches would still give the old replies. If this is meant, raise ENGINE_VERSION and {RECORD_AGAIN}"
    )
    assert set(results) == {name for name in recorded if name.startswith(f"{family}:")}, (
        f"Cases were added or dropped, so {RECORD_AGAIN}"
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_replies_are_those_recorded_under_this_version(tmp_path, family):
    assert_as_recorded(tmp_path, family)


def test_so_are_those_of_the_other_code_paths(tmp_path, each_path):
    assert_as_recorded(tmp_path, "llama")


@pytest.mark.parametrize(
    "change", [{"output": "Rome"}, {"logprobs": {"a": -1.02}}, {"logprobs": {}}, {"finish_reason": "stop"}]
)
def test_a_changed_reply_is_recorded_only_under_a_higher_version(tmp_path, change):
    path, reply = tmp_path / "recording.json", {"output": "Paris", "logprobs": {"a": -1.0}}
    write_recording({"case": reply}, 5, path)

    with pytest.raises(SystemExit, match="raise ENGINE_VERSION first: case"):
        write_recording({"case": reply | change}, 5, path)
    with pytest.raises(SystemExit, match="went back"):
        write_recording({"case": reply | change}, 4, path)
    assert read_recording(path) == (5, {"case": reply})

    write_recording({"case": reply | change}, 6, path)
    assert read_recording(path) == (6, {"case": reply | change})


def test_new_cases_and_rounding_need_no_new_version(tmp_path):
    path = tmp_path / "recording.json"
    write_recording({"old": [-1.0]}, 5, path)
    write_recording({"old": [-1.00001], "new": [-2.0]}, 5, path)
    assert read_recording(path) == (5, {"old": [-1.0], "new": [-2.0]})
