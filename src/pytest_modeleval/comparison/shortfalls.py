"""When too little of a baseline's suite is left to compare with, and what the user is told then.

Without this rule, deleting the hard items or a failing metric would be a way to pass. The verdict fails such
a run. `comparability` foresees it, so that its refusal suggests no command that is bound to fail.
"""

from collections.abc import Sequence

from pytest_modeleval.errors import some

LEAST_PAIRED_PERCENT = 90
"""Of a baseline's items, how many must pair."""


def too_few_items(paired: int, size: int) -> str | None:
    """`size` is the number of the baseline's items."""
    if 100 * paired >= LEAST_PAIRED_PERCENT * size:
        return None
    return f"Only {paired} of the baseline's {size} items pair; it takes {LEAST_PAIRED_PERCENT}%."


def too_few_metrics(gone: Sequence[str], size: int) -> str | None:
    """`gone` are the gated metrics that the baseline has, and the run lacks."""
    if not gone:
        return None
    return f"The baseline's {size} items were scored on {some(gone)}, and none is now."


def way_out(vary: str) -> str:
    """`vary` is the value of `--modeleval-vary` that accepts the loss."""
    return (
        f"A drop could go unseen. Restore the suite or make the baseline again. To go without, vary {vary}."
    )
