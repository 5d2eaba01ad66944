"""Runs the steps in which rows only write (*decode steps*) from recordings, and checks those first.

Called layer by layer, a decode step spends tens of milliseconds in Python and launches, whatever the model's
size. Replaying a recording of it takes one launch. A recording serves any step that can be padded to its
`Shape`, and is made when one is first needed. The output layer and sampling stay outside it.

No recording is trusted. It is made on blank inputs, and its first step is checked in two links:

    replayed  =  flash attention, not recorded        in the model's last hidden states
                 flash attention  =  plain attention  in each layer, on the same queries, keys and values

Either link holds to rounding, whereas the two ends can drift apart through many layers. The same check runs
as the model loads, on a small made-up batch that has a shared prefix, outgrows a window and changes from step
to step. Whatever fails, then or later, ends all recording: that step and all later ones take the plain path,
which writes the step's keys and values anew. Only a lack of memory is left to the engine, whose smaller
batches are then recorded again.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pytest_modeleval.errors import describe
from pytest_modeleval.models.engine.batch import Attend, Batch, Forward
from pytest_modeleval.models.engine.capture import Recorder
from pytest_modeleval.models.engine.flash import FlashAttention, Layout, Shape
from pytest_modeleval.models.engine.hardware import Tuning, is_out_of_memory, send
from pytest_modeleval.models.engine.kv_cache import Cache
from pytest_modeleval.models.engine.prefix_tree import Node, PrefixTree
from pytest_modeleval.models.engine.scheduler import STARTING, Start, Step, Writers

_TOLERANCE = 0.05
"""Of a row's length, as a vector. Rounding to bfloat16 moves it by less than a hundredth."""

_STEPS_WORTH_A_RECORDING = 32
"""A shape gets its own recording once so many of its steps have been padded to a larger one."""

_LONGEST_REASON = 200

_TRIAL_PAGE = 8
_TRIAL_WINDOW = 12
_TRIAL_VOCABULARY = 16
"""The trial's tokens and positions stay below this, so that any model has them."""


class Disagreement(Exception):
    """A recorded step does not compute what the plain path does."""


class RecordedSteps:
    def __init__(self, forward: Forward, windows: Collection[int | None], tuning: Tuning) -> None:
        """`windows` has each sliding window of the model's layers, with None for a layer that has none."""
        self._forward = forward
        self._windows = windows
        self._tuning = tuning
        self._failure: str | None = None
        self._graphs: dict[Shape, _Graph] = {}
        self._recorder: Recorder | None = None
        self._cache_moves = 0
        """Of the cache that the graphs were recorded on."""
        self._steps_by_shape: Counter[Shape] = Counter()

    @property
    def account(self) -> str | None:
        """How decode steps run, for the manifest. None on a device that has only the plain path."""
        if not self._tuning.recorder:
            return None
        return f"plain: {self._failure}" if self._failure else "recorded"

    def run(self, batch: Batch, ids: Tensor, *, check: bool = False) -> Tensor | None:
        """The hidden states of a decode step, or None if it must take the plain path."""
        if self._failure or not self._tuning.recorder:
            return None
        try:
            return self._replay(batch, ids, check)
        except Exception as error:
            if is_out_of_memory(error) and len(ids) > 1:
                raise
            self._fail(error)
            return None

    def forget(self) -> None:
        """Drop the recordings, as is needed when the cache that they read is dropped."""
        self._graphs.clear()
        self._steps_by_shape.clear()
        self._recorder = None

    def try_out(self, kv_template: Sequence[Tensor]) -> None:
        """Run the trial at loading."""
        if self._tuning.recorder:
            try:
                self._failure = _trial(self._forward, self._windows, self._tuning, kv_template)._failure
            except Exception as error:
                self._fail(error)

    def _fail(self, error: Exception) -> None:
        self._failure = " ".join(describe(error).split())[:_LONGEST_REASON]
        self.forget()

    def _replay(self, batch: Batch, ids: Tensor, check: bool) -> Tensor | None:
        if batch.cache.moves != self._cache_moves:
            self.forget()
            self._cache_moves = batch.cache.moves
        layout = Layout.of(batch, self._windows)
        shape = layout.shape()
        if shape.is_too_large:
            return None

        graph = self._graph_for(shape)
        if graph is None:
            assert self._tuning.recorder
            self._recorder = self._recorder or self._tuning.recorder()
            graph = self._graphs[shape] = _Graph(shape, batch.cache, self._forward, self._recorder)
            check = True
        hidden = graph.replay(layout, ids)
        if check:
            graph.check(batch, hidden)
        return hidden

    def _graph_for(self, shape: Shape) -> "_Graph | None":
        """The recording to use, or None if one should be made."""
        if shape in self._graphs:
            return self._graphs[shape]
        # As rows finish, a batch passes through many shapes, and most are gone before a recording would pay.
        self._steps_by_shape[shape] += 1
        larger = [recorded for recorded in self._graphs if recorded.covers(shape)]
        if larger and self._steps_by_shape[shape] <= _STEPS_WORTH_A_RECORDING:
            return self._graphs[min(larger)]
        return None


class _Graph:
    """The recording for one shape, and the fixed tensors that it reads."""

    def __init__(self, shape: Shape, cache: Cache, forward: Forward, recorder: Recorder) -> None:
        self._shape = shape
        self._cache = cache
        self._forward = forward
        device = cache.pages.pools[0].device
        arrays = Layout.blank(shape, cache.pages).padded(shape)
        self._sizes = [len(array) for array in arrays]
        self._integers = send(np.concatenate(arrays), device, np.int32)
        self._ids = send(np.zeros(shape.rows), device)
        self._recording = recorder.record(self._run)

    def replay(self, layout: Layout, ids: Tensor) -> Tensor:
        self._integers.copy_(send(np.concatenate(layout.padded(self._shape)), ids.device, np.int32))
        self._ids[: len(ids)] = ids
        self._ids[len(ids) :] = ids[0]
        self._recording.replay()
        return self._recording.output[: len(ids)]

    def check(self, batch: Batch, replayed: Tensor) -> None:
        """Raises `Disagreement` unless the step that was just replayed is right."""
        rows, flash = len(replayed), self._attention()
        layers_agree = []

        def attend_both_ways(layer: int, *tensors: Tensor, **settings: Any) -> Tensor:
            fast = flash.attend(layer, *tensors, **settings)
            plain = batch.attend(layer, *(tensor[:, :, :rows] for tensor in tensors), **settings)
            layers_agree.append(_agree(fast[0, :rows], plain[0]))
            return fast

        hidden = self._forward(self._ids, flash.positions, attend_both_ways)
        if not torch.stack(layers_agree).all():
            raise Disagreement("flash attention differs from plain attention")
        if not _agree(replayed, hidden[:rows]):
            raise Disagreement("a replayed step differs from the step that was recorded")

    def _run(self) -> Tensor:
        flash = self._attention()
        return self._forward(self._ids, flash.positions, flash.attend)

    def _attention(self) -> FlashAttention:
        return FlashAttention(self._cache, self._shape, self._integers.split(self._sizes))


def _agree(first: Tensor, second: Tensor) -> Tensor:
    """Whether every row of two tensors is alike. A row for which the model gives NaN must have it in both."""
    first, second = first.flatten(1).float(), second.flatten(1).float()
    is_close = (first - second).norm(dim=1) <= _TOLERANCE * second.norm(dim=1)
    both_broken = ~(first.isfinite().all(1) | second.isfinite().all(1))
    return torch.all(is_close | both_broken)


def _trial(
    forward: Forward, windows: Collection[int | None], tuning: Tuning, kv_template: Sequence[Tensor]
) -> RecordedSteps:
    """Check four decode steps of one recording, with pages and windows so small that a few tokens fill them.

    Six rows share a prefix and two do not. Their lengths differ, so at each step some take a new page. After
    each step the first row leaves, so that pages move and the others change places.
    """

    def narrowed(window: int | None) -> int | None:
        return window and min(window, _TRIAL_WINDOW)

    def forward_with_narrow_windows(ids: Tensor, positions: Tensor, attend: Attend) -> Tensor:
        def attend_narrowly(*arguments: Any, sliding_window: int | None = None, **settings: Any) -> Tensor:
            return attend(*arguments, sliding_window=narrowed(sliding_window), **settings)

        return forward(ids % _TRIAL_VOCABULARY, positions % _TRIAL_VOCABULARY, attend_narrowly)

    device, tuning = kv_template[0].device, replace(tuning, page=_TRIAL_PAGE, step_tokens=0)
    steps = RecordedSteps(forward_with_narrow_windows, {narrowed(window) for window in windows}, tuning)
    cache, tree = Cache(kv_template, tuning), PrefixTree(longest_node=64)
    prefix = tree.insert(tuple(range(10)))
    shared = [tree.root] * 2 + [prefix] * 6
    prompts = [tree.insert((*node.tokens, *range(row + 1, 3 * row + 2))) for row, node in enumerate(shared)]

    def batch_of(step: Step) -> Batch:
        return Batch(step, tree.states, cache, tuning, budget=2**12)

    prefill = batch_of(Step(nodes=[prefix, *prompts]))
    no_tokens = send([], device)
    forward_with_narrow_windows(prefill.ids(no_tokens), send(prefill.positions, device), prefill.attend)
    for number in range(4):
        writers = _trial_writers(shared[number:], prompts[number:], number)
        ids = send(np.arange(len(writers.positions)) + 3 * number, device)
        steps.run(batch_of(Step(writers=writers)), ids, check=True)
    return steps


def _trial_writers(shared: list[Node], prompts: list[Node], step_number: int) -> Writers:
    writers = Writers(
        positions=[prompt.end + step_number for prompt in prompts],
        previous_places=list(range(1, len(prompts) + 1)),
        groups=[(node, 1) for node in shared],
    )
    if step_number == 0:
        writers.previous_places = [STARTING] * len(prompts)
        writers.starts = {place: Start(0, [prompt]) for place, prompt in enumerate(prompts)}
    return writers
