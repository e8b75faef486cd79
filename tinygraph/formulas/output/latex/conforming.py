"""Which formulas can be written with whole matrices, and how.

NumPy's `*` broadcasts, and its vectors are neither rows nor columns. In print a vector is a column,
and ⊙ joins two arrays of one shape. What does not fit those rules is written entry by entry.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from ....engine.node import Node
from ....graph.build import call, with_args
from ....graph.primitive import OPS, facts, op_name
from ....ops.basic.indexing import ARRAY
from ...algebra.one_hot import EYE, one_hot_labels
from ..indices import indices_of

ONLY_BY_ENTRIES = ("scatter", "setitem", "where", "one_hot", "arange", "einsum")


def in_usual_ops(node: Node) -> Node:
    """The same value, in ops that mathematics has a notation for. For `rewrite`."""
    x, y = (node.args[0], node.args[-1]) if node.args else (node, node)
    match op_name(node):
        case "add" | "subtract" if x.weak and x.value == 0:  # the start of a sum in a loop
            return y if op_name(node) == "add" else call("negative", y)
        case "square":
            return call("power", x, 2)
        case "reciprocal":
            return call("divide", 1, x)
        case "log1p":
            return call("log", call("add", 1, x))
        case "expm1":
            return call("subtract", call("exp", x), 1)
        case "weighted_log":
            return call("multiply", x, call("log", y))
        case "weighted_inverse":
            return call("divide", x, y)
        case "solve":
            return call("matmul", Node(OPS["inv"], (x,), x.shape, x.dtype), y)
        case "logsumexp":
            return call("log", call("sum", call("exp", x), **node.settings))
        case "norm" if node.size > 1:
            return call("sqrt", call("sum", call("power", x, 2), **node.settings))
        case "var":
            return _variance(x, **node.settings)
        case "std":
            return call("sqrt", _variance(x, **node.settings))
        case "transpose" if list(node.settings["axes"]) == sorted(node.settings["axes"]):
            return x
        case "getitem" | "scatter" if len(node.args) == 1 and _keeps_all_entries(node):
            return call("reshape", x, shape=node.shape)
        case "getitem" if op_name(x) == "slogdet" and node.settings["index"] == (1,):
            return call("log", call("absolute", Node(OPS["det"], x.args, node.shape, node.dtype)))
        case "where" if x.dtype == bool and [_number(y) for y in node.args[1:]] in ([1, 0], [0, 1]):
            return x if _number(y) == 0 else call("subtract", 1, x)
        case "diag" if op_name(x) == "broadcast_to" and not x.args[0].shape:
            return call("multiply", x.args[0], call(EYE, x.size))
        case "astype" if node.dtype.kind == "f":
            return x
        case "stop_gradient" | "positive" | "identity":
            return x
    return node


def _variance(x: Node, axis: tuple[int, ...], keepdims: bool, ddof: int = 0) -> Node:
    squares = call("power", call("subtract", x, call("mean", x, axis=axis, keepdims=True)), 2)
    total = call("sum" if ddof else "mean", squares, axis=axis, keepdims=keepdims)
    return call("divide", total, math.prod(x.shape[a] for a in axis) - ddof) if ddof else total


def _number(node: Node) -> object:
    return None if node.args or node.shape else node.value


def _keeps_all_entries(node: Node) -> bool:
    """As `b[:, None]` and `x[..., 0]` do, which only add or drop an axis of length 1."""
    (index,) = indices_of(node)
    is_plain = all(x in (None, ..., 0, slice(None)) for x in index)
    return is_plain and _long_axes(node) == _long_axes(node.args[0])


def _long_axes(node: Node) -> list[int]:
    return [n for n in node.shape if n != 1]


def moves_unit_axes(node: Node) -> bool:
    """Whether it is a reshape that only adds or drops axes of length 1."""
    return op_name(node) == "reshape" and _long_axes(node) == _long_axes(node.args[0])


def _column_of_outer(node: Node) -> Node | None:
    """The column, if `node` multiplies one with a row or a vector by broadcasting."""
    if op_name(node) == "multiply" and len(node.shape) == 2 and 1 not in node.shape:
        rows, columns = node.shape
        for x, y in (node.args, node.args[::-1]):
            if x.shape == (rows, 1) and y.shape in ((columns,), (1, columns)):
                return x
    return None


def is_unit_vector(node: Node) -> bool:
    return op_name(node) == "scatter" and len(node.shape) == 1 and bool(one_hot_labels(node))


def has_mask(node: Node) -> bool:
    """Whether it reads or writes at a boolean index, for which there is no index notation."""
    count = sum(index.count(ARRAY) for index in indices_of(node))
    return any(x.dtype == bool for x in node.args[len(node.args) - count :])


def is_whole(node: Node, args_are: Sequence[bool]) -> bool:
    """Whether it can be written without indices of its own. For `fold`."""
    name, shapes = op_name(node), [x.shape for x in node.args]
    if node.size == 1 or not node.args or is_unit_vector(node) or has_mask(node):
        return True
    if name in ONLY_BY_ENTRIES or facts(node).reduces:
        return False
    if name == "getitem":
        index = node.settings["index"]
        slides = any(getattr(x.start, "varies", False) for x in index if isinstance(x, slice))
        fits = len(node.args) == 1 and None not in index and len(node.shape) <= 2 and not slides
    elif name == "broadcast_to":
        fits = node.args[0].size == 1
    elif name in ("matmul", "transpose") or moves_unit_axes(node):
        fits = all(len(shape) <= 2 for shape in (node.shape, *shapes))
    elif facts(node).elementwise:
        stretched = [x for x in node.args if x.size != 1 and x.shape != node.shape]
        # As the courses do, W X + b adds a bias to each example.
        is_bias = name in ("add", "subtract") and len(node.shape) == 2 and len(stretched) == 1
        fits = not stretched or bool(_column_of_outer(node))
        if is_bias and not stretched[0].args and stretched[0].size < node.size:
            fits = node.shape in shapes
    else:
        return True  # a function of whole arrays, such as an inverse
    return fits and all(args_are)


def with_columns(node: Node, args: Sequence[Node]) -> Node:
    """A whole array in the notation where a vector is a column. Its `args` are so already."""
    name, x = op_name(node), node.args[0]
    product = lambda *factors: Node(OPS["matmul"], factors, node.shape, node.dtype)
    is_row = lambda x: len(x.shape) == 2 and x.shape[0] == 1
    if column := _column_of_outer(node):
        u, v = args if column is x else args[::-1]
        return product(u, v if any(map(is_row, node.args)) else transposed(v))
    if name == "matmul" and len(x.shape) == 1:  # v @ M is Mᵀ v, and u @ v is uᵀ v
        u, v = args[::-1] if node.shape else args
        return product(transposed(u), v)
    if name == "transpose" or moves_unit_axes(node):
        return transposed(args[0]) if name == "transpose" or is_row(node) != is_row(x) else args[0]
    if name == "inv" and op_name(args[0]) == "transpose":
        return transposed(with_args(node, args[0].args))
    return with_args(node, args)


def transposed(x: Node) -> Node:
    """Of a matrix or a column. (Aᵀ B)ᵀ is Bᵀ A."""
    name, shape = op_name(x), (*x.shape, 1)[1::-1]
    if x.size == 1 or name == "transpose":
        return x if x.size == 1 else x.args[0]
    if name == "matmul" and "transpose" in map(op_name, x.args):
        return Node(x.op, tuple(map(transposed, x.args[::-1])), shape, x.dtype)
    return Node(OPS["transpose"], (x,), shape, x.dtype)
