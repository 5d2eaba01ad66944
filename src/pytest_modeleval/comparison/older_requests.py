"""Finds where a baseline was asked in an older way, which is known to give worse replies.

Such a baseline scored too low, so a model that is truly worse could pass against it. These differences are
refused like any other in the prompts. Where nothing shows that the older way mattered, it is only reported.
"""

from collections.abc import Iterator
from urllib.parse import urldefrag

from pytest_modeleval.comparison.schema import Difference
from pytest_modeleval.models.backend import backend_of
from pytest_modeleval.records import Item, Reply
from pytest_modeleval.runs.schema import Run

_FIRST_FORMAT_WITH_REASONING_IN_LOOPS = 3


def older_requests(baseline: Run, candidate: Run) -> Iterator[Difference]:
    if not _was_asked_the_old_way(baseline) or _was_asked_the_old_way(candidate):
        return
    before, after = baseline.manifest.subject.model, candidate.manifest.subject.model
    if not backend_of(after).settings_known:
        return

    if before.backend == after.backend == "endpoint" and after.base:
        # `base` is set where a server selects an adapter only by both names.
        url, name = urldefrag(before.name)
        named_the_base = name == after.base or name.startswith(f"{after.base}:")
        if url == urldefrag(after.name).url and not named_the_base:
            what = f"the model that SGLang answers {name!r} with"
            yield Difference(setting="backend", what=what, baseline="its base", candidate="the adapter")

    with_reasoning = {
        key.suite for key, reply in baseline.results.replies.items() if _reasoned_in_loop(reply)
    }
    for suite in sorted(baseline.items.keys() & candidate.items.keys()):
        if before.backend == "endpoint" and any(map(_is_prefilled, baseline.items[suite].values())):
            what = f"{suite}: the start of the reply that its prompts give"
            yield Difference(
                setting="prompt", what=what, baseline="not known to be continued", candidate="continued"
            )
        if suite in with_reasoning and after.backend != "function":
            what = f"{suite}: the model's reasoning in tool loops"
            yield Difference(setting="prompt", what=what, baseline="dropped", candidate="given back")


def _was_asked_the_old_way(run: Run) -> bool:
    model = run.manifest.subject.model
    if model.backend == "endpoint":
        return model.engine is None
    return model.backend == "transformers" and run.manifest.format < _FIRST_FORMAT_WITH_REASONING_IN_LOOPS


def _is_prefilled(item: Item) -> bool:
    return not isinstance(item.prompt, str) and item.prompt[-1]["role"] == "assistant"


def _reasoned_in_loop(reply: Reply) -> bool:
    """A step's message has `output` only if the model reasoned in it."""
    return any("output" in message for message in reply.transcript or ())
