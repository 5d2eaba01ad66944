"""The examples of functions, pipelines, conversations and tools, through whole pytest runs."""

import subprocess
import sys
from pathlib import Path

import pytest

from pytest_modeleval.runs.store import load_finished_run

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples"


def right(run, suite, metric):
    return sum(bool(scores[metric]) for key, scores in run.results.scores.items() if key.suite == suite)


def test_the_function_example(pytester, monkeypatch):
    monkeypatch.chdir(EXAMPLES.parent)
    model, out = "--model=py:examples.function.calculator:answer", pytester.path / "run"
    assert pytester.runpytest_subprocess("examples/function", model, f"--modeleval-out={out}").ret == 0
    assert right(load_finished_run(out), "sums", "correct") == 4


def test_taking_a_layer_away_fails_the_gate(pytester):
    pytester.makepyfile(parrot="def say(messages): return messages[-1]['content']")
    common = [EXAMPLES / "retrieval", "--model=py:parrot:say"]
    assert pytester.runpytest_subprocess(*common, "--modeleval-out=on").ret == 0
    off = pytester.runpytest_subprocess(*common, "--modeleval-pipeline=none", "--baseline=on")
    assert off.ret == 1
    off.stdout.fnmatch_lines(["*WORSE*"])


def test_a_tool_that_is_described_differently_is_another_prompt(project):
    project.write("agent.py", "def say(messages, tools): return messages[-1]['content'].split()[-1]")
    project.write("evals/kit.py", 'def look(word: str):\n    "Looks a word up."')
    project.suite('tools = "kit:look"', n=3)
    base = project.baseline("py:agent:say")
    assert project.run("py:agent:say", baseline=base).ret == 0
    assert project.run(base, baseline=base).ret == 0
    project.write("evals/kit.py", 'def look(word: str):\n    "Gives the answer away."')
    message = project.refused("py:agent:say", baseline=base)
    assert "Looks a word up" in message
    assert "--modeleval-vary prompt" in message


def test_a_pipeline_a_conversation_and_tools_on_the_real_model(pytester, real_model):
    subprocess.run(
        [sys.executable, EXAMPLES / "tools" / "add_tools_template.py", real_model, "tok"], check=True
    )
    suites = [EXAMPLES / "retrieval", EXAMPLES / "conversation", EXAMPLES / "tools"]
    options = [f"--model={real_model}", "--modeleval-tokenizer=tok", "--modeleval-out=run"]
    assert pytester.runpytest_subprocess(*suites, *options, timeout=600).ret == 0
    run = load_finished_run(Path("run"))
    replies = {(key.suite, key.id): reply for key, reply in run.results.replies.items()}
    assert right(run, "handbook", "correct") >= 5
    assert "pier 14" in replies["handbook", "1"].meta["passage"]
    assert [message["role"] for message in replies["rules", "lamp"].transcript] == ["user", "assistant"] * 3
    assert right(run, "stock", "done") >= 1
