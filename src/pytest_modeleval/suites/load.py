"""Loads a suite: its keys, its data and its examples."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_modeleval.errors import Misuse, brief, nearest
from pytest_modeleval.extensions import SUITE_KINDS
from pytest_modeleval.files import shown
from pytest_modeleval.records import Item, column_name
from pytest_modeleval.suites.data import load_rows
from pytest_modeleval.suites.items import OddRows, example_answer, make_items, row_ids
from pytest_modeleval.suites.rows import Located, as_text
from pytest_modeleval.suites.schema import Example, SuiteSpec
from pytest_modeleval.suites.selection import select
from pytest_modeleval.suites.suite_file import parse_keys, read_keys
from pytest_modeleval.suites.templates import render

SUFFIX = ".eval.toml"


@dataclass(frozen=True)
class Suite:
    name: str
    path: Path
    """The suite file, or the test module whose marker holds the keys."""
    text: str | None
    spec: SuiteSpec
    sha256: str
    items: list[Item]
    places: dict[str, str]
    """Each item's file and line, by id."""
    examples: tuple[Example, ...]
    task: dict[str, Any] | None = None
    """As `SuiteRecord.task`."""
    commit: str | None = None
    """The revision of its data on the hub."""

    @property
    def folder(self) -> Path:
        return self.path.parent

    def require_prompts(self) -> None:
        """Refuse items that have only a `text`, for a run that would generate."""
        if bare := next((item for item in self.items if not (item.prompt or item.calls)), None):
            raise Misuse(
                f"{self.places[bare.id]}: the row has a text and no prompt, and this suite asks for replies. "
                'Name the column in the suite, as in prompt = "{{ text }}", or only score the text.'
            )


def read_spec(path: Path) -> tuple[str, SuiteSpec]:
    text, keys = read_keys(path)
    return text, parse_keys(keys, shown(path), text)


def load_suite(path: Path, frozen: bool = True) -> Suite:
    """Load a suite file. If `frozen`, data that differs from its `sha256` is refused."""
    if not path.name.endswith(SUFFIX):
        raise Misuse(f"{shown(path)}: not a suite file. Their names end in {SUFFIX}.")
    name, (text, keys) = path.name.removesuffix(SUFFIX), read_keys(path)
    if kind := next((key for key in keys if key in SUITE_KINDS), None):
        suite = SUITE_KINDS[kind](name, path, text, keys)
    else:
        suite = _build(name, path, text, parse_keys(keys, shown(path), text))
    return _checked(suite, frozen)


def suite_from_keys(keys: Mapping[str, Any], module: Path) -> Suite:
    """The suite that a marker in `module` spells out. It is named after its data file, or by `name`."""
    if kind := next((key for key in keys if key in SUITE_KINDS), None):
        raise Misuse(f"{shown(module)}: a marker cannot hold {kind}. Put it in a suite file, and name that.")
    spec = parse_keys({key: value for key, value in keys.items() if key != "name"}, shown(module))
    return _checked(_build(str(keys.get("name") or Path(spec.data).stem), module, None, spec), frozen=True)


def _checked(suite: Suite, frozen: bool) -> Suite:
    spec, where = suite.spec, shown(suite.path)
    if frozen and spec.sha256 is not None and spec.sha256.lower() != suite.sha256:
        raise Misuse(
            f"{where}: {spec.data or 'its data'} has changed: sha256 = {spec.sha256!r}, but it is "
            f"{suite.sha256!r}. Restore the data, or accept it with: modeleval freeze {where}"
        )
    columns = {name for item in suite.items for name in item.row} if spec.slices else set()
    for name in spec.slices:
        if column_name(name) not in columns:
            raise Misuse(f"{where}: slices names {name!r}, which is no column. {nearest(name, columns)}")
    return suite


def _build(name: str, path: Path, text: str | None, spec: SuiteSpec) -> Suite:
    rows, sha256, commit = load_rows(spec, path, spec.columns)
    if not rows:
        raise Misuse(f"{shown(path)}: data = {spec.data!r} has no items. Add rows to it.")
    by_id, excluded = list(zip(row_ids(spec, rows), rows, strict=True)), set(spec.exclude)
    kept = [(id_, found) for id_, found in by_id if id_ not in excluded]
    try:
        items, count_from = make_items(name, spec, kept)
    except OddRows as odd:
        count = "that row" if len(odd.ids) == 1 else f"all {len(odd.ids)} rows with a fault"
        listed = json.dumps([*spec.exclude, *odd.ids], ensure_ascii=False)
        raise Misuse(f"{odd} Or leave out {count}: exclude = {listed}") from None
    places = _places(items, [found for _, found in kept])
    rows_by_id = {id_: found.row for id_, found in by_id} | {item.id: item.row for item in items}
    chosen = set(select(spec, path, rows_by_id))
    items = [item for item in items if item.id in chosen]
    # A few examples may not show, as the items do, that keys count from 1.
    alike = spec.model_copy(update={"count_from": 1}) if count_from else spec
    examples = _examples(path, alike, items, commit)
    return Suite(name, path, text, spec, sha256, items, places, examples, commit=commit)


def _places(items: Sequence[Item], rows: Sequence[Located]) -> dict[str, str]:
    """Where each item is. Refuses an id that repeats, and a category that would split in two."""
    places: dict[str, str] = {}
    categories: dict[str, str] = {}
    for item, found in zip(items, rows, strict=True):
        if item.id in places:
            raise Misuse(
                f"{found.place}: the id {brief(item.id)} is already used at {places[item.id]}. "
                "Give each row its own."
            )
        places[item.id] = found.place
        if item.category is None:
            continue
        if (first := categories.setdefault(item.category.casefold(), item.category)) != item.category:
            raise Misuse(
                f"{found.place}: the category {item.category!r} is {first!r} above. Write it one way."
            )
    return places


def _examples(path: Path, spec: SuiteSpec, items: Sequence[Item], commit: str | None) -> tuple[Example, ...]:
    if not (source := spec.fewshot):
        return ()
    if source.data == spec.data:
        shared = {"config": source.config or spec.config, "revision": source.revision or commit}
        source = source.model_copy(update=shared)
    if "://" in source.data:
        source = source.model_copy(update={"split": source.split or "train"})
    rows = load_rows(source, path, spec.columns, "fewshot.").rows[: source.count]
    if len(rows) < source.count:
        raise Misuse(f"{shown(path)}: fewshot.count = {source.count}, of {len(rows)} rows. Lower it.")
    # Examples need only the columns that their prompt and answer are made of.
    bare = spec.model_copy(
        update={"category": "", "cluster": "", "system": None, "tests": None, "text": None}
    )
    examples = []
    shots, _ = make_items("", bare, [("example", found) for found in rows])
    for found, shot in zip(rows, shots, strict=True):
        if same := next((item for item in items if item.prompt == shot.prompt), None):
            raise Misuse(
                f"{found.place}: this example is the suite's item {brief(same.id)}, so its prompt would hold "
                "its answer. Take examples from rows that are not in the suite."
            )
        answer = (
            render(source.answer, found.row, found.place)
            if source.answer
            else example_answer(spec, found, shot)
        )
        if answer is None:
            raise Misuse(f"{found.place}: the example has no answer. Give it one, or set fewshot.answer.")
        examples.append(Example(prompt=shot.prompt, answer=as_text(answer)))
    return tuple(examples)
