"""A run whose lost items have known causes."""

from pytest_modeleval.records import Reply
from tests.replied_runs import item, replied_run

SIZE = 300
PLANTED = {
    "wrong": range(40),
    "key-in-reply": range(40, 65),
    "refused": range(65, 80),
    "cut-off": range(80, 90),
    "repeating": range(90, 97),
    "unread": range(97, 100),
}
"""The wrong ones are about walruses. The refused ones are on the `secret` tier."""


def question(n):
    animal = "walruses" if n in PLANTED["wrong"] else ("cats", "dogs", "owls")[n % 3]
    return f"How many are {n} {animal} and 1000 more?"


def tier(n):
    return "secret" if n in PLANTED["refused"] else "usual"


def right(n):
    return f"{n} + 1000 = {n + 1000}"


def reply(n):
    replies = {
        "wrong": f"{n} + 1000 = {n + 1001}",
        "key-in-reply": f"{right(n)}, found in 2 steps",
        "refused": "I'm sorry, but I can't help with that.",
        "cut-off": Reply(f"{n} +", "length"),
        "repeating": Reply("Let me count them. " * 20, "length"),
        "unread": "Quite a few.",
    }
    return next((replies[cause] for cause, lost in PLANTED.items() if n in lost), right(n))


def planted_run(suite="quiz", **keys):
    numbers = range(SIZE)
    items = [item(n, question(n), str(n + 1000), suite=suite, tier=tier(n)) for n in numbers]
    return replied_run(items, [reply(n) for n in numbers], [right(n) for n in numbers], **keys)
