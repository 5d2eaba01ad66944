"""Checkpoints as trainers leave them: sharded, with adapters, damaged, or still being written."""

import os

import pytest
import transformers
from peft import PromptTuningConfig, get_peft_model

from pytest_modeleval.errors import Misuse, RunStopped
from pytest_modeleval.models.engine import weights
from tests.models.checkpoint.editing import edit, load, save_adapter
from tests.models.engine.reference import Reference, ask, chat, open_model, plain, written
from tests.tiny_models import save_tiny_model, tiny_tokenizer

REQUESTS = [chat("What is two and two?"), plain("The capital of France")]


def tokenization(model):
    return model.identity.tokenizer.probe, model.identity.tokenizer.end_ids, model.check(REQUESTS).tokens


def test_sharded_weights_are_all_read(ckpt):
    expected, model = written(ask(ckpt, REQUESTS)), load(ckpt)
    model.save_pretrained("shards", max_shard_size="40KB")
    assert written(ask("shards", REQUESTS, tokenizer="ckpt")) == expected
    max(ckpt.parent.glob("shards/model-*.safetensors")).unlink()
    with pytest.raises(Misuse, match=r"shards has no model-0000\d-of"):
        open_model("shards", tokenizer="ckpt")


def test_a_trainer_checkpoint_tokenizes_like_its_base(ckpt):
    tokenizer = transformers.AutoTokenizer.from_pretrained(ckpt)
    ids = tokenizer(
        "The capital of France is Paris.", truncation=True, max_length=6, padding="max_length"
    ).input_ids
    settings = {"max_steps": 3, "save_steps": 3, "learning_rate": 0.05, "report_to": [], "use_cpu": True}
    transformers.Trainer(
        load(ckpt),
        transformers.TrainingArguments("out", **settings),
        train_dataset=[{"input_ids": ids, "labels": ids}] * 8,
        processing_class=tokenizer,
    ).train()

    trained, base = open_model("out/checkpoint-3"), open_model(ckpt)
    assert tokenization(trained) == tokenization(base)
    assert trained.identity.tokenizer.hash != base.identity.tokenizer.hash
    replies = written(ask("out/checkpoint-3", REQUESTS))
    assert replies == [Reference("out/checkpoint-3").reply(request) for request in REQUESTS]
    assert replies != written(ask(ckpt, REQUESTS))
    with pytest.raises(Misuse, match=r"out has no config.json.* Name one of out/checkpoint-3"):
        open_model("out")


@pytest.mark.parametrize(
    "settings", [{}, {"use_dora": True}, {"target_modules": ["embed_tokens", "k_proj"]}], ids=str
)
def test_an_adapter_runs_on_the_base_that_it_names(ckpt, settings):
    reference = Reference(ckpt, save_adapter(load("ckpt"), "lora", **settings))
    adapter, base = open_model("lora"), open_model(ckpt)

    assert tokenization(adapter) == tokenization(base)
    assert (adapter.identity.name, adapter.identity.base) == ("lora", "ckpt")
    replies = written(ask("lora", REQUESTS))
    assert replies == [reference.reply(request) for request in REQUESTS]
    assert replies != written(ask(ckpt, REQUESTS))
    save_tiny_model(ckpt, seed=1)
    assert open_model("lora").identity.hash != adapter.identity.hash


def test_an_adapter_counts_in_half_precision_too(ckpt):
    save_adapter(load("ckpt"), "lora")
    request = plain("The capital of France", continuations=("is Paris",))
    full, half, base = (
        ask(name, [request], dtype=dtype)[0].logprobs["is Paris"]
        for name, dtype in (("lora", "float32"), ("lora", "float16"), ("ckpt", "float16"))
    )
    assert abs(half - full) < abs(base - full) / 10


def test_an_adapter_with_added_tokens_uses_its_own_tokenizer(ckpt):
    tokenizer, model = tiny_tokenizer(), load("ckpt")
    tokenizer.add_tokens(["[ORDER]"])
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    tokenizer.save_pretrained("lora")
    reference, request = Reference("lora", save_adapter(model, "lora")), plain("[ORDER]")
    [reply] = ask("lora", [request])
    assert (reply.prompt_tokens, *written([reply])) == (2, reference.reply(request))


def test_an_adapter_whose_base_has_moved_needs_it_named(ckpt):
    save_adapter(load(ckpt), "lora")
    expected = written(ask("lora", REQUESTS))
    ckpt.rename("moved")
    with pytest.raises(Misuse, match=r"there is no folder .*ckpt.*--modeleval-base"):
        open_model("lora")
    assert written(ask("lora", REQUESTS, base="moved")) == expected


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"num_hidden_layers": 3}, "missing"),
        ({"num_hidden_layers": 1}, "unused"),
        ({"hidden_size": 16}, "size"),
    ],
)
def test_an_adapter_on_the_wrong_base_stops_the_run(ckpt, other, message):
    save_adapter(load(ckpt), "lora")
    with pytest.raises(RunStopped, match=f"lora does not fit other.*{message}.*--modeleval-base"):
        ask("lora", REQUESTS, base=str(save_tiny_model("other", **other)))


def test_an_adapter_that_is_not_lora_is_refused(ckpt):
    get_peft_model(
        load(ckpt), PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    ).save_pretrained("soft")
    with pytest.raises(Misuse, match=r"only plain LoRA.*PROMPT_TUNING"):
        open_model("soft")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"num_hidden_layers": 3}, "missing: model.layers.2"),
        ({"num_hidden_layers": 1}, "unused: model.layers.1"),
        ({"intermediate_size": 48}, "misshapen: model.layers.0.mlp"),
    ],
)
def test_weights_that_do_not_fit_stop_the_run(ckpt, change, message):
    edit(ckpt / "config.json", **change)
    with pytest.raises(RunStopped, match=f"do not fit its config.json .*{message}"):
        ask(ckpt, REQUESTS)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda at: os.truncate(at / "model.safetensors", 50_000), "ckpt/model.safetensors is cut short"),
        (lambda at: (at / "model.safetensors").write_text("version https://git-lfs"), "git lfs pull"),
        (lambda at: (at / "model.safetensors").rename(at / "pytorch_model.bin"), "Only safetensors"),
        (lambda at: (at / "config.json").unlink(), "ckpt has no config.json"),
        (lambda at: (at / "config.json").write_text("{\n"), "ckpt/config.json, line 2"),
        (lambda at: (at / "generation_config.json").write_text("[]"), "not a JSON object"),
        (lambda at: edit(at / "config.json", hidden_size="wide"), "ckpt/config.json: .*hidden_size"),
        (lambda at: edit(at / "config.json", model_type="bert"), "does not write text"),
        (lambda at: (at / "tokenizer.json").unlink(), "ckpt has no tokenizer.*--modeleval-tokenizer"),
        (lambda at: os.truncate(at / "tokenizer.json", 99), "cannot be loaded.*--modeleval-tokenizer"),
    ],
)
def test_a_damaged_checkpoint_is_misuse(ckpt, damage, message):
    damage(ckpt)
    with pytest.raises(Misuse, match=message):
        open_model(ckpt)


def test_code_in_a_checkpoint_is_never_run(ckpt):
    (ckpt / "custom.py").write_text("open('ran', 'w')")
    (ckpt / "custom_generate").mkdir()
    (ckpt / "custom_generate/generate.py").write_text("open('ran', 'w')")
    edit(ckpt / "config.json", auto_map={"AutoConfig": "custom.A", "AutoModelForCausalLM": "custom.B"})
    assert ask(ckpt, REQUESTS)[0].output
    edit(ckpt / "config.json", model_type="custom")
    with pytest.raises(Misuse, match=r"no model_type 'custom'.*never run"):
        open_model(ckpt)
    assert not (ckpt.parent / "ran").exists()


def test_files_that_change_before_or_during_the_load_stop_the_run(ckpt, monkeypatch):
    model = open_model(ckpt)
    save_tiny_model(ckpt, seed=1, tokenizer=False)
    with pytest.raises(RunStopped, match=r"ckpt/model.safetensors changed while"):
        model.submit(REQUESTS)[0].result(60)

    monkeypatch.setattr(weights, "pack_linear_layers", lambda *_: edit(ckpt / "config.json"))
    with pytest.raises(RunStopped, match=r"ckpt/config.json changed while"):
        ask(ckpt, REQUESTS)


def test_files_that_change_after_the_load_change_no_reply(ckpt):
    model = open_model(ckpt)
    expected = written(future.result(60) for future in model.submit(REQUESTS))
    with (ckpt / "model.safetensors").open("r+b") as file:
        file.write(bytes((ckpt / "model.safetensors").stat().st_size))
    assert written(future.result(60) for future in model.submit(REQUESTS)) == expected
    model.close()


@pytest.mark.parametrize(
    ("name", "advice"),
    [("my models", "--model 'my models/a.gguf'"), ("o/m-GGUF:Q4_0", "hf download o/m-GGUF FILE.gguf")],
)
def test_a_folder_of_gguf_files_is_refused_with_the_way_to_name_one(tmp_path, monkeypatch, name, advice):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my models").mkdir()
    (tmp_path / "my models/a.gguf").write_bytes(b"GGUF")
    with pytest.raises(Misuse, match=advice):
        open_model(name)
