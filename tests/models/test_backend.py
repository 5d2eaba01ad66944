import subprocess
import sys
from dataclasses import fields, replace

import pytest

from pytest_modeleval.cache import Cache
from pytest_modeleval.host.cached_model import CachedModel
from pytest_modeleval.models import backend
from pytest_modeleval.models.asynchronous import AsyncModel
from pytest_modeleval.models.backend import Backend, ModelOptions, check_requests
from pytest_modeleval.records import Decoding, Reply, Request


class Seeds(AsyncModel):
    async def answer(self, request):
        return Reply(str(request.seed))


@pytest.fixture
def declare(monkeypatch):
    def declare(hash=None, revision=None, **abilities):
        monkeypatch.setattr(backend, "BACKENDS", {"seeds": Backend("seeds", **abilities)})
        return Seeds(ModelOptions("seeds:a", revision=revision), hash)

    return declare


@pytest.mark.parametrize(("able", "refused"), [(False, [1]), (True, [])])
def test_log_probabilities_are_refused_unless_declared(declare, able, refused):
    requests = [Request("a", Decoding()), Request("a", Decoding(), continuations=("b",))]
    assert list(check_requests(declare(log_probabilities=able), requests).refused) == refused


def test_replies_outlive_a_run_only_where_the_weights_are_known(declare):
    assert declare(hash="1").cache_key is None
    assert declare(weights_change_unseen=False).cache_key is None
    keys = {declare(hash=each, weights_change_unseen=False).cache_key for each in "12"}
    keys |= {declare(revision=each).cache_key for each in "12"}
    assert len(keys - {None}) == 4


@pytest.mark.parametrize(("declared", "outputs"), [(False, 2), (True, 1)])
def test_greedy_trials_share_a_reply_only_if_declared(declare, tmp_path, declared, outputs):
    model = CachedModel(declare(greedy_ignores_seed=declared), Cache(tmp_path), "run", fresh=False)
    futures = model.submit([Request("a", Decoding(), seed) for seed in (1, 2)])
    assert len({future.result(120).output for future in futures}) == outputs


def test_the_declarations_import_nothing_heavy():
    script = (
        "import sys; from pytest_modeleval.extensions import BACKENDS; dict(BACKENDS)\n"
        "print(sorted({'torch', 'transformers', 'aiohttp'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


@pytest.mark.parametrize(("able", "refused"), [(False, [0]), (True, [])])
def test_extra_fields_are_refused_unless_declared(declare, able, refused):
    request = Request("a", Decoding(extra={"reasoning_effort": "low"}))
    assert list(check_requests(declare(extra_fields=able), [request]).refused) == refused


def test_every_field_of_a_request_that_changes_its_reply_is_in_the_cache_s_key(declare, tmp_path):
    plain = Request("a", Decoding())
    changes = {
        "prompt": "b",
        "decoding": Decoding(extra={"a": 1}),
        "seed": 1,
        "tools": ({},),
        "continuations": ("b",),
        "per_token": True,
        "top": 1,
        "at_ids": ("b",),
        "window": 1,
        "verbatim": True,
    }
    # A request with a `conversation` never goes through `submit`.
    assert {*changes, "timed", "conversation", "in_series"} == {field.name for field in fields(Request)}
    requests = [plain, *(replace(plain, **{name: value}) for name, value in changes.items())]
    # `in_series` only says what is worth keeping in memory.
    again = [replace(request, in_series=True) for request in requests]
    futures = CachedModel(declare(), Cache(tmp_path), "run", fresh=False).submit(requests + again)
    assert len(set(futures)) == len(requests)


def test_a_time_never_comes_from_the_cache(declare, tmp_path):
    def seconds(*timed):
        model = CachedModel(declare(revision="1"), Cache(tmp_path), "run", fresh=False)
        futures = model.submit([Request("a", Decoding(), timed=each) for each in timed])
        assert len(set(futures)) == len(timed)
        return [future.result(120).seconds is not None for future in futures]

    assert seconds(False) == [True]
    assert seconds(False, True, True) == [False, True, True]
