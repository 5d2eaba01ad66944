"""What `modeleval compare` prints of a choice, as text and as JSON."""

from itertools import groupby

from pytest_modeleval import figures
from pytest_modeleval.choosing import advice
from pytest_modeleval.choosing.choice import Choice, Standing
from pytest_modeleval.choosing.usage import REPLIES_PRICED
from pytest_modeleval.reports.data import JSON, interval_data
from pytest_modeleval.reports.escape import plain
from pytest_modeleval.reports.tables import aligned

LONGEST_LIST_OF_NAMES = 40
"""In characters. Where a list of runs would be longer, all lists give ranks."""
UNKNOWN = "-"


def ranking_lines(choice: Choice) -> list[str]:
    """Escaped, for a terminal."""
    if not choice.standings:
        return []
    standings = choice.standings.values()
    ties, ties_heading = [", ".join(one.level_with) for one in standings], "cannot be told apart from"
    if max(map(len, ties)) > LONGEST_LIST_OF_NAMES:
        ties, ties_heading = [ranks_level_with(choice, one) for one in standings], f"{ties_heading} ranks"

    cost_heading = f"cost/{REPLIES_PRICED}"
    table = [["rank", "run", "score", "gain [95% interval]", "at worst", cost_heading, "latency", "verdict"]]
    table[0].append(ties_heading)
    for standing, tied_with in zip(standings, ties, strict=True):
        gain, verdict = "", "baseline" if standing.is_allowed else "baseline, fail"
        if standing.name != choice.baseline:
            gap = choice.gaps[standing.name, choice.baseline]
            gain, verdict = figures.moved(gap.lead, gap.interval, share=True), standing.decision.verdict
        at_worst = figures.number(-standing.shortfall, share=True)
        quality = [score_text(choice, standing), gain, at_worst]
        usage = [cost_text(standing), latency_text(standing)]
        table.append([str(standing.rank), standing.name, *quality, *usage, verdict, tied_with])
    return [
        plain(f"Ranked by {basis(choice)}, against {choice.baseline}:"),
        *aligned(table, right=(0, 2, 3, 4, 5, 6)),
        "At worst is how many points a run could be behind the best one that passes its gates.",
        "",
    ]


def advice_lines(choice: Choice) -> list[str]:
    """Escaped, for a terminal."""
    lines = [*advice.caveats(choice), "", " ".join(advice.headline(choice)).strip()]
    lines += [f"  {label}: {text}" for label, text in advice.reasons(choice)]
    return [plain(line) for line in lines]


def basis(choice: Choice) -> str:
    metrics = choice.field.metrics
    return metrics[0].name if len(metrics) == 1 else "the whole run"


def score(choice: Choice, standing: Standing) -> float | None:
    """A lone metric's own value, or else the mean share of them all. None if they have no common scale."""
    if len(standing.estimates) == 1:
        [only] = standing.estimates
        return only.value if only else None
    return None if choice.baseline_score is None else choice.baseline_score + standing.gain


def score_text(choice: Choice, standing: Standing) -> str:
    value, metrics = score(choice, standing), choice.field.metrics
    return UNKNOWN if value is None else figures.value(value, len(metrics) > 1 or metrics[0].in_percent)


def cost_text(standing: Standing) -> str:
    cost = standing.usage.cost
    return figures.number(cost.value, share=False) if cost else UNKNOWN


def latency_text(standing: Standing) -> str:
    seconds = standing.usage.seconds
    return UNKNOWN if seconds is None else f"{seconds:.3f} s" if seconds < 1 else f"{seconds:.1f} s"


def ranks_level_with(choice: Choice, standing: Standing) -> str:
    """For example, `1-4, 6`."""
    ranks = [choice.standings[name].rank for name in standing.level_with]
    spans = []
    # Along a stretch of consecutive ranks, each is the same distance from its position in the list.
    for _, stretch in groupby(enumerate(ranks), key=lambda entry: entry[1] - entry[0]):
        first, *others = (rank for _, rank in stretch)
        spans.append(f"{first}-{others[-1]}" if others else str(first))
    return ", ".join(spans)


def data(choice: Choice) -> JSON:
    return {
        "ranking": [_standing_data(choice, standing) for standing in choice.standings.values()],
        "unranked": [{"run": name, "why": why} for name, why in choice.unranked.items()],
        "choice": {
            "run": choice.pick.name if choice.pick else None,
            "certainty": choice.certainty,
            "margin": choice.margin,
            "items": choice.field.items,
            "metrics": [metric.name for metric in choice.field.metrics],
            "caveats": list(advice.caveats(choice)),
        },
    }


def _standing_data(choice: Choice, standing: Standing) -> JSON:
    cost = standing.usage.cost
    return {
        "run": standing.name,
        "level_with": list(standing.level_with),
        "passes": standing.is_allowed,
        "score": score(choice, standing),
        "gain": standing.gain,
        "could_be_worse_by": standing.shortfall,
        "cost_per_1000": {"mean": cost.value, **interval_data(cost.interval)} if cost else None,
        "median_seconds": standing.usage.seconds,
        "weak_spots": [
            {
                "metric": spot.part.metric.name,
                "category": spot.part.category,
                "applies": spot.part.is_applying,
                "against": spot.rival,
                "delta": spot.change.delta,
            }
            for spot in standing.weak_spots
        ],
    }
