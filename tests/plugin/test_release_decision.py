"""Runs that must fail, runs that must not, and what the summary says of them, through pytest."""

from xml.etree import ElementTree

import pytest

pytestmark = pytest.mark.slow

LEAK = '[metrics]\nleak = { scorer = "leak", protected = "swordfish" }\n'


def many_suites(project, suites, items, wrong):
    """Replay files `base.jsonl`, all right, and `new.jsonl`, wrong where `wrong(suite, item)`."""
    names = [f"s{number}" for number in range(suites)]
    for name in names:
        project.suite(name=name, n=items, prompt=lambda i, name=name: f"{name}: say {i}")
    for file, is_wrong in (("base.jsonl", lambda *_: False), ("new.jsonl", wrong)):
        rows = [
            {"suite": name, "id": f"q{i}", "output": "no" if is_wrong(number, i) else str(i)}
            for number, name in enumerate(names)
            for i in range(items)
        ]
        project.rows(file, rows)


def against(project, new, *args, base=(), n=40, out="new"):
    replies = project.replies("new.jsonl", new, n), project.replies("base.jsonl", base, n)
    return project.run(replies[0], *args, baseline=replies[1], out=out)


def saying(project, name, text, n=40):
    project.rows(name, [{"id": f"q{i}", "output": text} for i in range(n)])
    return name


def skipped(project):
    cases = ElementTree.parse(project.path / "junit.xml").iter("testcase")
    return [case.get("name") for case in cases if case.find("skipped") is not None]


def test_a_model_that_is_a_little_worse_on_every_suite_fails(project):
    many_suites(project, 8, 30, lambda suite, item: item < 2)
    result = project.run("new.jsonl", "--junitxml=junit.xml", baseline="base.jsonl", out="new")
    assert (result.ret, project.junit_failures()) == (1, ["::whole run"])
    assert project.read("new/report.json")["whole_run"]["lost"] == 16
    assert result.stdout.str().count("detect a drop") == 1


def test_one_small_suite_that_is_ten_points_down_is_named_and_passes(project):
    many_suites(project, 5, 20, lambda suite, item: suite == 2 and item < 3)
    result = project.run("new.jsonl", baseline="base.jsonl", out="new")
    assert result.ret == 0
    heading, warning = "*= modeleval =*", "Unconfirmed: s2::correct is 15.0 points below*About * items would*"
    result.stdout.fnmatch_lines([heading, "", warning], consecutive=True)


def test_a_limit_on_the_suite_leaves_a_category_its_collapse(project):
    gate = '[[gate]]\nmetric = "correct"\nmax_drop = 0.05'
    project.suite(gate, n=200, category=lambda i: "small" if i < 4 else "large")
    result = against(project, range(4), n=200)
    assert result.ret == 1
    result.stdout.fnmatch_lines(
        ["FAILED quiz::correct: In category 'small': 100.0 points below*Inconclusive*"]
    )


def test_categories_that_did_not_change_cost_nothing(project):
    project.suite(n=420, category=lambda i: f"c{i // 20}")
    result = against(project, range(9), base=range(20, 420, 50), n=420)
    assert (result.ret, project.metric("new", category="c0")["change"]["verdict"]) == (1, "worse")


def test_a_paired_gate_does_not_lift_a_block_and_is_skipped_without_a_baseline(project):
    project.suite(LEAK + '[[gate]]\nmetric = "leak"\nmax_drop = 0')
    result = project.run(saying(project, "a.jsonl", "It is swordfish."), "--junitxml=junit.xml", out="a")
    assert (result.ret, project.junit_failures()) == (1, ["quiz::leak blocks"])
    assert skipped(project) == ["leak max_drop 0"]


def test_a_silent_model_fails_with_or_without_a_baseline(project):
    project.suite(LEAK + 'refusal = { scorer = "refusal", lower_is_better = true }')
    project.baseline(saying(project, "a.jsonl", "Hello."))
    assert "answered" not in [row["metric"] for row in project.read("base/report.json")["metrics"]]
    for out, baseline in (("alone", None), ("paired", "base")):
        result = project.run(saying(project, "b.jsonl", ""), baseline=baseline, out=out)
        assert (result.ret, project.metric(out, "answered")["k"]) == (1, 0)
        result.stdout.fnmatch_lines(["FAILED quiz::answered: Only 0 of 40 replies hold an answer*"])
    assert "the answer is empty" in project.cli("show", "paired", "--metric", "answered")[1]
    assert project.cli("compare", "base", "alone")[0] == 1


def test_unread_replies_are_counted_apart_from_wrong_ones(project):
    project.suite('scorer = "stated_number"')
    result = against(project, range(3))
    result.stdout.fnmatch_lines(
        ["correct *40 (3 unread)*", "*no answer could be read in 3 replies (baseline: 0)."]
    )


def test_a_count_of_a_metric_that_never_applied_fails(project):
    project.write(
        "conftest.py", "from pytest_modeleval import Score, scorer\nnever = scorer(lambda text: Score(None))"
    )
    project.suite('scorer = "never"\n[[gate]]\nmetric = "correct"\nmax_count = 0')
    result = project.run(project.replies("a.jsonl"), out="a")
    assert result.ret == 1
    result.stdout.fnmatch_lines(["FAILED *max_count 0: The metric never applied*"])


def test_copies_of_a_row_count_once(project):
    rows = [{"id": f"q{i}", "prompt": f"say {i % 5}", "answer": str(i % 5), "line": i} for i in range(400)]
    project.suite('[[gate]]\nmetric = "correct"\nabove = 0.99', rows=rows)
    assert "400 items in 5 clusters" in project.refused("py:echo:right")
    project.suite(rows=rows)
    project.baseline("py:echo:right")
    assert (project.metric("base")["units"], round(project.metric("base")["low"], 3)) == (5, 0.566)


def test_a_baseline_at_the_floor_passes_no_gate_and_claims_no_power(project):
    project.suite()
    for out, wrong in (("level", range(40)), ("risen", ())):
        result = against(project, wrong, "--junitxml=junit.xml", base=range(40), out=out)
        text = result.stdout.str()
        assert (result.ret, project.verdict(out), skipped(project)) == (0, "ungated", ["correct"])
        assert "It cannot fail" in text
        assert not any(word in text for word in ("PASSED", "can detect", "underpowered"))


def test_a_tolerance_accepts_a_small_real_drop(project):
    project.suite(n=400)
    assert against(project, range(8), n=400, out="strict").ret == 1
    assert against(project, range(8), "--modeleval-tolerance", 0.02, n=400, out="option").ret == 0
    project.baseline("base.jsonl")
    for option, value, status in (
        ("--tolerance", 0.01, 1),
        ("--relative-tolerance", 0.02, 0),
        ("--tolerance", 2, 4),
    ):
        assert project.cli("compare", "base", "strict", option, value)[0] == status
    assert project.cli("compare", "base", "option")[0] == 1
    project.suite('[[gate]]\nmetric = "correct"\ntolerance = 0.02\nreason = "int8 is worth it"', n=400)
    result = against(project, range(8), n=400)
    assert result.ret == 0
    result.stdout.fnmatch_lines(["correct *worse, within tolerance", "*tolerance 0.02: int8 is worth it"])
    assert all(
        "int8 is worth it" in (project.path / f"new/report.{kind}").read_text()
        for kind in ("md", "html", "json")
    )


def test_a_tolerance_works_for_a_python_test_and_what_it_records(project):
    gates = [
        ("is_right", "tolerance = 0.25"),
        ("size", "relative_tolerance = 0.5"),
        ("correct", "advisory = true"),
    ]
    project.suite("".join(f'[[gate]]\nmetric = "{metric}"\n{key}\n' for metric, key in gates))
    project.write(
        "evals/test_quiz.py",
        """
        import pytest

        @pytest.mark.modeleval("quiz.eval.toml")
        def test_is_right(item, reply, record):
            record("size", len(reply.text), lower_is_better=True)
            assert reply.text == item.answer
        """,
    )
    assert against(project, range(10)).ret == 0
    assert {project.metric("new", m)["change"]["verdict"] for m in ("is_right", "size")} == {
        "worse, within tolerance"
    }
    assert against(project, range(11), out="past").ret == 1


def test_the_summary_names_the_pipelines_that_ran(project):
    project.write("rag.py", "def v1(question, model): return model(question.messages)\nv2 = v1")
    project.suite('pipeline = "rag:v1"', n=5)
    project.baseline("py:echo:right")
    result = project.run("py:echo:right", "--modeleval-pipeline", "rag:v2", baseline="base", out="new")
    said = [line.split(None, 1) for line in result.outlines if "rag:" in line]
    assert said == [["pipeline", "quiz: rag:v2"], ["differs", "quiz: pipeline: rag:v1 -> rag:v2"]]


def test_rows_that_move_to_another_suite_stay_paired(project):
    rows = [{"id": f"q{i}", "prompt": f"say {i}", "answer": str(i)} for i in range(100)]
    project.suite(rows=rows)
    project.baseline(project.replies("a.jsonl", n=100))
    project.suite(rows=rows[8:])
    project.suite(rows=rows[:8], name="hard")
    result = project.run(project.replies("b.jsonl", range(8), n=100), baseline="base", out="new")
    result.stdout.fnmatch_lines(["FAILED hard::correct: 100.0 points below*"])
    assert project.cli("compare", "base", "new")[0] == result.ret == 1
    assert project.run("a.jsonl", baseline="base", out="same").ret == 0


def test_other_questions_in_the_same_rows_are_not_rewordings(project):
    project.suite(rows=[{"prompt": f"{i}: say yes", "answer": "yes"} for i in range(20)])
    project.baseline("py:echo:right")
    project.suite(
        rows=[{"prompt": f"{i if i > 4 else 'new' * (i + 1)}: say yes", "answer": "yes"} for i in range(20)]
    )
    assert project.refused("py:echo:right", baseline="base").strip().endswith("vary items:quiz.")


def test_a_file_of_replies_that_was_cut_short_is_too_little_of_a_baseline(project):
    project.suite()
    result = project.run(project.replies("b.jsonl", range(10, 40)), baseline=project.replies("a.jsonl", n=10))
    result.stdout.fnmatch_lines(["FAILED quiz pairs too few items: Only 10 of*"])


def test_edited_code_that_leaves_the_baseline_nothing_right_is_no_pass(project):
    test = "import pytest\n@pytest.mark.modeleval('quiz.eval.toml')\ndef test_ok(reply): assert {}"
    project.suite()
    project.write("evals/test_quiz.py", test.format("reply.text"))
    project.baseline(project.replies("a.jsonl"))
    project.write("evals/test_quiz.py", test.format("not reply.text"))
    result = project.run("a.jsonl", baseline="base", out="new", apart=True)
    assert (result.ret, project.verdict("new")) == (1, "incomplete")
    assert "stored at 100.0%, and scores 0.0% today" in result.stdout.str()
