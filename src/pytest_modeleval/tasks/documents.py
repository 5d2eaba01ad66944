"""Translates between lm-eval's documents and our items, in both directions.

`documents_of` makes an item of each document, whose `calls` spell out lm-eval's requests. Once the model has
answered, `Document.responses` puts the reply in the shape that lm-eval expects, and `Document.scores` has the
task score that. There are three types of request:

    request type            its `args`                call                            response
    generate_until          (context, settings)       {}                              text
    loglikelihood           (context, continuation)   {"continuations"}               (logprob, is greedy)
    loglikelihood_rolling   (text,)                   {"continuations", "window"}     logprob
"""

import hashlib
import json
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, NamedTuple

from pytest_modeleval.errors import Misuse, brief
from pytest_modeleval.records import Item, Reply, Row, column_name
from pytest_modeleval.suites.choices import LETTERS
from pytest_modeleval.suites.lm_eval import decoding_of, item_ids
from pytest_modeleval.suites.rows import as_text

GENERATE = "generate_until"
ROLLING = "loglikelihood_rolling"

WHOLE_CONTEXT = 2**30
"""A window so long that the model's own context is the limit."""
NEUTRAL_SETTINGS = {"num_beams": 1, "repetition_penalty": 1, "num_return_sequences": 1}
"""Generation settings that we lack, each with the value at which it does nothing."""

Responses = tuple[tuple[Any, ...], ...]
"""For each request of a document, the response to each repeat of it."""


class FilterResult(NamedTuple):
    """A document's scores under one of its task's filters."""

    responses: list[Any]
    """For each request, what the filter made of its responses."""
    values: dict[str, Any]
    """By metric."""


@dataclass(frozen=True, eq=False)
class Document:
    task: Any
    """lm-eval's `Task`."""
    requests: list[Any]
    """lm-eval's `Instance` for each thing that the model is asked."""

    @property
    def task_name(self) -> str:
        name: str = self.task.task_name
        return name

    @property
    def content(self) -> Any:
        """The row of the data set."""
        return self.requests[0].doc

    @property
    def position(self) -> int:
        """Among its task's documents, from 0."""
        return int(self.requests[0].doc_id)

    def responses(self, reply: Reply) -> Responses:
        """Our reply, as lm-eval's own model would have returned it."""
        results = _call_results(reply)
        responses = []
        for request in self.requests:
            repeats: list[Any]
            if request.request_type == GENERATE:
                # `text` is the output without its reasoning.
                repeats = [replace(reply, output=next(results)).text for _ in range(request.repeats)]
            else:
                logprob, is_greedy = next(results)
                response = logprob if request.request_type == ROLLING else (logprob, is_greedy)
                repeats = [response] * request.repeats
            responses.append(tuple(repeats))
        return tuple(responses)

    def made_up_responses(self, text: str) -> Responses:
        """Responses of the right shape, with which to learn what the task's scores look like."""
        responses = []
        for request in self.requests:
            response: Any = (-1.0, False)
            if request.request_type == GENERATE:
                response = text
            elif request.request_type == ROLLING:
                response = -1.0
            responses.append((response,) * request.repeats)
        return tuple(responses)

    def filtered(self, responses: Responses) -> dict[str, list[Any]]:
        """By the name of the filter, what it makes of each request's responses."""
        # The task's code gets copies, since it may change what it is given.
        requests = deepcopy(self.requests)
        for request, repeats in zip(requests, responses, strict=True):
            request.resps = list(repeats)
        # lm-eval filters all the requests of a task at once, so for now the task has only these.
        self.task._instances = requests
        self.task.apply_filters()
        names = requests[0].filtered_resps
        return {name: [request.filtered_resps[name] for request in requests] for name in names}

    def scores(self, responses: Responses) -> dict[str, FilterResult]:
        """The task's scores for these responses, by the name of the filter."""
        results = {}
        for name, filtered in self.filtered(responses).items():
            # This is the copy of the document that the filters had, as they may add to it.
            values = self.task.process_results(self.task._instances[0].doc, deepcopy(filtered))
            results[name] = FilterResult(filtered, values)
        return results


def _call_results(reply: Reply) -> Iterator[Any]:
    """In order, each generated text, and each continuation's log-probability and greediness."""
    for call in reply.calls or [reply.output]:
        if isinstance(call, str):
            yield call
        else:
            yield from call


def documents_of(task: Any, category: str | None) -> Iterator[tuple[Item, Document]]:
    """Each document of a task whose requests are built, with its item. The items belong to no suite yet."""
    from lm_eval.utils import handle_non_serializable

    documents, texts, hashes = [], [], []
    for _, requests in groupby(task.instances, lambda request: request.doc_id):
        document = Document(task, sorted(requests, key=lambda request: request.idx))
        # This is lm-eval's own `doc_hash`, so an item has the same id here as in an imported log.
        text = json.dumps(document.content, indent=2, default=handle_non_serializable, ensure_ascii=False)
        hashes.append(hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest())
        documents.append(document)
        texts.append(text)

    for item_id, text, document in zip(item_ids(hashes, category), texts, documents, strict=True):
        row = Row({column_name(name): value for name, value in json.loads(text).items()})
        yield _item(document, item_id, category, row), document


def _item(document: Document, item_id: str, category: str | None, row: Row) -> Item:
    task, first_request = document.task, document.requests[0]
    target = task.doc_to_target(document.content)
    choices = None
    if first_request.request_type == ROLLING:
        # There is no question and no answer, only a text to score.
        prompt, target = "", None
        row["text"] = first_request.args[0]
    else:
        prompt = first_request.args[0]
        question = task.doc_to_text(document.content)
        if task.OUTPUT_TYPE == "multiple_choice" and task.config.doc_to_choice:
            choices = [str(choice) for choice in task.doc_to_choice(document.content)]
            if isinstance(question, int):
                # As in Winogrande, the choices are contexts, and `doc_to_text` gives the right one's number.
                target, question = question, choices[question]
            target = _as_letters(target, choices)
        if isinstance(question, str) and question != prompt:
            # The prompt also holds the task's description and its few-shot examples.
            row["own_prompt"] = question

    calls = list(_calls(document.requests, prompt))
    is_one_plain_reply = calls == [{}]
    return Item(
        suite="",
        id=item_id,
        prompt=prompt,
        answer=_answer(target),
        category=category,
        choices=choices,
        row=row,
        decoding=_decoding(document),
        calls=None if is_one_plain_reply else calls,
    )


def _as_letters(target: Any, choices: list[str]) -> Any:
    """The letter of the choice that a target gives by its text or number. Any other target stays as it is."""
    if isinstance(target, list):
        return [_as_letters(part, choices) for part in target]
    number = choices.index(target) if target in choices else target
    if isinstance(number, int) and 0 <= number < len(choices) <= len(LETTERS):
        return LETTERS[number]
    return target


def _answer(target: Any) -> str | list[str] | None:
    if target is None:
        return None
    if isinstance(target, list):
        return [_target_text(part) for part in target]
    return _target_text(target)


def _target_text(target: Any) -> str:
    # By way of JSON, since a task's code may return any type.
    return as_text(json.loads(json.dumps(target, default=str)))


def _calls(requests: list[Any], prompt: Any) -> Iterator[dict[str, Any]]:
    """`Item.calls`, in the order of the requests.

    Neighbouring log-probability requests with one context make one call. Each generated text is its own call.
    """
    for (request_type, context), neighbours in groupby(requests, _type_and_context):
        call = {} if context == prompt else {"prompt": context}
        if request_type == GENERATE:
            yield from [call] * sum(request.repeats for request in neighbours)
        elif request_type == ROLLING:
            texts = [request.args[0] for request in neighbours]
            yield call | {"continuations": texts, "window": WHOLE_CONTEXT}
        else:
            yield call | {"continuations": [request.args[1] for request in neighbours]}


def _type_and_context(request: Any) -> tuple[str, Any]:
    context = "" if request.request_type == ROLLING else request.args[0]
    return request.request_type, context


def _decoding(document: Document) -> dict[str, Any] | None:
    """The generation settings that differ from our defaults. None if nothing is generated."""
    all_settings = [request.args[1] for request in document.requests if request.request_type == GENERATE]
    if not all_settings:
        return None
    decoding, other_settings = decoding_of(all_settings[0])
    if any(settings != all_settings[0] for settings in all_settings):
        raise Misuse(
            f"the task {document.task_name} generates in several ways for one document, "
            "which is not supported."
        )
    unsupported = {
        key: value for key, value in other_settings.items() if value not in (None, NEUTRAL_SETTINGS.get(key))
    }
    if unsupported:
        raise Misuse(
            f"the task {document.task_name} generates with {brief(unsupported)}, which is not supported. "
            "Name a YAML file of your own that includes the task's, with other generation_kwargs."
        )
    return decoding.model_dump(mode="json", exclude_defaults=True)
