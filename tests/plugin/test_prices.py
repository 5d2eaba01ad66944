"""`--modeleval-prices`: a model's own prices stay with its replies, and change nothing else."""

import pytest

from pytest_modeleval import evaluate
from pytest_modeleval.runs.rows import content_digest
from pytest_modeleval.runs.store import load_run

PAID = """
import echo

def model(messages):
    return {"output": echo.right(messages), "prompt_tokens": 100, "output_tokens": 10}

other = model
"""
MODEL = "py:paid:model"
SUITES_PRICES = '[metrics]\ncost = { scorer = "cost", prompt_price = 1, output_price = 1 }\n'


@pytest.fixture
def paid(project):
    project.write("paid.py", PAID)
    project.suite(SUITES_PRICES, n=8)
    return project


def cost(project, run):
    """For a million replies."""
    return round(1e6 * project.metric(run, "cost")["mean"], 6)


def test_a_dearer_model_fails_a_gate_on_cost_against_a_baseline_at_its_own_prices(paid):
    paid.suite(SUITES_PRICES + '[[gate]]\nmetric = "cost"\nrelative_tolerance = 0.5', n=8)
    paid.baseline(MODEL, "--modeleval-prices=2,10")
    result = paid.run("py:paid:other", "--modeleval-prices", "20, 100", baseline="base", out="dear")
    assert (result.ret, cost(paid, "base"), cost(paid, "dear")) == (1, 300, 3000)
    assert paid.metric("dear", "cost")["change"]["delta"] == pytest.approx(2700e-6)
    assert "20 in and 100 out, for a million tokens; the baseline's: 2 in and 10 out" in result.stdout.str()


def test_prices_change_no_cache_key_and_no_digest(paid):
    paid.suite(n=8)
    paid.baseline(MODEL, "--modeleval-revision=1", "--modeleval-prices=2,10", out="priced")
    calls = len(paid.calls())
    paid.baseline(MODEL, "--modeleval-revision=1", out="plain")
    assert len(paid.calls()) == calls
    priced, plain = load_run(paid.path / "priced"), load_run(paid.path / "plain")
    assert content_digest(priced.results) == content_digest(plain.results)
    assert priced.manifest.subject.model == plain.manifest.subject.model
    assert paid.read("priced/manifest.json")["subject"]["prices"] == [2, 10]
    assert '"prices"' not in "".join(file.read_text() for file in (paid.path / "plain").glob("*.json*"))


def test_a_stored_run_keeps_its_prices_unless_new_ones_are_typed(paid):
    paid.baseline(MODEL, "--modeleval-prices=2,10")
    paid.write("pyproject.toml", "[tool.modeleval]\nprices = [7, 7]")
    paid.baseline("base", out="kept")
    paid.baseline("base", "--modeleval-prices=0,0.5", out="new")
    assert (cost(paid, "kept"), cost(paid, "new")) == (300, 5)


def test_a_projects_prices_are_for_its_own_model(paid):
    paid.write("pyproject.toml", f'[tool.modeleval]\nmodel = "{MODEL}"\nprices = [2, 0.5]')
    paid.baseline(None, out="own")
    paid.baseline("py:paid:other", out="other")
    assert (cost(paid, "own"), cost(paid, "other")) == (205, 110)


def test_shards_are_merged_only_at_the_same_prices(paid):
    for out, shard, prices in (("a", 1, "2,10"), ("b", 2, "2,10"), ("c", 2, "2,11")):
        paid.baseline(MODEL, f"--modeleval-shard={shard}/2", f"--modeleval-prices={prices}", out=out)
    status, said = paid.cli("merge", "a", "c", "--out", "mixed")
    assert (status, "subject.prices is" in said) == (4, True)
    assert paid.cli("merge", "a", "b", "--out", "whole")[0] == 0
    assert cost(paid, "whole") == 300


@pytest.mark.slow
def test_evaluate_takes_a_pair_of_numbers_and_workers_get_them(paid):
    words = ["-p", "modeleval", "-p", "xdist", "-n", "1"]
    result = evaluate("evals", model=MODEL, prices=(2, 0.5), args=words, quiet=True)
    assert result.metrics["quiz::cost"] == pytest.approx(205e-6)


@pytest.mark.parametrize("prices", ["1", "0,15,0,60", "$1,$2", "-1,2", "nan,1", "1,inf"])
def test_bad_prices_are_refused(paid, prices):
    assert "give two numbers from 0 up" in paid.refused(MODEL, f"--modeleval-prices={prices}")
