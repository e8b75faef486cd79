"""Putting tensors together, and cutting them apart."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import ArrayLike, DTypeLike

from ...common.messages import describe
from ...engine.op import Array
from ...graph.build import placeholder
from ..aliases import Casting, Function, Ints
from ..batching import along_axis
from ..borrowing import borrow
from ..declare import implements, primitive
from ..operands import cast, operand
from .indexing import along


@primitive(selects=True, moves=slice(None), linear=True, basic=True, batch=along_axis)
def concatenate(*parts: Array, axis: int, starts: tuple[int, ...]) -> Array:
    """Part i lands between `starts[i]` and `starts[i + 1]`, so its rule need not count."""
    return np.concatenate(parts, axis)


@primitive(selects=True, moves=slice(None), linear=True, basic=True, batch=along_axis)
def stack(*parts: Array, axis: int) -> Array:
    return np.stack(parts, axis) if axis else np.array(parts)  # np.array is quicker on scalars


concatenate.defvjp_variadic(
    lambda i, g, out, parts, axis, starts: along(g, axis, slice(starts[i], starts[i + 1]))
)
stack.defvjp_variadic(lambda i, g, out, parts, axis: along(g, axis, i))


def _mismatch(function: str, first: Array, other: Array) -> ValueError:
    pair = describe(first, "an operand"), describe(other, "another")
    return ValueError(f"cannot {function} {pair[0]} with {pair[1]}")


@implements(np.concatenate)
def _concatenate(
    arrays: Iterable[ArrayLike],
    axis: int | None = 0,
    *,
    dtype: DTypeLike | None = None,
    casting: Casting = "same_kind",
) -> Array:
    parts = [operand(x) for x in arrays]
    if dtype is not None or casting != "same_kind":  # NumPy raises if it would not cast them
        np.concatenate([np.empty(0, x.dtype) for x in parts], dtype=dtype, casting=casting)
    if axis is None:
        parts, axis = [x.ravel() for x in parts], 0
    shape = parts[0].shape
    if not shape:
        raise ValueError("cannot concatenate scalars: use np.stack or tg.array")
    axis = normalize_axis_index(axis, len(shape))
    starts = [0]
    for x in parts:
        own = x.shape
        if own != shape and (
            len(own) != len(shape) or own != (*shape[:axis], own[axis], *shape[axis + 1 :])
        ):
            raise _mismatch(f"concatenate, along axis {axis},", parts[0], x)
        starts.append(starts[-1] + own[axis])
    return cast(concatenate(*parts, axis=axis, starts=tuple(starts)), dtype)


@implements(np.stack)
def _stack(arrays: Iterable[ArrayLike], axis: int = 0, *, dtype: DTypeLike | None = None) -> Array:
    parts = [operand(x) for x in arrays]
    shape = parts[0].shape
    for x in parts:
        if x.shape != shape:
            raise _mismatch("stack", parts[0], x)
    axis = normalize_axis_index(axis, len(shape) + 1)
    return cast(stack(*parts, axis=axis), dtype)


def _at_least(function: Function) -> Callable[..., Any]:
    @implements(function, shares=True)
    def at_least(*arys: ArrayLike) -> Array | tuple[Array, ...]:
        parts = [operand(x) for x in arys]
        shapes = [function(placeholder(x)).shape for x in parts]
        parts = [x if x.shape == shape else x.reshape(shape) for x, shape in zip(parts, shapes)]
        return parts[0] if len(parts) == 1 else tuple(parts)

    return at_least


_1d, _2d = _at_least(np.atleast_1d), _at_least(np.atleast_2d)
_at_least(np.atleast_3d)
borrow(np.dstack, np.hsplit, np.vsplit, np.dsplit)


@implements(np.hstack)
def _hstack(tup: Iterable[ArrayLike], **conversion: Any) -> Array:
    parts = [_1d(x) for x in tup]
    return _concatenate(parts, 0 if parts[0].ndim == 1 else 1, **conversion)


@implements(np.vstack)
def _vstack(tup: Iterable[ArrayLike], **conversion: Any) -> Array:
    return _concatenate(map(_2d, tup), 0, **conversion)


@implements(np.column_stack)
def _column_stack(tup: Iterable[ArrayLike]) -> Array:
    return _concatenate([x.reshape(x.size, 1) if x.ndim < 2 else x for x in map(operand, tup)], 1)


@implements(np.append)
def _append(arr: ArrayLike, values: ArrayLike, axis: int | None = None) -> Array:
    return _concatenate([arr, values], axis)


@implements(np.block)
def _block(arrays: object) -> Array:
    def depth(x: object) -> int:
        if isinstance(x, tuple):
            raise TypeError("np.block arranges lists, not tuples")
        if not isinstance(x, list):
            return 0
        depths = set(map(depth, x))
        if len(depths) != 1:
            raise ValueError("np.block needs lists that are not empty, and nested equally deep")
        return 1 + depths.pop()

    def rank(x: object) -> int:
        return max(map(rank, x)) if isinstance(x, list) else operand(x).ndim

    levels = depth(arrays)
    ndim = max(levels, rank(arrays))

    def join(x: object, level: int) -> Array:
        if isinstance(x, list):
            return _concatenate([join(item, level - 1) for item in x], -level)
        block = operand(x)
        return block.reshape((1,) * (ndim - block.ndim) + block.shape)

    return join(arrays, levels)


@implements(np.array_split, shares=True)
def _array_split(ary: ArrayLike, indices_or_sections: Ints, axis: int = 0) -> list[Array]:
    ary = operand(ary)
    axis = normalize_axis_index(axis, ary.ndim)
    if np.iterable(indices_or_sections):
        cuts = [0, *indices_or_sections, None]
    elif (sections := int(indices_or_sections)) > 0:
        each, longer = divmod(ary.shape[axis], sections)
        cuts = [i * each + min(i, longer) for i in range(sections + 1)]
    else:
        raise ValueError(f"cannot split {describe(ary)} into {sections} parts")
    return [along(ary, axis, slice(start, stop)) for start, stop in itertools.pairwise(cuts)]


@implements(np.split, shares=True)
def _split(ary: ArrayLike, indices_or_sections: Ints, axis: int = 0) -> list[Array]:
    parts = _array_split(ary, indices_or_sections, axis)
    if not np.iterable(indices_or_sections) and parts[0].shape != parts[-1].shape:
        raise ValueError(
            f"cannot split {describe(ary)} into {len(parts)} equal parts: use np.array_split"
        )
    return parts


@implements(getattr(np, "unstack", "np.unstack"), shares=True)  # new in NumPy 2.1
def _unstack(x: Array, /, *, axis: int = 0) -> tuple[Array, ...]:
    axis = normalize_axis_index(axis, x.ndim)
    return tuple(along(x, axis, i) for i in range(x.shape[axis]))
