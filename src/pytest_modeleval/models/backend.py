"""What a backend declares and provides, and how one is found.

A `Backend` describes one kind of model, and is cheap to import: gates and reports read it too. Its `open`
makes a `Model`, which only the model host holds. The start of a model's name chooses the backend, as `py`
does in `py:app:answer`. A name with no known start is a checkpoint. Our own engine runs that, unless it is a
GGUF file or the user names a program to serve it.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Protocol, runtime_checkable

from pytest_modeleval.extensions import BACKENDS
from pytest_modeleval.records import Identity, LogprobMethod, Reply, Request, digest

GGUF = ".gguf"
LLAMA_CPP = "llama.cpp"
SERVERS = ("vllm", "sglang", LLAMA_CPP)
"""The programs that `models/serving` can start."""


@dataclass(frozen=True, slots=True)
class ModelOptions:
    """A model as the command line names it, with the options that apply to it. None means the default."""

    name: str
    role: Literal["model", "baseline", "judge", "user"] = "model"
    device: str | None = None
    dtype: str | None = None
    tokenizer: str | None = None
    base: str | None = None
    revision: str | None = None
    quantization: str | None = None
    concurrency: int | None = None
    timeout: float | None = None
    serve: str | None = None
    """The program that is started to run a checkpoint, in place of our own engine."""
    serve_args: str | None = field(default=None, repr=False)
    """Its flags, as a shell would take them."""
    api_key: str | None = field(default=None, repr=False)
    """What an endpoint is sent in place of the key from the environment."""
    alone: bool = False
    """No other model will need memory on its device while it runs."""
    runs_first: bool = False
    """No baseline runs before it, so its weights may take their memory as soon as it is opened."""


@dataclass(frozen=True, slots=True)
class Checked:
    """What a model can tell about requests before its weights load."""

    tokens: str | None = None
    """A digest of the prompts' token ids, in order."""
    refused: dict[int, str] = field(default_factory=dict)
    """For each request that cannot be served, its position in the list and the reason."""
    unsent: tuple[str, ...] = ()
    """The settings that a server would not take. They become `Identity.unsent`."""
    logprobs: LogprobMethod | None = None
    """It becomes `Identity.logprobs`."""


Memo = Callable[[Any, Callable[[], Any]], Any]
"""`memo(key, compute)` keeps a JSON value between runs, under a JSON key."""


class Model(Protocol):
    """Answers requests.

    A subclass needs only `identity` and `submit`, and a subclass of `AsyncModel` only `answer`. Its
    constructor finds the model by name, or raises `Misuse`. It does not wait for weights to load, unless it
    has to wait anyway.
    """

    identity: Identity

    @cached_property
    def cache_key(self) -> str | None:
        """A digest of all that can change a reply, apart from the request.

        It is None if the weights may change unseen. Its replies then do not serve other runs.
        """
        identity = self.identity
        hash_covers_weights = identity.hash and not backend_of(identity).weights_change_unseen
        if hash_covers_weights or identity.revision:
            return digest(identity.model_dump(exclude={"unsent"}))
        return None

    def check(self, requests: Sequence[Request]) -> Checked:
        """Refuse what this model cannot serve. `check_requests` adds what its backend cannot."""
        return Checked()

    def submit(self, requests: Sequence[Request]) -> list[Future[Reply]]:
        """Queue requests, from any thread, to finish roughly in order.

        A future fails with `ModelError` or `RunStopped`.
        """

    def close(self) -> None:
        """Drop unfinished work, without waiting for it."""
        return


# What only some models have. It is no part of `Model`, which other packages may implement without inheriting.


@runtime_checkable
class StartsServer(Protocol):
    def unload(self) -> None:
        """Free the memory that `check` took, since another model runs first."""

    def has_failed(self) -> bool:
        """Whether the server has died, or could not be used."""


@runtime_checkable
class SharesMemory(Protocol):
    def memory_share(self) -> float:
        """How much of its device's free memory the weights would take. It does not load them."""


def keeps_conversations(model: Model) -> bool:
    """Whether it remembers calls by `Request.conversation`, and so must get all of a job's, each once."""
    return getattr(model, "keeps_conversations", False)


def logprobs_key(model: Model) -> str | None:
    """A digest of what else, beside its `cache_key`, can change the reply to a log-probability request."""
    return getattr(model, "logprobs_key", None)


@dataclass(frozen=True)
class Backend:
    """One kind of model. Each default is the safe thing to assume of a model that nothing is known of."""

    name: str
    """As `Identity.backend` stores it."""
    open: Callable[[ModelOptions, Memo], Model] | None = None
    """Called in the model host. None for replies that were made elsewhere."""
    log_probabilities: bool = False
    """It can score given texts."""
    extra_fields: bool = False
    """It passes `Decoding.extra` on."""
    token_ends: bool = False
    """Its replies say where each token ends."""
    weights_change_unseen: bool = True
    """Its name may stand for other weights tomorrow. If not, a model is known by its hash, not its path."""
    runs_here: bool = False
    """We render its prompts and decode its tokens, so it takes a device, a dtype and a tokenizer."""
    completes_plain_text: bool = False
    """A prompt under `chat = false` is known to reach the model with no chat template around it."""
    greedy_ignores_seed: bool = False
    """At temperature 0, and in scoring, every seed gives the same reply, so trials share one."""
    hashes_source: bool = False
    """Its hash is of code or of a file of replies, which a user may mend in order to complete a run."""
    settings_known: bool = True
    """Whether we know how its replies were made."""
    open_early: Callable[[ModelOptions, Memo, bool], None] | None = None
    """Does the slow parts of `open` ahead of it, while pytest collects. Any error that it raises is dropped.

    The options may lack a device and a dtype. The last argument says that no reply will come from the cache.
    """


REPLAY = Backend("replay", weights_change_unseen=False, hashes_source=True, settings_known=False)
"""For a file of replies, which has no model to open."""


def backend_for(name: str, serve: str | None = None) -> Backend:
    """The backend that serves the model of this name. `serve` is as in `ModelOptions`."""
    # The backend for checkpoints is listed under the empty scheme.
    backend: Backend = BACKENDS[GGUF if program_for(name, serve) else _scheme_of(name)]
    return backend


def program_for(name: str, serve: str | None) -> str | None:
    """The one of `SERVERS` that is started for this model, if any. It is `serve` only if that can run it."""
    if _scheme_of(name):
        return None
    if name.lower().endswith(GGUF):
        return LLAMA_CPP
    return None if serve == LLAMA_CPP else serve


def _scheme_of(name: str) -> str:
    scheme, colon, _ = name.partition(":")
    return scheme if colon and scheme in BACKENDS else ""


def may_have_changed(model: Identity) -> bool:
    """Whether nothing at all tells that this is the model that had its name in an earlier run."""
    return backend_of(model).weights_change_unseen and not model.revision


def batches_change_replies(model: Identity) -> bool:
    """Whether we make a model's batches, and their rounding may well change a token.

    In float32 on a CPU, that takes a rare tie. A server makes its own batches, whatever we do.
    """
    is_exact = (model.device, model.dtype, model.quantization) == ("cpu", "float32", None)
    return backend_of(model).runs_here and not is_exact


def backend_of(model: Identity) -> Backend:
    """The backend that served a model.

    If that was another harness, or is no longer installed, it is a `Backend` with the safe defaults.
    """
    serve = model.server.program if model.server else None
    for backend in (REPLAY, backend_for(model.name, serve)):
        if backend.name == model.backend:
            return backend
    return Backend(model.backend)


def open_model(options: ModelOptions, memo: Memo) -> Model:
    opener = backend_for(options.name, options.serve).open
    assert opener
    return opener(options, memo)


def check_requests(model: Model, requests: Sequence[Request]) -> Checked:
    """The model's own check, and a refusal of each request for something that its backend lacks."""
    checked = model.check(requests)
    backend = backend_of(model.identity)
    refused = {}
    for position, request in enumerate(requests):
        if reason := _why_backend_cannot_serve(backend, request):
            refused[position] = reason
    return replace(checked, refused=refused | checked.refused)


def _why_backend_cannot_serve(backend: Backend, request: Request) -> str | None:
    if request.continuations and not backend.log_probabilities:
        return (
            f"the {backend.name} backend gives no log-probabilities. "
            "Use a checkpoint, or a scorer that reads generated text."
        )
    # A log-probability request generates nothing, so its decoding does not matter.
    if request.decoding.extra and not (backend.extra_fields or request.continuations):
        return (
            f"the {backend.name} backend cannot honour extra = {request.decoding.extra}. "
            "Remove it from the decoding, or serve the model behind an endpoint."
        )
    return None
