"""Keeps a document out of its own few-shot examples, where its prompt would hold its answer.

lm-eval does so only if the task names its test split as `fewshot_split`. A task that names none draws from
the documents themselves, and a training split may hold copies of them. Such an example is replaced after the
draw, so every other example, and every other prompt, stays as in lm-eval.
"""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any
from unittest.mock import patch

from pytest_modeleval.errors import Misuse, brief


@contextmanager
def no_document_as_its_own_example(task: Any) -> Iterator[None]:
    """Applies to the requests that lm-eval's `task` builds meanwhile."""
    if not task.config.num_fewshot or not hasattr(task, "sampler"):
        yield
        return
    sampler = _Sampler(task)
    fewshot_context = task.fewshot_context

    def context_of(doc: Any, *args: Any, **keywords: Any) -> Any:
        sampler.document = doc
        return fewshot_context(doc, *args, **keywords)

    with patch.object(task, "sampler", sampler), patch.object(task, "fewshot_context", context_of):
        yield


class _Sampler:
    """Stands in front of a task's own sampler."""

    def __init__(self, task: Any) -> None:
        self.document: Any = None
        """The one whose prompt is being built. lm-eval does not always tell its sampler."""
        self._task = task
        self._sampler = task.sampler
        self._shown: dict[int, tuple[Any, Any]] = {}
        """By an example's `id`, the example, which thus keeps that id, and what is shown of it."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._sampler, name)

    def sample(self, *args: Any, **keywords: Any) -> list[Any]:
        drawn = list(self._sampler.sample(*args, **keywords))
        # A task may shuffle options as it renders them, and later prompts must not feel our own renderings.
        state = random.getstate()
        try:
            return self._without_the_document(drawn)
        finally:
            random.setstate(state)

    def _without_the_document(self, drawn: list[Any]) -> list[Any]:
        task, document = self._task, self.document
        choices = task.doc_to_choice(document) if task.config.doc_to_choice else None
        asked = task.doc_to_text(document), choices, task.doc_to_target(document)

        def is_the_document(example: Any) -> bool:
            return bool(example == document or self._shown_of(example) == asked)

        places = [place for place, example in enumerate(drawn) if is_the_document(example)]
        if not places:
            return drawn
        spares = (example for example in self._sampler.df if example not in drawn)
        replacements = list(islice((spare for spare in spares if not is_the_document(spare)), len(places)))
        if len(replacements) < len(places):
            raise Misuse(
                f"the task {task.task_name} has too few examples other than the document "
                f"{brief(asked[0])} itself, whose prompt would hold its answer. Lower num_fewshot."
            )
        for place, replacement in zip(places, replacements, strict=True):
            drawn[place] = replacement
        return drawn

    def _shown_of(self, example: Any) -> Any:
        """Its question, choices and answer. Two rows that agree in these are the same document."""
        if id(example) not in self._shown:
            task, templates = self._task, self._task.fewshot_cfg
            choices = (
                task.doc_to_choice(example, templates.doc_to_choice) if templates.doc_to_choice else None
            )
            question = task.doc_to_text(example, templates.doc_to_text)
            answer = task.doc_to_target(example, templates.doc_to_target)
            self._shown[id(example)] = example, (question, choices, answer)
        return self._shown[id(example)][1]
