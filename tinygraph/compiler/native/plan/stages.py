"""Turns a program into stages of kernel calls on buffers."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import replace

import numpy as np

from ....engine.node import Node, Shape
from ....graph.build import call, variable, with_args
from ....graph.primitive import op_name
from ....program.ir import Program
from .. import target
from ..kernels.instructions import REDUCTIONS
from ..kernels.loops import Loop, Sink
from ..kernels.memory import Buffer, View, allocate
from . import selection
from .axes import is_view
from .fusion import fuse
from .places import Places
from .sweeps import Sweep, size_sweep
from .tiling import Tiling, tile

SHORT_SUM = 128  # terms; in float32, adding more than this one by one loses digits that NumPy keeps


class Plan(Places):
    """`stages` alternates between lists of kernels on whole arrays and sweeps.

    An input with `strides` may be any view, such as the `X[:, t]` that a loop's body is given.
    """

    def __init__(self, program: Program, strides: dict[Node, Shape] | None = None) -> None:
        lanes = target.host().lanes(node for node in program.steps if not is_view(node))
        tiling = tile(program, lanes, strides is not None)
        while long_sums := {node for node in tiling.stage if _is_long_sum(node, tiling)}:
            program = _in_float64(program, long_sums)
            tiling = tile(program, lanes, strides is not None)
        super().__init__(program, tiling, strides or {}, lanes)

        by_stage = defaultdict(list)
        for node, stage in tiling.stage.items():
            by_stage[stage].append(node)
        for _, nodes in sorted(by_stage.items()):
            (self._plan_sweep if nodes[0] in tiling.dimension else self._plan_groups)(nodes)

        for node, view in zip(program.outputs, self.results):
            if node.size and self.view(node) != view:
                self.copy(self.view(node), view)
        self.checks = [self.view(node) for node in program.checks]
        self._place_buffers()

    def _plan_sweep(self, nodes: list[Node]) -> None:
        self.sweep = sweep = size_sweep(nodes, self.tiling.dimension[nodes[0]], self.lanes)
        self.start_tile(sweep.tile, sweep.kernels)
        self._plan_groups(nodes)
        if not self.in_lanes and sweep.length % sweep.tile:
            self.start_tile(sweep.length % sweep.tile, sweep.last)
            self._plan_groups(nodes)
        totals = self.totals
        self.end_sweep()
        for node, (reduction, partial) in totals.items():
            if partial.buffer.space != "partial":
                continue
            step = sweep.partial_bytes // partial.dtype.itemsize
            chunks = [replace(partial, offset=chunk * step) for chunk in range(sweep.chunks)]
            self.add(_combining(chunks, self.views[node], reduction))

    def _plan_groups(self, nodes: list[Node]) -> None:
        alone = {node: add for node in nodes if (add := selection.runs_alone(self, node))}
        axes = {n: self.tiled_axis(n, selection.looped(n)) for n in nodes if n not in alone}
        for group in fuse(nodes, axes):
            if group[0] in alone:
                alone[group[0]](self, group[0])
            else:
                selection.shared_loop(self, group)
            for node in group:
                if node in self.tiles and self.needed_whole(node):
                    self.copy(self.tiles[node], self.whole(node), self.tiled_axis(node))

    def _place_buffers(self) -> None:
        buffers = lambda kernels: [view.buffer for k in kernels for view, _ in k.operands()]
        moments: list[list[Buffer]] = []
        self.tile_bytes = self.partial_bytes = 0
        for stage in self.stages:
            if isinstance(stage, Sweep):
                moments.append(buffers([*stage.start, *stage.kernels, *stage.last]))
                tiles = allocate([buffers([k]) for k in (*stage.kernels, *stage.last)], "tile")
                self.tile_bytes = max(self.tile_bytes, tiles)
                self.partial_bytes = max(self.partial_bytes, stage.chunks * stage.partial_bytes)
            else:
                moments += [buffers([kernel]) for kernel in stage]
        self.arena_bytes = allocate([*moments, [view.buffer for view in self.checks]], "arena")


def _combining(chunks: list[View], result: View, reduction: str) -> Loop:
    """The kernel that adds up the chunks' partial results, pairwise."""
    loads = {variable(view): view for view in chunks}
    terms, steps = list(loads), []
    while len(terms) > 1:
        steps.append(call(REDUCTIONS[reduction], *terms[:2]))
        terms = [*terms[2:], steps[-1]]
    return Loop(result.shape, None, loads, [Sink(terms[0], result)], steps)


def _is_long_sum(node: Node, tiling: Tiling) -> bool:
    """An axis that is tiled in lanes does not count: the sums of its tiles are added in float64."""
    if op_name(node) != "sum" or node.dtype != np.float32:
        return False
    (x,) = node.args
    dimension = tiling.dimension.get(node)
    tiled = dimension.steps[node][0] if dimension and dimension.in_lanes else None
    return math.prod(x.shape[a] for a in node.settings["axis"] if a != tiled) > SHORT_SUM


def _in_float64(program: Program, sums: set[Node]) -> Program:
    def widen(node: Node, args: list[Node]) -> Node:
        if node not in sums:
            return with_args(node, args)
        total = call("sum", call("astype", *args, dtype=np.dtype(float)), **node.settings)
        return call("astype", total, dtype=node.dtype)

    return program.fold(widen)
