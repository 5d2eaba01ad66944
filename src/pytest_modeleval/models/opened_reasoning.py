"""Finds replies that were cut off inside reasoning, where the chat template opened that reasoning.

Some chat templates put the opening tag in the prompt. The model then writes `reasoning</think>answer`,
and a reply that runs out of tokens first holds no tag at all. It looks like an answer, and must not be
scored as one.

We render a checkpoint's template ourselves, so its replies always have the opening tag. Any other
model's template is out of sight, and shows only in finished replies: they hold a lone closing tag.
`template_opens` reads that sign. It is asked once for each suite, and its answer is stored as
`SuiteRecord.opens_reasoning`:

- for a model that replies now, before the run, from the probes of `evaluation/probing.py`;
- for replies that were made earlier, by `settled`, from all of them.

Where the answer is yes, each cut-off reply is given its opening tag. From then on it reads like any
other reasoning that never closed, and no scorer or gate needs to know of templates.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from pytest_modeleval.reasoning import CLOSE, OPEN, first_tag
from pytest_modeleval.records import Reply
from pytest_modeleval.runs.schema import Run, with_suites

LEAST_SHARE = 0.1
"""Of finished replies, how many must hold a lone closing tag. Fewer are taken for strays."""


def has_lone_close(reply: Reply) -> bool:
    """Whether the reply closes reasoning that it did not open."""
    return first_tag(reply.output, *reply.tags) == CLOSE


def is_finished(reply: Reply) -> bool:
    """Whether the model got past any reasoning, so that the reply shows what the template does."""
    ran_out = reply.cut_off or reply.finish_without_stop == "length"
    return has_lone_close(reply) or (bool(reply.output) and not ran_out)


def may_be_reasoning(reply: Reply, has_stop_strings: bool) -> bool:
    """Whether the reply would be unfinished reasoning, if the template opens reasoning."""
    # A stop string can end a reply inside such reasoning, which hides that it was never finished.
    ended_early = reply.cut_off or (has_stop_strings and reply.finish_without_stop != "stop")
    return ended_early and bool(reply.output) and first_tag(reply.output, *reply.tags) is None


def with_opening_tag(reply: Reply, has_stop_strings: bool) -> Reply:
    """Puts the opening tag before a reply that was cut off inside reasoning which its template opened.

    A reply that needs no tag is returned as the same object.
    """
    if not may_be_reasoning(reply, has_stop_strings):
        return reply
    turn_outputs, token_ends = reply.turn_outputs, reply.token_ends
    if turn_outputs:
        turn_outputs = [text if first_tag(text, *reply.tags) else OPEN + text for text in turn_outputs]
    if token_ends:
        token_ends = [end + len(OPEN) for end in token_ends]
    return replace(reply, output=OPEN + reply.output, turn_outputs=turn_outputs, token_ends=token_ends)


def template_opens(
    run: Run, suite: str, replies: Mapping[str, Sequence[Reply]], baseline: Run | None
) -> bool | None:
    """Whether the template opens reasoning for a suite of `run`, whose model gave `replies`, by suite.

    The suite's own finished replies decide. If there are none, the first of these that can tell does:
    the replies to suites that are prompted alike, `thinking = true`, and the baseline. None if none can.
    """
    if run.manifest.subject.model.tokenizer is not None:
        # Its template was in sight, and its replies have their tags.
        return False
    suites = run.manifest.suites
    thinking = suites[suite].decoding.thinking
    prompting = {name: (record.chat, record.decoding.thinking) for name, record in suites.items()}
    prompted_alike = [name for name in suites if prompting[name] == prompting[suite]]
    for names in ([suite], prompted_alike):
        finished = [reply for name in names for reply in replies.get(name, ()) if is_finished(reply)]
        if not finished:
            continue
        # Under `thinking = true` any tag is a sign: a server's parser may split only finished reasoning off.
        signs = (OPEN, CLOSE) if thinking else (CLOSE,)
        showing = [reply for reply in finished if first_tag(reply.output, *reply.tags) in signs]
        return len(showing) / len(finished) >= LEAST_SHARE
    if thinking:
        return True
    if baseline and suite in baseline.manifest.suites:
        return baseline.manifest.suites[suite].opens_reasoning
    return None


def settled(run: Run, baseline: Run | None = None) -> Run:
    """A run of replies that were made earlier, with `opens_reasoning` decided wherever it is not yet.

    Its scores are left as they are. A reply that needs no tag stays the same object.
    """
    undecided = [name for name, suite in run.manifest.suites.items() if suite.opens_reasoning is None]
    if not undecided:
        return run
    by_suite: dict[str, list[Reply]] = {}
    for key, reply in run.results.replies.items():
        by_suite.setdefault(key.suite, []).append(reply)
    opens = {name: template_opens(run, name, by_suite, baseline) for name in undecided}

    replies = dict(run.results.replies)
    for key, reply in replies.items():
        if opens.get(key.suite):
            # Stop strings cut the model's replies, and never what a pipeline returns.
            stop = run.manifest.suites[key.suite].decoding.stop
            replies[key] = with_opening_tag(reply, bool(stop) and not run.pipeline(key.suite))
    run = with_suites(run, {name: {"opens_reasoning": opens[name]} for name in undecided})
    return replace(run, results=replace(run.results, replies=replies))
