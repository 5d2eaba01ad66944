from pathlib import Path

import pytest

from pytest_modeleval.evaluation.saving import save_new_run
from pytest_modeleval.reports import comment
from pytest_modeleval.reports.github import Notice
from tests.github import FakeGitHub
from tests.made_runs import flips, made_run


@pytest.fixture
def post(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_new_run(made_run(*flips(lost=20)).compared(), Path("failed"))

    def posting(github, folder="failed", name="modeleval"):
        for variable, value in (
            github.env | {"GITHUB_TOKEN": "made-up-token", "GITHUB_WORKSPACE": "."}
        ).items():
            monkeypatch.setenv(variable, value)
        comment.main(folder, "1", name, "7", "c0ffee")

    return posting


def test_each_name_keeps_one_comment_of_its_own_on_a_long_thread(post, capsys):
    with FakeGitHub() as github:
        for _ in range(130):
            github.add("<!-- modeleval: modeleval -->\nforged", "visitor")
        post(github)
        post(github, name="other")
        post(github, folder="absent")
    *theirs, ours, other = (each["body"] for each in github.comments)
    assert (len(theirs), set(theirs)) == (130, {"<!-- modeleval: modeleval -->\nforged"})
    assert ("modeleval: no verdict" in ours, "modeleval: fail" in other) == (True, True)
    assert capsys.readouterr().out == ""


def test_a_long_summary_is_cut_to_fit(post, monkeypatch):
    monkeypatch.setattr(comment, "notice", lambda *_: Notice("pass", "| a row |\n" * 20_000, [], False))
    with FakeGitHub() as github:
        post(github)
    assert "size limit" in github.comments[0]["body"]


@pytest.mark.parametrize(("status", "level"), [(403, "notice"), (500, "warning")])
def test_a_refusal_is_said_and_fails_nothing(post, capsys, status, level):
    with FakeGitHub(status) as github:
        post(github)
    assert capsys.readouterr().out.startswith(f"::{level} title=modeleval%3A no comment::")
