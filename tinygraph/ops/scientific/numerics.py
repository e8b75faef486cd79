"""Sampled functions: differences, integrals, interpolation, polynomials and convolution."""

from __future__ import annotations

import operator
from collections.abc import Sequence

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import ArrayLike, DTypeLike

from ...common.messages import describe
from ...engine.op import Array, Op
from ..aliases import Axis
from ..basic.indexing import along, placed
from ..batching import along_axis, each_entry_of
from ..borrowing import borrow, borrowed
from ..declare import direct, implements, primitive
from ..operands import (
    as_float,
    as_tensor,
    cast,
    holds_tensor,
    is_number,
    number_or_operand,
    operand,
)

FIRST, REST = slice(-1), slice(1, None)  # all but the last entry, and all but the first

borrow(np.diff, np.geomspace)
borrow(np.polyval, np.polyadd, np.polysub, np.polyder, np.polyint)


@implements(np.ediff1d)
def _ediff1d(ary: Array, to_end: Array | None = None, to_begin: Array | None = None) -> Array:
    steps = np.diff(operand(ary).ravel())
    parts = [x for x in (to_begin, steps, to_end) if x is not None]
    return np.concatenate(parts, axis=None, dtype=steps.dtype)


# Unwrapping adds whole periods, which is flat wherever it does not jump.
unwrap = direct(np.unwrap, 1, {"discont": None, "axis": -1, "period": None}, batch=along_axis)
unwrap.defvjp(lambda g, out, p, **settings: g)


@implements(np.gradient)
def _gradient(
    f: ArrayLike, *varargs: ArrayLike, axis: Axis = None, edge_order: int = 1
) -> Array | tuple[Array, ...]:
    f = as_float(f)
    axes = normalize_axis_tuple(range(f.ndim) if axis is None else axis, f.ndim)
    spacings = [operand(h) for h in varargs or [1.0]]
    spacings *= len(axes) if len(spacings) == 1 and not spacings[0].ndim else 1
    if len(spacings) != len(axes) or edge_order not in (1, 2):
        raise ValueError("np.gradient needs one spacing for each axis, and an edge_order of 1 or 2")
    slopes = tuple(_slopes(f, h, a, edge_order) for h, a in zip(spacings, axes))
    return slopes[0] if len(slopes) == 1 else slopes


def _slopes(f: Array, spacing: Array, axis: int, edge_order: int) -> Array:
    """The slope of the parabola through each three points, from divided differences."""
    n = f.shape[axis]
    if n <= edge_order or spacing.shape not in ((), (n,)):
        raise ValueError(
            f"np.gradient needs over {edge_order} entries along axis {axis} of {describe(f)}, and "
            "one spacing or a coordinate for each"
        )
    part = lambda x, start, stop=None: along(x, axis, slice(start, stop))
    if not spacing.ndim and edge_order == 1:
        h = cast(spacing, f.dtype)
        ends = (part(f, 1, 2) - part(f, 0, 1)) / h, (part(f, -1) - part(f, -2, -1)) / h
        return np.concatenate([ends[0], (part(f, 2) - part(f, 0, -2)) / (2 * h), ends[1]], axis)
    h = np.diff(spacing) if spacing.ndim else np.broadcast_to(spacing, (n - 1,))
    h = cast(h, f.dtype).reshape([n - 1 if a == axis else 1 for a in range(f.ndim)])
    chords = np.diff(f, axis=axis) / h
    bends = np.diff(chords, axis=axis) / (part(h, 0, -1) + part(h, 1))
    first, last = part(chords, 0, 1), part(chords, -1)
    if edge_order == 2:
        first = first - part(bends, 0, 1) * part(h, 0, 1)
        last = last + part(bends, -1) * part(h, -1)
    return np.concatenate([first, part(chords, 0, -1) + bends * part(h, 0, -1), last], axis)


def trapezoids(y: Array, x: Array | None, dx: Array | float, axis: int) -> tuple[Array, int]:
    """The areas between neighbouring samples, and their axis, counted from the end."""
    y = operand(y)
    axis = normalize_axis_index(axis, y.ndim) - y.ndim
    if x is not None and (x := operand(x)).ndim == 1:
        dx = np.diff(x).reshape((len(x) - 1,) + (1,) * (-axis - 1))
    elif x is not None:
        dx = np.diff(x, axis=axis)
    return dx * (along(y, axis, REST) + along(y, axis, FIRST)) / 2, axis


@implements(np.trapezoid)
def _trapezoid(y: Array, x: Array | None = None, dx: float = 1.0, axis: int = -1) -> Array:
    return np.sum(*trapezoids(y, x, dx, axis))


@implements(np.linspace)
def _linspace(
    start: Array,
    stop: Array,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DTypeLike | None = None,
    axis: int = 0,
) -> Array | tuple[Array, Array | float]:
    start, stop = [x if is_number(x) else as_float(x) for x in (start, stop)]
    span, num = as_float(stop - start), operator.index(num)
    shares = np.linspace(0, 1, num, bool(endpoint), dtype=span.dtype)
    shares = shares.reshape((num,) + (1,) * span.ndim)
    out = np.where(shares == 1, stop, start + shares * span)
    out = np.moveaxis(out, 0, axis) if axis else out
    out = cast(np.floor(out) if np.dtype(dtype).kind in "iu" else out, dtype)
    steps = num - bool(endpoint)
    return (out, span / steps if steps > 0 else np.nan) if retstep else out


@implements(np.logspace, shares=True)
def _logspace(
    start: Array,
    stop: Array,
    num: int = 50,
    endpoint: bool = True,
    base: Array | float = 10.0,
    dtype: DTypeLike | None = None,
    axis: int = 0,
) -> Array:
    start, stop, base = map(number_or_operand, (start, stop, base))
    if np.ndim(base):  # so that the samples' axis comes before those of the base too
        start = np.broadcast_to(start, np.broadcast_shapes(np.shape(start), np.shape(base)))
    out = base ** np.linspace(start, stop, num, endpoint)
    return cast(np.moveaxis(out, 0, axis) if axis else out, dtype)


@implements(np.vander)
def _vander(x: Array, N: int | None = None, increasing: bool = False) -> Array:
    if x.ndim != 1:
        raise ValueError(f"np.vander needs a vector, not {describe(x)}")
    powers = np.arange(len(x) if N is None else operator.index(N))
    return x[:, None] ** (powers if increasing else powers[::-1])


@implements(np.polyfit)
def _polyfit(x: Array, y: Array, *args: object, **kwargs: object) -> Array:
    if holds_tensor([*args, *kwargs.values()]):  # NumPy multiplies by the weights in place
        x, y = as_tensor(x), as_tensor(y)
    return borrowed(np.polyfit)(x, y, *args, **kwargs)


interp = primitive(np.interp, like=np.interp, batch=each_entry_of(0))


def _interp_rule(i: int, g: Array, out: Array, operands: Sequence[Array]) -> Array | None:
    """Each x lies in a segment, whose two ends share its gradient."""
    x, xp, fp = operands
    if len(xp) == 1:
        return np.sum(g).reshape(1) if i == 2 else None
    left = np.clip(np.searchsorted(xp, x, side="right") - 1, 0, len(xp) - 2)
    width = np.diff(xp)[left]
    flat = (x < xp[0]) | (x > xp[-1]) | (width == 0)
    width = np.where(flat, 1, width)
    share = np.where(flat, x >= xp[-1], (np.where(flat, xp[left], x) - xp[left]) / width)
    if i != 2:  # moving the samples to the right is as moving x to the left
        g = g * np.where(flat, 0, np.diff(fp)[left] / width)
        if i == 0:
            return g
        g = -g
    return placed(g * (1 - share), xp.shape, left) + placed(g * share, xp.shape, left + 1)


interp.defvjp_variadic(_interp_rule)


@implements(np.interp)
def _interp(
    x: Array,
    xp: Array,
    fp: Array,
    left: float | None = None,
    right: float | None = None,
    period: float | None = None,
) -> Array:
    x, xp, fp = [as_tensor(a, np.float64) for a in (x, xp, fp)]
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise ValueError(f"np.interp needs two vectors of one length, not {xp.shape}, {fp.shape}")
    if period is not None:
        if period == 0:
            raise ValueError("np.interp: the period must not be zero")
        period, left, right = abs(period), None, None
        x, order = x % period, np.argsort(xp % period)
        xp, fp = (xp % period)[order], fp[order]
        xp = np.concatenate([xp[-1:] - period, xp, xp[:1] + period])
        fp = np.concatenate([fp[-1:], fp, fp[:1]])
    if not np.all(xp[1:] >= xp[:-1]):
        raise ValueError("np.interp needs sample points xp that increase: sort them with argsort")
    out = interp(x, xp, fp)
    out = out if left is None else np.where(x < xp[0], left, out)
    return out if right is None else np.where(x > xp[-1], right, out)


# The mode of these two ops is "full" or "valid".
convolve = primitive(np.convolve, like=np.convolve)


@primitive(basic=True)
def convolve_nd(a: Array, b: Array, *, mode: str, method: str) -> Array:
    from scipy import signal

    if a.ndim == b.ndim == 2 and method == "direct":
        return signal.convolve2d(a, b, mode)  # the same, several times quicker
    return signal.convolve(a, b, mode, method)


def _convolve_rule(op: Op, g: Array, x: Array, other: Array, mode: str, **method: str) -> Array:
    is_larger = mode == "valid" and x.size >= other.size
    return op(g, np.flip(other), mode="full" if is_larger else "valid", **method)


for _op in (convolve, convolve_nd):
    _op.defvjp(
        lambda g, out, a, v, op=_op, **settings: _convolve_rule(op, g, a, v, **settings),
        lambda g, out, a, v, op=_op, **settings: _convolve_rule(op, g, v, a, **settings),
    )


def _sliding(a: Array, v: Array, mode: str, late: bool = False) -> Array:
    """A convolution. If mode "same" cannot be centred, it starts one entry `late` or not."""
    if a.ndim != 1 or v.ndim != 1 or not a.size or not v.size:
        raise ValueError(f"convolution needs two vectors with entries, not {a.shape} and {v.shape}")
    if mode in ("full", "valid"):
        return convolve(a, v, mode=mode)
    if mode != "same":
        raise ValueError(f"mode must be 'full', 'valid' or 'same', not {mode!r}")
    short, long = sorted((len(a), len(v)))
    start = (short - 1 + late) // 2
    return convolve(a, v, mode="full")[start : start + long]


@implements(np.convolve)
def _convolve(a: ArrayLike, v: ArrayLike, mode: str = "full") -> Array:
    return _sliding(np.atleast_1d(operand(a)), np.atleast_1d(operand(v)), mode)


@implements(np.correlate)
def _correlate(a: ArrayLike, v: ArrayLike, mode: str = "valid") -> Array:
    a, v = operand(a), operand(v)
    return _sliding(a, np.flip(v), mode, late=v.size > a.size)
