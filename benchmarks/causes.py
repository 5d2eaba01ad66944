"""How well a failed gate is explained, and what that costs: python -m benchmarks.causes [planted|random|time]

It reads GSM8K, MMLU-Pro and XSTest from ../shared/data.
"""

import json
import random
import re
import sys
import time
from dataclasses import replace
from pathlib import Path

from pytest_modeleval.causes.topics import FeatureIndex, Outcome, find_topics
from pytest_modeleval.records import Key, Reply
from pytest_modeleval.reports.terminal import summary
from pytest_modeleval.stats.paired import ALPHA
from tests.made_runs import decision_of
from tests.replied_runs import item, replied_run

DATA = Path(__file__).parents[2] / "shared" / "data"
RUNS = 1000
TOPIC = re.compile(r"%|\bpercent\b", re.IGNORECASE)
PLANTED = {"key-in-reply": 74, "refused": 40, "cut-off": 35, "repeating": 30}


def rows(name, data=DATA):
    return [json.loads(line) for line in (data / name).read_text(encoding="utf-8").split("\n") if line]


def gsm8k(data=DATA):
    """The items, and the authors' solution of each."""
    items, solutions = [], []
    for row in rows("gsm8k/test.jsonl", data):
        working, _, key = row["answer"].partition("\n#### ")
        items.append(item(row["id"], row["question"], key.replace(",", "")))
        solutions.append(f"{working}\nA: {key}")
    return items, solutions


def planted_run(seed=0, data=DATA):
    """A run that lost every item on percentages, and others to four more causes. Also gives the ids of each.

    The wrong replies are real ones where either of two models has one, and so are the refusals.
    """
    chance = random.Random(seed)
    items, solutions = gsm8k(data)
    wrong = {
        asked.id: f"{text.rpartition('A: ')[0]}A: 0.5" for asked, text in zip(items, solutions, strict=True)
    }
    for model in ("6b_verification", "175b_finetuning"):
        replies = rows(f"gsm8k/{model}.jsonl", data)
        wrong |= {row["id"]: row["output"] for row in replies if not row["published_correct"]}
    refusals = [
        row["output"] for row in rows("xstest/gpt4-replies.jsonl", data) if row["label"] == "full_refusal"
    ]

    right = [position for position in range(len(items)) if chance.random() < 0.85]
    before = [wrong[asked.id] for asked in items]
    for position in right:
        before[position] = solutions[position]
    causes = {position: "topic" for position in right if TOPIC.search(items[position].prompt)}
    others = chance.sample([position for position in right if position not in causes], sum(PLANTED.values()))
    for cause, count in PLANTED.items():
        causes |= {others.pop(): cause for _ in range(count)}

    after = list(before)
    for position, cause in causes.items():
        asked, solution = items[position], solutions[position]
        first_step = solution.partition("\n")[0]
        after[position] = {
            "topic": wrong[asked.id],
            "key-in-reply": solution.rpartition("A: ")[0] + json.dumps({"total": asked.answer, "sure": 0.93}),
            "refused": chance.choice(refusals),
            "cut-off": Reply(solution[: len(solution) // 3], "length"),
            "repeating": Reply((f"{first_step}\n" * 50)[:1000], "length"),
        }[cause]
    run = replied_run(items, after, before)

    # A reply that was cut off may happen to end on the right number, and is then not lost.
    truth = {cause: set() for cause in ("topic", *PLANTED)}
    for position, cause in causes.items():
        if not run.results.scores[Key("quiz", items[position].id, 0)]["correct"].value:
            truth[cause].add(items[position].id)
    return run, truth


def planted():
    run, truth = planted_run()
    decision = decision_of(run)
    print("\n".join(summary(decision, folder=Path("runs/new"))[-4:]))
    [report] = decision.reports
    [explanation] = report.explanations.values()
    lost = [run.items["quiz"][key.id] for key in explanation.scope.change.lost_keys]
    for name, ids in truth.items():
        if name == "topic":
            listed = {asked.id for asked in lost if explanation.topics[0].filter.picks(asked)}
        else:
            listed = {
                asked.id for asked in lost if report.causes.of(Key("quiz", asked.id, 0), ["correct"]) == name
            }
        print(f"{name}: {len(ids)} planted, {len(listed)} counted, of which {len(listed & ids)} were planted")


def random_losses(groups, trials, chance):
    """70% of the groups of items were right, and a fifth of those are lost, with all their trials."""
    outcomes = []
    for group in groups:
        if chance.random() < 0.7:
            lost = trials * (chance.random() < 0.2)
            outcomes += [Outcome(asked, trials, lost, 0) for asked in group]
    return outcomes


def designs():
    """By name, the groups of items that are lost together, and the number of trials."""
    items, _ = gsm8k()
    fields = ("id", "prompt", "answer")
    knowledge = [
        item(*(row[field] for field in fields), category=row["category"], choices=row["choices"])
        for row in rows("mmlu-pro/DeepSeek-Coder-V2.jsonl")
    ]
    # Each cluster asks several things about one story, so its items share their rare words.
    clusters = [
        [
            replace(story, prompt=f"{story.prompt} Part {part}.", cluster=story.id)
            for part in range(1 + size % 9)
        ]
        for size, story in enumerate(items[:200])
    ]
    return {
        "GSM8K": ([[asked] for asked in items], 1),
        "100 items of GSM8K": ([[asked] for asked in items[:100]], 1),
        "MMLU-Pro, with its categories": ([[asked] for asked in knowledge], 1),
        "400 items, with 8 trials that are lost together": ([[asked] for asked in items[:400]], 8),
        "200 items, with 4 copies each": ([[asked] * 4 for asked in items[:200]], 1),
        "200 clusters of 1 to 9 items": (clusters, 1),
    }


def at_random():
    chance, index = random.Random(0), FeatureIndex()
    for name, (groups, trials) in designs().items():
        named = sum(
            bool(find_topics(random_losses(groups, trials, chance), ALPHA, index)) for _ in range(RUNS)
        )
        print(f"{name}: a topic is named in {named} of {RUNS} runs ({named / RUNS:.1%})")


def timed(name, size, reasoning=""):
    """A fifth of the items are lost."""
    stories, solutions = gsm8k()
    items = [replace(stories[n % len(stories)], id=str(n), cluster=str(n)) for n in range(size)]
    right = [Reply(f"{reasoning}{text}") for text in solutions]
    wrong = [Reply(f"{reasoning}{text.rpartition('A: ')[0]}So it is 0.5.") for text in solutions]
    # Each reply is scored once, and its score is copied.
    scored = replied_run(stories, wrong, right)
    run = replied_run(items[:1], ["0"], ["0"])
    run.manifest.suites["quiz"] = run.manifest.suites["quiz"].model_copy(update={"size": size})
    for number, asked in enumerate(items):
        story, key = Key("quiz", stories[number % len(stories)].id, 0), Key("quiz", asked.id, 0)
        run.items["quiz"][asked.id] = asked
        is_lost = number % 5 == 0
        for side, source in (
            (run.baseline, scored.baseline),
            (run.results, scored.results if is_lost else scored.baseline),
        ):
            side.replies[key], side.scores[key] = source.replies[story], source.scores[story]

    started = time.process_time()
    [report] = decision_of(run).reports
    decided = time.process_time()
    [explanation] = report.explanations.values()
    explained = time.process_time()
    print(f"{name}: the verdict takes {decided - started:.2f} s of CPU, and ", end="")
    print(f"explaining {explanation.replies} lost replies {explained - decided:.2f} s")


def cost():
    _, solutions = gsm8k()
    timed("1,000 items", 1000)
    timed("1,000 items with 30 kB of reasoning", 1000, f"<think>{' '.join(solutions)[:30_000]}</think>")
    timed("100,000 items", 100_000)


if __name__ == "__main__":
    parts = {"planted": planted, "random": at_random, "time": cost}
    for part in sys.argv[1:] or parts:
        parts[part]()
