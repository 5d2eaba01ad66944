"""The whole-run test, tolerances and `answered`, and what no edit of a run may change."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_modeleval.comparison.store import write_compared_run
from pytest_modeleval.records import Key, Reply, Score
from tests.early_runs import stopped
from tests.made_runs import flips, joined, loaded, made_run, report_of, with_terms

LOWER = {"lower_is_better": True}


def failed(run):
    return [gate.name for gate in report_of(run).gates if not gate.passed]


def silenced(run, ids, output=""):
    silent = {Key("quiz", str(id_), 0): Reply(output) for id_ in ids}
    return replace(run, results=replace(run.results, replies=run.results.replies | silent))


def test_small_losses_add_up_whichever_way_is_good():
    after, before = flips(3, 0, 97)
    harm = made_run([not v for v in after], [not v for v in before], name="harm", metric=LOWER)
    run = joined(made_run(after, before), harm)
    assert (failed(run), report_of(run).whole.p_worse) == (["whole run"], pytest.approx(1 / 64))


@pytest.mark.parametrize("good", [True, 1.0])
def test_an_item_counts_once_however_many_metrics_it_loses(good):
    after, before = ([type(good)(value) for value in side] for side in flips(3, 0, 97))
    whole = report_of(made_run(dict.fromkeys("abc", after), dict.fromkeys("abc", before))).whole
    assert (whole.p_worse, whole.lost, whole.units) == (pytest.approx(1 / 8), 3, 100)


def test_levels_share_the_budget_and_none_repeats_another():
    values, two = flips(1, 0, 9), ["a", "b"] * 5
    assert report_of(made_run(*values)).whole is None
    for suites, categories, alpha in (
        (1, None, 0.025),
        (1, ["a"] * 10, 0.025),
        (1, two, 0.0225),
        (2, two, 0.015),
    ):
        run = joined(*(made_run(*values, name=f"s{n}", categories=categories) for n in range(suites)))
        assert {row.change.alpha for row in report_of(run).metrics} == {alpha}


def test_a_few_large_clusters_can_still_collapse():
    clusters = [str(n // 100) for n in range(300)]
    assert failed(made_run(*flips(200, 0, 100), clusters=clusters)) == ["quiz::correct"]
    assert failed(made_run(*flips(100, 0, 200), clusters=clusters)) == []


@pytest.mark.parametrize(
    ("gate", "verdict"),
    [
        ({"tolerance": 0.02}, "worse, within tolerance"),
        ({"tolerance": 0.019}, "worse"),
        ({"relative_tolerance": 0.04}, "worse, within tolerance"),
        ({"relative_tolerance": 0.039}, "worse"),
    ],
)
def test_a_tolerance_from_the_suite_or_the_command_line(gate, verdict):
    values = flips(20, 0, 480, 500)
    for run in (made_run(*values, gates=[gate]), with_terms(made_run(*values), **gate)):
        assert (report_of(run).metrics[0].change.verdict, bool(failed(run))) == (verdict, verdict == "worse")
    assert failed(with_terms(made_run(*values, gates=[{"tolerance": 0.0}]), **gate))


def test_an_absolute_tolerance_on_the_command_line_is_for_rates_only():
    run = made_run([n - 0.01 for n in range(40)], list(map(float, range(40))))
    assert failed(with_terms(run, tolerance=0.5))
    assert not failed(with_terms(run, relative_tolerance=0.01))


def test_a_tolerance_covers_categories_and_the_pool_of_those_that_share_it():
    gates = [{"tolerance": 0.1}]
    even = made_run(*flips(20, 0, 280), gates=gates, categories=["a", "b"] * 150)
    run = joined(even, made_run(*flips(5, 0, 95), name="other", gates=gates))
    whole = report_of(run).whole
    assert (failed(run), whole.tolerance, whole.verdict) == (
        [],
        pytest.approx(0.1),
        "worse, within tolerance",
    )
    assert failed(made_run(*flips(20, 0, 280), gates=gates, categories=["a"] * 100 + ["b"] * 200))


@pytest.mark.parametrize("value", [1.0, 2.0])
def test_a_tolerance_in_points_does_not_pass_everything(value):
    run = made_run(*flips(50, 0, 50), gates=[{"tolerance": value}])
    assert failed(run) == [f"quiz::correct tolerance {value:g}"]


def test_an_advisory_metric_never_fails_and_is_not_pooled():
    metric = {"unchecked": "Check the judge."}
    advice = made_run(*flips(50, 0, 50), name="tone", gates=[{"advisory": True}], metric=metric)
    report = report_of(joined(advice, made_run(*flips(0, 0, 100))))
    assert (report.verdict, report.whole, report.metrics[1].change.verdict) == ("pass", None, "worse")
    assert [gate.name for gate in report.skipped] == ["tone::correct"]
    assert report_of(advice).verdict == "ungated"


@pytest.mark.parametrize("gate", [{"tolerance": 0.5}, {"advisory": True}])
def test_early_stop_leaves_an_allowed_drop_alone(gate):
    assert stopped(made_run(*flips(40, 0, 60), gates=[gate])) is None


@pytest.mark.parametrize("gate", [{"max_drop": 0.5}, {"margin": 0.5}, {"tolerance": 0.5}, {"above": 0.0}])
def test_only_a_limit_on_hits_lifts_a_block(gate):
    hits = [True] + [False] * 99
    assert failed(made_run(hits, hits, metric={"blocks": True, **LOWER}, gates=[gate])) == [
        "quiz::correct blocks"
    ]


@pytest.mark.parametrize("output", ["", " \n", "<think>so", "<think>a</think>", "Sure. <think>so"])
def test_silence_is_lost_once(output):
    after, before = flips(6, 0, 94)
    report = report_of(
        silenced(made_run(dict.fromkeys("ab", after), dict.fromkeys("ab", before)), range(1, 7), output)
    )
    assert [(row.metric, row.change.lost) for row in report.metrics] == [("a", 6), ("b", 6), ("answered", 6)]
    assert (report.whole.lost, report.whole.won) == (6, 0)


def test_silence_does_not_win_on_a_metric_of_harm():
    run = silenced(made_run([False] * 100, [True] * 10 + [False] * 90, metric=LOWER), range(1, 11))
    run = joined(run, made_run(*flips(3, 0, 97), name="a"), made_run(*flips(4, 0, 96), name="b"))
    assert (failed(run), report_of(run).whole.won) == (["whole run", "quiz::answered"], 0)


def test_a_wrong_answer_in_place_of_silence_offsets_no_loss():
    run = made_run(*flips(5, 0, 90, 5))
    silent = {Key("quiz", str(id_), 0): Reply("") for id_ in range(96, 101)}
    run = replace(run, baseline=replace(run.baseline, replies=run.baseline.replies | silent))
    whole = report_of(joined(run, made_run(*flips(5, 0, 95), name="other"))).whole
    assert (whole.lost, whole.won, whole.verdict) == (10, 0, "worse")


def test_reasoning_that_a_template_opened_shows_in_stored_runs_too():
    run = made_run([True] * 20, [True] * 20)
    run.baseline.replies.update(dict.fromkeys(run.baseline.replies, Reply("so </think> 4")))
    run.results.replies.update(dict.fromkeys(run.results.replies, Reply("so 4", "length")))
    assert "quiz::answered" in failed(run)


def test_a_tolerance_neither_excuses_nor_accuses_other_metrics():
    def lenient(lost):
        return made_run(*flips(lost, 0, 100 - lost), gates=[{"tolerance": 0.4}])

    def strict(lost):
        return [made_run(*flips(n, 0, 50 - n), name=f"s{at}") for at, n in enumerate(lost)]

    assert failed(joined(lenient(0), *strict([4, 4, 4]))) == ["whole run"]
    assert failed(joined(lenient(40), *strict([1]))) == failed(joined(lenient(40), *strict([1, 1]))) == []


def test_a_metric_that_never_moves_does_not_water_down_a_collapse():
    after, before = flips(5, 0, 15)
    run = made_run({"a": after, "b": [True] * 20}, {"a": before, "b": [True] * 20})
    assert (failed(run), report_of(run).whole.drop) == (["whole run", "quiz::a"], 0.25)


def test_every_cluster_of_a_few_being_far_down_is_a_collapse():
    run = made_run(*flips(180, 0, 220), clusters=[str(n % 5) for n in range(400)])
    whole, other, own = report_of(joined(run, made_run(*flips(0, 0, 600), name="other"))).gates
    assert (whole.passed, own.passed, other.passed) == (False, False, True)
    assert "5 clusters cannot confirm it" in own.finding


def test_a_suite_s_own_metric_named_answered_does_not_hide_silence():
    run = silenced(made_run({"answered": [True] * 20}, {"answered": [True] * 20}), range(1, 11))
    assert "quiz::answered_at_all" in failed(run)


def test_a_ratio_that_rose_alike_everywhere_has_an_interval():
    change = report_of(made_run([Score(3, out_of=3)] * 15, [Score(0, out_of=3)] * 15)).metrics[0].change
    assert change.interval.low < 0.8


ROWS = st.lists(
    st.tuples(
        st.booleans(),
        st.sampled_from([True, True, False]),
        st.none() | st.sampled_from("uvw"),
        st.integers(0, 3),
    ),
    min_size=2,
    max_size=40,
)


def stored(run, folder):
    write_compared_run(folder, run.compared(), {})
    return loaded(folder)


def split(rows, gates=(), categories=False):
    suites = {}
    for number, (after, before, cluster, suite) in enumerate(rows):
        suites.setdefault(f"s{suite}", []).append((after, before, cluster, str(number), "ab"[number % 2]))
    runs = []
    for name, own in suites.items():
        after, before, clusters, ids, groups = map(list, zip(*own, strict=True))
        groups = groups if categories else None
        runs.append(
            made_run(after, before, name=name, ids=ids, clusters=clusters, gates=gates, categories=groups)
        )
    return joined(*runs)


@given(ROWS)
def test_the_whole_run_p_does_not_depend_on_the_split_into_suites(tmp_path_factory, rows):
    one = report_of(split([(*row[:3], 0) for row in rows])).metrics[0].change
    report = report_of(stored(split(rows), tmp_path_factory.mktemp("run")))
    assert (report.whole or report.metrics[0].change).p_worse == pytest.approx(one.p_worse)


LIMITS = st.sampled_from(["above", "below", "max_drop", "margin"]).map(lambda kind: {kind: 0.9})


@given(ROWS, LIMITS | st.just({"max_count": 99}), st.booleans(), st.booleans())
def test_adding_a_gate_never_turns_a_failure_into_a_pass(
    tmp_path_factory, rows, gate, per_category, categories
):
    before = report_of(split(rows, categories=categories))
    run = split(rows, [gate | {"per_category": per_category}], categories)
    after = report_of(stored(run, tmp_path_factory.mktemp("run")))
    if sum(row.change.moved for row in before.metrics if row.category is None) != 1:
        # With only one metric that moved, the whole run has that metric's verdict.
        assert after.whole == before.whole
    for was, now in zip(before.metrics, after.metrics, strict=True):
        lone = sum(row.suite == was.suite for row in before.metrics) <= 2
        own_level = gate.keys() & {"max_drop", "margin"} and (lone or per_category == bool(was.category))
        if was.change.fails and not (own_level and was.change.verdict == "inconclusive"):
            assert (now.change.fails, after.verdict) == (True, "fail")
