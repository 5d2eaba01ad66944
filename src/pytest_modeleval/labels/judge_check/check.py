"""Holds a run's judge against the labels that people gave."""

from collections.abc import Sequence
from dataclasses import dataclass
from shlex import quote
from typing import Any

from pytest_modeleval.errors import excerpt
from pytest_modeleval.figures import count
from pytest_modeleval.labels import agreement
from pytest_modeleval.labels.agreement import Agreement, Pair, kappa_text, rate_data, rate_text, word
from pytest_modeleval.labels.judge_check.changed_judge import has_changed, verdicts_today
from pytest_modeleval.labels.judge_check.judged_metric import JudgedMetric, JudgedReply, ReplyName
from pytest_modeleval.labels.judge_check.sampling import is_fair, name_of, samples_of, weighted
from pytest_modeleval.labels.store import Line, ReviewSample
from pytest_modeleval.stats.agreement import ENOUGH_KAPPA, ENOUGH_LABELS, Corrected, corrected_rate, is_enough


@dataclass(frozen=True)
class JudgeCheck:
    pairs: list[Pair]
    found: Agreement | None
    corrected: Corrected | None
    stand_ins: dict[ReplyName, bool] | None
    """People's labels, if they cover every reply of the run and of its baseline."""
    problem: str | None
    """Why the judge does not count as checked, and what to do."""
    remarks: list[str]

    @property
    def can_gate(self) -> bool:
        return self.problem is None or self.stand_ins is not None

    @property
    def summary(self) -> str:
        if self.stand_ins is not None:
            replies = count(len(self.stand_ins), "distinct reply", "distinct replies")
            return f"Human labels stand in for the judge: every reply is labelled ({replies})."
        if self.problem or not self.found:
            return self.problem or ""
        text = f"The judge is checked against human labels: kappa {kappa_text(self.found.kappa)}."
        return text + (
            f" Corrected for its mistakes: {_corrected(self.corrected)}." if self.corrected else ""
        )


def check(metric: JudgedMetric, lines: Sequence[Line], folder: str = "RUN") -> JudgeCheck:
    """Compare a metric's judge with people's labels. `folder` is the run's, for the commands in messages."""
    if metric.gives_numbers():
        cause = "The judge cannot be checked: it gives numbers, and labels are yes or no. "
        return JudgeCheck([], None, None, None, cause + "Make the scorer give true or false.", [])
    own = metric.cases(metric.run.results)
    cases = own + metric.baselines_cases()
    labels = metric.human_labels(lines)
    items = metric.item_hashes
    part = len(items) < metric.run.manifest.suites[metric.suite].size
    current = {name for name in labels if items.get(name.id, name.item if part else None) == name.item}
    imported = metric.only_imported(lines)
    drawn = weighted([s for s in samples_of(metric, lines) if is_fair(s, labels, imported)], current)
    today = verdicts_today(metric)
    changed = has_changed(metric, [one for one, _ in drawn], today)
    if changed:
        drawn = [(one, weight) for one, weight in drawn if name_of(one) in today]
    texts = {case.name: excerpt(case.reply.text) for case in cases if case.name in labels}
    pairs = []
    for one, weight in drawn:
        # Dropping the replies that split the raters would flatter the judge.
        label = labels[name_of(one)]
        verdict = today.get(name_of(one), one.verdict)
        human = word(not verdict if label is None else label)
        pairs.append(Pair(one.id, human, word(verdict), one.category, weight, texts.get(name_of(one))))
    found = agreement.measure(pairs) if pairs else None

    settled = {case.name: label for case in cases if (label := labels.get(case.name)) is not None}
    left = len({case.name for case in cases}) - len(settled)
    split = sum(labels[name_of(one)] is None for one, _ in drawn)
    by_models = len({name for name, label in metric.labels(lines) if not label.human})
    counted = {
        "where raters are split evenly, counted against the judge": split,
        "labelled by a model, which does not count": by_models,
        "with an imported label, which counts only in a random sample that is wholly labelled": len(
            imported - {name_of(one) for one, _ in drawn}
        ),
        "labelled for an item that has since changed or gone": len(labels) - len(current),
    }
    remarks = [f"{count(n, 'reply', 'replies')} {what}." for what, n in counted.items() if n]
    if changed:
        remarks.append(
            "The judge has changed behind its name, so only the verdicts that it gave in this run count. "
            "To keep it, give it a new --modeleval-judge-revision."
        )
    elif not drawn and _was_sampled_before(metric, lines):
        remarks.append("Earlier samples were drawn under another judge, prompt or rubric.")
    problem = _problem(found, remarks, f"modeleval review {folder} --metric {quote(str(metric))}", left)
    corrected = _corrected_rate(found, own) if found else None
    return JudgeCheck(pairs, found, corrected, settled if settled and not left else None, problem, remarks)


def describe(found: JudgeCheck) -> tuple[list[str], dict[str, Any]]:
    lines, data = agreement.describe(found.pairs, "human", "judge") if found.pairs else ([], {})
    if found.corrected:
        lines += ["", f"corrected rate  {_corrected(found.corrected)}"]
    elif found.pairs:
        lines += [
            "",
            "No corrected rate: it needs a verdict on every reply, from a judge better than chance.",
        ]
    said = [found.summary, *(remark for remark in found.remarks if remark not in found.summary)]
    corrected = found.corrected and {
        **(rate_data(found.corrected.figure) or {}),
        "clipped": found.corrected.clipped,
    }
    return [*lines, *said], {"n": 0, "kappa": None} | data | {
        "corrected": corrected,
        "checked": found.problem is None,
        "labels_stand_in": found.stand_ins is not None,
        "summary": " ".join(said),
    }


def _corrected(found: Corrected) -> str:
    return rate_text(found.figure) + (", clipped to the range from 0 to 100%" if found.clipped else "")


def _was_sampled_before(metric: JudgedMetric, lines: Sequence[Line]) -> bool:
    samples = (line for line in lines if isinstance(line, ReviewSample))
    same = (s for s in samples if (s.suite, s.metric) == (metric.suite, metric.metric))
    return any((s.rubric, s.judge) != (metric.rubric, metric.judge) for s in same)


def _corrected_rate(found: Agreement, cases: Sequence[JudgedReply]) -> Corrected | None:
    if not cases or any(case.verdict is None for case in cases):
        return None
    hits, sizes = agreement.by_cluster((case.item, bool(case.verdict)) for case in cases)
    return corrected_rate(found.table, hits, sizes)


def _problem(found: Agreement | None, remarks: Sequence[str], review: str, left: int) -> str | None:
    if found and is_enough(found.kappa):
        return None
    if not found or found.agreement.n < ENOUGH_LABELS:
        n = found.agreement.n if found else 0
        cause = f"people have labelled {n} of its verdicts, and it takes {ENOUGH_LABELS}"
        fix = f"Label a sample with `{review}`"
    elif found.kappa is None:
        cause = f"it and the raters gave all {found.agreement.n} replies one verdict, which shows nothing"
        fix = f"Label a run that has both verdicts with `{review}`"
    else:
        cause = f"its kappa with human labels is {kappa_text(found.kappa)}, and it takes {ENOUGH_KAPPA}"
        fix = f"Change the judge or the rubric and label a new sample with `{review}`"
    instead = f"or add --all and label every reply ({left} to go), so that labels replace the judge."
    return " ".join([f"The judge is not checked: {cause}.", *remarks, f"{fix},", instead])
