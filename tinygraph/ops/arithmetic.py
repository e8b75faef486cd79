"""The arithmetic operators. The engine undoes broadcasting, so the rules need not."""

from __future__ import annotations

import operator

import numpy as np

from ..core.data import Array
from .declare import ufunc

add = ufunc(np.add, lambda g, out, x, y: g, lambda g, out, x, y: g, forward=operator.add)
subtract = ufunc(np.subtract, lambda g, out, x, y: g, lambda g, out, x, y: -g, forward=operator.sub)
multiply = ufunc(
    np.multiply, lambda g, out, x, y: g * y, lambda g, out, x, y: g * x, forward=operator.mul
)
divide = ufunc(
    np.divide,
    lambda g, out, x, y: g / y,
    lambda g, out, x, y: -g * out / y,
    forward=operator.truediv,
)
negative = ufunc(np.negative, lambda g, out, x: -g, forward=operator.neg)
positive = ufunc(np.positive, lambda g, out, x: g, forward=operator.pos)
floor_divide = ufunc(np.floor_divide, forward=operator.floordiv)
remainder = ufunc(
    np.remainder, lambda g, out, x, y: g, lambda g, out, x, y: -g * (x // y), forward=operator.mod
)
fmod = ufunc(np.fmod, lambda g, out, x, y: g, lambda g, out, x, y: -g * np.rint((x - out) / y))


def _power_by_base(g: Array, out: Array, x: Array, y: Array) -> Array:
    if type(y) not in (int, float):
        # x ** 0 is flat at 0 too, where y * x ** (y - 1) would be 0 * inf.
        return g * y * x ** np.where((y == 0) & (x == 0), 1, y - 1.0).astype(out.dtype)
    if y == 0:
        return np.zeros(out.shape, out.dtype)
    if y == 1:
        return g
    return g * y * (x if y == 2 else x ** (y - 1))


def _power_by_exponent(g: Array, out: Array, x: Array, y: Array) -> Array:
    # 0 ** y is flat for y > 0, where out * log(x) would be 0 * -inf.
    return g * out * np.log(np.where((x == 0) & (y > 0), 1, x).astype(out.dtype))


power = ufunc(np.power, _power_by_base, _power_by_exponent, forward=operator.pow)
float_power = ufunc(np.float_power, _power_by_base, _power_by_exponent)
power.cusps = float_power.cusps = lambda out, x, y: np.any(y % 1) and (x == 0) & (y % 1 != 0)
