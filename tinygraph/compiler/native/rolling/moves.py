"""Steps that only put entries in place, as one strided copy for each part.

All the parts of `np.stack(states)`, or of the gradient of `X[t]`, then share one kernel.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from ....engine.node import Node
from ....graph.build import constant, variable
from ....graph.primitive import op_name
from ....ops.basic.indexing import ARRAY, Index
from ....program.ir import Program
from ..kernels.builder import INT, Builder, Integer, Pointer, where
from ..kernels.loops import Loop, Sink
from ..kernels.memory import View, array_view, spelled_out
from ..plan.formulas import Term
from ..plan.indexing import destinations
from ..plan.lowering import fits_in_vectors
from ..plan.stages import Plan

MANY_PARTS = 16  # from here on, a step's parts are moved one by one


class Pick(NamedTuple):
    """An integer in an index that is only known at run time, as in `table[i]`."""

    node: Node
    length: int
    stride: int


class Move(NamedTuple):
    source: Node
    read: View  # of the source's root
    written: View  # of the result
    how: str = ""  # "sum" adds to what is there
    picks: tuple[Pick, ...] = ()
    picks_source: bool = False  # the picks shift `read`, and not `written`

    def key(self) -> Hashable:
        """Equal for moves that one kernel can make."""
        _, a, b, how, picks, side = self
        shifts = tuple([(pick.node.dtype, *pick[1:]) for pick in picks])
        return a.shape, a.strides, a.dtype, b.shape, b.strides, b.dtype, how, shifts, side


def is_never_fused(node: Node) -> bool:
    name = op_name(node)
    if name == "scatter" and len(node.args) > len(node.settings["indices"]):
        return not node.args[-1].shape
    if name == "getitem":
        return not node.args[-1].shape and int in map(type, node.settings["index"])
    many = name in ("stack", "concatenate", "scatter") and len(node.args) >= MANY_PARTS
    return many or name in ("setitem", "setitems")


def as_moves(node: Node, view_of: Callable[[Node], View]) -> list[Move] | None:
    """The moves that compute `node`, in order; None if there are none."""
    name, args = op_name(node), node.args
    if name not in ("stack", "concatenate", "scatter", "setitem", "setitems", "getitem"):
        return None
    for x in (node, *[x for x in args if x.size]):
        if not fits_in_vectors(x) or (x.dtype.kind == "f" and node.dtype.kind in "iu"):
            return None
    if name == "scatter":
        parts, indices = (constant(node.dtype.type(0)), *args), [(), *node.settings["indices"]]
    else:
        parts, indices = args, [node.settings["index"]] if name == "getitem" else destinations(node)
    arrays = parts[len(indices) :]
    has_lists = any(isinstance(item, list) for index in indices for item in index)
    if has_lists or any(x.shape or x.dtype.kind not in "iu" for x in arrays):
        return None

    result, unused = array_view(node), iter(arrays)
    if name == "getitem":
        read, picks = _select(view_of(args[0]), indices[0], unused)
        return [Move(args[0], read, result, "", picks, True)]
    moves: list[Move] = []
    for part, index in zip(parts, indices):
        written, picks = _select(result, index, unused)
        how = "sum" if name == "scatter" and moves else ""
        moves.append(Move(part, view_of(part), written, how, picks))
        if 0 in written.shape and not picks:
            moves.pop()
    fit = all(len(m.read.shape) <= len(m.written.shape) and 0 not in m.written.shape for m in moves)
    return moves if fit else None


def _select(view: View, index: Index, arrays: Iterator[Node]) -> tuple[View, tuple[Pick, ...]]:
    """The view for picks of 0, and the picks."""
    if ARRAY not in index:
        return view.index(index), ()
    items = [item for item in spelled_out(index, len(view.shape)) if item is not None]
    axes = zip(items, view.shape, view.strides)
    picks = [Pick(next(arrays), length, stride) for item, length, stride in axes if item is ARRAY]
    return view.index(tuple([0 if item is ARRAY else item for item in index])), tuple(picks)


def plan_move(move: Move) -> Plan:
    """Its arrays are the entries read, the entries written, and the index of each pick."""
    source, result = variable(move.read), variable(move.written)
    indices = [Node(None, (), (), pick.node.dtype) for pick in move.picks]
    lengths = zip(map(Term, indices), [pick.length for pick in move.picks])
    checks = [((i >= -n) & (i < n)).node for i, n in lengths]
    plan = Plan(Program((source, result, *indices), (), tuple(checks)))
    read = replace(move.read, buffer=plan.view(source).buffer, offset=0).stretch(result.shape)
    written = replace(move.written, buffer=plan.view(result).buffer, offset=0)
    copy = Loop(result.shape, None, {source: read}, [Sink(source, written, move.how)])
    plan.stages.append([_Shifted(copy, move, [*map(plan.view, indices)])])
    return plan


@dataclass
class _Shifted:
    """The picks shift one end of the copy. They are clamped; a check reports a wrong one."""

    copy: Loop
    move: Move
    indices: list[View]

    def operands(self) -> list[tuple[View, int | None]]:
        return [*self.copy.operands(), *[(view, None) for view in self.indices]]

    def emit(self, b: Builder, pointers: list[Pointer], count: Integer, multiple: int) -> None:
        ends, side = pointers[:2], 0 if self.move.picks_source else 1
        for pick, pointer in zip(self.move.picks, pointers[2:]):
            i = pointer.load().astype(INT)
            clamped = b.clamp(where(i < 0, i + pick.length, i).first(), pick.length - 1)
            ends[side] = ends[side].moved(clamped, pick.stride)
        self.copy.emit(b, ends, count, multiple)
