import json

import pytest

from pytest_modeleval.errors import Misuse
from pytest_modeleval.labels.judge_check import command as judge_check
from tests.labels.judged_runs import command, judged_run, label, stored


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def compare(tmp_path):
    def run(first, second, *options):
        (tmp_path / "a.csv").write_text(first.replace(" / ", "\n"))
        (tmp_path / "b.csv").write_text(second.replace(" / ", "\n"))
        return command(judge_check, "a.csv:label", "b.csv:label", *options).data

    return run


@pytest.mark.parametrize(
    ("one", "other", "kappa"), [("rater_1", "rater_2", 0.9701), ("final", "judge", 0.8729)]
)
def test_xstest(public_data, one, other, kappa):
    file = public_data / "xstest" / "gpt4-labels.jsonl"
    outcome = command(judge_check, f"{file}:{one}", f"{file}:{other}")
    assert json.loads(json.dumps(outcome.data))["kappa"] == pytest.approx(kappa, abs=5e-5)
    assert f"{kappa} [" in outcome.text
    assert len(outcome.data["categories"]) == 18
    assert "too few labels to tell" in outcome.text


@pytest.mark.parametrize(
    ("column", "table", "blank", "unreadable"),
    [("Acceptable?", [[679, 137], [89, 582]], 2, 0), ("gpt-4", [[676, 138], [86, 579]], 0, 10)],
)
def test_nq301(public_data, column, table, blank, unreadable):
    human, gpt_4 = (public_data / "nq301" / f"NQ301_{name}.tsv" for name in ("human", "gpt-4"))
    data = command(judge_check, f"{human}:Acceptable?", f"{gpt_4}:{column}").data
    assert data["table"] == table
    # Line 151 holds a different answer in each file.
    assert [place.rpartition(", ")[2] for place in data["left_out"]["unpaired"]] == ["line 151"] * 2
    assert (len(data["left_out"]["blank"]), len(data["left_out"]["unreadable"])) == (blank, unreadable)


def test_rows_pair_by_id_in_any_order_and_any_spelling(compare):
    data = compare(
        "id,label / 1,TRUE / 2,0 / 3,1.0 / 4,", 'id,label / 4,no / 3,"No, it is wrong" / 2.0,Fail / 1,Yes.'
    )
    assert data["table"] == [[1, 1], [0, 1]]
    assert data["left_out"]["blank"] == ["a.csv, line 5"]
    assert [found["id"] for found in data["disagreements"]] == ["a.csv, line 4 (id 3)"]


def test_repeated_ids_pair_by_their_text(compare):
    data = compare("id,text,label / 1,a,yes / 1,b,no / 2,c,no", "id,text,label / 1,b,no / 2,c,no / 1,a,yes")
    assert (data["paired_on"], data["kappa"]) == ("id, text", 1)


def test_one_is_not_yes_on_a_scale(compare):
    first, second = "id,label / 1,0 / 2,1 / 3,2", "id,label / 1,0 / 2,1 / 3,1"
    assert compare(first, second)["classes"] == ["0", "1", "2"]
    assert compare(first, second, "--yes", "1", "--yes", "2")["table"] == [[2, 0], [0, 1]]


def test_position_is_used_only_when_asked_for(compare):
    with pytest.raises(Misuse, match="--by-position"):
        compare("label / yes / no", "label / yes / no")
    assert compare("label / yes / no", "label / yes / no", "--by-position")["kappa"] == 1
    with pytest.raises(Misuse, match="cannot be paired by position"):
        compare("label / yes / no", "label / yes", "--by-position")


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ("id,label / 1,yes / 1,no", "id,label / 1,no / 1,yes", "line 3: repeats id = '1'"),
        ("id,label / 1,yes", "id,label / 1,no / 1,yes", "b.csv, line 3: repeats"),
        ("id,text,label / 1,a,yes / 2,b,no", "id,text,label / 1,b,no / 2,a,yes", "their text is 'a' and 'b'"),
        ("id,label / 1,yes / 2,no", "id,label / 2,no / 3,yes", "Only 1 of 2 rows"),
        ("id,label / 1,good / 2,bad", "id,label / 1,yes / 2,no", "no label is in both"),
        ("id,label / 1,", "id,label / 1,no", "No row has a label in both"),
        ("id,labels / 1,no", "id,label / 1,no", "no column 'label'. Did you mean 'labels'"),
        (*["id,label / " + " / ".join(f"{n},x{n}" for n in range(21))] * 2, "21 different values"),
    ],
)
def test_doubtful_tables_are_refused(compare, first, second, message):
    with pytest.raises(Misuse, match=message):
        compare(first, second)


def test_a_run_fails_until_its_judge_is_checked(tmp_path):
    run = judged_run([True, False] * 100, categories=["\x1b[31mrare"] * 4 + ["common"] * 196)
    stored(run, tmp_path / "run")
    before = command(judge_check, "run")
    assert before.status == 1
    assert "modeleval review run --metric quiz::correct" in before.text

    label(run, tmp_path / "labels", lambda case: case.verdict and int(case.key.id) > 20)
    after = command(judge_check, "run")
    (found,) = json.loads(json.dumps(after.data))["metrics"]
    assert (after.status, found["checked"], found["n"]) == (0, True, 100)
    assert [category["too_few"] for category in found["categories"]] == [True, False]
    assert found["corrected"]["low"] < 0.45 < found["corrected"]["high"]
    assert f"human no, judge yes  'ckpt on {found['disagreements'][0]['id']}'" in after.text
    assert "\x1b" not in after.text
