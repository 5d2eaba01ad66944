"""Make a finished run the baseline."""

import argparse
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pytest_modeleval.comparison.comparability import VARIABLE, parse_vary
from pytest_modeleval.comparison.compare import Folders, compare
from pytest_modeleval.comparison.relative import own_part
from pytest_modeleval.comparison.schema import ComparedRun, with_terms
from pytest_modeleval.comparison.stale_scores import UnlikeScores, same_reply
from pytest_modeleval.comparison.store import load_finished_compared_run
from pytest_modeleval.errors import Misuse, some
from pytest_modeleval.evaluation.options import defaults_of
from pytest_modeleval.evaluation.saving import conclude, save
from pytest_modeleval.extensions import SCORERS
from pytest_modeleval.files import shown
from pytest_modeleval.reports.outcome import Outcome
from pytest_modeleval.runs.replacing import replacing
from pytest_modeleval.runs.rows import content_digest
from pytest_modeleval.runs.schema import Manifest, Run, SuiteRecord, with_manifest, with_suites
from pytest_modeleval.runs.store import is_run, load_finished_run, read_manifest
from pytest_modeleval.scorers.declare import traits_named


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="it stays where it is")
    parser.add_argument(
        "--to", type=Path, metavar="DIR", help="default: the baseline in [tool.modeleval], else runs/base"
    )
    parser.add_argument("--reason", metavar="TEXT", help="why a run that fails is accepted; it is stored")


def run(args: argparse.Namespace) -> Outcome:
    name = shown(args.run)
    decision = conclude(load_finished_compared_run(args.run))
    chosen = decision.compared.run
    defaults = defaults_of(chosen, args.run)
    target = args.to or _usual_target(defaults.get("baseline", ()))
    if target.resolve() == args.run.resolve():
        raise Misuse(f"{name}: is the folder that it would replace. Name another with --to.")
    if decision.verdict == "incomplete":
        raise Misuse(f"{name}: the run is incomplete: {some(decision.errors, 1)}. Make it again.")
    old = _old_baseline(target)
    reason = (args.reason or "").strip() or None
    failed = [gate.name for gate in decision.gates if not gate.passed]
    if failed and not reason:
        raise Misuse(f'{name}: failed {some(failed)}. To accept that, add --reason "why".')
    if (left_out := _left_out(old, chosen.manifest)) and not reason:
        raise Misuse(
            f"{name}: did not run {some(left_out)}, which would be left with no baseline. "
            'Run all the suites, or add --reason "why".'
        )
    compared = bool(old and not reason and _check_not_worse(decision.compared, name, target, defaults))
    alone = conclude(_alone(decision.compared, reason or chosen.manifest.promoted))
    with replacing(target) as draft:
        save(draft, alone)
    lines = [f"{shown(target)} is now {name}, a run of {chosen.manifest.subject.model.name}."]
    if old and not (compared or reason):
        lines.append("That run could not be compared with the baseline that it replaces.")
    if advice := _advice_on_luck(chosen, target):
        lines.append(advice)
    data = {
        "baseline": shown(target),
        "run": name,
        "verdict": decision.verdict,
        "reason": reason,
        "advice": advice,
    }
    return Outcome("\n".join(lines), data)


def _check_not_worse(chosen: ComparedRun, name: str, target: Path, defaults: Mapping[str, Any]) -> bool:
    """Refuse a run that would fail against the baseline in `target`. False if they cannot be compared."""
    try:
        old = load_finished_run(target)
    except Misuse:
        return False
    if content_digest(old.results) in {baseline.record.content for baseline in chosen.baselines}:
        return True

    tolerances = {}
    for option in ("tolerance", "relative_tolerance"):
        own = getattr(chosen.terms, option)
        tolerances[option] = defaults.get(option) if own is None else own
    chosen = with_terms(chosen, vary=_may_differ(old, chosen, defaults), **tolerances)
    # Another seed is another draw of the same replies, and no obstacle to comparing them.
    old = _with_seeds_of(chosen.run, old)
    try:
        paired = compare(old, chosen, Folders(shown(target), name)).compared
    except UnlikeScores as error:
        if all(
            same_reply(chosen.run.results.replies.get(key), reply)
            for key, reply in old.results.replies.items()
        ):
            return True
        raise Misuse(
            f"{name}: may be worse than {shown(target)}. {error}\n"
            'Promote the run that this stores, or add --reason "why".'
        ) from None
    except Misuse:
        return False
    if not paired.baselines[0].results.replies:
        return False

    decision = conclude(paired)
    if failed := [gate for gate in decision.gates if not gate.passed]:
        raise Misuse(
            f"{name}: against {shown(target)}, which it would replace, it fails "
            f"{some(gate.name for gate in failed)}: {failed[0].reason}\n"
            'To accept that, add --reason "why".'
        )
    return True


def _may_differ(old: Run, new: ComparedRun, defaults: Mapping[str, Any]) -> tuple[str, ...]:
    """What may set two baselines apart: the model, how it is served, and whatever the user varies.

    Items may differ too, and the runs are then compared on those that they share.
    """
    settings = [setting for setting in VARIABLE if setting not in ("prompt", "decoding")]
    suites = [f"items:{suite}" for run in (old, new.run) for suite in run.manifest.suites]
    return (*settings, *suites, *new.terms.vary, *parse_vary(defaults.get("vary"), "vary"))


def _with_seeds_of(new: Run, old: Run) -> Run:
    changes = {}
    for name in old.manifest.suites.keys() & new.manifest.suites.keys():
        seed = new.manifest.suites[name].decoding.seed
        changes[name] = {"decoding": old.manifest.suites[name].decoding.model_copy(update={"seed": seed})}
    return with_suites(old, changes)


def _advice_on_luck(chosen: Run, target: Path) -> str | None:
    """For a sampled run. Nothing in a run shows whether it was picked from several, so all get this."""
    sampled = [
        suite
        for name, suite in chosen.manifest.suites.items()
        if "reply" in suite.asks
        and any(
            (item.decoding or {}).get("temperature", suite.decoding.temperature)
            for item in chosen.items[name].values()
        )
    ]
    if not sampled:
        return None
    seed = 1 + max(suite.decoding.seed for suite in sampled)
    return (
        "Its replies were sampled. If it was chosen as the best of several runs, as a callback's "
        "best_checkpoint is, part of its score is luck, and equally good models will fail too often.\n"
        f"For an unbiased baseline, run the same model again with another seed (--modeleval-seed {seed} "
        f"--baseline none). Promote that run to {shown(target)} whatever it scores, with --reason if asked. "
        f"Then set seed = {seed} in [tool.modeleval], since a run must have its baseline's seed."
    )


def _usual_target(baselines: Sequence[str]) -> Path:
    """`baselines` are the project's default ones."""
    if len(baselines) > 1:
        raise Misuse("[tool.modeleval] names several baselines. Say which one to replace with --to.")
    named = baselines[0] if baselines else None
    target = Path(named or "runs/base")
    # A hub id or an endpoint is no place to store a run.
    if named and (":" in named or not (is_run(target) or (target.parent.name and target.parent.is_dir()))):
        raise Misuse("The baseline in [tool.modeleval] is not a stored run. Name a folder with --to.")
    return target


def _old_baseline(target: Path) -> Manifest | None:
    """The run that is to be replaced. Anything else in `target` is refused."""
    if is_run(target):
        old = read_manifest(target)
        if old.status == "running":
            raise Misuse(f"{shown(target)}: holds a run that has not finished. Name another with --to.")
        return old
    if target.exists() and (target.is_file() or any(path.name[0] != "." for path in target.iterdir())):
        raise Misuse(f"{shown(target)}: is not a stored run, so it is not replaced. Name another with --to.")
    return None


def _left_out(old: Manifest | None, new: Manifest) -> list[str]:
    """The suite files and tests that the old baseline covers, that still exist, and that `new` lacks."""

    def files(manifest: Manifest) -> set[str]:
        suites = manifest.suites.values()
        paths = [suite.path for suite in suites] + [
            m.path for suite in suites for m in suite.metrics.values()
        ]
        return set(filter(None, paths))

    # By name, since the two runs may have been made from different folders.
    covered = {Path(file).name for file in files(new)}
    lacking = [file for file in sorted(files(old) if old else ()) if Path(file).name not in covered]
    return [file for file in lacking if Path(file).exists()] or list(new.not_run)


def _alone(chosen: ComparedRun, reason: str | None) -> ComparedRun:
    """The run without its baseline, and without the times that no metric reads: they change every line."""
    run = own_part(chosen.run)
    untimed = {name for name, suite in run.manifest.suites.items() if not _may_read_times(suite)}
    replies = {
        key: replace(reply, seconds=None) if key.suite in untimed else reply
        for key, reply in run.results.replies.items()
    }
    run = replace(run, results=replace(run.results, replies=replies))
    alone = ComparedRun(with_manifest(run, not_run=(), promoted=reason), terms=chosen.terms)
    return with_terms(alone, vary=(), looks=1)


def _may_read_times(suite: SuiteRecord) -> bool:
    return any(
        metric.scorer not in SCORERS.ours or traits_named(metric.scorer).timed
        for metric in suite.metrics.values()
    )
