"""What the core calls, through the tables `CHECKS` and `SEARCHES` in `extensions`.

Every run imports this file, so the search is imported only when needed.
"""

from collections.abc import Sequence
from pathlib import Path

from pytest_modeleval.errors import Misuse, brief, some
from pytest_modeleval.evaluation.plan import Plan
from pytest_modeleval.records import Item


def check(plan: Plan) -> None:
    """Refuse a suite whose `train` files hold one of its items, unless `accepted_overlap` lists that."""
    for suite in plan.suites.values():
        if not suite.train:
            continue
        from pytest_modeleval.overlap.search import find_overlap

        matches = find_overlap(list(suite.items.values()), [Path(file) for file in suite.train])
        unaccepted = [match for match in matches if match.id not in suite.record.accepted_overlap]
        if unaccepted:
            ids = some(dict.fromkeys(brief(match.id) for match in unaccepted))
            first = unaccepted[0]
            raise Misuse(
                f"{suite.record.path}: item {ids} is in the training data, first at {first.file}, "
                f"line {first.line}. Remove each, or list its id with a reason under [accepted_overlap]. "
                f"To see them, run: modeleval overlap {suite.record.path} {' '.join(suite.train)}"
            )


def seen(items: Sequence[Item], files: Sequence[Path]) -> set[str]:
    """The ids of the items that the training files hold."""
    from pytest_modeleval.overlap.search import find_overlap

    return {match.id for match in find_overlap(items, files)}
