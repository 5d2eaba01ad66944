# ruff: noqa: F811
"""One run, gated against the last checkpoint and the last release."""

import pytest

from pytest_modeleval import Misuse, evaluate
from pytest_modeleval.evaluation.probing import FEW_ITEMS
from tests.plugin.bigram.installed import project  # noqa: F401
from tests.plugin.test_likelihood import BOTH, LONGER, MOVED, questions, texts

pytestmark = pytest.mark.slow

ITEMS = 300
RELEASE_WRONG = {*range(60)}
PREVIOUS_WRONG = {*range(4, 82)}
"""6 points below the release: 22 lost, and 4 won."""
CHECKPOINT_WRONG = {*range(4, 79), 100, 101, 102}
"""Level with the previous one, and so also 6 points below the release."""
MODEL = "py:checkpoint:answer"
FAILED = ["quiz::correct vs release"]


def against(*baselines):
    return [f"--baseline={name}" for name in baselines]


def gates(project, run):
    return {gate["name"]: gate["passed"] for gate in project.read(f"{run}/report.json")["gates"]}


def failed(project, run):
    return [name for name, passed in gates(project, run).items() if not passed]


def by_baseline(project, run):
    return {part["name"]: part["metrics"] for part in project.read(f"{run}/report.json")["baselines"]}


def store_baselines(project):
    project.suite(n=ITEMS)
    for name, wrong in (("release", RELEASE_WRONG), ("previous", PREVIOUS_WRONG)):
        project.baseline(project.replies(f"{name}.jsonl", wrong, ITEMS), out=name)


@pytest.fixture
def team(project):
    project.once(store_baselines)
    project.write(
        "checkpoint.py",
        f"""
        import echo

        def answer(messages):
            said = echo.right(messages)
            return "no" if int(said) in {CHECKPOINT_WRONG} else said
        """,
    )
    return project


def test_a_slow_decline_fails_against_the_release_and_the_model_generates_once(team):
    result = team.run(MODEL, *against("previous", "release"), "--junitxml=junit.xml", out="run")
    assert result.ret == 1
    assert len(team.calls()) == ITEMS
    assert gates(team, "run") == {"quiz::correct vs previous": True, "quiz::correct vs release": False}
    assert team.junit_failures() == FAILED
    result.stdout.fnmatch_lines(
        [
            "-- vs previous --",
            "correct * 0.0 * 3/3 *",
            "-- vs release --",
            "correct * -6.0 * 22/4 * WORSE",
            "FAILED quiz::correct vs release: 6.0 points below the baseline*",
            "To see the items: modeleval show run --baseline=release --suite=quiz --metric=correct",
        ]
    )
    report = team.read("run/report.json")
    assert [(part["name"], part["verdict"]) for part in report["baselines"]] == [
        ("previous", "pass"),
        ("release", "fail"),
    ]
    assert (report["verdict"], report["metrics"]) == ("fail", report["baselines"][0]["metrics"])
    markdown = (team.path / "run/report.md").read_text()
    assert "## Results vs previous" in markdown
    assert "## Lost in quiz::correct vs release\n\n22 items" in markdown.replace("\\", "")

    assert team.run(MODEL, baseline="previous", out="only").ret == 0
    assert gates(team, "only") == {"quiz::correct": True}
    assert "baselines" not in team.read("only/report.json")


def test_every_route_gives_the_same_verdict(team):
    both = against("previous", "release")
    team.run(MODEL, *both, out="plain")
    assert team.run(MODEL, *both, "-n", "2", out="xdist").ret == 1
    for shard in "12":
        team.baseline(MODEL, *both, f"--modeleval-shard={shard}/2", out=f"s{shard}")
    status, printed = team.cli("merge", "s2", "s1", "--out", "merged")
    assert (status, "FAILED quiz::correct vs release" in printed) == (1, True)
    result = evaluate("evals", model=MODEL, baseline=["previous", team.path / "release"], out="python")
    assert [gate.name for gate in result.gates if not gate.passed] == FAILED
    team.write("pyproject.toml", '[tool.modeleval]\nbaseline = ["previous", "release"]')
    assert team.run(MODEL, out="defaults").ret == 1

    # Five whole runs. Both shards also ask the few items that probe a chat template, which only one holds.
    assert len(team.calls()) == 5 * ITEMS + FEW_ITEMS
    for run in ("xdist", "merged", "python", "defaults"):
        assert team.content(run) == team.content("plain"), run
        assert by_baseline(team, run) == by_baseline(team, "plain"), run
    assert team.run(MODEL, baseline="previous").ret == 0, "the command line replaces the project's list"


def test_shards_with_other_baselines_are_not_merged(team):
    team.baseline(MODEL, *against("previous", "release"), "--modeleval-shard=1/2", out="s1")
    team.baseline(MODEL, *against("previous"), "--modeleval-shard=2/2", out="fewer")
    assert "the number of baselines is 1, but 2" in team.cli("merge", "s1", "fewer", "--out", "m")[1]
    team.cli("promote", "previous", "--to", "release", "--reason", "it shipped")
    team.baseline(MODEL, *against("previous", "release"), "--modeleval-shard=2/2", out="later")
    assert "its baseline 2 is not the one that s1 had" in team.cli("merge", "s1", "later", "--out", "m")[1]


def test_show_takes_the_baseline_that_failed_or_the_one_named(team):
    team.run(MODEL, *against("previous", "release"), out="run")
    assert "22 lost vs release" in team.cli("show", "run")[1]
    assert "3 lost vs previous" in team.cli("show", "run", "--baseline", "./previous/")[1]
    status, printed = team.cli("show", "run", "--baseline", "other")
    assert (status, "Its baselines are previous, release." in printed) == (4, True)


def test_a_gate_on_the_run_alone_is_listed_once(team):
    limits = '[[gate]]\nmetric = "correct"\nabove = 0.9\n[[gate]]\nmetric = "correct"\nmax_drop = 0.05'
    team.suite(limits, n=ITEMS)
    team.run(MODEL, *against("previous", "release"), out="run")
    assert gates(team, "run") == {
        "quiz::correct vs previous": True,
        "quiz::correct above 0.9": False,
        "quiz::correct max_drop 0.05 vs previous": True,
        "quiz::correct vs release": False,
        "quiz::correct max_drop 0.05 vs release": False,
    }


def test_the_baselines_share_the_budget_unless_they_are_one_run(team):
    def alpha(out, *baselines):
        team.run(MODEL, *against(*baselines), out=out)
        return team.metric(out)["change"]["alpha"]

    team.cli("promote", "release", "--to", "copy")
    alone = alpha("alone", "release")
    assert alpha("two", "release", "previous") == alone / 2
    assert alpha("copies", "release", "copy") == alone
    assert alpha("spellings", "release", "./release/") == alone
    assert failed(team, "spellings") == ["quiz::correct"]


def test_a_python_test_scores_every_baselines_reply(team):
    team.write(
        "evals/test_quiz.py",
        """
        import pytest

        @pytest.mark.modeleval("quiz.eval.toml")
        def test_digits(reply, record):
            record("length", len(reply.text), lower_is_better=True)
            assert reply.text.isdigit()
        """,
    )
    team.run(MODEL, *against("previous", "release"), out="run")
    for name, lost in (("previous", 3), ("release", 22)):
        rows = {row["metric"]: row["change"] for row in by_baseline(team, "run")[name]}
        assert (rows["digits"]["lost"], rows["length"]["n"]) == (lost, ITEMS)


def test_each_baseline_is_paired_and_checked_by_itself(team):
    team.suite(n=ITEMS + 20)
    team.baseline(team.replies("newer.jsonl", PREVIOUS_WRONG, ITEMS + 20), out="newer")
    assert team.run(MODEL, *against("newer", "release"), out="run").ret == 1
    sizes = {name: rows[0]["change"]["n"] for name, rows in by_baseline(team, "run").items()}
    assert sizes == {"newer": ITEMS + 20, "release": ITEMS}
    team.suite(n=ITEMS)
    assert "the baseline newer cannot be compared" in team.refused(MODEL, *against("release", "newer"))


def test_early_stop_names_the_baseline_that_stopped_it(team):
    team.baseline(team.replies("poor.jsonl", range(ITEMS), ITEMS), out="poor")
    assert (
        team.run("py:echo:wrong", *against("poor", "release"), "--modeleval-early-stop", out="run").ret == 1
    )
    assert failed(team, "run") == FAILED
    assert "vs release" in team.cli("show", "run")[1].splitlines()[-1]


def test_promote_needs_to_be_told_which_to_replace_and_keeps_no_baseline(team):
    team.write("pyproject.toml", '[tool.modeleval]\nbaseline = ["previous", "release"]')
    team.baseline("py:echo:right", out="run")
    assert "Say which one to replace with --to" in team.cli("promote", "run")[1]
    assert team.cli("promote", "run", "--to", "previous")[0] == 0
    assert list(team.path.glob("previous/baseline*")) == []
    # A folder that held a run with two baselines is left with none of their files.
    assert team.cli("promote", "previous", "--to", "run")[0] == 0
    assert list(team.path.glob("run/baseline*")) == []


def test_a_list_that_would_turn_the_gate_off_is_refused(team):
    assert "turns baselines off" in team.refused(MODEL, *against("release", "none"))
    assert "is empty" in team.refused(MODEL, *against("release", ""))
    with pytest.raises(Misuse, match="baseline is an empty list"):
        evaluate("evals", model=MODEL, baseline=[])
    for value, said in (("[]", "is an empty list"), ('["release", 3]', "Give text in quotes")):
        team.write("pyproject.toml", f"[tool.modeleval]\nbaseline = {value}")
        assert said in team.refused(MODEL)


def test_one_key_is_not_sent_to_two_servers(team, monkeypatch):
    monkeypatch.setenv("MODELEVAL_BASELINE_API_KEY", "secret")
    servers = against("http://127.0.0.1:1/v1#old", "http://127.0.0.1:2/v1#older")
    assert "would all be sent that key" in team.refused(MODEL, *servers)


def test_a_model_is_asked_afresh_if_any_baseline_has_its_name_and_revision(team):
    revision = "--modeleval-revision=prod"
    team.baseline(MODEL, revision, out="same")
    team.run(MODEL, revision, *against("release", "same"), out="run")
    assert len(team.calls()) == 2 * ITEMS


def test_a_judge_grades_every_baselines_replies(team):
    team.suite('[metrics.polite]\nscorer = "judge"\nrubric = "It is a number."', n=ITEMS)
    team.write(
        "judge.py",
        """
        import re

        def grade(messages):
            return "VERDICT: no" if re.search(r"(?m)^no$", messages[-1]["content"]) else "VERDICT: yes"
        """,
    )
    options = ["--modeleval-judge=py:judge:grade", "--modeleval-vary=items:quiz"]
    team.run(MODEL, *against("previous", "release"), *options, out="run")
    assert {name: rows[0]["change"]["lost"] for name, rows in by_baseline(team, "run").items()} == {
        "previous": 3,
        "release": 22,
    }


@pytest.mark.parametrize(("make_suite", "keys"), [(questions, MOVED), (texts, BOTH)])
def test_drift_is_measured_against_each_baseline(project, make_suite, keys):
    def figures(metrics):
        return [(row["metric"], row.get("mean", row.get("rate")), row["change"]["delta"]) for row in metrics]

    make_suite(project, keys)
    alone = {}
    for name, model in (("far", "bigram:2"), ("near", "bigram:0.4")):
        project.baseline(model, out=name)
        project.run("bigram:0.5", baseline=name, out=f"vs-{name}")
        alone[name] = figures(project.read(f"vs-{name}/report.json")["metrics"])
    assert project.metric("vs-far", "drift")["mean"] > 10 * project.metric("vs-near", "drift")["mean"] > 0

    both = against("far", "near")
    project.run("bigram:0.5", *both, out="stored")
    project.run("bigram:0.5", *against("bigram:2", "bigram:0.4"), out="live")
    project.run("stored", *both, out="replayed")
    for shard in "12":
        project.baseline("bigram:0.5", *both, f"--modeleval-shard={shard}/2", out=f"s{shard}")
    project.cli("merge", "s1", "s2", "--out", "merged")
    for run in ("stored", "live", "replayed", "merged"):
        assert [figures(rows) for rows in by_baseline(project, run).values()] == list(alone.values()), run
    project.cli("compare", "near", "stored", "--out", "compared")
    assert figures(project.read("compared/report.json")["metrics"]) == alone["near"]


def test_a_users_relative_scores_are_kept_for_each_baseline(project):
    project.write("evals/conftest.py", LONGER)
    questions(project, '[metrics]\nmoved = "letters_moved"')
    project.baseline("bigram:2", out="far")
    project.baseline("bigram:0.5", out="same")
    project.run("bigram:0.5", *against("same", "far"), out="run")
    means = {name: rows[0]["mean"] for name, rows in by_baseline(project, "run").items()}
    assert means["far"] > means["same"] == 0
    project.cli("compare", "far", "run", "--out", "compared")
    assert project.metric("compared", "moved")["mean"] == means["far"]


def test_a_live_baseline_follows_the_stored_runs_seeds_as_the_candidate_does(project):
    def ask(numbers):
        project.suite(
            "[decoding]\ntemperature = 1", rows=[{"prompt": f"say {n}", "answer": "0"} for n in numbers]
        )

    def outputs(name):
        return [row["output"] for row in project.read(name)]

    project.write("dice.py", "def roll(messages, seed): return str(seed)")
    ask([1, 2])
    project.baseline("py:dice:roll")
    ask([0, 1, 2])
    project.rows("file.jsonl", [{"id": str(n), "output": "0"} for n in (1, 2, 3)])
    project.run("py:dice:roll", *against("file.jsonl", "base", "py:dice:roll"), out="run")
    assert outputs("run/outputs.jsonl")[1:] == outputs("base/outputs.jsonl")
    assert outputs("run/outputs.jsonl") == outputs("run/baseline3_outputs.jsonl")


@pytest.mark.parametrize("words", ["--baseline previous release", "--modeleval-baseline=previous release"])
def test_a_second_baseline_without_its_option_is_not_taken_for_tests(team, words):
    assert "repeat the option" in team.refused(MODEL, *words.split())
    team.write("evals/manifest.json", "{}")
    assert team.run(MODEL, "--baseline", "previous", "evals", paths=()).ret == 0


def test_a_suite_that_is_newer_than_the_release_is_gated_against_the_others(team):
    team.suite('[[gate]]\nmetric = "correct"\nmax_drop = 0.05', name="newer", prompt=lambda i: f"now say {i}")
    team.baseline("py:echo:right", out="latest")
    both = against("latest", "release")
    assert team.run("py:echo:right", *both, out="level").ret == 0
    assert gates(team, "level")["newer::correct max_drop 0.05 vs latest"]
    assert team.run("py:echo:right", *both, paths=["evals/newer.eval.toml"]).ret == 0
    team.run(MODEL, *both, paths=["evals/newer.eval.toml"], out="worse")
    assert failed(team, "worse") == ["newer::correct vs latest", "newer::correct max_drop 0.05 vs latest"]
    team.run("py:echo:right", *against("previous", "release"), out="neither")
    assert failed(team, "neither") == [
        f"newer::correct max_drop 0.05 vs {name}" for name in ("previous", "release")
    ]


def test_an_error_in_the_second_baseline_is_not_blamed_on_the_first(team):
    rows = team.read("release.jsonl")
    team.rows("broken.jsonl", [{"id": "q0", "error": "timed out"}, *rows[1:]])
    result = team.run(MODEL, *against("previous", "broken.jsonl"), out="run")
    assert failed(team, "run") == ["run is incomplete", "quiz::correct vs broken.jsonl"]
    result.stdout.fnmatch_lines(
        ["FAILED run is incomplete: * quiz::correct vs broken.jsonl, the baseline's *"]
    )
    assert "1 error vs broken.jsonl" in team.cli("show", "run", "--error")[1]


def test_promote_holds_a_run_against_the_baseline_that_it_replaces_alone(team):
    six_lost = team.replies("six.jsonl", range(66), ITEMS)
    team.baseline(six_lost, *against("previous", "release"), out="run")
    status, printed = team.cli("promote", "run", "--to", "release")
    assert (status, "which it would replace, it fails quiz::correct" in printed) == (4, True)
    assert team.cli("promote", "run", "--to", "previous")[0] == 0
