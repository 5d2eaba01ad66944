"""A template opens the reasoning, so a reply that is cut off inside it has no tag."""

import pytest

from tests.servers import FakeServer, completion, last_text

pytestmark = pytest.mark.slow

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


def opening_server(finishes):
    """Its template opens the reasoning. Item n needs 5 tokens if `finishes(n)`, and else 5,000."""

    def answer(body):
        *words, n = last_text(body).split()
        if words != ["say"] or finishes(int(n)):
            return f"Hm.</think>{n}"
        return completion(f"Maybe {n}", "length")

    return FakeServer(answer)


def test_shards_agree_with_the_whole_run(project):
    project.suite('scorer = "stated_number"', n=24)
    with opening_server(lambda n: n == 7) as server:
        project.run(server.model, out="whole")
        for number in (1, 2):
            project.run(server.model, f"--modeleval-shard={number}/2", out=f"s{number}")
    project.cli("merge", "s1", "s2", "--out", "merged")
    assert (project.metric("whole")["k"], project.metric("merged")["k"]) == (1, 1)
    assert project.content("merged") == project.content("whole")
    assert project.read("merged/manifest.json")["suites"]["quiz"]["opens_reasoning"] is True


@pytest.mark.parametrize("decoding", ["", '[decoding]\nstop = ["\\n\\n"]'])
def test_an_easy_question_tells_when_no_reply_finishes(project, decoding):
    project.suite(f'scorer = "stated_number"\n{decoding}', n=60)
    with opening_server(lambda n: False) as server:
        project.run(server.model, out="run")
    assert project.metric("run")["k"] == 0


def test_a_server_that_does_not_reason_keeps_its_cut_off_answers(project):
    def answer(body):
        return completion(last_text(body).split()[-1], "length" if body["max_tokens"] == 1 else "stop")

    project.suite("[decoding]\nmax_new_tokens = 1", n=12)
    with FakeServer(answer) as server:
        project.run(server.model, out="run")
    assert (project.metric("run")["k"], len(server.bodies)) == (12, 13)


def test_a_server_that_opens_reasoning_under_thinking_false_is_refused(project):
    def answer(body):
        return "Hm.</think>4" if body["max_tokens"] > 100 else completion("Maybe 4", "length")

    project.suite("[decoding]\nthinking = false\nmax_new_tokens = 30", n=3)
    with FakeServer(answer, sees_probes=True) as server:
        assert "reasons anyway" in project.refused(server.model)


@pytest.mark.parametrize(
    ("finished", "right"),
    [
        (lambda n: completion(f"Hm.</think>{n}"), 4),
        (lambda n: completion(n, reasoning_content="Hm."), 4),
        # Reasoning is kept from us, so any text is the answer.
        (completion, 12),
    ],
)
def test_under_thinking_true_cut_off_text_is_reasoning_if_the_server_shows_any(project, finished, right):
    def answer(body):
        n = last_text(body).split()[-1]
        return finished(n) if int(n) < 4 else completion(f"Maybe {n}", "length")

    project.suite('scorer = "stated_number"\n[decoding]\nthinking = true', n=12)
    with FakeServer(answer) as server:
        project.run(server.model, out="run")
    assert project.metric("run")["k"] == right


def test_under_thinking_true_a_file_with_no_finished_reply_has_no_answer(project):
    project.suite('scorer = "stated_number"\n[decoding]\nthinking = true')
    project.run(replies(project, "a.jsonl", 0), out="run")
    assert project.metric("run")["k"] == 0


@pytest.mark.parametrize("asks_first", [False, True])
def test_a_pipelines_canned_reply_is_not_reasoning(project, asks_first):
    project.suite('scorer = "stated_number"\npipeline = "app:answer"\n[decoding]\nstop = ["\\n\\n"]')
    project.write("thinker.py", THINKER)
    project.write(
        "app.py",
        f"""
        def answer(question, model):
            n = int(question.prompt.split()[-1])
            if n >= 10:
                return model(question.prompt)
            if {asks_first}:
                model(question.prompt)
            return str(n)
        """,
    )
    project.run("py:thinker:say", out="run")
    assert project.metric("run")["k"] == 10 + 4


def test_a_functions_canned_reply_is_not_reasoning(project):
    project.suite('scorer = "stated_number"\n[decoding]\nstop = ["\\n\\n"]')
    project.write("thinker.py", THINKER.replace("if n < 36:", "if n < 10: return str(n)\n        if n < 36:"))
    project.run("py:thinker:say", out="run")
    assert project.metric("run")["k"] == 10 + 4


def test_a_pipeline_with_a_client_of_its_own_does_not_hide_it(project):
    project.suite('scorer = "stated_number"\npipeline = "app:answer"')
    project.write("thinker.py", THINKER)
    project.write("app.py", "import thinker\ndef answer(question, _): return thinker.say(question.messages)")
    project.run("py:echo:wrong", out="run")
    assert project.metric("run")["k"] == 4


def test_only_the_turn_that_was_cut_off_is_unanswered_and_it_is_not_fed_back(project):
    project.suite('scorer = "stated_number"', rows=[{"turns": ["say 1", "say 38"], "answer": "38"}])
    project.write("thinker.py", THINKER)
    project.run("py:thinker:say", out="run")
    (reply,) = project.read("run/outputs.jsonl")
    assert [message["content"] for message in reply["transcript"]] == ["say 1", "", "say 38", "38"]
    assert (project.metric("run")["k"], project.metric("run", "answered")["k"]) == (1, 0)


def test_compare_agrees_with_pytest_where_only_the_baseline_can_tell(project):
    project.suite('scorer = "stated_number"')
    project.run(replies(project, "a.jsonl", 30), out="base")
    project.run(replies(project, "b.jsonl", 0), out="alone")
    project.run("alone", baseline="base", out="run")
    assert project.cli("compare", "base", "alone", "--out", "compared")[0] == 1
    assert project.metric("compared") == project.metric("run")
    assert project.metric("compared")["change"]["lost"] == 30


def test_a_probe_is_not_asked_again(project):
    project.suite('pipeline = "app:answer"', n=12)
    project.write("app.py", "import echo\ndef answer(q, model): return model(echo.right(q.messages))")
    assert project.metric(project.baseline("py:echo:right"))["k"] == 12
    assert len(project.calls()) == 2 * 12
