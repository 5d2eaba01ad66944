"""A single-turn suite as an Inspect task. Importing this module needs the extra `inspect`."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

import inspect_ai
from anyio import from_thread, to_thread
from inspect_ai import dataset, model, scorer, solver

from pytest_modeleval.errors import Misuse
from pytest_modeleval.evaluation.scoring import metric_specs
from pytest_modeleval.files import shown
from pytest_modeleval.metrics.metric import Metric
from pytest_modeleval.reasoning import find_stop
from pytest_modeleval.records import Decoding, Item, Prompt, Reply, Request
from pytest_modeleval.runs.schema import OURS, MetricRecord
from pytest_modeleval.scorers.registry import Registry
from pytest_modeleval.suites.load import Suite, load_suite
from pytest_modeleval.suites.prompts import full_prompt, trial_seed


def suite_task(path: str | Path, *scorers: ModuleType) -> Any:
    """The suite at `path` as an `inspect_ai.Task`. `scorers` are modules with scorers of your own."""
    suite = load_suite(Path(path).absolute())
    registry, decoding = Registry(scorers), suite.spec.decoding
    metrics = [Metric(name, spec, suite.path, registry) for name, spec in metric_specs(suite).items()]
    if not metrics:
        raise Misuse(f"{shown(suite.path)}: nothing scores this suite. Give it answers or [metrics].")
    records = {metric.name: metric.check(suite.items, suite.places) for metric in metrics}
    _refuse_what_would_differ(suite, metrics, records.values())
    suite.require_prompts()
    items = {item.id: item for item in suite.items}
    return inspect_ai.Task(
        name=suite.name,
        dataset=dataset.MemoryDataset([_sample(suite, item) for item in suite.items], name=suite.name),
        solver=solver.solver(name="seeded_generate")(lambda: _seeded(items, decoding))(),
        scorer=[_scorer(metric, items, decoding) for metric in metrics],
        config=_config(decoding),
        epochs=suite.spec.trials,
        metadata={
            OURS: {
                name: record.model_dump(include={"lower_is_better", "fingerprint"}) | {"stop": decoding.stop}
                for name, record in records.items()
            }
        },
    )


def _refuse_what_would_differ(suite: Suite, metrics: list[Metric], records: Iterable[MetricRecord]) -> None:
    uses = {
        "turns": any(len(item.turns or ()) > 1 for item in suite.items),
        "a simulated user": suite.spec.user,
        "tools": suite.spec.tools,
        "a metric over all trials": any(metric.trials for metric in metrics),
        "a pipeline": suite.spec.pipeline,
        "log-likelihood scoring": any(any(metric.texts_to_score.values()) for metric in metrics),
        "the baseline's replies": any(metric.needs_baseline for metric in metrics),
        "a metric of summed counts": any(record.formula for record in records),
        "items with decoding of their own": any(item.decoding for item in suite.items),
        "min_p": suite.spec.decoding.min_p,
        "extra": suite.spec.decoding.extra,
        "thinking": suite.spec.decoding.thinking is not None,
    }
    for what, is_used in uses.items():
        if is_used:
            raise Misuse(
                f"{shown(suite.path)}: uses {what}, which its Inspect task cannot. Run it with pytest."
            )


def _messages(prompt: Prompt) -> Any:
    kinds = {
        "system": model.ChatMessageSystem,
        "user": model.ChatMessageUser,
        "assistant": model.ChatMessageAssistant,
    }
    return prompt if isinstance(prompt, str) else [kinds[m["role"]](content=m["content"]) for m in prompt]


def _sample(suite: Suite, item: Item) -> Any:
    return dataset.Sample(
        _messages(full_prompt(item, suite.examples, suite.spec.chat)),
        target=item.answer or "",
        id=item.id,
        metadata={"category": item.category, "cluster": item.cluster},
    )


def _config(decoding: Decoding) -> Any:
    """Stop strings are applied to the output instead: a provider would also stop inside reasoning."""
    return model.GenerateConfig(
        max_tokens=decoding.max_new_tokens,
        temperature=decoding.temperature,
        top_p=decoding.top_p,
        top_k=decoding.top_k or None,
        seed=decoding.seed,
    )


def _seeded(items: dict[str, Item], decoding: Decoding) -> Any:
    async def solve(state: Any, generate: Any) -> Any:
        return await generate(state, seed=trial_seed(decoding, items[state.sample_id], state.epoch - 1))

    return solve


def _reply(output: Any, decoding: Decoding) -> Reply:
    cut_off = output.choices and output.stop_reason in ("max_tokens", "model_length")
    reply = Reply(output.completion, "length" if cut_off else "stop").tagged(decoding)
    stop = find_stop(reply.output, decoding.stop, *reply.tags)
    return reply if stop is None else replace(reply, output=reply.output[:stop], finish_reason="stop")


def _judge(request: Request) -> Reply:
    async def ask() -> Any:
        grader = model.get_model(role="grader", required=True)
        return await grader.generate(_messages(request.prompt), config=_config(request.decoding))

    return _reply(from_thread.run(ask), request.decoding)


def _mean() -> Any:
    """Over every trial of every item; for a ratio, the sum of the values over the sum of their totals."""

    def mean(scores: list[scorer.SampleScore]) -> float:
        parts = [sample.score.metadata[OURS] for sample in scores]
        total = sum(1 if part["out_of"] is None else part["out_of"] for part in parts)
        return float(sum(part["value"] for part in parts) / total) if total else float("nan")

    return mean


def _scorer(metric: Metric, items: dict[str, Item], decoding: Decoding) -> Any:
    async def score_sample(state: Any, target: Any) -> Any:
        reply = _reply(state.output, decoding)
        score = await to_thread.run_sync(metric.score, items[state.sample_id], reply, _judge)
        if score.error:
            raise RuntimeError(f"{metric.name}: {score.error}")
        if score.value is None:
            value = float("nan")
        else:
            value = score.value / score.out_of if score.out_of else float(score.value)
        ours = {OURS: {"value": score.value, "out_of": score.out_of, "unread": score.unread}}
        return scorer.Score(value=value, answer=score.extracted, explanation=score.why, metadata=ours)

    mean = scorer.metric(name="mean", scores="unreduced")(_mean)
    return scorer.scorer(metrics=[mean()], name=metric.name)(lambda: score_sample)()
