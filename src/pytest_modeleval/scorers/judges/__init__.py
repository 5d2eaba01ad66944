"""Scoring by a judge: a second model, which is asked whether a reply meets a rubric.

rubric.py  the `judge` scorer, and what the judge is shown of an item
asking.py  the prompt and the request, and how the verdict is read from the judge's answer
"""
