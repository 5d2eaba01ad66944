"""The keywords of `@scorer`, and the annotation that changes how an option is passed."""

import pytest

from pytest_modeleval import scorer
from pytest_modeleval.records import Item, Row
from pytest_modeleval.scorers.calling import Scorer
from pytest_modeleval.scorers.declare import AsWritten, Display, LogprobRequests, Traits, traits_of


def test_each_keyword_of_the_manual_reaches_its_trait():
    def texts(item, options):
        return [item.prompt]

    requests = {"continuations": texts, "documents": texts, "window": len, "per_token": True, "top": 5}
    metric = {"lower_is_better": True, "allows": {"advisory": True}, "formula": "drift", "generates": False}
    reuse = {"costly": True, "version": 2, "prepare": max}

    declared = scorer(**requests, **metric, **reuse, spread=True)(lambda text: True)

    assert traits_of(declared) == Traits(
        **metric, **reuse, logprobs=LogprobRequests(**requests), display=Display(spread=True)
    )


@pytest.mark.parametrize(
    ("keyword", "advice"),
    [("per_tokens", "Did you mean 'per_token'"), ("logprobs", "Known: allows, blocks, bounds")],
)
def test_an_unknown_keyword_is_refused_by_name(keyword, advice):
    with pytest.raises(TypeError, match=f"@scorer has no keyword '{keyword}'. {advice}"):
        scorer(**{keyword: True})


def test_an_option_that_is_taken_as_written_never_comes_from_the_row():
    def both(text, *, plain=None, template: AsWritten = None, quoted: "AsWritten" = None):
        return True

    item = Item("quiz", "1", "Why?", row=Row(plain="a", template="b", quoted="c"))
    assert Scorer("both", both).arguments(item, {}) == {"plain": "a"}
    assert Scorer("both", both).arguments(item, {"template": "d"}) == {"plain": "a", "template": "d"}
