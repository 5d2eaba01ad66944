"""Leaves out most of the last layer's work on the tokens of prompts.

Later tokens read a prompt through its keys and values, and no logits are made of it. The last layer's keys
and values come before its feed-forward block, so nothing reads what that block makes of a prompt's tokens.
The block is three quarters of a layer's weights.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import Tensor
from torch.nn import functional

_DENSE_OUTPUT_LAYERS = ("down_proj", "c_proj")
"""A block with one of these takes each token alone, and gives one tensor. Those of experts may not."""


class LastLayer:
    def __init__(self, model: Any, number: int) -> None:
        """`number` is the `layer_idx` of its attention."""
        self._blocks = []
        """A vision tower, which never runs, may add one."""
        for module in model.modules():
            block = getattr(module, "mlp", None)
            is_last = any(getattr(child, "layer_idx", None) == number for child in module.children())
            if is_last and any(hasattr(block, name) for name in _DENSE_OUTPUT_LAYERS):
                self._blocks.append(module.mlp)

    @contextmanager
    def skipping(self, unread: int) -> Iterator[None]:
        """Meanwhile, the model's last hidden states are meaningless for the first `unread` tokens."""

        def drop(_: Any, inputs: tuple[Tensor]) -> Tensor:
            return inputs[0][:, unread:]

        def fill(_: Any, _inputs: tuple[Tensor], output: Tensor) -> Tensor:
            # Zeros go before the tokens of [1, token, width].
            return functional.pad(output, (0, 0, unread, 0))

        with ExitStack() as hooks:
            for block in self._blocks if unread else ():
                hooks.enter_context(block.register_forward_pre_hook(drop))
                hooks.enter_context(block.register_forward_hook(fill))
            yield
