"""The verdicts that a judge and its raters choose among.

| scale | of | a verdict is | agreement is |
|---|---|---|---|
| yes or no | `judge` | true or false | Cohen's kappa |
| marks | `grade` | a whole number | weighted kappa, to which a 4 for a 5 is a small mistake |
| won, tied or lost | `preference` | 1, 0 or -1, for the run's reply | Cohen's kappa |
"""

from collections.abc import Mapping
from dataclasses import dataclass

from pytest_modeleval.labels.agreement import NO, YES
from pytest_modeleval.records import LOST, TIED, WON
from pytest_modeleval.runs.schema import MetricRecord
from pytest_modeleval.scorers.judges.marks import LARGEST_SCALE


@dataclass(frozen=True)
class Scale:
    names: Mapping[int, str]
    """What each verdict is called, in the order in which they are listed. True and False are ints too."""
    is_marks: bool = False

    def __contains__(self, value: object) -> bool:
        # To Python, True is 1.
        return value in self.names and isinstance(value, bool) == (self is YES_OR_NO)


YES_OR_NO = Scale({True: YES, False: NO})
WON_OR_LOST = Scale({WON: "won", TIED: "tied", LOST: "lost"})


def scale_of(record: MetricRecord) -> Scale:
    """A scorer of the user's may give values that are not on it. Its judge then cannot be checked."""
    if record.needs_baseline:
        return WON_OR_LOST
    if record.bounds and record.bounds[0] >= 0 and record.bounds[1] <= LARGEST_SCALE:
        lowest, highest = map(int, record.bounds)
        return Scale({mark: str(mark) for mark in range(lowest, highest + 1)}, is_marks=True)
    return YES_OR_NO
