"""Stores a run's baselines and terms in the run's folder, and reads them back.

To `runs.store` they are attachments. The terms are keys of the manifest. The first baseline is laid out as
in every run format:

- its record is the manifest's `baseline`;
- its replies and scores are `baseline_outputs.jsonl` and `baseline_scores.jsonl`;
- the run's relative scores against it stand among the run's own, in `scores.jsonl`.

Further baselines' records are in `other_baselines`. The second's files start with `baseline2_`, the third's
with `baseline3_`, and each has a `relative_scores.jsonl` of its own.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pytest_modeleval.comparison.relative import split_relative_scores
from pytest_modeleval.comparison.schema import Baseline, BaselineRecord, ComparedRun, Terms
from pytest_modeleval.runs import rows
from pytest_modeleval.runs.schema import with_scores
from pytest_modeleval.runs.store import Attachments, check_finished, load_with_attachments, write_run

RELATIVE_SCORES = "relative_scores.jsonl"


def write_compared_run(folder: Path, compared: ComparedRun, reports: Mapping[str, str]) -> None:
    run = compared.run
    files: dict[str, str] = {}
    for number, baseline in enumerate(compared.baselines, 1):
        files |= rows.results_files(baseline.results, _prefix(number))
        if number == 1:
            run = with_scores(run, baseline.relative_scores)
        elif baseline.relative_scores:
            files[_prefix(number) + RELATIVE_SCORES] = rows.scores_text(baseline.relative_scores)
    write_run(folder, run, reports, Attachments(_manifest_fields(compared), files))


def load_compared_run(folder: Path) -> ComparedRun:
    run, attached = load_with_attachments(folder)
    terms = {name: value for name, value in attached.fields.items() if name in Terms.model_fields}
    records = []
    if attached.fields.get("baseline"):
        records = [attached.fields["baseline"], *attached.fields.get("other_baselines", ())]

    baselines = []
    for number, record in enumerate(records, 1):
        results = rows.results_from(attached.files, _prefix(number))
        if number == 1:
            run, relative_scores = split_relative_scores(run, paired=results.replies)
        else:
            relative_scores = rows.scores_from(attached.files.get(_prefix(number) + RELATIVE_SCORES, ""))
        baselines.append(Baseline(BaselineRecord.model_validate(record), results, relative_scores))
    return ComparedRun(run, tuple(baselines), Terms.model_validate(terms))


def load_finished_compared_run(folder: Path) -> ComparedRun:
    """As `load_compared_run`, for a run in which every item was scored."""
    compared = load_compared_run(folder)
    check_finished(folder, compared.run.manifest)
    return compared


def _manifest_fields(compared: ComparedRun) -> dict[str, Any]:
    records = [baseline.record.model_dump() for baseline in compared.baselines]
    fields = {"baseline": records[0] if records else None, **compared.terms.model_dump()}
    if len(records) > 1:
        fields["other_baselines"] = records[1:]
    return fields


def _prefix(number: int) -> str:
    return "baseline_" if number == 1 else f"baseline{number}_"
