"""Comparisons and roundings, which carry no gradient, and functions that choose between values."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from ...engine.op import Array
from ..borrowing import borrow
from ..declare import direct, implements, primitive, ufunc
from ..operands import as_tensor, cast, is_number, number_or_operand, operand

less = ufunc(np.less, forward=operator.lt, symbol="<", latex="<")
less_equal = ufunc(np.less_equal, forward=operator.le, symbol="<=", latex=r"\leq")
greater = ufunc(np.greater, forward=operator.gt, symbol=">", latex=">")
greater_equal = ufunc(np.greater_equal, forward=operator.ge, symbol=">=", latex=r"\geq")
equal = ufunc(np.equal, forward=operator.eq, symbol="==", latex="=")
not_equal = ufunc(np.not_equal, forward=operator.ne, symbol="!=", latex=r"\neq")
bitwise_and = ufunc(np.bitwise_and, forward=operator.and_, symbol="&")
bitwise_or = ufunc(np.bitwise_or, forward=operator.or_, symbol="|")
bitwise_xor = ufunc(np.bitwise_xor, forward=operator.xor, symbol="^")
invert = ufunc(np.invert, forward=operator.invert)
logical_and, logical_or = ufunc(np.logical_and), ufunc(np.logical_or)
logical_xor, logical_not = ufunc(np.logical_xor), ufunc(np.logical_not)
isfinite, isinf, isnan = ufunc(np.isfinite), ufunc(np.isinf), ufunc(np.isnan)
sign, floor, ceil = ufunc(np.sign), ufunc(np.floor), ufunc(np.ceil)
rint, trunc = ufunc(np.rint), ufunc(np.trunc)

where = primitive(np.where, like=np.where, elementwise=True, selects=True, moves=slice(1, None))
where.defvjp(
    None,
    lambda g, out, condition, x, y: np.where(condition, g, 0),
    lambda g, out, condition, x, y: np.where(condition, 0, g),
)


@implements(np.where)
def _where(condition: Array, *branches: Array) -> Array | tuple[Array, ...]:
    if not branches:
        return np.nonzero(condition)
    return where(*[x.to_numpy() if hasattr(x, "to_numpy") else x for x in (condition, *branches)])


@implements(np.clip, np._core.umath.clip)  # type: ignore[attr-defined]  # behind `array.clip`
def _clip(
    a: Array,
    a_min: ArrayLike | None = None,
    a_max: ArrayLike | None = None,
    *,
    min: ArrayLike | None = None,
    max: ArrayLike | None = None,
) -> Array:
    if (min is not None or max is not None) and (a_min is not None or a_max is not None):
        raise ValueError("np.clip takes a_min and a_max, or min and max, but not both pairs")
    low, high = a_min if min is None else min, a_max if max is None else max
    a = a if low is None else np.maximum(a, number_or_operand(low))
    return a if high is None else np.minimum(a, number_or_operand(high))


def _ignoring_nan(extreme: np.ufunc, x: Array, y: Array) -> Array:
    x, y = number_or_operand(x), number_or_operand(y)
    return np.where(x != x, y, np.where(y != y, x, extreme(x, y)))


implements(np.fmax)(lambda x, y: _ignoring_nan(np.maximum, x, y))
implements(np.fmin)(lambda x, y: _ignoring_nan(np.minimum, x, y))


@implements(np.select)
def _select(
    condlist: Sequence[ArrayLike], choicelist: Sequence[ArrayLike], default: ArrayLike = 0
) -> Array:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError("np.select needs one choice for each condition, and at least one")
    out, *choices = map(number_or_operand, (default, *choicelist))
    if is_number(out) and is_number(choices[-1]):  # these two alone would give 64 bits
        out = cast(operand(out), np.result_type(out, *choices))
    for condition, choice in zip(condlist[::-1], choices[::-1]):
        out = np.where(operand(condition), choice, out)
    return out


@implements(np.piecewise)
def _piecewise(
    x: Array,
    condlist: Sequence[Array],
    funclist: Sequence[Callable[..., Array] | Array | float],
    *args: object,
    **kw: object,
) -> Array:
    x, conditions = as_tensor(x), operand(condlist).astype(bool)
    conditions = conditions[None] if conditions.ndim == x.ndim else conditions
    if len(funclist) - len(conditions) not in (0, 1):
        raise ValueError("np.piecewise needs a function for each condition, and one more at most")
    out = np.zeros_like(x)
    for condition, f in zip([*conditions, ~np.any(conditions, 0)], funclist):
        if not callable(f):
            out[condition] = f
        elif (part := x[condition]).size:
            out[condition] = f(part, *args, **kw)
    return out


heaviside = ufunc(np.heaviside, None, lambda g, out, x, at_zero: np.where(x == 0, g, 0))


@implements(np.nan_to_num, shares=True)
def _nan_to_num(
    x: Array,
    copy: bool = True,
    nan: float = 0.0,
    posinf: float | None = None,
    neginf: float | None = None,
) -> Array:
    if x.dtype.kind != "f":
        return np.copy(x) if copy else x
    largest = float(np.finfo(x.dtype).max)
    out: Array = np.where(x == np.inf, largest if posinf is None else posinf, x)
    out = np.where(x == -np.inf, -largest if neginf is None else neginf, out)
    out = np.where(np.isnan(x), nan, out)
    if not copy and x.ndim:
        x[...] = out
        return x
    return out


round_ = direct(np.round, 1, {"decimals": 0}, elementwise=True, differentiable=False)
_TOLERANCES = {"rtol": 1e-5, "atol": 1e-8, "equal_nan": False}
isclose = direct(np.isclose, 4, _TOLERANCES, elementwise=True, differentiable=False)
borrow(np.allclose, np.around)


@implements(np.array_equal)
def _array_equal(a1: ArrayLike, a2: ArrayLike, equal_nan: bool = False) -> bool:
    a, b = operand(a1), operand(a2)
    if a.shape != b.shape:
        return False
    return bool(np.all((a == b) | (np.isnan(a) & np.isnan(b)) if equal_nan else a == b))
