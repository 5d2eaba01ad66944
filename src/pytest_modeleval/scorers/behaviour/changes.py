"""`changed`: whether a reply differs from the baseline's, for better or for worse."""

from itertools import zip_longest

from pytest_modeleval.errors import brief
from pytest_modeleval.records import Reply, Score, from_cell
from pytest_modeleval.scorers.declare import scorer


@scorer(version=2, lower_is_better=True, allows={"advisory": True})
def changed(_: str, *, reply: Reply, baseline: Reply) -> Score:
    """An answer or a tool call, in any turn, is not the baseline's. Reasoning and outer space are ignored."""
    for now, before in zip_longest(_answers_and_calls(reply), _answers_and_calls(baseline), fillvalue=""):
        if now != before:
            return Score(True, why=f"the baseline had {brief(before)} in place of {brief(now)}")
    return Score(False)


def _answers_and_calls(reply: Reply) -> list[object]:
    answers = [turn.text.strip() for turn in reply.turns]
    # Arguments that are JSON text are parsed, so that their spacing and order do not count.
    calls = [[call.get("name"), from_cell(call.get("arguments"))] for call in reply.all_tool_calls]
    return [*answers, *calls]
