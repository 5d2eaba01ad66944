"""`format-N/` is a run as a release stored it. Never make one again: every later version must open it."""

import json
from pathlib import Path

import pytest

from pytest_modeleval.comparison.store import load_finished_compared_run
from pytest_modeleval.gates.verdict import decide_run
from pytest_modeleval.records import Key
from pytest_modeleval.runs.store import load_finished_run

FORMAT_1, FORMAT_2 = (Path(__file__).with_name(f"format-{number}") for number in (1, 2))


def stored(folder, name):
    return [json.loads(line) for line in (folder / f"{name}.jsonl").read_bytes().splitlines()]


def fields(record):
    return {name: getattr(record, name) for name in record.__dataclass_fields__}


def holds(whole, part):
    """Later versions may add fields."""
    if isinstance(part, dict):
        return all(holds(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part and isinstance(whole, bool) == isinstance(part, bool)


@pytest.mark.parametrize("folder", [FORMAT_1, FORMAT_2], ids=lambda folder: folder.name)
def test_every_setting_and_item_is_read(folder):
    compared, manifest = (
        load_finished_compared_run(folder),
        json.loads((folder / "manifest.json").read_bytes()),
    )
    del manifest["format"], manifest["files"], manifest["seal"]
    run, [baseline] = compared.run, compared.baselines
    read = (
        run.manifest.model_dump() | compared.terms.model_dump() | {"baseline": baseline.record.model_dump()}
    )
    assert holds(read, manifest)
    assert holds(
        [fields(item) for items in run.items.values() for item in items.values()], stored(folder, "items")
    )


@pytest.mark.parametrize(
    ("folder", "name", "rows"),
    [
        (FORMAT_1, "outputs", 10),
        (FORMAT_1, "scores", 34),
        (FORMAT_1, "confidence", 8),
        (FORMAT_1, "baseline_outputs", 10),
        (FORMAT_1, "baseline_scores", 34),
        (FORMAT_2, "outputs", 8),
        (FORMAT_2, "scores", 16),
        (FORMAT_2, "baseline_outputs", 8),
        (FORMAT_2, "baseline_scores", 16),
    ],
)
def test_every_row_is_read(folder, name, rows):
    [comparison] = load_finished_compared_run(folder).comparisons()
    results = comparison.baseline.results if name.startswith("baseline") else comparison.run.results
    table = getattr(results, name.removeprefix("baseline_").replace("outputs", "replies"))
    assert len(stored(folder, name)) == rows
    for row in stored(folder, name):
        found = table[Key(row.pop("suite"), row.pop("id"), row.pop("trial"))]
        assert holds(fields(found[row.pop("metric")] if "metric" in row else found), row)


def test_its_verdict_stands_and_the_commands_take_it(project):
    report = decide_run(load_finished_compared_run(FORMAT_1))
    assert [gate.name for gate in report.gates if not gate.passed] == ["sums::correct max_drop 0.1"]
    status, text = project.cli("show", FORMAT_1)
    assert (status, "sums::02" in text, "<think>Add.</think>7 ✓" in text) == (0, True, True)
    assert project.cli("compare", FORMAT_1, FORMAT_1, "--out", "again")[0] == 0


def test_a_run_in_format_2_serves_as_a_baseline(project):
    suite = load_finished_run(FORMAT_2).manifest.suites["pets"]
    rows = [item["row"] for item in stored(FORMAT_2, "items")]
    project.rows("evals/pets.jsonl", rows)
    project.write("evals/pets.eval.toml", suite.text)
    for out, status, reply in (("right", 0, lambda row: row["answer"]), ("wrong", 1, lambda row: "fish")):
        project.rows("new.jsonl", [{"id": row["id"], "output": reply(row)} for row in rows])
        assert project.run("new.jsonl", baseline=FORMAT_2, out=out).ret == status
        assert project.cli("compare", FORMAT_2, out)[0] == status
    assert project.metric("wrong", "f1")["change"]["lost"] == 7
    assert "pets::howls" in project.cli("show", FORMAT_2)[1]
