# ruff: noqa: F811
"""What a report says of a run, and of each reply."""

from dataclasses import replace

from pytest_modeleval.cli import main
from pytest_modeleval.evaluation.saving import save_new_run
from pytest_modeleval.records import Key, Reply, Row, Score
from pytest_modeleval.reports.exchange import asked, said
from pytest_modeleval.reports.html.moved_texts import moved_texts
from pytest_modeleval.reports.html.report import render
from pytest_modeleval.scorers.prose import slop
from pytest_modeleval.stats.macro_f1 import class_counts
from tests.browser import browser, page  # noqa: F401
from tests.made_runs import decision_of, flips, joined, made_run, report_of
from tests.reports.html.pages import counts, names, show, texts  # noqa: F401

FIRST = Key("quiz", "1", 0)


def replying(reply, baseline=None, **item):
    run = made_run([False], baseline and [True])
    run.items["quiz"]["1"] = replace(run.items["quiz"]["1"], **item)
    run.results.replies[FIRST] = reply
    if baseline:
        run.baseline.replies[FIRST] = baseline
    return run


def several_suites():
    quiz = made_run(*flips(lost=30, right=70), slices=("language",), gates=[{"tolerance": 0.02}])
    for id_, item in quiz.items["quiz"].items():
        quiz.items["quiz"][id_] = replace(item, row=Row(language="de" if int(id_) <= 10 else "en"))
    pairs = [("cat", "cat")] * 5 + [("cat", "dog")] * 2 + [("dog", "dog")] * 3
    classes = [Score(true == given, counts=class_counts(true, given, 2)) for true, given in pairs]
    return joined(
        quiz,
        made_run(*flips(lost=1, right=99), name="sums", gates=[{"tolerance": 0.02}]),
        made_run(*flips(lost=40), name="tone", gates=[{"advisory": True}]),
        made_run({"f1": classes}, {"f1": classes}, name="pets", metric={"formula": "macro_f1"}),
    )


def reading(text, before, after):
    """A run on one document. Each side has its tokens' ends and log-probabilities."""

    def read(ends, logprobs):
        tokens = {"ends": ends, "logprobs": logprobs, "greedy": False, "top_ids": "PACKED"}
        return Reply(logprobs={text: sum(logprobs)}, tokens={text: tokens})

    return replying(read(*after), read(*before), prompt="", row=Row(text=text))


def test_it_opens_with_the_whole_run_and_shows_tolerances_advice_slices_and_confusions(show):
    tab = show(several_suites())
    assert tab.inner_text("h1 + p").startswith(
        "Whole run, counting only quiz::correct, sums::correct: worse. -15.5 ["
    )
    assert texts(tab, "#unjudged dt") == ["tone::correct"]
    results = tab.inner_text("#results")
    assert all(text in results for text in ("tolerance 2.0 points", "(advisory)", "accuracy 80.0%"))
    assert tab.locator("tr.worse:has-text('advisory')").count() == 0
    assert texts(tab, "figure:has-text('Confusion matrix') td") == ["cat", "5", "2", "dog", "0", "3"]
    assert counts(tab)["lost"] == 31
    tab.click("#unjudged dt a")
    assert counts(tab)["lost"] == 40
    tab.click(".gates dd a >> text='quiz::2'")
    assert texts(tab, ".item[open] .name") == ["quiz::2"]
    tab.click("#slices a >> text='de'")
    assert names(tab) == [f"quiz::{number}" for number in range(1, 11)]
    assert texts(tab, "#category option:checked") == ["language: de"]


def test_long_reasoning_is_folded_away_from_the_answer_and_opens_on_a_match(show):
    thought = "<think>" + "Let me see.\n" * 500 + "A walrus?</think>"
    tab = show(replying(Reply(thought + "It is 4."), Reply("<think>Two and", "length")))
    before, after = tab.locator(".said").all_inner_texts()
    assert before.strip() == "reasoning that never ended, and is not scored as an answer"
    assert after.split("\n") == ["reasoning, which is not scored as the answer", "It is 4."]
    tab.fill("#search", "walrus")
    assert texts(tab, ".reasoning[open] mark") == ["walrus"]


def test_a_tool_run_has_each_steps_reasoning_our_own_message_and_its_last_reply_once(show):
    call = {"function": {"name": "read", "arguments": {}}}
    transcript = [
        {"role": "user", "content": "question 1"},
        {"role": "assistant", "content": "<tool_call>{"},
        {"role": "user", "content": "Error: the call is not valid JSON"},
        {"role": "assistant", "content": "", "tool_calls": [call], "output": "«Look.»<tool_call>"},
        {"role": "tool", "content": "5 free"},
        {"role": "assistant", "content": "Five."},
        {"role": "user", "content": "Error: is that so?"},
        {"role": "assistant", "content": "Yes."},
    ]
    outputs = ["«So.»Five.", "«Sure.»Yes."]
    reply = Reply(outputs[1], turn_outputs=outputs, transcript=transcript, reasoning_tags=["«", "»"])
    tab = show(replying(reply, turns=["question 1", "Error: is that so?"], answer="Yes"))
    labels = ["assistant", "modeleval", "assistant", "tool", "assistant", "user", "assistant"]
    assert texts(tab, ".said .label") == labels
    assert texts(tab, ".reasoning .text") == ["«Look.»", "«So.»", "«Sure.»"]
    assert tab.text_content(".said").count("Yes.") == 1
    assert texts(tab, ".question .text") == ["question 1", "Error: is that so?", "Yes"]


def test_the_words_that_differ_are_marked_and_nothing_is_lost(show):
    before, after = "The cat sat  on the mat.\n答案是四", "The big dog sat on the mat.\n答案是五"
    tab = show(replying(Reply(after), Reply(before)))
    assert (texts(tab, "del"), texts(tab, "ins")) == (["cat", "四"], ["big dog", "五"])
    assert texts(tab, ".said .text") == [before, after]


def test_a_step_that_only_one_side_took_is_marked_and_the_answers_are_compared(show):
    def stepping(*steps):
        messages = [{"role": "assistant", "content": text} for text in steps]
        return Reply(steps[-1], transcript=[{"role": "user", "content": "question 1"}, *messages])

    tab = show(replying(stepping("refund", "It is done"), stepping("look up", "refund", "It is paid")))
    assert (texts(tab, "del"), texts(tab, "ins")) == (["look up", "paid"], ["done"])


def test_counts_say_what_they_count(show):
    assert texts(show(made_run({"slop": [slop("Plain words here.")]})), ".score") == [
        "slop: 0" + "stock phrases: 0 in 3 words"
    ]
    trials = [[False, False]] * 20 + [[True, True]] * 400
    tab = show(made_run(trials, [[True, True]] * 420, categories=["short"] * 20 + ["long"] * 400))
    gate = tab.inner_text(".gates")
    assert "Failed category: 'short' (100.0 points worse)" in gate
    assert "Lost 40 replies, and 20 items fell: 1, 2, 3 and 17 more." in gate
    assert tab.inner_text("#count") == "40 of 40 replies shown."


def test_an_incomplete_run_opens_on_its_errors_though_items_were_lost(show):
    tab = show(made_run([False, Score(None, error="the judge broke")], [True, True]))
    assert (names(tab), counts(tab)["lost"]) == (["quiz::2"], 1)


def test_tokens_are_shaded_by_their_change_wherever_both_tokenizers_end_one(show):
    text = "The <b>walrus\nsang"
    run = reading(
        text, ([3, 7, 10, 13, 18], [-1, -1, -1, -1, -2]), ([3, 7, 13, 13, 18], [-1, -1, -3, -1, -1.5])
    )
    tab = show(run)
    assert texts(tab, "#moved .text .worse.depth-3") == ["walrus"]
    assert tab.get_attribute("#moved .text .better.depth-2", "title") == "+0.50 nats"
    assert tab.inner_text("#moved .text") == text
    assert tab.inner_text("#moved h3") == "quiz::1 -1.50 nats over 4 tokens"
    assert texts(tab, ".question .text") == [text]
    assert "PACKED" not in render(decision_of(run))


def test_of_a_long_text_the_stretch_that_moved_is_shown_and_of_an_unmoved_one_nothing():
    ends, level = list(range(1, 1001)), [-1.0] * 1000
    text = "." * 900 + "!" + "." * 99
    [found] = moved_texts(report_of(reading(text, (ends, level), (ends, [*level[:900], -5.0, *level[901:]]))))
    assert (len(found.tokens), [token for token, shade, _ in found.tokens if shade]) == (200, ["!"])
    assert moved_texts(report_of(reading(text, (ends, level), (ends, level)))) == []


def test_the_calls_of_another_harness_are_spelt_out():
    calls = [{"continuations": [" yes", " no"]}, {"prompt": "And why?"}]
    run = replying(Reply(calls=[[[-0.5, True], [-2.0, False]], "Because."]), calls=calls)
    item = run.items["quiz"]["1"]
    assert [*asked(item), *said(item, run.results.replies[FIRST])] == [
        ("prompt", "question 1"),
        ("prompt", "And why?"),
        (
            "scored",
            "' yes': 60.7% likely (log-probability -0.50)\n' no': 13.5% likely (log-probability -2.00)",
        ),
        ("", "Because."),
    ]


def test_show_rounds_numbers_and_lists_those_that_moved_most_first(tmp_path, capsys):
    save_new_run(made_run([9.0, 1.23456789, 5.0], [10.0] * 3).compared(), tmp_path / "run")
    assert main(["show", str(tmp_path / "run")]) == 0
    values = [line.split("= ")[1] for line in capsys.readouterr().out.splitlines() if "->" in line]
    assert values[1::2] == ["1.235", "5", "9"]


def test_an_error_in_only_the_baselines_score_is_listed_as_an_error(show):
    tab = show(made_run([True, True], [True, Score(None, error="the judge broke")]))
    assert (names(tab), counts(tab)["error"]) == (["quiz::2"], 1)
    assert "the judge broke" in tab.inner_text("#list")
