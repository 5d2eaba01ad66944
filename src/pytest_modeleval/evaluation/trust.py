"""Decides what a run may take over from earlier runs: cached replies, and a judge's verdicts.

A checkpoint is known by its files. An endpoint or a function can change behind its name, and only the
user's word, a revision, says that it has not. That word is not taken where it would hide the very change
that the run is there to find.

A trusted model's replies are cached for all runs to share. An untrusted one's are cached under the run's own
id, where only `--modeleval-resume` finds them. A request whose time is measured is never answered from
either.
"""

from collections.abc import Iterable

from pytest_modeleval.models.backend import backend_of, may_have_changed
from pytest_modeleval.records import Identity


def may_reuse_replies(candidate: Identity, baselines: Iterable[Identity]) -> bool:
    """Whether the model under test may be answered from what earlier runs left in the cache."""
    if not backend_of(candidate).weights_change_unseen:
        return True
    if not candidate.revision:
        return False
    # Gating a model against its own name asks whether it has changed. Unless the revision tells the two
    # apart, the cache may hold the baseline's own replies, and those would always say no.
    return not any(
        baseline.name == candidate.name and baseline.revision in (None, candidate.revision)
        for baseline in baselines
    )


def may_reuse_verdicts(judge: Identity, revision_is_default: bool, has_baseline: bool) -> bool:
    """Whether a judge's earlier verdicts may stand beside today's. If not, it grades both runs today."""
    if may_have_changed(judge):
        return False
    # A revision in the project's defaults stays the same whatever happens to the judge.
    return not (backend_of(judge).weights_change_unseen and revision_is_default and has_baseline)
