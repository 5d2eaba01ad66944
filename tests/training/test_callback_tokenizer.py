"""A training whose checkpoints would have no tokenizer is refused before its first step."""

import pytest
import transformers

from pytest_modeleval import Misuse, ModelevalCallback
from pytest_modeleval.training import callback
from tests.models.checkpoint.editing import load
from tests.tiny_models import save_tiny_model, tiny_tokenizer

ROWS = [{"input_ids": [10, 11], "labels": [10, 11]}] * 2


class Stepped(Exception):
    pass


class StopAtFirstStep(transformers.TrainerCallback):
    def on_step_begin(self, *_, **__):
        raise Stepped


@pytest.fixture
def train(project, monkeypatch):
    # Collecting the suites takes a process, and is tested elsewhere.
    monkeypatch.setattr(callback, "run_pytest", lambda *_, **__: (0, ""))
    project.suite()
    model = load(save_tiny_model("ckpt"))

    def start(collator=None, **options):
        args = transformers.TrainingArguments("tuned", max_steps=1, use_cpu=True, disable_tqdm=True)
        callbacks = [ModelevalCallback("evals", **options), StopAtFirstStep()]
        transformers.Trainer(model, args, collator, ROWS, callbacks=callbacks).train()

    return start


def test_a_missing_tokenizer_is_refused(train):
    with pytest.raises(Misuse, match=r"saves no tokenizer.*processing_class=tokenizer"):
        train()
    with pytest.raises(Misuse, match="there is no folder 'mistyped'"):
        train(tokenizer="mistyped")


def test_it_may_come_from_the_collator_the_callback_or_the_project(train, project):
    collator = transformers.DataCollatorWithPadding(tiny_tokenizer())
    for keys in ({"collator": collator}, {"tokenizer": "ckpt"}, {"tokenizer": tiny_tokenizer()}):
        with pytest.raises(Stepped):
            train(**keys)
    project.write("pyproject.toml", '[tool.modeleval]\ntokenizer = "ckpt"')
    with pytest.raises(Stepped):
        train()
