"""Holds the run in pytest's main process, and turns its gates into test reports."""

import shlex
import shutil
import threading
import traceback
from collections.abc import Generator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import pytest

from pytest_modeleval.errors import Misuse, describe, some
from pytest_modeleval.evaluation.options import Options
from pytest_modeleval.evaluation.plan import Plan
from pytest_modeleval.evaluation.running import Evaluation, FinishedRun
from pytest_modeleval.evaluation.saving import REPORT
from pytest_modeleval.evaluation.trials import Delivery, Scored
from pytest_modeleval.files import shown
from pytest_modeleval.plugin.collection import conftests
from pytest_modeleval.plugin.link import CHANNEL, serve
from pytest_modeleval.plugin.private import TerminalReporter, write_own_line
from pytest_modeleval.plugin.runner import OUTCOME, SCORES
from pytest_modeleval.records import Key
from pytest_modeleval.reports.escape import plain
from pytest_modeleval.reports.terminal import summary
from pytest_modeleval.scorers.registry import Registry

STATUS = {
    "wrong": ("wrong", "w", ("WRONG", {"yellow": True})),
    "unjudged": ("unjudged", "?", ("UNJUDGED", {"red": True})),
    "does not apply": ("n/a", "-", "DOES NOT APPLY"),
}


class Controller:
    def __init__(
        self, config: pytest.Config, options: Options, defaulted: Sequence[str], fault: str | None
    ) -> None:
        """`defaulted` names the options that `[tool.modeleval]` gave. `fault` refuses any eval item."""
        self._config, self._options, self._fault = config, options, fault
        used = {name.replace("_", "-"): getattr(options, name) for name in defaulted}
        if "baseline" in used:
            used["baseline"] = " and ".join(options.baseline)
        # An endpoint's address may hold a key.
        self._defaults = {n: n if "://" in str(v) else f"{n} = {v}" for n, v in used.items() if v}
        command = shlex.join(["pytest", *config.invocation_params.args])
        self._evaluation = Evaluation(
            options, defaulted, command, self._say, config.getoption("capture") == "no"
        )
        self._lock = threading.Lock()
        self._begun = self._running = self._one_item = False
        self._refusal: str | None = None
        self._finished: FinishedRun | None = None
        config.add_cleanup(self._evaluation.close)

    def begin(self, plan: Plan | str) -> bool:
        """Every xdist worker calls this. The first plan starts the run; the others wait for that."""
        with self._lock:
            if isinstance(plan, str):
                self._refusal = self._refusal or plan
            elif not self._begun and self._is_wanted(plan):
                self._start(plan)
            self._begun = True
            return self._refusal is None

    def deliver(self, key: Key) -> Delivery | str:
        try:
            return self._evaluation.deliver(key) or str(self._evaluation.stopped)
        except Exception as error:
            self._evaluation.problems.append(f"a reply could not be delivered: {describe(error)}")
            return describe(error)

    def _is_wanted(self, plan: Plan) -> bool:
        """A model that only `[tool.modeleval]` names is left alone by a run of ordinary tests."""
        skipped = any("eval tests" in problem for problem in plan.problems)
        selected = plan.cases or skipped or (plan.suites and self._options.shard)
        return bool(selected or self._config.option.modeleval_model)

    def _start(self, plan: Plan) -> None:
        try:
            if self._fault:
                raise Misuse(self._fault)
            if self._defaults:
                self._say(plain(f"from [tool.modeleval]: {', '.join(self._defaults.values())}"))
            if not plan.suites or (self._options.baseline and not (plan.cases or self._options.shard)):
                why = (
                    some(plan.problems)
                    or "Name the folder with your *.eval.toml files, and check any -k or -m"
                )
                raise Misuse(
                    f"--model was given, but no eval item is selected in {', '.join(plan.paths)}. {why}."
                )
            files = [Path(suite.record.path or "") for suite in plan.suites.values()]
            self._evaluation.start(plan, Registry(m for file in files for m in conftests(self._config, file)))
            self._running = True
            self._one_item = len({case.key[:2] for case in plan.cases}) == 1
        except Misuse as error:
            self._refusal = str(error)
            if "baseline" in self._defaults and any(name in str(error) for name in self._options.baseline):
                self._refusal += "\nThe baseline is from [tool.modeleval]. --baseline none turns it off."
        except Exception:
            # A worker is waiting for the answer, so this thread must not just die.
            self._refusal = f"pytest-modeleval could not start the run:\n{traceback.format_exc()}"

    def _say(self, line: str) -> None:
        terminal = self._config.pluginmanager.get_plugin("terminalreporter")
        if isinstance(terminal, TerminalReporter) and self._config.option.verbose >= -1:
            write_own_line(terminal, f"modeleval: {line}")

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[CHANNEL] = channel = node.gateway.newchannel()
        threading.Thread(target=serve, args=(channel, self), daemon=True).start()

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        if error:
            self._evaluation.problems.append(f"the worker {node.gateway.id} crashed")

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if scores := vars(report).pop(SCORES, None):
            self._evaluation.receive(Scored.from_json(scores))
        if report.failed:
            self._evaluation.failed_tests.add(report.nodeid)

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport | pytest.CollectReport) -> Any:
        return STATUS.get(getattr(report, OUTCOME, "")) if report.passed else None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        cut_short = False
        try:
            return (yield)
        except BaseException as error:
            # pytest and xdist both stop for -x or --sw by raising a kind of KeyboardInterrupt.
            asked = type(error).__name__ in ("Failed", "Interrupted") and "keyboard-interrupt" not in str(
                error
            )
            cut_short = asked and not self._evaluation.stopped
            if not asked:
                self._evaluation.problems.append("the run was interrupted")
            if asked and self._running:
                raise session.Failed(str(error)) from None
            raise
        finally:
            if self._refusal:
                raise pytest.UsageError("\n".join(map(plain, self._refusal.split("\n"))))
            if self._running:
                self._conclude(session, cut_short)
            self._evaluation.close()

    def _conclude(self, session: pytest.Session, cut_short: bool) -> None:
        self._finished = self._evaluation.finish(cut_short)
        decision = self._finished.decision
        suites = decision.compared.run.manifest.suites.values()
        if self._one_item and not self._options.out and any(suite.partial for suite in suites):
            self._discard(self._finished)
        session.testscollected += len(decision.gates) + len(decision.skipped)
        for gate in decision.gates:
            self._report_gate(gate.name, "passed" if gate.passed else "failed", gate.reason)
        for skipped in decision.skipped:
            self._report_gate(skipped.name, "skipped", skipped.why)

    def _discard(self, finished: FinishedRun) -> None:
        """Leave no folder behind a look at one item."""
        self._evaluation.close()
        shutil.rmtree(self._evaluation.folder, ignore_errors=True)
        with suppress(OSError):
            self._evaluation.folder.parent.rmdir()
        self._finished, self._evaluation.claimed = replace(finished, folder=None), False

    def _can_resume(self) -> bool:
        """Whether replies or a judge's verdicts are missing. Asking again mends no other score."""
        if not self._finished:
            return True
        compared = self._finished.decision.compared
        run, sides = compared.run, list(compared.all_results())
        judged = {(suite, name) for suite, name, record in run.manifest.metrics() if record.judged}
        return run.manifest.status == "incomplete" and (
            bool(self._evaluation.problems or not self._finished.folder)
            or any(reply.error for side in sides for reply in side.replies.values())
            or any(
                score.error and (key.suite, metric) in judged
                for side in sides
                for key, scores in side.scores.items()
                for metric, score in scores.items()
            )
        )

    def _report_gate(self, name: str, outcome: Literal["passed", "failed", "skipped"], why: str) -> None:
        name, why, hook = plain(name), plain(f"{name}: {why}"), self._config.hook
        location = (name.partition("::")[0], None, name)
        hook.pytest_runtest_logstart(nodeid=name, location=location)
        told: dict[str, Any] = {"passed": None, "failed": why, "skipped": (location[0], None, why)}
        for when in ("setup", "call", "teardown"):
            result = outcome if when == "call" else "passed"
            report = pytest.TestReport(name, location, {}, result, told[result], when)
            hook.pytest_runtest_logreport(report=report)
        hook.pytest_runtest_logfinish(nodeid=name, location=location)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """A failed verdict fails, whatever other plugins did to its reports. An empty shard passes."""
        unfailed = session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)
        if self._finished and unfailed and (self._finished.decision.exit_status or self._options.shard):
            session.exitstatus = self._finished.decision.exit_status

    def pytest_terminal_summary(self, terminalreporter: TerminalReporter) -> None:
        if self._finished:
            terminalreporter.section("modeleval")
            finished, verbose = self._finished, self._config.option.verbose > 0
            for line in summary(finished.decision, verbose=verbose, folder=finished.folder):
                terminalreporter.write_line(line)
            if self._finished.folder:
                terminalreporter.write_line(plain(f"report: {shown(self._finished.folder / REPORT)}"))
        if self._evaluation.claimed and self._can_resume():
            flags = ("--modeleval-fresh", "--modeleval-resume")
            words = [word for word in self._config.invocation_params.args if word not in flags]
            out = [] if self._options.out else ["--modeleval-out", shown(self._evaluation.folder)]
            command = shlex.join(["pytest", *words, *out, "--modeleval-resume"])
            terminalreporter.write_line(plain(f"To resume, if the model has not changed: {command}"))
