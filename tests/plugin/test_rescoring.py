"""The baseline's scores of today, against those that it stored."""

import pytest

pytestmark = pytest.mark.slow

TEST = """
    import pathlib, random, pytest

    @pytest.mark.modeleval("quiz.eval.toml")
    def test_checked(item, reply, record):
        record("size", len(reply.text) + random.random() / 1e9, lower_is_better=True)
        assert pathlib.Path("checker").exists(), random.random()
    """


@pytest.fixture(autouse=True)
def stored(project):
    project.suite()
    project.write("checker", "")
    project.write("evals/test_quiz.py", TEST)
    project.baseline(project.replies("a.jsonl"))


def test_float_noise_is_no_other_score(project):
    project.baseline("a.jsonl", baseline="base", out="new")
    assert project.read("new/manifest.json")["baseline"]["rescored"] == []


@pytest.mark.parametrize("arguments", [(), ("--modeleval-shard", "1/2"), ("--modeleval-vary", "items")])
def test_unchanged_code_with_other_scores_leaves_the_run_incomplete(project, arguments):
    (project.path / "checker").unlink()
    result = project.run("a.jsonl", *arguments, baseline="base", out="new")
    assert (result.ret, project.verdict("new")) == (1, "incomplete")
    result.stdout.fnmatch_lines(["*quiz::checked*stored at 100.0%, and scores 0.0% today*code is unchanged*"])


def test_changed_code_gives_both_rates_also_after_a_merge(project):
    project.write("evals/test_quiz.py", TEST.replace("assert ", "assert int(item.answer) % 2 and "))
    project.baseline("a.jsonl", baseline="base", out="new")
    assert project.read("new/manifest.json")["baseline"]["rescored"] == [
        "quiz::checked: the baseline was stored at 100.0%, and scores 50.0% today."
    ]
    for number in "12":
        project.baseline("a.jsonl", "--modeleval-shard", f"{number}/2", baseline="base", out=number)
    assert project.cli("merge", "1", "2", "--out", "merged")[0] == 0
    assert len(project.read("merged/manifest.json")["baseline"]["rescored"]) == 2


def test_varying_the_items_hides_no_dead_test(project):
    project.write("evals/test_quiz.py", TEST.replace("assert ", "assert pytest.skip() and "))
    result = project.run("a.jsonl", "--modeleval-vary", "items", baseline="base")
    assert result.ret == 1
    result.stdout.fnmatch_lines(["*quiz::checked applied to the baseline's replies*"])


def test_a_costly_score_is_made_again_for_a_corrected_row(project):
    project.write(
        "conftest.py",
        """
        from pytest_modeleval import scorer

        @scorer(costly=True)
        def slow(text, answer): return text == answer
        """,
    )
    project.suite('scorer = "slow"', answer=lambda i: str(i or "typo"))
    project.baseline("a.jsonl", out="typo")
    project.suite('scorer = "slow"')
    project.baseline("a.jsonl", baseline="typo", out="new")
    assert project.metric("new")["change"]["won"] == 0


@pytest.mark.parametrize("column", ["note", "category"])
def test_an_added_column_does_not_explain_a_broken_checker(project, column):
    (project.path / "checker").unlink()
    project.suite(**{column: "new"})
    result = project.run("a.jsonl", baseline="base", out="new")
    assert (result.ret, project.verdict("new")) == (1, "incomplete")
    result.stdout.fnmatch_lines(["*quiz::checked*code is unchanged*"])


def test_an_added_column_explains_the_scores_of_a_scorer_that_takes_it(project):
    project.write(
        "conftest.py",
        """
        from pytest_modeleval import scorer

        @scorer
        def short(text, *, longest: int = 2): return len(text) <= longest
        """,
    )
    project.suite('scorer = "short"')
    project.baseline("a.jsonl", out="before")
    project.suite('scorer = "short"', longest=1)
    project.baseline("a.jsonl", baseline="before", out="new")
    assert project.read("new/manifest.json")["baseline"]["rescored"] == [
        "quiz::correct: the baseline was stored at 100.0%, and scores 25.0% today."
    ]
