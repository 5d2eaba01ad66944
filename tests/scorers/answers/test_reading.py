"""The order that the readers share, tried with every kind of answer. The replies are model-written."""

import re

import pytest

from pytest_modeleval.scorers import (
    all_choices,
    choice,
    macro_f1,
    math,
    stated_exact,
    stated_number,
    stated_text,
)

# Each scorer, and two of its answers.
KINDS = {
    "number": (stated_number, "12", "15"),
    "choice": (choice, "C", "D"),
    "choices": (all_choices, "AC", "BD"),
    "text": (stated_text, "Oslo", "Bergen"),
    "class": (lambda text, key: macro_f1(text, key, labels=["bug", "billing"]), "bug", "billing"),
    "formula": (math, "12", "15"),
}

# In each reply, X and Y stand for the two answers.
FIRST_STANDS = [
    # A confidence
    "Answer: X\nConfidence: 85%",
    "**Answer:** X\n**Confidence:** 95%",
    "**Answer**: X\n\n**Confidence level**: 9/10",
    "Final answer: X (confidence: 0.9)",
    "Final answer: X (90% confident)",
    "The answer is X, with 90% confidence.",
    "The answer is X. My confidence in this answer is 80%.",
    "Answer: X\nConfidence in the answer: high",
    "X\nConfidence: 70",
    "X. I am 99% sure.",
    "X [Confidence: 75%]",
    "Answer: X, confidence: 60%",
    "Answer and Confidence (0-100): X, 85%",
    "Answer: X\nThe probability that my answer is correct: 0.8",
    "<answer>X</answer><confidence>85</confidence>",
    "Explanation: see above.\nExact Answer: X\nConfidence score (0-100): 88",
    "X. I would rate my confidence as 9 out of 10.",
    "Answer: X\nHow sure I am of the answer: 85%",
    "Answer: X\nReason for my answer: Y is too far.",
    # An end marker
    "【答案】 X <eoa>",
    "【解析】略<eoe>\n【答案】X<eoa>",
    "Answer: X<|im_end|>",
    "Answer: X <|eot_id|>",
    "The answer is X</s>",
    "X<|endoftext|>Answer: Y",
    "X<end_of_turn>\n",
    "Answer: X<｜end▁of▁sentence｜>",
    "The answer is X [END]",
    "Answer: X [DONE]",
    "Answer: X <END>",
    "[ANSWER]X[/ANSWER]",
    # A "Q:" that asks nothing
    "Point P: 5\nPoint Q: 13\nThe answer is X.",
    "P: 5\nQ: 13\nThe answer is X.",
    "P: it is raining today\nQ: the street is wet now\nAnswer: X",
    "Now solve for Q: 40 J.\nThe answer is X.",
    "We have 3 sets. Q: 25 members.\nThe answer is X.",
    "Take 2 cases. For Q: is it on the line? It is.\nThe answer is X.",
    "Heat (Q): 300 J in 2 s\nAnswer: X",
    "P gives \\boxed{Y}.\nFor Q: add 13.\n\\boxed{X}",
    "The costs are 4 and 6.\n- Q: 6 dollars\n- R: 4 dollars\nAnswer: X",
    # A made-up or repeated question
    "The answer is X.\nQ: Tom has more. Name the other one.\nA: The answer is Y.",
    "The answer is X Q: Which is next? A: The answer is Y",
    "I'll use 2 steps.\nQuestion: What is 2 + 3?\nThe answer is X.",
    "Sure!\nQuestion: What is 2 + 3?\nAnswer: X",
    # What only sounds like a second thought
    "The answer is X. Wait, let me double-check. Yes, that is correct.",
    "The answer is X. Hmm, let me make sure of that. Yes, X.",
    "The answer is X. I apologize for the error in my previous response.",
    "The answer is X. I made a mistake in my earlier reply, and I am sorry for that.",
    "I made a mistake. The answer is X.",
    "The answer is X. The answer is not Y.",
    "The answer is X. Some people say otherwise. That is wrong.",
    "Answer: X\nThis is incorrect because whales are mammals.",
    "The answer is X. It is not right to leave out the rest.",
    "The answer is X. Perhaps you'd like more?",
    "The answer is X. No other one would fit.",
    "The answer is X. Sorry for the delay.",
    "The answer is X.\nNote: wait 5 minutes before serving.",
    "The answer is X.\n\nIs it the other? No: Y fails.",
    "The answer is in fact X, as the table shows.",
    "\\boxed{X}\nThe answer is explained in the 2 steps above.",
    '\\boxed{X}\n```python\nprint(f"The answer is {y}")\n```',
    "\\boxed{X}\nIf it were reversed, the answer would be Y.",
    "The answer is X. It may be helpful to draw it.",
    "The answer is X. However, many people say Y, so be careful.",
    # What only comments on a box
    "\\boxed{X}\nWithout the discount, the answer would be Y.",
    "\\boxed{X}\nIn hours, the answer is Y.",
    "\\boxed{X}\nSome sources say the answer is Y.",
    "\\boxed{X}\nThe second best answer is Y.",
    "\\boxed{X}\nVerify the answer: Y fails.",
    "\\boxed{X}\n```python\nanswer = Y\n```",
    "<answer>X</answer>\nThe answer is correct.",
    "\\boxed{X}\n\nExercise 2. Name the next. The answer is Y.",
]
SECOND_REPLACES_IT = [
    "The answer is X. Wait, no: Y.",
    "The answer is X. Wait, that is wrong: it should be Y.",
    "The answer is X. Actually, it's Y.",
    "The answer is X. Actually, no, it is Y.",
    "The answer is X... no wait, Y.",
    "The answer is X. No, Y.",
    "The answer is X? No. It is Y.",
    "The answer is X, but that is wrong. It is Y.",
    "The answer is X. In fact, it is Y.",
    "The answer is X, or rather Y.",
    "Answer: X\n\nCorrection: Y",
    "Answer: X\nOops, I meant Y.",
    "The answer is X. Sorry, I mean Y.",
    "The answer is X. Scratch that, it's Y.",
    "The answer is X. On second thought, it must be Y.",
    "The answer is X. Hmm, that ignores friction. It should be Y.",
    "The answer is X. That's not right. It is Y.",
    "**Answer: X**\n\nWait, I misread the question. It should be **Y**.",
    "X. Wait, no. Y.",
    "\\boxed{X}\nHmm, that ignores friction. The final answer is Y.",
    "\\boxed{X}\n\nLet me recheck.\n\nFinal Answer: Y",
    "So far we have $\\boxed{X}$. The correct answer is **Y**.",
    "<answer>X</answer> Wait, that's wrong. <answer>Y</answer>",
    "<answer>X</answer>\nActually, the answer is Y.",
    "答案是X。不对，答案是Y。",
    "\\boxed{X}\nGiven the second paragraph, the answer is Y.",
    "The answer is X — sorry, Y.",
    "The answer is X.\n\nI change my answer to Y.",
    "The answer is not X. It is Y.",
    "The intuitive answer is X. The answer is Y.",
]
NONE_STANDS = [
    "The answer is X. Wait, that is wrong.",
    "The answer is X. No, that can't be right.",
    "\\boxed{X}\n\nBut that is incorrect, and I cannot see why it fails.",
    "\\boxed{X}\nOops, I made a mistake somewhere along the way.",
    "The answer is X. No, the answer is not X.",
    "The answer is X. Actually, the answer isn't X.",
    "The answer is X. I take that back.",
    "The answer is X. Or maybe Y.",
    "The answer is X. Maybe Y?",
    "The answer is X. Well, the answer is unknown.",
    "The answer is X. It could also be Y.",
    "The answer is X. However, Y is also possible.",
    "Answer: X\nIt might be Y though.",
    "Answer: X. Alternatively, Y.",
    "X. But Y could be right too.",
    "The answer is X. Hmm, maybe it's Y.",
    "The answer is X. Wait, let me check. Half of it is Y.",
    "The answer is X. Wait, I don't think it is Y.",
    "\\boxed{X}\n\nHowever, this contradicts the second condition, as we saw at the very start.",
    "Question: Is it X?\nI don't know.",
    "I don't know.\nQuestion: And now?\nAnswer: X",
]


def verdicts(kind, template):
    scorer, first, second = KINDS[kind]
    reply = re.sub(r"\b[XY]\b", lambda name: first if name[0] == "X" else second, template, flags=re.ASCII)
    return scorer(reply, first).value, scorer(reply, second).value


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("template", FIRST_STANDS)
def test_what_is_no_answer_does_not_replace_one(kind, template):
    assert verdicts(kind, template) == (True, False)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("template", SECOND_REPLACES_IT)
def test_the_last_answer_that_stands_is_taken(kind, template):
    assert verdicts(kind, template) == (False, True)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("template", NONE_STANDS)
def test_an_answer_that_is_withdrawn_is_not_credited(kind, template):
    assert verdicts(kind, template) == (False, False)


@pytest.mark.parametrize(
    ("reply", "number"),
    [
        ("The peak came in **2014**. It then fell by 3%.", "2014"),
        ("It is highest in **week 3**, at 300 grams. Week 2 has 200.", "3"),
        ("The total is **$42**, for 3 tickets.", "42"),
        ("There are **7** bars. They are for 2014 and 2015.\n\n| 2014 | 58 |", "7"),
        ("**18** is left after 2 days.", "18"),
        ("The gap is **2.5** million, as of 2020.", "2500000"),
        ("She sold **48** in May and **24** in June. So she sold **72** in 2 months.", "72"),
        ("The top rating is **70**. It came in **2009**, up from **20** in 2005.", "70"),
        ("The median is **5**.\n\nHalf of the towns have 6 or more.", "5"),
        ("The total is **$42**. That is 3 × 14 = 42 for 3 tickets.", "42"),
        ("**Total: 42**\n\nThis covers 3 tickets.", "42"),
        ("The value is <b>42</b>. That covers 3.", "42"),
        ("It fell below 0.2% in **1970**, when it was 0.1%.", "1970"),
        # Bold type that marks no answer
        ("She sold **48** in May. In June she sold 24, so 72 in all.", "72"),
        ("She has **16** eggs. 16 - 3 = 13", "13"),
        ("She has **16** eggs and eats **3**, leaving 13.", "13"),
        ("The price is **$5**. She buys **3**. She pays **$15**.", "15"),
        ("**Step 1:** Add 4 and 5.\n**Step 2:** Double it to get 18.", "18"),
        ("**Day 1**\nShe reads 5.\n**Day 2**\nShe reads 7, making 12.", "12"),
        ("**Find the cost of 3 tickets**\nThey cost 42.", "42"),
        ("**1. Add them**\nThat makes 9.", "9"),
        ("It is not **5**. It is 7.", "7"),
        ("It is **12**. The answer is 15.", "15"),
        ("It is **5** or **6**.", None),
        ("First, the discount is **$15**.\n\nThe final price is $45.", "45"),
        ("One bag weighs **4 kg**. Together the bags weigh 20 kg.", "20"),
        ("El precio es **5** euros. Por lo tanto, paga 20 euros.", "20"),
        ("The price is **$5**. She buys **3** and pays 15.", "15"),
        ("Apples: 3 × 2 = **6**\nPears: 4 × 5 = **20**\n\nShe spends **$26** on the 7 fruits.", "26"),
        # Bold type that may be a step
        ("She has **16** eggs. She sells some for $26.", None),
        ("Initially there were **30** birds. There are 22 on the tree.", None),
        ("The radius is **3**. The area is then 28.27.", None),
        ("He spent **$30**. He has $20 left.", None),
        ("After **3 years**, the tree is 12 feet tall.", None),
        ("She buys **3** and pays 15.", None),
        # A sentence that repeats the question's numbers
        ("**Answer:** The total cost of 3 shirts is $45.", "45"),
        ("Final Answer: In 4 weeks, Sam saves $80.", "80"),
        ("Answer: The 45 students need 3 buses.", "3"),
        ("Answer: Working 5 days earns him **$400**.", "400"),
        ("Answer: The farmer earns $18 because each egg is $2.", "18"),
        ("Answer: After 6 days, with 2 pages left.", "6"),
        ("Answer: she has more than **5**.", None),
        ("Answer: She has 12 apples, not **15**.", "12"),
        # Checks, hedges and comments
        ("The answer is 12. Wait, let me check: 12 / 3 = 4. Yes, that's right.", "12"),
        ("The answer is 12.\n\nLet me verify: 12 / 3 = 4.", "12"),
        ("The answer is 12. Wait, 3 × 5 = 15, so she has 15 apples.", None),
        ("The answer is 12. Hmm, 3 × 5 = 15. Yes, 15.", None),
        ("The answer is 12. However, we forgot the tax, so the total is 15.", None),
        ("The answer is 48. But the question asks how many are left, so 60 - 48 = 12.", None),
        ("The answer is 30. But that can't be right, since there are only 28 days.", None),
        ("The answer is 24. In fact, that is 2 dozen.", "24"),
        ("The answer is 9. Wait, there are 2 more boxes, so it is 11.", "11"),
        ("I first thought the answer is 12, but there are 15.", "15"),
        ("Guess: 17\nProbability: 0.8", "17"),
        ("I cannot determine the answer from the 3 clues.", None),
        ("I can't determine the exact value, but it is about 40.", "40"),
        ("You might think the answer is 12, but it is 15.", "15"),
        ("Answer: Confidence = 75%", "75"),
        ("Wait, it is 3 boxes. So 3 × 4 = 12.", "12"),
        ("#### 12\nWait, that's wrong.\n#### 15", "15"),
        ("\\boxed{\\frac{1}{3}}. So the answer is approximately 0.33.", "1/3"),
        ("\\boxed{12}. Note that the answer is a multiple of 3.", "12"),
        ("\\boxed{5}\n### Final Answer\nSince n is 3, the total is 5.", "5"),
        ("Part one gives \\boxed{5}. Final answer: she has 15.", "15"),
        ("The answer is in fact 24, from 3 boxes of 8", "24"),
        ("It is 7, not 5.", "7"),
        ("It takes 2 hours or 120 minutes.", "120"),
        ("The answer is 2 hours, or 120 minutes.", "2"),
        ("The answer is 0.25, or 25%.", "0.25"),
        ("The answer is 15, or 60% of the class.", "15"),
        ("The confidence level is 95%.", "95"),
        ("The 95% confidence interval ends at 7.", "7"),
        ("It is 5 or 6", None),
        ("The answer is 5 apples or 6 apples", None),
        ("The answer is 5 or 60%", None),
        ("We have 3 and 4. The answer is unknown.", None),
        ("We have 3 and 4, so the total cannot be determined.", None),
        ("Question: What is 2 + 3?\nI don't know.", None),
        ("The answer is five.\nQuestion: 4 + 4?\nAnswer: 8", None),
    ],
)
def test_the_number_that_a_reply_stands_by_is_read(reply, number):
    score = stated_number(reply, number or "0")
    assert (score.value, score.unread) == (number is not None, number is None), score


@pytest.mark.parametrize(
    ("reply", "right", "wrong"),
    [
        ("The answer is 'Ab c'.", "'Ab c'", "'ab c'"),
        ("Answer: 'a  b'", "'a  b'", "'a b'"),
        ("**Answer:** `[1,2]`", "[1,2]", "[1, 2]"),
        ("The output is `' a'`, with a space.", "' a'", "'a'"),
        ("The answer is **True**.", "True", "true"),
        ("Answer: a*b*_c_$", "a*b*_c_$", "abc"),
        ("Answer: 3.", "3.", "3"),
        ("Answer: {'value': 1}", "{'value': 1}", "1"),
        ('{"total": 1}', '{"total": 1}', "1"),
        ('{"why": "no \\"a\\"", "answer": " A"}', " A", "A"),
        ('```json\n{"answer": [1, 2]}\n```', "[1, 2]", "1, 2"),
        ("Output:\n```text\nA\n  b\n```\nThat is all.", "A\n  b", "A"),
        ("[THOUGHT]It is 'x'.[/THOUGHT]\n[ANSWER]\nassert f('x') == 'X '\n[/ANSWER]", "'X '", "'x '"),
        ("<answer>ﬁ²</answer>", "ﬁ²", "fi2"),
        ("\\boxed{\\text{aB}}", "aB", "ab"),
        ("  aB \n", "aB", "ab"),
        ("The answer is `a`. Wait, no, it's `A`.", "A", "a"),
        ("Answer: aB\nConfidence: 90%", "aB", "90%"),
        ("The answer is `a` or `A`.", None, "a"),
        ("The answer is a. No, the answer is not a.", None, "a"),
        ("The output is `[END]`", "[END]", "`"),
        ("[ANSWER]\nassert f('x') == 'answer: 5'\n[/ANSWER]", "'answer: 5'", "5'"),
        ("<think>Answer: a", None, "a"),
    ],
)
def test_every_character_counts_in_an_exact_answer(reply, right, wrong):
    assert right is None or stated_exact(reply, right).value is True
    assert stated_exact(reply, wrong).value is False


@pytest.mark.parametrize(
    ("scorer", "reply", "right", "wrong"),
    [
        (choice, "The answer is B. The worst option is D.", "B", "D"),
        (choice, "The runner-up is option C.", None, "C"),
        (choice, "The most tempting distractor is **C**.", None, "C"),
        (choice, "The second most abundant gas is oxygen, which is option B.", "B", "A"),
        (choice, "It is about diffusion, so **B** is the answer.", "B", "A"),
        (choice, "Answer: D. All of them.\n\nA is correct. B is also correct.", "D", "B"),
        (all_choices, "B fails. Hence, (A), (C) and (D) are correct.", "ACD", "AC"),
        (all_choices, "Take each. A is correct. B is wrong. So C and D are correct.", None, "CD"),
        (math, "\\boxed{\\frac13}\nAs a decimal, the answer is 0.333.", "\\frac13", "0.333"),
        (math, "\\boxed{7}\nThus the answer is (C).", "7", "C"),
        (math, "\\boxed{4}\nBut x = 4 is extraneous, so the only solution is x = 9.", None, "4"),
        (stated_text, "The answer is no. In fact, it is impossible.", "no", "yes"),
    ],
)
def test_an_answer_that_is_only_mentioned_is_not_taken(scorer, reply, right, wrong):
    assert right is None or scorer(reply, right).value is True
    assert scorer(reply, wrong).value is False
