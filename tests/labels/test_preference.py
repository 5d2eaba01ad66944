import pytest
from scipy.stats import binomtest

from pytest_modeleval.errors import Misuse
from pytest_modeleval.labels.preference import contests, describe
from pytest_modeleval.labels.review.cards import choice_cards, recall_answers
from pytest_modeleval.labels.schema import Rater, reply_hash
from pytest_modeleval.records import Reply
from pytest_modeleval.stats.intervals import wilson
from tests.labels.judged_runs import replying

NEW, OLD = (replying([f"{name} {n}" for n in range(60)] + ["same"]) for name in ("new", "old"))


def usual(number):
    return "new" if number < 36 else "old" if number < 50 else None


def choose(rater, rule=usual, count=None, human=True, runs=(NEW, OLD)):
    lines = []
    for card in choice_cards(contests(*runs).differing, count, 0, Rater(rater, human)):
        sides = {text.split()[0]: key for key, text in card.view()["replies"]}
        number = int(card.view()["replies"][0][1].split()[1])
        lines.append(card.label(sides.get(rule(number), "t")))
    return lines


def report(lines, runs=(NEW, OLD)):
    return describe(*runs, ["a", "b"], lines)[1]


def test_win_rate_leaves_out_ties():
    data = report(choose("first"))
    (found,) = data["raters"]
    assert (found["wins"], found["losses"], found["ties"], data["identical"]) == (36, 14, 10, 1)
    assert found["win_rate"] == pytest.approx({"rate": 0.72, **wilson(36, 50)._asdict(), "n": 50})
    assert found["p"] == pytest.approx(binomtest(36, 50).pvalue)
    assert "one person's preference" in data["summary"]


def test_naming_the_runs_the_other_way_round_mirrors_the_result():
    assert report(choose("first"), (OLD, NEW))["raters"][0]["wins"] == 14


def test_sides_are_shuffled():
    cards = choice_cards(contests(NEW, OLD).differing, None, 0, Rater("first", True))
    assert 20 <= sum(card.view()["replies"][0][1].startswith("new") for card in cards) <= 40


def test_a_rater_finds_their_earlier_choices():
    lines = choose("first")
    cards = choice_cards(contests(OLD, NEW).differing, None, 0, Rater("first", True))
    recall_answers(cards, lines)
    for card in cards:
        label = card.label(card.answer)
        assert label.better == next(line.better for line in lines if line.id == label.id)


@pytest.mark.parametrize(
    ("second", "confirmed"),
    [
        ({"rater": "second", "count": 50}, True),
        ({"rater": "second", "count": 49}, False),
        ({"rater": "second", "rule": lambda n: "new" if n % 2 else "old"}, False),
        ({"rater": "second", "human": False}, False),
        ({"rater": "FIRST "}, False),
    ],
)
def test_it_takes_a_second_person_who_agrees_on_50_items(second, confirmed):
    data = report(choose("first") + choose(**second))
    assert data["confirmed"] is confirmed
    assert (data["together"] and data["together"]["win_rate"]["n"]) == (50 if confirmed else None)


def test_a_cluster_counts_once():
    runs = [
        replying([f"{name} {n}" for n in range(30)], clusters=list("abc") * 10) for name in ("new", "old")
    ]
    assert report(choose("first", runs=runs), runs)["raters"][0]["p"] == pytest.approx(0.25)


def test_choices_do_not_carry_over_to_other_replies():
    assert report(choose("first"), (NEW, replying(["other"] * 61)))["raters"] == []


def using(tool, result="ok", saying="Done."):
    run = replying([""])
    for key in run.results.replies:
        call = {"id": "call00001", "function": {"name": tool, "arguments": {"order": 7}}}
        transcript = [
            {"role": "user", "content": run.items[key.suite][key.id].prompt},
            {"role": "assistant", "content": "", "tool_calls": [call], "output": "<think>hidden</think>"},
            {"role": "tool", "content": result},
            {"role": "assistant", "content": saying},
        ]
        run.results.replies[key] = Reply(saying, transcript=transcript, meta={"model": tool})
    return run


def for_the_refund(runs, lines=()):
    (card,) = choice_cards(contests(*runs).differing, None, 0, Rater("first", True))
    recall_answers([card], lines)
    return card, next(key for key, text in card.view()["replies"] if "refund" in text)


def test_the_same_words_after_other_tool_calls_are_another_reply():
    runs = using("refund"), using("cancel")
    card, key = for_the_refund(runs)
    shown = 'assistant: refund({"order": 7})\n\ntool: ok\n\nassistant: Done.'
    assert dict(card.view()["replies"])[key] == shown
    lines = [card.label(key)]
    assert [report(lines, order)["raters"][0]["wins"] for order in (runs, runs[::-1])] == [1, 0]
    assert report(lines, (using("delete"), runs[1]))["raters"] == []


def test_the_same_calls_are_the_same_reply_whatever_their_ids_and_results():
    assert contests(using("refund", "at 9:00"), using("refund", "at 9:01")) == ([], 1)
    runs = replying([""]), replying([""])
    for run, id_, arguments in zip(runs, "ab", ('{"x":1,"y":2}', {"y": 2, "x": 1}), strict=True):
        reply = Reply(tool_calls=[{"id": id_, "function": {"name": "add", "arguments": arguments}}])
        run.results.replies.update(dict.fromkeys(run.results.replies, reply))
    assert contests(*runs) == ([], 1)


def test_a_stored_choice_that_names_no_transcript_still_counts():
    runs = using("refund", saying="Refunded."), using("cancel")
    card, key = for_the_refund(runs)
    hashes = reply_hash(Reply("Refunded.")), reply_hash(Reply("Done."))
    lines = [card.label(key).model_copy(update={"replies": hashes, "better": hashes[0]})]
    assert report(lines, runs)["raters"][0]["wins"] == 1
    assert for_the_refund(runs, lines)[0].answer == key


def test_runs_with_nothing_in_common_are_refused():
    with pytest.raises(Misuse, match="no prompt in common"):
        contests(NEW, replying(["x"], name="other"))
