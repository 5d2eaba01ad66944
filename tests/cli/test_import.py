import json

from pytest_modeleval.cli import main
from tests.evaluation.test_importing import write_lm_eval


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
