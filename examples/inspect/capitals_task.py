"""inspect eval examples/inspect/capitals_task.py --model mockllm/model"""

from pathlib import Path

from inspect_ai import task

from pytest_modeleval.evaluation.inspect_task import suite_task


@task
def capitals():
    return suite_task(Path(__file__).parents[1] / "endpoint" / "capitals.eval.toml")
