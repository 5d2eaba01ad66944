import codecs
import json

import pytest

from pytest_modeleval.errors import Misuse
from pytest_modeleval.suites.tables import read_rows

CLEAN = [{"id": "007", "order_no": "1.10", "answer": "NA"}, {"id": "8", "order_no": 'a,;"b"', "answer": "é"}]
CSV = 'id,order_no,answer\n007,1.10,NA\n8,"a,;""b""",é\n'


def rows(tmp_path, name, content, **keys):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return [found.row for found in read_rows(path, **keys)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", CSV),
        ("a.CSV", codecs.BOM_UTF8 + CSV.replace("\n", "\r\n").encode()),
        ("a.csv", CSV.encode("utf-16")),
        ("a.csv", CSV.replace("\n", "\r")),
        ("a.csv", "\n,,\n" + CSV.replace("NA\n", "NA\n\n,,\n")),
        ("a.csv", f"\n```csv\n{CSV}```\n"),
        ("a.json", json.dumps({"version": 1, "tags": ["x"], "data": CLEAN})),
        ("a.csv", ' ID ;Order No;ANSWER;\n007;1.10;NA;\n8;"a,;""b""";é;'),
        ("a.csv", 'sep=|\nid|order_no|answer\n007|1.10|NA\n8|a,;"b"|é'),
        ("a.csv", 'id, order_no, answer\n007, 1.10, NA\n8, "a,;""b""", é'),
        ("a.csv", ',id,order_no,answer\n0,007,1.10,NA\n1,8,"a,;""b""",é'),
        ("a.tsv", 'id\torder_no\tanswer\n007\t1.10\tNA\n8\t"a,;""b"""\té'),
        (
            "a.jsonl",
            '\ufeff{"ID":"007","Order No":"1.10","answer":"NA"}\r\n\r\n'
            '{"id":"8","order_no":"a,;\\"b\\"","answer":"é"}',
        ),
        (
            "a.json",
            '[{"id":"007","order-no":"1.10","answer":"NA"},\n{"id":"8","order_no":"a,;\\"b\\"","answer":"é"}]',
        ),
    ],
)
def test_files_as_people_save_them(tmp_path, name, content):
    assert rows(tmp_path, name, content) == CLEAN


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("prompt,P(a|b|c)\nx,0.5", {"prompt": "x", "p(a|b|c)": "0.5"}),
        ("prompt,a|b|c\nx,1|2|3", {"prompt": "x", "a|b|c": "1|2|3"}),
        ("prompt,a;b;c\nx,1", {"prompt": "x", "a;b;c": "1"}),
        ("prompt;a, b, c\nx;1,5", {"prompt": "x", "a,_b,_c": "1,5"}),
        ("P(a|b)\nP(c|d)", {"p(a|b)": "P(c|d)"}),
    ],
)
def test_a_mark_in_a_columns_name_is_no_separator(tmp_path, content, expected):
    assert rows(tmp_path, "a.csv", content) == [expected]


def test_rows_under_a_named_key(tmp_path):
    content = json.dumps({"splits": {"train": [{"p": 1}], "test": CLEAN}})
    assert rows(tmp_path, "a.json", content, key="splits.test") == CLEAN
    with pytest.raises(Misuse, match="Did you mean 'test'"):
        rows(tmp_path, "a.json", content, key="splits.tests")


def test_a_file_without_a_header(tmp_path):
    assert rows(tmp_path, "a.csv", "x, y;1\nz;2", columns=["Prompt", "answer"])[1] == {
        "prompt": "z",
        "answer": "2",
    }


def test_an_empty_list_of_columns_leaves_the_names_to_the_header(tmp_path):
    assert rows(tmp_path, "a.csv", CSV, columns=[]) == CLEAN


def test_quotes_in_an_unquoted_tab_file_swallow_no_row(tmp_path):
    found = rows(tmp_path, "a.tsv", 'p\ta\n"one\t1\ntwo\t2\nthree"\t3')
    assert [row["p"] for row in found] == ['"one', "two", 'three"']


def test_an_empty_row_of_a_quoted_tab_file_leaves_no_quotes_on_the_others(tmp_path):
    assert rows(tmp_path, "a.tsv", '"p"\t"a"\n""\t""\n"one"\t"1"\n') == [{"p": "one", "a": "1"}]


def test_a_line_separator_inside_a_string_splits_nothing(tmp_path):
    assert rows(tmp_path, "a.jsonl", '{"p": "a\u2028b\x85c"}') == [{"p": "a\u2028b\x85c"}]


def test_numbers_print_as_they_were_written(tmp_path):
    [row] = rows(tmp_path, "a.jsonl", '{"a": 1.10, "b": 1e3, "c": NaN}')
    assert (str(row["a"]), row["a"] * 10, str(row["b"]), row["c"]) == ("1.10", 11, "1e3", None)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "My evals,,\n" + CSV, "line 2: the header on line 1 has no name for the cell 'order_no'"),
        ("a.csv", "p,a\none, two,3", "line 2: .* put quotes around"),
        ("a.csv", 'p,a\n"one,1\ntwo,2', "line 2: unexpected end of data"),
        ("a.csv", "p,P\n1,2", "the columns 'p' and 'P' have the same name"),
        ("a.csv", "p\né".encode("cp1252"), "line 2: byte 0xe9 is not UTF-8"),
        ("a.jsonl", '{"p": 1}\n{"p": }', "line 2: not JSON"),
        ("a.jsonl", '{"p": 1, "p": 2}', "the key 'p' appears twice"),
        ("a.jsonl", "[1]", "line 1: .* is not an object"),
        ("a.jsonl", '{"p": ' + "[" * 70 + "]" * 70 + "}", "nested more than 64"),
        ("a.jsonl", "[" * 100_000, "nested more than 64"),
        ("a.json", '{"p": 1}\n{"p": 2}', r"line 2: .*\.jsonl"),
        ("a.xlsx", "", "Save it as"),
        ("a.csv", CSV + "ID,order_no,answer", "line 4: the row repeats the header"),
        ("a.csv", f"Here it is:\n```csv\n{CSV}```", "line 2: this is a Markdown fence"),
        ("a.jsonl", '{"p":\u00a01}', "no-break space"),
        ("a.json", json.dumps({"train": CLEAN, "test": CLEAN}), "no one list of rows"),
        ("a.parquet", "version https://git-lfs", "Git LFS pointer"),
        ("a.csv", "| p | a |\n|---|:-:|\n| x | y |", "rule of a Markdown table"),
        ("a.arrow", CSV, "not readable as .arrow"),
    ],
    ids=range(19),
)
def test_what_is_unclear_is_named(tmp_path, name, content, message):
    with pytest.raises(Misuse, match=message):
        rows(tmp_path, name, content)


@pytest.mark.parametrize(
    ("name", "content"), [("a.jsonl", '{"p": "%s"}'), ("a.json", '[{"p": "%s"}]'), ("a.csv", "p\n%s")]
)
def test_a_row_past_the_limit_is_refused(tmp_path, monkeypatch, name, content):
    monkeypatch.setattr("pytest_modeleval.suites.json_rows.MAX_ROW_CHARACTERS", 200_000)
    monkeypatch.setattr("pytest_modeleval.suites.rows.MAX_ROW_CHARACTERS", 200_000)
    assert rows(tmp_path, name, content % ("x" * 199_000))
    with pytest.raises(Misuse, match="limit"):
        rows(tmp_path, name, content % ("x" * 200_001))
