import json
import subprocess
import sys
import threading
import time
from concurrent.futures import wait
from contextlib import closing
from dataclasses import replace

import pytest
import torch

from pytest_modeleval.errors import RunStopped
from pytest_modeleval.models.checkpoint.prompter import Prompter
from pytest_modeleval.models.engine import shared_prefix, weights
from pytest_modeleval.models.engine.hardware import TUNINGS
from tests.models.engine.reference import Remembering, chat, open_model, plain
from tests.tiny_models import save_tiny_model

WARM = """
import json, sys
from pytest_modeleval.models.engine.model import LocalModel
from pytest_modeleval.models.backend import ModelOptions
from pytest_modeleval.records import Decoding, Request, digest

known = json.load(sys.stdin)
model = LocalModel(ModelOptions(sys.argv[1]), lambda key, compute: known.get(digest(key)) or compute())
checked = model.check([Request("Hi", Decoding(max_new_tokens=n)) for n in (1, 9999)])
print(model.identity, model.cache_key, checked, sorted({"torch", "transformers"} & set(sys.modules)))
"""


def test_a_warm_start_imports_neither_torch_nor_transformers(tiny):
    memo = Remembering()
    model = open_model(tiny, memo, device=None)
    checked = model.check([plain("Hi", max_new_tokens=n) for n in (1, 9999)])
    warm = subprocess.run(
        [sys.executable, "-c", WARM, tiny], input=json.dumps(memo), text=True, capture_output=True
    )
    assert list(checked.refused) == [1]
    assert warm.stdout == f"{model.identity} {model.cache_key} {checked} []\n", warm.stderr


@pytest.fixture
def loading(monkeypatch):
    """Holds up the loading of weights until it is set."""
    go, load = threading.Event(), weights.load_weights
    monkeypatch.setattr(weights, "load_weights", lambda *a: go.wait(60) and load(*a))
    yield go
    go.set()


def test_submit_does_not_wait_and_cancelled_requests_are_dropped(tiny, loading):
    with closing(open_model(tiny)) as model:
        futures = model.submit([chat("a"), chat("b"), chat("c")])
        assert futures[1].cancel()
        assert not futures[0].done()
        loading.set()
        assert not wait(futures, 60).not_done
        assert model.tokens_generated == futures[0].result().output_tokens + futures[2].result().output_tokens
        assert futures[0].result().seconds > 0


def test_closing_fails_what_is_unfinished_without_waiting(tiny, loading):
    model = open_model(tiny)
    [early] = model.submit([chat("a")])
    model.close()
    for future in (early, *model.submit([chat("b")])):
        assert isinstance(future.exception(0), RunStopped)
    loading.set()
    model._worker._thread.join(60)
    assert not model._worker._thread.is_alive()


def test_models_that_load_at_the_same_time_do_not_disturb_each_other(tmp_path):
    folder = save_tiny_model(tmp_path, tie_word_embeddings=True)
    models = [open_model(folder) for _ in range(6)]
    futures = [model.submit([chat("a")])[0] for model in models]
    assert len({future.result(60).output for future in futures}) == 1
    for model in models:
        model.close()


def test_a_crash_in_the_model_stops_the_run(tiny, monkeypatch):
    monkeypatch.setattr(torch.nn.Embedding, "forward", lambda *_: 1 / 0)
    for future in open_model(tiny).submit([chat("a"), chat("b")]):
        with pytest.raises(RunStopped, match="The model failed: ZeroDivisionError"):
            future.result(60)


def test_batches_are_the_same_however_long_tokenizing_takes(tiny, monkeypatch):
    requests = [chat("a " * seed, seed, max_new_tokens=1 + seed % 5) for seed in range(30)]
    deliver, render, batches, rendered = shared_prefix.deliver_tokens, Prompter._prompt_text, [], []

    def deliver_and_note(tokens, jobs):
        batches[-1].append([job.request.seed for job in jobs])
        deliver(tokens, jobs)

    def render_slowly(prompter, request):
        rendered.append(request)
        time.sleep(0.005)
        return render(prompter, request)

    monkeypatch.setitem(TUNINGS, "cpu", replace(TUNINGS["cpu"], rows=3))
    monkeypatch.setattr(shared_prefix, "deliver_tokens", deliver_and_note)
    monkeypatch.setattr(Prompter, "_prompt_text", render_slowly)
    for checked, left_to_render in ((requests, []), ([], requests)):
        with closing(open_model(tiny)) as model:
            model.check(checked)
            batches.append([])
            rendered.clear()
            assert not wait(model.submit(requests), 60).not_done
        assert rendered == left_to_render
    assert batches[0] == batches[1]
    assert max(map(len, batches[0])) >= 3


@pytest.mark.parametrize(("longest_reply", "large_steps"), [(4, True), (100, False)])
def test_layers_are_packed_for_the_first_requests(longest_reply, large_steps, tiny, monkeypatch):
    asked = []
    monkeypatch.setattr(weights, "pack_linear_layers", lambda _, hint: asked.append(hint))
    scoring = replace(plain("Hi", max_new_tokens=999), continuations=(" yes", " no"))
    with closing(open_model(tiny)) as model:
        assert model.submit([scoring, plain("Hi", max_new_tokens=longest_reply)])[0].result(60).logprobs
    assert asked == [large_steps]
