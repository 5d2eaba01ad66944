"""Brings any number of stored runs into line with one of them, so that every two can be set side by side."""

from collections.abc import Mapping

from pytest_modeleval.comparison.compare import Folders, scored_alike
from pytest_modeleval.comparison.pairing import Pairing
from pytest_modeleval.comparison.schema import Terms
from pytest_modeleval.runs.schema import Run


def aligned_with(reference: str, stored: Mapping[str, Run], terms: Terms) -> dict[str, Run]:
    """The runs, by folder, each cut to the items that it shares with `reference`, and scored as that is.

    They have its ids and its answer keys. The caller must have checked that their settings are alike.
    Raises `UnlikeScores` where only pytest could score a metric again.
    """
    runs = dict(stored)
    others = [name for name in runs if name != reference]

    edited_suites = {}
    for name in others:
        pairing = Pairing(runs[name], runs[reference])
        if "items" in terms.vary and "prompt" not in terms.vary:
            pairing.leave_out_rewritten()
        edited_suites[name] = [suite for suite in pairing.pairs if pairing.edited(suite)]
        runs[name] = pairing.as_today()

    for name in others:
        folders, edited = Folders(name, reference), edited_suites[name]
        runs[name], runs[reference] = scored_alike(runs[name], runs[reference], folders, terms, edited)
    # Once the reference has been scored again, runs that matched it before no longer do.
    for name in others:
        folders = Folders(name, reference)
        runs[name], runs[reference] = scored_alike(runs[name], runs[reference], folders, terms)
    return runs
