"""One judged metric of a run: its replies, the judge's verdicts on them, and the labels that raters gave.

Three hashes decide how long a label and a check last:

    hash            covers                                       when it changes
    `rubric_hash`   the scorer and the question that it asks     all labels end
    a `ReplyName`   an item, and a reply with steps and context  that reply's labels end
    `judge_hash`    the judge's model and its prompt             the check ends, and the labels are reused

A pairwise metric's verdict is on a reply together with a baseline's, so a `ReplyName` then covers both.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from statistics import median_high, median_low
from typing import NamedTuple

from pytest_modeleval.comparison.schema import Baseline, ComparedRun
from pytest_modeleval.errors import Misuse
from pytest_modeleval.extensions import SCORERS
from pytest_modeleval.labels.judge_check.scales import Scale, scale_of
from pytest_modeleval.labels.schema import Line, ReplyName, Verdict, item_hash, reply_hash, short_hash
from pytest_modeleval.records import ORDER_CHANGED, Identity, Item, Key, Reply, column_name
from pytest_modeleval.runs.conversation import is_own_conversation
from pytest_modeleval.runs.identity import judge_identity
from pytest_modeleval.runs.schema import MetricRecord, Results, Run
from pytest_modeleval.scorers.judges.asking import PROMPT_TAG
from pytest_modeleval.scorers.judges.material import exchange, read_alike, shown_context
from pytest_modeleval.suites.templates import uses

QUESTION_OPTIONS = ("rubric", "reference")
"""Where a metric does not set one of these options, it comes from the row's column of that name."""
_JUDGE_SETTINGS = ("judge_tokens", "judge_decoding")
"""The options that change how the judge answers, and not the question."""
_FIRST_FORMAT_TO_SHOW_STEPS = 3
"""In earlier runs neither the judge nor the raters saw tool calls, so their labels do not name those."""


class JudgedReply(NamedTuple):
    """A reply that a judged metric applies to."""

    name: ReplyName
    key: Key
    item: Item
    reply: Reply
    verdict: int | None
    """The judge's own, even where a label stands in for it. None if the judge gave none."""
    against: Reply | None = None
    """For a pairwise metric, the baseline's reply."""
    order_changed: bool | None = None
    """Whether the verdict turned on the order. None unless the judge saw a pair in both."""


class Middle(NamedTuple):
    """The two middle labels of a reply, which are one unless its raters are split evenly."""

    low: int
    high: int

    @property
    def is_split(self) -> bool:
        return self.low != self.high


@dataclass(frozen=True)
class JudgedMetric:
    compared: ComparedRun
    suite: str
    name: str

    def __str__(self) -> str:
        return f"{self.suite}::{self.name}"

    @property
    def run(self) -> Run:
        return self.compared.run

    @property
    def record(self) -> MetricRecord:
        return self.run.manifest.suites[self.suite].metrics[self.name]

    @property
    def judge(self) -> Identity:
        assert self.record.judge is not None
        return self.record.judge

    @cached_property
    def scale(self) -> Scale:
        return scale_of(self.record)

    @property
    def _is_built_in(self) -> bool:
        return self.record.scorer in SCORERS.ours

    # The hashes.

    @cached_property
    def rubric_hash(self) -> str:
        """Names the question that raters answer."""
        options = {name: value for name, value in self.record.options.items() if name not in _JUDGE_SETTINGS}
        return short_hash(self.record.scorer, options, self.record.turns)

    @cached_property
    def judge_hash(self) -> str:
        """Names the judge and its prompt."""
        if self._is_built_in and PROMPT_TAG in (self.record.tools or ""):
            prompt = self.record.tools
        else:
            # Other scorers keep their prompt in their code.
            prompt = self.record.fingerprint
        return short_hash(*judge_identity(self.judge), prompt)

    @cached_property
    def item_hashes(self) -> dict[str, str]:
        """Each item's hash, by id. It covers its wording, its answer and the cells that the judge may see."""
        columns = self._columns_read()
        hashes = {}
        for item_id, item in self.run.items[self.suite].items():
            cells = {
                column: json.dumps(item.row[column], sort_keys=True, default=str)
                for column in columns
                if column in item.row
            }
            goal = [item.goal] if item.goal else []
            hashes[item_id] = item_hash(item, item.answer, cells, *goal)
        return hashes

    def _columns_read(self) -> set[str]:
        """The columns that the scorer may read. An edit to any other leaves an item's labels in force."""
        options = self.record.options
        columns: set[str] = set()
        for item in self.run.items[self.suite].values():
            columns.update(item.row)
        if not self._is_built_in or uses(options, "row"):
            return columns
        in_templates = {column for column in columns if column.isidentifier() and uses(options, column)}
        in_place_of_options = set(QUESTION_OPTIONS) - {column_name(name) for name in options}
        return in_templates | in_place_of_options

    def _name_of(self, item: Item, reply: Reply, against: Reply | None) -> ReplyName:
        content = self._content_hash(item, reply)
        if against:
            content = short_hash(content, self._content_hash(item, against))
        return ReplyName(item.id, self.item_hashes[item.id], content)

    def _content_hash(self, item: Item, reply: Reply) -> str:
        content = reply_hash(reply)
        # "It is refunded" is true after one tool call, and false without it.
        if self.run.manifest.format >= _FIRST_FORMAT_TO_SHOW_STEPS and is_own_conversation(item, reply):
            content = short_hash(content, exchange(item, reply))
        # Likewise, the same words may be true to one set of passages, and not to another.
        if context := self.context(item, reply):
            content = short_hash(content, context)
        return content

    def context(self, item: Item, reply: Reply) -> str:
        """What the judge was shown beside the reply, such as retrieved passages."""
        if not self._is_built_in:
            return ""
        try:
            return shown_context(self.record.options, item, reply)
        except Misuse:
            # The score has this error, and a rater may still label the reply.
            return ""

    # The replies and the judge's verdicts.

    def replies_in(self, results: Results) -> list[JudgedReply]:
        """One model's replies that the metric applies to, those on which the judge failed included."""
        if self.record.needs_baseline:
            return []
        return self._judged(results, {})

    def pairs_with(self, baseline: Baseline) -> list[JudgedReply]:
        """For a pairwise metric, the run's replies that differ from this baseline's. The rest are ties."""
        if not self.record.needs_baseline:
            return []
        differing = {}
        for key, theirs in baseline.results.replies.items():
            ours = self.run.results.replies.get(key)
            if key.suite != self.suite or ours is None or theirs.error is not None:
                continue
            if not read_alike(self.run.items[key.suite][key.id], ours, theirs):
                differing[key] = ours
        return self._judged(Results(differing, baseline.relative_scores), baseline.results.replies)

    def _judged(self, results: Results, baselines_replies: Mapping[Key, Reply]) -> list[JudgedReply]:
        items = self.run.items[self.suite]
        replies = []
        for key, reply in results.replies.items():
            if key.suite != self.suite or key.id not in items or reply.error is not None:
                continue
            score = results.scores.get(key, {}).get(self.name)
            if score is not None:
                score = score.unlabelled()
            if score is None or score.error:
                verdict = None
            elif score.value is not None and score.value in self.scale:
                verdict = score.value if isinstance(score.value, bool) else int(score.value)
            else:
                continue
            item, against = items[key.id], baselines_replies.get(key)
            counts = (score.counts if score is not None else None) or {}
            order_changed = bool(counts[ORDER_CHANGED]) if ORDER_CHANGED in counts else None
            name = self._name_of(item, reply, against)
            replies.append(JudgedReply(name, key, item, reply, verdict, against, order_changed))
        return replies

    @cached_property
    def run_replies(self) -> list[JudgedReply]:
        """The run's own replies. For a pairwise metric, each is there once for each baseline."""
        replies = self.replies_in(self.run.results)
        for baseline in self.compared.baselines:
            replies += self.pairs_with(baseline)
        return replies

    @cached_property
    def all_replies(self) -> list[JudgedReply]:
        """Every baseline's replies, and then the run's."""
        replies = []
        for baseline in self.compared.baselines:
            replies += self.replies_in(baseline.results)
        return replies + self.run_replies

    def is_off_scale(self) -> bool:
        """Whether the scorer gives values that raters cannot, so that no label could check its judge."""
        for results in self.compared.all_results():
            for key, scores in results.scores.items():
                value = scores[self.name].value if key.suite == self.suite and self.name in scores else None
                if value is not None and value not in self.scale:
                    return True
        return False

    # The raters' labels.

    def labels(self, lines: Iterable[Line]) -> list[Verdict]:
        """The labels that answer this metric's question, of this run's replies or of any other's."""
        of_suite = [line for line in lines if isinstance(line, Verdict) and line.suite == self.suite]
        return [label for label in of_suite if label.rubric == self.rubric_hash and label.value in self.scale]

    def human_labels(self, lines: Iterable[Line]) -> dict[ReplyName, Middle]:
        """For each reply, the median of each person's latest label. Of yeses and noes, the majority."""
        latest: dict[ReplyName, dict[str, int]] = defaultdict(dict)
        for label in self.labels(lines):
            if label.human:
                latest[label.name][label.rater] = label.value
        return {
            name: Middle(median_low(by_rater.values()), median_high(by_rater.values()))
            for name, by_rater in latest.items()
        }

    def only_imported(self, lines: Iterable[Line]) -> set[ReplyName]:
        """The replies whose human labels all came from a table."""
        by_people = [label for label in self.labels(lines) if label.human]
        imported = {label.name for label in by_people if label.imported}
        from_page = {label.name for label in by_people if not label.imported}
        return imported - from_page

    def picked(self, lines: Iterable[Line]) -> set[ReplyName]:
        """The replies that people labelled only because a table had them, or because it lacked them."""
        by_people = [label for label in self.labels(lines) if label.human]
        at_random = {label.name for label in by_people if not (label.imported or label.fills_in)}
        return {label.name for label in by_people} - at_random


def judged_metrics(compared: ComparedRun) -> list[JudgedMetric]:
    return [
        JudgedMetric(compared, suite, name)
        for suite, name, record in compared.run.manifest.metrics()
        if record.judge is not None
    ]
