import json
import math

import pytest

from pytest_modeleval.analysis.side_by_side import seen_gap, unpaired
from pytest_modeleval.errors import Misuse
from pytest_modeleval.records import Score
from pytest_modeleval.reports import comparison
from tests.made_runs import ABSENT, decision_of, flips, made_run


def test_unpaired_runs_get_newcombes_interval():
    found = unpaired(
        made_run([True] * 24 + [False] * 126).alone(),
        made_run([True] * 36 + [False] * 114, name="new").alone(),
    )
    (data,) = comparison.unpaired_data(found)
    assert (data["delta"], data["low"], data["high"]) == pytest.approx((0.08, -0.01085, 0.16958), abs=1e-5)
    assert comparison.unpaired_lines("a", "b", found)[1].endswith("150         +8.0 [-1.1, +17.0]")


def test_unpaired_gives_no_difference_over_errors_or_unlike_metrics():
    assert unpaired(made_run([True, ABSENT]).alone(), made_run([True]).alone())[0].delta is None
    with pytest.raises(Misuse, match="share no metric"):
        unpaired(made_run({"a": [True]}).alone(), made_run({"b": [True]}).alone())


def test_the_gap_between_seen_and_unseen_items():
    after, before = (a + b for a, b in zip(flips(10, 60, 130), flips(30, 30, 340), strict=True))
    gaps = seen_gap(made_run(after, before).comparison(), {("quiz", str(n)) for n in range(1, 201)})
    half = 1.96 * ((0.35 - 0.25**2) / 200 + 0.15 / 400) ** 0.5
    assert (gaps[0].gap, *gaps[0].interval) == pytest.approx((0.25, 0.25 - half, 0.25 + half), abs=0.006)
    assert "+25.0 [" in comparison.seen_gap_lines(gaps)[1]
    assert json.loads(json.dumps(comparison.seen_gap_data(gaps)))[0]["seen"]["n"] == 200


def test_perplexity_has_a_gap_too():
    def texts(*nats):
        return [Score(math.exp(n / 10), counts={"nats": n, "tokens": 10, "bytes": 40}) for n in nats]

    metric = {"formula": "perplexity", "lower_is_better": True}
    run = made_run(texts(*[10, 12] * 10, *[19, 21] * 10), texts(*[20] * 40), metric=metric)
    [found] = seen_gap(run.comparison(), {("quiz", str(n)) for n in range(1, 21)})
    assert found.gap == pytest.approx(math.exp(1.1) - math.exp(2))
    assert found.interval.low < found.gap < found.interval.high < 0


def test_one_seen_item_proves_no_gap():
    run = made_run(*flips(0, 1, 99))
    assert seen_gap(run.comparison(), {("quiz", "1")})[0].interval.low < 0
    assert seen_gap(run.comparison(), set()) == []


def test_runs_side_by_side():
    worse, base = flips(20, 0, 40, 40)
    runs = {"base": made_run(base), "same": made_run(base, base), "tuned": made_run(worse, base)}
    lines = comparison.side_by_side([(name, decision_of(run)) for name, run in runs.items()])
    rows = [" ".join(line.split()) for line in lines[lines.index("quiz::correct") + 1 :][:3]]
    assert rows == [
        "base 60.0% [50.2, 69.1] 100",
        "same 60.0% [50.2, 69.1] 100 0.0 [-3.7, +3.7] 0/0 1 no detectable change",
        "tuned 40.0% [30.9, 49.8] 100 -20.0 [-28.9, -13.3] 20/0 <0.0001 WORSE",
    ]
    assert lines[lines.index("tuned against base") + 1].startswith("  FAILED quiz::correct: 20.0 points")
