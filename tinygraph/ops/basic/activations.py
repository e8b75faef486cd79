"""More activation functions, beside those in `course.py`, and `logsumexp` with its relatives."""

from __future__ import annotations

import math

import numpy as np

from ...common.data import value_of
from ...common.nesting import nesting
from ...engine.op import Array
from ..aliases import Axes, Axis
from ..batching import along_axis
from ..course import sigmoid
from ..declare import implements, primitive, ufunc
from ..operands import as_float, in_float32, operand
from .reductions import as_axes, with_axes


@primitive(name="leaky_relu", elementwise=True)
def _leaky_relu(z: Array, *, slope: float) -> Array:
    return np.maximum(z, slope * z) if 0 < slope <= 1 else np.where(z > 0, z, slope * z)


_leaky_relu.defvjp(lambda g, a, z, slope: g * np.where(z > 0, 1, slope).astype(g.dtype))


def leaky_relu(z: Array, slope: Array | float = 0.01) -> Array:
    """z where it is positive, else `slope * z`."""
    z = operand(z)
    if isinstance(slope, int | float):
        return _leaky_relu(z, slope=float(slope))
    return np.where(z > 0, z, slope * z)


@primitive(elementwise=True)
def softplus(z: Array) -> Array:
    """log(1 + e^z), without overflow."""
    z = as_float(z)
    return np.maximum(z, 0) + np.log1p(np.exp(-np.abs(z)))


softplus.defvjp(lambda g, a, z: g * sigmoid(z))


@primitive(elementwise=True)
def log_sigmoid(z: Array) -> Array:
    """log(sigmoid(z)), without overflow."""
    return np.minimum(z, 0) - np.log1p(np.exp(-np.abs(z)))


log_sigmoid.defvjp(lambda g, out, z: g * sigmoid(-z))


def _peak(z: Array, axis: Axes) -> Array:
    """Subtracting the largest entry changes none of the results below, and keeps exp in range."""
    peak = (np.maximum if z.size else np.add).reduce(z, axis=axis, keepdims=True)
    return np.where(np.isfinite(peak), peak, 0)


@primitive(name="softmax", saturates=True, batch=along_axis)
@in_float32
def softmax_op(z: Array, *, axis: Axes) -> Array:
    e = np.exp(z - _peak(z, axis))
    return e / np.add.reduce(e, axis=axis, keepdims=True)


@primitive(name="log_softmax", batch=along_axis)
@in_float32
def log_softmax_op(z: Array, *, axis: Axes) -> Array:
    z = z - _peak(z, axis)
    return z - np.log(np.add.reduce(np.exp(z), axis=axis, keepdims=True))


@primitive(name="logsumexp", batch=along_axis)
@np.errstate(divide="ignore")
@in_float32
def logsumexp_op(z: Array, *, axis: Axes, keepdims: bool) -> Array:
    peak = _peak(z, axis)
    out = np.log(np.add.reduce(np.exp(z - peak), axis=axis, keepdims=True)) + peak
    return out if keepdims else out.reshape([n for a, n in enumerate(z.shape) if a not in axis])


def _logsumexp_rule(g: Array, out: Array, z: Array, axis: Axes, keepdims: bool) -> Array:
    # An entry of -inf has no weight, even among others like it.
    return np.where(z == -np.inf, 0, with_axes(g, z, axis) * softmax_op(z, axis=axis))


@in_float32
def _softmax_rule(g: Array, a: Array, z: Array, axis: Axes) -> Array:
    return a * (g - np.sum(g * a, axis=axis, keepdims=True))


@in_float32
def _log_softmax_rule(g: Array, out: Array, z: Array, axis: Axes) -> Array:
    return g - np.exp(out) * np.sum(g, axis=axis, keepdims=True)


softmax_op.defvjp(_softmax_rule)
log_softmax_op.defvjp(_log_softmax_rule)
logsumexp_op.defvjp(_logsumexp_rule)


def softmax(z: Array, axis: Axis) -> Array:
    """Probabilities along `axis`: 0 when examples are columns."""
    z = as_float(z)
    return softmax_op(z, axis=as_axes(axis, z.ndim))


def log_softmax(z: Array, axis: Axis) -> Array:
    """log(softmax(z, axis)), without underflow."""
    z = as_float(z)
    return log_softmax_op(z, axis=as_axes(axis, z.ndim))


def logsumexp(z: Array, axis: Axis = None, keepdims: bool = False) -> Array:
    """log(sum(exp(z))), without overflow."""
    z = as_float(z)
    return logsumexp_op(z, axis=as_axes(axis, z.ndim), keepdims=keepdims)


def _difference(x: Array, y: Array, out: Array) -> Array:
    """x - y, which is 0 where both are the same infinity."""
    finite = any(type(n) in (int, float) and math.isfinite(n) for n in (x, y))
    if not (finite or (not nesting.tracing and np.isfinite(value_of(out)).all())):
        same = (x == y) & np.isinf(out)
        x, y = np.where(same, 0, x), np.where(same, 0, y)
    return x - y


# e^x / (e^x + e^y) is the sigmoid of x - y.
logaddexp = ufunc(
    np.logaddexp,
    lambda g, out, x, y: g * sigmoid(_difference(x, y, out)),
    lambda g, out, x, y: g * sigmoid(_difference(y, x, out)),
)
logaddexp2 = ufunc(
    np.logaddexp2,
    lambda g, out, x, y: g * sigmoid(_difference(x, y, out) * math.log(2)),
    lambda g, out, x, y: g * sigmoid(_difference(y, x, out) * math.log(2)),
)
implements(np.logaddexp.reduce)(lambda a, axis=0, *, keepdims=False: logsumexp(a, axis, keepdims))
