import json

from pytest_modeleval.cli import main
from tests.importing.test_logs import write_group, write_lm_eval


def modeleval(*words):
    return main(list(map(str, words)))


def test_two_imports_get_the_paired_gate(tmp_path, capsys):
    base = write_lm_eval(tmp_path / "a", [1] * 15 + [0] * 5)
    new = write_lm_eval(tmp_path / "b", [0] * 9 + [1] * 7 + [0] * 4, order=range(19, -1, -1))
    assert modeleval("import", base, "--out", tmp_path / "base") == 0
    assert "quiz::perplexity is left out" in capsys.readouterr().out
    assert modeleval("import", new, "--out", tmp_path / "new") == 0
    assert modeleval("import", base, "--out", tmp_path / "new") == 4
    capsys.readouterr()
    assert modeleval("compare", tmp_path / "base", tmp_path / "new", "--json") == 1
    change = json.loads(capsys.readouterr().out)["metrics"][0]["change"]
    assert (change["lost"], change["won"], change["verdict"]) == (9, 1, "worse")
    assert "Scored by lm-eval 0.4.13" in (tmp_path / "new" / "report.md").read_text()


def test_a_group_that_is_a_little_worse_on_every_task_fails(tmp_path, capsys):
    names = [f"t{n}" for n in range(57)]
    groups = {"stem": names[:20], "other": names[20:], "mmlu": ["stem", "other"]}
    for run, right in (("base", [1] * 15 + [0] * 5), ("new", [0] * 4 + [1] * 13 + [0] * 3)):
        logs = write_group(tmp_path / f"logs-{run}", dict.fromkeys(names, right), groups)
        assert modeleval("import", logs, "--out", tmp_path / run) == 0
    capsys.readouterr()
    assert modeleval("compare", tmp_path / "base", tmp_path / "new", "--json") == 1
    whole, *parts = json.loads(capsys.readouterr().out)["metrics"]
    assert (whole["suite"], whole["change"]["lost"], whole["change"]["won"]) == ("mmlu", 228, 114)
    assert whole["change"]["verdict"] == "worse"
    assert {part["category"] for part in parts} == set(names)


def test_scores_made_by_other_settings_are_not_compared(tmp_path):
    for name in "ab":
        logs = write_lm_eval(tmp_path / f"logs-{name}", [1, 0], pattern=name)
        assert modeleval("import", logs, "--out", tmp_path / name) == 0
    assert modeleval("compare", tmp_path / "a", tmp_path / "b") == 4


def test_real_runs_that_differ_in_dtype_are_refused(public_data, tmp_path, capsys):
    for name, logs in zip("ab", sorted((public_data / "harness-logs" / "lm-eval").iterdir()), strict=True):
        assert modeleval("import", logs, "--out", tmp_path / name) == 0
    assert modeleval("compare", tmp_path / "a", tmp_path / "b") == 4
    assert "bfloat16" in capsys.readouterr().err
    assert modeleval("compare", tmp_path / "a", tmp_path / "b", "--vary", "dtype") == 0
