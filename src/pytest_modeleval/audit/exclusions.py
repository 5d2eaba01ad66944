"""Chooses which doubtful items to propose for the suite's `exclude`.

People paste the list, so it must never hide a regression. An item is proposed only if the gate loses nothing
by it:

| item | is proposed if |
|---|---|
| a copy | another with the same row stays, and the runs show nothing in this one that they do not in that |
| one of a prompt's two keys | no run gives this key, and some run gives the other |
| a contradicted key | the evidence against it `is_strong` |

For the last two, the suite's other metrics must also show nothing in the item: no harm, and no difference
between the runs.

Items that no run tells apart are never proposed. Those that all get right are the ones that a worse model
will lose. To drop those that all get wrong would raise the score, and help a model past a limit.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from pytest_modeleval.audit.evidence import Evidence
from pytest_modeleval.audit.findings import (
    Contradiction,
    has_bad_outcome,
    is_told_apart,
    runs_that_give_the_key,
)
from pytest_modeleval.causes.keys import reads_the_key
from pytest_modeleval.records import Item, Row, digest
from pytest_modeleval.runs.rows import stored_fields
from pytest_modeleval.suites.rows import as_text


@dataclass(frozen=True)
class Exclusions:
    """Ids, by why they are proposed. None is in two of the lists."""

    copies: list[str]
    conflicts: list[str]
    contradicted: list[str]

    @property
    def ids(self) -> list[str]:
        return [*self.copies, *self.conflicts, *self.contradicted]


def exclusions(
    evidence: Evidence,
    copies: Iterable[list[Item]],
    conflicts: Iterable[list[Item]],
    contradictions: Iterable[Contradiction],
) -> Exclusions:
    # What an item is worth to a metric such as a judge's preference, the runs' own scores cannot show.
    if any(
        record.needs_baseline and not record.allows.get("advisory")
        for record in evidence.record.metrics.values()
    ):
        conflicts, contradictions = (), ()
    by_reason = (
        [id_ for group in copies for id_ in _spare_copies(evidence, group)],
        [id_ for group in conflicts for id_ in _losing_keys(evidence, group)],
        [
            entry.item.id
            for entry in contradictions
            if entry.is_strong and not _shows_something(evidence, entry.item.id)
        ],
    )
    proposed: set[str] = set()
    for ids in by_reason:
        ids[:] = [id_ for id_ in ids if id_ not in proposed]
        proposed.update(ids)
    return Exclusions(*by_reason)


def _shows_something(evidence: Evidence, id_: str) -> bool:
    """Whether the runs differ on the item, or any of them does harm in it that is not about its key."""
    for metric in evidence.metrics:
        record = evidence.record.metrics[metric]
        if is_told_apart(evidence, id_, metric):
            return True
        # A Python test may check anything, so it is not supposed to fail for the key's sake.
        is_about_key = metric == evidence.key_metric or (record.scorer and reads_the_key(record))
        if not is_about_key and has_bad_outcome(evidence, id_, metric):
            return True
    return False


def _spare_copies(evidence: Evidence, copies: list[Item]) -> Iterator[str]:
    # Any column may be a scorer's option, as `tests` is, so copies whose rows differ may check other things.
    copies = [item for item in copies if item.suite == evidence.suite]
    id_columns = set.intersection(*map(_columns_with_its_id, copies))
    by_row: dict[str, list[str]] = {}
    for item in copies:
        row = Row({column: cell for column, cell in item.row.items() if column not in id_columns})
        by_row.setdefault(digest(stored_fields(replace(item, id="", row=row))), []).append(item.id)

    for ids in by_row.values():
        # Sampled copies can score differently. One stays for each way in which they tell the runs apart.
        staying: dict[object, str] = {}
        for id_ in ids:
            if _shows_something(evidence, id_):
                staying.setdefault(tuple(evidence.values(id_, metric) for metric in evidence.metrics), id_)
        kept = set(staying.values()) or {ids[0]}
        yield from (id_ for id_ in ids if id_ not in kept)


def _columns_with_its_id(item: Item) -> set[str]:
    return {column for column, cell in item.row.items() if as_text(cell).strip() == item.id}


def _losing_keys(evidence: Evidence, conflict: list[Item]) -> Iterator[str]:
    never_given = [item for item in conflict if not runs_that_give_the_key(evidence, item)]
    if len(never_given) < len(conflict):
        yield from (item.id for item in never_given if not _shows_something(evidence, item.id))
