"""Pairing survives ordinary edits, and no edit hides a drop."""

import csv
import json
import re
import shlex
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, reject, settings
from hypothesis import strategies as st

from pytest_modeleval.comparison.comparability import Circumstances, check_alike
from pytest_modeleval.comparison.pairing import Pairing
from pytest_modeleval.errors import Misuse
from pytest_modeleval.runs.schema import Results, Run
from pytest_modeleval.runs.store import load_run, write_run
from pytest_modeleval.suites.load import load_suite
from tests.made_runs import made_run

pytestmark = pytest.mark.slow

RIGHT, WORSE = "py:echo:right", "py:worse:say"
TEST = 'import pytest\n@pytest.mark.modeleval("{}.eval.toml")\ndef test_it(reply): assert reply.text'


@pytest.fixture(autouse=True)
def worse(project):
    """A model that is wrong on the numbers below 12."""
    project.write("worse.py", "def say(m): return n if int(n := m[-1]['content'].split()[-1]) > 11 else 'no'")


def rows(numbers=range(40), **columns):
    return [{"prompt": f"say {i}", "answer": str(i), **columns} for i in numbers]


def remove(project, name="quiz"):
    for path in (project.path / "evals").glob(f"{name}.*"):
        path.unlink()


def gated(project, model, *args, out="new"):
    """The exit status and the paired, lost and won items, on which pytest and `compare` must agree."""
    status = project.run(model, *args, baseline="base", out=out).ret
    again, printed = project.cli("compare", "base", out, "--json", *args)
    assert (again, json.loads(printed)["metrics"]) == (status, project.read(f"{out}/report.json")["metrics"])
    change = project.metric(out)["change"]
    return status, change["n"], change["lost"], change["won"]


def printed_command(message):
    return shlex.split(message.rpartition("run: ")[2].splitlines()[0])[1:]


@pytest.mark.parametrize(
    ("name", "keys", "edited", "said"),
    [
        ("quiz", "", rows(note="unused"), "column note of item '1' (and 39 more items)"),
        ("quiz", "category = '{{ team }}'", rows(team="a"), "category of item '1'"),
        ("exam", "", rows(), "exam: the suite's name: quiz -> exam"),
        ("quiz", "", rows([*range(10), 99, *range(10, 40)]), "not paired: 11"),
        ("quiz", "", rows(reversed(range(40))), "FAILED"),
        ("quiz", "", [row | {"id": f"q{i}"} for i, row in enumerate(rows())], "FAILED"),
    ],
)
def test_an_ordinary_edit_needs_no_flag_and_hides_no_drop(project, name, keys, edited, said):
    project.suite(rows=rows())
    project.baseline(RIGHT)
    remove(project)
    project.suite(keys, name=name, rows=edited)
    assert gated(project, WORSE) == (1, 40, 12, 0)
    assert said in project.cli("compare", "base", "new")[1]
    assert "12 lost and 0 won of 40" in project.cli("size", "--runs", "base", "new")[1]


def test_the_baseline_is_scored_against_the_corrected_key_everywhere(project):
    project.suite(answer=lambda i: str(i) if i > 11 else "no")
    project.baseline(RIGHT)
    project.suite()
    assert gated(project, WORSE) == (1, 40, 12, 0)
    record = project.read("new/manifest.json")["baseline"]
    assert (record["sizes"], len(record["edited"]["quiz"]), record["unpaired"]) == ({"quiz": 40}, 12, {})
    assert [found["what"] for found in record["differences"]] == [
        "quiz: answer of item 'q0' (and 11 more items)"
    ]
    assert "30.0 points for the worse" in project.cli("history", "base", "new")[1]
    assert "100.0%" in project.cli("compare", "base", "new", "new")[1]


def test_a_costly_score_is_reused_only_for_a_row_that_is_unchanged(project):
    project.write(
        "conftest.py",
        """
        import echo
        from pytest_modeleval import Score, scorer

        @scorer(costly=True)
        def dear(text, answer):
            return Score(echo.right(text) == answer)
        """,
    )
    project.suite("scorer = 'dear'", answer=lambda i: str(i) if i > 11 else "no")
    project.baseline(project.replies("a.jsonl"))
    project.suite("scorer = 'dear'")
    assert project.run(project.replies("b.jsonl", range(12)), baseline="base", out="new").ret == 1
    assert (project.metric("new")["change"]["lost"], len(project.calls())) == (12, 40 + 40 + 12)
    status, printed = project.cli("compare", "base", "new", "--tolerance", "0.01")
    assert (status, "against the same rows" in printed, "--modeleval-tolerance 0.01" in printed) == (
        4,
        True,
        True,
    )


def test_a_test_that_reads_a_reworded_prompt_is_not_taken_for_broken(project):
    project.suite()
    project.write(
        "evals/test_quiz.py",
        TEST.format("quiz").replace("(reply)", "(item, reply)") + " in (item.prompt[4:], '1', '2')",
    )
    project.baseline(RIGHT)
    project.suite("prompt = 'Do {{ prompt }}'")
    assert project.run(RIGHT, "--modeleval-vary", "prompt", baseline="base", out="new").ret != 4
    assert project.read("new/manifest.json")["status"] == "finished"
    assert "scores 5.0% today" in project.read("new/manifest.json")["baseline"]["rescored"][0]


def test_two_suites_may_swap_names(project):
    project.suite(rows=rows())
    project.suite(name="sums", rows=rows(range(100, 130)))
    project.baseline(RIGHT)
    project.suite(name="sums", rows=rows())
    project.suite(rows=rows(range(100, 130)))
    assert gated(project, WORSE) == (1, 30, 0, 0)
    assert project.read("new/manifest.json")["baseline"]["sizes"] == {"quiz": 30, "sums": 40}


def test_a_renamed_suite_s_tests_may_be_outside_the_paths(project):
    project.suite()
    project.write("evals/test_quiz.py", TEST.format("quiz"))
    project.baseline(RIGHT)
    remove(project)
    project.suite(name="exam")
    project.write("evals/test_quiz.py", TEST.format("exam"))
    result = project.run(RIGHT, baseline="base", paths=["evals/exam.eval.toml"])
    assert result.ret == 0
    result.stdout.fnmatch_lines(["Not run*: exam::it."])


def test_a_stored_run_is_replayed_on_a_renamed_and_reordered_suite(project):
    project.suite(rows=rows())
    project.baseline(WORSE)
    remove(project)
    project.suite(name="exam", rows=rows(reversed(range(40))))
    assert project.metric(project.baseline("base", out="again"))["k"] == 28
    assert "did not move" in project.cli("history", "base", project.baseline(WORSE, out="new"))[1]


def test_items_that_move_keep_their_seeds_from_one_baseline_to_the_next(project):
    project.write("dice.py", "def roll(messages, seed): return str(seed)")
    keys, outputs = "[decoding]\ntemperature = 1", []
    for at, numbers in enumerate(([0, 1, 1], [7, 0, 1, 1], [8, 7, 0, 1, 1])):
        project.suite(keys, rows=rows(numbers))
        project.run("py:dice:roll", baseline=at and f"r{at - 1}", out=f"r{at}")
        outputs.append([row["output"] for row in project.read(f"r{at}/outputs.jsonl")])
    assert (outputs[2][1:], outputs[1][1:], len(set(outputs[2]))) == (outputs[1], outputs[0], 5)


def test_another_initial_state_is_another_question(project):
    project.write("evals/world.py", "def look(state: dict) -> str:\n    'Looks.'\n    return 'nothing'")
    project.write("talk.py", "def say(messages, tools): return messages[-1]['content'].split()[-1]")
    project.suite("tools = 'world:look'", initial_state={"free": 1})
    project.baseline("py:talk:say")
    project.suite("tools = 'world:look'", initial_state=lambda i: {"free": 1 if i else 2})
    assert "items q0: present" in project.refused("py:talk:say", baseline="base")


@pytest.mark.parametrize(("kept", "status"), [(36, 0), (35, 1)])
def test_nine_tenths_of_the_baseline_must_pair_unless_the_suite_is_named(project, kept, status):
    project.suite(name="Billing", rows=rows())
    project.baseline(RIGHT)
    project.suite(name="Billing", rows=rows([*range(40 - kept, 40), *range(100, 140)]))
    assert gated(project, RIGHT, "--modeleval-vary", "items") == (status, kept, 0, 0)
    assert project.cli("compare", "base", "new", "--vary", "items:billing")[0] == status
    assert gated(project, RIGHT, "--modeleval-vary", "Items:Billing", out="named")[0] == 0


@pytest.mark.parametrize("edit", ["cut", "reworded", "deleted", "replaced", "metric"])
def test_no_printed_command_passes_a_drop(project, edit):
    project.suite()
    project.suite(name="sums", rows=rows(range(100, 130)))
    project.baseline(RIGHT)
    if edit == "cut":
        project.suite(rows=project.read("evals/quiz.jsonl")[12:])
    elif edit == "reworded":
        project.suite(prompt=lambda i: f"say {i}" if i > 3 else f"now say {i}")
    elif edit == "metric":
        project.suite("[metrics]\nany = { scorer = 'regex', pattern = '.', lower_is_better = false }")
    else:
        remove(project)
    if edit == "replaced":
        remove(project, "sums")
        project.suite(rows=rows(range(100, 130)))
    refusal = project.refused(WORSE, baseline="base", out="new")
    if edit == "reworded":
        assert project.pytester.runpytest_inprocess(*printed_command(refusal)).ret == 1
        status, printed = project.cli("compare", "base", "new", "--tolerance", "0.01")
        command = printed_command(printed)
        assert (status, "0.01" in command, project.cli(*command)[0]) == (4, True, 1)
        return
    # With `items` alone it would generate every reply and then fail, so no such command is printed.
    assert project.run(WORSE, "--modeleval-vary", "items", baseline="base", out="new").ret == 1
    failed = [gate["name"] for gate in project.read("new/report.json")["gates"] if not gate["passed"]]
    short = [name for name in failed if name.endswith("pairs too few items")]
    assert short
    for message in (refusal, project.cli("compare", "base", "new")[1]):
        assert "run: " not in message
        assert re.findall(r"\S+ pairs too few items", message) == short


def test_a_refusal_names_all_that_a_shrunken_suite_must_vary(project):
    project.suite()
    project.baseline(RIGHT)
    project.suite("[decoding]\nmax_new_tokens = 9", n=20)
    refusal = project.refused(RIGHT, baseline="base").strip()
    assert "Only 20 of the baseline's 40 items pair" in refusal
    assert refusal.endswith("To go without, vary decoding,items:quiz.")
    assert project.run(RIGHT, "--modeleval-vary", "decoding,items:quiz", baseline="base").ret == 0

    project.suite(id=lambda i: f"other{i}")
    assert "Nothing is left to compare" in project.refused(RIGHT, baseline="base")


def test_shards_are_held_to_the_floor_once_merged(project):
    project.suite(rows=rows())
    project.baseline(RIGHT)
    project.suite(rows=rows(reversed(range(12, 40))))
    for shard in "12":
        project.baseline(
            WORSE, f"--modeleval-shard={shard}/2", "--modeleval-vary=items", baseline="base", out=shard
        )
    status, printed = project.cli("merge", "1", "2", "--out", "all")
    assert (status, "Only 28 of the baseline's 40 items" in printed) == (1, True)


def test_a_file_of_replies_to_a_suite_s_old_name_is_not_passed_over(project):
    project.suite(name="exam")
    project.rows("old.jsonl", [{"suite": "quiz", "id": f"q{i}", "output": str(i)} for i in range(40)])
    assert "rename them in the file" in project.refused(WORSE, baseline="old.jsonl")


def test_a_number_stays_as_written_in_a_stored_run(project):
    project.write("evals/quiz.jsonl", '{"prompt": "say 2.50", "price": 2.50}')
    project.write("evals/quiz.eval.toml", 'data = "quiz.jsonl"\nanswer = "{{ price }}"')
    project.baseline(RIGHT)
    result = project.run(RIGHT, baseline="base")
    assert (result.ret, "differs" in result.stdout.str()) == (0, False)
    assert str(load_run(project.path / "base").items["quiz"]["1"]["price"]) == "2.50"


def test_a_format_1_run_pairs_by_prompt():
    before = load_run(Path(__file__).parents[1] / "runs" / "format-1")
    [item] = before.items["stock"].values()
    moved = type(item)("stock", "2", item.prompt, row=item.row)
    pairing = Pairing(before, Run(before.manifest, before.items | {"stock": {"2": moved}}, Results()))
    assert (pairing.pairs["stock"], check_alike(pairing, Circumstances("base")).differences) == (
        {"2": item},
        (),
    )


NUMBERS = st.sampled_from(["2.50", "1e3", "1E-2", "-0.0", "7", "1e999", "Infinity", "NaN", "true", "null"])
VALUES = st.recursive(
    NUMBERS | st.text(max_size=4).map(json.dumps),
    lambda inner: (
        st.lists(inner, max_size=3).map(lambda parts: f"[{', '.join(parts)}]")
        | inner.map(lambda part: f'{{"b": {part}, "a": 1.10}}')
    ),
    max_leaves=4,
)


@given(
    st.lists(st.tuples(st.sampled_from(['"a"', '"b"', "2.50"]), VALUES, VALUES), min_size=1, max_size=5),
    st.sampled_from(["csv", "jsonl"]),
    st.sampled_from(["", "prompt = '{{ prompt }} {{ odd }}'", "tests = '{{ odd }}'", "id = '{{ odd }}'"]),
)
def test_any_suite_that_loads_pairs_with_its_own_stored_run(cells, kind, keys):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with (folder / f"quiz.{kind}").open("w", encoding="utf-8", newline="") as file:
            if kind == "csv":
                csv.writer(file).writerows([("prompt", "answer", "odd"), *cells])
            else:
                file.writelines(f'{{"prompt": {p}, "answer": {a}, "odd": {o}}}\n' for p, a, o in cells)
        (folder / "quiz.eval.toml").write_text(f'data = "quiz.{kind}"\n{keys}')
        try:
            items = {item.id: item for item in load_suite(folder / "quiz.eval.toml").items}
        except Misuse:
            reject()
        made = made_run([True] * len(items), ids=list(items))
        run = Run(made.manifest, {"quiz": items}, made.results)
        write_run(folder, run, {})
        pairing = Pairing(load_run(folder), run)
    record = check_alike(pairing, Circumstances("base"))
    assert (record.differences, record.unpaired, record.edited) == ((), {}, {})
    assert {id_: old.id for id_, old in pairing.pairs["quiz"].items()} == {id_: id_ for id_ in items}


@settings(max_examples=8, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.data(), st.booleans(), st.sampled_from(["quiz", "exam"]), st.dictionaries(st.just("note"), VALUES))
def test_a_column_a_name_or_an_order_never_turns_a_failure_into_a_pass(project, data, ids, name, columns):
    numbers = [*range(12), *data.draw(st.lists(st.integers(0, 20), max_size=10))]
    before = [row | ({"id": f"q{i}"} if ids else {}) for i, row in enumerate(rows(numbers))]
    base, new = (Path(tempfile.mkdtemp(dir=project.path)).name for _ in range(2))
    project.suite(rows=before)
    project.baseline(RIGHT, out=base)
    remove(project)
    project.suite(name=name, rows=[row | columns for row in data.draw(st.permutations(before))])
    status = project.run(WORSE, baseline=base, out=new).ret
    remove(project, name)
    assert (status, project.cli("compare", base, new)[0]) == (1, 1)
    assert project.metric(new)["change"]["lost"] == sum(number < 12 for number in numbers)
