"""Translates lm-eval's metrics, documents and generation settings into our terms.

Running a task and importing its logs both use these functions, so that their items pair with each other.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from pytest_modeleval.records import Decoding, Item

ID_LENGTH = 16
"""How many characters of a document's hash make its id."""
BUDGET_KEYS = ("max_gen_toks", "max_new_tokens", "max_tokens", "max_completion_tokens")
"""The names that a task may give its token limit. The first that is set counts."""

_DEFAULT_BUDGET = 256
_SAMPLING_KEYS = ("top_p", "top_k", "min_p")


def metric_name(metric: str, filter_name: str) -> str:
    """lm-eval's "exact_match,strict-match", or only "acc" where its filter is "none"."""
    return metric if filter_name == "none" else f"{metric},{filter_name}"


def item_ids(hashes: Iterable[str], category: str | None) -> list[str]:
    """An id for each `doc_hash` of one task: `CATEGORY/HASH`, with `-2` and so on for a repeated document.

    A document's position would not do, as it changes with the data.
    """
    times_seen: Counter[str] = Counter()
    ids = []
    for doc_hash in hashes:
        times_seen[doc_hash] += 1
        id_ = doc_hash[:ID_LENGTH]
        if times_seen[doc_hash] > 1:
            id_ = f"{id_}-{times_seen[doc_hash]}"
        if category:
            id_ = f"{category}/{id_}"
        ids.append(id_)
    return ids


def clustered(items: list[Item]) -> list[Item]:
    """The items, with a cluster named after its document for each that has a repeat or a look-alike.

    The repeats of one document so share a cluster. Different documents can read alike too, as when only their
    pictures differ. Each of those gets a cluster of its own, or they would count as copies of one item.
    """
    documents = [item.id.rpartition("/")[2][:ID_LENGTH] for item in items]
    contents = [repr((item.prompt, item.choices, item.answer, item.calls)) for item in items]
    document_counts = Counter(documents)
    content_counts = Counter(contents)

    clustered_items = []
    for item, document, content in zip(items, documents, contents, strict=True):
        if document_counts[document] > 1 or content_counts[content] > 1:
            item = replace(item, cluster=document)
        clustered_items.append(item)
    return clustered_items


def decoding_of(generation_kwargs: Mapping[str, Any], seed: int = 0) -> tuple[Decoding, dict[str, Any]]:
    """A task's generation settings as a `Decoding`, and those that it has no field for."""
    rest = dict(generation_kwargs)

    budgets = [rest.pop(key, None) for key in BUDGET_KEYS]
    budget = next((budget for budget in budgets if budget), _DEFAULT_BUDGET)
    until = rest.pop("until", None) or []
    if isinstance(until, str):
        until = [until]
    settings: dict[str, Any] = {"max_new_tokens": int(budget), "stop": tuple(stop for stop in until if stop)}

    # These are taken out even if decoding is greedy, where they have no effect.
    temperature = rest.pop("temperature", None)
    sampling = {key: rest.pop(key, None) for key in _SAMPLING_KEYS}
    do_sample = rest.pop("do_sample", bool(temperature))
    if do_sample:
        for key, value in sampling.items():
            if value is not None:
                settings[key] = max(value, 0)  # vLLM turns top_k off with -1, and we do so with 0.
        settings["temperature"] = 1.0 if temperature is None else temperature
        settings["seed"] = seed
    return Decoding(**settings), rest
