"""Finds the dimensions to tile along, above all the examples, and when each step runs.

Along such a dimension the program is cut into tiles, and its steps run on one tile while that is in
cache. Such a pass is a sweep. A sum over the dimension is complete only after the sweep, so a step
that needs it waits for a later stage. The stages take turns: whole arrays, then each dimension.
"""

from __future__ import annotations

import heapq
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from ....engine.node import Node
from ....graph.primitive import op_name
from ....program.ir import Program
from ..kernels.instructions import ELEMENTWISE, REDUCTIONS
from . import costs
from .axes import RESULT, Axis, Dimension, axis_behind, is_view, loops_of, root_of, work

MAX_DIMENSIONS = 4
CANDIDATES = 8  # only so many dimensions, those with the most work, have their cost worked out


@dataclass
class Tiling:
    dimension: dict[Node, Dimension]  # of each step that follows one
    stage: dict[Node, int]  # of each step that is no view


def tile(program: Program, lanes: int, in_loop: bool) -> Tiling:
    """A loop's body leaves its results whole, so tiles pay only if threads can share them."""
    steps = [node for node in program.steps if not is_view(node)]
    dimensions = []
    if not in_loop or sum(map(work, steps)) > 4 * costs.CHUNK_WORK * lanes:
        dimensions = choose_dimensions(program, steps, lanes)
    by_step = {node: dimension for dimension in dimensions for node in dimension.steps}
    return Tiling(by_step, _schedule(steps, dimensions))


def choose_dimensions(program: Program, steps: list[Node], lanes: int) -> list[Dimension]:
    """The one that gains most, and then the same for the steps that are left."""
    whole = {node: costs.on_whole_arrays(node, lanes) for node in steps if not is_view(node)}
    uses = [(root_of(arg), node, i) for node in whole for i, arg in enumerate(node.args)]
    ends = set(map(root_of, program.outputs))
    covered = lambda dimension: sum(whole[node] for node in dimension.steps)

    def gain(dimension: Dimension) -> float:
        if not dimension.in_lanes:
            return covered(dimension) - costs.in_outer_loop(dimension, whole)
        if 2 * dimension.length < lanes:
            return 0
        read_whole = {root for root, node, i in uses if not dimension.in_step(node, i)}
        cost = costs.in_lanes(dimension, read_whole | ends, program.column_major, lanes)
        return covered(dimension) - cost

    chosen: list[Dimension] = []
    left, least = dict(whole), 0.0
    while len(chosen) < MAX_DIMENSIONS and sum(left.values()) > least:
        candidates = list(_dimensions(left, in_lanes=True))
        if sum(left.values()) > 2 * costs.CHUNK_WORK:
            candidates += _dimensions(left, in_lanes=False)
        gains = {d: gain(d) for d in heapq.nlargest(CANDIDATES, candidates, key=covered)}
        best = max(gains, key=gains.__getitem__, default=None)
        if best is None or gains[best] <= least:
            break
        chosen.append(best)
        left = {node: cost for node, cost in left.items() if node not in best.steps}
        least = costs.CHUNK_WORK / 10  # for less, more sweeps are not worth their copies
    return chosen


def _dimensions(works: dict[Node, float], in_lanes: bool) -> Iterator[Dimension]:
    """Each grows from one loop to those that share an axis with it, the heaviest steps first.

    A step follows it with one loop only, even if it is both axes of a matrix.
    """
    heaviest_first = sorted(works, key=lambda node: -works[node])
    loops = [(node, moves) for node in heaviest_first for moves in loops_of(node, in_lanes)]
    axes, lengths = [], []
    sharing: dict[Axis | None, list[int]] = defaultdict(list)
    for number, (node, moves) in enumerate(loops):
        own = [(node if i == RESULT else node.args[i], a) for i, a in moves.items()]
        lengths.append(math.gcd(*[x.shape[a] for x, a in own]))
        axes.append([axis for x, a in own if (axis := axis_behind(x, a))])
        for axis in axes[-1]:
            sharing[axis].append(number)

    taken = {number for number, length in enumerate(lengths) if length == 1}
    for first in range(len(loops)):
        dimension, waiting, seen = Dimension(in_lanes), [first], set()
        while waiting:
            number = heapq.heappop(waiting)
            node, moves = loops[number]
            length = math.gcd(dimension.length, lengths[number])
            if number in taken or node in dimension.steps or length == 1:
                continue
            taken.add(number)
            dimension.length, dimension.steps[node] = length, moves
            for axis in axes[number]:
                for other in () if axis in seen else sharing[axis]:
                    heapq.heappush(waiting, other)
                seen.add(axis)
        if dimension.steps:
            yield dimension


def _schedule(steps: list[Node], dimensions: list[Dimension]) -> dict[Node, int]:
    """The stage of each step."""
    period = len(dimensions) + 1
    turn = {node: n for n, dimension in enumerate(dimensions, 1) for node in dimension.steps}

    def waits(node: Node, i: int) -> bool:
        source = root_of(node.args[i])
        return source in turn and not dimensions[turn[source] - 1].in_step(node, i)

    def soonest(node: Node) -> tuple[int, list[Node]]:
        """The first stage that the step can run in, and the operands that are computed there."""
        sources = [root_of(arg) for arg in node.args]
        earliest = max(stages.get(x, 0) + waits(node, i) for i, x in enumerate(sources))
        stage = earliest + (turn.get(node, 0) - earliest) % period
        return stage, [x for x in sources if stages.get(x) == stage]

    stages: dict[Node, int] = {}
    deferred: set[Node] = set()  # those that can wait without keeping a large tile in memory
    for node in steps:
        stages[node], at_hand = soonest(node)
        kept = [x for x in at_hand if x not in deferred and node in turn]
        if op_name(node) in ELEMENTWISE and all(x.size < node.size for x in kept):
            deferred.add(node)
        is_per_tile = node in turn and RESULT in dimensions[turn[node] - 1].steps[node]
        if op_name(node) in REDUCTIONS and is_per_tile and not kept:
            deferred.add(node)

    # Those wait for their users, so that they can fuse with them.
    needed: dict[Node, int] = {}
    for node in reversed(steps):
        if node in deferred and node in needed:
            stages[node] = needed[node] - (needed[node] - turn.get(node, 0)) % period
        for i, source in enumerate(map(root_of, node.args)):
            latest = stages[node] - waits(node, i)
            needed[source] = min(needed.get(source, latest), latest)

    # But a reduction stays with its operand, if another user has kept that from waiting.
    for node in steps:
        if op_name(node) in REDUCTIONS:
            stages[node] = soonest(node)[0]
    return stages
