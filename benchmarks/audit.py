"""What `modeleval audit` finds, and what it costs: python -m benchmarks.audit [planted|gsm8k|time]

It reads GSM8K, and two models' replies to it, from ../shared/data.
"""

import random
import sys
import time
from argparse import Namespace
from contextlib import redirect_stdout
from dataclasses import replace
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.causes import gsm8k, rows
from pytest_modeleval.audit import command
from pytest_modeleval.cli import main
from pytest_modeleval.records import Row
from pytest_modeleval.runs.store import write_run
from tests.replied_runs import item, replied_run

WRONG_KEYS, COPIES, CONFLICTS = 100, 30, 5
TRAP = 0.3
"""How often a wrong reply is the item's one tempting mistake, which any model may make."""


def with_faults(items, chance):
    """The items, with faults planted. Also gives each item's true answer, and the ids of each fault."""
    chosen = chance.sample(range(len(items)), WRONG_KEYS + COPIES + CONFLICTS)
    items, true = list(items), {asked.id: int(asked.answer) for asked in items}

    def changed(asked, id_, answer):
        true[id_] = true[asked.id]
        return replace(asked, id=id_, answer=answer, row=Row(asked.row, id=id_, answer=answer))

    faults = {"wrong keys": [], "copies": [], "conflicts": []}
    for number, position in enumerate(chosen):
        asked = items[position]
        other_key = str(true[asked.id] + 1000)
        if number < WRONG_KEYS:
            items[position] = changed(asked, asked.id, other_key)
            faults["wrong keys"].append(asked.id)
        elif number < WRONG_KEYS + COPIES:
            items.append(changed(asked, f"copy-{asked.id}", asked.answer))
            faults["copies"].append(items[-1].id)
        else:
            items.append(changed(asked, f"conflict-{asked.id}", other_key))
            faults["conflicts"].append(items[-1].id)
    return items, true, faults


def simulated_run(name, items, true, accuracy):
    """Each model errs by itself, and gives one prompt one reply."""
    replies = []
    for asked in items:
        chance, answer = random.Random(f"{name} {asked.prompt}"), true[asked.id]
        if chance.random() > accuracy:
            answer += 1 if chance.random() < TRAP else chance.randrange(2, 500)
        replies.append(f"The answer is {answer}.")
    return replied_run(items, replies, model=name).alone()


def stored(runs, folder):
    paths = [Path(folder, run.manifest.subject.model.name) for run in runs]
    for path, run in zip(paths, runs, strict=True):
        path.mkdir()
        write_run(path, run, {})
    return paths


def audited(runs):
    with TemporaryDirectory() as folder:
        return command.run(Namespace(runs=stored(runs, folder), limit=0))


def found_of_planted(items, accuracies):
    """For each fault: how many were planted, listed, and proposed for `exclude`. Sound items too."""
    items, true, faults = with_faults(items, random.Random(0))
    runs = [simulated_run(f"model{n}", items, true, accuracy) for n, accuracy in enumerate(accuracies)]
    data = audited(runs).data["suites"]["quiz"]
    listed = {
        "wrong keys": {entry["id"] for entry in data["contradicted"] + data["never_given"]},
        "copies": {id_ for group in data["copies"] for id_ in group},
        "conflicts": {entry["id"] for group in data["conflicts"] for entry in group},
    }
    excluded = set(data["exclude"])
    counts = {
        name: (len(ids), len(listed[name] & set(ids)), len(excluded & set(ids)))
        for name, ids in faults.items()
    }
    sound = {asked.id for asked in items}.difference(*faults.values())
    return counts | {"sound items": (len(sound), len(listed["wrong keys"] & sound), len(excluded & sound))}


def planted():
    items, _ = gsm8k()
    for accuracies in ((0.95, 0.9, 0.85), (0.9, 0.85, 0.8), (0.8, 0.7, 0.6)):
        print(f"three models that are right on {accuracies}")
        for name, (count, listed, excluded) in found_of_planted(items, accuracies).items():
            print(f"  {count} {name}: {listed} listed, {excluded} proposed for exclude")


def real():
    items, _ = gsm8k()
    runs = []
    for model in ("6b_verification", "175b_finetuning"):
        replies = [row["output"] for row in rows(f"gsm8k/{model}.jsonl")]
        runs.append(replied_run(items, replies, model=model).alone())
    print(audited(runs).text)


def cost(size=100_000):
    stories, _ = gsm8k()
    items = [item(n, f"{stories[n % len(stories)].prompt} ({n})", str(n)) for n in range(size)]
    items, true, _ = with_faults(items, random.Random(0))
    with TemporaryDirectory() as folder:
        paths = stored([simulated_run(f"model{n}", items, true, 0.85) for n in range(3)], folder)
        del items, true
        started = time.process_time()
        with redirect_stdout(StringIO()):
            main(["audit", *map(str, paths)])
        print(f"three runs of {size} items: {time.process_time() - started:.1f} s of CPU, with reading them")


if __name__ == "__main__":
    parts = {"planted": planted, "gsm8k": real, "time": cost}
    for part in sys.argv[1:] or parts:
        parts[part]()
