"""Whole runs with `--modeleval-serve`, on stand-ins for vLLM and SGLang."""

import os
import shlex
import signal
import sys
from pathlib import Path

import psutil
import pytest

from pytest_modeleval import ModelevalCallback, evaluate
from tests.project import until
from tests.runner import Runner
from tests.tiny_models import save_tiny_model
from tests.training.test_callback import train

pytestmark = pytest.mark.slow

VLLM = ("--modeleval-serve", "vllm")


def flags(text):
    return f"--modeleval-serve-args={text}"


def model_of(project, run):
    return project.read(f"{run}/manifest.json")["subject"]["model"]


def run_suggested(project, refusal):
    """Run the command with which a refusal ends."""
    arguments = shlex.split(refusal.rpartition("run: pytest ")[2])
    return project.pytester.runpytest_inprocess(*arguments)


@pytest.mark.parametrize("text", ["--tensor-parallel-size 8", "--trust-remote-code", "-dp 2"])
def test_flags_need_no_equals_sign(project, servers, text):
    project.suite(n=2)
    # xdist has an option -d.
    project.baseline(servers.checkpoint(), "--modeleval-serve-args", text, *VLLM, plugins=["xdist"])
    assert model_of(project, "base")["server"]["flags"] == text.split()


def test_flags_that_are_missing_do_not_swallow_other_options(project, servers):
    project.suite(n=2)
    assert "as one word" in project.refused(servers.checkpoint(), "--modeleval-serve-args", *VLLM)


@pytest.mark.parametrize(("program", "version"), [("vllm", "0.36.0"), ("sglang", "1.0.1")])
def test_a_server_starts_only_for_what_the_cache_lacks(project, servers, program, version):
    project.suite(n=20)
    serve = ("--modeleval-serve", program)
    ckpt = servers.checkpoint()
    # Left to its defaults, the server would take this.
    project.write("ckpt/generation_config.json", '{"max_new_tokens": 1}')
    project.baseline(ckpt, *serve)
    assert project.metric("base")["rate"] == 1
    assert model_of(project, "base")["server"] == {"program": program, "version": version, "flags": []}
    [start] = servers.starts()
    assert start["host"] == "127.0.0.1"
    assert not start["trust_remote_code"]
    assert not servers.alive()

    (project.path / ckpt).rename("moved")
    result = project.run("moved", *serve, baseline="base", out="again")
    result.stdout.fnmatch_lines([f"server    {program} {version}", "reused    20 replies from the cache"])
    assert project.verdict("again") == "pass"
    project.run("moved", *serve, "-k", "q1", out="some")
    assert project.metric("some")["n"] == 11
    assert len(servers.starts()) == 1

    servers.checkpoint("moved", says="no")
    assert project.run("moved", *serve, baseline="base").ret == 1
    assert len(servers.starts()) == 2


def test_another_server_is_refused_before_it_starts_with_a_command_that_works(project, servers, monkeypatch):
    project.suite(n=20)
    ckpt = servers.checkpoint()
    project.baseline(ckpt, *VLLM)
    refusal = project.refused(ckpt, "--modeleval-serve", "sglang", baseline="base")
    assert "server: vllm 0.36.0 in the baseline, sglang 1.0.1 now" in refusal

    monkeypatch.setenv("STAND_IN_VERSION", "0.37.0")
    refusal = project.refused(ckpt, *VLLM, flags("--quantization fp8"), baseline="base", out="fp8")
    assert "server: vllm 0.36.0 in the baseline, vllm 0.37.0 now" in refusal
    assert "flags: none in the baseline, --quantization fp8 now" in refusal
    assert len(servers.starts()) == 1
    assert run_suggested(project, refusal).ret == 1
    assert project.metric("fp8")["rate"] == 0


def test_a_baseline_named_as_a_model_is_served_alike_and_never_beside_the_candidate(project, servers):
    project.suite(n=20)
    old, new = servers.checkpoint("old"), servers.checkpoint("new", says="no")
    result = project.run(new, *VLLM, flags("--tensor-parallel-size 8"), baseline=old, out="run")
    assert (result.ret, project.verdict("run")) == (1, "fail")
    assert {Path(start["model_path"]).name for start in servers.starts()} == {old, new}
    assert all(start["tensor_parallel_size"] == "8" and not start["beside"] for start in servers.starts())


def test_a_quantized_copy_differs_from_a_baseline_named_as_a_model(project, servers):
    project.suite(n=20)
    old, new = (
        servers.checkpoint("old"),
        servers.checkpoint("new", quantization_config={"quant_method": "awq"}),
    )
    refusal = project.refused(new, *VLLM, baseline=old)
    assert "quantization: none in the baseline, awq now" in refusal

    result = run_suggested(project, refusal)
    assert result.ret == 0
    result.stdout.fnmatch_lines(["differs   quantization: none -> awq"])


def test_flags_that_do_harm_are_not_hidden_by_giving_them_to_the_baseline_too(project, servers):
    project.suite(n=20)
    ckpt = servers.checkpoint()
    refusal = project.refused(ckpt, *VLLM, flags("--quantization fp8"), baseline=ckpt)
    assert "would be served in the same way" in refusal
    # The baseline is then left to our own engine, which does not know this model.
    assert "has no model_type 'unheard_of'" in run_suggested(project, refusal).stderr.str()


@pytest.mark.parametrize("program", ["vllm", "sglang"])
def test_an_adapter_is_served_as_itself(project, servers, program):
    project.suite(n=20)
    servers.checkpoint()
    project.baseline(servers.adapter(says="no"), "--modeleval-serve", program, out="run")
    assert project.metric("run")["rate"] == 0
    assert model_of(project, "run")["base"] == "ckpt"


def test_a_key_in_the_flags_is_used_and_never_stored(project, servers, monkeypatch):
    project.suite(n=20)
    key = "sk-not-for-the-run"
    project.write("pyproject.toml", f'[tool.modeleval]\nserve = "vllm"\nserve-args = "--api-key {key}"')
    ckpt = servers.checkpoint()
    result = project.run(ckpt, out="base")
    assert project.metric("base")["rate"] == 1

    # The server's log quotes its arguments, and the end of that log is stored.
    monkeypatch.setenv("STAND_IN_FAULT", "dies at say 55")
    project.suite(n=60)
    failed = project.run(ckpt, "--modeleval-concurrency", "1", flags(f"--api_key={key}"), out="died")
    assert "[secret]" in project.read("died/manifest.json")["problems"][0]
    for path in (*project.path.glob("base/*"), *project.path.glob("died/*")):
        assert key not in path.read_text()
    assert key not in result.stdout.str()
    assert failed.ret == 1


def test_the_project_s_server_is_only_for_checkpoints(project, servers):
    project.suite(n=20)
    project.write("pyproject.toml", '[tool.modeleval]\nserve = "vllm"\nserve-args = ["--dtype", "half"]')
    project.baseline("py:echo:right")
    project.baseline(servers.checkpoint(), "--modeleval-serve", "sglang", out="sglang")
    assert model_of(project, "sglang")["server"]["flags"] == []
    result = evaluate("evals", model="ckpt", out="python", quiet=True)
    assert result.metrics["quiz::correct"] == 1
    assert model_of(project, "python")["dtype"] == "float16"


def test_the_action_passes_the_flags_on(project, servers):
    project.suite(n=20)
    runner = Runner(project.pytester.mkdir("runner"))
    job = runner.job(
        env={"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])},
        model=servers.checkpoint(),
        args="--modeleval-serve vllm --modeleval-serve-args='--tensor-parallel-size 2'",
        **{"working-directory": str(project.path)},
    )
    assert job.status == 0, job.log
    assert [start["tensor_parallel_size"] for start in servers.starts()] == ["2"]


def test_the_callback_serves_each_checkpoint(project, servers):
    project.suite(n=20)
    project.baseline(servers.checkpoint("first", dtype="float32"), *VLLM, flags("--tensor-parallel-size 2"))
    gate = ModelevalCallback("evals", baseline="base", serve="vllm", serve_args=["--tensor-parallel-size", 2])
    heard = train(gate, steps=2)
    assert [logs["modeleval/passed"] for logs in heard.values()] == [1, 1]
    served = [Path(start["model_path"]).name for start in servers.starts()]
    assert served == ["first", "checkpoint-1", "checkpoint-2"]
    assert not servers.alive()


def test_shards_under_xdist_start_one_server_each_and_merge(project, servers):
    project.suite(n=20)
    ckpt = servers.checkpoint()
    assert project.run(ckpt, *VLLM, "--modeleval-shard", "1/2", "-n", "2", out="one").ret == 0
    assert project.run(ckpt, *VLLM, "--modeleval-shard", "2/2", out="two").ret == 0
    assert len(servers.starts()) == 2
    assert project.cli("merge", "one", "two", "--out", "whole")[0] == 0
    assert (project.metric("whole")["n"], model_of(project, "whole")["backend"]) == (20, "served")


def test_a_server_that_cannot_start_is_misuse_and_leaves_its_folder_free(project, servers, monkeypatch):
    project.suite(n=20)
    ckpt = servers.checkpoint()
    project.baseline(ckpt, *VLLM)
    monkeypatch.setenv("STAND_IN_FAULT", "out of memory")
    # The first has its probes' findings in the cache, so its server starts only after the checks.
    for more in ("--modeleval-fresh", flags("--dtype half")):
        refusal = project.refused(ckpt, *VLLM, more, out="run")
        assert "ckpt: vllm ran out of memory while starting. In --modeleval-serve-args, lower" in refusal
        assert "Tried to allocate 9.00 GiB" in refusal
        assert refusal.strip().endswith("See root cause above.")
        assert not (project.path / "run").exists()


def test_a_server_that_dies_leaves_an_incomplete_run_that_can_be_completed(project, servers, monkeypatch):
    project.suite(n=40)
    ckpt = servers.checkpoint()
    project.baseline(ckpt, *VLLM)
    project.suite(n=60)
    monkeypatch.setenv("STAND_IN_FAULT", "dies at say 55")
    arguments = (ckpt, *VLLM, "--modeleval-concurrency", "1")
    result = project.run(*arguments, baseline="base", out="run")
    assert (result.ret, project.verdict("run")) == (1, "incomplete")
    [problem] = project.read("run/manifest.json")["problems"]
    assert "vllm ran out of memory during the run" in problem
    assert "Tried to allocate 2.00 GiB" in problem

    monkeypatch.delenv("STAND_IN_FAULT")
    assert project.run(*arguments, baseline="base", out="run").ret == 0


@pytest.mark.parametrize("victims", ["pytest", "host", "pytest and host"])
def test_no_server_or_worker_outlives_a_run_that_is_killed(project, servers, monkeypatch, victims):
    project.suite(n=2)
    monkeypatch.setenv("STAND_IN_FAULT", "stalls")
    with project.start(servers.checkpoint(), *VLLM) as run:
        until((project.path / "stalled").exists)
        assert len(servers.alive()) == 2
        [host] = psutil.Process(run.pid).children()
        for name, pid in {"host": host.pid, "pytest": run.pid}.items():
            if name in victims:
                os.kill(pid, signal.SIGKILL)
        run.communicate()
    assert run.returncode != 0
    until(lambda: not servers.alive())


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        ("ckpt", ["--modeleval-serve", "vlm"], "Did you mean 'vllm'?"),
        ("ckpt", ["--modeleval-serve", "llama.cpp"], "it runs only GGUF files"),
        ("ckpt", [flags("--dtype half")], "needs a server"),
        ("a.gguf", VLLM, "a GGUF file is run by llama.cpp"),
        ("py:echo:right", VLLM, "only a checkpoint can be served"),
        ("replies.jsonl", VLLM, "only a checkpoint can be served"),
    ],
)
def test_options_that_make_no_sense_together_are_refused(project, model, arguments, message):
    project.suite(n=2)
    assert message in project.refused(model, *arguments)


SCORING_SGLANG = """
    #!{python}
    import sys, time
    if sys.argv[1] == "version":
        sys.exit(print("sglang version: 1.0.1"))
    sys.path[:0] = {paths}
    from tests.models.endpoint.logprobs.scoring_servers import Response, Sglang, Weights

    def flag(name):
        return sys.argv[sys.argv.index(name) + 1] if name in sys.argv else None

    class Started(Sglang):
        def listing(self):
            return [entry | dict(id=flag("--served-model-name")) for entry in super().listing()]

        def weights_for(self, name):
            return self.weights

        async def _respond(self, path, *rest):
            return Response() if path == "/health" else await super()._respond(path, *rest)

    server = Started(Weights(flag("--model-path"), bits=3 if flag("--quantization") else None))
    server.port = int(flag("--port"))
    with server:
        time.sleep(600)
"""


def test_a_server_s_flags_are_held_against_our_own_engine_token_by_token(project, servers):
    script = SCORING_SGLANG.format(python=sys.executable, paths=[str(Path(__file__).parents[3]), *sys.path])
    project.write("bin/sglang", script)
    save_tiny_model(project.path / "ckpt")
    texts = [{"text": f"The capital of France is Paris, and {n} and two is four."} for n in range(12)]
    project.suite('metrics.drift = "drift"', name="texts", rows=texts)
    project.baseline("ckpt", "--modeleval-device", "cpu")
    serve = ("--modeleval-serve", "sglang", flags("--quantization int3"))
    run_suggested(project, project.refused("ckpt", *serve, baseline="base", out="run"))
    assert project.metric("run", "drift")["mean"] > 0.01
    assert model_of(project, "run")["hash"] == model_of(project, "base")["hash"]


def test_a_quick_gate_stops_its_server_and_never_starts_it_beside_the_baselines(project, servers):
    project.suite(n=100)
    old, new = servers.checkpoint("old"), servers.checkpoint("new", weight=1.0)
    options = ("--modeleval-quick=0.2", "--modeleval-concurrency=4")
    result = project.run(new, *VLLM, *options, baseline=old, out="run")
    assert (result.ret, project.read("run/manifest.json")["status"]) == (0, "quick")
    assert "answers every item" in result.stdout.str()
    assert not any(start["beside"] for start in servers.starts())
