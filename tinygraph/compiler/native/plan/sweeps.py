"""A pass over the tiled axis, and how it is cut into tiles and chunks."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from ....engine.node import Node
from ....graph.primitive import op_name
from ..kernels.builder import Kernel
from . import costs
from .axes import RESULT, Dimension, axis_behind, work
from .fusion import is_pointwise

TILE_BYTES = 40_000  # of values per tile, to stay in the first-level cache
SLICE_BYTES = 1_000_000  # of all values in an outer loop, most of which are never stored
LONGEST_SLICE = 1024
MATRIX_ROWS = 32  # at least, in a tile, since each tile goes through all of the other matrix
MAX_CHUNKS = 32


@dataclass
class Sweep:
    """The kernels run on each tile. Runs of tiles form chunks, which threads share out.

    Each chunk has its own partial sums, added in a fixed order afterwards. Neither the number of
    threads nor their timing can therefore change a result.
    """

    dimension: Dimension
    tile: int
    chunks: int
    start: list[Kernel] = field(default_factory=list)  # once per chunk
    kernels: list[Kernel] = field(default_factory=list)
    last: list[Kernel] = field(default_factory=list)  # in an outer loop, for a shorter last tile
    partial_bytes: int = 0

    @property
    def length(self) -> int:
        return self.dimension.length


def size_sweep(nodes: list[Node], dimension: Dimension, lanes: int) -> Sweep:
    """An empty sweep, with tiles and chunks to suit these steps."""
    length, axes = dimension.length, dimension.steps
    stored = {
        axis_behind(node if i == RESULT else node.args[i], a)
        for node in nodes
        for i, a in axes[node].items()
        if not (is_pointwise(node) and dimension.in_lanes)
    }
    per_index = sum(x.size // length * x.dtype.itemsize for x, _ in filter(None, stored))
    sums = sum(node.size for node in nodes if RESULT not in axes[node])
    cost = lambda node: (
        work(node) / lanes if dimension.in_lanes else costs.on_whole_arrays(node, lanes)
    )
    total = sum(map(cost, nodes))

    unit = 4 * lanes if dimension.in_lanes else 1
    # Each chunk's sums cross to another core's cache to be added up, which must stay cheap.
    most = min(total / costs.CHUNK_WORK, MAX_CHUNKS, math.ceil(length / unit))
    most = min(most, max(2, min(total / (50 * sums + 1), 2**19 / (sums + 1))))
    chunks = 2 ** int(math.log2(most)) if most >= 2 else 1
    if dimension.in_lanes:
        # Many sums call for long tiles, as each tile ends with adding up the lanes of every sum.
        units = min(max(TILE_BYTES // (unit * per_index + 1), 2 if sums < 2000 else 4), 8)
        tiles = chunks * math.ceil(length / (chunks * units * unit))
        size = math.ceil(length / (tiles * unit)) * unit
    else:  # a last tile of another size needs code of its own
        fitting = max(SLICE_BYTES // (per_index + 1), 1) * (1 if sums < 50_000 else 8)
        largest = min(math.ceil(length / chunks), fitting, LONGEST_SLICE)
        for node in nodes:
            if op_name(node) in ("matmul", "substitute") and len(node.shape) == 2:
                i, a = max(axes[node].items())
                rows = min(MATRIX_ROWS * length // node.args[i].shape[a], math.ceil(length / 2))
                largest = max(largest, rows)
        size = next((n for n in range(largest, largest * 2 // 3, -1) if length % n == 0), largest)
    return Sweep(dimension, size, min(chunks, math.ceil(length / size)))
