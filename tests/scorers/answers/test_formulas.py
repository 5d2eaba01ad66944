import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from pytest_modeleval.scorers import math


@pytest.mark.parametrize(
    ("reply", "right", "wrong"),
    [
        (r"\boxed{0.5}", r"\frac12", r"\frac13"),
        (r"\boxed{2\sqrt{2}}", r"\sqrt{8}", "2"),
        (r"\boxed{x = 3}", "3", "-3"),
        (r"\boxed{2, 1}", r"\{1, 2\}", "2"),
        (r"\boxed{1} and \boxed{2}", "2, 1", "2"),
        (r"\boxed{(1, 2)}", "(1,2)", "(2,1)"),
        (r"\boxed{3t}", r"t \cdot 3", "3"),
        (r"\boxed{3\pi \text{ cm}^2}", r"3\pi", "3"),
        (r"\boxed{3 \text{ million}}", "3000000", "3"),
        (r"\boxed{90^\circ}", "90", "45"),
        (r"\boxed{\$1,250}", "1250", "250"),
        (r"\boxed{25\%}", "0.25", "0.5"),
        (r"\boxed{12 500}", "12500", "512"),
        (r"\boxed{0.0000002}", r"2 \cdot 10^{-7}", r"10^{-7}"),
        (r"\boxed{2 \times 10^{-20}}", r"\frac{2}{10^{20}}", r"10^{-20}"),
        (r"\boxed{5!}", "120", "5"),
        (r"\boxed{\begin{pmatrix} 1 \\ 2/4 \end{pmatrix}}", r"\begin{pmatrix}1\\0.5\end{pmatrix}", "1"),
        (r"\boxed{\text{even}}", "even", "odd"),
        (r"\boxed{4}", r"Add them, and get $\boxed{2^2}$.", r"Take 4, so $\boxed{5}$."),
        (r"The final answer is $\frac{\pi}{2}$. I hope it is correct.", r"\pi/2", "2"),
        ("**Answer:** x² - 1, because of 3", "(x-1)(x+1)", "3"),
        ("The answer is 12 apples.", "12", "2"),
        ("Die Antwort ist √3/2.", r"\frac{\sqrt3}{2}", "3"),
        ("x**2 + 2*x", "x(x+2)", "x^2"),
        ('{"answer": "\\frac{1}{2}", "steps": 3}', "0.5", "3"),
        (r"Adding 1 and 2, the sum is $\sqrt{9}$.", "3", "2"),
        ("9 * 2 = 18\n#### 18", "18", "9"),
        ("\\boxed{9}\n\nProblem: Add 6 and 7.\n\\boxed{13}", "9", "13"),
        (r"\boxed{3 \text{ or } 4}", None, "3"),
        (r"\boxed{3 \text{ is wrong}}", None, "3"),
        ("The answer is not $3$.", None, "3"),
        ("First we take $3$ and then", None, "3"),
        (r"<think>\boxed{3}", None, "3"),
    ],
)
def test_the_final_answer_must_be_equal_to_the_key(reply, right, wrong):
    assert right is None or math(reply, right).value is True
    assert math(reply, wrong).value is False


def test_the_time_limit_holds_on_any_thread_and_later_replies_are_scored():
    with ThreadPoolExecutor(2) as pool:
        endless = pool.submit(math, r"\boxed{9^{9^{9^{9}}} - 1}", "7", timeout=0.3)
        sound = pool.submit(math, r"\boxed{\sqrt{49}}", "7")
    assert (endless.result().value, endless.result().why) == (
        False,
        "comparing it hit the time limit of 0.3 s",
    )
    assert sound.result().value is True


def test_the_worker_cannot_run_text_as_code(tmp_path):
    script = (
        "import sys, sympy\nfrom pytest_modeleval.scorers.answers.formula_worker import refuse_code\n"
        "sys.addaudithook(refuse_code)\nprint(sympy.Number('1.5') * 2 == 3.0)\n"
        "sympy.sympify(\"open('made', 'w')\")"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout, "text is never run as code" in done.stderr) == ("True\n", True)
    assert not (tmp_path / "made").exists()
