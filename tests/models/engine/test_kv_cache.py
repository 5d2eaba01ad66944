"""The cache alone. A token's key is one number."""

import random
from dataclasses import replace

import pytest
import torch
from torch.multiprocessing.reductions import StorageWeakRef

from pytest_modeleval.models.engine.hardware import TUNINGS
from pytest_modeleval.models.engine.kv_cache import Cache
from pytest_modeleval.models.engine.prefix_tree import Node
from pytest_modeleval.models.engine.scheduler import STARTING, Start, Writers

TEMPLATE = [torch.zeros(2, 1, 1, 1)]


def as_kv(keys):
    return torch.tensor(keys, dtype=torch.float32).view(1, 1, -1, 1).expand(2, -1, -1, -1)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_each_row_keeps_its_own_keys_as_rows_come_and_go(device):
    numbers, cache = random.Random(0), Cache(TEMPLATE, replace(TUNINGS[device], page=4))
    texts, states, pages = [], {}, cache.pages
    for step in range(80):
        # The prompts that the last step computed start to write, and some rows end.
        rows = [(place, None) for place in range(len(texts)) if numbers.random() > 0.15]
        rows += [(STARTING, node) for node in states]
        numbers.shuffle(rows)
        texts = [list(node.tokens) if node else texts[place] for place, node in rows]
        writers = Writers(previous_places=[place for place, _ in rows])
        writers.starts = {place: Start(0, [node]) for place, (_, node) in enumerate(rows) if node}
        lengths = [numbers.randint(1, 9) for _ in range(300 if step == 40 else numbers.randint(0, 3))]

        slot = cache.prepare(writers, states, keep=sum(lengths), borrow=0, budget=10**6)

        states.clear()
        for length in lengths:
            node = Node(tuple(numbers.sample(range(1, 10**6), length)), 0, None)
            cache.store.pools[0][:, :, slot : slot + length] = as_kv(node.tokens)
            states[node], slot = range(slot, slot + length), slot + length
        for text in texts:
            text.append(numbers.randrange(1, 10**6))
        pages.write(0, as_kv([text[-1] for text in texts]), torch.from_numpy(pages.newest))

        held = [[] for _ in texts]
        keys = pages.pools[0][0, :, 0, :, 0].tolist()
        for page in (-pages.ages).argsort():
            owner = pages.owners[page]
            held[owner] += keys[page][: pages.ages[page] + 1]
            assert set(keys[page]) <= {0, *texts[owner]}
        assert held == texts
    assert cache.moves > 1


def test_pools_that_fill_the_budget_seldom_move_and_never_pass_it_by_much():
    budget, tuning = 400_000, TUNINGS["cuda"]
    cache, rows, most = Cache(TEMPLATE, tuning), 390, 0
    for step in range(1023):
        writers = Writers(previous_places=list(range(rows)) if step else [STARTING] * rows)
        # A step's worth of prompts passes through the store now and then.
        cache.prepare(writers, {}, keep=tuning.step_tokens * (step % 16 == 0), borrow=0, budget=budget)
        most = max(most, cache.store.capacity + cache.pages.capacity)
    assert len(cache.pages.owners) * tuning.page > 0.99 * budget
    assert most <= budget * 17 // 16
    assert cache.moves <= 3


def test_on_cuda_each_old_pool_is_given_back_before_the_next_new_one_is_made(monkeypatch):
    taken, counts, new_empty = [], [], torch.Tensor.new_empty

    def allocate(*arguments):
        pool = new_empty(*arguments)
        taken.append(StorageWeakRef(pool.untyped_storage()))
        counts.append(len(taken))
        return pool

    def empty_cache():
        taken[:] = [storage for storage in taken if not storage.expired()]

    layers, budget = 4, 100_000
    cache = Cache(TEMPLATE * layers, TUNINGS["cuda"])
    monkeypatch.setattr(torch.Tensor, "new_empty", allocate)
    monkeypatch.setattr(torch.cuda, "empty_cache", empty_cache)
    # Replies fill the memory, and then long documents do.
    cache.prepare(Writers(previous_places=[STARTING] * 380), {}, keep=0, borrow=0, budget=budget)
    cache.prepare(Writers(), {}, keep=90_000, borrow=0, budget=budget)
    assert cache.pages.capacity < 10_000
    assert max(counts) == 2 * layers + 1
