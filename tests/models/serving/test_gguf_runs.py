"""GGUF files as models, on the real llama.cpp."""

import os
import shutil
import subprocess
from contextlib import closing
from pathlib import Path

import gguf
import numpy as np
import psutil
import pytest
from safetensors.numpy import load_file, save_file

from pytest_modeleval.errors import Misuse, RunStopped
from pytest_modeleval.models.backend import ModelOptions, open_model
from pytest_modeleval.models.serving.gguf import read_header
from pytest_modeleval.records import Decoding, Request
from tests.models.endpoint.test_llama_cpp import PROGRAMS, write_gguf
from tests.models.serving.test_served_runs import run_suggested
from tests.support import MODEL
from tests.test_docs import CLONE, assert_same_headings, follow
from tests.tiny_models import save_tiny_model, tiny_tokenizer

pytestmark = pytest.mark.slow

LLAMA = Path(os.environ.get("LLAMA_CPP_PROGRAMS", PROGRAMS))
"""Set the variable to try another build."""
SUITE = 'chat = false\n[metrics]\ncorrect = "exact"\n[decoding]\nmax_new_tokens = 4'
PLAIN = Request("The capital of France is", Decoding(max_new_tokens=4))
CHAT = Request([{"role": "user", "content": "Hello"}], Decoding(max_new_tokens=4))


def checkpoint_that_writes_letters(folder, seed):
    """Random weights would write broken UTF-8, which the server cannot send."""
    save_tiny_model(folder, seed=seed, tie_word_embeddings=False, max_position_embeddings=16384)
    tokenizer, weights = tiny_tokenizer(), load_file(folder / "model.safetensors")
    for token_id in range(len(tokenizer)):
        text = tokenizer.decode([token_id])
        if not (text.isascii() and text.isalpha()):
            weights["lm_head.weight"][token_id] = 0
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for seed, name in enumerate(["tiny", "other"]):
        write_gguf(checkpoint_that_writes_letters(folder / name, seed), folder / f"{name}.gguf")
    return folder


@pytest.fixture(autouse=True)
def starts(project, models, monkeypatch):
    """Puts llama-server on PATH, and gives the words of each command that has started it as a server."""
    shutil.copytree(models, project.path, dirs_exist_ok=True)
    log = project.write("starts.txt", "")
    script = f'[ "$1" = --version ] || echo $$ "$@" >> {log}\nexec {LLAMA}/llama-server --threads 1 "$@"'
    project.write("bin/llama-server", f"#!/bin/sh\n{script}\n").chmod(0o755)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("PATH", f"{project.path / 'bin'}{os.pathsep}{os.environ['PATH']}")

    def read():
        return [line.split() for line in log.read_text().splitlines()]

    yield read
    assert not [pid for pid, *_ in read() if psutil.pid_exists(int(pid))], "a server outlived its run"


def opened(name="tiny.gguf", flags=None):
    return closing(open_model(ModelOptions(name, serve_args=flags), lambda key, compute: compute()))


def answer(*arguments, request=PLAIN):
    with opened(*arguments) as model:
        assert not model.check([request]).refused
        return model.submit([request])[0].result(120)


def write_header(path, **settings):
    file = gguf.GGUFWriter(path, "llama")
    for name, value in settings.items():
        file.add_string(name.replace("_", "."), value)
    file.write_header_to_file()
    file.write_kv_data_to_file()
    return file


def test_a_gguf_file_is_gated_against_its_checkpoint_and_then_answered_from_the_cache(project, starts):
    rows = [{"id": f"q{n}", "prompt": f"The sum of {n} and {n * 7} is", "answer": "?"} for n in range(20)]
    project.suite(SUITE, rows=rows)
    texts = [{"id": f"t{n}", "text": f"The capital of France is {n}."} for n in range(6)]
    project.suite('[metrics]\nperplexity = "perplexity"\ndrift = "drift"', name="texts", rows=texts)
    project.baseline("tiny", "--modeleval-device", "cpu", out="runs/base")
    # From here on, the right answers are the checkpoint's.
    said = {reply["id"]: reply["output"] for reply in project.read("runs/base/outputs.jsonl")}
    project.suite(SUITE, rows=[row | {"answer": said[row["id"]]} for row in rows])

    tokenizer = ("--modeleval-tokenizer", "tiny")
    vary = (*tokenizer, "--modeleval-vary", "backend")
    assert "with --modeleval-tokenizer" in project.refused("tiny.gguf", *vary[2:], baseline="runs/base")
    refusal = project.refused("tiny.gguf", *tokenizer, baseline="runs/base", out="first")
    assert "backend: transformers in the baseline, llama.cpp" in refusal
    assert not starts()
    assert run_suggested(project, refusal).ret == 0
    assert (project.verdict("first"), project.metric("first")["rate"]) == ("pass", 1)
    perplexity = project.metric("runs/base", "perplexity")["mean"]
    assert project.metric("first", "perplexity")["mean"] == pytest.approx(perplexity, rel=0.005)
    [[pid, *_]] = starts()
    assert not psutil.pid_exists(int(pid))

    result = project.run("tiny.gguf", *vary, baseline="runs/base", out="second")
    result.stdout.fnmatch_lines(["model     tiny.gguf @*", "server    llama.cpp *", "reused    26 replies *"])
    assert project.content("second") == project.content("first")
    assert len(starts()) == 1

    shutil.copy("other.gguf", "tiny.gguf")
    assert project.run("tiny.gguf", *vary, baseline="runs/base").ret == 1
    assert project.run("tiny.gguf", *tokenizer, baseline="first").ret == 1
    assert len(starts()) == 2


def test_the_guide_to_a_deployment(project):
    page = "docs/guides/deployment.md"
    # Fewer tokens than the guide's, since each is a request. The copy's wide weights make it sure and wrong.
    project.rows("texts.jsonl", [{"text": f"The capital of France is {n}."} for n in range(12)])
    save_tiny_model("original", initializer_range=0.02)
    stand_ins = {MODEL: "original", "q4.gguf": "other.gguf", f"{CLONE}/evals/texts.jsonl": "texts.jsonl"}
    printed = follow(project, page, stand_ins)
    assert "FAILED texts::perplexity" in printed
    assert_same_headings(page, printed)


def test_a_gguf_file_may_be_the_baseline_or_the_judge(project):
    judged = 'good = { scorer = "judge", rubric = "Is it right?", judge_tokens = 4 }'
    project.suite(SUITE.replace("[decoding]", 'changed = "changed"\n[decoding]'), n=8)
    project.run("tiny.gguf", baseline="other.gguf", out="run")
    assert project.metric("run", "changed")["rate"] == 1

    project.suite(f"[metrics]\n{judged}", n=2)
    project.run("py:echo:right", "--modeleval-judge", "tiny.gguf", out="judged")
    judge = project.read("judged/manifest.json")["suites"]["quiz"]["metrics"]["good"]["judge"]
    assert (judge["name"], judge["server"]["program"]) == ("tiny.gguf", "llama.cpp")
    # Random weights give no verdict, but they were asked.
    assert "cut off after 4 tokens" in project.read("judged/scores.jsonl")[0]["error"]


def test_a_split_file_is_served_and_hashed_whole(project):
    command = [LLAMA / "llama-gguf-split", "--split-max-tensors", "12", "tiny.gguf", "split"]
    subprocess.run(command, check=True, capture_output=True)
    first, *_, last = sorted(path.name for path in project.path.glob("split-*.gguf"))
    assert answer(last).output == answer().output

    with opened(first) as before:
        with Path(last).open("ab") as file:
            file.write(b"\0")
        with opened(last) as after:
            assert after.identity.name == first
            assert after.identity.hash != before.identity.hash
    Path(last).unlink()
    with pytest.raises(Misuse, match=f"{last} is not beside it"):
        opened(first)


def test_an_adapter_is_refused_as_a_model_and_hashed_and_applied_as_a_flag(project):
    hidden = read_header(Path("tiny.gguf"))["llama.embedding_length"]

    def write_adapter(seed):
        file = gguf.GGUFWriter("lora.gguf", "llama")
        file.add_type("adapter")
        file.add_string("adapter.type", "lora")
        file.add_float32("adapter.lora.alpha", 8)
        for part, shape in (("a", (8, hidden)), ("b", (hidden, 8))):
            values = np.random.default_rng(seed).normal(size=shape).astype("float32")
            file.add_tensor(f"blk.0.attn_output.weight.lora_{part}", values)
        file.write_header_to_file()
        file.write_kv_data_to_file()
        file.write_tensors_to_file()
        file.close()
        with opened(flags="--lora lora.gguf") as model:
            return model.identity.hash

    assert write_adapter(1) != write_adapter(2)
    assert answer("tiny.gguf", "--lora lora.gguf").output != answer().output
    with pytest.raises(Misuse, match=r"is a LoRA adapter.*--lora lora\.gguf"):
        opened("lora.gguf")

    # Were the baseline given the adapter too, its harm would not show.
    project.suite(SUITE, n=2)
    refusal = project.refused("tiny.gguf", "--modeleval-serve-args=--lora lora.gguf", baseline="other.gguf")
    assert "flags: none in the baseline, --lora lora.gguf now" in refusal


def test_each_slot_has_room_for_the_longest_request(starts, monkeypatch):
    # Were it passed on, the server would not start.
    monkeypatch.setenv("LLAMA_ARG_CHAT_TEMPLATE_FILE", "missing.jinja")
    long = Request("qz " * 1500, Decoding(max_new_tokens=4))
    assert answer(request=long).prompt_tokens > 4096
    with opened() as model:
        model.check([Request("Think.", Decoding(max_new_tokens=12000))])
        assert model.concurrency == 2
    assert "--parallel 4 --ctx-size 32768" in " ".join(starts()[0])


def test_a_context_that_an_earlier_run_found_does_not_refuse_a_longer_window():
    remembered = {}

    def memo(key, compute):
        return remembered.setdefault(repr(key), remembered.get(repr(key)) or compute())

    for window in (100, 9000):
        request = Request("", Decoding(), continuations=("qz " * 7000,), window=window)
        with closing(open_model(ModelOptions("tiny.gguf", tokenizer="tiny"), memo)) as model:
            assert not model.check([request]).refused


def test_a_chat_template_that_is_missing_or_unreadable_is_not_replaced_by_another(project):
    assert answer(request=CHAT).output
    write_header("bare.gguf").close()
    with opened("bare.gguf") as model:
        assert "has no chat template" in model.check([PLAIN, CHAT]).refused[1]
    project.write("broken.jinja", "{% no such statement %}")
    with opened(flags="--chat-template-file broken.jinja") as model, pytest.raises(Misuse, match="template"):
        model.check([CHAT])


def test_a_file_that_is_written_while_it_is_served_stops_the_run():
    with opened() as model:
        model.check([PLAIN])
        with Path("tiny.gguf").open("ab") as file:
            file.write(b"\0")
        with pytest.raises(RunStopped, match=r"tiny\.gguf changed"):
            model.submit([PLAIN])[0].result(120)


def test_files_and_flags_that_llama_cpp_cannot_take(project):
    project.suite(SUITE, n=2)
    whole = Path("tiny.gguf").read_bytes()
    Path("cut.gguf").write_bytes(whole[:-5000])
    assert "llama.cpp ended with status 1 while starting" in project.refused("cut.gguf")
    for content in (b"", whole[:200], b"version https://git-lfs.github.com/spec/v1\n"):
        Path("bad.gguf").write_bytes(content)
        with pytest.raises(Misuse, match="is cut short or is not a GGUF file"):
            opened("bad.gguf")
    with pytest.raises(Misuse, match="there is no file"):
        opened("missing.gguf")
    for flags in ("-m other.gguf", "--hf_repo a/b", "--gpt-oss-20b-default", "--port 1", "--context-shift"):
        with pytest.raises(Misuse, match="cannot be used"):
            opened(flags=flags)
    with (
        opened(flags="--no-such-flag") as model,
        pytest.raises(Misuse, match="invalid argument: --no-such-flag"),
    ):
        model.check([PLAIN])
