r"""Scorers that find the answer which a free-form reply states, and compare it with the answer key.

    Half of 36 is 18, and 18 + 6 = 24. So the answer is **24** dollars.

    Question: What is 7 + 5?
    Answer: 12

This reply's answer is 24. The model then made up another question, as base models do, and 12 is no answer to
ours. The scorers here get to the 24 in the same three steps:

1. Narrow the reply to the region that answers our question (`region.py`). That drops the reasoning, the
   styling (`markup.py`) and any made-up question. A JSON reply becomes "Answer: 24" (`json_answer.py`).
2. Search the region, surest place first: the last `\boxed{...}` (`markup.py`), then what follows the last
   *cue*, such as "the answer is" (`cues.py`), and then a fallback that suits the kind of answer.
   `stated_number` and `math` also read a line such as `#### 24`, which is how GSM8K ends a solution.
3. Compare what was found with the key, which `scorers/answer_keys.py` has checked and made a list of texts.
   Any one of that list will do, except in `all_choices`, which wants them all.

A score has one of three outcomes: right, wrong, or *unread*. A reply is unread if the scorer finds no answer
in it, or finds two ("the answer is 5 or 6"). That counts as wrong, but the reports show it apart.

The search is by patterns, which know common wordings and not what a reply means. So a hedged or withdrawn
answer can be credited: "It is 5 or 6" is read as 6. Such limits are stated beside each rule.

A key of the wrong form raises ValueError, whatever the reply. A run relies on that to refuse it before the
model loads. The exception is `math`, which refuses only a key that is empty or too long.

Read the four files above first. Each of these then holds steps 2 and 3 for one kind of answer:

    numbers.py        `stated_number`, with `numerals.py` (what a number is) and `notation.py` (other ways to
                      write one). Also `numeric` and `final_numeric`, which are strict and search nothing.
    single_choice.py  `choice`: one option's letter
    multi_select.py   `all_choices`: a set of letters
    short_text.py     `stated_text` and `macro_f1`: a word or phrase
    formulas.py       `math`: a formula, compared by sympy in the child process of `formula_worker.py`

A model that has collapsed may repeat one token for a megabyte, and no pattern may take quadratic time on
that. Hence the possessive quantifiers (`*+`, `++`), the bounded repeats, and the limits on how far to look.
"""
