"""The matrix product."""

from __future__ import annotations

import math

import numpy as np

from ..core.data import Array
from ..core.dispatch import implements
from ..core.messages import describe, name_of
from ..core.primitive import primitive
from .shapes import matrix_transpose


@primitive(like=np.matmul)
def matmul(a: Array, b: Array) -> Array:
    """Of two matrices or stacks of them, or a matrix and a vector, or two vectors."""
    return _product(a, b)


def _product(a: Array, b: Array) -> Array:
    # Over an inner length of 1, as in `W2.T @ dZ2` for one output, np.matmul leaves BLAS out.
    if type(a) is type(b) is np.ndarray and a.ndim == b.ndim == 2 and a.shape[1] == 1 == len(b):
        return np.dot(a, b)
    return a @ b


def _by_left(g: Array, out: Array, a: Array, b: Array) -> Array:
    if b.ndim == 1:
        return g * b if a.ndim == 1 else g.reshape(len(g), 1) * b
    return b @ g if a.ndim == 1 else _product(g, matrix_transpose(b))


def _by_right(g: Array, out: Array, a: Array, b: Array) -> Array:
    if a.ndim == 1:
        return g * a if b.ndim == 1 else a.reshape(len(a), 1) * g
    if a.ndim > 2 and b.ndim == 2:  # one product also does the sum over the stack
        rows = math.prod(a.shape[:-1])
        a, g = a.reshape(rows, len(b)), g.reshape(rows, b.shape[1])
    return _product(matrix_transpose(a), g)


def _misfit(a: Array, b: Array) -> str | None:
    p, q = np.shape(a), np.shape(b)
    what = f"cannot multiply {describe(a, 'the left operand')} by {describe(b, 'the right one')}"
    if not p or not q:
        return f"{what}: use * for a scalar"
    columns, rows = p[-1], q[-min(2, len(q))]
    if columns == rows:
        return f"{what}: the stacks do not broadcast"
    left, right = name_of(a) or "left", name_of(b) or "right"
    fits = [f"{left}.T @ {right}"] if len(p) == 2 and p[0] == rows else []
    fits += [f"{left} @ {right}.T"] if len(q) == 2 and q[1] == columns else []
    fits += [f"{right} @ {left}"] if len(p) == len(q) == 2 and q[1] == p[0] else []
    hint = f"; {' or '.join(fits)} would fit" if fits else ""
    return f"{what}: {columns} columns against {rows} rows{hint}"


matmul.defvjp(_by_left, _by_right)
matmul.misfit = _misfit


@implements(np.matmul)
def _matmul(a: Array, b: Array) -> Array:
    ranks = getattr(a, "ndim", None) or np.ndim(a), getattr(b, "ndim", None) or np.ndim(b)
    if 0 in ranks:
        raise ValueError(f"matmul: {_misfit(a, b)}")
    if 1 not in ranks or max(ranks) <= 2:
        return matmul(a, b)
    # A vector against a stack counts as a row or a column, which is dropped again afterwards.
    if ranks[0] == 1:
        out = matmul(np.reshape(a, (1, len(a))), b)
        return out.reshape(*out.shape[:-2], out.shape[-1])
    out = matmul(a, np.reshape(b, (len(b), 1)))
    return out.reshape(out.shape[:-1])
