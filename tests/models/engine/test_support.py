import pytest

from pytest_modeleval.errors import Misuse
from pytest_modeleval.models.backend import ModelOptions
from pytest_modeleval.models.engine import support
from tests.models.engine.reference import forgetful, open_model


@pytest.mark.parametrize(
    ("present", "asked", "chosen"),
    [
        (["cpu", "mps"], {}, ("cpu", "float32")),
        (["cpu", "mps"], {"device": "mps"}, ("mps", "float32")),
        (["cpu", "cuda", "cuda:0"], {}, ("cuda", "bfloat16")),
        (["cpu", "cuda", "cuda:0"], {"device": "cpu"}, ("cpu", "float32")),
        (["cpu", "cuda", "cuda:0"], {"dtype": "float16"}, ("cuda", "float16")),
    ],
)
def test_the_default_device_and_dtype(monkeypatch, present, asked, chosen):
    monkeypatch.setattr(support, "_devices", lambda: present)
    assert support.choose_device(ModelOptions("any", **asked), forgetful) == chosen


def test_the_identity_names_the_kind_of_device(tiny, monkeypatch):
    monkeypatch.setattr(support, "_devices", lambda: ["cpu", "cuda", "cuda:0", "cuda:1"])
    monkeypatch.setattr(support, "_gpu_memory", lambda: [2**34] * 2)
    first, second = open_model(tiny, device="cuda"), open_model(tiny, device="cuda:1")
    assert (second.identity.device, second.cache_key) == ("cuda", first.cache_key)
    assert first.cache_key != open_model(tiny, dtype="bfloat16").cache_key


def test_an_absent_device_is_misuse(tiny):
    with pytest.raises(Misuse, match="--modeleval-device: torch finds no cuda:99"):
        open_model(tiny, device="cuda:99")


def test_only_a_model_too_large_for_one_gpu_is_spread(monkeypatch):
    monkeypatch.setattr(support, "_gpu_memory", lambda: [1000, 2000])
    assert support.memory_to_spread_over("cuda", 850, forgetful) is None
    assert support.memory_to_spread_over("cuda:0", 900, forgetful) is None
    shares = support.memory_to_spread_over("cuda", 900, forgetful)
    assert (list(shares), shares[0], shares[1]) == ([0, 1, "cpu"], 850, 1700)
