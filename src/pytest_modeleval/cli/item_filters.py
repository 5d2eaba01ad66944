"""Reads `show`'s options --where and --word.

One that fits no item of the run is refused. A misspelt one would look as if nothing had been lost.
"""

import argparse

from pytest_modeleval.causes.filters import Filter, column_values, words_in
from pytest_modeleval.errors import Misuse, brief, excerpt, nearest
from pytest_modeleval.records import Item, column_name
from pytest_modeleval.runs.schema import Run

_MOST_VALUES_OFFERED = 50


def item_filters(run: Run, args: argparse.Namespace) -> list[Filter]:
    items = [item for suite in run.items.values() for item in suite.values()]
    filters = [_where(typed, items) for typed in args.where or ()]
    return filters + [_word(typed, items) for typed in args.word or ()]


def _where(typed: str, items: list[Item]) -> Filter:
    chosen = Filter("where", typed)
    typed_column, equals_sign, value = typed.partition("=")
    if not equals_sign:
        raise Misuse(f"--where {brief(typed)}: write COLUMN=VALUE, as in --where language=de.")
    if any(chosen.picks(item) for item in items):
        return chosen

    column = column_name(typed_column)
    columns = {name for item in items for name in item.row}
    if column not in columns:
        raise Misuse(f"--where {brief(typed)}: no item has that column. {nearest(column, columns)}")
    values = {excerpt(text, 60) for item in items for name, text in column_values(item) if name == column}
    hint = nearest(value, sorted(values)[:_MOST_VALUES_OFFERED])
    raise Misuse(f"--where {brief(typed)}: no item has that value. {hint}")


def _word(typed: str, items: list[Item]) -> Filter:
    chosen = Filter("word", typed)
    if not all(words_in(word) for word in chosen.words):
        raise Misuse(f"--word {brief(typed)}: give a word, or several with commas between them.")
    if not any(chosen.picks(item) for item in items):
        raise Misuse(f"--word {brief(typed)}: no prompt has that word. Only whole words count.")
    return chosen
