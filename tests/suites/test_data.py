import datetime
import hashlib
from decimal import Decimal

import pyarrow as pa
import pytest
from pyarrow import parquet

from pytest_modeleval.errors import Misuse
from pytest_modeleval.overlap.search import find_overlap

COLUMNS = {
    "id": (pa.array([7]), 7),
    "prompt": (
        pa.array([[{"role": "user", "content": "say 1", "name": None}]]),
        [{"role": "user", "content": "say 1"}],
    ),
    "answer": (pa.array([Decimal("1.10")]), 1.1),
    "narrow": (pa.array([[0.1]], pa.list_(pa.float32())), [0.1]),
    "missing": (pa.array([float("nan")]), None),
    "endless": (pa.array([float("inf")]), float("inf")),
    "day": (pa.array([datetime.date(2024, 2, 1)]), "2024-02-01"),
    "at": (pa.array([10**9], pa.timestamp("ns", "UTC")), "1970-01-01T00:00:01+00:00"),
    "table": (pa.array([[(1, b"a")]], pa.map_(pa.int8(), pa.binary())), {"1": "a"}),
    "image": (pa.array([{"bytes": b"\x89PNG", "path": "a.png"}]), {"bytes": None, "path": "a.png"}),
    "category": (pa.array(["x"]).dictionary_encode(), "x"),
}
TABLE = pa.table({name: array for name, (array, _) in COLUMNS.items()} | {"__index_level_0__": [3]})


@pytest.mark.parametrize(
    ("name", "writer"),
    [("a.parquet", parquet.ParquetWriter), ("a.arrow", pa.ipc.new_file), ("a.arrow", pa.ipc.new_stream)],
)
def test_columnar_values_become_json(load, tmp_path, name, writer):
    with writer(tmp_path / name, TABLE.schema) as file:
        file.write_table(TABLE)
    suite = load(None, "ignore_media = true", name=name)
    assert suite.items[0].row == {name: value for name, (_, value) in COLUMNS.items()}
    assert (suite.items[0].id, suite.items[0].answer) == ("7", "1.10")
    assert suite.sha256 == hashlib.sha256((tmp_path / name).read_bytes()).hexdigest()


def test_a_parquet_suite_pairs_with_its_own_stored_run(project):
    from pytest_modeleval.comparison.pairing import Pairing
    from pytest_modeleval.runs.store import load_run
    from pytest_modeleval.suites.load import load_suite

    path = project.write("evals/quiz.eval.toml", 'data = "a.parquet"\nignore_media = true')
    parquet.write_table(TABLE, project.path / "evals/a.parquet")
    parquet.write_table(pa.table({"id": [7], "output": ["1.10"]}), project.path / "replies.parquet")
    stored = load_run(project.path / project.baseline("replies.parquet"))
    assert list(stored.items["quiz"].values()) == load_suite(path).items
    assert project.run("replies.parquet", baseline="base", out="again").ret == 0
    pairing = Pairing(stored, load_run(project.path / "again"))
    assert (list(pairing.pairs["quiz"]), pairing.edited("quiz")) == (["7"], [])


def test_each_text_file_is_a_document(load, tmp_path):
    texts = {"a.txt": "The mill stood by the river.\r\n", "old/a.txt": "Nobody came.", "empty.txt": "\n"}
    for name, text in texts.items():
        (tmp_path / "docs" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "docs" / name).write_bytes(text.encode("utf-8-sig"))
    items = load(None, name="docs/**/*").items
    assert [(item.id, item.prompt, item["text"]) for item in items] == [
        ("a.txt", "", "The mill stood by the river.\n"),
        ("old/a.txt", "", "Nobody came."),
    ]
    assert [match.id for match in find_overlap(items, [tmp_path / "docs/a.txt"])] == ["a.txt"]
    with pytest.raises(Misuse, match="For a folder, give a glob"):
        load(None, name="docs")
