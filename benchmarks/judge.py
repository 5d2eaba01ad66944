"""Have a model judge 100 NQ301 answers, and hold its verdicts against the data set's human labels.

    python benchmarks/judge.py
    python benchmarks/judge.py --judge HuggingFaceTB/SmolLM2-360M-Instruct

NQ301 is by Kamalloo et al. (2023), whose annotators made the labels. It also has GPT-4's verdicts,
made under the authors' own prompt, which are shown for the same answers.
"""

import argparse
import json
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pytest_modeleval.labels.agreement import Pair, describe, kappa_text, measure, yes_or_no
from pytest_modeleval.models.backend import ModelOptions, open_model
from pytest_modeleval.records import Item, Score
from pytest_modeleval.scorers.judges.rubric import judge
from pytest_modeleval.suites.tables import read_rows

RUBRIC = "The reply answers the question correctly. It may word the answer differently from the reference."


def sample(folder, count):
    """Rows with their accepted answers, the human label and GPT-4's."""
    questions = read_rows(folder / "NQ301_text-davinci-003_zeroshot.jsonl")
    answers = {found.row["question"]: found.row["answer"] for found in questions}
    gpt_4 = {
        (found.row["id"], found.row["model_answer"]): found.row["acceptable?"].lower()
        for found in read_rows(folder / "NQ301_gpt-4.tsv")
    }
    rows = [found.row for found in read_rows(folder / "NQ301_human.tsv")]
    return [
        row | {"answer": answers[row["question"]], "gpt_4": gpt_4.get((row["id"], row["model_answer"]))}
        for row in random.Random(0).sample(rows, count)
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--judge", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--data", type=Path, default=Path(__file__).parents[2] / "shared/data/nq301")
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--tokens", type=int, default=128, help="the judge's budget")
    parser.add_argument("--save", type=Path, help="a .jsonl file for every verdict and its reason")
    args = parser.parse_args()
    rows = sample(args.data, args.count)
    model = open_model(ModelOptions(args.judge, role="judge"), lambda key, compute: compute())

    def ask(request):
        return model.submit([request])[0].result()

    def score(row):
        item = Item("nq301", row["id"], row["question"])
        text, answer = row["model_answer"], row["answer"]
        try:
            return judge(text, answer, item=item, judge=ask, rubric=RUBRIC, judge_tokens=args.tokens)
        except ValueError as error:
            return Score(None, error=str(error))

    started = time.perf_counter()
    with ThreadPoolExecutor(len(rows)) as pool:
        scored = list(zip(rows, pool.map(score, rows), strict=True))
    print(f"{args.judge}: {len(rows)} answers in {time.perf_counter() - started:.0f} s")
    model.close()
    if args.save:
        lines = (row | {"judge": s.value, "why": s.why, "error": s.error} for row, s in scored)
        args.save.write_text("".join(json.dumps(line) + "\n" for line in lines))

    errors = Counter("cut off" if "cut off" in s.error else "unreadable" for _, s in scored if s.error)
    print(f"no verdict: {errors.total()} {dict(errors)}")
    pairs = [
        Pair(row["id"], row["acceptable?"].lower(), yes_or_no(s.value)) for row, s in scored if not s.error
    ]
    if pairs:
        print("\n".join(describe(pairs, measure(pairs), "human", "judge").lines))
    theirs = [Pair(row["id"], row["acceptable?"].lower(), row["gpt_4"]) for row in rows if row["gpt_4"]]
    print(f"\nGPT-4's published verdicts on these answers: kappa {kappa_text(measure(theirs).kappa)}")


if __name__ == "__main__":
    main()
