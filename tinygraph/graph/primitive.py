"""An op together with the facts that formulas, checkers and the compiler need to know of it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np

from ..engine.node import Node, Shape
from ..engine.op import Array, Op

OPS: dict[str, Primitive] = {}  # the built-in ops, by name


@dataclass(eq=False, repr=False)
class Primitive(Op):
    """Every fact is optional. An op that declares none still works everywhere."""

    built_in: ClassVar[bool] = True  # false for a user's op, which may be called anything

    forward: Callable[..., Any]
    name: str
    _: KW_ONLY
    differentiable: bool = True

    # What it computes
    like: Any = None  # a NumPy function that gives the same result for the same arguments
    elementwise: bool = False  # each entry depends on the same entry of the broadcast operands
    reduces: bool = False  # over the setting `axis`, with the setting `keepdims`
    linear: bool = False  # in its floating-point operands taken together
    selects: bool = False  # it picks among entries, so one of slope zero is not used at all
    moves: slice | None = None  # the operands whose entries make up the result, unchanged
    keeps_value: bool = False  # where the shape and the dtype stay the same, so does the value
    view: bool = False  # the result may share memory with the first operand
    basic: bool | None = None  # `jit` does not look inside it; by default, true if it has `like`
    shape: Callable[..., Shape | None] | None = None  # (*operands, **settings), without computing
    batch: Callable[..., Array] | None = None  # how `vmap` runs it: see `ops/batching.py`

    # How it behaves in floating point
    sums: bool = False  # it adds up many terms, so its rounding error is set by their sizes
    saturates: bool = False  # far from 0, its result overflows or rounds to a constant
    cusps: Callable[..., Array | np.bool] | None = (
        None  # (out, *operands): where a higher slope is infinite
    )
    takes_mask: bool = False  # after a NaN, its rule gets `used`: which entries of g count

    # How it is written and spoken of
    symbol: str | None = None  # Python's operator
    latex: str | None = None  # its name or sign, or a pattern with #1 for the operand
    shape_error: Callable[..., str | None] | None = None  # (*operands): why the shapes do not fit

    def __post_init__(self) -> None:
        super().__init__(self.forward, self.name, self.differentiable)
        self.basic = self.like is not None if self.basic is None else self.basic
        self.__name__, self.__doc__ = self.name, self.forward.__doc__

    def __reduce__(self) -> str | tuple[object, ...]:
        return op_named, (self.name,)


def op_named(name: str) -> Primitive:
    return OPS[name]


_LEAF = Primitive(lambda: None, "leaf", differentiable=False)


def facts(node: Node) -> Primitive:
    """The node's op. For a leaf, a stand-in of which no fact is true."""
    return node.op if isinstance(node.op, Primitive) else _LEAF


def op_name(node: Node) -> str | None:
    """The name of the node's op, if that is built in."""
    return node.op.name if type(node.op) is Primitive else None


def may_raise(node: Node) -> bool:
    """Whether other values, of the same shapes and dtypes, might make the node's op raise."""
    op = facts(node)
    if node.weak or op.symbol == "**":  # an integer has no negative powers in NumPy
        return op.symbol in ("/", "//", "%", "**") and (node.weak or node.dtype.kind != "f")
    if op.selects and not op.elementwise and any(x.dtype.kind in "iu" for x in node.args[1:]):
        return True  # an index may be out of range
    total = (op.elementwise and op.basic) or op.view or op.reduces or op.linear or op.symbol == "@"
    return not (op.built_in and total)
