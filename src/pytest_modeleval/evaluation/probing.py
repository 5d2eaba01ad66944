"""Probes a model whose chat template is out of sight, to learn whether the template opens reasoning.

`models/opened_reasoning.py` says why that matters. The probes are the suite's own items, so that they
have its system prompt, tools and settings, and so that their replies can serve the run too. They are
drawn from the whole suite in a fixed order: every shard, and every selection, asks the same ones. A run
that may end early takes those that it would draw first instead, since any others might be wasted.

There are up to three rounds, and most suites need only the first:

1. A few items. They settle it if all have a lone closing tag, or if none has and none is in doubt.
2. More items, since some replies were cut off or they disagree.
3. If hardly any reply finished, one easy question with room to reason.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from pytest_modeleval.host.jobs import Job, Trace
from pytest_modeleval.models.opened_reasoning import has_lone_close, is_finished, may_be_reasoning
from pytest_modeleval.records import Key, Reply, digest

FEW_ITEMS = 8
MORE_ITEMS = 50
FEWEST_FINISHED = 3
EASY_QUESTION = "Reply with only the number 1"
ROOM_TO_REASON = 2048

Tracer = Callable[[Sequence[Job]], list[Trace]]


def probe(jobs: Mapping[str, Sequence[Job]], trace: Tracer, drawn: Sequence[Key]) -> dict[str, list[Trace]]:
    """By suite, what the model did with the probes. `jobs` has one for each item that generates text.

    `drawn` has the first trial of every item in drawn order, or is empty if the run draws none.
    """
    traces: dict[str, list[Trace]] = {suite: [] for suite in jobs}

    def ask(probes: Sequence[Job]) -> None:
        for traced in trace(probes) if probes else ():
            traces[traced.job.key.suite].append(traced)

    # Files are often sorted by topic, so their first rows are no fair sample.
    places = {key: place for place, key in enumerate(drawn)}
    shuffled = {
        suite: sorted(jobs[suite], key=lambda job: places[job.key] if places else digest(job.key.id))
        for suite in jobs
    }
    ask([job for suite in jobs for job in shuffled[suite][:FEW_ITEMS]])

    unsettled = [suite for suite in jobs if jobs[suite] and not _agree(traces[suite])]
    ask([job for suite in unsettled for job in shuffled[suite][FEW_ITEMS:MORE_ITEMS]])

    easy_questions = []
    for suite in unsettled:
        finished = sum(map(is_finished, written_by_the_model(traces[suite])))
        may_matter = _any_in_doubt(traces[suite]) or len(jobs[suite]) > MORE_ITEMS
        if finished < FEWEST_FINISHED and may_matter:
            easy_questions.append(_easy_question(shuffled[suite][0]))
    ask(easy_questions)
    return traces


def written_by_the_model(traces: Sequence[Trace]) -> list[Reply]:
    """The replies that can show what the template does. A pipeline's canned reply cannot."""
    replies = []
    for traced in traces:
        if traced.calls:
            replies += traced.calls
        elif traced.reply.cut_off or has_lone_close(traced.reply):
            # The pipeline has a client of its own.
            replies.append(traced.reply)
    return replies


def _agree(traces: Sequence[Trace]) -> bool:
    replies = written_by_the_model(traces)
    if len(replies) < len(traces) or _any_in_doubt(traces):
        return False
    return len({has_lone_close(reply) for reply in replies}) == 1


def _any_in_doubt(traces: Sequence[Trace]) -> bool:
    return any(
        may_be_reasoning(reply, bool(traced.job.request.decoding.stop))
        for traced in traces
        for reply in written_by_the_model([traced])
    )


def _easy_question(like: Job) -> Job:
    """A single call with the system prompt and the settings of `like`, but for its limits."""
    request = like.request
    budget = max(request.decoding.max_new_tokens, ROOM_TO_REASON)
    decoding = request.decoding.model_copy(update={"max_new_tokens": budget, "stop": ()})
    request = replace(request, prompt=like.asking(EASY_QUESTION), decoding=decoding, timed=False)
    return Job(like.key, request, EASY_QUESTION)
