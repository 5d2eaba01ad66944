"""Joins the results of attending to several parts of a token's past into the result for all of it.

Attending to part `p` alone gives an output `o[p]`, and the log of the sum of its exponentiated scores,
`lse[p]` (the log-sum-exp). Attention over all the parts together is then

    sum over p of  softmax(lse)[p] * o[p]

A part whose keys are all masked has a hugely negative `lse`, and so counts for nothing.

Tokens have different numbers of such *partial results*. A table lists each token's, and is padded with a
*blank* result, whose output is zero and whose `lse` is minus infinity. If the results' `owners` are the
tokens [0, 1, 2, 1, 2, 2]:

    token 0:    0  blank  blank  sink
    token 1:    1  3      blank  sink
    token 2:    2  4      5      sink

The last column is for an *attention sink*, which some models have: a learnt score for each head, which takes
its share of the softmax and adds no value. So it is a result with an output of zero too, and with that score
as its `lse`. In other models it stays blank.

Gathering by a table, unlike scattering into a sum, adds in the same order every time on every device.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pytest_modeleval.models.engine.hardware import Integers

PADDING = -1
"""The owner of a partial result that belongs to no token."""


def join_table(owners: Integers, token_count: int, most_results: int | None = None) -> Integers:
    """[token, column], with columns for `most_results` of one token, or for as many as any token has."""
    blank, sink = len(owners), len(owners) + 1
    # The results in the order of their tokens. Those of padding sort first, and are dropped.
    results = np.argsort(owners, kind="stable")[np.count_nonzero(owners == PADDING) :]
    tokens = owners[results]
    columns = np.arange(len(results)) - np.searchsorted(tokens, tokens)
    table = np.full((token_count, (most_results or columns.max() + 1) + 1), blank)
    table[tokens, columns] = results
    table[:, -1] = sink
    return table


class Join:
    """Weighs each token's partial results by the softmax of their `lse`, and adds them up."""

    def __init__(self, table: Tensor, result_count: int, like: Tensor) -> None:
        """`table` is from `join_table`, and `like` is the queries, as [kv head, token, group, feature]."""
        heads, _, group, features = like.shape
        # The same table for every head. `__call__` flattens [kv head, result, group], with the blank and the
        # sink among the results, so that the result `r` of the `g`th query head of kv head `h` lies at
        #
        #     (h * results + r) * group + g  =  r * group + (h * results * group + g)
        #
        # The first term comes from the table, and the bracket is that head's offset.
        first_of_head = torch.arange(heads, device=like.device) * ((result_count + 2) * group)
        head_offsets = first_of_head[:, None] + torch.arange(group, device=like.device)
        self._index = ((table * group)[:, None] + head_offsets.view(-1, 1)).flatten(0, 1)
        """[token * head, column]"""
        self._blank_and_sink_outputs = like.new_zeros(heads, 2, group, features)
        self._blank_and_sink_lse = like.new_full((heads, 2, group), -math.inf, dtype=torch.float32)

    def __call__(self, partials: Sequence[tuple[Tensor, Tensor]], sinks: Tensor | None) -> Tensor:
        """The whole attention, as [token * head, feature]. `sinks` is [head]."""
        outputs = torch.cat([*(output for output, _ in partials), self._blank_and_sink_outputs], 1)
        lse = torch.cat([*(part_lse for _, part_lse in partials), self._blank_and_sink_lse], 1)
        if sinks is not None:
            lse[:, -1] = sinks.view(len(lse), -1)
        shares = lse.view(-1)[self._index].softmax(-1).to(outputs.dtype)
        # One operation that gathers outputs, weighs them and sums them.
        return functional.embedding_bag(
            self._index, outputs.flatten(0, 2), per_sample_weights=shares, mode="sum"
        )
