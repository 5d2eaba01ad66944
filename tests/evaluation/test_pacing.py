import pytest

from pytest_modeleval.evaluation.pacing import Pace, pace_of_calls


def asked_while_counting(pace, trials):
    """For each count, how many trials have been asked for by then, if every wave is asked when it is due."""
    asked = 0
    for counted in range(trials):
        while wave := pace.next_wave(counted, asked - counted):
            asked += wave
        yield counted, asked


@pytest.mark.parametrize("at_once", [1, 8, 256])
def test_a_model_always_has_work_and_is_never_far_ahead(at_once):
    for counted, asked in asked_while_counting(pace_of_calls(at_once), 3000):
        assert at_once <= asked - counted <= at_once + counted / 5


def test_an_engine_has_a_whole_wave_waiting():
    for counted, asked in asked_while_counting(Pace(128, 0.25, least_lead=128, smallest_wave=64), 3000):
        assert asked - counted > 64


def test_models_that_take_turns_start_no_wave_until_the_last_is_counted():
    pace = pace_of_calls(8, takes_turns=True)
    assert (pace.next_wave(100, ahead=1), pace.next_wave(100, ahead=0)) == (0, 28)


def test_what_was_wasted_is_taken_off_the_lead_but_the_model_never_stops():
    pace = pace_of_calls(16, takes_turns=True)
    assert [pace.next_wave(100, 0, wasted) for wasted in (5, 30, 500)] == [31, 6, 2]
