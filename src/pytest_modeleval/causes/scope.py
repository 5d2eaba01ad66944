"""Which replies a failed gate is about."""

from dataclasses import dataclass, field
from typing import NamedTuple

from pytest_modeleval.analysis.changes import Change
from pytest_modeleval.analysis.measure import Gains
from pytest_modeleval.records import Key, Score

_APPLIES = " applies"


class MovedSoFar(NamedTuple):
    """Stands for the change of a run that stopped early, which has none."""

    lost_keys: tuple[Key, ...]
    won_keys: tuple[Key, ...]

    @classmethod
    def of(cls, gains: Gains) -> "MovedSoFar":
        lost = tuple(key for key, gain in gains.value.items() if gain < 0)
        return cls(lost, tuple(key for key, gain in gains.value.items() if gain > 0))


@dataclass(frozen=True)
class Scope:
    """The replies that a change lost or, with no change, the wrong replies of one metric."""

    metrics: tuple[tuple[str, str], ...]
    """The suite and name of each. A name may be an `applying_name`."""
    change: Change | MovedSoFar | None = field(default=None, repr=False, compare=False)
    category: str | None = None
    pool: int | None = None
    """The pool's number, where the metrics are those of a pool."""

    @property
    def kind(self) -> str:
        return "lost" if self.change else "wrong"


def applying_name(metric: str) -> str:
    """The name under which replies are listed in which `metric` began or ceased to apply."""
    return metric + _APPLIES


def applied_metric(name: str) -> str:
    """The reverse of `applying_name`."""
    return name.removesuffix(_APPLIES)


def is_wrong(score: Score, lower_is_better: bool) -> bool:
    """A true/false score is wrong if it is the bad one, and a count if it is not the best. No other is."""
    if score.value is lower_is_better:
        return True
    if score.out_of is None:
        return False
    best = 0 if lower_is_better else score.out_of
    return score.value != best
