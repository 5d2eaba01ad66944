"""The texts whose log-probabilities a metric needs, and the tables of tokens that come back with them.

Most such metrics need one number for each text. Drift needs more, as it compares two distributions at every
position. A whole distribution is too large to store, so a baseline keeps only its likeliest tokens
(`top_ids` and `top_logprobs`). The candidate is then asked for its own log-probabilities of those same
tokens. Its answer holds only against a baseline with those very tokens, so it is stored under a digest of
them: the *mark*. The first baseline's is `at_logprobs` with `at_mark`, and any others' are in `at_others`, by
mark.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal

from pytest_modeleval.errors import brief
from pytest_modeleval.records import Reply, Score, digest
from pytest_modeleval.scorers.read_back import as_read
from pytest_modeleval.tokens import TokenScores

NOT_MEASURED = Score(None, why="the model was not run against this baseline")


@dataclass(frozen=True)
class TextsToScore:
    """Texts of one item whose log-probabilities a metric needs."""

    kind: Literal["continuations", "documents", "replies"]
    """A continuation or a reply follows the item's prompt. A document stands alone."""
    texts: tuple[str, ...] = ()
    """Empty for replies, which are not yet made."""
    per_token: bool = False
    top: int = 0
    window: int | None = None
    """These three are as in `Request`."""
    at_baselines_tokens: bool = False
    """The model also scores the texts that the baseline scored, at the baseline's likeliest tokens."""

    def texts_of(self, reply: Reply) -> tuple[str, ...]:
        """The texts that were scored by the model which gave this reply."""
        if self.texts:
            return self.texts
        own_words = as_read(reply)
        return (own_words,) if own_words else ()

    def first_missing(self, reply: Reply) -> str | None:
        """The first of those texts for which a stored reply lacks something that is needed."""
        for text in self.texts_of(reply):
            token_scores = (reply.tokens or {}).get(text)
            if self.per_token and not token_scores:
                return text
            if not self.per_token and text not in (reply.logprobs or {}):
                return text
            if self.top and token_scores and "top_ids" not in token_scores:
                return text
        return None


def merged(needs: Iterable[TextsToScore]) -> tuple[TextsToScore, ...]:
    """At most one of each kind, which serves all of these needs. Raises ValueError if they conflict."""
    by_kind: dict[str, TextsToScore] = {}
    for new in needs:
        old = by_kind.get(new.kind, new)
        if old.window and new.window and old.window != new.window:
            raise ValueError(
                f"its metrics read in windows of {old.window} and {new.window}. Give all one window"
            )
        by_kind[new.kind] = TextsToScore(
            new.kind,
            texts=tuple(dict.fromkeys(old.texts + new.texts)),
            per_token=old.per_token or new.per_token,
            top=max(old.top, new.top),
            window=old.window or new.window,
            at_baselines_tokens=old.at_baselines_tokens or new.at_baselines_tokens,
        )

    # A reply holds its log-probabilities by text, so it could not keep two of one text apart.
    texts = [text for need in by_kind.values() for text in need.texts]
    for text in texts:
        if texts.count(text) > 1:
            raise ValueError(f"{brief(text)} is read both alone and after the prompt. Use a suite for each")
    return tuple(by_kind.values())


def joined_token_scores(earlier: TokenScores | None, new: TokenScores, at_ids: str | None) -> TokenScores:
    """`new` in place of `earlier`, which is of the same text, with all that either has at others' tokens.

    `at_ids` are the tokens that `new` was asked for, if any.
    """
    by_mark = _tables_by_mark(earlier) if earlier else {}
    if at_ids and "at_logprobs" in new:
        by_mark[_mark(at_ids)] = new["at_logprobs"]
    if not by_mark:
        return new
    (first_mark, first_table), *others = by_mark.items()
    joined = new | {"at_mark": first_mark, "at_logprobs": first_table}
    return joined | {"at_others": dict(others)} if others else joined


def at_baselines_tokens(reply: Reply, baseline: Reply, texts: Iterable[str]) -> Reply | None:
    """`reply`, with `at_logprobs` of these texts at this baseline's likeliest tokens.

    None if it lacks any.
    """
    tokens = dict(reply.tokens or {})
    for text in texts:
        ours, theirs = tokens.get(text), (baseline.tokens or {}).get(text)
        if not (ours and theirs and theirs.get("top_ids")):
            return None
        table = _tables_by_mark(ours).get(_mark(theirs["top_ids"]))
        if table is None and ours.get("top_ids") == theirs["top_ids"]:
            # The two models find the same tokens likeliest, so this one's own table will do.
            table = ours["top_logprobs"]
        if table is None:
            return None
        tokens[text] = ours | {"at_logprobs": table}
    return replace(reply, tokens=tokens)


def without_top_tokens(reply: Reply) -> Reply:
    """A baseline's reply as another run keeps it.

    The tables are large, and the baseline's own run has them.
    """
    if not reply.tokens:
        return reply
    tokens = {
        text: TokenScores(ends=scores["ends"], logprobs=scores["logprobs"], greedy=scores["greedy"])
        for text, scores in reply.tokens.items()
    }
    return replace(reply, tokens=tokens)


def own_token_scores(reply: Reply) -> Reply:
    """`reply` without the baselines' replies and likeliest tokens that its model was given to score."""
    tokens: dict[str, Any] = {}
    for text, scores in (reply.tokens or {}).items():
        if text in (reply.logprobs or ()) or reply.calls or text == as_read(reply):
            tokens[text] = {name: value for name, value in scores.items() if not name.startswith("at_")}
    return replace(reply, tokens=tokens or None)


def _mark(top_ids: str) -> str:
    return digest(top_ids)[:16]


def _tables_by_mark(scores: TokenScores) -> dict[str, str]:
    first = {scores["at_mark"]: scores["at_logprobs"]} if "at_mark" in scores else {}
    return first | scores.get("at_others", {})
