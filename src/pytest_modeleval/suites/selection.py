"""Which of a suite's items are run: `exclude` and `sample`."""

from collections.abc import Mapping
from pathlib import Path

from pytest_modeleval.errors import Misuse, brief, nearest
from pytest_modeleval.files import shown
from pytest_modeleval.records import Row, column_name, digest
from pytest_modeleval.suites.rows import as_text
from pytest_modeleval.suites.schema import SuiteSpec


def select(spec: SuiteSpec, path: Path, rows: Mapping[str, Row]) -> list[str]:
    """The ids of the `rows` that the suite at `path` keeps, in their order."""
    where, excluded = shown(path), set(spec.exclude)
    if unknown := sorted(excluded.difference(rows)):
        raise Misuse(f"{where}: exclude names {brief(unknown[0])}, which is no item's id. Remove it.")
    kept = [id_ for id_ in rows if id_ not in excluded]
    if not kept:
        raise Misuse(f"{where}: exclude leaves no item. Remove some ids from it.")
    if not (sample := spec.sample):
        return kept
    if sample.count > len(kept):
        raise Misuse(f"{where}: sample.count = {sample.count}, of {len(kept)} items. Lower it.")

    def rank(id_: str) -> str:
        if sample.by is None:
            return digest([sample.seed, id_])
        row = rows[id_]
        if (value := row.get(column_name(sample.by))) is None:
            cause = f"item {brief(id_)} has no {sample.by!r}, which sample.by names"
            raise Misuse(f"{where}: {cause}. {nearest(sample.by, row)}")
        return digest([sample.seed, as_text(value)])

    chosen = set(sorted(kept, key=rank)[: sample.count])
    return [id_ for id_ in kept if id_ in chosen]
