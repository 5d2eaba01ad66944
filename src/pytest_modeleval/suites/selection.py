"""Decides which of a suite's items are run, by its keys `exclude` and `sample`.

A sample is the items whose ids have the lowest hashes. Unlike a shuffle, that does not depend on the order
of the rows, and a new row displaces at most one item. So most items still pair with the baseline's. Where
ids are only row numbers, `sample.by` names a column to hash in their place.
"""

from collections.abc import Mapping
from pathlib import Path

from pytest_modeleval.errors import Misuse, brief, nearest
from pytest_modeleval.files import shown
from pytest_modeleval.records import Row, column_name, digest
from pytest_modeleval.suites.rows import as_text
from pytest_modeleval.suites.schema import Sample, SuiteSpec


def select(spec: SuiteSpec, path: Path, rows: Mapping[str, Row]) -> list[str]:
    """The ids that the suite at `path` keeps, in their order. `rows` has every row by id, excluded or not."""
    where = shown(path)
    excluded = set(spec.exclude)
    if unknown := excluded.difference(rows):
        raise Misuse(f"{where}: exclude names {brief(min(unknown))}, which is no item's id. Remove it.")
    ids = [id_ for id_ in rows if id_ not in excluded]
    if not ids:
        raise Misuse(f"{where}: exclude leaves no item. Remove some ids from it.")

    sample = spec.sample
    if sample is None:
        return ids
    if sample.count > len(ids):
        raise Misuse(f"{where}: sample.count = {sample.count}, of {len(ids)} items. Lower it.")
    by_hash = sorted(ids, key=lambda id_: _sample_hash(sample, id_, rows[id_], where))
    sampled = set(by_hash[: sample.count])
    return [id_ for id_ in ids if id_ in sampled]


def _sample_hash(sample: Sample, id_: str, row: Row, where: str) -> str:
    """The seeded hash of an item's id, or of the column that `sample.by` names."""
    if sample.by is None:
        return digest([sample.seed, id_])
    value = row.get(column_name(sample.by))
    if value is None:
        raise Misuse(
            f"{where}: item {brief(id_)} has no {sample.by!r}, which sample.by names. "
            f"{nearest(sample.by, row)}"
        )
    return digest([sample.seed, as_text(value)])
