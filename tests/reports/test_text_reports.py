import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from pytest_modeleval.comparison.schema import Difference
from pytest_modeleval.figures import number
from pytest_modeleval.records import Identity, Key, Reply, Score
from pytest_modeleval.reports.data import report_data
from pytest_modeleval.reports.markdown import render
from pytest_modeleval.reports.terminal import summary
from pytest_modeleval.runs.schema import Confidence, Subject
from tests.made_runs import (
    ABSENT,
    decision_of,
    flips,
    made_run,
    report_of,
    subject,
    with_baseline,
    with_manifest,
)


def printed(run):
    return "\n".join(summary(decision_of(run), verbose=True))


def html(run, **options):
    return MarkdownIt("commonmark").enable("table").render(render(decision_of(run), **options))


@pytest.mark.parametrize(
    ("name", "backend", "words"),
    [
        ("openai/gpt", "inspect openai", "decoding as its harness set it"),
        ("py:app:answer", "function", "asked for: greedy, 256 tokens"),
        ("http://127.0.0.1/v1#m", "endpoint", "greedy, 256 tokens"),
    ],
)
def test_decoding_is_stated_as_a_fact_only_where_it_is_known(name, backend, words):
    run = with_manifest(made_run([True]), subject=Subject(model=Identity(name=name, backend=backend)))
    assert printed(run).splitlines()[0] == f"model     {name}   {words}"


def test_the_summary_and_the_json_of_a_regression():
    run = made_run(*flips(209, 152, 306, 652))
    assert printed(run).splitlines() == [
        "model     ckpt @ckptckpt   greedy, 256 tokens, float32, cpu",
        "baseline  runs/base @basebase",
        "reused    0 replies from the cache",
        "",
        "quiz     score [95% interval]     n  change [95% interval]  lost/won       p",
        "correct  34.7% [32.2, 37.3]    1319      -4.3 [-7.1, -1.5]   209/152  0.0032  WORSE",
        "",
        "This suite can detect a drop of about 4.4 points. It catches a smaller one, like this, less often.",
        "",
        "FAILED quiz::correct: 4.3 points below the baseline (39.0% [36.4, 41.7], n = 1319). "
        "Lost: 1, 2, 3 and 206 more.",
        "  209 lost, by --cause: 209 wrong.",
    ]
    data = report_data(decision_of(run))
    (row,), (gate,) = data["metrics"], data["gates"]
    change = row["change"]
    assert (data["format"], data["verdict"], gate["name"], gate["passed"]) == (
        1,
        "fail",
        "quiz::correct",
        False,
    )
    assert (
        json.dumps([row["category"], row["k"], row["n"], change["verdict"]]) == '[null, 458, 1319, "worse"]'
    )
    assert [row[key] for key in ("rate", "low", "high")] == pytest.approx([0.3472, 0.3220, 0.3733], abs=1e-4)
    assert [change[key] for key in ("delta", "low", "high", "p")] == pytest.approx(
        [-0.0432, -0.0715, -0.0151, 0.00315], abs=1e-4
    )
    assert change["bootstrap"] == pytest.approx({"low": -0.0715, "high": -0.0151}, abs=0.002)


def test_a_number_has_a_mean_and_no_rate():
    run = made_run([2, 4.0])
    (row,) = report_data(decision_of(run))["metrics"]
    assert (row["mean"], row["change"], "rate" in row, "k" in row) == (3, None, False, False)


@pytest.mark.parametrize(
    ("share", "text"), [(0, "0.0"), (1, "100.0"), (1e-4, "0.01"), (0.9999, "99.99"), (-0.0, "0.0")]
)
def test_rounding_keeps_few_apart_from_none(share, text):
    assert number(share, True) == text


def noise_check():
    seed = Difference(setting="decoding", what="quiz decoding seed", baseline="0", candidate="1")
    return with_baseline(made_run([True], [True]), differences=(seed,), subject=subject("ckpt"))


def with_extras():
    run = made_run([True, False], [True, False], confidence="correct", accepted_overlap={"1": "a proverb"})
    run.results.replies[Key("quiz", "1", 0)] = Reply("cut", "length")
    run.results.confidence[Key("quiz", "1", 0)] = Confidence("80", 0.8)
    replay = Subject(
        model=Identity(name="a.jsonl", backend="replay"), system_prompt="Be brief.", pipeline="m:f"
    )
    dtype = Difference(setting="dtype", what="dtype", baseline="float32", candidate="bfloat16")
    run = with_baseline(run, differences=(dtype,), unpaired={"quiz": ("gone",)})
    return with_manifest(run, subject=replay, not_run=("sums",))


JUDGED = {"judge": Identity(name="big", backend="endpoint"), "note": "Kappa is 0.7."}


@pytest.mark.parametrize(
    ("run", "phrases"),
    [
        (made_run([False] * 25), ["0.0% [0.0, 13.3]", "ungated"]),
        (made_run([True, ABSENT]), ["no rate: 1 of 2 scored, 1 error"]),
        (made_run([True, ABSENT], partial=True), ["quiz (partial)"]),
        (made_run([True, None], metric=JUDGED), ["does not apply to 1 of 2", "Judged by big. Kappa is 0.7."]),
        (
            made_run(*flips(4, 0, 146)),
            ["its interval excludes zero, but", "underpowered: 5 points would take about 268"],
        ),
        (
            made_run([[True, False]] * 4),
            ["pass@2: 100.0%", "pass^2: 0.0%", "4 items flipped", "only 4 indep"],
        ),
        (with_manifest(made_run([True]), status="shard", shard=(1, 2)), ["1 of 2", "This is one shard"]),
        (noise_check(), ["A noise check"]),
        (
            with_extras(),
            ["settings unknown", "Be brief.", "m:f", "bfloat16", "were given: sums", "not paired: gone"],
        ),
        (with_extras(), ["1 reply cut off", "1 item accepted", "ECE 0.200", "-20.0 points", "1 unreadable"]),
    ],
)
def test_what_limits_a_number_stands_beside_it(run, phrases):
    for text in (printed(run) + report_of(run).verdict, html(run)):
        assert [phrase for phrase in phrases if phrase not in text] == []


def test_another_model_with_another_seed_is_no_noise_check():
    assert "noise" not in printed(with_baseline(noise_check(), subject=subject("base")))


def test_unresolved_terms_are_listed():
    values = [Score(True, "os.nope, np.nada"), Score(True, "os.nope"), Score(False, "os.path")]
    run = made_run(values, metric={"scorer": "fabricated_api", "lower_is_better": True})
    text = render(decision_of(run))
    assert "| os.nope | 2 | 1, 2 |\n| np.nada | 1 | 1 |" in text
    assert "os.path" not in text


def hostile_run(mark):
    after, before = flips(8)
    ids = [f"{mark}{n}" for n in range(8)]
    broken = [Score(None, error=mark)] * 8
    run = made_run(
        {"a": after, "b": broken}, {"a": before, "b": before}, ids=ids, accepted_overlap={mark: mark}
    )
    run.results.replies.update(dict.fromkeys(run.results.replies, Reply(mark)))
    prompt = Difference(setting="prompt", what=f"item {mark}", baseline=mark, candidate=mark)
    run = with_baseline(run, differences=(prompt,), unpaired={"quiz": (mark,)})
    return with_manifest(
        run, problems=(mark,), subject=subject("ckpt").model_copy(update={"system_prompt": mark})
    )


def test_the_job_summary_has_no_text_of_any_item():
    run = hostile_run("SECRET")
    assert "SECRET" in html(run)
    assert "WORSE" in html(run, item_text=False)
    assert "SECRET" not in html(run, item_text=False)


def test_ids_categories_and_replies_stay_text():
    mark = "\n```\n<script>|\x1b[2J\n::error::[a](b) ![c](d)\ud83d"
    for run in (hostile_run(mark), made_run(*flips(8), categories=[mark] * 8)):
        text = printed(run) + html(run)
        assert [part for part in ("\x1b", "\n::error", "\ud83d") if part in text] == []
        assert [tag for tag in ("<script", "<a ", "<img") if tag in html(run)] == []


KINDS = [
    st.booleans(),
    st.sampled_from([0, 1, -2.5, 1e-300, 1e99, 0.1]),
    st.sampled_from([Score(0, out_of=0), Score(1, out_of=2), Score(0, out_of=3), Score(0.5, out_of=0.5)]),
]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("values", KINDS)
@given(data=st.data(), n=st.integers(1, 5), lower=st.booleans(), trials=st.integers(1, 2))
def test_any_run_can_be_reported(values, data, n, lower, trials):
    def listed(elements, size):
        return st.lists(elements, min_size=size, max_size=size)

    after, before = (data.draw(listed(listed(values | st.none(), trials), n)) for _ in range(2))
    categories, clusters = (data.draw(listed(st.sampled_from([None, "", "a"]), n)) for _ in range(2))
    gates = [{kind: 0, "per_category": True} for kind in ("above", "max_count", "max_drop", "margin")]
    run = made_run(
        after,
        before,
        categories=categories,
        clusters=clusters,
        gates=gates[: n - 1],
        metric={"lower_is_better": lower},
    )
    report = report_of(run)
    assert json.loads(json.dumps(report_data(decision_of(run)), allow_nan=False))["verdict"] == report.verdict
    assert render(decision_of(run)).startswith(f"# modeleval: {report.verdict}")
    assert any(line.startswith("FAILED") for line in summary(decision_of(run))) == bool(report.exit_status)
