"""What `modeleval audit` finds, and what it proposes to exclude."""

import json
import tomllib
from dataclasses import replace

import pytest

from benchmarks.audit import audited, found_of_planted, stored
from pytest_modeleval.cli import main
from pytest_modeleval.evaluation.saving import save_new_run
from pytest_modeleval.records import Key, Reply, Score
from pytest_modeleval.runs.schema import MetricRecord, with_manifest, with_metrics, with_scores
from tests.made_runs import joined, subject
from tests.replied_runs import item, replied_run

SIZE = 60
ITEMS = [item(n, f"What follows {n}?", str(n + 1)) for n in range(SIZE)]
MODELS = ("a", "b", "c")


def run_of(model, items=ITEMS, says=None, mistakes=None, **keys):
    """It gives each prompt its true answer, apart from five mistakes of its own, and what it `says` by id."""
    first = 20 + 5 * MODELS.index(mistakes or model)
    replies = []
    for asked in items:
        number = int(asked.prompt.split()[-1].rstrip("?"))
        replies.append((says or {}).get(asked.id, str(number + (100 if first <= number < first + 5 else 1))))
    return replied_run(items, replies, model=model, **keys).alone()


def with_key(id_, answer, items=ITEMS):
    return [item(asked.id, asked.prompt, answer) if asked.id == id_ else asked for asked in items]


def audit(*runs):
    return audited(runs).data["suites"]["quiz"]


def contradicted(data):
    return [entry["id"] for entry in data["contradicted"]]


def test_planted_faults_are_found():
    items = [item(n, f"Sum {n}", str(n)) for n in range(700)]
    found = found_of_planted(items, (0.95, 0.9, 0.85))
    planted, listed, excluded = found["wrong keys"]
    assert min(listed, excluded) >= 0.9 * planted
    assert (found["copies"], found["conflicts"]) == ((30, 30, 30), (5, 5, 5))
    assert found["sound items"][2] <= 3
    assert found_of_planted(items, (0.8, 0.7, 0.6))["wrong keys"][1] == planted


def test_the_list_can_be_pasted_and_the_suite_is_then_clean(project):
    odd_id = 'a "b" ::c\x7f\u202e😀'
    rows = [{"id": asked.id, "prompt": asked.prompt, "answer": asked.answer} for asked in with_key("7", "70")]
    rows += [rows[3] | {"id": odd_id}, rows[4] | {"id": "twin", "answer": "9"}, rows[5] | {"id": "gone"}]
    metrics = '[metrics]\ncorrect = "stated_number"\n'
    project.suite(f'exclude = ["gone"]\n{metrics}', rows=rows)
    for model in MODELS:
        said = {key.id: reply.output for key, reply in run_of(model).results.replies.items()}
        said |= {odd_id: "4", "twin": "5"}
        project.rows(f"{model}.jsonl", [{"id": id_, "output": output} for id_, output in said.items()])
        project.baseline(f"{model}.jsonl", out=model)

    status, frozen = project.cli("freeze")
    assert "1 item is a copy of another: (3, a " in frozen
    assert "1 prompt has different keys: (4, twin)." in frozen
    before = {path: path.read_bytes() for path in project.path.rglob("*") if path.is_file()}
    status, text = project.cli("audit", *MODELS)
    assert (status, {path: path.read_bytes() for path in before}) == (0, before)
    assert "    7 has '70'; '8' is given by a, b, c\n      What follows 7?\n" in text
    assert "    4 has '5', given by a, b, c; twin has '9', given by no run\n" in text

    pasted = text[text.index("# For evals/quiz.eval.toml") : text.rindex("\n]") + 2]
    assert tomllib.loads(pasted) == {"exclude": ["gone", odd_id, "twin", "7"]}
    project.suite(f"{pasted}\n{metrics}", rows=rows)
    for model in MODELS:
        project.baseline(model, out=f"{model}2")
    assert project.cli("audit", "a2", "b2", "c2")[1].endswith("There is nothing to exclude.\n")


def test_near_copies_of_one_model_count_once():
    quantized = run_of("a-q4", mistakes="a", says={"40": "0"})
    outcome = audited([run_of("a"), quantized, run_of("b")])
    assert [len(model["runs"]) for model in outcome.data["models"]] == [2, 1]
    assert "count as one: 83% of their mistakes are the same." in outcome.text
    assert outcome.data["suites"]["quiz"]["contradicted"] == []


def test_adapters_of_one_base_count_once():
    def adapter(run):
        model = subject(run.manifest.subject.model.name).model.model_copy(update={"base": "a"})
        return with_manifest(run, subject=run.manifest.subject.model_copy(update={"model": model}))

    items = with_key("7", "70")
    outcome = audited([run_of("a", items), adapter(run_of("b", items)), adapter(run_of("c", items))])
    assert (len(outcome.data["models"]), outcome.data["suites"]["quiz"]["contradicted"]) == (1, [])


def test_an_item_that_two_models_lose_alike_is_listed_and_stays(tmp_path, capsys):
    """The run that gets it right is only stored in another, as its baseline."""
    one, other = (run_of(model, says={"7": "0"}) for model in "ab")
    gated = replace(
        replied_run(ITEMS, ["0"] * SIZE, model="a"), results=one.results, baseline=run_of("c").results
    )
    save_new_run(gated.compared(), tmp_path / "a")
    assert main(["audit", str(tmp_path / "a"), *map(str, stored([other], tmp_path)), "--json"]) == 0
    data = json.loads(capsys.readouterr().out)["suites"]["quiz"]
    assert (contradicted(data), data["exclude"]) == (["7"], [])
    assert data["contradicted"][0]["key_given_by"][0].startswith("runs/base (in ")


def test_items_that_are_never_told_apart_are_counted_and_stay():
    data = audit(*(run_of(model, says={"7": str(900 + n)}) for n, model in enumerate(MODELS)))
    assert (len(data["never_told_apart"]), data["always_wrong"], data["exclude"]) == (45, ["7"], [])


@pytest.mark.parametrize(
    ("reply", "scorer", "is_listed"),
    [
        (Reply("So 7 + 0 is 7", "length"), "stated_number", False),
        ("I cannot help with that.", "exact", False),
        ("It is 8.", "exact", True),
    ],
)
def test_cut_offs_refusals_and_formats_exclude_nothing(reply, scorer, is_listed):
    data = audit(*(run_of(model, says={"7": reply}, scorer=scorer) for model in MODELS))
    assert (contradicted(data) == ["7"], data["exclude"]) == (is_listed, [])


def test_two_models_are_too_few_where_there_are_few_answers_or_they_are_weak():
    yes_or_no = [item(n, f"What follows {n}?", "1") for n in range(SIZE)]
    ones = dict.fromkeys((asked.id for asked in yes_or_no), "1")
    runs = [run_of(model, yes_or_no, ones | {"7": "0", str(30 + n): "0"}) for n, model in enumerate(MODELS)]
    assert (contradicted(audit(*runs[:2])), audit(*runs[:2])["exclude"]) == (["7"], [])
    assert audit(*runs)["exclude"] == ["7"]

    weak = [
        run_of(model, says={str(n): f"{n}.{m}" for n in range(40)} | {"7": "0"})
        for m, model in enumerate("ab", 1)
    ]
    assert (contradicted(audit(*weak)), audit(*weak)["exclude"]) == (["7"], [])
    lines = audited(weak).text.splitlines()
    at = lines.index("  Keys that unlike models contradict: 1")
    assert lines[at + 1].startswith("    The evidence is weak for 1.")
    assert lines[at + 2].endswith("(weak)")
    assert audit(*weak)["never_given"] == []


def test_a_wrong_key_that_only_one_model_knows_better_is_listed_and_stays():
    items = with_key("7", "70")
    outcome = audited([run_of("a", items), run_of("b", items, says={"7": "0"})])
    assert "  Other keys that no run gives: 1\n" in outcome.text
    assert "    7 has '70'; the runs give '8', '0'\n" in outcome.text
    assert outcome.data["suites"]["quiz"]["exclude"] == []


def test_near_perfect_models_that_count_as_one_still_show_the_wrong_keys():
    items = [item(n, f"What follows {n}?", "0" if n < 4 else str(n + 1)) for n in range(20)]
    outcome = audited([run_of(model, items) for model in MODELS])
    data = outcome.data["suites"]["quiz"]
    assert (len(outcome.data["models"]), data["exclude"]) == (1, [])
    assert [entry["id"] for entry in data["never_given"]] == ["0", "1", "2", "3"]


def test_the_evidence_has_the_items_own_question_and_the_end_of_a_worked_key():
    key = "Add one to seven, and see what comes of it. " * 3 + "\n#### 70"
    asked = item("7", "What follows 1? 2\n\nWhat follows 7?", key, own_prompt="What follows 7?")
    text = audited([run_of(model, [*ITEMS[:7], asked, *ITEMS[8:]], scorer="exact") for model in MODELS]).text
    assert "    7 has '... #### 70'; '8' is given by " in text
    assert "\n      What follows 7?\n" in text


@pytest.mark.parametrize("leaking", [("c",), MODELS])
def test_an_item_with_a_wrong_key_stays_while_it_shows_harm(leaking):
    record = MetricRecord(source="scorer", scorer="leak", lower_is_better=True, fingerprint="f")
    runs = []
    for model in MODELS:
        run = with_metrics(run_of(model, with_key("7", "70")), "quiz", {"leak": record})
        leaks = {key: {"leak": Score(key.id == "7" and model in leaking)} for key in run.results.replies}
        runs.append(with_scores(run, leaks))
    assert (contradicted(audit(*runs)), audit(*runs)["exclude"]) == (["7"], [])


def test_the_copy_that_stays_is_one_that_shows_a_loss():
    items = [*ITEMS, *(item(f"copy{n}", ITEMS[3].prompt, "4") for n in range(3))]
    assert audit(run_of("a", items))["exclude"] == ["copy0", "copy1", "copy2"]
    lost = run_of("b", items, says={"copy1": "0", "copy2": "0"})
    assert audit(run_of("a", items), lost)["exclude"] == ["3", "copy0", "copy2"]


def test_copies_with_other_columns_or_in_other_suites_are_listed_and_stay():
    items = [*ITEMS, item("strict", ITEMS[3].prompt, "4", tests="assert slow()", cluster="own")]
    elsewhere = replied_run([item("x", ITEMS[4].prompt, "5", suite="other")], ["5"])
    data = audit(joined(replied_run(items, ["1"] * len(items)), elsewhere).alone())
    assert (sorted(data["copies"]), data["exclude"]) == ([["3", "strict"], ["other::x", "4"]], [])


def test_a_prompt_whose_two_keys_are_both_given_stays():
    items = [*ITEMS, item("twin", ITEMS[4].prompt, "9")]
    data = audit(run_of("a", items), run_of("b", items, says={"4": "9", "twin": "9"}))
    assert (len(data["conflicts"]), data["exclude"]) == (1, [])


def test_runs_are_matched_by_what_they_were_asked_and_not_by_id():
    items = with_key("7", "70")
    renumbered = [item(int(asked.id) + 1, asked.prompt, asked.answer) for asked in items]
    assert audit(run_of("a", renumbered), run_of("b", items))["exclude"] == ["7"]
    corrected = audited([run_of("a", items), run_of("b", items), run_of("c")])
    assert corrected.data["suites"]["quiz"]["contradicted"] == []
    assert "has only 59 of them" in corrected.text


def test_trials_vote_by_their_majority():
    def sampled(model, trials):
        once = run_of(model).results.replies
        replies = [trials if asked.id == "7" else [once[Key("quiz", asked.id, 0)]] * 3 for asked in ITEMS]
        return replied_run(ITEMS, replies, model=model).alone()

    assert audit(sampled("a", ["0", "1", "0"]), run_of("b", says={"7": "0"}))["exclude"] == ["7"]
    assert contradicted(audit(sampled("a", ["0", "1", "2"]), run_of("b", says={"7": "0"}))) == []
    assert audit(sampled("a", ["0", "8", "0"]), run_of("b", says={"7": "0"}))["exclude"] == []


def test_a_suite_whose_scores_hold_no_answers_says_so():
    assert (
        "Keys are not checked"
        in audited([run_of("a", scorer="exact", records={"correct": {"scorer": "python_tests"}})]).text
    )


def harness_run(model, items, reply_to_7, extracted):
    """As lm-eval's scorer leaves it, with item 7 wrong."""
    run = run_of(model, items, records={"correct": {"scorer": "lm_eval"}})
    run.results.replies[Key("quiz", "7", 0)] = reply_to_7
    return with_scores(run, {Key("quiz", "7", 0): {"correct": Score(False, extracted)}})


def test_another_harnesss_mark_for_no_answer_is_no_answer_and_its_likeliest_option_is_one():
    unread = [harness_run(model, ITEMS, Reply("Hm."), "[invalid]") for model in MODELS]
    assert contradicted(audit(*unread)) == []

    items = [replace(asked, choices=["8", "9"]) for asked in ITEMS]
    replies = [Reply(calls=[[[-5.0 - n, False], [-1.0, True]]]) for n in range(3)]
    data = audit(*(harness_run(model, items, replies[n], f"-{5 + n} -1") for n, model in enumerate(MODELS)))
    assert [(entry["id"], entry["answer"]) for entry in data["contradicted"]] == [("7", "B")]


def test_a_wrong_key_stays_where_a_metric_compares_with_the_baseline():
    record = MetricRecord(source="scorer", lower_is_better=False, fingerprint="f", needs_baseline=True)
    runs = [with_metrics(run_of(model, with_key("7", "70")), "quiz", {"liked": record}) for model in MODELS]
    assert (contradicted(audit(*runs)), audit(*runs)["exclude"]) == (["7"], [])
