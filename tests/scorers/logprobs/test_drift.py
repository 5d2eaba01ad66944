import numpy as np
import pytest

from pytest_modeleval.records import Item, Reply
from pytest_modeleval.scorers import choice_probability, drift, perplexity
from pytest_modeleval.scorers.logprobs.drift import DRIFT
from pytest_modeleval.tokens import LOGPROB, UNLISTED, pack

ITEM = Item("quiz", "1", "")
LOGITS, ERRORS = np.random.default_rng(0).normal(size=(2, 200, 2000))


def softmax(logits):
    return logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)


def measured(before, after, ends=range(200), listed=None):
    """The drift between two models' logits, and the divergence over the whole vocabulary.

    With `listed`, the second is a server that gives only so many of its likeliest tokens.
    """
    old, new = softmax(before), softmax(after)

    def reply(own, ends):
        at = np.take_along_axis(own, np.argsort(-old)[:, :20], 1)
        if listed and own is new:
            is_listed = (np.argsort(-old)[:, :20, None] == np.argsort(-own)[:, None, :listed]).any(axis=2)
            at = np.where(is_listed, at, UNLISTED)
        tables = {"top_logprobs": pack(-np.sort(-own)[:, :20], LOGPROB), "at_logprobs": pack(at, LOGPROB)}
        return Reply(tokens={"text": {"ends": list(ends), **tables}})

    score = drift("", reply=reply(new, ends), baseline=reply(old, range(200)), item=ITEM, text="text")
    return score, (np.exp(old) * (old - new)).sum(axis=1).mean()


@pytest.mark.parametrize("sharpness", [1.5, 3, 30], ids=["flat", "middling", "sure"])
@pytest.mark.parametrize("noise", [0.03, 0.5])
def test_drift_is_near_the_whole_vocabularys_however_much_lies_outside_the_top(sharpness, noise):
    score, whole = measured(LOGITS * sharpness, LOGITS * sharpness + ERRORS * noise)
    assert score.value == pytest.approx(whole, rel=0.1)


@pytest.mark.parametrize("wrecked", [ERRORS * 3, LOGITS * 0, LOGITS * 9], ids=["other", "uniform", "sharp"])
def test_a_wrecked_model_drifts_far(wrecked):
    score, whole = measured(LOGITS * 3, wrecked)
    assert score.value == pytest.approx(whole, rel=0.5)


@pytest.mark.parametrize("sharpness", [1.5, 3, 30], ids=["flat", "middling", "sure"])
@pytest.mark.parametrize("noise", [0.03, 0.5])
def test_with_only_a_server_s_top_20_drift_is_a_close_lower_bound(sharpness, noise):
    logits = LOGITS * sharpness, LOGITS * sharpness + ERRORS * noise
    (exact, _), (bound, _) = measured(*logits), measured(*logits, listed=20)
    assert 0.5 * exact.value < bound.value <= exact.value * (1 + 1e-6)
    assert "a lower bound" in bound.why
    assert "a lower bound" not in exact.why
    assert DRIFT.understated(exact.counts) == 0
    assert bound.value + DRIFT.understated(bound.counts) >= exact.value


@pytest.mark.parametrize("wrecked", [ERRORS * 3, ERRORS * 30, LOGITS * 0], ids=["other", "sure", "uniform"])
def test_a_server_whose_top_20_has_none_of_the_baseline_s_still_drifts_far(wrecked):
    (exact, _), (bound, _) = measured(LOGITS * 3, wrecked), measured(LOGITS * 3, wrecked, listed=20)
    assert 1 < bound.value <= exact.value * (1 + 1e-6)
    assert bound.counts["#same top"] <= 2


def test_the_noise_of_batching_is_no_drift_even_at_a_tie():
    tied = LOGITS * 3
    tied[:, :2] = 20
    score, _ = measured(tied, tied + ERRORS * 1e-4)
    assert (score.value, score.counts["#same top"]) == (0, 200)


def test_what_cannot_be_measured_is_an_error():
    assert "different tokens" in measured(LOGITS, LOGITS, ends=range(1, 201))[0].error
    tokens = {"a": {"ends": [1]}}
    for logprob in (np.nan, -np.inf):
        assert perplexity("", reply=Reply(logprobs={"a": logprob}, tokens=tokens), item=ITEM, text="a").error
    item = Item("quiz", "1", "Pick", choices=["a", "b"])
    assert choice_probability("", "A", reply=Reply(logprobs={"a": -1.0}), item=item).error


def test_options_that_read_alike_count_once_and_long_ones_do_not_underflow():
    item, reply = Item("quiz", "1", "Pick", choices=["a", "b", "a"]), Reply(logprobs={"a": -900, "b": -900})
    assert choice_probability("", ["A", "C"], reply=reply, item=item).value == 0.5


def test_perplexity_names_a_key_of_several_letters():
    with pytest.raises(ValueError, match="is not one letter"):
        perplexity("", reply=Reply(), item=Item("quiz", "1", "Which?", "A, C", choices=["x", "y", "z"]))
