"""Functions of one or two numbers, applied to every entry."""

from __future__ import annotations

import math
import operator

import numpy as np

from ...engine.op import Array
from ..declare import FUNCTIONS, primitive, ufunc

# An overflow in exp is often harmless, as in 1 / (1 + exp(-z)). If it spoils a gradient, the
# backward pass says so.
exp = ufunc(
    np.exp,
    lambda g, out, x: g * out,
    forward=np.errstate(over="ignore")(np.exp),
    saturates=True,
    latex=r"\exp",
)
log = ufunc(np.log, lambda g, out, x: g / x, latex=r"\log")
log1p = ufunc(np.log1p, lambda g, out, x: g / (1 + x))
sqrt = ufunc(np.sqrt, lambda g, out, x: g / (2 * out), latex=r"\sqrt{#1}")
square = ufunc(np.square, lambda g, out, x: g * 2 * x)
reciprocal = ufunc(np.reciprocal, lambda g, out, x: -g * out**2)
absolute = ufunc(
    np.absolute, lambda g, out, x: g * np.sign(x), forward=operator.abs, latex=r"\left|#1\right|"
)
fabs = ufunc(np.fabs, lambda g, out, x: g * np.sign(x))
cbrt = ufunc(np.cbrt, lambda g, out, x: g / (3 * out**2))
exp2 = ufunc(np.exp2, lambda g, out, x: g * out * math.log(2))
expm1 = ufunc(np.expm1, lambda g, out, x: g * np.exp(x))
log2 = ufunc(np.log2, lambda g, out, x: g / (x * math.log(2)))
log10 = ufunc(np.log10, lambda g, out, x: g / (x * math.log(10)))

sin = ufunc(np.sin, lambda g, out, x: g * np.cos(x), latex=r"\sin")
cos = ufunc(np.cos, lambda g, out, x: -g * np.sin(x), latex=r"\cos")
tan = ufunc(np.tan, lambda g, out, x: g * (1 + out**2), latex=r"\tan")
arcsin = ufunc(np.arcsin, lambda g, out, x: g / np.sqrt(1 - x**2))
arccos = ufunc(np.arccos, lambda g, out, x: -g / np.sqrt(1 - x**2))
arctan = ufunc(np.arctan, lambda g, out, x: g / (1 + x**2))
# Here and in arcsinh and arccosh, a square that overflowed would make the slope a silent 0.
arctan2 = ufunc(
    np.arctan2,
    lambda g, out, y, x: g * (x / np.hypot(x, y)) / np.hypot(x, y),
    lambda g, out, y, x: -g * (y / np.hypot(x, y)) / np.hypot(x, y),
)
deg2rad = FUNCTIONS[np.radians] = ufunc(np.deg2rad, lambda g, out, x: g * (math.pi / 180))
rad2deg = FUNCTIONS[np.degrees] = ufunc(np.rad2deg, lambda g, out, x: g * (180 / math.pi))

sinh = ufunc(np.sinh, lambda g, out, x: g * np.cosh(x), latex=r"\sinh")
cosh = ufunc(np.cosh, lambda g, out, x: g * np.sinh(x), latex=r"\cosh")
arcsinh = ufunc(np.arcsinh, lambda g, out, x: g / np.hypot(x, 1))
arccosh = ufunc(np.arccosh, lambda g, out, x: g / (np.sqrt(x - 1) * np.sqrt(x + 1)))
arctanh = ufunc(np.arctanh, lambda g, out, x: g / (1 - x**2))

copysign = ufunc(np.copysign, lambda g, out, x, y: g * np.sign(x) * np.sign(out), None)


def _share(g: Array, wins: Array, ties: Array) -> Array:
    if isinstance(ties, np.ndarray) and not ties.any():
        return g * wins  # the same, in fewer steps
    return g * (wins + ties * g.dtype.type(0.5))


maximum = ufunc(
    np.maximum,
    lambda g, out, x, y: _share(g, x > y, x == y),
    lambda g, out, x, y: _share(g, y > x, x == y),
    selects=True,
    latex=r"\max",
)
minimum = ufunc(
    np.minimum,
    lambda g, out, x, y: _share(g, x < y, x == y),
    lambda g, out, x, y: _share(g, y < x, x == y),
    selects=True,
    latex=r"\min",
)


@primitive(elementwise=True)
def sinc_derivative(x: Array, *, order: int) -> Array:
    """The derivative of sin(t) / t at t = pi x, times pi to the order."""
    dtype, t = np.result_type(x, 1.0), np.pi * np.asarray(x, float)
    near = np.abs(t) < 0.5 * order
    # Differentiating t f = sin t gives t f(k) = sin(k) t - k f(k-1), which cancels near 0 ...
    far = np.where(near, 1, t)
    waves = np.sin(far), np.cos(far)
    out = waves[0] / far
    for k in range(1, order + 1):
        out = ((-1) ** (k // 2) * waves[k % 2] - k * out) / far
    # ... so the Taylor series serves there.
    out = np.array(out)
    powers = range(order % 2, 16 + 4 * order, 2)
    terms = [(-1) ** ((j + order) // 2) / (math.factorial(j) * (j + order + 1)) for j in powers]
    out[near] = np.polyval(terms[::-1], t[near] ** 2) * t[near] ** (order % 2)
    return (out * np.pi**order).astype(dtype, copy=False)


sinc = FUNCTIONS[np.sinc] = primitive(np.sinc, like=np.sinc, elementwise=True)
sinc.defvjp(lambda g, out, x: g * sinc_derivative(x, order=1))
sinc_derivative.defvjp(lambda g, out, x, order: g * sinc_derivative(x, order=order + 1))
