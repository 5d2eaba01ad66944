"""The causes and topics of failed gates in words, each with the filter that lists them. Not escaped."""

import shlex
from typing import Any, NamedTuple

from pytest_modeleval import figures
from pytest_modeleval.causes.explain import Explanation, Topic
from pytest_modeleval.causes.filters import Filter
from pytest_modeleval.causes.replies import CAUSES
from pytest_modeleval.causes.scope import Scope
from pytest_modeleval.errors import excerpt
from pytest_modeleval.gates.report import Decision, GateResult, Report
from pytest_modeleval.reports.baselines import failing_first, name_among_several
from pytest_modeleval.reports.tables import Table
from pytest_modeleval.scorers.declare import traits_named

WITHHELD = "item text that only the run's own reports name"
"""Stands for the topics that are left out in public."""


class Explained(NamedTuple):
    """A failed gate, against its own baseline."""

    gate: GateResult
    report: Report
    explanation: Explanation

    @property
    def kind(self) -> str:
        return self.explanation.scope.kind

    @property
    def causes(self) -> dict[str, int]:
        """None are worth naming if all that can be said is that numbers got worse."""
        causes = self.explanation.causes
        return {} if set(causes) == {"worse"} else causes

    def topics(self, item_text: bool) -> list[Topic]:
        return [topic for topic in self.explanation.topics if item_text or topic.is_public]

    def withholds_topics(self, item_text: bool) -> bool:
        return len(self.topics(item_text)) < len(self.explanation.topics)

    def first_difference(self) -> str | None:
        """The reason for its first lost reply, where the scorer compares lists, such as of tool calls."""
        scope, run = self.explanation.scope, self.report.comparison.run
        if scope.pool is not None or not (scope.change and scope.change.lost_keys):
            return None
        [(suite, metric)] = scope.metrics
        record = run.manifest.suites[suite].metrics.get(metric)
        if not (record and traits_named(record.scorer).display.shows_extracted):
            return None
        key = scope.change.lost_keys[0]
        return f"In {excerpt(key.id, 60)}, {excerpt(str(run.results.scores[key][metric].why))}"

    def filters(self) -> list[str]:
        """The options with which `modeleval show` lists the gate's replies."""
        baseline = name_among_several(self.report)
        options = [f"--baseline={baseline}"] if baseline else []
        return options + scope_options(self.explanation.scope)

    def command(self, run: str) -> str:
        return shlex.join(["modeleval", "show", run, *self.filters()])


def explained_gates(decision: Decision) -> list[Explained]:
    """The failed gates that there is something to say of. Of those with the same replies, only one."""
    by_gate: dict[GateResult, Explained] = {}
    for report in failing_first(decision):
        given = set()
        for gate, explanation in report.explanations.items():
            if gate.scope == explanation.scope and explanation not in given:
                given.add(explanation)
                by_gate.setdefault(gate, Explained(gate, report, explanation))
    explained = [by_gate[gate] for gate in decision.gates if gate in by_gate]
    return [entry for entry in explained if entry.causes or entry.explanation.topics]


def scope_fields(scope: Scope) -> dict[str, str]:
    """The filters that narrow a list of lost or wrong replies to a scope. `show` and the page share them."""
    if scope.pool is not None:
        return {"pool": str(scope.pool)}
    [(suite, metric)] = scope.metrics
    fields = {"suite": suite, "metric": metric}
    if scope.category is not None:
        fields["category"] = scope.category
    return fields


def scope_options(scope: Scope) -> list[str]:
    """The options of `modeleval show` that list a scope's replies."""
    options = [f"--{name}={value}" for name, value in scope_fields(scope).items()]
    return [*options, "--wrong"] if scope.kind == "wrong" else options


def option(chosen: Filter) -> str:
    """As it is typed in a shell."""
    return f"--{chosen.option}={shlex.quote(chosen.value)}"


def topic_name(chosen: Filter) -> str:
    """`word percent or %`, or `language=de`."""
    if chosen.option == "word":
        return "word " + " or ".join(f'"{word}"' for word in chosen.words)
    return chosen.value if chosen.option == "where" else f"{chosen.option} {chosen.value}"


def counts(causes: dict[str, int]) -> str:
    """`140 wrong, 40 refused`."""
    return ", ".join(f"{replies} {cause}" for cause, replies in causes.items())


def shares(topic: Topic) -> str:
    """`44% of them, 2% of the rest`."""
    of_lost, of_others = topic.shares_apart or (topic.share_of_lost, topic.share_of_others)
    text = f"{_percent(of_lost)} of them, {_percent(of_others)} of the rest"
    return f"outside the stronger topics: {text}" if topic.shares_apart else text


def _percent(share: float) -> str:
    """A whole number, unless that would turn a few into none, or most into all."""
    is_near_an_end = 0 < min(share, 1 - share) < 0.01
    return figures.value(share, share=True) if is_near_an_end else f"{share:.0%}"


def summary_lines(entry: Explained, item_text: bool) -> list[str]:
    """At most two: the causes, and the topics."""
    lines = []
    opening = f"{entry.explanation.replies} {entry.kind}"
    if entry.causes:
        lines.append(f"{opening}, by --cause: {counts(entry.causes)}.")
        if item_text and (difference := entry.first_difference()):
            lines[0] += f" {difference}."
        opening = "them"
    else:
        opening = f"the {opening}"

    topics = [
        f"{option(topic.filter)} {topic.replies} ({shares(topic)})" for topic in entry.topics(item_text)
    ]
    if entry.withholds_topics(item_text):
        topics.append(WITHHELD)
    if topics:
        lines.append(f"Common among {opening}: {'; '.join(topics)}.")
    return lines


def table(entry: Explained, item_text: bool) -> Table:
    """A line for each cause and topic, with the option that lists its replies."""
    lines = [["cause or topic", entry.kind, "what it means", "filter"]]
    for cause, replies in entry.causes.items():
        lines.append([cause, str(replies), CAUSES[cause], f"--cause={cause}"])
    for topic in entry.topics(item_text):
        remark = shares(topic)
        if entry.causes:
            remark += f"; {counts(topic.causes)}"
        lines.append([topic_name(topic.filter), str(topic.replies), remark, option(topic.filter)])
    if entry.withholds_topics(item_text):
        lines.append([WITHHELD, "", "", ""])
    return lines


def explanation_data(gate: GateResult, reports: list[Report]) -> dict[str, Any]:
    """The keys that a gate has in JSON, if it is explained. Each `filter` is options of `modeleval show`."""
    report = next((report for report in reports if gate in report.explanations), None)
    if report is None:
        return {}
    entry = Explained(gate, report, report.explanations[gate])
    causes = []
    for cause, replies in entry.explanation.causes.items():
        causes.append({"cause": cause, "replies": replies, "filter": [*entry.filters(), f"--cause={cause}"]})
    topics = []
    for topic in entry.explanation.topics:
        topics.append(
            {
                "topic": topic_name(topic.filter),
                "replies": topic.replies,
                "share": topic.share_of_lost,
                "share_of_rest": topic.share_of_others,
                "causes": topic.causes,
                "filter": [*entry.filters(), f"--{topic.filter.option}={topic.filter.value}"],
            }
        )
    return {"causes": causes, "topics": topics}
