"""`scipy.spatial.distance`: the distances between rows, as kernels use them."""

from __future__ import annotations

import sys
from collections.abc import Callable

import numpy as np
from scipy import spatial

from ..common.messages import describe
from ..engine.op import Array
from ..frontend.interpreter import mode
from ..numpy.mirror import mirror, replaces
from ..ops.operands import as_tensor, cast, operand

mirror(spatial, sys.modules[__name__])

_OF_DIFFERENCES: dict[object, Callable[[Array], Array]] = {
    "cityblock": lambda x: np.sum(np.abs(x), axis=-1),
    "euclidean": lambda x: np.linalg.norm(x, axis=-1),
    "sqeuclidean": lambda x: np.sum(x**2, axis=-1),
}


def _is_for_scipy(arrays: list[Array], metric: object, options: object) -> bool:
    """SciPy needs less memory for data. For a gradient, it raises the usual error."""
    is_data = not (mode.interpreter.traces or any(getattr(x, "requires_grad", 0) for x in arrays))
    return is_data or metric not in _OF_DIFFERENCES or bool(options)


@replaces(spatial.distance.cdist)
def _cdist(XA: Array, XB: Array, metric: object = "euclidean", **options: object) -> Array:
    a, b = operand(XA), operand(XB)
    if _is_for_scipy([a, b], metric, options):
        return as_tensor(spatial.distance.cdist(a, b, metric, **options))
    if not a.ndim == b.ndim == 2 or a.shape[1] != b.shape[1]:
        raise ValueError(f"cdist needs rows of one length, not {describe(a)} and {describe(b)}")
    return _OF_DIFFERENCES[metric](cast(a, np.float64)[:, None] - b)


@replaces(spatial.distance.pdist)
def _pdist(X: Array, metric: object = "euclidean", **options: object) -> Array:
    if _is_for_scipy([X := operand(X)], metric, options):
        return as_tensor(spatial.distance.pdist(X, metric, **options))
    return _cdist(X, X, metric)[np.triu_indices(len(X), 1)]


@replaces(spatial.distance.squareform)
def _squareform(X: Array, force: str = "no", checks: bool = True) -> Array:
    """SciPy arranges the numbers of the entries, and those pick the entries. 0 picks a zero."""
    X = operand(X)
    if checks and X.ndim == 2 and (np.any(X != X.T) or np.any(np.diag(X) != 0)):
        raise ValueError("squareform needs a symmetric matrix with zeros on its diagonal")
    numbers = np.arange(1, X.size + 1).reshape(X.shape)
    return np.pad(X.ravel(), (1, 0))[spatial.distance.squareform(numbers, force, checks=False)]
