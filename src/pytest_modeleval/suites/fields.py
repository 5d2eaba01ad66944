"""Reads an item's fields from one row.

Each field is the suite's template of that name, filled in from the row. Without such a template, it is the
row's column of that name. So `prompt = "Q: {{ question }}"` and a column `prompt` are two ways to one field.
A blank value counts as missing.
"""

import re
from functools import cached_property
from typing import Any, NamedTuple

from pytest_modeleval.errors import Misuse, brief, nearest
from pytest_modeleval.extensions import SCORERS
from pytest_modeleval.records import Answer, Item, Message, Prompt, Row, column_name, from_cell
from pytest_modeleval.suites.choices import LETTERS, Choices, lettered, parse_choices
from pytest_modeleval.suites.media import embeds_media, media_part, names_media
from pytest_modeleval.suites.messages import CONVERSATION_COLUMNS, ROLES, as_messages
from pytest_modeleval.suites.rows import Located, as_text
from pytest_modeleval.suites.schema import MetricSpec, SuiteSpec, is_usual_key
from pytest_modeleval.suites.templates import is_template, render, uses

NO_SCORER = ""
"""Stands for the scorer of a metric for which neither the suite nor the row names one."""

_FIELDS_KEPT_IN_ROW = ("tests", "text")
"""`Item` has no attribute for these, so the values of their templates become columns of its row."""
_TEXT_FIELDS = ("prompt", "turns", "system", "choices", "answer", "text")
"""The fields that a model reads, or is to write."""

# A name in single braces, as Python's str.format has it: {question}
_SINGLE_BRACES = re.compile(r"\{\s*(\w+)\s*\}")
# Square brackets around something that opens with a quote: ["UK", "Britain"]
_LIST_OF_STRINGS = re.compile(r"""\s*\[\s*["'].*\]\s*""")


class _Conversation(NamedTuple):
    """A row of a chat data set, split before the assistant's closing message, if it has one."""

    prompt: list[Message]
    closing_reply: str | None


class Fields:
    """One row, as a suite's keys read it. Each method raises `Misuse`, with the row's place, at a fault."""

    def __init__(self, spec: SuiteSpec, located: Located) -> None:
        self.spec = spec
        self.place = located.place
        self.row = located.row
        self.cells_are_text = not located.typed

    def id(self) -> str:
        id_ = self._label("id")
        if id_ is None:
            raise Misuse(f"{self.place}: the row has no id, and others do. Give every row one, or none.")
        return id_

    def item(self, suite: str, id_: str) -> Item:
        """The row's item. A multiple-choice answer is still as the row gave it, and not yet a letter."""
        choices = self.choices
        turns = self._turns()

        # Options that we list get our letters in place of their own labels.
        if choices is None:
            options = options_to_list = None
        elif not turns and self._should_list_options():
            options = options_to_list = choices.texts
        else:
            options, options_to_list = choices.written, None

        if turns and self._value("prompt") is not None:
            raise Misuse(
                f"{self.place}: the item has both a prompt and turns. Make the prompt the first turn."
            )
        goal = self._goal()
        if turns and goal:
            raise Misuse(f"{self.place}: the item has turns, and the suite a [user] to write them. Keep one.")
        user_opens = goal is not None and self._value("prompt") is None
        if user_opens:
            prompt: Prompt = str(goal)
        else:
            prompt = turns[0] if turns else self._prompt(options_to_list)
        if not self.spec.chat and (turns or goal or not isinstance(prompt, str)):
            raise Misuse(
                f"{self.place}: messages, turns and a user need a chat template. Remove chat = false."
            )

        if not self.spec.ignore_media:
            self._refuse_media_columns()

        system = render(self.spec.system, self.row, self.place)
        return Item(
            suite=suite,
            id=id_,
            prompt=prompt,
            answer=self._answer(),
            category=self._label("category"),
            cluster=self._label("cluster"),
            system=as_text(system) if system else None,
            choices=options,
            turns=turns,
            row=self._row_with_kept_fields(),
            goal=goal,
            user_opens=user_opens or None,
        )

    def _goal(self) -> str | None:
        """What the simulated user wants, if the suite has one."""
        if self.spec.user is None:
            return None
        template = self.spec.user.goal
        if not is_template(template):
            self._check_is_meant_as_fixed_text("goal", template)
        goal = render(template, self.row, self.place)
        if goal is None or not as_text(goal).strip():
            raise Misuse(f"{self.place}: the user's goal is empty. Fill it in, or remove the row.")
        return as_text(goal)

    def _turns(self) -> list[str] | None:
        value = self._value("turns")
        self._refuse_media_parts(from_cell(value))
        return self._texts("turns", value)

    def _row_with_kept_fields(self) -> Row:
        row = Row(self.row)
        for field in _FIELDS_KEPT_IN_ROW:
            if getattr(self.spec, field):
                row[field] = self._value(field)
        return row

    # Images, sound and video

    def _refuse_media_columns(self) -> None:
        for column, value in self.row.items():
            if is_usual_key(column) or (column in _TEXT_FIELDS and isinstance(value, str)):
                continue
            if names_media(column, value) or embeds_media(value):
                # Text that a template puts into the item, such as a file's name, is meant as text.
                is_text = isinstance(value, str) or not embeds_media(value)
                if is_text and uses(self._text_templates(), column):
                    continue
                raise Misuse(
                    f"{self.place}: the column {column!r} holds an image, sound or video. Only text is "
                    "supported, so the model would answer without it. If it does not need it, or a pipeline "
                    "supplies it, set ignore_media = true."
                )

    def _text_templates(self) -> list[Any]:
        return [getattr(self.spec, field) for field in _TEXT_FIELDS]

    def _refuse_media_parts(self, messages: Any) -> None:
        if kind := media_part(messages):
            raise Misuse(
                f"{self.place}: a message has a part that is not text ({kind}). Only text is supported, "
                "so the model would answer without it. Remove the part, or the row."
            )

    # Any field

    def _value(self, field: str) -> Any:
        """The field's value, of whatever type. None if it is missing or blank."""
        template = getattr(self.spec, field)
        if template is None:
            value = self.row.get(field)
        else:
            # Tests are code, in which braces and the names of columns are to be expected.
            if field != "tests" and isinstance(template, str) and not is_template(template):
                self._check_is_meant_as_fixed_text(field, template)
            value = render(template, self.row, self.place)

        if isinstance(value, str) and not value.strip():
            return None
        return value

    def _check_is_meant_as_fixed_text(self, field: str, text: str) -> None:
        """Refuse `prompt = "question"` and `prompt = "{question}"`, if the row has such a column."""
        names = _SINGLE_BRACES.findall(text)
        # A single letter is more likely a fixed answer than the column of an option.
        if len(text) > 1:
            names.append(text)
        for name in names:
            if column_name(name) in self.row:
                raise Misuse(
                    f"{self.place}: {field} = {brief(text)} would be that text for every row. "
                    f"For the column, write {{{{ {column_name(name)} }}}}."
                )

    def _label(self, field: str) -> str | None:
        """A field that holds one name, such as an id or a category."""
        value = self._value(field)
        if value is None:
            return None
        if isinstance(value, list | dict):
            raise Misuse(f"{self.place}: {field} = {brief(value)}. Give text or a number.")
        return as_text(value).strip()

    def _list(self, field: str, value: Any) -> list[Any]:
        """`value` as a list that is not empty and holds no null. A spreadsheet's cell may hold it as JSON."""
        entries = from_cell(value)
        if not isinstance(entries, list) or not entries or None in entries:
            raise Misuse(f'{self.place}: {field} = {brief(value)}. Give a list, such as ["one", "two"].')
        return entries

    def _texts(self, field: str, value: Any) -> list[str] | None:
        """`value` as a list of texts, none of them blank. None stays None."""
        if value is None:
            return None
        texts = []
        for entry in self._list(field, value):
            text = "" if isinstance(entry, list | dict) else as_text(entry)
            if not text.strip():
                raise Misuse(
                    f"{self.place}: {field} = {brief(value)}. Each entry must be text, and not empty."
                )
            texts.append(text)
        return texts

    # The prompt

    def _prompt(self, options_to_list: list[str] | None) -> Prompt:
        """The prompt, followed by a lettered line for each of `options_to_list`."""
        value = self._conversation.prompt if self._conversation else self._value("prompt")
        if self.cells_are_text and self.spec.prompt is None:
            in_cell = from_cell(value)
            if _has_role(in_cell):
                self._refuse_media_parts(in_cell)
            value = as_messages(in_cell) or value

        if value is None:
            return self._empty_prompt()
        listing = f"\n{lettered(options_to_list)}" if options_to_list else ""
        if isinstance(value, list | dict):
            *earlier, last = self._prompt_messages(value)
            return [*earlier, last | {"content": last["content"] + listing}]
        if listing:
            return as_text(value).rstrip("\n") + listing
        return as_text(value)

    def _empty_prompt(self) -> str:
        """The prompt of a row that has only a `text` to score. Any other row without a prompt is refused."""
        if self.spec.prompt is None and not self.choices and self._value("text") is not None:
            return ""
        if self.spec.prompt is not None or "prompt" in self.row:
            raise Misuse(f"{self.place}: the prompt is empty. Fill it in, or remove the row.")
        raise Misuse(
            f"{self.place}: the row has no prompt column. {nearest('prompt', self.row)} Name the column "
            'in the suite, as in prompt = "{{ question }}", and remove any title above the header.'
        )

    def _prompt_messages(self, value: Any) -> list[Message]:
        self._refuse_media_parts(value)
        messages = as_messages(value)
        if not messages:
            raise Misuse(
                f"{self.place}: prompt = {brief(value)}. Give text, or a list of messages, each with "
                f"a role ({', '.join(ROLES)}) and text as its content."
            )
        if messages[-1]["role"] == "assistant":
            raise Misuse(
                f"{self.place}: the prompt ends with the assistant's message. Move it to the answer, "
                'and cut it off, as in prompt = "{{ messages[:-1] }}".'
            )
        return messages

    @cached_property
    def _conversation(self) -> _Conversation | None:
        """The row's column of messages, which gives the prompt and the answer if nothing else is asked."""
        if self.spec.prompt is not None or "prompt" in self.row or self._value("turns") is not None:
            return None
        columns = [name for name in CONVERSATION_COLUMNS if name in self.row]
        if not columns or self.spec.user:
            return None
        value = from_cell(self.row[columns[0]])
        self._refuse_media_parts(value)
        messages = as_messages(value)
        if not messages:
            return None
        if len(messages) > 1 and messages[-1]["role"] == "assistant":
            return _Conversation(messages[:-1], messages[-1]["content"])
        return _Conversation(messages, None)

    # The answer

    def _answer(self) -> Answer | None:
        value = self._value("answer")
        if value is None:
            if self.spec.answer is None and self._conversation:
                return self._conversation.closing_reply
            return None

        if self.cells_are_text:
            value = self._answer_in_cell(value)
        if isinstance(value, list):
            return [as_text(entry) for entry in self._list("answer", value)]
        return as_text(value)

    def _answer_in_cell(self, value: Any) -> Any:
        """In a spreadsheet, `["a", "b"]` may be a list of answers, or one answer that looks like a list."""
        if self.choices:
            parsed = from_cell(value)
            if isinstance(parsed, list) and value not in self.choices.written:
                return parsed
        elif self.spec.answer is None and _LIST_OF_STRINGS.fullmatch(value):
            raise Misuse(
                f"{self.place}: the answer {brief(value)} could be one text or a list of accepted ones. Set "
                'answer = "{{ answer | from_json }}" for a JSON list, or answer = "{{ answer }}" for text.'
            )
        return value

    # Multiple choice

    @cached_property
    def choices(self) -> Choices | None:
        """The options, from a list, from `{"A": ..., "B": ...}`, or from ARC's `{label, text}`."""
        value = from_cell(self._value("choices"))
        labels = None
        if isinstance(value, dict) and value.keys() == {"label", "text"}:
            labels = self._texts("choices", value["label"])
            value = value["text"]
        elif isinstance(value, dict):
            # A row with fewer options than others may have null under the last labels.
            labels = [label for label, text in value.items() if text is not None]
            value = [value[label] for label in labels]

        texts = self._texts("choices", value)
        if texts is None:
            return None
        if not 2 <= len(texts) <= len(LETTERS):
            raise Misuse(f"{self.place}: choices = {brief(texts)}. Give between 2 and {len(LETTERS)}.")
        choices = parse_choices(texts, labels)
        if choices is None:
            raise Misuse(f"{self.place}: the choices' labels are {brief(labels)}, not A, B, C. Give a list.")
        return choices

    def _should_list_options(self) -> bool:
        """True unless the prompt's template lists them, or only the likelihood of their texts is scored."""
        if uses(self.spec.prompt, "choices"):
            return False
        for metric, scorer in zip(self._metrics(), self.scorers(), strict=True):
            if not self._scores_option_texts(metric, scorer):
                return True
        return False

    # What the row's scorers need

    def _metrics(self) -> list[MetricSpec]:
        """The suite's metrics or, if it names none, one with every default."""
        if self.spec.metrics:
            return list(self.spec.metrics.values())
        return [MetricSpec()]

    def scorers(self) -> list[str]:
        """The name of each metric's scorer: the metric's own, else the suite's, else the row's."""
        names = []
        for metric in self._metrics():
            name = render(metric.scorer or self.spec.scorer, self.row, self.place)
            names.append(str(name or self.row.get("scorer") or NO_SCORER).strip())
        return names

    def example_reply(self, answers: list[str]) -> str:
        """A right reply for a list of answers: as a scorer says to write it, or else the first of them."""
        for scorer in self.scorers():
            traits = _traits(scorer)
            if traits is not None and traits.example_answer:
                reply: str = traits.example_answer(answers)
                return reply
        return answers[0]

    def _scores_option_texts(self, metric: MetricSpec, scorer: str) -> bool:
        """Whether the metric generates nothing, and asks only how likely each option's own text is."""
        traits = _traits(scorer)
        if traits is None or traits.generates:
            return False
        # As in scoring, an option of the scorer may be a template over the row, or one of its columns.
        row_with_answer = Row(self.row, answer=self._answer())
        scorer_options = self.row | render(metric.model_extra or {}, row_with_answer, self.place)
        return bool(traits.logprobs.continuation_kind(scorer_options) == "text")


def _has_role(value: Any) -> bool:
    """Whether a value is meant as messages. Any other JSON in a prompt's cell is that prompt's text."""
    return isinstance(value, list) and any(isinstance(entry, dict) and "role" in entry for entry in value)


def _traits(scorer: str) -> Any:
    """What the built-in or installed scorer of this name declares, or None.

    `scorers/` lies above this package, so the type of its traits cannot be imported here.
    """
    return getattr(SCORERS.get(scorer), "modeleval_traits", None)
