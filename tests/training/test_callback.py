"""The callback in a real Trainer. To test only its choices, files of replies stand for checkpoints."""

import pytest
import transformers

from pytest_modeleval import Misuse, ModelevalCallback, evaluate
from pytest_modeleval.training import callback
from tests.tiny_models import save_tiny_model, tiny_tokenizer


class Listener(transformers.TrainerCallback):
    def __init__(self):
        self.heard = {}

    def on_log(self, args, state, control, logs, **_):
        self.heard.setdefault(state.global_step, {}).update(logs)


def train(*callbacks, steps=4, resume=None, **settings):
    """By step, what a logging integration would have got."""
    model = transformers.AutoModelForCausalLM.from_pretrained(save_tiny_model("ckpt", attention_dropout=0.3))
    rows = [{"input_ids": [n, n + 1, n + 2], "labels": [n, n + 1, n + 2]} for n in range(10, 42)]
    settings = {"save_steps": 1, "logging_steps": 1, "use_cpu": True, "disable_tqdm": True} | settings
    args, listener = transformers.TrainingArguments("tuned", max_steps=steps, **settings), Listener()
    transformers.Trainer(
        model, args, train_dataset=rows, processing_class=tiny_tokenizer(), callbacks=[listener, *callbacks]
    ).train(resume)
    return listener.heard


@pytest.fixture
def wrong_at(project, monkeypatch):
    """By step, how many replies are wrong. The baseline has 4."""
    project.suite()
    project.baseline(project.replies("a.jsonl", wrong=range(4)))
    counts = {}

    def replayed(paths, model, **keys):
        count = counts[int(model.rpartition("-")[2])]
        name = "absent.jsonl" if count is None else project.replies("b.jsonl", wrong=range(count))
        return evaluate(paths, model=name, **keys)

    monkeypatch.setattr(callback, "evaluate", replayed)
    return counts


def test_the_losses_are_those_of_training_without_it(project):
    project.suite("[decoding]\nmax_new_tokens = 2", n=2)
    gate = ModelevalCallback("evals")
    plain, gated = train(steps=3, save_steps=2), train(gate, steps=3, save_steps=2)
    assert [logs["loss"] for logs in gated.values()] == [logs["loss"] for logs in plain.values()]
    assert [step for step, logs in gated.items() if "modeleval/quiz/correct" in logs] == [2, 3]
    assert project.read("runs/tuned/checkpoint-2/manifest.json")["subject"]["model"]["name"] == (
        "tuned/checkpoint-2"
    )
    assert gate.best_checkpoint is None


def test_it_stops_at_a_failure_and_names_the_best_after_resuming_too(project, wrong_at, capsys):
    wrong_at.update({1: 1, 2: 3, 3: 30})
    gate = ModelevalCallback("evals", baseline="base", stop_on_failure=True)
    heard = train(gate)
    assert [logs["modeleval/passed"] for logs in heard.values()] == [1, 1, 0]
    assert heard[3]["modeleval/quiz/correct"] == 0.25
    assert "the best checkpoint that passed is tuned/checkpoint-1" in capsys.readouterr().out
    wrong_at[2] = None
    train(gate, steps=2, resume="tuned/checkpoint-1")
    assert "checkpoint-2 could not be gated" in capsys.readouterr().out
    assert [path.name for path in (*gate.results, gate.best_checkpoint)] == ["checkpoint-1"] * 2


def test_a_deleted_checkpoint_is_not_the_best(project, wrong_at):
    wrong_at.update({1: 0, 2: 3})
    gate = ModelevalCallback("evals", baseline="base", best_by="quiz::correct")
    train(gate, steps=2, save_total_limit=1)
    assert gate.best_checkpoint == project.path / "tuned/checkpoint-2"


@pytest.mark.parametrize(
    ("keys", "settings", "said"),
    [
        ({"tolerance": 2}, {}, "give a fraction"),
        ({"baseline": "evals/gone"}, {}, "not a stored run"),
        ({}, {"save_strategy": "no"}, "Set save_strategy"),
        ({"serve": "vllm", "serve_args": ["--dtype", "auto", "--host", "a b"]}, {}, "--host"),
        ({"serve": "sglang"}, {}, "is not on PATH"),
    ],
)
def test_bad_settings_are_refused_before_the_first_step(project, keys, settings, said):
    project.suite(n=2)
    with pytest.raises(Misuse, match=said):
        train(ModelevalCallback("evals", **keys), **settings)
    assert list(project.path.glob("tuned/*")) == []


def test_the_checkpoints_share_one_budget_of_false_alarms(project, wrong_at):
    # 7 lost of 40 fails a run by itself, and is what chance does to one of many.
    wrong_at.update({1: 11, 2: 11, 3: 11, 4: 30})
    gate = ModelevalCallback("evals", baseline="base", stop_on_failure=True)
    assert evaluate("evals", model=project.replies("b.jsonl", range(11)), baseline="base").verdict == "fail"
    assert [logs["modeleval/passed"] for logs in train(gate).values()] == [1, 1, 1, 0]
    assert {result.report["settings"]["looks"] for result in gate.results.values()} == {4}
    assert project.cli("compare", "base", "runs/tuned/checkpoint-1")[0] == 1
    assert project.cli("compare", "base", "runs/tuned/checkpoint-1", "--looks", 4)[0] == 0


@pytest.mark.parametrize(
    ("settings", "looks"),
    [
        ({"steps": 5, "save_steps": 2}, 3),
        ({"steps": 8, "save_steps": 0.5}, 2),
        ({"steps": 8, "save_strategy": "epoch"}, 2),
    ],
)
def test_the_budget_is_shared_by_as_many_checkpoints_as_are_saved(project, wrong_at, settings, looks):
    wrong_at.update(dict.fromkeys(range(9), 4))
    gate = ModelevalCallback("evals", baseline="base")
    train(gate, **settings)
    assert [result.report["settings"]["looks"] for result in gate.results.values()] == [looks] * looks


def test_a_resumed_training_does_not_go_past_a_checkpoint_that_failed(project, wrong_at):
    class Weights(transformers.TrainerCallback):
        def on_train_end(self, args, state, control, model, **_):
            self.at_the_end = model.state_dict()

    wrong_at.update({1: 1, 2: 30, 3: 1, 4: 1})
    gate, weights = ModelevalCallback("evals", baseline="base", stop_on_failure=True), Weights()
    train(gate)
    train(gate, weights, resume="tuned/checkpoint-2")
    assert sorted(path.name for path in project.path.glob("tuned/*")) == ["checkpoint-1", "checkpoint-2"]
    saved = transformers.AutoModelForCausalLM.from_pretrained("tuned/checkpoint-2").state_dict()
    assert all(weights.at_the_end[name].equal(tensor) for name, tensor in saved.items())


def test_it_gates_against_several_baselines(project, wrong_at):
    project.baseline(project.replies("c.jsonl", wrong=range(20)), out="previous")
    wrong_at.update({1: 20})
    gate = ModelevalCallback("evals", baseline=["previous", "base"])
    train(gate, steps=1)
    [result] = gate.results.values()
    assert [outcome.name for outcome in result.gates if not outcome.passed] == ["quiz::correct vs base"]
    with pytest.raises(Misuse, match="evals/gone: not a stored run"):
        train(ModelevalCallback("evals", baseline=["base", "evals/gone"]))


def test_a_simulated_user_talks_to_each_checkpoint_and_is_missed_before_the_first_step(project):
    project.write("users.py", "def customer(messages): return 'again'")
    project.suite('decoding.max_new_tokens = 2\nuser = { goal = "Ask twice.", max_turns = 2 }', n=2)
    listener = Listener()
    with pytest.raises(Misuse, match="--modeleval-user"):
        train(ModelevalCallback("evals"), listener)
    assert listener.heard == {}

    train(ModelevalCallback("evals", user="py:users:customer", user_revision="1"), steps=1)
    replies = project.read("runs/tuned/checkpoint-1/outputs.jsonl")
    assert [reply["transcript"][2]["content"] for reply in replies] == ["again"] * 2


def test_a_judge_marks_and_compares_each_checkpoint_and_is_missed_before_the_first_step(project):
    project.write(
        "judges.py",
        """
        def likes_old(messages):
            prompt = messages[0]["content"]
            if "REPLY A" not in prompt:
                return "VERDICT: 5" if "the old reply" in prompt else "VERDICT: 2"
            return "VERDICT: B" if "the old reply" in prompt.partition("BEGIN REPLY B")[2] else "VERDICT: A"
        """,
    )
    trust = '[[gate]]\nmetric = "{}"\ntrust_judge = true\nreason = "day one"\n'
    metrics = 'metrics = { clear = { scorer = "grade", rubric = "It is clear." }, better = "preference" }\n'
    project.suite(
        f"decoding.max_new_tokens = 2\n{metrics}{trust.format('clear')}{trust.format('better')}", n=8
    )
    project.rows("old.jsonl", [{"id": f"q{n}", "output": "the old reply"} for n in range(8)])
    listener = Listener()
    with pytest.raises(Misuse, match="needs a judge"):
        train(ModelevalCallback("evals", baseline="old.jsonl"), listener)
    assert listener.heard == {}

    gate = ModelevalCallback("evals", baseline="old.jsonl", args=["--modeleval-judge=py:judges:likes_old"])
    logs = train(gate, steps=1)[1]
    assert [logs[f"modeleval/{name}"] for name in ("quiz/clear", "quiz/better", "passed")] == [2, -1, 0]
    [result] = gate.results.values()
    assert {"quiz::clear", "quiz::better"} <= {gate.name for gate in result.gates if not gate.passed}


def test_quick_gates_rank_no_checkpoint_by_a_sample(project, wrong_at, capsys):
    wrong_at.update({1: 4, 2: 4})
    gate = ModelevalCallback("evals", baseline="base", quick=0.4)
    heard = train(gate, steps=2)
    assert [result.passed_early for result in gate.results.values()] == [True, True]
    assert [name for name in heard[2] if name.startswith("modeleval")] == ["modeleval/passed"]
    assert gate.best_checkpoint.name == "checkpoint-2"
    assert "only sampled" in capsys.readouterr().out
    with pytest.raises(Misuse, match="quick=0"):
        train(ModelevalCallback("evals", baseline="base", quick=0.4, best_by="quiz::correct"), steps=1)
