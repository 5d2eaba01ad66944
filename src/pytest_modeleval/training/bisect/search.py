"""A binary search for the first checkpoint that fails, which assumes that all after it fail too.

Both ends are run first, since there is nothing to find unless the oldest passes and the newest fails. Each
further run halves the range between a pass and a failure. So n checkpoints take at most 2 + ⌈log2(n - 1)⌉
runs: 6 for 16, and 9 for 100.
"""

from dataclasses import dataclass, field
from typing import Literal

Finding = Literal["found", "first fails", "last passes", "first fails and last passes"]


@dataclass
class Search:
    size: int
    """The number of checkpoints, two or more."""
    passed: dict[int, bool] = field(default_factory=dict)
    """By position, whether each checkpoint that has been run passed."""

    @property
    def most_runs(self) -> int:
        return 2 + (self.size - 2).bit_length()

    def next_position(self) -> int | None:
        """None once the search is over."""
        for end in (self.size - 1, 0):
            if end not in self.passed:
                return end
        known = self.known_range()
        if known is None:
            return None
        last_pass, first_failure = known
        if first_failure - last_pass == 1:
            return None
        return (last_pass + first_failure) // 2

    def known_range(self) -> tuple[int, int] | None:
        """The positions of the latest pass and of the earliest failure.

        None unless the first checkpoint has passed and the last has failed.
        """
        if self.passed.get(0) is not True or self.passed.get(self.size - 1) is not False:
            return None
        passes = [position for position, passed in self.passed.items() if passed]
        failures = [position for position, passed in self.passed.items() if not passed]
        return max(passes), min(failures)

    def finding(self) -> Finding:
        """Of a search that is over."""
        first_passes, last_passes = self.passed[0], self.passed[self.size - 1]
        if first_passes:
            return "last passes" if last_passes else "found"
        return "first fails and last passes" if last_passes else "first fails"
