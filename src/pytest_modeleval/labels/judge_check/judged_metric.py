"""One judged metric of a run: its replies, the judge's verdicts on them, and the labels that raters gave.

Three hashes decide how long a label and a check last:

    hash            covers                                       when it changes
    `rubric_hash`   the scorer and the question that it asks     all labels end
    a `ReplyName`   an item, and a reply with its context        that reply's labels end
    `judge_hash`    the judge's model and its prompt             the check ends, and the labels are reused
"""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from pytest_modeleval.comparison.schema import ComparedRun
from pytest_modeleval.errors import Misuse
from pytest_modeleval.extensions import SCORERS
from pytest_modeleval.labels.schema import Line, ReplyName, Verdict, item_hash, reply_hash, short_hash
from pytest_modeleval.records import Identity, Item, Key, Reply, column_name
from pytest_modeleval.runs.identity import judge_identity
from pytest_modeleval.runs.schema import MetricRecord, Results, Run
from pytest_modeleval.scorers.judges.asking import PROMPT_TAG
from pytest_modeleval.scorers.judges.rubric import shown_context
from pytest_modeleval.suites.templates import uses

QUESTION_OPTIONS = ("rubric", "reference")
"""Where a metric does not set one of these options, it comes from the row's column of that name."""
_JUDGE_SETTINGS = ("judge_tokens", "judge_decoding")
"""The options that change how the judge answers, and not the question."""


class JudgedReply(NamedTuple):
    """A reply that a judged metric applies to."""

    name: ReplyName
    key: Key
    item: Item
    reply: Reply
    verdict: bool | None
    """The judge's own, even where a label stands in for it. None if the judge gave none."""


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
            hashes[item_id] = item_hash(item, item.answer, cells)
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

    def _name_of(self, item: Item, reply: Reply) -> ReplyName:
        content = reply_hash(reply)
        # The same words may be true to one set of passages, and not to another.
        if context := self.context(item, reply):
            content = short_hash(content, context)
        return ReplyName(item.id, self.item_hashes[item.id], content)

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
        """The replies that the metric applies to, those on which the judge failed included."""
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
            elif isinstance(score.value, bool):
                verdict = score.value
            else:
                continue
            item = items[key.id]
            replies.append(JudgedReply(self._name_of(item, reply), key, item, reply, verdict))
        return replies

    @cached_property
    def _run_results(self) -> list[Results]:
        """The run's results. If the metric reads a baseline's reply, there is one set for each baseline."""
        if not self.record.needs_baseline:
            return [self.run.results]
        return [comparison.run.results for comparison in self.compared.comparisons()]

    @cached_property
    def run_replies(self) -> list[JudgedReply]:
        """The run's own replies. One that was judged against several baselines has its first verdict."""
        by_key: dict[Key, JudgedReply] = {}
        for results in self._run_results:
            for reply in self.replies_in(results):
                if reply.key not in by_key or by_key[reply.key].verdict is None:
                    by_key[reply.key] = reply
        return list(by_key.values())

    @cached_property
    def all_replies(self) -> list[JudgedReply]:
        """Every baseline's replies, and then the run's."""
        replies = []
        for baseline in self.compared.baselines:
            replies += self.replies_in(baseline.results)
        return replies + self.run_replies

    def gives_numbers(self) -> bool:
        """Labels are yes or no, so they cannot check a judge whose scores are numbers."""
        for results in self._run_results:
            for key, scores in results.scores.items():
                score = scores.get(self.name)
                if key.suite == self.suite and score is not None and not isinstance(score.value, bool | None):
                    return True
        return False

    # The raters' labels.

    def labels(self, lines: Iterable[Line]) -> list[Verdict]:
        """The labels that answer this metric's question, of this run's replies or of any other's."""
        return [
            line
            for line in lines
            if isinstance(line, Verdict) and line.suite == self.suite and line.rubric == self.rubric_hash
        ]

    def human_labels(self, lines: Iterable[Line]) -> dict[ReplyName, bool | None]:
        """For each reply, the majority of each person's latest label. None where they are split evenly."""
        latest: dict[ReplyName, dict[str, bool]] = defaultdict(dict)
        for label in self.labels(lines):
            if label.human:
                latest[label.name][label.rater] = label.value
        return {name: _majority(list(by_rater.values())) for name, by_rater in latest.items()}

    def only_imported(self, lines: Iterable[Line]) -> set[ReplyName]:
        """The replies whose human labels all came from a table."""
        by_people = [label for label in self.labels(lines) if label.human]
        imported = {label.name for label in by_people if label.imported}
        from_page = {label.name for label in by_people if not label.imported}
        return imported - from_page


def _majority(labels: list[bool]) -> bool | None:
    yeses, noes = labels.count(True), labels.count(False)
    return None if yeses == noes else yeses > noes


def judged_metrics(compared: ComparedRun) -> list[JudgedMetric]:
    return [
        JudgedMetric(compared, suite, name)
        for suite, name, record in compared.run.manifest.metrics()
        if record.judge is not None
    ]
