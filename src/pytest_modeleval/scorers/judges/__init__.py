"""Scoring by a judge: a second model, which is asked about a reply.

rubric.py    the `judge` scorer: does the reply meet a rubric?
marks.py     the `grade` scorer: how well, from 1 to 5?
pairs.py     the `preference` scorer: is it better than the baseline's?
material.py  what all three show the judge of an item and its reply. Raters are shown the same
asking.py    the request, and how a reply is kept from writing its own verdict
verdicts.py  how the verdict is read from the judge's answer
"""
