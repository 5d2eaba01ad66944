"""The scheduler with no model: a node's state is simply its tokens."""

import subprocess
import sys
from concurrent.futures import Future

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_modeleval.models.checkpoint.encoded import Encoded, PassageScores
from pytest_modeleval.models.checkpoint.output import Output
from pytest_modeleval.models.engine.job import EngineJob
from pytest_modeleval.models.engine.scheduler import STARTING, BatchLimits, Scheduler
from pytest_modeleval.records import Decoding, Request

PAGE = 16


def job(prompt, budget=3, options=(), in_series=False, ends_at=None):
    """`ends_at` is the position of a token that ends the reply."""
    texts = tuple(map(str, options))
    request = Request("", Decoding(max_new_tokens=budget), continuations=texts, in_series=in_series)
    output = Output(lambda ids: "x" * len(ids), (), ())
    return EngineJob(
        request, Encoded(tuple(prompt), tuple(options)), Future(), output, (ends_at,), lambda: None
    )


class Run:
    """Stands in for an engine, and keeps count of what the scheduler has it do."""

    def __init__(self, rows=4, step_tokens=64, stored_tokens=10**6, node_overhead=16, pause=0, lag=False):
        """With `lag`, a step's results reach the jobs only once the next step has been planned."""
        self.scheduler = Scheduler(BatchLimits(rows, step_tokens, stored_tokens, node_overhead, PAGE, pause))
        self.computed, self.batches, self.most_stored, self.mixed_steps = 0, [], 0, 0
        self._lag, self._in_flight, self._pages, self._tokens = lag, None, [], []

    def step(self):
        """Do a step as an engine would, checking that each token would see exactly its own past."""
        step, states = self.scheduler.plan(), self.scheduler.tree.states

        def seen(nodes):
            return tuple(token for node in nodes for token in states[node])

        for node in step.nodes:
            assert node not in states
            states[node] = node.tokens
            assert len(seen(node.path())) == node.end
            self.computed += len(node.tokens)
        for row, _ in step.scoring:
            assert seen(row.node.path()) == row.job.encoded.prompt[:-1]

        writers, pages, tokens = step.writers, [], []
        last_shared = [node for node, count in writers.groups for _ in range(count)]
        for place, (row, node) in enumerate(zip(writers.rows, last_shared, strict=True)):
            if (before := writers.previous_places[place]) == STARTING:
                pages.append((*seen(writers.starts[place].nodes), writers.starts[place].token))
            else:
                pages.append((*self._pages[before], self._tokens[before]))
            # Each token that is written is its own position.
            prompt, length = row.job.encoded.prompt, writers.positions[place] + 1
            assert seen(node.path()) + pages[-1] == (*prompt, *range(len(prompt), length))
            tokens.append(length)
        self._pages, self._tokens = pages, tokens

        self.batches.append(len(tokens))
        self.mixed_steps += bool(tokens) and not step.only_writes
        in_pages = sum(-(-len(own) // PAGE) * PAGE for own in pages)
        self.most_stored = max(self.most_stored, sum(map(len, states.values())) + in_pages)
        self._deliver()
        self._in_flight = step, tokens
        if not self._lag:
            self._deliver()
        self.scheduler.retire()

    def run_out_of_memory(self):
        self.scheduler.plan()
        self._deliver()
        self.scheduler.shrink()

    def _deliver(self):
        if not self._in_flight:
            return
        (step, tokens), self._in_flight = self._in_flight, None
        for row, passages in step.scoring:
            for passage in passages:
                assert passage is row.job.unscored_passages[0]
                row.job.add_scores(PassageScores(-np.ones(len(passage.targets)), False, *[np.empty(0)] * 3))
        for row, token in zip(step.writers.rows, tokens, strict=True):
            if row.writing and not row.job.done:
                row.job.add_token(token)

    def finish(self, *jobs):
        for new_job in jobs:
            self.scheduler.add(new_job)
        for _ in range(10_000):
            if not self.scheduler.busy:
                return self
            self.step()
        raise AssertionError("the scheduler makes no progress")


def test_nested_and_interleaved_prefixes_are_each_computed_once():
    system, first, second = [0] * 100, [1] * 50, [2] * 30
    jobs = [job([*system, *(first if n % 2 else second), 10 + n, 7, 7]) for n in range(12)]
    run = Run().finish(*jobs)
    assert run.computed == 100 + 50 + 30 + 12 * 2
    assert not run.scheduler.tree.states
    assert not run.scheduler.tree.root.children


def test_a_later_turn_reuses_the_earlier_ones():
    run = Run().finish(job(range(100), in_series=True))
    assert run.finish(job(range(130), in_series=True)).computed == 129


def test_a_row_that_must_wait_anyway_does_not_evict_an_earlier_turn():
    run = Run(stored_tokens=500).finish(job(range(100), in_series=True))
    # There is room for the first turn and either of these, but never for both of these.
    run.finish(job([200, 1], budget=300), job([201, 1], budget=300))
    before = run.computed
    assert run.finish(job(range(130), in_series=True)).computed - before == 30


def test_a_node_that_saves_nothing_in_the_tree_is_copied_to_its_row():
    run = Run(step_tokens=64, node_overhead=64)
    for own in (1, 2):
        run.scheduler.add(job([*range(50), *[100 + own] * 200], budget=40))
    for _ in range(20):
        run.step()
    assert [(node.end, rows) for node, rows in run.scheduler.plan().writers.groups] == [(50, 2)]


def test_what_lingers_is_bounded():
    run = Run(rows=2)
    for n in range(30):
        run.finish(job([n] * 11, in_series=True))
    assert run.scheduler.needed_slots(0) == 4 * 10


def test_rows_are_admitted_as_others_finish():
    long, short = job([0, 1], budget=40), [job([n, 1], budget=4) for n in range(1, 9)]
    run = Run(rows=2).finish(long, *short)
    assert (len(run.batches), max(run.batches)) == (41, 2)


def test_replies_that_end_long_before_their_budget_run_together():
    jobs = [job([n, 1], budget=32_768, ends_at=200 + n) for n in range(128)]
    run = Run(rows=2048, step_tokens=8192, stored_tokens=128 * 600).finish(*jobs)
    assert (max(run.batches), run.computed) == (128, 128)
    assert len(run.batches) == 1 + 200 + 126


@pytest.mark.parametrize("lag", [False, True])
def test_rows_that_outgrow_memory_all_finish_and_in_the_same_batches_each_time(lag):
    def run_once():
        jobs = [job([n, 1], budget=900) for n in range(5)]
        run = Run(rows=8, stored_tokens=2800, lag=lag).finish(*jobs)
        assert [added.generated for added in jobs] == [list(range(2, 902))] * 5
        return run

    run = run_once()
    assert (max(run.batches), run.batches) == (5, run_once().batches)
    assert run.most_stored <= 2800
    # Two rows give way, once each.
    assert 2 * 512 < run.computed < 2 * 900


def test_a_scoring_row_that_is_preempted_with_scores_on_their_way_gets_each_once():
    run, writing = Run(stored_tokens=640, lag=True), job([0, 1], budget=700)
    scoring = job(range(100, 200), options=[(n,) * 70 for n in range(600)])
    run.finish(writing, scoring)
    assert run.computed > 1 + 99
    assert len(scoring.future.result(0).logprobs) == 600


def test_with_a_pause_few_steps_mix_new_prompts_with_writing():
    def mixed_share(pause):
        jobs = [job([n, 1, 1], budget=40 + n % 37) for n in range(300)]
        run = Run(rows=64, step_tokens=1024, pause=pause).finish(*jobs)
        return run.mixed_steps / len(run.batches)

    assert mixed_share(16) < 1 / 16 < 1 / 3 < mixed_share(0)


def test_a_job_that_cannot_run_alone_fails_and_the_rest_regain_the_whole_batch():
    run, jobs = Run(rows=4), [job([n, 1]) for n in range(5)]
    for new_job in jobs:
        run.scheduler.add(new_job)
    sizes = []
    while not jobs[0].done:
        run.run_out_of_memory()
        sizes.append(run.scheduler.limits.rows)
    assert sizes == [2, 1, 4]
    assert max(run.finish().batches) == 4
    assert [bool(added.future.exception()) for added in jobs] == [True, False, False, False, False]


def test_the_limits_recover_after_memory_ran_out_once():
    run = Run(rows=8, step_tokens=256)
    full = run.scheduler.limits
    run.scheduler.add(job([0, 1]))
    run.run_out_of_memory()
    assert run.scheduler.limits.rows == 1

    run.finish(*[job([n, 1]) for n in range(30)])

    assert run.scheduler.limits == full
    assert max(run.batches) == 8


def test_a_long_prompt_is_read_in_ever_smaller_steps_before_it_is_given_up():
    run, long, sizes = Run(step_tokens=1024), job(range(3000)), []
    run.scheduler.add(long)
    while not long.done:
        sizes.append(sum(len(node.tokens) for node in run.scheduler.plan().nodes))
        run.scheduler.shrink()
    assert sizes == [1024, 512, 256, 128, 64]


def test_a_cancelled_job_is_not_computed():
    cancelled = job(range(50))
    cancelled.future.cancel()
    assert Run().finish(cancelled, job([7, 8, 9])).computed == 2


prompts = st.lists(st.tuples(st.integers(0, 2), st.integers(1, 40)), min_size=1, max_size=4).map(
    lambda runs: [token for token, count in runs for _ in range(count)]
)
options = st.sampled_from([(), (), ((1,), (1, 2) * 40, (3,))])
jobs = st.builds(job, prompts, st.integers(1, 70), options, st.booleans())


@settings(max_examples=300)
@given(
    st.lists(jobs | st.sampled_from(["step", "step", "shrink"]), max_size=40),
    st.integers(420, 1500),
    st.sampled_from([32, 128]),
    st.booleans(),
)
def test_every_job_finishes_within_the_budget_whatever_happens_meanwhile(events, budget, step_tokens, lag):
    run = Run(stored_tokens=budget, step_tokens=step_tokens, pause=4 * lag, lag=lag)
    for event in events:
        if event == "step":
            run.step()
        elif event == "shrink":
            run.run_out_of_memory()
        else:
            run.scheduler.add(event)
    run.finish()
    assert run.most_stored <= budget
    for added in (event for event in events if isinstance(event, EngineJob)):
        assert added.done
        if added.future.exception():
            assert events.count("shrink") > 1
        elif not added.encoded.continuations:
            start = len(added.encoded.prompt)
            assert added.generated == list(range(start, start + added.request.decoding.max_new_tokens))


def test_it_needs_no_torch():
    code = "import sys, pytest_modeleval.models.engine.scheduler; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
