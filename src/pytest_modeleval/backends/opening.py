"""Tells from a model's name which backend serves it."""

from importlib.util import find_spec

from pytest_modeleval.errors import Misuse
from pytest_modeleval.records import Memo, Model, ModelOptions


def is_local(name: str) -> bool:
    return not name.startswith(("http://", "https://", "py:"))


def open_model(options: ModelOptions, memo: Memo) -> Model:
    if options.name.startswith("py:"):
        from pytest_modeleval.backends.function import FunctionModel

        return FunctionModel(options)
    if not is_local(options.name):
        from pytest_modeleval.backends.endpoint import EndpointModel

        return EndpointModel(options)
    if not (find_spec("torch") and find_spec("transformers")):
        raise Misuse(
            f"{options.name}: not a stored run or a .jsonl file, and running a checkpoint needs torch and "
            "transformers. Check the name, or install pytest-modeleval with its extra [hf]."
        )
    from pytest_modeleval.backends.local.model import LocalModel

    return LocalModel(options, memo)
