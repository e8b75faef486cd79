"""Sums, means and extremes over axes."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import ArrayLike, DTypeLike

from ...engine.op import Array, Op, Settings
from ...engine.tensor import Tensor
from ..aliases import Axes, Axis, Function
from ..declare import implements, primitive
from ..operands import as_float, cast, in_float32, operand
from .shapes import broadcast_to


def as_axes(axis: Axis, ndim: int) -> Axes:
    """`axis` in the one form that ops see: a sorted tuple without negative numbers."""
    if axis is None:
        return tuple(range(ndim))
    if ndim == 0 and axis in (0, -1):  # NumPy lets a scalar be reduced along these
        return ()
    if type(axis) is int:
        return (normalize_axis_index(axis, ndim),)
    return tuple(sorted(normalize_axis_tuple(axis, ndim)))


def with_axes(reduced: Array, x: Array, axis: Axes) -> Array:
    """A reduction of `x`, or its gradient, in a shape that broadcasts against `x`."""
    if reduced.ndim in (0, x.ndim):
        return reduced
    return reduced.reshape([1 if a in axis else n for a, n in enumerate(x.shape)])


def spread(g: Array, x: Array, axis: Axes) -> Array:
    """The gradient of a sum, for each entry that went into it."""
    g = with_axes(g, x, axis) if g.ndim else g
    if isinstance(g, Tensor) or x.size > 4096:
        return broadcast_to(g, shape=x.shape)
    return np.full(x.shape, g)  # for few entries, quicker than making a view


def count(x: Array, axis: Axes) -> int:
    return math.prod([x.shape[a] for a in axis])


def reduction(
    function: Function, forward: Callable[..., Array], *aliases: Function, **facts: object
) -> Op:
    """The op for a NumPy reduction. Its settings are `axis`, as a tuple, and `keepdims`."""
    op = primitive(forward, function.__name__, like=function, reduces=True, **facts)

    def reduce(
        a: Array,
        axis: Axis = None,
        dtype: DTypeLike | None = None,
        *,
        keepdims: bool = False,
        initial: ArrayLike | None = None,
        where: ArrayLike = True,
    ) -> Array:
        if dtype is not None or not isinstance(a, Tensor) or a._node.weak:
            a = cast(operand(a), dtype)
        settings = {"axis": as_axes(axis, a.ndim), "keepdims": bool(keepdims)}
        if initial is None and where is True:
            out = op(a, **settings)
        else:
            out = _reduce_where(op, a, settings, initial, where)
        return out if dtype is None else cast(out, dtype)

    implements(function, *aliases)(reduce)
    if isinstance(getattr(forward, "__self__", None), np.ufunc):
        implements(forward)(lambda a, axis=0, *args, **kwargs: reduce(a, axis, *args, **kwargs))
    return op


def _reduce_where(
    op: Op, a: Array, settings: Settings, initial: ArrayLike | None, where: ArrayLike
) -> Array:
    """A reduction with NumPy's `initial` and `where`."""
    where = where if where is True else np.broadcast_to(where, a.shape)
    if op is mean:
        if initial is not None:
            raise TypeError("np.mean takes no initial value")
        return _mean_where(as_float(a), where, **settings)
    ufunc = op.forward.__self__  # type: ignore[attr-defined]
    if ufunc.identity is not None:
        out = op(a if where is True else np.where(where, a, ufunc.identity), **settings)
        return out if initial is None else ufunc(out, cast(operand(initial), out.dtype))
    if initial is None:
        raise ValueError(f"np.{op.name} needs `initial` together with `where`")
    initial = cast(operand(initial), a.dtype)
    if not count(a, settings["axis"]):
        return sum_(a, **settings) + initial
    return ufunc(op(a if where is True else np.where(where, a, initial), **settings), initial)


@in_float32
def _mean_where(a: Array, where: Array, **over: object) -> Array:
    return sum_(np.where(where, a, 0), **over) / sum_(where.astype(a.dtype), **over)


def to_last(x: Array, axis: Axes) -> Array:
    """`x` with the given axes merged into one, which comes last."""
    kept = [a for a in range(x.ndim) if a not in axis]
    if axis == (x.ndim - 1,):
        return x
    return x.transpose([*kept, *axis]).reshape([*[x.shape[a] for a in kept], count(x, axis)])


def _mean(x: Array, *, axis: Axes, keepdims: bool) -> Array:
    if x.dtype.kind != "f":
        x = x.astype(np.float64)
    elif x.dtype.itemsize == 2:
        return in_float32(_mean)(x, axis=axis, keepdims=keepdims)
    return sum_.forward(x, axis, keepdims=keepdims) / count(x, axis)


def _mean_rule(g: Array, out: Array, x: Array, axis: Axes, keepdims: bool) -> Array:
    n = count(x, axis)
    return spread(g / n if g.dtype.itemsize > 2 else in_float32(np.divide)(g, n), x, axis)


@in_float32
def _to_the_extremes(g: Array, out: Array, x: Array, axis: Axes, keepdims: bool) -> Array:
    chosen = (x == with_axes(out, x, axis)).astype(x.dtype)
    return chosen * (with_axes(g, x, axis) / np.sum(chosen, axis=axis, keepdims=True))


sum_ = reduction(np.sum, np.add.reduce, linear=True, sums=True, latex=r"\sum")
sum_.defvjp(lambda g, out, x, axis, keepdims: spread(g, x, axis))
mean = reduction(np.mean, _mean, linear=True, sums=True, basic=False)
mean.defvjp(_mean_rule)
max_ = reduction(np.max, np.maximum.reduce, np.amax, selects=True, latex=r"\max")
max_.defvjp(_to_the_extremes)
min_ = reduction(np.min, np.minimum.reduce, np.amin, selects=True, latex=r"\min")
min_.defvjp(_to_the_extremes)
all_ = reduction(np.all, np.logical_and.reduce, differentiable=False)
any_ = reduction(np.any, np.logical_or.reduce, differentiable=False)
