"""The tables in which the core finds things by name: backends, scorers, commands and more.

An entry is only text, such as "stats.macro_f1:MACRO_F1", until it is asked for. So the core can use the side
features without importing them, and a run imports only what it uses.

Each table is also a group of entry points, through which an installed package adds to it.
"""

import sys
from collections.abc import Iterator, Mapping
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from pytest_modeleval.errors import Misuse, describe


@cache
def _installed(path: tuple[str, ...]) -> Any:
    """Every installed entry point, of any group. Finding them reads a file of each installed package.

    `path` is `sys.path`, and serves only as the cache's key. pytest extends it, which can bring more packages
    into view.
    """
    return entry_points()


class Table(Mapping[str, Any]):
    """A mapping from names to objects, each of which is imported when it is looked up.

    `ours` has the built-in entries, as `module:name` or `module` within this package. The others come from
    the entry points of `group`.
    """

    def __init__(self, group: str, ours: Mapping[str, str]) -> None:
        self.group = group
        self.ours = {name: EntryPoint(name, f"{__package__}.{place}", group) for name, place in ours.items()}
        self._found_on = cache(self._find)

    @property
    def _entries(self) -> dict[str, list[EntryPoint]]:
        return self._found_on(tuple(sys.path))

    def _find(self, path: tuple[str, ...]) -> dict[str, list[EntryPoint]]:
        """The built-in entries and those that are installed on `path`, by name."""
        entries: dict[str, list[EntryPoint]] = {}
        for entry in (*self.ours.values(), *_installed(path).select(group=self.group)):
            entries.setdefault(entry.name, []).append(entry)
        return entries

    def entry(self, name: str) -> EntryPoint:
        """Where `name` is defined. Refuses a name that stands for two different things."""
        first, *others = self._entries[name]
        if other := next((entry for entry in others if entry.value != first.value), None):
            raise Misuse(f"{self.group}: {name!r} is defined by {first.value} and {other.value}. Rename one.")
        return first

    def __getitem__(self, name: str) -> Any:
        entry = self.entry(name)
        try:
            return entry.load()
        except Exception as error:
            cause = f"{name!r} ({entry.value}) cannot be imported: {describe(error)}"
            raise Misuse(f"{self.group}: {cause}. Repair its package.") from None

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)


BACKENDS = Table(
    "modeleval.backends",
    {
        "": "models.engine:BACKEND",
        "http": "models.endpoint:BACKEND",
        "https": "models.endpoint:BACKEND",
        "py": "models.function:BACKEND",
        ".gguf": "models.serving:BACKEND",
    },
)
"""Each `Backend`, by the scheme with which a model's name begins. A checkpoint's name has none.

That of the models which we start a server for is under the ending of a GGUF file.
"""

SCORERS = Table(
    "modeleval.scorers",
    {
        "all_choices": "scorers.answers.multi_select:all_choices",
        "changed": "scorers.behaviour.changes:changed",
        "choice": "scorers.answers.single_choice:choice",
        "choice_probability": "scorers.logprobs.choices:choice_probability",
        "contains": "scorers.matching.plain_text:contains",
        "cost": "scorers.behaviour.usage:cost",
        "drift": "scorers.logprobs.drift:drift",
        "edits_only": "scorers.code.edits:edits_only",
        "exact": "scorers.matching.plain_text:exact",
        "fabricated_api": "rust.scorers:fabricated_api",
        "false_claim": "rust.scorers:false_claim",
        "final_numeric": "scorers.answers.numbers:final_numeric",
        "final_state": "scorers.stock:final_state",
        "grade": "scorers.judges.marks:grade",
        "json_fields": "scorers.matching.json_fields:json_fields",
        "json_schema": "scorers.matching.json_schema:json_schema",
        "judge": "scorers.judges.rubric:judge",
        "keeps_constraints": "scorers.behaviour.constraints:keeps_constraints",
        "latency": "scorers.behaviour.usage:latency",
        "leak": "scorers.behaviour.leaks:leak",
        "likeliest": "scorers.logprobs.choices:likeliest",
        "lm_eval": "tasks.scorer:lm_eval",
        "macro_f1": "scorers.answers.short_text:macro_f1",
        "math": "scorers.answers.formulas:math",
        "numeric": "scorers.answers.numbers:numeric",
        "output_tokens": "scorers.behaviour.usage:output_tokens",
        "perplexity": "scorers.logprobs.perplexity:perplexity",
        "preference": "scorers.judges.pairs:preference",
        "prompt_tokens": "scorers.behaviour.usage:prompt_tokens",
        "python_tests": "scorers.code.python:python_tests",
        "refusal": "scorers.behaviour.refusals:refusal",
        "regex": "scorers.matching.plain_text:regex",
        "rust_compiles": "rust.scorers:rust_compiles",
        "rust_doctests": "rust.scorers:rust_doctests",
        "rust_documented": "rust.scorers:rust_documented",
        "rust_rules": "rust.scorers:rust_rules",
        "rust_tests": "rust.scorers:rust_tests",
        "slop": "scorers.prose:slop",
        "stated_exact": "scorers.answers.exact_text:stated_exact",
        "stated_number": "scorers.answers.numbers:stated_number",
        "stated_text": "scorers.answers.short_text:stated_text",
        "tool_calls": "scorers.behaviour.tool_calls:tool_calls",
        "workflow": "scorers.stock:workflow",
    },
)
"""Each scorer, by the name that suites give it."""

COMMANDS = Table(
    "modeleval.commands",
    {
        "add": "tasks.command",
        "api-index": "rust.api.command",
        "audit": "audit.command",
        "bisect": "training.bisect.command",
        "check-data": "rust.training_data.command",
        "compare": "cli.compare",
        "freeze": "cli.freeze",
        "history": "history.command",
        "import": "importing.command",
        "init": "cli.init",
        "judge-check": "labels.judge_check.command",
        "merge": "cli.merge",
        "overlap": "overlap.command",
        "promote": "cli.promote",
        "review": "labels.review.command",
        "show": "cli.show",
        "size": "cli.size",
    },
)
"""The subcommands of `modeleval`: modules with `arguments(parser)` and `run(args) -> Outcome`."""

CHECKS = Table("modeleval.checks", {"labels": "labels.hooks:check", "overlap": "overlap.hooks:check"})
"""Functions of a `Plan`, called before any model is opened. They raise `Misuse`."""

AMENDMENTS = Table(
    "modeleval.amendments",
    {
        "labels": "labels.hooks:amend",
        "tasks": "tasks.rates:settle_rates",
    },
)
"""Functions from a `ComparedRun` to a `ComparedRun`, called just before its verdict."""

SEARCHES = Table("modeleval.searches", {"overlap": "overlap.hooks:seen"})
"""For `compare --train`: functions `(items, training files)` that give the ids of the items in the files."""

FORMULAS = Table(
    "modeleval.formulas",
    {
        "bits_per_byte": "scorers.logprobs.perplexity:BITS_PER_BYTE",
        "drift": "scorers.logprobs.drift:DRIFT",
        "lm_eval_bits": "tasks.aggregations:BITS",
        "lm_eval_bleu": "tasks.aggregations:BLEU",
        "lm_eval_chrf": "tasks.aggregations:CHRF",
        "lm_eval_f1": "tasks.aggregations:F1",
        "lm_eval_mcc": "tasks.aggregations:MCC",
        "lm_eval_mean": "tasks.aggregations:MEAN",
        "lm_eval_perplexity": "tasks.aggregations:PERPLEXITY",
        "lm_eval_rate": "tasks.aggregations:RATE",
        "lm_eval_ter": "tasks.aggregations:TER",
        "macro_f1": "stats.macro_f1:MACRO_F1",
        "perplexity": "scorers.logprobs.perplexity:PERPLEXITY",
    },
)
"""Each `Formula`: a metric as a function of summed counts."""

SUITE_KINDS = Table(
    "modeleval.suites",
    {
        "lm_eval": "tasks.suite:task_suite",
    },
)
"""Loaders of other kinds of suite, by the key that marks such a file: `(name, path, text, keys) -> Suite`."""
