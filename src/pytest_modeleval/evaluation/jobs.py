"""The jobs that one trial of one item takes.

A *job* is a request to a model, with what the host needs to play it.

Most trials take one job, for the reply. Metrics may need log-probabilities too, another harness's item spells
out its own calls, and a suite may ask how confident the model is. Each job has a *purpose*, by which `live`
puts the answers together again.
"""

import re
from collections.abc import Iterator
from dataclasses import replace

from pytest_modeleval.evaluation.plan import PlannedSuite
from pytest_modeleval.host.jobs import Job
from pytest_modeleval.host.simulated_user import SimulatedUser
from pytest_modeleval.records import Decoding, Item, Key, Reply, Request, Row
from pytest_modeleval.runs.rows import id_order
from pytest_modeleval.runs.schema import Confidence, Run
from pytest_modeleval.suites.answer_columns import without_columns
from pytest_modeleval.suites.prompts import full_prompt, system_prompts, trial_seed

# The purposes, beside `call_purpose(N)`.
WRITE_REPLY = "write the reply"
STATE_CONFIDENCE = "state its confidence"
SCORE_OWN_REPLY = "score its own reply"
SCORE_TEXTS = {
    "continuations": "score continuations",
    "documents": "score documents",
    "replies": SCORE_OWN_REPLY,
}
"""By the kind of `TextsToScore`."""
SCORE_BASELINES_REPLY = "score a baseline's reply"
SCORE_TEXTS_AGAIN = "score the item's texts at a further baseline's tokens"
"""`live` adds these two."""

CONFIDENCE_QUESTION = (
    "Do not answer the question above. How likely is it that you would answer it correctly? "
    "Reply with only a whole number from 0 to 100, and a percent sign."
)
_PERCENTAGE = re.compile(
    r"(?<![\w.,–-])(?<![0-9] to )"  # Not inside a word or a number, nor the end of a range.
    r"([0-9]+(?:[.,][0-9]+)?)\s*(?:%|percent\b)"
)
_UNWRITTEN = "."
"""Stands for the model's own reply, as a text to score, until there is one."""
_UNWRITTEN_OPENING = "Hello."
"""Stands for a simulated user's first message, until there is one. The goal must never reach the model."""


def call_purpose(number: int) -> str:
    return f"call {number}"


def jobs_for(run: Run, key: Key, planned: PlannedSuite) -> Iterator[tuple[str, Job]]:
    """The jobs of one trial, each with its purpose."""
    suite, item = run.manifest.suites[key.suite], run.items[key.suite][key.id]
    pipeline = run.pipeline(key.suite)
    job = Job(
        key,
        _request(run, item, key.trial),
        _UNWRITTEN_OPENING if item.user_opens else item.prompt,
        category=item.category,
        later_turns=tuple(item.turns or ())[1:],
        user=_user(run, item),
        pipeline=pipeline,
        row=without_columns(item.row, planned.hidden_columns) if pipeline else Row(),
        system_texts=tuple(system_prompts(item, run.manifest.subject.system_prompt)) if pipeline else (),
        tools=suite.tools,
        world=item.row.get("initial_state") if suite.tools else None,
        max_steps=suite.max_steps or 1,
        folder=planned.folder,
        opens_reasoning=bool(suite.opens_reasoning),
    )
    if "reply" in suite.asks and not item.calls:
        yield WRITE_REPLY, replace(job, request=replace(job.request, timed=True)) if planned.timed else job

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
            # An item's calls may be repeats of one prompt, which must not sample the same reply.
            request = replace(request, seed=(request.seed + number) % 2**31, timed=planned.timed)
        yield call_purpose(number), replace(job, request=request)

    for need in planned.texts_to_score[key.id]:
        # Documents owe nothing to the suite's prompt, pipeline or tools.
        base = Job(key, Request("", Decoding()), "") if need.kind == "documents" else job
        request = replace(
            base.request,
            continuations=need.texts or (_UNWRITTEN,),
            per_token=need.per_token,
            top=need.top,
            window=need.window,
        )
        yield SCORE_TEXTS[need.kind], replace(base, request=request)

    if suite.confidence:
        # A call of its own, so the model does not see its reply.
        asking = _asking_confidence(item)
        yield STATE_CONFIDENCE, replace(job, request=_request(run, asking, key.trial), prompt=asking.prompt)


def bare_jobs(run: Run, suite: str) -> list[Job]:
    """Every prompt of a suite in stored order, for the digest by which tokenizers are compared."""
    items = (run.items[suite][id_] for id_ in sorted(run.items[suite], key=id_order))
    return [Job(Key(suite, item.id, 0), _request(run, item, 0), item.prompt) for item in items]


def user_sample(run: Run, suite: str) -> Job | None:
    """A call like those of a suite's simulated user, with which to check its model before the run."""
    item = next(iter(run.items[suite].values()))
    user = _user(run, item)
    if user is None:
        return None
    request, _ = user.request([], seed=0)
    return Job(Key(suite, item.id, 0), request, request.prompt)


def _user(run: Run, item: Item) -> SimulatedUser | None:
    record = run.manifest.suites[item.suite].user
    if record is None or item.goal is None:
        return None
    return SimulatedUser(item.goal, bool(item.user_opens), record.max_turns, record.decoding)


def read_confidence(reply: Reply) -> Confidence:
    """The one percentage that the reply states. A bare number is not one: it may answer the question."""
    percentages = set(_PERCENTAGE.findall(reply.text[:1000]))
    if len(percentages) != 1:
        return Confidence(reply.output, None)
    share = float(percentages.pop().replace(",", ".")) / 100
    return Confidence(reply.output, share if share <= 1 else None)


def _asking_confidence(item: Item) -> Item:
    if isinstance(item.prompt, str):
        return replace(item, prompt=f"{item.prompt}\n\n{CONFIDENCE_QUESTION}")
    *earlier, last = item.prompt
    return replace(item, prompt=[*earlier, last | {"content": f"{last['content']}\n\n{CONFIDENCE_QUESTION}"}])


def _request(run: Run, item: Item, trial: int) -> Request:
    suite = run.manifest.suites[item.suite]
    if not item.prompt:
        return Request(str(item.row.get("text", "")), Decoding())
    if item.user_opens:
        item = replace(item, prompt=_UNWRITTEN_OPENING)
    prompt = full_prompt(item, suite.examples, suite.chat, run.manifest.subject.system_prompt)
    decoding = Decoding(**dict(suite.decoding) | item.decoding) if item.decoding else suite.decoding
    # An item whose id has changed since the baseline keeps the seeds that it had.
    if item.id in suite.seeded_as:
        item = replace(item, id=suite.seeded_as[item.id])
    return Request(prompt, decoding, trial_seed(decoding, item, trial))
