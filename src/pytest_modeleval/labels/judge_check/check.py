"""Decides whether a judged metric can be gated, and says why not.

There are two ways:

- The judge is *checked*: on enough sampled replies, its kappa with people's labels is high enough. The
  samples may come from other runs, as long as the judge and the rubric are the same.
- People have labelled every reply of the run and of each baseline. Their labels then *stand in* for the
  judge, however well it does.

Until then a suite may *trust* its judge, but not one that has had enough labels and has failed.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from shlex import quote
from typing import Any

from pytest_modeleval.errors import excerpt
from pytest_modeleval.figures import count
from pytest_modeleval.labels.agreement import (
    Agreement,
    Description,
    Pair,
    count_by_unit,
    kappa_text,
    measure,
    rate_data,
    rate_text,
)
from pytest_modeleval.labels.agreement import describe as describe_agreement
from pytest_modeleval.labels.judge_check.changed_judge import has_changed, verdicts_today
from pytest_modeleval.labels.judge_check.judged_metric import JudgedMetric, JudgedReply, Middle
from pytest_modeleval.labels.judge_check.sampling import (
    Weighted,
    is_fair,
    samples_of,
    stored_samples,
    weighted,
)
from pytest_modeleval.labels.judge_check.scales import YES_OR_NO
from pytest_modeleval.labels.schema import Line, ReplyName
from pytest_modeleval.stats.agreement import ENOUGH_KAPPA, ENOUGH_LABELS, Corrected, corrected_rate, is_enough

OFF_SCALE = (
    "The judge cannot be checked: it gives numbers that raters cannot. Make the scorer give true or false, "
    "or whole marks within bounds of 0 to 10."
)
_JUDGE_CHANGED = (
    "The judge has changed behind its name, so only the verdicts that it gave in this run count. "
    "To keep it, give it a new --modeleval-judge-revision."
)
_OTHER_JUDGE = "Earlier samples were drawn under another judge, prompt or rubric."
_NO_SAMPLE = (
    "There are labels, but the file that held their sample is gone. They count again once you have opened "
    "`modeleval review` on the labelled run, with the same --seed and --count."
)


@dataclass(frozen=True)
class JudgeCheck:
    problem: str | None
    """Why the judge does not count as checked, and what to do. None if it does."""
    pairs: list[Pair] = field(default_factory=list)
    """People's label and the judge's verdict, for each sampled reply that counts."""
    agreement: Agreement | None = None
    """None if there are no pairs."""
    corrected: Corrected | None = None
    """The run's rate, corrected for the judge's mistakes."""
    stand_ins: dict[ReplyName, int] | None = None
    """People's labels, if they cover every reply of the run and of each baseline."""
    remarks: list[str] = field(default_factory=list)
    """Sentences on labels that did not count, or not as their raters may expect."""
    order_changed: list[bool] = field(default_factory=list)
    """For each pair of the run that the judge saw in both orders, whether the order changed its verdict."""

    @property
    def can_gate(self) -> bool:
        return self.problem is None or self.stand_ins is not None

    @property
    def labelled(self) -> int:
        """How many of the judge's verdicts count toward its check."""
        return len(self.pairs)

    @property
    def has_failed(self) -> bool:
        """Whether there are enough labels to tell, and they show that the judge is not good enough."""
        kappa = self.agreement.kappa if self.agreement else None
        return kappa is not None and self.labelled >= ENOUGH_LABELS and not is_enough(kappa)

    @property
    def summary(self) -> str:
        """What the reports show beside the metric."""
        if self.stand_ins is not None:
            replies = count(len(self.stand_ins), "distinct reply", "distinct replies")
            return f"Human labels stand in for the judge: every reply is labelled ({replies})."
        if self.problem is not None:
            return self.problem
        assert self.agreement is not None
        kappa = f"{self.agreement.kappa_name} {kappa_text(self.agreement.kappa)}"
        summary = f"The judge is checked against human labels: {kappa}."
        if self.corrected:
            summary += f" Corrected for its mistakes: {_corrected_text(self.corrected)}."
        return summary


def check(metric: JudgedMetric, lines: Sequence[Line], folder: str = "RUN") -> JudgeCheck:
    """Compare a metric's judge with people's labels. `folder` is the run's, for the commands in messages."""
    if metric.is_off_scale():
        return JudgeCheck(OFF_SCALE)

    labels = metric.human_labels(lines)
    in_force = {name for name in labels if _is_in_force(name, metric)}
    imported = metric.only_imported(lines)
    picked = metric.picked(lines)
    fair_samples = [sample for sample in samples_of(metric, lines) if is_fair(sample, labels, picked)]
    sampled = weighted(fair_samples, in_force)

    today = verdicts_today(metric)
    judge_changed = has_changed(metric, [reply.drawn for reply in sampled], today)
    if judge_changed:
        sampled = [reply for reply in sampled if reply.drawn.name in today]

    pairs = _pairs(metric, sampled, labels, today)
    agreement = corrected = None
    if pairs:
        agreement = measure(pairs, list(metric.scale.names.values()), is_marks=metric.scale.is_marks)
    if agreement and metric.scale is YES_OR_NO:
        corrected = _corrected_rate(agreement, metric.run_replies)

    sampled_names = {reply.drawn.name for reply in sampled}
    remarks = _remarks_on_labels(
        split=len([name for name in sampled_names if labels[name].is_split]),
        by_models=len({label.name for label in metric.labels(lines) if not label.human}),
        unused_imports=len(imported - sampled_names),
        unused_fill_ins=len(picked - imported - sampled_names),
        outdated=len(labels) - len(in_force),
    )
    if judge_changed:
        remarks.append(_JUDGE_CHANGED)
    elif not sampled and _has_sample_of_other_judge(metric, lines):
        remarks.append(_OTHER_JUDGE)
    elif _has_lost_its_samples(metric, lines, in_force):
        remarks.append(_NO_SAMPLE)

    settled = _settled_labels(metric.all_replies, labels)
    left_to_label = len({reply.name for reply in metric.all_replies}) - len(settled)
    stand_ins = settled if settled and not left_to_label else None

    review_command = f"modeleval review {folder} --metric {quote(str(metric))}"
    problem = _problem(agreement, remarks, review_command, left_to_label if metric.all_replies else None)
    by_pair = {reply.name: reply.order_changed for reply in metric.run_replies}
    order_changed = [changed for changed in by_pair.values() if changed is not None]
    return JudgeCheck(problem, pairs, agreement, corrected, stand_ins, remarks, order_changed)


def _is_in_force(name: ReplyName, metric: JudgedMetric) -> bool:
    """Whether a label's item is still in the suite, as it was when it was labelled."""
    if name.id in metric.item_hashes:
        return metric.item_hashes[name.id] == name.item
    # A shard or a partial run lacks items that the suite still has.
    return len(metric.item_hashes) < metric.run.manifest.suites[metric.suite].size


def _pairs(
    metric: JudgedMetric,
    sampled: Sequence[Weighted],
    labels: Mapping[ReplyName, Middle],
    today: Mapping[ReplyName, int],
) -> list[Pair]:
    texts = {reply.name: excerpt(reply.reply.text) for reply in metric.all_replies if reply.name in labels}
    names, pairs = metric.scale.names, []
    for drawn, weight in sampled:
        verdict = today.get(drawn.name, drawn.verdict)
        # Dropping the replies that split the raters would flatter the judge, so they count against it.
        low, high = labels[drawn.name]
        label = low if abs(low - verdict) >= abs(high - verdict) else high
        text = texts.get(drawn.name)
        pairs.append(Pair(drawn.id, names[label], names[verdict], drawn.category, weight, text))
    return pairs


def _corrected_rate(agreement: Agreement, replies: Sequence[JudgedReply]) -> Corrected | None:
    if not replies or any(reply.verdict is None for reply in replies):
        return None
    hits, sizes = count_by_unit((reply.item, bool(reply.verdict)) for reply in replies)
    return corrected_rate(agreement.table, hits, sizes)


def _settled_labels(
    replies: Sequence[JudgedReply], labels: Mapping[ReplyName, Middle]
) -> dict[ReplyName, int]:
    """The labels of those replies on which people have a majority."""
    settled = {}
    for reply in replies:
        label = labels.get(reply.name)
        if label is not None and not label.is_split:
            settled[reply.name] = label.low
    return settled


def _has_sample_of_other_judge(metric: JudgedMetric, lines: Sequence[Line]) -> bool:
    for sample in stored_samples(lines):
        is_of_metric = sample.suite == metric.suite and sample.metric == metric.name
        if is_of_metric and (sample.rubric != metric.rubric_hash or sample.judge != metric.judge_hash):
            return True
    return False


def _has_lost_its_samples(metric: JudgedMetric, lines: Sequence[Line], labelled: set[ReplyName]) -> bool:
    """A label file need not hold its sample, so this can follow when another file is deleted."""
    for sample in stored_samples(lines):
        if sample.suite == metric.suite and sample.rubric == metric.rubric_hash:
            return False
    # A reply with no verdict can be labelled, and is in no sample.
    return bool(labelled - {reply.name for reply in metric.all_replies if reply.verdict is None})


# Wording.


def _remarks_on_labels(
    *, split: int, by_models: int, unused_imports: int, unused_fill_ins: int, outdated: int
) -> list[str]:
    """A sentence for each of these numbers of replies that is not zero."""
    counts = [
        (split, "where raters are split evenly, counted against the judge"),
        (by_models, "labelled by a model, which does not count"),
        (
            unused_imports,
            "with an imported label, which counts only in a random sample that is wholly labelled",
        ),
        (unused_fill_ins, "labelled to fill in an import, which counts only once its sample is all labelled"),
        (outdated, "labelled for an item that has since changed or gone"),
    ]
    return [f"{count(number, 'reply', 'replies')} {which}." for number, which in counts if number]


def _problem(
    agreement: Agreement | None, remarks: Sequence[str], review_command: str, left_to_label: int | None
) -> str | None:
    """Why the judge is not checked, and the two ways on. None if it is checked.

    `left_to_label` is None if the run has nothing to label, as when each reply is the same as the baseline's.
    """
    if agreement and is_enough(agreement.kappa):
        return None
    labelled = agreement.rate.n if agreement else 0
    if agreement is None or labelled < ENOUGH_LABELS:
        cause = f"people have labelled {labelled} of its verdicts, and it takes {ENOUGH_LABELS}"
        fix = "Label a sample"
    elif agreement.kappa is None:
        cause = f"it and the raters gave all {labelled} replies one verdict, which shows nothing"
        fix = "Label a run that has both verdicts"
    else:
        kappa = kappa_text(agreement.kappa)
        cause = f"its {agreement.kappa_name} with human labels is {kappa}, and it takes {ENOUGH_KAPPA}"
        fix = "Change the judge or the rubric and label a new sample"
    if left_to_label is None:
        ways_on = "It was asked about no reply of this run, so label another run with `modeleval review`."
    else:
        ways_on = (
            f"{fix} with `{review_command}`, or add --all and label every reply ({left_to_label} to go), "
            "so that labels replace the judge."
        )
    return " ".join([f"The judge is not checked: {cause}.", *remarks, ways_on])


def describe(result: JudgeCheck) -> Description:
    """The whole check, as `modeleval judge-check` prints it."""
    lines: list[str] = []
    data: dict[str, Any] = {"n": 0, "kappa": None}
    if result.agreement:
        agreement = describe_agreement(result.pairs, result.agreement, "human", "judge")
        lines += [*agreement.lines, ""]
        if result.agreement.is_yes_or_no:
            lines.append(_corrected_line(result.corrected))
        data |= agreement.data
    if result.order_changed:
        changed, judged = sum(result.order_changed), len(result.order_changed)
        lines.append(f"The order changed the verdict on {changed} of {judged} differing pairs.")
        data |= {"order_changed": changed, "judged": judged}

    # A summary that states a problem has the remarks in it already.
    conclusion = [result.summary, *(remark for remark in result.remarks if remark not in result.summary)]
    data |= {
        "corrected": _corrected_data(result.corrected),
        "checked": result.problem is None,
        "labels_stand_in": result.stand_ins is not None,
        "summary": " ".join(conclusion),
    }
    return Description(lines + conclusion, data)


def _corrected_line(corrected: Corrected | None) -> str:
    if corrected is None:
        return "No corrected rate: it needs a verdict on every reply, from a judge better than chance."
    return f"corrected rate  {_corrected_text(corrected)}"


def _corrected_text(corrected: Corrected) -> str:
    clipped = ", clipped to the range from 0 to 100%" if corrected.clipped else ""
    return rate_text(corrected.figure) + clipped


def _corrected_data(corrected: Corrected | None) -> dict[str, Any] | None:
    if corrected is None:
        return None
    return {**(rate_data(corrected.figure) or {}), "clipped": corrected.clipped}
