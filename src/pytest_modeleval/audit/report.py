"""The audit in words, and as JSON. The words are not escaped."""

import json
import re
import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from pytest_modeleval import figures
from pytest_modeleval.audit.evidence import Evidence, Witness
from pytest_modeleval.audit.exclusions import Exclusions
from pytest_modeleval.audit.findings import Contradiction, NeverToldApart, runs_that_give_the_key
from pytest_modeleval.audit.models import Model
from pytest_modeleval.errors import brief, excerpt, some
from pytest_modeleval.records import Item
from pytest_modeleval.reports.escape import plain
from pytest_modeleval.reports.exchange import asked
from pytest_modeleval.runs.identity import keys_of

LONGEST_QUESTION = 100
LINE_WIDTH = 100
MOST_IDS = 5
"""That a line of evidence names."""
WEAK = "Such items are mostly just hard: a run gives the key, or too few good models agree."
NEVER_GIVEN = "These may be wrong keys, or only hard items."
HOW_TO_APPLY = (
    "Correcting a key is better than excluding it. Put `exclude` above the file's first [table], in place of "
    "any that is there, and then store the baseline again."
)


@dataclass(frozen=True)
class SuiteAudit:
    evidence: Evidence
    copies: list[list[Item]]
    """The groups that have an item of this suite."""
    conflicts: list[list[Item]]
    contradictions: list[Contradiction]
    never_given: list[Item]
    never_told_apart: NeverToldApart
    exclusions: Exclusions


def audit_lines(
    witnesses: Sequence[Witness], models: Sequence[Model], suites: Sequence[SuiteAudit], limit: int
) -> Iterator[str]:
    """`limit` is how many findings of each kind are given with their evidence. 0 is all."""
    yield f"{figures.count(len(witnesses), 'run')}, of {figures.count(len(models), 'unlike model')}."
    for model in models:
        if model.why:
            yield f"{some(witnesses[run].name for run in model.runs)} count as one: {model.why}."
    if len(models) < 2:
        yield "It takes two or more unlike models to contradict a key, and best three."

    for suite in suites:
        yield ""
        yield from _suite_lines(suite, limit)
    for suite in suites:
        if suite.exclusions.ids:
            yield ""
            yield from _exclude_lines(suite)
    yield ""
    yield HOW_TO_APPLY if any(suite.exclusions.ids for suite in suites) else "There is nothing to exclude."


def _suite_lines(suite: SuiteAudit, limit: int) -> Iterator[str]:
    evidence = suite.evidence
    yield f"{evidence.suite}: {figures.count(len(evidence.items), 'item')}"
    for witness, keys in zip(evidence.witnesses, evidence.keys, strict=True):
        if len(keys) < len(evidence.items):
            yield f"  {witness.name} has only {len(keys)} of them, with the same prompt and key."

    copies = [(group[0], _copy_text(group, evidence)) for group in suite.copies]
    yield from _section("Groups of copies", copies, limit)
    excluded = set(suite.exclusions.ids)
    if staying := sum(
        sum(_name(item, evidence) not in excluded for item in group) > 1 for group in suite.copies
    ):
        yield f"    In {staying} of them several stay, as their suites, other columns or scores differ."
    conflicts = [(group[0], _conflict_text(group, evidence)) for group in suite.conflicts]
    yield from _section("Prompts with different keys", conflicts, limit)
    if not evidence.has_answers:
        yield "  Keys are not checked, as no metric says which answer it read in a reply."
    else:
        contradicted = [(entry.item, _contradiction_text(entry, evidence)) for entry in suite.contradictions]
        weak = sum(not entry.is_strong for entry in suite.contradictions)
        caution = f"The evidence is weak for {weak}. {WEAK}" if weak else None
        yield from _section("Keys that unlike models contradict", contradicted, limit, caution)
        if never_given := [(item, _never_given_text(item, evidence)) for item in suite.never_given]:
            yield from _section("Other keys that no run gives", never_given, limit, NEVER_GIVEN)

    same = suite.never_told_apart
    if same.ids:
        yield f"  Never told apart: {len(same.ids)}"
    if same.wrong:
        wrong_ids = _some_ids(same.wrong, MOST_IDS if limit else len(same.wrong))
        yield f"    Of these, always wrong: {wrong_ids}"


def _section(
    heading: str, entries: list[tuple[Item, str]], limit: int, caution: str | None = None
) -> Iterator[str]:
    yield f"  {heading}: {len(entries)}"
    if caution:
        yield f"    {caution}"
    for item, text in entries[: limit or None]:
        yield f"    {text}"
        yield f"      {_question(item)}"
    if 0 < limit < len(entries):
        yield f"    And {len(entries) - limit} more (--limit 0 shows all)."


def _question(item: Item) -> str:
    *_, last_asked = [""] + [text for label, text in asked(item) if label != "answer"]
    # Another harness's prompt opens with its few-shot examples.
    last_asked = str(item.row.get("own_prompt") or last_asked)
    return excerpt(" ".join(last_asked[: 10 * LONGEST_QUESTION].split()), LONGEST_QUESTION)


def _some_ids(ids: Sequence[str], most: int = MOST_IDS) -> str:
    return some((excerpt(id_, 60) for id_ in ids), most)


def _name(item: Item, evidence: Evidence) -> str:
    return item.id if item.suite == evidence.suite else f"{item.suite}::{item.id}"


def _runs(positions: Sequence[int], evidence: Evidence) -> list[str]:
    return [evidence.witnesses[position].name for position in positions]


def _key(item: Item) -> str:
    """A key of several lines is a worked solution, which has its answer at the end."""
    return some(brief(re.sub(r"(?s)^.*\n", "... ", key.strip())) for key in keys_of(item))


def _copy_text(group: list[Item], evidence: Evidence) -> str:
    return _some_ids([_name(item, evidence) for item in group])


def _conflict_text(group: list[Item], evidence: Evidence) -> str:
    sides = []
    for item in group[:MOST_IDS]:
        runs = some(_runs(runs_that_give_the_key(evidence, item), evidence))
        sides.append(f"{excerpt(item.id, 60)} has {_key(item)}, given by {runs or 'no run'}")
    more = f"; and {len(group) - MOST_IDS} more" if len(group) > MOST_IDS else ""
    return "; ".join(sides) + more


def _contradiction_text(entry: Contradiction, evidence: Evidence) -> str:
    text = f"{excerpt(entry.item.id, 60)} has {_key(entry.item)}; "
    text += f"{brief(entry.answer)} is given by {some(_runs(list(entry.agreeing), evidence))}"
    if entry.for_key:
        text += f", and the key by {some(_runs(entry.for_key, evidence))}"
    return text if entry.is_strong else f"{text} (weak)"


def _never_given_text(item: Item, evidence: Evidence) -> str:
    answers = some(map(brief, _other_answers(item, evidence)), MOST_IDS)
    return f"{excerpt(item.id, 60)} has {_key(item)}; the runs give {answers}"


def _other_answers(item: Item, evidence: Evidence) -> list[str]:
    answers = (said[item.id].answer for said in evidence.said if item.id in said)
    return [answer for answer in answers if answer]


# The list to paste.


def _excluded_already(evidence: Evidence) -> list[str]:
    """As the suite's file had them. A marker's keys are not stored."""
    return [str(id_) for id_ in tomllib.loads(evidence.record.text or "").get("exclude", ())]


def _exclude_lines(suite: SuiteAudit) -> Iterator[str]:
    evidence, proposed = suite.evidence, suite.exclusions
    if evidence.record.text is None:
        yield f"# For {evidence.suite}. Keep the ids that it excludes already."
    else:
        yield f"# For {evidence.record.path}"
    yield "exclude = ["
    for why, ids in (
        ("excluded already", _excluded_already(evidence)),
        ("copies, of which another stays", proposed.copies),
        ("the same prompt has another key, which the models give", proposed.conflicts),
        ("no run gives the key, and unlike models agree on another answer", proposed.contradicted),
    ):
        if ids:
            yield f"  # {why}"
            yield from _wrapped([f"{_toml_string(id_)}," for id_ in ids])
    yield "]"


def _wrapped(words: list[str]) -> list[str]:
    """An id may hold a space, so this cannot be left to textwrap."""
    lines = [" "]
    for word in words:
        if len(lines[-1]) + len(word) >= LINE_WIDTH and lines[-1].strip():
            lines.append(" ")
        lines[-1] += f" {word}"
    return lines


def _toml_string(text: str) -> str:
    """It stays valid TOML when the command line escapes its output for a terminal."""
    quoted = json.dumps(text, ensure_ascii=False)
    if plain(quoted) == quoted:
        return quoted
    return '"' + "".join(char if char.isalnum() else f"\\U{ord(char):08x}" for char in text) + '"'


# JSON.


def audit_data(
    witnesses: Sequence[Witness], models: Sequence[Model], suites: Sequence[SuiteAudit]
) -> dict[str, Any]:
    return {
        "models": [
            {"runs": [witnesses[run].name for run in model.runs], "why": model.why} for model in models
        ],
        "suites": {suite.evidence.suite: _suite_data(suite) for suite in suites},
    }


def _suite_data(suite: SuiteAudit) -> dict[str, Any]:
    evidence = suite.evidence

    def with_key(item: Item) -> dict[str, Any]:
        for_key = _runs(runs_that_give_the_key(evidence, item), evidence)
        return {"id": item.id, "key": item.answer, "key_given_by": for_key}

    contradicted = []
    for entry in suite.contradictions:
        runs = _runs(list(entry.agreeing), evidence)
        against = {"answer": entry.answer, "given_by": runs, "strong": entry.is_strong}
        contradicted.append(with_key(entry.item) | against)
    return {
        "items": len(evidence.items),
        "copies": [[_name(item, evidence) for item in group] for group in suite.copies],
        "conflicts": [[with_key(item) for item in group] for group in suite.conflicts],
        "contradicted": contradicted,
        "never_given": [
            {"id": item.id, "key": item.answer, "answers": _other_answers(item, evidence)}
            for item in suite.never_given
        ],
        "never_told_apart": suite.never_told_apart.ids,
        "always_wrong": suite.never_told_apart.wrong,
        "exclude": [*_excluded_already(evidence), *suite.exclusions.ids],
    }
