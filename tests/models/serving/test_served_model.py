"""A served model by itself, on stand-ins for vLLM and SGLang."""

import os
import re
import sys
from contextlib import closing

import psutil
import pytest

from pytest_modeleval.errors import Misuse, RunStopped
from pytest_modeleval.models.backend import ModelOptions, open_model
from pytest_modeleval.models.serving import model as served
from pytest_modeleval.records import Decoding, Identity, Request
from tests.project import until
from tests.servers import FakeServer
from tests.tiny_models import CHAT_TEMPLATE, tiny_tokenizer

REQUEST = Request([{"role": "user", "content": "say 7"}], Decoding())


def opened(name="ckpt", flags=None, serve="vllm", **options):
    options = ModelOptions(name, serve=serve, serve_args=flags, **options)
    return closing(open_model(options, lambda key, compute: compute()))


def key_of(*arguments, **options):
    with opened(*arguments, **options) as model:
        return model.cache_key


def answer(*arguments, **options):
    with opened(*arguments, **options) as model:
        return model.submit([REQUEST])[0].result(120).output


@pytest.mark.slow
def test_a_checkpoint_whose_replies_would_run_on_is_refused_for_chat(project, servers):
    servers.checkpoint()
    tokenizer = tiny_tokenizer(CHAT_TEMPLATE.replace("<|end|>", "<|im_end|>"))
    tokenizer.add_tokens("<|im_end|>", special_tokens=True)
    turn_end = tokenizer.convert_tokens_to_ids("<|im_end|>")
    tokenizer.save_pretrained("words")

    def refused(*requests):
        with opened(tokenizer="words") as model:
            return model.check(requests).refused

    told = Request(REQUEST.prompt, Decoding(extra={"stop_token_ids": [turn_end]}))
    [(position, why)] = refused(Request("say 7", Decoding()), told, REQUEST).items()
    assert position == 2
    assert "<|im_end|>" in why
    assert f"Add [{turn_end}] to eos_token_id" in why
    assert not servers.starts()

    project.write("ckpt/generation_config.json", f'{{"eos_token_id": [1, {turn_end}]}}')
    assert not refused(REQUEST)


def test_the_key_covers_all_that_the_server_reads(project, servers, monkeypatch):
    servers.checkpoint()
    servers.checkpoint("draft")
    project.write("template.jinja", "one")
    flags = """--chat-template=template.jinja --speculative-config '{"model": "draft"}' --log-file out.log"""
    changes = [
        lambda: None,
        lambda: servers.checkpoint(weight=1.0),
        lambda: servers.checkpoint("draft", weight=1.0),
        lambda: project.write("template.jinja", "two"),
        lambda: project.write("ckpt/modeling_mine.py", "code"),
        lambda: project.write("ckpt/consolidated.safetensors", "other weights"),
        lambda: monkeypatch.setenv("STAND_IN_VERSION", "0.37.0"),
        lambda: monkeypatch.setenv("VLLM_BATCH_INVARIANT", "1"),
    ]
    keys = []
    for change in changes:
        change()
        keys.append(key_of(flags=flags))
    keys += [key_of(flags=f"{flags} --enforce-eager"), key_of(flags=flags, dtype="float32")]
    assert len(set(keys)) == len(keys)

    project.write("out.log", "what the server writes")
    project.write("ckpt/trainer_state.json", "{}")
    assert key_of(flags=f"{flags} --api-key other", concurrency=3) == keys[len(changes) - 1]
    assert not servers.starts()


@pytest.mark.parametrize(
    ("serve", "flags", "message"),
    [
        ("vllm", "--host 127.0.0.2", "listens on 127.0.0.1 alone"),
        ("vllm", "--hos=127.0.0.2", "listens on 127.0.0.1 alone"),
        ("vllm", "--served_model_name x", "under a name of our choosing"),
        ("vllm", "--model other", "other weights"),
        ("vllm", "--load-format pt", "other weights"),
        ("vllm", "other", "is not a flag"),
        ("vllm", "--enforce-eager -- x", "is not a flag"),
        ("vllm", "--dtype 'half", "no closing quotation"),
        ("vllm", "--enable-lora --lora-modules a=lora", "would still go to the base model"),
        ("vllm", "--config serve.yaml", "Give them as flags"),
        ("vllm", "--tokenizer other", "--modeleval-tokenizer"),
        ("vllm", """--speculative-config '{"model": "org/draft"}'""", "cannot be hashed"),
        ("vllm", "--speculative_config.model org/draft", "cannot be hashed"),
        ("sglang", "--model other", "other weights"),
        ("sglang", "--lora-path lora", "would still go to the base model"),
        ("sglang", "--allow-auto-truncate", "makes scores wrong"),
        ("sglang", "--speculative-draft-model-path org/draft", "cannot be hashed"),
    ],
)
def test_flags_cannot_move_the_server_or_defeat_the_hash(servers, serve, flags, message):
    with pytest.raises(Misuse, match=message):
        key_of(servers.checkpoint(), flags, serve)


def test_secrets_are_left_out_of_the_stored_flags(servers):
    loader = """--model-loader-extra-config '{"s3_secret_access_key": "hush", "threads": 4}'"""
    with opened(servers.checkpoint(), f"--hf-token hush --max-num-batched-tokens=8 {loader}") as model:
        assert model.identity.server.flags == (
            *("--max-num-batched-tokens", "8"),
            *("--model-loader-extra-config", '{"s3_secret_access_key": "[secret]", "threads": 4}'),
        )


def test_a_missing_or_broken_program_is_named(project, servers, monkeypatch):
    monkeypatch.setenv("PATH", str(project.path / "bin"))
    project.write("bin/vllm", "#!/bin/sh\necho 'ImportError: libcudart.so.12' >&2; exit 1")
    with pytest.raises(Misuse, match=r"vllm --version` gave no version.*libcudart"):
        key_of()
    (project.path / "bin/vllm").unlink()
    with pytest.raises(Misuse, match="`vllm` is not on PATH"):
        key_of()


def test_the_version_of_a_package_is_read_without_running_it(project, servers, monkeypatch):
    # As pip writes it. Running it would fail.
    project.write(
        "env/bin/vllm", f"#!{sys.executable}\nimport sys\nfrom vllm.entrypoints.cli.main import main\n"
    )
    (project.path / "env/bin/vllm").chmod(0o755)
    monkeypatch.setenv("PATH", str(project.path / "env/bin"))
    servers.checkpoint()

    def install(package, version):
        project.write(
            f"env/lib/python3.12/site-packages/{package}-1.dist-info/METADATA", f"Version: {version}"
        )

    install("vllm", "0.36.0")
    with opened() as model:
        assert model.identity.server.version == "0.36.0"
    install("torch", "2.99")
    assert key_of() != model.cache_key


def test_the_command_and_its_environment(project, servers, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", "ours")
    monkeypatch.setenv("VLLM_API_KEY", "of-another-server")
    servers.checkpoint(dtype="float32")
    tokenizer = servers.checkpoint("words")
    assert answer(flags="--generation_config auto", tokenizer=tokenizer) == "7"
    monkeypatch.setenv("STAND_IN_VERSION", "0.11.2")
    assert answer(dtype="float32") == "7"

    first, older = servers.starts()
    assert first["variables"] == {"PYTHONPATH": None, "VLLM_HOST_IP": "127.0.0.1", "VLLM_API_KEY": None}
    assert (first["dtype"], older["dtype"]) == ("bfloat16", "float32")
    assert (first["defaults"], first["tokenizer"]) == ("auto", str(project.path / tokenizer))
    assert (first["enable_scale_out"], older["enable_scale_out"]) == (True, False)


def test_a_checkpoint_s_code_runs_only_under_the_server_s_own_flag(servers):
    servers.checkpoint(auto_map={"AutoModel": "mine.Model"})
    with pytest.raises(RunStopped, match=r"(?s)ended with status 1 while starting.*--trust-remote-code"):
        answer()
    assert answer(flags="--trust-remote-code") == "7"


def test_many_requests_are_in_flight_unless_they_are_timed(servers):
    servers.checkpoint()
    with opened() as model:
        model.check([REQUEST])
        assert model.concurrency == 256
        model.check([Request(REQUEST.prompt, Decoding(), timed=True)])
        assert model.concurrency == 8


@pytest.mark.parametrize(
    ("serve", "setting"),
    [
        ("vllm", {"use_dora": True}),
        ("vllm", {"modules_to_save": ["lm_head"]}),
        ("sglang", {"use_rslora": True}),
    ],
)
def test_an_adapter_that_the_server_would_apply_in_part_is_refused(servers, serve, setting):
    servers.checkpoint()
    with pytest.raises(Misuse, match=f"would not apply this adapter's {next(iter(setting))}"):
        key_of(servers.adapter(**setting), serve=serve)


@pytest.mark.parametrize("serve", ["vllm", "sglang"])
def test_an_adapter_that_the_server_skips_does_not_pass_as_its_base(servers, monkeypatch, serve):
    servers.checkpoint()
    monkeypatch.setenv("STAND_IN_FAULT", "skips the adapter")
    with pytest.raises(RunStopped, match="so it does not apply it"):
        answer(servers.adapter(says="no"), serve=serve)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("killed", "vllm was killed while starting, perhaps for want of memory"),
        ("other address", "vllm listens on 127.0.0.2, though it was told"),
    ],
)
def test_a_server_that_starts_badly_is_stopped(servers, monkeypatch, fault, message):
    monkeypatch.setenv("STAND_IN_FAULT", fault)
    with pytest.raises(RunStopped, match=re.escape(message)):
        answer(servers.checkpoint())


@pytest.mark.parametrize(("fault", "message"), [("", "already in use"), ("never listens", "did not answer")])
def test_another_server_on_our_port_is_sent_nothing(servers, monkeypatch, fault, message):
    monkeypatch.setenv("STAND_IN_FAULT", fault)
    if fault:
        monkeypatch.setattr(served, "START_SECONDS", 0.5)
    with FakeServer() as other:
        monkeypatch.setattr(served, "free_port", lambda: other.port)
        with pytest.raises(RunStopped, match=message):
            answer(servers.checkpoint())
    assert other.targets == []


def test_weights_that_change_before_the_server_reads_them_stop_the_run(servers):
    with opened(servers.checkpoint()) as model:
        servers.checkpoint(says="no")
        with pytest.raises(RunStopped, match="changed while the model was being loaded"):
            model.submit([REQUEST])[0].result(120)


def test_a_server_dies_with_its_keeper(servers):
    with opened(servers.checkpoint()) as model:
        model.check([REQUEST])
        server, worker = map(psutil.Process, servers.starts()[0]["pids"])
        assert worker.ppid() == server.ppid() != os.getpid()
        server.parent().kill()
        until(lambda: servers.alive() == [worker])
        # With the keeper gone, nothing leads to a worker that has left its session.
        worker.kill()
        with pytest.raises(RunStopped, match="vllm was killed during the run"):
            model.submit([REQUEST])[0].result(120)


def test_other_models_are_stored_and_keyed_without_the_field():
    assert "server" not in Identity(name="ckpt", backend="transformers").model_dump()
