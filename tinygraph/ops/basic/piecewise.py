"""Functions that choose between values, entry by entry."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from ...engine.op import Array
from ..borrowing import borrow
from ..declare import direct, implements, primitive, ufunc
from ..operands import as_tensor, cast, is_number, number_or_operand, operand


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
isclose = primitive(np.isclose, like=np.isclose, elementwise=True, differentiable=False)
borrow(np.allclose, np.around)


@implements(np.isclose)
def _isclose(
    a: ArrayLike,
    b: ArrayLike,
    rtol: ArrayLike = 1e-5,
    atol: ArrayLike = 1e-8,
    equal_nan: bool = False,
) -> Array:
    return isclose(a, b, rtol, atol, equal_nan=bool(equal_nan))


@implements(np.array_equal)
def _array_equal(a1: ArrayLike, a2: ArrayLike, equal_nan: bool = False) -> bool:
    a, b = operand(a1), operand(a2)
    if a.shape != b.shape:
        return False
    return bool(np.all((a == b) | (np.isnan(a) & np.isnan(b)) if equal_nan else a == b))
