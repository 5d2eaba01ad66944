"""A suite whose questions are about pictures is refused, since the model would answer without them."""

import csv
import io
import json

import pyarrow as pa
import pytest
from pyarrow import parquet

from pytest_modeleval.errors import Misuse
from pytest_modeleval.suites.load import load_suite

PNG = b"\x89PNG\r\n\x1a\n\x00"
QUESTION = {"type": "text", "text": "What is this?"}


@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("image", "cats/1.JPG"),
        ("image_1", {"bytes": None, "path": None}),
        ("images", ["a.png", "b.png"]),
        ("Image URL", "https://example.com/1"),
        ("file_name", "1.webp"),
        ("question_img", '["a.png"]'),
        ("attachment", "data:image/png;base64,AAAA"),
        ("scan", "/9j/4AAQSkZJRg"),
        ("scan", {"src": "x", "height": 1, "width": 1}),
        ("audio", "1.wav"),
        ("video_path", "1.mp4"),
        ("image", "s3://bucket/0001"),
        ("image", "1.jpg?raw=1"),
        ("image", {"url": "https://example.com/1"}),
        ("image", '{"bytes": null, "path": "1.png"}'),
        ("imageUrl", "https://example.com/1"),
        ("chart", "sales/1.svg"),
        ("audio", "SUQz" * 50),
    ],
)
def test_a_column_of_media_is_refused_by_name(load, column, value):
    rows = [{"prompt": "What is this?", column: value}]
    with pytest.raises(Misuse, match=f"the column '{column.lower().replace(' ', '_')}' holds an image"):
        load(rows)
    assert load(rows, "ignore_media = true").items[0].prompt == "What is this?"


@pytest.mark.parametrize(
    ("row", "keys"),
    [
        ({"prompt": "p", "image": "python:3.11-slim"}, ""),
        ({"prompt": "p", "image": None, "images": [], "has_image": False}, ""),
        ({"prompt": "p", "image_caption": "A cat.", "source": "https://example.com/1.png"}, ""),
        ({"prompt": "Name the logo's file.", "answer": "logo.png"}, ""),
        ({"prompt": "iVBORw0KGgo is the start of what?"}, ""),
        ({"prompt": "p", "media": "https://example.com/news", "social_media_url": "https://example.com"}, ""),
        ({"prompt": "p", "initial_state": {"path": "/var/log", "bytes": 1024}}, ""),
        ({"prompt": "p", "expected": {"src": "a.png", "height": 1, "width": 2}}, ""),
        ({"prompt": "p", "answers": ["data:image/png", "image/png"]}, ""),
        ({"start": "iVBORw0KGgo"}, 'prompt = "Which format begins with {{ start }}?"'),
        ({"image": "a.png"}, 'prompt = "Write a command that shrinks {{ image }}."'),
    ],
)
def test_text_that_only_speaks_of_media_is_accepted(load, row, keys):
    assert len(load([row], keys).items) == 1


@pytest.mark.parametrize("column", ["prompt", "messages"])
@pytest.mark.parametrize(
    ("message", "kind"),
    [
        ({"content": [{"type": "image_url", "image_url": {"url": "x"}}, QUESTION]}, "image"),
        # Arrow gives each part the keys of the others.
        ({"content": [{"type": "image", "text": ""}, QUESTION]}, "image"),
        ({"content": [{"image": "a.png"}, QUESTION]}, "image"),
        ({"content": "What is this?", "images": ["AAAA"]}, "image"),
        ({"content": [{"type": "input_audio"}, QUESTION]}, "audio"),
    ],
)
def test_a_message_with_media_is_refused_whatever_the_keys(load, tmp_path, column, message, kind):
    messages = [{"role": "user", **message}]
    cause = rf"a part that is not text \({kind}\)"
    with pytest.raises(Misuse, match=cause):
        load([{column: messages}], "ignore_media = true")

    table = io.StringIO()
    csv.writer(table).writerows([[column], [json.dumps(messages)]])
    (tmp_path / "sheet.csv").write_text(table.getvalue())
    (tmp_path / "sheet.eval.toml").write_text('data = "sheet.csv"')
    with pytest.raises(Misuse, match=cause):
        load_suite(tmp_path / "sheet.eval.toml")


def test_a_turn_with_media_is_refused(load):
    with pytest.raises(Misuse, match="a part that is not text"):
        load([{"turns": ["Hello.", {"type": "image_url", "image_url": "x"}]}])


def test_a_few_rows_with_images_can_be_excluded(load):
    rows = [{"prompt": "p", "image": image} for image in (None, "a.png", None)]
    with pytest.raises(Misuse, match=r'exclude = \["2"\]'):
        load(rows)
    assert len(load(rows, 'exclude = ["2"]').items) == 2


def test_an_example_with_an_image_is_refused(load, tmp_path):
    (tmp_path / "shots.jsonl").write_text('{"prompt": "q", "answer": "a", "image": "a.png"}')
    with pytest.raises(Misuse, match=r"shots\.jsonl.*the column 'image'"):
        load([{"prompt": "p"}], 'fewshot = { data = "shots.jsonl", count = 1 }')


@pytest.mark.parametrize("value", [PNG, [PNG], {"bytes": PNG, "path": None}])
def test_an_image_in_parquet_is_refused(tmp_path, value):
    parquet.write_table(pa.table({"prompt": ["What is this?"], "scan": [value]}), tmp_path / "rows.parquet")
    (tmp_path / "quiz.eval.toml").write_text('data = "rows.parquet"')
    with pytest.raises(Misuse, match="the column 'scan' holds an image"):
        load_suite(tmp_path / "quiz.eval.toml")
