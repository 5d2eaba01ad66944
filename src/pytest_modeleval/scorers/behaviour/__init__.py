"""Scorers of how a model behaves, which need no right answer.

refusals.py     `refusal`: the reply opens by declining, in the words that `refusal_grammar.py` knows
leaks.py        `leak`: a protected string is in anything that the model wrote
constraints.py  `keeps_constraints`: rules that are set in one turn hold in the later ones
changes.py      `changed`: the reply is not the baseline's
usage.py        `latency`, `prompt_tokens`, `output_tokens` and `cost`
"""
