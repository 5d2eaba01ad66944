"""Decides what each forward pass computes, within a memory budget. It touches no tensor."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from pytest_modeleval.models.checkpoint.encoded import TokenPassage
from pytest_modeleval.models.engine.job import EngineJob
from pytest_modeleval.models.engine.tree import Node, Tree

PAGE = 64
"""A row's own keys and values are stored in pages of this many tokens."""

_WINDOW_IN_BATCHES = 4


@dataclass(frozen=True, slots=True)
class BatchLimits:
    rows: int
    step_tokens: int
    stored_tokens: int
    """The memory budget, as the number of tokens whose keys and values fit."""
    worth_sharing: int
    """Attending to a node apart from the pages costs as much as reading this many tokens."""


@dataclass(eq=False, slots=True)
class BatchRow:
    """A job in the scheduler. The tree holds all its tokens but the last, which gives the first logits."""

    job: EngineJob
    node: Node
    shared: int = 0
    """How many of its tokens it reads in the tree. The rest are copied to its pages."""
    reserved: int = 0
    writing: bool = False


@dataclass(slots=True)
class Step:
    nodes: list[Node] = field(default_factory=list)
    """Stretches of prompts to compute, parents first."""
    scoring: list[tuple[BatchRow, list[TokenPassage]]] = field(default_factory=list)
    """Rows, each with the passages to score now."""
    starting: list[tuple[BatchRow, list[Any]]] = field(default_factory=list)
    """Rows about to write their first token, each with the states to copy to its pages."""
    writing: list[BatchRow] = field(default_factory=list)
    """Every row that writes a token."""


class Scheduler:
    """First come, first served. It looks a few batches ahead, only to see which prefixes to keep."""

    def __init__(self, limits: BatchLimits, cut: Callable[[Any, int], tuple[Any, Any]]) -> None:
        self.limits = self._full_limits = limits
        self.tree = Tree(min(limits.step_tokens, 1024), cut)
        self._waiting: deque[BatchRow] = deque()
        self._active: list[BatchRow] = []
        self._lingering: deque[Node] = deque()

    @property
    def room(self) -> int:
        return _WINDOW_IN_BATCHES * self.limits.rows - len(self._waiting)

    @property
    def busy(self) -> bool:
        return bool(self._waiting or self._active)

    @property
    def stored_tokens(self) -> int:
        """Those in the tree, and those that active rows may yet write."""
        return sum(len(node.tokens) for node in self.tree.states) + sum(row.reserved for row in self._active)

    def add(self, job: EngineJob) -> None:
        self._waiting.append(self._row(job))

    def plan(self) -> Step:
        """The next pass. Whoever runs it puts its nodes' states in the tree, and then calls `retire`."""
        step = Step()
        planned: set[Node] = set()
        left = self.limits.step_tokens - sum(row.writing for row in self._active)
        for row in self._active:
            if row.writing:
                step.writing.append(row)
            elif left > 0:
                left -= self._advance(row, step, planned, left)
        while left > 0 and (admitted := self._admit(planned)):
            left -= self._advance(admitted, step, planned, left)
        # Neighbours under one node attend to it in one matrix product.
        step.writing.sort(key=lambda row: [node.tokens[0] for node in row.node.path()])
        return step

    def retire(self) -> list[BatchRow]:
        """Let go of the rows that are done, and return them."""
        done = [row for row in self._active if row.job.done]
        for row in done:
            self._active.remove(row)
            self.tree.release(row.node)
        return done

    def shrink(self) -> None:
        """After running out of memory: forget all that is stored, and go on with half as much."""
        self.retire()
        rows, limits = self._active, self.limits
        self.limits = replace(
            limits,
            rows=max(1, len(rows) // 2),
            step_tokens=max(PAGE, limits.step_tokens // 2),
            stored_tokens=min(limits.stored_tokens, self.stored_tokens // 2),
        )
        if len(rows) == 1 and limits.rows == 1:
            # One prompt was the cause, so the others need not crawl.
            rows[0].job.fail_for_memory()
            self.limits = self._full_limits
        self.tree.states.clear()
        self._active = []
        for row in reversed(rows):
            self._waiting.appendleft(self._row(row.job))
            self.tree.release(row.node)

    def _row(self, job: EngineJob) -> BatchRow:
        return BatchRow(job, self.tree.insert((*job.encoded.prompt, *job.generated)[:-1]))

    def _admit(self, planned: set[Node]) -> BatchRow | None:
        while self._waiting and self._waiting[0].job.done:
            self.tree.release(self._waiting.popleft().node)
        if not self._waiting or len(self._active) >= self.limits.rows:
            return None
        row = self._waiting[0]
        job, path = row.job, row.node.path()
        if job.encoded.options:
            row.shared = row.node.end
        else:
            row.shared = self._worth_sharing(path)
            own = len(job.encoded.prompt) + job.request.decoding.max_new_tokens - row.shared
            row.reserved = -(-own // PAGE) * PAGE
        # A row too big for the budget still gets its chance alone.
        if not self._make_room(row, planned) and self._active:
            return None
        self._active.append(self._waiting.popleft())
        job.start()
        if job.alone:
            self._lingering.append(self.tree.hold(row.node))
            while len(self._lingering) > 2 * self.limits.rows:
                self.tree.release(self._lingering.popleft())
        return row

    def _worth_sharing(self, path: list[Node]) -> int:
        best, saving, shared = 0, 0, 0
        for node in path:
            saving += min(node.users, self.limits.rows) * len(node.tokens) - self.limits.worth_sharing
            if saving >= best:
                best, shared = saving, node.end
        return shared

    def _make_room(self, row: BatchRow, planned: set[Node]) -> bool:
        """Drop states that no active row needs until `row` fits."""
        states = self.tree.states
        coming = sum(len(node.tokens) for node in planned.union(row.node.path()) if node not in states)
        excess = self.stored_tokens + coming + row.reserved - self.limits.stored_tokens
        if excess > 0:
            needed = {node for each in (*self._active, row) for node in each.node.path()}
            for node in [node for node in states if node not in needed]:
                if excess > 0:
                    del states[node]
                    excess -= len(node.tokens)
        return excess <= 0

    def _advance(self, row: BatchRow, step: Step, planned: set[Node], left: int) -> int:
        """Add a row's next piece of work to the step, and return its size in tokens."""
        path, size = row.node.path(), 0
        missing = [node for node in path if node not in self.tree.states]
        for node in missing:
            if node not in planned and size < left:
                planned.add(node)
                step.nodes.append(node)
                size += len(node.tokens)
        if missing:
            return size
        if passages := row.job.passages[len(row.job.scored) :]:
            count = 0
            while count < len(passages) and size < left:
                size += len(passages[count].inputs)
                count += 1
            step.scoring.append((row, passages[:count]))
            return size
        step.starting.append((row, [self.tree.states[node] for node in path if node.start >= row.shared]))
        step.writing.append(row)
        end = row.node
        row.node = self.tree.hold(next((node for node in path if node.end == row.shared), self.tree.root))
        self.tree.release(end)
        row.writing = True
        return 1
