"""One of a task's documents: the item that it becomes, and lm-eval's scores for the model's responses."""

import hashlib
import json
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

from pytest_modeleval.errors import Misuse, brief
from pytest_modeleval.records import Item, Reply, Row, column_name
from pytest_modeleval.suites.choices import LETTERS
from pytest_modeleval.suites.lm_eval import decoding_of, item_ids
from pytest_modeleval.suites.rows import as_text

GENERATE, ROLLING = "generate_until", "loglikelihood_rolling"
WHOLE_CONTEXT = 2**30
"""A window that the model's own context cuts short."""
NEUTRAL = {"num_beams": 1, "repetition_penalty": 1, "num_return_sequences": 1}

Responses = tuple[tuple[Any, ...], ...]
"""For each request of a document, the response to each repeat."""


@dataclass(frozen=True, eq=False)
class Document:
    task: Any
    """lm-eval's `Task`."""
    requests: list[Any]
    """lm-eval's `Instance` for each thing that the model is asked. They hold the document itself."""

    def responses(self, reply: Reply) -> Responses:
        """What lm-eval's model would have returned."""
        calls = reply.calls or [reply.output]
        given: Iterator[Any] = (
            part for call in calls for part in ([call] if isinstance(call, str) else call)
        )
        found = []
        for request in self.requests:
            if request.request_type == GENERATE:
                found.append(tuple(replace(reply, output=next(given)).text for _ in range(request.repeats)))
            else:
                logprob, greedy = next(given)
                response = logprob if request.request_type == ROLLING else (logprob, greedy)
                found.append((response,) * request.repeats)
        return tuple(found)

    def made_up_responses(self, text: str) -> Responses:
        """Responses of the right shape, with which to learn what the task's scores look like."""
        kinds = {GENERATE: text, ROLLING: -1.0}
        return tuple((kinds.get(each.request_type, (-1.0, False)),) * each.repeats for each in self.requests)

    def scores(self, responses: Responses) -> dict[str, tuple[list[Any], dict[str, Any]]]:
        """By filter, the responses after it, and each metric's value."""
        # A task's code may change what it is given.
        self.task._instances = requests = deepcopy(self.requests)
        for request, own in zip(requests, responses, strict=True):
            request.resps = list(own)
        self.task.apply_filters()
        filtered = {
            name: [each.filtered_resps[name] for each in requests] for name in requests[0].filtered_resps
        }
        return {
            name: (kept, self.task.process_results(requests[0].doc, deepcopy(kept)))
            for name, kept in filtered.items()
        }


def documents_of(task: Any, category: str | None) -> Iterator[tuple[Item, Document]]:
    """Those of a task whose requests are built. The items belong to no suite yet."""
    from lm_eval.utils import handle_non_serializable

    documents = [
        Document(task, sorted(requests, key=lambda request: request.idx))
        for _, requests in groupby(task.instances, lambda request: request.doc_id)
    ]
    # As lm-eval makes its `doc_hash`.
    texts = [
        json.dumps(each.requests[0].doc, indent=2, default=handle_non_serializable, ensure_ascii=False)
        for each in documents
    ]
    hashes = (hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest() for text in texts)
    for id_, text, document in zip(item_ids(hashes, category), texts, documents, strict=True):
        row = Row({column_name(name): value for name, value in json.loads(text).items()})
        yield _item(document, id_, category, row), document


def _item(document: Document, id_: str, category: str | None, row: Row) -> Item:
    task, first = document.task, document.requests[0]
    target, choices = task.doc_to_target(first.doc), None
    if first.request_type == ROLLING:
        prompt, target, row["text"] = "", None, first.args[0]
    else:
        prompt, question = first.args[0], task.doc_to_text(first.doc)
        if task.OUTPUT_TYPE == "multiple_choice" and task.config.doc_to_choice:
            choices = [str(choice) for choice in task.doc_to_choice(first.doc)]
            # Where the choices are contexts, the text is the right one's number.
            target = _letters(question if isinstance(question, int) else target, choices)
            question = choices[question] if isinstance(question, int) else question
        if question != prompt and isinstance(question, str):
            row["own_prompt"] = question
    answer = [*map(_text, target)] if isinstance(target, list) else None if target is None else _text(target)
    calls = list(_calls(document.requests, prompt))
    return Item(
        "",
        id_,
        prompt,
        answer,
        category,
        choices=choices,
        row=row,
        decoding=_decoding(document),
        calls=None if calls == [{}] else calls,
    )


def _text(value: Any) -> str:
    return as_text(json.loads(json.dumps(value, default=str)))


def _letters(target: Any, choices: list[str]) -> Any:
    """The right choice or choices by letter. A target that names none stays as it is."""
    if isinstance(target, list):
        return [_letters(each, choices) for each in target]
    number = choices.index(target) if target in choices else target
    return (
        LETTERS[number] if isinstance(number, int) and 0 <= number < len(choices) <= len(LETTERS) else target
    )


def _calls(requests: list[Any], prompt: Any) -> Iterator[dict[str, Any]]:
    """`Item.calls`, in the order of the requests. Neighbours with one context are one call."""

    def asked(request: Any) -> tuple[str, Any]:
        return request.request_type, "" if request.request_type == ROLLING else request.args[0]

    for (kind, context), alike in groupby(requests, asked):
        call = {} if context == prompt else {"prompt": context}
        if kind == GENERATE:
            yield from [call] * sum(request.repeats for request in alike)
        elif kind == ROLLING:
            yield call | {"continuations": [request.args[0] for request in alike], "window": WHOLE_CONTEXT}
        else:
            yield call | {"continuations": [request.args[1] for request in alike]}


def _decoding(document: Document) -> dict[str, Any] | None:
    """The generation settings that differ from our defaults. None if nothing is generated."""
    asked = [request.args[1] for request in document.requests if request.request_type == GENERATE]
    if not asked:
        return None
    decoding, rest = decoding_of(asked[0])
    name = document.task.task_name
    if any(settings != asked[0] for settings in asked):
        raise Misuse(f"the task {name} generates in several ways for one document, which is not supported.")
    if unknown := {key: value for key, value in rest.items() if value not in (None, NEUTRAL.get(key))}:
        raise Misuse(
            f"the task {name} generates with {brief(unknown)}, which is not supported. "
            "Name a YAML file of your own that includes the task's, with other generation_kwargs."
        )
    return decoding.model_dump(mode="json", exclude_defaults=True)
