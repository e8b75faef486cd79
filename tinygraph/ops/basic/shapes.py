"""Ops that only rearrange, copy or convert entries."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import ArrayLike, DTypeLike

from ...common.data import value_of
from ...common.messages import describe
from ...engine.node import Shape
from ...engine.op import Array, Settings
from ...engine.tensor import Tensor
from ...graph.build import placeholder
from ..aliases import Casting, Ints, Order
from ..batching import to_shape
from ..declare import implements, primitive
from ..operands import as_tensor, cast, is_number, number_or_operand, operand

implements(np.shape)(lambda a: a.shape)
implements(np.real, shares=True)(lambda val: val)
implements(np.real_if_close, shares=True)(lambda a, tol=100: a)
implements(np.conjugate)(lambda x: np.copy(x))
implements(np.ndim)(lambda a: a.ndim)
implements(np.isrealobj)(lambda x: True)
implements(np.iscomplexobj)(lambda x: False)
implements(np.size)(lambda a, axis=None: np.size(placeholder(a), axis))


@implements(np.result_type)
def _result_type(*arrays_and_dtypes: Array | DTypeLike) -> np.dtype:
    def like(x: Tensor) -> np.dtype | float:
        return x.dtype.type().item() if is_number(x) else x.dtype

    return np.result_type(*[like(x) if isinstance(x, Tensor) else x for x in arrays_and_dtypes])


def as_shape(shape: Any) -> Shape:
    """A shape, given as one integer or several, as a tuple of Python integers."""
    several = type(shape) is not int and np.iterable(shape)
    return tuple(map(operator.index, shape if several else (shape,)))


# Shared facts: the result holds the first operand's entries, perhaps in its memory.
_ALIAS: Settings = {"moves": slice(1), "view": True, "linear": True, "basic": True}


@primitive(like=np.copy, elementwise=True, keeps_value=True, view=True, linear=True)
def identity(x: Array, *, order: Order | None = None) -> Array:
    """A new node with the same value. Values never change, so they can share memory."""
    return x if order is None else np.array(x, order=order)


identity.defvjp(lambda g, out, x, order=None: g)


def in_c_order(x: Array) -> Array:
    """For a function whose result is in C order in NumPy, but would not be as it is built here."""
    return x if np.asarray(value_of(x)).flags.c_contiguous else np.copy(x, "C")


@implements(np.copy)
def _copy(a: Array, order: str = "K") -> Array:
    """The memory order of a copy decides later whether a reshape of it is a view."""
    flags = np.asarray(value_of(a)).flags
    in_order = flags.f_contiguous if order == "F" else flags.c_contiguous
    return identity(a) if in_order else identity(a, order=order)


@primitive(like=np.copy, elementwise=True, differentiable=False, keeps_value=True, **_ALIAS)
def stop_gradient(x: Array) -> Array:
    """The same value, through which no gradient flows."""
    return x


@primitive(differentiable=False, view=True, basic=True)
def item(x: Array) -> Array:
    """`t.item()` under `jit`, where the number has to stay part of the graph."""
    return np.asarray(x).item()


@primitive(elementwise=True, keeps_value=True, moves=slice(1), linear=True, basic=True)
def astype(x: Array, *, dtype: np.dtype) -> Array:
    return x.astype(dtype) if hasattr(x, "astype") else np.asarray(x).astype(dtype)[()]


astype.defvjp(lambda g, out, x, dtype: g)


@implements(np.astype, shares=True)
def _astype(x: Array, dtype: DTypeLike, *, casting: Casting = "unsafe", copy: bool = True) -> Array:
    dtype = np.dtype(dtype)
    if dtype.kind not in "biuf" or not np.can_cast(x.dtype, dtype, casting):
        raise TypeError(f"cannot convert {describe(x)} from {x.dtype} to {dtype}")
    if not copy and dtype == x.dtype and not is_number(x):
        return x
    return astype(x if dtype.kind == "f" else stop_gradient(x), dtype=dtype)


def _new_shape(x: Array, shape: Shape) -> Shape:
    return placeholder(x).reshape(shape).shape


@primitive(keeps_value=True, shape=_new_shape, batch=to_shape, **_ALIAS)
def reshape(x: Array, *, shape: Shape) -> Array:
    return x.reshape(shape) if hasattr(x, "reshape") else np.reshape(x, shape)


reshape.defvjp(lambda g, out, x, shape: g.reshape(x.shape))


@implements(np.reshape, view=True)
def _reshape(
    a: Array,
    shape: Ints | None = None,
    order: str = "C",
    *,
    newshape: Ints | None = None,
    copy: bool | None = None,
) -> Array:
    shape = as_shape(newshape if shape is None else shape)  # NumPy 2.0 calls it `newshape`
    if order not in ("C", "F"):
        order = (order or "C").upper()
        # From the strides, which `jit` watches, since here the values depend on the memory order.
        flags = np.lib.stride_tricks.as_strided(placeholder(a), a.shape, a.strides).flags
        if order == "A" or (order == "K" and flags.forc):  # the order that it has in memory
            order = "F" if flags.fnc else "C"
    if order == "F":
        return _reshape(a.T, shape[::-1]).T
    if order != "C":
        raise ValueError(f"reshape: order must be 'C' or 'F' for a tensor, not {order!r}")
    try:
        return reshape(a, shape=shape if min(shape, default=0) >= 0 else _new_shape(a, shape))
    except ValueError:
        raise ValueError(f"cannot reshape {describe(a)} into {shape}") from None


@implements(np.ravel, view=True)
def _ravel(a: Array, order: str = "C") -> Array:
    return _reshape(a, (a.size,), order)


@primitive(
    like=np.transpose,
    shape=lambda x, axes: placeholder(x).transpose(axes).shape,
    batch=lambda op, mapped, x, axes: op(x, axes=(0, *[a + 1 for a in axes])),
    **_ALIAS,
)
def transpose(x: Array, *, axes: tuple[int, ...]) -> Array:
    return x.transpose(axes) if hasattr(x, "transpose") else np.transpose(x, axes)


transpose.defvjp(lambda g, out, x, axes: g.transpose([axes.index(a) for a in range(len(axes))]))


@implements(np.transpose, view=True)
def _transpose(a: Array, axes: Ints | None = None) -> Array:
    axes = tuple(range(a.ndim))[::-1] if axes is None else normalize_axis_tuple(axes, a.ndim)
    return transpose(a, axes=axes)


@implements(np.matrix_transpose, view=True)
def matrix_transpose(x: Array) -> Array:
    if x.ndim < 2:
        raise ValueError(f"matrix_transpose needs two or more axes, not {describe(x)}")
    return x.T if x.ndim == 2 else x.transpose((*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))


@primitive(
    like=np.broadcast_to,
    keeps_value=True,
    view=True,
    linear=True,
    shape=lambda x, shape: np.broadcast_to(placeholder(x), shape).shape,
    batch=to_shape,
)
def broadcast_to(x: Array, *, shape: tuple[int, ...]) -> Array:
    return np.broadcast_to(x, shape)


broadcast_to.defvjp(lambda g, out, x, shape: g)


@implements(np.broadcast_to, view=True)
def _broadcast_to(array: Array, shape: Ints) -> Array:
    return broadcast_to(array, shape=as_shape(shape))


@implements(np.broadcast_arrays, shares=True)
def _broadcast_arrays(*args: ArrayLike) -> tuple[Array, ...]:
    shape = np.broadcast_shapes(*map(np.shape, args))
    return tuple(
        x if np.shape(x) == shape else np.broadcast_to(x, shape) for x in map(operand, args)
    )


# These give tensors, so that `total += t` and `out[i] = t` work on them.


@implements(np.full_like)
def _full_like(
    a: Tensor,
    fill_value: ArrayLike,
    dtype: DTypeLike | None = None,
    order: Order = "K",
    *,
    shape: Ints | None = None,
) -> Array:
    shape, dtype = as_shape(a.shape if shape is None else shape), dtype or a.dtype
    if isinstance(fill_value := number_or_operand(fill_value), Tensor):
        filled = broadcast_to(cast(fill_value, dtype), shape=shape)
        return np.copy(filled, "F" if order == "F" else "C")
    return as_tensor(np.full_like(np.asarray(a._node.value), fill_value, dtype, order, shape=shape))


implements(np.zeros_like, np.empty_like)(lambda a, *args, **kw: _full_like(a, 0, *args, **kw))
implements(np.ones_like)(lambda a, *args, **kwargs: _full_like(a, 1, *args, **kwargs))
implements(np.imag)(lambda val: _full_like(val, 0))
