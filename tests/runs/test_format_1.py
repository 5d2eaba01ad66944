"""`format-1/` is a run as format 1 stores it. Never make it again: every later version must open it."""

import json
from pathlib import Path

import pytest

from pytest_modeleval.gates.verdict import decide
from pytest_modeleval.records import Key
from pytest_modeleval.runs.store import load_finished_run

FOLDER = Path(__file__).with_name("format-1")


def stored(name):
    return [json.loads(line) for line in (FOLDER / f"{name}.jsonl").read_bytes().splitlines()]


def fields(record):
    return {name: getattr(record, name) for name in record.__dataclass_fields__}


def holds(whole, part):
    """Later versions may add fields."""
    if isinstance(part, dict):
        return all(holds(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part and isinstance(whole, bool) == isinstance(part, bool)


def test_every_setting_and_item_is_read():
    run, manifest = load_finished_run(FOLDER), json.loads((FOLDER / "manifest.json").read_bytes())
    del manifest["format"], manifest["files"], manifest["seal"]
    assert holds(run.manifest.model_dump(), manifest)
    assert holds([fields(item) for items in run.items.values() for item in items.values()], stored("items"))


@pytest.mark.parametrize(
    ("name", "rows"),
    [("outputs", 10), ("scores", 34), ("confidence", 8), ("baseline_outputs", 10), ("baseline_scores", 34)],
)
def test_every_row_is_read(name, rows):
    run = load_finished_run(FOLDER)
    results = run.baseline if name.startswith("baseline") else run.results
    table = getattr(results, name.removeprefix("baseline_").replace("outputs", "replies"))
    assert len(stored(name)) == rows
    for row in stored(name):
        found = table[Key(row.pop("suite"), row.pop("id"), row.pop("trial"))]
        assert holds(fields(found[row.pop("metric")] if "metric" in row else found), row)


def test_its_verdict_stands_and_the_commands_take_it(project):
    report = decide(load_finished_run(FOLDER))
    assert [gate.name for gate in report.gates if not gate.passed] == ["sums::correct max_drop 0.1"]
    status, text = project.cli("show", FOLDER)
    assert (status, "sums::02" in text, "<think>Add.</think>7 ✓" in text) == (0, True, True)
    assert project.cli("compare", FOLDER, FOLDER, "--out", "again")[0] == 0
