"""A built-in scorer is known by its version, so no change of its code may pass unconsidered.

To accept today's code: python -m tests.scorers.test_versions
"""

import ast
import inspect
import json
from pathlib import Path

from pytest_modeleval import reasoning, rust, sandbox, scorers
from pytest_modeleval.records import digest
from pytest_modeleval.scorers.declare import traits_of
from pytest_modeleval.scorers.fingerprint import code_fingerprint, syntax_of

ACCEPTED = Path(__file__).with_name("versions.json")


def today():
    harness = syntax_of(ast.parse(Path(sandbox.__file__).with_name("python_harness.py").read_bytes()))
    probe = Path(rust.__file__).with_name("probe.rs").read_text(encoding="utf-8")
    packages, found = [module.__name__ for module in (scorers, rust, sandbox, reasoning)], {}
    for name in scorers.__all__:
        function = getattr(scorers, name)
        code = code_fingerprint([inspect.getmodule(function)], name, packages)
        code = digest([code, harness]) if name == "python_tests" else code
        code = digest([code, probe]) if name in ("rust_tests", "false_claim") else code
        found[name] = f"version {traits_of(function).version}, code {code[:12]}"
    return found


def test_each_change_of_a_built_in_scorer_was_weighed():
    assert today() == json.loads(ACCEPTED.read_text()), (
        "If any reply may now score otherwise, raise that scorer's @scorer(version=...). "
        "Then run: python -m tests.scorers.test_versions"
    )


if __name__ == "__main__":
    ACCEPTED.write_text(json.dumps(today(), indent=2) + "\n")
