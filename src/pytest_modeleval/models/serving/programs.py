"""How vLLM, SGLang and llama.cpp are started, so that their defaults give right numbers.

A command has three parts. Our defaults come first, and are left out where the user has given the same flag.
The user's flags follow. Last come the flags that say what is served and where, which are *reserved*: the
user may not give them, nor any other by which the weights that answer could differ from those we hashed.
"""

import json
import math
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_modeleval.errors import Misuse, brief
from pytest_modeleval.models.backend import Memo, ModelOptions
from pytest_modeleval.models.serving.flags import OPTION, Flag, parse, value_of
from pytest_modeleval.models.serving.process import LOOPBACK
from pytest_modeleval.models.serving.weights import Weights, find_folder, find_gguf

MODEL, ADAPTER = "model", "adapter"
"""The names under which a server is told to serve them."""

_PLACE = f"the server listens on {LOOPBACK} alone, on a port and under a name of our choosing. Remove it."
_WEIGHTS = "it would serve other weights than those that were hashed. Name the model with --model."
_TOKENIZER = "name the tokenizer with --modeleval-tokenizer, so that it is hashed."
_ADAPTERS = "requests would still go to the base model. Name the adapter with --model."
_UNSEEN = "the settings in a file can be neither checked nor stored. Give them as flags."
_WRONG_NUMBERS = "it makes scores wrong with no error to show it. Remove it."


@dataclass(frozen=True)
class Job:
    """What a server is started for."""

    weights: Weights
    flags: Sequence[Flag]
    dtype: str | None
    version: str
    concurrency: int
    """How many requests will be in flight."""
    longest_request: int
    """A generous estimate, in tokens, of the longest prompt with its reply."""


class Program(ABC):
    name: str
    """As `--modeleval-serve` takes it."""
    executable: str
    package: str | None = None
    """The Python package that it comes in."""
    version_argument = "--version"
    installing: str
    reserved: Mapping[str, Collection[str]]
    """The flags that the user may not give, under the reason."""
    naming_weights: Collection[str] = ()
    """The flags that name a further model, and would download it if it is not here."""
    variables: tuple[str, ...] = ()
    """How the names start of the environment variables that it heeds."""
    takes_abbreviations = False
    """Whether it takes the start of a flag for that flag."""
    maps_weights = False
    """Whether it goes on reading its files after it has started."""
    memory_advice: str

    def read_flags(self, serve_args: str | None) -> list[Flag]:
        """Raises `Misuse` for a reserved one."""
        flags = parse(serve_args, self.takes_abbreviations)
        for flag in flags:
            for reason, names in self.reserved.items():
                if flag.is_one_of(names):
                    raise Misuse(f"{OPTION}: {flag.name} cannot be used: {reason}")
        return flags

    @abstractmethod
    def find_weights(self, options: ModelOptions, named_by_flags: Sequence[Path], memo: Memo) -> Weights:
        """Raises `Misuse` for a model that this program would not serve as it is."""

    @abstractmethod
    def concurrency(self, flags: Sequence[Flag], longest_request: int) -> int:
        """How many requests in flight keep it busy."""

    @abstractmethod
    def arguments(self, job: Job, port: int) -> list[str]:
        """All of the command, after the program's path."""

    def dtype(self, weights: Weights, flags: Sequence[Flag], chosen: str | None) -> str | None:
        """The dtype that it will run in. `chosen` is `--modeleval-dtype`."""
        return None

    def context(self, job: Job) -> int | None:
        """The most tokens that one request may have, where that depends on the job and not on flags alone."""
        return None

    def chat_problem(self, weights: Weights, flags: Sequence[Flag]) -> str | None:
        """Why it would answer messages wrongly, if it would."""
        return None

    def chat_warnings(self) -> Mapping[str, str]:
        """Texts in its log that show it will answer messages wrongly, each with what to tell the user."""
        return {}

    def environment(self) -> dict[str, str]:
        # The model host's PYTHONPATH holds our own packages, which would hide those of the server.
        return {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def _with_defaults(defaults: Mapping[str, Sequence[str]], flags: Sequence[Flag]) -> list[str]:
    """`defaults` has our values for each flag."""
    words = []
    for name, values in defaults.items():
        if not any(flag.is_one_of([name]) for flag in flags):
            words += [name, *values]
    for flag in flags:
        words += flag.words
    return words


def _address(port: int) -> list[str]:
    return ["--host", LOOPBACK, "--port", str(port)]


def _count(flags: Sequence[Flag], *names: str) -> int:
    """The whole number that a flag gives, or 0."""
    value = value_of(flags, *names) or ""
    return int(value) if value.isdecimal() else 0


class _PythonServer(Program):
    """What vLLM and SGLang share. Both load transformers checkpoints, and queue any number of requests."""

    CONCURRENCY = 256
    HASHED_FORMATS = (
        "auto",
        "safetensors",
        "fastsafetensors",
        "runai_streamer",
        "bitsandbytes",
        "mistral",
        "hf",
    )
    DTYPES = {"half": "float16", "float": "float32"}

    unapplied: tuple[str, ...] = ("use_dora", "modules_to_save", "trainable_token_indices", "lora_bias")
    """The settings of an adapter that it would refuse or ignore."""
    tokenizer_flag: str
    takes_abbreviations = True

    def read_flags(self, serve_args: str | None) -> list[Flag]:
        flags = super().read_flags(serve_args)
        load_format = value_of(flags, "--load-format")
        if load_format not in (None, *self.HASHED_FORMATS):
            raise Misuse(f"{OPTION}: --load-format {brief(load_format)} cannot be used: {_WEIGHTS}")
        return flags

    def find_weights(self, options: ModelOptions, named_by_flags: Sequence[Path], memo: Memo) -> Weights:
        weights = find_folder(options, named_by_flags, memo)
        assert weights.checkpoint
        unapplied = [name for name in self.unapplied if weights.adapter_settings.get(name)]
        if weights.adapter_settings.get("bias", "none") != "none":
            unapplied.append("bias")
        if weights.checkpoint.adapter_vocabulary():
            unapplied.append("embeddings")
        if unapplied:
            raise Misuse(
                f"{weights.name}: {self.name} would not apply this adapter's {' or '.join(unapplied)}. "
                "Merge it into its base with peft's `merge_and_unload`, and serve that."
            )
        return weights

    def concurrency(self, flags: Sequence[Flag], longest_request: int) -> int:
        replicas = _count(flags, "--data-parallel-size", "--dp-size", "-dp") or 1
        return self.CONCURRENCY * replicas

    def dtype(self, weights: Weights, flags: Sequence[Flag], chosen: str | None) -> str | None:
        if flagged := value_of(flags, "--dtype"):
            return self.DTYPES.get(flagged, flagged)
        saved = weights.settings.get("dtype") or weights.settings.get("torch_dtype")
        # Left to themselves, they may turn float32 into float16, in which many models overflow.
        return chosen or ("bfloat16" if saved == "float32" else saved)

    def environment(self) -> dict[str, str]:
        """Workers talk to each other on loopback too, unless the user's own variables say otherwise."""
        ours = dict.fromkeys(["VLLM_HOST_IP", "SGLANG_HOST_IP"], LOOPBACK) | {"VLLM_NO_USAGE_STATS": "1"}
        environment = ours | super().environment()
        environment.pop("VLLM_API_KEY", None)
        return environment

    def _common_defaults(self, job: Job) -> dict[str, Sequence[str]]:
        return {"--dtype": [job.dtype]} if job.dtype else {}

    def _common_reserved(self, job: Job, port: int) -> list[str]:
        checkpoint = job.weights.checkpoint
        assert checkpoint
        words = ["--served-model-name", MODEL, *_address(port)]
        if checkpoint.tokenizer.folder != checkpoint.model.folder:
            words += [self.tokenizer_flag, str(checkpoint.tokenizer.folder)]
        return words


class Vllm(_PythonServer):
    name = executable = package = "vllm"
    installing = "pip install vllm, best in an environment of its own"
    reserved = {
        _PLACE: (
            *("--host", "--port", "--uds", "--served-model-name", "--root-path", "--headless"),
            *("--grpc", "--grpc-port", "--ssl-keyfile", "--ssl-certfile"),
        ),
        _WEIGHTS: ("--model", "--revision", "--code-revision"),
        _TOKENIZER: ("--tokenizer", "--tokenizer-revision"),
        _ADAPTERS: ("--lora-modules", "--default-mm-loras"),
        _UNSEEN: ("--config",),
        _WRONG_NUMBERS: ("--logprobs-mode",),
    }
    naming_weights = ("--speculative-config.model", "-sc.model", "--spec-model", "--hf-config-path")
    variables = ("VLLM_",)
    tokenizer_flag = "--tokenizer"
    memory_advice = (
        f"In {OPTION}, lower --max-model-len, raise --tensor-parallel-size, "
        "or change --gpu-memory-utilization."
    )

    LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
    """The values that `--max-lora-rank` takes."""

    def arguments(self, job: Job, port: int) -> list[str]:
        defaults = self._common_defaults(job)
        # The checkpoint's generation_config.json would cap the budget. Its end tokens still apply.
        defaults["--generation-config"] = ["vllm"]
        if tuple(map(int, re.findall(r"\d+", job.version)[:2])) >= (0, 36):
            # It opens the route that gives log-probabilities at chosen tokens, which makes drift exact.
            defaults["--enable-scale-out"] = []

        reserved = self._common_reserved(job, port)
        if job.weights.checkpoint and (adapter := job.weights.checkpoint.adapter):
            settings = job.weights.adapter_settings
            rank = max([settings.get("r", 0), *(settings.get("rank_pattern") or {}).values()])
            fitting_rank = next((most for most in self.LORA_RANKS if most >= rank), rank)
            defaults["--max-lora-rank"] = [str(fitting_rank)]
            module = json.dumps({"name": ADAPTER, "path": str(adapter.folder)})
            reserved += ["--enable-lora", "--lora-modules", module]
        return ["serve", str(job.weights.path), *_with_defaults(defaults, job.flags), *reserved]


class Sglang(_PythonServer):
    name = executable = package = "sglang"
    version_argument = "version"
    installing = "pip install sglang, best in an environment of its own"
    reserved = {
        _PLACE: (
            *("--host", "--port", "--served-model-name", "--fastapi-root-path", "--grpc-mode", "--grpc-port"),
            *("--ssl-keyfile", "--ssl-certfile"),
        ),
        _WEIGHTS: ("--model-path", "--revision", "--kt-weight-path"),
        _TOKENIZER: ("--tokenizer-path",),
        _ADAPTERS: ("--lora-paths",),
        _UNSEEN: ("--config",),
        _WRONG_NUMBERS: ("--allow-auto-truncate",),
    }
    naming_weights = ("--speculative-draft-model-path", "--speculative-draft-model", "--uno-lora-path")
    variables = ("SGLANG_", "SGL_")
    tokenizer_flag = "--tokenizer-path"
    # It scales every layer by `lora_alpha / r`.
    unapplied = (*_PythonServer.unapplied, "use_rslora", "alpha_pattern", "rank_pattern")
    memory_advice = f"In {OPTION}, lower --context-length, raise --tp-size, or change --mem-fraction-static."

    def arguments(self, job: Job, port: int) -> list[str]:
        # Its other choice is the checkpoint's generation_config.json.
        defaults = self._common_defaults(job) | {"--sampling-defaults": ["openai"]}
        reserved = ["--model-path", str(job.weights.path), *self._common_reserved(job, port)]
        if job.weights.checkpoint and (adapter := job.weights.checkpoint.adapter):
            reserved += ["--enable-lora", "--lora-paths", f"{ADAPTER}={adapter.folder}"]
        return ["serve", *_with_defaults(defaults, job.flags), *reserved]


class LlamaCpp(Program):
    """It answers one request in each of its *slots*, and divides its context evenly between those."""

    name = "llama.cpp"
    executable = "llama-server"
    installing = "conda install -c conda-forge llama.cpp, or brew install llama.cpp"
    reserved = {
        _PLACE: (
            *("--host", "--port", "--reuse-port", "-a", "--alias", "--api-prefix", "--api-key-file"),
            *("--ssl-key-file", "--ssl-cert-file"),
        ),
        _WEIGHTS: (
            *("-m", "--model", "-mu", "--model-url", "-dr", "--docker-repo", "-hf", "-hfr", "--hf-repo"),
            *("-hff", "--hf-file", "-hfd", "-hfrd", "--hf-repo-draft", "--spec-draft-hf", "-mmu"),
            *("--mmproj-url", "--models-dir", "--models-preset"),
            *("--fim-*", "--gpt-oss-*", "--vision-*", "--embd-*-default"),
        ),
        _WRONG_NUMBERS: ("--context-shift", "--lora-init-without-apply"),
    }
    maps_weights = True
    memory_advice = f"In {OPTION}, lower --ctx-size, --parallel or --n-gpu-layers."

    SLOTS = 4
    CONTEXT_STEP = 8192
    """The least that a slot gets, since conversations grow past their first request, which is all we know."""

    def find_weights(self, options: ModelOptions, named_by_flags: Sequence[Path], memo: Memo) -> Weights:
        return find_gguf(options, named_by_flags, memo)

    def concurrency(self, flags: Sequence[Flag], longest_request: int) -> int:
        if slots := _count(flags, "-np", "--parallel"):
            return slots
        if value_of(flags, "-c", "--ctx-size"):
            # The user means that context for a request, so it is not divided.
            return 1
        # Long requests get fewer slots, so that the memory for them all stays about the same.
        return max(1, min(self.SLOTS, self.SLOTS * self.CONTEXT_STEP // max(1, longest_request)))

    def chat_problem(self, weights: Weights, flags: Sequence[Flag]) -> str | None:
        is_named = value_of(flags, "--chat-template", "--chat-template-file")
        if is_named or weights.settings.get("tokenizer.chat_template"):
            return None
        return (
            f"{weights.name} has no chat template, and llama.cpp would use ChatML in its place. "
            f"Set chat = false, or name a template with {OPTION}='--chat-template-file FILE'."
        )

    def chat_warnings(self) -> Mapping[str, str]:
        meaning = "cannot read the model's chat template, and would use ChatML in its place. Upgrade it."
        return dict.fromkeys(["falling back to chatml", "defaulting to chatml"], meaning)

    def environment(self) -> dict[str, str]:
        """Nearly every flag has a variable too, which would be neither checked nor stored."""
        return {name: value for name, value in super().environment().items() if not name.startswith("LLAMA_")}

    def arguments(self, job: Job, port: int) -> list[str]:
        defaults: dict[str, Sequence[str]] = {
            # Without it, older builds guess at a template from a list of their own.
            "--jinja": [],
            # It would drop the middle of a prompt when the context is full.
            "--no-context-shift": [],
            # These are our engine's samplers, in its order. Newer builds take others from the GGUF file.
            "--samplers": ["penalties;temperature;top_k;top_p;min_p"],
            "--mirostat": ["0"],
        }
        slots = self._slots(job)
        if not value_of(job.flags, "-np"):
            defaults["--parallel"] = [str(slots)]
        if not value_of(job.flags, "-c"):
            defaults["--ctx-size"] = [str(slots * self.context(job))]
        reserved = ["--model", str(job.weights.path), "--alias", MODEL, *_address(port)]
        return [*_with_defaults(defaults, job.flags), *reserved]

    def context(self, job: Job) -> int:
        """Older builds give all slots 4,096 tokens together, and newer ones the model's whole context."""
        if given := _count(job.flags, "-c", "--ctx-size"):
            return given // self._slots(job)
        # In coarse steps, so that what probes found in one run mostly holds for the next.
        wanted = self.CONTEXT_STEP * max(1, math.ceil(job.longest_request / self.CONTEXT_STEP))
        settings = job.weights.settings
        trained = settings.get(f"{settings.get('general.architecture')}.context_length")
        return min(wanted, trained) if isinstance(trained, int) and trained > 0 else wanted

    def _slots(self, job: Job) -> int:
        return _count(job.flags, "-np", "--parallel") or job.concurrency


PROGRAMS: dict[str, Program] = {program.name: program for program in (Vllm(), Sglang(), LlamaCpp())}
