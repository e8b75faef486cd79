"""Inverses, linear systems, determinants and powers, of matrices or stacks of them."""

from __future__ import annotations

import operator
from types import EllipsisType

import numpy as np
from numpy.typing import ArrayLike

from ...common.messages import describe
from ...engine.op import Array, Op
from ..aliases import Ord
from ..basic.shapes import stop_gradient
from ..batching import solving, unchanged
from ..borrowing import borrow
from ..declare import implements, primitive
from ..operands import as_float, cast, operand
from .decompositions import matrices, named_tuple, symmetric


def _each(scalars: Array) -> Array:
    """One number per matrix, in a shape that broadcasts against the stack."""
    return scalars.reshape((*scalars.shape, 1, 1)) if scalars.ndim else scalars


inv = primitive(np.linalg.inv, like=np.linalg.inv, batch=unchanged)
inv.defvjp(lambda g, out, a: -(out.mT @ g @ out.mT))
implements(np.linalg.inv)(lambda a: inv(matrices("inv", a, square=True)))

solve = primitive(np.linalg.solve, like=np.linalg.solve, batch=solving)  # b is a matrix
solve.defvjp(lambda g, x, a, b: -solve(a.mT, g) @ x.mT, lambda g, x, a, b: solve(a.mT, g))


def solved_by(op: Op, a: Array, b: Array, **settings: int) -> Array:
    """Apply an op that solves a @ x = b for a matrix b. Here b may also be a vector."""
    if not b.ndim or b.shape[-min(b.ndim, 2)] != a.shape[-1]:
        raise ValueError(f"{op.name}: {describe(b, 'the right side')} does not fit {describe(a)}")
    return op(a, b[:, None], **settings)[..., 0] if b.ndim == 1 else op(a, b, **settings)


@implements(np.linalg.solve)
def _solve(a: Array, b: Array) -> Array:
    return solved_by(solve, matrices("solve", a, square=True), operand(b))


@primitive(batch=unchanged)
def cofactors(a: Array) -> Array:
    """The derivative of the determinant: det(a) * inv(a).T, but singular matrices have it too."""
    a = np.asarray(a)
    determinant = np.linalg.det(a)
    if np.all(np.abs(determinant) > np.sqrt(np.finfo(a.dtype).tiny)) or not np.isfinite(a).all():
        return _each(determinant) * np.linalg.inv(a).mT
    u, s, vt = np.linalg.svd(a)
    others = np.prod(np.where(np.eye(a.shape[-1], dtype=bool), 1, s[..., None, :]), -1)
    return _each(np.linalg.det(u @ vt)) * (u * others[..., None, :]) @ vt


def _cofactors_rule(g: Array, out: Array, a: Array) -> Array:
    size = lambda x: np.max(np.abs(x), axis=(-2, -1), initial=0)
    determinant = det(a)
    if np.all(np.abs(determinant) > np.finfo(a.dtype).eps ** (1 / 3) * size(a) * size(out)):
        inverse = out / _each(determinant)  # transposed
        return np.sum(g * inverse, axis=(-2, -1), keepdims=True) * out - out @ g.mT @ inverse
    # Near a singular matrix those two terms cancel. This is exact, at n times the cost.
    # The cofactors of one row are linear in each other row: replace those by g's, one at a time.
    row = np.eye(a.shape[-1], dtype=bool)[:, :, None]
    replaced = np.where(row, g[..., None, :, :], a[..., None, :, :])
    return np.sum(np.where(row, 0, cofactors(replaced)), axis=-3)


det = primitive(np.linalg.det, like=np.linalg.det, latex=r"\det", batch=unchanged)
det.defvjp(lambda g, out, a: _each(g) * cofactors(a))
cofactors.defvjp(_cofactors_rule)
implements(np.linalg.det)(lambda a: det(matrices("det", a, square=True)))


@primitive(batch=lambda op, mapped, a: np.swapaxes(op(a), 0, 1))
def slogdet(a: Array) -> Array:
    """The sign of the determinant and the logarithm of its size, along a new first axis."""
    return np.array(np.linalg.slogdet(np.asarray(a)))


slogdet.defvjp(lambda g, out, a: _each(g[1]) * inv(a).mT)


@implements(np.linalg.slogdet)
def _slogdet(a: Array) -> tuple[Array, ...]:
    both = slogdet(matrices("slogdet", a, square=True))
    return named_tuple(np.linalg.slogdet, stop_gradient(both)[0], both[1])


pinv = primitive(np.linalg.pinv, like=np.linalg.pinv, batch=unchanged)


def _pinv_rule(g: Array, p: Array, a: Array, rcond: float) -> Array:
    # Golub and Pereyra's formula, for changes that keep the rank.
    if a.shape[-2] < a.shape[-1]:  # as a tall matrix, no product below is larger than a
        return _pinv_rule(g.mT, p.mT, a.mT, rcond).mT
    beyond_rows = g.mT - a @ (p @ g.mT)
    beyond_columns = g.mT - g.mT @ (p @ a)
    return beyond_rows @ (p @ p.mT) + p.mT @ (p @ beyond_columns - g @ p.mT)


pinv.defvjp(_pinv_rule)


def _rounding(a: Array) -> float:
    """Singular values below this share of the largest are rounding errors."""
    return max(a.shape[-2:]) * float(np.finfo(a.dtype).eps)


@implements(np.linalg.pinv)
def _pinv(
    a: Array,
    rcond: float | None = None,
    hermitian: bool = False,
    *,
    rtol: float | EllipsisType | None = ...,
) -> Array:
    if rcond is not None and rtol is not ...:
        raise ValueError("pinv takes rcond or rtol, not both")
    a = matrices("pinv", a, square=hermitian)
    a = symmetric(a, "L") if hermitian else a
    if rcond is None:
        rcond = 1e-15 if rtol is ... else _rounding(a) if rtol is None else rtol
    if type(rcond) in (int, float) and rcond <= max(_rounding(a), 1e-15):
        return pinv(a, rcond=rcond)
    u, s, vt = np.linalg.svd(a, full_matrices=False)
    kept = s > operand(rcond)[..., None] * s[..., :1]
    if np.all(kept == (s > _rounding(a) * s[..., :1])):
        return pinv(a, rcond=_rounding(a))
    # The cutoff drops true singular values, which the formula above knows nothing of.
    return (vt.mT * np.where(kept, 1 / np.where(kept, s, 1), 0)[..., None, :]) @ u.mT


@implements(np.linalg.lstsq)
def _lstsq(
    a: ArrayLike, b: ArrayLike, rcond: float | None = None
) -> tuple[Array, Array, Array | np.int32, Array]:
    a, b = matrices("lstsq", a), as_float(b)
    if a.ndim != 2 or b.ndim not in (1, 2) or len(a) != len(b):
        raise ValueError(f"lstsq: {describe(b, 'the right side')} does not fit {describe(a)}")
    a = cast(a, np.result_type(a.dtype, b.dtype))
    rcond = _rounding(a) if rcond is None else float(np.finfo(a.dtype).eps) if rcond < 0 else rcond
    x = _pinv(a, rcond) @ b
    s = np.linalg.svd(a, compute_uv=False)
    rank = np.sum(s > rcond * s[:1]).astype(np.int32)
    if len(a) > a.shape[1] == rank:
        return x, np.atleast_1d(np.sum(np.square(a @ x - b), axis=0)), rank, s
    return x, np.empty(0, x.dtype), rank, s


@implements(np.linalg.matrix_power, shares=True)  # the first power is the matrix itself
def _matrix_power(a: Array, n: int) -> Array:
    matrices("matrix_power", a, square=True)
    if (n := operator.index(n)) == 0:
        return np.zeros_like(a) + np.eye(a.shape[-1], dtype=a.dtype)
    out = a = np.linalg.inv(a) if n < 0 else a
    for bit in f"{abs(n):b}"[1:]:  # by repeated squaring
        out = out @ out @ a if bit == "1" else out @ out
    return out


borrow(np.linalg.multi_dot, np.linalg.matmul, np.linalg.outer, np.linalg.cross)
borrow(np.linalg.tensordot, np.linalg.tensorinv)


@implements(np.linalg.cond)
def _cond(x: Array, p: Ord = None) -> Array:
    if p is None or p in (2, -2):
        s = np.linalg.svd(x, compute_uv=False)
        ratio = s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
        return np.where(s[..., 0] == 0, np.inf, ratio)
    return np.linalg.norm(x, p, (-2, -1)) * np.linalg.norm(np.linalg.inv(x), p, (-2, -1))


# Triangular and banded systems, and the matrix exponential. SciPy computes their values.
#
# For x = solve(A, b), db = solve(A.T, g), and dA = -db @ x.T at the entries that A has.


@primitive(basic=True, batch=solving)
def solve_triangular(
    a: Array, b: Array, *, lower: bool = False, unit_diagonal: bool = False
) -> Array:
    from scipy import linalg

    return linalg.solve_triangular(a, b, 0, lower, unit_diagonal, check_finite=False)


def _to_the_right_side(g: Array, x: Array, a: Array, b: Array, lower: bool, **rest: bool) -> Array:
    return solve_triangular(a.mT, g, lower=not lower, **rest)


def _to_the_triangle(
    g: Array, x: Array, a: Array, b: Array, lower: bool, unit_diagonal: bool
) -> Array:
    da = -_to_the_right_side(g, x, a, b, lower, unit_diagonal=unit_diagonal) @ x.mT
    return np.tril(da, -int(unit_diagonal)) if lower else np.triu(da, int(unit_diagonal))


solve_triangular.defvjp(_to_the_triangle, _to_the_right_side)


@primitive(basic=True, batch=solving)
def solve_banded(band: Array, b: Array, *, below: int, above: int) -> Array:
    """The matrix has `band[above + i - j, j]` in row i and column j."""
    from scipy import linalg

    x = linalg.solve_banded((below, above), band, b, check_finite=False)
    return x.astype(np.result_type(band, b), copy=False)


def _rows(band: Array, above: int) -> tuple[Array, Array]:
    """For each entry of the band: its row in the matrix, and whether the matrix has that row."""
    diagonals, n = band.shape
    rows = np.arange(n) + np.arange(diagonals)[:, None] - above
    return np.clip(rows, 0, n - 1), (rows >= 0) & (rows < n)


def _solve_transposed(g: Array, x: Array, band: Array, b: Array, below: int, above: int) -> Array:
    rows, inside = _rows(band, below)
    transposed = np.where(inside, np.take_along_axis(band[::-1], rows, 1), 0)
    return solve_banded(transposed, g, below=above, above=below)


def _to_the_band(g: Array, x: Array, band: Array, b: Array, below: int, above: int) -> Array:
    rows, inside = _rows(band, above)
    db = _solve_transposed(g, x, band, b, below, above)
    return np.where(inside, -np.sum(db[rows] * x, -1), 0)


solve_banded.defvjp(_to_the_band, _solve_transposed)


@primitive(basic=True, batch=unchanged)
def expm(a: Array) -> Array:
    from scipy import linalg

    return linalg.expm(a)


def _expm_rule(g: Array, out: Array, a: Array) -> Array:
    """The gradient is the top right block of expm([[a.T, g], [0, a.T]]), which is linear in g."""
    size = stop_gradient(np.max(np.abs(g), (-2, -1), keepdims=True, initial=0))
    size = size + (size == 0)  # a large g would cost the exponential its accuracy
    blocks = np.block([[a.mT, g / size], [np.zeros(a.shape, a.dtype), a.mT]])
    n = a.shape[-1]
    return size * expm(blocks)[..., :n, n:]


expm.defvjp(_expm_rule)
