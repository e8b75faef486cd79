"""What the planner knows of a step: whether it is a view, its work, and the loops that it has."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from ....engine.node import Node, Shape
from ....graph.primitive import op_name
from ....ops.basic.indexing import ARRAY, Index
from ..kernels.instructions import ELEMENTWISE, REDUCTIONS, RUNNING, cost
from ..kernels.memory import spelled_out

LINEAR_ALGEBRA = ("solve", "substitute", "cholesky", "slogdet")
RESULT = -1

Axis = tuple[Node, int]
# One loop of a step: the axis that it moves along in each operand, by position, and in the RESULT.
# It adds up a result that does not move, and needs the whole of an operand that does not.
LoopAxes = dict[int, int]


@dataclass(eq=False)
class Dimension:
    """Axes that move together, and the loop of each step that follows them.

    With `in_lanes`, a tile is laid out so that the lanes of a vector run along the dimension. Else
    it is an outer loop, as over a batch of images, and a tile is a slice that kernels take as a
    whole array. Then an axis may be a multiple of `length` long.
    """

    in_lanes: bool
    length: int = 0
    steps: dict[Node, LoopAxes] = field(default_factory=dict)

    def in_step(self, node: Node, i: int) -> bool:
        """Whether a tile of `node` needs only the same tile of the step behind operand i."""
        axis = self.steps.get(node, {}).get(i)
        behind = None if axis is None else axis_behind(node.args[i], axis)
        return behind is not None and self.steps.get(behind[0], {}).get(RESULT) == behind[1]


def is_view(node: Node) -> bool:
    """Whether the step needs no code, only other strides."""
    if op_name(node) == "reshape":
        return [n for n in node.shape if n != 1] == [n for n in node.args[0].shape if n != 1]
    return op_name(node) in ("transpose", "broadcast_to", "getitem", "windows")


def root_of(node: Node) -> Node:
    while is_view(node):
        node = node.args[0]
    return node


def axis_behind(node: Node, axis: int) -> Axis | None:
    """The same axis in the array that `node` is a view of, if the view keeps it whole."""
    while is_view(node):
        name, x = op_name(node), node.args[0]
        if name == "transpose":
            pairs = dict(enumerate(node.settings["axes"]))
        elif name == "getitem":
            pairs = {b: a for a, b in _kept_by_index(x.shape, node.settings["index"])}
        elif name == "reshape":
            pairs = _kept_by_reshape(node)
        elif name == "windows":  # a tile would need some of the next
            pairs = {}
        else:
            pairs = {a + len(node.shape) - len(x.shape): a for a, n in enumerate(x.shape) if n > 1}
        if axis not in pairs:
            return None
        node, axis = x, pairs[axis]
    return node, axis


def loop_shape(node: Node) -> Shape:
    return node.args[0].shape if op_name(node) in (*REDUCTIONS, "reshape") else node.shape


def row_length(gather: Node) -> int:
    """How many entries each pick stands for."""
    return math.prod(gather.args[0].shape[len(gather.args) - 1 :])


def work(node: Node) -> float:
    """In vector instructions times lanes."""
    name = op_name(node)
    if name == "matmul":
        return node.size * node.args[0].shape[-1]
    if name in LINEAR_ALGEBRA:
        return (node.args[0].size + node.size * node.args[0].shape[-1] // 2) * 2
    if name in ("scatter", "join"):
        return node.size + sum(arg.size for arg in node.args) * (2 if name == "scatter" else 1)
    if name == "gather" and row_length(node) > 2:
        return 2 * node.size
    return 0 if is_view(node) else math.prod(loop_shape(node)) * cost(node)


def _kept_by_index(shape: Shape, index: Index) -> Iterator[tuple[int, int]]:
    """(axis before, axis after) for each axis that a basic index keeps whole."""
    before = after = 0
    for item in spelled_out(index, len(shape)):
        if isinstance(item, slice) and item.indices(shape[before]) == (0, shape[before], 1):
            yield before, after
        before, after = before + (item is not None), after + (not isinstance(item, int))


def _kept_by_reshape(node: Node) -> dict[int, int]:
    """From an axis after to the same axis before."""
    places = lambda shape: {(n, math.prod(shape[:a])): a for a, n in enumerate(shape)}
    before = places(node.args[0].shape)
    return {a: before[place] for place, a in places(node.shape).items() if place in before}


def loops_of(node: Node, in_lanes: bool) -> list[LoopAxes]:
    """The loops that the step can run a tile at a time. See `Dimension` for `in_lanes`."""
    name, args, rank = op_name(node), node.args, len(node.shape)
    x = args[0]

    def broadcasting(axes: int, first: int = 0) -> list[LoopAxes]:
        """Along the first axes of the result, with the operands from `first` on."""
        operands = [(i, y.shape, rank - len(y.shape)) for i, y in enumerate(args)][first:]
        moving = lambda a: {i: a - d for i, shape, d in operands if a >= d and shape[a - d] > 1}
        return [{RESULT: a} | moving(a) for a in range(axes)]

    if name in ELEMENTWISE:
        return broadcasting(rank)
    if name in RUNNING:
        return [loop for loop in broadcasting(rank) if loop[RESULT] != node.settings["axis"]]
    if name == "gather":
        return broadcasting(rank - len(x.shape) + len(args) - 1, first=1)
    if name in REDUCTIONS:
        reduced = node.settings["axis"]
        gone = () if node.settings["keepdims"] else reduced
        kept = lambda a: {} if a in reduced else {RESULT: a - sum(g < a for g in gone)}
        return [{0: a} | kept(a) for a in range(len(x.shape))]
    if name == "matmul" and rank == 2:
        return [{RESULT: 0, 0: 0}, {RESULT: 1, 1: 1}, {0: 1, 1: 0}]
    if name == "substitute" and rank == 2 and not in_lanes:
        return [{RESULT: 1, 1: 1}]
    if name in ("matmul", *LINEAR_ALGEBRA) and name != "slogdet":
        return [] if in_lanes else broadcasting(rank - 2)
    if name == "reshape":
        if in_lanes:
            return [{RESULT: a, 0: b} for a, b in _kept_by_reshape(node).items()]
        leading = lambda y: next(a for a, n in enumerate(y.shape) if n > 1)
        return [{RESULT: leading(node), 0: leading(x)}]  # a part of the one is a part of the other
    if name in ("scatter", "join") and not any(ARRAY in i for i in node.settings["indices"]):
        parts = [dict(_kept_by_index(node.shape, index)) for index in node.settings["indices"]]
        shared = [a for a in range(rank) if all(a in part for part in parts)]
        return [{RESULT: a} | {i: part[a] for i, part in enumerate(parts)} for a in shared]
    if name == "scatter" and not in_lanes and node.size <= x.size:  # each thread has its own table
        by_rows = all(
            index[:1] == (ARRAY,) and index.count(ARRAY) == 1 for index in node.settings["indices"]
        )
        if by_rows and all(y.shape for y in args):
            return [dict.fromkeys(range(len(args)), 0)]
    return []
