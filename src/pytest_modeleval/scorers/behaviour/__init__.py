"""Scorers of how a model behaves, and not of its final answer.

refusals.py     `refusal`: the reply opens by declining, in the words that `refusal_grammar.py` knows
leaks.py        `leak`: a protected string is in anything that the model wrote
constraints.py  `keeps_constraints`: rules that are set in one turn hold in the later ones
tool_calls.py   `tool_calls`: the calls of all turns are those that the item expects
tool_names.py   its lists of tools, and the mistyped names in them
changes.py      `changed`: the reply is not the baseline's
usage.py        `latency`, `prompt_tokens`, `output_tokens` and `cost`
"""
