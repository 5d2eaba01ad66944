from dataclasses import replace
from pathlib import Path

import pytest

from pytest_modeleval.errors import Misuse
from pytest_modeleval.labels.judge_check.check import check
from pytest_modeleval.labels.judge_check.judged_metric import judged_metrics
from pytest_modeleval.labels.judge_check.sampling import draw
from pytest_modeleval.labels.review import command as review
from pytest_modeleval.labels.review.cards import verdict_cards
from pytest_modeleval.labels.schema import Rater
from pytest_modeleval.labels.store import FOLDER, LabelWriter, read_labels
from tests.labels.judged_runs import command, graded_run, judged_run, label, stored


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    made = judged_run([i % 2 == 0 for i in range(200)])
    stored(made, Path("run"))
    return made


def cases(run):
    return judged_metrics(run.compared())[0].run_replies


def imported(lines, *words, head="id,verdict"):
    Path("table.csv").write_text("\n".join([head, *lines]))
    return command(review, "run", "--import", "table.csv", *(words or ("--rater", "first")))


def agreeing(chosen, more=""):
    return [f"{case.key.id},{case.verdict}{more}" for case in chosen]


def checked(run):
    return check(judged_metrics(run.compared())[0], read_labels(FOLDER))


def test_a_table_of_every_reply_checks_the_judge_once(run):
    [found] = imported(agreeing(cases(run))).data["metrics"]
    assert (found["checked"], found["n"], found["kappa"]) == (True, 200, 1)
    before = read_labels(FOLDER)
    assert "200 stored already" in imported(agreeing(cases(run))).text
    assert read_labels(FOLDER) == before


def test_labels_of_the_easy_replies_alone_check_nothing(run):
    easy, hard = cases(run)[:130], cases(run)[130:]
    assert "asks for the other" in imported(agreeing(easy)).text
    assert not checked(run).can_gate
    (metric,), writer = judged_metrics(run.compared()), LabelWriter(FOLDER, "first", True)
    writer.append(*(draw(metric, 2, seed)[1] for seed in range(100)))
    assert not checked(run).can_gate
    rest = [case for case in draw(metric, 100, 0)[0] if case in hard]
    for case, card in zip(rest, verdict_cards(metric, rest, writer.rater), strict=True):
        assert checked(run).agreement is None
        writer.append(card.label("n" if case.verdict else "y"))
    found = checked(run)
    assert (found.agreement.rate.n, found.can_gate) == (100, False)
    assert found.agreement.rate.value == pytest.approx(0.65, abs=0.1)


def test_they_do_not_fill_up_a_sample_that_was_begun_on_the_page(run):
    label(run, FOLDER, stop_after=10)
    imported(agreeing(cases(run)[:150]))
    assert not checked(run).can_gate


def test_only_those_named_are_credited_as_people(run):
    with pytest.raises(Misuse, match="who gave the labels"):
        imported(agreeing(cases(run)), "--seed=0")
    imported(agreeing(cases(run)), "--rater-is-model")
    assert not checked(run).can_gate
    rows = agreeing(cases(run)[:5], ",First") + agreeing(cases(run), ",big-model")
    with pytest.raises(Misuse, match="not in the rater column"):
        imported(rows, "--rater=second", head="id,verdict,rater")
    assert imported(rows, head="id,verdict,rater").data["human"] == 5
    assert {x.rater for x in read_labels(FOLDER) if x.kind == "verdict" and x.human} == {"first"}
    assert not checked(run).can_gate


@pytest.mark.parametrize(
    ("head", "row", "said"),
    [
        ("id,verdict", "absent,yes", "line 3: .* has no item 'absent'"),
        ("id,verdict", "{id},maybe", "verdict = 'maybe'"),
        ("id,verdict", "{id},no", "another verdict than"),
        ("id,verdict", ",no", "has no id"),
        ("id,grade", "{id},yes", "table.csv:COLUMN"),
        ("id,verdict,output", "{id},yes,other words", "name the run that was labelled"),
        ("id,verdict,trial", "{id},yes,1", "has no trial '1'"),
        ("id,verdict,rater", "{id},yes,second", "a verdict and no rater"),
    ],
)
def test_a_table_that_does_not_match_changes_nothing(run, head, row, said):
    first = cases(run)[0].key.id
    with pytest.raises(Misuse, match=said):
        imported([f"{first},yes" + "," * (head.count(",") - 1), row.format(id=first)], head=head)
    assert not FOLDER.exists()


def test_raters_see_the_judges_context_and_their_label_holds_only_for_it():
    options = {"rubric": "It is faithful.", "context": "{{ reply.meta.passages }}"}
    names = []
    for passage in ("Ice is cold.", "Ice is hot."):
        run = judged_run([True], metric={"options": options})
        [(key, reply)] = run.results.replies.items()
        run.results.replies[key] = replace(reply, meta={"passages": [passage]})
        [card] = verdict_cards(judged_metrics(run.compared())[0], cases(run), Rater("first", True))
        assert ("Context", passage) in card.view()["context"]
        names.append(cases(run)[0].name)
    assert names[0] != names[1]


def test_raters_are_told_which_end_of_the_scale_is_good_as_the_judge_is():
    run = graded_run([3])
    [card] = verdict_cards(judged_metrics(run.compared())[0], cases(run), Rater("first", True))
    assert "1 does not meet it at all, and 5 meets it fully" in dict(card.view()["context"])["Marks"]
