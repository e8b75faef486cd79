"""`scipy.linalg`. Only the entries that SciPy reads, such as one triangle, get a gradient."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

from ..common.messages import describe
from ..engine.op import Array
from ..numpy.mirror import F, mirror, replaces
from ..ops.operands import as_float, as_tensor, cast, operand
from ..ops.scientific import linalg as ops  # its names must not hide SciPy's in this module
from ..ops.scientific.decompositions import matrices, symmetric

mirror(linalg, sys.modules[__name__])


def require_finite(a: ArrayLike) -> None:
    if not np.isfinite(operand(a)).all():
        raise ValueError("array must not contain infs or NaNs")


def _replaces_checked(original: Callable[..., object]) -> Callable[[F], F]:
    """As `replaces`, but it takes care of `check_finite` and of the `overwrite_` arguments.

    Those only permit SciPy to reuse memory, so they change nothing here.
    """
    signature = inspect.signature(original)

    def register(implementation: F) -> F:
        @replaces(original)
        def checked(*args: object, **kwargs: object) -> object:
            given = signature.bind(*args, **kwargs).arguments
            if given.pop("check_finite", True):
                for name in given.keys() & {"a", "b", "ab", "c_and_lower"}:
                    require_finite(given[name][0] if name == "c_and_lower" else given[name])
            return implementation(**{k: x for k, x in given.items() if "overwrite_" not in k})

        return implementation

    return register


def _square(function: str, a: Array) -> Array:
    return matrices(function, np.atleast_2d(operand(a)), square=True)


replaces(linalg.expm)(lambda A: ops.expm(_square("expm", A)))
_replaces_checked(linalg.inv)(lambda a: np.linalg.inv(_square("inv", a)))
_replaces_checked(linalg.det)(lambda a: np.linalg.det(cast(_square("det", a), np.float64)))
_replaces_checked(linalg.norm)(lambda a, **settings: np.linalg.norm(operand(a), **settings))
_replaces_checked(linalg.svd)(lambda a, **settings: np.linalg.svd(operand(a), **settings))
_replaces_checked(linalg.pinv)(lambda a, rtol=None: np.linalg.pinv(operand(a), rtol=rtol))


@_replaces_checked(linalg.cholesky)
def _cholesky(a: Array, lower: bool = False) -> Array:
    return np.linalg.cholesky(_square("cholesky", a), upper=not lower)


@_replaces_checked(linalg.cho_factor)
def _cho_factor(a: Array, lower: bool = False) -> tuple[Array, bool]:
    a = _square("cho_factor", a)
    return _cholesky(a, lower) + (np.triu(a, 1) if lower else np.tril(a, -1)), lower


@_replaces_checked(linalg.cho_solve)
def _cho_solve(c_and_lower: tuple[Array, bool], b: Array) -> Array:
    c, lower = c_and_lower
    half = _solve_triangular(c, b, int(not lower), lower)
    if operand(b).ndim == 1 < half.ndim:  # a stack of vectors, which would pass for a matrix
        return _solve_triangular(c, half[..., None], int(lower), lower)[..., 0]
    return _solve_triangular(c, half, int(lower), lower)


@_replaces_checked(linalg.solve_triangular)
def _solve_triangular(
    a: Array, b: Array, trans: int | str = 0, lower: bool = False, unit_diagonal: bool = False
) -> Array:
    a, b = _square("solve_triangular", a), as_float(b)
    if trans not in (0, "N"):
        if trans not in (1, 2, "T", "C"):
            raise ValueError(f"trans must be 0, 1, 2, 'N', 'T' or 'C', not {trans!r}")
        a, lower = a.mT, not lower
    return ops.solved_by(
        ops.solve_triangular, a, b, lower=bool(lower), unit_diagonal=bool(unit_diagonal)
    )


@_replaces_checked(linalg.solve)
def _solve(
    a: Array, b: Array, lower: bool = False, assume_a: str | None = None, transposed: bool = False
) -> Array:
    a, b = _square("solve", a), np.atleast_1d(as_float(b))
    match assume_a:
        case "pos" | "positive definite":
            return _cho_solve((_cholesky(a, lower), lower), b)
        case "sym" | "symmetric" | "her" | "hermitian":
            a = symmetric(a, "L" if lower else "U")
        case "diagonal":
            a = np.triu(np.tril(a))
        case "tridiagonal":
            a = np.triu(np.tril(a, 1), -1)
        case "lower triangular":
            a = np.tril(a)
        case "upper triangular":
            a = np.triu(a)
        case _ if assume_a not in (None, "gen", "general", "banded"):
            raise ValueError(f"solve: {assume_a!r} is not a known matrix structure")
    return np.linalg.solve(a.mT if transposed else a, b)


@_replaces_checked(linalg.solve_banded)
def _solve_banded(l_and_u: tuple[int, int], ab: Array, b: Array) -> Array:
    ab, b, (below, above) = as_float(ab), as_float(b), map(int, l_and_u)
    if ab.ndim != 2 or b.ndim > 2:
        raise ValueError(f"with tensors, solve_banded takes one system, not {describe(ab)}")
    return ops.solved_by(ops.solve_banded, ab, b, below=below, above=above)


@replaces(linalg.block_diag)
def _block_diag(*arrs: Array) -> Array:
    blocks = [np.atleast_2d(operand(x)) for x in arrs]
    stack = np.broadcast_shapes(*[x.shape[:-2] for x in blocks])
    rows, before, after = [], 0, sum(x.shape[-1] for x in blocks)
    for x in blocks:
        after -= x.shape[-1]
        x = np.broadcast_to(x, stack + x.shape[-2:]) if stack else x
        rows.append(np.pad(x, [(0, 0)] * (x.ndim - 1) + [(before, after)]))
        before += x.shape[-1]
    return np.concatenate(rows, -2)


@replaces(linalg.toeplitz)
def _toeplitz(c: Array, r: Array | None = None) -> Array:
    """SciPy arranges the numbers of the entries, and those pick the entries."""
    parts = [as_tensor(x) for x in (c, r) if x is not None]
    numbers = [i * parts[0].size + np.arange(x.size).reshape(x.shape) for i, x in enumerate(parts)]
    return np.concatenate(parts, axis=None)[linalg.toeplitz(*numbers)]
