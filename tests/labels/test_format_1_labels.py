"""`format-1/` is examples/judge and its labels as the first release stored them. Never make it again.

A rule set the labels: no for "bread", and yes for the rest. They stand in on both sides of the run.
"""

from pathlib import Path

from tests.labels.judged_runs import labelled, stored
from tests.made_runs import loaded

FOLDER = Path(__file__).with_name("format-1")
VERDICTS = {"bread": None, "seasons": False} | dict.fromkeys(("ice", "leaves", "thunder", "tides"), True)


def scores(results):
    return {key.id: score for key, found in results.scores.items() for score in found.values()}


def test_labels_are_told_from_the_judges_verdicts():
    run = loaded(FOLDER / "run")
    for found in map(scores, (run.results, run.baseline)):
        assert all(score.labelled for score in found.values())
        assert {id_: score.verdict for id_, score in found.items()} == VERDICTS
        assert [id_ for id_, score in found.items() if not score.value] == ["bread"]


def test_the_labels_still_stand_in_and_survive_being_stored_again(tmp_path):
    run = loaded(FOLDER / "run")
    again = loaded(stored(labelled(run, FOLDER / "labels"), tmp_path / "run"))
    assert (again.results, again.baseline) == (run.results, run.baseline)


def test_without_the_labels_the_judges_verdicts_return(tmp_path):
    run = labelled(loaded(FOLDER / "run"), tmp_path)
    for found in map(scores, (run.results, run.baseline)):
        assert {id_: score.value for id_, score in found.items()} == VERDICTS
        assert [id_ for id_, score in found.items() if score.error] == ["bread"]
        assert not any(score.labelled for score in found.values())
