"""Gate a language model's release on paired statistics, from pytest."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pytest_modeleval import scorers
    from pytest_modeleval.records import Item, Question, Reply, Score
    from pytest_modeleval.scorers.declare import scorer

__all__ = ["Item", "Question", "Reply", "Score", "scorer", "scorers"]


def __getattr__(name: str) -> Any:
    # Every pytest run imports this package, so nothing is loaded until it is asked for.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name == "scorers":
        return import_module(f"{__name__}.scorers")
    return getattr(import_module(f"{__name__}.{'scorers.declare' if name == 'scorer' else 'records'}"), name)
