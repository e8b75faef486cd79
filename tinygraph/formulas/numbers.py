"""The engine's own gradients, as numbers, without setting any `.grad`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from ..common.data import value_of
from ..engine.node import Node
from ..engine.op import Array
from ..engine.walk import Gradients, backward_order, unbroadcast
from ..graph.order import needs_grad
from ..graph.primitive import facts
from ..graph.routed import Routed, as_written, history, written_args
from ..safeguards.blame import is_finite
from ..safeguards.gradients import add_bypassed, checked_walk, computed
from ..safeguards.masks import Masks, dense_vjp


class NumericPass(NamedTuple):
    order: list[Node]  # oldest first
    flowing: Gradients  # what each node passes on; a stable route's share is not in it
    total: Gradients  # what `.grad` would hold
    masked: bool  # an unused entry would have sent back a NaN: see `safeguards/masks.py`


class TextbookRules(Masks):
    """Takes integer data for real numbers. Until `start` is called, it applies no masks."""

    def part(
        self, node: Node, i: int, g: Array, out: Array, operands: Sequence[Array]
    ) -> Array | None:
        if operands[i].dtype.kind != "f":
            operands = (*operands[:i], operands[i].astype(float), *operands[i + 1 :])
        if (plain := dense_vjp(node)(i, g, out, operands)) is None:
            return None
        plain = unbroadcast(plain, operands[i])
        if not self.used:
            return plain
        # A mask is kept only where it changes a number, so the other lines stay as taught.
        part = super().part(node, i, g, out, operands)
        return plain if np.array_equal(value_of(plain), value_of(part), equal_nan=True) else part


def between(root: Node, targets: Iterable[Node]) -> list[Node]:
    """The nodes through which the gradients of `targets` flow, be they parameters or data."""
    reached = dict.fromkeys(targets)
    order = []
    for node in history([root], routes=True):
        args = written_args(node)
        cut = not node.requires_grad and any(map(needs_grad, args))
        passes = facts(as_written(node)).differentiable and node.dtype.kind == "f" and not cut
        if node in reached or node is root or (passes and any(x in reached for x in args)):
            reached[node] = None
            order.append(node)
    return order


def _differentiable_leaves(root: Node, name_of: Callable[[Node], str | None]) -> list[Node]:
    """The parameters, and the named data that is never used as an index or the like."""
    nodes = history([root], routes=True)
    blocked = []
    for node in map(as_written, nodes):
        if (op := facts(node)).differentiable:
            for i, x in enumerate(node.args):
                has_rule = i < len(op.rules) or (op.variadic_rule and x.dtype.kind == "f")
                blocked += [] if has_rule and node.dtype.kind == "f" else [x]
    lost = {name_of(x) for x in history(blocked) if not x.args} | {None}
    return [x for x in nodes if not x.args and (x.requires_grad or name_of(x) not in lost)]


def numeric_pass(
    root: Node, data: Callable[[Node], str | None] | None = None, seed: Array | None = None
) -> NumericPass:
    """The backward pass from `seed`, or ones, at `root`; with `data`, also to the named data."""
    if root.dtype.kind != "f" or not (data or root.requires_grad):
        return NumericPass([], {}, {}, False)
    order = between(root, _differentiable_leaves(root, data)) if data else backward_order(root)
    leaves = [node for node in order if not node.args]
    seed = np.ones(root.shape, root.dtype)[()] if seed is None else seed
    rules = TextbookRules(attrgetter("value"))
    flowing = checked_walk(order, seed, leaves, quiet=True, masks=rules)
    # Where a NaN really arises, the formulas that show its cause are the plain ones.
    mended = all(is_finite(x) for x in (root, *map(flowing.get, leaves)) if x is not None)

    grads = dict(flowing)
    add_bypassed(grads, [node for node in order if isinstance(node, Routed)])
    total = {node: np.array(computed(g)) for node, g in grads.items() if g is not None}
    for node in leaves:
        if node.requires_grad and node not in total:
            total[node] = np.zeros(node.shape, node.dtype)
    return NumericPass(order, flowing, total, bool(rules.used) and mended)
