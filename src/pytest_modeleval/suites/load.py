"""Loads a suite: reads its keys and rows, makes and selects its items, and adds its few-shot examples."""

import json
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_modeleval.errors import Misuse, brief, nearest
from pytest_modeleval.extensions import SUITE_KINDS
from pytest_modeleval.files import shown
from pytest_modeleval.records import Item, column_name
from pytest_modeleval.suites.data import load_rows
from pytest_modeleval.suites.fewshot import load_examples
from pytest_modeleval.suites.items import FaultyRows, make_items, row_ids
from pytest_modeleval.suites.rows import Located
from pytest_modeleval.suites.schema import Example, SuiteSpec
from pytest_modeleval.suites.selection import select
from pytest_modeleval.suites.suite_file import parse_keys, read_keys

SUFFIX = ".eval.toml"


@dataclass(frozen=True)
class Suite:
    """A loaded suite."""

    name: str
    path: Path
    """The suite file, or the test module whose marker holds the keys."""
    text: str | None
    """The text of the suite file. None for a marker."""
    spec: SuiteSpec
    sha256: str
    """The hash of the data that was read. `spec.sha256` is the one that the suite expects."""
    items: list[Item]
    """The items that are left after `exclude` and `sample`."""
    places: dict[str, str]
    """Each item's file and line, by id."""
    examples: tuple[Example, ...]
    task: dict[str, Any] | None = None
    """For a suite that another harness supplies: its version and settings, for comparing runs."""
    commit: str | None = None
    """The revision of its data on the hub."""

    @property
    def folder(self) -> Path:
        return self.path.parent

    def require_prompts(self) -> None:
        """Refuse items that have only a `text`, for a run that would generate."""
        for item in self.items:
            if not item.prompt and not item.calls:
                raise Misuse(
                    f"{self.places[item.id]}: the row has a text and no prompt, and this suite asks for "
                    'replies. Name the column in the suite, as in prompt = "{{ text }}", '
                    "or only score the text."
                )


def load_suite(path: Path, frozen: bool = True) -> Suite:
    """Load a suite file. If `frozen`, data that differs from its `sha256` is refused."""
    if not path.name.endswith(SUFFIX):
        raise Misuse(f"{shown(path)}: not a suite file. Their names end in {SUFFIX}.")
    name = path.name.removesuffix(SUFFIX)
    text, keys = read_keys(path)

    kind = _other_kind(keys)
    if kind:
        suite: Suite = SUITE_KINDS[kind](name, path, text, keys)
    else:
        suite = _build(name, path, text, parse_keys(keys, shown(path), text))

    if frozen:
        _check_data_is_unchanged(suite)
    _check_slices(suite)
    return suite


def suite_from_keys(keys: Mapping[str, Any], module: Path) -> Suite:
    """The suite that a marker in `module` spells out. It is named after its data file, or by `name`."""
    if kind := _other_kind(keys):
        raise Misuse(f"{shown(module)}: a marker cannot hold {kind}. Put it in a suite file, and name that.")
    suite_keys = dict(keys)
    name = suite_keys.pop("name", None)
    spec = parse_keys(suite_keys, shown(module))

    suite = _build(str(name or Path(spec.data).stem), module, None, spec)
    _check_data_is_unchanged(suite)
    _check_slices(suite)
    return suite


def read_spec(path: Path) -> tuple[str, SuiteSpec]:
    """A suite file's text and checked keys, without loading its data."""
    text, keys = read_keys(path)
    return text, parse_keys(keys, shown(path), text)


def _other_kind(keys: Mapping[str, Any]) -> str | None:
    """The key, such as `lm_eval`, that hands this suite to another loader."""
    for key in keys:
        if key in SUITE_KINDS:
            return key
    return None


def _build(name: str, path: Path, text: str | None, spec: SuiteSpec) -> Suite:
    data = load_rows(spec, path, spec.columns)
    if not data.rows:
        raise Misuse(f"{shown(path)}: data = {spec.data!r} has no items. Add rows to it.")

    # Rows get their ids before any is left out, so that the others keep their numbers. An excluded row is
    # read no further, and so need not be valid.
    all_rows = list(zip(row_ids(spec, data.rows), data.rows, strict=True))
    excluded = set(spec.exclude)
    included = [(id_, located) for id_, located in all_rows if id_ not in excluded]

    try:
        items, count_from = make_items(name, spec, included)
    except FaultyRows as faulty:
        raise Misuse(f"{faulty} {_advice_to_exclude(spec, faulty.ids)}") from None
    places = _checked_places(items, [located for _, located in included])

    # An item's own row has the columns that templates add, which `sample.by` may name.
    rows_by_id = {id_: located.row for id_, located in all_rows}
    rows_by_id.update({item.id: item.row for item in items})
    selected = set(select(spec, path, rows_by_id))
    items = [item for item in items if item.id in selected]

    examples = load_examples(spec, path, items, count_from, data.commit)
    return Suite(name, path, text, spec, data.sha256, items, places, examples, commit=data.commit)


def _advice_to_exclude(spec: SuiteSpec, faulty_ids: list[str]) -> str:
    rows = "that row" if len(faulty_ids) == 1 else f"all {len(faulty_ids)} rows with a fault"
    ids = json.dumps([*spec.exclude, *faulty_ids], ensure_ascii=False)
    return f"Or leave out {rows}: exclude = {ids}"


def _checked_places(items: Sequence[Item], rows: Sequence[Located]) -> dict[str, str]:
    """Each item's place, by id. Refuses an id that repeats, and a category that is written in two ways."""
    places: dict[str, str] = {}
    spellings: dict[str, str] = {}
    for item, located in zip(items, rows, strict=True):
        if item.id in places:
            raise Misuse(
                f"{located.place}: the id {brief(item.id)} is already used at {places[item.id]}. "
                "Give each row its own."
            )
        places[item.id] = located.place

        if item.category is not None:
            # An accent may be part of its letter or a character of its own.
            folded = unicodedata.normalize("NFD", item.category).casefold()
            first_spelling = spellings.setdefault(folded, item.category)
            if item.category != first_spelling:
                # Two encodings look the same unless they are escaped.
                show = repr if item.category.casefold() == first_spelling.casefold() else ascii
                raise Misuse(
                    f"{located.place}: the category {show(item.category)} is {show(first_spelling)} above. "
                    "Write it one way."
                )
    return places


def _check_data_is_unchanged(suite: Suite) -> None:
    expected = suite.spec.sha256
    if expected is not None and expected.lower() != suite.sha256:
        where = shown(suite.path)
        raise Misuse(
            f"{where}: {suite.spec.data or 'its data'} has changed: sha256 = {expected!r}, but it is "
            f"{suite.sha256!r}. Restore the data, or accept it with: modeleval freeze {where}"
        )


def _check_slices(suite: Suite) -> None:
    if not suite.spec.slices:
        return
    columns: set[str] = set()
    for item in suite.items:
        columns.update(item.row)
    for name in suite.spec.slices:
        if column_name(name) not in columns:
            raise Misuse(
                f"{shown(suite.path)}: slices names {name!r}, which is no column. {nearest(name, columns)}"
            )
