"""The pytest plugin behind `make test-quick`, which keeps the tests that are worth running after every edit.

It leaves out what needs a model, a browser or a compiler, and whatever is marked `slow`. A new test is in
unless it is one of those.
"""

import sys
from pathlib import Path

import pytest

HEAVY_FIXTURES = {"browser", "real_model"}
HEAVY_LIBRARIES = {"torch", "transformers", "lm_eval", "inspect_ai", "datasets"}
NOT_COLLECTED = (
    "models/checkpoint",
    "models/engine",
    "models/endpoint/logprobs/test_by_ids.py",
    "models/endpoint/logprobs/test_llama_cpp_route.py",
    "models/endpoint/logprobs/test_runs.py",
    "models/endpoint/test_endpoint_runs.py",
    "models/endpoint/test_llama_cpp.py",
    "plugin/test_checkpoints.py",
    "plugin/test_likelihood_checkpoint.py",
    "evaluation/test_inspect_task.py",
    "suites/test_hub.py",
    "rust",
    "tasks",
    "training",
    "test_action.py",
    "test_docs.py",
    "test_install.py",
)
"""These need those things throughout, and merely importing most of them takes seconds."""


def pytest_ignore_collect(collection_path):
    if any(collection_path == Path(__file__).parent / name for name in NOT_COLLECTED):
        return True
    return None


def pytest_collection_modifyitems(config, items):
    left_out = {
        item for item in items if item.get_closest_marker("slow") or HEAVY_FIXTURES & {*item.fixturenames}
    }
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]


@pytest.fixture(autouse=True)
def imports_no_heavy_library():
    before = HEAVY_LIBRARIES & sys.modules.keys()
    yield
    assert HEAVY_LIBRARIES & sys.modules.keys() == before, "mark this test slow"
