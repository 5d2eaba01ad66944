import weakref
from concurrent.futures import Future

from pytest_modeleval.models.checkpoint.encoded import Encoded
from pytest_modeleval.models.checkpoint.output import Output
from pytest_modeleval.models.engine.job import EngineJob
from pytest_modeleval.records import Decoding, Request


def job_of_two_tokens(on_token=lambda: None):
    request, output = Request("", Decoding(max_new_tokens=2)), Output(lambda ids: "x" * len(ids), (), ())
    return EngineJob(request, Encoded((1,)), Future(), output, (), on_token)


def test_tokens_after_the_last_are_ignored():
    counted = []
    job = job_of_two_tokens(lambda: counted.append(1))
    for token in (5, 6, 7, None):
        job.add_token(token)
    assert (job.future.result(0).output, job.generated, len(counted)) == ("xx", [5, 6], 2)


def test_a_job_is_done_when_its_future_is_cancelled():
    job = job_of_two_tokens()
    assert not job.done
    job.future.cancel()
    assert job.done


def test_a_future_does_not_keep_its_job():
    job = job_of_two_tokens()
    future, reference = job.future, weakref.ref(job)
    del job
    assert reference() is None
    assert future.cancel()
