import json
from pathlib import Path

from pytest_modeleval.cli import main

EXAMPLE = Path(__file__).parents[3] / "examples/rust/training.md"


def test_the_example_is_sorted_and_its_clean_entries_pass_again(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["check-data", str(EXAMPLE)]) == 1
    report = Path("checked/report.txt").read_text()
    assert report in capsys.readouterr().out
    assert "error: the loop variable `i` is only used to index `words`\n     --> block:3:14" in report
    assert "line 4: no_unwrap: calls unwrap()" in report
    assert "false_claim\n    This version has no `unwrap`." in report
    (clean,) = map(json.loads, Path("checked/clean.jsonl").read_text().splitlines())
    assert [message["role"] for message in clean["messages"]] == ["user", "assistant"]
    assert ".unwrap()" in clean["rejected"]

    assert main(["check-data", "checked/clean.jsonl"]) == 4
    assert "would overwrite an input" in capsys.readouterr().err
    assert main(["check-data", "checked/clean.jsonl", "--out", "again", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["failed"] == []
    assert Path("again/clean.jsonl").read_text() == Path("checked/clean.jsonl").read_text()
