"""`dot` and its relatives, all by way of the matrix product or of `einsum`."""

from __future__ import annotations

import operator
from collections.abc import Sequence

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import ArrayLike

from ...common.messages import describe
from ...engine.op import Array
from ..aliases import Ints
from ..declare import implements
from ..operands import as_tensor, cast, operand
from .einsum import arranged, contract, letters


@implements(np.tensordot)
def _tensordot(a: ArrayLike, b: ArrayLike, axes: int | Sequence[Ints] = 2) -> Array:
    a, b = operand(a), operand(b)
    pair = axes if np.iterable(axes) else (range(-operator.index(axes), 0), range(axes))
    of_a, of_b = [normalize_axis_tuple(own, x.ndim) for own, x in zip(pair, (a, b), strict=True)]
    summed = [a.shape[i] for i in of_a]
    if summed != [b.shape[i] for i in of_b]:
        raise ValueError(
            f"cannot contract axes {of_a} of {describe(a, 'the left operand')} with axes {of_b} of "
            f"{describe(b, 'the right one')}"
        )
    labels = letters()
    p = [next(labels) for _ in a.shape]
    q = [p[of_a[of_b.index(i)]] if i in of_b else next(labels) for i in range(b.ndim)]
    output = [label for label in p + q if (label in p) != (label in q)]
    return contract([as_tensor(a), as_tensor(b)], ["".join(p), "".join(q)], "".join(output))


@implements(np.dot)
def _dot(a: ArrayLike, b: ArrayLike) -> Array:
    a, b = operand(a), operand(b)
    if not a.ndim or not b.ndim:
        return a * b
    return a @ b if b.ndim <= 2 else _tensordot(a, b, (-1, -2))


@implements(np.inner)
def _inner(a: ArrayLike, b: ArrayLike, /) -> Array:
    a, b = operand(a), operand(b)
    return _tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else a * b


@implements(np.vdot)
def _vdot(a: ArrayLike, b: ArrayLike, /) -> Array:
    return operand(a).ravel() @ operand(b).ravel()


@implements(np.vecdot, np.linalg.vecdot)
def _vecdot(a: ArrayLike, b: ArrayLike, /, *, axis: int = -1, keepdims: bool = False) -> Array:
    a, b = np.moveaxis(operand(a), axis, -1), np.moveaxis(operand(b), axis, -1)
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(f"vecdot: the vectors have {a.shape[-1]} and {b.shape[-1]} entries")
    out = cast(np.sum(a * b, axis=-1), np.result_type(a.dtype, b.dtype))
    return np.expand_dims(out, axis) if keepdims else out


@implements(np.outer)
def _outer(a: ArrayLike, b: ArrayLike) -> Array:
    a, b = operand(a), operand(b)
    return a.reshape(a.size, 1) @ b.reshape(1, b.size)


def _outer_of(ufunc: np.ufunc) -> None:
    @implements(ufunc.outer)
    def outer(a: ArrayLike, b: ArrayLike, /) -> Array:
        a, b = operand(a), operand(b)
        return ufunc(a.reshape(a.shape + (1,) * b.ndim), b)


for _ufunc in (np.add, np.subtract, np.multiply, np.divide, np.power, np.maximum, np.minimum):
    _outer_of(_ufunc)


@implements(np.kron)
def _kron(a: ArrayLike, b: ArrayLike) -> Array:
    a, b = operand(a), operand(b)
    ndim = max(a.ndim, b.ndim)
    p, q = (1,) * (ndim - a.ndim) + a.shape, (1,) * (ndim - b.ndim) + b.shape
    interleaved = [axis + offset for axis in range(ndim) for offset in (0, ndim)]
    return arranged(_outer(a, b).reshape(p + q), interleaved, tuple(map(operator.mul, p, q)))


@implements(np.cross)
def _cross(
    a: ArrayLike,
    b: ArrayLike,
    axisa: int = -1,
    axisb: int = -1,
    axisc: int = -1,
    axis: int | None = None,
) -> Array:
    if axis is not None:
        axisa = axisb = axisc = axis
    u, v = [*np.moveaxis(operand(a), axisa, 0)], [*np.moveaxis(operand(b), axisb, 0)]
    if len(u) not in (2, 3) or len(v) not in (2, 3):
        raise ValueError(f"cross needs vectors of 2 or 3 entries, not {len(u)} and {len(v)}")
    if len(u) == len(v) == 2:
        return u[0] * v[1] - u[1] * v[0]
    p, q = [*u, 0], [*v, 0]
    return np.stack([p[i] * q[j] - p[j] * q[i] for i, j in ((1, 2), (2, 0), (0, 1))], axisc)
