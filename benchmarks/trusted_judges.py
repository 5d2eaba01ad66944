"""How often a good judge that is only trusted tells no replies apart, so that an equal model is not gated.

    python -m benchmarks.trusted_judges

Every reply differs from the baseline's. Each row says how often the judge's verdict is not its usual one.
"""

import numpy as np

from pytest_modeleval.records import Reply
from tests.made_runs import GRADE, PAIRWISE, made_run, report_of

RUNS = 200
SIZES = (20, 100, 500)


def preferences(rng, size, unusual):
    outcomes = rng.choice([1, 0, -1], size, p=[unusual / 2, 1 - unusual, unusual / 2])
    return outcomes.tolist(), [0] * size, PAIRWISE


def marks(rng, size, unusual):
    after, before = rng.choice([4, 5], (2, size), p=[unusual, 1 - unusual]).tolist()
    return after, before, GRADE


def share_not_gated(verdicts, size, unusual):
    rng, not_gated = np.random.default_rng(0), 0
    for _ in range(RUNS):
        after, before, kind = verdicts(rng, size, unusual)
        run = made_run(after, before, metric=kind | {"trusted": "It is trusted."})
        for key in run.results.replies:
            run.results.replies[key] = Reply("another reply")
        not_gated += report_of(run).verdict == "ungated"
    return not_gated / RUNS


def main():
    print(f"| the judge | {' | '.join(f'{size} items' for size in SIZES)} |")
    print("|---" * (1 + len(SIZES)) + "|")
    for verdicts, label in ((preferences, "ties {:.0%} of pairs"), (marks, "gives {:.0%} of replies a 5")):
        for unusual in (0.5, 0.1, 0.02):
            shares = " | ".join(f"{share_not_gated(verdicts, size, unusual):.1%}" for size in SIZES)
            print(f"| {label.format(1 - unusual)} | {shares} |", flush=True)


if __name__ == "__main__":
    main()
