"""An agent with a loop and a memory of its own, and a simulated user, through whole runs."""

import json
from collections import Counter

import pytest

from tests.servers import FakeServer, completion
from tests.support import MODEL

pytestmark = pytest.mark.slow

AGENT = """
    import json, pathlib, time

    heard = {}

    def agent(messages, conversation):
        text = messages[-1]["content"]
        with open("turns.jsonl", "a") as log:
            log.write(json.dumps([conversation, text]) + "\\n")
        trouble = pathlib.Path("trouble")
        if trouble.exists() and text == "refund 2":
            time.sleep(3600) if trouble.read_text() == "hang" else 1 / 0
        heard.setdefault(conversation, []).append(text)
        name, number = text.split()
        call = {"function": {"name": name, "arguments": json.dumps({"order": number})}}
        steps = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": "ok"}]
        return {"output": ", ".join(heard[conversation]), "messages": steps, "meta": {"cost": 1}}

    def old(conversation, **keywords):
        return f"{conversation[-1]['content']} {sorted(keywords)}"
"""
MODEL_NAME = "py:shop:agent"
METRICS = 'metrics.correct = "exact"\nmetrics.calls = { scorer = "tool_calls", match = "exact" }\n'


def task(number, second="refund"):
    turns = [f"find {number}", f"{second} {number}"]
    calls = [{"name": turn.split()[0], "arguments": {"order": str(number)}} for turn in turns]
    return {"id": f"q{number}", "turns": turns, "answer": ", ".join(turns), "expected_calls": calls}


@pytest.fixture
def shop(project):
    project.write("shop.py", AGENT)
    project.suite(METRICS, rows=[task(number) for number in range(4)])
    return project


def conversations(project):
    """By id, the turns that the agent has heard since this was last asked."""
    log, by_id = project.path / "turns.jsonl", {}
    for conversation, text in project.read(log.name) if log.exists() else ():
        by_id.setdefault(conversation, []).append(text)
    log.unlink(missing_ok=True)
    return by_id


def all_right(project, run):
    return [project.metric(run, name)["rate"] for name in ("correct", "calls")] == [1, 1]


def test_each_turn_is_sent_once_with_trials_latency_xdist_shards_and_a_live_baseline(shop):
    single = {"id": "one", "prompt": "find 9", "answer": "find 9", "expected_calls": [{"name": "find"}]}
    rows = [task(0), task(1), single, single | {"id": "copy"}]
    shop.suite(f'trials = 2\n{METRICS}metrics.time = "latency"', rows=rows)
    once = Counter(2 * [tuple(row.get("turns") or [row["prompt"]]) for row in rows])

    assert shop.run(MODEL_NAME, "-n", 2, baseline=MODEL_NAME, out="whole").ret == 0
    both_sides = conversations(shop)
    assert Counter(map(tuple, both_sides.values())) == once + once

    for shard in (1, 2):
        shop.run(MODEL_NAME, "--modeleval-shard", f"{shard}/2", out=f"part{shard}")
    in_shards = conversations(shop)
    assert Counter(map(tuple, in_shards.values())) == once
    assert not in_shards.keys() & both_sides.keys()
    assert shop.cli("merge", "part1", "part2", "--out", "merged")[0] == 0

    assert shop.run("merged", "--baseline", "whole", "--baseline", "merged", out="again").ret == 0
    assert conversations(shop) == {}
    assert all(all_right(shop, run) for run in ("whole", "merged", "again"))


def test_a_conversation_comes_from_the_cache_whole_or_not_at_all(shop):
    cached = (MODEL_NAME, "--modeleval-revision", "1")
    shop.baseline(*cached, out="first")
    conversations(shop)
    shop.baseline(*cached, out="second")
    assert (conversations(shop), shop.read("second/manifest.json")["reused"]) == ({}, 8)
    assert shop.content("first") == shop.content("second")

    shop.suite(METRICS, rows=[task(0, "cancel"), task(1), task(2), task(3)])
    shop.baseline(*cached, out="third")
    assert list(conversations(shop).values()) == [["find 0", "cancel 0"]]
    assert shop.read("third/manifest.json")["reused"] == 6
    assert all_right(shop, "third")


@pytest.mark.parametrize("trouble", ["raise", "hang"])
def test_a_broken_conversation_is_not_retried_and_resumes_from_its_start_under_a_new_id(shop, trouble):
    shop.write("trouble", trouble)
    limit = ["--modeleval-timeout", 5] if trouble == "hang" else []
    assert shop.run(MODEL_NAME, *limit, out="run").ret == 1
    before = conversations(shop)
    assert (shop.verdict("run"), sorted(map(len, before.values()))) == ("incomplete", [2] * 4)

    (shop.path / "trouble").unlink()
    assert shop.run(MODEL_NAME, "--modeleval-resume", out="run").ret == 0
    [(conversation, turns)] = conversations(shop).items()
    assert (turns, conversation in before) == (["find 2", "refund 2"], False)
    assert all_right(shop, "run")


def test_only_a_further_parameter_of_that_name_gets_the_id(shop):
    shop.suite(n=1)
    shop.run("py:shop:old", out="run")
    assert shop.read("run/outputs.jsonl")[0]["output"] == "say 0 ['decoding', 'seed', 'tools']"


def test_a_pipeline_reads_the_row_less_all_that_scores_it_and_keeps_the_agent_s_steps(shop):
    shop.write(
        "around.py",
        """
        def run(question, model):
            reply = model(f"find {question['Customer ID']}")
            reply.meta["row"] = sorted(question.row)
            return reply if question.id == "q0" else {"output": reply.text, "meta": reply.meta}
        """,
    )
    keys = """
        pipeline = "around:run"
        answer = "find {{ row['worked out'] }}"
        metrics.correct = "exact"
        metrics.calls = { scorer = "tool_calls", match = "exact" }
        metrics.polite = { scorer = "contains", any = ["{{ word }}"] }
        metrics.shape = "regex"
    """
    hidden = {"worked out": "7", "word": "find", "pattern": "7", "expected_total": 1, "solution": "7"}
    shop.suite(keys, n=2, customer_id="7", expected_calls=[{"name": "find"}], **hidden)
    shop.baseline(MODEL_NAME, out="run")
    assert [row["meta"]["row"] for row in shop.read("run/outputs.jsonl")] == [
        ["customer_id", "id", "prompt"]
    ] * 2
    assert all_right(shop, "run")


OWN_CLIENT = """
    import shop

    def run(question, model, conversation):
        return shop.agent(question.messages, conversation)

    def both(question, model, conversation):
        shop.agent([{"content": f"note {question.id}"}], conversation)
        return model(question.messages)
"""


def test_a_pipeline_that_takes_the_id_hears_each_turn_once_with_latency_and_in_shards(shop):
    shop.write("own.py", OWN_CLIENT)
    rows = [task(number) for number in range(4)]
    shop.suite(f'pipeline = "own:run"\ntrials = 2\n{METRICS}metrics.time = "latency"', rows=rows)
    for shard in (1, 2):
        shop.run("py:shop:old", "--modeleval-shard", f"{shard}/2", out=f"part{shard}")
    assert sorted(conversations(shop).values()) == sorted(2 * [row["turns"] for row in rows])
    assert shop.cli("merge", "part1", "part2", "--out", "merged")[0] == 0
    assert all_right(shop, "merged")


def test_such_a_pipeline_shares_its_id_with_an_agent_whose_recording_it_never_starts_on(shop):
    shop.write("own.py", OWN_CLIENT)
    for second in ("refund", "cancel"):
        shop.suite(f'pipeline = "own:both"\n{METRICS}', rows=[task(0, second)])
        shop.baseline(MODEL_NAME, "--modeleval-revision", "1", out=second)
        assert list(conversations(shop).values()) == [["note q0", "find 0", "note q0", f"{second} 0"]]


def test_malformed_messages_and_expected_calls_name_their_item(shop):
    shop.write("odd.py", "def agent(messages): return {'output': 'x', 'messages': [{'content': 'x'}]}")
    result = shop.run("py:odd:agent", out="run")
    assert (shop.verdict("run"), shop.metric("run", "calls").get("rate")) == ("incomplete", None)
    assert "item q0: py:odd:agent returned `messages` that are not in OpenAI's format" in result.stdout.str()

    shop.suite(METRICS, rows=[task(0), task(1) | {"expected_calls": [{"name": "find", "args": {}}]}])
    refusal = shop.refused(MODEL_NAME)
    assert all(part in refusal for part in ("line 2", "unknown key 'args'", '["q1"]'))
    assert conversations(shop) == {}


# A simulated user.

USERS = """
    def customer(messages):
        number = messages[0]["content"].split("Order ")[1][0]
        return [f"find {number}", f"refund {number}", "END_OF_CONVERSATION"][len(messages) // 2]

    def other(messages):
        return customer(messages)

    def broken(messages):
        raise OSError("down")
"""
WITH_A_USER = f'{METRICS}metrics.cost = "cost"\n[user]\ngoal = "Order {{{{ order }}}} is broken."\n'
CUSTOMER = ("--modeleval-user", "py:users:customer", "--modeleval-user-revision", "1")


@pytest.fixture
def shop_with_a_user(shop):
    shop.write("users.py", USERS)
    rows = [task(number) | {"turns": None, "order": number} for number in range(4)]
    rows[0]["prompt"] = "find 0"
    shop.suite(WITH_A_USER, rows=rows)
    return shop


def test_a_simulated_user_is_stored_and_must_be_the_baseline_s(shop_with_a_user):
    shop = shop_with_a_user
    assert "--modeleval-user" in shop.refused(MODEL_NAME)
    base = shop.baseline(MODEL_NAME, *CUSTOMER)
    assert sorted(conversations(shop).values()) == [task(number)["turns"] for number in range(4)]
    assert (all_right(shop, base), shop.metric(base, "cost")["mean"]) == (True, 2)
    user = shop.read("base/manifest.json")["suites"]["quiz"]["user"]
    assert (user["model"]["name"], user["max_turns"], "{goal}" in user["prompt"]) == (CUSTOMER[1], 10, True)
    shown = shop.cli("show", base, "q1")[1]
    assert all(part in shown for part in ("Order 1 is broken.", "user: find 1", "user: refund 1", "made:"))

    other = ("--modeleval-user", "py:users:other")
    assert "the simulated user's model" in shop.refused(MODEL_NAME, *other, baseline=base)
    assert shop.run(MODEL_NAME, *other, "--modeleval-vary", "user", baseline=base, out="other").ret == 0
    assert "the simulated user's model" in shop.cli("compare", base, "other")[1]
    conversations(shop)

    assert shop.run(base, baseline=base, out="again").ret == 0
    assert shop.read("again/manifest.json")["suites"]["quiz"]["user"] == user
    suite = shop.path / "evals/quiz.eval.toml"
    suite.write_text(suite.read_text() + "max_turns = 3")
    assert "the simulated user's max_turns" in shop.refused(MODEL_NAME, *CUSTOMER, baseline=base)
    suite.write_text(suite.read_text().replace("max_turns = 3", "").replace("broken", "late"))
    assert "goal of item" in shop.refused(MODEL_NAME, *CUSTOMER, baseline=base)
    assert conversations(shop) == {}


def test_a_user_that_may_have_changed_serves_only_a_baseline_that_is_run_alongside(shop_with_a_user):
    shop, unknown = shop_with_a_user, CUSTOMER[:2]
    alongside = shop.run(MODEL_NAME, *unknown, baseline=MODEL_NAME, out="base")
    assert (alongside.ret, "no --modeleval-user-revision" in alongside.stdout.str()) == (0, True)
    conversations(shop)

    assert "with --modeleval-user-revision" in shop.refused(MODEL_NAME, *unknown, baseline="base")
    assert "with --modeleval-user-revision" in shop.refused("base", *unknown, baseline=MODEL_NAME)
    assert "revision 1 now" in shop.refused(MODEL_NAME, *CUSTOMER, baseline="base")
    assert conversations(shop) == {}
    assert shop.run(MODEL_NAME, *unknown, "--modeleval-vary", "user", baseline="base", out="later").ret == 0
    assert "perhaps another now" in shop.cli("compare", "base", "later")[1]


def test_a_user_is_cached_under_its_revision(shop_with_a_user):
    shop = shop_with_a_user
    shop.write("users.py", USERS.replace("number = ", "open('asked', 'a').write('x'); number = "))
    asked = []
    for number, revision in enumerate("112"):
        shop.baseline(MODEL_NAME, *CUSTOMER[:3], revision, out=f"run{number}")
        asked.append(len((shop.path / "asked").read_text()))
    assert asked == [11, 11, 22]


def test_rules_hold_in_every_turn_with_a_simulated_user(shop_with_a_user):
    shop = shop_with_a_user
    rule = {"scorer": "regex", "pattern": "refund 1", "lower_is_better": True}
    rows = [{"id": f"q{number}", "order": number, "rules": [rule]} for number in range(2)]
    keys = 'metrics.kept = "keeps_constraints"\nuser.goal = "Order {{ order }} is broken."'
    shop.suite(keys, rows=rows)
    shop.baseline(MODEL_NAME, *CUSTOMER, out="run")
    reasons = [row["why"] for row in shop.read("run/scores.jsonl")]
    assert reasons == ["every rule held", "turn 2 breaks the regex rule of turn 1"]


def test_a_user_behind_an_endpoint_from_the_project_s_defaults_in_shards(shop_with_a_user, monkeypatch):
    shop, scope = shop_with_a_user, {}
    exec((shop.path / "users.py").read_text(), scope)

    def customer(body):
        is_a_probe = "Order " not in body["messages"][0]["content"]
        return completion("Hello" if is_a_probe else scope["customer"](body["messages"]))

    with FakeServer(customer) as server:
        shop.write("pyproject.toml", f'[tool.modeleval]\nuser = "{server.model}"')
        for shard in (1, 2):
            shop.run(MODEL_NAME, "--modeleval-shard", f"{shard}/2", baseline=MODEL_NAME, out=f"part{shard}")
    assert shop.cli("merge", "part1", "part2", "--out", "merged")[0] == 0
    assert all_right(shop, "merged")
    assert len(conversations(shop)) == 8


def test_the_user_s_failure_is_an_error(shop_with_a_user):
    result = shop_with_a_user.run(MODEL_NAME, "--modeleval-user", "py:users:broken", out="run")
    assert shop_with_a_user.verdict("run") == "incomplete"
    assert "item q0: the simulated user gave no message" in result.stdout.str()
    assert all(row["value"] is None for row in shop_with_a_user.read("run/scores.jsonl"))


@pytest.mark.usefixtures("real_model")
def test_the_real_model_holds_a_conversation_with_a_simulated_user(project):
    keys = """
        decoding.max_new_tokens = 24
        metrics.paris = { scorer = "contains", any = ["Paris"], turns = "any" }
        user = { goal = "{{ goal }}", max_turns = 2, decoding = { stop = ["\\n", ". "] } }
    """
    goal = "You want to learn the capital of France, and then what to see there."
    project.suite(keys, rows=[{"goal": goal, "prompt": "What is the capital of France?"}])
    project.baseline(MODEL, "--modeleval-user", MODEL, out="run")
    [reply] = project.read("run/outputs.jsonl")
    assert [message["role"] for message in reply["transcript"]] == ["user", "assistant"] * 2
    assert all(message["content"].strip() for message in reply["transcript"])
    assert project.metric("run", "paris")["rate"] == 1
    assert reply["output_tokens"] <= 2 * 24
    assert project.read("run/manifest.json")["suites"]["quiz"]["user"]["model"]["backend"] == "transformers"


# Published results.

WRITING_TOOLS = [
    *("book_reservation", "cancel_reservation", "send_certificate"),
    *("update_reservation_baggages", "update_reservation_flights", "update_reservation_passengers"),
]
TAU_BENCH = f"""
trials = 4
user.goal = "{{{{ goal }}}}"
[metrics]
expected = "tool_calls"
writes = {{ scorer = "tool_calls", match = "exact", only = {json.dumps(WRITING_TOOLS)} }}
"""


def test_tau_bench_s_traces_give_its_published_figures(project, public_data):
    file = public_data / "tau-bench/gpt-4o-airline.jsonl"
    traces = [json.loads(line) for line in file.read_text(encoding="utf-8").split("\n") if line]
    tasks = {
        one["id"]: {"id": one["id"], "goal": one["goal"], "expected_calls": one["expected"]} for one in traces
    }
    project.suite(TAU_BENCH, rows=list(tasks.values()))
    project.baseline(file, out="calls")
    assert (project.metric("calls", "expected")["k"], project.metric("calls", "writes")["k"]) == (76, 77)
    rewards = {(one["id"], one["trial"]): one["reward"] == 1 for one in traces}
    writes = [row for row in project.read("calls/scores.jsonl") if row["metric"] == "writes"]
    assert sum(row["value"] == rewards[row["id"], row["trial"]] for row in writes) == 187

    keys = """
        trials = 4
        answer = "1.0"
        user.goal = "{{ goal }}"
        metrics = { each = "exact", all = { scorer = "exact", trials = "all" } }
    """
    project.suite(keys, rows=list(tasks.values()))
    project.rows("rewards.jsonl", [one | {"output": str(one["reward"])} for one in traces])
    project.baseline("rewards.jsonl", out="rewards")
    row = project.metric("rewards", "all")
    assert (row["k"], row["n"]) == (10, 50)
    pass_hat_k = {k: round(figure["rate"], 3) for k, figure in row["trials"]["pass_hat_k"].items()}
    assert {"1": project.metric("rewards", "each")["rate"]} | pass_hat_k == {
        "1": 0.420,
        "2": 0.273,
        "3": 0.220,
        "4": 0.200,
    }
