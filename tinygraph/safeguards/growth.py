"""Warnings for a descent loop that records its own updates, and so keeps every step in memory."""

from __future__ import annotations

import threading
from collections.abc import Sequence

from ..common.messages import warn
from ..engine.node import Node
from ..graph.order import topological_order
from ..graph.primitive import op_name

# A few steps of descent may well be differentiated through, as in meta-learning.
STEPS_UNDER_GRAD = 50


def check_backward(order: Sequence[Node]) -> None:
    """Spot a loop of `W = W - 0.1 * W.grad`. It warns once, at the third update."""
    turns: dict[Node, int] = {}
    for node in order:
        if op_name(node) in ("subtract", "add"):
            old, step = node.args
            if old.grad is not None and old.shape == node.shape and not step.requires_grad:
                turns[node] = turns.get(old, 0) + 1
    # The latest update is new to this pass, and follows a read of the gradient before it.
    latest = [x for x in turns if x.grad is None and x.args[0].grad is x.args[0].handed_out]
    if max(map(turns.__getitem__, latest), default=0) == 3:
        warn(
            "the graph keeps growing, because `W = W - lr * W.grad` records every update: write "
            "`W -= lr * W.grad` to update the parameter itself",
            UserWarning,
        )


class _Descent(threading.local):
    variables = range(0)  # the serial numbers of the last call's variables
    steps = 0


_descent = _Descent()


def check_grad(variables: Sequence[Node]) -> None:
    """Spot a loop of `z = z - 0.1 * tg.grad(f)(z)`, where f also reads parameters."""
    last = _descent.variables
    earlier = topological_order(variables, lambda x: x.requires_grad and x.serial >= last.start)
    follows = any(x.serial in last for x in earlier)
    _descent.variables = range(variables[0].serial, variables[-1].serial + 1)
    _descent.steps = _descent.steps + 1 if follows else 0
    if _descent.steps == STEPS_UNDER_GRAD:
        warn(
            "the graph keeps growing: the function reads parameters, so its gradient is a tensor, "
            "and each step is recorded on top of the last. Unless you will differentiate through "
            "the steps, take the gradient's `.value`, or run the loop under `tg.no_grad()`",
            UserWarning,
        )
