"""Each label file stands alone, and the label that a rater gave last is the one that counts."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from threading import Barrier, BrokenBarrierError

import pytest

from pytest_modeleval.labels.judge_check import command as judge_check
from pytest_modeleval.labels.review import command as review
from pytest_modeleval.labels.store import FOLDER, LabelWriter, label_files, read_labels
from tests.labels.judged_runs import JUDGE, command, graded_run, judged_run, label, preferred_run, stored
from tests.labels.review.reviewing import reviewing  # noqa: F401

YES_AND_NO = [True, False] * 3
OTHER_JUDGE = {"judge": JUDGE.model_copy(update={"hash": "cd34"})}


@pytest.fixture(autouse=True)
def run(reviewing):  # noqa: F811
    return stored(judged_run(YES_AND_NO), Path("run"))


def checked(run="run"):
    return command(judge_check, run).data["metrics"][0]


def give(server, key, cards):
    assert all(server.answer(card, key) for card in cards)
    server.stop()


def file_of(rater):
    [path] = FOLDER.glob(f"*-{rater}-*")
    return path


def counted_without(path, run="run"):
    aside = Path(shutil.move(path, "aside"))
    try:
        return checked(run)["n"]
    finally:
        aside.rename(path)


@pytest.mark.parametrize(
    ("made", "key"),
    [(judged_run(YES_AND_NO), "y"), (graded_run([1, 3, 5] * 2), "3"), (preferred_run([1, 0, -1] * 2), "1")],
    ids=["judge", "grade", "preference"],
)
def test_deleting_one_file_leaves_the_other_labels(reviewing, made, key):  # noqa: F811
    stored(made, Path("other"))
    give(reviewing("other"), key, [0])
    give(reviewing("other"), key, [1, 2])
    give(reviewing("other", rater="second"), key, [3, 4, 5])
    assert checked("other")["n"] == 6
    assert sorted(counted_without(path, "other") for path in label_files(FOLDER)) == [3, 4, 5]


def test_labels_that_a_new_judge_reuses_depend_on_no_raters_file(reviewing):  # noqa: F811
    give(reviewing("run"), "y", range(4))
    stored(judged_run(YES_AND_NO, metric=OTHER_JUDGE), Path("new"))
    assert checked("new")["n"] == 0
    give(reviewing("new", rater="second"), "y", [5])
    assert checked("new")["n"] == 5
    assert counted_without(file_of("second"), "new") == 4
    assert counted_without(file_of("sample"), "new") == 5

    before = label_files(FOLDER)
    reviewing("new").stop()
    assert label_files(FOLDER) == before


def test_a_review_that_gives_no_label_leaves_no_file(reviewing):  # noqa: F811
    reviewing("run").stop()
    assert label_files(FOLDER) == []


def test_a_file_without_its_sample_counts_again_once_the_review_is_opened(reviewing):  # noqa: F811
    """The first release gave the sample to the first rater's file alone."""
    label(judged_run(YES_AND_NO), FOLDER, stop_after=2)
    label(judged_run(YES_AND_NO), FOLDER, stop_after=5, rater="second")
    _, *labels = file_of("second").read_text().splitlines(keepends=True)
    file_of("second").write_text("".join(labels))
    assert checked()["n"] == 5

    file_of("first").unlink()
    assert "the file that held their sample is gone" in checked()["summary"]
    reviewing("run", rater="third").stop()
    assert checked()["n"] == 5


@pytest.mark.parametrize("change", [Path.unlink, lambda path: path.write_text(path.read_text().strip())])
def test_a_file_may_be_deleted_or_edited_during_its_review(reviewing, change):  # noqa: F811
    server = reviewing("run")
    server.answer(0, "y")
    change(file_of("first"))
    kept = server.answers().count("y")
    give(server, "y", [1, 2])
    assert checked()["n"] == kept + 2


def test_an_edit_that_keeps_a_files_size_is_not_overwritten_unseen(reviewing):  # noqa: F811
    server = reviewing(stored(graded_run([3]), Path("graded")))
    server.answer(0, "2")
    path = file_of("first")
    edited = path.read_text().replace('"value": 2', '"value": 4')
    # A later time of change, on a file system with any clock.
    changed_at = path.stat().st_mtime
    while path.stat().st_mtime == changed_at:
        path.write_text(edited)
    assert not server.answer(0, "5", replaces="2")
    assert server.answers() == ["4"]


def test_deleting_an_import_does_not_let_the_rest_of_its_sample_check_the_judge(reviewing):  # noqa: F811
    """The table may have held every reply on which the judge is wrong."""
    ids = [key.id for key in judged_run(YES_AND_NO).results.replies]
    Path("table.csv").write_text(f"id,verdict\n{ids[0]},no\n{ids[1]},yes\n")
    command(review, "run", "--import", "table.csv", "--rater", "second")
    give(reviewing("run"), "y", range(4))
    assert checked()["n"] == 6
    assert counted_without(file_of("first")) == 0

    file_of("second").unlink()
    assert "4 replies labelled to fill in an import" in checked()["summary"]
    server = reviewing("run")
    for card in [card for card, answer in enumerate(server.answers()) if answer is None]:
        assert checked()["n"] == 0
        server.answer(card, "n")
    assert checked()["n"] == 6


def test_a_new_label_replaces_one_from_a_clock_that_ran_ahead(reviewing):  # noqa: F811
    give(reviewing("run"), "y", [0])
    path = file_of("first")
    lines = [json.loads(line) | {"time": "2999-01-01T00:00:00Z"} for line in path.read_text().splitlines()]
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))

    assert reviewing("run").answer(0, "n", replaces="y")
    assert reviewing("run").answers()[0] == "n"
    Path("table.csv").write_text(f"id,verdict\n{lines[-1]['id']},yes\n")
    assert "replace 1 other verdict" in command(review, "run", "--import", "table.csv", "--rater=first").text
    assert [line.value for line in read_labels(FOLDER) if line.kind == "verdict"] == [True, False, True]


def test_of_two_servers_that_save_at_once_one_is_refused(reviewing, monkeypatch):  # noqa: F811
    servers = [reviewing("run"), reviewing("run")]
    append, both_writing = LabelWriter.append, Barrier(2)

    def wait_for_the_other(writer, *lines):
        # The wait runs out if the other is locked out, as it should be.
        with suppress(BrokenBarrierError):
            both_writing.wait(timeout=1)
        return append(writer, *lines)

    monkeypatch.setattr(LabelWriter, "append", wait_for_the_other)
    with ThreadPoolExecutor(2) as pool:
        saved = list(pool.map(lambda server, key: server.answer(0, key), servers, "yn"))
    assert sorted(saved) == [False, True]
    assert [server.answers()[0] for server in servers] == ["yn"[saved.index(True)]] * 2
