"""Ops that only rearrange, copy or convert entries."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ..core.data import Array
from ..core.dispatch import implements
from ..core.messages import describe
from ..core.primitive import primitive
from ..core.tensor import Number, Tensor, constant

implements(np.shape)(lambda a: a.shape)
implements(np.real, np.conjugate)(lambda val: val)
implements(np.ndim)(lambda a: a.ndim)
implements(np.size)(lambda a, axis=None: np.size(a._value, axis))


def as_shape(shape: Any) -> tuple[int, ...]:
    """A shape, given as one integer or several, as a tuple of Python integers."""
    several = type(shape) is not int and np.iterable(shape)
    return tuple(map(operator.index, shape if several else (shape,)))


@primitive(like=np.copy, elementwise=True)
def identity(x: Array) -> Array:
    """A new node with the same value. Values never change, so they can share memory."""
    return x


identity.defvjp(lambda g, out, x: g)
implements(np.copy)(lambda a, order="K": identity(a))


@implements("stop_gradient")
@primitive(like=np.copy, elementwise=True, differentiable=False)
def stop_gradient(x: Array) -> Array:
    """The same value, through which no gradient flows."""
    return x


@implements("item")
@primitive(differentiable=False)
def item(x: Array) -> Array:
    """`t.item()` under `jit`, where the number has to stay part of the graph."""
    return np.asarray(x).item()


@primitive(elementwise=True)
def astype(x: Array, *, dtype: np.dtype) -> Array:
    return np.asarray(x).astype(dtype)


astype.defvjp(lambda g, out, x, dtype: g)


@implements(np.astype)
def _astype(x: Tensor, dtype: Any, *, casting: Any = "unsafe", copy: bool = True) -> Tensor:
    dtype = np.dtype(dtype)
    if dtype.kind not in "biuf" or not np.can_cast(x.dtype, dtype, casting):
        raise TypeError(f"cannot convert {describe(x)} from {x.dtype} to {dtype}")
    return astype(x if dtype.kind == "f" else stop_gradient(x), dtype=dtype)


def cast(x: Array, dtype: Any) -> Array:
    """`x` in `dtype`. It is left alone if it has that one already, or if `dtype` is None."""
    return x if dtype is None or (x.dtype == dtype and type(x) is not Number) else x.astype(dtype)


@primitive
def reshape(x: Array, *, shape: tuple[int, ...]) -> Array:
    return np.asarray(x).reshape(shape)


reshape.defvjp(lambda g, out, x, shape: g.reshape(x.shape))


@implements(np.reshape)
def _reshape(a: Tensor, shape: Any, order: str = "C", *, copy: bool | None = None) -> Tensor:
    shape = as_shape(shape)
    if order == "F":
        return _reshape(a.T, shape[::-1]).T
    if order != "C":
        raise ValueError(f"reshape: order must be 'C' or 'F' for a tensor, not {order!r}")
    try:
        return reshape(a, shape=a._value.reshape(shape).shape)
    except ValueError:
        raise ValueError(f"cannot reshape {describe(a)} into {shape}") from None


@implements(np.ravel)
def _ravel(a: Tensor, order: str = "C") -> Tensor:
    return _reshape(a, (a.size,), order)


@primitive(like=np.transpose)
def transpose(x: Array, *, axes: tuple[int, ...]) -> Array:
    return np.asarray(x).transpose(axes)


transpose.defvjp(lambda g, out, x, axes: g.transpose([axes.index(a) for a in range(len(axes))]))


@implements(np.transpose)
def _transpose(a: Tensor, axes: Any = None) -> Tensor:
    axes = tuple(range(a.ndim))[::-1] if axes is None else normalize_axis_tuple(axes, a.ndim)
    return transpose(a, axes=axes)


@implements(np.matrix_transpose)
def matrix_transpose(x: Array) -> Array:
    if x.ndim < 2:
        raise ValueError(f"matrix_transpose needs two or more axes, not {describe(x)}")
    return x.T if x.ndim == 2 else x.transpose((*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))


@primitive(like=np.broadcast_to)
def broadcast_to(x: Array, *, shape: tuple[int, ...]) -> Array:
    if math.prod(shape) > 4096 or np.ndim(x) > len(shape):
        return np.broadcast_to(x, shape)
    return np.full(shape, x)  # for few entries, quicker than making a view


broadcast_to.defvjp(lambda g, out, x, shape: g)


@implements(np.broadcast_to)
def _broadcast_to(array: Tensor, shape: Any) -> Tensor:
    return broadcast_to(array, shape=as_shape(shape))


@implements(np.broadcast_arrays)
def _broadcast_arrays(*args: Any) -> tuple[Array, ...]:
    shape = np.broadcast_shapes(*map(np.shape, args))
    return tuple(np.broadcast_to(x, shape) for x in args)


# These give tensors, so that `total += t` and `.at[i].set(t)` work on them.


@implements(np.full_like)
def _full_like(a: Tensor, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Tensor:
    shape, dtype = as_shape(a.shape if shape is None else shape), dtype or a.dtype
    if isinstance(fill_value, Tensor):
        return broadcast_to(cast(fill_value, dtype), shape=shape)
    return constant(np.full(shape, fill_value, dtype))


@implements(np.zeros_like, np.empty_like)
def _zeros_like(a: Tensor, dtype: Any = None, *, shape: Any = None) -> Tensor:
    return _full_like(a, 0, dtype, shape=shape)


@implements(np.ones_like)
def _ones_like(a: Tensor, dtype: Any = None, *, shape: Any = None) -> Tensor:
    return _full_like(a, 1, dtype, shape=shape)
