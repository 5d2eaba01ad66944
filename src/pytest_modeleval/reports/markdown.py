"""`report.md`, and the summary for a CI job, which is the same without any text of the items.

A document is built as a list of *blocks*: headings, paragraphs, tables and lists, already escaped. Empty ones
are dropped, and the rest are joined by blank lines.

GitHub cuts a long summary off at the end. So with several baselines, whatever failed comes first: the failed
gates, then the results against the baselines that failed. The gates that passed come last.
"""

import json
from collections.abc import Iterable, Iterator

from pytest_modeleval import figures
from pytest_modeleval.analysis import phrases
from pytest_modeleval.analysis.estimates import Calibration
from pytest_modeleval.comparison.schema import Comparison
from pytest_modeleval.errors import excerpt, some
from pytest_modeleval.gates.quick_gates import summary
from pytest_modeleval.gates.report import Decision, GateResult, MetricResult, Report
from pytest_modeleval.records import Key
from pytest_modeleval.reports import causes
from pytest_modeleval.reports.baselines import FOR_ALL, failing_first, name_among_several, split_shared
from pytest_modeleval.reports.escape import block, inline
from pytest_modeleval.reports.items import without_records
from pytest_modeleval.reports.notes import detectable_drop, notes, unconfirmed_drops
from pytest_modeleval.reports.settings import DIGEST_CHARACTERS, Setting, settings
from pytest_modeleval.reports.tables import INDENT, Table, slice_tables, suite_tables, trial_lines
from pytest_modeleval.reports.verdict import failed_gates, passed_gates
from pytest_modeleval.runs.schema import MetricRecord, Results, Run
from pytest_modeleval.scorers.declare import traits_named

MOST_EXAMPLES = 3
"""How many items of each metric are quoted."""
MOST_LISTED = 50
"""How many errors, trials or lost ids are listed."""
MOST_UNPAIRED_IDS = 1000
LONGEST_QUOTE = 1500
"""Of a prompt, a reply or an error, in characters."""
LONGEST_REASON = 300


def render(decision: Decision, *, item_text: bool = True) -> str:
    """Without `item_text` there is no prompt, reply, item id or error message, nor a topic from them."""
    blocks = [f"# modeleval: {decision.verdict}"]
    if decision.verdict == "pass" and (quick := decision.compared.run.manifest.passed_early):
        blocks.append(inline(summary(quick), starts_line=True))
    if len(decision.reports) == 1:
        blocks += _against_one(decision, item_text)
    else:
        blocks += _against_several(decision, item_text)
    if item_text:
        if decision.errors:
            blocks += ["## Errors", _bullets(quoted_errors(decision))]
        sections: list[str] = []
        for report in failing_first(decision):
            sections += _item_sections(report)
        # A section that does not depend on the baseline comes out the same for each, and is given once.
        blocks += dict.fromkeys(sections)
    return _joined(blocks) + "\n"


def quoted_errors(decision: Decision) -> list[str]:
    """The first errors, each cut to a length that a report can show. Not escaped."""
    return [excerpt(error, LONGEST_QUOTE) for error in decision.errors[:MOST_LISTED]]


def _against_one(decision: Decision, item_text: bool) -> Iterator[str]:
    """Also for a run with no baseline."""
    [report] = decision.reports
    yield _bullets(unconfirmed_drops(report))
    yield "## Settings"
    yield _settings_table(settings(report.comparison, item_text=item_text))
    if item_text:
        yield from _method(report.comparison.run)
    yield from _gates("Gates", report.gates, item_text)
    yield from _causes(decision, item_text)
    yield "## Results"
    yield from _result_tables(report)
    yield _bullets([*_note_texts(report, item_text), *detectable_drop(report)])
    yield from _details(report, item_text)


def _against_several(decision: Decision, item_text: bool) -> Iterator[str]:
    reports = failing_first(decision)
    shared_settings, settings_by_baseline = split_shared(
        [settings(report.comparison, item_text=item_text) for report in reports]
    )
    shared_notes, notes_by_baseline = split_shared([_note_texts(report, item_text) for report in reports])
    shared_details, details_by_baseline = split_shared([_details(report, item_text) for report in reports])

    yield _verdicts_table(reports)
    yield _bullets(unconfirmed_drops(*reports))
    yield from _gates("Failed gates", failed_gates(decision), item_text)
    yield from _causes(decision, item_text)
    yield "## Settings"
    yield _settings_table(shared_settings)
    if item_text:
        yield from _method(reports[0].comparison.run)
    for position, report in enumerate(reports):
        yield f"## Results{inline(report.comparison.suffix)}"
        yield _settings_table(settings_by_baseline[position])
        yield from _result_tables(report)
        yield _bullets([*notes_by_baseline[position], *detectable_drop(report)])
        yield from details_by_baseline[position]
    if shared_notes or shared_details:
        yield f"## Results {FOR_ALL}"
        yield _bullets(shared_notes)
        yield from shared_details
    yield from _gates("Passed gates", passed_gates(decision), item_text)


# Markdown's own forms.


def _joined(blocks: Iterable[str]) -> str:
    return "\n\n".join(text for text in blocks if text)


def _bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {inline(line, starts_line=True)}" for line in lines)


def _table(table: Table) -> str:
    headings, *body = [list(map(_cell, cells)) for cells in table]
    rule = ["---"] * len(headings)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [headings, rule, *body])


def _cell(text: str) -> str:
    # Markdown drops the spaces that indent a category.
    indent = "&emsp;" if text.startswith(INDENT) else ""
    return indent + inline(text.strip(" "))


# The verdict, the settings and the results.


def _verdicts_table(reports: list[Report]) -> str:
    table = [["baseline", "verdict", "gates failed"]]
    for report in reports:
        failures = f"{len(failed_gates(report))} of {len(report.gates)}"
        table.append([name_among_several(report) or "", report.verdict, failures])
    return _table(table)


def _gates(heading: str, gates: list[GateResult], item_text: bool) -> list[str]:
    if not gates:
        return []
    table = [["gate", "result", "why"]]
    for gate in gates:
        result = "passed" if gate.passed else "FAILED"
        table.append([gate.name, result, gate.reason if item_text else gate.finding])
    return [f"## {heading}", _table(table)]


def _causes(decision: Decision, item_text: bool) -> Iterator[str]:
    for entry in causes.explained_gates(decision):
        yield f"### Why {inline(entry.gate.name)} failed"
        yield _table(causes.table(entry, item_text))
        replies = figures.count(entry.explanation.replies, "reply", "replies")
        yield inline(f"To list the {replies}, or with a filter some of them: {entry.command('RUN')}")


def _settings_table(lines: list[Setting]) -> str:
    if not lines:
        return ""
    return _table([["setting", "value"], *map(list, lines)])


def _method(run: Run) -> Iterator[str]:
    """What scored each metric, and the system prompt in full."""
    table = [["metric", "scored by", "better", "fingerprint", "tools"]]
    for name, suite in sorted(run.manifest.suites.items()):
        for metric, record in suite.metrics.items():
            better = "lower" if record.lower_is_better else "higher"
            fingerprint = record.fingerprint[:DIGEST_CHARACTERS]
            table.append([f"{name}::{metric}", _scored_by(record), better, fingerprint, record.tools or ""])
    yield _table(table)

    system_prompt = run.manifest.subject.system_prompt
    if system_prompt is not None:
        yield "System prompt:"
        yield block(system_prompt)


def _scored_by(record: MetricRecord) -> str:
    if record.scorer:
        return record.scorer
    return "each row's" if record.source == "scorer" else record.source


def _result_tables(report: Report) -> list[str]:
    return [_table(table) for table in [*suite_tables(report), *slice_tables(report)]]


def _note_texts(report: Report, item_text: bool) -> list[str]:
    return [note.text for note in notes(report, item_text=item_text)]


def _details(report: Report, item_text: bool) -> list[str]:
    """Trials, confusion matrices and calibration. Each is one text, with its heading."""
    sections = []
    for row in report.metrics:
        if row.trials:
            heading = f"### Trials of {inline(row.name)}"
            sections.append(_joined([heading, _bullets(trial_lines(row, MOST_LISTED))]))
        # The classes in a confusion matrix are the items' answers.
        if item_text:
            for title, table in row.tables.items():
                sections.append(_joined([f"### {inline(title)} of {inline(row.name)}", _table(table)]))
    sections += [_calibration(calibration) for calibration in report.calibration if calibration.bins]
    return sections


def _calibration(calibration: Calibration) -> str:
    table = [["bin", "mean confidence", "accuracy [95% interval]", "n"]]
    for tenth in calibration.bins:
        bounds = f"{tenth.index / 10:.1f} to {(tenth.index + 1) / 10:.1f}"
        accuracy = phrases.rate(tenth.accuracy, share=True)
        table.append([bounds, f"{tenth.confidence:.3f}", accuracy, str(tenth.accuracy.replies)])
    name = inline(f"{calibration.suite}::{calibration.metric}")
    return _joined([f"### Calibration of {name}", _table(table)])


# The sections that name or quote items. Each is one text, with its heading.


def _item_sections(report: Report) -> Iterator[str]:
    yield from _items_set_aside(report.comparison)
    for row in report.metrics:
        if row.category is None and row.budget is None:
            yield _tally(report.comparison.run, row)
            yield _joined(_examples(report, row))


def _items_set_aside(comparison: Comparison) -> Iterator[str]:
    unpaired = comparison.baseline.record.unpaired if comparison.baseline else {}
    for name, suite in sorted(comparison.run.manifest.suites.items()):
        if ids := unpaired.get(name):
            listed = inline(some(ids, MOST_UNPAIRED_IDS), starts_line=True)
            yield f"## Not paired in {inline(name + comparison.suffix)}\n\n{listed}"
        if suite.accepted_overlap:
            table = _table([["item", "reason"], *map(list, suite.accepted_overlap.items())])
            yield f"## Accepted overlap in {inline(name)}\n\n{table}"


def _tally(run: Run, row: MetricResult) -> str:
    """For a scorer that lists what it finds, such as made-up API names: each term, the commonest first."""
    scorer = run.manifest.suites[row.suite].metrics[row.metric].scorer
    heading = traits_named(scorer).display.tallies
    if not heading:
        return ""
    # An id is listed once for each of its replies that has the term.
    ids_by_term: dict[str, list[str]] = {}
    for key, scores in run.results.scores.items():
        score = scores.get(row.metric)
        if key.suite == row.suite and score is not None and score.value and score.extracted:
            for term in set(score.extracted.split(", ")):
                ids_by_term.setdefault(term, []).append(key.id)
    if not ids_by_term:
        return ""

    table = [["term", "replies", "items"]]
    for term in sorted(ids_by_term, key=lambda term: (-len(ids_by_term[term]), term)):
        ids = ids_by_term[term]
        table.append([term, str(len(ids)), some(sorted(set(ids)))])
    return _joined([f"## {heading} in {inline(row.name)}", _table(table)])


def _examples(report: Report, row: MetricResult) -> Iterator[str]:
    """A metric's lost items or, if it was not compared, its bad outcomes. The first few are quoted."""
    comparison, run = report.comparison, report.comparison.run
    ids = row.change.lost_ids if row.change else row.bad_ids
    if not ids:
        return
    command = "modeleval show"
    if row.change:
        yield f"## Lost in {inline(row.name)}{inline(comparison.suffix)}"
        if name_among_several(report):
            command += " --baseline NAME"
    else:
        yield f"## Bad outcomes in {inline(row.name)}"
    yield f"{figures.count(len(ids), 'item')}: {inline(some(ids, MOST_LISTED))}. `{command}` prints them all."

    for item_id in ids[:MOST_EXAMPLES]:
        item = run.items[row.suite][item_id]
        prompt = item.prompt if isinstance(item.prompt, str) else json.dumps(item.prompt, ensure_ascii=False)
        yield f"### Item {inline(item_id)}"
        yield block(excerpt(prompt, LONGEST_QUOTE))
        key = _worst_trial(report, row, item_id)
        if comparison.baseline and row.change:
            yield from _scored_reply("Baseline", comparison.baseline.results, key, row.metric)
        yield from _scored_reply("Model", run.results, key, row.metric)


def _scored_reply(label: str, results: Results, key: Key, metric: str) -> Iterator[str]:
    score = results.scores.get(key, {}).get(metric)
    if score is None or key not in results.replies:
        return
    text = f"{label}, scored {'n/a' if score.value is None else score.value}"
    if score.why:
        text += f": {excerpt(without_records(score.why), LONGEST_REASON)}"
    yield inline(text)
    yield block(excerpt(results.replies[key].output, LONGEST_QUOTE))


def _worst_trial(report: Report, row: MetricResult, item_id: str) -> Key:
    """The trial that fell furthest or, with no baseline, that scored worst."""
    run = report.comparison.run

    def gain(key: Key) -> float:
        return report.gains[row.suite, row.metric].value.get(key, 0.0)

    def goodness(key: Key) -> float:
        score = run.results.scores.get(key, {}).get(row.metric)
        if score is None:
            return 0
        value = (score.value or 0) / (score.out_of or 1)
        return -value if row.lower_is_better else value

    keys = [Key(row.suite, item_id, trial) for trial in range(run.manifest.suites[row.suite].trials)]
    return min(keys, key=gain if row.change else goodness)
