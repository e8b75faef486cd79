"""Rewrites that make a program shorter and keep its values, to the last digit."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ..engine.node import Node
from ..graph.build import Sharing, call, constant, is_constant
from ..graph.primitive import facts, op_name
from ..graph.rewrite import compute
from ..ops.basic.indexing import ARRAY, selected_shape
from ..ops.basic.shapes import broadcast_to

MANY_PARTS = 16
FOLD_UP_TO = 4096  # entries; a larger constant is cheaper to compute than to keep


def simplifier() -> Callable[[Node], Node]:
    """A rule for one pass over a program, arguments first."""
    unique = Sharing()
    return lambda node: unique(_fold(_shorten(node)) if node.op else node)


def _is(node: Node, number: float) -> bool:
    return is_constant(node) and not node.shape and node.value == number


def _shorten(node: Node) -> Node:
    """Drop steps that change nothing."""
    if node.op is None:
        return node
    name, args = op_name(node), node.args
    bare = [a.args[0] if op_name(a) == "broadcast_to" and not a.args[0].weak else a for a in args]
    if facts(node).elementwise and name and tuple(bare) != args:
        # The op broadcasts by itself, or its result is broadcast afterwards.
        small = call(node.op, *bare, **node.settings)
        if small.shape != node.shape:
            return call(broadcast_to, _fold(_shorten(small)), shape=node.shape)
        node, args = small, small.args
    if name == "scatter" and len(args) > len(node.settings["indices"]) >= MANY_PARTS:
        return _one_scatter(node)
    same = None
    if name and facts(node).keeps_value:
        same = args[0]
    elif name == "transpose":
        axes, same = node.settings["axes"], args[0]
        if op_name(same) == "transpose":
            axes, same = tuple(same.settings["axes"][a] for a in axes), same.args[0]
        same = same if axes == tuple(range(len(axes))) else None
    elif name in ("multiply", "divide", "power") and _is(args[1], 1):
        same = args[0]
    elif name == "multiply" and _is(args[0], 1):
        same = args[1]
    elif name == "negative" and op_name(args[0]) == "negative":
        same = args[0].args[0]
    elif name in ("sum", "max", "min") and node.size == args[0].size:
        same = args[0]
    if same and (same.shape, same.dtype, same.weak) == (node.shape, node.dtype, node.weak):
        return same
    return node


def _one_scatter(node: Node) -> Node:
    """The gradient of `table[picks[t]]` in a loop has a part for each t. Stack those into one."""
    indices, count = node.settings["indices"], len(node.settings["indices"])
    is_pick = [item is ARRAY or type(item) is int for item in indices[0]]
    index = tuple([ARRAY if picks else item for item, picks in zip(indices[0], is_pick)])
    arrays, rows = iter(node.args[count:]), []
    for part, given in zip(node.args, indices):
        if tuple([ARRAY if type(item) is int else item for item in given]) != index:
            return node
        picks = [x for x, is_one in zip(given, is_pick) if is_one]
        rows.append([part, *[next(arrays) if x is ARRAY else constant(x) for x in picks]])
    parts, *columns = zip(*rows)
    first = [column[0] for column in columns]
    if (
        Ellipsis in index
        or any(len({(x.shape, x.dtype) for x in column}) > 1 for column in (parts, *columns))
        or selected_shape(node, *first, index=index) != parts[0].shape
    ):
        return node

    rank, start = max(len(x.shape) for x in first), is_pick.index(True)
    together = all(is_pick[start : start + len(columns)])  # else NumPy puts the picked axes first
    stacked = [call("stack", *parts, axis=start if together else 0)]
    for column, x in zip(columns, first):
        shape = count, *[1] * (rank - len(x.shape)), *x.shape
        stacked.append(_fold(call("reshape", _fold(call("stack", *column, axis=0)), shape=shape)))
    return call("scatter", *stacked, shape=node.shape, indices=(index,))


def _fold(node: Node) -> Node:
    """Compute now what depends on constants alone."""
    if not (node.op and all(is_constant(arg) for arg in node.args)):
        return node
    if op_name(node) in (None, "broadcast_to") or node.size > FOLD_UP_TO:
        return node
    with np.errstate(all="ignore"):
        return constant(compute(node, [arg.value for arg in node.args]))
