"""Chooses the kernels for each group of steps."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from ....engine.node import Node
from ....graph.build import call, is_constant, variable
from ....graph.primitive import op_name
from ....ops.basic.indexing import ARRAY
from ..kernels import linalg
from ..kernels.builder import DOUBLE
from ..kernels.instructions import REDUCTIONS, RUNNING
from ..kernels.loops import Lookup, Loop, Sink, filling
from ..kernels.memory import View, row_major
from ..kernels.products import Columns, Product, cheapest_lanes
from .axes import RESULT, loop_shape
from .indexing import Picks
from .places import Places


def runs_alone(places: Places, node: Node) -> Callable[[Places, Node], None] | None:
    """What adds the step's kernels, unless the step shares a loop with others."""
    name = op_name(node) or ""
    if name == "gather" and places.in_lanes and [len(x.shape) for x in node.args] == [2, 2]:
        return _take_rows if len(node.shape) == 2 else None
    return _ALONE.get(name)


def looped(node: Node) -> int:
    """Which has the shape of the step's loop: its first operand, or its RESULT."""
    return 0 if op_name(node) in REDUCTIONS else RESULT


def _lies_across(whole: View, axis: int | None) -> bool:
    """Whether a matrix lies across the lanes, and is wide enough to be turned in blocks."""
    return axis == 0 and len(whole.shape) == 2 and whole.strides[0] > 2 and whole.dtype.kind == "f"


def shared_loop(places: Places, group: list[Node]) -> None:
    first, inside, stage = group[0], set(group), places.tiling.stage
    shape = places.cut_shape(loop_shape(first), places.tiled_axis(first, looped(first)))
    loop = Loop(shape, places.lane_axis(first, looped(first)), {}, [])

    def load(node: Node, i: int) -> View:
        """A transposed matrix is quicker to copy in blocks than to read across its rows."""
        view = places.operand(node, i)
        is_transposed = len(view.shape) == 2 and view.strides[0] == 1 and view.shape[1] > 8
        copies = is_transposed and view.strides[1] > 1 and not places.in_lanes
        return (places.contiguous(view) if copies else view).stretch(shape)

    for node in group:
        name = op_name(node)
        if name == "gather":
            indices = [load(node, i) for i in range(1, len(node.args))]
            loop.lookups[node] = Lookup(places.view(node.args[0]), indices)
        for i, arg in enumerate(node.args if name != "gather" else ()):
            if not (arg in inside or arg in loop.loads or (is_constant(arg) and arg.size == 1)):
                loop.loads[arg] = load(node, i)
        if name in REDUCTIONS:
            view = places.result(node, name)
            if not node.settings["keepdims"]:
                gone, axes = node.settings["axis"], range(len(shape))
                view = view.index(tuple(None if a in gone else slice(None) for a in axes))
            loop.sinks.append(Sink(node.args[0], view.stretch(shape), name))
            continue
        loop.steps.append(node)
        users = [user for user, _ in places.users[node] if user not in inside]
        if users or node in places.ends:
            skips_tile = places.in_lanes and all(stage[user] != stage[node] for user in users)
            skips_tile = skips_tile and not _lies_across(places.whole(node), loop.axis)
            loop.sinks.append(Sink(node, places.whole(node) if skips_tile else places.result(node)))
    places.add(loop)


def _running(places: Places, node: Node) -> None:
    source, (x,) = places.operand(node, 0), node.args
    sink = Sink(x, places.result(node), op_name(node) or "")
    axis = places.lane_axis(node)
    places.add(Loop(source.shape, axis, {x: source}, [sink], running_axis=node.settings["axis"]))


def _reshape(places: Places, node: Node) -> None:
    """An array that lies in order needs no copy."""
    whole = places.view(node.args[0])
    is_local = whole.buffer.space == "tile"
    is_copied = places.in_lanes or node in places.homes or (is_local and places.needed_whole(node))
    if whole.is_row_major and not is_copied:
        same = replace(whole, shape=node.shape, strides=row_major(node.shape))
        (places.tiles if is_local else places.views)[node] = same
        return
    source, result, axis = places.operand(node, 0), places.result(node), places.lane_axis(node, 0)
    strides = row_major(source.shape, axis, places.pitch(node.dtype) if places.in_lanes else 1)
    places.copy(source, replace(result, shape=source.shape, strides=strides), axis)


def _take_rows(places: Places, node: Node) -> None:
    table, picks = places.view(node.args[0]), places.operand(node, 1).index((slice(None), 0))
    places.add(Columns(table.T, places.result(node).T, 1, picks))


def _place(places: Places, node: Node) -> None:
    """A scatter adds its operands to zeros. Those of a join cover the result, one after another."""
    how, indices = "sum" if op_name(node) == "scatter" else "", node.settings["indices"]
    sources = [places.operand(node, i) for i in range(len(node.args))]
    result, arrays = places.result(node, how), iter(sources[len(indices) :])
    for i, (source, index) in enumerate(zip(sources, indices)):
        if ARRAY not in index:
            places.copy(source, result.index(index), places.lane_axis(node, i), how)
            continue
        views = [next(arrays) for _ in range(index.count(ARRAY))]
        picks = Picks.of(node.shape, index, [view.shape for view in views])
        table = result.index(picks.basic).permute(picks.table_axes)
        source = source.permute(picks.picked_axes)
        rest = (..., *[None] * (len(table.shape) - len(views)))
        lookup = Lookup(table, [view.index(rest).stretch(source.shape) for view in views])
        x = variable(source)
        places.add(Loop(source.shape, None, {x: source}, [Sink(x, lookup.rows, how, lookup)]))


def _matmul(places: Places, node: Node) -> None:
    sweep, axis = places.sweep, places.tiled_axis(node)
    a, b = (places.operand(node, i, as_tile=True) for i in (0, 1))
    adds = bool(sweep and axis is None and sweep.length > sweep.tile * sweep.chunks)
    c = places.result(node, "sum" if adds else "")
    if not places.in_lanes:
        along = cheapest_lanes(a, b, c, places.target)
    elif axis is None:
        along, (a, b, c) = "inner", (b.T, a.T, c.T) if c.shape[1] == 1 else (a, b, c)
    else:
        along = "columns" if axis == 1 else "rows"
    if along == "rows":
        along, a, b, c = "columns", b.T, a.T, c.T
    if not places.in_lanes:
        if along == "columns":
            b = places.contiguous(b)
        else:
            a, b = places.contiguous(a), places.contiguous(b.T).T
        a, b = (view.stretch((*c.shape[:-2], *view.shape[-2:])) for view in (a, b))
    places.add(Product(a, b, c, along, places.in_lanes, adds))


# Linear algebra


def _side_by_side(places: Places, stack: tuple[int, ...], *parts: View) -> View:
    """A padded copy of the matrices, for a kernel to work on."""
    rows, columns = parts[0].shape[-2], sum(part.shape[-1] for part in parts)
    work = places.scratch((*stack, rows, linalg.padded_width(columns, places.target)), DOUBLE)
    places.add(filling(work, 0))
    start = 0
    for part in parts:
        place = work.index((..., slice(start, start := start + part.shape[-1])))
        places.copy(part.stretch(place.shape), place)
    return work.index((..., slice(columns)))


def _substituted(places: Places, T: View, B: View, X: View, lower: bool) -> None:
    """X = inv(T) @ B. An upper triangle is a lower one with its rows and columns reversed."""
    work, back = _side_by_side(places, X.shape[:-2], B), slice(None, None, 1 if lower else -1)
    T = T.stretch((*X.shape[:-2], *T.shape[-2:]))
    stacks = [T.index((..., back, back)), work.index((..., back, slice(None)))]
    places.add(linalg.InPlace(linalg.substitution, stacks))
    places.copy(work, X)


def _eliminated(places: Places, stack: tuple[int, ...], A: View, *beside: View) -> View:
    A, x = A.stretch((*stack, *A.shape[-2:])), variable(A)
    scales, size = places.scratch((*stack, 1, A.shape[-1]), DOUBLE), call("absolute", x)
    places.add(filling(scales, 0))
    places.add(Loop(A.shape, None, {x: A}, [Sink(size, scales.stretch(A.shape), "max")], [size]))
    work = _side_by_side(places, stack, A, *beside)
    places.add(linalg.InPlace(linalg.elimination, [work, scales]))
    return work


def _solve(places: Places, node: Node) -> None:
    A, B, X = places.operand(node, 0), places.operand(node, 1), places.result(node)
    if op_name(node) == "substitute":
        return _substituted(places, A, B, X, node.settings["lower"])
    work, n = _eliminated(places, X.shape[:-2], A, B), A.shape[-1]
    _substituted(places, work.index((..., slice(n))), work.index((..., slice(n, None))), X, False)


def _cholesky(places: Places, node: Node) -> None:
    """Lowering clears the other triangle."""
    A = places.operand(node, 0)
    work = _side_by_side(places, A.shape[:-2], A.T)
    places.add(linalg.InPlace(linalg.cholesky, [work, A]))
    places.copy(work.T, places.result(node))


def _slogdet(places: Places, node: Node) -> None:
    A, both = places.operand(node, 0), places.result(node, "sum")
    U = _eliminated(places, A.shape[:-2], A)
    diagonal = replace(U, shape=U.shape[:-1], strides=(*U.strides[:-2], sum(U.strides[-2:])))
    x = variable(diagonal)
    steps = [call("sign", x), size := call("absolute", x), call("log", size)]
    signs, logs = (both.index((i, ..., None)).stretch(diagonal.shape) for i in (0, 1))
    sinks = [Sink(steps[0], signs, "cumprod"), Sink(steps[2], logs, "cumsum")]  # the last stay
    places.add(Loop(x.shape, None, {x: diagonal}, sinks, steps, running_axis=len(x.shape) - 1))


_ALONE: dict[str, Callable[[Places, Node], None]] = {
    "matmul": _matmul,
    "scatter": _place,
    "join": _place,
    "reshape": _reshape,
    "solve": _solve,
    "substitute": _solve,
    "cholesky": _cholesky,
    "slogdet": _slogdet,
    **dict.fromkeys(RUNNING, _running),
}
