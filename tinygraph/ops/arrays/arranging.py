"""Moving, repeating and dropping entries. Nearly all are built from reshapes and indices."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike, DTypeLike

from ...common.messages import describe
from ...engine.node import Shape
from ...engine.op import Array, Settings
from ...engine.tensor import Tensor
from ...graph.build import placeholder
from ..aliases import Axis, Function, Ints
from ..basic.indexing import along, placed
from ..basic.shapes import as_shape, broadcast_to, in_c_order, reshape, transpose
from ..batching import along_axis, unchanged
from ..borrowing import borrow
from ..declare import implements, primitive
from ..operands import as_setting, as_tensor, cast, flat_or_axis, operand


def _reshaping(function: Function) -> None:
    """NumPy works out the new shape."""

    @implements(function, view=True)
    def reshaped(a: Array, *args: object, **kwargs: object) -> Array:
        return reshape(a, shape=function(placeholder(a), *map(as_setting, args), **kwargs).shape)


def _transposing(function: Function) -> None:
    """NumPy works out the order of the axes, on an empty array whose axis i has length i."""

    @implements(function, view=True)
    def transposed(a: Array, *args: object, **kwargs: object) -> Array:
        return transpose(a, axes=function(np.empty(range(a.ndim)), *args, **kwargs).shape)


_reshaping(np.squeeze)
_reshaping(np.expand_dims)
_transposing(np.swapaxes)
_transposing(np.moveaxis)
_transposing(np.rollaxis)
borrow(np.rot90, np.resize, np.fft.fftshift, np.fft.ifftshift, np.apply_over_axes)
borrow(np.linalg.diagonal, np.linalg.matrix_transpose, np.linalg.trace)


@implements(np.flip, view=True)
def _flip(m: Array, axis: Axis = None) -> Array:
    axes = range(m.ndim) if axis is None else normalize_axis_tuple(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if a in axes else None) for a in range(m.ndim))]


implements(np.flipud, view=True)(lambda m: _flip(m, 0))
implements(np.fliplr, view=True)(lambda m: _flip(m, 1))


@primitive(like=np.roll, selects=True, batch=along_axis)
def roll(x: Array, *, shift: int, axis: int) -> Array:
    cut = -shift % max(x.shape[axis], 1)
    return np.concatenate([along(x, axis, slice(cut, None)), along(x, axis, slice(cut))], axis)


roll.defvjp(lambda g, out, x, shift, axis: roll(g, shift=-shift, axis=axis))


@implements(np.roll)
def _roll(a: Array, shift: Ints, axis: Axis = None) -> Array:
    if axis is None:
        return _roll(a.ravel(), shift, 0).reshape(a.shape)
    for steps, i in np.broadcast(as_shape(shift), normalize_axis_tuple(axis, a.ndim, None, True)):
        a = roll(a, shift=int(steps), axis=int(i))
    return a


@implements(np.tile)
def _tile(A: ArrayLike, reps: Ints) -> Array:
    A, reps = operand(A), as_shape(reps)
    ndim = max(A.ndim, len(reps))
    pairs = list(zip((1,) * (ndim - len(reps)) + reps, (1,) * (ndim - A.ndim) + A.shape))
    spaced = reshape(A, shape=tuple([length for _, n in pairs for length in (1, n)]))
    copies = broadcast_to(spaced, shape=sum(pairs, ()))
    return reshape(copies, shape=tuple([times * n for times, n in pairs]))


@primitive(differentiable=False)
def repetition_order(repeats: Array, *, n: int) -> Array:
    return np.repeat(np.arange(n), np.asarray(repeats))


@implements(np.repeat)
def _repeat(a: Array, repeats: int | Array, axis: int | None = None) -> Array:
    a, axis = flat_or_axis(a, axis)
    before, n, after = a.shape[:axis], a.shape[axis], a.shape[axis + 1 :]
    if np.iterable(repeats):
        repeats = operand(repeats)
        int(np.sum(repeats))  # under `jit`, a check that the result keeps its shape
        return in_c_order(along(a, axis, repetition_order(repeats, n=n)))
    times = operator.index(repeats)
    copies = np.broadcast_to(a.reshape(*before, n, 1, *after), (*before, n, times, *after))
    return copies.reshape((*before, n * times, *after))


@implements(np.delete)
def _delete(arr: ArrayLike, obj: int | slice | Array, axis: int | None = None) -> Array:
    arr, axis = flat_or_axis(as_tensor(arr), axis)
    if isinstance(obj, Tensor):
        return along(arr, axis, as_tensor(np.ones(arr.shape[axis], bool)).at[obj].set(False))
    return along(arr, axis, np.delete(np.arange(arr.shape[axis]), obj))


@primitive(differentiable=False)
def insertion_order(obj: Array, *, old: Shape, new: Shape, axis: int | None) -> Array:
    """np.insert on the entries' numbers: first those of the old array, then those of the new."""
    first, second = [np.arange(math.prod(shape)).reshape(shape) for shape in (old, new)]
    return np.insert(first, np.asarray(obj), first.size + second, axis)


@implements(np.insert)
def _insert(
    arr: ArrayLike, obj: int | slice | Array, values: ArrayLike, axis: int | None = None
) -> Array:
    (arr, axis), values = flat_or_axis(operand(arr), axis), operand(values)
    if arr.dtype.kind != "f" and getattr(values, "requires_grad", False):
        arr = cast(arr, np.result_type(arr.dtype, values.dtype))  # NumPy would truncate them
    values, n = cast(values, arr.dtype), arr.shape[axis]
    if type(obj) is int and obj in (0, n) and not values.ndim:  # as for a column of ones
        new = np.broadcast_to(values, (*arr.shape[:axis], 1, *arr.shape[axis + 1 :]))
        return np.concatenate([arr, new] if obj else [new, arr], axis)
    obj = operand(np.arange(n)[obj] if isinstance(obj, slice) else obj)
    obj = np.flatnonzero(obj) if obj.dtype == bool else obj if obj.size else obj.astype(np.intp)
    pool = as_tensor(np.concatenate([arr, values], axis=None))
    return pool[insertion_order(obj, old=arr.shape, new=values.shape, axis=axis)]


@implements(np.meshgrid)
def _meshgrid(*xi: ArrayLike, sparse: bool = False, indexing: str = "xy") -> tuple[Array, ...]:
    vectors = [operand(x) for x in xi]
    layouts = np.meshgrid(*[np.empty(x.size) for x in vectors], sparse=True, indexing=indexing)  # type: ignore[call-overload]
    grids = tuple(x.reshape(layout.shape) for x, layout in zip(vectors, layouts))
    return grids if sparse else np.broadcast_arrays(*grids)


@implements(np.apply_along_axis, shares=True)
def _apply_along_axis(
    func1d: Callable[..., Array], axis: int, arr: Array, *args: object, **kwargs: object
) -> Array:
    axis = normalize_axis_index(axis, arr.ndim)
    rows = np.moveaxis(arr, axis, -1)
    results = [
        operand(func1d(rows[i], *args, **kwargs)).copy() for i in np.ndindex(rows.shape[:-1])
    ]
    if not results:
        raise ValueError(f"np.apply_along_axis: {describe(arr)} has no vector along axis {axis}")
    first = results[0]  # as in NumPy, it decides the dtype
    out = np.stack([cast(x, first.dtype) for x in results]).reshape(rows.shape[:-1] + first.shape)
    return np.moveaxis(out, range(arr.ndim - 1, out.ndim), range(axis, axis + first.ndim))


@implements(sliding_window_view, view=True)
def _sliding_window_view(x: Array, window_shape: Ints, axis: Axis = None) -> Array:
    widths = as_shape(window_shape)
    sliding_window_view(placeholder(x), widths, axis)  # NumPy raises if the windows do not fit
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim, None, True)
    for width, a in zip(widths, axes):
        # Entry j of window i is x[i + j], so either may be looped over: take the fewer.
        few, many = sorted((width, x.shape[a] - width + 1))
        if few:
            x = np.stack([along(x, a, slice(i, i + many)) for i in range(few)], -1)
        else:
            x = np.moveaxis(along(x, a, np.empty((many, 0), np.intp)), a + 1, -1)
        x = x if few == width else x.swapaxes(a, -1)
    return x


# Diagonals and triangles


def _diagonal_key(rows: int, columns: int, k: int) -> slice:
    """Diagonal k of a flattened matrix."""
    length = max(min(rows + min(k, 0), columns - max(k, 0)), 0)
    start = k if k >= 0 else -k * columns
    return slice(start, start + length * (columns + 1), columns + 1)


@implements(np.diagonal, view=True)
def _diagonal(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    axes = normalize_axis_tuple((axis1, axis2), a.ndim)
    a = a if axes == (a.ndim - 2, a.ndim - 1) else np.moveaxis(a, axes, (-2, -1))
    *stack, rows, columns = a.shape
    key = _diagonal_key(rows, columns, operator.index(offset))
    return along(a.reshape((*stack, rows * columns)), -1, key)


@implements(np.trace)
def _trace(
    a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DTypeLike | None = None
) -> Array:
    return np.sum(_diagonal(a, offset, axis1, axis2), -1, dtype)


@implements(np.diagflat)
def _diagflat(v: Array, k: int = 0) -> Array:
    k = operator.index(k)
    n = v.size + abs(k)
    return placed(v if v.ndim == 1 else v.ravel(), (n * n,), _diagonal_key(n, n, k)).reshape(n, n)


@implements(np.diag, view=True)
def _diag(v: Array, k: int = 0) -> Array:
    if v.ndim not in (1, 2):
        raise ValueError(f"np.diag needs a vector or a matrix, not {describe(v)}")
    return _diagflat(v, k) if v.ndim == 1 else _diagonal(v, k)


def _triangle(function: Function) -> None:
    """It is an op only so that formulas can name it. `jit` looks inside."""
    facts: Settings = {"selects": True, "linear": True, "basic": False, "batch": unchanged}

    @primitive(name=function.__name__, like=function, **facts)
    def op(m: Array, *, k: int = 0) -> Array:
        return np.where(function(np.ones(m.shape[-2:], bool), k), m, m.dtype.type(0))

    op.defvjp(lambda g, out, m, **k: op(g, **k))

    @implements(function)
    def triangle(m: Array, k: int = 0) -> Array:
        m = np.broadcast_to(m, m.shape * 2) if m.ndim == 1 else m  # a vector counts as every row
        return op(m, k=operator.index(k)) if k else op(m)


_triangle(np.tril)
_triangle(np.triu)
