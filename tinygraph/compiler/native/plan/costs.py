"""Estimates, in vector instructions, of what steps cost on whole arrays and when they are tiled."""

from __future__ import annotations

import math
from collections.abc import Container

from ....engine.node import Node
from ....graph.primitive import op_name
from ..kernels.instructions import REDUCTIONS
from .axes import LINEAR_ALGEBRA, RESULT, Axis, Dimension, axis_behind, loop_shape, work

CHUNK_WORK = 15_000  # a smaller chunk is not worth handing to a thread
ACROSS_LANES = 6  # to add up the lanes of a vector
# For each entry that enters or leaves a tile whose rows run along the lanes.
COPYING, TRANSPOSING = 0.25, 1.0
# What is left of the time, thanks to the cache, to rows that need no mask, and to threads.
IN_CACHE, UNMASKED, SHARED = 0.9, 0.9, 0.6


def _filled(length: int, lanes: int) -> float:
    return length / (math.ceil(length / lanes) * lanes)


def on_whole_arrays(node: Node, lanes: int) -> float:
    """The lanes run along the last axis, or for a product along whichever fills them best."""
    name, vectors = op_name(node), work(node) / lanes
    if name == "matmul":
        (rows, columns), inner = node.shape[-2:], node.args[0].shape[-1]
        return min(
            vectors / _filled(columns, lanes),
            vectors / _filled(rows, lanes) + node.size * TRANSPOSING * (columns > 1),
            vectors / _filled(inner, lanes) + node.size * ACROSS_LANES / 4,
        )
    shape = loop_shape(node)
    last = max((a for a, n in enumerate(shape) if n > 1), default=None)
    if last is None or name in LINEAR_ALGEBRA:
        return vectors
    adds_lanes = name in REDUCTIONS and last in node.settings["axis"]
    return vectors / _filled(shape[last], lanes) + node.size * ACROSS_LANES * adds_lanes


def in_lanes(
    dimension: Dimension, read_whole: Container[Node], column_major: Container[Node], lanes: int
) -> float:
    """`read_whole` has the steps whose results leave their tiles."""
    border: set[Axis | None] = set()
    for node, axes in dimension.steps.items():
        for i, a in axes.items():
            if i != RESULT and not dimension.in_step(node, i):
                border.add(axis_behind(node.args[i], a))
            elif i == RESULT and (node in read_whole or op_name(node) == "gather"):
                border.add((node, a))
    total = sum(map(work, dimension.steps)) / lanes / _filled(dimension.length, lanes) * UNMASKED
    for x, a in filter(None, border):
        lies_across = math.prod(x.shape[:a] if x in column_major else x.shape[a + 1 :]) > 1
        total += x.size * (TRANSPOSING if lies_across else COPYING * (x.size > x.shape[a]))
    return total * _speedup(total, can_share=dimension.length > 4 * lanes)


def in_outer_loop(dimension: Dimension, whole: dict[Node, float]) -> float:
    total = 0.0
    for node, axes in dimension.steps.items():
        (i, a), factor = max(axes.items()), 1.0
        x = node if i == RESULT else node.args[i]
        if op_name(node) == "matmul" and len(node.shape) == 2:
            factor += 8 / min(x.shape[a], 100)  # each tile goes through all of the third matrix
        elif a and math.prod(x.shape[a:]) < x.size and a == len(x.shape) - 1:
            factor += op_name(node) not in LINEAR_ALGEBRA  # it cuts the rows short
        total += whole[node] * factor
    return total * _speedup(total, can_share=True) if total > 2 * CHUNK_WORK else math.inf


def _speedup(total: float, can_share: bool) -> float:
    return IN_CACHE * (SHARED if can_share and total > 2 * CHUNK_WORK else 1)
