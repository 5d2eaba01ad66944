"""Finds, for each of today's items, the same item in a stored baseline.

Suites are edited for months while their baseline stays as it is. Files are renamed and split, rows are
inserted and reordered, keys are corrected. A wrong pair compares replies to two different questions, and a
missed pair hides a loss. So items are paired by what they hold, in three steps:

1. **Suites.** A suite of the baseline takes the name of today's suite that has over half of its prompts or
   rows. Failing that, it keeps its name.
2. **Items.** Within a suite, items are paired in rounds, from the closest likeness to the loosest. Each
   round pairs only what is left. Where both runs' rows have ids of their own, a pair also has the same id.
   Where ids are only row numbers they are ignored, as one inserted row changes them all. The exception is a
   suite in which nothing else paired: rows with the same number and key are then taken for reworded.
3. **Items that changed suite.** An item that is gone from one suite and new in another, in the same words,
   is moved there in the baseline too, if both suites are run alike. Step 2 is then repeated. If the
   baseline's suite has another item under that id, it is not moved, and counts as gone.

An item is *reworded* if the model is given something else for it, and *edited* if only what scorers read
has changed, such as its key. Whether either is allowed is for `comparability` to say.
"""

import json
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple, TypeVar

from pytest_modeleval.records import Item, Key
from pytest_modeleval.runs.identity import model_input
from pytest_modeleval.runs.rows import id_order
from pytest_modeleval.runs.schema import Results, Run, SuiteRecord

GONE = "@baseline"
"""Ends the name of a suite or item that is gone, where another now has that name."""
WORDING_COLUMNS = ("prompt", "turns")
_ENCODER = json.JSONEncoder(sort_keys=True, ensure_ascii=False)

T = TypeVar("T")
ItemName = tuple[str, str]
"""A suite and an id."""
Likeness = Callable[[Item, Run], Any]
"""Gives the parts of an item, of that run, that must be equal for it to pair in one round."""


def asked(item: Item, run: Run) -> dict[str, Any]:
    """All that the run's model was given of an item."""
    return model_input(item, run.manifest.suites[item.suite])


def scored_content(item: Item) -> dict[str, Any]:
    """What a scorer can read of an item, apart from its wording."""
    content: dict[str, Any] = {
        "answer": item.answer,
        "choices": item.choices,
        "category": item.category,
        "cluster": item.cluster,
    }
    for column, value in item.row.items():
        if column not in ("id", *WORDING_COLUMNS) and value not in (None, ""):
            # As text, so that the 7 of a JSON file is the "7" of a spreadsheet.
            content[f"column {column}"] = _as_text(value)
    return content


class Pairing:
    """Two runs, with their suites and items matched."""

    def __init__(self, baseline: Run, candidate: Run, not_run: Collection[str] = ()) -> None:
        """`not_run` are the baseline's suites that were not asked for today. They are not taken for gone."""
        todays_names = _todays_suite_names(baseline, candidate, not_run)
        self.candidate = candidate
        self.baseline = _with_suite_names(baseline, todays_names)
        """The whole baseline, with its suites under today's names."""
        self.renamed = {
            now: was for was, now in todays_names.items() if now != was and now in candidate.items
        }
        """By today's name, the name that a suite had."""
        self.pairs = self._pair_all_items()
        """By suite, then by today's id, the baseline's item."""
        if relocations := self._relocations(not_run):
            self.baseline = _with_items_relocated(self.baseline, relocations)
            self.pairs = self._pair_all_items()

    def reworded(self, suite: str) -> list[str]:
        """Today's ids of the pairs for which the model is given something else."""
        items = self.candidate.items[suite]
        return [
            id_
            for id_, old in self.pairs[suite].items()
            if _as_text(asked(old, self.baseline)) != _as_text(asked(items[id_], self.candidate))
        ]

    def edited(self, suite: str) -> list[str]:
        """Today's ids of the pairs whose rows have changed, so that their scores may."""
        items = self.candidate.items[suite]
        return [
            id_ for id_, old in self.pairs[suite].items() if scored_content(old) != scored_content(items[id_])
        ]

    def gone(self, suite: str) -> list[str]:
        """The baseline's ids that are in no pair."""
        kept = {old.id for old in self.pairs[suite].values()}
        return [id_ for id_ in self.baseline.items[suite] if id_ not in kept]

    def unpaired(self, suite: str) -> tuple[str, ...]:
        """The ids that are new, then those that are gone."""
        if suite not in self.pairs:
            return tuple(self.candidate.items[suite])
        pairs = self.pairs[suite]
        new = [id_ for id_ in self.candidate.items[suite] if id_ not in pairs]
        gone = [id_ + GONE if id_ in pairs else id_ for id_ in self.gone(suite)]
        return tuple(dict.fromkeys([*new, *gone]))

    def leave_out_rewritten(self) -> None:
        """Unpair the items that were reworded in their own rows. Those reworded by a template stay."""
        for suite, pairs in self.pairs.items():
            for id_ in self.reworded(suite):
                old_row, new_row = pairs[id_].row, self.candidate.items[suite][id_].row
                if any(old_row.get(column) != new_row.get(column) for column in WORDING_COLUMNS):
                    del pairs[id_]

    def as_today(self) -> Run:
        """The baseline, cut to its paired items, with today's ids and rows and its own wording."""
        suites: dict[str, SuiteRecord] = {}
        items: dict[str, dict[str, Item]] = {}
        todays_names: dict[ItemName, ItemName] = {}
        for suite, pairs in self.pairs.items():
            items[suite] = {}
            for id_, old in pairs.items():
                today = self.candidate.items[suite][id_]
                items[suite][id_] = replace(
                    today,
                    prompt=old.prompt,
                    system=old.system,
                    turns=old.turns,
                    goal=old.goal,
                    user_opens=old.user_opens,
                )
                todays_names[suite, old.id] = suite, id_

            record = self.baseline.manifest.suites[suite]
            changes: dict[str, Any] = {"size": len(pairs), "seeded_as": self._seeded_as(suite)}
            if self.unpaired(suite) or any(id_ != old.id for id_, old in pairs.items()):
                # That digest is of all the suite's prompts, in the order of their ids.
                changes["tokens"] = None
            suites[suite] = record.model_copy(update=changes)
        return _rebuilt(self.baseline, suites, items, todays_names)

    def _seeded_as(self, suite: str) -> dict[str, str]:
        """By today's id, the id that an item's sampling seeds come from, where that is another.

        An item whose id has changed keeps its seeds, so that an unchanged model gives the same replies.
        """
        earlier = self.baseline.manifest.suites[suite].seeded_as
        seed_ids = {id_: earlier.get(old.id, old.id) for id_, old in self.pairs[suite].items()}
        taken = set(seed_ids.values())
        for id_ in self.candidate.items[suite]:
            if id_ not in seed_ids and id_ in taken:
                # A new item has the id that another's seeds come from, and needs seeds of its own.
                seed_ids[id_] = f"{id_} {self.baseline.manifest.id}"
        return {id_: seed_id for id_, seed_id in seed_ids.items() if seed_id != id_}

    def _pair_all_items(self) -> dict[str, dict[str, Item]]:
        shared = sorted(self.baseline.items.keys() & self.candidate.items.keys())
        return {suite: self._pair_items(suite) for suite in shared}

    def _pair_items(self, suite: str) -> dict[str, Item]:
        """Step 2. Of several items that are alike, the first pairs with the first."""
        before, after = self.baseline.items[suite], self.candidate.items[suite]
        match_on_id = _has_own_ids(before) and _has_own_ids(after)

        def signature(item: Item, run: Run, likeness: Likeness) -> str:
            return _as_text([item.id if match_on_id else None, likeness(item, run)])

        pairs: dict[str, Item] = {}
        unpaired = list(before.values())
        likenesses = _likenesses(self.baseline, suite)
        for likeness in likenesses:
            if likeness is likenesses[-1] and pairs and not match_on_id:
                # The last round goes by id. A row's number can be trusted only if every row was reworded.
                break
            waiting: dict[str, deque[Item]] = defaultdict(deque)
            for old in sorted(unpaired, key=lambda item: id_order(item.id)):
                waiting[signature(old, self.baseline, likeness)].append(old)
            for id_ in sorted(after.keys() - pairs.keys(), key=id_order):
                if alike := waiting.get(signature(after[id_], self.candidate, likeness)):
                    pairs[id_] = alike.popleft()
            unpaired = [old for alike in waiting.values() for old in alike]
        return {id_: pairs[id_] for id_ in after if id_ in pairs}

    def _relocations(self, not_run: Collection[str]) -> dict[ItemName, ItemName]:
        """Step 3: for each of the baseline's items that has changed suite, where it is today."""
        baseline = self.baseline
        gone_by_wording: dict[str, ItemName] = {}
        for suite, items in baseline.items.items():
            if suite not in not_run:
                for id_ in self.gone(suite) if suite in self.pairs else items:
                    gone_by_wording[_as_text(asked(items[id_], baseline))] = suite, id_
        if not gone_by_wording:
            return {}

        relocations = {}
        # A suite that the baseline lacks gets the settings of the first suite that an item comes from.
        settings = dict(baseline.manifest.suites)
        for suite, items in self.candidate.items.items():
            for id_, item in items.items():
                if id_ in self.pairs.get(suite, ()):
                    continue
                origin = gone_by_wording.pop(_as_text(asked(item, self.candidate)), None)
                if origin is None or origin[0] == suite or id_ in baseline.items.get(suite, ()):
                    continue
                origin_settings = baseline.manifest.suites[origin[0]]
                if _how_it_is_run(settings.setdefault(suite, origin_settings)) == _how_it_is_run(
                    origin_settings
                ):
                    relocations[origin] = suite, id_
        return relocations


def _likenesses(baseline: Run, suite: str) -> list[Likeness]:
    """The rounds of step 2, from the closest likeness to the loosest."""
    if any(record.source == "imported" for record in baseline.manifest.suites[suite].metrics.values()):
        # Another harness's scores cannot be made again, so the rows must be as they were.
        return [
            lambda item, run: [asked(item, run), scored_content(item)],
            lambda item, _: [scored_content(item), item.id],
        ]

    # Only the parts that the baseline has are compared, so adding a column unpairs nothing.
    all_parts = sorted({part for item in baseline.items[suite].values() for part in scored_content(item)})
    facts = [part for part in all_parts if part.removeprefix("column ") not in ("category", "cluster")]

    def content(item: Item, parts: list[str]) -> list[Any]:
        return list(map(scored_content(item).get, parts))

    def nothing_changed(item: Item, run: Run) -> Any:
        return [asked(item, run), content(item, all_parts)]

    def other_columns_edited(item: Item, run: Run) -> Any:
        return [asked(item, run), item.answer]

    def key_corrected(item: Item, run: Run) -> Any:
        return asked(item, run)

    # In other words, an item is the same only with the same facts. The baseline's reply is to the old
    # question, and would be marked wrong against a new key.
    def reworded_by_the_template(item: Item, _: Run) -> Any:
        return [content(item, facts), [item.row.get(column) for column in WORDING_COLUMNS]]

    def reworded_in_its_row(item: Item, _: Run) -> Any:
        return [content(item, facts), item.id]

    return [
        nothing_changed,
        other_columns_edited,
        key_corrected,
        reworded_by_the_template,
        reworded_in_its_row,
    ]


def _has_own_ids(items: Mapping[str, Item]) -> bool:
    """False where the ids are only the rows' numbers."""
    return any("id" in item.row or not item.id.isdigit() for item in items.values())


class _SuiteMatch(NamedTuple):
    """The evidence that a suite of the baseline is one of today's. The fields are in order of weight."""

    mostly_alike: bool
    same_name: bool
    shares_kept: list[float]
    """Of the old suite's prompts, and of its rows."""
    same_settings: list[bool]
    was: str
    now: str


def _todays_suite_names(baseline: Run, candidate: Run, not_run: Collection[str]) -> dict[str, str]:
    """Step 1: today's name for each of the baseline's suites. The strongest matches are taken first."""
    before, after = _prompts_and_rows(baseline), _prompts_and_rows(candidate)
    matches = []
    for was, now in product(before, after):
        shares = [len(old & new) / max(len(old), 1) for old, new in zip(before[was], after[now], strict=True)]
        mostly_alike = max(shares) > 0.5 and was not in not_run
        if mostly_alike or was == now:
            old, new = baseline.manifest.suites[was], candidate.manifest.suites[now]
            same_settings = [old.text == new.text, old.decoding == new.decoding, old.examples == new.examples]
            matches.append(_SuiteMatch(mostly_alike, was == now, shares, same_settings, was, now))

    matched: dict[str, str] = {}
    for match in sorted(matches, reverse=True):
        if match.was not in matched and match.now not in matched.values():
            matched[match.was] = match.now
    return {was: matched.get(was, was + GONE if was in after else was) for was in before}


def _prompts_and_rows(run: Run) -> dict[str, tuple[set[str], set[str]]]:
    by_suite = {}
    for suite, items in run.items.items():
        prompts = {_as_text(asked(item, run)) for item in items.values()}
        rows = {_as_text(item.row) for item in items.values() if item.row}
        by_suite[suite] = prompts, rows
    return by_suite


def _how_it_is_run(suite: SuiteRecord) -> list[Any]:
    """All of a suite that bears on an item's reply or scores."""
    incidental = {"path", "text", "sha256", "size", "gates", "tokens", "seeded_as", "accepted_overlap"}
    fingerprints = {name: metric.fingerprint for name, metric in suite.metrics.items()}
    return [suite.model_dump(exclude={"metrics", *incidental}), fingerprints]


def _with_suite_names(run: Run, new_names: Mapping[str, str]) -> Run:
    suites, items = {}, {}
    renamed: dict[ItemName, ItemName] = {}
    for was, record in run.manifest.suites.items():
        now = new_names[was]
        suites[now] = record
        items[now] = {id_: replace(item, suite=now) for id_, item in run.items[was].items()}
        renamed |= {(was, id_): (now, id_) for id_ in run.items[was]}
    return _rebuilt(run, suites, items, renamed)


def _with_items_relocated(run: Run, relocations: Mapping[ItemName, ItemName]) -> Run:
    """A suite that loses all of its items is dropped, and one that is new is added."""
    suites: dict[str, SuiteRecord] = {}
    items: dict[str, dict[str, Item]] = {}
    renamed: dict[ItemName, ItemName] = {}
    for old_suite, old_items in run.items.items():
        for old_id, item in old_items.items():
            suite, id_ = renamed[old_suite, old_id] = relocations.get(
                (old_suite, old_id), (old_suite, old_id)
            )
            items.setdefault(suite, {})[id_] = replace(item, suite=suite, id=id_)
            suites[suite] = run.manifest.suites.get(suite) or run.manifest.suites[old_suite]

    # The digest of a suite's prompts no longer holds once an item has come or gone.
    touched = {suite for suite, _ in (*relocations, *relocations.values())}
    for suite in touched & suites.keys():
        suites[suite] = suites[suite].model_copy(update={"tokens": None})
    return _rebuilt(run, suites, items, renamed)


def _rebuilt(
    run: Run,
    suites: dict[str, SuiteRecord],
    items: dict[str, dict[str, Item]],
    renamed: Mapping[ItemName, ItemName],
) -> Run:
    """`run` with other suites and items.

    It keeps the results of the items in `renamed`, under their new names.
    """

    def rekeyed(table: Mapping[Key, T]) -> dict[Key, T]:
        return {
            Key(*renamed[key[:2]], key.trial): value for key, value in table.items() if key[:2] in renamed
        }

    results = Results(
        rekeyed(run.results.replies), rekeyed(run.results.scores), rekeyed(run.results.confidence)
    )
    return Run(run.manifest.model_copy(update={"suites": suites}), items, results)


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else _ENCODER.encode(value)
