"""Where each value of a program lives, as a whole and within a sweep, and copies between places."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

import numpy as np

from ....engine.node import Node, Shape
from ....graph.build import is_constant, variable
from ....graph.primitive import op_name
from ....program.ir import Program
from .. import target
from ..kernels.builder import Kernel
from ..kernels.instructions import neutral_number
from ..kernels.loops import Loop, Sink, filling
from ..kernels.memory import Buffer, View, aligned, array_view, new_view
from ..kernels.products import Columns
from .axes import RESULT, is_view, root_of
from .sweeps import Sweep
from .tiling import Tiling


class Places:
    """Hands out views for a step's operands and its result, and collects the kernels in order."""

    def __init__(
        self, program: Program, tiling: Tiling, strides: dict[Node, Shape], lanes: int
    ) -> None:
        self.tiling, self.target, self.lanes = tiling, target.host(), lanes
        self._between_sweeps: list[Kernel] = []
        self.stages: list[list[Kernel] | Sweep] = [self._between_sweeps]
        self.arrays: list[Buffer] = []  # inputs, outputs, then constants
        self.constants: list[np.ndarray] = []
        self.views: dict[Node, View] = {}  # of whole values
        self.tiles: dict[Node, View] = {}  # of those at hand in the current sweep
        self.sweep: Sweep | None = None
        self.totals: dict[Node, tuple[str, View]] = {}  # over the current sweep's tiles
        self._staged: dict[View, View] = {}  # copies in tiles
        self._contiguous: dict[View, View] = {}  # copies of whole values
        self._kernels, self._tile = self._between_sweeps, 0

        for node in program.inputs:
            view = self._array(node, node in program.column_major)
            self.views[node] = replace(view, strides=strides.get(node, view.strides))
        self.results = [self._array(node) for node in program.outputs]
        self.homes = {n: v for n, v in zip(program.outputs, self.results) if n in tiling.stage}
        self.ends = set(map(root_of, (*program.outputs, *program.checks)))
        self.users: dict[Node, list[tuple[Node, int]]] = defaultdict(list)
        for node in tiling.stage:
            for i, arg in enumerate(node.args):
                self.users[root_of(arg)].append((node, i))

    def add(self, kernel: Kernel) -> None:
        (self._kernels if self.sweep else self._between_sweeps).append(kernel)

    def start_tile(self, size: int, kernels: list[Kernel]) -> None:
        self._tile, self._kernels, self.tiles, self._staged = size, kernels, {}, {}

    def end_sweep(self) -> None:
        assert self.sweep
        self._between_sweeps = []
        self.stages += [self.sweep, self._between_sweeps]
        self.sweep, self.totals, self.tiles = None, {}, {}

    @property
    def in_lanes(self) -> bool:
        return bool(self.sweep and self.sweep.dimension.in_lanes)

    def tiled_axis(self, node: Node, i: int = RESULT) -> int | None:
        """Of the step's operand i, or of its result."""
        return self.sweep.dimension.steps[node].get(i) if self.sweep else None

    def lane_axis(self, node: Node, i: int = RESULT) -> int | None:
        return self.tiled_axis(node, i) if self.in_lanes else None

    def cut(self, view: View, axis: int | None) -> View:
        """In an outer loop, one tile of the view."""
        if not self.sweep or self.in_lanes or axis is None:
            return view
        each = view.shape[axis] // self.sweep.length
        drift = 0 if view.buffer.space == "tile" else each * view.strides[axis]
        return replace(view, shape=self.cut_shape(view.shape, axis), drift=drift)

    def cut_shape(self, shape: Shape, axis: int | None) -> Shape:
        if not self.sweep or self.in_lanes or axis is None:
            return shape
        return *shape[:axis], shape[axis] // self.sweep.length * self._tile, *shape[axis + 1 :]

    # Operands

    def _array(self, node: Node, column_major: bool = False) -> View:
        view = array_view(node, column_major)
        view.buffer.place = len(self.arrays)
        self.arrays.append(view.buffer)
        return view

    def view(self, node: Node) -> View:
        chain = []
        while is_view(node):
            chain.append(node)
            node = node.args[0]
        if is_constant(node) and node not in self.views:
            self.views[node] = self._array(node)
            self.constants.append(np.array(node.value, node.dtype, order="C"))
        view = self.tiles.get(node) or self.views[node]
        for step in reversed(chain):
            view = view.through(step)
        return view

    def operand(self, node: Node, i: int, as_tile: bool = False) -> View:
        """An array that lies across the lanes is first copied to a tile."""
        view, axis = self.view(node.args[i]), self.tiled_axis(node, i)
        if axis is None or not self.in_lanes:
            return self.cut(view, axis)
        stride = view.strides[axis]
        if (stride == 1 and view.is_tile) or (stride in (0, 1) and not as_tile):
            return view
        # Keyed with the tiled axis last, so that X and X.T share one copy.
        order = [*[a for a in range(len(view.shape)) if a != axis], axis]
        view = view.permute(order)
        if view not in self._staged:
            self._staged[view] = self._new_tile(view.shape, view.dtype, len(order) - 1)
            self.copy(view, self._staged[view], len(order) - 1)
        return self._staged[view].permute([order.index(a) for a in range(len(order))])

    def contiguous(self, view: View) -> View:
        """`view`, or a copy with contiguous rows. One that all tiles share is made only once."""
        if view.strides[-1] == 1 or view.shape[-1] == 1:
            return view
        sweep, is_shared = self.sweep, not view.drift and view.buffer.space != "tile"
        copies = self._contiguous if is_shared else self._staged
        if view not in copies:
            self.sweep = None if is_shared else sweep
            copies[view] = self.scratch(view.shape, view.dtype)
            self.copy(view, copies[view])
            self.sweep = sweep
        return copies[view]

    def scratch(self, shape: Shape, dtype: np.dtype) -> View:
        return new_view("tile" if self.sweep else "arena", shape, dtype)

    # Results

    def needed_whole(self, node: Node) -> bool:
        stage = self.tiling.stage
        return node in self.ends or any(stage[user] != stage[node] for user, _ in self.users[node])

    def whole(self, node: Node) -> View:
        """A value that mostly goes from sweep to sweep is laid out as its tiles are."""
        axis, sweep = self.lane_axis(node), self.sweep
        uses = [(user, i) for user, i in self.users[node] if 2 * user.args[i].size >= node.size]
        in_step = sweep and all(sweep.dimension.in_step(*use) for use in uses)
        axis = axis if in_step and node not in self.ends else None
        pitch = 1 if axis is None else (node.shape[axis] // self.lanes + 1 | 1) * self.lanes
        view = self.homes.get(node) or new_view("arena", node.shape, node.dtype, axis, pitch)
        return self.views.setdefault(node, view)

    def result(self, node: Node, reduction: str = "") -> View:
        """Where `node` is written; with `reduction`, filled with that one's neutral value."""
        axis, sweep = self.tiled_axis(node), self.sweep
        if not sweep:
            view = self.whole(node)
        elif node in self.totals:
            return self.totals[node][1]
        elif axis is None:
            view = self._sum_over_tiles(node, sweep)
            self.totals[node] = reduction or "sum", view
        elif self.in_lanes:
            view = self.tiles[node] = self._new_tile(node.shape, node.dtype, axis)
        elif self.needed_whole(node):
            view = self.cut(self.whole(node), axis)
        else:
            view = self.scratch(self.cut_shape(node.shape, axis), node.dtype)
            self.tiles[node] = replace(view, shape=node.shape)
        if reduction:
            fill = filling(view, neutral_number(reduction, node.dtype), self.lane_axis(node))
            sweep.start.append(fill) if sweep and axis is None else self.add(fill)
        return view

    def _new_tile(self, shape: Shape, dtype: np.dtype, axis: int) -> View:
        view = new_view("tile", shape, dtype, axis, self.pitch(dtype))
        view.buffer.padded = True
        return view

    def pitch(self, dtype: np.dtype) -> int:
        """One vector more keeps a tile's rows from all falling on the same few cache sets."""
        assert self.sweep
        vector = self.target.vector_bytes // dtype.itemsize
        if self.sweep.length <= self.lanes:
            return max(self.lanes, vector * (dtype.kind == "f"))
        return self.sweep.tile + vector

    def _sum_over_tiles(self, node: Node, sweep: Sweep) -> View:
        whole = self.whole(node)
        # Thousands of tiles added one by one in float32 would lose digits that np.sum keeps.
        long_sum = op_name(node) == "sum" and node.dtype == np.float32
        if sweep.chunks == 1 and not (long_sum and sweep.length > 16 * sweep.tile):
            return whole
        partial = new_view("partial", node.shape, np.dtype(float) if long_sum else node.dtype)
        partial.buffer.place = sweep.partial_bytes
        sweep.partial_bytes += aligned(partial.buffer.nbytes)
        return partial

    def copy(self, source: View, result: View, axis: int | None = None, how: str = "") -> None:
        """`axis` is the one that is tiled in lanes. With `how`, it adds and does not replace."""
        is_matrix = len(source.shape) == 2 and source.dtype == result.dtype
        if is_matrix and source.dtype.kind == "f" and not how and min(source.shape) > 2:
            across = source.strides[0] == result.strides[1] == 1 and source.strides[1] > 1
            if across and source.is_tile == (axis == 0) and result.is_tile == (axis == 1):
                return self.add(Columns(source, result, axis))
        x = variable(source)
        self.add(Loop(source.shape, axis, {x: source}, [Sink(x, result, how)]))
