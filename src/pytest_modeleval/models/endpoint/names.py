"""Makes sure that a server answers with the model that the user named.

Some servers answer to any name, with whichever model they hold. SGLang does so with its base model, even for
the name under which it lists a LoRA adapter: only `base:adapter` selects that. A broken adapter would then
pass on its base's replies.
"""

from dataclasses import dataclass, field
from typing import Any

from pytest_modeleval.errors import ModelError, RunStopped, nearest
from pytest_modeleval.models.endpoint.connection import Denied
from pytest_modeleval.models.endpoint.retries import Caller, unread

NO_SUCH_MODEL = "no-model-has-this-name"


@dataclass(frozen=True)
class Listing:
    """What a server says at `/models`. Many a working server says nothing."""

    names: tuple[str, ...] = ()
    base_by_adapter: dict[str, str] = field(default_factory=dict)
    owner: str | None = None
    """vLLM, SGLang and llama.cpp give their own names here, in lower case."""
    context_by_name: dict[str, int] = field(default_factory=dict)
    """The most tokens that each base model takes, where the server says."""

    def name_to_send(self, name: str) -> str:
        """The name that selects the model which is listed as `name`."""
        if self.owner == "sglang" and name in self.base_by_adapter:
            return f"{self.base_by_adapter[name]}:{name}"
        return name

    def adapter(self, name: str) -> str | None:
        """The listed adapter that a name of the form `base:adapter` stands for."""
        for adapter, base in self.base_by_adapter.items():
            if name == f"{base}:{adapter}":
                return adapter
        return None

    def base(self, name: str) -> str:
        """The model that `name` selects, or the one under the adapter that it selects."""
        return self.base_by_adapter.get(self.adapter(name) or name, name)

    def hint(self, name: str) -> str:
        """A sentence to add to an error, if the name is not listed."""
        if not self.names or name in self.names or self.adapter(name):
            return ""
        return f" It lists no model named {name!r}. {nearest(name, self.names)}"


def read_listing(data: Any) -> Listing:
    """Raises `LookupError` or `TypeError` if the JSON is no list of models."""
    names = []
    base_by_adapter = {}
    owner = None
    context_by_name = {}
    for model in data["data"]:
        names += [model["id"], *model.get("aliases", [])]
        owner = owner or model.get("owned_by")
        if model.get("parent"):
            base_by_adapter[str(model["id"])] = str(model["parent"])
        if isinstance(model.get("max_model_len"), int):
            context_by_name[str(model["id"])] = model["max_model_len"]
    return Listing(tuple(map(str, names)), base_by_adapter, owner, context_by_name)


async def check_name(caller: Caller, name: str, listing: Listing) -> None:
    """Raise `RunStopped` if the server answers to `name` as it would to a made-up one."""
    if adapter := listing.adapter(name):
        if await _answers_to(caller, f"{listing.base_by_adapter[adapter]}:{NO_SUCH_MODEL}"):
            raise RunStopped(f"it answers to any adapter's name, so {name!r} may select the base model.")
    elif name in listing.base_by_adapter:
        # vLLM selects an adapter by its listed name, even when it is told to take any other name too.
        if listing.owner != "vllm" and await _answers_to(caller, NO_SUCH_MODEL):
            raise RunStopped(
                f"it answers to any name, so {name!r} may select the base model and not the adapter. "
                f"If SGLang is behind it, write #{listing.base_by_adapter[name]}:{name}."
            )
    elif listing.names and name not in listing.names and await _answers_to(caller, NO_SUCH_MODEL):
        offer = nearest(name, listing.names)
        raise RunStopped(f"it serves no model named {name!r}, and answers to any name. {offer}")


async def _answers_to(caller: Caller, name: str) -> bool:
    if not caller.short_request:
        return False
    path, body = caller.short_request
    try:
        await caller.call(path, body | {"model": name}, unread, tries=2)
    except (ModelError, Denied):
        return False
    return True
