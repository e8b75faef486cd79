"""Lowers what picks or places entries by an index: to gathers, scatters, masks and joins."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ....engine.node import Node, Shape
from ....engine.op import Array
from ....graph.build import call, constant, is_constant, joint_shape
from ....graph.primitive import OPS, Primitive, op_name
from ....ops.basic.indexing import ARRAY, Index, Indices, selected_shape
from ..kernels.builder import INT
from ..kernels.memory import spelled_out
from .formulas import Term, as_dtype, check, reshape, where

ONE_HOT_UP_TO = 64  # classes of an input; up to here, picking by label is a mask and a sum


def _join(*parts: Array, shape: Shape, indices: tuple[Index, ...]) -> Array:
    whole = np.empty(shape, np.result_type(*parts))
    for part, index in zip(parts, indices):
        whole[index] = part
    return whole


def _gather(x: Array, *indices: Array) -> Array:
    return x[tuple(i.reshape(i.shape[: i.ndim - x.ndim + len(indices)]) for i in indices)]


# Parts that are written one after another, each to its place.
join = Primitive(_join, "join", selects=True, shape=lambda *parts, shape, indices: shape)
# x[i, j, ...] with integers in range. Each array ends in an axis of 1 for each further axis of x.
gather = Primitive(
    _gather,
    "gather",
    selects=True,
    shape=lambda x, *indices: joint_shape([*[i.shape for i in indices], x.shape[len(indices) :]]),
)


class Picks(NamedTuple):
    """NumPy's rules for an index with arrays in it, reduced to picking rows of a table:

    x[index].transpose(picked_axes) == x[basic].transpose(table_axes)[arrays]
    """

    basic: Index
    table_axes: tuple[int, ...]
    picked_axes: tuple[int, ...]

    @staticmethod
    def of(shape: Shape, index: Index, arrays: list[Shape]) -> Picks:
        items = spelled_out(index, len(shape))
        kept = [item for item in items if type(item) is not int]
        table_axes = sorted(range(len(kept)), key=lambda a: kept[a] is not ARRAY)
        # The arrays give a block of axes. It takes their place if they stand together, with any
        # integers, and else goes first.
        at = [i for i, item in enumerate(index) if item is ARRAY or type(item) is int]
        start = table_axes[0] if at[-1] - at[0] < len(at) else 0
        block = range(start, start + len(joint_shape(arrays)))
        others = [a for a in range(len(block) + len(kept) - len(arrays)) if a not in block]
        basic = tuple(slice(None) if item is ARRAY else item for item in items)
        return Picks(basic, tuple(table_axes), (*block, *others))


def destinations(node: Node) -> list[Index]:
    """Where each part of a stack, a concatenation or an assignment goes. Old entries come first."""
    name, settings = op_name(node), node.settings
    if name in ("setitem", "setitems"):
        return [(...,), *(settings["keys"] if name == "setitems" else [settings["index"]])]
    before = (slice(None),) * settings["axis"]
    if name == "stack":
        return [(*before, i) for i in range(len(node.args))]
    ends = itertools.accumulate((x.shape[len(before)] for x in node.args), initial=0)
    return [(*before, slice(a, b)) for a, b in itertools.pairwise(ends)]


def rolled(node: Node) -> Node:
    axis = node.settings["axis"]
    cut = -node.settings["shift"] % node.shape[axis]
    halves = [slice(cut, None), slice(cut)][: 1 + bool(cut)]
    parts = [call("getitem", *node.args, index=(*[slice(None)] * axis, half)) for half in halves]
    return joined(Node(OPS["concatenate"], tuple(parts), node.shape, node.dtype, {"axis": axis}))


def joined(node: Node) -> Node:
    """A concatenation, a stack, or assignments to basic indices."""
    parts, indices = node.args, destinations(node)
    is_basic = lambda item: item in (None, ...) or type(item) in (int, slice)
    # NumPy may refuse to assign a number of another dtype.
    converts = lambda x: x.dtype == node.dtype or (node.dtype.kind == "f" and x.dtype.kind != "O")
    if op_name(node) in ("setitem", "setitems") and not (
        all(map(is_basic, itertools.chain(*indices))) and all(map(converts, parts))
    ):
        return node
    shapes = [selected_shape(node, index=index) or () for index in indices]
    if any(0 in shape or len(x.shape) > len(shape) for x, shape in zip(parts, shapes)):
        return node
    filled = [_stretched(as_dtype(x, node.dtype), shape) for x, shape in zip(parts, shapes)]
    return call(join, *filled, shape=node.shape, indices=tuple(indices))


def _stretched(x: Node, shape: Shape) -> Node:
    return x if x.shape == shape else call("broadcast_to", x, shape=shape)


def picked(node: Node, checks: list[Node], exact: bool) -> Node:
    """x[index], with arrays of integers in the index."""
    (x, *arrays), index = node.args, node.settings["index"]
    if not all(array.dtype.kind in "iu" for array in arrays):
        return node
    # A mask fuses with what computes x. But adding zeros would turn -0.0 into 0.0.
    fuses = x.op is not None or min(x.shape) <= ONE_HOT_UP_TO
    if fuses and x.dtype.kind == "f" and not exact and (hot := _one_hot(x, index, arrays, checks)):
        mask, axis = hot
        total = call("sum", call("where", mask, x, x.dtype.type(0)), axis=(axis,), keepdims=False)
        return reshape(total, *node.shape)
    picks = Picks.of(x.shape, index, [array.shape for array in arrays])
    table = call("transpose", call("getitem", x, index=picks.basic), axes=picks.table_axes)
    ones = [1] * (len(table.shape) - len(arrays))
    indices = [_in_range(array, n, checks) for array, n in zip(arrays, table.shape)]
    rows = call(gather, table, *[reshape(i, *i.shape, *ones) for i in indices])
    return call("transpose", rows, axes=tuple(np.argsort(picks.picked_axes).tolist()))


def scattered(node: Node, checks: list[Node]) -> Node:
    """The same scatter, with arrays that are in range and values that fill what they pick."""
    indices = Indices(node.settings["indices"])
    values, arrays = list(node.args[: len(indices)]), node.args[len(indices) :]
    if not arrays or not all(array.dtype.kind in "iu" for array in arrays):
        return node
    is_single = len(indices) == 1 and values[0].shape == arrays[0].shape
    if is_single and (hot := _one_hot(node, indices[0], arrays, checks)):
        mask, axis = hot
        column = reshape(values[0], *[1 if a == axis else values[0].size for a in range(2)])
        return call("where", mask, column, node.dtype.type(0))
    checked = []
    for i, (start, stop) in enumerate(itertools.pairwise(indices.starts)):
        own = node.args[start:stop]
        values[i] = _stretched(values[i], selected_shape(node, *own, index=indices[i]) or ())
        if own:
            picks = Picks.of(node.shape, indices[i], [array.shape for array in own])
            lengths = selected_shape(node, index=picks.basic) or ()
            checked += [_in_range(x, lengths[a], checks) for x, a in zip(own, picks.table_axes)]
    return Node(node.op, (*values, *checked), node.shape, node.dtype, node.settings)


def _in_range(index: Node, length: int, checks: list[Node]) -> Node:
    """`index` counted from the start, and checked."""
    if is_constant(index) and np.all((index.value >= 0) & (index.value < length)):
        return constant(np.asarray(index.value, INT))
    i = Term(as_dtype(index, INT))
    i = where(i < 0, i + length, i)
    check((i > -1) & (i < length), checks)
    return i.node


def _one_hot(
    x: Node, index: Index, arrays: Sequence[Node], checks: list[Node]
) -> tuple[Node, int] | None:
    """For `x[np.arange(m), labels]` or its transpose: the mask of the picks, and the class axis."""
    if len(x.shape) != 2 or tuple(index) != (ARRAY, ARRAY):
        return None
    for axis in (0, 1):
        labels, rows, m = arrays[axis], arrays[1 - axis], x.shape[1 - axis]
        counts = is_constant(rows) and rows.dtype.kind == "i" and labels.shape == rows.shape
        if counts and np.array_equal(np.ravel(rows.value), np.arange(m)):
            labels = reshape(_in_range(labels, x.shape[axis], checks), *((1, m), (m, 1))[axis])
            classes = np.arange(x.shape[axis]).reshape(((-1, 1), (1, -1))[axis])
            return call("equal", labels, classes), axis
    return None


def position_of_extreme(node: Node) -> Node:
    """argmax or argmin: the first NaN, or else the first entry that equals the extreme."""
    (x,), axis = node.args, node.settings["axis"]
    x, axis = (reshape(x, x.size), 0) if axis is None or not x.shape else (x, axis % len(x.shape))
    extreme = call((op_name(node) or "").removeprefix("arg"), x, axis=(axis,), keepdims=True)
    is_it = ((Term(x) == extreme) | (Term(x) != x)).node
    positions = np.arange(x.shape[axis]).reshape(-1, *[1] * (len(x.shape) - 1 - axis))
    first = call("min", call("where", is_it, positions, x.shape[axis]), axis=(axis,), keepdims=True)
    return reshape(first, *node.shape)
