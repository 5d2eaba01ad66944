"""Decides what each forward pass computes, within a memory budget. It touches no tensor, and reads no clock.

The life of a row
-----------------
A *row* is a job in the scheduler. Its prompt goes into the `prefix_tree`, all but the last token, which must
be run for each job anyway: its logits give the job's first token or score. Rows are served first come, first
served. Waiting rows matter only because their holds keep the states that they will need.

1. Admission. A waiting row becomes active when there is room in the batch and in memory. So a row starts soon
   after another finishes (continuous batching).
2. Prefill. The nodes on its path that have no state are computed, over as many steps as that takes.
3. Then a row that scores has its passages run, again over as many steps as it takes. A row that writes
   gets one token in every step until it is done.

A step mixes all of these. Rows that are writing always take part, and the rest fill it up to `step_tokens`.

A step may be planned before the jobs have the results of the one before. So a row itself counts what has been
planned for it. A reply that ends is then noticed one step late, and the token after its end is thrown away.

Tree or pages
-------------
The tokens that a row writes go to its own *pages* (see `kv_cache`). One call of attention reads the pages of
all rows, whereas each node that rows read in the tree costs work of its own at every step. That pays for a
long node with many users, and not for a short question with one. So when a row starts to write, its path is
cut in two. It goes on reading the upper nodes in the tree, and the lower ones are copied to its pages.

Memory
------
Most replies end long before `max_new_tokens`, so no row reserves that much. A row is admitted if it and all
active rows could write `_TOKENS_AHEAD` more tokens. If they go on to outgrow the budget, the youngest rows
are *preempted*: they give up their pages and wait again, with what they have written as part of their prompt.
The oldest row is never preempted, so every row finishes in the end.
"""

from collections import defaultdict, deque
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from pytest_modeleval.models.checkpoint.encoded import TokenPassage
from pytest_modeleval.models.engine.backoff import Backoff
from pytest_modeleval.models.engine.job import BATCHES_AHEAD, EngineJob
from pytest_modeleval.models.engine.prefix_tree import LONGEST_NODE, Node, PrefixTree

STARTING = -1
"""Stands for the place in the previous step of a row that did not write in it."""

_TOKENS_AHEAD = 512
"""Looking further ahead runs fewer rows at once. Looking less far computes more replies twice."""

_MOST_JOBS_BETWEEN_STEPS = 512
"""Jobs are tokenized as they are taken, and the device should not wait for thousands of them."""

_FEWEST_STEP_TOKENS = 64
"""Steps are halved down to this when memory runs out. Only then is a job that runs alone given up."""

_BATCHES_OF_KEPT_PROMPTS = 2
"""So many batches' worth of prompts are kept in the tree for a next turn that may come."""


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
    page: int
    """A row's own keys and values are stored in pages of this many tokens."""
    admission_pause: int = 0
    """For how many steps no row is admitted after some were, as long as rows only write.

    Where a step that only writes is much the faster kind, new rows had better start together.
    """


@dataclass(eq=False, slots=True)
class BatchRow:
    """A job in the scheduler."""

    job: EngineJob
    node: Node
    """The node that it holds: the end of its prompt or, once it is writing, of the shared part."""
    position: int
    """In its text, of the next token that it reads in order to write one."""
    end: int
    """The `position` at which it has used up `max_new_tokens`."""
    planned_passages: int
    """How many of its passages have been in a step."""
    shared_tokens: int = 0
    """How many of its first tokens it reads in the tree as it writes. The rest are copied to its pages."""
    writing: bool = False
    place: int = STARTING
    """Among the writers of the latest step."""


class Start(NamedTuple):
    """How a row begins to write."""

    token: int
    """The last of its prompt."""
    nodes: list[Node]
    """Those whose states are copied to its pages."""


@dataclass(slots=True)
class Writers:
    """The rows that write a token in a step. A row's *place* is its index in these lists."""

    rows: list[BatchRow] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    """Of the token that each reads, in its text."""
    previous_places: list[int] = field(default_factory=list)
    """Where each was in the previous step, whose token it now reads; or `STARTING`."""
    starts: dict[int, Start] = field(default_factory=dict)
    """By place, for the rows that are starting."""
    groups: list[tuple[Node, int]] = field(default_factory=list)
    """The rows in runs: the last node that they read in the tree, and how many they are."""


@dataclass(slots=True)
class Step:
    """The work of one forward pass."""

    nodes: list[Node] = field(default_factory=list)
    """The nodes to compute, parents first."""
    scoring: list[tuple[BatchRow, list[TokenPassage]]] = field(default_factory=list)
    """Rows, each with the passages to score now."""
    writers: Writers = field(default_factory=Writers)

    @property
    def only_writes(self) -> bool:
        return not (self.nodes or self.scoring)


class Scheduler:
    """Call `plan`, start that step, put the states of its nodes in `tree.states`, and call `retire`.

    Its results must reach the jobs before the next step but one is planned, and before `shrink`. A token goes
    to a job only if its row is still `writing`.
    """

    def __init__(self, limits: BatchLimits) -> None:
        self._backoff = Backoff(limits)
        self.tree = PrefixTree(min(limits.step_tokens, LONGEST_NODE))
        self._waiting: deque[BatchRow] = deque()
        self._active: list[BatchRow] = []
        """Oldest first."""
        self._starting: dict[BatchRow, Node] = {}
        """The rows that start to write in this step. Each holds the end of its prompt until it is copied."""
        self._kept_prompts: deque[Node] = deque()
        """Holds on the prompts of recent requests that came in a series, oldest first."""
        self._pause = 0
        """The steps that are left of `admission_pause`."""

    @property
    def limits(self) -> BatchLimits:
        return self._backoff.limits

    @property
    def room(self) -> int:
        return min(BATCHES_AHEAD * self.limits.rows - len(self._waiting), _MOST_JOBS_BETWEEN_STEPS)

    @property
    def busy(self) -> bool:
        return bool(self._waiting or self._active)

    def add(self, job: EngineJob) -> None:
        self._waiting.append(self._new_row(job, planned_passages=0))

    def plan(self) -> Step:
        """Choose the work of the next forward pass."""
        self._preempt_until_all_fit()
        step = Step()
        planned: set[Node] = set()  # `step.nodes`, for quick look-up.
        preparing = [row for row in self._active if not row.writing]
        writing_count = len(self._active) - len(preparing)
        tokens_left = self.limits.step_tokens - writing_count
        for row in preparing:
            if tokens_left > 0:
                tokens_left -= self._advance(row, step, planned, tokens_left)
        if self._pause and writing_count and step.only_writes:
            self._pause -= 1
        else:
            self._admit_rows(step, planned, tokens_left)
        step.writers = self._next_writers()
        return step

    def retire(self) -> None:
        """Let go of what the step has copied, and of the active rows whose jobs are done."""
        for node in self._starting.values():
            self.tree.release(node)
        self._starting.clear()
        still_active = []
        for row in self._active:
            if row.job.done:
                self.tree.release(row.node)
                # Rows come and go one by one, so each counts as its share of a full batch.
                self._backoff.count_success(batches=1 / self.limits.rows)
            else:
                still_active.append(row)
        self._active = still_active

    def shrink(self) -> None:
        """After running out of memory: forget every state, halve the limits, and preempt all active rows.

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
                stored_tokens=min(self.limits.stored_tokens, self.needed_slots(_TOKENS_AHEAD) // 2),
            )
            self._backoff.cut_to(halved)
        self.tree.states.clear()
        for row in rows:
            row.planned_passages = len(row.job.scored)
        while self._active:
            self._preempt_youngest()

    def _new_row(self, job: EngineJob, planned_passages: int) -> BatchRow:
        # A job that was preempted has written some tokens already. They now count as its prompt.
        tokens = (*job.encoded.prompt, *job.generated)
        end = len(job.encoded.prompt) - 1 + job.request.decoding.max_new_tokens
        return BatchRow(job, self.tree.insert(tokens[:-1]), len(tokens) - 1, end, planned_passages)

    # Memory

    def needed_slots(self, ahead: int) -> int:
        """The memory that is spoken for, if each active row reads its next token and `ahead` more."""
        states = self.tree.states
        to_compute: set[Node] = set()
        for node in {row.node for row in self._active if not row.writing}:
            to_compute.update(ancestor for ancestor in node.path() if ancestor not in states)
        in_tree = sum(map(len, states.values())) + sum(len(node.tokens) for node in to_compute)
        return in_tree + self._slots_in_pages(self._active, ahead)

    def _slots_in_pages(self, rows: list[BatchRow], ahead: int) -> int:
        # Passages have no pages. They borrow slots for one step only, as activations take memory for one
        # step, and like those they come out of the memory that the budget leaves free.
        page, pages = self.limits.page, 0
        for row in rows:
            if row.writing or not row.job.passages:
                last_position = row.position + ahead
                if last_position >= row.end:
                    last_position = row.end - 1
                pages += (last_position - row.shared_tokens) // page + 1
        return pages * page

    def _spare_nodes(self, rows: list[BatchRow]) -> list[Node]:
        """Those with a state that none of `rows` needs. The first added come first, however lately used."""
        needed: set[Node] = set()
        for node in {row.node for row in rows}.union(self._starting.values()):
            needed.update(node.path())
        return [node for node in self.tree.states if node not in needed]

    def _drop_states(self, nodes: list[Node], slots: int) -> int:
        """Drop the states of the first nodes, until so many slots are freed. Returns how many were."""
        freed = 0
        for node in nodes:
            if freed >= slots:
                break
            freed += len(self.tree.states.pop(node))
        return freed

    def _preempt_until_all_fit(self) -> None:
        while (excess := self.needed_slots(ahead=0) - self.limits.stored_tokens) > 0:
            freed = self._drop_states(self._spare_nodes(self._active), excess)
            # A row that is alone has nothing to wait for, so it gets its chance even if it is too big.
            if freed >= excess or len(self._active) <= 1:
                return
            self._preempt_youngest()

    def _preempt_youngest(self) -> None:
        """Its job keeps what it has written, so that only keys and values are computed again.

        A token that is still on its way is thrown away, whereas scores that are will still be delivered.
        """
        row = self._active.pop()
        row.writing = False
        self._waiting.appendleft(self._new_row(row.job, row.planned_passages))
        self.tree.release(row.node)

    # Admission

    def _admit_rows(self, step: Step, planned: set[Node], tokens_left: int) -> None:
        """Make waiting rows active, in their order, for as long as they fit in the step and in memory."""
        if tokens_left <= 0 or not self._may_admit():
            return
        free = self.limits.stored_tokens - self.needed_slots(_TOKENS_AHEAD)
        while tokens_left > 0 and self._may_admit():
            row = self._waiting[0]
            if not row.job.passages:
                row.shared_tokens = self._tokens_worth_sharing(row.node)
            free -= self._slots_in_pages([row], _TOKENS_AHEAD)
            free -= sum(len(node.tokens) for node in self._missing_nodes(row) if node not in planned)
            if free < 0:
                spare = self._spare_nodes([*self._active, row])
                # With no active row there is nothing to wait for, so even a row that is too big starts.
                if self._active and free + sum(len(node.tokens) for node in spare) < 0:
                    break
                free += self._drop_states(spare, -free)

            self._active.append(self._waiting.popleft())
            row.job.start()
            if row.job.request.in_series:
                self._keep_for_next_turn(row.node)
            tokens_left -= self._advance(row, step, planned, tokens_left)
        self._pause = self.limits.admission_pause if tokens_left > 0 else 0

    def _may_admit(self) -> bool:
        """Whether a row is waiting, and the batch has a place for it."""
        # A job may be cancelled, or fail, while it waits.
        while self._waiting and self._waiting[0].job.done:
            self.tree.release(self._waiting.popleft().node)
        return bool(self._waiting) and len(self._active) < self.limits.rows

    def _tokens_worth_sharing(self, last_node: Node) -> int:
        """Where to cut a row's path: after the node down to which reading in the tree saves the most.

        A node in the tree costs a fixed overhead. In pages, it costs its length for each row that uses it.
        """
        saving = best_saving = best_length = 0
        for node in last_node.path():
            cost_in_pages = min(node.users, self.limits.rows) * len(node.tokens)
            saving += cost_in_pages - self.limits.node_overhead
            # On a GPU, a full node with one user saves exactly nothing, and is better off in pages.
            if saving > best_saving:
                best_saving, best_length = saving, node.end
        return best_length

    def _keep_for_next_turn(self, node: Node) -> None:
        self._kept_prompts.append(self.tree.hold(node))
        while len(self._kept_prompts) > _BATCHES_OF_KEPT_PROMPTS * self.limits.rows:
            self.tree.release(self._kept_prompts.popleft())

    # The work of a row that is not yet writing. Each method returns how many tokens it added to the step.

    def _advance(self, row: BatchRow, step: Step, planned: set[Node], tokens_left: int) -> int:
        missing = self._missing_nodes(row)
        if missing:
            return self._prefill(missing, step, planned, tokens_left)
        if row.job.passages:
            return self._score(row, step, tokens_left)
        return self._start_writing(row)

    def _missing_nodes(self, row: BatchRow) -> list[Node]:
        return [node for node in row.node.path() if node not in self.tree.states]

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
        for passage in row.job.passages[row.planned_passages :]:
            if added >= tokens_left:
                break
            passages.append(passage)
            added += len(passage.inputs)
        if passages:
            row.planned_passages += len(passages)
            step.scoring.append((row, passages))
        return added

    def _start_writing(self, row: BatchRow) -> int:
        last_shared_node = self.tree.root
        for node in row.node.path():
            if node.end <= row.shared_tokens:
                last_shared_node = node
        # Its hold moves up to the cut. The nodes below that are dropped once copied, unless others hold them.
        self._starting[row] = row.node
        row.node = self.tree.hold(last_shared_node)
        row.writing = True
        return 1

    # The rows that are writing

    def _next_writers(self) -> Writers:
        """Give every row that is writing, and has not used up its budget, a place in the step."""
        rows_by_node: dict[Node, list[BatchRow]] = defaultdict(list)
        for row in self._active:
            if row.writing and row.position < row.end:
                rows_by_node[row.node].append(row)

        writers = Writers()
        # In the tree's order, the rows under any node are neighbours, and attend to it in one matrix product.
        for node in sorted(rows_by_node, key=lambda node: [above.tokens[0] for above in node.path()]):
            writers.rows += rows_by_node[node]
            writers.groups.append((node, len(rows_by_node[node])))
        writers.positions = [row.position for row in writers.rows]
        writers.previous_places = [row.place for row in writers.rows]
        for place, row in enumerate(writers.rows):
            row.place = place
            row.position += 1

        for row, prompt_end in self._starting.items():
            text = row.job.generated or row.job.encoded.prompt
            own_nodes = [node for node in prompt_end.path() if node.end > row.shared_tokens]
            writers.starts[row.place] = Start(text[-1], own_nodes)
        return writers
