"""`CudaRecorder` against mocks of torch's own signatures, for what it does around a capture."""

import gc
import warnings
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import MagicMock, create_autospec

import pytest
import torch

from pytest_modeleval.models.engine import capture


@pytest.fixture
def cuda(monkeypatch):
    """The mocks, which keep their calls in order."""
    mocks = MagicMock()
    for name in (
        *("current_device", "graph_pool_handle", "stream", "synchronize", "empty_cache"),
        *("get_sync_debug_mode", "set_sync_debug_mode"),
    ):
        mocks.attach_mock(create_autospec(getattr(torch.cuda, name)), name)
        monkeypatch.setattr(torch.cuda, name, getattr(mocks, name))
    mocks.stream.return_value.__exit__.return_value = False
    mocks.get_sync_debug_mode.return_value = 0
    mocks.attach_mock(create_autospec(torch.cuda.CUDAGraph, instance=True), "graph")
    monkeypatch.setattr(torch.cuda, "CUDAGraph", lambda: mocks.graph)
    monkeypatch.setattr(torch.cuda, "Stream", lambda device: object())
    monkeypatch.setattr(torch._C, "_cuda_endAllocateToPool", mocks.end_allocating, raising=False)
    monkeypatch.setattr(torch, "zeros", mocks.launch)
    return mocks


def calls(cuda, *names):
    return [name for name, *_ in cuda.mock_calls if name in names]


def test_the_work_is_run_once_before_it_is_captured(cuda):
    recording = capture.CudaRecorder().record(cuda.work)
    assert recording == (cuda.graph.replay, cuda.work.return_value)
    order = ["work", "graph.capture_begin", "work", "graph.capture_end"]
    assert calls(cuda, *order) == order


def test_no_two_recorders_share_a_stream(cuda):
    """Or else a late collection of one's graphs would free memory that the other's still use."""
    first, second = capture.CudaRecorder(), capture.CudaRecorder()
    for recorder in (first, first, second):
        recorder.record(cuda.work)
    streams = [call.args for call in cuda.stream.call_args_list]
    assert streams[0] == streams[1] != streams[2]


def wait_for_the_device(cuda):
    """Does as torch does, whose debug mode holds for all threads."""
    [mode] = cuda.set_sync_debug_mode.call_args.args
    if mode == "error":
        raise RuntimeError("called a synchronizing CUDA operation")
    if mode == "warn":
        warnings.warn("called a synchronizing CUDA operation (Triggered internally)", stacklevel=1)


def test_another_thread_may_wait_for_the_device_meanwhile(cuda):
    with ThreadPoolExecutor() as threads:
        capture.CudaRecorder().record(lambda: threads.submit(wait_for_the_device, cuda).result())
    assert cuda.graph.capture_end.called


def test_work_that_waits_for_the_device_begins_no_capture(cuda):
    cuda.work.side_effect = lambda: wait_for_the_device(cuda)
    with pytest.raises(RuntimeError, match="synchronizing"):
        capture.CudaRecorder().record(cuda.work)
    assert not cuda.graph.capture_begin.called
    assert cuda.set_sync_debug_mode.call_args.args == (0,)


def test_an_invalid_capture_is_ended_and_its_stream_is_left(cuda):
    cuda.work.side_effect = [None, RuntimeError("operation not permitted when stream is capturing")]
    cuda.graph.capture_end.side_effect = RuntimeError("operation failed due to a previous error")
    with pytest.raises(RuntimeError, match="previous error"):
        capture.CudaRecorder().record(cuda.work)
    order = ["graph.capture_end", "end_allocating", "launch"]
    assert calls(cuda, *order) == order
    assert cuda.stream.return_value.__exit__.called
    assert gc.isenabled()
    assert not capture._CAPTURING.locked()
