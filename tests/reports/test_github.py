from pathlib import Path

import pytest

from pytest_modeleval.evaluation.saving import save_new_run
from pytest_modeleval.records import Key, Reply, Score
from pytest_modeleval.reports import github
from tests.made_runs import flips, made_run


@pytest.fixture
def notice(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def made(run, status):
        save_new_run(run.compared(), Path("run"))
        return github.notice(Path("run"), status, tmp_path.parent)

    return made


def test_a_failed_gate_is_one_line_on_its_file_whatever_its_name(notice, tmp_path):
    name = "a,b\n::warning::100%0A\ud83d"
    found = notice(made_run(*flips(lost=20), name=name, metric={"path": "evals/a.eval.toml"}), 1)
    assert found.annotations == [
        r"::error title=modeleval%3A a%2Cb\n%3A%3Awarning%3A%3A100%250A\ud83d%3A%3Acorrect,"
        f"file={tmp_path.name}/evals/a.eval.toml::"
        "100.0 points below the baseline (100.0%25 [83.9, 100.0], n = 20)."
    ]
    assert (found.verdict, found.failed) == ("fail", True)


def test_no_item_text_is_given_away(notice):
    after = {"correct": [Score(False, "SECRET", "SECRET")] * 9, "judged": [Score(None, error="SECRET")] * 9}
    run = made_run(after, {"correct": [True] * 9}, ids=[f"SECRET{n}" for n in range(9)])
    run.results.replies[Key("quiz", "SECRET0", 0)] = Reply("SECRET")
    found = notice(run, 1)
    assert "SECRET" in Path("run/report.md").read_text()
    assert "SECRET" not in repr(found)
    assert "0.0% [0.0, 29.9]" in found.summary


def test_the_summary_and_annotations_keep_to_githubs_limits(notice, monkeypatch):
    monkeypatch.setattr(github, "SUMMARY_BYTES", 1400)
    metrics = [f"é{n}" for n in range(12)]
    found = notice(made_run(dict.fromkeys(metrics, [False] * 20), dict.fromkeys(metrics, [True] * 20)), 1)
    assert 1200 < len(found.summary.encode()) <= 1400
    assert found.summary.startswith("# modeleval: fail")
    assert found.summary.endswith("|" + github.CUT)
    assert len(found.annotations) == 10
    assert "4 more gates failed" in found.annotations[-1]


@pytest.mark.parametrize(
    ("values", "status", "failed", "said"),
    [
        (flips(right=20), 0, False, ""),
        (flips(right=20), 1, True, "No gate failed, but pytest ended with exit status 1"),
        (flips(lost=20), 0, True, "below the baseline"),
        (([True],), 0, False, "::warning title=modeleval%3A not gated"),
    ],
)
def test_it_fails_if_pytest_or_the_run_did(notice, values, status, failed, said):
    found = notice(made_run(*values), status)
    assert found.failed == failed
    assert [said in line for line in found.annotations] == [True] * bool(said)


@pytest.mark.parametrize(
    ("status", "said"), [(0, "No run was stored"), (4, "was refused"), (137, "status 137")]
)
def test_no_run_never_passes(tmp_path, status, said):
    found = github.notice(tmp_path / "run", status, tmp_path)
    assert (found.verdict, found.failed) == ("none", True)
    assert said in found.summary
    assert said in found.annotations[0]
