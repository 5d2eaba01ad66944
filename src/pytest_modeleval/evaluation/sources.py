"""Replies that were made earlier: a stored run, or a file of replies.

Either may be the candidate or a baseline.

`Stored` and `live.Live` are the two sources of replies, and are read alike: `run`, `pending`, `reply`,
`error_so_far` and `confidence`. A stored reply cannot be asked for again, so all that today's metrics need of
it is checked first.
"""

import os.path
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path
from typing import Any

from pytest_modeleval.comparison.comparability import Circumstances, differences
from pytest_modeleval.comparison.pairing import Pairing
from pytest_modeleval.errors import Misuse, brief, some
from pytest_modeleval.evaluation.plan import Plan, not_asked_for
from pytest_modeleval.files import shown
from pytest_modeleval.models.backend import GGUF, REPLAY
from pytest_modeleval.models.opened_reasoning import settled
from pytest_modeleval.models.replay import read_replies
from pytest_modeleval.records import Identity, Key, Reply
from pytest_modeleval.runs.schema import Confidence, Results, Run, Subject, SuiteRecord, with_suites
from pytest_modeleval.runs.store import is_run, load_run, new_manifest
from pytest_modeleval.suites.data import data_hash
from pytest_modeleval.suites.tables import SUFFIXES, read_rows

Wait = Callable[[Future[Any]], Any]
"""Gives a future's result, showing progress meanwhile."""

WEIGHTS_SUFFIXES = (GGUF, ".safetensors", ".bin", ".pt", ".pth")


def is_stored(name: str) -> bool:
    """Whether a `--model` or `--baseline` names replies that were made earlier."""
    if "://" in name:
        return False
    path = Path(name)
    return is_run(path) or (path.suffix.lower() in SUFFIXES and not path.is_dir())


def check_kind_of_file(name: str) -> None:
    """Refuse a `--model` or `--baseline` that is a file, and holds neither replies nor weights."""
    path = Path(name)
    # Unlike `Path.is_file`, this does not raise for an address that is too long to be a path.
    if os.path.isfile(name) and path.suffix.lower() not in (*SUFFIXES, *WEIGHTS_SUFFIXES):  # noqa: PTH113
        raise Misuse(
            f"{name}: this kind of file cannot be read. If it holds replies, save it as "
            f"{', '.join(SUFFIXES)}. A checkpoint is named by its folder, and a Python function as "
            "py:module:function."
        )


def planned_run(plan: Plan, subject: Subject) -> Run:
    """A run of the plan's suites and items, with no results yet."""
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
        """There is never anything to wait for."""
        return []

    def reply(self, key: Key) -> Reply:
        return self.run.results.replies[key]

    def error_so_far(self, key: Key) -> str | None:
        reply = self.run.results.replies.get(key)
        return reply.error if reply else None

    def confidence(self, key: Key) -> Confidence | None:
        return self.run.results.confidence.get(key)


def replay_file(path: Path, plan: Plan) -> Stored:
    """A file's replies to the plan's items. They are final, so no pipeline is run on them."""
    replies = read_replies(path, {name: list(suite.items.values()) for name, suite in plan.suites.items()})
    identity = Identity(name=shown(path), backend=REPLAY.name, hash=data_hash([path]))
    run = replace(planned_run(plan, Subject(model=identity)), results=Results(replies))
    return Stored(with_suites(run, {name: {"confidence": None, "pipeline": None} for name in plan.suites}))


def replay_run(folder: Path, plan: Plan) -> Stored:
    """A stored run's replies, to be scored again. They keep the settings that they were made with."""
    stored = load_run(folder)
    run = planned_run(plan, stored.manifest.subject.model_copy(update={"replayed_from": shown(folder)}))
    pairing = Pairing(stored, run, not_asked_for(stored, plan))
    # Answer keys and categories may have been corrected since; what the model saw may not.
    for difference in differences(pairing, Circumstances(shown(folder))):
        if difference.setting == "prompt":
            raise Misuse(
                f"{shown(folder)}: its replies answer other prompts. {difference.what}: "
                f"{difference.baseline} then, {difference.candidate} now. "
                "Restore the suite, or run the model again."
            )

    paired, as_made = pairing.as_today(), {}
    for name, suite in paired.manifest.suites.items():
        todays_tags = plan.suites[name].record.decoding.reasoning_tags
        kept = ("pipeline", "tool_schemas", "tokens", "seeded_as", "opens_reasoning", "user")
        as_made[name] = {field: getattr(suite, field) for field in kept}
        as_made[name]["decoding"] = suite.decoding.model_copy(update={"reasoning_tags": todays_tags})
        if not suite.confidence:
            as_made[name]["confidence"] = None
    return Stored(replace(with_suites(run, as_made), results=paired.results))


def check_replies(source: Stored, name: str, keys: Sequence[Key], plan: Plan) -> None:
    """Refuse stored replies that are not all that the plan needs."""
    replies, suites = source.run.results.replies, source.run.manifest.suites
    if missing := [key for key in keys if key not in replies]:
        suite = missing[0].suite
        trials = suites[suite].trials
        ids = dict.fromkeys(brief(key.id) for key in missing if key.suite == suite)
        wanted = f"{trials} trials each" if trials > 1 else "one each"
        raise Misuse(f"{name}: lacks replies to these items of {suite} ({wanted}): {some(ids)}. Add them.")
    for key in keys:
        one_trial_too_many = key._replace(trial=suites[key.suite].trials)
        if one_trial_too_many in replies:
            trials = sum((other.suite, other.id) == (key.suite, key.id) for other in replies)
            raise Misuse(
                f"{name}: has {trials} trials of {key.suite}'s item {brief(key.id)}, and the suite has "
                f"{suites[key.suite].trials}. Add --modeleval-trials {trials}, so that none is left out."
            )
    for key in keys:
        if plan.suites[key.suite].items[key.id].calls and not (replies[key].calls or replies[key].error):
            raise Misuse(
                f"{name}: has only a reply's text, and {key.suite} needs log-probabilities or several "
                f"replies for item {brief(key.id)}. Run the model."
            )
    check_logprobs(source.run, name, keys, plan)


def check_logprobs(run: Run, name: str, keys: Iterable[Key], plan: Plan) -> None:
    """Refuse stored replies that lack the log-probabilities which today's metrics need."""
    for key in keys:
        reply = run.results.replies.get(key)
        for need in plan.suites[key.suite].texts_to_score[key.id]:
            if reply and not reply.error and (text := need.first_missing(reply)):
                raise Misuse(
                    f"{name}: has no log-probability of {brief(text)} in the form that {key.suite} needs for "
                    f"item {brief(key.id)}. It was stored before that metric or text was added, or by a "
                    "model that gives none. Name the checkpoint in its place, or store the run again with "
                    "today's suites: --model CHECKPOINT --modeleval-out DIR."
                )


def baseline_file(path: Path, plan: Plan, vary: Sequence[str]) -> Stored:
    """A file of replies as a baseline. The items that it has no reply to are taken to be new.

    If it also has replies to items that are not in the run, ids have more likely been renamed, so it is
    refused.
    """
    run = replay_file(path, plan).run

    def has_every_trial(suite: SuiteRecord, name: str, id_: str) -> bool:
        return all(Key(name, id_, trial) in run.results.replies for trial in range(suite.trials))

    items = {
        name: {id_: item for id_, item in run.items[name].items() if has_every_trial(suite, name, id_)}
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
