"""The scorers against verdicts that were made elsewhere."""

import json

import pytest

from pytest_modeleval.scorers.letters import choice
from pytest_modeleval.scorers.numbers import final_numeric, numeric, stated_number
from pytest_modeleval.scorers.text import exact


def rows(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def test_every_reference_case_gets_its_verdict(public_data):
    scorers = {one.__name__: one for one in (choice, exact, final_numeric, numeric, stated_number)}
    cases = rows(public_data.parent / "scorer-cases.jsonl")
    verdicts = {case["id"]: scorers[case["scorer"]](case["output"], case["answer"]).value for case in cases}
    assert verdicts == {case["id"]: case["right"] for case in cases}


@pytest.mark.parametrize(("model", "right"), [("6b_verification", 515), ("175b_finetuning", 458)])
def test_gsm8k_verdicts_equal_the_authors(public_data, model, right):
    keys = {row["id"]: row["answer"].split("#### ")[-1] for row in rows(public_data / "gsm8k/test.jsonl")}
    replies = rows(public_data / f"gsm8k/{model}.jsonl")
    verdicts = {row["id"]: stated_number(row["output"], keys[row["id"]]).value for row in replies}
    assert verdicts == {row["id"]: row["published_correct"] for row in replies}
    assert (sum(verdicts.values()), len(verdicts)) == (right, 1319)


@pytest.mark.parametrize(("style", "rate"), [("cot", 0.872), ("direct", 0.636)])
def test_bbh_rates_equal_the_published_ones(public_data, style, rate):
    keys = {row["id"]: row["answer"] for row in rows(public_data / "bbh/date_understanding.jsonl")}
    replies = rows(public_data / f"bbh/date_understanding.{style}.jsonl")
    assert sum(choice(row["output"], keys[row["id"]]).value for row in replies) / len(replies) == rate
