"""Which of two runs' replies raters prefer.

Each item that the runs answered differently is a `Contest`, on which a rater casts a vote. A rater's votes
give a win rate and a sign test. That is only one person's taste, so the raters are reported together only
once two people agree as well as a judge must agree with people.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

from pytest_modeleval.errors import Misuse
from pytest_modeleval.figures import count, p_is, p_value
from pytest_modeleval.labels.agreement import (
    Description,
    Pair,
    count_by_unit,
    kappa_data,
    kappa_text,
    measure,
    rate_data,
    rate_text,
)
from pytest_modeleval.labels.schema import Line, Preference, Rater, item_hash, reply_hash, short_hash
from pytest_modeleval.records import Item, Reply
from pytest_modeleval.reports.tables import aligned
from pytest_modeleval.runs.schema import Run
from pytest_modeleval.scorers.judges.material import read_alike
from pytest_modeleval.stats.agreement import ENOUGH_KAPPA, ENOUGH_LABELS, Figure, is_enough
from pytest_modeleval.stats.intervals import clustered_wilson
from pytest_modeleval.stats.paired import sign_flip

# The replies to choose between.


class Contest(NamedTuple):
    """Two runs' replies to one item. The first run's comes first in each pair."""

    item: Item
    replies: tuple[Reply, Reply]
    hashes: tuple[str, str]
    """What a new label calls the replies."""

    @property
    def known_hashes(self) -> set[tuple[str, str]]:
        """What a stored label may call the replies.

        Its hashes may leave out their transcripts. It still counts if they tell the two replies apart.
        """
        first, second = (reply_hash(reply) for reply in self.replies)
        if first == second:
            return {self.hashes}
        return {self.hashes, (first, second)}


class Contests(NamedTuple):
    differing: list[Contest]
    identical: int
    """How many items got the same reply in both runs."""


def contests(first_run: Run, second_run: Run) -> Contests:
    """Compare the first trial of each item that both runs answered."""
    differing = []
    identical = 0
    for key, first in first_run.results.replies.items():
        second = second_run.results.replies.get(key)
        if key.trial > 0 or second is None or first.error is not None or second.error is not None:
            continue
        item = first_run.items[key.suite][key.id]
        if item_hash(item) != item_hash(second_run.items[key.suite][key.id]):
            continue
        hashes = _hash_with_transcript(first), _hash_with_transcript(second)
        if hashes[0] == hashes[1] or read_alike(item, first, second):
            identical += 1
        else:
            differing.append(Contest(item, (first, second), hashes))
    if not differing and not identical:
        raise Misuse("The two runs have answered no prompt in common. Name two runs of the same suite.")
    return Contests(differing, identical)


def _hash_with_transcript(reply: Reply) -> str:
    if reply.transcript:
        return short_hash(reply_hash(reply), reply.transcript)
    return reply_hash(reply)


# Counting the votes.

WIN, TIE, LOSS = 1, 0, -1
"""A vote, as the first run sees it."""

Votes = dict[int, int]
"""A vote for each contest that has one, by the contest's position in its list."""


@dataclass(frozen=True)
class Tally:
    wins: int
    losses: int
    ties: int
    rate: Figure | None
    """The share of wins, ties left out. None if there are only ties."""
    p: float
    """Two-sided, against the two runs being preferred equally."""


class RaterAgreement(NamedTuple):
    """How well two people agree, on the contests on which both voted."""

    raters: tuple[str, str]
    n: int
    kappa: Figure | None


def _votes_by_rater(differing: Sequence[Contest], lines: Iterable[Line]) -> dict[Rater, Votes]:
    """Each rater's latest choices, in whichever order the runs were named then."""
    # A label is looked up by the set of its two hashes, which gives them back in today's order.
    by_subject = {}
    for position, contest in enumerate(differing):
        item = contest.item
        for hashes in contest.known_hashes:
            by_subject[item.suite, item.id, item_hash(item), frozenset(hashes)] = position, hashes

    votes: dict[Rater, Votes] = defaultdict(dict)
    for line in lines:
        if not isinstance(line, Preference):
            continue
        subject = (line.suite, line.id, line.item, frozenset(line.replies))
        if subject in by_subject:
            position, hashes = by_subject[subject]
            votes[line.given_by][position] = _vote(line, *hashes)
    return dict(sorted(votes.items()))


def _vote(label: Preference, first_hash: str, second_hash: str) -> int:
    if label.better == first_hash:
        return WIN
    if label.better == second_hash:
        return LOSS
    return TIE


def _majority(people: Iterable[Votes]) -> Votes:
    leads: dict[int, int] = defaultdict(int)
    for votes in people:
        for position, vote in votes.items():
            leads[position] += vote
    # A lead of any size is one vote.
    return {position: max(LOSS, min(lead, WIN)) for position, lead in leads.items()}


def _tally(differing: Sequence[Contest], votes: Votes) -> Tally:
    """Count one set of votes, and test it. The items of one cluster are one unit in the test."""
    counts = Counter(votes.values())
    decided = [(differing[position].item, vote == WIN) for position, vote in votes.items() if vote != TIE]
    wins_by_unit, sizes = count_by_unit(decided)
    rate = None
    if decided:
        rate = Figure(counts[WIN] / len(decided), clustered_wilson(wins_by_unit, sizes), len(decided))
    losses_by_unit = sizes - wins_by_unit
    p = sign_flip(wins_by_unit - losses_by_unit).two_sided
    return Tally(counts[WIN], counts[LOSS], counts[TIE], rate, p)


def _agreements(people: Mapping[str, Votes]) -> list[RaterAgreement]:
    agreements = []
    for one, other in combinations(people, 2):
        pairs = [
            Pair(str(position), str(vote), str(people[other][position]))
            for position, vote in people[one].items()
            if position in people[other]
        ]
        kappa = measure(pairs).kappa if pairs else None
        agreements.append(RaterAgreement((one, other), len(pairs), kappa))
    return agreements


# The report.


def describe(first_run: Run, second_run: Run, names: Sequence[str], lines: Iterable[Line]) -> Description:
    """The preference for the first run over the second. `names` are what to call the two."""
    differing, identical = contests(first_run, second_run)
    votes = _votes_by_rater(differing, lines)
    tallies = {rater: _tally(differing, votes[rater]) for rater in votes}
    people = {rater.name: votes[rater] for rater in votes if rater.human}
    agreements = _agreements(people)
    together = None
    if any(is_enough(agreement.kappa) for agreement in agreements):
        # Those who disagree are counted too: choosing raters by their agreement would choose the result.
        together = _tally(differing, _majority(people.values()))
    summary = _summary(len(people), together)

    text = [f"Wins are for {names[0]} over {names[1]}.", ""]
    if tallies:
        text += [*_tally_lines(tallies), ""]
    text += [_agreement_line(agreement) for agreement in agreements]
    if identical:
        text.append(f"{count(identical, 'item')} had the same reply in both runs, and went to no rater.")
    text.append(summary)

    data = {
        "runs": list(names),
        "identical": identical,
        "raters": [
            {"rater": rater.name, "human": rater.human} | _tally_data(tally)
            for rater, tally in tallies.items()
        ],
        "agreement": [
            {"raters": list(agreement.raters), "n": agreement.n} | kappa_data(agreement.kappa)
            for agreement in agreements
        ],
        "confirmed": together is not None,
        "together": _tally_data(together) if together else None,
        "summary": summary,
    }
    return Description(text, data)


def _summary(people: int, together: Tally | None) -> str:
    if together:
        return (
            f"Two raters agree. By the majority of all {people}, the win rate is "
            f"{rate_text(together.rate)}, with {count(together.ties, 'tie')} (sign test {p_is(together.p)})."
        )
    if people:
        return (
            f"{'This' if people == 1 else 'Each'} is one person's preference until a second rater "
            f"agrees (kappa of {ENOUGH_KAPPA} or more on {ENOUGH_LABELS} items)."
        )
    return "No person has chosen between these replies yet."


def _tally_lines(tallies: Mapping[Rater, Tally]) -> list[str]:
    rows = [["rater", "win rate", "won", "lost", "tied", "p"]]
    for rater, tally in tallies.items():
        counts = map(str, (tally.wins, tally.losses, tally.ties))
        rows.append([str(rater), rate_text(tally.rate), *counts, p_value(tally.p)])
    return list(aligned(rows))


def _agreement_line(agreement: RaterAgreement) -> str:
    result = f"kappa {kappa_text(agreement.kappa)}" if agreement.n else "no item in common"
    return f"{' and '.join(agreement.raters)}: {result}"


def _tally_data(tally: Tally) -> dict[str, Any]:
    return {
        "wins": tally.wins,
        "losses": tally.losses,
        "ties": tally.ties,
        "win_rate": rate_data(tally.rate),
        "p": tally.p,
    }
