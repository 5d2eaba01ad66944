"""`CudaRecorder` against mocks of torch's own signatures, for what it does when a capture fails."""

import gc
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
    monkeypatch.setattr(capture, "_capture_stream", lambda device: None)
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
    assert [call.args for call in cuda.set_sync_debug_mode.call_args_list] == [("error",), (0,)]


def test_work_that_waits_for_the_device_begins_no_capture(cuda):
    cuda.work.side_effect = RuntimeError("called a synchronizing CUDA operation")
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
