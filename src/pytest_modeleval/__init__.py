"""Gate a language model's release on paired statistics, from pytest.

These are the names that users import. Every pytest run imports this package on its way to `plugin`, whether
or not it evaluates anything. So no name is loaded until it is asked for.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pytest_modeleval import scorers
    from pytest_modeleval.errors import Misuse
    from pytest_modeleval.records import Item, Question, Reply, Score
    from pytest_modeleval.scorers.declare import scorer
    from pytest_modeleval.training.callback import ModelevalCallback as ModelevalCallback
    from pytest_modeleval.training.evaluating import evaluate

# Without the callback, so that `import *` needs no transformers.
__all__ = ["Item", "Misuse", "Question", "Reply", "Score", "evaluate", "scorer", "scorers"]

_DEFINED_IN = {
    "Item": "records",
    "Misuse": "errors",
    "ModelevalCallback": "training.callback",
    "Question": "records",
    "Reply": "records",
    "Score": "records",
    "evaluate": "training.evaluating",
    "scorer": "scorers.declare",
}


def __getattr__(name: str) -> Any:
    if name == "scorers":
        return import_module(f"{__name__}.scorers")
    if name not in _DEFINED_IN:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_DEFINED_IN[name]}"), name)
