"""Recorded decode steps give the plain path's replies, or else give way to it."""

import os
import random
from concurrent.futures import Future
from contextlib import nullcontext
from functools import partial

import peft
import pytest
import torch
import transformers

from pytest_modeleval.models.checkpoint.encoded import Encoded
from pytest_modeleval.models.checkpoint.output import Output
from pytest_modeleval.models.engine import graphs, shared_prefix, support
from pytest_modeleval.models.engine.capture import Recording
from pytest_modeleval.models.engine.job import EngineJob
from pytest_modeleval.models.engine.shared_prefix import SharedPrefixEngine
from pytest_modeleval.records import Decoding, Request
from tests.models.engine.cuda_path import Tape, as_if_on_cuda, counted, flash_attention
from tests.models.engine.families import NO_SOFT_CAP, SETTINGS
from tests.models.engine.reference import Reference
from tests.tiny_models import save_tiny_model, save_tiny_vision_model

DEVICE = os.environ.get("MODELEVAL_TEST_DEVICE")
MIXED = {"sliding_window": 20, "layer_types": ["sliding_attention", "full_attention"]}
SMALL = {"page": 16, "node_overhead": 32}
END = 7


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    """Of a model with one sliding layer and one full one."""
    folder = save_tiny_model(tmp_path_factory.mktemp("mixed"), "ministral", **MIXED)
    return lambda dtype=torch.float32: transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)


def new_jobs(count=20, budget=24):
    """Two prefixes, one inside the other, and prompts that have neither. Every third job samples."""
    numbers = random.Random(0)
    system, examples = (tuple(numbers.choices(range(8, 300), k=length)) for length in (14, 30))
    jobs = []
    for seed in range(count):
        own = tuple(numbers.choices(range(8, 300), k=numbers.randint(1, 20)))
        prompt = [(), system, system + examples, system + examples][seed % 4] + own
        decoding = Decoding(max_new_tokens=budget - seed % 11, temperature=(seed % 3 == 0) * 1.0, top_p=0.9)
        output = Output(lambda ids: "x" * len(ids), (), ())
        request = Request("", decoding, seed)
        jobs.append(EngineJob(request, Encoded(prompt), Future(), output, (END,), lambda: None))
    return jobs


@torch.inference_mode()
def serve(model, jobs):
    """The tokens that each job wrote, and how the decode steps ran."""
    engine = SharedPrefixEngine(model)
    for job in jobs:
        engine.add(job)
    while engine.busy:
        engine.step()
    assert all(job.future.result(0) for job in jobs)
    return [job.generated for job in jobs], engine.decode_steps


@pytest.fixture(scope="module")
def expected(load):
    tokens, decode_steps = serve(load(), new_jobs())
    assert decode_steps is None
    return tokens


@pytest.fixture
def tape():
    """A recorder that counts."""

    class Counting(Tape):
        recordings = replays = 0

        def record(self, work):
            Counting.recordings += 1
            return super().record(work)

        def replay(self, calls):
            Counting.replays += 1
            super().replay(calls)

    return Counting


@pytest.fixture
def nan_in_new_tensors():
    """So that a read of a slot that was never written shows."""
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.mark.usefixtures("nan_in_new_tensors")
@pytest.mark.parametrize("rows", [2048, 6])
def test_recorded_steps_give_the_replies_of_the_plain_path(load, expected, tape, rows):
    with as_if_on_cuda(recorder=tape, rows=rows, **SMALL):
        assert serve(load(), new_jobs()) == (expected, "recorded")
    assert tape.replays > 4 * tape.recordings


def test_a_decode_step_is_one_replay_and_waits_only_for_the_step_before(load, tape, monkeypatch):
    events, fetch = [], shared_prefix.fetch

    def noting_fetch(tensor):
        number, wait = sum(kind == "launched" for kind, _ in events), fetch(tensor)
        events.append(("launched", number))
        return lambda: events.append(("waited for", number)) or wait()

    monkeypatch.setattr(shared_prefix, "fetch", noting_fetch)
    flash = flash_attention  # In 16 bits, as on a GPU.
    with as_if_on_cuda(recorder=tape, flash=flash, node_overhead=32), torch.inference_mode():
        engine = SharedPrefixEngine(load(torch.bfloat16))
        for job in new_jobs(budget=40):
            engine.add(job)
        for _ in range(4):
            engine.step()
        recordings, replays = tape.recordings, tape.replays
        with counted() as counts:
            for _ in range(10):
                engine.step()

    assert engine.decode_steps == "recorded"
    assert (tape.recordings, tape.replays) == (recordings, replays + 10)
    # Only the output layer is called outside the recording.
    assert (counts["linear"], counts["_flash_attention_forward"], counts["waits"]) == (10, 0, 10)
    assert events[-2:] == [("launched", 12), ("waited for", 11)]


def test_a_batch_that_grows_and_dwindles_needs_few_recordings(load, tape):
    jobs = new_jobs(count=300, budget=14)
    with as_if_on_cuda(recorder=tape, node_overhead=32):
        recorded = serve(load(), jobs)
    assert tape.recordings <= 5
    assert recorded == (serve(load(), new_jobs(count=300, budget=14))[0], "recorded")


def test_rows_that_outgrow_memory_are_preempted_and_give_the_same_replies(load, monkeypatch):
    roomy, _ = serve(load(), new_jobs(count=8, budget=40))
    preempted, preempt = [], shared_prefix.Scheduler._preempt_youngest
    monkeypatch.setattr(shared_prefix.Scheduler, "_preempt_youngest", lambda s: preempted.append(preempt(s)))
    monkeypatch.setattr("pytest_modeleval.models.engine.scheduler._TOKENS_AHEAD", 4)
    # A token takes 256 bytes, and as much again is set aside for moving them.
    monkeypatch.setattr(shared_prefix, "cache_budget", lambda *_: 240 * 512)
    with as_if_on_cuda(**SMALL):
        assert serve(load(), new_jobs(count=8, budget=40)) == (roomy, "recorded")
    assert len(preempted) > 1


def test_after_memory_ran_out_with_a_step_in_flight_steps_are_recorded_anew(load, expected, tape):
    model, calls = load(), []

    def run_out_once(*_):
        calls.append(tape.recordings)
        if len(calls) == 10:
            raise torch.OutOfMemoryError("out of memory")

    model.lm_head.register_forward_hook(run_out_once)
    with as_if_on_cuda(recorder=tape, **SMALL):
        assert serve(model, new_jobs()) == (expected, "recorded")
    assert tape.recordings > calls[9] > 1


def test_a_recording_that_runs_out_of_memory_is_made_again_for_fewer_rows(load, expected, tape):
    class ShortOnce(tape):
        def record(self, work):
            recording = super().record(work)
            if tape.recordings == 2:
                raise torch.OutOfMemoryError("out of memory")
            return recording

    with as_if_on_cuda(recorder=ShortOnce, **SMALL):
        assert serve(load(), new_jobs()) == (expected, "recorded")


@pytest.mark.parametrize("family", support._VISION_WRAPPERS)
def test_a_vision_language_model_is_recorded(tmp_path, family):
    save_tiny_vision_model(tmp_path, family)
    load_whole = partial(transformers.AutoModelForImageTextToText.from_pretrained, tmp_path)
    tokens, _ = serve(load_whole(), new_jobs(count=4, budget=6))
    with as_if_on_cuda(**SMALL):
        assert serve(load_whole(), new_jobs(count=4, budget=6)) == (tokens, "recorded")


def test_an_adapter_that_runs_beside_its_weights_is_recorded(load):
    def adapted():
        torch.manual_seed(0)
        config = peft.LoraConfig(target_modules="all-linear", init_lora_weights=False)
        return peft.get_peft_model(load(), config).get_base_model().eval()

    tokens, _ = serve(adapted(), new_jobs(count=4, budget=6))
    with as_if_on_cuda(**SMALL):
        assert serve(adapted(), new_jobs(count=4, budget=6)) == (tokens, "recorded")


def faulty_flash(fault, query, key, value, cum_seq_q, cum_seq_k, max_q, *rest, seqused_k, **settings):
    if fault == "misses the last key":
        seqused_k = (seqused_k - 1).clamp(min=1)
    if fault == "reads whole pages":
        ends, cum_seq_k = cum_seq_k[:-1] + seqused_k, cum_seq_k - cum_seq_k % 8 * (rest[0] == 8)
        seqused_k = ends - cum_seq_k[:-1]
    output, lse, *unused = flash_attention(
        query,
        key,
        value,
        cum_seq_q,
        cum_seq_k,
        max_q,
        *rest,
        seqused_k=seqused_k,
        in_float32=True,
        **settings,
    )
    if fault == "lays lse out by run":
        lse = lse.T.reshape(lse.shape)
    if fault == "pads lse by run, as torch 2.6 does":
        lse = lse.unflatten(1, (-1, max_q)).transpose(0, 1)
    if fault == "misweighs a shared prefix" and max_q > 1:
        lse = lse + 1
    return output, lse, *unused


@pytest.mark.parametrize(
    "fault",
    [
        "misses the last key",
        "reads whole pages",
        "lays lse out by run",
        "pads lse by run, as torch 2.6 does",
        "misweighs a shared prefix",
    ],
)
def test_a_flash_operator_that_is_wrong_is_found_at_loading(load, expected, fault):
    with as_if_on_cuda(flash=partial(faulty_flash, fault), **SMALL):
        assert serve(load(), [])[1].startswith("plain: ")
        assert serve(load(), new_jobs())[0] == expected


def test_float32_takes_the_plain_path_and_says_why(load, expected):
    with as_if_on_cuda(flash=flash_attention):
        tokens, decode_steps = serve(load(), new_jobs())
    assert tokens == expected
    assert decode_steps == "plain: RuntimeError: FlashAttention only support fp16 and bf16 data type"


def test_a_model_that_looks_at_values_cannot_be_recorded(load, expected):
    model = load()
    model.model.norm.register_forward_hook(lambda _, inputs, output: output * bool(output.isfinite().any()))
    with as_if_on_cuda():
        tokens, decode_steps = serve(model, new_jobs())
    assert tokens == expected
    assert "not permitted when stream is capturing" in decode_steps


@pytest.mark.parametrize("good_recordings", [0, 1, 2], ids=["at loading", "at the first step", "later"])
@pytest.mark.parametrize("fault", ["raises", "runs out of memory", "drops a kernel", "cannot replay"])
def test_a_recording_that_fails_at_any_time_changes_no_reply(load, expected, tape, fault, good_recordings):
    class Failing(tape):
        def record(self, work):
            recording = super().record(work)
            if tape.recordings <= good_recordings:
                return recording
            if fault == "raises":
                raise RuntimeError("operation failed due to a previous error during capture")
            if fault == "runs out of memory":
                raise torch.OutOfMemoryError("out of memory")
            if fault == "cannot replay":
                return Recording(lambda: 1 / 0, recording.output)
            # As if a library had launched it on another stream. The step then stores wrong keys.
            [calls] = recording.replay.args
            calls.remove(next(call for call in calls if "embedding" in str(call[0])))
            return recording

    with as_if_on_cuda(recorder=Failing, **SMALL):
        tokens, decode_steps = serve(load(), new_jobs())
    assert tokens == expected
    assert decode_steps.startswith("plain: ")
    # For lack of memory, it is tried until one row is left.
    assert tape.recordings <= good_recordings + (5 if fault == "runs out of memory" else 1)


def test_the_trial_at_loading_finds_a_replay_that_keeps_its_first_inputs(load):
    class Stuck(Tape):
        replayed = False

        def replay(self, calls):
            if not self.replayed:
                super().replay(calls)
            self.replayed = True

    with as_if_on_cuda(recorder=Stuck):
        _, decode_steps = serve(load(), [])
    assert decode_steps == "plain: Disagreement: a replayed step differs from the step that was recorded"


def shortfall(folder, jobs):
    """How far the tokens of greedy jobs lie below the likeliest, for transformers alone in float32.

    It is a mean, in standard deviations of the logits. A token that is drawn blindly has about 3.
    """
    model, gaps = Reference(folder).model, []
    for job in [job for job in jobs if not job.samples][:20]:
        with torch.inference_mode():
            logits = model(torch.tensor([[*job.encoded.prompt, *job.generated[:-1]]])).logits
        logits = logits[0, -len(job.generated) :]
        gaps.append((logits.amax(1) - logits[range(len(logits)), job.generated]) / logits.std(1))
    return torch.cat(gaps).mean().item()


HALF_PRECISION = [(family, torch.float16) for family in ("llama", "gemma3_text", "gpt2")]
HALF_PRECISION += [
    (family, torch.bfloat16) for family in support.ENGINE_FAMILIES if DEVICE or family == "llama"
]


@pytest.mark.parametrize(("family", "dtype"), HALF_PRECISION, ids=str)
def test_in_16_bits_every_step_passes_the_check_and_repeats(tmp_path, monkeypatch, family, dtype):
    """`make gpu` runs this on the real operator and real graphs, for every family."""
    sizes = {"n_embd": 128, "n_head": 2} if family == "gpt2" else {"head_dim": 64, "hidden_size": 256}
    folder = save_tiny_model(tmp_path, family, initializer_range=0.1, **SETTINGS.get(family, {}) | sizes)
    count, budget = (150, 280) if DEVICE else (4, 12)

    def run(jobs):
        model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype).to(DEVICE or "cpu")
        with nullcontext() if DEVICE else as_if_on_cuda(flash=flash_attention, **SMALL):
            return serve(model, jobs)

    jobs = new_jobs(count, budget)
    tokens, decode_steps = run(jobs)
    assert decode_steps == (NO_SOFT_CAP if family == "gemma2" else "recorded")
    assert shortfall(folder, jobs) < 0.05

    # Checking every step changes no token, so the replies also repeat.
    replay = graphs.RecordedSteps._replay
    monkeypatch.setattr(graphs.RecordedSteps, "_replay", lambda *arguments: replay(*arguments[:-1], True))
    assert run(new_jobs(count, budget)) == (tokens, decode_steps)
