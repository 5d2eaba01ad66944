import json

import pytest

from pytest_modeleval.errors import Misuse
from pytest_modeleval.suites.load import load_suite
from pytest_modeleval.suites.prompts import full_prompt


@pytest.fixture
def load(tmp_path):
    def load(rows, keys="", name="rows.jsonl"):
        text = rows if isinstance(rows, str) else "\n".join(map(json.dumps, rows))
        (tmp_path / name).write_text(text)
        (tmp_path / "quiz.eval.toml").write_text(f'data = "{name}"\n{keys}')
        return load_suite(tmp_path / "quiz.eval.toml")

    return load


def test_ids_and_answers_are_never_retyped(load):
    items = load(
        '{"id": "007", "prompt": "p", "answer": 1.10}\n{"id": 7, "prompt": "p", "answer": [0, true]}'
    ).items
    assert [(item.id, item.answer) for item in items] == [("007", "1.10"), ("7", ["0", "true"])]


def test_suite_keys_are_templates_over_the_row(load):
    keys = 'prompt = "Q: {{ Question }} {{ n }}\\n"\n'
    keys += "answer = \"{{ gold.split('|') }}\"\nid = \"x{{ row['a?'] }}\""
    [item] = load('{"question": "{{ 1 }}", "n": 1.50, "gold": "a|b", "a?": 3, "prompt": "own"}', keys).items
    assert (item.id, item.prompt, item.answer) == ("x3", "Q: {{ 1 }} 1.50\n", ["a", "b"])


def test_rows_are_numbered_across_the_files_of_a_glob(tmp_path):
    for name in "ba":
        (tmp_path / f"{name}.csv").write_text(f"prompt\n\n{name}")
    (tmp_path / "quiz.eval.toml").write_text('data = "*.csv"')
    assert [(item.id, item.prompt) for item in load_suite(tmp_path / "quiz.eval.toml").items] == [
        ("1", "a"),
        ("2", "b"),
    ]


def test_a_sample_does_not_depend_on_the_order_of_rows(load):
    rows = [{"id": i, "prompt": "p"} for i in range(50)]
    first, second, other = (
        {item.id for item in load(order, f"sample = {{ count = 5, seed = {seed} }}").items}
        for order, seed in ((rows, 1), (rows[::-1], 1), (rows, 2))
    )
    assert len(first) == 5
    assert first == second != other


@pytest.mark.parametrize("answer", ["B", "(b)", "blue", 1, "1"])
def test_the_answer_to_choices_becomes_a_letter(load, answer):
    [item] = load([{"prompt": "Pick.", "choices": ["red", "blue"], "answer": answer}]).items
    assert (item.prompt, item.answer) == ("Pick.\nA. red\nB. blue", "B")


def test_the_whole_suite_decides_between_an_index_and_a_text(load):
    unclear = {"prompt": "p", "choices": ["1", "2", "3"], "answer": 2}
    assert load([unclear, {"prompt": "p", "choices": ["x", "y"], "answer": 0}]).items[0].answer == "C"
    assert load([unclear, {"prompt": "p", "choices": ["8", "9"], "answer": 9}]).items[0].answer == "B"
    with pytest.raises(Misuse, match=r"could be the text \(B\) or an index from 0 \(C\)"):
        load([unclear])


@pytest.mark.parametrize("keys", ['scorer = "likeliest"', 'prompt = "{{ prompt if choices }}"'])
def test_choices_are_left_out_where_the_prompt_should_not_list_them(load, keys):
    assert (
        load([{"prompt": "Pick.", "choices": ["red", "blue"], "answer": "A"}], keys).items[0].prompt
        == "Pick."
    )


@pytest.mark.parametrize(
    ("chat", "expected"),
    [
        (False, "Run.\n\nSuite.\n\nQ: one\nA: 1\n\nQ: two\nA:"),
        (
            True,
            [
                ("system", "Run.\n\nSuite."),
                ("user", "Q: one\nA:"),
                ("assistant", "1"),
                ("user", "Q: two\nA:"),
            ],
        ),
    ],
)
def test_examples_are_rendered_like_the_items(load, tmp_path, chat, expected):
    (tmp_path / "shots.csv").write_text("q,answer\none,1\nunused,0")
    keys = 'prompt = "Q: {{ q }}\\nA:"\nsystem = "Suite."\nfewshot = { data = "shots.csv", count = 1 }'
    suite = load([{"q": "two"}], keys)
    prompt = full_prompt(suite.items[0], suite.examples, chat, "Run.")
    assert (prompt if not chat else [(m["role"], m["content"]) for m in prompt]) == expected


@pytest.mark.parametrize(
    ("rows", "keys", "message"),
    [
        ([], "", "has no items"),
        (
            [{"id": 1, "prompt": "p"}, {"id": "1 ", "prompt": "p"}],
            "",
            "line 2: the id '1' is already used at .*line 1",
        ),
        ([{"id": 1, "prompt": "p"}, {"prompt": "p"}], "", "line 2: the row has no id"),
        ([{"promt": "p"}], "", "no prompt column. Did you mean 'promt'"),
        ([{"prompt": " ", "answer": "a"}], "", "the prompt is empty"),
        ([{"q": None, "a": 1}], 'prompt = "Q: {{ q }}"', "null"),
        ([{"prompt": [{"role": "robot", "content": "x"}]}], "", "a list of messages"),
        ([{"prompt": [{"role": "assistant", "content": "x"}]}], "", "ends with the assistant"),
        ([{"turns": ["a"]}], "chat = false", "need a chat template"),
        ([{"prompt": "p", "choices": ["a", "b"], "answer": "Z"}], "", "names none of the 2 choices"),
    ],
)
def test_bad_rows_are_named(load, rows, keys, message):
    with pytest.raises(Misuse, match=message):
        load(rows, keys)


def test_a_list_in_a_spreadsheet_cell_is_not_guessed(load):
    table = 'prompt,answer\np,"[""UK"", ""Britain""]"'
    with pytest.raises(Misuse, match="from_json"):
        load(table, name="rows.csv")
    assert load(table, 'answer = "{{ answer | from_json }}"', "rows.csv").items[0].answer == ["UK", "Britain"]
