"""Find the first checkpoint that fails, in about log2 of their number of runs.

Every other word goes to pytest: its paths, and options such as --modeleval-quick 0.02. Options follow the
checkpoints. The search assumes a single point of change. Repeat the command to resume it.
"""

import argparse
import shlex
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from pytest_modeleval import figures
from pytest_modeleval.errors import Misuse, RunStopped, some
from pytest_modeleval.files import shown
from pytest_modeleval.reports.data import JSON
from pytest_modeleval.reports.escape import plain
from pytest_modeleval.reports.outcome import Outcome
from pytest_modeleval.reports.tables import aligned
from pytest_modeleval.training.bisect.folder import RESUME, KeptRuns, default_folder
from pytest_modeleval.training.bisect.search import Search
from pytest_modeleval.training.bisect.trying import Tried, try_checkpoint
from pytest_modeleval.training.bisect.words import job_of

HOW_TO_RESUME = (
    f"To resume, repeat the command. If it asks an endpoint or a function that has not changed, add {RESUME}."
)


def arguments(parser: argparse.ArgumentParser) -> None:
    # An option of pytest's must not be taken for the start of one of ours.
    parser.allow_abbrev = False
    parser.set_defaults(further_words=[])
    parser.add_argument(
        "checkpoints", nargs="+", metavar="CKPT", help="oldest first: anything that --model takes"
    )
    parser.add_argument(
        "--baseline", "--modeleval-baseline", action="append", metavar="RUN", help="repeat it for several"
    )
    parser.add_argument(
        "--out", "--modeleval-out", type=Path, metavar="DIR", help="keeps the runs (default: in runs/)"
    )
    parser.add_argument("--keep-order", action="store_true", help="even if step-1000 comes before step-200")


def run(args: argparse.Namespace) -> Outcome:
    job = job_of(args)
    names = job.checkpoints
    kept = KeptRuns(args.out or default_folder(job), job)
    search = Search(len(names))
    tried: dict[int, Tried] = {}

    with kept.locked():
        while (position := search.next_position()) is not None:
            _say(f"run {len(tried) + 1} of at most {search.most_runs}: {names[position]}")
            try:
                with kept.folder_for(position) as folder:
                    tried[position] = try_checkpoint(names[position], job, folder)
            except (Misuse, RunStopped) as error:
                lines = [f"{names[position]}: {error}", *_where_it_stopped(search, names)]
                raise type(error)("\n".join(lines)) from None
            except KeyboardInterrupt:
                for line in _where_it_stopped(search, names) or [HOW_TO_RESUME]:
                    _say(line)
                raise
            search.passed[position] = tried[position].verdict == "pass"
        kept.hide_all_but(tried)

    lines = [*_table(names, tried), "", *_conclusion(search, names, tried)]
    has_failure = not all(search.passed.values())
    return Outcome("\n".join(lines), _data(search, names, tried), status=int(has_failure))


def _say(line: str) -> None:
    print(plain(f"modeleval bisect: {line}"), file=sys.stderr, flush=True)


def _where_it_stopped(search: Search, names: Sequence[str]) -> list[str]:
    if not search.passed:
        return []
    lines = [HOW_TO_RESUME]
    if known := search.known_range():
        last_pass, first_failure = known
        lines.insert(0, f"So far, {names[last_pass]} passes and {names[first_failure]} fails.")
    return lines


def _table(names: Sequence[str], tried: Mapping[int, Tried]) -> list[str]:
    table = [["checkpoint", "verdict", "run"]]
    for position in sorted(tried):
        table.append([names[position], tried[position].verdict, shown(tried[position].folder)])
    return aligned(table)


def _conclusion(search: Search, names: Sequence[str], tried: Mapping[int, Tried]) -> list[str]:
    first, last, finding = names[0], names[-1], search.finding()
    if finding == "last passes":
        return [
            f"The last checkpoint, {last}, passes, and so does the first. There is no failure to look for.",
            "This assumes a single point of change: no checkpoint between them was run.",
        ]
    if finding == "first fails and last passes":
        return [
            f"The first checkpoint, {first}, already fails, and the last, {last}, passes.",
            *_reasons(tried[0]),
            "A search assumes a single point of change, from passing to failing. Are they oldest first?",
        ]
    if finding == "first fails":
        return [
            f"The first checkpoint, {first}, already fails, and so does the last.",
            *_reasons(tried[0]),
            "If there is a single point of change, it came earlier. Start from an older checkpoint.",
        ]
    return _found(search, names, tried)


def _found(search: Search, names: Sequence[str], tried: Mapping[int, Tried]) -> list[str]:
    known = search.known_range()
    assert known
    last_pass, first_failure = known
    lines = [
        f"The first checkpoint that fails is {names[first_failure]}, after {names[last_pass]}, which passes.",
        *_reasons(tried[first_failure]),
    ]
    failed_at_the_end = tried[len(names) - 1].failed_gates
    if later := [gate for gate in failed_at_the_end if gate not in tried[first_failure].failed_gates]:
        lines.append(f"The last checkpoint also fails {some(later)}, which may have broken later.")
    lines.append(
        f"That took {figures.count(len(tried), 'run')} for {len(names)} checkpoints. It assumes a single "
        "point of change: that all before it pass, and all after it fail."
    )
    show = shlex.join(["modeleval", "show", shown(tried[first_failure].folder)])
    lines.append(f"To see the items: {show}")
    return lines


def _reasons(tried: Tried) -> list[str]:
    return [plain(f"FAILED {name}: {reason}") for name, reason in tried.failed_gates.items()]


def _data(search: Search, names: Sequence[str], tried: Mapping[int, Tried]) -> JSON:
    known = search.known_range()
    runs = []
    for position, one in sorted(tried.items()):
        runs.append(
            {
                "checkpoint": names[position],
                "verdict": one.verdict,
                "run": shown(one.folder),
                "failed_gates": list(one.failed_gates),
                "cached_replies": one.cached_replies,
            }
        )
    return {
        "finding": search.finding(),
        "last_passing": names[known[0]] if known else None,
        "first_failing": names[known[1]] if known else None,
        "runs": runs,
    }
