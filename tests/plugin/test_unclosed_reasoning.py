"""A template opens the reasoning, so a reply that is cut off inside it has no tag."""

import pytest

from tests.servers import FakeServer, completion, last_text

THINKER = """
    def say(messages):
        n = int(messages[-1]["content"].split()[-1])
        if n < 36:
            return {"output": f"Maybe {n}\\n\\nor", "finish_reason": "length"}
        return f"Hm.</think>{n}"
    """


def replies(project, name, finished, ending="Hm.</think>"):
    cut = [{"id": f"q{i}", "output": f"Maybe {i}", "finish_reason": "length"} for i in range(40 - finished)]
    project.rows(name, cut + [{"id": f"q{i}", "output": f"{ending}{i}"} for i in range(40 - finished, 40)])
    return name


@pytest.mark.parametrize("decoding", ["", '[decoding]\nstop = ["\\n\\n"]'])
def test_a_functions_cut_off_reasoning_is_no_answer(project, decoding):
    project.suite(f'scorer = "stated_number"\n{decoding}')
    project.write("thinker.py", THINKER)
    project.run("py:thinker:say", out="run")
    assert project.metric("run")["k"] == 4


def test_a_pipeline_that_returns_only_the_text_does_not_hide_it(project):
    project.suite('scorer = "stated_number"')
    project.write("thinker.py", THINKER)
    project.write("app.py", "def answer(question, model):\n    return model(question.prompt).text\n")
    project.run("py:thinker:say", "--modeleval-pipeline", "app:answer", out="run")
    assert project.metric("run")["k"] == 4


def test_an_endpoints_cut_off_reasoning_is_no_answer(project):
    def answer(body):
        n = int(last_text(body).split()[-1])
        return completion(f"Maybe {n}", "length") if n < 36 else f"Hm.</think>{n}"

    project.suite('scorer = "stated_number"')
    with FakeServer(answer) as server:
        project.run(server.model, out="run")
    assert project.metric("run")["k"] == 4


def test_the_baseline_is_marked_too_and_tells_when_no_reply_finished(project):
    project.suite('scorer = "stated_number"')
    result = project.run(replies(project, "b.jsonl", 0), baseline=replies(project, "a.jsonl", 30), out="run")
    assert (result.ret, project.metric("run")["k"], project.metric("run")["change"]["lost"]) == (1, 0, 30)


def test_a_model_that_does_not_reason_keeps_its_cut_off_answers(project):
    project.suite('scorer = "stated_number"')
    project.run(replies(project, "b.jsonl", 4, ""), baseline=replies(project, "a.jsonl", 40), out="run")
    assert project.metric("run")["k"] == 40


def test_a_suite_with_no_finished_reply_goes_by_the_others(project):
    project.suite('scorer = "stated_number"', n=30)
    project.suite('scorer = "stated_number"', name="rest")
    project.write("thinker.py", THINKER)
    project.run("py:thinker:say", out="run")
    right = [row["suite"] for row in project.read("run/scores.jsonl") if row["value"]]
    assert right == ["rest"] * 4


def test_a_smaller_budget_makes_no_answer_of_reasoning(project):
    from tokenizers import Tokenizer, models, pre_tokenizers

    tokenizer = Tokenizer(models.WordLevel({"?": 0}, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(project.write("words/tokenizer.json", "")))
    project.suite('scorer = "stated_number"\nbudgets = [2, 4]', n=1)
    project.rows("a.jsonl", [{"id": "q0", "output": "Maybe 0 </think> 0 it is"}])
    project.run("a.jsonl", "--modeleval-tokenizer", "words", out="run")
    scores = {row["metric"]: row["value"] for row in project.read("run/scores.jsonl")}
    assert [scores[name] for name in ("correct@2", "correct@4", "correct")] == [False, True, True]
