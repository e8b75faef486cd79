"""Comparisons and other piecewise constant functions, which carry no gradient; and `where`."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from ..core.data import Array
from ..core.dispatch import implements
from ..core.primitive import primitive
from .declare import ufunc

less = ufunc(np.less, forward=operator.lt)
less_equal = ufunc(np.less_equal, forward=operator.le)
greater = ufunc(np.greater, forward=operator.gt)
greater_equal = ufunc(np.greater_equal, forward=operator.ge)
equal = ufunc(np.equal, forward=operator.eq)
not_equal = ufunc(np.not_equal, forward=operator.ne)
bitwise_and, bitwise_or = ufunc(np.bitwise_and), ufunc(np.bitwise_or)
bitwise_xor, invert = ufunc(np.bitwise_xor), ufunc(np.invert)
logical_and, logical_or = ufunc(np.logical_and), ufunc(np.logical_or)
logical_xor, logical_not = ufunc(np.logical_xor), ufunc(np.logical_not)
isfinite, isinf, isnan = ufunc(np.isfinite), ufunc(np.isinf), ufunc(np.isnan)
sign, floor, ceil = ufunc(np.sign), ufunc(np.floor), ufunc(np.ceil)
rint, trunc = ufunc(np.rint), ufunc(np.trunc)

where = primitive(np.where, like=np.where, elementwise=True, selects=True)
where.defvjp(
    None,
    lambda g, out, condition, x, y: np.where(condition, g, 0),
    lambda g, out, condition, x, y: np.where(condition, 0, g),
)


@implements(np.where)
def _where(condition: Array, *branches: Array) -> Any:
    return where(condition, *branches) if branches else np.nonzero(condition)
