from math import ceil, log2

import pytest

from pytest_modeleval.training.bisect.search import Search


def searched(passes):
    search = Search(len(passes))
    while (position := search.next_position()) is not None:
        assert position not in search.passed
        search.passed[position] = passes[position]
    return search


@pytest.mark.parametrize("size", [2, 3, 4, 16, 17, 18, 100])
def test_the_first_failure_is_found_wherever_it_is(size):
    runs = []
    for first_failure in range(1, size):
        search = searched([position < first_failure for position in range(size)])
        assert (search.finding(), search.known_range()) == ("found", (first_failure - 1, first_failure))
        runs.append(len(search.passed))
    assert max(runs) == Search(size).most_runs == 2 + ceil(log2(size - 1))


def test_16_checkpoints_take_at_most_6_runs():
    assert Search(16).most_runs == 6
