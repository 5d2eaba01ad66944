"""What happened to each reply, beside the baseline's."""

import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from pytest_modeleval import figures
from pytest_modeleval.analysis.measure import Gains
from pytest_modeleval.comparison.schema import Comparison
from pytest_modeleval.records import Item, Key, Reply, Score
from pytest_modeleval.reports.exchange import asked, said
from pytest_modeleval.runs.schema import Results

KINDS = ("lost", "won", "wrong", "cut-off", "error")
NO_GAINS = Gains({}, {})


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


@dataclass(frozen=True)
class ItemResult:
    key: Key
    item: Item
    reply: Reply
    baseline: Reply | None
    findings: list[Finding]


def applying_name(metric: str) -> str:
    """Whether a metric applies is listed like a metric of its own, for the replies where that moved."""
    return f"{metric} applies"


def item_results(comparison: Comparison, gains: Mapping[tuple[str, str], Gains]) -> Iterator[ItemResult]:
    """`gains` say which replies were lost or won. They are the ones that the gates count."""
    run = comparison.run
    baseline = comparison.baseline.results if comparison.baseline else Results()
    for key, reply in run.results.replies.items():
        scores = run.results.scores.get(key, {})
        before = baseline.scores.get(key, {})
        findings = []
        for name, record in run.manifest.suites[key.suite].metrics.items():
            if name not in scores:
                continue
            moved = gains.get((key.suite, name), NO_GAINS)
            gain = moved.value.get(key, 0.0)
            kinds = _kinds(reply, scores[name], before.get(name), record.lower_is_better, gain)
            findings.append(
                Finding(name, record.lower_is_better, kinds, scores[name], before.get(name), gain)
            )
            if gain := moved.applies.get(key, 0.0):
                kinds = frozenset(["won" if gain > 0 else "lost"])
                findings.append(
                    Finding(applying_name(name), False, kinds, Score(gain > 0), Score(gain < 0), gain)
                )
        earlier = baseline.replies.get(key)
        yield ItemResult(key, run.items[key.suite][key.id], reply, earlier, findings)


def _kinds(
    reply: Reply, score: Score, before: Score | None, lower_is_better: bool, gain: float
) -> frozenset[str]:
    short = score.out_of is not None and score.value != (0 if lower_is_better else score.out_of)
    wrong = score.value is lower_is_better or short
    error = bool(score.error or (before is not None and before.error))
    return frozenset(
        k for k, holds in zip(KINDS, (gain < 0, gain > 0, wrong, reply.cut_off, error), strict=True) if holds
    )


def item_lines(result: ItemResult) -> Iterator[str]:
    """For a terminal: the prompt, both replies, and each score with its reason."""
    key, item = result.key, result.item
    what = ", ".join(" ".join([f.metric, *(k for k in KINDS if k in f.kinds)]) for f in result.findings)
    yield f"{key.suite}::{key.id}{f' trial {key.trial}' if key.trial else ''} ({what})"
    yield from (_field(*part) for part in asked(item))
    for label, reply in (("baseline", result.baseline), ("reply", result.reply)):
        if reply:
            yield _field(label, _output(item, reply))
            for finding in result.findings:
                if score := _score_of(finding.baseline if label == "baseline" else finding.score):
                    yield _field("", f"-> {finding.metric} = {score}")
    yield ""


def _output(item: Item, reply: Reply) -> str:
    if reply.error:
        return f"(error: {reply.error})"
    # A single output is printed exactly as it was written.
    single = reply.output and not (reply.turn_outputs or reply.transcript or reply.calls)
    parts = [("", reply.output)] if single else said(item, reply)
    lines = (f"{label}: {text}" if label else text for label, text in parts)
    return "\n".join(lines) + " (cut off)" * reply.cut_off


def _score_of(score: Score | None) -> str:
    if score is None:
        return ""
    why = score.error or score.why
    return value_of(score) + (f": {why}" if why else "")


def value_of(score: Score) -> str:
    """A score's value in words."""
    if score.error is not None or score.value is None:
        return "does not apply" if score.error is None else "error"
    if isinstance(score.value, bool):
        return str(score.value).lower()
    value = figures.number(score.value, False)
    # A fraction, such as of a thousand words, means nothing without its unit, which the reason gives.
    if not score.out_of or (score.out_of % 1 and score.why):
        return value
    return f"{value} of {figures.number(score.out_of, False)}"


def _field(label: str, text: str) -> str:
    return f"  {label:<9}" + textwrap.indent(text, " " * 11)[11 if text.partition("\n")[0].strip() else 0 :]
