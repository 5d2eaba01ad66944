"""What a reply took: time, tokens and money. These report, and gate only once a `[[gate]]` limits them."""

from typing import Annotated

from pydantic import Field

from pytest_modeleval.records import Reply, Score
from pytest_modeleval.scorers.declare import scorer

Price = Annotated[float, Field(ge=0, allow_inf_nan=False)]
"""For a million tokens."""

_USAGE_TRAITS = {"lower_is_better": True, "allows": {"advisory": True}, "spread": True}


@scorer(**_USAGE_TRAITS, timed=True)
def latency(text: str, *, reply: Reply) -> Score:
    """The seconds that the reply took, without its wait in our own queue."""
    if reply.seconds is None:
        return Score(None, error="the reply was not timed. Make its run again, with this metric in the suite")
    return Score(float(reply.seconds))


@scorer(**_USAGE_TRAITS)
def prompt_tokens(text: str, *, reply: Reply) -> Score:
    """The tokens that the model read, over all the calls behind the reply."""
    return _count("prompt_tokens", reply.prompt_tokens)


@scorer(**_USAGE_TRAITS)
def output_tokens(text: str, *, reply: Reply) -> Score:
    """The tokens that the model wrote, reasoning included, over all the calls behind the reply."""
    return _count("output_tokens", reply.output_tokens)


@scorer(**_USAGE_TRAITS)
def cost(
    text: str, *, reply: Reply, prompt_price: Price | None = None, output_price: Price | None = None
) -> Score:
    """The reply's tokens at its model's own prices for a million, or else at these.

    With neither, it is `reply.meta["cost"]`.
    """
    if (prompt_price is None) != (output_price is None):
        raise ValueError("it takes both prompt_price and output_price. Write 0 for tokens that are free")
    if reply.prices:
        prompt_price, output_price = reply.prices
    if prompt_price is None or output_price is None:
        if reply.stated_cost is not None:
            return Score(float(reply.stated_cost))
        way_out = (
            "Make its run with --modeleval-prices IN,OUT, or give the metric prompt_price and output_price"
        )
        return Score(None, error=f"the reply has no cost in its meta. {way_out}")
    prompt = prompt_tokens(text, reply=reply)
    output = output_tokens(text, reply=reply)
    if prompt.value is None or output.value is None:
        return Score(None, error=prompt.error or output.error)
    return Score((prompt.value * prompt_price + output.value * output_price) / 1e6)


def _count(name: str, count: int | None) -> Score:
    if count is None:
        # An error, since "does not apply" would count as zero, and so as a saving.
        cause = "An endpoint must report its usage, and a function return the count"
        return Score(None, error=f"the reply has no {name}. {cause}")
    return Score(float(count))
