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
from pytest_modeleval.reports.terminal import verdict_lines

SUMMARY_BYTES = 1_000_000
"""GitHub drops a step's whole summary if it is over 1 MiB."""
ANNOTATIONS = 10
"""GitHub shows no more errors than this for a step."""
CUT = "\n\n**The rest is over GitHub's size limit.** The job's log and report.html have it.\n"
NO_RUN = {
    2: "The run was interrupted, or a file could not be collected. The job's log says which.",
    4: (
        "The command was refused (exit status 4), so nothing was gated. The job's log gives the reason and "
        "the way out. Usual causes: a wrong path or model name, a fault in a suite, a baseline with other "
        "items or settings, or a missing shard."
    ),
}


@dataclass(frozen=True)
class Notice:
    verdict: str
    summary: str
    annotations: list[str]
    failed: bool


def notice(folder: Path, status: int, workspace: Path) -> Notice:
    """It fails if either the command or the stored run did, or if there is no run."""
    try:
        compared = load_compared_run(folder)
    except Misuse:
        why = NO_RUN.get(status, f"No run was stored (exit status {status}). The job's log says why.")
        return Notice(
            "none",
            f"# modeleval: no verdict\n\n{why}\n",
            [workflow_command("error", "no verdict", why)],
            True,
        )
    decision = decide_run(compared)
    summary = markdown.render(decision, item_text=False)
    annotations = list(_annotations(decision, workspace))
    if status and not decision.exit_status:
        why = f"No gate failed, but pytest ended with exit status {status}. The job's log says why."
        summary = f"**{why}**\n\n{summary}"
        annotations.append(workflow_command("error", "pytest failed", why))
    return Notice(
        decision.verdict, fitted(summary, SUMMARY_BYTES), annotations, bool(status or decision.exit_status)
    )


def _annotations(decision: Decision, workspace: Path) -> Iterator[str]:
    if decision.verdict == "ungated":
        yield workflow_command("warning", "not gated", verdict_lines(decision)[0])
    files = {
        f"{name}::{metric}": Path(os.path.relpath(record.path, workspace)).as_posix()
        for name, metric, record in decision.compared.run.manifest.metrics()
        if record.path
    }
    failed = [gate for gate in decision.gates if not gate.passed]
    listed = failed if len(failed) <= ANNOTATIONS else failed[: ANNOTATIONS - 1]
    for gate in listed:
        file = next((file for name, file in files.items() if f"{gate.name} ".startswith(f"{name} ")), "")
        yield workflow_command("error", gate.name, gate.finding, file)
    if rest := len(failed) - len(listed):
        yield workflow_command(
            "error", "more gates", f"{rest} more gates failed. The job summary lists them."
        )


def workflow_command(level: str, title: str, message: str, file: str = "") -> str:
    def data(text: str) -> str:
        return plain(text).replace("%", "%25")

    properties = ",".join(
        f"{name}={data(value).replace(':', '%3A').replace(',', '%2C')}"
        for name, value in (("title", f"modeleval: {title}"), ("file", file))
        if value
    )
    return f"::{level} {properties}::{data(message)}"


def fitted(summary: str, limit: int) -> str:
    """`summary`, cut at a line's end to at most `limit` bytes."""
    data = encode(summary)
    if len(data) <= limit:
        return summary
    return data[: limit - len(CUT)].rpartition(b"\n")[0].decode() + CUT


def main(folder: str, status: str) -> int:
    found = notice(Path(folder), int(status), Path(os.environ["GITHUB_WORKSPACE"]))
    outputs = {"GITHUB_STEP_SUMMARY": found.summary, "GITHUB_OUTPUT": f"verdict={found.verdict}\n"}
    for variable, text in outputs.items():
        with Path(os.environ[variable]).open("ab") as file:
            file.write(encode(text))
    sys.stdout.buffer.write(encode("".join(f"{line}\n" for line in found.annotations)))
    return int(found.failed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
