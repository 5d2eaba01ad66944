"""What a source of replies is, and those that hold replies made earlier: a stored run or a file."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

from pytest_modeleval.errors import Misuse, brief, some
from pytest_modeleval.evaluation.not_run import not_run
from pytest_modeleval.evaluation.plan import Plan
from pytest_modeleval.files import shown
from pytest_modeleval.gates.comparability import Comparison, differences
from pytest_modeleval.gates.pairing import Pairing
from pytest_modeleval.models.backend import REPLAY
from pytest_modeleval.models.opened_reasoning import settled
from pytest_modeleval.models.replay import read_replies
from pytest_modeleval.records import Identity, Key, Reply
from pytest_modeleval.runs.schema import (
    Confidence,
    Results,
    Run,
    Subject,
    SuiteRecord,
    with_suites,
)
from pytest_modeleval.runs.store import is_run, load_run, new_manifest
from pytest_modeleval.suites.data import data_hash
from pytest_modeleval.suites.tables import SUFFIXES, read_rows

Wait = Callable[[Future[Any]], Any]
"""Gives a future's result, showing progress meanwhile."""


class ReplySource(Protocol):
    run: Run
    """Its settings and items. A stored run also has its results."""

    def pending(self, key: Key) -> list[Future[Reply]]: ...

    def reply(self, key: Key) -> Reply:
        """Blocks. Raises `RunStopped`."""

    def confidence(self, key: Key) -> Confidence | None: ...


def is_stored(name: str) -> bool:
    path = Path(name)
    return "://" not in name and (is_run(path) or (path.suffix.lower() in SUFFIXES and not path.is_dir()))


def planned_run(plan: Plan, subject: Subject) -> Run:
    suites = {name: suite.record for name, suite in plan.suites.items()}
    items = {name: suite.items for name, suite in plan.suites.items()}
    return Run(new_manifest(subject, status="running", suites=suites), items, Results())


class Stored:
    """Replies that were made earlier."""

    def __init__(self, run: Run) -> None:
        self.run = run

    def read_as_today(self, suites: Mapping[str, SuiteRecord], baseline: Run | None) -> None:
        """Read the replies with the reasoning tags of today's `suites`, and decide `opens_reasoning`.

        A reply that now reads otherwise loses its stored scores.
        """
        stored = self.run.results
        tagged = {key: reply.tagged(suites[key.suite].decoding) for key, reply in stored.replies.items()}
        run = settled(replace(self.run, results=replace(stored, replies=tagged)), baseline)
        unchanged = {key for key, reply in run.results.replies.items() if reply is stored.replies[key]}
        scores = {key: stored.scores[key] for key in stored.scores if key in unchanged}
        self.run = replace(run, results=replace(run.results, scores=scores))

    def pending(self, key: Key) -> list[Future[Reply]]:
        return []

    def reply(self, key: Key) -> Reply:
        return self.run.results.replies[key]

    def confidence(self, key: Key) -> Confidence | None:
        return self.run.results.confidence.get(key)


def replay_file(path: Path, plan: Plan) -> Stored:
    replies = read_replies(path, {name: list(suite.items.values()) for name, suite in plan.suites.items()})
    identity = Identity(name=shown(path), backend=REPLAY.name, hash=data_hash([path]))
    run = replace(planned_run(plan, Subject(model=identity)), results=Results(replies))
    return Stored(with_suites(run, {name: {"confidence": None, "pipeline": None} for name in plan.suites}))


def replay_run(folder: Path, plan: Plan) -> Stored:
    """A stored run's replies, to be scored again. They keep the settings that they were made with."""
    stored = load_run(folder)
    run = planned_run(plan, stored.manifest.subject.model_copy(update={"replayed_from": shown(folder)}))
    pairing = Pairing(stored, run, not_run(stored, plan))
    # Answer keys and categories may have been corrected since; what the model saw may not.
    for found in differences(pairing, Comparison(shown(folder))):
        if found.setting == "prompt":
            raise Misuse(
                f"{shown(folder)}: its replies answer other prompts. {found.what}: {found.baseline} then, "
                f"{found.candidate} now. Restore the suite, or run the model again."
            )
    today = pairing.as_today()
    tags = {name: suite.record.decoding.reasoning_tags for name, suite in plan.suites.items()}
    as_made = ("pipeline", "tool_schemas", "tokens", "seeded_as", "opens_reasoning")
    kept = {
        name: {key: getattr(suite, key) for key in as_made}
        | {"decoding": suite.decoding.model_copy(update={"reasoning_tags": tags[name]})}
        | ({} if suite.confidence else {"confidence": None})
        for name, suite in today.manifest.suites.items()
    }
    return Stored(replace(with_suites(run, kept), results=today.results))


def check_replies(source: Stored, name: str, keys: Sequence[Key], plan: Plan) -> None:
    """Refuse stored replies that are not all that the plan needs."""
    replies, suites = source.run.results.replies, source.run.manifest.suites
    if missing := [key for key in keys if key not in replies]:
        suite = missing[0].suite
        trials = suites[suite].trials
        ids = dict.fromkeys(brief(key.id) for key in missing if key.suite == suite)
        wanted = f"{trials} trials each" if trials > 1 else "one each"
        raise Misuse(f"{name}: lacks replies to these items of {suite} ({wanted}): {some(ids)}. Add them.")
    if extra := next((key for key in keys if key._replace(trial=suites[key.suite].trials) in replies), None):
        trials = sum(other[:2] == extra[:2] for other in replies)
        raise Misuse(
            f"{name}: has {trials} trials of {extra.suite}'s item {brief(extra.id)}, and the suite has "
            f"{suites[extra.suite].trials}. Add --modeleval-trials {trials}, so that none is left out."
        )
    for key in keys:
        if plan.suites[key.suite].items[key.id].calls and not (replies[key].calls or replies[key].error):
            raise Misuse(
                f"{name}: has only a reply's text, and {key.suite} needs log-probabilities or several "
                f"replies for item {brief(key.id)}. Run the model."
            )
    check_readings(source.run, name, keys, plan)


def check_readings(run: Run, name: str, keys: Iterable[Key], plan: Plan) -> None:
    """Refuse stored replies that lack the log-probabilities which today's metrics need."""
    for key in keys:
        reply = run.results.replies.get(key)
        for reading in plan.suites[key.suite].readings[key.id]:
            if reply and not reply.error and (text := reading.lacking(reply)):
                raise Misuse(
                    f"{name}: has no log-probability of {brief(text)} in the form that {key.suite} needs for "
                    f"item {brief(key.id)}. It was stored before that metric or text was added, or by a "
                    "model that gives none. Name the checkpoint in its place, or store the run again with "
                    "today's suites: --model CHECKPOINT --modeleval-out DIR."
                )


def baseline_file(path: Path, plan: Plan, vary: Sequence[str]) -> Stored:
    """A file as a baseline: the items that it has no reply to are new, unless it has replies to spare."""
    run = replay_file(path, plan).run

    def answered(suite: SuiteRecord, name: str, id_: str) -> bool:
        return all(Key(name, id_, trial) in run.results.replies for trial in range(suite.trials))

    items = {
        name: {id_: item for id_, item in run.items[name].items() if answered(suite, name, id_)}
        for name, suite in run.manifest.suites.items()
    }
    lacking = [
        name for name in items if len(items[name]) < len(run.items[name]) and f"items:{name}" not in vary
    ]
    if lacking and len(read_rows(path)) > len(run.results.replies):
        raise Misuse(
            f"{shown(path)}: lacks replies to items of {some(lacking)}, and has replies to items that are "
            "not in this run. If ids or suites were renamed, rename them in the file; else remove those rows."
        )
    return Stored(replace(run, items=items))
