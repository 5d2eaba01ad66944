"""The prompts in play as a radix tree of token ids, so that a shared prefix is one node."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from pytest_modeleval.models.checkpoint.encoded import common_length


@dataclass(eq=False, slots=True)
class Node:
    tokens: tuple[int, ...]
    start: int
    """The position of its first token."""
    parent: "Node | None"
    children: dict[int, "Node"] = field(default_factory=dict)
    users: int = 0
    """How many holds there are on it or below it."""

    @property
    def end(self) -> int:
        return self.start + len(self.tokens)

    def path(self) -> list["Node"]:
        """From the first token down to this node."""
        nodes, node = [], self
        while node.parent:
            nodes.append(node)
            node = node.parent
        return nodes[::-1]


class Tree:
    def __init__(self, longest: int, cut: Callable[[Any, int], tuple[Any, Any]]) -> None:
        """No node is longer than `longest`. `cut(state, n)` splits a node's state after n tokens."""
        self._longest, self._cut = longest, cut
        self.root = Node((), 0, None)
        self.states: dict[Node, Any] = {}
        """The keys and values of the nodes that have been computed, oldest first."""

    def insert(self, tokens: tuple[int, ...]) -> Node:
        """Hold the node at which `tokens` end."""
        node = self.root
        while node.end < len(tokens):
            rest = tokens[node.end : node.end + self._longest]
            child = node.children.setdefault(rest[0], Node(rest, node.end, node))
            whole = rest[: len(child.tokens)] == child.tokens
            node = child if whole else self._split(node, child, common_length(child.tokens, rest))
        return self.hold(node)

    def hold(self, node: Node) -> Node:
        for each in node.path():
            each.users += 1
        return node

    def release(self, node: Node) -> None:
        for each in node.path():
            each.users -= 1
            if not each.users and each.parent:
                del each.parent.children[each.tokens[0]]
                self.states.pop(each, None)

    def _split(self, parent: Node, node: Node, at: int) -> Node:
        """Give the first `at` tokens of `node` to a new parent. Holds on it still mean the same prompt."""
        top = Node(node.tokens[:at], node.start, parent, {node.tokens[at]: node}, node.users)
        parent.children[top.tokens[0]] = top
        node.tokens, node.start, node.parent = node.tokens[at:], top.end, top
        if node in self.states:
            self.states[top], self.states[node] = self._cut(self.states[node], at)
        return top
