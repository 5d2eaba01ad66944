"""Loads a suite's few-shot examples: the first rows of other data, rendered as the items are."""

from collections.abc import Sequence
from pathlib import Path

from pytest_modeleval.errors import Misuse, brief
from pytest_modeleval.files import shown
from pytest_modeleval.records import Item
from pytest_modeleval.suites.choices import LETTERS
from pytest_modeleval.suites.data import is_remote, load_rows
from pytest_modeleval.suites.fields import Fields
from pytest_modeleval.suites.items import make_items
from pytest_modeleval.suites.rows import Located, as_text
from pytest_modeleval.suites.schema import Example, FewShot, SuiteSpec
from pytest_modeleval.suites.templates import render

_UNUSED_TEMPLATES = {"category": "", "cluster": "", "system": None, "tests": None, "text": None}
"""These are blanked, so that examples need only the columns that their prompt and answer are made of."""


def load_examples(
    spec: SuiteSpec, path: Path, items: Sequence[Item], count_from: int, commit: str | None
) -> tuple[Example, ...]:
    """The examples of the suite at `path`. Refuses one that is also among its `items`.

    `count_from` is the number that the items' keys count options from, and `commit` their data's revision.
    """
    if not spec.fewshot:
        return ()
    if spec.user:
        raise Misuse(f"{shown(path)}: fewshot cannot go with [user]. Put the examples in the system prompt.")
    source = _with_defaults(spec.fewshot, spec, commit)
    rows = load_rows(source, path, spec.columns, key_prefix="fewshot.").rows[: source.count]
    if len(rows) < source.count:
        raise Misuse(f"{shown(path)}: fewshot.count = {source.count}, of {len(rows)} rows. Lower it.")

    example_spec = spec.model_copy(update=_UNUSED_TEMPLATES)
    if count_from == 1:
        # A few examples may not show, as the items do, that keys count from 1.
        example_spec = example_spec.model_copy(update={"count_from": 1})
    shots, _ = make_items("", example_spec, [("example", located) for located in rows])

    examples = []
    for located, shot in zip(rows, shots, strict=True):
        _check_is_no_item(shot, located, items)
        if source.answer:
            answer = render(source.answer, located.row, located.place)
        else:
            answer = _default_answer(shot, Fields(spec, located))
        if answer is None:
            raise Misuse(f"{located.place}: the example has no answer. Give it one, or set fewshot.answer.")
        examples.append(Example(prompt=shot.prompt, answer=as_text(answer)))
    return tuple(examples)


def _with_defaults(source: FewShot, spec: SuiteSpec, commit: str | None) -> FewShot:
    """Examples from the items' own data set share its config and commit. On the hub, the split is `train`."""
    if source.data == spec.data:
        shared = {"config": source.config or spec.config, "revision": source.revision or commit}
        source = source.model_copy(update=shared)
    if is_remote(source):
        source = source.model_copy(update={"split": source.split or "train"})
    return source


def _check_is_no_item(shot: Item, located: Located, items: Sequence[Item]) -> None:
    for item in items:
        if item.prompt == shot.prompt:
            raise Misuse(
                f"{located.place}: this example is the suite's item {brief(item.id)}, so its prompt would "
                "hold its answer. Take examples from rows that are not in the suite."
            )


def _default_answer(shot: Item, fields: Fields) -> str | None:
    """What an example replies: its key, or the option's text where the prompt lists no options."""
    answer = shot.answer
    if isinstance(answer, list):
        answer = fields.example_reply(answer)

    if answer and len(answer) == 1 and shot.choices:
        question = shot.prompt if isinstance(shot.prompt, str) else shot.prompt[-1]["content"]
        if not all(choice in question for choice in shot.choices):
            return shot.choices[LETTERS.index(answer)]
    return answer
