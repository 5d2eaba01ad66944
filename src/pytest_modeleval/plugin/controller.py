"""Holds the run in pytest's main process, and turns its verdict into test reports and an exit status.

The work is done by an `Evaluation`. The `Controller` ties each of its steps to a moment of the session:

| when | through | the evaluation's step |
|---|---|---|
| before collection | the constructor | `start_hosts_early` |
| collection has ended | `begin` | `start` |
| a runner is free, in a run that may end early | `draw` | `draw` |
| before each eval item | `deliver` | `deliver` |
| after each eval item | `pytest_runtest_logreport` | `receive` |
| after the tests, however they ended | `pytest_runtestloop` | `finish`, `close` |

Under xdist, the methods of the `Link` are called in one thread for each worker. The hooks are always called
in the main thread.
"""

import shlex
import shutil
import threading
import traceback
from collections.abc import Generator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from pytest_modeleval.comparison.schema import ComparedRun
from pytest_modeleval.errors import Misuse, RunStopped, describe, some
from pytest_modeleval.evaluation.options import Options
from pytest_modeleval.evaluation.plan import Case, Plan
from pytest_modeleval.evaluation.running import Evaluation, FinishedRun
from pytest_modeleval.evaluation.saving import REPORT
from pytest_modeleval.evaluation.trials import Delivery
from pytest_modeleval.files import shown
from pytest_modeleval.gates import quick_gates
from pytest_modeleval.plugin.collection import SKIPPED_EVAL_TESTS, conftests
from pytest_modeleval.plugin.link import serve_worker
from pytest_modeleval.plugin.private import TerminalReporter, add_junit_property, write_own_line
from pytest_modeleval.plugin.reporting import escaped_lines, report_gate, shown_status, take_scores
from pytest_modeleval.records import Key
from pytest_modeleval.reports.escape import plain
from pytest_modeleval.reports.terminal import summary
from pytest_modeleval.scorers.registry import Registry

_QUIET = -1
"""pytest's verbosity under `-q`. Under `-qq` we show no progress."""


class Controller:
    def __init__(
        self, config: pytest.Config, options: Options, defaulted: Sequence[str], fault: str | None
    ) -> None:
        """`defaulted` names the options that `[tool.modeleval]` gave.

        `fault` is what is wrong with the settings. It refuses the run if an eval item is selected.
        """
        self._config, self._options, self._fault = config, options, fault
        self._defaults_in_words = _defaults_in_words(options, defaulted)
        command = shlex.join(["pytest", *config.invocation_params.args])
        show_output = config.getoption("capture") == "no"
        self._evaluation = Evaluation(options, defaulted, command, self._say, show_output)
        # For a session that never reaches its loop over the tests.
        config.add_cleanup(self._evaluation.close)
        # A model from `[tool.modeleval]` may not be wanted: the session may be of ordinary tests alone.
        if config.option.modeleval_model:
            self._evaluation.start_hosts_early()

        self._lock = threading.Lock()
        self._has_collected = False
        """Whether any runner has called `begin` or `refuse`."""
        self._refusal: str | None = None
        """Why no test may run. It is raised in `pytest_runtestloop`, since a worker's thread cannot."""
        self._started: Plan | None = None
        """The plan, once the evaluation has started on it."""
        self._finished: FinishedRun | None = None
        self._session: pytest.Session | None = None
        self._drawn_items_are_uncounted = options.may_end_early

    # The `Link`, which runners call.

    def begin(self, plan: Plan) -> bool:
        """Every xdist worker sends the same plan. The first starts the run, and the others wait for that."""
        with self._lock:
            if not self._has_collected and self._is_wanted(plan):
                self._refusal = self._try_to_start(plan)
            self._has_collected = True
            return self._refusal is None

    def refuse(self, why: str) -> None:
        with self._lock:
            self._refusal = self._refusal or why
            self._has_collected = True

    def deliver(self, key: Key) -> Delivery | RunStopped:
        try:
            return self._evaluation.deliver(key) or RunStopped(self._evaluation.stopped)
        except Exception as error:
            # A worker would wait for ever if its thread died here.
            self._evaluation.stop(f"a reply could not be delivered: {describe(error)}")
            return RunStopped(describe(error))

    def keep_together(self, groups: Mapping[Case, str]) -> None:
        self._evaluation.keep_together(groups)

    def draw(self, runner: str) -> Case | None:
        try:
            return self._evaluation.draw(runner)
        except Exception as error:
            # A worker would wait for ever if its thread died here.
            self._evaluation.stop(f"no item could be drawn: {describe(error)}")
            return None

    def break_off(self, why: str) -> None:
        self._evaluation.stop(why)

    # Starting the run.

    def _is_wanted(self, plan: Plan) -> bool:
        """False for a run of ordinary tests, in a project whose `[tool.modeleval]` names a model."""
        if plan.cases or self._config.option.modeleval_model:
            return True
        is_empty_shard = bool(plan.suites and self._options.shard)
        return is_empty_shard or any(SKIPPED_EVAL_TESTS in problem for problem in plan.problems)

    def _try_to_start(self, plan: Plan) -> str | None:
        """Returns why the run is refused, or None if it has started."""
        try:
            self._start(plan)
        except Misuse as error:
            refusal = str(error)
            names_a_baseline = any(name in refusal for name in self._options.baseline)
            if names_a_baseline and "baseline" in self._defaults_in_words:
                refusal += "\nThe baseline is from [tool.modeleval]. --baseline none turns it off."
            return refusal
        except Exception:
            # A worker would wait for ever if its thread died here.
            return f"pytest-modeleval could not start the run:\n{traceback.format_exc()}"
        return None

    def _start(self, plan: Plan) -> None:
        if self._fault:
            raise Misuse(self._fault)
        if self._defaults_in_words:
            self._say(plain(f"from [tool.modeleval]: {', '.join(self._defaults_in_words.values())}"))
        # A shard may well get none of the items.
        has_nothing_to_gate = self._options.baseline and not plan.cases and not self._options.shard
        if not plan.suites or has_nothing_to_gate:
            why = some(plan.problems) or "Name the folder with your *.eval.toml files, and check any -k or -m"
            raise Misuse(
                f"--model was given, but no eval item is selected in {', '.join(plan.paths)}. {why}."
            )

        # Judged metrics are scored in this process, so it needs the project's scorers too.
        modules = []
        for suite in plan.suites.values():
            modules += conftests(self._config, Path(suite.record.path or ""))
        self._evaluation.start(plan, Registry(modules))
        self._started = plan

    def _say(self, line: str) -> None:
        terminal = self._config.pluginmanager.get_plugin("terminalreporter")
        if isinstance(terminal, TerminalReporter) and self._config.option.verbose >= _QUIET:
            write_own_line(terminal, f"modeleval: {line}")

    # xdist's hooks, in which a *node* is a worker. They are optional, since xdist need not be installed.

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        serve_worker(node, self)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        if error:
            self._evaluation.problems.append(f"the worker {node.gateway.id} crashed")
        # Unless all is drawn, it has crashed or stopped at a failure, and the others may be waiting for it.
        self._evaluation.end_drawing()

    # While the tests run. The main process gets every report, whichever worker made it.

    def pytest_runtest_logstart(self) -> None:
        if self._session and self._started and self._drawn_items_are_uncounted:
            # They are off pytest's list, from whose length it works out the percentage in its row of dots.
            self._session.testscollected += len(self._started.cases)
            self._drawn_items_are_uncounted = False

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if scored := take_scores(report):
            self._evaluation.receive(scored)
        if report.failed:
            self._evaluation.failed_tests.add(report.nodeid)
        if self._session and (self._session.shouldfail or self._session.shouldstop):
            # As with `--maxfail`, which counts the failures of all workers together.
            self._evaluation.end_drawing()

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport | pytest.CollectReport) -> Any:
        return shown_status(report)

    # Ending the run.

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        """Surrounds pytest's loop over the tests, and decides the run after it, however the loop ended.

        A later hook would be too late: the gates must be reported before pytest works out its exit status
        and writes its JUnit file.
        """
        self._session = session
        cut_short = False
        try:
            return (yield)
        except BaseException as error:
            if not _is_requested_stop(error):
                self._evaluation.problems.append("the run was interrupted")
                raise
            # If the evaluation has stopped, then the request came from our own runner, and not the user.
            cut_short = not self._evaluation.stopped
            if self._started:
                # `Interrupted` would exit with 2. A run that did not pass exits with 1.
                raise session.Failed(str(error)) from None
            raise
        finally:
            if self._started:
                self._refusal = self._refusal or self._evaluation.withdraw_if_server_failed()
            if self._refusal:
                raise pytest.UsageError(escaped_lines(self._refusal))
            if self._started:
                self._finish(session, self._started, cut_short)
            self._evaluation.close()

    def _finish(self, session: pytest.Session, plan: Plan, cut_short: bool) -> None:
        self._finished = self._evaluation.finish(cut_short)
        decision = self._finished.decision
        if self._is_look_at_one_item(plan, decision.compared):
            self._remove_folder()
            self._finished = replace(self._finished, folder=None)

        # pytest works out the percentage in its row of dots from this count.
        session.testscollected += len(decision.gates) + len(decision.skipped)
        for gate in decision.gates:
            report_gate(self._config, gate.name, "passed" if gate.passed else "failed", gate.reason)
        for skipped in decision.skipped:
            report_gate(self._config, skipped.name, "skipped", skipped.why)
        if decision.verdict == "pass" and (quick := decision.compared.run.manifest.passed_early):
            # JUnit has no place for the reason that a test passed.
            add_junit_property(self._config, "modeleval_quick", quick_gates.summary(quick))

    def _is_look_at_one_item(self, plan: Plan, compared: ComparedRun) -> bool:
        """Whether the user picked a single item out of a suite, and named no folder to keep it in."""
        items = {(case.key.suite, case.key.id) for case in plan.cases}
        is_partial = any(suite.partial for suite in compared.run.manifest.suites.values())
        return len(items) == 1 and is_partial and not self._options.out

    def _remove_folder(self) -> None:
        # Closing gives up the claim on the folder.
        self._evaluation.close()
        self._evaluation.claimed = False
        shutil.rmtree(self._evaluation.folder, ignore_errors=True)
        # The folder of all runs goes too, unless it holds anything else.
        with suppress(OSError):
            self._evaluation.folder.parent.rmdir()

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """Correct the exit status in the two cases where the test reports do not lead to it.

        A failed verdict fails, whatever other plugins did to the gates' reports. And a shard that got no item
        passes, where pytest would say that it collected no test.
        """
        if self._finished is None:
            return
        status = self._finished.decision.exit_status
        nothing_failed = session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)
        if nothing_failed and (status or self._options.shard):
            session.exitstatus = status

    def pytest_terminal_summary(self, terminalreporter: TerminalReporter) -> None:
        if finished := self._finished:
            terminalreporter.section("modeleval")
            verbose = self._config.option.verbose > 0
            for line in summary(finished.decision, verbose=verbose, folder=finished.folder):
                terminalreporter.write_line(line)
            if finished.folder:
                terminalreporter.write_line(plain(f"report: {shown(finished.folder / REPORT)}"))
        if self._resuming_would_help():
            command = self._resume_command()
            terminalreporter.write_line(plain(f"To resume, if the model has not changed: {command}"))

    def _resuming_would_help(self) -> bool:
        if not self._evaluation.claimed:
            return False
        if self._finished is None:
            return True
        compared = self._finished.decision.compared
        if compared.run.manifest.status != "incomplete":
            return False
        if self._evaluation.problems or self._finished.folder is None:
            return True
        return _lacks_replies_or_verdicts(compared)

    def _resume_command(self) -> str:
        dropped = ("--modeleval-fresh", "--modeleval-resume")
        words = [word for word in self._config.invocation_params.args if word not in dropped]
        if not self._options.out:
            words += ["--modeleval-out", shown(self._evaluation.folder)]
        return shlex.join(["pytest", *words, "--modeleval-resume"])


def _defaults_in_words(options: Options, defaulted: Sequence[str]) -> dict[str, str]:
    """By its key in `[tool.modeleval]`, each default that is in use, as the user is told of it."""
    in_words = {}
    for name in defaulted:
        key = name.replace("_", "-")
        value = " and ".join(options.baseline) if name == "baseline" else getattr(options, name)
        if value:
            # An endpoint's address may hold an API key, and so may a server's flags.
            may_be_secret = "://" in str(value) or name == "serve_args"
            in_words[key] = key if may_be_secret else f"{key} = {value}"
    return in_words


def _is_requested_stop(error: BaseException) -> bool:
    """Whether the loop over the tests was told to stop, as by `-x` or `--sw`, and was not broken off.

    pytest then raises `Failed` or `Interrupted`, and xdist an `Interrupted` of its own, so they are known by
    name. xdist also raises that for Ctrl-C in a worker, which only its message tells apart.
    """
    return type(error).__name__ in ("Failed", "Interrupted") and "keyboard-interrupt" not in str(error)


def _lacks_replies_or_verdicts(compared: ComparedRun) -> bool:
    """Whether a model or a judge gave an error. Asking again mends no other error in a score."""
    judged = {(suite, metric) for suite, metric, record in compared.run.manifest.metrics() if record.judged}
    for results in compared.all_results():
        if any(reply.error for reply in results.replies.values()):
            return True
        for key, scores in results.scores.items():
            if any(score.error and (key.suite, metric) in judged for metric, score in scores.items()):
                return True
    return False
