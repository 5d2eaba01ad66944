"""A radix tree of token ids, which holds the prompt of every job, running or waiting.

What several prompts share is one node, whose keys and values (its *state*) are computed and stored once:

    root ── system prompt ─┬─ few-shot examples ─┬─ question 1
                           │                     └─ question 2
                           └─ another suite's question

Each job *holds* the node at which its prompt ends. A node, and its state, is dropped when nothing holds it or
anything below it.
"""

from dataclasses import dataclass, field
from typing import Any

from pytest_modeleval.models.checkpoint.encoded import common_length

LONGEST_NODE = 1024
"""A node is computed in one step, so a long prompt becomes a chain of nodes of at most this many tokens."""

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
