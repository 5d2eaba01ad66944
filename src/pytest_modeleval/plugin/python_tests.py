"""Python tests as scorers: the fixtures that they take, and the score that their ending gives.

| the test | its score | what pytest reports |
|---|---|---|
| returns | true | passed |
| fails an `assert` of the user's, or calls `pytest.fail` | false | passed, and shown as wrong |
| calls `pytest.skip` | does not apply | skipped |
| raises anything else, or returns a value | an error, so the run is incomplete | failed |

`as_scorer` handles the first two rows. In the others the exception reaches pytest, and the runner passes it
to `note_exception`.
"""

import functools
import inspect
import re
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any

import pytest

from pytest_modeleval.errors import brief, describe
from pytest_modeleval.evaluation.scoring import check_metric_name
from pytest_modeleval.plugin.nodes import EVAL, Attempt, EvalState
from pytest_modeleval.records import SCORE_ERRORS, Item, Reply, Score
from pytest_modeleval.scorers.calling import as_score
from pytest_modeleval.scorers.fingerprint import is_installed

# A terminal's code for a colour, which pytest may put in its explanation of an assert.
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# The address in `<Thing object at 0x7f3a9c10>`. pytest shortens a long repr in the middle, which may leave
# only the end of one, as in `<Thing obj...3a9c10>`. The second branch is for that.
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+|(?<=\.\.\.)[ at0x]*[0-9a-f]{4,}(?=>)")
_PYTESTS_FOLDER = Path(inspect.getfile(pytest.main)).parents[1]


class Fixtures:
    """They are registered only with a model, so that other sessions keep these common names free."""

    @pytest.fixture
    def item(self, request: pytest.FixtureRequest) -> Item:
        """The item that an eval test is scoring. `item["column"]` reads its row."""
        state, _ = _being_scored(request)
        # A copy, as is the reply: what one test changes must reach neither the next nor the stored run.
        return deepcopy(state.item)

    @pytest.fixture
    def reply(self, request: pytest.FixtureRequest) -> Reply:
        """The model's reply to the item."""
        _, attempt = _being_scored(request)
        return deepcopy(attempt.reply)

    @pytest.fixture
    def record(self, request: pytest.FixtureRequest) -> Callable[..., None]:
        """`record(name, value, lower_is_better=...)` adds a metric; a number needs its direction."""
        state, attempt = _being_scored(request)
        # A rerun plugin sets the fixture up again, and the test then records the same names again.
        attempt.recorded.clear()

        def record(name: str, value: Any, lower_is_better: bool | None = None) -> None:
            check_metric_name(name)
            if name in state.scoring.records or name in attempt.recorded:
                raise ValueError(f"record: the metric {name!r} already has a value. Choose another name.")
            score = as_score(Score(None) if value is None else value)
            is_bare_number = score.out_of is None and not isinstance(score.value, bool | None)
            if is_bare_number and lower_is_better is None:
                raise ValueError(f"record: {name!r} is a number, so say lower_is_better=True or False.")
            attempt.scores[name] = score
            attempt.recorded[name] = bool(lower_is_better)

        return record


def _being_scored(request: pytest.FixtureRequest) -> tuple[EvalState, Attempt]:
    state = request.node.stash.get(EVAL, None)
    if state is None or state.attempt is None:
        pytest.fail(
            f"the fixture {request.fixturename!r} needs @pytest.mark.modeleval on the test.", pytrace=False
        )
    return state, state.attempt


def as_scorer(test: Callable[..., Any], test_file: Path, attempt: Attempt, metric: str) -> Callable[..., Any]:
    """`test`, wrapped so that it gives `attempt` a score for `metric`. A wrong answer does not fail it."""

    @functools.wraps(test)
    def scoring_test(*args: Any, **kwargs: Any) -> None:
        with _scoring(test_file, attempt, metric):
            _refuse_value(test(*args, **kwargs))

    @functools.wraps(test)
    async def async_scoring_test(*args: Any, **kwargs: Any) -> None:
        with _scoring(test_file, attempt, metric):
            _refuse_value(await test(*args, **kwargs))

    return async_scoring_test if inspect.iscoroutinefunction(test) else scoring_test


@contextmanager
def _scoring(test_file: Path, attempt: Attempt, metric: str) -> Iterator[None]:
    # A test may call a scorer and assert its score. If that is an error, it must not count as a wrong answer.
    scorer_errors: list[str] = []
    token = SCORE_ERRORS.set(scorer_errors)
    try:
        yield
    except (AssertionError, pytest.fail.Exception) as error:
        # `pytest.xfail` raises a subclass of what `pytest.fail` does.
        if isinstance(error, pytest.xfail.Exception) or not _raised_by_user(error, test_file):
            raise
        why = _reproducible(str(error)) or "an assert failed"
        attempt.scores[metric] = as_score(Score(False, why=why))
    else:
        attempt.scores[metric] = Score(True)
    finally:
        SCORE_ERRORS.reset(token)
    if scorer_errors:
        raise ValueError(f"a scorer that the test called gave an error: {scorer_errors[0]}")


def _refuse_value(value: object) -> None:
    """A test that ends in `return False` would otherwise score as right."""
    if value is not None:
        raise TypeError(f"the test returned {brief(value)}, which scores nothing. Use assert.")


def _raised_by_user(error: BaseException, test_file: Path) -> bool:
    """False if a library raised it, whose asserts guard its own state, or a plugin's time-out did."""
    files = [frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__)]
    # `pytest.fail` and `pytest.raises` raise from inside pytest, for whoever called them.
    outside_pytest = [file for file in files if not Path(file).is_relative_to(_PYTESTS_FOLDER)]
    innermost = outside_pytest[-1]
    return Path(innermost) == test_file or not is_installed(innermost)


def note_exception(error: BaseException, attempt: Attempt, metric: str | None) -> None:
    """Put in `attempt` what an exception from an eval item or its fixtures means. The first error stands.

    `metric` is that of a Python test, and None for a `SuiteItem`.
    """
    if metric and _means_does_not_apply(error):
        why = _reproducible(str(error)) or None
        attempt.scores.setdefault(metric, as_score(Score(None, why=why)))
    elif not attempt.error:
        # `Failed` is the type of what `pytest.fail` raises.
        attempt.error = _reproducible(describe(error)).removeprefix("Failed: ")


def _means_does_not_apply(error: BaseException) -> bool:
    """A skip does, unless it is for a missing library, which says nothing about the reply."""
    if not isinstance(error, pytest.skip.Exception):
        return False
    callers = [frame.f_code.co_name for frame, _ in traceback.walk_tb(error.__traceback__)]
    return "importorskip" not in callers


def _reproducible(message: str) -> str:
    """A message without its colours and memory addresses, so that two runs store the same text."""
    return _ADDRESS.sub("", _COLOUR.sub("", message))
