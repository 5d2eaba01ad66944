"""Which of two runs' replies raters prefer."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

from pytest_modeleval.errors import Misuse
from pytest_modeleval.figures import count, p_is, p_value
from pytest_modeleval.labels import agreement
from pytest_modeleval.labels.agreement import Pair, kappa_data, kappa_text, rate_data, rate_text
from pytest_modeleval.labels.store import Line, Preference, item_hash, reply_hash, short_hash
from pytest_modeleval.records import Item, Reply, from_cell
from pytest_modeleval.reports.exchange import Part, said
from pytest_modeleval.reports.tables import aligned
from pytest_modeleval.runs.schema import Run
from pytest_modeleval.stats.agreement import ENOUGH_KAPPA, ENOUGH_LABELS, Figure, is_enough
from pytest_modeleval.stats.intervals import clustered_wilson
from pytest_modeleval.stats.paired import sign_flip

_SEEN_BY_RATERS = ("", "assistant", "user", "tool", "modeleval")
"""The parts of an exchange. The others hold reasoning, or details that could give the model away."""


class Contest(NamedTuple):
    """Two runs' replies to one item."""

    item: Item
    replies: tuple[Reply, Reply]
    hashes: tuple[str, str]

    @property
    def names(self) -> set[tuple[str, str]]:
        """The hashes by which a label may name the replies. A stored one may leave out their transcripts."""
        bare = reply_hash(self.replies[0]), reply_hash(self.replies[1])
        return {self.hashes} if bare[0] == bare[1] else {self.hashes, bare}


class Rater(NamedTuple):
    name: str
    human: bool


Votes = dict[int, int]
"""By a contest's position: 1 for the first run's reply, -1 for the second's, 0 for a tie."""


@dataclass(frozen=True)
class Tally:
    wins: int
    losses: int
    ties: int
    rate: Figure | None
    p: float


def contests(a: Run, b: Run) -> tuple[list[Contest], int]:
    """The first trial of each prompt that the runs answered differently, and how many got the same reply."""
    found, alike = [], 0
    for key, reply in a.results.replies.items():
        other = b.results.replies.get(key)
        if key.trial or other is None or reply.error is not None or other.error is not None:
            continue
        item = a.items[key.suite][key.id]
        if item_hash(item) != item_hash(b.items[key.suite][key.id]):
            continue
        hashes = _hash(reply), _hash(other)
        if hashes[0] == hashes[1] or _own_part(item, reply) == _own_part(item, other):
            alike += 1
        else:
            found.append(Contest(item, (reply, other), hashes))
    if not found and not alike:
        raise Misuse("The two runs have answered no prompt in common. Name two runs of the same suite.")
    return found, alike


def exchange(item: Item, reply: Reply) -> list[Part]:
    """What a rater sees of a reply: each turn, with its tool calls and their results."""
    parts = [(label or "assistant", text) for label, text in said(item, reply) if label in _SEEN_BY_RATERS]
    # A call's id is the server's own, and says nothing of the reply.
    calls = (call.get("function", call) for call in reply.tool_calls or ())
    for call in calls:
        arguments = json.dumps(from_cell(call.get("arguments")), ensure_ascii=False, sort_keys=True)
        parts.append(("assistant", f"{call.get('name')}({arguments})"))
    return [(label, text) for label, text in parts if text.strip()]


def _own_part(item: Item, reply: Reply) -> list[Part]:
    return [(label, text.strip()) for label, text in exchange(item, reply) if label != "tool"]


def _hash(reply: Reply) -> str:
    return short_hash(reply_hash(reply), reply.transcript) if reply.transcript else reply_hash(reply)


def votes(found: Sequence[Contest], lines: Iterable[Line]) -> dict[Rater, Votes]:
    """Each rater's latest choices, in whichever order the runs were named then."""
    places = {
        (c.item.suite, c.item.id, item_hash(c.item), frozenset(hashes)): (at, hashes)
        for at, c in enumerate(found)
        for hashes in c.names
    }
    cast: dict[Rater, Votes] = defaultdict(dict)
    for line in lines:
        if isinstance(line, Preference) and (
            place := places.get((line.suite, line.id, line.item, frozenset(line.replies)))
        ):
            at, (first, second) = place
            cast[Rater(line.rater, line.human)][at] = {first: 1, second: -1}.get(line.better or "", 0)
    return dict(sorted(cast.items()))


def tally(found: Sequence[Contest], cast: Votes) -> Tally:
    """Count one set of votes, and test it. Items of one cluster are one unit in the test."""
    hits, sizes = agreement.by_cluster((found[at].item, vote > 0) for at, vote in cast.items() if vote)
    counts = Counter(cast.values())
    wins, losses = counts[1], counts[-1]
    decided = wins + losses
    rate = Figure(wins / decided, clustered_wilson(hits, sizes), decided) if decided else None
    return Tally(wins, losses, counts[0], rate, sign_flip(2 * hits - sizes).two_sided)


def describe(a: Run, b: Run, names: Sequence[str], lines: Iterable[Line]) -> tuple[list[str], dict[str, Any]]:
    """The preference for `a` over `b`, as lines of text and as JSON."""
    found, alike = contests(a, b)
    cast = votes(found, lines)
    people = {rater.name: own for rater, own in cast.items() if rater.human}
    kappas = {pair: _kappa(*(people[name] for name in pair)) for pair in combinations(people, 2)}
    confirmed = any(is_enough(kappa) for kappa, _ in kappas.values())
    tallies = {rater: tally(found, own) for rater, own in cast.items()}
    # Those who disagree are counted too: choosing raters by their agreement would choose the result.
    together = tally(found, _majority(people)) if confirmed else None

    text = [f"Wins are for {names[0]} over {names[1]}.", ""]
    rows = [_row(r.name + ("" if r.human else " (a model)"), own) for r, own in tallies.items()]
    if rows:
        text += [*aligned([["rater", "win rate", "won", "lost", "tied", "p"], *rows]), ""]
    for pair, (kappa, n) in kappas.items():
        text.append(f"{' and '.join(pair)}: " + (f"kappa {kappa_text(kappa)}" if n else "no item in common"))
    if alike:
        text.append(f"{count(alike, 'item')} had the same reply in both runs, and went to no rater.")
    if together:
        summary = (
            f"Two raters agree. By the majority of all {len(people)}, the win rate is "
            f"{rate_text(together.rate)}, with {count(together.ties, 'tie')} (sign test {p_is(together.p)})."
        )
    elif people:
        summary = (
            f"{'This' if len(people) == 1 else 'Each'} is one person's preference until a second rater "
            f"agrees (kappa of {ENOUGH_KAPPA} or more on {ENOUGH_LABELS} items)."
        )
    else:
        summary = "No person has chosen between these replies yet."
    return [*text, summary], {
        "runs": list(names),
        "identical": alike,
        "raters": [{"rater": r.name, "human": r.human} | _data(own) for r, own in tallies.items()],
        "agreement": [
            {"raters": list(pair), "n": n} | kappa_data(kappa) for pair, (kappa, n) in kappas.items()
        ],
        "confirmed": confirmed,
        "together": together and _data(together),
        "summary": summary,
    }


def _kappa(one: Votes, other: Votes) -> tuple[Figure | None, int]:
    pairs = [Pair(str(at), str(one[at]), str(other[at])) for at in one if at in other]
    return agreement.measure(pairs).kappa if pairs else None, len(pairs)


def _majority(people: Mapping[str, Votes]) -> Votes:
    leads: Votes = defaultdict(int)
    for own in people.values():
        for at, vote in own.items():
            leads[at] += vote
    return {at: (lead > 0) - (lead < 0) for at, lead in leads.items()}


def _row(name: str, found: Tally) -> list[str]:
    counts = map(str, (found.wins, found.losses, found.ties))
    return [name, rate_text(found.rate), *counts, p_value(found.p)]


def _data(found: Tally) -> dict[str, Any]:
    counts = {"wins": found.wins, "losses": found.losses, "ties": found.ties}
    return counts | {"win_rate": rate_data(found.rate), "p": found.p}
