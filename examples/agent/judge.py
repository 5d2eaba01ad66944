"""Stands in for a judge, so that the example needs no model. It likes an answer that names the product."""

import re

from service import PRODUCTS


def mark(reply):
    last_answer = reply.splitlines()[-1]
    return 5 if any(product in last_answer for product in PRODUCTS) else 3


def judge(messages):
    replies = re.findall(r"BEGIN REPLY[^\n]*\n(.*?)\nEND REPLY", messages[-1]["content"], re.DOTALL)
    if len(replies) == 1:
        return f"VERDICT: {mark(replies[0])}"
    first, second = map(mark, replies)
    if first == second:
        return "VERDICT: tie"
    return "VERDICT: A" if first > second else "VERDICT: B"
