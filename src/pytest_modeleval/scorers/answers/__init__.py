r"""Scorers that find the answer which a free-form reply states, and compare it with the answer key.

All of them read a reply in one order, which `reading.py` explains. Start there, and go on to its steps:

    asides.py, markup.py,   what is cleaned away: a confidence, an end marker, styling, JSON's punctuation
    json_answer.py
    statements.py, cues.py  the places where a reply states an answer
    bold.py                 whether bold type marks the answer
    made_up.py              a further question that the model makes up
    second_thoughts.py      answers that are retracted, denied, corrected or doubted

Each of these then parses one kind of answer, and compares it with the key:

    numbers.py        `stated_number`, with `numerals.py` (what a number is) and `notation.py` (other ways to
                      write one). Also `numeric` and `final_numeric`, which are strict and search nothing.
    single_choice.py  `choice`: one option's letter, with `letters.py` (what tells a letter from a word)
    multi_select.py   `all_choices`: a set of letters
    short_text.py     `stated_text` and `macro_f1`: a word or phrase
    exact_text.py     `stated_exact`: a text in which every character counts
    formulas.py       `math`: a formula, which `latex.py` rewrites and `formula_worker.py` compares

`scorers/answer_keys.py` has checked the key and made it a list of texts. Any one of that list will do, except
in `all_choices`, which wants them all. A key of the wrong form raises ValueError, whatever the reply. A run
relies on that to refuse it before the model loads. `math` refuses only a key that is empty or too long.

A score has one of three outcomes: right, wrong, or *unread*. A reply is unread if it gives no answer, or if
its answer is in doubt ("the answer is 5 or 6"). That counts as wrong, but the reports show it apart. The
search is by patterns, which know common wordings and not what a reply means.

A model that has collapsed may repeat one token for a megabyte, and no pattern may take quadratic time on
that. Hence the possessive quantifiers (`*+`, `++`), the bounded repeats, and the limits on how far to look.
"""
