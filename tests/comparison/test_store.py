from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st

from pytest_modeleval.comparison.schema import Baseline, BaselineRecord, ComparedRun, Terms
from pytest_modeleval.comparison.store import load_compared_run, write_compared_run
from pytest_modeleval.records import Identity, Item, Key, Reply, Row, Score
from pytest_modeleval.runs.rows import id_order, items_in_order, results_in_order
from pytest_modeleval.runs.schema import Confidence, Results, Run, Subject, SuiteRecord
from pytest_modeleval.runs.store import new_manifest

# A lone surrogate of each kind, kept apart: side by side they would be one character.
texts = st.lists(
    st.text(max_size=5) | st.sampled_from(["\ud83d ", " \udc00", "\u2028", "\r\n", "\r", "\\"])
).map("".join)
numbers = st.integers() | st.floats(allow_nan=False, allow_infinity=False)
values = st.recursive(
    st.none() | st.booleans() | numbers | texts, lambda inner: st.lists(inner, max_size=2), max_leaves=4
)
replies = st.builds(
    Reply,
    output=texts,
    finish_reason=st.sampled_from(["stop", "length"]),
    output_tokens=st.none() | st.integers(0, 9),
    error=st.none() | texts,
    meta=st.dictionaries(texts, values, max_size=2),
)
scores = st.builds(Score, value=st.none() | st.booleans() | numbers, why=st.none() | texts)


@given(st.dictionaries(texts, st.tuples(texts, values, replies, scores), min_size=1, max_size=4), texts)
def test_a_run_reads_back_as_it_was_written(tmp_path_factory, entries, system_prompt):
    subject = Subject(
        model=Identity(name="m", backend="replay"),
        system_prompt=system_prompt.encode(errors="replace").decode(),
    )
    suites = {"s": SuiteRecord(metrics={}, size=len(entries))}
    manifest = new_manifest(subject, suites=suites)
    items, results = {}, Results()
    for id_, (prompt, cell, reply, score) in entries.items():
        key = Key("s", id_, 0)
        items[id_] = Item("s", id_, prompt, row=Row(cell=cell))
        results.replies[key], results.scores[key] = reply, {"m": score}
        results.confidence[key] = Confidence(prompt, None)
    run = items_in_order(Run(manifest, {"s": items}, results_in_order(results)))
    baselines = (
        Baseline(BaselineRecord(name="b", subject=subject), replace(results, confidence={})),
        Baseline(BaselineRecord(name="c", subject=subject), results, relative_scores=results.scores),
    )
    compared = ComparedRun(run, baselines, Terms(vary=("dtype",), tolerance=0.02))
    folder = tmp_path_factory.mktemp("run")
    write_compared_run(folder, compared, {})
    loaded = load_compared_run(folder)
    assert loaded == compared
    assert [type(s["m"].value) for s in loaded.run.results.scores.values()] == [
        type(s["m"].value) for s in run.results.scores.values()
    ]
    assert len((folder / "outputs.jsonl").read_text(encoding="utf-8").splitlines()) == len(entries)


def test_ids_sort_as_people_count():
    assert sorted(["q10", "q2", "10", "9", "09"], key=id_order) == ["09", "9", "10", "q2", "q10"]
