"""An OpenAI-compatible server as the model: `http://host/v1#name`."""

from pytest_modeleval.backends.endpoint.model import EndpointModel

__all__ = ["EndpointModel"]
