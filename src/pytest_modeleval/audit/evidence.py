"""Lines up several runs, item by item.

A suite is audited as it stood in the last of the runs that has it. Another run has a say on an item only if
it was asked the same and held to the same key, under whatever id. The baselines that a run stores count as
runs too. They are free evidence, and they show what that run lost.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from pytest_modeleval.causes.keys import is_unread, plain_words, reads_the_key
from pytest_modeleval.comparison.schema import ComparedRun
from pytest_modeleval.metrics.records import is_usage
from pytest_modeleval.records import Identity, Item, Key, Reply, Score, digest
from pytest_modeleval.runs.identity import substance
from pytest_modeleval.runs.schema import Results, Run, SuiteRecord, gated_metrics
from pytest_modeleval.scorers.answer_keys import options_of
from pytest_modeleval.scorers.declare import traits_named

Values = tuple[tuple[float | None, ...], ...]
"""For each metric, the value of each trial."""

_DIGITS_COMPARED = 4
"""Batching alone moves a log-probability's further digits."""


class Witness(NamedTuple):
    """A run, or a baseline that is stored in one."""

    name: str
    model: Identity
    run: Run
    """It has the items and the suites."""
    results: Results


class Said(NamedTuple):
    """How one run answered one item."""

    gives_key: bool
    """In any trial."""
    other: str | None
    """The other answer that most of its trials give, in a spelling that is the same for every run."""
    answer: str | None
    reply: Reply
    """These two are of a typical trial, and as it gave them."""


def witnesses_of(runs: Mapping[str, ComparedRun]) -> list[Witness]:
    witnesses = []
    for name, compared in runs.items():
        run = compared.run
        witnesses.append(Witness(name, run.manifest.subject.model, run, run.results))
    for name, compared in runs.items():
        for baseline in compared.baselines:
            model = baseline.record.subject.model
            is_known = any(
                witness.model == model and witness.results.scores == baseline.results.scores
                for witness in witnesses
            )
            if not is_known:
                witnesses.append(
                    Witness(f"{baseline.name} (in {name})", model, compared.run, baseline.results)
                )
    return witnesses


@dataclass(frozen=True)
class Evidence:
    """What the runs show of one suite. Every list with an entry for each run is in the witnesses' order."""

    suite: str
    run: Run
    """The one whose items are audited."""
    witnesses: list[Witness]

    @property
    def record(self) -> SuiteRecord:
        return self.run.manifest.suites[self.suite]

    @property
    def items(self) -> dict[str, Item]:
        return self.run.items[self.suite]

    @cached_property
    def metrics(self) -> list[str]:
        """Those that say how good one model's reply is."""
        records = self.record.metrics
        return [
            metric
            for metric in gated_metrics(self.record)
            if not (is_usage(records[metric]) or records[metric].needs_baseline)
        ]

    @cached_property
    def key_metric(self) -> str | None:
        """The first true/false metric that reads the key. One that says what it read is preferred."""
        scores = [scores for key, scores in self.run.results.scores.items() if key.suite == self.suite]
        true_or_false = []
        for metric in self.metrics:
            its_scores = [by_metric[metric] for by_metric in scores if metric in by_metric]
            if reads_the_key(self.record.metrics[metric]) and any(
                isinstance(score.value, bool) for score in its_scores
            ):
                if any(score.extracted for score in its_scores):
                    return metric
                true_or_false.append(metric)
        return next(iter(true_or_false), None)

    @cached_property
    def keys(self) -> list[dict[str, list[Key]]]:
        """For each run, by the id of each item that it has a say on, the keys of its replies."""
        return [dict(self._keys_in(witness)) for witness in self.witnesses]

    @cached_property
    def said(self) -> list[dict[str, Said]]:
        """For each run, by id. It is empty where no metric reads the key."""
        if self.key_metric is None:
            return [{} for _ in self.witnesses]
        record = self.record.metrics[self.key_metric]
        is_ours = record.source != "imported" and not traits_named(record.scorer).harness
        by_witness = []
        for witness, keys_by_id in zip(self.witnesses, self.keys, strict=True):
            answers = {}
            for id_, keys in keys_by_id.items():
                if answer := _said(witness, keys, self.key_metric, is_ours):
                    answers[id_] = answer
            by_witness.append(answers)
        return by_witness

    @cached_property
    def is_mostly_right(self) -> list[bool]:
        """For each run. Weaker models share a wrong answer far more often than a key is wrong."""
        return [2 * sum(said.gives_key for said in answers.values()) > len(answers) for answers in self.said]

    @property
    def has_answers(self) -> bool:
        """Whether any run's scores say which answer a reply gave."""
        return any(said.answer for answers in self.said for said in answers.values())

    def scores(self, id_: str, metric: str) -> list[list[Score]]:
        """For each run that scored the item on this metric, the score of each trial."""
        by_witness = []
        for witness, keys_by_id in zip(self.witnesses, self.keys, strict=True):
            trials = [witness.results.scores[key].get(metric) for key in keys_by_id.get(id_, ())]
            if scores := [score for score in trials if score is not None]:
                by_witness.append(scores)
        return by_witness

    def values(self, id_: str, metric: str) -> Values:
        """The same scores as plain values, which are equal unless the runs really differ."""
        return tuple(tuple(map(_plain_value, trials)) for trials in self.scores(id_, metric))

    def _keys_in(self, witness: Witness) -> Iterator[tuple[str, list[Key]]]:
        its_items = witness.run.items.get(self.suite)
        if not its_items:
            return
        trials = range(witness.run.manifest.suites[self.suite].trials)
        ids_by_substance: dict[str, str] = {}
        for item in self.items.values():
            its_id: str | None = item.id
            same_id = its_items.get(item.id)
            if same_id is not item and (same_id is None or substance(same_id) != substance(item)):
                # Digests are slow, so they are made only once an id has failed.
                ids_by_substance = ids_by_substance or {
                    digest(substance(its_item)): id_ for id_, its_item in its_items.items()
                }
                its_id = ids_by_substance.get(digest(substance(item)))
            if its_id is not None:
                keys = [Key(self.suite, its_id, trial) for trial in trials]
                if all(key in witness.results.scores for key in keys):
                    yield item.id, keys


def evidence_by_suite(runs: Mapping[str, ComparedRun], witnesses: list[Witness]) -> list[Evidence]:
    last_run_with = {suite: compared.run for compared in runs.values() for suite in compared.run.items}
    return [Evidence(suite, last_run_with[suite], witnesses) for suite in sorted(last_run_with)]


def _plain_value(score: Score) -> float | None:
    if score.value is None or isinstance(score.value, bool):
        return score.value
    return float(f"{score.value / (score.out_of or 1):.{_DIGITS_COMPARED}g}")


def _answer_in(item: Item, reply: Reply, score: Score, is_ours: bool) -> str | None:
    """The answer that a reply gave. `is_ours` is false where another harness scored it."""
    # What was read from a reply that was cut off is a step on the way, and not its answer.
    if is_unread(score) or reply.cut_off:
        return None
    if is_ours:
        return score.extracted or None
    if reply.calls and not any(isinstance(call, str) for call in reply.calls):
        return _likeliest_option(item, reply.calls)
    # Where it can read nothing, a task may put a mark of its own in the answer's place.
    return score.extracted if score.extracted and score.extracted in reply.output else None


def _likeliest_option(item: Item, calls: list[Any]) -> str | None:
    """Its letter. Any log-probabilities after the options' own are for normalizing them."""
    logprobs = dict(zip(options_of(item), (logprob for call in calls for logprob, _ in call), strict=False))
    return max(logprobs, key=logprobs.__getitem__, default=None)


def _said(witness: Witness, keys: list[Key], metric: str, is_ours: bool) -> Said | None:
    trials = []
    for key in keys:
        score = witness.results.scores[key].get(metric)
        if score is not None and isinstance(score.value, bool):
            reply = witness.results.replies[key]
            answer = _answer_in(witness.run.items[key.suite][key.id], reply, score, is_ours)
            other = plain_words(answer) if answer and not score.value else None
            trials.append(Said(score.value, other, answer, reply))
    if len(trials) <= 1:
        return next(iter(trials), None)

    other, count = Counter(trial.other for trial in trials).most_common(1)[0]
    typical = next(trial for trial in trials if trial.other == other)
    gives_key = any(trial.gives_key for trial in trials)
    return typical._replace(gives_key=gives_key, other=other if 2 * count > len(trials) else None)
