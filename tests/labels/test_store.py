import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from pytest_modeleval.errors import Misuse
from pytest_modeleval.labels.schema import Verdict, item_hash, reply_hash
from pytest_modeleval.labels.store import LabelWriter, read_labels
from pytest_modeleval.records import Item, Reply

A, B = "a" * 16, "b" * 16
WHO = {"format": 1, "time": "2027-01-04T10:00:00+00:00", "suite": "quiz"}
LABEL = WHO | {"rater": "first", "human": True, "id": "007", "item": A}
DRAWN = {"id": "007", "item": A, "reply": B, "category": None, "verdict": True, "stratum": 3}
FORMAT_1 = [
    LABEL | {"kind": "verdict", "rubric": A, "reply": B, "value": False},
    LABEL | {"kind": "choice", "replies": [A, B], "better": None},
    LABEL | {"kind": "marks", "reply": B, "spans": [{"start": 0, "end": 5, "text": "delve"}]},
    WHO
    | {
        "kind": "sample",
        "metric": "m",
        "rubric": A,
        "judge": A,
        "pool": A,
        "yes": 3,
        "no": 0,
        "drawn": [DRAWN],
    },
]


def verdict(id_="1", rater="first"):
    return Verdict(suite="quiz", rater=rater, human=True, id=id_, item=A, rubric=A, reply=B, value=True)


def written(folder, text, encoding="utf-8"):
    (folder / "old.labels.jsonl").write_bytes(text.encode(encoding))
    return folder


@pytest.mark.parametrize(
    ("end", "encoding"), [("\n", "utf-8"), ("\r\n\r\n", "utf-8-sig"), ("\r\n", "utf-16")]
)
def test_format_1_stays_readable(tmp_path, end, encoding):
    lines = read_labels(written(tmp_path, end.join(map(json.dumps, FORMAT_1)), encoding))
    expected = [line | {"time": "2027-01-04T10:00:00Z"} for line in FORMAT_1]
    expected[-1]["code"] = "bytes"
    assert [line.model_dump(mode="json") for line in lines] == expected


def test_hashes_stay_the_same():
    """Stored labels find their replies by these."""
    assert (item_hash(Item("quiz", "1", "Why?")), reply_hash(Reply("Because."))) == (
        "d0192afbf4a721e2",
        "3cf1db3207328808",
    )


def test_any_id_reads_back(tmp_path):
    line = verdict("a\u2028b\n\ud83d名")
    LabelWriter(tmp_path, "../first", True).append(line)
    assert read_labels(tmp_path) == [line]


def test_a_crash_at_any_byte_loses_only_the_line_being_written(tmp_path):
    writer = LabelWriter(tmp_path, "first", True)
    writer.append(verdict("1"))
    writer.append(verdict("2"))
    (path,) = tmp_path.iterdir()
    whole = path.read_bytes()
    LabelWriter(tmp_path, "first", True).append(verdict("3"))
    for end in range(whole.index(b"\n") + 1, len(whole) - 1, 7):
        path.write_bytes(whole[:end] + b"\0" * (end % 3))
        assert [line.id for line in read_labels(tmp_path)] == ["1", "3"]


def test_raters_at_once_lose_nothing(tmp_path):
    def work(rater):
        writer = LabelWriter(tmp_path, rater, True)
        for number in range(20):
            writer.append(verdict(str(number), rater))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, ["first", "first", "second"]))
    assert len(read_labels(tmp_path)) == 60


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format": 1, "ki\n', "is not one JSON object"),
        ("<<<<<<< HEAD", "is not one JSON object"),
        (json.dumps(FORMAT_1[0]) * 2, "is not one JSON object"),
        ("[1]\n", "is not a label"),
        (json.dumps(FORMAT_1[0] | {"format": 3}), "format 3.*Upgrade"),
        (json.dumps(FORMAT_1[0] | {"value": "no"}), "value = 'no'"),
        (json.dumps(FORMAT_1[0] | {"kind": "stars"}), "kind = "),
    ],
)
def test_a_damaged_line_is_refused_by_place(tmp_path, text, message):
    with pytest.raises(Misuse, match=f"old.labels.jsonl, line 2: .*{message}"):
        read_labels(written(tmp_path, json.dumps(FORMAT_1[0]) + "\n" + text))


def test_other_files_are_left_alone(tmp_path):
    (tmp_path / "train.jsonl").write_text("not ours")
    assert read_labels(tmp_path) == read_labels(tmp_path / "absent") == []


def test_a_rater_has_one_spelling():
    assert verdict(rater=" First  Rater").rater == "first rater"
