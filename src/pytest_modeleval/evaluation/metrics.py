"""A suite's metrics: checked before the run, then applied to each reply."""

import inspect
import json
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import partial
from itertools import chain, repeat
from pathlib import Path
from typing import Any

from pytest_modeleval.errors import Misuse, brief, describe, nearest
from pytest_modeleval.evaluation.readings import Reading
from pytest_modeleval.evaluation.relative import NO_BASELINE, NOT_READ, aligned
from pytest_modeleval.files import shown
from pytest_modeleval.records import Item, Reply, Row, Score, column_name, digest
from pytest_modeleval.runs.schema import MetricRecord
from pytest_modeleval.scorers.calling import Scorer
from pytest_modeleval.scorers.judges.asking import Judge
from pytest_modeleval.scorers.registry import Registry
from pytest_modeleval.suites.schema import MetricSpec
from pytest_modeleval.suites.templates import is_template, render


class Metric:
    """A scorer with its options, under the name that a suite gives it."""

    def __init__(self, name: str, spec: MetricSpec, path: Path, registry: Registry) -> None:
        """`path` is the file that defines it."""
        self.name, self.spec, self.path, self.registry = name, spec, path, registry
        self.where = f"{shown(path)}, metric {name!r}"
        self.options = dict(spec.model_extra or {})
        self.asks_for_judge = self.options.pop("judge", False) is True
        self._templated = is_template(self.options)
        self._scorers: dict[str, Scorer] = {}
        self.asks: set[str] = set()
        """Set by `check`: what the model must give, as `SuiteRecord.asks` names it."""
        self.readings: dict[str, list[Reading]] = {}
        """Set by `check`: by id, the texts whose log-probabilities it needs."""
        self.is_rate = False
        """Set by `check`, where a trial shows that the values are true or false."""

    @classmethod
    def stored(cls, name: str, record: MetricRecord, registry: Registry) -> "Metric":
        keys = {"scorer": record.scorer, "turns": record.turns, "lower_is_better": record.lower_is_better}
        return cls(name, MetricSpec.model_validate(keys | record.options), Path(record.path or "."), registry)

    def scorer_name(self, item: Item) -> str:
        name = render(self.spec.scorer, item.row, self.where) or item.row.get("scorer")
        return str(name or "").strip() or ("choice" if item.choices else "exact")

    @property
    def columns(self) -> set[str]:
        """The columns that its scorers' parameters read. Known after `check`."""
        names = {name for scorer in self._scorers.values() for name in {*scorer.options} - scorer.as_written}
        return set(map(column_name, names - self.options.keys()))

    @property
    def judged(self) -> bool:
        """Whether it needs a judge. Known after `check`."""
        return self.asks_for_judge or any(scorer.needs("judge") for scorer in self._scorers.values())

    @property
    def timed(self) -> bool:
        """Whether it reads how long a reply took. Known after `check`."""
        return any(scorer.traits.timed for scorer in self._scorers.values())

    @property
    def is_advisory(self) -> bool:
        """Whether its scorer only reports, unless a gate limits it. Known after `check`."""
        return any((scorer.traits.allows or {}).get("advisory") for scorer in self._scorers.values())

    @property
    def needs_baseline(self) -> bool:
        """Whether it reads the baseline's reply. Known after `check`."""
        return any("baseline" in scorer.parameters for scorer in self._scorers.values())

    def check(self, items: Collection[Item], places: Mapping[str, str]) -> MetricRecord:
        """Refuse what could not be scored, and describe the metric for the manifest."""
        used: dict[str, Scorer] = {}
        for item in items:
            place = places.get(item.id, f"item {item.id}")
            name = self.scorer_name(item)
            scorer = self._scorer(name, self.where if self.spec.scorer == name else place)
            if name not in used:
                used[name] = scorer
                if self.spec.scorer == name:
                    self._check_options(used.values())
            self._try(scorer, item, place)
        self._check_options(used.values())
        scorers = [self._scorers[name] for name in sorted(self._scorers)]
        prepared = (
            s.traits.prepare(self.spec.model_extra or {}, self.path.parent)
            for s in scorers
            if s.traits.prepare
        )
        tools = "; ".join(dict.fromkeys(filter(None, prepared))) or None
        options = json.loads(json.dumps(self.spec.model_extra, default=str))
        code = [self.registry.fingerprint(scorer.name) for scorer in scorers]
        names = {item.id: self.scorer_name(item) for item in items} if len(used) > 1 else {}
        record = MetricRecord(
            source="scorer",
            lower_is_better=self._direction(used.values()),
            fingerprint=digest([sorted(used), names, code, options, self.spec.turns, tools]),
            scorer=next(iter(used)) if len(used) == 1 else self.spec.scorer,
            options=options,
            turns=self.spec.turns,
            path=shown(self.path),
            blocks=any(scorer.traits.blocks for scorer in used.values()),
            formula=next((scorer.traits.formula for scorer in used.values()), None),
            allows=dict(next(iter(used.values())).traits.allows or {}) if len(used) == 1 else {},
            spread=any(scorer.traits.display.spread for scorer in used.values()),
            timed=any(scorer.traits.timed for scorer in used.values()),
            needs_baseline=self.needs_baseline,
            costly=any(scorer.traits.costly for scorer in scorers),
            judged=self.judged,
            tools=tools,
        )
        decided = next((s.traits.harness(options) for s in used.values() if s.traits.harness), {})
        return record.model_copy(update=decided)

    def score(
        self, item: Item, reply: Reply, judge: Judge | None = None, baseline: Reply | None = None
    ) -> Score:
        """Score one reply. Whatever breaks becomes the score's `error`."""
        if reply.error is not None:
            return Score(None, error=f"no reply: {reply.error}")
        if self.needs_baseline and baseline and baseline.error is not None:
            return Score(None, error=f"no reply from the baseline: {baseline.error}")
        name = self.scorer_name(item)
        try:
            scorer = self._scorer(name, self.where)
            once = partial(self._call, scorer, self._options_for(scorer, item), item, judge)
            if self.spec.turns == "last":
                score = once(reply, baseline)
            else:
                earlier = chain(baseline.turns if baseline else (), repeat(None))
                score = self._over_turns(map(once, reply.turns, earlier))
            bare_number = (
                score.value is not None and score.out_of is None and not isinstance(score.value, bool)
            )
            if bare_number and self.spec.lower_is_better is None and scorer.traits.lower_is_better is None:
                raise TypeError(f"it gave the number {score.value}, so the metric needs lower_is_better")
        except (Exception, SystemExit) as error:
            return Score(None, error=f"the scorer {name} failed: {describe(error)}")
        return score

    def _scorer(self, name: str, place: str) -> Scorer:
        if name not in self._scorers:
            function = self.registry.find(name, place)
            if not inspect.signature(function).parameters:
                raise Misuse(
                    f"{place}: the scorer {name!r} has no parameter. Its first gets the reply's text."
                )
            self._scorers[name] = Scorer(name, function)
        return self._scorers[name]

    def _options_for(self, scorer: Scorer, item: Item, place: str | None = None) -> Mapping[str, Any]:
        if not self._templated:
            return self.options
        row = item.row if item.answer is None else Row(item.row, answer=item.answer)
        templates = {key: value for key, value in self.options.items() if key not in scorer.as_written}
        return {**self.options, **render(templates, row, place or self.where)}

    def _call(
        self,
        scorer: Scorer,
        options: Mapping[str, Any],
        item: Item,
        judge: Judge | None,
        reply: Reply,
        baseline: Reply | None = None,
    ) -> Score:
        if baseline is None and scorer.needs("baseline"):
            return NO_BASELINE
        if baseline and scorer.traits.logprobs.top and "baseline" in scorer.parameters:
            texts = [
                text for reading in self.readings.get(item.id, ()) for text in reading.texts_of(baseline)
            ]
            if not (alike := aligned(reply, baseline, texts)):
                return NOT_READ
            reply = alike
        given = {"item": item, "reply": reply, "baseline": baseline, "folder": self.path.parent}
        given["score_with"] = partial(self._is_good, item, judge, False)
        if judge:
            given["judge"] = judge
        return scorer(reply.text, scorer.arguments(item, options), given)

    def _is_good(
        self, item: Item, judge: Judge | None, trying: bool, name: str, keys: Mapping[str, Any], reply: Reply
    ) -> bool | None:
        """Applies one scorer on behalf of another."""
        scorer, options = self._scorer(name, self.where), dict(keys)
        lower_is_better = options.pop("lower_is_better", scorer.traits.lower_is_better)
        if unknown := [key for key in options if key not in scorer.options and not scorer.takes_any_option]:
            raise ValueError(f"{name} has no option {unknown[0]!r}. {nearest(unknown[0], scorer.options)}")
        if scorer.needs("baseline"):
            raise ValueError(f"{name} needs the baseline's reply, so it cannot be a rule. Make it a metric")
        if scorer.traits.lower_is_better == "required" and keys.get("lower_is_better") is None:
            raise ValueError(f"a {name} rule needs lower_is_better")
        if trying and not _is_quick(scorer):
            scorer.arguments(item, options)
            return None
        score = self._call(scorer, options, item, judge, reply)
        if score.error or not isinstance(score.value, bool | None):
            raise ValueError(score.error or f"{name} gave {score.value}, and a rule must be true or false")
        return None if score.value is None else score.value != bool(lower_is_better)

    def _over_turns(self, scores: Iterable[Score]) -> Score:
        found = [
            (turn, score) for turn, score in enumerate(scores, 1) if score.value is not None or score.error
        ]
        if any(not isinstance(score.value, bool | None) for _, score in found):
            raise TypeError(f"turns = {self.spec.turns!r} needs true or false, and it gave a number")
        if not found:
            return Score(None, why="it applies to no turn")
        deciding = (pair for pair in found if pair[1].error or pair[1].value == (self.spec.turns == "any"))
        turn, score = next(deciding, found[-1])
        return replace(score, why=f"turn {turn}: {score.why}" if score.why else f"turn {turn}")

    def _try(self, scorer: Scorer, item: Item, place: str) -> None:
        """Note what the scorer asks of the model for one item, and refuse an item that it cannot score."""
        try:
            arguments = scorer.arguments(item, self._options_for(scorer, item, place))
            if "baseline" in scorer.parameters and "baseline" in item.row and not scorer.built_in:
                raise ValueError(
                    "its parameter baseline gets the baseline's reply, and the row has such a column. "
                    'Rename the column, or read it as item["baseline"]'
                )
            self.readings[item.id] = self._readings(scorer, item, arguments)
            if not self.readings[item.id] and _is_quick(scorer):
                # Built-in scorers find a bad answer key on any reply, even an empty one.
                reply = Reply(turn_outputs=[""] * len(item.turns or ()))
                rules = partial(self._is_good, item, None, True)
                given = {"item": item, "reply": reply, "folder": self.path.parent, "score_with": rules}
                given["baseline"] = reply
                self.is_rate |= isinstance(scorer("", arguments, given).value, bool)
        except ValueError as error:
            cause = str(error).rstrip(".")
            raise Misuse(
                f"{place}: {scorer.name} cannot score the metric {self.name!r}: {cause}. "
                f"To leave it out, add to the suite: exclude = [{json.dumps(item.id)}]."
            ) from None

    def _readings(self, scorer: Scorer, item: Item, arguments: Mapping[str, Any]) -> list[Reading]:
        """What the model must read for one item. Adds to `asks`."""
        traits, found = scorer.traits, []
        if traits.harness and item.calls:
            self.asks |= {"the task's likelihoods" if "continuations" in c else "reply" for c in item.calls}
            return []
        compared = traits.logprobs.per_token and "baseline" in scorer.parameters
        reading = partial(
            Reading, per_token=traits.logprobs.per_token, top=traits.logprobs.top, compared=compared
        )
        if texts := scorer.texts("continuations", item, arguments):
            if not item.prompt:
                raise ValueError("there is no prompt. Give the row one")
            self.asks.add(traits.logprobs.continuation_kind(arguments))
            found.append(reading("continuations", texts))
        if texts := scorer.texts("documents", item, arguments):
            window = traits.logprobs.window(scorer.with_defaults(arguments))
            found.append(reading("documents", texts, window=window))
        if traits.generates or (traits.logprobs.per_token and not found):
            self.asks.add("reply")
        elif not found:
            raise ValueError("it asks for neither a reply nor a log-probability. Give it continuations")
        return found or [reading("replies")] * traits.logprobs.per_token

    def _check_options(self, scorers: Iterable[Scorer]) -> None:
        if self.asks_for_judge and not any("judge" in scorer.parameters for scorer in scorers):
            raise Misuse(f"{self.where}: its scorer cannot use a judge. Remove judge = true.")
        if "judge" in (self.spec.model_extra or {}) and not isinstance(self.spec.model_dump()["judge"], bool):
            raise Misuse(f"{self.where}: judge is true or false. Name the model with --modeleval-judge.")
        if any(scorer.takes_any_option for scorer in scorers):
            return
        known = {name for scorer in scorers for name in scorer.options}
        for name, value in self.options.items():
            if name not in known:
                offer = nearest(name, {*known, "lower_is_better", "turns"})
                raise Misuse(f"{self.where}: unknown option {name} = {brief(value)}. {offer}")

    def _direction(self, scorers: Iterable[Scorer]) -> bool:
        if self.spec.lower_is_better is not None:
            return self.spec.lower_is_better
        declared = [scorer.traits.lower_is_better for scorer in scorers]
        ways = {None if way == "required" else bool(way) for way in declared}
        if len(ways) > 1 or None in ways:
            raise Misuse(
                f"{self.where}: {' and '.join(scorer.name for scorer in scorers)} cannot tell which way "
                "is good. Add lower_is_better = true or false to the metric."
            )
        return bool(ways.pop())


def _is_quick(scorer: Scorer) -> bool:
    return scorer.built_in and not (scorer.traits.costly or scorer.traits.harness or scorer.needs("judge"))
