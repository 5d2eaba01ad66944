"""Runs the weights of a checkpoint, with torch."""

from pytest_modeleval.models.backend import Backend, Memo, Model, ModelOptions


def _open(options: ModelOptions, memo: Memo) -> Model:
    from pytest_modeleval.models.engine.model import LocalModel

    return LocalModel(options, memo)


BACKEND = Backend(
    "transformers",
    _open,
    log_probabilities=True,
    token_ends=True,
    weights_change_unseen=False,
    extra_fields=True,
    runs_here=True,
    greedy_ignores_seed=True,
)
