"""lm-eval's log-likelihood tasks on a server, against the same weights as a checkpoint."""

import pytest

from pytest_modeleval.runs.store import load_run
from tests.models.endpoint.logprobs.scoring_servers import Vllm, Weights
from tests.tasks.shapes import SHAPES, write_task
from tests.tiny_models import save_tiny_model

SUITES = {
    "choice": "chat = true",
    "trailing": "",
    "contexts": "",
    "sentences": "",
    "last_word": "",
    "rolling": "window = 64",
}


def test_a_server_gives_the_checkpoint_s_figures_in_fewer_requests_than_items(project):
    model = save_tiny_model(project.path / "model")
    for name, keys in SUITES.items():
        write_task(project.path / "tasks", name, SHAPES[name])
        project.write(f"evals/{name}.eval.toml", f'lm_eval = "../tasks/{name}.yaml"\n{keys}')
    project.baseline(model, "--modeleval-device", "cpu")
    with Vllm(Weights(model)) as server:
        options = ("--modeleval-tokenizer", model, "--modeleval-vary", "backend")
        project.baseline(server.model, *options, baseline="base", out="served")
        requests = len(server.posts)
        refusal = project.refused(
            server.model, *options[2:], baseline="base", paths=["evals/rolling.eval.toml"]
        )
    assert "documents were scored as" in refusal

    local, served = (load_run(project.path / name).results.replies for name in ("base", "served"))
    assert requests < len(served) / 2
    for key, reply in local.items():
        ours, theirs = ([pair for call in one.calls for pair in call] for one in (served[key], reply))
        assert [logprob for logprob, _ in ours] == pytest.approx([pair[0] for pair in theirs], rel=1e-4)
        assert [greedy for _, greedy in ours] == [pair[1] for pair in theirs]
    before, after = (
        [row.get("mean", row.get("rate")) for row in project.read(f"{name}/report.json")["metrics"]]
        for name in ("base", "served")
    )
    assert after == pytest.approx(before, rel=1e-3)
