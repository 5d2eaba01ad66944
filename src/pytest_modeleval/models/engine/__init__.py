"""Runs the weights of a checkpoint, with torch and transformers' own model code.

An evaluation sends thousands of prompts at once, and they mostly begin alike: with a system prompt, few-shot
examples, or the earlier turns of a conversation. The *shared-prefix engine* computes each such beginning
once, while memory allows. A long one is also stored once; a short one is copied for each reply, which is
faster. Models that it cannot serve exactly go to the *fallback*, which is transformers' batched `generate`.

The engine replaces a model's attention and batching, runs its output layer only on the tokens that need it,
and swaps in faster norms and, on an x86 CPU, linear layers. None of that changes more than rounding.

The life of a request, in the order in which to read the files:

1. `model` takes the request, and its worker thread has it tokenized (by `models/checkpoint/`). It becomes a
   `job`, which collects tokens or log-probabilities until it can give its reply.
2. `scheduler` puts the prompts in a `prefix_tree`, and decides what each forward pass (a *step*) computes.
3. `shared_prefix` runs the step. A `batch` lays its tokens side by side, with no padding, for the model.
4. `kv_cache` holds keys and values: those of the tree in the *store*, and each reply's own in *pages*.
5. `attention` attends to each of those places apart, with the `kernels`, and `join` adds up the results.
6. On CUDA, `graphs` replays the steps in which rows only write. `flash` is their attention, and `capture`
   records them. Steps 3 to 5 are the *plain path*, against which they are checked.
7. `head` turns hidden states into logits and log-probabilities, and `sampling` picks the next tokens.

`fallback` takes the place of 2 to 6. The rest is preparation: `support` chooses the device and the engine,
`weights` loads the model, `hub_code` keeps it from fetching code, `packing` and `norms` speed it up,
`hardware` sizes the work for each device, and `backoff` lowers those sizes while memory is short.
`last_layer` skips work that nothing reads. `embeddings` stands apart: it runs a sentence encoder.

Tensor shapes are written as the names of their axes:

    token      the tokens of one step, from all its rows
    row        one text of a batch: a job that is being served or, in the fallback, a passage
    kv head    a head of keys and values
    group      the query heads that share one kv head (grouped-query attention)
    feature    the numbers of one head
    slot       a place in the cache for one token's key and value
    kv         an axis of two: keys, then values
"""

from pytest_modeleval.models.backend import Backend, Memo, Model, ModelOptions


def _open(options: ModelOptions, memo: Memo) -> Model:
    from pytest_modeleval.models.engine.model import LocalModel

    return LocalModel(options, memo)


def _open_early(options: ModelOptions, memo: Memo, will_generate: bool) -> None:
    from pytest_modeleval.models.engine.model import open_early

    open_early(options, memo, will_generate)


BACKEND = Backend(
    "transformers",
    _open,
    log_probabilities=True,
    token_ends=True,
    weights_change_unseen=False,
    extra_fields=True,
    runs_here=True,
    greedy_ignores_seed=True,
    open_early=_open_early,
)
