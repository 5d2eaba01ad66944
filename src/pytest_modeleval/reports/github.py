"""A job summary and annotations for GitHub Actions, with no prompt, reply, item id or error message.

The action runs `python -m pytest_modeleval.reports.github RUN STATUS`, with pytest's exit status.
"""

import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pytest_modeleval.comparison.store import load_compared_run
from pytest_modeleval.errors import Misuse
from pytest_modeleval.files import encode
from pytest_modeleval.gates.report import Decision
from pytest_modeleval.gates.verdict import decide_run
from pytest_modeleval.reports import markdown
from pytest_modeleval.reports.escape import plain
from pytest_modeleval.reports.verdict import failed_gates, metric_of, verdict_lines

SUMMARY_BYTES = 1_000_000
"""GitHub drops a step's whole summary if it is over 1 MiB."""
MOST_ANNOTATIONS = 10
"""GitHub shows no more errors than this for a step."""
CUT = "\n\n**The rest is over GitHub's size limit.** The job's log and report.html have it.\n"
WHY_NO_RUN = {
    2: "The run was interrupted, or a file could not be collected. The job's log says which.",
    4: (
        "The command was refused (exit status 4), so nothing was gated. The job's log gives the reason and "
        "the way out. Usual causes: a wrong path or model name, a fault in a suite, a baseline with other "
        "items or settings, or a missing shard."
    ),
}
"""By pytest's exit status."""


@dataclass(frozen=True)
class Notice:
    """All that GitHub is told of a run."""

    verdict: str
    """The run's, or `none` if no run was stored."""
    summary: str
    """In Markdown."""
    annotations: list[str]
    """Workflow commands, to be printed."""
    failed: bool


def notice(folder: Path, status: int, workspace: Path) -> Notice:
    """The job fails if pytest's exit `status` or the run in `folder` says so, or if there is no run."""
    try:
        compared = load_compared_run(folder)
    except Misuse:
        return _no_run(status)
    decision = decide_run(compared)
    summary = markdown.render(decision, item_text=False)
    annotations = list(_annotations(decision, workspace))
    if status and not decision.exit_status:
        why = f"No gate failed, but pytest ended with exit status {status}. The job's log says why."
        summary = f"**{why}**\n\n{summary}"
        annotations.append(workflow_command("error", "pytest failed", why))
    return Notice(
        verdict=decision.verdict,
        summary=fitted(summary, SUMMARY_BYTES),
        annotations=annotations,
        failed=bool(status or decision.exit_status),
    )


def _no_run(status: int) -> Notice:
    why = WHY_NO_RUN.get(status, f"No run was stored (exit status {status}). The job's log says why.")
    return Notice(
        verdict="none",
        summary=f"# modeleval: no verdict\n\n{why}\n",
        annotations=[workflow_command("error", "no verdict", why)],
        failed=True,
    )


def _annotations(decision: Decision, workspace: Path) -> Iterator[str]:
    """An error for each failed gate, placed on the file that defines its metric."""
    if decision.verdict == "ungated":
        yield workflow_command("warning", "not gated", verdict_lines(decision)[0])

    manifest = decision.compared.run.manifest
    paths = {f"{suite}::{metric}": record.path for suite, metric, record in manifest.metrics()}
    failed = failed_gates(decision)
    # If they do not all fit, the last place goes to a count of the rest.
    listed = failed if len(failed) <= MOST_ANNOTATIONS else failed[: MOST_ANNOTATIONS - 1]
    for gate in listed:
        metric_name = metric_of(gate, paths)
        path = paths[metric_name] if metric_name else None
        file = Path(os.path.relpath(path, workspace)).as_posix() if path else ""
        yield workflow_command("error", gate.name, gate.finding, file)
    if len(listed) < len(failed):
        message = f"{len(failed) - len(listed)} more gates failed. The job summary lists them."
        yield workflow_command("error", "more gates", message)


def workflow_command(level: str, title: str, message: str, file: str = "") -> str:
    """The line that makes GitHub show an annotation: `::error title=TITLE,file=FILE::MESSAGE`."""
    properties = f"title={_escaped_property(f'modeleval: {title}')}"
    if file:
        properties += f",file={_escaped_property(file)}"
    return f"::{level} {properties}::{_escaped_message(message)}"


def _escaped_message(text: str) -> str:
    return plain(text).replace("%", "%25")


def _escaped_property(text: str) -> str:
    return _escaped_message(text).replace(":", "%3A").replace(",", "%2C")


def fitted(summary: str, limit: int) -> str:
    """`summary`, cut at a line's end to at most `limit` bytes."""
    encoded = encode(summary)
    if len(encoded) <= limit:
        return summary
    whole_lines = encoded[: limit - len(CUT)].rpartition(b"\n")[0]
    return whole_lines.decode() + CUT


def main(folder: str, status: str) -> int:
    result = notice(Path(folder), int(status), Path(os.environ["GITHUB_WORKSPACE"]))
    _append_to_file_in("GITHUB_STEP_SUMMARY", result.summary)
    _append_to_file_in("GITHUB_OUTPUT", f"verdict={result.verdict}\n")
    sys.stdout.buffer.write(encode("".join(f"{line}\n" for line in result.annotations)))
    return 1 if result.failed else 0


def _append_to_file_in(variable: str, text: str) -> None:
    with Path(os.environ[variable]).open("ab") as file:
        file.write(encode(text))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
