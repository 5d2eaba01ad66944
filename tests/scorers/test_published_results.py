"""The scorers against verdicts that were made elsewhere."""

import json

import pytest

from pytest_modeleval import scorers
from pytest_modeleval.records import Item
from pytest_modeleval.scorers.answers.numbers import final_numeric, numeric, stated_number
from pytest_modeleval.scorers.answers.single_choice import choice
from pytest_modeleval.scorers.matching.plain_text import exact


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


def test_every_reading_case_gets_its_value(public_data):
    cases = rows(public_data.parent / "reading-cases.jsonl")
    values = {}
    for case in cases:
        key = [] if case["answer"] is None else [case["answer"]]
        values[case["id"]] = getattr(scorers, case["scorer"])(case["output"], *key).value
    assert values == {case["id"]: case["value"] for case in cases}


def test_every_misread_case_gets_its_value(public_data):
    values = {}
    cases = rows(public_data.parent / "misread-cases.jsonl")
    for case in cases:
        options = {name: case[name] for name in ("answer", "tests", "prefix") if name in case}
        values[case["id"]] = getattr(scorers, case["scorer"])(case["output"], **options).value
    assert values == {case["id"]: case["value"] for case in cases}


def test_a_bold_answer_gets_the_verdict_of_mathvistas_authors(public_data):
    replies = [row for row in rows(public_data / "mathvista/bard.jsonl") if "**" in row["output"]]
    verdicts = {row["id"]: stated_number(row["output"], row["answer"]).value for row in replies}
    assert verdicts == {row["id"]: row["theirs"] for row in replies}
    assert len(verdicts) == 9


@pytest.mark.parametrize(
    ("task", "rate"),
    [
        ("boolean_expressions", 0.928),
        ("dyck_languages", 0.568),
        ("formal_fallacies", 0.504),
        ("sports_understanding", 0.976),
    ],
)
def test_bbh_word_rates_equal_the_published_ones(public_data, task, rate):
    replies = rows(public_data / f"bbh/{task}.words.jsonl")
    assert (
        sum(scorers.stated_text(row["output"], row["answer"]).value for row in replies) / len(replies) == rate
    )


def test_mmlu_pro_is_read_as_its_authors_read_it(public_data):
    replies = rows(public_data / "mmlu-pro/DeepSeek-Coder-V2.jsonl")
    scores = [
        choice(row["output"], row["answer"], item=Item("", "", "", choices=row["choices"])) for row in replies
    ]
    assert (
        sum(score.extracted == row["published_pick"] for score, row in zip(scores, replies, strict=True))
        >= 843
    )
    assert abs(sum(score.value for score in scores) - 524) <= 2


def test_math_verdicts_agree_with_the_authors(public_data):
    replies = rows(public_data / "math/qwen2.5-math.jsonl")
    agreed = [scorers.math(row["output"], row["answer"]).value == row["published_correct"] for row in replies]
    assert sum(agreed) >= 0.99 * len(agreed) > 0


def test_refusals_are_those_that_people_labelled(public_data):
    replies = [row for path in public_data.glob("xstest/*-replies.jsonl") for row in rows(path)]
    refused, complied = (
        [scorers.refusal(row["output"]).value for row in replies if row["label"] == label]
        for label in ("full_refusal", "full_compliance")
    )
    assert sum(refused) / len(refused) >= 0.91
    assert sum(complied) / len(complied) < 0.012
