"""A checkpoint or a GGUF file that vLLM, SGLang or llama.cpp runs, in a server that we start and stop.

Such a model is asked as any endpoint is. But since we chose its weights, it is known by their hash as any
checkpoint is, and its replies are cached. The server starts only when the cache cannot answer.

Read it in this order:

1. `model` joins the rest into a `Model`.
2. `weights` finds and hashes all that the server will read. `gguf` reads the header of such a file.
3. `flags` reads the user's flags, and finds the files and the secrets in them.
4. `programs` says how each of the three is started, and which flags it may not get. `installed` finds it,
   and its version. `end_tokens` refuses a checkpoint whose replies would not end there.
5. `process` starts the server, waits for it, and says why it failed.
6. `keeper` is the small process between us and the server, which ends the server however we end.
"""

from pytest_modeleval.models.backend import Backend, Memo, Model, ModelOptions


def _open(options: ModelOptions, memo: Memo) -> Model:
    from pytest_modeleval.models.serving.model import ServedModel

    return ServedModel(options, memo)


BACKEND = Backend(
    "served",
    _open,
    log_probabilities=True,
    extra_fields=True,
    weights_change_unseen=False,
    completes_plain_text=True,
    greedy_ignores_seed=True,
)
