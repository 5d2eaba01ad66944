"""An OpenAI-compatible server as the model: `http://host/v1#name`.

Such servers differ. One rejects a field that another needs, and many accept a setting and then ignore it,
which would give wrong scores in silence. So a server is probed with short prompts before it is trusted.

Read it in this order:

1. `model`: the whole course of a request.
2. `request_bodies`: the ways to write a request, and how to find one that a server takes.
3. `probes`: whether the server does what it is asked. `names` and `prefill` each hold one such question.
4. `generation`: gets one reply. `responses` turns the server's JSON into it, and `special_tokens` tidies it.
5. `logprobs/`: log-probability requests, which take the place of 2 to 4.
6. `retries`: how long to keep trying. Below it, `connection` makes one HTTP exchange, by way of `proxies`.
"""

from pytest_modeleval.models.backend import Backend, Memo, Model, ModelOptions


def _open(options: ModelOptions, memo: Memo) -> Model:
    # It imports `aiohttp`, which is slow.
    from pytest_modeleval.models.endpoint.model import EndpointModel

    return EndpointModel(options, memo)


BACKEND = Backend("endpoint", _open, log_probabilities=True, extra_fields=True, completes_plain_text=True)
