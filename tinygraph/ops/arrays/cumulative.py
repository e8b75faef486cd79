"""Running sums, running products and `prod`. The rules hold at zeros too, to any order."""

from __future__ import annotations

import numpy as np
from numpy.typing import DTypeLike

from ...common.messages import describe
from ...engine.op import Array, Op
from ...engine.tensor import Tensor
from ..aliases import Axes, Function
from ..basic.indexing import along
from ..basic.reductions import reduction, to_last, with_axes
from ..batching import along_axis
from ..declare import implements, primitive
from ..operands import cast, flat_or_axis, in_float32


def _running(function: Function, ufunc: np.ufunc, **facts: bool) -> Op:
    op = primitive(function, function.__name__, like=function, batch=along_axis, **facts)

    @implements(function)
    def running(a: Array, axis: int | None = None, dtype: DTypeLike | None = None) -> Array:
        a, axis = flat_or_axis(a, axis)
        return cast(op(cast(a, dtype), axis=axis), dtype)

    implements(ufunc.accumulate)(lambda a, axis=0, dtype=None: running(a, axis, dtype))

    name = function.__name__.replace("cum", "cumulative_")  # these are new in NumPy 2.1

    @implements(getattr(np, name, f"np.{name}"))
    def cumulative(
        x: Array,
        /,
        *,
        axis: int | None = None,
        dtype: DTypeLike | None = None,
        include_initial: bool = False,
    ) -> Array:
        if axis is None and x.ndim > 1:
            raise ValueError(f"np.{name} needs an `axis` for {describe(x)}")
        out = running(x, axis, dtype)
        if not include_initial:
            return out
        widths = [(int(a == (axis or 0) % out.ndim), 0) for a in range(out.ndim)]
        return np.pad(out, widths, constant_values=ufunc.identity)

    return op


def _reversed(x: Array, axis: int) -> Array:
    return along(x, axis, slice(None, None, -1))


@in_float32
def _sums_from_the_end(x: Array, axis: int) -> Array:
    return _reversed(cumsum(_reversed(x, axis), axis=axis), axis)


def _can_divide(products: Array, factors: Array) -> bool:
    """Whether the quick formula, a product over one of its factors, is safe.

    On tensors it never is: its own derivatives cancel badly, and a replay may meet a zero.
    """
    if isinstance(factors, Tensor):
        return False
    size, limits = np.abs(products), np.finfo(products.dtype)
    return bool(((size > limits.tiny / limits.eps) & (size < limits.max * limits.eps)).all())


def _delayed(x: Array, steps: int, fill: int) -> Array:
    """`x` moved along its last axis, with `fill` coming in."""
    start = np.full((*x.shape[:-1], min(steps, x.shape[-1])), fill, x.dtype)
    return np.concatenate([start, x[..., :-steps]], -1)


def _products_before(x: Array) -> Array:
    return cumprod(_delayed(x, 1, 1), axis=x.ndim - 1)


def _cumprod_rule(g: Array, out: Array, x: Array, axis: int) -> Array:
    if _can_divide(out, x):
        return _sums_from_the_end(g * out, axis) / x
    # Entry i gets out[i - 1] * s[i], where s[i] = g[i] + x[i + 1] * s[i + 1]. The recurrence is
    # solved backwards, for all i at once, by doubling its reach.
    s, factor = [np.swapaxes(a, axis, -1)[..., ::-1] for a in (g, x)]
    factor, reach = _delayed(factor, 1, 0), 1
    while reach < x.shape[axis]:
        s, factor = s + factor * _delayed(s, reach, 0), factor * _delayed(factor, reach, 0)
        reach *= 2
    return np.swapaxes(_delayed(np.swapaxes(out, axis, -1), 1, 1) * s[..., ::-1], axis, -1)


def _prod_rule(g: Array, out: Array, x: Array, axis: Axes, keepdims: bool) -> Array:
    """Each entry gets the product of the others."""
    if _can_divide(out, x):
        return with_axes(g * out, x, axis) / x
    rows = to_last(x, axis)
    others = _products_before(rows) * _products_before(rows[..., ::-1])[..., ::-1]
    order = [*[a for a in range(x.ndim) if a not in axis], *axis]
    others = others.reshape([x.shape[a] for a in order]).transpose(np.argsort(order))
    return with_axes(g, x, axis) * others


cumsum = _running(np.cumsum, np.add, linear=True, sums=True)
cumsum.defvjp(lambda g, out, x, axis: _sums_from_the_end(g, axis))
cumprod = _running(np.cumprod, np.multiply)
cumprod.defvjp(_cumprod_rule)
prod = reduction(np.prod, np.multiply.reduce, latex=r"\prod")
prod.defvjp(_prod_rule)
