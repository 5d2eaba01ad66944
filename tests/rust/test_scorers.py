"""The example suite, from the command line to its stored scores."""

import json
import os
import shutil
from pathlib import Path

from pytest_modeleval.rust.api import index
from pytest_modeleval.suites.load import load_suite

EXAMPLE = Path(__file__).parents[2] / "examples" / "rust"
# pytester moves HOME, where rustup looks for toolchains.
RUSTUP_HOME = os.environ.get("RUSTUP_HOME", Path.home() / ".rustup")
ANSWERS = {
    "count_vowels": """pub fn count_vowels(text: &str) -> usize {
    text.chars().filter(|c| "aeiouAEIOU".contains(*c)).count()
}""",
    "smallest": """pub fn smallest(values: &[i32], count: usize) -> Vec<i32> {
    let heap: std::collections::BinaryHeap<i32> = values.iter().copied().collect();
    heap.into_sorted_vec().into_iter().take(count).collect()
}""",
    "parse_port": """#[derive(Debug)]
pub enum PortError { NotANumber, Zero }
impl std::fmt::Display for PortError {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result { write!(f, "{self:?}") }
}
impl std::error::Error for PortError {}
/// Doc.
pub fn parse_port(text: &str) -> Result<u16, PortError> {
    match text.parse() { Ok(0) => Err(PortError::Zero), Ok(n) => Ok(n), _ => Err(PortError::NotANumber) }
}""",
    "double": """/// ~~~
/// assert_eq!(tiny::double(2), 4);
/// ~~~
pub fn double(n: i32) -> i32 { n * 2 }""",
    "sum_line": """pub fn sum_line(line: &str) -> i64 {
    line.split([' ', ',']).filter_map(|word| word.parse::<i64>().ok()).sum()
}""",
    "mean": """pub fn mean(readings: &[f64]) -> f64 {
    if readings.is_empty() { return 0.0; }
    let total: f64 = readings.iter().sum();
    total / readings.len() as f64
}""",
}
MODEL = f"""
def answer(messages):
    code = next(code for name, code in {ANSWERS!r}.items() if f"fn {{name}}" in str(messages))
    return f"This compiles.\\n\\n```rust\\n/// Doc.\\n{{code}}\\n```"
"""


def test_right_answers_get_full_marks_in_two_workers(pytester, indexed, monkeypatch):
    monkeypatch.setenv("RUSTUP_HOME", str(RUSTUP_HOME))
    shutil.copytree(EXAMPLE, pytester.path / "rust")
    shutil.copy(indexed / index.FILE, pytester.path / "rust")
    pytester.makepyfile(expert=MODEL)
    result = pytester.runpytest_subprocess("rust", "--model=py:expert:answer", "--modeleval-out=run", "-n2")
    assert result.ret == 0
    scores = [json.loads(line) for line in (pytester.path / "run/scores.jsonl").read_text().splitlines()]
    applied = [score for score in scores if score["value"] is not None]
    assert {score["metric"] for score in applied} == set(load_suite(EXAMPLE / "rust.eval.toml").spec.metrics)
    for score in applied:
        best = False if score["metric"] in ("false_claim", "fabricated_api") else score.get("out_of", True)
        assert score["value"] == best, score
    pinned = json.loads((indexed / index.FILE).read_text())["hash"]
    assert pinned in (pytester.path / "run/manifest.json").read_text()
