"""Functions of one or two numbers, applied to every entry."""

from __future__ import annotations

import numpy as np

from ..core.data import Array
from .declare import ufunc

# An overflow in exp is often harmless, as in 1 / (1 + exp(-z)). If it spoils a gradient, the
# backward pass says so.
exp = ufunc(np.exp, lambda g, out, x: g * out, forward=np.errstate(over="ignore")(np.exp))
log = ufunc(np.log, lambda g, out, x: g / x)
log1p = ufunc(np.log1p, lambda g, out, x: g / (1 + x))
sqrt = ufunc(np.sqrt, lambda g, out, x: g / (2 * out))
square = ufunc(np.square, lambda g, out, x: g * 2 * x)
reciprocal = ufunc(np.reciprocal, lambda g, out, x: -g * out**2)
tanh = ufunc(np.tanh, lambda g, a, z: g * (1 - a**2))
absolute = ufunc(np.absolute, lambda g, out, x: g * np.sign(x))


def _share(g: Array, wins: Array, ties: Array) -> Array:
    return g * (wins + ties * g.dtype.type(0.5))


maximum = ufunc(
    np.maximum,
    lambda g, out, x, y: _share(g, x > y, x == y),
    lambda g, out, x, y: _share(g, y > x, x == y),
    selects=True,
)
minimum = ufunc(
    np.minimum,
    lambda g, out, x, y: _share(g, x < y, x == y),
    lambda g, out, x, y: _share(g, y < x, x == y),
    selects=True,
)
