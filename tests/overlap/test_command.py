import argparse
import json
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from pytest_modeleval.errors import Misuse
from pytest_modeleval.overlap import command as overlap

QUESTIONS = {
    "<b>ferry</b>": "A ferry carries 120 people on each trip. How many trips move 600 people? ``` <script>",
    "kiln": "A potter fires 18 bowls and 3 of them crack. How many bowls can she sell?",
    "river": "Which river runs through Lisbon?",
}


def write_lines(name, rows):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))


def run(*argv):
    parser = argparse.ArgumentParser()
    overlap.arguments(parser)
    return overlap.run(parser.parse_args(["quiz.eval.toml", *argv]))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_lines("quiz.jsonl", [{"id": id_, "prompt": prompt} for id_, prompt in QUESTIONS.items()])
    Path("quiz.eval.toml").write_text('data = "quiz.jsonl"\n')
    write_lines("clean.jsonl", [{"text": "Bees visit flowers, and make honey in summer."}])
    write_lines("dirty.jsonl", [{"text": "Hello"}, {"text": QUESTIONS["<b>ferry</b>"] + " \ud83d\x1b[2J"}])


def test_a_match_exits_1_and_is_shown_as_text_with_its_line():
    outcome = run("clean.jsonl", "dirty.jsonl")
    assert outcome.status == 1
    assert "1 of 3 items overlap the training data (1 exact)" in outcome.text
    assert json.loads(json.dumps(outcome.data))["matches"][0]["line"] == 2
    page = MarkdownIt().render(Path("overlap_report.md").read_text())
    assert "In dirty.jsonl, line 2:" in page
    assert page.count("How many trips move 600 people? ``` &lt;script&gt;") == 2
    assert not any(markup in page for markup in ("<b>", "<script>", "\x1b"))


def test_clean_data_exits_0_and_replaces_an_old_report():
    run("dirty.jsonl", "--out", "mine.md")
    assert run("clean.jsonl", "--out", "mine.md").status == 0
    assert "0 of 3 items" in Path("mine.md").read_text()


def test_an_accepted_match_is_still_reported_with_its_reason():
    with Path("quiz.eval.toml").open("a") as file:
        file.write('[accepted_overlap]\n"<b>ferry</b>" = "a known riddle"\n')
    assert run("dirty.jsonl").status == 1
    assert "accepts this overlap: a known riddle" in Path("overlap_report.md").read_text()


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["gone.jsonl"], "not a file"),
        (["clean.jsonl", "--out", "quiz.jsonl"], "not a .md file"),
        (["clean.jsonl", "--out", "gone/a.md"], "folder that exists"),
        (["notes.md", "--out", "notes.md"], "one of the training files"),
        (["--embeddings", "clean.jsonl", "dirty.jsonl"], "is a file"),
    ],
)
def test_misuse_is_refused_and_nothing_is_written(argv, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    with pytest.raises(Misuse, match=message):
        run(*argv)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.slow
def test_a_real_encoder_finds_a_paraphrase_and_it_is_only_a_sign():
    reworded = "Of the 18 bowls that a potter fired, 3 cracked. What number of bowls is left for her to sell?"
    write_lines("soft.jsonl", [{"text": "Bees make honey.\nAll summer."}, {"question": reworded}])
    outcome = run("soft.jsonl", "--embeddings")
    assert outcome.status == 0
    assert [(one["id"], one["line"], one["text"]) for one in outcome.data["paraphrases"]] == [
        ("kiln", 2, reworded)
    ]
    assert "## Signs only: close in meaning" in Path("overlap_report.md").read_text()


def test_a_real_model_finds_a_famous_text_unusually_likely(real_model):
    people = ["A baker", "My niece", "The night porter", "Old Tomas", "One cyclist"]
    deeds = ["sold {} blue kites", "hid {} jars of plums", "counted {} geese", "lost {} brass keys"]
    places = ["at the harbour", "before lunch on Friday", "behind a mill"]
    prompts = [
        f"{people[at % 5]} {deeds[at % 4].format(at + 7)} {places[at % 3]}. How many is half?"
        for at in range(20)
    ]
    famous = (
        "We hold these truths to be self-evident, that all men are created equal, that they are endowed by "
        "their Creator with certain unalienable Rights"
    )
    write_lines("quiz.jsonl", [{"prompt": prompt} for prompt in [*prompts, famous]])
    outcome = run("clean.jsonl", "--likelihood", str(real_model))
    assert (outcome.status, [one["id"] for one in outcome.data["familiar"]]) == (0, ["21"])


def test_only_an_earlier_report_is_overwritten():
    assert [run("clean.jsonl").status, run("dirty.jsonl").status] == [0, 1]
    Path("notes.md").write_text("# Mine")
    with pytest.raises(Misuse, match="not an overlap report"):
        run("clean.jsonl", "--out", "notes.md")
    assert Path("notes.md").read_text() == "# Mine"
