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
        ("**Answer**: 5", "5", "4"),
        ("The answer is 5, not 6.", "5", "6"),
        ("The area is **12π**. That took 3 steps.", r"12\pi", "3"),
        (r"\boxed{\frac{1}{3}}, so the answer is approximately 0.33.", r"\frac13", "0.33"),
        (r"\boxed{5 \text{ m}}", "5 metres", r"5 \text{ cm}"),
        ("The answer is 5 square feet.", r"5\text{ ft}^2", r"5 \text{ square inches}"),
        # Bases
        (r"\boxed{212_4}", "212_{4}", "212_3"),
        (r"\boxed{1A_{16}}", "1A_{16}", "1A_{12}"),
        ("The answer is 101₂.", "101_2", "101_3"),
        (r"\boxed{212_{\text{four}}}", "212_4", "212_3"),
        (r"\boxed{0.12_4}", "0.12_{4}", "0.12_3"),
        (r"\boxed{-13_{5}}", "-13_5", "-13_6"),
        (r"\boxed{(212)_4}", "212_4", "212_3"),
        (r"\boxed{12_4, 3_4}", "12_4,3_4", "12_5, 3_5"),
        (r"\boxed{212_3}", "212_{3}", "221_3"),
        (r"\boxed{212}", "212_3", "211_3"),
        (r"\boxed{x_1 + x_2}", "x_2 + x_1", "x_1 + x_3"),
        # Times and ratios
        (r"\boxed{2:10}", "02:10", "6:30"),
        (r"\boxed{1:3:2}", "1 : 3 : 2", "1:2:3"),
        (r"\boxed{4:30 \text{ PM}}", r"4:30\text{ p.m.}", r"4:30\text{ a.m.}"),
        ("The answer is 4:30 p.m.", r"\text{4:30 p.m.}", "2:15"),
        (r"\boxed{4\!:\!30}", "4:30", "2:15"),
        (r"\boxed{3:4}", r"\frac{3}{4}", "4:3"),
        (r"\boxed{0.2}", r"\frac15", "6:30"),
        (r"\boxed{\frac{1}{5}}", "1:5", "6:30"),
        (r"\boxed{1:\sqrt{4}}", "1:2", "2:1"),
        (r"\boxed{1:02:03}", "1:2:3", "1:6"),
        # Plain text
        ("Answer: sqrt(11)", r"\sqrt{11}", "11"),
        ("Answer: 2*sqrt(3)/3", r"\frac{2\sqrt3}{3}", r"2\sqrt{1}"),
        ("The answer is pi/4.", r"\frac{\pi}{4}", "4"),
        ("The answer is 3pi", r"3\pi", "3"),
        ("Answer: 2 pi", r"2\pi", "2"),
        ("Answer: (1 + sqrt(5))/2", r"\frac{1+\sqrt5}{2}", r"1+\frac{\sqrt5}{2}"),
        ("Answer: √(5+2√6)", r"\sqrt2+\sqrt3", r"\sqrt5+2\sqrt6"),
        ("Answer: √12", r"2\sqrt3", "2"),
        ("Answer: ∛27", "3", "27"),
        ("Answer: 2^(1/2)", r"\sqrt2", "1"),
        ("Answer: e^(2x)", "e^{2x}", "e^2 x"),
        ("Answer: (-∞, 3]", r"(-\infty, 3]", r"(-\infty, 3)"),
        ("Answer: (-inf, 0) U (2, inf)", r"(-\infty, 0) \cup (2, \infty)", r"(2, \infty)"),
        ("Answer: infinity", r"\infty", r"-\infty"),
        ("Answer: ln(2)", r"\ln 2", "2"),
        ("Answer: 1½", "1.5", "0.5"),
        ("Answer: 30°", r"30^\circ", "60"),
        ("Answer: x ≤ 3", r"x \le 3", "x < 3"),
        ("Answer: 12 sec", "12", "2"),
        (r"\boxed{2 cos theta}", r"2\cos\theta", "2"),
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
