from pytest_modeleval.models.engine.backoff import Backoff


def test_cuts_are_undone_one_at_a_time():
    backoff, sizes = Backoff(128), []
    backoff.cut_to(64)
    backoff.cut_to(32)
    for _ in range(14):
        sizes.append(backoff.limits)
        backoff.count_success(batches=1)
    assert sizes == [32] * 4 + [64] * 4 + [128] * 6


def test_a_lasting_shortage_is_tried_ever_more_rarely():
    backoff, failed_at = Backoff(128), []
    for batch in range(200):
        if backoff.limits > 64:
            failed_at.append(batch)
            backoff.cut_to(64)
        backoff.count_success(batches=1)
    assert failed_at == [0, 4, 12, 28, 60, 124]
