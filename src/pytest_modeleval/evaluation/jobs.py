"""The jobs that one trial of one item takes."""

from collections.abc import Iterator
from dataclasses import replace

from pytest_modeleval.evaluation.confidence import asking_confidence
from pytest_modeleval.evaluation.plan import PlannedSuite
from pytest_modeleval.host.jobs import Job
from pytest_modeleval.records import Decoding, Item, Key, Request
from pytest_modeleval.runs.rows import id_order
from pytest_modeleval.runs.schema import Run
from pytest_modeleval.suites.prompts import full_prompt, trial_seed

UNWRITTEN = "."
"""Stands for a reply that is to be read, until there is one."""


def jobs_for(run: Run, key: Key, planned: PlannedSuite) -> Iterator[tuple[str, Job]]:
    """The jobs of one trial, each with its purpose: `reply`, `call N`, `confidence`, or a kind of reading."""
    suite, item = run.manifest.suites[key.suite], run.items[key.suite][key.id]
    job = Job(
        key,
        _request(run, item, key.trial),
        item.prompt,
        category=item.category,
        later_turns=tuple(item.turns or ())[1:],
        pipeline=run.pipeline(key.suite),
        tools=suite.tools,
        world=item.row.get("initial_state") if suite.tools else None,
        max_steps=suite.max_steps or 1,
        folder=planned.folder,
        opens_reasoning=bool(suite.opens_reasoning),
    )
    if "reply" in suite.asks and not item.calls:
        yield "reply", replace(job, request=replace(job.request, timed=planned.timed))
    for number, call in enumerate(item.calls or ()):
        prompt = call.get("prompt", item.prompt)
        request = (
            _request(run, replace(item, prompt=prompt), key.trial) if prompt else Request("", Decoding())
        )
        if texts := tuple(call.get("continuations", ())):
            request = replace(
                request, continuations=texts, window=call.get("window"), per_token=True, verbatim=True
            )
        else:
            request = replace(request, seed=(request.seed + number) % 2**31, timed=planned.timed)
        yield f"call {number}", replace(job, request=request)
    for reading in planned.readings[key.id]:
        # Documents owe nothing to the suite's prompt, pipeline or tools.
        plain = Job(key, Request("", Decoding()), "") if reading.of == "documents" else job
        request = replace(
            plain.request,
            continuations=reading.texts or (UNWRITTEN,),
            per_token=reading.per_token,
            top=reading.top,
            window=reading.window,
        )
        yield reading.of, replace(plain, request=request)
    if suite.confidence:
        asked = asking_confidence(item)
        yield "confidence", replace(job, request=_request(run, asked, key.trial), prompt=asked.prompt)


def bare_jobs(run: Run, suite: str) -> list[Job]:
    """Every prompt of a suite in stored order, for the digest by which tokenizers are compared."""
    items = (run.items[suite][id_] for id_ in sorted(run.items[suite], key=id_order))
    return [Job(Key(suite, item.id, 0), _request(run, item, 0), item.prompt) for item in items]


def _request(run: Run, item: Item, trial: int) -> Request:
    suite = run.manifest.suites[item.suite]
    if not item.prompt:
        return Request(str(item.row.get("text", "")), Decoding())
    prompt = full_prompt(item, suite.examples, suite.chat, run.manifest.subject.system_prompt)
    seeded = replace(item, id=suite.seeded_as.get(item.id, item.id))
    decoding = Decoding(**dict(suite.decoding) | item.decoding) if item.decoding else suite.decoding
    return Request(prompt, decoding, trial_seed(decoding, seeded, trial))
