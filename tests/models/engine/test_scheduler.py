"""The scheduler with no model: a node's state is simply its tokens."""

import subprocess
import sys
from concurrent.futures import Future

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_modeleval.models.checkpoint.encoded import Encoded, PassageScores
from pytest_modeleval.models.checkpoint.output import Output
from pytest_modeleval.models.engine.job import EngineJob
from pytest_modeleval.models.engine.scheduler import BatchLimits, Scheduler
from pytest_modeleval.records import Decoding, Request


def job(prompt, budget=3, options=(), alone=False):
    request = Request("", Decoding(max_new_tokens=budget), continuations=tuple(map(str, options)))
    output = Output(lambda ids: "x" * len(ids), (), ())
    return EngineJob(
        request, Encoded(tuple(prompt), tuple(options)), Future(), output, (), lambda: None, alone
    )


class Run:
    """Stands in for an engine, and keeps count of what the scheduler has it do."""

    def __init__(self, rows=4, step_tokens=64, stored_tokens=10**6, node_overhead=16):
        limits = BatchLimits(rows, step_tokens, stored_tokens, node_overhead)
        self.scheduler = Scheduler(limits)
        self.computed, self.batches, self.most_stored, self.pages = 0, [], 0, {}

    def step(self):
        """Do a step as an engine would, checking that each token would see exactly its own past."""
        step, states = self.scheduler.plan(), self.scheduler.tree.states

        def seen(node):
            return tuple(token for ancestor in node.path() for token in states[ancestor])

        for node in step.nodes:
            assert node not in states
            states[node] = node.tokens
            assert len(seen(node)) == node.end
            self.computed += len(node.tokens)
        for row, passages in step.scoring:
            assert seen(row.node) == row.job.encoded.prompt[:-1]
            for passage in passages:
                row.job.add_scores(PassageScores(-np.ones(len(passage.targets)), False, *[np.empty(0)] * 3))
        for row, copied in step.starting.items():
            self.pages[row] = sum(copied, ())
        for row in step.writing:
            text = (*row.job.encoded.prompt, *row.job.generated)
            self.pages[row] += text[-1:]
            assert seen(row.node) + self.pages[row] == text
            assert len(self.pages[row]) <= row.reserved_tokens
            row.job.add_token(len(text))
        self.batches.append(len(step.writing))
        self.most_stored = max(self.most_stored, self.scheduler.stored_tokens)
        self.scheduler.retire()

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
    run = Run().finish(job(range(100), alone=True))
    assert run.finish(job(range(130), alone=True)).computed == 129


def test_a_row_that_must_wait_anyway_does_not_evict_an_earlier_turn():
    run = Run(stored_tokens=500).finish(job(range(100), alone=True))
    # There is room for the first turn and either of these, but never for both of these.
    run.finish(job([200, 1], budget=300), job([201, 1], budget=300))
    before = run.computed
    assert run.finish(job(range(130), alone=True)).computed - before == 30


def test_what_lingers_is_bounded():
    run = Run(rows=2)
    for n in range(30):
        run.finish(job([n] * 11, alone=True))
    assert run.scheduler.stored_tokens == 4 * 10


def test_rows_are_admitted_as_others_finish():
    long, short = job([0, 1], budget=40), [job([n, 1], budget=4) for n in range(1, 9)]
    run = Run(rows=2).finish(long, *short)
    assert (len(run.batches), max(run.batches)) == (41, 2)


def test_a_job_that_cannot_run_alone_fails_and_the_rest_regain_the_whole_batch():
    run, jobs = Run(rows=4), [job([n, 1]) for n in range(5)]
    for new_job in jobs:
        run.scheduler.add(new_job)
    sizes = []
    while not jobs[0].done:
        run.scheduler.plan()
        run.scheduler.shrink()
        sizes.append(run.scheduler.limits.rows)
    assert sizes == [2, 1, 4]
    assert max(run.finish().batches) == 4
    assert [bool(added.future.exception()) for added in jobs] == [True, False, False, False, False]


def test_the_limits_recover_after_memory_ran_out_once():
    run = Run(rows=8, step_tokens=256)
    full = run.scheduler.limits
    run.scheduler.add(job([0, 1]))
    run.scheduler.plan()
    run.scheduler.shrink()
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
)
def test_every_job_finishes_within_the_budget_whatever_happens_meanwhile(events, budget, step_tokens):
    run = Run(stored_tokens=budget, step_tokens=step_tokens)
    for event in events:
        if event == "step":
            run.step()
        elif event == "shrink":
            run.scheduler.shrink()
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
