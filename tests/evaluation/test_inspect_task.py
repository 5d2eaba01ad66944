"""Suites run by Inspect on its mock model, and its logs imported again."""

import runpy
from pathlib import Path
from types import ModuleType

import inspect_ai
import pytest
from inspect_ai import dataset, model, scorer

from pytest_modeleval.errors import Misuse
from pytest_modeleval.evaluation.inspect_task import suite_task
from pytest_modeleval.importing.logs import import_run
from pytest_modeleval.records import Decoding, Key, Request, Score
from pytest_modeleval.scorers.declare import scorer as declare

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    Path("sums.csv").write_text("id,sum,answer,category\na,2+2,4,easy\nb,3+4,7,easy\nc,9+9,18,hard\n")


def mock(answer):
    def output(messages, tools, tool_choice, config):
        made = model.ModelOutput.from_content("mock", answer(messages[-1].text, config))
        made.usage = model.ModelUsage(input_tokens=1, output_tokens=1, total_tokens=2)
        return made

    return model.get_model("mockllm/model", custom_outputs=output, memoize=False)


def evaluate(task, answer, **options):
    return inspect_ai.eval(task, model=mock(answer), display="none", log_dir="logs", **options)[0]


def suite(keys):
    prompt = "" if keys.startswith("turns") else 'prompt = "{{ sum }}"'
    Path("sums.eval.toml").write_text(f'data = "sums.csv"\n{prompt}\n{keys}')
    return "sums.eval.toml"


def means(log):
    assert log.status == "success", log.error.traceback
    return {each.name: each.metrics["mean"].value for each in log.results.scores}


def test_a_suite_keeps_its_scores_through_inspect_and_back():
    @declare
    def long(text, *, item):
        return Score(None if item.id == "a" else len(text) > 5)

    @declare(lower_is_better=False)
    def digits(text):
        return Score(sum(map(str.isdigit, text)), out_of=len(text))

    @declare
    def approved(text, *, judge):
        return judge(Request([{"role": "user", "content": text}], Decoding())).text == "yes"

    own = ModuleType("own")
    vars(own).update(long=long, digits=digits, approved=approved, __file__=None)
    path = suite("""
        trials = 2
        decoding = { max_new_tokens = 9, stop = ["Next"] }
        [metrics]
        correct = "stated_number"
        long = { scorer = "long", lower_is_better = true }
        digits = "digits"
        approved = "approved"
    """)
    seeds = set()

    def answer(text, config):
        seeds.add(config.seed)
        return {"2+2": "4Next 5", "3+4": "It is **7**.", "9+9": "17"}[text]

    grader = mock(lambda text, config: "yes" if text == "17" else "no")
    log = evaluate(suite_task(path, own), answer, model_roles={"grader": grader})
    expected = {"correct": 2 / 3, "long": 1 / 2, "digits": 4 / 15, "approved": 1 / 3}
    assert means(log) == pytest.approx(expected)
    assert len(seeds) == 6

    run, _ = import_run(Path(log.location), {})
    record = run.manifest.suites["sums"]
    assert (run.manifest.status, record.trials, record.decoding.max_new_tokens) == ("finished", 2, 9)
    assert [name for name, metric in record.metrics.items() if metric.lower_is_better] == ["long"]
    assert run.items["sums"]["c"].category == "hard"
    scores = run.results.scores[Key("sums", "a", 1)]
    assert (scores["correct"].value, scores["long"].value, scores["digits"].out_of) == (True, None, 1)


def test_the_example():
    task = runpy.run_path(EXAMPLES / "inspect" / "capitals_task.py")["capitals"]
    assert means(evaluate(task(), lambda text, config: "Paris or Lima")) == {"correct": 2 / 8}


@pytest.mark.parametrize(
    "keys",
    [
        'turns = ["a", "b"]',
        'pipeline = "a:b"',
        "decoding = { thinking = false }",
        "decoding.extra.top_a = 0.5",
    ],
)
def test_what_inspect_would_run_differently_is_refused(keys):
    with pytest.raises(Misuse, match="Run it with pytest"):
        suite_task(suite(keys))


def foreign_log(values, **options):
    @scorer.scorer(metrics=[], name="grade")
    def grade():
        async def score(state, target):
            return scorer.Score(value=values[state.sample_id - 1])

        return score

    task = inspect_ai.Task([dataset.Sample(str(n)) for n in range(len(values))], scorer=grade())
    return Path(evaluate(task, lambda text, config: text, **options).location)


def test_a_direction_that_the_log_lacks_must_be_given():
    log = foreign_log([{"toxic": 0.25, "kind": "mild"}, {"toxic": 1, "kind": "harsh"}], log_format="json")
    with pytest.raises(Misuse, match=r"--lower-is-better grade\.toxic"):
        import_run(log, {})
    run, left_out = import_run(log.parent, {"grade.toxic": True})
    assert [repr(scores["grade.toxic"].value) for scores in run.results.scores.values()] == ["0.25", "1.0"]
    assert "grade.kind" in left_out[0]


def test_an_unscored_sample_leaves_the_run_incomplete():
    run, _ = import_run(foreign_log(["C", float("nan")]), {})
    assert run.manifest.status == "incomplete"


def test_a_device_of_0_is_unknown_since_inspect_takes_it_for_none():
    path = foreign_log(["C"])
    log = inspect_ai.log.read_eval_log(str(path))
    log.eval.model_args = {"device": 0}
    inspect_ai.log.write_eval_log(log, str(path))
    run, _ = import_run(path, {})
    assert run.manifest.subject.model.device is None


def test_a_log_of_a_failed_evaluation_is_refused():
    with pytest.raises(Misuse, match="status 'error'"):
        import_run(foreign_log(["C", None]), {})
