"""Lengths of vectors and matrices. At zero their slope is 0, like that of `abs`."""

from __future__ import annotations

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ...common.messages import describe
from ...engine.op import Array, Settings
from ...engine.tensor import Tensor
from ..aliases import Axes, Axis, Ord
from ..basic.reductions import as_axes, sum_, with_axes
from ..batching import along_axis
from ..borrowing import borrow
from ..declare import implements, primitive, ufunc
from ..operands import as_float, in_float32


@primitive(elementwise=True)
def over_size(x: Array, size: Array) -> Array:
    """x / size, where a size of 0 counts as 1, so that the zero vector has direction 0.

    The rule for `size` makes no such exception. So a second derivative at the kink is NaN, and not
    a wrong 0.
    """
    return x / (size + (size == 0))


over_size.defvjp(
    lambda g, out, x, size: over_size(g, size), lambda g, out, x, size: -g * out / size
)


def _at_zero(out: Array, *operands: Array) -> Array:
    return out == 0


hypot = ufunc(
    np.hypot,
    lambda g, out, x, y: g * over_size(x, out),
    lambda g, out, x, y: g * over_size(y, out),
    cusps=_at_zero,
)


def _scaled(x: Array, axis: Axes, keepdims: bool) -> tuple[Array, Array]:
    """`x` over its largest entry, whose powers are then in range; and that entry, as reduced."""
    top = np.max(np.abs(x), axis, keepdims=keepdims, initial=0)
    top = np.where((top > 0) & (top < np.inf), top, 1)
    return x / with_axes(top, x, axis), top


def _sum_of_squares(x: Array, axis: Axes, keepdims: bool) -> Array:
    if len(axis) == x.ndim and not keepdims:
        return np.vdot(x, x)
    return sum_(x * x, axis=axis, keepdims=keepdims)


@primitive(cusps=_at_zero, batch=along_axis)
@np.errstate(over="ignore")
@in_float32
def length(x: Array, *, axis: Axes, keepdims: bool, count: float) -> Array:
    """sqrt(sum(x ** 2) / count): the Euclidean norm for a count of 1, and the core of `np.std`."""
    total = _sum_of_squares(x, axis, keepdims)
    limits = np.finfo(x.dtype)
    in_range = (total > limits.tiny / limits.eps) & (total < np.inf)
    # Compiled code always scales: a test would send it back to Python at every zero vector.
    if not isinstance(x, Tensor) and (in_range.all() if in_range.ndim else in_range):
        return np.sqrt(total if count == 1 else total / count)
    x, top = _scaled(x, axis, keepdims)
    return top * np.sqrt(_sum_of_squares(x, axis, keepdims) / count)


@in_float32
def _length_rule(g: Array, out: Array, x: Array, axis: Axes, keepdims: bool, count: float) -> Array:
    return x * with_axes(over_size(g if count == 1 else g / count, out), x, axis)


length.defvjp(_length_rule)


@primitive(cusps=_at_zero, batch=along_axis)
@in_float32
def p_norm(x: Array, *, p: float, axis: Axes, keepdims: bool) -> Array:
    x, top = _scaled(x, axis, keepdims)
    return top * sum_(np.abs(x) ** p, axis=axis, keepdims=keepdims) ** (1 / p)


def _p_norm_rule(g: Array, out: Array, x: Array, p: float, axis: Axes, keepdims: bool) -> Array:
    unit = over_size(x, with_axes(out, x, axis))
    return with_axes(g, x, axis) * np.sign(unit) * np.abs(unit) ** (p - 1)


p_norm.defvjp(_p_norm_rule)


@implements(np.linalg.vector_norm)
def _vector_norm(x: Array, /, *, axis: Axis = None, keepdims: bool = False, ord: Ord = 2) -> Array:
    x = as_float(x)
    over: Settings = {"axis": as_axes(axis, x.ndim), "keepdims": bool(keepdims)}
    if isinstance(ord, str):
        raise ValueError(f"ord={ord!r} is for matrices, not for a norm over one axis")
    if ord is None or ord == 2:
        return length(x, count=1, **over)
    if ord == 0:
        return np.sum(x != 0, **over).astype(x.dtype)
    if ord == 1:
        return np.sum(np.abs(x), **over)
    if abs(ord) == np.inf:
        return (np.max if ord > 0 else np.min)(np.abs(x), **over)
    return p_norm(x, p=float(ord), **over)


@implements(np.linalg.norm)
def _norm(x: Array, ord: Ord = None, axis: Axis = None, keepdims: bool = False) -> Array:
    if ord is None and axis is None:
        return _vector_norm(x, keepdims=keepdims)
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    if len(axes) not in (1, 2):
        raise ValueError(f"norm works over one or two axes: give `axis` for {describe(x)}")
    if len(axes) == 1 or ord is None or ord in ("fro", "f"):
        return _vector_norm(x, axis=axes, keepdims=keepdims, ord=ord if len(axes) == 1 else 2)
    matrices = np.moveaxis(as_float(x), axes, (-2, -1))
    if ord in ("nuc", 2, -2):
        sizes = np.linalg.svd(matrices, compute_uv=False)
    elif ord in (1, -1, np.inf, -np.inf):
        sizes = np.sum(np.abs(matrices), axis=-2 if abs(ord) == 1 else -1)
    else:
        raise ValueError(f"there is no matrix norm with ord={ord!r}")
    out = (np.sum if ord == "nuc" else np.max if ord > 0 else np.min)(sizes, axis=-1)
    return np.expand_dims(out, axes) if keepdims else out


borrow(np.linalg.matrix_norm)
