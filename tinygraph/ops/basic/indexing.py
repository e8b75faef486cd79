"""Reading entries by index, and its transpose: adding them into zeros.

The arrays in an index are operands, so that they are safe from later changes and stay live in
compiled code. The setting `index` holds the rest, with `ARRAY` where each array goes.
"""

from __future__ import annotations

import enum
import functools
import itertools
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ...common.data import as_array
from ...engine.node import Node, Shape
from ...engine.op import Array, Op
from ...engine.tensor import Tensor
from ...engine.walk import Deferred
from ...graph.build import placeholder
from ..batching import Mapped, as_batch, batch_size, with_rank
from ..declare import primitive
from ..operands import in_float32

Index = tuple[Any, ...]
Piece = tuple[Array, Index, Sequence[Array]]  # values, where they go, and the arrays in that index


class Slot(enum.Enum):
    ARRAY = "array"


ARRAY = Slot.ARRAY


def split_index(key: object) -> tuple[Index, list[Array]]:
    """The fixed part of what stands between the brackets, and the arrays in it."""
    if type(key) is int:
        return (key,), []
    index: list[object] = []
    arrays = []
    for item in key if isinstance(key, tuple) else (key,):
        if item is None or item is Ellipsis:
            index.append(item)
        elif isinstance(item, slice):
            bounds = item.start, item.stop, item.step
            index.append(slice(*[n if n is None else operator.index(n) for n in bounds]))
        elif isinstance(item, int | np.integer) and not isinstance(item, bool):
            index.append(int(item))
        else:
            array = item if isinstance(item, Tensor) else as_array(item)
            index.append(ARRAY)
            empty_list = isinstance(item, list | tuple) and not array.size
            arrays.append(array.astype(np.intp) if empty_list else array)
    return tuple(index), arrays


def join_index(index: Index, arrays: Iterable[Array | Node]) -> Index:
    """The reverse of `split_index`. It takes from `arrays` only as many as it needs."""
    arrays = iter(arrays)
    return tuple([next(arrays) if item is ARRAY else item for item in index])


def selected_shape(x: Node | Array, *arrays: Node | Array, index: Index) -> Shape | None:
    """The shape of `x[index]`. With a mask in the index, only the mask's values can tell."""
    if any(array.dtype == bool for array in arrays):
        return None
    return np.broadcast_to(False, x.shape)[join_index(index, map(placeholder, arrays))].shape


def _batch_index(
    ndim: int, index: Index, arrays: Sequence[Array], mapped: Mapped, shared: bool = False
) -> tuple[Index, Sequence[Array], list[int]]:
    """An index into examples of `ndim` axes, as an index into their batch or into a `shared` one.

    The last result is the transpose that brings NumPy's axes into the order of the examples' own.
    """
    plain = [i for i, item in enumerate(index) if type(item) is int]
    rank = ndim + index.count(None) - len(plain)
    if not arrays:
        return (slice(None), *index), arrays, [*range(rank + 1)]
    if any(x.dtype == bool and (m or not x.ndim) for x, m in zip(arrays, mapped)):
        raise NotImplementedError("the examples may pick different numbers of entries")
    # The arrays give a block of axes. It takes their place if they stand together, else goes first.
    width = max([1 if x.dtype == bool else x.ndim - m for x, m in zip(arrays, mapped)])
    axes = [*range(rank + width - sum([x.ndim if x.dtype == bool else 1 for x in arrays]) + 1)]
    if not any(mapped):
        at = plain + [i for i, item in enumerate(index) if item is ARRAY]
        batch = 0 if max(at) - min(at) < len(at) else width
        return (slice(None), *index), arrays, [axes.pop(batch), *axes]
    blank = tuple([slice(None) if type(i) is slice else 0 if type(i) is int else i for i in index])
    empty = [np.zeros((1,) * x.ndim, bool) if x.dtype == bool else np.arange(0) for x in arrays]
    start = np.empty((1,) * ndim)[join_index(blank, empty)].shape.index(0)  # of the block
    examples = np.arange(batch_size(mapped, arrays)).reshape(-1, *[1] * width)
    arrays = [with_rank(x, width) if m else x for x, m in zip(arrays, mapped)]
    if shared:
        return index, arrays, [axes.pop(start), *axes]
    block, rest = axes[1 : width + 1], axes[width + 1 :]
    return (ARRAY, *index), [examples, *arrays], [0, *rest[:start], *block, *rest[start:]]


def _batch_getitem(op: Op, mapped: Mapped, x: Array, *arrays: Array, index: Index) -> Array:
    index, new, axes = _batch_index(x.ndim - mapped[0], index, arrays, mapped[1:], not mapped[0])
    out = op(x, *new, index=index)
    return out if axes == sorted(axes) else out.transpose(axes)


def batch_piece(shape: Shape, piece: Piece, mapped: Mapped) -> Piece:
    """The same piece for a batch of this shape. `mapped` is for its values, then its arrays."""
    values, index, arrays = piece
    index, arrays, axes = _batch_index(len(shape) - 1, index, arrays, mapped[1:])
    values = with_rank(as_batch(values, mapped[0], shape[0]), len(axes) - 1)
    return values if axes == sorted(axes) else values.transpose(np.argsort(axes)), index, arrays


@primitive(
    selects=True,
    moves=slice(1),
    view=True,
    linear=True,
    basic=True,
    shape=selected_shape,
    batch=_batch_getitem,
)
def getitem(x: Array, *arrays: Array, index: Index) -> Array:
    return x[join_index(index, arrays) if arrays else index]


def along(x: Array, axis: int, item: Any) -> Array:
    """`x` indexed on one axis."""
    return x[(slice(None),) * (axis % x.ndim) + (item,)]


class Indices(tuple[Index, ...]):
    """The indices of a scatter."""

    @functools.cached_property
    def starts(self) -> list[int]:
        """Where the arrays of each index stand among the operands."""
        return list(itertools.accumulate((i.count(ARRAY) for i in self), initial=len(self)))


def _batch_scatter(
    op: Op, mapped: Mapped, *operands: Array, shape: Shape, indices: tuple[Index, ...]
) -> Array:
    shape, pieces = (batch_size(mapped, operands), *shape), []
    for i, (start, stop) in enumerate(itertools.pairwise(Indices(indices).starts)):
        piece = operands[i], indices[i], operands[start:stop]
        pieces.append(batch_piece(shape, piece, [mapped[i], *mapped[start:stop]]))
    return _assemble(shape, pieces)


@primitive(
    selects=True,
    linear=True,
    sums=True,
    basic=True,
    shape=lambda *_, shape, indices: shape,
    batch=_batch_scatter,
)
@in_float32
def scatter(*operands: Array, shape: Shape, indices: tuple[Index, ...]) -> Array:
    """Zeros, with the k-th operand added at the k-th index. The indices' arrays come last."""
    out = np.zeros(shape, np.result_type(operands[0]))
    arrays = iter(operands[len(indices) :])
    for values, index in zip(operands, indices):
        if ARRAY in index:
            key = join_index(index, arrays)
            # np.add.at reads outside `values` if they have more axes than the index selects.
            values = np.broadcast_to(values, np.broadcast_to(False, shape)[key].shape)
            np.add.at(out, key, values)  # unlike +=, it counts repeats
        else:
            out[index] += values
    return out


def _assemble(shape: Shape, pieces: list[Piece]) -> Array:
    values, indices, groups = zip(*pieces)
    arrays = [a for group in groups for a in group]
    return scatter(*values, *arrays, shape=shape, indices=Indices(indices) if arrays else indices)


def _gather(
    i: int, g: Array, out: Array, operands: Sequence[Array], shape: Shape, indices: Indices
) -> Array | None:
    if i >= len(indices):
        return None
    arrays = operands[indices.starts[i] : indices.starts[i + 1]] if ARRAY in indices[i] else ()
    return getitem(g, *arrays, index=indices[i])


class Sparse(Deferred):
    """A gradient that is zero outside some indices. Adding two only joins their lists of pieces."""

    def __init__(self, x: Array, piece: Piece) -> None:
        self.shape, self.dtype = x.shape, x.dtype
        self.pieces = [piece]
        self.rest: Array | None = None  # the sum of the ordinary gradients that were added

    def __add__(self, other: Sparse | Array | None) -> Sparse:
        if isinstance(other, Sparse):
            other.pieces += self.pieces
            return other + self.rest
        if other is not None:
            self.rest = other if self.rest is None else self.rest + other
        return self

    def compute(self) -> Array:
        total = _assemble(self.shape, self.pieces)
        return total if self.rest is None else self.rest + total


getitem.defvjp(lambda g, out, x, *arrays, index: Sparse(x, (g, index, arrays)))
scatter.defvjp_variadic(_gather)


def placed(values: Array, shape: Shape, key: object) -> Array:
    """Zeros of `shape`, with `values` added at `key`. They have the shape that `key` selects."""
    return _assemble(shape, [(values, *split_index(key))])
