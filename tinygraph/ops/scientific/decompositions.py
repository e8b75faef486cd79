"""Cholesky, QR, eigenvalues and singular values.

An op has one result, but LAPACK gives all the factors at once. So an op without a gradient runs
LAPACK, and each factor is then tied to the matrix by an op of its own, which only holds the rule.
A factor that is not used costs nothing, and cannot spoil the gradient where it has none.

Where two eigenvalues or singular values are equal, their vectors have no derivative. The gradient
through those vectors is then NaN, with a warning. Vectors that are not used do no harm.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from ...common.messages import describe
from ...engine.op import Array, Op, Rule
from ..basic.shapes import in_c_order
from ..batching import unchanged
from ..borrowing import borrow
from ..declare import implements, primitive
from ..operands import as_float, operand

Factors = tuple[Array, ...]
Mask = Array | None  # the entries of a factor that are used, if that is known


def matrices(function: str, a: ArrayLike, square: bool = False) -> Array:
    """The argument of a function of `np.linalg`, checked."""
    a = operand(a)
    if a.ndim < 2 or (square and a.shape[-1] != a.shape[-2]):
        kind = "a square matrix" if square else "a matrix"
        raise np.linalg.LinAlgError(f"{function} needs {kind}, not {describe(a)}")
    return as_float(a)


def symmetric(a: Array, triangle: str) -> Array:
    """The matrix that LAPACK sees: it reads one triangle, so only that one gets a gradient."""
    if triangle.upper() not in ("L", "U"):
        raise ValueError(f"UPLO must be 'L' or 'U', not {triangle!r}")
    lower = np.tri(a.shape[-1], dtype=bool)
    return np.where(lower if triangle.upper() == "L" else lower.T, a, a.mT)


def named_tuple(function: Callable[[Array], Factors], *parts: Array) -> Factors:
    """The `parts` in the kind of tuple that NumPy's `function` returns."""
    return _type_of_result(function)(*parts)


@functools.cache
def _type_of_result(function: Callable[[Array], Factors]) -> Callable[..., Factors]:
    return type(function(np.eye(1)))


def _lower_half(x: Array) -> Array:
    """The lower triangle, with half the diagonal."""
    return (np.tril(x) + np.tril(x, -1)) / 2


def _cholesky_rule(g: Array, L: Array, a: Array) -> Array:
    inverse = np.linalg.inv(L)
    both = inverse.mT @ _lower_half(L.mT @ g) @ inverse
    return _lower_half(both + both.mT)


cholesky = primitive(np.linalg.cholesky, like=np.linalg.cholesky, batch=unchanged)
cholesky.defvjp(_cholesky_rule)


@implements(np.linalg.cholesky)
def _cholesky(a: ArrayLike, /, *, upper: bool = False) -> Array:
    a = matrices("cholesky", a, square=True)
    return in_c_order(cholesky(a.mT).mT) if upper else cholesky(a)


@primitive(differentiable=False, batch=unchanged)
def factorize(a: Array, *, function: str, option: str | bool) -> Array:
    """The factors from `np.linalg.<function>(a, option)`, flattened and joined for each matrix."""
    factors = getattr(np.linalg, function)(np.asarray(a), option)
    stack = a.shape[:-2]
    flat = [x.reshape(*stack, math.prod(x.shape[len(stack) :])) for x in factors]
    return np.concatenate(flat, -1)


def _factors(a: Array, function: str, option: str | bool, *shapes: tuple[int, ...]) -> list[Array]:
    ends = np.cumsum([np.prod(shape) for shape in shapes[:-1]]).tolist()
    pieces = np.split(factorize(a, function=function, option=option), ends, -1)
    return [piece.reshape(a.shape[:-2] + shape) for piece, shape in zip(pieces, shapes)]


def _factor(name: str, position: int, rule: Rule, **facts: object) -> Op:
    """The op `(a, *factors) -> factors[position]`, whose gradient goes to `a`."""
    pick = lambda a, *factors: factors[position].copy("K")  # with no gaps, as NumPy gives it
    op = primitive(pick, name, batch=unchanged, **facts)
    op.defvjp(lambda g, out, a, *factors, **mask: rule(g, a, factors, **mask), None, None, None)
    return op


@primitive(elementwise=True)
def arbitrary_columns(columns: Array, anchor: Array) -> Array:
    """Columns that only complete a basis. Any others would do, so they have no derivative."""
    return columns


arbitrary_columns.defvjp(None, lambda g, out, columns, anchor: g * np.nan)


def _completed(determined: Array, full: Array, a: Array) -> Array:
    if determined.shape == full.shape:
        return determined
    rest = arbitrary_columns(full[..., determined.shape[-1] :], np.sum(a))
    return np.concatenate([determined, rest], -1)


def _divisor(x: Array, used: Mask) -> Array:
    """`x`, with 1 in the columns of vectors that are not used, which would give 0 / 0."""
    return x if used is None else np.where(np.any(used, -2, keepdims=True), x, 1)


def _is_rounding(gaps: Array, values: Array) -> Array:
    """A gap that is only rounding would give finite nonsense, so it counts as none."""
    top = np.max(np.abs(values), -1, keepdims=True, initial=0)
    return np.abs(gaps) <= 4 * values.shape[-1] * np.finfo(values.dtype).eps * top


def _has_ties(values: Array, *operands: Array) -> Array:
    """Equal values, or a zero: for singular values, that is a tie with its own negative."""
    return _is_rounding(np.diff(values, append=0), values)


def _of_used(vectors: Array, used: Mask) -> Array:
    """So that a second derivative does not pass through the vectors of values that are not used."""
    return vectors if used is None else np.where(used[..., None, :], vectors, 0)


def _over_gaps(x: Array, values: Array, used: Mask) -> Array:
    """x[i, j] / (values[j] - values[i]), and 0 on the diagonal."""
    n = values.shape[-1]
    gaps = values[..., None, :] - values[..., :, None]
    gaps = np.where(_is_rounding(gaps, values[..., None, :]) & (x != 0), 0, gaps)
    diagonal = np.eye(n, dtype=bool)
    return np.where(diagonal, 0, x / _divisor(np.where(diagonal, 1, gaps), used))


def _eigenvalues_rule(g: Array, a: Array, factors: Factors, used: Mask = None) -> Array:
    V = _of_used(eigenvectors(a, *factors), used)
    return (V * g[..., None, :]) @ V.mT


def _eigenvectors_rule(g: Array, a: Array, factors: Factors, used: Mask = None) -> Array:
    w, V = eigenvalues(a, *factors), eigenvectors(a, *factors)
    return V @ _over_gaps(V.mT @ g, w, used) @ V.mT


eigenvalues = _factor("eigenvalues", 0, _eigenvalues_rule, takes_mask=True, cusps=_has_ties)
eigenvectors = _factor("eigenvectors", 1, _eigenvectors_rule, takes_mask=True)


@implements(np.linalg.eigh)
def _eigh(a: ArrayLike, UPLO: str = "L") -> Factors:
    a = symmetric(matrices("eigh", a, square=True), UPLO)
    factors = _factors(a, "eigh", UPLO, a.shape[-1:], a.shape[-2:])
    return named_tuple(np.linalg.eigh, eigenvalues(a, *factors), eigenvectors(a, *factors))


@implements(np.linalg.eigvalsh)
def _eigvalsh(a: ArrayLike, UPLO: str = "L") -> Array:
    return _eigh(a, UPLO)[0]


def _singular_values_rule(g: Array, a: Array, factors: Factors, used: Mask = None) -> Array:
    U, V = _of_used(left_vectors(a, *factors), used), _of_used(right_vectors(a, *factors), used)
    return (U * g[..., None, :]) @ V.mT


def _singular_vectors_rule(g: Array, U: Array, s: Array, V: Array, used: Mask) -> Array:
    """What the gradient g of U sends to U diag(s) V.T."""
    inner = U.mT @ g
    turn = _over_gaps(inner, s, used)
    sums = s[..., None, :] + s[..., :, None] + np.eye(s.shape[-1], dtype=bool)
    turn = turn / _divisor(sums, used)
    part = U @ ((turn + turn.mT) * s[..., None, :])
    if U.shape[-2] > U.shape[-1]:  # the columns can also leave the space that they span
        part = part + (g - U @ inner) / _divisor(s[..., None, :], used)
    return part @ V.mT


def _svd_parts(a: Array, factors: Factors) -> tuple[Array, Array, Array]:
    return left_vectors(a, *factors), singular_values(a, *factors), right_vectors(a, *factors)


def _left_vectors_rule(g: Array, a: Array, factors: Factors, used: Mask = None) -> Array:
    return _singular_vectors_rule(g, *_svd_parts(a, factors), used)


def _right_vectors_rule(g: Array, a: Array, factors: Factors, used: Mask = None) -> Array:
    return _singular_vectors_rule(g, *_svd_parts(a, factors)[::-1], used).mT


left_vectors = _factor("left_vectors", 0, _left_vectors_rule, takes_mask=True)
singular_values = _factor(
    "singular_values", 1, _singular_values_rule, takes_mask=True, cusps=_has_ties
)
right_vectors = _factor("right_vectors", 2, _right_vectors_rule, takes_mask=True)


@implements(np.linalg.svd)
def _svd(
    a: ArrayLike, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Factors | Array:
    a = matrices("svd", a, square=hermitian)
    if hermitian:  # as NumPy does it: from the eigenvalues, by size
        w, V = _eigh(a)
        order = np.argsort(np.abs(w))[..., ::-1]
        w, V = np.take_along_axis(w, order, -1), np.take_along_axis(V, order[..., None, :], -1)
        Vh = np.where(w[..., None, :] < 0, -V, V).mT
        return named_tuple(np.linalg.svd, V, np.abs(w), Vh) if compute_uv else np.abs(w)
    (m, n), k, full = a.shape[-2:], min(a.shape[-2:]), bool(full_matrices and compute_uv)
    U, s, Vh = _factors(a, "svd", full, (m, m if full else k), (k,), (n if full else k, n))
    factors = U[..., :k], s, Vh.mT[..., :k]
    if not compute_uv:
        return singular_values(a, *factors)
    left, s, right = _svd_parts(a, factors)
    return named_tuple(np.linalg.svd, _completed(left, U, a), s, _completed(right, Vh.mT, a).mT)


borrow(np.linalg.svdvals)


def _q_rule(g: Array, a: Array, factors: Factors) -> Array:
    Q, R = q_factor(a, *factors), r_factor(a, *factors)
    return np.linalg.solve(R, (g - Q @ symmetric(g.mT @ Q, "L")).mT).mT


def _r_rule(g: Array, a: Array, factors: Factors) -> Array:
    Q, R = q_factor(a, *factors), r_factor(a, *factors)
    return np.linalg.solve(R, symmetric(R @ g.mT, "L") @ Q.mT).mT


q_factor = _factor("q_factor", 0, _q_rule)
r_factor = _factor("r_factor", 1, _r_rule)


@implements(np.linalg.qr)
def _qr(a: ArrayLike, mode: str = "reduced") -> Factors | Array:
    if mode not in ("reduced", "complete", "r"):
        raise ValueError(f"qr: for a tensor, mode is 'reduced', 'complete' or 'r', not {mode!r}")
    a = matrices("qr", a)
    m, n = a.shape[-2:]
    if m < n:  # the first m columns decide Q
        Q, R = np.linalg.qr(a[..., :m])
        R = np.concatenate([R, Q.mT @ a[..., m:]], -1)
    else:
        k, option = (m, mode) if mode == "complete" else (n, "reduced")
        full_Q, full_R = _factors(a, "qr", option, (m, k), (k, n))
        factors = full_Q[..., :n], full_R[..., :n, :]
        Q, R = _completed(q_factor(a, *factors), full_Q, a), r_factor(a, *factors)
        R = R if k == n else np.concatenate([R, full_R[..., n:, :]], -2)
    return R if mode == "r" else named_tuple(np.linalg.qr, Q, R)
