"""An OpenAI-compatible server as the model: `http://host/v1#name`."""

from pytest_modeleval.models.backend import Backend, Memo, Model, ModelOptions


def _open(options: ModelOptions, memo: Memo) -> Model:
    from pytest_modeleval.models.endpoint.model import EndpointModel

    return EndpointModel(options, memo)


BACKEND = Backend("endpoint", _open, log_probabilities=True, extra_fields=True, completes_plain_text=True)
