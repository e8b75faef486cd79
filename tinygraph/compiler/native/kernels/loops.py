"""The kernel for a group of pointwise steps and reductions: one nest of loops."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from ....engine.node import Node
from ....graph.build import constant
from .builder import INT, Builder, Integer, Pointer, Vector, where
from .instructions import RUNNING, across_lanes, apply, code_length, combine, cost, neutral_number
from .memory import View

SHORT_BODY = 24  # instructions; so short a body is written again for the ragged end of a row
SHORT_ROW = 4  # vectors; sums down the columns of such rows stay in registers

Pointers = dict[View, Pointer]


@dataclass
class Lookup:
    """Picks along the first axes of `table`, with one array of indices for each."""

    table: View
    indices: list[View]  # stretched to the loop's shape

    @property
    def rows(self) -> View:
        """What the picks are counted from: the table's other axes, in the loop's shape."""
        return self.table.index((0,) * len(self.indices)).stretch(self.indices[0].shape)


@dataclass
class Sink:
    """Store `node`, or by `reduction` combine it with what is there, along axes of stride 0.

    A running reduction stores each total on the way. With `lookup`, `view` is that one's `rows`.
    """

    node: Node
    view: View
    reduction: str = ""
    lookup: Lookup | None = None

    @property
    def lane_dtype(self) -> np.dtype:
        """Of the totals in the lanes. The total in memory may be wider."""
        if self.view.dtype == bool:
            return np.dtype(np.uint32)  # LLVM is slow with vectors of bits that pass through a loop
        return self.node.dtype if self.node.dtype.kind == "f" else self.view.dtype


@dataclass
class Loop:
    shape: tuple[int, ...]
    axis: int | None  # the one that is tiled in lanes
    loads: dict[Node, View]  # stretched to `shape`
    sinks: list[Sink]
    steps: list[Node] = field(default_factory=list)
    lookups: dict[Node, Lookup] = field(default_factory=dict)  # of the gathers among the steps
    running_axis: int | None = None

    def operands(self) -> list[tuple[View, int | None]]:
        views = [*self.loads.values(), *[sink.view for sink in self.sinks]]
        for lookup in [*self.lookups.values(), *[s.lookup for s in self.sinks if s.lookup]]:
            views += [lookup.rows, *lookup.indices]
        return [(view, self.axis) for view in dict.fromkeys(views)]

    def emit(self, b: Builder, pointers: list[Pointer], count: Integer, multiple: int) -> None:
        _Nest(self, b, count, multiple).emit(0, {p.view: p for p in pointers}, {}, None, {})


def filling(view: View, number: float, axis: int | None = None) -> Loop:
    return Loop(view.shape, axis, {}, [Sink(constant(view.dtype.type(number)), view)])


@dataclass
class _Level:
    """One of the nested loops."""

    length: int
    strides: dict[View, int]


class _Nest:
    """Writes a `Loop`. A load, or a total, sits inside only those levels along which it moves."""

    def __init__(self, loop: Loop, b: Builder, count: Integer, multiple: int) -> None:
        self.loop, self.b = loop, b
        level = lambda a: _Level(loop.shape[a], {v: v.strides[a] for v, _ in loop.operands()})
        own = (loop.axis, loop.running_axis)
        outer = _merged([level(a) for a, n in enumerate(loop.shape) if n > 1 and a not in own])
        single = _Level(1, {view: 0 for view, _ in loop.operands()})
        if loop.axis is not None:
            self.row, self.count = level(loop.axis), count
        else:
            self.row = single if not outer or _is_serial(loop, outer[-1]) else outer.pop()
            self.count = multiple = self.row.length
        self.lanes = self._lanes()
        self.ragged = multiple % self.lanes != 0

        inner = (
            self._summed_down(outer) if loop.running_axis is None else [level(loop.running_axis)]
        )
        self.levels = [x for x in outer if not any(x is y for y in inner)] + [self.row, *inner]
        self.row_depth = len(self.levels) - len(inner) - 1
        self.load_depths = {node: self._depth(view) for node, view in loop.loads.items()}
        self.total_depths = [self._total_depth(sink) for sink in loop.sinks]

    def _lanes(self) -> int:
        loop, target = self.loop, self.b.target
        lanes = target.lanes([*loop.steps, *[sink.node for sink in loop.sinks], *loop.loads])
        length = self.count if isinstance(self.count, int) else self.row.length
        # A polynomial is one long chain of dependent steps: two chains keep the processor busy.
        has_polynomial = any(cost(node) >= 20 for node in loop.steps)
        wastes = length < 4 * lanes and math.ceil(length / lanes) % 2
        if has_polynomial and target.registers > 16 and not wastes:
            lanes *= 2
        return min(lanes, 2 ** math.ceil(math.log2(length)))

    def _summed_down(self, outer: list[_Level]) -> list[_Level]:
        """The levels that all totals add up. They go inside the row, if that keeps to the cache."""
        totals = [s for s in self.loop.sinks if s.reduction]
        is_short = self.loop.axis is not None or self.row.length <= SHORT_ROW * self.lanes
        if not (is_short and any(self.row.strides[s.view] for s in totals)):
            return []
        return [x for x in outer if not any(s.lookup or x.strides[s.view] for s in totals)]

    def _unmasked_length(self) -> int:
        """If it is not 0, the row's end gets code of its own, in vectors that just hold it."""
        steps = [node for node in self.loop.steps if node not in self.loop.lookups]
        is_short = sum(map(code_length, steps)) <= SHORT_BODY
        if self.loop.axis is None and self.ragged and is_short:
            return self.row.length - self.row.length % self.lanes
        return 0

    def _depth(self, view: View) -> int:
        """How many levels it takes to fix the place in a view."""
        return max((d for d, x in enumerate(self.levels, 1) if x.strides[view]), default=0)

    def _total_depth(self, sink: Sink) -> int:
        if sink.reduction in RUNNING:
            return len(self.levels) - 1
        if not sink.reduction or sink.lookup:
            return len(self.levels)
        loses_digits = sink.reduction == "sum" and sink.lane_dtype == np.float32
        return max(self._depth(sink.view), self.row_depth if loses_digits else 0)

    def emit(
        self,
        depth: int,
        at: Pointers,
        values: dict[Node, Vector],
        mask: Vector | None,
        totals: dict[int, Vector],
    ) -> dict[int, Vector]:
        """The levels from `depth` on. `totals` are by the number of the sink; it gives new ones."""
        b, loop, values = self.b, self.loop, dict(values)
        for node, view in loop.loads.items():
            if self.load_depths[node] == depth:
                values[node] = self._load(at[view], self.lanes, mask)
        if depth == len(self.levels):
            return self._innermost(at, values, mask, dict(totals))

        starting = [i for i, d in enumerate(self.total_depths) if d == depth]
        for i in starting:
            how, dtype = loop.sinks[i].reduction, loop.sinks[i].lane_dtype
            totals = totals | {i: b.splat(neutral_number(how, dtype), dtype, self.lanes)}
        level, is_row = self.levels[depth], depth == self.row_depth
        stop, step = (self.count, self.lanes) if is_row else (level.length, 1)
        unmasked = self._unmasked_length() if is_row else 0

        def body(i: Integer, *carried: Vector) -> list[Vector]:
            moved = {view: p.moved(i, level.strides[view]) for view, p in at.items()}
            is_masked = is_row and self.ragged and (not unmasked or i == unmasked)
            inside = b.mask(self.count - i, self.lanes) if is_masked else mask
            narrow = {node: x.shuffle(range(self.lanes)) for node, x in values.items()}
            after = self.emit(depth + 1, moved, narrow, inside, dict(zip(totals, carried)))
            return [after[number] for number in totals]

        carried = b.loop(0, unmasked or stop, step, body, list(totals.values()))
        if unmasked:
            self.lanes = step if totals else 2 ** math.ceil(math.log2(level.length - unmasked))
            carried, self.lanes = body(unmasked, *carried), step
        totals = dict(zip(totals, carried))
        for i in starting:
            sink, total = loop.sinks[i], totals.pop(i)
            if sink.reduction not in RUNNING:
                total = across_lanes(sink.reduction, total) if depth <= self.row_depth else total
                self._store(sink, total, at[sink.view], mask)
        return totals

    def _innermost(
        self,
        at: Pointers,
        values: dict[Node, Vector],
        mask: Vector | None,
        totals: dict[int, Vector],
    ) -> dict[int, Vector]:
        value = lambda x: values.get(x) or self.b.splat(x.value, x.dtype, self.lanes)
        for node in self.loop.steps:
            if lookup := self.loop.lookups.get(node):
                values[node] = self._gather(lookup, at, mask)
            else:
                values[node] = apply(node, [*map(value, node.args)])
        for i, sink in enumerate(self.loop.sinks):
            x = value(sink.node)
            if total := totals.get(i):
                x = combine(sink.reduction, total, x.astype(total.dtype))
                is_across = self.total_depths[i] <= self.row_depth
                totals[i] = where(mask, x, total) if mask and is_across else x
            if not total or sink.reduction in RUNNING:
                place = self._picked(sink.lookup, at) if sink.lookup else at[sink.view]
                self._store(sink, x, place, mask)
        return totals

    def _load(self, place: Pointer, lanes: int, mask: Vector | None) -> Vector:
        return place.load(lanes, self.row.strides[place.view], None if place.view.is_tile else mask)

    def _store(self, sink: Sink, x: Vector, place: Pointer, mask: Vector | None) -> None:
        x = x.astype(sink.view.dtype)
        if sink.reduction and sink.reduction not in RUNNING:
            x = combine(sink.reduction, self._load(place, x.lanes, mask), x)
        place.store(x, self.row.strides[sink.view], None if sink.view.is_tile else mask)

    def _offsets(self, lookup: Lookup, at: Pointers, lanes: int, mask: Vector | None) -> Vector:
        """Indices are clamped to stay inside the table. A check reports those out of range."""
        offsets = self.b.splat(0, INT, lanes)
        for view, length, stride in zip(lookup.indices, lookup.table.shape, lookup.table.strides):
            offsets += self._load(at[view], lanes, mask).intrinsic("umin", length - 1) * stride
        return offsets

    def _picked(self, lookup: Lookup, at: Pointers) -> Pointer:
        """The place of one pick that all lanes share."""
        return at[lookup.rows].moved(self._offsets(lookup, at, 1, None).first(), 1)

    def _gather(self, lookup: Lookup, at: Pointers, mask: Vector | None) -> Vector:
        if self.lanes == 1 or not any(self.row.strides[view] for view in lookup.indices):
            return self._load(self._picked(lookup, at), self.lanes, mask)
        along_row = self.b.ramp(self.row.strides[lookup.rows], self.lanes)
        return at[lookup.rows].gather(self._offsets(lookup, at, self.lanes, mask) + along_row, mask)


def _is_serial(loop: Loop, row: _Level) -> bool:
    """Whether the loop has to go entry by entry."""
    if loop.running_axis is not None:
        return math.prod(loop.shape[loop.running_axis + 1 :]) == 1
    # Two picks may be the same, so lanes cannot run along them. And a masked row that has just been
    # stored is slow to load again.
    return any(s.lookup and (not row.strides[s.view] or row.length < 4) for s in loop.sinks)


def _merged(levels: list[_Level]) -> list[_Level]:
    """As few levels as will do."""
    merged: list[_Level] = []
    for level in levels:
        if merged and all(
            merged[-1].strides[v] == s * level.length for v, s in level.strides.items()
        ):
            level = _Level(merged.pop().length * level.length, level.strides)
        merged.append(level)
    return merged
