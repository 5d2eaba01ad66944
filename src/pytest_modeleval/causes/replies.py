"""The cause of one lost or wrong reply.

A reply may show several signs, as a loop that runs out of tokens and so gives no answer does. Its cause is
the first of them in `CAUSES`, where each sign comes before those that it leads to.

A sign explains a loss only if it is new. Where the baseline's reply was cut off too, and was right all the
same, it was not the token limit that lost the item.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import cache

from pytest_modeleval.analysis.measure import Gains
from pytest_modeleval.causes.keys import gives_the_key, is_unread, reads_the_key
from pytest_modeleval.causes.loops import repeats_itself
from pytest_modeleval.causes.scope import applied_metric, is_wrong
from pytest_modeleval.comparison.answered import answered
from pytest_modeleval.comparison.schema import Comparison
from pytest_modeleval.extensions import SCORERS
from pytest_modeleval.records import Key, Reply, Score
from pytest_modeleval.runs.schema import Results
from pytest_modeleval.scorers.declare import traits_named

CAUSES = {
    "refused": "it opens by declining",
    "repeating": "it repeats itself",
    "cut-off": "it ran out of tokens",
    "unanswered": "its answer is empty, or its reasoning never ended",
    "unread": "no answer could be read in it",
    "key-in-reply": "the key is in the reply, but was not taken",
    "wrong": "it is simply wrong",
    "worse": "it only scores worse",
}
"""Each with its meaning. The last is for a metric of numbers, in which no reply is right or wrong."""

_ORDER = list(CAUSES)


def refuses(reply: Reply) -> bool:
    return any(_refusal()(turn.text).value for turn in reply.turns)


@cache
def _refusal() -> Callable[[str], Score]:
    """The scorer. Its rules take a while to compile, which a run with nothing to explain is spared."""
    scorer: Callable[[str], Score] = SCORERS["refusal"]
    return scorer


_SIGNS: dict[str, Callable[[Reply], bool]] = {
    "refused": refuses,
    "repeating": repeats_itself,
    "cut-off": lambda reply: reply.cut_off,
    "unanswered": lambda reply: answered(reply).value is False,
}
"""The causes that show in a reply, whatever the metric."""


class Causes:
    """Gives the causes in one comparison. Each is worked out when it is first asked for, and then kept."""

    def __init__(self, comparison: Comparison, gains: Mapping[tuple[str, str], Gains]) -> None:
        self._run, self._gains = comparison.run, gains
        self._baseline = comparison.baseline.results if comparison.baseline else Results()
        suites = self._run.manifest.suites
        self._sign = cache(self._first_sign)
        self._reads_text = cache(self._metric_reads_text)
        self._reads_key = cache(lambda suite, metric: reads_the_key(suites[suite].metrics[metric]))
        self.in_metric = cache(self._cause)

    def of(self, key: Key, metrics: Iterable[str]) -> str | None:
        """The first of the reply's causes in these metrics. None if it is neither lost nor wrong in any."""
        causes = [cause for metric in metrics if (cause := self.in_metric(key, metric))]
        return min(causes, key=_ORDER.index, default=None)

    def is_lost(self, key: Key, name: str) -> bool:
        """`name` is a metric's, or its `applying_name`."""
        if (key.suite, name) in self._gains:
            return self._gains[key.suite, name].value.get(key, 0.0) < 0
        gains = self._gains.get((key.suite, applied_metric(name)))
        return gains is not None and gains.applies.get(key, 0.0) < 0

    def _cause(self, key: Key, name: str) -> str | None:
        records = self._run.manifest.suites[key.suite].metrics
        is_lost = self.is_lost(key, name)
        if name not in records:
            # The metric ceased to apply, so the reply holds nothing for it to read.
            return (self._sign(key, True) or "unread") if is_lost else None

        record, score = records[name], self._run.results.scores[key][name]
        wrong = is_wrong(score, record.lower_is_better)
        if not (is_lost or wrong):
            return None
        if self._reads_text(key.suite, name):
            if sign := self._sign(key, is_lost):
                return sign
            if is_unread(score):
                return "unread"
            is_against_key = score.value is False and self._reads_key(key.suite, name)
            if is_against_key and self._gives_the_key(key, name, is_lost):
                return "key-in-reply"
        return "wrong" if wrong else "worse"

    def _metric_reads_text(self, suite: str, metric: str) -> bool:
        """A metric of log-probabilities does not, even where another has the model reply."""
        record = self._run.manifest.suites[suite]
        return "reply" in record.asks and traits_named(record.metrics[metric].scorer).generates

    def _first_sign(self, key: Key, must_be_new: bool) -> str | None:
        reply = self._run.results.replies[key]
        before = self._baseline.replies.get(key) if must_be_new else None
        for cause, shows_in in _SIGNS.items():
            if shows_in(reply) and not (before and shows_in(before)):
                return cause
        return None

    def _gives_the_key(self, key: Key, metric: str, is_lost: bool) -> bool:
        item, results = self._run.items[key.suite][key.id], self._run.results
        if item.answer is None:
            return False
        baseline = None
        if is_lost and key in self._baseline.replies:
            baseline = self._baseline.replies[key].text, self._baseline.scores[key][metric]
        return gives_the_key(item, results.replies[key].text, results.scores[key][metric], baseline)
