"""`report.md`, and the shorter summary for a CI job."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator

from pytest_modeleval.analysis import figures
from pytest_modeleval.analysis.answered import with_answered
from pytest_modeleval.analysis.estimates import Calibration
from pytest_modeleval.analysis.measure import Gains
from pytest_modeleval.errors import excerpt, some
from pytest_modeleval.gates.report import MetricResult, Report
from pytest_modeleval.records import Key
from pytest_modeleval.reports.context import settings
from pytest_modeleval.reports.escape import block, inline
from pytest_modeleval.reports.notes import notes, power, warnings
from pytest_modeleval.reports.tables import Table, slice_tables, suite_tables, trial_lines
from pytest_modeleval.runs.schema import Run
from pytest_modeleval.scorers.declare import traits_named

EXAMPLES = 3
LISTED = 50
CHARACTERS = 1500


def render(run: Run, report: Report, *, item_text: bool = True) -> str:
    """Without `item_text` there is no prompt, reply, item id or error message."""
    run = with_answered(run)
    parts = [f"# modeleval: {report.verdict}", _bullets(warnings(report)), "## Settings"]
    parts.append(_table([["setting", "value"], *map(list, settings(run, item_text=item_text))]))
    if item_text:
        parts += _method(run)
    if report.gates:
        gates = [
            [gate.name, "passed" if gate.passed else "FAILED", gate.reason if item_text else gate.finding]
            for gate in report.gates
        ]
        parts += ["## Gates", _table([["gate", "result", "why"], *gates])]
    parts += ["## Results", *map(_table, [*suite_tables(report), *slice_tables(report)])]
    parts.append(_bullets([*notes(run, report, item_text=item_text), *power(report)]))
    for row in report.metrics:
        if trials := trial_lines(row, LISTED):
            parts += [f"### Trials of {_name(row)}", _bullets(trials)]
        for title, table in row.tables.items() if item_text else ():
            parts += [f"### {inline(title)} of {_name(row)}", _table(table)]
    for found in report.calibration:
        parts += _calibration(found)
    if item_text:
        if report.errors:
            parts += ["## Errors", _bullets(excerpt(e, CHARACTERS) for e in report.errors[:LISTED])]
        parts += _left_out(run)
        for row in report.metrics:
            if row.category is None and row.budget is None:
                parts += [*_tallied(run, row), *_examples(run, row, report.gains[row.suite, row.metric])]
    return "\n\n".join(filter(None, parts)) + "\n"


def _name(row: MetricResult | Calibration) -> str:
    return inline(f"{row.suite}::{row.metric}")


def _table(table: Table) -> str:
    heads, *rows = (
        [("&emsp;" if cell.startswith("  ") else "") + inline(cell.strip(" ")) for cell in row]
        for row in table
    )
    return "\n".join(f"| {' | '.join(row)} |" for row in [heads, ["---"] * len(heads), *rows])


def _bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {inline(line, starts_line=True)}" for line in lines)


def _method(run: Run) -> Iterator[str]:
    manifest = run.manifest
    rows = [
        [
            f"{name}::{metric}",
            record.scorer or ("each row's" if record.source == "scorer" else record.source),
            "lower" if record.lower_is_better else "higher",
            record.fingerprint[:8],
            record.tools or "",
        ]
        for name, suite in sorted(manifest.suites.items())
        for metric, record in suite.metrics.items()
    ]
    yield _table([["metric", "scored by", "better", "fingerprint", "tools"], *rows])
    if manifest.subject.system_prompt is not None:
        yield from ("System prompt:", block(manifest.subject.system_prompt))


def _calibration(found: Calibration) -> Iterator[str]:
    if found.bins:
        rows = [
            [
                f"{b.index / 10:.1f} to {(b.index + 1) / 10:.1f}",
                f"{b.confidence:.3f}",
                figures.rate(b.accuracy, True),
                str(b.accuracy.replies),
            ]
            for b in found.bins
        ]
        yield f"### Calibration of {_name(found)}"
        yield _table([["bin", "mean confidence", "accuracy [95% interval]", "n"], *rows])


def _left_out(run: Run) -> Iterator[str]:
    baseline = run.manifest.baseline
    for name, suite in sorted(run.manifest.suites.items()):
        if ids := baseline.unpaired.get(name) if baseline else None:
            yield from (f"## Not paired in {inline(name)}", inline(some(ids, 1000), starts_line=True))
        if suite.accepted_overlap:
            yield f"## Accepted overlap in {inline(name)}"
            yield _table([["item", "reason"], *map(list, suite.accepted_overlap.items())])


def _tallied(run: Run, row: MetricResult) -> Iterator[str]:
    if not (
        heading := traits_named(run.manifest.suites[row.suite].metrics[row.metric].scorer).display.tallies
    ):
        return
    found: dict[str, list[str]] = {}
    for key, scores in run.results.scores.items():
        score = scores.get(row.metric)
        if key.suite == row.suite and score is not None and score.value and score.extracted:
            for term in dict.fromkeys(score.extracted.split(", ")):
                found.setdefault(term, []).append(key.id)
    if found:
        counts = Counter({term: len(found[term]) for term in sorted(found)})
        rows = [[term, str(n), some(sorted(set(found[term])))] for term, n in counts.most_common()]
        yield f"## {heading} in {_name(row)}"
        yield _table([["term", "replies", "items"], *rows])


def _examples(run: Run, row: MetricResult, gains: Gains) -> Iterator[str]:
    ids = row.change.lost_ids if row.change else row.bad_ids
    if not ids:
        return
    yield f"## {'Lost' if row.change else 'Bad outcomes'} in {_name(row)}"
    yield f"{figures.count(len(ids), 'item')}: {inline(some(ids, LISTED))}. `modeleval show` prints them all."
    for item_id in ids[:EXAMPLES]:
        item = run.items[row.suite][item_id]
        prompt = item.prompt if isinstance(item.prompt, str) else json.dumps(item.prompt, ensure_ascii=False)
        yield from (f"### Item {inline(item_id)}", block(excerpt(prompt, CHARACTERS)))
        key = _worst_trial(run, row, item_id, gains)
        for label, results in (("Baseline", run.baseline if row.change else None), ("Model", run.results)):
            if results and key in results.replies and row.metric in results.scores.get(key, ()):
                score = results.scores[key][row.metric]
                why = f": {excerpt(score.why, 300)}" if score.why else ""
                yield inline(f"{label}, scored {'n/a' if score.value is None else score.value}{why}")
                yield block(excerpt(results.replies[key].output, CHARACTERS))


def _worst_trial(run: Run, row: MetricResult, item_id: str, gains: Gains) -> Key:
    """The trial that fell furthest or, with no baseline, that scored worst."""

    def goodness(key: Key) -> float:
        if row.change:
            return gains.value.get(key, 0.0)
        score = run.results.scores.get(key, {}).get(row.metric)
        value = (score.value or 0) / (score.out_of or 1) if score is not None else 0
        return -value if row.lower_is_better else value

    trials = run.manifest.suites[row.suite].trials
    return min((Key(row.suite, item_id, trial) for trial in range(trials)), key=goodness)
