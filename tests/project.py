"""A user's project in a scratch folder, driven through pytest and the `modeleval` command."""

import json
import shutil
import subprocess
import sys
import time
from textwrap import dedent
from xml.etree import ElementTree

# pytester forgets the modules that a run in this process imports, and numpy cannot be imported twice.
import pytest_modeleval.overlap.search
import pytest_modeleval.plugin.activation
import pytest_modeleval.plugin.controller  # noqa: F401
from pytest_modeleval.cli import main

ECHO = """
import os, pathlib, time

def _last(messages):
    with pathlib.Path("calls.txt").open("a") as calls:
        print(os.getpid(), file=calls)
    return messages if isinstance(messages, str) else messages[-1]["content"]

def right(messages):
    return _last(messages).split()[-1]

def wrong(messages):
    return _last(messages) and "no"

def slow(messages):
    time.sleep(0.05)
    return right(messages)
"""


def until(condition, seconds=600):
    """Wait for `condition`. The limit only ends a test that hangs."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.02)


class Project:
    def __init__(self, pytester, capsys):
        self.pytester, self.path, self._capsys = pytester, pytester.path, capsys
        self.write("echo.py", ECHO)

    def write(self, name, text):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(dedent(text).lstrip("\n"), encoding="utf-8")
        return path

    def install_backend(self, name, source, monkeypatch):
        """As a package would, whose module `name` has a `BACKEND`. Child processes find it too."""
        self.write(f"site/{name}.py", source)
        self.write(f"site/{name}-1.dist-info/METADATA", f"Name: {name}\nVersion: 1")
        entry_point = f"[modeleval.backends]\n{name} = {name}:BACKEND"
        self.write(f"site/{name}-1.dist-info/entry_points.txt", entry_point)
        monkeypatch.syspath_prepend(self.path / "site")
        monkeypatch.setenv("PYTHONPATH", str(self.path / "site"))

    def rows(self, name, rows):
        return self.write(name, "".join(json.dumps(row) + "\n" for row in rows))

    def suite(self, keys="", n=40, name="quiz", rows=None, **columns):
        """Item i says "say i" and has the answer i. A column is a value, or a function of i."""
        rows = rows or [
            {"id": f"q{i}", "prompt": f"say {i}", "answer": str(i)}
            | {key: value(i) if callable(value) else value for key, value in columns.items()}
            for i in range(n)
        ]
        self.rows(f"evals/{name}.jsonl", rows)
        self.write(f"evals/{name}.eval.toml", f'data = "{name}.jsonl"\n{dedent(keys)}\n')

    def replies(self, name, wrong=(), n=40):
        self.rows(name, [{"id": f"q{i}", "output": "no" if i in wrong else str(i)} for i in range(n)])
        return name

    def arguments(self, model, *args, out=None, baseline=None, paths=("evals",), plugins=()):
        named = {"--model": model, "--modeleval-out": out, "--baseline": baseline}
        options = [word for option, value in named.items() if value for word in (option, str(value))]
        return [*(f"-p{plugin}" for plugin in ("modeleval", *plugins)), *paths, *options, *map(str, args)]

    def run(self, *args, apart=False, **keys):
        """Run pytest; in a process of its own if `apart`, or with xdist."""
        if "-n" in args or "--tx" in args:
            keys["plugins"] = ("xdist", *keys.get("plugins", ()))
        arguments = self.arguments(*args, **keys)
        if apart or keys.get("plugins"):
            return self.pytester.runpytest_subprocess(*arguments, timeout=300)
        return self.pytester.runpytest_inprocess(*arguments)

    def start(self, *args, **keys):
        command = [sys.executable, "-m", "pytest", *self.arguments(*args, **keys)]
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    def baseline(self, model, *args, out="base", **keys):
        """Store a run that passes, and return its folder."""
        result = self.run(model, *args, out=out, **keys)
        assert result.ret == 0, result.stdout.str() + result.stderr.str()
        return out

    def once(self, make):
        """Add the files that `make(project)` writes. It runs for one test, and the rest get copies."""
        kept = self.path.parent / f"{make.__module__}.{make.__name__}"
        if kept.exists():
            shutil.copytree(kept, self.path, dirs_exist_ok=True)
        else:
            make(self)
            shutil.copytree(self.path, kept, ignore=shutil.ignore_patterns("__pycache__"))

    def refused(self, *args, **keys):
        """The message of a run that is misuse, and that stored nothing."""
        before = set(self.path.rglob("manifest.json"))
        result = self.run(*args, **keys)
        assert result.ret == 4, result.stdout.str()
        assert "Traceback" not in result.stderr.str()
        assert set(self.path.rglob("manifest.json")) == before
        return result.stderr.str()

    def cli(self, *args):
        self._capsys.readouterr()
        status = main(list(map(str, args)))
        printed = self._capsys.readouterr()
        return status, printed.out + printed.err

    def read(self, name):
        text = (self.path / name).read_text(encoding="utf-8")
        return (
            json.loads(text) if name.endswith(".json") else [json.loads(line) for line in text.splitlines()]
        )

    def metric(self, run, metric="correct", category=None):
        rows = self.read(f"{run}/report.json")["metrics"]
        return next(row for row in rows if (row["metric"], row["category"]) == (metric, category))

    def verdict(self, run):
        return self.read(f"{run}/report.json")["verdict"]

    def content(self, run):
        """What must be the same however a run was made."""
        outputs = [{**row, "seconds": None} for row in self.read(f"{run}/outputs.jsonl")]
        report = self.read(f"{run}/report.json")
        rows = [self.read(f"{run}/{name}.jsonl") for name in ("items", "scores")]
        return outputs, rows, [report[key] for key in ("verdict", "metrics", "gates")]

    def calls(self):
        """The process id behind each call of a function in echo.py."""
        path = self.path / "calls.txt"
        return path.read_text().split() if path.exists() else []

    def junit_failures(self, name="junit.xml"):
        cases = ElementTree.parse(self.path / name).iter("testcase")
        failed = (case for case in cases if case.find("failure") is not None)
        return [f"{case.get('classname')}::{case.get('name')}" for case in failed]
