"""One metric of a suite: checked before the run, and then applied to each reply.

A metric usually has one scorer. But each row may name its own, and a scorer may apply others as its rules, so
a `Metric` keeps every scorer that it has met. `check` tries them on every item before any model is opened.
That is how a bad option or answer key is found early, and how the run learns what to ask of the model.
"""

import inspect
import json
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, get_args

from pytest_modeleval.errors import Misuse, brief, describe, nearest
from pytest_modeleval.files import shown
from pytest_modeleval.metrics.budgets import cut
from pytest_modeleval.metrics.logprobs import NOT_MEASURED, TextsToScore, at_baselines_tokens
from pytest_modeleval.metrics.trials import OverTrials
from pytest_modeleval.records import LOST, TIED, WON, Item, Reply, Row, Score, column_name, digest
from pytest_modeleval.runs.schema import MetricRecord, budget_metric
from pytest_modeleval.scorers.calling import Scorer
from pytest_modeleval.scorers.judges.asking import Judge
from pytest_modeleval.scorers.judges.material import read_alike
from pytest_modeleval.scorers.registry import Registry
from pytest_modeleval.suites.schema import MetricSpec
from pytest_modeleval.suites.templates import is_template, render

NO_BASELINE = Score(None, why="there is no baseline's reply to hold it against")
EQUAL_REPLIES = Score(TIED, "tied", "it reads the same as the baseline's reply")
BASELINES_OWN = Score(TIED, why="the other reply is held against this one")


class Metric:
    """A scorer with its options, under the name that a suite gives it. Call `check` before anything else."""

    def __init__(self, name: str, spec: MetricSpec, path: Path, registry: Registry) -> None:
        """`path` is the file that defines it."""
        self.trials, spec = _split_off_trials(spec)
        self.name, self.spec, self.path, self.registry = name, spec, path, registry
        self.where = f"{shown(path)}, metric {name!r}"
        self.options = dict(spec.model_extra or {})
        self.asks_for_judge = self.options.pop("judge", False) is True
        self._has_templates = is_template(self.options)
        self._scorers: dict[str, Scorer] = {}

        self.asks: set[str] = set()
        """What the model must give, as `SuiteRecord.asks` names it."""
        self.texts_to_score: dict[str, list[TextsToScore]] = {}
        """By id, the texts whose log-probabilities it needs."""
        self.is_rate = False
        """True where trying the scorer has shown that its values are true or false."""

    @classmethod
    def stored(cls, name: str, record: MetricRecord, registry: Registry) -> "Metric":
        """The metric that a run's manifest describes."""
        keys = {"scorer": record.scorer, "turns": record.turns, "lower_is_better": record.lower_is_better}
        if record.trials:
            keys["trials"] = record.trials
        return cls(name, MetricSpec.model_validate(keys | record.options), Path(record.path or "."), registry)

    def scorer_name(self, item: Item) -> str:
        """The metric's scorer, else the row's, else the usual one for an item like this."""
        named = render(self.spec.scorer, item.row, self.where) or item.row.get("scorer")
        usual = "choice" if item.choices else "exact"
        return str(named or "").strip() or usual

    @property
    def columns(self) -> set[str]:
        """The columns that its scorers' parameters read."""
        parameters = set()
        for scorer in self._scorers.values():
            parameters |= set(scorer.options) - scorer.as_written
        return {column_name(name) for name in parameters if name not in self.options}

    @property
    def judged(self) -> bool:
        """Whether it needs a judge."""
        return self.asks_for_judge or any(scorer.needs("judge") for scorer in self._scorers.values())

    @property
    def timed(self) -> bool:
        """Whether it reads how long a reply took."""
        return any(scorer.traits.timed for scorer in self._scorers.values())

    @property
    def is_advisory(self) -> bool:
        """Whether its scorer only reports, unless a gate limits it."""
        return any((scorer.traits.allows or {}).get("advisory") for scorer in self._scorers.values())

    @property
    def needs_baseline(self) -> bool:
        """Whether it reads the baseline's reply, which makes its scores relative."""
        return any("baseline" in scorer.parameters for scorer in self._scorers.values())

    # Before the run.

    def check(self, items: Collection[Item], places: Mapping[str, str]) -> MetricRecord:
        """Refuse what could not be scored, and describe the metric for the manifest.

        `places` says, by id, where in the user's files an item stands.
        """
        used: dict[str, Scorer] = {}
        for item in items:
            place, name = places.get(item.id, f"item {item.id}"), self.scorer_name(item)
            is_metrics_own = name == self.spec.scorer
            scorer = self._scorer(name, self.where if is_metrics_own else place)
            if name not in used:
                used[name] = scorer
                if is_metrics_own:
                    # A misspelt option would otherwise be reported as a fault of the first item.
                    self._check_options(used.values())
            self._try(scorer, item, place)
        self._check_options(used.values())
        for scorer in used.values():
            self._check_kind(scorer, is_the_only_one=len(used) == 1)
        self.check_items(items, tools=set())
        record = self._record(used, items)
        if self.trials and (record.formula or record.spread or record.bounds):
            raise Misuse(f"{self.where}: trials = {self.trials!r} needs true or false, and it gives numbers.")
        return record

    def check_items(self, items: Collection[Item], tools: set[str]) -> None:
        """Refuse a mistake that no single item shows. `tools` are the suite's, as far as they are known."""
        options_by_scorer: dict[str, list[dict[str, Any]]] = {}
        for item in items:
            scorer = self._scorer(self.scorer_name(item), self.where)
            if scorer.traits.check_items:
                options = scorer.arguments(item, self._options_for(scorer, item))
                options_by_scorer.setdefault(scorer.name, []).append(options)
        for name, options_of_items in options_by_scorer.items():
            check = self._scorers[name].traits.check_items
            assert check
            try:
                check(options_of_items, tools)
            except ValueError as error:
                raise Misuse(f"{self.where}: {error}.") from None

    def _record(self, used: Mapping[str, Scorer], items: Collection[Item]) -> MetricRecord:
        """`used` are the scorers that the items name. Any others in `_scorers` serve those as rules."""
        with_rules = [self._scorers[name] for name in sorted(self._scorers)]
        all_traits = [scorer.traits for scorer in used.values()]
        options = json.loads(json.dumps(self.spec.model_extra, default=str))

        prepared = []
        for scorer in with_rules:
            if scorer.traits.prepare:
                prepared.append(scorer.traits.prepare(self.spec.model_extra or {}, self.path.parent))
        tools = "; ".join(dict.fromkeys(filter(None, prepared))) or None
        code = [self.registry.fingerprint(scorer.name) for scorer in with_rules]
        scorer_by_id = {item.id: self.scorer_name(item) for item in items} if len(used) > 1 else {}

        only = next(iter(used.values())) if len(used) == 1 else None
        record = MetricRecord(
            source="scorer",
            lower_is_better=self._direction(used.values()),
            fingerprint=digest([sorted(used), scorer_by_id, code, options, self.spec.turns, tools]),
            scorer=only.name if only else self.spec.scorer,
            options=options,
            turns=self.spec.turns,
            trials=self.trials,
            path=shown(self.path),
            blocks=any(traits.blocks for traits in all_traits),
            formula=all_traits[0].formula if all_traits else None,
            allows=dict(only.traits.allows or {}) if only else {},
            spread=any(traits.display.spread for traits in all_traits),
            timed=any(traits.timed for traits in all_traits),
            needs_baseline=self.needs_baseline,
            pairwise=any(traits.pairwise for traits in all_traits),
            bounds=self._bounds(only) if only else None,
            costly=any(scorer.traits.costly for scorer in with_rules),
            judged=self.judged,
            tools=tools,
        )
        for traits in all_traits:
            if traits.harness:
                return record.model_copy(update=traits.harness(options))
        return record

    def _try(self, scorer: Scorer, item: Item, place: str) -> None:
        """Note what the scorer asks of the model for one item, and refuse an item that it cannot score."""
        try:
            arguments = scorer.arguments(item, self._options_for(scorer, item, place))
            if "baseline" in scorer.parameters and "baseline" in item.row and not scorer.built_in:
                raise ValueError(
                    "its parameter baseline gets the baseline's reply, and the row has such a column. "
                    'Rename the column, or read it as item["baseline"]'
                )
            self.texts_to_score[item.id] = self._note_what_it_asks(scorer, item, arguments)
            if not self.texts_to_score[item.id] and _is_quick(scorer):
                # Built-in scorers find a bad answer key on any reply, even an empty one.
                empty = Reply(turn_outputs=[""] * len(item.turns or ()))
                supplied = self._supplied(item, empty, empty)
                supplied["score_with"] = partial(self._apply_rule, item, None, only_trying=True)
                if isinstance(scorer("", arguments, supplied).value, bool):
                    self.is_rate = True
        except ValueError as error:
            cause = str(error).rstrip(".")
            raise Misuse(
                f"{place}: {scorer.name} cannot score the metric {self.name!r}: {cause}. "
                f"To leave it out, add to the suite: exclude = [{json.dumps(item.id)}]."
            ) from None

    def _note_what_it_asks(
        self, scorer: Scorer, item: Item, arguments: Mapping[str, Any]
    ) -> list[TextsToScore]:
        """Adds to `asks`, and gives the item's texts whose log-probabilities the scorer needs."""
        traits, wanted = scorer.traits, scorer.traits.logprobs
        if traits.harness and item.calls:
            for call in item.calls:
                self.asks.add("the task's likelihoods" if "continuations" in call else "reply")
            return []

        is_compared = wanted.per_token and "baseline" in scorer.parameters
        need = partial(
            TextsToScore, per_token=wanted.per_token, top=wanted.top, at_baselines_tokens=is_compared
        )
        needs = []
        if texts := scorer.texts("continuations", item, arguments):
            if not item.prompt:
                raise ValueError("there is no prompt. Give the row one")
            self.asks.add(wanted.continuation_kind(arguments))
            needs.append(need("continuations", texts))
        if texts := scorer.texts("documents", item, arguments):
            needs.append(need("documents", texts, window=wanted.window(scorer.with_defaults(arguments))))
        if wanted.per_token and not needs:
            self.asks.add("reply")
            needs.append(need("replies"))

        if traits.generates:
            self.asks.add("reply")
        elif not needs:
            raise ValueError("it asks for neither a reply nor a log-probability. Give it continuations")
        return needs

    def _check_options(self, scorers: Collection[Scorer]) -> None:
        if self.asks_for_judge and not any("judge" in scorer.parameters for scorer in scorers):
            raise Misuse(f"{self.where}: its scorer cannot use a judge. Remove judge = true.")
        if not isinstance((self.spec.model_extra or {}).get("judge", False), bool):
            raise Misuse(f"{self.where}: judge is true or false. Name the model with --modeleval-judge.")
        if any(scorer.takes_any_option for scorer in scorers):
            return
        known = {name for scorer in scorers for name in scorer.options}
        for name, value in self.options.items():
            if name == "trials" and name not in known:
                raise Misuse(
                    f'{self.where}: trials = {brief(value)}. A metric\'s is "all" or "any". '
                    "The number of trials goes above the suite's first table."
                )
            if name not in known:
                offer = nearest(name, {*known, "lower_is_better", "turns", "trials"})
                raise Misuse(f"{self.where}: unknown option {name} = {brief(value)}. {offer}")

    def _check_kind(self, scorer: Scorer, *, is_the_only_one: bool) -> None:
        """Refuse what makes no sense for a scorer that is pairwise, or that has bounds."""
        is_pairwise, reads_baseline = scorer.traits.pairwise, "baseline" in scorer.parameters
        if reads_baseline and "judge" in scorer.parameters and not is_pairwise:
            fault = (
                "would have the judge hold the baseline against itself. Declare it with "
                "@scorer(pairwise=True), and return 1, 0 or -1 for a better, an equal or a worse reply"
            )
        elif is_pairwise and not reads_baseline:
            fault = "is pairwise, and has no parameter named baseline. Add one"
        elif is_pairwise and self.spec.lower_is_better:
            fault = "says which reply is better, so lower cannot be. Remove lower_is_better"
        elif self._bounds(scorer) and self.spec.turns != "last":
            fault = f"gives numbers, and turns = {self.spec.turns!r} needs true or false. Remove turns"
        elif self._bounds(scorer) and not is_the_only_one:
            fault = "has a scale of its own, and other rows name other scorers. Give it a metric of its own"
        else:
            return
        raise Misuse(f"{self.where}: {scorer.name} {fault}.")

    def _bounds(self, scorer: Scorer) -> tuple[float, float] | None:
        if scorer.traits.pairwise:
            return LOST, WON
        try:
            return scorer.traits.bounds(self.options) if scorer.traits.bounds else None
        except Misuse as error:
            raise Misuse(f"{self.where}: {error}") from None

    def _direction(self, scorers: Collection[Scorer]) -> bool:
        """Whether lower is better."""
        if self.spec.lower_is_better is not None:
            return self.spec.lower_is_better
        declared = {scorer.traits.lower_is_better or False for scorer in scorers}
        if len(declared) > 1 or "required" in declared:
            raise Misuse(
                f"{self.where}: {' and '.join(scorer.name for scorer in scorers)} cannot tell which way "
                "is good. Add lower_is_better = true or false to the metric."
            )
        return bool(declared.pop())

    # During the run.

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
            call = partial(self._call, scorer, self._options_for(scorer, item), item, judge)
            if self.spec.turns == "last":
                score = call(reply, baseline)
            else:
                baselines_turns = iter(baseline.turns if baseline else ())
                score = self._over_turns([call(turn, next(baselines_turns, None)) for turn in reply.turns])
            self._check_value(scorer, score)
        except (Exception, SystemExit) as error:
            return Score(None, error=f"the scorer {name} failed: {describe(error)}")
        return score

    def _check_value(self, scorer: Scorer, score: Score) -> None:
        value, traits = score.value, scorer.traits
        if value is None:
            return
        is_bare_number = score.out_of is None and not isinstance(value, bool)
        if traits.pairwise:
            if not (is_bare_number and value in (WON, TIED, LOST)):
                raise TypeError(f"it gave {value}, and a pairwise scorer gives 1, 0 or -1")
            return
        bounds = self._bounds(scorer)
        if bounds and not (is_bare_number and bounds[0] <= value <= bounds[1]):
            raise ValueError(f"it gave {value}, which is no number from {bounds[0]:g} to {bounds[1]:g}")
        if is_bare_number and self.spec.lower_is_better is None and traits.lower_is_better is None:
            raise TypeError(f"it gave the number {value}, so the metric needs lower_is_better")

    def _call(
        self,
        scorer: Scorer,
        options: Mapping[str, Any],
        item: Item,
        judge: Judge | None,
        reply: Reply,
        baseline: Reply | None = None,
    ) -> Score:
        if baseline is None and (scorer.needs("baseline") or scorer.traits.pairwise):
            return NO_BASELINE
        if scorer.traits.pairwise and reply is baseline:
            return BASELINES_OWN
        if baseline and scorer.traits.pairwise and read_alike(item, reply, baseline):
            return EQUAL_REPLIES
        if baseline and scorer.traits.logprobs.top and "baseline" in scorer.parameters:
            texts = [
                text for need in self.texts_to_score.get(item.id, ()) for text in need.texts_of(baseline)
            ]
            with_tables = at_baselines_tokens(reply, baseline, texts)
            if with_tables is None:
                return NOT_MEASURED
            reply = with_tables
        supplied = self._supplied(item, reply, baseline)
        supplied["score_with"] = partial(self._apply_rule, item, judge)
        if judge:
            supplied["judge"] = judge
        return scorer(reply.text, scorer.arguments(item, options), supplied)

    def _apply_rule(
        self,
        item: Item,
        judge: Judge | None,
        name: str,
        keys: Mapping[str, Any],
        reply: Reply,
        *,
        only_trying: bool = False,
    ) -> bool | None:
        """A scorer's `score_with`: whether another scorer, with these keys, finds the reply good."""
        scorer, options = self._scorer(name, self.where), dict(keys)
        lower_is_better = options.pop("lower_is_better", scorer.traits.lower_is_better)
        for option in options:
            if option not in scorer.options and not scorer.takes_any_option:
                raise ValueError(f"{name} has no option {option!r}. {nearest(option, scorer.options)}")
        if scorer.needs("baseline"):
            raise ValueError(f"{name} needs the baseline's reply, so it cannot be a rule. Make it a metric")
        if scorer.traits.lower_is_better == "required" and keys.get("lower_is_better") is None:
            raise ValueError(f"a {name} rule needs lower_is_better")
        if only_trying and not _is_quick(scorer):
            # This checks its options against the item, without the cost of running it.
            scorer.arguments(item, options)
            return None
        score = self._call(scorer, options, item, judge, reply)
        if score.error or not isinstance(score.value, bool | None):
            raise ValueError(score.error or f"{name} gave {score.value}, and a rule must be true or false")
        return None if score.value is None else score.value != bool(lower_is_better)

    def _over_turns(self, scores: list[Score]) -> Score:
        """A conversation's score: that of the first turn to settle `any` or `all`, else the last's."""
        by_turn = {
            turn: score for turn, score in enumerate(scores, 1) if score.value is not None or score.error
        }
        if any(not isinstance(score.value, bool | None) for score in by_turn.values()):
            raise TypeError(f"turns = {self.spec.turns!r} needs true or false, and it gave a number")
        if not by_turn:
            return Score(None, why="it applies to no turn")
        settling_value = self.spec.turns == "any"
        settling = [turn for turn, score in by_turn.items() if score.error or score.value == settling_value]
        turn = settling[0] if settling else max(by_turn)
        why = by_turn[turn].why
        return replace(by_turn[turn], why=f"turn {turn}: {why}" if why else f"turn {turn}")

    def _supplied(self, item: Item, reply: Reply, baseline: Reply | None) -> dict[str, Any]:
        return {"item": item, "reply": reply, "baseline": baseline, "folder": self.path.parent}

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
        """The metric's options, with their templates filled in from the item's row."""
        if not self._has_templates:
            return self.options
        row = item.row if item.answer is None else Row(item.row, answer=item.answer)
        templates = {key: value for key, value in self.options.items() if key not in scorer.as_written}
        return {**self.options, **render(templates, row, place or self.where)}


def _split_off_trials(spec: MetricSpec) -> tuple[OverTrials | None, MetricSpec]:
    """`trials` changes no reply's score, so it is no option and no part of the fingerprint.

    With a value that is not ours, it is left for a scorer that has an option of that name.
    """
    keys = dict(spec)
    if keys.get("trials") not in get_args(OverTrials):
        return None, spec
    return keys.pop("trials"), MetricSpec.model_validate(keys)


def _is_quick(scorer: Scorer) -> bool:
    """Whether it can be run on every item before the run, at no cost and with no side effect."""
    return scorer.built_in and not (scorer.traits.costly or scorer.traits.harness or scorer.needs("judge"))


def score_reply(
    metrics: Iterable[Metric],
    item: Item,
    reply: Reply,
    known: Mapping[str, Score] | None = None,
    judge: Judge | None = None,
    budgets: Iterable[int] = (),
    baseline: Reply | None = None,
) -> dict[str, Score]:
    """Every score of one reply: for each metric, and again under each token budget. `known` ones stand."""
    shortened = {budget: cut(reply, budget) for budget in budgets}
    scores = {}
    for metric in metrics:
        if known and metric.name in known:
            whole = known[metric.name]
        else:
            whole = metric.score(item, reply, judge, baseline)
        scores[metric.name] = whole
        if metric.judged:
            continue
        for budget, shorter in shortened.items():
            if metric.needs_baseline:
                score = Score(None, why="the baseline's reply has no shorter form")
            elif metric.is_advisory:
                # How long a shorter reply would have taken, or what it would have cost, is not known.
                score = Score(None, why="it is measured only on the whole reply")
            elif shorter is reply:
                score = whole
            else:
                score = metric.score(item, shorter)
            scores[budget_metric(metric.name, budget)] = score
    return scores
