"""The scorer API, and the built-in scorers. A scorer is a plain function from a reply to a `Score`.

Each built-in is an attribute of this package, such as `scorers.exact`, and is imported on first use.
`SCORERS` in `extensions.py` says where each one lives.

The API, in the order in which to read it:

    declare.py      `@scorer`, and the `Traits` that a scorer can declare
    registry.py     finds a scorer by its name
    calling.py      calls it with what its parameters ask for
    fingerprint.py  tells whether two scores came from the same code
    answer_keys.py  checks an answer key, which may be one value or several
    read_back.py    finds a reply's own text in `reply.tokens`

The built-in scorers, apart from those of `rust/` and `tasks/`:

    matching/   the reply as it stands, against a text, a pattern or a JSON schema
    answers/    the number, letter, phrase or formula that a free-form reply states
    logprobs/   log-probabilities of given texts: choices, perplexity, drift
    code/       Python that must pass tests, and edits that must stay small
    judges/     another model's verdict
    behaviour/  refusals, leaks, rules over several turns, any change from the baseline, time and cost
    prose.py    stock phrases
    stock.py    where actions leave a toy world
    text/       no scorers, but what they share: Markdown, JSON, lists of phrases, Unicode
"""

from importlib import import_module
from pkgutil import iter_modules
from typing import Any

from pytest_modeleval.extensions import SCORERS

__all__ = list(SCORERS.ours)


def __getattr__(name: str) -> Any:
    # No module or package at this level may have a scorer's name: once imported, it would hide the scorer.
    if name in SCORERS.ours:
        return SCORERS.ours[name].load()
    if any(module.name == name for module in iter_modules(__path__)):
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
