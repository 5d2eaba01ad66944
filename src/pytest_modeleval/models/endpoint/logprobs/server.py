"""Chooses whether a server is sent token ids or text, and refuses what the chosen way cannot serve.

All that the probes find is in `Findings`, which the cache can keep. So requests can be checked without the
server, in a run whose replies are all cached.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from pytest_modeleval.models.backend import Checked
from pytest_modeleval.models.endpoint.logprobs.by_text import START_TOKEN, ByText
from pytest_modeleval.models.endpoint.logprobs.tokenizer import ServedTokenizer
from pytest_modeleval.models.endpoint.retries import Caller
from pytest_modeleval.records import LogprobMethod, Reply, Request, Schema

if TYPE_CHECKING:
    from pytest_modeleval.models.endpoint.logprobs.by_ids import ByIds

PROMPTS_AT_ONCE = 32
CHARACTERS_AT_ONCE = 32_000
"""Requests are sent together until they have so many prompts, or so many characters. None is split."""

_NAME_THE_TOKENIZER = "Name the model's tokenizer with --modeleval-tokenizer"


class Findings(Schema):
    method: LogprobMethod
    takes_many_prompts: bool
    context: int | None = None
    """The most tokens that the server takes, if it says."""
    adds_start_token: bool = True


class LogprobServer:
    """A server, as it answers log-probability requests. Call `probe` first."""

    def __init__(self, caller: Caller, model_name: str, tokenizer: ServedTokenizer | None) -> None:
        self._caller = caller
        self._model_name = model_name
        self._tokenizer = tokenizer
        self._way: ByIds | ByText
        self.findings: Findings

    async def probe(self) -> None:
        """Raises `Unsupported` unless the server gives each token of a prompt its own log-probability."""
        if self._tokenizer:
            # Imported late, since it brings in numpy.
            from pytest_modeleval.models.endpoint.logprobs.by_ids import find_route

            if by_ids := await find_route(self._caller, self._model_name, self._tokenizer):
                self._way = by_ids
                self.findings = Findings(
                    method=await by_ids.probe(),
                    takes_many_prompts=by_ids.takes_many_prompts,
                    context=by_ids.context,
                )
                return

        advice = "Use a checkpoint, or a server that does, such as vLLM, SGLang or llama.cpp."
        if not self._tokenizer:
            advice += " For llama.cpp, also name the model's tokenizer with --modeleval-tokenizer."
        self._way = by_text = ByText(self._caller, self._model_name)
        await by_text.probe(advice)
        self.findings = Findings(
            method=LogprobMethod(route="echo"),
            takes_many_prompts=by_text.takes_many_prompts,
            adds_start_token=by_text.adds_start_token,
        )

    async def score(self, requests: Sequence[Request]) -> list[Reply]:
        return await self._way.score(requests)


def check_logprob_requests(
    requests: Mapping[int, Request], findings: Findings, tokenizer: ServedTokenizer | None
) -> Checked:
    """`requests` are by their position among all that are checked."""
    refused = {}
    for position, request in requests.items():
        if problem := _problem(request, findings, tokenizer):
            refused[position] = problem
    has_documents = any(not request.prompt for request in requests.values())
    unsent = (START_TOKEN,) if has_documents and not findings.adds_start_token else ()
    return Checked(refused=refused, unsent=unsent, logprobs=findings.method)


def _problem(request: Request, findings: Findings, tokenizer: ServedTokenizer | None) -> str | None:
    if tokenizer and findings.method.tokenizer:
        from pytest_modeleval.models.endpoint.logprobs.by_ids import LIKELIEST, problem_with_ids

        if request.top > (0 if findings.method.tokens == "own" else LIKELIEST):
            return (
                f"the server gives no ids of its {request.top} likeliest tokens, which this metric compares. "
                "Use a checkpoint, llama.cpp, or the URL of vLLM or SGLang itself. vLLM needs a "
                f"--max-logprobs of {LIKELIEST} or more."
            )
        return problem_with_ids(request, tokenizer, findings.context)

    way_out = "This server takes none, so use a checkpoint" if tokenizer else _NAME_THE_TOKENIZER
    if request.top:
        return f"this metric compares token by token, so a server must be sent token ids. {way_out}."
    if not isinstance(request.prompt, str):
        return (
            "a server gives log-probabilities after a chat prompt only if it is sent token ids. "
            f"{way_out}, or set `chat = false`."
        )
    return None


def batches_of(requests: Mapping[int, Request]) -> Iterator[list[int]]:
    """The positions of the requests that are to be sent together."""
    batch: list[int] = []
    prompts = characters = 0
    for position, request in requests.items():
        if request.top:
            # Its answer is large, and at a baseline's tokens no server takes two prompts at once.
            yield [position]
            continue
        batch.append(position)
        prompts += len(request.continuations)
        characters += sum(len(str(request.prompt)) + len(text) for text in request.continuations)
        if prompts >= PROMPTS_AT_ONCE or characters >= CHARACTERS_AT_ONCE:
            yield batch
            batch, prompts, characters = [], 0, 0
    if batch:
        yield batch
