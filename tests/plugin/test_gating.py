"""From the command line to the exit status."""

import json

import pytest


def test_a_regression_fails_in_the_summary_and_in_junit(project):
    project.suite()
    base = project.baseline(project.replies("a.jsonl"))
    result = project.run(
        project.replies("b.jsonl", range(12)), "--junitxml=junit.xml", baseline=base, out="new"
    )
    assert result.ret == 1
    result.stdout.fnmatch_lines(
        ["FAILED quiz::correct: 30.0 points below the baseline*Lost: q0, q1, q2 and 9 more."]
    )
    assert result.parseoutcomes() == {"failed": 1, "passed": 28, "wrong": 12}
    assert project.junit_failures() == ["quiz::correct"]
    change = project.metric("new")["change"]
    assert (change["lost"], change["won"], change["verdict"]) == (12, 0, "worse")


def test_noise_passes_and_wrong_answers_alone_do_not_fail(project):
    project.suite()
    base = project.baseline(project.replies("a.jsonl", range(10)))
    assert project.verdict(base) == "ungated"
    assert project.run(project.replies("b.jsonl", range(2, 13)), baseline=base, out="new").ret == 0
    assert project.verdict("new") == "pass"


@pytest.mark.parametrize(
    ("gate", "status"),
    [
        ("above = 0.7", 0),
        ("above = 0.85", 1),
        ("below = 0.99", 0),
        ("below = 0.95", 1),
        ("max_count = 3", 0),
        ("max_count = 2", 1),
        ("max_drop = 0.075", 0),
        ("max_drop = 0.07", 1),
        ("margin = 0.25", 0),
        ("margin = 0.1", 1),
        ("max_drop = 0.1\nper_category = true", 1),
    ],
)
def test_each_kind_of_gate(project, gate, status):
    project.suite(f'[[gate]]\nmetric = "correct"\n{gate}', category=lambda i: "ab"[i >= 20])
    result = project.run(project.replies("b.jsonl", range(3)), baseline=project.replies("a.jsonl"))
    assert result.ret == status


def test_a_suite_with_a_paired_gate_can_still_make_its_first_baseline(project):
    project.suite('[[gate]]\nmetric = "correct"\nmax_drop = 0.01')
    result = project.run(project.replies("a.jsonl"), out="base")
    assert (result.ret, project.verdict("base")) == (0, "ungated")
    result.stdout.fnmatch_lines(["*Not gated: quiz::correct max_drop 0.01. There is no baseline."])
    assert project.run(project.replies("b.jsonl", [1]), baseline="base").ret == 1


@pytest.mark.slow
def test_the_published_gsm8k_comparison(project, public_data):
    folder = public_data / "gsm8k"
    project.write(
        "evals/gsm8k.eval.toml",
        f"""
        data = "{folder / "test.jsonl"}"
        prompt = "{{{{ question }}}}"
        answer = "{{{{ answer.split('#### ')[-1] }}}}"
        scorer = "stated_number"
        """,
    )
    project.baseline(folder / "6b_verification.jsonl")
    assert project.run(folder / "175b_finetuning.jsonl", baseline="base", out="new").ret == 1
    for run, name, right in (("base", "6b_verification", 515), ("new", "175b_finetuning", 458)):
        assert (project.metric(run)["k"], project.metric(run)["n"]) == (right, 1319)
        published = [json.loads(line) for line in (folder / f"{name}.jsonl").read_bytes().splitlines()]
        ours = {row["id"]: row["value"] for row in project.read(f"{run}/scores.jsonl")}
        assert ours == {row["id"]: row["published_correct"] for row in published}
    change = project.metric("new")["change"]
    assert (change["lost"], change["won"], round(change["p"], 5)) == (209, 152, 0.00315)


@pytest.mark.parametrize(("replies", "rate"), [("cot", 0.872), ("direct", 0.636)])
def test_the_published_bbh_rates(project, public_data, replies, rate):
    data = public_data / "bbh" / "date_understanding.jsonl"
    project.write("evals/dates.eval.toml", f'data = "{data}"\nscorer = "choice"')
    assert project.metric(project.baseline(data.with_suffix(f".{replies}.jsonl")))["rate"] == pytest.approx(
        rate
    )


def test_every_scorer_case_as_one_suite(project, public_data):
    cases = public_data.parent / "scorer-cases.jsonl"
    project.write("evals/cases.eval.toml", f'data = "{cases}"')
    ours = {row["id"]: row["value"] for row in project.read(f"{project.baseline(cases)}/scores.jsonl")}
    assert ours == {row["id"]: row["right"] for row in map(json.loads, cases.read_bytes().splitlines())}


def test_a_model_as_the_baseline_runs_first(project):
    project.suite()
    assert project.run("py:echo:wrong", baseline="py:echo:right", out="new").ret == 1
    assert project.metric("new")["change"]["lost"] == 40
    first, second = project.calls()[:40], project.calls()[40:]
    assert len({*first}) == len({*second}) == 1
    assert first[0] != second[0]


def test_the_baseline_is_scored_again_by_todays_scorer(project):
    project.suite()
    project.rows("wordy.jsonl", [{"id": f"q{i}", "output": f"It is {i}."} for i in range(40)])
    assert project.metric(project.baseline("wordy.jsonl"))["k"] == 0
    project.suite('scorer = "stated_number"')
    assert project.run(project.replies("b.jsonl", range(20)), baseline="base", out="new").ret == 1
    assert project.metric("new")["change"]["lost"] == 20


def test_a_costly_scorer_reuses_the_baselines_scores_until_its_code_changes(project):
    scorer = """
        from pytest_modeleval import scorer

        @scorer(costly=True)
        def dear(text, answer):
            with open("scored.txt", "a") as log:
                log.write(".")
            return text == answer
        """
    project.write("conftest.py", scorer)
    project.suite('scorer = "dear"')
    project.baseline(project.replies("a.jsonl"))
    project.run("a.jsonl", baseline="base")
    assert len((project.path / "scored.txt").read_text()) == 40 + 40
    project.write("conftest.py", scorer.replace("text ==", "text.strip() =="))
    project.run("a.jsonl", baseline="base")
    assert len((project.path / "scored.txt").read_text()) == 80 + 80


def test_a_stored_run_replays_against_a_corrected_answer_key(project):
    project.suite(answer=lambda i: str(i + (i < 5)))
    assert project.metric(project.baseline("py:echo:right"))["k"] == 35
    project.suite()
    assert project.metric(project.baseline("base", out="again"))["k"] == 40
    assert len(project.calls()) == 40
    project.suite('prompt = "Now {{ prompt }}"')
    assert "its replies answer other prompts" in project.refused("base")


@pytest.mark.parametrize("selection", [("-k", "q1"), ("--deselect", "evals/quiz.eval.toml::q7")])
def test_a_cut_suite_cannot_pass_a_gate_or_be_a_baseline(project, selection):
    project.suite()
    project.baseline(project.replies("a.jsonl"))
    assert project.run("a.jsonl", *selection, baseline="base").ret == 1
    assert project.run("a.jsonl", *selection, out="part").ret == 0
    assert "'partial'" in project.refused("a.jsonl", baseline="part")


def test_last_failed_does_not_hide_a_suite(project):
    project.suite('[[gate]]\nmetric = "correct"\nabove = 0.5')
    project.write("evals/a_test.py", "import os\ndef test_flag(): assert os.path.exists('flag')")
    assert project.run(project.replies("a.jsonl", range(40))).ret == 1
    project.write("flag", "")
    result = project.run("a.jsonl", "--lf")
    assert result.ret == 1
    result.stdout.fnmatch_lines(["FAILED quiz ran only in part*"])


@pytest.mark.parametrize("workers", [(), ("-n", "2")])
def test_stopping_at_the_first_failure_is_status_1(project, workers):
    project.suite(n=400)
    project.write("evals/a_test.py", "def test_fails(): assert False")
    project.replies("a.jsonl", n=400)
    assert project.run("a.jsonl", "-x", *workers, baseline="a.jsonl", out="new").ret == 1
    assert project.read("new/manifest.json")["status"] == "partial"


def test_early_stop_fails_sooner_and_never_passes_early(project):
    project.suite(n=600)
    project.baseline(project.replies("a.jsonl", n=600))
    result = project.run(
        project.replies("b.jsonl", range(200), n=600), "--modeleval-early-stop", baseline="base", out="new"
    )
    assert (result.ret, project.verdict("new")) == (1, "fail")
    assert len(project.read("new/scores.jsonl")) < 100
    assert "'partial'" in project.refused("a.jsonl", baseline="new")
    assert project.run("a.jsonl", "--modeleval-early-stop", baseline="base", out="same").ret == 0
    assert project.metric("same")["n"] == 600


def test_trials_have_their_own_seeds_and_one_unit_for_each_item(project):
    project.write("dice.py", "def roll(messages, seed): return str(seed)")
    project.suite("trials = 3\n[decoding]\ntemperature = 1", n=10)
    outputs = project.read(f"{project.baseline('py:dice:roll')}/outputs.jsonl")
    assert len({row["output"] for row in outputs}) == 30
    assert project.metric("base")["high"] == pytest.approx(0.2775, abs=1e-4)
    project.baseline("py:dice:roll", "--modeleval-seed", "1", out="other")
    assert {row["output"] for row in project.read("other/outputs.jsonl")}.isdisjoint(
        r["output"] for r in outputs
    )


def test_a_system_prompt_is_part_of_the_thing_under_test(project):
    project.write("roles.py", "def first(messages): return messages[0]['content']")
    project.write("system.txt", "Be brief.")
    project.suite('system = "Use digits."', n=3)
    project.baseline("py:roles:first")
    result = project.run("py:roles:first", "--modeleval-system", "system.txt", baseline="base", out="new")
    assert result.ret == 0
    result.stdout.fnmatch_lines(['system*"Be brief."*the baseline\'s: none'])
    assert project.read("new/outputs.jsonl")[0]["output"] == "Be brief.\n\nUse digits."


def test_markup_in_ids_and_replies_stays_text(project):
    nasty = "\x1b[31m<b>]]>\x00\n::error::x\ud83d\u2028"
    project.suite(
        rows=[{"id": f"{i}{nasty}.", "prompt": "p", "answer": "a", "category": nasty} for i in range(9)]
    )
    for name, output in (("a.jsonl", "a"), ("b.jsonl", nasty)):
        project.rows(name, [{"id": f"{i}{nasty}.", "output": output} for i in range(9)])
    for workers in ((), ("-n", "2")):
        result = project.run(
            "b.jsonl", "-v", "--junitxml=junit.xml", *workers, baseline="a.jsonl", out=f"r{len(workers)}"
        )
        assert result.ret == 1
        assert project.junit_failures() == ["quiz::correct"]
        for printed in (result.stdout.str(), project.cli("show", "r0")[1]):
            assert "\x1b" not in printed
            assert not any(line.lstrip().startswith("::") for line in printed.splitlines())
    assert project.read("r2/outputs.jsonl")[0]["output"] == nasty
