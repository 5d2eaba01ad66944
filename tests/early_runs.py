"""Drives the rule that ends a run early, on a made run whose scores are all known."""

from dataclasses import replace

from pytest_modeleval.gates.early.rule import EarlyRule, Pair
from pytest_modeleval.gates.verdict import decide_run
from pytest_modeleval.records import Key
from pytest_modeleval.runs.schema import Results, with_manifest
from tests.made_runs import MadeRun


class Driven:
    """Asks for `wave` items at a time. `arrange` puts each wave's keys in the order that they finish."""

    def __init__(self, run, margin=0.02, seed="seed", wave=1, arrange=None, recorded=None, to_the_end=True):
        """Unless it goes `to_the_end`, it gives up once the run cannot pass early."""
        self.full = run.compared() if isinstance(run, MadeRun) else run
        comparisons, suites = self.full.comparisons(), self.full.run.manifest.suites
        items = [item for of_suite in self.full.run.items.values() for item in of_suite.values()]
        self.rule, self.keys = EarlyRule(comparisons, items, margin, seed), []
        sides = [(comparison.run.results, comparison.baseline.results) for comparison in comparisons]
        while wanted := (to_the_end or self.rule.may_pass) and self.rule.wanted(wave):
            keys = [
                Key(one.suite, one.id, trial) for one in wanted for trial in range(suites[one.suite].trials)
            ]
            self.keys += keys
            for key in arrange(keys) if arrange else keys:
                pairs = [
                    Pair(
                        ours.replies.get(key),
                        ours.scores.get(key, {}),
                        theirs.replies.get(key),
                        theirs.scores.get(key, {}),
                    )
                    for ours, theirs in sides
                ]
                self.rule.add(key, pairs, (recorded or {}).get(key.suite))
        self.passed, self.stopped, self.counted = self.rule.passed, self.rule.stopped, self.rule.counted
        self.share = self.counted / len(items)
        assert self.rule.is_decided or self.share == 1 or not to_the_end

    def stored(self):
        """The run as it would be stored, with the replies and scores of only what was asked for."""
        asked = set(self.keys)

        def kept(results):
            replies = {key: reply for key, reply in results.replies.items() if key in asked}
            return Results(replies, {key: scores for key, scores in results.scores.items() if key in asked})

        compared = self.full.map_results(kept)
        return replace(
            compared, run=with_manifest(compared.run, passed_early=self.passed, stopped_early=self.stopped)
        )

    def decision(self):
        return decide_run(self.stored())


def stopped(run, **how):
    """The gate that fails the run early, with no margin, if one does."""
    return Driven(run, margin=None, **how).stopped
