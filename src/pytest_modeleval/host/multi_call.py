"""Runs the jobs that take more than one call of the model: conversations, pipelines and tool loops.

One job may have all three, and they nest in that order:

    for each message of the user                    `_JobRun.run`
        the pipeline answers it                     `_JobRun._answer_turn`
            for each time that it asks the model    `_JobRun._answer_prompt`
                until the model calls no tool       `_JobRun._run_tool_loop`
                    call the model                  `_JobRun._call_model`

A job with no pipeline asks the model once in each turn, and one with no tools needs one call to get an
answer. At the end, all of it is gathered into one `Reply`: the last answer, with the transcript, and the
time, tokens and cost of all the calls.

The user's messages are the item's, or a `SimulatedUser` writes them. What that spends is left out. A model
that is an agent runs a loop of its own, and reports its steps, which join the transcript.
"""

import asyncio
import inspect
import itertools
import json
import re
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import wait
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

from pytest_modeleval.errors import Misuse, ModelError, RunStopped, brief
from pytest_modeleval.host.jobs import Ask, Job
from pytest_modeleval.host.spending import Spent, having_spent, spent_on, spent_on_turn, total
from pytest_modeleval.host.stopwatch import Stopwatch
from pytest_modeleval.host.tools import ToolRunner, load_toolbox
from pytest_modeleval.models import user_code
from pytest_modeleval.models.agent_messages import opening_messages
from pytest_modeleval.models.asynchronous import DEFAULT_TIMEOUT
from pytest_modeleval.models.function import CONVERSATION, as_reply
from pytest_modeleval.models.opened_reasoning import with_opening_tag
from pytest_modeleval.models.tool_calls import Malformed, looks_like_a_call, read_calls
from pytest_modeleval.reasoning import has_reasoned
from pytest_modeleval.records import (
    IN_PROMPT,
    UNPARSED_CALLS,
    UNREAD_CALLS,
    Message,
    Prompt,
    Question,
    Reply,
    Request,
    digest,
)

SIGNATURE_FIELDS = ("extra_content", "provider_specific_fields")
"""Where Gemini, and LiteLLM in front of it, sign a tool call. They want it back unchanged."""
REASONING_FIELDS = "reasoning_fields"
"""Holds `Reply.reasoning_fields` in an assistant's message, while the job runs."""


def check_job(job: Job) -> None:
    """Raise `Misuse` for whatever would keep the job from running."""
    if (job.later_turns or job.tools) and isinstance(job.request.prompt, str):
        raise Misuse(f"{job.key.suite}: turns and tools need a chat template. Remove `chat = false`.")
    if job.request.continuations and not job.is_single_call:
        raise Misuse(
            f"{job.key.suite}: log-likelihood scoring generates no reply, so it cannot go with "
            "a pipeline, turns, a user or tools. Use a scorer that reads generated text."
        )
    if job.pipeline:
        pipeline = user_code.load(job.pipeline, job.folder)
        try:
            inspect.signature(pipeline).bind(None, None, **_pipelines_keywords(job))
        except (TypeError, ValueError) as error:
            raise Misuse(
                f"{job.pipeline}: {error}. A pipeline takes (question, model), and may take {CONVERSATION}."
            ) from None
    if job.tools:
        # This loads the tools and makes the item's world, either of which may fail.
        ToolRunner(job)


def pipeline_remembers(job: Job) -> bool:
    """Whether its pipeline asks for the conversation's id, as one does whose own client keeps state."""
    if not job.pipeline:
        return False
    parameters = list(inspect.signature(user_code.load(job.pipeline, job.folder)).parameters)
    # The first two get the question and the model, whatever their names.
    return CONVERSATION in parameters[2:]


def _pipelines_keywords(job: Job) -> dict[str, str | None]:
    return {CONVERSATION: job.request.conversation} if pipeline_remembers(job) else {}


def first_request(job: Job) -> Request:
    """The job's request, with the schemas of its tools."""
    if not job.tools:
        return job.request
    return replace(job.request, tools=load_toolbox(job).schemas)


def run_job(
    job: Job,
    ask: Ask,
    timeout: float | None = None,
    ask_user: Ask | None = None,
    end_rounds: Callable[[str], None] = lambda why: None,
) -> Reply:
    """Run a job through to its last reply. Raises `ModelError` or `RunStopped`.

    `timeout` limits the user's code between calls; waiting for a model does not count.
    `ask_user` calls the model that plays the job's user, if it has one.
    `end_rounds` is called, with the reason, before a call that must not be held back. See `rounds`.
    """
    if not job.runs_users_code:
        return _JobRun(job, ask, ask_user, end_rounds).run()

    limit = _TimeLimit(timeout or DEFAULT_TIMEOUT)
    ask_model = partial(limit.suspended_for, ask)
    ask_user = partial(limit.suspended_for, ask_user) if ask_user else None
    # A thread cannot be stopped, but one that hangs can be left behind.
    running = user_code.in_thread(lambda: _JobRun(job, ask_model, ask_user, end_rounds).run())
    while (seconds_left := limit.seconds_left()) > 0:
        if wait([running], seconds_left).done:
            return running.result()
    raise ModelError(f"the pipeline or a tool ran for over {limit.seconds:g} s (--modeleval-timeout)")


class _TimeLimit:
    """A limit on the user's code. It is suspended during a call of the model, and starts anew after each."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._started = time.monotonic()
        self._calls_in_flight = 0
        self._lock = threading.Lock()

    def suspended_for(self, ask: Ask, request: Request) -> Reply:
        with self._lock:
            self._calls_in_flight += 1
        try:
            return ask(request)
        finally:
            with self._lock:
                self._started = time.monotonic()
                self._calls_in_flight -= 1

    def seconds_left(self) -> float:
        with self._lock:
            if self._calls_in_flight:
                return self.seconds
            return self._started + self.seconds - time.monotonic()


class _JobRun:
    """Makes one job's calls, and gathers them into one reply."""

    def __init__(self, job: Job, ask: Ask, ask_user: Ask | None, end_rounds: Callable[[str], None]) -> None:
        self._job = job
        self._ask = ask
        self._ask_user = ask_user
        self._end_rounds = end_rounds
        self._thread = threading.current_thread()
        self._stopwatch = Stopwatch()
        self._request = first_request(job)
        self._tools = ToolRunner(job) if job.tools else None
        self._prompt_numbers = itertools.count()
        self._tool_call_numbers = itertools.count(1)
        self._calls_by_turn: list[list[Reply]] = []
        """The model's reply to each call."""
        self._tool_messages: list[Message] = []
        """The steps of the current turn: tool calls and results, and whatever else an agent reports."""
        self._template_tags: list[str] | None = None
        """Those of the model's latest reply. What a pipeline returns is read with them."""
        self._step_limit_reached = False
        self._unread_calls = 0
        self._failures: list[ModelError | RunStopped] = []
        self._awaits_model = False
        """The pipeline has asked the model, and has got no reply since. One reply may make others moot."""

    # The conversation

    def run(self) -> Reply:
        job = self._job
        first_message, opening = job.prompt, job.request.prompt
        if job.user and job.user.opens:
            first_message = str(self._simulated_message([]))
            opening = [*opening_messages(opening)[:-1], {"role": "user", "content": first_message}]
        replies = [self._answer_turn(first_message, opening)]
        if not (job.later_turns or job.user or job.tools or self._tool_messages):
            return self._gather(replies, transcript=None)

        transcript = opening_messages(opening) + self._end_turn(replies[-1])
        heard = [*opening_messages(first_message), {"role": "assistant", "content": replies[-1].text}]
        while (user_message := self._next_user_message(heard, len(replies))) is not None:
            # Calls that were not run are kept in the transcript. The last turn's stay on the reply itself.
            if replies[-1].tool_calls:
                transcript[-1]["tool_calls"] = replies[-1].tool_calls
            transcript.append({"role": "user", "content": user_message})
            replies.append(self._answer_turn(user_message, _for_the_model(transcript)))
            transcript += self._end_turn(replies[-1])
            heard.append({"role": "user", "content": user_message})
            heard.append({"role": "assistant", "content": replies[-1].text})
        return self._gather(replies, transcript)

    def _next_user_message(self, heard: list[Message], turns_taken: int) -> str | None:
        """None at the conversation's end. `heard` has only the user's messages and the answers."""
        job = self._job
        if job.user:
            return self._simulated_message(heard) if turns_taken < job.user.max_turns else None
        return job.later_turns[turns_taken - 1] if turns_taken <= len(job.later_turns) else None

    def _simulated_message(self, heard: list[Message]) -> str | None:
        assert self._job.user
        assert self._ask_user
        began = self._stopwatch.call_begins()
        message = self._job.user.next_message(heard, self._request.seed, self._ask_user)
        # The user's time is not the model's.
        self._stopwatch.call_ends(began, seconds=0.0)
        return message

    def _end_turn(self, reply: Reply) -> list[Message]:
        """The messages that this turn adds to the transcript."""
        tool_messages, self._tool_messages = self._tool_messages, []
        answer = {"role": "assistant", "content": reply.text, REASONING_FIELDS: reply.reasoning_fields}
        return [*tool_messages, answer]

    def _gather(self, replies: list[Reply], transcript: list[Message] | None) -> Reply:
        """One reply for the whole job, from the reply of each turn."""
        meta: dict[str, Any] = {}
        for reply in replies:
            meta |= reply.meta
        if self._step_limit_reached:
            meta["step_limit_reached"] = True
        user = self._job.user
        if user and len(replies) == user.max_turns:
            meta["turn_limit_reached"] = True
        if self._unread_calls:
            meta[UNREAD_CALLS] = self._unread_calls
        if unparsed := sum(call.meta.get(UNPARSED_CALLS, 0) for turn in self._calls_by_turn for call in turn):
            meta[UNPARSED_CALLS] = unparsed
        for message in transcript or ():
            message.pop(REASONING_FIELDS, None)
        last = replies[-1]
        whole = replace(
            last.saying(last.output),
            finish_reason="length" if any(reply.cut_off for reply in replies) else "stop",
            seconds=self._stopwatch.seconds(),
            tool_calls=last.tool_calls,
            turn_outputs=[reply.output for reply in replies] if self._job.later_turns or user else None,
            transcript=transcript,
            state=self._tools.state if self._tools else None,
            meta=meta,
        )
        return having_spent(whole, self._total_spent(replies))

    def _total_spent(self, replies: list[Reply]) -> Spent:
        by_turn = []
        for reply, calls in zip(replies, self._calls_by_turn, strict=True):
            spent = spent_on_turn(reply, calls)
            if not calls and any(self._calls_by_turn):
                # A pipeline that calls the model in other turns gave a canned reply in this one.
                # One that never calls it has a client of its own, whose spending is unknown.
                spent = Spent(spent.prompt_tokens or 0, spent.output_tokens or 0, spent.cost or 0)
            by_turn.append(spent)
        return total(by_turn)

    # The pipeline

    def _answer_turn(self, user_message: Prompt, messages: Prompt) -> Reply:
        """The reply to one message of the user. `messages` is the whole prompt, which ends with it."""
        job = self._job
        calls: list[Reply] = []
        self._calls_by_turn.append(calls)
        if not job.pipeline:
            return self._answer_prompt(messages, next(self._prompt_numbers))

        question = Question(
            job.key.id, deepcopy(user_message), job.category, deepcopy(messages), deepcopy(job.row)
        )
        returned = self._call_pipeline(job.pipeline, question)
        reply = as_reply(returned, job.pipeline, messages).tagged(self._request.decoding)
        # The steps of its calls are kept whatever it returns. It may pass those on, and add its own.
        self._tool_messages += _less(reply.messages or [], self._tool_messages)
        reply = replace(reply, template_tags=self._template_tags)
        if job.opens_reasoning and not calls:
            # It may have a client of its own. Stop strings are not applied to what it returns.
            reply = with_opening_tag(reply, has_stop_strings=False)
        # Plain text cannot say that it was cut off, so the calls behind it decide.
        if isinstance(returned, str) and any(call.cut_off for call in calls):
            reply = replace(reply, finish_reason="length")
        return reply

    def _call_pipeline(self, name: str, question: Question) -> object:
        pipeline = user_code.load(name, self._job.folder)
        try:
            model = self._async_model if user_code.is_async(pipeline) else self._model
            returned = user_code.resolve(pipeline(question, model, **_pipelines_keywords(self._job)))
        except BaseException as error:
            self._failures.append(ModelError(f"{name} raised {user_code.explain(error)}"))
        # A failed call counts even if the pipeline caught it: its fallback would be scored as the model's.
        for failure in self._failures:
            if isinstance(failure, RunStopped):
                raise failure
        if self._failures:
            raise self._failures[0]
        if self._awaits_model:
            raise ModelError(
                f"{name} returned without waiting for the model. Set no deadline on its calls, which also "
                "wait for other items and for the model to load"
            )
        return returned

    def _model(self, prompt: Prompt) -> Reply:
        """The `model` that a pipeline is given."""
        checked = self._checked_prompt(prompt)
        self._awaits_model = True
        reply = self._answer_prompt(checked, next(self._prompt_numbers))
        self._awaits_model = False
        return reply

    def _async_model(self, prompt: Prompt) -> Awaitable[Reply]:
        """The `model` that an async pipeline is given."""
        checked = self._checked_prompt(prompt)
        # Numbered here, not in the thread, so that seeds follow the order of the pipeline's code.
        number = next(self._prompt_numbers)

        async def answer() -> Reply:
            self._awaits_model = True
            future = user_code.in_thread(lambda: self._answer_prompt(checked, number))
            reply = await asyncio.wrap_future(future)
            self._awaits_model = False
            return reply

        return answer()

    def _checked_prompt(self, given: object) -> Prompt:
        """What a pipeline gave to `model`, as a prompt that the pipeline can no longer change."""
        if isinstance(given, str):
            return self._job.asking(given)
        if isinstance(given, list | tuple) and given and all(map(_is_message, given)):
            return list(json.loads(json.dumps(list(given))))
        raise TypeError(f"model() takes text or a list of {{role, content}}, not {brief(given)}")

    # The tool loop

    def _answer_prompt(self, prompt: Prompt, prompt_number: int) -> Reply:
        try:
            if self._tools is None or isinstance(prompt, str):
                reply = self._call_model(prompt, prompt_number, step=0)
                self._tool_messages += deepcopy(reply.messages or [])
                return reply
            return self._run_tool_loop(self._tools, prompt, prompt_number)
        except (ModelError, RunStopped) as error:
            self._failures.append(error)
            raise

    def _run_tool_loop(self, tools: ToolRunner, prompt: list[Message], prompt_number: int) -> Reply:
        """Call the model, and run its tool calls, until it answers. At the step limit the reply is empty."""
        tool_messages: list[Message] = []
        spent: list[Spent] = []
        cut_off = False
        for step in range(self._job.max_steps):
            reply = self._call_model(prompt + _for_the_model(tool_messages), prompt_number, step)
            cut_off |= reply.cut_off
            spent.append(spent_on(reply))
            tool_messages += deepcopy(reply.messages or [])
            new_messages = self._run_tool_calls(tools, reply)
            if not new_messages:
                break
            # The message holds the text without its reasoning, which scorers and reports may want too.
            if has_reasoned(reply.output, *reply.tags):
                new_messages[0]["output"] = reply.output
            tool_messages += new_messages
        else:
            self._step_limit_reached = True
            reply = Reply(meta={"step_limit_reached": True})
        self._tool_messages += tool_messages
        # A pipeline that adds to the figures of this reply must start from those of every step.
        return having_spent(replace(reply, finish_reason="length" if cut_off else "stop"), total(spent))

    def _run_tool_calls(self, tools: ToolRunner, reply: Reply) -> list[Message]:
        """The assistant's message with its calls, and then each call's result. Empty if it made no call."""
        try:
            text, calls = read_calls(reply, self._request.tools)
        except Malformed as mistake:
            self._unread_calls += 1
            return _tell_of_mistake(reply, mistake)
        if not calls:
            self._unread_calls += looks_like_a_call(text, self._request.tools)
            return []

        tool_calls = []
        results: list[Message] = []
        for position, call in enumerate(calls):
            # A server's random ids would defeat the cache. Mistral's templates want nine letters or digits.
            call_id = f"call{next(self._tool_call_numbers):05}"
            function = {"name": call.name, "arguments": call.arguments}
            tool_call: dict[str, Any] = {"id": call_id, "type": "function", "function": function}
            if reply.tool_calls:
                as_received = reply.tool_calls[position]
                if _has_meaning(as_received.get("id"), call.name, reply):
                    call_id = tool_call["id"] = as_received["id"]
                tool_call |= {name: as_received[name] for name in SIGNATURE_FIELDS if as_received.get(name)}
            tool_calls.append(tool_call)
            result = tools.run(call)
            results.append({"role": "tool", "tool_call_id": call_id, "name": call.name, "content": result})
        message = {"role": "assistant", "content": text, "tool_calls": tool_calls}
        return [message | {REASONING_FIELDS: reply.reasoning_fields}, *results]

    # One call

    def _call_model(self, prompt: Prompt, prompt_number: int, step: int) -> Reply:
        if threading.current_thread() is not self._thread:
            # The pipeline goes on meanwhile, so nothing shows when it has made all the calls that it can.
            self._end_rounds(f"{self._job.pipeline} is async, or calls the model from another thread")
        request = replace(self._request, prompt=prompt, seed=self._seed_for(prompt_number, step))
        began = self._stopwatch.call_begins()
        reply = self._job.restore_opening_tag(self._ask(request))
        self._stopwatch.call_ends(began, reply.seconds)
        if reply.error is not None:
            raise ModelError(reply.error)
        self._calls_by_turn[-1].append(reply)
        self._template_tags = reply.template_tags
        # A pipeline writes to `meta`, and the same reply may serve other items.
        return replace(reply, meta=deepcopy(reply.meta), messages=deepcopy(reply.messages))

    def _seed_for(self, prompt_number: int, step: int) -> int:
        # The first call keeps the job's seed, so a pipeline that changes nothing changes no reply.
        if prompt_number == 0 and step == 0:
            return self._request.seed
        # Eight hexadecimal digits are 32 bits, and a seed has 31.
        return int(digest([self._request.seed, prompt_number, step])[:8], 16) >> 1


def _less(steps: list[Message], passed_on: list[Message]) -> list[Message]:
    """The steps, less one copy of each of `passed_on`. A second copy is a call that was made again."""
    remaining = list(steps)
    for step in passed_on:
        if step in remaining:
            remaining.remove(step)
    return remaining


def _is_message(value: object) -> bool:
    return isinstance(value, dict) and "role" in value and "content" in value


def _has_meaning(call_id: object, tool_name: str, reply: Reply) -> bool:
    """Whether the server's id for a call must go back to it.

    OpenRouter ties signed reasoning to the id, and Kimi knows the tool by it: `functions.reserve:0`.
    """
    if not isinstance(call_id, str):
        return False
    is_signed = json.dumps(call_id) in json.dumps(reply.reasoning_fields)
    return is_signed or bool(re.search(rf"{re.escape(tool_name)}:\d+\Z", call_id))


def _for_the_model(messages: list[Message]) -> list[Message]:
    """Copies of the messages with their reasoning, and without what is kept only for scorers and reports."""
    copies = []
    for position, message in enumerate(messages):
        copy = dict(message)
        copy.pop("output", None)
        copy.pop(IN_PROMPT, None)
        copy |= copy.pop(REASONING_FIELDS, None) or {}
        # Servers and templates refuse a history in which a call has no result.
        has_result = position + 1 < len(messages) and messages[position + 1]["role"] == "tool"
        if not has_result:
            copy.pop("tool_calls", None)
        copies.append(copy)
    return copies


def _tell_of_mistake(reply: Reply, mistake: Malformed) -> list[Message]:
    """The messages for a tool call that cannot be read.

    The call goes back as plain text, since servers and templates refuse a history with one that is malformed.
    """
    calls_as_text = [json.dumps(call.get("function", call)) for call in reply.tool_calls or []]
    content = "\n".join(filter(None, [reply.text, *calls_as_text]))
    # Reasoning that came as part of the content would take the place of that text.
    reasoning_fields = dict(reply.reasoning_fields or {})
    reasoning_fields.pop("content", None)
    return [
        {"role": "assistant", "content": content, REASONING_FIELDS: reasoning_fields},
        {"role": "user", "content": f"Error: {mistake}"},
    ]
