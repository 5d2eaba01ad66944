"""The figures and sample output in the manual's pages on gates are what the gate gives."""

import re
import shutil
from collections import Counter
from pathlib import Path

import pytest

from tests.made_runs import flips, made_run, report_of

ROOT = Path(__file__).parents[2]
GATES, QUICK_RUNS, VERDICT = "docs/reference/gates.md", "docs/reference/quick-runs.md", "docs/verdict.md"


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def block_after(page, words, language="text"):
    """The first block that follows these words, however they are wrapped."""
    opening = r"\s+".join(map(re.escape, words.split()))
    return re.search(rf"(?s){opening}.*?```{language}\n(.*?)```", text_of(page))[1]


def assert_printed(sample, result):
    """A sample may leave lines out, and cut one short with three dots."""
    printed = result.stdout.str()
    lines = [line.removesuffix(" ...") for line in sample.splitlines() if line]
    assert lines
    assert [line for line in lines if f"\n{line}" not in printed] == [], printed


def gated(project, *args, lost=(), wrong_before=(), won=(), n=100, suites=("quiz",), errors=()):
    """Gate a file of replies against another. The arguments that list items hold for every suite."""

    def replies(name, wrong, errors=()):
        rows = []
        for suite in suites:
            for i in range(n):
                reply = {"error": "timed out"} if i in errors else {"output": "no" if i in wrong else str(i)}
                rows.append({"suite": suite, "id": f"q{i}", **reply})
        project.rows(name, rows)
        return name

    baseline = replies("base.jsonl", {*wrong_before, *won})
    model = replies("new.jsonl", {*wrong_before, *lost}, errors)
    return project.run(model, *args, baseline=baseline, out="runs/new")


def test_a_category_fails_its_metric(project):
    project.suite(n=200, category=lambda i: ["law", "art", "maths", "sport"][i // 50])
    result = gated(project, n=200, lost=range(10), won=[50, 51, 100, 101, 150, 151])
    assert_printed(block_after(GATES, "lost 10 items in `law`, and won 2 in each"), result)


def test_the_whole_run_fails_where_no_suite_does(project):
    suites = ("code", "facts", "sums")
    for name in suites:
        project.suite(n=100, name=name, prompt=lambda i, name=name: f"{name}: say {i}")
    result = gated(project, suites=suites, lost=range(4))
    assert_printed(block_after(GATES, "each of three suites lost 4 items of 100"), result)


def test_a_small_category_collapses(project):
    project.suite(n=100, category=lambda i: "law" if i < 4 else "art")
    assert_printed(block_after(GATES, "a category of 4 items lost all"), gated(project, lost=range(4)))


def test_a_score_above_a_limit_is_not_enough(project):
    project.suite('[[gate]]\nmetric = "correct"\nabove = 0.8', n=100)
    assert_printed(block_after(GATES, "85 of 100 replies are right"), gated(project, wrong_before=range(15)))


def test_one_error_leaves_the_run_incomplete(project):
    project.suite(n=100)
    assert_printed(block_after(GATES, "one reply of 100 timed out"), gated(project, errors=[7]))


def test_a_baseline_with_nothing_to_lose_gates_nothing(project):
    project.suite(n=100)
    result = gated(project, wrong_before=range(100))
    assert_printed(block_after(GATES, "the baseline got every item wrong"), result)
    assert (result.ret, project.verdict("runs/new")) == (0, "ungated")


def test_a_quick_run_passes_early(project):
    project.suite(n=2000)
    result = gated(project, "--modeleval-quick", "0.02", n=2000)
    assert_printed(block_after(QUICK_RUNS, "unchanged replies to 2,000 items"), result)


def test_a_run_fails_early(project):
    project.suite(n=2000)
    result = gated(project, "--modeleval-early-stop", n=2000, lost=range(400))
    sample = block_after(QUICK_RUNS, "lost a fifth of the 2,000 items")
    # How soon it stops depends on the order that is drawn.
    stopped = re.search(r"after \d+", result.stdout.str())[0]
    assert_printed(re.sub(r"after \d+", stopped, sample), result)


def outcome(items, lost, won, **fields):
    run = made_run(*flips(lost, won, right=items - lost - won), **fields)
    return report_of(run).metrics[0].change


def test_the_table_of_how_much_it_takes_to_fail():
    rows = re.findall(r"^\| (\d+) \| (\d+) \| (\d+) \| `([^`]+)` \|", text_of(GATES), re.MULTILINE)
    assert len(rows) == 6
    for items, lost, won, stated in rows:
        assert outcome(int(items), int(lost), int(won)).verdict == stated


def test_the_table_of_drops_under_a_tolerance():
    rows = re.findall(r"^\| (\d+) \| (\d+) \| (\d\.\d) \| `([^`]+)` \|", text_of(GATES), re.MULTILINE)
    assert len(rows) == 3
    for lost, won, points, stated in rows:
        change = outcome(500, int(lost), int(won), gates=[{"tolerance": 0.02}])
        assert (f"{100 * change.drop:.1f}", change.verdict) == (points, stated)


def test_the_worked_example(project, public_data):
    baseline, model = "6b_verification.jsonl", "175b_finetuning.jsonl"
    for name in (baseline, model, "test.jsonl"):
        shutil.copyfile(public_data / "gsm8k" / name, project.path / name)
    suite = """
        data = "../test.jsonl"
        prompt = "{{ question }}"
        answer = "{{ answer.split('#### ')[-1] }}"
        metrics.correct = "stated_number"
        """
    project.write("evals/gsm8k.eval.toml", suite)
    result = project.run(model, baseline=baseline, out="runs/new")
    assert_printed(block_after(VERDICT, "## An example"), result)
    assert result.ret == 1

    before, after = (project.read(f"runs/new/{prefix}scores.jsonl") for prefix in ("baseline_", ""))
    pairs = Counter((was["value"], now["value"]) for was, now in zip(before, after, strict=True))
    page = text_of(VERDICT)
    assert f"right** | {pairs[True, True]} | {pairs[True, False]} *lost* |" in page
    assert f"wrong** | {pairs[False, True]} *won* | {pairs[False, False]} |" in page

    # The page's two rules of step 5, on the same scores.
    scores = [row["value"] for row in after], [row["value"] for row in before]
    tolerated = report_of(made_run(*scores, gates=[{"tolerance": 0.05}]))
    assert (tolerated.verdict, tolerated.metrics[0].change.verdict) == ("pass", "worse, within tolerance")
    limited = report_of(made_run(*scores, gates=[{"above": 0.33}]))
    assert [gate.passed for gate in limited.gates] == [False, False]

    for name in (baseline, model, "test.jsonl"):
        project.rows(name, project.read(name)[:100])
    result = project.run(model, baseline=baseline, out="runs/few")
    assert_printed(block_after(VERDICT, "the first 100 questions"), result)
    assert result.ret == 0


@pytest.mark.parametrize("name", ["items", "outputs", "scores"])
def test_the_lines_on_the_run_formats_page_are_a_stored_runs(name):
    line = block_after("docs/reference/run-format.md", f"## {name}.jsonl", "json")
    assert line in text_of(f"runs/base/{name}.jsonl")


def test_the_script_on_the_run_formats_page(monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    exec(block_after("docs/reference/run-format.md", "counts the wrong replies", "python"), {})
    assert re.search(r"'arithmetic': [1-9]", capsys.readouterr().out)
