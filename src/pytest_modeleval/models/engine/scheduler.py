"""Decides what each forward pass computes, within a memory budget. It touches no tensor.

The prefix tree
---------------
Every prompt, of a running job or of a waiting one, goes into a radix tree of token ids. What several prompts
share is then one node, whose keys and values (its *state*) are computed and stored once:

    root ── system prompt ─┬─ few-shot examples ─┬─ question 1
                           │                     └─ question 2
                           └─ another suite's question

A prompt's last token stays out of the tree, since it must be run for each job anyway: its logits give the
job's first token or score. Each job *holds* the node at which its prompt ends. A node, and its state, is
dropped when nothing holds it or anything below it.

The life of a row
-----------------
A *row* is a job in the scheduler. Rows are served first come, first served. Waiting rows matter only because
their holds keep the states that they will need.

1. Admission. A waiting row becomes active when there is room in the batch, and in memory for its whole
   reply. That is checked at every step, so a row starts as soon as another finishes (continuous batching).
2. Prefill. The nodes on its path that have no state are computed, over as many steps as that takes.
3. Then a row that scores has its passages run, again over as many steps as it takes. A row that writes
   gets one token in every step until it is done.

A step mixes all of these. Rows that are writing always take part, and the rest fill it up to `step_tokens`.

Tree or pages
-------------
The tokens that a row writes go to its own *pages* (see `kv_cache`). One call of attention reads the pages of
all rows, whereas each node that rows read in the tree costs work of its own at every step. That pays for a
long node with many users, and not for a short question with one. So when a row starts to write, its path is
cut in two. It goes on reading the upper nodes in the tree, and the lower ones are copied to its pages.
"""

import math
from collections import deque
from dataclasses import dataclass, field, replace
from typing import Any

from pytest_modeleval.models.checkpoint.encoded import TokenPassage, common_length
from pytest_modeleval.models.engine.backoff import Backoff
from pytest_modeleval.models.engine.job import BATCHES_AHEAD, EngineJob

PAGE = 64
"""A row's own keys and values are stored in pages of this many tokens."""

_LONGEST_NODE = 1024
"""A node is computed in one step, so a long prompt becomes a chain of nodes of at most this many tokens."""

_FEWEST_STEP_TOKENS = 64
"""Steps are halved down to this when memory runs out. Only then is a job that runs alone given up."""

_BATCHES_OF_KEPT_PROMPTS = 2
"""So many batches' worth of prompts are kept in the tree for a next turn that may come."""

State = Any
"""Stands for a node's keys and values. It has an element for each token, so slicing it splits it.

The engine uses the range of the store's slots that hold them.
"""


@dataclass(eq=False, slots=True)
class Node:
    """A run of tokens that every prompt below it has in the same place."""

    tokens: tuple[int, ...]
    start: int
    """The position of its first token in those prompts."""
    parent: "Node | None"
    children: dict[int, "Node"] = field(default_factory=dict)
    """By their first token."""
    users: int = 0
    """How many holds there are on it or below it."""

    @property
    def end(self) -> int:
        return self.start + len(self.tokens)

    def path(self) -> list["Node"]:
        """The nodes from the first token down to this one. The root, which has no tokens, is left out."""
        nodes, node = [], self
        while node.parent:
            nodes.append(node)
            node = node.parent
        return nodes[::-1]


class PrefixTree:
    def __init__(self, longest_node: int) -> None:
        self._longest_node = longest_node
        self.root = Node((), 0, None)
        self.states: dict[Node, State] = {}
        """Of the nodes that have been computed, in the order in which they were added."""

    def insert(self, tokens: tuple[int, ...]) -> Node:
        """Add whatever is new of `tokens`, and hold the node at which they end."""
        node = self.root
        while node.end < len(tokens):
            next_tokens = tokens[node.end : node.end + self._longest_node]
            child = node.children.setdefault(next_tokens[0], Node(next_tokens, node.end, node))
            if next_tokens[: len(child.tokens)] != child.tokens:
                # The tokens part from this child, or end, in the middle of it.
                child = self._split(node, child, common_length(child.tokens, next_tokens))
            node = child
        return self.hold(node)

    def hold(self, node: Node) -> Node:
        """Keep a node, and those above it, in the tree until `release`."""
        for ancestor in node.path():
            ancestor.users += 1
        return node

    def release(self, node: Node) -> None:
        for ancestor in node.path():
            ancestor.users -= 1
            if not ancestor.users and ancestor.parent:
                del ancestor.parent.children[ancestor.tokens[0]]
                self.states.pop(ancestor, None)

    def cut_into_pieces(self, node: Node, length: int) -> list[Node]:
        """Make a chain of nodes of at most `length` tokens out of `node`, which stays the last of them."""
        pieces = []
        while node.parent and len(node.tokens) > length:
            pieces.append(self._split(node.parent, node, length))
        return [*pieces, node]

    def _split(self, parent: Node, node: Node, length: int) -> Node:
        """Move the first `length` tokens of `node` to a new node above it, and return that.

        `node` still ends where it did, so holds on it still stand for the same prompt.
        """
        upper = Node(node.tokens[:length], node.start, parent, {node.tokens[length]: node}, node.users)
        parent.children[upper.tokens[0]] = upper
        node.tokens = node.tokens[length:]
        node.start = upper.end
        node.parent = upper
        if node in self.states:
            state = self.states[node]
            self.states[upper] = state[:length]
            self.states[node] = state[length:]
        return upper


@dataclass(frozen=True, slots=True)
class BatchLimits:
    rows: int
    """The most rows that are active at once."""
    step_tokens: int
    """A step takes on no more work once it has this many tokens. Its last node or passage may go over."""
    stored_tokens: int
    """The memory budget, as the number of tokens whose keys and values fit."""
    node_overhead: int
    """What it costs to read a node in the tree, as the number of tokens in pages that cost as much."""


@dataclass(eq=False, slots=True)
class BatchRow:
    """A job in the scheduler."""

    job: EngineJob
    node: Node
    """The node that it holds: the end of its prompt or, once it is writing, of the shared part."""
    shared_tokens: int = 0
    """How many of its first tokens it reads in the tree as it writes. The rest are copied to its pages."""
    reserved_tokens: int = 0
    """The most slots that its pages can come to take. A row that scores has no pages."""
    writing: bool = False


@dataclass(slots=True)
class Step:
    """The work of one forward pass."""

    nodes: list[Node] = field(default_factory=list)
    """The nodes to compute, parents first."""
    scoring: list[tuple[BatchRow, list[TokenPassage]]] = field(default_factory=list)
    """Rows, each with the passages to score now."""
    writing: list[BatchRow] = field(default_factory=list)
    """The rows that write a token."""
    starting: dict[BatchRow, list[State]] = field(default_factory=dict)
    """Those of `writing` that have no pages yet, each with the states to copy to its pages."""


class Scheduler:
    """Call `plan`, run that step, put the states of its nodes in `tree.states`, and call `retire`."""

    def __init__(self, limits: BatchLimits) -> None:
        self._backoff = Backoff(limits)
        self.tree = PrefixTree(min(limits.step_tokens, _LONGEST_NODE))
        self._waiting: deque[BatchRow] = deque()
        self._active: list[BatchRow] = []
        self._kept_prompts: deque[Node] = deque()
        """Holds on the prompts of recent jobs that were submitted alone, oldest first."""

    @property
    def limits(self) -> BatchLimits:
        return self._backoff.limits

    @property
    def room(self) -> int:
        return BATCHES_AHEAD * self.limits.rows - len(self._waiting)

    @property
    def busy(self) -> bool:
        return bool(self._waiting or self._active)

    @property
    def stored_tokens(self) -> int:
        """The memory that is spoken for: the tree's states, and all that active rows may put in pages."""
        in_tree = sum(len(node.tokens) for node in self.tree.states)
        return in_tree + sum(row.reserved_tokens for row in self._active)

    def add(self, job: EngineJob) -> None:
        self._waiting.append(self._new_row(job))

    def plan(self) -> Step:
        """Choose the work of the next forward pass."""
        step = Step()
        planned: set[Node] = set()  # `step.nodes`, for quick look-up.
        tokens_left = self.limits.step_tokens - sum(1 for row in self._active if row.writing)
        for row in self._active:
            if row.writing:
                step.writing.append(row)
            elif tokens_left > 0:
                tokens_left -= self._advance(row, step, planned, tokens_left)
        while tokens_left > 0:
            admitted = self._admit(planned)
            if admitted is None:
                break
            tokens_left -= self._advance(admitted, step, planned, tokens_left)
        # In the tree's order, the rows under any node are neighbours, and attend to it in one matrix product.
        step.writing.sort(key=lambda row: [node.tokens[0] for node in row.node.path()])
        return step

    def retire(self) -> None:
        """Let go of the active rows whose jobs are done."""
        for row in [row for row in self._active if row.job.done]:
            self._active.remove(row)
            self.tree.release(row.node)
            # Rows come and go one by one, so each counts as its share of a full batch.
            self._backoff.count_success(batches=1 / self.limits.rows)

    def shrink(self) -> None:
        """After running out of memory: forget every state, halve the limits, and start the active rows anew.

        Their jobs keep what they have written or scored, so that only keys and values are computed again.
        The limits rise again as jobs finish: see `backoff`.
        """
        self.retire()
        rows = self._active
        at_lowest_limits = self.limits.rows == 1 and self.limits.step_tokens <= _FEWEST_STEP_TOKENS
        if len(rows) == 1 and at_lowest_limits:
            # This one job was the cause, so the others need not crawl.
            rows[0].job.fail_for_memory()
            self._backoff.undo_all_cuts()
        else:
            halved = replace(
                self.limits,
                rows=max(1, len(rows) // 2),
                step_tokens=max(_FEWEST_STEP_TOKENS, self.limits.step_tokens // 2),
                stored_tokens=min(self.limits.stored_tokens, self.stored_tokens // 2),
            )
            self._backoff.cut_to(halved)
        self.tree.states.clear()
        self._active = []
        for row in reversed(rows):
            self._waiting.appendleft(self._new_row(row.job))
            self.tree.release(row.node)

    def _new_row(self, job: EngineJob) -> BatchRow:
        # A job that starts anew has written some tokens already. They now count as its prompt.
        tokens = (*job.encoded.prompt, *job.generated)
        return BatchRow(job, self.tree.insert(tokens[:-1]))

    # Admission

    def _admit(self, planned: set[Node]) -> BatchRow | None:
        """Make the first waiting row active, if there is one and it fits."""
        # A job may be cancelled, or fail, while it waits.
        while self._waiting and self._waiting[0].job.done:
            self.tree.release(self._waiting.popleft().node)
        if not self._waiting or len(self._active) >= self.limits.rows:
            return None

        row = self._waiting[0]
        job = row.job
        # Passages reserve nothing. They borrow slots for one step only, as activations take memory for one
        # step, and like those they come out of the memory that the budget leaves free.
        if not job.passages:
            row.shared_tokens = self._tokens_worth_sharing(row.node)
            longest_text = len(job.encoded.prompt) + job.request.decoding.max_new_tokens
            row.reserved_tokens = math.ceil((longest_text - row.shared_tokens) / PAGE) * PAGE
        if not self._make_room(row, planned):
            return None

        self._active.append(self._waiting.popleft())
        job.start()
        if job.submitted_alone:
            self._keep_for_next_turn(row.node)
        return row

    def _tokens_worth_sharing(self, last_node: Node) -> int:
        """Where to cut a row's path: after the node down to which reading in the tree saves the most.

        A node in the tree costs a fixed overhead. In pages, it costs its length for each row that uses it.
        """
        saving = best_saving = best_length = 0
        for node in last_node.path():
            cost_in_pages = min(node.users, self.limits.rows) * len(node.tokens)
            saving += cost_in_pages - self.limits.node_overhead
            if saving >= best_saving:
                best_saving, best_length = saving, node.end
        return best_length

    def _make_room(self, row: BatchRow, planned: set[Node]) -> bool:
        """Drop spare states until `row` fits, and say whether it may start. If it may not, none is dropped.

        A state is *spare* if only waiting rows and kept prompts hold it. Those that were added first go
        first, however lately they were used.
        """
        states = self.tree.states
        to_compute = sum(len(node.tokens) for node in planned.union(row.node.path()) if node not in states)
        excess = self.stored_tokens + to_compute + row.reserved_tokens - self.limits.stored_tokens
        if excess <= 0:
            return True

        needed = set(row.node.path())
        for active_row in self._active:
            needed.update(active_row.node.path())
        spare = [node for node in states if node not in needed]
        can_fit = sum(len(node.tokens) for node in spare) >= excess
        # With no active row there is nothing to wait for, so even a row that is too big gets its chance.
        if not can_fit and self._active:
            return False

        for node in spare:
            del states[node]
            excess -= len(node.tokens)
            if excess <= 0:
                break
        return True

    def _keep_for_next_turn(self, node: Node) -> None:
        self._kept_prompts.append(self.tree.hold(node))
        while len(self._kept_prompts) > _BATCHES_OF_KEPT_PROMPTS * self.limits.rows:
            self.tree.release(self._kept_prompts.popleft())

    # The work of a row that is not yet writing. Each method returns how many tokens it added to the step.

    def _advance(self, row: BatchRow, step: Step, planned: set[Node], tokens_left: int) -> int:
        missing = [node for node in row.node.path() if node not in self.tree.states]
        if missing:
            return self._prefill(missing, step, planned, tokens_left)
        if row.job.unscored_passages:
            return self._score(row, step, tokens_left)
        return self._start_writing(row, step)

    def _prefill(self, missing: list[Node], step: Step, planned: set[Node], tokens_left: int) -> int:
        added = 0
        for node in missing:
            if node in planned:
                continue
            # A node is longer than a step only after memory ran out.
            for piece in self.tree.cut_into_pieces(node, self.limits.step_tokens):
                planned.add(piece)
                step.nodes.append(piece)
                added += len(piece.tokens)
                if added >= tokens_left:
                    return added
        return added

    def _score(self, row: BatchRow, step: Step, tokens_left: int) -> int:
        passages = []
        added = 0
        for passage in row.job.unscored_passages:
            if added >= tokens_left:
                break
            passages.append(passage)
            added += len(passage.inputs)
        step.scoring.append((row, passages))
        return added

    def _start_writing(self, row: BatchRow, step: Step) -> int:
        last_shared_node = self.tree.root
        states_to_copy = []
        for node in row.node.path():
            if node.end <= row.shared_tokens:
                last_shared_node = node
            else:
                states_to_copy.append(self.tree.states[node])
        step.starting[row] = states_to_copy
        step.writing.append(row)
        row.writing = True

        # Move its hold up to the cut. The nodes below that are dropped, unless others hold them.
        self.tree.hold(last_shared_node)
        self.tree.release(row.node)
        row.node = last_shared_node
        return 1
