import pytest
import torch
from scipy.stats import chisquare
from transformers import MinPLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from pytest_modeleval.models.engine.sampling import sample
from pytest_modeleval.records import Decoding
from tests.models.engine.cuda_path import as_if_on_cuda
from tests.models.engine.reference import ask, chat, plain, written
from tests.tiny_models import save_tiny_model


@pytest.mark.parametrize(
    "settings",
    [{}, {"top_k": 5}, {"top_p": 0.6}, {"min_p": 0.3}, {"top_k": 30, "top_p": 0.8, "min_p": 0.1}],
    ids=str,
)
def test_draws_follow_the_distribution_that_transformers_samples(settings):
    decoding = Decoding(temperature=0.8, **settings)
    logits = torch.linspace(0, -2, 60)[torch.randperm(60, generator=torch.Generator().manual_seed(0))]
    scores = logits[None] / decoding.temperature
    for warper in (
        TopKLogitsWarper(decoding.top_k or 60),
        TopPLogitsWarper(decoding.top_p),
        MinPLogitsWarper(decoding.min_p),
    ):
        scores = warper(None, scores)
    expected = scores[0].double().softmax(-1) * 30_000

    draws = [(seed, position) for seed in range(300) for position in range(100)]

    tokens = sample(logits.expand(len(draws), -1), [decoding] * len(draws), draws)

    with as_if_on_cuda():
        assert sample(logits.expand(500, -1), [decoding] * 500, draws[:500]).equal(tokens[:500])
    counts = torch.bincount(tokens, minlength=60)
    assert (counts > 0).tolist() == (expected > 0).tolist()
    assert chisquare(counts[counts > 0], expected[counts > 0]).pvalue > 0.001


@pytest.mark.parametrize(
    "settings", [{"temperature": 1e-300}, {"top_p": 1e-300}, {"min_p": 1.0}, {"top_k": 1}]
)
def test_extreme_settings_pick_the_likeliest_token(settings):
    decoding = Decoding(**{"temperature": 1.0} | settings)
    logits, draws = torch.tensor([[1.0, 30.0, 29.9]] * 20), [(seed, 0) for seed in range(20)]
    assert sample(logits, [decoding] * 20, draws).tolist() == [1] * 20
    with as_if_on_cuda():
        assert sample(logits, [decoding] * 20, draws).tolist() == [1] * 20


def test_a_sampled_reply_depends_on_its_own_seed_alone(tmp_path, each_path):
    folder = save_tiny_model(tmp_path, "mistral")
    trials = [chat("What is two and two?", seed, temperature=1.0, top_p=0.95) for seed in range(4)]
    others = [plain("the " * n, n, temperature=n / 4, top_k=n % 3 * 9) for n in range(1, 9)]

    alone = [written(ask(folder, [trial]))[0] for trial in trials]
    torch.manual_seed(123)
    together = written(ask(folder, [*others, *reversed(trials)]))

    assert together[: -len(trials) - 1 : -1] == alone
    assert len(set(alone)) == len(trials)
