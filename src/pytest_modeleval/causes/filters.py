"""An item's column values and prompt words, and the filters that pick items by them.

A word is the same in any case, and with or without a plural's s. A sign such as $ or % is a word of its own,
and so is each character of Chinese or Japanese.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from pytest_modeleval.metrics.columns import NO_CATEGORY
from pytest_modeleval.records import Item, column_name
from pytest_modeleval.scorers.text.unicode import IDEOGRAPHS, INVISIBLE
from pytest_modeleval.suites.rows import as_text

OR = ","
"""Stands between the words of a filter that any of them meets. No word can hold it."""

# With the currencies, the arrows and the signs of mathematics.
_SIGNS = r"#$%&*+\-/<=>@\\^|~¢-¥°±×÷\u20a0-\u20cf\u2190-\u22ff"
# With the control characters, and the punctuation of Arabic, Hindi and Chinese.
_BETWEEN_WORDS = (
    r"\s\x00-\x1f\x7f-\x9f!\"'(),.:;?\[\]_`{}¡«»¿\u060c\u061f\u0964\u2010-\u2027\u3000-\u303f\ud800-\udfff"
    r"\uff01\uff08\uff09\uff0c\uff1a\uff1b\uff1f"
)
# A word is what is left over, since \w would split the scripts that have combining marks.
_WORD = re.compile(f"[^{_BETWEEN_WORDS}{INVISIBLE}{_SIGNS}{IDEOGRAPHS}]+|[{_SIGNS}{IDEOGRAPHS}]")
_SHORTEST_PLURAL = 4


class Filter(NamedTuple):
    """An option of `modeleval show` that picks items, with its value."""

    option: Literal["suite", "category", "where", "word"]
    value: str
    """For `where` it is COLUMN=VALUE, and for `word` one or more words with `OR` between them."""

    @property
    def words(self) -> list[str]:
        return self.value.split(OR)

    def picks(self, item: Item) -> bool:
        if self.option == "suite":
            return item.suite == self.value
        if self.option == "category":
            return category_of(item) == self.value
        if self.option == "where":
            column, _, value = self.value.partition("=")
            return value.strip() in _values(item.row.get(column_name(column)))
        text = _prompt_text(item).lower()
        return any(_has_word(text, word) for word in self.words)


def _has_word(text: str, typed: str) -> bool:
    # What the user takes for one word may be several here, as "don't" and a Chinese word are.
    wanted = {singular(word) for word in words_in(typed)}
    # Most texts are ruled out without being split into words.
    return all(word in text for word in wanted) and wanted.issubset(map(singular, words_in(text)))


def category_of(item: Item) -> str:
    return item.category or NO_CATEGORY


def column_values(item: Item) -> Iterator[tuple[str, str]]:
    """Each column that a filter can name, with its value. A list, as of tags, gives each of its values."""
    for column, cell in item.row.items():
        if "=" not in column:
            for value in _values(cell):
                yield column, value


def _values(cell: Any) -> list[str]:
    values = []
    for value in cell if isinstance(cell, list) else [cell]:
        if value is not None and not isinstance(value, list | dict):
            values.append(as_text(value).strip())
    return [value for value in dict.fromkeys(values) if value]


def words_in(text: str) -> list[str]:
    """In lower case."""
    return _WORD.findall(text.lower())


def prompt_words(item: Item) -> set[str]:
    return set(words_in(_prompt_text(item)))


def _prompt_text(item: Item) -> str:
    """All that the item asks, or the text that it has scored. Few-shot examples are on other topics."""
    texts = [item.system, *(item.turns or ()), *(item.choices or ())]
    prompts = [item.prompt, *(call.get("prompt") for call in item.calls or ())]
    for prompt in _values(item.row.get("own_prompt")) or prompts:
        if isinstance(prompt, list):
            for message in prompt:
                texts += _texts_of(message.get("content"))
        else:
            texts.append(prompt)
    if not item.prompt:
        texts += _values(item.row.get("text"))
    return "\n".join(text for text in texts if text)


def _texts_of(content: Any) -> list[str | None]:
    """A message's content is a text, or a list of parts of which some are texts."""
    if isinstance(content, list):
        return [part.get("text") for part in content if isinstance(part, dict)]
    return [content] if isinstance(content, str) else []


@lru_cache(maxsize=100_000)
def singular(word: str) -> str:
    """It need not be a real word, as it only tells which words are the same."""
    is_plural = len(word) >= _SHORTEST_PLURAL and word.endswith("s") and not word.endswith("ss")
    return word[:-1] if is_plural else word
