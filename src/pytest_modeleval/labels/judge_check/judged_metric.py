"""A judged metric's replies, as labels name them."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from pytest_modeleval.comparison.schema import ComparedRun
from pytest_modeleval.errors import Misuse
from pytest_modeleval.extensions import SCORERS
from pytest_modeleval.labels.store import Line, Verdict, item_hash, reply_hash, short_hash
from pytest_modeleval.records import Item, Key, Reply, Score, column_name
from pytest_modeleval.runs.identity import judge_identity
from pytest_modeleval.runs.schema import MetricRecord, Results, Run
from pytest_modeleval.scorers.judges.asking import PROMPT_TAG
from pytest_modeleval.scorers.judges.rubric import shown_context
from pytest_modeleval.suites.templates import uses

_JUDGE_SETTINGS = ("judge_tokens", "judge_decoding")
"""The options that change how the judge answers, and not the question."""


class ReplyName(NamedTuple):
    """An item's id, with hashes of the item and of a reply. It is the same in every run."""

    id: str
    item: str
    reply: str


class JudgedReply(NamedTuple):
    """A reply that a judged metric applies to."""

    name: ReplyName
    key: Key
    item: Item
    reply: Reply
    verdict: bool | None
    """None where the judge gave none."""


@dataclass(frozen=True)
class JudgedMetric:
    compared: ComparedRun
    suite: str
    metric: str

    def __str__(self) -> str:
        return f"{self.suite}::{self.metric}"

    @cached_property
    def run(self) -> Run:
        """If the metric reads a baseline's reply, its scores are those against the first baseline."""
        return self.compared.comparisons()[0].run

    @property
    def record(self) -> MetricRecord:
        return self.run.manifest.suites[self.suite].metrics[self.metric]

    @property
    def rubric(self) -> str:
        """Names the question that raters answer."""
        options = {key: value for key, value in self.record.options.items() if key not in _JUDGE_SETTINGS}
        return short_hash(self.record.scorer, options, self.record.turns)

    @property
    def judge(self) -> str:
        """Names the judge and its prompt. Moving its folder or running it elsewhere changes neither."""
        record, model = self.record, self.record.judge
        assert model is not None
        # Other scorers keep their prompt in their code.
        ours = record.scorer in SCORERS.ours and PROMPT_TAG in (record.tools or "")
        prompt = record.tools if ours else record.fingerprint
        return short_hash(*judge_identity(model), prompt)

    @cached_property
    def item_hashes(self) -> dict[str, str]:
        """Each item's hash, by id. It covers the columns that a rubric or a reference can come from."""
        items = self.run.items[self.suite]
        columns = {column for item in items.values() for column in item.row}
        read = {c for c in columns if c.isidentifier() and uses(self.record.options, c)}
        read |= {"rubric", "reference"} - set(map(column_name, self.record.options))
        if self.record.scorer not in SCORERS.ours or uses(self.record.options, "row"):
            read = columns
        return {
            id_: item_hash(
                item,
                item.answer,
                {c: json.dumps(item.row[c], sort_keys=True, default=str) for c in read if c in item.row},
            )
            for id_, item in items.items()
        }

    def context(self, item: Item, reply: Reply) -> str:
        """What the judge was shown beside the reply, such as retrieved passages."""
        try:
            return (
                shown_context(self.record.options, item, reply) if self.record.scorer in SCORERS.ours else ""
            )
        except Misuse:
            # The score has this error, and a rater may still label the reply.
            return ""

    def baselines_cases(self) -> list[JudgedReply]:
        """Those of every baseline's replies, and the run's own as scored against further baselines."""
        all_results = [baseline.results for baseline in self.compared.baselines]
        if self.record.needs_baseline:
            all_results += [comparison.run.results for comparison in self.compared.comparisons()[1:]]
        return [case for results in all_results for case in self.cases(results)]

    def cases(self, results: Results) -> list[JudgedReply]:
        """The replies that the metric applies to, with or without a verdict."""
        hashes, found = self.item_hashes, []
        for key, reply in results.replies.items():
            if key.suite != self.suite or key.id not in hashes or reply.error is not None:
                continue
            score = results.scores.get(key, {}).get(self.metric, Score(None, error="not made")).unlabelled()
            if score.error or isinstance(score.value, bool):
                item = self.run.items[self.suite][key.id]
                # The same words may be true to one set of passages, and not to another.
                context, words = self.context(item, reply), reply_hash(reply)
                name = ReplyName(key.id, hashes[key.id], short_hash(words, context) if context else words)
                verdict = None if score.error else bool(score.value)
                found.append(JudgedReply(name, key, item, reply, verdict))
        return found

    def gives_numbers(self) -> bool:
        scores = (found for key, found in self.run.results.scores.items() if key.suite == self.suite)
        return any(not isinstance(s[self.metric].value, bool | None) for s in scores if self.metric in s)

    def labels(self, lines: Iterable[Line]) -> Iterator[tuple[ReplyName, Verdict]]:
        rubric = self.rubric
        for line in lines:
            if isinstance(line, Verdict) and (line.suite, line.rubric) == (self.suite, rubric):
                yield ReplyName(line.id, line.item, line.reply), line

    def only_imported(self, lines: Iterable[Line]) -> set[ReplyName]:
        """The replies whose human labels all came from a table."""
        human = [(name, label.imported) for name, label in self.labels(lines) if label.human]
        return {name for name, _ in human} - {name for name, imported in human if not imported}

    def human_labels(self, lines: Iterable[Line]) -> dict[ReplyName, bool | None]:
        """The majority of each person's latest label; None where they are split evenly."""
        votes: dict[ReplyName, dict[str, int]] = defaultdict(dict)
        for name, label in self.labels(lines):
            if label.human:
                votes[name][label.rater] = 1 if label.value else -1
        leads = {name: sum(cast.values()) for name, cast in votes.items()}
        return {name: lead > 0 if lead else None for name, lead in leads.items()}


def judged_metrics(compared: ComparedRun) -> list[JudgedMetric]:
    return [
        JudgedMetric(compared, suite, metric)
        for suite, metric, record in compared.run.manifest.metrics()
        if record.judge is not None
    ]
