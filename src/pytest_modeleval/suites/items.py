"""Turns rows into items."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from pytest_modeleval.errors import Misuse, brief, nearest
from pytest_modeleval.extensions import SCORERS
from pytest_modeleval.records import Answer, Item, Message, Prompt, Row, column_name, from_cell
from pytest_modeleval.suites import messages
from pytest_modeleval.suites.choices import LETTERS, Choices, Keyed, KeyReader, lettered, options_from
from pytest_modeleval.suites.rows import Located, as_text
from pytest_modeleval.suites.schema import MetricSpec, SuiteSpec
from pytest_modeleval.suites.templates import is_template, render, uses

STORED = ("tests", "text")
"""The templates whose values become columns of the row."""
MAX_LISTED_IDS = 50


class OddRows(Misuse):
    """Some rows make no item, and the others do. The message is the first one's."""

    def __init__(self, first: Misuse, ids: list[str]) -> None:
        super().__init__(str(first))
        self.ids = ids


def row_ids(spec: SuiteSpec, rows: Sequence[Located]) -> list[str]:
    """Each row's own id or, where none has one, its number."""
    if spec.id is None and not any("id" in found.row for found in rows):
        return [str(number) for number in range(1, len(rows) + 1)]
    return [_Fields(spec, found).id() for found in rows]


def make_items(suite: str, spec: SuiteSpec, rows: Sequence[tuple[str, Located]]) -> tuple[list[Item], int]:
    """An item for each id and row, and the number that their keys count options from."""
    made: list[tuple[_Fields, Item]] = []
    errors: list[tuple[str, Misuse]] = []
    for id_, found in rows:
        fields = _Fields(spec, found)
        try:
            made.append((fields, fields.item(suite, id_)))
        except Misuse as error:
            errors.append((id_, error))
            if len(errors) > MAX_LISTED_IDS:
                raise errors[0][1] from None
    keys = [fields.keyed(item) for fields, item in made]
    reader = KeyReader([keyed for keyed in keys if keyed], spec.count_from)
    items = []
    for (fields, item), keyed in zip(made, keys, strict=True):
        try:
            items.append(replace(item, answer=fields.letters(reader, keyed)) if keyed else item)
        except Misuse as error:
            errors.append((item.id, error))
    if errors:
        few = len(errors) <= min(MAX_LISTED_IDS, len(items))
        raise OddRows(errors[0][1], [id_ for id_, _ in errors]) if few else errors[0][1]
    return items, reader.first


def example_answer(spec: SuiteSpec, found: Located, item: Item) -> str | None:
    """What a few-shot example replies: its key, or the option's text where the prompt lists none."""
    answer = item.answer
    if isinstance(answer, list):
        traits = filter(None, map(_traits, _Fields(spec, found).scorers()))
        writers = [declared.example_answer for declared in traits if declared.example_answer]
        answer = writers[0](answer) if writers else answer[0]
    asked = item.prompt if isinstance(item.prompt, str) else item.prompt[-1]["content"]
    if answer and len(answer) == 1 and item.choices and not all(choice in asked for choice in item.choices):
        return item.choices[LETTERS.index(answer)]
    return answer


def _traits(scorer: str) -> Any:
    """What the built-in or installed scorer of this name declares, or None."""
    return getattr(SCORERS.get(scorer), "modeleval_traits", None)


class _Fields:
    """One row's fields: each is the suite's template, else the row's own column."""

    def __init__(self, spec: SuiteSpec, found: Located) -> None:
        self.spec = spec
        self.place, self.row, self.typed = found

    def id(self) -> str:
        if (id_ := self.label("id")) is None:
            raise Misuse(f"{self.place}: the row has no id, and others do. Give every row one, or none.")
        return id_

    def item(self, suite: str, id_: str) -> Item:
        options, turns = self.options, self.texts("turns", self.value("turns"))
        lists_choices = options is not None and not turns and self.shows_choices()
        choices = options and (options.texts if lists_choices else options.written)
        if turns and self.value("prompt") is not None:
            raise Misuse(
                f"{self.place}: the item has both a prompt and turns. Make the prompt the first turn."
            )
        prompt = turns[0] if turns else self.prompt(choices if lists_choices else None)
        if not self.spec.chat and (turns or not isinstance(prompt, str)):
            raise Misuse(f"{self.place}: messages and turns need a chat template. Remove chat = false.")
        system = render(self.spec.system, self.row, self.place)
        return Item(
            suite=suite,
            id=id_,
            prompt=prompt,
            answer=self.answer(),
            category=self.label("category"),
            cluster=self.label("cluster"),
            system=as_text(system) if system else None,
            choices=choices,
            turns=turns,
            row=Row(self.row, **{key: self.value(key) for key in STORED if getattr(self.spec, key)}),
        )

    def value(self, key: str) -> Any:
        template = getattr(self.spec, key)
        if key != "tests" and isinstance(template, str) and not is_template(template):
            # A single letter is more likely a fixed answer than the column of an option.
            names = [*re.findall(r"\{\s*(\w+)\s*\}", template), *([template] if len(template) > 1 else [])]
            if name := next((name for name in names if column_name(name) in self.row), None):
                raise Misuse(
                    f"{self.place}: {key} = {brief(template)} would be that text for every row. "
                    f"For the column, write {{{{ {column_name(name)} }}}}."
                )
        value = self.row.get(key) if template is None else render(template, self.row, self.place)
        return None if isinstance(value, str) and not value.strip() else value

    def label(self, key: str) -> str | None:
        value = self.value(key)
        if isinstance(value, list | dict):
            raise Misuse(f"{self.place}: {key} = {brief(value)}. Give text or a number.")
        return None if value is None else as_text(value).strip()

    def listed(self, key: str, value: Any) -> list[Any]:
        """A list, which a cell of a spreadsheet can only hold as JSON."""
        parsed = from_cell(value)
        if not isinstance(parsed, list) or not parsed or None in parsed:
            raise Misuse(f'{self.place}: {key} = {brief(value)}. Give a list, such as ["one", "two"].')
        return parsed

    def texts(self, key: str, value: Any) -> list[str] | None:
        if value is None:
            return None
        parts = self.listed(key, value)
        if any(isinstance(part, list | dict) or not as_text(part).strip() for part in parts):
            raise Misuse(f"{self.place}: {key} = {brief(value)}. Each entry must be text, and not empty.")
        return [as_text(part) for part in parts]

    @cached_property
    def options(self) -> Choices | None:
        """From a list, a table by label, or a table of the lists `label` and `text`."""
        value, labels = from_cell(self.value("choices")), None
        if isinstance(value, dict) and value.keys() == {"label", "text"}:
            value, labels = value["text"], self.texts("choices", value["label"])
        elif isinstance(value, dict):
            table = {label: text for label, text in value.items() if text is not None}
            value, labels = list(table.values()), list(table)
        if (texts := self.texts("choices", value)) is None:
            return None
        if not 2 <= len(texts) <= len(LETTERS):
            raise Misuse(f"{self.place}: choices = {brief(texts)}. Give between 2 and {len(LETTERS)}.")
        if not (options := options_from(texts, labels)):
            raise Misuse(f"{self.place}: the choices' labels are {brief(labels)}, not A, B, C. Give a list.")
        return options

    def keyed(self, item: Item) -> Keyed | None:
        return Keyed(self.place, item.answer, self.options) if self.options and item.answer else None

    def letters(self, reader: KeyReader, keyed: Keyed) -> Answer:
        letters = reader.letters(keyed)
        several = (
            isinstance(letters, list) and len({keyed.options.texts[LETTERS.index(at)] for at in letters}) > 1
        )
        if several and "" in self.scorers():
            raise Misuse(
                f"{self.place}: the answer {brief(keyed.answer)} could mean all of these options, or one. "
                'Set scorer = "all_choices" for all, or scorer = "choice" for any one.'
            )
        return letters

    @cached_property
    def exchange(self) -> tuple[list[Message], str | None] | None:
        """The messages of a chat data set's row that has no prompt, and the reply that closes them."""
        if self.spec.prompt is not None or "prompt" in self.row or self.value("turns") is not None:
            return None
        column = next((self.row[name] for name in messages.COLUMNS if name in self.row), None)
        if not (found := messages.as_messages(from_cell(column))):
            return None
        closed = len(found) > 1 and found[-1]["role"] == "assistant"
        return (found[:-1], found[-1]["content"]) if closed else (found, None)

    def answer(self) -> Answer | None:
        value = self.value("answer")
        if value is None and self.spec.answer is None and self.exchange:
            return self.exchange[1]
        if self.options and not self.typed and isinstance(from_cell(value), list):
            value = value if value in self.options.written else from_cell(value)
        if isinstance(value, list):
            return [as_text(part) for part in self.listed("answer", value)]
        if (
            not self.typed
            and self.spec.answer is None
            and not self.options
            and re.fullmatch(r"""\s*\[\s*["'].*\]\s*""", value or "")
        ):
            raise Misuse(
                f"{self.place}: the answer {brief(value)} could be one text or a list of accepted ones. Set "
                'answer = "{{ answer | from_json }}" for a JSON list, or answer = "{{ answer }}" for text.'
            )
        return None if value is None else as_text(value)

    def prompt(self, choices: list[str] | None) -> Prompt:
        """The prompt, followed by the `choices`."""
        value = self.exchange[0] if self.exchange else self.value("prompt")
        if not self.typed and self.spec.prompt is None:
            value = messages.as_messages(from_cell(value)) or value
        if value is None:
            if self.spec.prompt is None and not self.options and self.value("text") is not None:
                return ""
            if self.spec.prompt is not None or "prompt" in self.row:
                raise Misuse(f"{self.place}: the prompt is empty. Fill it in, or remove the row.")
            raise Misuse(
                f"{self.place}: the row has no prompt column. {nearest('prompt', self.row)} Name the column "
                'in the suite, as in prompt = "{{ question }}", and remove any title above the header.'
            )
        options = f"\n{lettered(choices)}" if choices else ""
        if not isinstance(value, list | dict):
            return as_text(value).rstrip("\n") + options if options else as_text(value)
        if not (found := messages.as_messages(value)):
            raise Misuse(
                f"{self.place}: prompt = {brief(value)}. Give text, or a list of messages, each with "
                f"a role ({', '.join(messages.ROLES)}) and text as its content."
            )
        if found[-1]["role"] == "assistant":
            raise Misuse(
                f"{self.place}: the prompt ends with the assistant's message. Move it to the answer, "
                'and cut it off, as in prompt = "{{ messages[:-1] }}".'
            )
        return [*found[:-1], found[-1] | {"content": found[-1]["content"] + options}]

    def shows_choices(self) -> bool:
        """Whether to list the choices: unless the template does, or only their own texts are scored."""
        if uses(self.spec.prompt, "choices"):
            return False
        return not all(map(self.scores_only_texts, self.metrics(), self.scorers()))

    def metrics(self) -> list[MetricSpec]:
        return list((self.spec.metrics or {}).values()) or [MetricSpec()]

    def scorers(self) -> list[str]:
        """The scorer that each metric has for this row, or "" where none is named."""
        names = (render(metric.scorer or self.spec.scorer, self.row, self.place) for metric in self.metrics())
        return [str(name or self.row.get("scorer") or "").strip() for name in names]

    def scores_only_texts(self, metric: MetricSpec, scorer: str) -> bool:
        traits = _traits(scorer)
        if traits is None or traits.generates:
            return False
        # As in scoring, an option may be a template over the row, or one of its columns.
        options = self.row | render(metric.model_extra or {}, Row(self.row, answer=self.answer()), self.place)
        return bool(traits.logprobs.continuation_kind(options) == "text")
