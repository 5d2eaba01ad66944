"""`report.md`, and the shorter summary for a CI job."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator

from pytest_modeleval import figures
from pytest_modeleval.analysis import phrases
from pytest_modeleval.analysis.estimates import Calibration
from pytest_modeleval.analysis.measure import Gains
from pytest_modeleval.comparison.schema import Comparison
from pytest_modeleval.errors import excerpt, some
from pytest_modeleval.gates.report import Decision, MetricResult, Report
from pytest_modeleval.records import Key
from pytest_modeleval.reports.context import settings, shared_and_own
from pytest_modeleval.reports.escape import block, inline
from pytest_modeleval.reports.notes import notes, power, warnings
from pytest_modeleval.reports.tables import Table, slice_tables, suite_tables, trial_lines
from pytest_modeleval.runs.schema import Run
from pytest_modeleval.scorers.declare import traits_named

EXAMPLES = 3
LISTED = 50
CHARACTERS = 1500


def render(decision: Decision, *, item_text: bool = True) -> str:
    """Without `item_text` there is no prompt, reply, item id or error message."""
    reports = decision.reports
    all_settings = [settings(report.comparison, item_text=item_text) for report in reports]
    shared_settings, own_settings = shared_and_own(all_settings)
    shared_warnings, own_warnings = shared_and_own([warnings(report) for report in reports])

    parts = [f"# modeleval: {decision.verdict}", _bullets(shared_warnings), "## Settings"]
    parts.append(_settings_table(shared_settings))
    if item_text:
        parts += _method(reports[0].comparison.run)
    if decision.gates:
        gates = [
            [gate.name, "passed" if gate.passed else "FAILED", gate.reason if item_text else gate.finding]
            for gate in decision.gates
        ]
        parts += ["## Gates", _table([["gate", "result", "why"], *gates])]
    for report, own, unconfirmed in zip(reports, own_settings, own_warnings, strict=True):
        parts += [
            f"## Results{inline(report.comparison.suffix)}",
            _bullets(unconfirmed),
            _settings_table(own),
        ]
        parts += _results(report, item_text)
    if item_text:
        if decision.errors:
            parts += ["## Errors", _bullets(excerpt(e, CHARACTERS) for e in decision.errors[:LISTED])]
        # What does not depend on the baseline comes out the same for each, and is given once.
        sections = [section for report in reports for section in _item_sections(report)]
        parts += dict.fromkeys(sections)
    return "\n\n".join(filter(None, parts)) + "\n"


def _settings_table(lines: list[tuple[str, str]]) -> str:
    return _table([["setting", "value"], *map(list, lines)]) if lines else ""


def _results(report: Report, item_text: bool) -> Iterator[str]:
    yield from map(_table, [*suite_tables(report), *slice_tables(report)])
    yield _bullets([*notes(report, item_text=item_text), *power(report)])
    for row in report.metrics:
        if trials := trial_lines(row, LISTED):
            yield from (f"### Trials of {_name(row)}", _bullets(trials))
        for title, table in row.tables.items() if item_text else ():
            yield from (f"### {inline(title)} of {_name(row)}", _table(table))
    for calibration in report.calibration:
        yield from _calibration(calibration)


def _item_sections(report: Report) -> Iterator[str]:
    comparison = report.comparison
    yield from _left_out(comparison)
    for row in report.metrics:
        if row.category is None and row.budget is None:
            yield "\n\n".join(_tallied(comparison.run, row))
            yield "\n\n".join(_examples(comparison, row, report.gains[row.suite, row.metric]))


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
                phrases.rate(b.accuracy, True),
                str(b.accuracy.replies),
            ]
            for b in found.bins
        ]
        yield f"### Calibration of {_name(found)}"
        yield _table([["bin", "mean confidence", "accuracy [95% interval]", "n"], *rows])


def _left_out(comparison: Comparison) -> Iterator[str]:
    unpaired = comparison.baseline.record.unpaired if comparison.baseline else {}
    for name, suite in sorted(comparison.run.manifest.suites.items()):
        if ids := unpaired.get(name):
            listed = inline(some(ids, 1000), starts_line=True)
            yield f"## Not paired in {inline(name + comparison.suffix)}\n\n{listed}"
        if suite.accepted_overlap:
            table = _table([["item", "reason"], *map(list, suite.accepted_overlap.items())])
            yield f"## Accepted overlap in {inline(name)}\n\n{table}"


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


def _examples(comparison: Comparison, row: MetricResult, gains: Gains) -> Iterator[str]:
    run = comparison.run
    baseline = comparison.baseline.results if comparison.baseline and row.change else None
    ids = row.change.lost_ids if row.change else row.bad_ids
    if not ids:
        return
    yield (
        f"## Lost in {_name(row)}{inline(comparison.suffix)}"
        if row.change
        else f"## Bad outcomes in {_name(row)}"
    )
    yield f"{figures.count(len(ids), 'item')}: {inline(some(ids, LISTED))}. `modeleval show` prints them all."
    for item_id in ids[:EXAMPLES]:
        item = run.items[row.suite][item_id]
        prompt = item.prompt if isinstance(item.prompt, str) else json.dumps(item.prompt, ensure_ascii=False)
        yield from (f"### Item {inline(item_id)}", block(excerpt(prompt, CHARACTERS)))
        key = _worst_trial(run, row, item_id, gains)
        for label, results in (("Baseline", baseline), ("Model", run.results)):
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
