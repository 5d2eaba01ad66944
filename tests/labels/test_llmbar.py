"""LLMBar (Zeng et al. 2024) has pairs of replies, the authors' label, and judges' picks in each order."""

import json

import pytest

RECORDED_JUDGE = """
    import json, pathlib, re

    rows = [json.loads(line) for line in pathlib.Path("pairs.jsonl").read_text().splitlines()]

    def pick(messages):
        prompt = messages[0]["content"].replace("\\u200b", "")
        shown = re.findall(r"BEGIN REPLY . \\w+\\n(.*?)\\nEND REPLY", prompt, re.DOTALL)
        cue = re.search(r'"(VERDICT[-\\w]*): tie"', prompt)[1]
        for row in rows:
            for order, numbers in enumerate([(1, 2), (2, 1)]):
                outputs = [row[f"output_{number}"].strip() for number in numbers]
                if row["prompt"].strip() in prompt and outputs == [text.strip() for text in shown]:
                    return f"{cue}: {'AB'[numbers.index(row['picks']['JUDGE'][order])]}"
        raise LookupError("no such pair")
"""


def judged_by(judge, project, public_data):
    """The second outputs against the first, then the judge's check against the authors' labels."""
    rows = [
        json.loads(line) for line in (public_data / "llmbar/natural.jsonl").read_text("utf-8").splitlines()
    ]
    project.rows("pairs.jsonl", rows)
    project.write("recorded.py", RECORDED_JUDGE.replace("JUDGE", judge))
    project.suite(
        '[metrics]\nbetter = "preference"', rows=[{"id": row["id"], "prompt": row["prompt"]} for row in rows]
    )
    for number in (1, 2):
        project.rows(
            f"{number}.jsonl", [{"id": row["id"], "output": row[f"output_{number}"]} for row in rows]
        )
    project.run("2.jsonl", "--modeleval-judge=py:recorded:pick", baseline="1.jsonl", out="run")

    labels = [{"id": row["id"], "verdict": "won" if row["better"] == 2 else "lost"} for row in rows]
    project.rows("authors.jsonl", labels)
    assert project.cli("review", "run", "--import", "authors.jsonl", "--rater", "llmbar")[0] == 0
    [check] = json.loads(project.cli("judge-check", "run", "--json")[1])["metrics"]
    return rows, project.metric("run", "better")["head_to_head"], check


def test_gpt_4_is_right_in_both_orders_on_93_of_100(project, public_data):
    rows, pairs, check = judged_by("GPT-4", project, public_data)
    picks = [row["picks"]["GPT-4"] for row in rows]
    assert (pairs["won"], pairs["lost"]) == (picks.count([2, 2]), picks.count([1, 1]))
    assert (check["n"], check["agreement"]["rate"], check["checked"]) == (100, pytest.approx(0.93), True)
    assert (check["order_changed"], round(check["kappa"], 2)) == (5, 0.86)


def test_falcon_changes_its_pick_with_the_order_on_48(project, public_data):
    _, pairs, check = judged_by("Falcon", project, public_data)
    assert (pairs["judged"], pairs["order_changed"], pairs["tied"]) == (100, 48, 48)
    assert (check["order_changed"], check["checked"]) == (48, False)
    assert (check["agreement"]["rate"], round(check["kappa"], 2)) == (0.5, 0.32)
