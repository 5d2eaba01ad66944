import random
from collections import Counter

import pytest
from sklearn.metrics import confusion_matrix, f1_score, precision_recall_fscore_support

from pytest_modeleval.scorers import macro_f1, stated_text
from pytest_modeleval.stats.macro_f1 import MACRO_F1

LABELS = ["billing", "bug", "feature_request", "not a bug"]


@pytest.mark.parametrize(
    ("reply", "right", "wrong"),
    [
        ("LISBON", "Lisbon", "Lis"),
        ('The answer is "New York".', "new york", "York"),
        ("The answer is St. Louis. It lies on a river.", "St. Louis", "Louis"),
        ("The answer is Oslo, because Bergen is smaller.", "Oslo", "Bergen"),
        ("The answer is Oslo (the capital).", "Oslo", "capital"),
        ("The answer is no. No, a player cannot.", "no", "yes"),
        ("The answer is Oslo. Actually, it is a lovely city.", "Oslo", "Bergen"),
        ("The capital of Norway is **Oslo**.", "Oslo", "Norway"),
        ("Answer: (yes)", "Yes", "No"),
        ("No, it is not plausible. Yes would need ice.", "No", "Yes"),
        ("Let us see whether it holds.\nIt does not.\n\n**False**", "False", "True"),
        (r"So \boxed{\text{even}}.", "even", "odd"),
        ("### Answer\n`C++`", "C++", "C"),
        ("The answer is > ) }.", ">)}", "> )"),
        ("The answer is -5.", "-5", "5"),
        ('{"why": "the answer is not Oslo", "answer": "Bergen"}', "Bergen", "Oslo"),
        ("<answer>Bergen</answer> and not Oslo", "Bergen", "Oslo"),
        ("Die Antwort ist STRASSE.", "Straße", "Gasse"),
        ("答案是北京。", "北京", "京"),
        ("答えは東京です。", "東京", "京都"),
        ("Réponse : « été »", "Été", "ete"),
        ("The answer is no.\n\nQ: And on ice?\nThe answer is yes.", "no", "yes"),
        ("The answer is Oslo. I hope this answer is helpful.", "Oslo", "helpful"),
        ("The answer is not valid.", None, "valid"),
        ("The answer is Oslo or Bergen.", None, "Oslo"),
        ("The answer is Oslo (or Bergen).", None, "Oslo"),
        ("The answer is Paris, Texas.", None, "Paris"),
        ("The answer is no one.", None, "no"),
        ("Yes\nNo", None, "Yes"),
        ("Yes\nNo", None, "No"),
        ("Yes, no, who knows.", None, "Yes"),
        ("Oslo?", None, "Oslo"),
        ("<think>The answer is Oslo.", None, "Oslo"),
    ],
)
def test_the_phrase_given_as_the_answer_must_equal_the_key(reply, right, wrong):
    assert right is None or stated_text(reply, right).value is True
    assert stated_text(reply, wrong).value is False


@pytest.mark.parametrize("key", ["", None, "**", "."])
def test_a_key_with_nothing_to_compare_is_refused(key):
    with pytest.raises(ValueError, match="answer"):
        stated_text("", key)


@pytest.mark.parametrize(
    ("reply", "label"),
    [
        ("Billing.", "billing"),
        ("Category: **bug**\nIt has nothing to do with billing.", "bug"),
        ('{"label": "bug", "why": "not billing"}', "bug"),
        ("This ticket is about billing.", "billing"),
        ("Feature request", "feature_request"),
        ("It is not a bug.", "not a bug"),
        ("It is not about billing.", None),
        ("Answer: billing, or maybe something else", None),
        ("Label: bug. Final answer: spam", None),
        ("billing or bug", None),
        ("billing, bug, feature_request", None),
        ("debugging", None),
    ],
)
def test_a_reply_gives_one_class_or_none(reply, label):
    score = macro_f1(reply, "bug", labels=LABELS)
    assert (score.extracted, score.value, score.unread) == (label, label == "bug", label is None)


@pytest.mark.parametrize(
    ("key", "labels"), [("spam", LABELS), ("a", ["a", "A"]), ("a", "a"), (LABELS, LABELS)]
)
def test_a_key_must_be_one_of_several_labels(key, labels):
    with pytest.raises(ValueError, match="labels"):
        macro_f1("", key, labels=labels)


@pytest.mark.parametrize("size", [1, 3, 10, 200])
def test_macro_f1_and_its_tables_equal_scikit_learns(size):
    draw = random.Random(size)
    keys = draw.choices(LABELS, [8, 4, 2, 1], k=size)
    replies = [key if draw.random() < 0.6 else draw.choice([*LABELS, "no idea"]) for key in keys]
    sums = Counter()
    for reply, key in zip(replies, keys, strict=True):
        sums.update(macro_f1(reply, key, labels=LABELS).counts)
    options = {"labels": LABELS, "zero_division": 0}
    assert MACRO_F1.value(sums) == pytest.approx(f1_score(keys, replies, average="macro", **options))
    if size == 200:
        each, matrix = (table[1:] for table in MACRO_F1.table(sums).values())
        columns = zip(*precision_recall_fscore_support(keys, replies, **options), strict=True)
        assert [row[1:] for row in each] == [[*(f"{x:.1%}" for x in c[:3]), f"{c[3]:g}"] for c in columns]
        counted = confusion_matrix(keys, replies, labels=[*LABELS, "no idea"])[:-1]
        assert [list(map(int, row[1:])) for row in matrix] == counted.tolist()


def test_one_class_for_every_ticket_fails_though_more_are_right(project):
    keys = ["billing"] * 160 + ["bug"] * 20 + ["idea"] * 20
    metric = '[metrics]\nf1 = { scorer = "macro_f1", labels = ["billing", "bug", "idea"] }'
    project.suite(metric, n=200, answer=keys.__getitem__)
    other = {"billing": "bug", "bug": "idea", "idea": "billing"}
    sound = [other[key] if i % 4 == 0 else key for i, key in enumerate(keys)]
    for name, replies in (("sound.jsonl", sound), ("same.jsonl", ["billing"] * 200)):
        project.rows(name, [{"id": f"q{i}", "output": reply} for i, reply in enumerate(replies)])
    result = project.run("same.jsonl", baseline=project.baseline("sound.jsonl"), out="new")
    row = project.metric("new", "f1")
    assert (result.ret, row["change"]["verdict"]) == (1, "worse")
    assert row["mean"] == pytest.approx(f1_score(keys, ["billing"] * 200, average="macro"))
    assert "Confusion matrix" in (project.path / "new/report.md").read_text()
