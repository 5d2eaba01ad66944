"""What happened to each reply, beside the baseline's. `modeleval show` and report.html both list these."""

import re
import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from pytest_modeleval import figures
from pytest_modeleval.analysis.measure import Gains
from pytest_modeleval.causes.replies import CAUSES
from pytest_modeleval.causes.scope import applying_name, is_wrong
from pytest_modeleval.comparison.schema import Comparison
from pytest_modeleval.records import Item, Key, Reply, Score
from pytest_modeleval.reports.exchange import asked, said
from pytest_modeleval.runs.schema import Results
from pytest_modeleval.scorers.declare import traits_named

KINDS = ("lost", "won", "wrong", "cut-off", "unread", "error")
"""What can happen to a reply, and so what a reader can filter by. One reply may be of several kinds."""
NO_GAINS = Gains({}, {})
LABEL_WIDTH = 9
TEXT_MARGIN = " " * (2 + LABEL_WIDTH)

# pytest cuts the middle out of a long repr, so a record is known by its first field and by how it ends.
_REPLY = re.compile(r"\bReply\(output=.{0,5000}?\}\)(?=[.,)]|$| (?:==|!=|is|in) )", re.MULTILINE)
_ITEM = re.compile(r"\bItem\(suite=.{0,5000}?(?:calls|user_opens)=(?:None|True|False)\)")


@dataclass(frozen=True)
class Finding:
    """What one metric found in one reply."""

    metric: str
    lower_is_better: bool
    kinds: frozenset[str]
    score: Score
    baseline: Score | None
    gain: float
    """This reply's part in the metric's change, above zero where it is for the better."""
    shows_extracted: bool = False

    def reason(self, score: Score) -> str | None:
        """What is said of one of its two scores."""
        if self.shows_extracted and score.extracted and not score.error:
            return f"{score.why}\n{score.extracted}"
        return score.error or (score.why and without_records(score.why))


@dataclass(frozen=True)
class ItemResult:
    """One trial of one item."""

    key: Key
    item: Item
    reply: Reply
    baseline: Reply | None
    findings: list[Finding]
    cause: str | None = None
    """Why it is lost or wrong in these findings, where that has been worked out."""


def item_results(comparison: Comparison, gains: Mapping[tuple[str, str], Gains]) -> Iterator[ItemResult]:
    """One for each of the run's replies, in its order.

    `gains` say, by suite and metric, which replies were lost or won. The gates count the same ones.
    """
    run = comparison.run
    baseline = comparison.baseline.results if comparison.baseline else Results()
    shows_extracted = {
        (suite, metric): traits_named(record.scorer).display.shows_extracted
        for suite, metric, record in run.manifest.metrics()
    }
    for key, reply in run.results.replies.items():
        scores = run.results.scores.get(key, {})
        baseline_scores = baseline.scores.get(key, {})
        findings = []
        for metric, record in run.manifest.suites[key.suite].metrics.items():
            if metric not in scores:
                continue
            score, baseline_score = scores[metric], baseline_scores.get(metric)
            metric_gains = gains.get((key.suite, metric), NO_GAINS)
            gain = metric_gains.value.get(key, 0.0)
            kinds = _kinds(reply, score, baseline_score, record.lower_is_better, gain)
            if record.pairwise and "error" not in kinds:
                # The baseline's side is a tie by definition, and would read as a judge's verdict.
                baseline_score = None
            is_listed = shows_extracted[key.suite, metric]
            findings.append(
                Finding(metric, record.lower_is_better, kinds, score, baseline_score, gain, is_listed)
            )
            if applying_gain := metric_gains.applies.get(key):
                findings.append(_applying_finding(metric, applying_gain))
        yield ItemResult(key, run.items[key.suite][key.id], reply, baseline.replies.get(key), findings)


def _kinds(
    reply: Reply, score: Score, baseline_score: Score | None, lower_is_better: bool, gain: float
) -> frozenset[str]:
    kinds = []
    if gain < 0:
        kinds.append("lost")
    if gain > 0:
        kinds.append("won")
    if is_wrong(score, lower_is_better):
        kinds.append("wrong")
    if reply.cut_off:
        kinds.append("cut-off")
    if score.unread:
        kinds.append("unread")
    if score.error or (baseline_score is not None and baseline_score.error):
        kinds.append("error")
    return frozenset(kinds)


def _applying_finding(metric: str, gain: float) -> Finding:
    """That a metric applies in only one of the two runs, as a true/false metric of its own."""
    applies_now = gain > 0
    return Finding(
        metric=applying_name(metric),
        lower_is_better=False,
        kinds=frozenset(["won" if applies_now else "lost"]),
        score=Score(applies_now),
        baseline=Score(not applies_now),
        gain=gain,
    )


def without_records(reason: str) -> str:
    """A failed test's message, with the fixtures' names where pytest spelt out all of their fields.

    The reply and the item stand beside it wherever it is shown, and would bury what the assert compared.
    """
    return _ITEM.sub("item", _REPLY.sub("reply", reason))


def item_lines(result: ItemResult) -> Iterator[str]:
    """For a terminal: the prompt, both replies, and each score with its reason. Not escaped."""
    yield _heading(result)
    for label, text in asked(result.item):
        yield _field(label, text)
    if result.baseline:
        yield _field("baseline", _output(result.item, result.baseline))
        for finding in result.findings:
            if finding.baseline is not None:
                yield _score_field(finding, finding.baseline)
    yield _field("reply", _output(result.item, result.reply))
    for finding in result.findings:
        yield _score_field(finding, finding.score)
    if result.cause:
        yield _field("cause", f"{result.cause}: {CAUSES[result.cause]}")
    yield ""


def _heading(result: ItemResult) -> str:
    """`quiz::12 trial 1 (correct lost wrong, polite)`."""
    key = result.key
    name = f"{key.suite}::{key.id}"
    if key.trial:
        name += f" trial {key.trial}"
    outcomes = []
    for finding in result.findings:
        kinds = [kind for kind in KINDS if kind in finding.kinds]
        outcomes.append(" ".join([finding.metric, *kinds]))
    return f"{name} ({', '.join(outcomes)})"


def _output(item: Item, reply: Reply) -> str:
    if reply.error:
        return f"(error: {reply.error})"
    if reply.output and not (reply.turn_outputs or reply.transcript or reply.calls):
        # A single output is printed exactly as it was written.
        output = reply.output
    else:
        output = "\n".join(f"{label}: {text}" if label else text for label, text in said(item, reply))
    return f"{output} (cut off)" if reply.cut_off else output


def _score_field(finding: Finding, score: Score) -> str:
    text = f"-> {finding.metric} = {value_of(score)}"
    if reason := finding.reason(score):
        text += f": {reason}"
    return _field("", text)


def value_of(score: Score) -> str:
    """A score's value in words."""
    if score.error is not None:
        return "error"
    if score.value is None:
        return "does not apply"
    if isinstance(score.value, bool):
        return str(score.value).lower()
    value = figures.number(score.value, False)
    if not score.out_of:
        return value
    # A fraction, such as of a thousand words, means nothing without its unit, which the reason gives.
    if score.out_of % 1 and score.why:
        return value
    return f"{value} of {figures.number(score.out_of, False)}"


def _field(label: str, text: str) -> str:
    """A label, with a text of any number of lines to its right."""
    indented = textwrap.indent(text, TEXT_MARGIN)
    # The label takes the place of the first line's margin. A blank line was given none.
    if text.partition("\n")[0].strip():
        indented = indented[len(TEXT_MARGIN) :]
    return f"  {label:<{LABEL_WIDTH}}{indented}"
