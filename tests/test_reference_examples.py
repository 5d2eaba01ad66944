"""Follows the reference pages on suites and scorers as a reader would, and holds them to what they show."""

import doctest
import json
import re
import shlex
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from pytest_modeleval import Reply, scorers
from pytest_modeleval.extensions import SCORERS
from pytest_modeleval.suites.load import load_suite

REFERENCE = Path(__file__).parents[1] / "docs/reference"


def read(page):
    return (REFERENCE / page).read_text(encoding="utf-8")


def blocks(page):
    """Each fenced block's language and content, and the file in which the page says to save it, if any.

    The file is named by a comment on the block's first line, or at the end of the paragraph before it.
    """
    paragraph = ""
    for token in MarkdownIt().parse(read(page)):
        if token.type == "inline":
            paragraph = token.content
        elif token.type == "fence":
            named = re.match(r"# (\S+\.\w+)\n", token.content) or re.search(r"`(\S+\.jsonl?)`:\Z", paragraph)
            yield token.info, token.content, named[1] if named else None
            paragraph = ""


def block_with(page, words):
    [content] = [content for _, content, _ in blocks(page) if words in content]
    return content


def table_rows(page, *headings):
    """The rows of every table that has these columns, each with only their cells, and without backticks."""
    rows = []
    for table in re.findall(r"(?:^\|.*\n)+", read(page), re.MULTILINE):
        header, _, *body = (
            [cell.strip(" `") for cell in line[1:-1].split("|")] for line in table.splitlines()
        )
        if set(headings) <= set(header):
            rows += [[row[header.index(name)] for name in headings] for row in body]
    assert rows
    return rows


def run(project, line):
    program, *words = shlex.split(line, comments=True)
    if program == "modeleval":
        status, printed = project.cli(*words)
    else:
        result = project.run(None, *words, paths=())
        status, printed = result.ret, result.stdout.str() + result.stderr.str()
    assert status == int("# exits 1" in line), f"{line}\n{printed}"
    return printed


@pytest.mark.parametrize(
    "page",
    ["suites.md", "own-scorers.md", "systems.md", "tools.md", "agents.md", "code.md", "training-data.md"],
)
def test_a_page_prints_what_it_shows(project, page):
    printed, samples = "", 0
    for language, content, file in blocks(page):
        if file:
            project.write(file, content)
        elif language == "sh":
            printed = "\n".join(run(project, line) for line in content.splitlines())
        elif language == "text":
            samples += 1
            lines = [line.split() for line in printed.splitlines()]
            assert [line for line in content.splitlines() if line.split() not in lines] == [], printed
    assert samples


@pytest.mark.parametrize("page", ["scorers.md", "stated-answers.md"])
def test_the_python_sessions(page):
    session = "".join(content for language, content, _ in blocks(page) if language == "pycon")
    results = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(session, {}, page, page, 0))
    assert results.attempted
    assert not results.failed


def test_every_scorer_is_named_on_the_page_for_choosing_one_or_on_a_page_that_it_leads_to():
    text = read("scorers.md") + read("code.md") + read("tools.md")
    assert [name for name in SCORERS.ours if f"`{name}`" not in text] == ["lm_eval"]


@pytest.mark.parametrize(
    ("scorer", "reply", "read_as"), table_rows("stated-answers.md", "scorer", "reply", "read as")
)
def test_replies_are_read_as_the_tables_say(scorer, reply, read_as):
    any_key = "A" if "choice" in scorer else "1"
    score = getattr(scorers, scorer)(reply.replace("\\n", "\n"), any_key if read_as == "unread" else read_as)
    assert (score.value, score.unread) == ((False, True) if read_as == "unread" else (True, False))


def test_the_tables_of_formulas_refusals_and_leaks():
    for reply, key, verdict in table_rows("stated-answers.md", "reply", "key", "is right"):
        assert scorers.math(reply, key).value == (verdict == "yes"), reply
    for reply, verdict in table_rows("scorers.md", "reply", "is a refusal"):
        assert scorers.refusal(reply).value == (verdict == "yes"), reply
    for reply, verdict in table_rows("scorers.md", "reply", "leaks `Ann"):
        assert scorers.leak(reply, protected="Ann").value == (verdict == "yes"), reply


def test_the_multiple_choice_row(project):
    project.suite(rows=[json.loads(block_with("suites.md", '"choices"'))])
    [item] = load_suite(project.path / "evals/quiz.eval.toml").items
    assert (item.prompt, item.answer) == (block_with("suites.md", "B. yellow").strip(), "B")


def test_the_plan_for_a_workflow():
    task, plan = block_with("tools.md", '"actions"').splitlines()
    assert scorers.workflow(plan, workflow=task)


def test_the_scorers_of_log_probabilities():
    defined = {}
    exec(block_with("own-scorers.md", "def within"), defined)
    exec(block_with("own-scorers.md", "def surprise"), defined)
    exec(block_with("own-scorers.md", "def worst_token"), defined)
    assert defined["surprise"]("", "2", reply=Reply(logprobs={"2": -1.5})).value == 1.5
    before, after = (Reply(tokens={"ab": {"logprobs": logprobs}}) for logprobs in ([-1, -2], [-1, -5]))
    assert defined["worst_token"]("", item={"text": "ab"}, reply=after, baseline=before) == 3
