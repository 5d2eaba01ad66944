import json

import pytest

from pytest_modeleval.cli import main
from pytest_modeleval.errors import Misuse
from pytest_modeleval.suites.load import load_suite, suite_from_keys
from pytest_modeleval.suites.prompts import full_prompt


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
        (
            [{"prompt": "p", "answer": "a", "category": name} for name in ("caf\xe9", "cafe\u0301")],
            "",
            r"line 2: the category 'cafe\\u0301' is 'caf\\xe9' above",
        ),
        (
            [{"prompt": "p", "answer": "a", "category": name} for name in ("закон", "Закон")],
            "",
            "line 2: the category 'Закон' is 'закон' above",
        ),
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


def test_a_sample_by_a_column_keeps_its_rows_when_others_are_inserted(load):
    rows = [{"prompt": f"p{i}"} for i in range(60)]
    keys = 'sample = { count = 10, by = "Prompt" }'
    before, after = ({item.prompt for item in load(data, keys).items} for data in (rows[1:], rows))
    assert len(before) == 10
    assert after - before <= {"p0"}


def test_a_sample_by_number_is_the_released_one(load):
    items = load([{"prompt": "p"}] * 30, "sample = { count = 4 }").items
    assert [item.id for item in items] == ["1", "3", "6", "28"]


def test_odd_rows_are_listed_for_exclude_and_the_others_keep_their_numbers(load):
    good = {"prompt": "p", "choices": ["2", "1", "0"], "answer": 0}
    rows = [good, good | {"choices": ["x"]}, good | {"choices": ["x", "y"]}, good | {"answer": 7}, good]
    with pytest.raises(Misuse, match=r'line 2: choices .* all 2 rows with a fault: exclude = \["2", "4"\]'):
        load(rows)
    items = load(rows, 'exclude = [2, "4"]').items
    assert [(item.id, item.answer) for item in items] == [("1", "A"), ("3", "A"), ("5", "A")]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('exclude = ["9"]', "'9', which is no item's id"),
        ("exclude = [1]", "leaves no item"),
        ('slices = ["langauge"]', "no column. Did you mean 'language'"),
        ('sample = { count = 1, by = "langauge" }', "Did you mean 'language'"),
        ('split = "test"', "split is for hf://"),
        ('rows = "data"', "rows is for a .json file"),
        ("trials\u00a0= 2", r"line 2.*no-break space \(U\+00A0\)"),
        ("system = \u201cHi\u201d", "left double quotation mark"),
        ('prompt = "In {language}:"', "write {{ language }}"),
        ('category = "Language"', "that text for every row"),
        ("trials: 2", "key = value"),
        ("confidence = 3", "line 2: confidence = 3"),
        ('"prompt[0]" = "x"', r"unknown key 'prompt\[0\]'"),
    ],
)
def test_bad_keys_are_named(load, keys, message):
    with pytest.raises(Misuse, match=message):
        load([{"prompt": "p", "Language": "fr"}], keys)


SHARE_GPT = [{"from": "system", "value": "S"}, {"from": "human", "value": "Q"}, {"from": "gpt", "value": "A"}]


@pytest.mark.parametrize(
    ("rows", "keys", "name"),
    [
        ([{"conversations": SHARE_GPT}], "", "a.jsonl"),
        ([{"prompt": SHARE_GPT[:2], "answer": "A"}], "", "a.jsonl"),
        ([{"talk": SHARE_GPT}], 'prompt = "{{ talk[:-1] }}"\nanswer = "{{ talk[-1].value }}"', "a.jsonl"),
        (
            'prompt\tanswer\n[{"role": "system", "content": "S"}, '
            '{"role": "user", "content": [{"type": "text", "text": "Q"}]}]\tA',
            "",
            "a.tsv",
        ),
    ],
)
def test_messages_as_chat_data_sets_write_them(load, rows, keys, name):
    [item] = load(rows, keys, name).items
    assert item.prompt == [{"role": "system", "content": "S"}, {"role": "user", "content": "Q"}]
    assert item.answer == "A"


def test_a_text_needs_no_prompt_until_replies_are_asked_for(load):
    suite = load([{"body": "Once."}], 'text = "{{ body }}"')
    assert (suite.items[0].prompt, suite.items[0]["text"]) == ("", "Once.")
    with pytest.raises(Misuse, match="line 1: the row has a text and no prompt"):
        suite.require_prompts()


def test_a_command_that_is_refused_still_prints_json(capsys, tmp_path):
    assert main(["freeze", str(tmp_path), "--json"]) == 4
    printed = json.loads(capsys.readouterr().out)
    assert "holds no *.eval.toml" in printed["error"]
    assert printed["exit_status"] == 4


def test_a_marker_is_told_to_name_a_file_for_a_task(tmp_path):
    with pytest.raises(Misuse, match="Put it in a suite file"):
        suite_from_keys({"lm_eval": "arc_easy"}, tmp_path / "test_task.py")
