"""Labels and a judge's check, in a run that has more than one baseline."""

from dataclasses import replace

import pytest

from pytest_modeleval.comparison.store import write_compared_run
from pytest_modeleval.labels.applying import with_labels
from pytest_modeleval.labels.judge_check.check import check
from pytest_modeleval.labels.judge_check.judged_metric import judged_metrics
from pytest_modeleval.labels.judge_check.sampling import draw
from pytest_modeleval.labels.review import command as review
from pytest_modeleval.labels.review.cards import verdict_cards
from pytest_modeleval.labels.review.server import ReviewServer
from pytest_modeleval.labels.store import LabelWriter, read_labels
from pytest_modeleval.metrics.metric import NO_BASELINE
from pytest_modeleval.records import Identity, Reply, Score
from tests.labels.judged_runs import command, judged_run, key_for, label
from tests.made_runs import PAIRWISE, against_all

UNREADABLE = Score(None, error="no verdict")
ENDPOINT = {"judge": Identity(name="http://localhost/v1#big", backend="endpoint")}


def against(verdicts, *baselines, metric=None):
    """Each baseline is a list of verdicts, and has replies of its own, such as "base2 on 1"."""
    compared = against_all([judged_run(verdicts, before, metric=metric) for before in baselines])
    for baseline in compared.baselines:
        for key in baseline.results.replies:
            baseline.results.replies[key] = Reply(f"{baseline.name} on {key.id}")
    return compared


def label_no(compared, folder, *models):
    """Labels every reply of these models no."""
    (metric,) = judged_metrics(compared)
    writer = LabelWriter(folder, "first", True)
    queue = [judged for judged in draw(metric, None, 0).queue if judged.reply.text.startswith(models)]
    writer.append(*(card.label("n") for card in verdict_cards(metric, queue, writer.rater)))


def checked(compared, folder):
    return check(judged_metrics(compared)[0], read_labels(folder))


def values(scores):
    return [by_metric["correct"].value for by_metric in scores.values()]


@pytest.mark.parametrize(("labelled_first", "labelled_last"), [("base1", "base2"), ("base2", "base1")])
def test_labels_stand_in_only_once_they_cover_every_baseline(tmp_path, labelled_first, labelled_last):
    compared = against([True, True], [True, UNREADABLE], [UNREADABLE, True])
    label_no(compared, tmp_path, "ckpt", labelled_first)
    partly = with_labels(compared, tmp_path)
    assert "(2 to go)" in partly.run.manifest.suites["quiz"].metrics["correct"].unchecked
    assert list(partly.all_results()) == list(compared.all_results())

    label_no(compared, tmp_path, labelled_last)
    wholly = with_labels(compared, tmp_path)
    assert "(6 distinct replies)" in wholly.run.manifest.suites["quiz"].metrics["correct"].note
    assert [values(results.scores) for results in wholly.all_results()] == [[False, False]] * 3

    withdrawn = with_labels(wholly, tmp_path / "none")
    verdicts = [[True, True], [True, None], [None, True]]
    assert [values(results.scores) for results in withdrawn.all_results()] == verdicts


@pytest.mark.parametrize(
    ("options", "shown"),
    [
        (["--all"], ["base1 on 1", "base1 on 2", "base2 on 2", "ckpt on 1", "ckpt on 2"]),
        ([], ["ckpt on 1", "ckpt on 2"]),
    ],
)
def test_review_all_shows_each_distinct_reply_of_every_baseline(tmp_path, monkeypatch, options, shown):
    compared = against([True, False], [True, True], [True, UNREADABLE])
    first, second = (baseline.results.replies for baseline in compared.baselines)
    shared_key = next(iter(first))
    second[shared_key] = first[shared_key]
    (tmp_path / "run").mkdir()
    write_compared_run(tmp_path / "run", compared, {})
    monkeypatch.chdir(tmp_path)
    texts, serve = [], ReviewServer.serve

    def read_cards(server):
        texts.extend(dict(card.view()["replies"])["Reply"] for card in server.answers.cards)
        server.finished.set()
        serve(server)

    monkeypatch.setattr(ReviewServer, "serve", read_cards)
    command(review, "run", "--rater", "first", *options)
    assert sorted(texts) == shown


def overturned(to_yes=0, to_no=0):
    """100 verdicts on a baseline, of which this many are the opposite of the stored ones."""
    flips = [Score(True, overturns=False)] * to_yes + [Score(False, overturns=True)] * to_no
    return flips + [True] * (100 - len(flips))


@pytest.mark.parametrize(
    ("first", "second", "has_changed"),
    [
        (overturned(), overturned(), False),
        (overturned(to_yes=10), overturned(), True),
        (overturned(), overturned(to_no=10), True),
        (overturned(to_yes=10), overturned(to_no=10), True),
        (overturned(to_yes=5), overturned(to_yes=5), True),
        (overturned(to_yes=9), overturned(to_no=9), False),
        (overturned(to_yes=10, to_no=10), overturned(to_yes=10, to_no=10), False),
    ],
)
def test_a_judge_that_overturns_any_baselines_verdicts_has_changed(tmp_path, first, second, has_changed):
    verdicts = [True, False] * 50
    label(judged_run(verdicts, model="earlier", metric=ENDPOINT), tmp_path)
    result = checked(against(verdicts, first, second, metric=ENDPOINT), tmp_path)
    assert ("changed behind its name" in result.summary) is has_changed
    assert result.can_gate is not has_changed


def test_a_flipped_reply_that_two_baselines_share_counts_once(tmp_path):
    run = judged_run([True, False] * 50, overturned(to_yes=5), metric=ENDPOINT)
    label(run, tmp_path)
    assert checked(against_all([run, run]), tmp_path).can_gate


def judged_against_each(*verdicts_by_baseline):
    """A run whose judge reads the baseline's reply too. None stands for an item that a baseline lacks."""
    size = len(verdicts_by_baseline[0])
    compared = against([NO_BASELINE] * size, *([0] * size for _ in verdicts_by_baseline), metric=PAIRWISE)
    baselines = []
    for baseline, verdicts in zip(compared.baselines, verdicts_by_baseline, strict=True):
        relative = {}
        for key, verdict in zip(compared.run.results.replies, verdicts, strict=True):
            if verdict is None:
                del baseline.results.replies[key], baseline.results.scores[key]
            else:
                relative[key] = {"correct": Score(verdict)}
        baselines.append(replace(baseline, relative_scores=relative))
    return replace(compared, baselines=tuple(baselines))


def test_a_reply_is_sampled_beside_each_baselines():
    (metric,) = judged_metrics(judged_against_each([1, None], [-1, -1]))
    drawn = draw(metric, 100, 0).sample.drawn
    assert sorted((one.id, one.verdict) for one in drawn) == [("1", -1), ("1", 1), ("2", -1)]


def test_labels_replace_the_verdicts_against_each_baseline(tmp_path):
    compared = judged_against_each([1, None], [1, 1])
    (metric,) = judged_metrics(compared)
    writer, queue = LabelWriter(tmp_path, "first", True), draw(metric, None, 0).queue
    for pair, card in zip(queue, verdict_cards(metric, queue, writer.rater), strict=True):
        writer.append(card.label(key_for(card, 0 if pair.against.text.startswith("base1") else -1)))
    labelled = with_labels(compared, tmp_path)
    assert [values(baseline.relative_scores) for baseline in labelled.baselines] == [[0], [-1, -1]]
    assert [values(baseline.results.scores) for baseline in labelled.baselines] == [[0], [0, 0]]
    assert labelled.run.results == compared.run.results


def test_numbers_against_a_later_baseline_cannot_be_checked(tmp_path):
    assert "gives numbers" in checked(judged_against_each([None], [0.5]), tmp_path).problem
