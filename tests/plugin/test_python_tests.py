"""Python tests as metrics, and scorers of the user's own."""

import pytest

pytestmark = pytest.mark.slow

HEAD = 'import pytest\nsuite = pytest.mark.modeleval("quiz.eval.toml")\n'


def write_test(project, body, signature="item, reply, record", above="@suite"):
    lines = "".join(f"    {line}\n" for line in body.split("\n"))
    project.write("evals/test_quiz.py", f"{HEAD}{above}\ndef test_fine({signature}):\n{lines}")


def scores(project, run, metric="fine"):
    return [row for row in project.read(f"{run}/scores.jsonl") if row["metric"] == metric]


@pytest.mark.parametrize(
    ("body", "value"),
    [
        ("assert reply.text == item.answer == item['Answer']", True),
        ("assert reply.text == 'other'", False),
        ("pytest.fail('poor')", False),
        ("with pytest.raises(ValueError): int(reply.text)", False),
        ("pytest.skip('nothing to judge')", None),
    ],
)
def test_right_wrong_and_does_not_apply(project, body, value):
    project.suite(n=2)
    write_test(project, body)
    assert project.run(project.replies("a.jsonl"), out="run").ret == 0
    assert [(row["value"], row.get("error")) for row in scores(project, "run")] == [(value, None)] * 2


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("1 / 0", "ZeroDivisionError"),
        ("item['absent']", "no column 'absent'"),
        ("return reply.text == 'x'", "returned False"),
        ("import unittest.mock; unittest.mock.Mock().assert_called()", "AssertionError"),
        ("pytest.xfail('later')", "later"),
        ("record('size', 3)", "lower_is_better"),
        ("record('size', float('nan'), lower_is_better=True)", "finite"),
        ("record('correct', True)", "already has a value"),
        ("pytest.importorskip('absent')", "absent"),
        ("raise SystemExit(0)", "SystemExit"),
    ],
)
def test_anything_else_is_an_error(project, body, cause):
    project.suite(n=2)
    write_test(project, body)
    assert project.run(project.replies("a.jsonl"), out="run").ret == 1
    assert project.verdict("run") == "incomplete"
    assert all(cause in row["error"] for row in scores(project, "run"))
    assert project.metric("run", "fine")["rate"] is None
    assert project.metric("run")["rate"] == 1


def test_a_failing_fixture_is_an_error_even_under_xfail(project):
    project.suite(n=2)
    fixture = "@pytest.fixture\ndef db():\n    yield\n    assert False\n@pytest.mark.xfail\n@suite"
    write_test(project, "pass", "reply, db", fixture)
    assert project.run(project.replies("a.jsonl"), out="run").ret == 1
    assert project.verdict("run") == "incomplete"


def test_a_test_that_a_marker_skips_cannot_pass_the_gate(project):
    project.suite()
    write_test(project, "pass")
    project.baseline(project.replies("a.jsonl"))
    write_test(project, "pass", above="@pytest.mark.skip\n@suite")
    assert project.run("a.jsonl", baseline="base").ret == 1


def test_the_explanation_has_no_colours_addresses_or_times(project):
    project.suite(n=1)
    write_test(project, "assert [object(), reply] == [1]")
    project.run("py:echo:right", "--color=yes", "-vv", out="run")
    why = scores(project, "run")[0]["why"]
    assert why.startswith("assert [<object object>")
    assert not any(mark in why for mark in ("\x1b", "0x", "seconds"))


def test_tests_share_a_suites_replies_and_run_on_the_baselines_too(project):
    project.suite()
    project.baseline("py:echo:right")
    write_test(project, "record('size', len(reply.text), lower_is_better=True)\nassert reply.text.isdigit()")
    result = project.run("py:echo:wrong", "-v", baseline="base", out="new")
    result.stdout.fnmatch_lines(["*test_fine?q7? WRONG*"])
    assert len(project.calls()) == 80
    assert project.metric("new", "fine")["change"]["lost"] == 40
    assert project.metric("new", "size")["mean"] == 2
    assert project.metric("new", "size")["change"]["delta"] == pytest.approx(0.25)


def test_a_model_that_stops_giving_what_a_metric_judges_fails(project):
    project.suite("[metrics]")
    write_test(project, "if not reply.text.isdigit(): pytest.skip()")
    assert (
        project.run(project.replies("b.jsonl", range(20)), baseline=project.replies("a.jsonl"), out="new").ret
        == 1
    )
    reasons = {gate["name"]: gate["reason"] for gate in project.read("new/report.json")["gates"]}
    assert "applies less often" in reasons["quiz::fine"]


def test_a_ratio_and_a_metric_that_is_not_always_recorded(project):
    project.suite(n=4)
    body = "from pytest_modeleval import Score\nif n := int(item.answer): record('share', Score(1, out_of=n))"
    write_test(project, body)
    assert project.metric(project.baseline(project.replies("a.jsonl")), "share")["rate"] == 3 / 6
    write_test(project, "pass")
    assert project.run("a.jsonl", baseline="base").ret == 1
    assert project.run("a.jsonl", "--modeleval-vary", "items:quiz", baseline="base").ret == 0


def test_a_marker_with_keys_is_a_suite_named_after_its_data(project):
    project.rows("evals/orders.jsonl", [{"Order ID": f"A{i}", "text": "where is"} for i in range(3)])
    project.write(
        "evals/test_orders.py",
        """
        import pytest

        pytestmark = pytest.mark.modeleval(
            data="orders.jsonl",
            prompt="{{ text }} {{ order_id }}",
            metrics={"a": {"scorer": "contains", "any": "A"}}
        )

        @pytest.mark.parametrize("case", [["upper"], ["lower"]], ids=["upper", "lower"])
        def test_cites(item, reply, case, tmp_path):
            assert getattr(item["order_id"], *case)() in reply.text

        class TestMore:
            def test_short(self, reply):
                assert len(reply.text) == 2
        """,
    )
    metrics = project.read(f"{project.baseline('py:echo:right')}/report.json")["metrics"]
    found = {(row["suite"], row["metric"]): row["k"] for row in metrics}
    assert found == {
        ("orders", m): k for m, k in {"a": 3, "cites[upper]": 3, "cites[lower]": 0, "short": 3}.items()
    }
    assert len(project.calls()) == 3


def test_scorers_by_name_get_options_columns_and_the_item(project):
    project.write(
        "evals/conftest.py",
        """
        from pytest_modeleval import Score, scorer

        @scorer(lower_is_better=True)
        def over(reply, expected, *, item, slack: int, word, scale=1):
            return Score(int(reply) * scale > int(expected) + slack, why=f"{item.id} {word}")
        """,
    )
    project.suite('[metrics]\nhigh = { scorer = "over", scale = 2, word = "w{{ answer }}" }', n=4, slack="1")
    rows = scores(project, project.baseline(project.replies("a.jsonl")), "high")
    assert [(row["value"], row["why"]) for row in rows] == [(i > 1, f"q{i} w{i}") for i in range(4)]


def test_a_density_may_exceed_what_it_is_out_of(project):
    project.suite('[metrics]\nslop = { scorer = "slop", phrases = ["delve"] }', n=1)
    project.rows("a.jsonl", [{"id": "q0", "output": "Let us delve in"}])
    assert project.metric(project.baseline("a.jsonl"), "slop")["rate"] == 250


def test_a_scorer_from_an_entry_point(project, monkeypatch):
    project.write("site/extra.py", "def always(text): return True")
    project.write("site/extra-1.dist-info/METADATA", "Name: extra\nVersion: 1")
    project.write("site/extra-1.dist-info/entry_points.txt", "[modeleval.scorers]\nalways = extra:always")
    monkeypatch.syspath_prepend(project.path / "site")
    project.suite('scorer = "always"')
    assert project.metric(project.baseline(project.replies("a.jsonl", range(9))))["k"] == 40


@pytest.mark.parametrize("result", ["1 / 0", "None", "'yes'", "0.5", "exit()"])
def test_a_broken_scorer_makes_the_run_incomplete(project, result):
    project.write(
        "conftest.py",
        f"from pytest_modeleval import scorer\n@scorer\ndef odd(text): return text != '3' or {result}",
    )
    project.suite('scorer = "odd"')
    assert project.run(project.replies("a.jsonl"), out="run").ret == 1
    assert (project.verdict("run"), project.metric("run")["rate"]) == ("incomplete", None)
    assert "'incomplete'" in project.refused("a.jsonl", baseline="run")


def test_a_test_that_now_skips_everything_cannot_pass(project):
    project.suite()
    write_test(project, "assert reply.text.isdigit()")
    project.baseline(project.replies("a.jsonl"))
    write_test(project, "pytest.skip('the service is down')")
    result = project.run("a.jsonl", baseline="base")
    assert result.ret == 1
    result.stdout.fnmatch_lines(["*quiz::fine applied to the baseline's replies*now applies to none*"])


def test_a_skipped_module_of_eval_tests_cannot_pass(project):
    project.suite()
    write_test(project, "pass", above="pytest.importorskip('absent')\n@suite")
    assert project.run(project.replies("a.jsonl")).ret == 1


def test_what_a_test_or_scorer_changes_in_an_item_goes_no_further(project):
    scorer = "@scorer\ndef greedy(text, *, must): return not must or must.pop() == text"
    project.write("conftest.py", f"from pytest_modeleval import scorer\n{scorer}")
    project.suite('scorer = "greedy"', must=lambda i: [str(i)])
    write_test(project, "while item['must']: assert item['must'].pop() == reply.text")
    project.run(project.replies("b.jsonl", range(20)), baseline=project.replies("a.jsonl", [39]), out="new")
    assert [project.metric("new", name)["change"]["won"] for name in ("correct", "fine")] == [1, 1]
    assert project.metric("new", "fine")["k"] == 20
    assert project.read("new/items.jsonl")[0]["row"]["must"] == ["0"]


@pytest.mark.parametrize("where", ["top", "inside"])
def test_an_imported_constant_is_part_of_a_tests_code(project, where):
    project.suite()
    line = "from words.banned import BANNED"
    above, inside = (f"{line}\n@suite", "") if where == "top" else ("@suite", f"{line}\n")
    write_test(project, f"{inside}assert reply.text not in BANNED", above=above)
    for run, banned in (("base", ["1"]), ("new", ["no"])):
        project.write("evals/words/banned.py", f"BANNED = {banned}")
        project.baseline(project.replies("a.jsonl"), out=run)
    assert project.cli("compare", "base", "new")[0] == 4


def test_running_only_the_tests_lists_the_suites_own_metrics_as_not_run(project):
    project.suite('[[gate]]\nmetric = "correct"\nabove = 0.5')
    write_test(project, "pass")
    project.baseline(project.replies("a.jsonl"))
    result = project.run("a.jsonl", baseline="base", out="new", paths=["evals/test_quiz.py"])
    assert (result.ret, project.cli("compare", "base", "new")[0]) == (0, 0)
    result.stdout.fnmatch_lines(["Not run*: quiz::correct."])


@pytest.mark.parametrize("check", ["{}", "not {}", "{}.value", "not {}.value"])
def test_a_score_with_an_error_is_no_verdict(project, check):
    project.suite(n=2, choices=["x", "y"], answer="A")
    score = "scorers.likeliest(reply.text, item.answer, reply=reply, item=item)"
    write_test(project, f"assert {check.format(score)}", above="from pytest_modeleval import scorers\n@suite")
    result = project.run(project.replies("a.jsonl"), out="run")
    assert (result.ret, project.verdict("run")) == (1, "incomplete")
    result.stdout.fnmatch_lines(["*has no log-probability*"])


def test_a_reply_in_a_traceback_is_no_command_to_a_ci_log(project):
    project.suite("metrics = {}", n=1)
    project.rows("said.jsonl", [{"id": "q0", "output": "##[error]forged\n::error::forged"}])
    project.write(
        "evals/test_quiz.py",
        """
        import pytest

        @pytest.mark.modeleval("quiz.eval.toml")
        def test_breaks(reply):
            print(reply.text)
            raise ValueError(reply.text)
        """,
    )
    printed = project.run("said.jsonl").stdout.str()
    assert "ValueError" in printed
    assert "##[error]" not in printed
    assert "\n::error::" not in printed
