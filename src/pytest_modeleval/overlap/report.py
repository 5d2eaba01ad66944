"""Words what `modeleval overlap` found: a summary for the terminal, and a Markdown report with quotations."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from pytest_modeleval.errors import some
from pytest_modeleval.overlap.passages import item_texts
from pytest_modeleval.overlap.search import KINDS, Match
from pytest_modeleval.overlap.signs import Familiar, Paraphrase
from pytest_modeleval.records import Item
from pytest_modeleval.reports.escape import block, inline
from pytest_modeleval.suites.load import Suite

TITLE = "# Overlap of"
"""Opens every report, and so shows that a file may be overwritten."""

_MOST_FILES_NAMED = 20


@dataclass(frozen=True)
class Findings:
    """What the command found. Its fields are the keys of the output of `--json`."""

    suite: str
    items: int
    train: list[str]
    matches: list[Match]
    paraphrases: list[Paraphrase] | None
    """None where the check was not asked for, as with `familiar`."""
    familiar: list[Familiar] | None


def summary(findings: Findings) -> list[str]:
    """A line for each check that was run, not yet escaped."""
    matches = findings.matches
    headline = f"{findings.suite}: {len(matches)} of {findings.items} items overlap the training data"
    if matches:
        counts = Counter(match.kind for match in matches)
        by_kind = ", ".join(f"{counts[kind]} {kind}" for kind in KINDS if counts[kind])
        headline += f" ({by_kind}): {some(match.id for match in matches)}"

    lines = [f"{headline}."]
    if findings.paraphrases is not None:
        lines.append(
            f"Sign only: other items close in meaning to training text: {len(findings.paraphrases)}."
        )
    if findings.familiar is not None:
        lines.append(f"Sign only: items that the model finds unusually likely: {len(findings.familiar)}.")
    return lines


def markdown(findings: Findings, suite: Suite) -> str:
    return "\n\n".join(_paragraphs(findings, suite)) + "\n"


def _paragraphs(findings: Findings, suite: Suite) -> Iterator[str]:
    items = {item.id: item for item in suite.items}
    yield f"{TITLE} {inline(findings.suite)} with training data"
    for line in summary(findings):
        yield inline(line, starts_line=True)
    files = inline(some(findings.train, _MOST_FILES_NAMED))
    yield f"Searched: {files}. This report quotes items: do not train on it."

    for kind in KINDS:
        matches = [match for match in findings.matches if match.kind == kind]
        if matches:
            yield f"## Matches: {kind}"
        for match in matches:
            yield from _quote_item(items[match.id], f"{match.share:.0%} of its 13-grams are in training")
            yield from _quote_training(match)
            if reason := suite.spec.accepted_overlap.get(match.id):
                yield f"The suite accepts this overlap: {inline(reason)}"

    if findings.paraphrases:
        yield "## Signs only: close in meaning"
        for paraphrase in findings.paraphrases:
            yield from _quote_item(items[paraphrase.id], f"cosine {paraphrase.similarity:.2f}")
            yield from _quote_training(paraphrase)

    if findings.familiar:
        yield "## Signs only: unusually likely under the model"
        for familiar in findings.familiar:
            yield from _quote_item(
                items[familiar.id], f"{familiar.deviations:.1f} deviations from the median"
            )


def _quote_item(item: Item, measure: str) -> Iterator[str]:
    yield f"### Item {inline(item.id)}: {measure}"
    yield block("\n".join(item_texts(item)))


def _quote_training(evidence: Match | Paraphrase) -> Iterator[str]:
    yield f"In {inline(evidence.file)}, line {evidence.line}:"
    yield block(evidence.text)
