from itertools import permutations

import numpy as np
import pytest

from pytest_modeleval.stats import bets
from pytest_modeleval.stats.bets import BetOnLosses, BetOnTotal, Population


def draws_to_win(units, worst=1.0, known=0.0):
    """`units` are values with their sizes, in drawn order. None if the bet is never won."""
    bet = BetOnTotal(Population([size for _, size in units]), worst, known)
    for drawn, (value, _) in enumerate(units):
        if bet.is_won:
            return drawn
        bet.add(value)
    return len(units) if bet.is_won else None


@pytest.mark.parametrize("chance", [0.05, 0.3, 0.6])
@pytest.mark.parametrize(
    "units",
    [
        [(-3, 3), *[(0.5, 1)] * 6],
        [(-1, 1), (-1, 1), (-2, 2), (1, 1), (1, 1), (2, 2), (0, 1)],
        [(-5, 5), (2, 2), (1, 1), (1, 1), (0.5, 1), (0.25, 3), (0.25, 1)],
    ],
)
def test_a_total_of_zero_wins_in_no_more_orders_than_allowed(units, chance, monkeypatch):
    monkeypatch.setattr(bets, "WRONG_TOTALS", chance)
    wins = [draws_to_win(order) is not None for order in permutations(units)]
    assert np.mean(wins) <= chance
    assert any(wins) or chance < 0.5


def test_moves_just_past_a_margin_seldom_win():
    moves, rng = np.array([-1] * 31 + [1] * 20 + [0] * 449), np.random.default_rng(0)
    orders = ([(move + 0.02, 1) for move in rng.permutation(moves).tolist()] for _ in range(600))
    assert 0 < np.mean([draws_to_win(order) is not None for order in orders]) <= 0.05


def test_a_large_unit_holds_the_bet_back_until_it_is_drawn():
    ties, large = [(0.1, 1)] * 1000, [(5.0, 50)]
    assert draws_to_win(large + ties) < 60 < 300 < draws_to_win(ties + large)


def test_what_is_certain_needs_no_bet():
    assert draws_to_win([(-1, 1)] * 3, known=3.5) == 0
    assert draws_to_win([(0.5, 1)] * 3, worst=0.5) == 2
    assert draws_to_win([(0.5, 1), (-0.5, 1)], worst=0.5) is None


def test_small_losses_do_not_outweigh_a_large_gain():
    bet = BetOnLosses(false_alarms=0.005)
    for move in [-0.01] * 20:
        bet.add(move)
    assert bet.is_won
    bet.add(1.0)
    assert not bet.is_won
