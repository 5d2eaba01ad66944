"""A baseline or a cached reply from before a change in what is sent does not pass for a new one."""

from contextlib import closing

import pytest

from pytest_modeleval.comparison.comparability import Circumstances, check_alike
from pytest_modeleval.comparison.pairing import Pairing
from pytest_modeleval.comparison.schema import Terms
from pytest_modeleval.errors import Misuse
from pytest_modeleval.models.backend import ModelOptions
from pytest_modeleval.models.endpoint import model as endpoint
from pytest_modeleval.records import Identity, Item, Key, Reply
from pytest_modeleval.runs.schema import Manifest, Results, Run, Subject, SuiteRecord
from tests.servers import FakeServer

URL = "http://127.0.0.1:1/v1"
OLD = Identity(name=f"{URL}#tuned", backend="endpoint")
NEW = OLD.model_copy(update={"engine": "requests 2"})
CHECKPOINT = Identity(name="ckpt", backend="transformers")
QUESTION = [{"role": "user", "content": "2+2?"}]
PREFILLED = [*QUESTION, {"role": "assistant", "content": "It is"}]
REASONED = [*QUESTION, {"role": "assistant", "content": "", "output": "<think>hm</think>"}]


def made(model, prompt=QUESTION, transcript=None, format=3):
    suites = {"s": SuiteRecord.model_construct(metrics={})}
    manifest = Manifest(format=format, status="finished", id="", created="", subject=Subject(model=model))
    results = Results({Key("s", "1", 0): Reply("4", transcript=transcript)})
    return Run(manifest.model_copy(update={"suites": suites}), {"s": {"1": Item("s", "1", prompt)}}, results)


def differences(baseline, candidate, vary=()):
    record = check_alike(Pairing(baseline, candidate), Circumstances("base", Terms(vary=vary)))
    return [difference.what for difference in record.differences]


def test_an_older_baseline_of_an_endpoint_serves_and_is_pointed_out():
    assert differences(made(OLD), made(NEW)) == ["how the server is asked"]
    assert differences(made(NEW), made(NEW)) == differences(made(OLD), made(OLD)) == []


@pytest.mark.parametrize(
    ("baseline", "candidate", "cause", "setting"),
    [
        (made(OLD, PREFILLED), made(NEW, PREFILLED), "not known to be continued", "prompt"),
        (made(OLD, transcript=REASONED), made(NEW), "reasoning in tool loops", "prompt"),
        (
            made(CHECKPOINT, transcript=REASONED, format=2),
            made(CHECKPOINT),
            "reasoning in tool loops",
            "prompt",
        ),
        (made(OLD), made(NEW.model_copy(update={"base": "org/base"})), "its base in the baseline", "backend"),
    ],
)
def test_one_that_is_known_to_have_scored_too_low_is_refused(baseline, candidate, cause, setting):
    with pytest.raises(Misuse, match=cause):
        differences(baseline, candidate)
    assert differences(baseline, candidate, vary=(setting,))
    assert differences(baseline, baseline) == []


def test_an_older_baseline_of_an_adapter_s_base_serves():
    base = OLD.model_copy(update={"name": f"{URL}#org/base"})
    assert differences(made(base), made(NEW.model_copy(update={"base": "org/base"})))


def test_cached_replies_are_of_one_version_of_the_requests(monkeypatch):
    def cache_key():
        with closing(endpoint.EndpointModel(ModelOptions(server.model, revision="1"))) as model:
            return model.cache_key

    with FakeServer() as server:
        key = cache_key()
        monkeypatch.setattr(endpoint, "REQUESTS_VERSION", endpoint.REQUESTS_VERSION + 1)
        assert cache_key() != key
