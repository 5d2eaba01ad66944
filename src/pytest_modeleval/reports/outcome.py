"""What a `modeleval` command returns, for the command line to print."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Outcome:
    text: str
    data: Any
    """Printed in place of the text under `--json`."""
    status: int = 0
    """The exit status."""
