"""Expressions: nodes of a program whose leaves are numbers and named symbols."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..core.data import Array
from ..core.op import OPS, Op
from ..program.ir import Node, constant, in_order
from ..program.spelling import INFIX

Shape = tuple[int, ...]


class Symbol(Node):
    """A variable. `name` is an identifier; `typed` is the name as the user gave it."""

    __slots__ = ("name", "typed")

    def __init__(self, name: str, like: Any, typed: str | None = None) -> None:
        super().__init__(None, (), like.shape, like.dtype)
        self.name, self.typed = name, name if typed is None else typed

    def __repr__(self) -> str:
        return self.name


def built_in(op: Op | None) -> str | None:
    """The name of a built-in op. A user's op may share that name, and gives None."""
    return op.name if op is not None and OPS.get(op.name) is op else None


def call(op: Op | str, *args: Any, **settings: Any) -> Node:
    """The expression `op(*args)`. Raises ValueError if the shapes do not fit."""
    op = OPS[op] if isinstance(op, str) else op
    nodes = tuple(x if isinstance(x, Node) else constant(x) for x in args)
    samples = [x.value if x.is_constant else np.ones(x.shape, x.dtype) for x in nodes]
    with np.errstate(all="ignore"):
        result = np.asarray(op.forward(*samples, **settings))
    return Node(op, nodes, result.shape, result.dtype, settings)


def substitute(root: Node, replacements: Mapping[Node, Node]) -> Node:
    """A copy of `root` with some of its nodes replaced."""
    new = dict(replacements)
    for node in in_order([root]):
        if node not in new:
            new[node] = node.with_args(new[arg] for arg in node.args)
    return new[root]


@np.errstate(all="ignore")
def evaluate(root: Node, values: Mapping[str, Array]) -> np.ndarray:
    """The value of an expression, given those of its symbols by identifier."""
    found: dict[Node, Array] = {}
    for node in in_order([root]):
        if node.op:
            found[node] = node.op.forward(*[found[arg] for arg in node.args], **node.settings)
        else:
            found[node] = values[node.name] if isinstance(node, Symbol) else node.value
    return np.asarray(found[root])


def settings_key(op: Op, settings: Mapping[str, Any]) -> Any:
    """Equal keys mean equal settings. The `repr` of an array or a user's object cannot say so."""
    if not settings:
        return None
    text = repr(settings) if built_in(op) else "array("
    return id(settings) if "array(" in text else text


class Builder:
    """Makes each distinct expression once, so that what formulas share can be seen by identity."""

    def __init__(self) -> None:
        self._made: dict[Any, Node] = {}
        self.plain: dict[Node, Any] = {}  # the values of what Python computes without NumPy

    def number(self, value: Any) -> Node:
        key = type(value), repr(value)
        if key not in self._made:
            node = self._made[key] = constant(value)
            if node.weak:
                self.plain[node] = value
        return self._made[key]

    def make(
        self, op: Op, args: Sequence[Node], shape: Shape, dtype: Any, settings: Any = None
    ) -> Node:
        key = op, tuple(args), settings_key(op, settings)
        if key not in self._made:
            node = self._made[key] = Node(op, tuple(args), shape, dtype, settings or {})
            if built_in(op) in INFIX and all(arg in self.plain for arg in args):
                try:
                    self.plain[node] = float(op.forward(*[self.plain[arg] for arg in args]))
                except (ArithmeticError, TypeError):  # Python raises where NumPy gives inf or NaN
                    node.args = (self.number(np.float64(self.plain[args[0]])), *args[1:])
            elif built_in(op) == "negative" and args[0] in self.plain:
                self.plain[node] = -self.plain[args[0]]
        return self._made[key]

    def broadcast(self, node: Node, shape: Shape) -> Node:
        if node.shape == shape:
            return node
        only_adds_axes = node.shape and node.shape == shape[-len(node.shape) :]
        grows = not only_adds_axes or any(n != 1 for n in shape[: -len(node.shape)])
        op = OPS["broadcast_to" if grows else "reshape"]
        return self.make(op, [node], shape, node.dtype, {"shape": shape})

    def as_given(self, t: Any, args: Sequence[Node]) -> Sequence[Node]:
        """NumPy takes 2.0 for a 0-d array, but the op of `t` may need its `.dtype` or `.shape`."""
        if built_in(t.op) and (t.op.elementwise or t.op.like):
            return args
        return [
            self.number(value.dtype.type(arg.value))
            if arg.weak and hasattr(value, "dtype")
            else arg
            for arg, value in zip(args, t.inputs)
        ]

    def as_float(self, node: Node) -> Node:
        if node.dtype.kind == "f":
            return node
        if node.is_constant:
            return self.number(float(node.value))
        dtype = np.dtype(float)
        return self.make(OPS["astype"], [node], node.shape, dtype, {"dtype": dtype})


def joint_shape(shapes: Sequence[Shape]) -> Shape:
    """`np.broadcast_shapes`, which is slow, and takes only so many."""
    joint: Shape = ()
    for shape in shapes:
        if shape and shape != joint:
            joint = np.broadcast_shapes(joint, shape) if joint else shape
    return joint
