"""What the reports say of a failed gate, and that each filter lists the replies that were counted."""

import json
import shlex
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings

import benchmarks.causes
from pytest_modeleval.causes import explain, replies
from pytest_modeleval.cli import main
from pytest_modeleval.evaluation.saving import save_new_run
from pytest_modeleval.gates.verdict import decide_run
from pytest_modeleval.records import Key, Reply
from pytest_modeleval.reports import github, markdown
from pytest_modeleval.reports.data import report_data
from pytest_modeleval.reports.terminal import PUBLIC_LOG, summary
from tests.causes import planted
from tests.causes.planted import PLANTED, planted_run
from tests.gates.drawn_runs import run_of, several
from tests.made_runs import ABSENT, against_all, decision_of, flips, joined, made_run, with_manifest
from tests.replied_runs import item, replied_run

CAUSES_LINE = (
    "  100 lost, by --cause: 40 wrong, 25 key-in-reply, 15 refused, 10 cut-off, 7 repeating, 3 unread."
)
TOPICS_LINE = (
    "  Common among them: --word=walruses 40 (40% of them, 0% of the rest); "
    "--where=tier=secret 15 (15% of them, 0% of the rest)."
)


@pytest.fixture
def listed(capsys):
    def ids(folder, *filters):
        capsys.readouterr()
        assert main(["show", str(folder), "--json", *filters]) == 0
        return [row["id"] for row in json.loads(capsys.readouterr().out)]

    return ids


def ids_of(*causes):
    return [str(n) for cause in causes for n in PLANTED[cause]]


def assert_filters_list_what_was_counted(folder, listed):
    """Returns how many filters were tried."""
    report = json.loads((folder / "report.json").read_text())
    gates = [gate for part in (report, *report.get("baselines", ())) for gate in part["gates"]]
    entries = [entry for gate in gates for entry in (*gate.get("causes", ()), *gate.get("topics", ()))]
    counts = {tuple(entry["filter"]): entry["replies"] for entry in entries}
    assert {filters: len(listed(folder, *filters)) for filters in counts} == counts
    return len(counts)


def test_planted_causes_are_named_under_pytest_and_their_filters_list_them(project, listed):
    numbers = range(planted.SIZE)
    rows = [
        {"id": n, "prompt": planted.question(n), "answer": n + 1000, "tier": planted.tier(n)} for n in numbers
    ]
    project.suite('[metrics]\ncorrect = "stated_number"', rows=rows)
    for name, say in (("a.jsonl", planted.right), ("b.jsonl", planted.reply)):
        said = [Reply(say(n)) if isinstance(say(n), str) else say(n) for n in numbers]
        project.rows(
            name,
            [{"id": n, "output": r.output, "finish_reason": r.finish_reason} for n, r in enumerate(said)],
        )
    lines = project.run("b.jsonl", baseline="a.jsonl", out="new").outlines

    at = lines.index(CAUSES_LINE)
    assert lines[at - 1].startswith("FAILED quiz::correct")
    assert lines[at + 1 : at + 3] == [
        TOPICS_LINE,
        "To see the items: modeleval show new --suite=quiz --metric=correct",
    ]
    for cause in PLANTED:
        assert listed("new", "--cause", cause) == ids_of(cause)
    assert listed("new", "--word=walruses") == ids_of("wrong")
    assert listed("new", "--where=Tier=secret") == ids_of("refused")
    assert "  cause    refused: it opens by declining" in project.cli("show", "new", "65")[1]
    assert "| refused | 15 | it opens by declining | --cause=refused |" in Path("new/report.md").read_text()


def test_planted_causes_in_real_prompts_are_counted_within_a_tenth(public_data):
    run, truth = benchmarks.causes.planted_run(data=public_data)
    [explanation] = decision_of(run).reports[0].explanations.values()
    [topic] = explanation.topics
    assert topic.filter.words[0] == "%"
    counted = explanation.causes | {"topic": topic.replies}
    assert {name: counted[name] for name in truth} == pytest.approx(
        {name: len(ids) for name, ids in truth.items()}, rel=0.1
    )


def test_filters_combine_with_and(tmp_path, listed):
    save_new_run(planted_run().compared(), tmp_path)
    assert listed(tmp_path, "--lost", "--cut-off") == ids_of("cut-off", "repeating")
    assert listed(tmp_path, "--unread") == ids_of("refused", "repeating", "unread")
    assert listed(tmp_path, "--unread", "--cut-off") == ids_of("repeating")
    assert listed(tmp_path, "--won", "--cut-off") == []
    assert len(listed(tmp_path, "--lost", "--won")) == 100
    assert listed(tmp_path, "--cause=unread", "--word=cat,dog") == ["97", "99"]
    assert listed(tmp_path, "--all", "--word=owl", "--word=299", "--where=tier=usual") == ["299"]


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--where=teir=usual", "Did you mean 'tier'?"),
        ("--where=tier=secrte", "Did you mean 'secret'?"),
        ("--where=tier", "write COLUMN=VALUE"),
        ("--word=walr", "no prompt has that word"),
        ("--word=cat,", "give a word"),
        ("--cause=tired", "invalid choice"),
        ("--by=tier --word=cat", "Drop it"),
    ],
)
def test_a_filter_that_fits_nothing_is_refused(tmp_path, capsys, option, message):
    items = [item(n, "A cat or a walrus?", "1", tier=tier) for n, tier in enumerate(["usual", "secret"])]
    save_new_run(replied_run(items, ["2", "2"], ["1", "1"]).compared(), tmp_path)
    assert main(["show", str(tmp_path), *option.split()]) == 4
    assert message in capsys.readouterr().err


@settings(max_examples=15, suppress_health_check=list(HealthCheck))
@given(several())
def test_every_kind_of_metric_lists_what_it_counts(tmp_path_factory, listed, drawn):
    run, folder = run_of(drawn), tmp_path_factory.mktemp("run")
    for key in list(run.results.replies)[::3]:
        run.results.replies[key] = Reply("So", "length")
    [report] = save_new_run(run.compared(), folder).reports
    assert_filters_list_what_was_counted(folder, listed)
    for gate, explanation in report.explanations.items():
        assert gate.scope.change is None or explanation.replies == gate.scope.change.lost


def test_the_whole_run_names_the_suite_and_each_baseline_has_its_own_causes(tmp_path, listed):
    run = joined(planted_run(), made_run(*flips(12, 2, 600), name="other"))
    refusing = replace(
        run, baseline=joined(planted_run(), made_run(*flips(0, 0, 614), name="other")).baseline
    )
    for n in PLANTED["refused"]:
        refusing.baseline.scores[Key("quiz", str(n), 0)] = run.results.scores[Key("quiz", str(n), 0)]
    decision = save_new_run(against_all([run, refusing]), tmp_path)

    gates = {gate["name"]: gate for gate in report_data(decision)["gates"]}
    assert gates["whole run vs base1"]["topics"][0]["filter"] == [
        "--baseline=base1",
        "--pool=1",
        "--suite=quiz",
    ]
    causes = [[entry["cause"] for entry in gates[f"quiz::correct vs base{n}"]["causes"]] for n in (1, 2)]
    assert ["refused" in names for names in causes] == [True, False]
    assert assert_filters_list_what_was_counted(tmp_path, listed) > 20


def test_a_pool_with_the_losses_of_one_metric_is_explained_once():
    lines = summary(decision_of(joined(planted_run(), made_run(*flips(0, 1, 20), name="other"))))
    assert [line[:20] for line in lines[-4:-2]] == ["FAILED whole run: 30", "FAILED quiz::correct"]
    assert lines[-2:] == [CAUSES_LINE, TOPICS_LINE]


def test_a_limit_with_no_baseline_splits_the_wrong_replies(tmp_path, listed):
    run = replace(planted_run(gates=[{"above": 0.9}]), baseline=None)
    lines = summary(save_new_run(run.compared(), tmp_path), folder=tmp_path)
    assert lines[-3:-1] == [CAUSES_LINE.replace("lost", "wrong"), TOPICS_LINE]
    assert len(listed(*shlex.split(lines[-1].partition(": modeleval show ")[2]))) == 100
    assert assert_filters_list_what_was_counted(tmp_path, listed) == 8


def test_an_item_that_is_scored_over_its_trials_is_lost_once(tmp_path, listed):
    items = [item(n, planted.question(n), "1") for n in range(80)]
    after = [["1", "1", Reply("So", "length") if n < 40 else "1"] for n in range(80)]
    run = replied_run(items, after, [["1"] * 3] * 80, records={"correct": {"trials": "all"}})
    assert summary(save_new_run(run.compared(), tmp_path))[-2:] == [
        "  40 lost, by --cause: 40 cut-off.",
        "  Common among them: --word=walruses 40 (100% of them, 0% of the rest).",
    ]
    assert assert_filters_list_what_was_counted(tmp_path, listed) == 2


def test_of_many_failed_gates_only_the_largest_are_explained_unless_it_is_verbose():
    decision = decision_of(joined(*(made_run(*flips(20 + n, 0, 30), name=f"s{n:02}") for n in range(12))))
    lines = summary(decision, folder=Path("new"))
    assert [line.split()[0] for line in lines if "by --cause" in line] == ["306", "30", "31"]
    assert lines[-2] == "The causes of 10 more are in the reports, or add -v."
    assert len(lines) <= 42
    assert sum("by --cause" in line for line in summary(decision, verbose=True)) == 13


def test_an_early_stop_is_explained_by_what_ran_against_the_baseline_that_stopped_it(tmp_path, listed):
    """Only one category had run, which makes it no topic."""
    after, categories = [False] * 30 + [True] * 10 + [ABSENT] * 160, ["first"] * 40 + ["later"] * 160
    runs = [made_run(after, before, categories=categories) for before in ([False] * 200, [True] * 200)]
    runs[0].results.replies[Key("quiz", "1", 0)] = Reply("So", "length")
    runs[0] = with_manifest(runs[0], stopped_early="quiz::correct vs base2", status="partial")
    lines = summary(save_new_run(against_all(runs), tmp_path), folder=tmp_path)
    at = lines.index("  30 lost, by --cause: 29 wrong, 1 cut-off.")
    assert lines[at + 1].endswith("--baseline=base2 --suite=quiz --metric=correct")
    assert assert_filters_list_what_was_counted(tmp_path, listed) == 2


def test_numbers_that_are_only_worse_have_no_line_of_causes():
    lines = summary(decision_of(made_run([0.5] * 30, [0.9] * 30)))
    assert lines[-1].startswith("FAILED")


def test_nothing_public_names_a_prompt_word_or_a_column_that_is_no_slice(tmp_path, monkeypatch):
    monkeypatch.setenv(PUBLIC_LOG, "1")
    decision = save_new_run(planted_run().compared(), tmp_path)
    notice = github.notice(tmp_path, 1, tmp_path)
    for text in (
        "\n".join(summary(decision, verbose=True)),
        "\n".join([notice.summary, *notice.annotations]),
    ):
        assert ("refused" in text, "walrus" in text, "secret" in text) == (True, False, False)
    assert "walrus" in markdown.render(decision).partition("## Results")[0]
    assert (
        TOPICS_LINE.partition("; ")[2].rstrip(".") in summary(decision_of(planted_run(slices=("Tier",))))[-1]
    )
    assert f'{PUBLIC_LOG}: "1"' in (Path(__file__).parents[2] / "action.yml").read_text()


def test_a_public_log_quotes_no_prompt_that_changed_and_no_lone_item(project, monkeypatch):
    monkeypatch.setenv(PUBLIC_LOG, "1")
    project.rows("replies.jsonl", [{"id": 1, "output": "a walrus"}])
    project.suite("", rows=[{"id": 1, "prompt": "Old walrus?", "answer": "the walrus"}])
    project.baseline("replies.jsonl", out="base")
    project.suite("", rows=[{"id": 1, "prompt": "New walrus?", "answer": "the walrus"}])
    text = project.run("replies.jsonl", "-v", "--modeleval-vary=prompt", baseline="base").stdout.str()
    assert ("differs   prompt" in text, "walrus" in text) == (True, False)


def test_neither_a_verdict_nor_a_passing_run_looks_for_causes(tmp_path, monkeypatch):
    monkeypatch.setattr(explain, "find_topics", pytest.fail)
    monkeypatch.setattr(replies.Causes, "_cause", pytest.fail)
    assert decide_run(planted_run().compared()).verdict == "fail"
    decision = save_new_run(made_run(*flips(10, 10, 80)).compared(), tmp_path)
    assert summary(decision)[-1] == "PASSED 1 gate."


def test_an_easy_category_is_no_topic_beside_a_metric_that_is_nearly_always_right():
    """A third of what the baseline got right is lost, in both categories."""
    before = [n < 300 or n % 10 == 0 for n in range(600)]
    after = [right and n % 3 > 0 for n, right in enumerate(before)]
    run = made_run(
        {"correct": after, "polite": [n != 401 for n in range(600)]},
        {"correct": before, "polite": [True] * 600},
        categories=["easy"] * 300 + ["hard"] * 300,
    )
    explanations = decision_of(run).reports[0].explanations
    assert {gate.name: explanation.topics for gate, explanation in explanations.items()} == {
        "whole run": [],
        "quiz::correct": [],
    }


def test_a_topic_that_a_stronger_one_hides_is_given_the_shares_that_show_it():
    words = ["walruses"] * 100 + ["otters"] * 100 + ["seals"] * 200
    items = [item(n, f"Count the {word}: {n}", "1") for n, word in enumerate(words)]
    after = ["2" if n < 80 or 100 <= n < 120 else "1" for n in range(400)]
    assert summary(decision_of(replied_run(items, after, ["1"] * 400)))[-1] == (
        "  Common among them: --word=walruses 80 (80% of them, 7% of the rest); "
        "--word=otters 20 (outside the stronger topics: 100% of them, 29% of the rest)."
    )
