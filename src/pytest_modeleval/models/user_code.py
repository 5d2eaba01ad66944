"""Imports and calls the user's own functions: models, pipelines and tools.

- `load` imports one. Two suites may each have a `pipeline.py`, and each gets its own.
- `in_thread` and `resolve` run one, whether it is sync or async, so that it cannot block the exit.
- `explain` words its errors. They are stored with the run, so this machine's folders are taken out.
"""

import asyncio
import importlib
import inspect
import re
import sys
import threading
import traceback
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from pytest_modeleval.errors import Misuse, describe, nearest
from pytest_modeleval.files import shown
from pytest_modeleval.models.asynchronous import start_loop

T = TypeVar("T")

_ABSOLUTE_PATH = re.compile(
    r"""
    (?<=') /[^'\n]+ (?=')     # in quotes, as an OSError gives it; it may then hold spaces
    |
    (?<![\w.:/~])             # or else not inside a URL or a relative path,
    (?: / | [A-Z]:\\ )        # from a root or a drive,
    [^\s'",;:()]+             # up to a space or to punctuation
    """,
    re.VERBOSE,
)

_lock = threading.RLock()
_folders_imported_from: set[Path] = set()
_shared_loop = cache(start_loop)


def load(spec: str, folder: str | Path = ".") -> Any:
    """The callable that `module:name` names, from `folder`, the working directory or an installed package."""
    with _lock:
        return _load(spec, Path(folder).resolve())


@cache
def _load(spec: str, folder: Path) -> Any:
    module_name, _, name = spec.partition(":")
    parts = [*module_name.split("."), *name.split(".")]
    if module_name.endswith(".py") or not all(part.isidentifier() for part in parts):
        raise Misuse(f"{spec!r} is not `module:name`. For `answer` in app/bot.py, write app.bot:answer.")
    module = _import(spec, module_name, folder)
    target: Any = module
    try:
        for attribute in name.split("."):
            target = getattr(target, attribute)
    except AttributeError:
        public = [key for key, value in vars(module).items() if callable(value) and not key.startswith("_")]
        raise Misuse(f"{spec}: {module_name} has no {name!r}. {nearest(name, public)}") from None
    if not callable(target):
        raise Misuse(f"{spec}: it is of type {type(target).__name__}. Name a function.")
    return target


def _import(spec: str, module_name: str, folder: Path) -> ModuleType:
    _import_first_from(Path.cwd().resolve())
    _import_first_from(folder)
    _refuse_if_name_is_taken(spec, _top_level(module_name))
    try:
        return importlib.import_module(module_name)
    except (Exception, SystemExit) as error:
        # What is missing may be this module or its package, or else something that it imports.
        if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}."):
            raise Misuse(
                f"{spec}: there is no module {module_name!r} in {shown(folder)}/, the working directory "
                "or the installed packages. Check its name."
            ) from None
        raise Misuse(f"{spec}: importing {module_name} raised {explain(error)}") from None


def _import_first_from(folder: Path) -> None:
    """Put `folder` first on `sys.path`, and forget other suites' modules that have the names of its own."""
    importlib.invalidate_caches()
    for name, module in list(sys.modules.items()):
        source = _folder_imported_from(name, module)
        is_another_suites = source != folder and source in _folders_imported_from
        if is_another_suites and _find_file(_top_level(name), [str(folder)]):
            del sys.modules[name]
    _folders_imported_from.add(folder)
    sys.path[:] = [str(folder), *(entry for entry in sys.path if entry != str(folder))]


def _folder_imported_from(name: str, module: object) -> Path | None:
    """The entry of `sys.path` that a module came from: for `app.bot` in /project/app/bot.py, /project."""
    # Plain `getattr` could make a lazy module import itself.
    file = inspect.getattr_static(module, "__file__", None)
    if not isinstance(file, str):
        return None
    depth = name.count(".")
    if file.endswith("__init__.py"):
        depth += 1
    parents = Path(file).parents
    return parents[depth] if depth < len(parents) else None


def _refuse_if_name_is_taken(spec: str, module_name: str) -> None:
    """A user's `json.py` would never be imported, since a module of that name already is."""
    # The suite's folder and the working directory have just been put first.
    users_file = _find_file(module_name, sys.path[:2])
    if users_file and module_name in sys.modules:
        imported_file = getattr(sys.modules[module_name], "__file__", None)
        if imported_file is None or Path(imported_file).resolve() != Path(users_file).resolve():
            raise Misuse(
                f"{spec}: another module is already named {module_name!r}. Rename {shown(users_file)}."
            )


def _top_level(module_name: str) -> str:
    return module_name.partition(".")[0]


def _find_file(module_name: str, folders: list[str]) -> str | None:
    module_spec = PathFinder.find_spec(module_name, folders)
    return module_spec.origin if module_spec else None


def explain(error: BaseException) -> str:
    """An exception from the user's code, with the file and line that raised it."""
    # Frames such as `<frozen importlib._bootstrap>` have no file to name.
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename[0] != "<"]
    # A SyntaxError gives its own place.
    if not frames or isinstance(error, SyntaxError):
        return without_folders(describe(error))
    return without_folders(f"{describe(error)} ({Path(frames[-1].filename).name}, line {frames[-1].lineno})")


def without_folders(text: str) -> str:
    """The text with paths in the project made relative, and other paths cut to their last name."""

    def shorten(match: re.Match[str]) -> str:
        path = Path(match[0])
        # Something like `/v1/chat` is no path on this machine, and is left alone.
        top_folder = Path(*path.parts[:2])
        return f".../{path.name}" if top_folder.is_dir() else match[0]

    # The working directory and a slash, unless they are the tail of a longer path or a URL.
    project_prefix = rf"(?<![\w.:/]){re.escape(str(Path.cwd()))}[/\\]"
    return _ABSOLUTE_PATH.sub(shorten, re.sub(project_prefix, "", text))


def is_async(function: Any) -> bool:
    """Whether it is an `async def`, or an object whose `__call__` is one."""
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def in_thread(function: Callable[[], T]) -> Future[T]:
    """Call a function on a new thread that, unlike an executor's, is not waited for at exit."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def work() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return future


def resolve(value: Any, timeout: float | None = None) -> Any:
    """What a call returned, awaited if it must be.

    All the user's coroutines share one loop, as their clients and locks expect.
    """
    if not inspect.isawaitable(value):
        return value
    with _lock:
        loop = _shared_loop()
    result, error = asyncio.run_coroutine_threadsafe(_result_or_error(value, timeout), loop).result()
    if error is not None:
        raise error
    return result


async def _result_or_error(value: Awaitable[Any], timeout: float | None) -> tuple[Any, BaseException | None]:
    try:
        async with asyncio.timeout(timeout):
            return await value, None
    except BaseException as error:
        # It is returned, because a SystemExit that was left to rise would end the loop.
        return None, error
