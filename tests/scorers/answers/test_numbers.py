from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_modeleval.scorers.answers.numbers import final_numeric, numeric, stated_number

# A reply, the number it states (None for no number), and numbers that must not be read into it.
DRESS = [
    ("It costs $1,234.50.", "1234.5", "1234", "50"),
    ("That is €40, or so.", "40"),
    ("Total: Rs.50", "50", "0.5"),
    ("USD75 in all", "75"),
    ("The answer is __64__.", "64"),
    ("The answer is `64`, from 8 rows.", "64", "8"),
    ("**Final Answer**: 31 (after 2 days)", "31", "2"),
    ("**Answer:**\n\n\\[ 31 \\]\nIt took 2 steps.", "31", "2"),
    ("The answer is: <b>9</b> of 10", "9", "10"),
    ("It is [14](https://example.org/page/3).", "14", "3"),
    ("The discount is 35%.", "35", "0.35"),
    (r"\boxed{35\%} of 200", "35", "200"),
    (r"\boxed{\$1,\!080} for 2", "1080"),
    (r"\boxed{12\,500}", "12500"),
    (r"$\boxed{\text{18 dollars}}$ for 9 eggs", "18"),
    (r"\boxed{\textbf{\text{18}}} for 9 eggs", "18"),
    (r"\boxed{24 \text{ cm}^2}", "24", "2"),
    (r"\boxed{90^\circ}", "90"),
    (r"\boxed{x = 6}", "6"),
    (r"\boxed{2 + 4 = 6}", "6", "2"),
    ("The area is 24 m².", "24", "2"),
    ("It gives off 44 g of CO2.", "44", "2"),
    ("So x_1 is 7, as is x_2.", "7"),
    ("She finished 3rd.", "3"),
    ("It weighs 5kg", "5"),
    ("It pays $15/hour.", "15"),
    ("答案是４２。", "42"),
    ("المجموع ٤٢", "42"),
    ("About 12\u202f500 people", "12500"),
    ("About 1 250 000 people", "1250000", "0"),
    ("It is 2.5 million.", "2500000", "2.5"),
    ("It is 1.5e3.", "1500", "3"),
    (r"It is $1.5 \times 10^{3}$.", "1500", "3"),
    ("It is 1.5 × 10⁻³", "0.0015"),
    ("Well...5", "5", "0.5"),
    ("1. Add them to get 9.\n2. Done.", "9", "2"),
    ("42. That is all.", "42"),
]
SIGNS_AND_PARTS = [
    ("It is 150.", "150", "15", "50"),
    ("It is 3.14", "3.14", "3", "14"),
    ("It is 0.30000000000000004", "0.30000000000000004", "0.3"),
    ("She lost, ending at -$20.", "-20", "20"),
    ("She ends at $-20.", "-20", "20"),
    ("It falls to –8 °C.", "-8", "8"),
    ("It is **-8**", "-8", "8"),
    ("It is negative 8.", "-8", "8"),
    ("x = - 8", "-8", "8"),
    (r"\boxed{- 8}", "-8", "8"),
    ("Read pages 10-12.", "12", "-12"),
    ("Read pages 10–12.", "12", "-12"),
    ("Take 10 - 3", "3", "-3"),
    ("The total:\n- 12 pens", "12", "-12"),
    ("The total—12", "12", "-12"),
    ("Work out 9*2", "2", "92"),
    ("The sizes are 1,2,3", "3", "123"),
    ("It is 6/8.", "0.75", "8", "6"),
    ("It is 1/3.", "1/3", "0.3333333333333333"),
    (r"\boxed{\dfrac{3}{4}}", "3/4", "3", "4"),
    (r"It is $-\frac{1}{2}$.", "-0.5", "0.5", "2"),
    (r"It is \frac{-1}{2}.", "-0.5", "0.5"),
    (r"It is -\frac{-1}{2}.", "0.5", "-0.5"),
    (r"It is \tfrac12", "0.5", "12"),
    (r"\boxed{2\frac{1}{2}}", "2.5", "10.5"),
    ("It takes 2 1/2 hours.", "2.5", "0.5"),
    ("It takes 1½ hours.", "1.5", "5.5"),
    ("It is 5/0", None, "0", "5"),
    (r"\boxed{2\sqrt{3}}", None, "2", "3"),
    (r"\boxed{\sqrt{3}}", None, "3"),
    (r"It is 4\pi", None, "4"),
    (r"\boxed{\frac{\pi}{2}}", None, "2"),
    (r"\boxed{\frac{1}{x}}", None, "1"),
    (r"\boxed{\frac{x^{a}}{2}}", None, "2"),
    ("It is 2^5", None, "2", "5"),
    ("It is 5²", None, "5", "2", "52"),
    ("It was 12/25/1937.", None, "1937", "12/25"),
    ("It was 2024-03-15.", None, "15", "-15"),
    ("They meet at 3:30.", None, "30", "3"),
    ("It is 12,5", None, "5", "12", "125"),
]
PRECEDENCE = [
    ("The answer is 3. \\boxed{4}\n#### 5\n#### 6", "5", "3", "4", "6"),
    ("#### $1,200.\r\nChecked 2 times.", "1200"),
    ("#### 1. Add\nThat makes 9.", "9", "1"),
    ("#### Step 1\nThat makes 9.", "9", "1"),
    ("#### 2 ways to see it\nThat makes 9.", "9", "2"),
    (r"\boxed{3}, no, \boxed{4}. The answer is 5.", "5", "3", "4"),
    (r"\boxed{4}. I put it in \boxed{} on line 2.", "4", "2"),
    (r"Of 12, \boxed{\text{none}}", None, "12"),
    (r"\boxed{3, 4}", None, "3", "4"),
    ("The answer is 3. Wait, the ANSWER IS 4, from 2 pairs.", "4", "3", "2"),
    ("The answer is 12, from 3 boxes. I hope this answer is clear.", "12", "3"),
    ("The answer is about 12, from 3 boxes.", "12", "3"),
    ("The answer is a bit unclear. Of 3 boxes we get 12.", "12", "3"),
    ("Answer: 3 + 4 = 7", "7", "3"),
    ("The answer is 2 * (3 + 4) = 2 * 7 = 14 hats, for 5 days.", "14", "2", "5"),
    ("The answer is 12 - that is 3 boxes.", "12"),
    ("Answer: She keeps 16 - 7 = 9 eggs.\nThey fetch 9 * 2 = 18 dollars.", "18", "16", "9"),
    ("Answer: She has 12 eggs in 3 boxes.", "12", "3"),
    ("The answer is 5 or 6.", None, "5", "6"),
    ("The answer is 0.5, or 1/2.", "0.5"),
    ("The answer is ~~5~~ 6.", "6", "5"),
    ("The answer is not 5.", None, "5"),
    ("The answer isn't 5, it is 7.", "7", "5"),
]
RUN_ON = [
    ("It is 18.\n\nQ: And 3 + 4?\nA: The answer is 7.", "18", "7"),
    ("The answer is 18. Question: And 3 + 4? Answer: 7", "18", "7"),
    ("It is 18.\n\n**Question:** And 3 + 4?\n\\boxed{7}", "18", "7"),
    ("It is 18.\n### Question: And 3 + 4?\n#### 7", "18", "7"),
    ("Question: What is 9 times 2?\nAnswer: 18\nQuestion: And 3 + 4?\nAnswer: 7", "18", "7", "2"),
    ("Let me repeat it.\nQuestion: What is 9 times 2?\nIt is 18.", "18"),
    ("I have 9 pairs. Back to the question: it is 18.", "18", "9"),
    ("See 2 entries of the FAQ: it is 18.", "18"),
    ("Q1: 10 sales\nQ2: 8 sales\nIn all 18", "18"),
    ("I don't know.\nQuestion: And 3 + 4?\nAnswer: 7", None, "7"),
]
FORMULAS = [
    *[
        (dress.format(formula), None, "7", "-7")
        for dress in ("\\boxed{{{}}}", "The answer is ${}$.", "So we get \\({}\\)")
        for formula in (
            *(
                "7y",
                "7 x",
                "7n",
                "7i",
                "n - 7",
                "n-7",
                "7 - x",
                "7+t",
                "7/x",
                "x/7",
                "x^7",
                "7^n",
                "7!",
                "±7",
            ),
            *(r"\mp 7", r"\log 7", r"\sin(7)", "f(7)", r"(-\infty, 7]", r"[7, \infty)", "x > 7", r"x \le 7"),
            *(r"x \neq 7", r"7\theta", r"7\cos x", r"7 \cdot k", "7xy", "e^7", r"\sqrt[3]{7}", r"\pi + 7"),
        )
    ],
    *[
        (f"\\boxed{{{box}}}", None, "7")
        for box in ("7m", "7 ab", "(7, y)", "x >= 7", "x = 6, y = 7", "7(x+y)")
    ],
    ("The answer is x = 7 or x = 8.", None, "7", "8"),
    (r"\boxed{7^{\text{th}}}", "7"),
    (r"\boxed{|7|x}", None, "7"),
    (r"\boxed{\binom{n}{7}}", None, "7"),
    (r"\boxed{0.\overline{7}}", None, "7", "0.7", "0"),
    (r"\boxed{\text{not } 7}", None, "7"),
    (r"\boxed{6} or \boxed{7}", None, "6", "7"),
    (r"\boxed{x \approx 7}", "7"),
    (r"\boxed{7 \text{ m/s}^2}", "7"),
    (r"\boxed{7\,\mathrm{kg}}", "7"),
    (r"\boxed{7^\circ\text{C}}", "7"),
    (r"\boxed{\text{Total: } 7}", "7"),
    (r"\boxed{7 \text{ t-shirts}}", "7"),
    ("The answer is 7!", "7"),
    ("The rope is 7m long.", "7"),
    ("The answer is 7 - a prime.", "7"),
    ("The answer is (7, 8).", None, "7", "8"),
    ("The answer is 7 + 8.", None, "7", "8"),
    ("The answer is 7-8.", None, "7", "8"),
    ("The answer is between 7 and 8.", None, "7", "8"),
    ("The answer is more than 7.", None, "7"),
]
LANGUAGES = [
    ("Il y a 1 234 567 habitants.", "1234567", "567"),
    ("Le prix est de 12 500,50 €.", "12500.5", "50"),
    ("La réponse est 3,5, car 7 / 2.", "3.5", "35", "3"),
    ("Die Antwort ist 1.250 Euro für 3 Tage.", "1250", "1.25", "3"),
    ("Die Antwort lautet 1.250,75.", "1250.75", "1.25"),
    ("Das sind 2.500.000 Stück.", "2500000", "2.5"),
    ("Das sind 1,250 kg.", None, "1250", "1.25"),
    ("Das sind 70,000 Dollar.", "70000", "70"),
    ("Die Hälfte von 2.5 ist 1.250", "1.25", "1250"),
    ("Das macht 2,5 Millionen.", "2500000", "2.5"),
    ("Zoé ran 1.250 km", "1.25", "1250"),
    ("有2个。答案是三万。", None, "2"),
    ("CHF 12'500", "12500", "500"),
    (r"\boxed{2{,}5}", "2.5", "25", "5"),
    ("La respuesta es 18, porque 9 por 2.", "18", "2"),
    ("La respuesta es menos 4.", "-4", "4"),
    ("A resposta é 18, em 2 dias.", "18", "2"),
    ("Ответ: 18 рублей за 2 дня.", "18", "2"),
    ("Всего 5 тысяч.", "5000", "5"),
    ("It is 12,34,56,789.", "123456789", "789"),
    ("It is 2.5 lakh rupees.", "250000", "2.5"),
    ("It is 3 crore.", "30000000", "3"),
    ("It is 5 hundred thousand.", "500000", "5"),
    ("उत्तर: १८, 2 दिन में", "18", "2"),
    ("答案是18，因为9乘以2。", "18", "2"),
    ("答：一共有18个。用了2天。", "18", "2"),
    ("一共1.5亿人", "150000000", "1.5"),
    ("合計は1億2000万円です。", "120000000", "2000"),
    ("共3万5千元", "35000", "5", "5000"),
    ("共3万5", None, "30005", "35000", "5"),
    ("重3千克", "3", "3000"),
    ("答案是负5", "-5", "5"),
    ("答案是4分之3", "0.75", "3", "4"),
    ("정답은 3만 5천 원입니다.", "35000", "5"),
    ("答えは18です。2日かかります。", "18", "2"),
    ("Die Antwort ist 5 oder 6.", None, "5", "6"),
    ("答案是5或6。", None, "5", "6"),
    ("Die Antwort ist 9.\n\nFrage: Was ist 6 + 7?\nDie Antwort ist 13.", "9", "13"),
    ("Ответ: 9\nВопрос: 6 + 7?\nОтвет: 13", "9", "13"),
]
FORMATS = [
    ('{"reasoning": "the answer is 60, less 10", "answer": 50, "confidence": 0.9}', "50", "60", "0.9"),
    ('```json\n{"final_answer": "1,250", "answer": "see 3 above"}\n```', "1250", "3"),
    ("{'answer': 50, 'steps': 3}", "50", "3"),
    ('Here: {"answer": {"value": 50, "unit": "kg"}, "steps": 3} in 2 ways', "50", "3", "2"),
    ('{"answer": 50, "reasoning": "cut off at 6', "50", "6"),
    ('{"answer": "\\\\boxed{50}", "steps": 3}', "50", "3"),
    ('{"total": 50}', "50"),
    ('{"total": 50, "steps": 3}', None, "50", "3"),
    ('{"answer": null, "reasoning": "maybe 50"}', None, "50"),
    ('{"answer": 50, "answer": 51}', None, "50", "51"),
    ('{"answer": [50, 51]}', None, "50", "51"),
    ('{"reasoning": "60 less 10", "ans', None, "10", "60"),
    ("<answer>50</answer> That took 3 steps.", "50", "3"),
    ("## Final Answer\n50\n\nChecked 2 times.", "50", "2"),
    ("The answer would be 50, for 2 people.", "50", "2"),
    ("The answer is 50. The answer is rounded to 2 places.", "50", "2"),
    ("The answer is 50. A common wrong answer is 60.", "50", "60"),
    ("The answer is 50. If we add 1, the answer would be 51.", "50", "51"),
    ("So: if we add 1, the answer is 51, for 2 people.", "51", "2"),
    ("The answer is 50. Check whether your answer is 60.", "50", "60"),
    ("The answer is 9.\n\nExercise 2: Add 6 and 7.\nThe answer is 13.", "9", "13"),
    ("It is 9.\nUser: And 6 + 7?\nAssistant: 13", "9", "13"),
    ("We have 3 pairs.\nProblem: one is lost.\nSo 5 are left.", "5", "3"),
]
REASONING = [
    ("<think>The answer is 6.</think>It is 8.", "8", "6"),
    ("<think>\n#### 6\n", None, "6"),
    ("\\boxed{6}</think>No idea.", None, "6"),
]


def check(reply, stated, *others):
    if stated is not None:
        score = stated_number(reply, stated)
        assert score.value is True, score
    for other in others:
        score = stated_number(reply, other)
        assert score.value is False, score
        assert score.why


@pytest.mark.parametrize("case", DRESS, ids=lambda case: case[0])
def test_a_right_number_is_right_in_any_dress(case):
    check(*case)


@pytest.mark.parametrize("case", SIGNS_AND_PARTS, ids=lambda case: case[0])
def test_a_part_of_a_number_or_its_negative_is_wrong(case):
    check(*case)


@pytest.mark.parametrize("case", PRECEDENCE, ids=lambda case: case[0])
def test_the_number_given_as_the_answer_is_taken(case):
    check(*case)


@pytest.mark.parametrize("case", RUN_ON, ids=lambda case: case[0])
def test_a_question_that_the_model_made_up_is_ignored(case):
    check(*case)


@pytest.mark.parametrize("case", REASONING, ids=lambda case: case[0])
def test_reasoning_is_not_the_answer(case):
    check(*case)


@pytest.mark.parametrize("case", FORMULAS, ids=lambda case: case[0])
def test_a_formula_is_not_the_number_that_it_holds(case):
    check(*case)


@pytest.mark.parametrize("case", LANGUAGES + FORMATS, ids=lambda case: case[0])
def test_other_languages_and_formats_are_read_right_or_not_at_all(case):
    check(*case)


def test_a_score_says_what_was_read_and_where():
    score = stated_number("So \\boxed{1,300}.", 1250)
    assert (score.extracted, score.why) == ("1,300", "the boxed number is '1,300'; expected '1250'")


@pytest.mark.parametrize("key", [1250, 1250.0, "1,250", " $1,250 ", "1.25e3", "2500/2", ["7", "1250"]])
@pytest.mark.parametrize("scorer", [numeric, final_numeric, stated_number])
def test_keys_may_be_written_in_many_ways(scorer, key):
    assert scorer("1250", key)
    assert not scorer("125", key)


@pytest.mark.parametrize(
    "key", ["", None, [], "many", "NaN", "inf", "3 or 4", "1/0", "12,5", ["1", "x"], True]
)
@pytest.mark.parametrize("scorer", [numeric, final_numeric, stated_number])
def test_a_key_that_is_no_number_is_refused_whatever_the_reply(scorer, key):
    with pytest.raises(ValueError, match="answer"):
        scorer("", key)


@pytest.mark.parametrize(
    "reply", ["7", "+7", "07", "7.", "7.00", "0.7E+1", "700e-02", "<think>6</think> 7\n"]
)
def test_numeric_takes_any_decimal(reply):
    assert numeric(reply, 7)


@pytest.mark.parametrize("reply", ["", "7e", "7,0", "$7", "14/2", "٧", "Infinity", "7e" + "9" * 30, "7\n7"])
def test_numeric_takes_nothing_else(reply):
    assert numeric(reply, 7).value is False


@pytest.mark.parametrize("reply", ["-0.5", "-0.50\n", "Half.\n<answer>\n-0.5\n</answer>\n"])
def test_final_numeric_takes_a_plain_decimal(reply):
    assert final_numeric(reply, "-0.5")


@pytest.mark.parametrize(
    "reply",
    ["-.5", "-5e-1", "-00.5", "It is -0.5", "<answer>-0.5", "-0.5</answer>", "<answer><answer>-0.5</answer>"],
)
def test_final_numeric_takes_nothing_else(reply):
    assert final_numeric(reply, "-0.5").value is False


def test_thousands_of_digits_are_compared_exactly():
    digits = "123456789" * 1000
    for scorer in (numeric, final_numeric, stated_number):
        assert scorer(digits, digits)
        assert not scorer(digits[:-1] + "8", digits)


@given(
    st.decimals(-(10**20), 10**20, places=2),
    st.sampled_from(["{}", "{:,}", "${:,}", "**{}**", "{}%", "\\({}\\)"]),
    st.sampled_from(["It is {}.", "#### {}", "\\boxed{{{}}} of 3", "The answer is {}, from 3.", "So ({})"]),
)
def test_a_number_equals_itself_and_no_neighbour(number, dress, sentence):
    reply = sentence.format(dress.format(number))
    assert stated_number(reply, str(number))
    assert not stated_number(reply, str(number + Decimal("0.01")))
    assert not number or not stated_number(reply, str(-number))
