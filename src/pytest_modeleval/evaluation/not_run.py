"""Tells a suite that was not asked for from one that has gone missing."""

from os.path import abspath
from pathlib import Path

from pytest_modeleval.evaluation.plan import Plan
from pytest_modeleval.runs.schema import Run


def not_run(baseline: Run, plan: Plan) -> list[str]:
    """The baseline's suites and metrics that `plan` lacks only because their files are outside its paths."""
    asked = [form for path in plan.paths for form in _forms(Path(path))]
    origin = _origin(baseline, plan)

    def elsewhere(path: str | None) -> bool:
        file = origin / (path or "")
        return file.is_file() and not any(form.is_relative_to(p) for form in _forms(file) for p in asked)

    found = []
    for name, suite in baseline.manifest.suites.items():
        planned = plan.suites[name].record.metrics if name in plan.suites else {}
        outside = [
            m
            for m, record in suite.metrics.items()
            if (record.test or m) not in planned and elsewhere(record.path)
        ]
        whole = name not in plan.suites and len(outside) == len(suite.metrics)
        found += [name] if whole else [f"{name}::{metric}" for metric in outside]
    return found


def _forms(path: Path) -> tuple[Path, Path]:
    return Path(abspath(path)), path.resolve()  # noqa: PTH100


def _origin(baseline: Run, plan: Plan) -> Path:
    """The folder that the baseline's paths start from, as a suite that both have shows it."""
    for name in sorted(baseline.manifest.suites.keys() & plan.suites.keys()):
        then = Path(baseline.manifest.suites[name].path or "").parts
        now = _forms(Path(plan.suites[name].record.path or ""))[0].parts
        if then and now[-len(then) :] == then:
            return Path(*now[: -len(then)])
    return Path.cwd()
