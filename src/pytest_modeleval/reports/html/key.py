"""The key under the table of results. It explains the marks and words that this page has, and no others."""

from typing import NamedTuple

from pytest_modeleval.reports.html.forest import Group, verdict_tone
from pytest_modeleval.reports.meanings import CHANGE_VERDICTS, terms_in
from pytest_modeleval.reports.tables import COLUMNS, ReportColumn

BAR_OF_A_CHANGE = (
    "The dot is the change, the bar is its 95% interval, and the dark line is no change; "
    "left of that is worse, unless lower is better."
)
BAR_OF_A_SCORE = "The dot is the score, and the bar is its 95% interval."
BLUE = "The line is advisory, is a slice or has no baseline, so only a limit in the suite could fail it."
NO_TONE = ""


class Entry(NamedTuple):
    term: str
    meaning: str
    tone: str | None = None
    """If the term has a colour, the class in page.css in which a sample bar is drawn beside it."""


def key(groups: list[Group], columns: list[ReportColumn], other_texts: list[str]) -> list[Entry]:
    """`groups` are those of the results and of the slices, and `columns` the ones that are shown."""
    texts = [*other_texts, *(column.heading for column in columns)]
    for group in groups:
        texts += group.remarks
        for bar in group.lines:
            # A category's label is the user's own text, and may be any word.
            if bar.line.row is None or bar.line.row.category is None:
                texts.append(bar.line.label)
            texts += [column.cell(bar.line) for column in columns]
    words = [Entry(term, meaning) for term, meaning in terms_in(texts)]
    return [*_bars(groups), *_verdicts(groups), *words]


def _bars(groups: list[Group]) -> list[Entry]:
    drawn = [(group, bar) for group in groups for bar in group.lines if bar.mark]
    meanings = []
    if any(group.zero is not None for group, _ in drawn):
        meanings.append(BAR_OF_A_CHANGE)
    if any(group.zero is None for group, _ in drawn):
        meanings.append("With no change to show: " + BAR_OF_A_SCORE.lower() if meanings else BAR_OF_A_SCORE)
    entries = [Entry("dot and bar", " ".join(meanings))] if meanings else []
    if any(bar.tone == NO_TONE for _, bar in drawn):
        entries.append(Entry("blue", BLUE, NO_TONE))
    return entries


def _verdicts(groups: list[Group]) -> list[Entry]:
    bars = [bar for group in groups for bar in group.lines]
    written = {COLUMNS[-1].cell(bar.line).lower() for bar in bars}
    tones = {bar.tone for bar in bars}
    entries = []
    for verdict, meaning in CHANGE_VERDICTS.items():
        if verdict in written:
            tone = verdict_tone(verdict)
            entries.append(Entry(verdict, meaning, tone if tone in tones else None))
    return entries
