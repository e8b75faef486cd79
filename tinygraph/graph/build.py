"""Making nodes without computing them, and making equal nodes one."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable
from typing import Any, Protocol

import numpy as np

from ..common.data import NUMBERS
from ..engine.node import NO_SETTINGS, Node, Number, Shape
from ..engine.op import Op, Settings
from .primitive import OPS, Primitive

SMALL_CONSTANT = 4096  # entries; larger constants are told apart by identity, not by contents


def constant(value: Any) -> Node:
    """A leaf around an array, a NumPy scalar or a Python number, without a copy."""
    return with_value(None, (), NO_SETTINGS, value)


def with_value(op: Op | None, args: tuple[Node, ...], settings: Settings, value: Any) -> Node:
    """The node for an op whose result is known."""
    if type(value) in NUMBERS:
        return Number(op, args, (), NUMBERS[type(value)], settings, value)
    return Node(op, args, value.shape, value.dtype, settings, value)


def is_constant(node: Node) -> bool:
    """In a formula or a program: whether it is a leaf with a value, and so no variable."""
    return not node.args and node.value is not None


class Shaped(Protocol):
    @property
    def shape(self) -> Shape: ...
    @property
    def dtype(self) -> np.dtype: ...


def variable(like: Shaped) -> Node:
    """A leaf with no value, of the same shape and dtype."""
    return (Number if isinstance(like, Number) else Node)(None, (), like.shape, like.dtype)


def with_args(node: Node, args: Iterable[Node]) -> Node:
    """The same op on other arguments, which have to give the same shape and dtype."""
    args = tuple(args)
    if args == node.args:
        return node
    return (Number if node.weak else Node)(node.op, args, node.shape, node.dtype, node.settings)


def call(op: Op | str, *operands: object, **settings: object) -> Node:
    """The node for `op(*operands)`, with no value. Raises ValueError if the shapes do not fit."""
    op = OPS[op] if isinstance(op, str) else op
    args = tuple([x if isinstance(x, Node) else constant(x) for x in operands])
    if (layout := infer(op, args, settings)) is None:
        samples = [x.value if is_constant(x) else np.ones(x.shape, x.dtype) for x in args]
        with np.errstate(all="ignore"):
            result = np.asarray(op.forward(*samples, **settings))
        layout = result.shape, result.dtype
    return Node(op, args, *layout, settings)


def infer(op: Op, args: tuple[Node, ...], settings: Settings) -> tuple[Shape, np.dtype] | None:
    """The shape and dtype of a result, if the op's facts tell them."""
    if not isinstance(op, Primitive) or (shape := infer_shape(op, args, settings)) is None:
        return None
    if op.shape and (op.view or op.selects):
        return shape, args[0].dtype
    samples = [_sample(x) for x in args]  # NumPy knows the dtype, and one entry is enough to ask
    with np.errstate(all="ignore"):
        return shape, np.result_type(op.forward(*samples, **settings))


def _sample(x: Node) -> object:
    if x.weak:
        return x.dtype.type(1).item() if x.value is None else x.value
    return np.ones((1,) * len(x.shape), x.dtype)[()]


def infer_shape(op: Primitive, operands: Any, settings: Settings) -> Shape | None:
    """`operands` may be nodes or arrays."""
    if op.shape:
        return op.shape(*operands, **settings)
    if op.elementwise:
        return joint_shape([getattr(x, "shape", ()) for x in operands])
    if op.reduces and math.prod(shape := operands[0].shape):
        axis, keepdims = settings["axis"], settings["keepdims"]
        return tuple(
            [1 if a in axis else n for a, n in enumerate(shape) if keepdims or a not in axis]
        )
    return None


def joint_shape(shapes: Iterable[Shape]) -> Shape:
    """As `np.broadcast_shapes`, but quick where the shapes are equal."""
    joint: Shape = ()
    for shape in shapes:
        if shape and shape != joint:
            joint = np.broadcast_shapes(joint, shape) if joint else shape
    return joint


def placeholder(like: Any) -> np.ndarray:
    """An array of this shape and dtype that takes no memory, for NumPy to work out a shape on."""
    return np.ndarray(like.shape, like.dtype, bytes(like.dtype.itemsize), 0, (0,) * len(like.shape))


class Sharing:
    """Called with a node, it gives the first one that it saw which computes the same."""

    def __init__(self) -> None:
        self._seen: dict[Hashable, Node] = {}

    def __call__(self, node: Node) -> Node:
        key: Hashable = node
        if node.args:
            key = node.op, node.args, node.shape, settings_key(node.settings)
        elif node.weak and node.value is not None:
            key = repr(node.value)
        elif node.value is not None:
            small = node.value.size <= SMALL_CONSTANT
            key = node.shape, node.dtype, node.value.tobytes() if small else id(node.value)
        return self._seen.setdefault(key, node)


def settings_key(value: object) -> Hashable:
    """Equal keys mean equal settings. An object of unknown kind equals only itself."""
    if isinstance(value, dict):
        return tuple([(key, settings_key(item)) for key, item in value.items()])
    if isinstance(value, tuple | list):
        return type(value), *map(settings_key, value)
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype, value.tobytes()
    if value is None or isinstance(value, int | float | str | slice | np.dtype | np.generic):
        return repr(value)
    return id(value)
