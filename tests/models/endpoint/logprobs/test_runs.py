"""Whole runs that hold a server against a stored run of its checkpoint."""

import pytest

from tests.models.endpoint.logprobs.scoring_servers import Sglang, Vllm, Weights
from tests.tiny_models import save_tiny_model

TEXTS = [f"The capital of France is Paris, and {n} and two is four. " * (1 + n % 3) for n in range(12)]
PERPLEXITY = '[metrics]\nperplexity = { scorer = "perplexity", window = 24 }\n'
DRIFT = 'drift = { scorer = "drift", window = 24 }\n'
VARY = ("--modeleval-vary", "backend")


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("tiny"))


def test_a_served_copy_has_the_checkpoint_s_perplexity_and_a_quantized_one_drifts(project, checkpoint):
    project.suite(PERPLEXITY + DRIFT, name="texts", rows=[{"text": text} for text in TEXTS])
    project.suite('chat = false\nmetrics.correct = "likeliest"', n=3, choices=["0", "1", "2"])
    project.suite('metrics.moved = "drift"\ndecoding.max_new_tokens = 6', n=3, name="replies")
    project.baseline(checkpoint, "--modeleval-device", "cpu")

    def run(server, out, *options):
        ids = ("--modeleval-tokenizer", checkpoint)
        return project.run(server.model, *VARY, *ids, *options, baseline="base", out=out)

    with Sglang(Weights(checkpoint), chats=True) as server:
        same = run(server, "same")
    assert same.ret == 0, same.stdout.str() + same.stderr.str()
    before, after = (project.metric(name, "perplexity")["mean"] for name in ("base", "same"))
    assert after == pytest.approx(before, rel=1e-4)
    assert [project.metric("same", name)["mean"] for name in ("drift", "moved")] == [0, 0]
    assert project.metric("same")["rate"] == project.metric("base")["rate"]
    assert "lower bound" not in same.stdout.str()

    with Vllm(Weights(checkpoint, bits=4), chats=True) as server:
        bounded = run(server, "bounded", "--modeleval-revision", "1")
        # All that the probes found is remembered, and the server is asked for nothing more.
        server.posts.clear()
        run(server, "cached", "--modeleval-revision", "1")
        assert server.posts == []

        # This tokenizer has the server's ids, and another template than the baseline had.
        other = save_tiny_model(project.path / "other", chat_template="{{ messages[-1].content }}")
        options = (*VARY, "--modeleval-tokenizer", other)
        refusal = project.refused(server.model, *options, baseline="base", paths=["evals/quiz.eval.toml"])
        assert "the tokenizer or chat template of log-probabilities" in refusal
    assert project.content("cached") == project.content("bounded")
    assert min(project.metric("bounded", name)["mean"] for name in ("drift", "moved")) > 0.01
    assert "so drift is a lower bound" in bounded.stdout.str()
    for report in ("report.html", "report.md"):
        assert "lower bound" in (project.path / "bounded" / report).read_text(encoding="utf-8")
    method = project.read("bounded/manifest.json")["subject"]["model"]["logprobs"]
    assert (method["route"], method["tokens"]) == ("vLLM", "likeliest")


def test_a_lower_bound_passes_no_gate_that_the_exact_drift_could_fail(project, checkpoint):
    # The exact drift is 0.30.
    limits = [("below", 0.25), ("max_drop", 0.25), ("margin", 0.25), ("tolerance", 0.25), ("below", 9)]
    gates = "".join(f'[[gate]]\nmetric = "drift"\n{kind} = {limit}\n' for kind, limit in limits)
    project.suite(PERPLEXITY + DRIFT + gates, name="texts", rows=[{"text": text} for text in TEXTS])
    project.baseline(checkpoint, "--modeleval-device", "cpu")
    with Vllm(Weights(checkpoint, bits=4)) as server:
        project.run(server.model, *VARY, "--modeleval-tokenizer", checkpoint, baseline="base", out="bound")
    assert project.metric("bound", "drift")["mean"] < 0.2

    status, printed = project.cli("compare", "base", "bound", "--vary", "backend")
    failures = [line for line in printed.splitlines() if line.startswith("FAILED")]
    assert status == 1
    assert ["is only a lower bound" in line for line in failures] == [True] * 4
    assert not any("below 9" in line for line in failures)


def test_documents_that_were_sent_as_text_are_never_compared_with_a_checkpoint_s(project, checkpoint):
    # These rows have a prompt too, and it is still their text that is scored.
    project.suite('metrics.perplexity = "perplexity"', n=12, text=lambda n: TEXTS[n])
    project.baseline(checkpoint, "--modeleval-device", "cpu")
    weights = Weights(checkpoint)
    weights.tokenizer.backend_tokenizer.post_processor = None
    every_setting = "backend,tokenizer,prompt,decoding,items"
    with Vllm(weights, chats=True) as server:
        refusal = project.refused(server.model, "--modeleval-vary", every_setting, baseline="base")
        assert "token ids in the baseline, text now" in refusal
        assert "--modeleval-tokenizer" in refusal

        as_text = project.run(server.model, out="text")
        assert "of text, as the server tokenizes it" in as_text.stdout.str()
        for pair in (["base", "text"], ["text", "base"]):
            status, printed = project.cli("compare", *pair, "--vary", every_setting)
            assert (status, "documents were scored as" in printed) == (4, True)

        # The server is the baseline too, which must be sent the same ids.
        ids = ("--modeleval-tokenizer", checkpoint)
        project.baseline(server.model, *ids, baseline=server.model, out="ids")
    base, text, ids = (project.metric(name, "perplexity")["mean"] for name in ("base", "text", "ids"))
    assert ids == pytest.approx(base, rel=1e-4)
    assert text != pytest.approx(base, rel=0.005)
