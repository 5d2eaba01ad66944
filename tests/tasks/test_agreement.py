"""Every document's result and every figure, against lm-eval's own run of the same model."""

import random

import lm_eval
import pytest
from lm_eval.api.registry import get_aggregation
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks import TaskManager

from pytest_modeleval.runs.store import load_run
from pytest_modeleval.suites.lm_eval import metric_name
from pytest_modeleval.suites.load import load_suite
from pytest_modeleval.tasks.aggregations import AGGREGATIONS, mean_over_tasks, task_counts
from pytest_modeleval.tasks.index import find
from tests.tasks.shapes import CHOICE, SHAPES, WORDS, metrics, write_task, write_yaml
from tests.tiny_models import save_tiny_model

IN_CHAT = ("choice", "contexts", "started", "rolling")
GROUPS = {
    "even": {
        "task": ["inner", "small"],
        "aggregate_metric_list": [{"metric": "acc", "weight_by_size": False}],
    },
    "inner": {"task": ["tagged"], "aggregate_metric_list": [{"metric": "acc"}, {"metric": "f1"}]},
    "mixed": {"task": ["small", "filters", "corpus", "rolling"]},
}


def lm_eval_run(model, folder, task, chat=False):
    manager = TaskManager(include_defaults=False, include_path=folder)
    return lm_eval.simple_evaluate(
        model, tasks=[task], task_manager=manager, apply_chat_template=chat, bootstrap_iters=0
    )


def assert_agrees(project, run, suite, top, expected):
    """Returns the names of lm-eval's metrics that the suite lacks."""
    rows = [row for row in project.read("out/report.json")["metrics"] if row["suite"] == suite]
    figures = {(row["category"], row["metric"]): row.get("mean", row.get("rate")) for row in rows}
    known, lacking, ids = run.manifest.suites[suite].metrics, set(), set()
    for task, samples in expected["samples"].items():
        for sample in samples:
            id_ = ("" if task == top else f"{task}/") + sample["doc_hash"][:16]
            ids.add(id_)
            reply, scores = run.results.replies[suite, id_, 0], run.results.scores[suite, id_, 0]
            first = sample["resps"][0]
            if isinstance(first[0], str):
                assert (reply.calls or [reply.output]) == first
            elif isinstance(first[0], float):
                assert reply.calls[0][0][0] == pytest.approx(first[0], rel=1e-4)
            else:
                logprobs, greedy = zip(*(pair for call in reply.calls for pair in call), strict=True)
                assert logprobs == pytest.approx([each[0][0] for each in sample["resps"]], abs=1e-3)
                assert list(greedy) == [each[0][1] for each in sample["resps"]]
            for metric in sample["metrics"]:
                name = metric_name(metric, sample["filter"])
                if name in known and not known[name].formula:
                    assert scores[name].value == pytest.approx(sample[metric])
    assert ids == set(run.items[suite])
    for task in {top, *expected["samples"]}:
        for key, value in expected["results"][task].items():
            if "," in key and "_stderr," not in key:
                name = metric_name(*key.split(","))
                if name in known:
                    assert figures[None if task == top else task, name] == pytest.approx(value, rel=1e-3), (
                        task,
                        key,
                    )
                else:
                    lacking.add(name)
    return lacking


def test_each_shape_of_task_and_group_gives_lm_evals_results(project, monkeypatch):
    monkeypatch.setattr("lm_eval.evaluator.add_env_info", lambda results: None)  # It runs pip.
    folder, model = (
        project.path / "tasks",
        save_tiny_model(project.path / "model", max_position_embeddings=256),
    )
    for name, keys in SHAPES.items():
        write_task(folder, name, keys)
    for name, size in (("large", 12), ("middle", 5), ("small", 3)):
        write_task(folder, name, CHOICE | metrics("acc", "f1") | {"tag": ["tagged"] * (size > 3)}, size)
    for name, keys in GROUPS.items():
        write_yaml(folder / f"{name}.yaml", {"group": name, **keys})
    suites = {name: (name, False) for name in (*SHAPES, *GROUPS)} | {f"{n}_chat": (n, True) for n in IN_CHAT}
    for suite, (name, chat) in suites.items():
        project.write(
            f"evals/{suite}.eval.toml", f'lm_eval = "../tasks/{name}.yaml"\nchat = {str(chat).lower()}'
        )
    result = project.run(model, out="out")
    assert result.ret == 0, result.stdout.str() + result.stderr.str()

    run, reference = load_run(project.path / "out"), HFLM(str(model), device="cpu", dtype="float32")
    lacking = {
        suite: assert_agrees(project, run, suite, name, lm_eval_run(reference, folder, name, chat))
        for suite, (name, chat) in suites.items()
    }
    assert {suite: names for suite, names in lacking.items() if names} == {"graded": {"whole"}}
    repeated = [reply for key, reply in run.results.replies.items() if key.suite == "repeats"]
    assert {(reply.prompt_tokens % 3, reply.output_tokens % 3) for reply in repeated} == {(0, 0)}
    assert "Left out of this suite: whole" in result.stdout.str()
    kinds = {(row["suite"], row["metric"]): row["kind"] for row in project.read("out/report.json")["metrics"]}
    assert (kinds["graded", "odd"], kinds["graded", "length"]) == ("rate", "numeric")
    assert (kinds["inner", "acc"], kinds["even", "acc"]) == ("rate", "formula")


@pytest.mark.parametrize("name", ["bleu", "chrf", "chrf++", "ter", "f1", "matthews_corrcoef"])
@pytest.mark.filterwarnings("ignore")
def test_counts_give_the_figure_of_lm_evals_aggregation(name):
    rng, how, function = random.Random(0), AGGREGATIONS[name], get_aggregation(name)

    def side():
        if name in ("f1", "matthews_corrcoef"):
            return rng.randrange(2 if name == "f1" else 3)
        return " ".join(rng.choices(WORDS[:5], k=rng.randrange(7)))

    for size in (1, 1, 1, 2, 2, 2, 3, 3, 5, 40):
        values, sums = [(side(), side()) for _ in range(size)], {}
        for value in values:
            for key, count in task_counts("task", how.counts(value), False).items():
                sums[key] = sums.get(key, 0) + count
        assert mean_over_tasks(how.figure, sums) == pytest.approx(function(values), abs=1e-9), values


@pytest.mark.usefixtures("shared_index")
@pytest.mark.parametrize("name", ["gsm8k", "hellaswag", "mmlu_anatomy", "wikitext"])
def test_lm_evals_own_tasks_ask_what_they_ask_there(project, public_data, name):
    class Asked(Exception):
        pass

    class Listener(lm_eval.api.model.LM):
        def loglikelihood(self, requests):
            raise Asked([request.args for request in requests])

        generate_until = loglikelihood_rolling = loglikelihood

    for owner in (public_data / "hub").iterdir():
        (project.path / owner.name).symlink_to(owner)
    shots = 5 if name.startswith("mmlu") else None
    keys = f'lm_eval = "{name}"\n' + (f"num_fewshot = {shots}" if shots else "")
    items = load_suite(project.write(f"evals/{name}.eval.toml", keys)).items[:8]
    with pytest.raises(Asked) as asked:
        lm_eval.simple_evaluate(
            Listener(),
            tasks=[name],
            task_manager=find(name, project.path).manager,
            num_fewshot=shots,
            limit=8,
        )
    if name == "gsm8k":
        assert [item.prompt for item in items] == [prompt for prompt, _ in asked.value.args[0]]
    else:
        ours = [(item.prompt, text) for item in items for text in item.calls[0]["continuations"]]
        assert ours == [pair if len(pair) == 2 else ("", *pair) for pair in asked.value.args[0]]


def test_a_few_long_documents_are_compared_in_stretches_after_promotion_too(project):
    write_task(project.path / "tasks", "rolling", SHAPES["rolling"], 2)
    project.write("evals/rolling.eval.toml", 'lm_eval = "../tasks/rolling.yaml"')
    model = save_tiny_model(project.path / "model", max_position_embeddings=256)
    project.baseline(model, out="first")
    assert project.cli("promote", "first", "--to", "base")[0] == 0
    project.baseline(model, "--modeleval-fresh", baseline="base", out="new")
    change = project.metric("new", "word_perplexity")["change"]
    assert (change["n"], change["lost"], change["won"]) == (2, 0, 0)
    assert change["units"] > 2
