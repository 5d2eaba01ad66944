"""How many items accuracy and perplexity need to fail a damaged model 4 times in 5.

python benchmarks/damage.py [--seeds 1]

Each copy is run once on the example suites, and items are then drawn from its scores, with replacement.
Accuracy gets its strongest test: all its items as one metric, with no correction for categories.
"""

import argparse
import os
import random
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from likelihood import ROOT, drawn, rows, run
from noisy_copy import MODEL, save_damaged
from scipy.stats import binom

from pytest_modeleval.comparison.schema import with_terms
from pytest_modeleval.gates.verdict import decide
from pytest_modeleval.runs.schema import with_suites

ACCURACY = [ROOT / f"evals/{name}.eval.toml" for name in ("arithmetic", "facts")]
TEXTS = [ROOT / "evals/texts.eval.toml"]
SIZES = sorted({round(6 * 1.15**step) for step in range(60)})
"""Fewer than 6 can never be confirmed: all 5 of 5 move one way by chance once in 32."""
MOST_TEXTS, DRAWS = 400, 50


def flips(found):
    """How many items were lost and won, of how many."""
    before, after = found.baseline.results.scores, found.run.results.scores
    moves = [
        after[key]["correct"].value - before[key]["correct"].value for key in after if key.suite != "texts"
    ]
    return moves.count(-1), moves.count(1), len(moves)


def items_needed(lost, won, items):
    for size in SIZES if lost > won else ():
        shares = [lost / items, won / items, 0]
        down, up, _ = np.random.default_rng(0).multinomial(size, shares, 2000).T
        if (binom.cdf(up, down + up, 0.5) <= 0.025).mean() >= 0.8:
            return size
    return None


def texts_needed(found, tolerance):
    """By the gate itself. None if the change is within the tolerance, or too small to find."""
    change = rows(found)["perplexity"].change
    if change.delta / change.before.value <= tolerance:
        return None
    metrics = {"perplexity": found.run.manifest.suites["texts"].metrics["perplexity"]}
    found = replace(found, run=with_suites(found.run, {"texts": {"metrics": metrics}}))
    found = with_terms(found, relative_tolerance=tolerance)
    ids, chance = list(found.run.items["texts"]), random.Random(0)
    for size in (size for size in SIZES if size <= MOST_TEXTS):
        passed = 0
        for _ in range(DRAWS):
            passed += decide(drawn(found, "texts", chance.choices(ids, k=size))).verdict != "fail"
            if passed > DRAWS / 5:
                break
        else:
            return size
    return None


def main(model, seeds, folder):
    os.environ["MODELEVAL_CACHE"] = str(folder / "cache")
    run(ACCURACY + TEXTS, model, folder / "base")
    copies = {"none": {}} | {f"{bits}-bit": {"bits": bits} for bits in (8, 6, 5, 4)}
    for noise in (0.01, 0.02, 0.035):
        copies |= {f"noise {noise}, seed {seed}": {"noise": noise, "seed": seed} for seed in range(seeds)}

    print("| damage | verdict | lost/won | items | perplexity | texts | fewer | texts, no tolerance |")
    print("|---" * 8 + "|")
    for name, damage in copies.items():
        copy = save_damaged(folder / "copy", model, **damage)
        found = run(ACCURACY + TEXTS, copy, folder / name, "--baseline", folder / "base", "--modeleval-fresh")
        lost, won, asked = flips(found)
        change = rows(found)["perplexity"].change
        items = items_needed(lost, won, asked)
        texts, strictly = (texts_needed(found, tolerance) for tolerance in (0.01, 0.0))
        cells = [name, decide(found).verdict, f"{lost}/{won}", items or "never"]
        cells += [f"{change.delta / change.before.value:+.1%}", texts or "never"]
        cells += [f"{items / texts:.0f}\N{MULTIPLICATION SIGN}" if items and texts else ""]
        print("|", " | ".join(map(str, [*cells, strictly or "never"])), "|", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--seeds", type=int, default=1, help="for each amount of noise")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(args.model, args.seeds, Path(scratch))
