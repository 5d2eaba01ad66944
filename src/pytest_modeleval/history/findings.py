"""What a history shows, in sentences that the terminal and the page share."""

from pytest_modeleval import figures
from pytest_modeleval.analysis import phrases
from pytest_modeleval.analysis.changes import exceeds
from pytest_modeleval.errors import excerpt, some
from pytest_modeleval.history.bands import Band
from pytest_modeleval.history.series import Series
from pytest_modeleval.history.trends import Leg, Trend

MOST_DROPS_NAMED = 8
MOST_CATEGORIES_TOLD = 3
_VERDICT_IN_WORDS = {"worse": "a real decline", "better": "a real gain"}


def of_trend(trend: Trend) -> list[str]:
    return [*_of_all_items(trend), *_of_categories(trend)]


def _of_all_items(trend: Trend) -> list[str]:
    """The change from end to end, and the largest drop in one step."""
    overall = trend.overall
    verdict = _VERDICT_IN_WORDS.get(overall.change.verdict, "no detectable change")
    sentences = [f"From {overall.before} to {overall.after}: {verdict}, {_figures(overall, trend.share)}."]
    if [step.span for step in trend.steps] == [overall.span]:
        return sentences

    largest = trend.largest_drop
    if largest is None:
        return [*sentences, "No step went down."]
    verdict = "It is real" if largest.is_real_drop else "It may be noise"
    sentences.append(
        f"The largest drop is at {largest.after}, from {largest.before}: {_figures(largest, trend.share)}. "
        f"{verdict}, allowing for {figures.count(largest.change.tests, 'test')} of single steps."
    )
    if others := [step.after for step in trend.real_drops if step is not largest]:
        sentences.append(f"Smaller drops that are real: at {some(others, MOST_DROPS_NAMED)}.")
    return sentences


def _of_categories(trend: Trend) -> list[str]:
    """Only those that really fell, the surest first. Each is told by its largest real drop, if it has one."""
    fallen = {name: category for name, category in trend.categories.items() if category.real_falls}
    names = sorted(fallen, key=lambda name: min(leg.change.p_worse for leg in fallen[name].real_falls))
    sentences = []
    for name in names[:MOST_CATEGORIES_TOLD]:
        category = fallen[name]
        leg = max(category.real_drops, key=lambda step: step.change.drop, default=category.overall)
        what = "drop at" if category.real_drops else "decline to"
        sentences.append(
            f"Category '{excerpt(name, 60)}' has a real {what} {leg.after}, from {leg.before}: "
            f"{_figures(leg, trend.share)}."
        )
    if others := [f"'{excerpt(name, 60)}'" for name in names[MOST_CATEGORIES_TOLD:]]:
        sentences.append(f"Other categories with a real decline or drop: {some(others, MOST_DROPS_NAMED)}.")
    return sentences


def _figures(leg: Leg, share: bool) -> str:
    change = leg.change
    counts = f"{change.lost} lost and {change.won} won of {change.n}"
    return f"{phrases.changed(change, share)}, with {counts} ({figures.p_is(change.p)})"


def bands_of(series: Series) -> dict[str, Band]:
    """By their names, which are also their classes in page.css."""
    return {"seed-to-seed": series.seed_band, "step-to-step": series.step_band}


def of_band(name: str, band: Band, share: bool) -> str:
    if band.reach is None:
        return f"No {name} band: {band.basis}."
    return f"{name.capitalize()} band: ±{figures.amount(band.reach, share)}, {band.basis}."


def of_latest_move(series: Series, trend: Trend | None) -> str:
    """Whether the latest move is larger than noise."""
    move = series.move
    if move is None and len(series.checkpoints) == 1:
        return "There is no latest move: these are runs of one checkpoint."
    if move is None and not series.checkpoints[-2].draws:
        return "There is no latest move: the checkpoint before was not run on these items."
    if move is None:
        return "There is no latest move: it never applied in one."
    # The paired tests may have further items, and show a drop where this move has none.
    opening = "On the items that all runs have, the" if series.items_left_out else "The"
    if move == 0:
        return f"{opening} latest checkpoint did not move."

    has_improved = move < 0 if series.lower_is_better else move > 0
    direction = "better" if has_improved else "worse"
    subject = f"{opening} latest move, {figures.amount(abs(move), series.share)} for the {direction},"
    latest_step = trend.steps[-1] if trend and trend.steps else None
    is_confirmed = (
        latest_step is not None
        and latest_step.span[1] == len(series.checkpoints) - 1
        and latest_step.change.verdict == direction
    )
    if series.seed_band.reach is None and series.step_band.reach is None:
        if is_confirmed:
            return f"{subject} is confirmed by the paired test. There is no band to hold it against."
        return f"{subject} cannot be held against noise: there is no band."

    place = f"{subject} is {_place_among_bands(series)}."
    if series.outside_both:
        return f"{place} The checkpoint is {direction} by more than noise."
    if is_confirmed:
        return f"{place} The paired test confirms that the checkpoint is {direction}."
    is_inside_a_band = series.outside_both is False
    if is_inside_a_band and direction == "worse" and trend and trend.overall.is_real_drop:
        return f"{place} By itself it may be noise, but the history as a whole declines."
    return f"{place} {_what_the_bands_say(series, move)}"


def _place_among_bands(series: Series) -> str:
    """For example, `inside the seed-to-seed band; there is no step-to-step band`."""
    sides, missing = {}, ""
    for name, band in bands_of(series).items():
        if band.reach is None:
            missing += f"; there is no {name} band"
        else:
            sides[name] = "outside" if band.outside(series.move) else "inside"
    distinct_sides = set(sides.values())
    if not missing and len(distinct_sides) == 1:
        return f"{distinct_sides.pop()} both bands"
    return " and ".join(f"{side} the {name} band" for name, side in sides.items()) + missing


def _what_the_bands_say(series: Series, move: float) -> str:
    """Of a move that is not outside both."""
    # Each is None if its band is missing.
    outside_seeds = series.seed_band.outside(move)
    outside_steps = series.step_band.outside(move)
    if outside_seeds is False:
        return "It may be noise: sampling the same weights again moves the score as far."
    if outside_steps is False:
        # A band from few moves reaches several times as far as any of them.
        if all(exceeds(abs(move), abs(earlier)) for earlier in series.earlier_moves):
            return "No earlier checkpoint moved as far, but they are too few or too uneven to rule out noise."
        return "It may be noise: an earlier checkpoint moved as far."
    if outside_seeds:
        return "It is more than sampling would explain."
    return "It is more than the earlier moves would explain."
