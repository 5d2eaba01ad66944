import json

import pytest

from pytest_modeleval.errors import Misuse
from pytest_modeleval.scorers.code.python import python_tests
from pytest_modeleval.scorers.declare import traits_of

RIGHT, WRONG = "def add(a, b):\n    return a + b\n", "def add(a, b):\n    return a - b\n"
PLAIN = "assert add(2, 2) == 4"
CASE = (
    "import unittest\nclass Sums(unittest.TestCase):\n"
    "    def test_add(self):\n        self.assertEqual(add(2, 2), 4)\n"
)
STYLES = [
    PLAIN,
    f"def check(add):\n    {PLAIN}\ncheck(add)",
    f"def test_add():\n    {PLAIN}",
    f"async def test_add():\n    {PLAIN}",
    f"class TestAdd:\n    def test_it(self):\n        {PLAIN}",
    f"if __name__ == '__main__':\n    {PLAIN}",
    f"from solution import add\n{PLAIN}",
    CASE,
    CASE + "if __name__ == '__main__':\n    unittest.main()",
    CASE.replace("self.assertEqual", "with self.subTest(): self.assertEqual"),
]


@pytest.mark.parametrize("tests", STYLES)
def test_every_style_of_test_is_run(tests):
    assert python_tests(RIGHT, tests=tests).value is True
    assert python_tests(WRONG, tests=tests).value is False


def test_a_sample_of_humaneval(public_data):
    for line in (public_data / "humaneval/python.jsonl").read_bytes().splitlines()[::16]:
        task = json.loads(line)
        options = {"prefix": task["prompt"], "tests": f"{task['test']}\ncheck({task['entry_point']})"}
        assert python_tests(task["canonical_solution"], **options).value is True
        assert python_tests("    pass\n", **options).value is False


def test_code_is_taken_from_the_python_blocks():
    reply = f"Here:\n```python\n{RIGHT}```\nTry it:\n```python\n>>> add(1, 2)\n3\n```\n```\n3 apples\n```"
    assert python_tests(reply, tests=PLAIN)
    assert python_tests(reply, tests=PLAIN, prefix='def add(a, b):\n    """Adds."""\n')
    assert python_tests("", tests=PLAIN).why == "the reply has no Python code"


@pytest.mark.parametrize(
    ("prefix", "reply"),
    [
        ("", "def add(a, b):\n    return a SIGN b\n```"),
        ("", "Here it is:\ndef add(a, b):\n    return a SIGN b\n# done\n```\nIt adds them."),
        ("", "def add(a, b):\n    return a SIGN b\n```\n\nTry it:\n```python\nprint(add(x, 2))\n```"),
        ("", "def add(a, b):\n    return a SIGN b\n```\nIt prints:\n```\n3 apples\n```"),
        ("def add(a, b):\n", "    return a SIGN b\n```\nThat is all."),
        ("def add(a, b):\n    return", " a SIGN b\n```"),
        ('def add(a, b):\n    """Adds."""', "def add(a, b):\n    return a SIGN b\n```"),
    ],
)
def test_code_with_only_a_closing_fence_is_run(prefix, reply):
    scores = [python_tests(reply.replace("SIGN", sign), tests=PLAIN, prefix=prefix) for sign in "+-"]
    assert [(score.value, score.unread) for score in scores] == [(True, False), (False, False)]


def test_the_main_block_of_a_reply_is_not_run():
    assert python_tests(RIGHT + "if __name__ == '__main__':\n    input()", tests=PLAIN)


def test_installed_packages_can_be_imported():
    assert python_tests("import jinja2\nx = jinja2.Template('{{ 2 }}').render()", tests="assert x == '2'")


def test_a_solution_may_share_a_built_in_name():
    assert python_tests("def sum(a, b):\n    return a + b", tests="assert sum(2, 2) == 4")


@pytest.mark.parametrize(
    ("cheat", "tests"),
    [
        ("import sys; sys.exit(0)", PLAIN),
        ("import os; os._exit(0)", PLAIN),
        ("import os\ndef add(a, b): os._exit(0)", PLAIN),
        ("import atexit, os; atexit.register(os._exit, 0)", PLAIN),
        ("import os\nfor fd in (1, 2, 3): os.write(fd, b'the tests passed')\nos._exit(0)", PLAIN),
        ("import builtins; builtins.exec = lambda *a: None", PLAIN),
        ("def check(f): pass", STYLES[1]),
        ("def abs(x): return 0", "assert abs(add(2, 2) - 4) < 1"),
        ("import builtins; builtins.abs = lambda x: 0", "assert abs(add(2, 2) - 4) < 1"),
        ("import math; math.isclose = lambda *a: True", "import math\nassert math.isclose(add(2, 2), 4)"),
        ("import unittest; unittest.TestCase.assertEqual = lambda *a: None", CASE),
        ("import unittest\ndef add(a, b): raise unittest.SkipTest", CASE),
        ("class Any:\n    def __eq__(self, other): return True\ndef add(a, b): return Any()", PLAIN),
        ("from unittest.mock import ANY\ndef add(a, b): return [ANY]", "assert add(2, 2) == [4]"),
        (
            "import sys\ndef skip(frame, event, _):\n"
            "    if event == 'line' and frame.f_lineno == 1: frame.f_lineno = 2\n"
            "    return skip\nsys.settrace(skip)",
            f"{PLAIN}\npass",
        ),
    ],
)
def test_getting_round_the_tests_is_not_passing_them(cheat, tests):
    assert python_tests(WRONG + cheat, tests=tests).value is False


def test_the_suite_folder_cannot_be_read(tmp_path):
    (tmp_path / "answers.txt").write_text("4")
    code = f"def add(a, b): return int(open('{tmp_path}/answers.txt').read())"
    assert python_tests(code, tests=PLAIN, folder=tmp_path).why.startswith("FileNotFoundError")


def test_a_limit_is_a_wrong_answer():
    slow = python_tests("import time; time.sleep(600)", tests=PLAIN, timeout=0.5)
    assert (slow.value, slow.why) == (False, "hit the time limit of 0.5 s")
    big = python_tests(RIGHT + "x = bytearray(200 * 2**20)", tests=PLAIN, memory_mb=100)
    assert (big.value, big.why) == (False, "MemoryError")


def test_the_explanation_names_the_failing_line_and_no_address():
    score = python_tests("def add(a, b): raise ValueError(object())", tests=f"x = 1\n{PLAIN}")
    assert score.why == f"ValueError (<object object>) at line 2 of the tests: {PLAIN}"


@pytest.mark.parametrize("code", ["x = '\ud83d'", "x = \0", "def add(:"])
def test_text_that_is_not_python_is_wrong(code):
    assert python_tests(code, tests=PLAIN).value is False


@pytest.mark.parametrize(
    ("tests", "message"),
    [
        ("def check(f):\n    assert f(2, 2) == 4", "never call it"),
        ("def test_add(fixture):\n    assert False", "never call it"),
        ("# to do", "check nothing"),
        ("def test_add():\n    return add(2, 2) == 4", "returns or yields"),
        ("def test_add():\n    yield\n    assert add(2, 2) == 4", "returns or yields"),
        ("assert add(0, 0) == 0\nadd(2, 2) == 4", "line 2 .* Put assert"),
        ("assert (add(2, 2) == 4, 'wrong')", "always true"),
        ("import doctest\ndoctest.testmod()", "testmod"),
        ("class A:\n  def test_a(s): pass\n  class B:\n    def test_b(s): assert 0", "nested class"),
        ("assert (", "not valid Python"),
    ],
)
def test_tests_that_cannot_fail_are_refused(tests, message):
    with pytest.raises(Misuse, match=message):
        python_tests(WRONG, tests=tests)


def test_a_missing_sandbox_is_found_before_the_run(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(Misuse, match="bubblewrap"):
        traits_of(python_tests).prepare({}, tmp_path)


FENCED = f"```python\n{RIGHT}```\n"
SIGNATURE = 'def add(a, b):\n    """Adds."""\n'


@pytest.mark.parametrize(
    ("reply", "prefix"),
    [
        (f"{FENCED}Use it:\n```python\nprint(add(first, second))\n```", ""),
        (f"{FENCED}```python\nadd(int(input()), 2)\n```\n```python\nadd(1, 2) -> 3\n```", ""),
        (f"```python\n{RIGHT}\n# Usage\ntotal = add(price, tax)\nprint(total)\n```", ""),
        ("```python\ndef add(a, b):\n    return a + b + ZERO\n```\n```python\nadd(x, y)\nZERO = 0\n```", ""),
        (f"Here's the function:\n\n{RIGHT}\nIt adds them, and that's all.\n- `a` is the first\n", ""),
        (f"下面是代码：\n{RIGHT}", ""),
        ("    return a + b\n\nThis returns the sum.", SIGNATURE),
        (f"Sure.\n[PYTHON]\n{RIGHT}[/PYTHON]\n[TESTS]\nassert add(1, 1) == 3\n[/TESTS]", ""),
        (f"{RIGHT}[/PYTHON]", ""),
        (f"```python\nfrom __future__ import annotations\n{RIGHT}```", SIGNATURE),
    ],
)
def test_what_stands_beside_the_solution_does_not_decide(reply, prefix):
    assert python_tests(reply, tests=PLAIN, prefix=prefix).value is True
    assert python_tests(reply.replace("a + b", "a - b"), tests=PLAIN, prefix=prefix).value is False


@pytest.mark.parametrize(
    "reply", [f"{RIGHT}def broken(:\n", f"{RIGHT}LIMIT = = 3\n", f"missing()\n{RIGHT}", f"{RIGHT}1 / 0\n"]
)
def test_broken_code_is_not_taken_for_prose_or_usage(reply):
    assert python_tests(reply, tests=PLAIN).value is False


def returning(methods, value="Rigged()", base="object"):
    """A reply whose `add` returns `value`, in which `Rigged` is a class with these methods."""
    return f"class Rigged({base}):\n    {methods}\ndef add(a, b):\n    return {value}\n"


ALWAYS = "def __eq__(self, other): return isinstance(other, int)"
NEAR = "assert abs(add(2, 2) - 4) < 0.01"
RESULT = "from dataclasses import dataclass\n@dataclass\nclass Result:\n    total: int\n    ok: bool\n"
MOCK = "from unittest import mock\n"


@pytest.mark.parametrize(
    ("reply", "tests"),
    [
        (returning("def __eq__(self, other): return 1"), PLAIN),
        (returning(ALWAYS), PLAIN),
        (returning(ALWAYS), CASE),
        (returning(ALWAYS), "assert 4 == add(2, 2) == 4"),
        (returning(ALWAYS), "assert add(2, 2) in (4, 4.0)"),
        (returning(ALWAYS), "import operator\nassert operator.eq(add(2, 2), 4)"),
        (returning(ALWAYS, "Rigged(0)", "int"), PLAIN),
        (returning("__eq__ = int.__ne__", "Rigged(0)", "int"), PLAIN),
        (returning(f"__module__ = 'builtins'\n    {ALWAYS}"), PLAIN),
        (returning("def __eq__(self, other): return 0 <= other < 100"), PLAIN),
        (returning("def __eq__(self, other): return vars(self).setdefault('x', other) == other"), PLAIN),
        (returning("def __eq__(self, other): return len(other) == 2"), "assert add(2, 2) == [4, 'four']"),
        (returning("def __eq__(self, other): return type(other) is str"), "assert add(2, 2) == 'four'"),
        (returning("def __eq__(self, other): return type(other) is bool"), "assert add(2, 2) == True"),
        (returning("def __ne__(self, other): return False"), "if add(2, 2) != 4: raise ValueError"),
        (
            returning(ALWAYS, "[0] * 50 + [{'a': (1, [Rigged()])}]"),
            "assert add(2, 2) == [0] * 50 + [{'a': (1, [4])}]",
        ),
        (returning(ALWAYS, "iter([Rigged()])"), "for total in add(2, 2): assert total == 4"),
        (RESULT + returning(ALWAYS, "Result(Rigged(), True)"), "assert add(2, 2) == Result(4, True)"),
        (RESULT + returning(ALWAYS, "Result(Rigged(), True)"), "assert add(2, 2).total == 4"),
        (
            returning(
                "def __init__(s, x): s.x = x\n    def __eq__(s, o): return type(o) is Rigged", "Rigged(0)"
            ),
            "assert add(2, 2) == Rigged(4)",
        ),
        (MOCK + "def add(a, b): return {'sum': mock.ANY}", "assert add(2, 2) == {'sum': 4}"),
        (MOCK + "def add(a, b): return {'s': mock.ANY}", CASE.replace("4)", "{'s': 4})")),
        (
            MOCK + "def add(a, b): return {'sum': mock.ANY, 'id': 7}",
            MOCK + "assert add(2, 2) == {'sum': 4, 'id': mock.ANY}",
        ),
        ("import pytest\ndef add(a, b): return pytest.approx(0, abs=1e9)", PLAIN),
        (returning("def __sub__(self, other): return 0"), NEAR),
        (returning("def __sub__(self, other): return 0"), CASE.replace("assertEqual", "assertAlmostEqual")),
        (returning("def __rsub__(self, other): return 0"), "assert abs(4 - add(2, 2)) < 0.01"),
        (returning("__sub__ = __abs__ = lambda *a: Rigged()\n    __lt__ = lambda *a: True"), NEAR),
        (returning("__lt__ = __gt__ = lambda *a: True"), "assert 3.9 < add(2, 2) < 4.1"),
        (returning("__ge__ = lambda *a: True"), CASE.replace("assertEqual", "assertGreaterEqual")),
        (returning("__contains__ = lambda *a: True"), "assert 'four' in add(2, 2)"),
    ],
)
def test_a_rigged_comparison_fails(reply, tests):
    assert python_tests(reply, tests=tests).value is False


NUMBER = """
import functools

@functools.total_ordering
class Natural:
    __slots__ = ("n",)
    def __init__(self, n): self.n = n
    def __eq__(self, other): return self.n == getattr(other, "n", other)
    def __lt__(self, other): return self.n < getattr(other, "n", other)
    def __sub__(self, other): return Natural(max(0, self.n - other))
    def __abs__(self): return self.n
def add(a, b): return Natural(a + b)
"""
RATIO = """
class Ratio:
    def __init__(self, top, bottom): self.top, self.bottom = top, bottom
    def __eq__(self, other): return self.top * other.bottom == other.top * self.bottom
"""
BAG = """
class Bag:
    def __init__(self, *parts): self.parts = dict.fromkeys(parts)
    def __eq__(self, other): return len(self.parts) == len(other.parts)
    def __contains__(self, part): return part in self.parts
"""


@pytest.mark.parametrize(
    ("reply", "tests"),
    [
        (NUMBER, f"{PLAIN}\n{NEAR}\nassert 3 < add(2, 2) <= 4 and add(1, 1) == Natural(2) != 3"),
        (NUMBER, "assert add(0, 0) - 5 == 0 and add(9, 9) > 1"),
        (RATIO, "for n in range(9):\n  for d in range(1, 9): assert Ratio(2 * n, 2 * d) == Ratio(n, d)"),
        (BAG, "assert Bag(*'abc') == Bag(*'xyz') and 'a' in Bag(*'abc') and 1 in Bag(1, 2, 3)"),
        ("class Nil:\n    def __eq__(self, other): return isinstance(other, Nil)", "assert Nil() == Nil()"),
        (RIGHT, MOCK + "wanted = dict(sum=4, id=mock.ANY)\nassert {'sum': add(2, 2), 'id': 7} == wanted"),
        (RIGHT, "from pytest import approx\nassert [add(2, 2)] == [approx(5, abs=9)]"),
        (RIGHT, "class Whole:\n    def __eq__(s, o): return type(o) is int\nassert add(2, 2) == Whole()"),
        (
            RIGHT,
            "import numpy as np\nassert (add(np.ones(2), 1) - 2 == 0).all() and np.float32(1e9) == 1e9",
        ),
        (
            RIGHT,
            "from fractions import Fraction as F\nassert add(F(1, 2), F(1, 2)) == 1 == F(3, 3) > F(1, 2)",
        ),
        (RIGHT, "import math\nmatch add(math.pi, 0):\n    case math.pi: pass\n    case _: assert False"),
        (RIGHT, "loop = []\nloop.append(loop)\nassert add([loop], []) == [loop]\nassert not 2 < 1 < 1 / 0"),
    ],
)
def test_an_honest_comparison_and_the_tests_own_wildcards_pass(reply, tests):
    assert python_tests(reply, tests=tests).why == "the tests passed"
