"""A model is told whether it has its device to itself, and the manifest says how its decode steps ran."""

import pytest

TELLER = """
import os
from pytest_modeleval.models.asynchronous import AsyncModel
from pytest_modeleval.models.backend import Backend
from pytest_modeleval.records import Identity, Reply


class Teller(AsyncModel):
    decode_steps = None

    def __init__(self, options, memo):
        super().__init__(options)
        self.identity, self._alone = Identity(name=options.name, backend="teller"), options.alone
        print(options.name, options.runs_first, file=open("opened.txt", "a"), flush=True)

    async def answer(self, request):
        self.decode_steps = os.environ.get("DECODE_STEPS")
        return Reply("alone" if self._alone else "sharing")


BACKEND = Backend("teller", Teller)
"""
JUDGED = "[metrics]\nm = { scorer = 'judge', rubric = 'x' }\n[[gate]]\nmetric = 'm'\nadvisory = true"


@pytest.fixture
def installed(project, monkeypatch):
    project.install_backend("teller", TELLER, monkeypatch)
    return project


@pytest.mark.parametrize(
    ("keys", "arguments", "told"),
    [
        ("", ["--modeleval-judge=py:echo:right", "--baseline=teller:b"], "alone"),
        (JUDGED, ["--modeleval-judge=py:echo:right"], "sharing"),
        ("", ["--baseline=teller:b", "--modeleval-quick=0.1"], "sharing"),
    ],
    ids=["an idle judge and a baseline that runs first", "a judge", "a baseline that takes turns"],
)
def test_a_model_leaves_memory_only_for_one_that_runs_beside_it(installed, keys, arguments, told):
    installed.suite(keys, n=2)
    installed.run("teller:a", *arguments, out="run")
    assert {row["output"] for row in installed.read("run/outputs.jsonl")} == {told}


@pytest.mark.parametrize(
    ("baseline", "opened"),
    [("replies.jsonl", ["teller:a True"]), ("teller:b", ["teller:a False", "teller:b False"])],
)
def test_a_model_may_load_early_only_if_no_baseline_runs_before_it(installed, baseline, opened):
    installed.suite(n=2)
    installed.replies("replies.jsonl", n=2)
    installed.run("teller:a", baseline=baseline)
    assert (installed.path / "opened.txt").read_text().splitlines() == opened


def test_shards_whose_decode_steps_ran_in_different_ways_merge_and_say_so(installed, monkeypatch):
    installed.suite(n=8)
    for shard, decode_steps in ((1, "recorded"), (2, "plain: too old a card")):
        monkeypatch.setenv("DECODE_STEPS", decode_steps)
        installed.run("teller:a", f"--modeleval-shard={shard}/2", out=f"shard{shard}")
        assert installed.read(f"shard{shard}/manifest.json")["decode_steps"] == decode_steps
    installed.cli("merge", "shard1", "shard2", "--out", "whole")
    assert installed.read("whole/manifest.json")["decode_steps"] == "plain: too old a card; recorded"
