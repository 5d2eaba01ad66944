import json
import os
import re
import shutil
import site
import subprocess
import venv
from pathlib import Path

import pytest
import yaml

from tests.github import FakeGitHub
from tests.runner import ACTION, PATH, ROOT, Runner

MODEL = """\
import os
from pathlib import Path

def answer(messages):
    with Path("calls").open("a") as file:
        file.write("x")
    if home := os.environ.get("HF_HOME"):
        Path(home, "hub").mkdir(parents=True, exist_ok=True)
        Path(home, "hub", "weights").touch()
        Path(home, "token").touch()
    return "SECRET reply"
"""
GOOD = "$(touch hacked) 'good'.jsonl"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    (folder / "evals").mkdir()
    (folder / "evals/quiz.eval.toml").write_text('data = "quiz.jsonl"\n')
    (folder / "bad.py").write_text(MODEL)
    for name, row in (("evals/quiz.jsonl", {"prompt": "SECRET?", "answer": "4"}), (GOOD, {"output": "4"})):
        rows = ({"id": f"SECRET{n}", **row} for n in range(12))
        lines = (json.dumps(each).replace("SECRET?", f"SECRET {n}?") for n, each in enumerate(rows))
        (folder / name).write_text("\n".join(lines))
    command = ["pytest", "evals", f"--model={GOOD}", "--modeleval-out=runs/base"]
    subprocess.run(command, cwd=folder, env=os.environ | {"PATH": PATH}, check=True)
    return folder


@pytest.fixture
def runner(project, tmp_path):
    made = Runner(tmp_path)
    shutil.copytree(project, made.workspace, dirs_exist_ok=True)
    return made


def environment_without_the_package(folder):
    """It borrows every other package from this one, so that pip has only ours to install."""
    venv.create(folder, symlinks=True)
    [own] = folder.glob("lib/*/site-packages")
    for path in (path for each in site.getsitepackages() for path in Path(each).glob("*")):
        if "modeleval" not in path.name and path.suffix != ".pth" and not (own / path.name).exists():
            (own / path.name).symlink_to(path)
    return own


def commands(log):
    """What the runner would obey."""
    obeyed = re.sub(r"(?ms)^::stop-commands::(\w{32})$.*?^::\1::$", "", log)
    return [line for line in obeyed.splitlines() if line.lstrip().startswith("::")]


def test_a_regression_fails_the_job_and_the_next_job_starts_from_the_caches(runner):
    inputs = {"model": "py:bad:answer", "baseline": "runs/base", "args": "--modeleval-revision 'step 1'"}
    job = runner.job(**inputs)
    assert (job.status, job.output("verdict")) == (1, "fail"), job.log
    [annotation] = commands(job.log)
    assert annotation.startswith("::error title=modeleval%3A quiz%3A%3Acorrect,file=evals/quiz.eval.toml::")
    assert "| correct | 0.0% [0.0, 24.2] | 12 |" in job.summary
    assert "SECRET" not in job.summary + annotation
    assert list(runner.artifacts.iterdir()) == []
    kept = sorted(path.name for path in runner.caches.glob("*/*"))
    assert kept == ["replies.sqlite", "replies.sqlite-journal", "weights"]
    assert runner.job(**inputs).summary == job.summary.replace("| 0 replies from", "| 12 replies from")
    assert (runner.workspace / "calls").read_text() == "x" * 12


def test_a_simulated_user_is_named_in_args_and_its_words_stay_out_of_the_summary(runner):
    (runner.workspace / "evals/quiz.eval.toml").write_text(
        'data = "quiz.jsonl"\nuser = { goal = "SECRET goal", max_turns = 2 }'
    )
    (runner.workspace / "parts.py").write_text(
        "def user(messages): return 'SECRET, and again?'\n"
        "def good(messages): return '4' if 'again' in messages[-1]['content'] else '5'\n"
    )
    job = runner.job(model="py:bad:answer", baseline="py:parts:good", args="--modeleval-user py:parts:user")
    assert (job.status, job.output("verdict")) == (1, "fail"), job.log
    assert "simulated by py:parts:user" in job.summary
    assert "SECRET" not in job.summary


def test_a_judge_is_named_in_args_and_its_words_stay_out_of_the_summary(runner):
    (runner.workspace / "evals/quiz.eval.toml").write_text(
        'data = "quiz.jsonl"\n'
        'metrics = { clear = { scorer = "grade", rubric = "It is clear." }, better = "preference" }\n'
        'gate = [{ metric = "clear", trust_judge = true, reason = "day one" },\n'
        '        { metric = "better", trust_judge = true, reason = "day one" }]\n'
    )
    (runner.workspace / "parts.py").write_text(
        "def judge(messages):\n"
        "    prompt = messages[0]['content']\n"
        "    first_is_bad = 'SECRET reply' in prompt.partition('END REPLY')[0]\n"
        "    verdicts = 'AB' if 'REPLY A' in prompt else '51'\n"
        "    return f'SECRET reason.\\nVERDICT: {verdicts[first_is_bad]}'\n"
    )
    job = runner.job(model="py:bad:answer", baseline=GOOD, args="--modeleval-judge py:parts:judge")
    assert (job.status, job.output("verdict")) == (1, "fail"), job.log
    annotations = commands(job.log)
    assert ["trusted, not checked" in annotation for annotation in annotations] == [True, True]
    assert "won 0, lost 12, tied 0" in job.summary
    assert "SECRET" not in job.summary + "".join(annotations)


def test_it_installs_itself_passes_and_uploads_when_asked(runner, tmp_path):
    installed = environment_without_the_package(tmp_path / "venv")
    (runner.workspace / "evals/conftest.py").write_text(
        "import pytest_modeleval\n"
        "def pytest_terminal_summary(terminalreporter):\n"
        "    terminalreporter.write_line('::error::from a test, with ' + pytest_modeleval.__file__)\n"
    )
    env = {"PATH": f"{tmp_path}/venv/bin:{PATH}", "PYTHONPATH": installed}
    job = runner.job(env, install=True, extras="", model=GOOD, baseline="runs/base", upload="true")
    assert (job.status, job.output("verdict")) == (0, "pass"), job.log
    assert f"::error::from a test, with {installed}" in job.log
    assert commands(job.log) == []
    assert (runner.artifacts / "modeleval/report.html").is_file()
    assert not (runner.workspace / "hacked").exists()


def test_a_pull_request_gets_a_comment_with_no_item_text(runner):
    (runner.workspace / "evals/conftest.py").write_text("import os\nassert 'GITHUB_TOKEN' not in os.environ")
    with FakeGitHub() as github:
        job = runner.job(github.env, pull="7", comment="true", model="py:bad:answer", baseline="runs/base")
    assert (job.status, job.output("verdict")) == (1, "fail"), job.log
    [comment] = github.comments
    assert job.summary in comment["body"]
    assert "c0ffee" in comment["body"]
    assert "SECRET" not in comment["body"]


@pytest.mark.parametrize(
    ("extras", "has", "wanted"),
    [("hf", "", 1), ("data, hf", "", 1), ("hf", "gpu", 0), ("hf", "torch", 0), ("", "", 0)],
)
def test_a_runner_with_no_gpu_gets_the_cpu_build_of_torch(extras, has, wanted):
    [script] = (step["run"] for step in ACTION["runs"]["steps"] if step["id"] == "install")
    stand_ins = """
        nvidia-smi() { [[ $HAS == gpu ]]; }
        python() { if [[ $4 == show ]]; then [[ $HAS == torch ]]; else echo "$*"; fi; }
    """
    env = {"PATH": PATH, "INPUT_EXTRAS": extras, "HAS": has, "GITHUB_ACTION_PATH": "action"}
    *first, last = subprocess.check_output(
        ["bash", "-ec", stand_ins + script], env=env, text=True
    ).splitlines()
    assert [line.endswith("/whl/cpu") for line in first] == [True] * wanted
    assert "install --quiet action" in last


def test_shards_give_no_verdict_and_their_merge_does(runner):
    inputs = {"model": "py:bad:answer", "baseline": "runs/base", "name": "shard", "upload": "true"}
    first = runner.job(shard="1/2", **inputs)
    assert (first.status, first.output("verdict")) == (0, "shard"), first.log
    gap = runner.job(merge=str(runner.artifacts))
    assert (gap.status, gap.output("verdict")) == (1, "none")
    assert "shard 2/2 is missing" in gap.log
    assert "refused (exit status 4)" in gap.summary
    runner.job(shard="2/2", **inputs)
    assert sorted(path.name for path in runner.artifacts.iterdir()) == ["shard-1-of-2", "shard-2-of-2"]
    whole = runner.job(merge=str(runner.artifacts))
    assert (whole.status, whole.output("verdict")) == (1, "fail")
    assert "| correct | 0.0% [0.0, 24.2] | 12 |" in whole.summary


@pytest.mark.parametrize(
    ("inputs", "said"),
    [
        ({}, "model is empty"),
        ({"merge": "shards", "baseline": "runs/base"}, "merge takes no"),
        ({"model": "m", "shard": "1/2\nrun=x"}, "must be I/N"),
        ({"model": "m", "name": "a\nb"}, "name may hold"),
        ({"model": "m", "upload": "yes"}, "true or false"),
        ({"model": "m", "comment": "yes"}, "true or false"),
        ({"model": "m", "args": "-k 'open"}, "unmatched single quote"),
    ],
)
def test_bad_inputs_fail_the_job(runner, inputs, said):
    job = runner.job(**inputs)
    assert job.status
    assert said in job.log


@pytest.mark.parametrize(
    ("env", "private", "kept"),
    [
        ({"HF_TOKEN": "made-up"}, "false", []),
        ({"MODELEVAL_API_KEY": "made-up"}, "", []),
        ({"HF_TOKEN": "made-up"}, "true", ["hf-home", "replies"]),
        ({"HF_HOME": "models"}, "false", ["replies"]),
    ],
)
def test_what_a_key_fetched_stays_out_of_public_caches(runner, env, private, kept):
    job = runner.job(env, private=private, model="m", args="'stop before pytest")
    assert [name for name in ("hf-home", "replies") if f"steps.prepare.outputs.{name}" in job.values] == kept


def test_inputs_reach_the_shell_through_the_environment_only():
    assert not [step["id"] for step in ACTION["runs"]["steps"] if "${{" in step.get("run", "")]


def test_actionlint_accepts_the_workflows_and_the_actions_steps(tmp_path):
    for tool in ("actionlint", "shellcheck"):
        assert shutil.which(tool), f"{tool} is not on PATH. conda-forge has it."
    workflows = tmp_path / ".github/workflows"
    workflows.mkdir(parents=True)
    (tmp_path / ".git").mkdir()
    shutil.copy(ROOT / "action.yml", tmp_path)
    for path in (*ROOT.glob("examples/github/*.yml"), *ROOT.glob(".github/workflows/*.yml")):
        # Pointed at the local action, their inputs are checked too.
        (workflows / path.name).write_text(path.read_text().replace("OWNER/pytest-modeleval@REF", "./"))
    # actionlint reads the steps of workflows only.
    steps = {
        "on": {"workflow_call": {"inputs": {name: {"type": "string"} for name in ACTION["inputs"]}}},
        "jobs": {"action": {"runs-on": "ubuntu-24.04", "steps": ACTION["runs"]["steps"]}},
    }
    (workflows / "steps.yml").write_text(yaml.safe_dump(steps))
    done = subprocess.run(
        ["actionlint", "-verbose"], cwd=tmp_path, capture_output=True, text=True, check=False
    )
    assert (done.returncode, done.stdout) == (0, "")
    assert "Found 0 errors in 5 files" in done.stderr


@pytest.mark.parametrize("heading", ["A Slurm array", "One shard for each GPU"])
def test_the_documented_scripts_gate_the_whole_run(runner, heading):
    page = (ROOT / "docs/reference/shards.md").read_text()
    section = page.partition(f"### {heading}\n")[2].partition("\n### ")[0]
    *scripts, last = re.findall(r"(?s)```sh\n(.*?)```", section)
    shutil.copytree(runner.workspace / "runs/base", runner.workspace / "ckpt")
    Path(runner.workspace, "shard.sbatch").write_text("".join(scripts))
    stand_ins = """
        nvidia-smi() { printf 'GPU 0\\nGPU 1\\n'; }
        sbatch() {
          if [[ $1 == --parsable ]]; then
            export SLURM_ARRAY_JOB_ID=7 SLURM_ARRAY_TASK_COUNT=2
            for i in 1 2; do SLURM_ARRAY_TASK_ID=$i bash "$2" >&2; done; echo 7
          else bash -c "${*: -1}"; fi
        }
    """
    done = subprocess.run(
        ["bash", "-c", stand_ins + last],
        cwd=runner.workspace,
        env=os.environ | {"PATH": PATH},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    report = json.loads((runner.workspace / "runs/ckpt/report.json").read_text())
    assert (report["verdict"], report["metrics"][0]["n"]) == ("pass", 12)


def test_it_takes_a_baseline_on_each_line(runner):
    runner.job(model="py:bad:answer", name="previous", upload="true")
    shutil.copytree(runner.artifacts / "previous", runner.workspace / "runs/last checkpoint")
    job = runner.job(model="py:bad:answer", baseline="runs/last checkpoint\r\n\n  runs/base \n")
    assert (job.status, job.output("verdict")) == (1, "fail"), job.log
    [annotation] = commands(job.log)
    assert annotation.startswith("::error title=modeleval%3A quiz%3A%3Acorrect vs runs/base,file=evals/quiz")
    assert "Results vs runs/last checkpoint" in job.summary
    assert "SECRET" not in job.summary + annotation
    assert "The input baseline is blank" in runner.job(model=GOOD, baseline=" \n").log


def test_a_quick_gate_says_in_the_summary_what_it_showed(runner):
    rows = [{"id": n, "prompt": f"say {n}", "answer": "4", "output": "4"} for n in range(300)]
    (runner.workspace / "evals/quiz.jsonl").write_text("\n".join(map(json.dumps, rows)))
    job = runner.job(model="evals/quiz.jsonl", baseline="evals/quiz.jsonl", quick="0.1")
    assert (job.status, job.output("verdict")) == (0, "pass"), job.log
    assert "of 300 items" in job.summary
