"""The tensor that users hold, and the interpreter that records what they do with it.

    W = tg.parameter([[1.0, 2.0]])    # a tensor on a leaf node
    J = np.sum(W @ X)                 # each op adds a node, and returns a tensor on it
    J.backward()                      # the walk leaves a gradient on each node
    W.grad                            # ... which the tensor hands out

`W @ X` and `np.sum(...)` only look up an op and apply it. `frontend/tensor.py` adds those
spellings to this class.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from operator import attrgetter
from typing import TYPE_CHECKING, Any
from weakref import ref

import numpy as np

from .node import Node
from .op import Array, Op, Settings
from .walk import Deferred, Gradients, add, backward_order, walk


class Mode(threading.local):
    """How ops are run. Each thread has its own."""

    interpreter: Interpreter
    grad = True  # whether new results take part in backpropagation


mode = Mode()


@contextmanager
def gradients_flow(enabled: bool) -> Iterator[None]:
    before, mode.grad = mode.grad, enabled
    try:
        yield
    finally:
        mode.grad = before


def no_grad() -> AbstractContextManager[None]:
    """Inside `with no_grad():`, results require no gradient. Other threads are unaffected."""
    return gradients_flow(False)


if TYPE_CHECKING:  # so that the type checker lets a tensor go wherever an array can
    _LikeArray = np.ndarray
else:
    _LikeArray = object


class Tensor(_LikeArray):
    """A handle on a node, as a variable is a name for a value.

    Nodes never change. So `t += 1` makes a new node and points the tensor at that, while all that
    was computed from `t` before still points to the old one.
    """

    __slots__ = ("__weakref__", "_link", "_node")
    _mode = mode
    _node: Node
    _link: Any  # always None in the engine; by it, a slice notices that its source was written to

    shape = property(attrgetter("_node.shape"))
    dtype = property(attrgetter("_node.dtype"))

    @property
    def node(self) -> Node:
        return mode.interpreter.node_of(self)

    @property
    def value(self) -> Array:
        """The numbers, as a read-only array."""
        return mode.interpreter.read(self)

    @property
    def grad(self) -> Array | None:
        """What the last `backward()` found: an array of this shape and dtype, or None."""
        node = mode.interpreter.node_of(self)
        g = node.grad.compute() if isinstance(node.grad, Deferred) else node.grad
        if g is not None and g is not node.handed_out:
            # Nodes may share a gradient, as x and y do in x + y, so the user gets a copy.
            g = node.grad = node.handed_out = g.copy() if isinstance(g, Tensor) else np.array(g)
        return g

    def backward(self, grad: Array | None = None, *, accumulate: bool = False) -> None:
        """Set `.grad` on every tensor between the parameters and this one.

        `grad` is the gradient that arrives here. For a scalar loss J it is dJ/dJ = 1, and may be
        left out. With `accumulate=True` the results are added to the old `.grad`.
        """
        interpreter = mode.interpreter
        order = backward_order(interpreter.node_of(self))
        for node, g in interpreter.gradients(order, grad).items():
            if g is None:
                g = np.zeros(node.shape, node.dtype)
            if accumulate and (old := interpreter.tensor_for(node).grad) is not None:
                g = add(old.copy(), g)
            node.grad = g


class Interpreter:
    """Runs the forward pass: computes each op, and records it in a node."""

    tensor_type = Tensor

    def apply(self, op: Op, operands: Sequence[Any], settings: Settings) -> Any:
        args, values, requires_grad = [], [], False
        for x in operands:
            arg = x._node if isinstance(x, Tensor) and x._link is None else self.node_of(x)
            args.append(arg)
            values.append(arg.value)
            requires_grad = requires_grad or arg.requires_grad
        requires_grad = requires_grad and op.differentiable and mode.grad

        value = op.forward(*values, **settings)
        node = Node(op, tuple(args), value.shape, value.dtype, settings, value, requires_grad)

        tensor = object.__new__(self.tensor_type)
        tensor._node, tensor._link, node.tensor = node, None, ref(tensor)
        return tensor

    def tensor_for(self, node: Node) -> Any:
        """A new tensor on a node that exists already."""
        tensor = object.__new__(self.tensor_type)
        tensor._node, tensor._link = node, None
        node.tensor = node.tensor or ref(tensor)
        return tensor

    def node_of(self, x: Any) -> Node:
        """The node for an operand. Plain data is copied into a new leaf."""
        return x._node if isinstance(x, Tensor) else self.leaf(x)

    def leaf(self, x: Any) -> Node:
        value = np.array(x)
        return Node(None, (), value.shape, value.dtype, value=value)

    def read(self, tensor: Tensor) -> Array:
        array = np.asarray(self.node_of(tensor).value)
        array.setflags(write=False)
        return array

    def gradients(self, order: Sequence[Node], seed: Array | None) -> Gradients:
        result = order[-1]
        return walk(order, np.ones(result.shape, result.dtype) if seed is None else seed)


Mode.interpreter = Interpreter()
