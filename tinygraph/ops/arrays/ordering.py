"""Searching and sorting. The positions carry no gradient; the entries picked by them do."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import ArrayLike

from ...common.messages import describe
from ...engine.op import Array
from ..aliases import Axis, Function, Ints
from ..basic.indexing import ARRAY, along, getitem, placed
from ..basic.reductions import as_axes, count, to_last
from ..basic.shapes import as_shape, in_c_order
from ..batching import along_axis, each_entry_of
from ..borrowing import borrow
from ..declare import direct, implements, primitive
from ..operands import (
    as_float,
    as_tensor,
    cast,
    flat_or_axis,
    is_number,
    number_or_operand,
    operand,
)

_positions = functools.partial(direct, differentiable=False, batch=along_axis)

argmax = _positions(np.argmax, 1, {"axis": None, "keepdims": False})
argmin = _positions(np.argmin, 1, {"axis": None, "keepdims": False})
argsort = _positions(np.argsort, 1, {"axis": -1, "kind": None, "stable": None})
argpartition = _positions(np.argpartition, 1, {"kth": None, "axis": -1, "kind": None})
searchsorted = _positions(np.searchsorted, 2, {"side": "left"}, batch=each_entry_of(1))
digitize = _positions(np.digitize, 2, {"right": False}, batch=each_entry_of(0))
argwhere = primitive(np.argwhere, like=np.argwhere, differentiable=False)
borrow(np.flatnonzero, np.extract)


@implements(np.bincount)
def _bincount(x: Array, /, weights: Array | None = None, minlength: int = 0) -> Array:
    x = operand(x)
    if x.ndim != 1 or (x.size and x.dtype.kind == "f") or np.any(x < 0):
        raise ValueError("np.bincount needs a vector of integers, none of them negative")
    x = cast(x, np.intp)
    weights = np.ones(len(x), np.intp) if weights is None else cast(operand(weights), np.float64)
    if weights.shape != x.shape:
        raise ValueError(f"np.bincount: {describe(weights, 'weights')} do not fit {describe(x)}")
    bins = int(np.maximum(np.max(x, initial=-1) + 1, minlength))
    return placed(weights, (bins,), x)


@implements(np.count_nonzero)
def _count_nonzero(a: Array, axis: Axis = None, *, keepdims: bool = False) -> Array:
    return np.sum(a != 0, axis=axis, keepdims=keepdims)


@implements(np.argwhere)
def _argwhere(a: Array) -> Array:
    int(_count_nonzero(a))  # under `jit`, a check that the result keeps its shape
    return argwhere(a)


@implements(np.nonzero)
def _nonzero(a: Array) -> tuple[Array, ...]:
    if not a.ndim:
        raise ValueError("np.nonzero needs at least one axis: use np.atleast_1d")
    return tuple(_argwhere(a).T)


@implements(np.take)
def _take(a: Array, indices: ArrayLike, axis: int | None = None, *, mode: str = "raise") -> Array:
    (a, axis), indices = flat_or_axis(a, axis), operand(indices)
    if indices.dtype == bool or not indices.size:
        indices = indices.astype(np.intp)
    if mode == "wrap":
        indices = indices % a.shape[axis]
    elif mode == "clip":
        indices = np.clip(indices, 0, a.shape[axis] - 1)
    elif mode != "raise":
        raise ValueError(f"np.take: mode must be 'raise', 'wrap' or 'clip', not {mode!r}")
    return in_c_order(along(a, axis, indices))


@implements(np.take_along_axis)
def _take_along_axis(arr: ArrayLike, indices: ArrayLike, axis: int | None = -1) -> Array:
    (arr, axis), indices = flat_or_axis(as_tensor(arr), axis), operand(indices)
    if indices.ndim != arr.ndim or indices.dtype.kind not in "iu":
        raise ValueError("np.take_along_axis needs integer indices with as many axes as the array")
    key: list[Array] = list(np.indices(arr.shape, sparse=True))
    key[axis] = indices
    return arr[tuple(key)]


@implements(np.choose)
def _choose(a: Array, choices: Iterable[Array], *, mode: str = "raise") -> Array:
    choices = [*map(number_or_operand, choices)]
    dtype, index = np.result_type(*choices), _take(as_tensor(range(len(choices))), a, mode=mode)
    index, *choices = np.broadcast_arrays(index, *[cast(operand(x), dtype) for x in choices])
    return _take_along_axis(np.stack(choices), index[None], 0)[0]


implements(np.compress)(lambda condition, a, axis=None: np.take(a, np.flatnonzero(condition), axis))


@implements(np.sort)
def _sort(
    a: Array, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None
) -> Array:
    order = np.argsort(a, axis, kind, stable=stable)  # type: ignore[arg-type]
    if a.ndim == 1:
        return getitem(a, order, index=(ARRAY,))
    return _take_along_axis(a, order, axis)


@primitive(differentiable=False, batch=along_axis)
def partition_order(a: Array, *, kth: tuple[int, ...], axis: int | None) -> Array:
    """Where the entries of np.partition come from. np.argpartition may arrange them otherwise."""
    a = np.asarray(a)
    ranks = np.argsort(np.argsort(np.partition(a, kth, axis), axis), axis)
    return np.take_along_axis(np.argsort(a, axis), ranks, axis)


@implements(np.partition)
def _partition(a: Array, kth: Ints, axis: int | None = -1, kind: str = "introselect") -> Array:
    if kind != "introselect":
        raise ValueError(f"np.partition: kind must be 'introselect', not {kind!r}")
    a, axis = flat_or_axis(a, axis)
    return _take_along_axis(a, partition_order(a, kth=as_shape(kth), axis=axis), axis)


@primitive(differentiable=False, basic=True, batch=along_axis)
def running_leader(a: Array, *, axis: int, largest: bool) -> Array:
    """For each entry, the position of the largest or smallest one so far. A NaN leads for good."""
    leads = (a == (np.maximum if largest else np.minimum).accumulate(a, axis)) | (a != a)
    return np.maximum.accumulate(leads * np.indices(a.shape, sparse=True)[axis], axis)


def _running_extreme(a: Array, axis: int = 0, *, largest: bool) -> Array:
    axis = normalize_axis_index(axis, a.ndim)
    return _take_along_axis(a, running_leader(a, axis=axis, largest=largest), axis)


implements(np.maximum.accumulate)(lambda a, axis=0: _running_extreme(a, axis, largest=True))
implements(np.minimum.accumulate)(lambda a, axis=0: _running_extreme(a, axis, largest=False))


def _between(low: Array, high: Array, share: Array) -> Array:
    if getattr(share, "requires_grad", False):
        return low + share * (as_float(high) - low)
    # An entry of weight zero is not used, and may be infinite.
    return np.where(share == 1, 0, low) * (1 - share) + np.where(share == 0, 0, high) * share


def _quantiles(ordered: Array, q: Array, method: str, dtype: np.dtype) -> Array:
    """Along the first axis, which is sorted. A NaN comes last, and makes every quantile NaN."""
    n = len(ordered)
    if method == "linear":
        place = q * (n - 1)
    else:  # the quantile of 0, 1, 2, ... is the position that the method picks
        place = np.quantile(np.arange(n), np.asarray(q), method=method)  # type: ignore[call-overload]
    if place.dtype.kind == "f":
        below = np.minimum(np.floor(place), max(n - 2, 0)).astype(np.intp)
        share = cast(place - below, dtype).reshape(q.shape + (1,) * (ordered.ndim - 1))
        out = _between(ordered[below], ordered[np.minimum(below + 1, n - 1)], share)
    else:
        out = ordered[place]
    return np.where(np.isnan(ordered[-1]), ordered[-1], out)


def _quantiles_without_nan(ordered: Array, q: Array, method: str, dtype: np.dtype) -> Array:
    """The same, where each column ends at its first NaN."""
    if method != "linear":
        raise TypeError(f"method={method!r} does not support tensors where NaNs are skipped")
    last = np.maximum(np.sum(ordered == ordered, 0) - 1, 0)
    place = q.reshape(q.shape + (1,) * last.ndim) * last
    below = np.minimum(np.floor(place), np.maximum(last - 1, 0)).astype(np.intp)
    columns = np.indices(last.shape, sparse=True)
    low, high = ordered[below, *columns], ordered[np.minimum(below + 1, last), *columns]
    return _between(low, high, cast(place - below, dtype))


def _quantile_family(quantiles: Function, *functions: Function) -> None:
    """Implement a quantile, a percentile and a median."""

    @implements(functions[0])
    def quantile(
        a: Array, q: ArrayLike, axis: Axis = None, *, method: str = "linear", keepdims: bool = False
    ) -> Array:
        a, is_weak, q = as_tensor(operand(a)), is_number(q), as_float(q)
        axes = as_axes(axis, a.ndim)
        if not np.all((q >= 0) & (q <= 1)):
            raise ValueError("quantiles must be in [0, 1], and percentiles in [0, 100]")
        if not count(a, axes):
            raise ValueError(f"{describe(a)} has no entries to take a quantile of")
        dtype = np.result_type(np.result_type(a.dtype, 1.0), 1.0 if is_weak else q.dtype)
        out = quantiles(np.moveaxis(np.sort(to_last(a, axes)), -1, 0), q, method, dtype)
        kept = [1 if i in axes else length for i, length in enumerate(a.shape)]
        return out.reshape([*q.shape, *kept]) if keepdims else out

    @implements(functions[1])
    def percentile(a: Array, q: Array, axis: Axis = None, **settings: Any) -> Array:
        return quantile(a, number_or_operand(q) / 100, axis, **settings)

    @implements(functions[2])
    def median(a: Array, axis: Axis = None, *, keepdims: bool = False) -> Array:
        return quantile(a, 0.5, axis, keepdims=keepdims)


_quantile_family(_quantiles, np.quantile, np.percentile, np.median)
_quantile_family(_quantiles_without_nan, np.nanquantile, np.nanpercentile, np.nanmedian)
