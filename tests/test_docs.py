"""The manual's commands and examples, as they are written."""

import re
import runpy
import shlex
import shutil
import threading
import tomllib
from glob import glob
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from pytest_modeleval.extensions import COMMANDS, SUITE_KINDS
from pytest_modeleval.plugin.arguments import OPTIONS
from pytest_modeleval.records import Reply
from pytest_modeleval.suites.schema import SuiteSpec
from pytest_modeleval.suites.suite_file import parse_keys
from tests.servers import FakeServer, Response, completion, last_text
from tests.support import MODEL
from tests.tasks.conftest import offline, shared_index  # noqa: F401
from tests.tiny_models import save_tiny_model

ROOT = Path(__file__).parents[1]
MANUAL = sorted(ROOT.glob("docs/**/*.md"))
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "labels/README.md", *MANUAL]
REPLIES = ROOT / "tests/guide_replies"
"""What the guides' models really replied: SmolLM2-135M-Instruct, its noisy copy, and its LoRA checkpoints."""
CLONE = "/path/to/pytest-modeleval"
SUMS = r"""
import re

def reply(number): return {"output": str(number), "output_tokens": 1}
def good(messages): return reply(eval(re.search(r"\d+ . \d+", messages[-1]["content"])[0]))
"""
RECORDED = """
import json

def recorded(name, messages):
    with open(f"{folder}/{{name}}.jsonl") as rows:
        return next(row for row in map(json.loads, rows) if row.pop("prompt") == messages[-1]["content"])

def base(messages): return recorded("base", messages)
def tuned(messages): return recorded("checkpoint-8", messages)
"""
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())


def blocks(page, *languages):
    """The page's blocks of code. `PAGE#Heading` stands for one of its sections."""
    name, _, heading = str(page).partition("#")
    text = (ROOT / name).read_text(encoding="utf-8")
    if heading:
        text = text.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    tokens = MarkdownIt().parse(text)
    return [token.content for token in tokens if token.type == "fence" and token.info in languages]


def follow(project, page, stand_ins):
    """Do what a page says, in order, with other words in place of its models. Return what was printed.

    A block whose first line is a comment with a path is saved there. Nothing is installed, trained or
    served. Each command must succeed, unless it is marked as in "exits 1". Those with a shell's variables
    are left out.
    """
    printed = []
    for block in blocks(page, "sh", "toml", "python"):
        if named := re.match(r"# (\S+\.(?:toml|py))\n", block):
            project.write(named[1], block)
        for line in block.replace("\\\n", " ").splitlines():
            if line.startswith(("cp ", "mkdir ", "pytest ", "modeleval ")) and "$" not in line:
                words = [stand_ins.get(word, word) for word in shlex.split(line, comments=True)]
                status, output = run(project, *expanded(words))
                assert status == int(line.partition("# exits ")[2][:1] or 0), f"{line}\n{output}"
                printed.append(output)
    assert printed
    return "\n".join(printed)


def expanded(words):
    """With each pattern replaced by its files, as a shell does. Unlike pathlib, that skips hidden ones."""
    return [name for word in words for name in (sorted(glob(word)) if "*" in word else [word])]  # noqa: PTH207


def run(project, program, *words):
    if program == "modeleval":
        return project.cli(*words)
    if program == "pytest":
        result = project.run(None, *words, paths=())
        return result.ret, "\n".join([*result.outlines, *result.errlines])
    result = project.pytester.run(program, *(word.replace(CLONE, str(ROOT)) for word in words))
    return result.ret, result.stderr.str()


def assert_samples_are_printed(page, printed, apart_from=()):
    """Each line of a page's sample output is printed today. One that ends in "..." is the start of a line."""
    lines = [" ".join(line.split()) for line in printed.splitlines()]
    shown = [" ".join(line.split()) for line in "".join(blocks(page, "text")).splitlines()]
    assert shown

    def is_printed(sample):
        if sample.endswith("..."):
            return any(line.startswith(sample.removesuffix("...")) for line in lines)
        return sample in lines

    assert [line for line in shown if not (is_printed(line) or line.startswith(apart_from))] == []


def assert_same_headings(page, printed):
    """For a page whose figures take a real model: its tables have the headings that are printed today."""
    shown = [line for line in "".join(blocks(page, "text")).splitlines() if "[95% interval]" in line]
    assert shown
    assert [line for line in shown if line.split() not in map(str.split, printed.splitlines())] == []


@each_page
def test_links_lead_somewhere(page):
    text = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"))
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]


@each_page
def test_examples_use_only_keys_and_options_that_exist(page):
    for block in blocks(page, "toml"):
        if not ({"tool", *SUITE_KINDS} & (keys := tomllib.loads(block)).keys()):
            parse_keys({"data": "rows.jsonl"} | keys, page.name)
    assert set(re.findall(r"--modeleval-([a-z-]*[a-z])", page.read_text(encoding="utf-8"))) <= set(OPTIONS)


def test_every_key_option_and_page_is_in_the_manual():
    suites, options, readme = (
        (ROOT / name).read_text(encoding="utf-8")
        for name in ("docs/reference/suites.md", "docs/reference/options.md", "README.md")
    )
    assert [key for key in SuiteSpec.model_fields if not re.search(rf"`\[*{key}\]*`", suites)] == []
    assert [name for name in OPTIONS if not re.search(rf"\| `--(modeleval-)?{name}[ `]", options)] == []
    assert [name for name in COMMANDS if f"| `{name}` |" not in options] == []
    assert [page for page in MANUAL if f"({page.relative_to(ROOT).as_posix()})" not in readme] == []


def real_replies():
    """Stand-ins for the guides' models, from which a run has the same figures."""
    return {MODEL: str(REPLIES / "base.jsonl"), "ckpt": str(REPLIES / "noisy.jsonl")}


def test_the_readme(project):
    assert "FAILED starter::correct" in follow(project, "README.md", real_replies())
    assert blocks("README.md", "text") == blocks("docs/guides/fine-tune.md", "text")


def test_the_tutorial(project):
    page = "docs/first-gate.md"
    assert_samples_are_printed(page, follow(project, page, real_replies()))


def test_the_guide_to_ci(project):
    page = "docs/guides/ci.md"
    printed = follow(project, page, real_replies())

    shutil.rmtree("evals")
    rows = [{"id": f"q{i}", "prompt": f"say {i}", "answer": str(i)} for i in range(2000)]
    for part in range(4):
        project.suite(name=f"part{part}", rows=rows[part::4])
    replies = project.replies("unchanged.jsonl", wrong=range(0, 2000, 5), n=2000)
    quick_pass = project.run(replies, "--modeleval-quick", "0.02", baseline=replies).stdout.str()
    assert_samples_are_printed(page, f"{printed}\n{quick_pass}")


def test_the_guides_to_a_fine_tune_and_its_failed_gate(project):
    # The fine-tune's suite counts tokens, which a function can report and a file of replies cannot.
    project.write("recorded.py", RECORDED.format(folder=REPLIES))
    stand_ins = {MODEL: "py:recorded:base", "lora/checkpoint-8": "py:recorded:tuned"}
    page = "docs/guides/fine-tune.md"
    printed = follow(project, page, stand_ins)
    assert_samples_are_printed(page, printed)

    # The example's callback names a best checkpoint only if a gate of its own suite passes.
    alone = project.run("py:recorded:tuned", baseline="runs/base", out="sums", paths=["evals/sums.eval.toml"])
    assert (alone.ret, project.verdict("sums")) == (0, "pass")

    page = "docs/guides/failed-gate.md"
    printed += "\n" + follow(project, page, stand_ins)
    for heading in ("Read the replies", "Decide"):
        assert_samples_are_printed(f"{page}#{heading}", printed)


def test_the_guide_to_finding_the_checkpoint(project):
    page = "docs/guides/bisect.md"
    project.cli("init")
    project.baseline(REPLIES / "base.jsonl", out="runs/base")
    for step in (1, 2, 3, 4, 8):
        project.baseline(REPLIES / f"checkpoint-{step}.jsonl", out=f"lora/checkpoint-{step}")
    # The search never runs these.
    for step in (5, 6, 7):
        shutil.copytree("lora/checkpoint-8", f"lora/checkpoint-{step}")
    # These lines are about the model, and a file of replies says nothing of it.
    about_the_model = ("latest ", "reused ", "No seed-to-seed band")
    assert_samples_are_printed(page, follow(project, page, {}), apart_from=about_the_model)


def test_the_guide_to_choosing(project):
    page = "docs/guides/choosing.md"
    printed = follow(project, page, {})
    ranking, advice = blocks(page, "text")
    assert advice in printed
    # Times differ from run to run.
    assert re.sub(r"[\d.]+ s ", "", ranking) in re.sub(r"[\d.]+ s ", "", printed)


def test_the_guide_to_quantizing(project):
    page = "docs/guides/quantizing.md"
    save_tiny_model("original", initializer_range=0.02)
    save_tiny_model("nf4")
    printed = follow(project, page, {MODEL: "original"})
    assert "FAILED texts::perplexity" in printed
    assert_same_headings(page, printed)


def test_the_guide_to_a_prompt_change(project, monkeypatch):
    def echo(body):
        words = sum(len(message["content"].split()) for message in body["messages"])
        usage = {"prompt_tokens": words, "completion_tokens": 1}
        return Response(completion(last_text(body)).body | {"usage": usage})

    page = "docs/guides/prompt-change.md"
    with FakeServer(echo) as server:
        monkeypatch.setenv("PYTEST_ADDOPTS", shlex.join(["--model", server.model]))
        printed = follow(project, page, {})
    assert "FAILED capitals::prompt_tokens" in printed
    assert "FAILED handbook::correct" in printed
    assert_same_headings(page, printed)


def test_the_guide_to_an_agent(project, monkeypatch):
    page, example = "docs/guides/agent.md", ROOT / "examples/agent"
    [adapter] = blocks(page, "python")
    assert adapter == (example / "adapter.py").read_text()
    assert len([line for line in adapter.splitlines() if line.strip()]) <= 10
    assert blocks(page, "toml")[0] in (example / "evals/support.eval.toml").read_text()

    shutil.copy(example / "service.py", project.path)
    service = runpy.run_path(str(project.path / "service.py"))
    with service["Server"](("127.0.0.1", 0), service["Handler"]) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("AGENT_URL", f"http://127.0.0.1:{server.server_port}")
        try:
            printed = follow(project, page, {})
        finally:
            server.shutdown()

    each_item = [" ".join(row["turns"]) for row in project.read("evals/support.jsonl")]
    assert sorted(session.heard.strip() for session in service["SESSIONS"].values()) == sorted(2 * each_item)
    gates = {gate["name"]: gate["passed"] for gate in project.read("runs/hasty/report.json")["gates"]}
    passed = [gates[f"support::{name}"] for name in ("success", "tool_calls", "clarity", "preferred", "cost")]
    assert passed == [True, False, False, False, True]
    assert 'In A102, find_order({"order": "A102"}) was not called' in printed
    assert_samples_are_printed(page, printed)
    assert blocks(page, "text")[1] in printed


@pytest.mark.usefixtures("shared_index")
def test_the_guide_to_benchmarks(project, public_data):
    page = "docs/guides/benchmarks.md"
    shutil.copytree(public_data / "hub/allenai", project.path / "allenai", copy_function=shutil.copyfile)
    save_tiny_model("ckpt")
    assert_same_headings(page, follow(project, page, {MODEL: "ckpt"}))


def test_the_table_of_sizes(project):
    rows = re.findall(
        r"`modeleval (size [^`]*)` \| (\d+) \|", (ROOT / "docs/reference/formulas.md").read_text()
    )
    assert len(rows) >= 5
    for command, items in rows:
        assert re.search(rf"\b{items}\b", project.cli(*command.split())[1].replace(",", "")), command


def test_the_stored_baseline_is_a_run_of_todays_example_suites(project):
    """Its replies, scored by today's code, give its stored scores."""
    base = ROOT / "runs/base"
    assert project.run(base, baseline=base, out="again", paths=[str(ROOT / "evals")], apart=True).ret == 0
    again, stored = project.read("again/scores.jsonl"), project.read(str(base / "scores.jsonl"))
    # The stored run had no baseline to drift from.
    assert {row["value"] for row in again if row["metric"] == "drift"} == {0}
    assert [row for row in again if row["metric"] != "drift"] == [r for r in stored if r["metric"] != "drift"]
    overall = [row for row in project.read("again/report.json")["metrics"] if row["category"] is None]
    assert [0.2 < row["rate"] < 0.8 for row in overall if row["kind"] == "rate"] == [True] * 4


def test_the_architecture_page_names_only_files_that_exist_and_every_package():
    page, source = (ROOT / "docs/architecture.md").read_text(encoding="utf-8"), ROOT / "src/pytest_modeleval"
    files = set(re.findall(r"`([\w/]+/\w+\.(?:py|json))`", page))
    assert len(files) > 20
    assert [name for name in files if not ((source / name).exists() or (ROOT / name).exists())] == []
    packages = {
        path.parent.name
        for folder in (".", "models", "scorers")
        for path in (source / folder).glob("*/__init__.py")
    }
    assert [name for name in packages if f"`{name}`" not in page] == []


@pytest.fixture
def starter(project):
    """The starter suite, and stand-ins for the manual's models that answer it correctly."""
    project.write("sums.py", SUMS)
    project.cli("init")
    return {MODEL: "py:sums:good", "ckpt": "py:sums:good"}


def test_the_examples_on_the_page_on_baselines(project, starter):
    page = "docs/reference/baselines.md"
    assert_samples_are_printed(page, follow(project, page, starter))


@pytest.mark.parametrize("page", ["options.md", "shards.md"])
def test_the_examples_that_need_a_stored_baseline(project, starter, page):
    project.baseline("py:sums:good", out="runs/base")
    # One worker of xdist in place of four.
    assert "PASSED" in follow(project, f"docs/reference/{page}", starter | {"4": "1"})


def test_the_examples_on_the_page_on_the_cache(project, starter, monkeypatch):
    page = "docs/reference/cache.md"
    # With a revision, a function is cached as a checkpoint is.
    monkeypatch.setenv("PYTEST_ADDOPTS", "--modeleval-revision=1")
    with FakeServer() as server:
        printed = follow(project, page, starter | {"http://127.0.0.1:8000/v1#tuned": server.model})
    assert_samples_are_printed(page, printed)


@pytest.mark.usefixtures("starter")
def test_the_example_of_a_function(project):
    section = "docs/reference/models.md#Functions"
    assert_samples_are_printed(section, follow(project, section, {}))


def test_the_table_of_reasoning():
    page = (ROOT / "docs/reference/reasoning.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| `(.*)` \| (?:`(.*)`|nothing) \|$", page, re.MULTILINE)
    assert len(rows) == 3
    assert [(output, Reply(output).text) for output, _ in rows] == rows
