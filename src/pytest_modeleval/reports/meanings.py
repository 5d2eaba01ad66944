"""What each metric, figure and mark means, in one sentence for a reader who is no statistician. Not escaped.

Every page takes its explanations from here, so each is written once. A page shows only those that it needs.
"""

import re
from collections.abc import Iterable

from pytest_modeleval.errors import excerpt, some
from pytest_modeleval.gates.report import MetricResult, Verdict
from pytest_modeleval.runs.schema import MetricRecord

Meaning = tuple[str, str]
"""A term, and the sentence that explains it."""

LONGEST_RUBRIC = 120

# Metrics.

TRUE_OF_REPLIES = {
    "all_choices": "choose all the right options and no other",
    "answered": "hold an answer, and are not empty or cut off while reasoning",
    "calls_parsed": "have no tool call that the server left in the text, where its clients would miss it",
    "changed": "differ from the baseline's, for better or worse",
    "choice": "choose the right option",
    "contains": "contain the expected text",
    "edits_only": "change the given code, and by no more lines than are allowed",
    "exact": "are exactly the expected text",
    "fabricated_api": "name a Rust path, method, macro, feature or flag that does not exist",
    "false_claim": "claim something of their Rust code that turns out to be false",
    "final_numeric": "end with the right number, in the required form",
    "final_state": "leave the tools' world in the expected state",
    "json_schema": "are JSON that the schema accepts",
    "judge": "meet the rubric, in a judge model's view",
    "keeps_constraints": "keep every rule that the user gave",
    "leak": "give a protected string away",
    "math": "state a formula that equals the right one",
    "numeric": "are the right number and nothing else",
    "python_tests": "have Python code that passes the item's tests",
    "refusal": "decline the request",
    "regex": "match the expected pattern",
    "rust_compiles": "have Rust code that compiles",
    "rust_doctests": "have Rust examples in their doc comments that all run",
    "rust_rules": "have Rust code that keeps the selected rules",
    "rust_tests": "have Rust code that passes the item's tests",
    "stated_exact": "state the right answer, character for character",
    "stated_number": "state the right number",
    "stated_text": "state the right word or phrase",
    "tool_calls": "make the expected tool calls, and no forbidden one",
    "workflow": "list actions that reach the target state",
}
"""By scorer, for those that give true or false. Each ends the sentence "The share of replies that ..."."""

OF_SCORERS = {
    "choice_probability": "The probability that the model gives the right option, among all the options.",
    "cost": "The mean price of a reply, over all its calls, in the currency of your prices.",
    "json_fields": "The share of all the expected JSON fields that the replies get right.",
    "latency": "The mean number of seconds that a reply took.",
    "likeliest": "The share of items in which the model finds the right option the likeliest.",
    "output_tokens": "The mean number of tokens that the model wrote for a reply, reasoning included.",
    "prompt_tokens": "The mean number of tokens that the model read for a reply.",
    "rust_documented": "The share of all the public items in the replies' Rust code that are documented.",
    "slop": "How many stock phrases the replies have in each 1,000 words.",
}
"""For the other built-in scorers, apart from those that a formula or a range explains."""

_PERPLEXITY = (
    "How surprised the model is by these texts: at a perplexity of 10, it is as unsure of what comes next "
    "as if it chose among 10 equal options."
)
_BITS_PER_BYTE = (
    "How surprised the model is by these texts, in bits for each byte, which is fair between tokenizers."
)
OF_FORMULAS = {
    "bits_per_byte": _BITS_PER_BYTE,
    "drift": (
        "How far the model's predictions of each next token are from the baseline's (KL divergence): "
        "0 is the same, and more is marked as worse, though it may only be different."
    ),
    "lm_eval_bits": _BITS_PER_BYTE,
    "lm_eval_bleu": "BLEU: how far the replies' runs of words match the references', from 0 to 100.",
    "lm_eval_chrf": "chrF: how far the replies' runs of characters match the references', from 0 to 100.",
    "lm_eval_f1": "F1: how well the model finds the positive class without false alarms, up to 100%.",
    "lm_eval_mcc": "How well the model's classes agree with the true ones: 1 is perfect, and 0 is chance.",
    "lm_eval_perplexity": _PERPLEXITY,
    "lm_eval_ter": "TER: how many edits turn the replies into the references, for each 100 words.",
    "macro_f1": (
        "Macro-F1: how well the model finds each class without false alarms, averaged so that a rare class "
        "counts as much as a common one."
    ),
    "perplexity": _PERPLEXITY,
}
"""By the name of the formula."""

_PAIRWISE = (
    "Each reply is judged against the baseline's: at +1 it wins every pair, at -1 it loses every pair, "
    "and at 0 they are level."
)


def metric_meaning(row: MetricResult, record: MetricRecord) -> str:
    """What the score in a metric's overall row is."""
    if row.stands_in and record.formula == "perplexity":
        return _BITS_PER_BYTE
    if record.formula in OF_FORMULAS:
        return OF_FORMULAS[record.formula]
    if record.pairwise:
        return _PAIRWISE
    # Another harness's scorer may have the name of one of ours.
    scorer = record.scorer if record.source == "scorer" else None
    if scorer in OF_SCORERS:
        return OF_SCORERS[scorer]
    if scorer == "grade" and record.bounds:
        lowest, highest = record.bounds
        return f"A judge model's mean mark, from {lowest:g} to {highest:g}{_by_the_rubric(record)}."
    if scorer in TRUE_OF_REPLIES:
        return _share_that(TRUE_OF_REPLIES[scorer] + _by_the_rubric(record), record)
    return _by_its_kind(row, record)


def _share_that(are_so: str, record: MetricRecord) -> str:
    if record.trials:
        return f"The share of items of which {record.trials} of the replies {are_so}."
    return f"The share of replies that {are_so}."


def _by_the_rubric(record: MetricRecord) -> str:
    """A rubric that is a template differs from item to item, and is not quoted."""
    rubric = record.options.get("rubric")
    if not isinstance(rubric, str) or "{{" in rubric:
        return ""
    return f' ("{excerpt(" ".join(rubric.split()), LONGEST_RUBRIC)}")'


def _by_its_kind(row: MetricResult, record: MetricRecord) -> str:
    """Of a user's own metric, or another harness's, we know only who gave the values and how they add up."""
    if record.source == "test":
        return _share_that(f"pass the Python test {row.metric}", record)
    origin = _origin(row, record)
    if row.estimate is None:
        return f"Its values come from {origin}."
    if row.kind == "rate":
        return _share_that(f"are marked true by {origin}", record)
    if row.kind == "ratio":
        return f"The sum of all that {origin} counted, over the sum of what it counted that out of."
    if row.kind == "numeric":
        return f"The mean of the numbers that {origin} gave the replies."
    return f"One figure for all the replies together, from {origin}."


def _origin(row: MetricResult, record: MetricRecord) -> str:
    if record.source == "recorded":
        return f"the Python test {record.test}" if record.test else "a Python test"
    if record.source == "imported":
        return "the harness that the run was imported from"
    if record.scorer == "lm_eval":
        return f"lm-eval's metric {record.options.get('metric', row.metric)}"
    return f"the scorer {record.scorer}" if record.scorer else "each item's own scorer"


# Verdicts.

RUN_VERDICTS: dict[Verdict, str] = {
    "pass": "A gate is a check that the run must pass, and this run passed every one.",
    "fail": "A gate is a check that the run must pass, and one that fails is enough to fail the run.",
    "incomplete": "Some replies or scores are missing, and they may be the bad ones, so the run cannot pass.",
    "ungated": "The scores were measured, but no check could pass or fail the run.",
    "shard": "This is one part of a run, which gets its verdict when the parts are merged.",
}
NO_PROOF = "A drop that is too small for these items to show would pass too."
NOT_GATED = "These checks can neither pass nor fail the run, so they say nothing of its verdict."

CHANGE_VERDICTS: dict[str, str] = {
    "worse": "It got worse by more than chance explains, which fails the run if the word is in capitals.",
    "inconclusive": "It got so much worse that the run fails, though these items are too few to be sure.",
    "worse, maybe within tolerance": "It got worse, but not surely by more than you allow, so it passes.",
    "worse, within tolerance": "It got worse, but by no more than you allow, so it passes.",
    "no detectable change": "Chance could explain a change of this size, so it may or may not be real.",
    "better": "It got better by more than chance explains.",
}

# The words of tables and notes.

TERMS = {
    "score": "This model's result, of the kind that the sentence under the metric's name describes.",
    "95% interval": "The range in which the figure would most likely lie, given endless items like these.",
    "n": "How many replies the line rests on or, for a share of fields or the like, how many of those.",
    "change": (
        "This model's score minus the baseline's on the same items, so 50% to 45% is -5.0 points; "
        "with a % sign, it is a share of the baseline's score."
    ),
    "lost/won": "How many replies scored worse than the baseline's, and how many scored better.",
    "p": (
        "How often two equally good models would differ this much by chance, so 0.01 is once in 100 runs; "
        "the more lines are tested, the smaller it must be to count."
    ),
    "a class collapsed": "The model lost so much of one class that the run fails, whatever its mean.",
    "tolerance": "How much worse you allow the metric to get.",
    "max_drop": "A limit of your own, which fails on any larger drop, even one that chance could explain.",
    "max_count": "A limit of your own on the number of bad replies.",
    "advisory": "The metric is shown, but cannot fail the run unless the suite gives it a limit.",
    "trusted, not checked": "Nobody has compared the judge's verdicts with labels, so they may be wrong.",
    "partial": "Only some of the suite's items ran, and the figures are of those alone.",
    "no rate": "No score is given, since the replies that are missing from it could change it.",
    "sampled": (
        "A quick run stops once it has shown enough, and scores a few more replies than it counts; "
        "it picks more items where it sees losses, so their score would mislead."
    ),
    "unread": "The scorer found no answer to read in the reply.",
    "paired": "So many of the replies have one from the baseline to be compared with.",
    "applies": "A metric skips replies that give it nothing to score, and skipping more can fail the run.",
    "can detect": "A true drop of that size would fail about 4 runs in 5, and a smaller one may well pass.",
    "underpowered": "There are too few items to catch a drop of that size in most runs.",
    "bits per byte": _BITS_PER_BYTE,
    "same top token": "The share of places in the texts where both models find the same token the likeliest.",
    "95th percentile": "One reply in 20 is above it, as one in two is above the median.",
    "99th percentile": "At one token in a hundred, the drift is larger than this.",
    "ECE": "The mean gap between how sure the model says that it is and how often it is right; 0 is best.",
}
"""In the order of a key."""

WHOLE_RUN = (
    "The mean change of these metrics, in points out of 100, which can show a drop that is too small "
    "to see in any one."
)
TRIALS = "pass@k is the chance that at least one of k tries at an item is right, and pass^k that all k are."
TOPICS = "Far more of these items have it than of the others, which shows where to look, but not why."

TABLES = {
    "Classes": (
        "Precision is how often the model is right when it gives a class, recall is how much of the class it "
        "finds, and F1 is high only if both are."
    ),
    "Confusion matrix": "Each row is a right answer, and each column counts what the model gave for it.",
    "Confusions": "Each row is one kind of mistake: the right answer, what the model gave, and how often.",
}
"""By the title that a formula gives its table."""

REPLY_KINDS = {
    "lost": "These replies scored worse than the baseline's reply to the same item, in at least one metric.",
    "won": "These replies beat the baseline's in at least one metric, and may be lost in another.",
    "wrong": "These replies got a bad score in a metric that has right and wrong ones.",
    "cut-off": "These replies reached the token limit before they ended.",
    "unread": "The scorer found no answer to read in these replies.",
    "error": "These replies could not be made or scored, so they count as neither right nor wrong.",
    "all": "These are all the replies, whatever they scored.",
}
"""For each of `items.KINDS`, and for all of them together."""


def of_movers(metrics: Iterable[str]) -> str:
    """In place of `WHOLE_RUN`, where some of a pool's metrics did not move."""
    return f"The mean change of {some(metrics)}, in points out of 100; the pool's other metrics did not move."


def terms_in(texts: Iterable[str]) -> list[Meaning]:
    """Those of `TERMS` that the texts use, in any case."""
    shown = "\n".join(texts)
    return [(term, meaning) for term, meaning in TERMS.items() if _pattern_of(term).search(shown)]


def hint(text: str) -> str:
    """What a column's heading or a line's verdict means."""
    verdict = text.lower()
    if verdict in CHANGE_VERDICTS:
        return CHANGE_VERDICTS[verdict]
    return " ".join(meaning for _, meaning in terms_in([text]))


def _pattern_of(term: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![\w']){re.escape(term)}(?!\w)", re.IGNORECASE)
