"""Backpropagation: visit the nodes from the result back to the inputs, and apply the chain rule."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from operator import attrgetter
from typing import Any, TypeAlias

import numpy as np

from .node import Node
from .op import Array

Gradients: TypeAlias = dict[Node, Any]


def backward_order(root: Node, since: int = -1) -> list[Node]:
    """`root` and the nodes that its gradient flows to, oldest first.

    A node is made after its arguments, so that is a topological order. The search does not look
    behind a node whose serial number is below `since`.
    """
    order, seen = [root], {root}
    for node in order:  # the list grows as we go
        for x in node.args if node.serial > since else ():
            if x.requires_grad and x not in seen:
                seen.add(x)
                order.append(x)
    return sorted(order, key=attrgetter("serial"))


def send(node: Node, i: int, g: Array) -> Array | None:
    """One step of the chain rule: what argument i gets when the gradient `g` arrives at `node`."""
    op, args = node.op, node.args
    assert op is not None
    n = len(args)
    if n > 2 or node.settings or n != len(op.rules) or not (rule := op.rules[i]):
        part = op.vjp(i, g, node.value, operands_of(node), node.settings)
    elif n == 2:  # the last two branches do the same as the first, only faster
        part = rule(g, node.value, args[0].value, args[1].value)
    else:
        part = rule(g, node.value, args[0].value)
    x = args[i]
    if part is None or (part.shape == x.shape and part.dtype is x.dtype):
        return part
    return unbroadcast(part, x)


def walk(
    order: Sequence[Node],
    seed: Any,
    send: Callable[[Node, int, Any], Any] = send,
    retain: Container[Node] | None = None,
) -> Gradients:
    """The gradient of each node in a topological `order`, when `seed` arrives at the last one.

    Going backwards, we meet a node after everything that uses it, so its gradient is complete
    before we pass it on. A node that nothing reaches maps to None. If `retain` is given, the
    gradients of other nodes are dropped once used, which saves memory.
    """
    grads: Gradients = dict.fromkeys(order)
    grads[order[-1]] = seed
    for node in reversed(order):
        if (g := grads[node]) is None:
            continue
        if isinstance(g, Deferred):
            g = grads[node] = g.compute()
        for i, x in enumerate(node.args):
            # An argument that needs no gradient, such as the data, is not in the order.
            if x in grads and (part := send(node, i, g)) is not None:
                # A node that is used several times gets the sum of what its users send.
                grads[x] = part if (total := grads[x]) is None else add(total, part)
        if retain is not None and node not in retain:
            grads[node] = None
    return grads


def unbroadcast(part: Array, x: Node | Array) -> Array:
    """Bring a gradient to the shape and dtype of `x`.

    In `Z + b`, NumPy broadcasts: it uses each entry of the bias b for every example. An entry that
    is used many times gets the sum of all their gradients. Doing that here spares every rule.
    """
    if isinstance(part, Deferred):
        part = part.compute()
    if part.dtype.itemsize == 2:  # in float16, a sum of many small terms stops growing
        part = part.astype(np.float32)
    new_axes = part.ndim - len(x.shape)  # broadcasting puts new axes in front, and stretches 1s
    stretched: tuple[int, ...] = ()
    for axis, n in enumerate(x.shape, new_axes):
        if n != part.shape[axis]:
            stretched += (axis,)
    if stretched:
        part = np.add.reduce(part, stretched, keepdims=True)
    if new_axes:
        part = np.add.reduce(part, tuple(range(new_axes)))
    return part if part.dtype == x.dtype else part.astype(x.dtype)


# The rest of this file keeps the walk's time in proportion to the size of the graph.


class Deferred:
    """A gradient that can be added to others, but whose array is made only when it is needed.

    The gradient of `x[i]` is zero but for one entry. Deferred, n of these add up in n steps, where
    n arrays of zeros would take n * n.
    """

    def compute(self) -> Any:
        raise NotImplementedError


def add(total: Any, part: Any) -> Any:
    """`total + part`. An array cannot add a deferred gradient, so that one goes first."""
    return part + total if isinstance(part, Deferred) else total + part


def operands_of(node: Node, get: Callable[[Node], Array] = attrgetter("value")) -> Sequence[Array]:
    """What a node's rules run on: the arrays of its arguments or, by another `get`, tensors."""
    return _OnDemand(node.args, get) if len(node.args) > 8 else [*map(get, node.args)]


class _OnDemand(Sequence[Array]):
    """A stack of n arrays runs its rule n times, and each run needs few of the n operands."""

    def __init__(self, args: Sequence[Node], get: Callable[[Node], Array]) -> None:
        self.args, self.get = args, get

    def __len__(self) -> int:
        return len(self.args)

    def __getitem__(self, i: Any) -> Any:
        return [*map(self.get, self.args[i])] if isinstance(i, slice) else self.get(self.args[i])
