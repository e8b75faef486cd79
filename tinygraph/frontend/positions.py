"""Which entries of a tensor a view or an index stands for.

Number the entries of a tensor 0, 1, 2, ... and put the numbers in an array like it. Whatever NumPy
does to that array of positions tells where the same call would read or write.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ..engine.node import Shape
from ..engine.op import Array
from ..ops.basic.indexing import Index


def numbered(like: Array) -> np.ndarray:
    """The positions of an array's entries, in the same memory order, so that views agree."""
    positions = np.empty_like(like, np.intp)
    positions[...] = np.arange(positions.size).reshape(positions.shape)
    return positions


class Selection(NamedTuple):
    """`x[key].transpose(axes).reshape(shape)`."""

    key: Index
    axes: tuple[int, ...] | None  # None if they stay in order
    shape: Shape

    def read(self, x: Array) -> Array:
        x = x[self.key] if self.key else x
        x = x if self.axes is None else x.transpose(self.axes)
        return x if x.shape == self.shape else x.reshape(self.shape)

    def arranged(self, values: Array, selected: Shape) -> Array:
        """The reverse of `read`'s last two steps: `values`, in the shape `selected` of `x[key]`."""
        if not values.ndim or (self.axes is None and selected == self.shape):
            return values
        values = values if values.shape == self.shape else np.broadcast_to(values, self.shape)
        if self.axes is None:
            return values.reshape(selected)
        return values.reshape([selected[a] for a in self.axes]).transpose(np.argsort(self.axes))


def locate(positions: Array, shape: Shape) -> Selection:
    """How to select these positions from an array of `shape`: without arrays, if that will do."""
    return without_arrays(positions, shape) or Selection(
        np.unravel_index(positions, shape), None, positions.shape
    )


def without_arrays(positions: Array, shape: Shape) -> Selection | None:
    """A reshape will do for all entries in order, and slices for entries at equal steps."""
    coordinates = lambda position: [*map(int, np.unravel_index(position, shape))]
    if not positions.ndim:
        return Selection(tuple(coordinates(positions)), None, ())
    size = positions.size
    if size == math.prod(shape) and (positions.ravel() == np.arange(size)).all():
        return Selection((), None, positions.shape)
    if not size:
        return None

    # Guess the slices from the first entry and its neighbours, and then compare all entries.
    expected = first = positions.item(0)
    corner = coordinates(first)
    key: list[int | slice] = [*corner]
    sliced = []  # for each axis of the positions that is longer than 1, the array's axis
    for axis, n in enumerate(positions.shape):
        second = positions.item(math.prod(positions.shape[axis + 1 :])) if n > 1 else first
        expected = np.add.outer(expected, np.arange(n) * (second - first))
        if n > 1:
            steps = [b - a for a, b in zip(corner, coordinates(second))]
            moved = [a for a, step in enumerate(steps) if step]
            if len(moved) != 1 or (a := moved[0]) in sliced:
                return None
            start, step, stop = corner[a], steps[a], corner[a] + n * steps[a]
            if not 0 <= stop - step < shape[a]:
                return None
            is_inside = 0 <= stop < shape[a]
            key[a] = slice(start or None, stop if is_inside else None, step if step != 1 else None)
            sliced.append(a)
    if (expected != positions).any():
        return None
    takes_all = all(item == slice(None) for item in key)
    axes = None if sliced == sorted(sliced) else tuple(map(sorted(sliced).index, sliced))
    return Selection(() if takes_all else tuple(key), axes, positions.shape)
