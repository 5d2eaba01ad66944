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
from pytest_modeleval.gates.report import Decision, GateResult
from pytest_modeleval.gates.verdict import decide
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
    """Every later run is held to the baseline, so a worse one would weaken the gate unseen.

    Without a `--reason`, a run is therefore refused if it failed its own gates, if it leaves out suites that
    the old baseline covers, or if it would fail against the old baseline.
    """
    name = shown(args.run)
    decision = conclude(load_finished_compared_run(args.run))
    new = decision.compared
    defaults = defaults_of(new.run, args.run)
    target: Path = args.to or _default_target(defaults.get("baseline", ()))
    if target.resolve() == args.run.resolve():
        raise Misuse(f"{name}: is the folder that it would replace. Name another with --to.")
    if decision.verdict == "incomplete":
        raise Misuse(f"{name}: the run is incomplete: {some(decision.errors, 1)}. Make it again.")
    old = _manifest_to_replace(target)

    lines = [f"{shown(target)} is now {name}, a run of {new.run.manifest.subject.model.name}."]
    reason = (args.reason or "").strip() or None
    if reason is None:
        _check_passed(decision, name)
        _check_leaves_nothing_out(new.run.manifest, name, old)
        if old is not None:
            were_compared = _check_not_worse(new, name, target, defaults)
            if not were_compared:
                lines.append("That run could not be compared with the baseline that it replaces.")

    promoted = conclude(_as_a_baseline(new, reason or new.run.manifest.promoted))
    with replacing(target) as draft:
        save(draft, promoted)

    advice = _advice_on_luck(new.run, target)
    if advice:
        lines.append(advice)
    data = {
        "baseline": shown(target),
        "run": name,
        "verdict": decision.verdict,
        "reason": reason,
        "advice": advice,
    }
    return Outcome("\n".join(lines), data)


# Where the run goes.


def _default_target(baselines: Sequence[str]) -> Path:
    """`baselines` are those that `[tool.modeleval]` names."""
    if not baselines:
        return Path("runs/base")
    if len(baselines) > 1:
        raise Misuse("[tool.modeleval] names several baselines. Say which one to replace with --to.")
    target = Path(baselines[0])
    is_endpoint_or_function = ":" in baselines[0]
    # A hub id, such as `owner/model`, looks like a path, but its owner is no folder here.
    is_inside_a_folder = bool(target.parent.name) and target.parent.is_dir()
    if is_endpoint_or_function or not (is_run(target) or is_inside_a_folder):
        raise Misuse("The baseline in [tool.modeleval] is not a stored run. Name a folder with --to.")
    return target


def _manifest_to_replace(target: Path) -> Manifest | None:
    """That of the run in `target`. None if the folder is absent or empty. Anything else in it is refused."""
    if is_run(target):
        manifest = read_manifest(target)
        if manifest.status == "running":
            raise Misuse(f"{shown(target)}: holds a run that has not finished. Name another with --to.")
        return manifest
    if not target.exists():
        return None
    if target.is_file() or any(not path.name.startswith(".") for path in target.iterdir()):
        raise Misuse(f"{shown(target)}: is not a stored run, so it is not replaced. Name another with --to.")
    return None


# What needs a reason. `name` is the new run's folder, as messages show it.


def _check_passed(decision: Decision, name: str) -> None:
    if failed := [gate.name for gate in decision.gates if not gate.passed]:
        raise Misuse(f'{name}: failed {some(failed)}. To accept that, add --reason "why".')


def _check_leaves_nothing_out(new: Manifest, name: str, old: Manifest | None) -> None:
    """Refuse a run that lacks a suite file or a test file of the old baseline's, unless that file is gone."""
    left_out = []
    if old is not None:
        # By name, since the two runs may have been made from different folders.
        covered = {Path(file).name for file in _source_files(new)}
        for file in sorted(_source_files(old)):
            if Path(file).name not in covered and Path(file).exists():
                left_out.append(file)
    # The run itself lists what it left out of the baselines that it was made against.
    left_out = left_out or list(new.not_run)
    if left_out:
        raise Misuse(
            f"{name}: did not run {some(left_out)}, which would be left with no baseline. "
            'Run all the suites, or add --reason "why".'
        )


def _source_files(manifest: Manifest) -> set[str]:
    """The files that a run's suites and metrics came from."""
    paths = [suite.path for suite in manifest.suites.values()]
    paths += [record.path for _, _, record in manifest.metrics()]
    return {path for path in paths if path}


def _check_not_worse(new: ComparedRun, name: str, target: Path, defaults: Mapping[str, Any]) -> bool:
    """Refuse a run that would fail against the baseline in `target`. False if they cannot be compared."""
    try:
        old = load_finished_run(target)
    except Misuse:
        return False
    content = content_digest(old.results)
    for comparison in new.comparisons():
        if comparison.baseline and comparison.baseline.record.content == content:
            # It has passed against this very baseline, but beside others it needed a clearer drop to fail.
            if comparison.budget_shares > 1:
                _refuse_failure(decide(replace(comparison, budget_shares=1)).gates, name, target)
            return True

    new = _with_lenient_terms(new, old, defaults)
    # Another seed is another draw of the same replies, and no obstacle to comparing them.
    old = _with_seeds_of(new.run, old)
    try:
        compared = compare(old, new, Folders(shown(target), name)).compared
    except UnlikeScores as error:
        # The two were scored by different code. That must not excuse a drop, unless there can be none.
        if _repeats_every_reply(new.run, old):
            return True
        raise Misuse(
            f"{name}: may be worse than {shown(target)}. {error}\n"
            'Promote the run that this stores, or add --reason "why".'
        ) from None
    except Misuse:
        return False
    shares_an_item = bool(compared.baselines[0].results.replies)
    if not shares_an_item:
        return False

    _refuse_failure(conclude(compared).gates, name, target)
    return True


def _refuse_failure(gates: Sequence[GateResult], name: str, target: Path) -> None:
    if failed := [gate for gate in gates if not gate.passed]:
        raise Misuse(
            f"{name}: against {shown(target)}, which it would replace, it fails "
            f"{some(gate.name for gate in failed)}: {failed[0].reason}\n"
            'To accept that, add --reason "why".'
        )


def _with_lenient_terms(new: ComparedRun, old: Run, defaults: Mapping[str, Any]) -> ComparedRun:
    """Allow what may set two baselines apart: the model, how it is served, and whatever the user varies.

    Items may differ too, and the runs are then compared on those that they share. Each tolerance is the run's
    own, or else the project's.
    """
    vary = [setting for setting in VARIABLE if setting not in ("prompt", "decoding")]
    vary += [f"items:{suite}" for suite in (*old.manifest.suites, *new.run.manifest.suites)]
    vary += new.terms.vary
    vary += parse_vary(defaults.get("vary"), "vary")
    tolerances = {}
    for option in ("tolerance", "relative_tolerance"):
        if getattr(new.terms, option) is None:
            tolerances[option] = defaults.get(option)
    return with_terms(new, vary=tuple(dict.fromkeys(vary)), **tolerances)


def _with_seeds_of(new: Run, old: Run) -> Run:
    changes = {}
    for name in old.manifest.suites.keys() & new.manifest.suites.keys():
        seed = new.manifest.suites[name].decoding.seed
        changes[name] = {"decoding": old.manifest.suites[name].decoding.model_copy(update={"seed": seed})}
    return with_suites(old, changes)


def _repeats_every_reply(new: Run, old: Run) -> bool:
    return all(same_reply(new.results.replies.get(key), reply) for key, reply in old.results.replies.items())


# What is stored, and said.


def _as_a_baseline(new: ComparedRun, reason: str | None) -> ComparedRun:
    """The run without its own baselines, and without all that held only against them."""
    run = _without_unread_times(own_part(new.run))
    run = with_manifest(run, not_run=(), promoted=reason)
    return with_terms(ComparedRun(run, terms=new.terms), vary=(), looks=1)


def _without_unread_times(run: Run) -> Run:
    """A baseline is often kept in git, where its replies' times would change every line at each promotion."""
    timed = {name for name, suite in run.manifest.suites.items() if _may_read_times(suite)}
    replies = {}
    for key, reply in run.results.replies.items():
        replies[key] = reply if key.suite in timed else replace(reply, seconds=None)
    return replace(run, results=replace(run.results, replies=replies))


def _may_read_times(suite: SuiteRecord) -> bool:
    """A built-in scorer says whether it does. Any other scorer, or a Python test, may."""
    return any(
        metric.scorer not in SCORERS.ours or traits_named(metric.scorer).timed
        for metric in suite.metrics.values()
    )


def _advice_on_luck(run: Run, target: Path) -> str | None:
    """For a sampled run. Nothing in a run shows whether it was picked from several, so all get this."""
    seeds = [suite.decoding.seed for name, suite in run.manifest.suites.items() if run.has_temperature(name)]
    if not seeds:
        return None
    seed = max(seeds) + 1
    return (
        "Its replies were sampled. If it was chosen as the best of several runs, as a callback's "
        "best_checkpoint is, part of its score is luck, and equally good models will fail too often.\n"
        f"For an unbiased baseline, run the same model again with another seed (--modeleval-seed {seed} "
        f"--baseline none). Promote that run to {shown(target)} whatever it scores, with --reason if asked. "
        f"Then set seed = {seed} in [tool.modeleval], since a run must have its baseline's seed. "
        "If you gate against other baselines too, make those again with that seed."
    )
