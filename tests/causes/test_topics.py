"""The column values and prompt words that lost items gather in."""

import math
import random
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import fisher_exact

from benchmarks.causes import random_losses
from pytest_modeleval.causes.filters import Filter
from pytest_modeleval.causes.topics import FeatureIndex, Outcome, find_topics
from pytest_modeleval.stats.enrichment import log_p_of_excess
from tests.replied_runs import item

WORDS = [f"w{number}x" for number in range(300)]


def stories(size, seed=0):
    """A few words are common and most are rare, as in real prompts."""
    chance, weights = random.Random(seed), [1 / rank for rank in range(1, len(WORDS) + 1)]
    return [item(number, " ".join(chance.choices(WORDS, weights, k=15))) for number in range(size)]


def saying(asked, words):
    return replace(asked, prompt=f"{asked.prompt} {words}")


def named(outcomes):
    return [topic.filter for topic in find_topics(outcomes, 0.025, FeatureIndex())]


def lost_where(items, is_lost):
    """One item in 17 is lost besides."""
    return [Outcome(asked, 1, int(is_lost(n) or n % 17 == 16), 0) for n, asked in enumerate(items)]


def test_words_that_go_together_are_named_once_in_either_number():
    items = stories(400)
    items[:20] = [saying(asked, "Trains at the station") for asked in items[:20]]
    items[20:40] = [saying(asked, "a train, a station") for asked in items[20:40]]
    [topic] = find_topics(lost_where(items, lambda n: n < 40), 0.025, FeatureIndex())
    assert topic.filter == Filter("word", "station")
    assert topic.items.tolist() == [Filter("word", "TRAINS").picks(asked) for asked in items]


def test_words_that_overlap_are_joined_and_another_topic_is_not():
    items = stories(600)
    for start, stop, words in ((0, 30, "5%"), (30, 45, "percent %"), (45, 60, "percent"), (100, 125, "dog")):
        items[start:stop] = [saying(asked, words) for asked in items[start:stop]]
    assert named(lost_where(items, lambda n: n < 60 or 100 <= n < 125)) == [
        Filter("word", "%,percent"),
        Filter("word", "dog"),
    ]


def test_a_column_is_preferred_to_its_words_and_there_are_at_most_three():
    items = []
    for n, story in enumerate(stories(800)):
        language = f"l{n // 25}"
        items.append(item(n, f"{story.prompt} in{language}", tags=["all", language]))
    assert named(lost_where(items, lambda n: n < 25)) == [Filter("where", "tags=l0")]
    assert len(named(lost_where(items, lambda n: n < 125))) == 3


def test_a_hard_topic_that_wins_what_it_loses_is_not_named():
    items = [saying(asked, "hard") if n < 80 else asked for n, asked in enumerate(stories(400))]
    outcomes = lost_where(items, lambda n: n < 30)
    assert named(outcomes) == [Filter("word", "hard")]
    outcomes[50:80] = [Outcome(asked, 0, 0, 1) for asked in items[50:80]]
    assert named(outcomes) == []


@pytest.mark.parametrize("together", ["cluster", "copies", "trials"])
def test_one_unit_is_no_topic_however_many_replies_it_lost(together):
    items = stories(200)
    rare = saying(items[0], "walrus")
    lost = {
        "cluster": [Outcome(replace(saying(rare, n), cluster="one"), 1, 1, 0) for n in range(30)],
        "copies": [Outcome(rare, 1, 1, 0)] * 30,
        "trials": [Outcome(saying(rare, n), 30, 30, 0) for n in range(4)],
    }[together]
    assert named([*lost, *lost_where(items[1:], lambda n: n % 4 == 0)]) == []


def test_a_topic_is_found_across_clusters():
    items = [replace(asked, cluster=str(n // 5)) for n, asked in enumerate(stories(200))]
    items[::5] = [saying(asked, "why") for asked in items[::5]]
    assert named(lost_where(items, lambda n: n % 5 == 0)) == [Filter("word", "why")]


@pytest.mark.parametrize("size", [1, 4])
def test_losses_at_random_seldom_have_a_topic(size):
    groups = [
        [replace(saying(story, part), cluster=story.id) for part in range(size)]
        for story in stories(200 // size)
    ]
    chance = random.Random(0)
    assert sum(bool(named(random_losses(groups, 1, chance))) for _ in range(100)) <= 5


@pytest.mark.parametrize("table", [(8, 10, 20, 200), (30, 100, 50, 900), (4, 4, 0, 50), (5, 50, 40, 100)])
def test_the_p_is_a_close_upper_bound_on_fishers(table):
    failed, size, others_failed, others = table
    exact = fisher_exact([[failed, size - failed], [others_failed, others - others_failed]], "greater").pvalue
    [log_p] = log_p_of_excess(*(np.array([count], float) for count in table))
    assert exact * (1 - 1e-9) <= math.exp(log_p) <= 1.1 * exact


@pytest.mark.parametrize(
    ("word", "prompt", "picks"),
    [
        ("cat", "Two CATS.", True),
        ("cat", "A category", False),
        ("$", "It costs $5", True),
        ("don't", "I don’t know", True),
        ("北京", "他在北京吗？", True),
        ("किताब", "यह किताब है।", True),
        ("dog,cat", [{"role": "user", "content": "a cat"}], True),
    ],
)
def test_what_a_word_is(word, prompt, picks):
    assert Filter("word", word).picks(item(1, prompt)) == picks


def test_the_examples_that_another_harness_puts_in_a_prompt_are_not_its_topic():
    outcomes = []
    for number in range(200):
        question = f"How many {'walruses' if number < 20 else 'cats'} in {number}?"
        asked = item(number, f"How many walruses? 3\n\n{question}", own_prompt=question)
        outcomes.append(Outcome(asked, 1, int(number < 20), 0))
    [topic] = find_topics(outcomes, 0.025, FeatureIndex())
    assert (topic.filter, topic.items.sum()) == (Filter("word", "walruses"), 20)
