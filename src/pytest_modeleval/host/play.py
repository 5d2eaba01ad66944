"""Plays the jobs that take more than one call: conversations, pipelines and tool loops.

The layers nest in that order: each user turn goes through the pipeline, and each of the pipeline's
calls runs the tool loop.
"""

import asyncio
import inspect
import itertools
import json
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import wait
from copy import deepcopy
from dataclasses import replace

from pytest_modeleval.errors import Misuse, ModelError, RunStopped, brief
from pytest_modeleval.host.jobs import Job
from pytest_modeleval.host.spending import Spent, having_spent, spent_on, spent_on_turn, total
from pytest_modeleval.host.stopwatch import Stopwatch
from pytest_modeleval.host.tools import Workbench, toolbox
from pytest_modeleval.models import user_code
from pytest_modeleval.models.asynchronous import DEFAULT_TIMEOUT
from pytest_modeleval.models.function import as_reply
from pytest_modeleval.models.opened_reasoning import with_opening_tag
from pytest_modeleval.models.tool_calls import Malformed, read_calls
from pytest_modeleval.reasoning import has_reasoned
from pytest_modeleval.records import Message, Prompt, Question, Reply, Request, digest

Ask = Callable[[Request], Reply]

SIGNATURES = ("extra_content", "provider_specific_fields")
"""Where Gemini, and LiteLLM in front of it, sign a tool call. They want it back unchanged."""


def check_job(job: Job) -> None:
    """Raise `Misuse` for whatever would keep the job from being played."""
    if (job.later_turns or job.tools) and isinstance(job.request.prompt, str):
        raise Misuse(f"{job.key.suite}: turns and tools need a chat template. Remove `chat = false`.")
    if job.request.continuations and not job.is_single_call:
        raise Misuse(
            f"{job.key.suite}: log-likelihood scoring generates no reply, so it cannot go with "
            "a pipeline, turns or tools. Use a scorer that reads generated text."
        )
    if job.pipeline:
        pipeline = user_code.load(job.pipeline, job.folder)
        try:
            inspect.signature(pipeline).bind(None, None)
        except (TypeError, ValueError) as error:
            raise Misuse(f"{job.pipeline}: {error}. A pipeline takes (question, model).") from None
    if job.tools:
        Workbench(job)


def first_request(job: Job) -> Request:
    return replace(job.request, tools=toolbox(job).schemas) if job.tools else job.request


def play(job: Job, ask: Ask, timeout: float | None = None) -> Reply:
    """Play a job through to its last reply. Raises `ModelError` or `RunStopped`.

    `timeout` limits the user's code between calls; waiting for the model does not count.
    """
    limit, last_reply = timeout or DEFAULT_TIMEOUT, time.monotonic()
    waiting: list[None] = []

    def timed_ask(request: Request) -> Reply:
        nonlocal last_reply
        waiting.append(None)
        try:
            return ask(request)
        finally:
            last_reply = time.monotonic()
            waiting.pop()

    playing = user_code.in_thread(lambda: _JobInPlay(job, timed_ask).play())
    while (left := limit if waiting else last_reply + limit - time.monotonic()) > 0:
        if wait([playing], left).done:
            return playing.result()
    raise ModelError(f"the pipeline or a tool ran for over {limit:g} s (--modeleval-timeout)")


def _as_sent(messages: list[Message]) -> list[Message]:
    """The messages without what is kept only for scorers and reports."""
    sent = []
    for at, message in enumerate(messages):
        left_out = ["output"]
        # Servers and templates refuse a history in which a call has no result.
        if at + 1 == len(messages) or messages[at + 1]["role"] != "tool":
            left_out.append("tool_calls")
        sent.append({name: value for name, value in message.items() if name not in left_out})
    return sent


class _JobInPlay:
    """Makes one job's calls, and gathers them into one reply."""

    def __init__(self, job: Job, ask: Ask) -> None:
        self._job = job
        self._ask = ask
        self._stopwatch = Stopwatch()
        self._request = first_request(job)
        self._bench = Workbench(job) if job.tools else None
        self._numbers = itertools.count()
        self._tool_call_numbers = itertools.count(1)
        self._calls_by_turn: list[list[Reply]] = []
        self._template_tags: list[str] | None = None
        self._step_limit_reached = False
        self._failures: list[ModelError | RunStopped] = []
        self._steps: list[Message] = []
        """The tool calls and results of the turn in play."""

    def play(self) -> Reply:
        job = self._job
        messages = job.request.prompt
        replies = [self._turn(job.prompt, messages)]
        transcript = None
        if (job.later_turns or job.tools) and not isinstance(messages, str):
            transcript = messages + self._said(replies[-1])
            for turn in job.later_turns:
                if replies[-1].tool_calls:
                    transcript[-1]["tool_calls"] = replies[-1].tool_calls
                transcript = [*transcript, {"role": "user", "content": turn}]
                replies.append(self._turn(turn, _as_sent(transcript)))
                transcript = transcript + self._said(replies[-1])
        meta = {name: value for reply in replies for name, value in reply.meta.items()}
        if self._step_limit_reached:
            meta["step_limit_reached"] = True
        whole = replace(
            replies[-1].saying(replies[-1].output),
            finish_reason="length" if any(reply.cut_off for reply in replies) else "stop",
            seconds=self._stopwatch.seconds(),
            tool_calls=replies[-1].tool_calls,
            turn_outputs=[reply.output for reply in replies] if job.later_turns else None,
            transcript=transcript,
            state=self._bench.state if self._bench else None,
            meta=meta,
        )
        return having_spent(whole, self._spent(replies))

    def _spent(self, replies: list[Reply]) -> Spent:
        turns = []
        for reply, calls in zip(replies, self._calls_by_turn, strict=True):
            spent = spent_on_turn(reply, calls)
            if not calls and any(self._calls_by_turn):
                # A pipeline that calls the model in other turns gave a canned reply in this one.
                # One that never calls it has a client of its own, whose spending is unknown.
                spent = Spent(spent.prompt_tokens or 0, spent.output_tokens or 0, spent.cost or 0)
            turns.append(spent)
        return total(turns)

    def _said(self, reply: Reply) -> list[Message]:
        steps, self._steps = self._steps, []
        return [*steps, {"role": "assistant", "content": reply.text}]

    def _turn(self, prompt: Prompt, messages: Prompt) -> Reply:
        job = self._job
        calls: list[Reply] = []
        self._calls_by_turn.append(calls)
        if not job.pipeline:
            return self._answer(messages, next(self._numbers))
        pipeline = user_code.load(job.pipeline, job.folder)
        question = Question(job.key.id, deepcopy(prompt), job.category, deepcopy(messages))
        try:
            model = self._async_model if user_code.is_async(pipeline) else self._model
            value = user_code.resolve(pipeline(question, model))
        except BaseException as error:
            self._failures.append(ModelError(f"{job.pipeline} raised {user_code.explain(error)}"))
        # Even if the pipeline caught it: its fallback would be scored as the model's answer.
        if self._failures:
            raise next((each for each in self._failures if isinstance(each, RunStopped)), self._failures[0])
        reply = as_reply(value, job.pipeline).tagged(self._request.decoding)
        reply = replace(reply, template_tags=self._template_tags)
        if job.opens_reasoning and not calls:
            # It may have a client of its own. Stop strings are not applied to what it returns.
            reply = with_opening_tag(reply, has_stop_strings=False)
        if isinstance(value, str) and any(call.cut_off for call in calls):
            return replace(reply, finish_reason="length")
        return reply

    def _model(self, prompt: Prompt) -> Reply:
        return self._answer(self._as_prompt(prompt), next(self._numbers))

    def _async_model(self, prompt: Prompt) -> Awaitable[Reply]:
        # Numbered here, not in the thread, so that seeds follow the order of the pipeline's code.
        messages, number = self._as_prompt(prompt), next(self._numbers)

        async def answer() -> Reply:
            return await asyncio.wrap_future(user_code.in_thread(lambda: self._answer(messages, number)))

        return answer()

    def _as_prompt(self, given: object) -> Prompt:
        if isinstance(given, str):
            return self._job.asking(given)
        messages = list(given) if isinstance(given, list | tuple) else []
        if messages and all(isinstance(each, dict) and {"role", "content"} <= set(each) for each in messages):
            return list(json.loads(json.dumps(messages)))
        raise TypeError(f"model() takes text or a list of {{role, content}}, not {brief(given)}")

    def _answer(self, prompt: Prompt, number: int) -> Reply:
        try:
            if self._bench is None or isinstance(prompt, str):
                return self._call(prompt, number, 0)
            return self._use_tools(self._bench, prompt, number)
        except (ModelError, RunStopped) as error:
            self._failures.append(error)
            raise

    def _call(self, prompt: Prompt, number: int, step: int) -> Reply:
        seed = self._request.seed
        # The first call keeps the job's seed: a layer that changes nothing then changes no reply.
        if number or step:
            seed = int(digest([seed, number, step])[:8], 16) >> 1
        began = self._stopwatch.call_begins()
        reply = self._job.read(self._ask(replace(self._request, prompt=prompt, seed=seed)))
        self._stopwatch.call_ends(began, reply.seconds)
        if reply.error is not None:
            raise ModelError(reply.error)
        self._calls_by_turn[-1].append(reply)
        self._template_tags = reply.template_tags
        # A pipeline writes to `meta`, and the same reply may serve other items.
        return replace(reply, meta=deepcopy(reply.meta))

    def _use_tools(self, bench: Workbench, messages: list[Message], number: int) -> Reply:
        steps: list[Message] = []
        spent: list[Spent] = []
        cut_off = False
        for step in range(self._job.max_steps):
            reply = self._call(messages + _as_sent(steps), number, step)
            cut_off |= reply.cut_off
            spent.append(spent_on(reply))
            exchange = self._run_calls(bench, reply)
            if not exchange:
                break
            if has_reasoned(reply.output, *reply.tags):
                exchange[0]["output"] = reply.output
            steps += exchange
        else:
            self._step_limit_reached = True
            reply = Reply(meta={"step_limit_reached": True})
        self._steps += steps
        # A pipeline that adds to the figures of this reply must start from those of every step.
        return having_spent(replace(reply, finish_reason="length" if cut_off else "stop"), total(spent))

    def _run_calls(self, bench: Workbench, reply: Reply) -> list[Message]:
        try:
            text, calls = read_calls(reply, self._request.tools)
        except Malformed as mistake:
            # As plain text: servers and templates refuse a history with a call that they cannot parse.
            written = [json.dumps(call.get("function", call)) for call in reply.tool_calls or []]
            return [
                {"role": "assistant", "content": "\n".join(filter(None, [reply.text, *written]))},
                {"role": "user", "content": f"Error: {mistake}"},
            ]
        made, results = [], []
        for call, sent in zip(
            calls, itertools.chain(reply.tool_calls or [], itertools.repeat({})), strict=False
        ):
            # A server's random ids would defeat the cache. Mistral's templates want nine letters or digits.
            call_id = f"call{next(self._tool_call_numbers):05}"
            function = {"name": call.name, "arguments": call.arguments}
            signed = {name: sent[name] for name in SIGNATURES if sent.get(name)}
            made.append({"id": call_id, "type": "function", "function": function, **signed})
            result = bench.run(call)
            results.append({"role": "tool", "tool_call_id": call_id, "name": call.name, "content": result})
        return [{"role": "assistant", "content": text, "tool_calls": made}, *results] if calls else []
