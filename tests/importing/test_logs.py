import json
import shutil
from pathlib import Path

import pytest

from pytest_modeleval.errors import Misuse
from pytest_modeleval.importing.logs import import_run


def write_lm_eval(folder, right, *, order=None, pattern="(.*)"):
    """A multiple-choice task whose document `n` is right if `right[n]`."""
    folder.mkdir()
    rows = [
        {
            "doc_id": position,
            "doc": {"Question": f"q\u2028{n}", "weight": float("nan")},
            "doc_hash": f"{n:016x}" * 4,
            "target": 1,
            "arguments": {
                f"gen_args_{i}": {"arg_0": f"q{n}", "arg_1": c} for i, c in enumerate([" a", " b"])
            },
            "resps": [[["-1.5", "False"]], [["-0.5", "True"]]],
            "filtered_resps": [["-1.5", "False"], ["-0.5", "True"]],
            "filter": "none",
            "acc": float(right[n]),
            "perplexity": -0.5,
        }
        for position, n in enumerate(order or range(len(right)))
    ]
    entries = [
        {"metric": "acc", "aggregation": "mean"},
        {"metric": "perplexity", "aggregation": "perplexity"},
    ]
    mean = sum(row["acc"] for row in rows) / len(rows)
    results = {
        "results": {
            "quiz": {"alias": "quiz", "acc,none": mean, "acc_stderr,none": 0, "perplexity,none": 1.6}
        },
        "configs": {"quiz": {"metric_list": entries, "filter_list": [{"name": "none", "filter": pattern}]}},
        "versions": {"quiz": 1},
        "higher_is_better": {"quiz": {"acc": True, "perplexity": False}},
        "n-samples": {"quiz": {"effective": len(rows)}},
        "config": {"model": "vllm", "model_args": "pretrained=m,dtype=float16,api_key=secret"},
        "lm_eval_version": "0.4.13",
    }
    (folder / "results_1.json").write_text(json.dumps(results))
    lines = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    (folder / "samples_quiz_1.jsonl").write_text(lines, encoding="utf-8")
    return folder


def write_group(folder, tasks, groups, **configs):
    """`tasks` gives each one's `right`, and `configs` what its config has besides."""
    whole = {}
    folder.mkdir()
    for name, right in tasks.items():
        own = write_lm_eval(folder / name, right)
        samples = (own / "samples_quiz_1.jsonl").read_text("utf-8")
        samples = samples.replace('"q', f'"{name}').replace('hash": "0000', f'hash": "{name[-4:]:0>4}')
        results = (own / "results_1.json").read_text().replace("quiz", name)
        metric = configs.get(name, {}).get("metric", "acc")
        (folder / f"samples_{name}_1.jsonl").write_text(samples.replace('"acc', f'"{metric}'), "utf-8")
        results = json.loads(results.replace('"acc', f'"{metric}'))
        results["configs"][name] |= {"output_type": "multiple_choice"} | configs.get(name, {})
        whole = {k: whole.get(k, {}) | v if isinstance(v, dict) else v for k, v in results.items()}
        shutil.rmtree(own)
    (folder / "results_1.json").write_text(json.dumps(whole | {"group_subtasks": groups}))
    return folder


def values(run, metric):
    return {key.id: scores[metric].value for key, scores in run.results.scores.items()}


def test_items_pair_by_content_and_only_means_are_taken(tmp_path):
    first, left_out = import_run(write_lm_eval(tmp_path / "a", [1, 0, 0]), {})
    second, _ = import_run(write_lm_eval(tmp_path / "b", [1, 0, 0], order=[2, 1, 0]), {})
    assert values(first, "acc") == values(second, "acc")
    assert sorted(map(repr, values(first, "acc").values())) == ["False", "False", "True"]
    assert list(first.manifest.suites["quiz"].metrics) == ["acc"]
    assert "quiz::perplexity" in left_out[0]
    assert first.manifest.subject.model.dtype == "float16"
    assert "secret" not in repr(first)


def test_a_repeated_document_is_kept_as_a_cluster(tmp_path):
    run, _ = import_run(write_lm_eval(tmp_path / "a", [1, 0], order=[0, 1, 0]), {})
    first, single, again = (item.cluster for item in run.items["quiz"].values())
    assert first == again != single


def test_documents_that_only_read_alike_are_no_copies(tmp_path):
    file = write_lm_eval(tmp_path / "a", [1, 0]) / "samples_quiz_1.jsonl"
    file.write_text(file.read_text("utf-8").replace('"q1"', '"q0"'), "utf-8")
    run, _ = import_run(file.parent, {})
    assert len({item.cluster for item in run.items["quiz"].values()} - {None}) == 2


def test_a_group_may_hold_unlike_tasks(tmp_path):
    def imported(name, stop):
        writes = {"output_type": "generate_until", "metric": "match"}
        configs = {"b": writes, "c": writes | {"generation_kwargs": {"until": stop}}}
        groups = {"inner": ["b", "c"], "all": ["a", "inner"], "d": []}
        return import_run(write_group(tmp_path / name, dict.fromkeys("abcd", (1, 0)), groups, **configs), {})[
            0
        ]

    run = imported("first", ".")
    assert {name: suite.asks for name, suite in run.manifest.suites.items()} == {"all": ("reply",), "d": ()}
    assert [item.category for item in run.items["all"].values()] == list("aabbcc")
    scores = [found["match"] for key, found in run.results.scores.items() if key.suite == "all"]
    assert [(s.value, s.error) for s in scores] == [(v, None) for v in (None, None, True, False, True, False)]
    before, after = (r.manifest.suites["all"].metrics["match"] for r in (run, imported("second", "!")))
    assert before.fingerprint != after.fingerprint


def test_the_fingerprint_follows_the_scoring_settings(tmp_path):
    def fingerprint(name, pattern):
        run, _ = import_run(write_lm_eval(tmp_path / name, [1], pattern=pattern), {})
        return run.manifest.suites["quiz"].metrics["acc"].fingerprint

    assert fingerprint("a", "<f at 0x7f01>") == fingerprint("b", "<f at 0x7f02>") != fingerprint("c", "other")


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("samples_quiz_1.jsonl", lambda text: text.partition("\n")[2], "each of the 2 items"),
        ("samples_quiz_1.jsonl", lambda text: text[:-9], "line 2: not JSON"),
        ("samples_quiz_1.jsonl", lambda text: text.replace('"acc": 0.0', '"acc": 1.0'), "0.5 was reported"),
        ("samples_quiz_1.jsonl", None, "--log_samples"),
        ("results_1.json", lambda text: "[]", "not as lm-eval"),
        ("results_1.json", None, "neither"),
    ],
)
def test_a_damaged_folder_is_refused(tmp_path, name, change, cause):
    file = write_lm_eval(tmp_path / "a", [1, 0]) / name
    if change:
        file.write_text(change(file.read_text("utf-8")), "utf-8")
    else:
        file.unlink()
    with pytest.raises(Misuse, match=cause):
        import_run(file.parent, {})


def test_real_lm_eval_logs_keep_their_reported_rates(public_data):
    logs = public_data / "harness-logs" / "lm-eval"
    run, _ = import_run(logs / "full__checkpoint-3", {})
    assert sum(values(run, "exact_match,last-word").values()) == 4
    assert list(values(run, "exact_match,whole").values()) == [False] * 8
    assert run.manifest.suites["tiny_qa"].decoding.stop == ("\n",)
    with pytest.raises(Misuse, match="holds 2 lm-eval runs"):
        import_run(logs, {})


@pytest.mark.slow
def test_a_real_inspect_log_keeps_its_reported_rate(public_data, tmp_path):
    log = public_data / "harness-logs" / "inspect" / "tiny_qa.eval"
    run, _ = import_run(log, {})
    assert (sum(values(run, "includes").values()), len(run.items["tiny_qa"])) == (4, 8)
    assert "Inspect 0.3.299" in run.manifest.suites["tiny_qa"].metrics["includes"].note
    cut = Path(tmp_path, "cut.eval")
    cut.write_bytes(log.read_bytes()[:5000])
    with pytest.raises(Misuse, match="cannot read it"):
        import_run(cut, {})


def test_an_output_path_that_names_a_file_is_found_with_its_date(tmp_path):
    for name, date, right in (
        ("my_base", "2025-01-02T03-04-05.678", [1, 0]),
        ("new", "2025-01-03T03-04-05", [0, 0]),
    ):
        folder = write_lm_eval(tmp_path / name, right)
        (folder / "results_1.json").rename(tmp_path / f"{name}_{date}.json")
        (folder / "samples_quiz_1.jsonl").rename(tmp_path / f"samples_quiz_{date}.jsonl")
    for name, right in (("my_base.json", 1), ("my_base_2025-01-02T03-04-05.678.json", 1), ("new.json", 0)):
        run, _ = import_run(tmp_path / name, {})
        assert sum(scores["acc"].value for scores in run.results.scores.values()) == right
    with pytest.raises(Misuse, match="holds 2 lm-eval runs"):
        import_run(tmp_path, {})


def test_older_logs_that_name_no_filter_give_the_same_scores(public_data, tmp_path):
    folder = public_data / "harness-logs/lm-eval/HuggingFaceTB__SmolLM2-135M-Instruct"
    filters = set()
    for file in folder.iterdir():
        text = file.read_text()
        if file.suffix == ".jsonl":
            rows = [json.loads(line) for line in text.splitlines()]
            filters |= {row.pop("filter") for row in rows}
            text = "\n".join(map(json.dumps, rows))
        (tmp_path / file.name).write_text(text)
    assert len(filters) > 1
    assert import_run(tmp_path, {})[0].results == import_run(folder, {})[0].results
