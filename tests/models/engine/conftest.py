from contextlib import nullcontext

import pytest
import torch

from pytest_modeleval.models.engine import support
from tests.models.engine.cuda_path import as_if_on_cuda
from tests.tiny_models import save_tiny_model


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A Llama checkpoint that tests share, and so must not change."""
    return save_tiny_model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(params=["shared-prefix", "cuda-path", "generate"])
def each_path(request, monkeypatch):
    """Runs a test with the shared-prefix engine, with its code for CUDA, and with the fallback."""
    if request.param == "generate":
        monkeypatch.setattr(support, "ENGINE_FAMILIES", ())
    with as_if_on_cuda() if request.param == "cuda-path" else nullcontext():
        yield


@pytest.fixture(autouse=True)
def one_thread():
    """Tiny tensors gain nothing from threads, and on a busy machine they wait for one another."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)
