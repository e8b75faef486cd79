"""How far apart two results are, and how far rounding alone can move one.

A gradient is often a small difference of large terms: `1 - A**2` at a saturated unit, or `db` on
balanced classes. Its error is then set by the terms, so no fixed tolerance fits. Instead the graph
is run again a few times, with a random error of rounding's size added at every step.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from ..engine.node import Node
from ..graph.order import topological_order
from ..graph.primitive import facts, op_name
from ..graph.rewrite import compute, fold
from ..graph.routed import Routed

Error = np.ndarray | None  # of each entry of a node; None if the node is exact

RUNS = 6
UNDERFLOW = 1e-30  # an error below this comes of an op that saturates, in float32 too


def largest(x: ArrayLike) -> float:
    """The size of the largest finite entry."""
    return float(np.max(np.abs(x), initial=0, where=np.isfinite(x)))


@np.errstate(all="ignore")
def difference(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Zero between equal infinities; NaN, which fails every test, wherever either is NaN."""
    return np.where(a == b, 0, np.abs(a - b))


@np.errstate(all="ignore")
def relative_error(got: np.ndarray, right: np.ndarray) -> float:
    """The largest difference, over the largest entry of `right` (or of `got`, if that is 0)."""
    if got.shape != right.shape:
        return np.inf
    gap = difference(got, right).max(initial=0)
    return float(gap and gap / (largest(right) or largest(got)))


@np.errstate(all="ignore")
def ratio_of(got: ArrayLike, right: ArrayLike, tolerance: ArrayLike | None = None) -> float | None:
    """The one factor that turns `right` into `got`, if `right` may be off by `tolerance`."""
    got, right, size = np.asarray(got, float), np.asarray(right, float), largest(right)
    if got.shape != right.shape or not size:
        return None
    ratio = float(np.vdot(got, right / size) / np.vdot(right, right / size))  # by least squares
    fits = np.abs(got / ratio - right) <= (1e-5 * size if tolerance is None else tolerance)
    return ratio if fits.all() and math.isfinite(ratio) else None


def precision(dtype: np.dtype) -> np.finfo:
    """The limits of `dtype`. Integers count as float64, and so does anything finer."""
    return np.finfo(dtype if dtype.kind == "f" and dtype.itemsize < 8 else np.float64)


def coarsest(*dtypes: np.dtype) -> np.dtype:
    return max((precision(dtype) for dtype in dtypes), key=lambda info: float(info.eps)).dtype


@np.errstate(all="ignore")
def rounding_noise(results: Sequence[Node], dtype: np.dtype) -> list[np.ndarray]:
    """For each entry of each result, the typical error if no step is finer than `dtype`."""
    floats = [t for t in topological_order(results) if t.dtype.kind == "f"]
    rounded = [t for t in floats if not (t.weak or isinstance(t, Routed))]
    sizes = {t: _local_error(t, coarsest(dtype, t.dtype) if t.args else dtype) for t in rounded}
    rng = np.random.default_rng(0)

    def error_of(t: Node, errors: list[Error]) -> Error:
        if isinstance(t, Routed):
            return errors[0]
        if t in sizes:
            return _carried_error(t, errors) + sizes[t] * _random_factor(rng, t.shape)
        return _flips(t, errors) if facts(t).symbol in ("<", "<=", ">", ">=") else None

    noise = [np.zeros(t.shape) for t in results]
    for _ in range(RUNS):
        errors = fold(results, error_of)
        noise = [np.hypot(total, _or_zero(errors[t])) for total, t in zip(noise, results)]
        errors.clear()  # or two runs would be in memory at once
    return [total / math.sqrt(RUNS) for total in noise]


def _or_zero(error: Error) -> np.ndarray | float:
    return 0.0 if error is None else error


def _random_factor(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Between 1 and 3 in size: less than one rounding error would itself be rounded away."""
    draw = rng.uniform(-2, 2, shape)
    return draw + np.copysign(1, draw)


def _local_error(t: Node, dtype: np.dtype) -> np.ndarray:
    """The size of the error that this step adds by itself."""
    size = np.abs(t.value, dtype=float)
    if not t.args:
        size = np.where(size == np.rint(size), 0, size)  # labels and masks are exact
    elif facts(t).sums:  # on absolute values, it gives the size of its terms
        inputs = [np.abs(x.value) if x.dtype.kind == "f" else x.value for x in t.args]
        terms = t.args[0].shape[-1] if op_name(t) == "matmul" else t.args[0].size / (t.size or 1)
        # Added one by one, as a loop over examples does, the errors pile up.
        size = compute(t, inputs) * max(1, min(terms / 40, math.sqrt(terms) / 2))
    info = precision(dtype)
    error = size * (float(info.eps) / 2) + (size != 0) * float(info.smallest_subnormal)
    if facts(t).saturates:  # its result is 0 in one spelling where it is subnormal in another
        error = error + float(info.smallest_normal)
    return np.where(np.isfinite(error), error, 0)


def _carried_error(t: Node, errors: list[Error]) -> np.ndarray | float:
    """What the errors of the operands do to this step."""
    if not t.args or not (facts(t).differentiable or facts(t).keeps_value):
        return 0
    inputs = [x.value for x in t.args]
    for i, (x, error) in enumerate(zip(t.args, errors)):
        if error is not None and (x.dtype.kind == "f" or facts(t).elementwise):
            inputs[i] = np.asarray(inputs[i] + error, float)
    try:
        change = compute(t, inputs) - t.value
    except ValueError:  # pushed out of the op's domain, as a probability above 1 is
        return 0
    return np.where(np.isfinite(change), change, 0)


def _flips(t: Node, errors: list[Error]) -> np.ndarray:
    """A comparison that rounding decides, such as Z > 0 at 1e-17, may go the other way.

    An exact tie is a kink, which the diagnosis deals with, unless it comes of an underflow.
    """
    gap = np.abs(np.subtract(*[x.value for x in t.args], dtype=float))
    doubt = sum(np.abs(_or_zero(error)) for error in errors)
    return np.where((gap < doubt) & ((gap > 0) | (doubt < UNDERFLOW)), 1.0 - 2.0 * t.value, 0)
