"""Where values live: buffers, strided views of them, and the reuse of their memory."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ....engine.node import Node
from ....graph.primitive import op_name
from ....ops.basic.indexing import Index

ALIGNMENT = 64


@dataclass(eq=False)
class Buffer:
    """`space` is one of:

    "array"    a NumPy array of the caller's, or a constant
    "arena"    scratch memory for whole arrays
    "tile"     scratch memory of each thread, for one tile
    "partial"  the sums of one chunk of a sweep
    """

    space: str
    nbytes: int
    place: int = 0  # an array's index in the table of pointers; else an offset in bytes
    padded: bool = False  # it is a tile whose rows run along the lanes, and need no mask


@dataclass(frozen=True)
class View:
    buffer: Buffer
    dtype: np.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in entries, as is the offset
    offset: int = 0
    drift: int = 0  # in an outer loop, how far it moves with each index

    @property
    def is_tile(self) -> bool:
        return self.buffer.padded

    @property
    def is_row_major(self) -> bool:
        pairs = zip(self.strides, row_major(self.shape))
        return all(n == 1 or ours == usual for n, (ours, usual) in zip(self.shape, pairs))

    @property
    def T(self) -> View:
        """With the last two axes swapped."""
        rank = len(self.shape)
        return self.permute([*range(rank - 2), rank - 1, rank - 2])

    def permute(self, axes: Sequence[int]) -> View:
        shape, strides = (tuple(x[a] for a in axes) for x in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)

    def stretch(self, shape: Sequence[int]) -> View:
        strides = [0 if n == 1 else stride for n, stride in zip(self.shape, self.strides)]
        new_axes = [0] * (len(shape) - len(strides))
        return replace(self, shape=tuple(shape), strides=(*new_axes, *strides))

    def index(self, index: Index) -> View:
        """As NumPy's basic indexing, with integers that are in range."""
        shape, strides, offset = [], [], self.offset
        axes = zip(self.shape, self.strides)
        for item in spelled_out(index, len(self.shape)):
            length, stride = (1, 0) if item is None else next(axes)
            picked: range | int = range(length)[slice(None) if item is None else item]
            if isinstance(picked, range):
                shape.append(len(picked))
                strides.append(stride * picked.step if len(picked) > 1 else stride)
                picked = picked.start if picked else 0
            offset += picked * stride
        return View(self.buffer, self.dtype, tuple(shape), tuple(strides), offset, self.drift)

    def through(self, node: Node) -> View:
        """The view that `node` takes of this one."""
        name = op_name(node)
        if name == "transpose":
            return self.permute(node.settings["axes"])
        if name == "windows":
            return replace(self, shape=node.shape, strides=self.strides * 2)
        if name == "getitem":
            return self.index(node.settings["index"])
        if name == "broadcast_to":
            return self.stretch(node.shape)
        # A reshape that only adds or drops axes of length 1.
        old = iter([stride for n, stride in zip(self.shape, self.strides) if n != 1])
        strides = tuple(0 if n == 1 else next(old) for n in node.shape)
        return replace(self, shape=node.shape, strides=strides)


def spelled_out(index: Index, rank: int) -> Index:
    """An index with a whole slice for each axis that it leaves to `...`, or leaves out."""
    items = list(index) if Ellipsis in index else [*index, Ellipsis]
    at = items.index(Ellipsis)
    items[at : at + 1] = [slice(None)] * (rank - len(items) + items.count(None) + 1)
    return tuple(items)


def row_major(shape: Sequence[int], axis: int | None = None, pitch: int = 1) -> tuple[int, ...]:
    """Strides. With `axis`, that one runs along rows of `pitch` entries, wherever it stands."""
    others = [1 if a == axis else n for a, n in enumerate(shape)]
    return tuple(1 if a == axis else pitch * math.prod(others[a + 1 :]) for a in range(len(shape)))


def new_view(
    space: str, shape: tuple[int, ...], dtype: np.dtype, axis: int | None = None, pitch: int = 1
) -> View:
    entries = pitch * math.prod(n for a, n in enumerate(shape) if a != axis)
    buffer = Buffer(space, entries * dtype.itemsize)
    return View(buffer, dtype, shape, row_major(shape, axis, pitch))


def array_view(node: Node, column_major: bool = False) -> View:
    """All of a NumPy array that holds the node's value."""
    view = new_view("array", node.shape, node.dtype)
    return replace(view, strides=row_major(node.shape[::-1])[::-1]) if column_major else view


def aligned(nbytes: int) -> int:
    return -(-nbytes // ALIGNMENT) * ALIGNMENT


class Arena:
    """Hands out offsets in one stretch of memory, and reuses those that are given back."""

    def __init__(self) -> None:
        self.nbytes = 0
        self.free: dict[int, list[int]] = defaultdict(list)  # by size

    def take(self, nbytes: int) -> int:
        if free := self.free[nbytes]:
            return free.pop()
        start = self.nbytes + -self.nbytes % (ALIGNMENT if nbytes > 16 else max(nbytes, 1))
        self.nbytes = start + nbytes
        return start


def allocate(uses: Sequence[Sequence[Buffer]], space: str) -> int:
    """Place the buffers of one space, given which are in use at each moment. Returns the total."""
    last = {buffer: moment for moment, buffers in enumerate(uses) for buffer in buffers}
    arena, placed = Arena(), set()
    for moment, buffers in enumerate(uses):
        mine = [buffer for buffer in dict.fromkeys(buffers) if buffer.space == space]
        for buffer in mine:
            if buffer not in placed:
                placed.add(buffer)
                buffer.place = arena.take(aligned(buffer.nbytes))
        for buffer in mine:
            if last[buffer] == moment:
                arena.free[aligned(buffer.nbytes)].append(buffer.place)
    return arena.nbytes
