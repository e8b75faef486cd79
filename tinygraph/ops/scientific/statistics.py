"""Spread, weighted means, covariance, and the reductions that skip NaN."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import ArrayLike, DTypeLike

from ...common.messages import describe
from ...engine.op import Array, Settings
from ..aliases import Axes, Axis, Function
from ..basic.reductions import as_axes, count, mean
from ..basic.shapes import stop_gradient
from ..batching import along_axis
from ..borrowing import borrow
from ..declare import implements, primitive
from ..operands import as_float, cast, in_float32, is_half, operand
from .norms import length


@primitive(batch=along_axis)
def center(x: Array, *, axis: Axes) -> Array:
    """x - mean(x). Taking the first entry off beforehand makes it exactly 0 for equal entries."""
    shifted = x - x[tuple(slice(1 if a in axis else None) for a in range(x.ndim))]
    shifted -= mean(shifted, axis=axis, keepdims=True)
    return shifted


center.defvjp(lambda g, out, x, axis: g - mean(g, axis=axis, keepdims=True))


def _spread(function: Function) -> None:
    @implements(function)
    def spread(
        a: ArrayLike,
        axis: Axis = None,
        dtype: DTypeLike | None = None,
        *,
        ddof: float = 0,
        keepdims: bool = False,
        where: ArrayLike = True,
        correction: float | None = None,
    ) -> Array:
        if correction is not None and ddof != 0:
            raise ValueError("give ddof or correction, not both")
        ddof = ddof if correction is None else correction
        if np.dtype(dtype).kind != "f":
            raise TypeError(f"np.{function.__name__}: dtype= must be a float for a tensor")
        a = as_float(cast(operand(a), dtype))
        if is_half(a):
            return in_float32(spread)(a, axis, ddof=ddof, keepdims=keepdims, where=where)
        over: Settings = {"axis": as_axes(axis, a.ndim), "keepdims": bool(keepdims)}
        if where is True:
            deviations, n = center(a, axis=over["axis"]), count(a, over["axis"])
        else:
            where = np.broadcast_to(where, a.shape)
            # The largest entry stands in for the first one of `center`.
            top = np.max(a, over["axis"], keepdims=True, where=where, initial=-np.inf)
            a = np.where(where, a - stop_gradient(top), 0)
            middle = np.mean(a, over["axis"], keepdims=True, where=where)
            deviations = np.where(where, a - middle, 0)
            n = np.sum(where, **over).astype(a.dtype)
        free = n - ddof
        free = max(free, 0) if type(free) in (int, float) else cast(np.maximum(free, 0), a.dtype)
        if function is np.var or count(a, over["axis"]) == 1:  # one entry: both are 0, with no kink
            return np.sum(np.square(deviations), **over) / free
        if type(free) in (int, float):
            return length(deviations, count=free, **over)
        return length(deviations, count=1, **over) / np.sqrt(free)


_spread(np.var)
_spread(np.std)
borrow(np.ptp)


@implements(np.average)
def _average(
    a: ArrayLike,
    axis: Axis = None,
    weights: ArrayLike | None = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Array | tuple[Array, Array]:
    a = operand(a)
    if weights is None:
        out = np.mean(a, axis, keepdims=keepdims)
        total = out.dtype.type(count(a, as_axes(axis, a.ndim)))
    else:
        w = operand(weights)
        if w.shape != a.shape:
            axes = () if axis is None else normalize_axis_tuple(axis, a.ndim)
            if axis is None or w.shape != tuple(a.shape[i] for i in axes):
                raise ValueError(
                    f"{describe(w, 'weights')} do not fit {describe(a)} with axis={axis}"
                )
            w = np.moveaxis(w.reshape(w.shape + (1,) * (a.ndim - w.ndim)), range(w.ndim), axes)
        w = cast(w, np.result_type(np.result_type(a.dtype, 1.0), w.dtype))
        total = np.sum(w, axis, keepdims=keepdims)
        if np.any(total == 0):
            raise ZeroDivisionError("the weights sum to zero")
        out = np.sum(a * w, axis, keepdims=keepdims) / total
    return (out, np.broadcast_to(total, out.shape)) if returned else out


@implements(np.cov)
def _cov(
    m: ArrayLike,
    y: ArrayLike | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: float | None = None,
    fweights: ArrayLike | None = None,
    aweights: ArrayLike | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> Array:
    def variables(x: Array) -> Array:
        if x.ndim > 2:
            raise ValueError(f"cov needs a vector or a matrix, not {describe(x)}")
        return cast(np.atleast_2d(x if rowvar else x.T), dtype or np.float64)

    X = variables(operand(m))
    X = X if y is None else np.concatenate([X, variables(operand(y))])
    ddof = int(not bias) if ddof is None else ddof
    if fweights is None and aweights is None:
        X = center(X, axis=(1,))
        return np.squeeze(X @ X.T / max(X.shape[1] - ddof, 0))
    ones = np.ones(X.shape[1])
    f, a = [cast(operand(ones if w is None else w), X.dtype) for w in (fweights, aweights)]
    if not f.shape == a.shape == ones.shape or np.any((f < 0) | (a < 0) | (f % 1 != 0)):
        raise ValueError(
            f"cov needs {len(ones)} weights, none negative, and whole numbers for fweights"
        )
    w = f * a
    X = X - (X @ w)[:, None] / np.sum(w)
    return np.squeeze((X * w) @ X.T / np.maximum(np.sum(w) - ddof * (w @ a) / np.sum(w), 0))


@implements(np.corrcoef)
def _corrcoef(
    x: ArrayLike, y: ArrayLike | None = None, rowvar: bool = True, *, dtype: DTypeLike | None = None
) -> Array:
    c = _cov(x, y, rowvar, dtype=dtype)
    if not c.ndim:
        return c / c
    deviations = np.sqrt(np.diag(c))
    r = c / deviations[:, None] / deviations
    return r - (r - np.clip(r, -1, 1)).detach()  # the clip only undoes rounding


def _without_nan(plain: Function, a: Array, *args: object, **kwargs: object) -> Array:
    present = (a == a) & kwargs.pop("where") if "where" in kwargs else a == a
    return plain(a, *args, where=present, **kwargs)


def _spread_without_nan(
    plain: Function, a: Array, axis: Axis = None, dtype: DTypeLike | None = None, **settings: Any
) -> Array:
    """With too few entries these give NaN, where `np.var` gives infinity."""
    out = _without_nan(plain, a, axis, dtype, **settings)
    if not (ddof := settings.get("ddof") or settings.get("correction")) or a.dtype.kind != "f":
        return out
    present = np.sum((a == a) & settings.get("where", True), axis).reshape(out.shape)
    return out * np.where(present > ddof, out.dtype.type(1), np.nan)


def _nan_as(value: float, plain: Function, a: Array, *args: object, **kwargs: object) -> Array:
    return plain(np.where(a == a, a, a.dtype.type(value)), *args, **kwargs)


def _extreme_without_nan(
    plain: Function, worst: float, a: Array, axis: Axis = None, **settings: Any
) -> Array:
    if a.dtype.kind != "f":
        return plain(a, axis, **settings)
    out = _nan_as(worst, plain, a, axis, **settings)
    if settings.pop("initial", None) is not None:
        return out
    return np.where(np.any(a == a, axis, **settings), out, np.nan)


implements(np.nansum)(partial(_without_nan, np.sum))
implements(np.nanprod)(partial(_without_nan, np.prod))
implements(np.nanmean)(partial(_without_nan, np.mean))
implements(np.nanvar)(partial(_spread_without_nan, np.var))
implements(np.nanstd)(partial(_spread_without_nan, np.std))
implements(np.nancumsum)(partial(_nan_as, 0, np.cumsum))
implements(np.nancumprod)(partial(_nan_as, 1, np.cumprod))
implements(np.nanmax)(partial(_extreme_without_nan, np.max, -np.inf))
implements(np.nanmin)(partial(_extreme_without_nan, np.min, np.inf))
