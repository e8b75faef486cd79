"""How far rounding alone can move a result.

A gradient is often a small difference of large terms: `1 - A**2` at a saturated unit, or `db` on
balanced classes. Its error is then set by the terms, so no fixed tolerance fits. Instead the graph
is run again a few times, with a random error of rounding's size added at every step.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.graph import history
from ..core.op import Op
from ..core.tensor import Tensor

RUNS = 6
# Ops that add up many terms. Applied to absolute values, they give the size of those terms.
SUMS = {"matmul", "sum", "mean", "cumsum", "einsum", "scatter"}
# Ops whose result is 0 in one spelling where it is a subnormal number in another.
UNDERFLOWING = {"sigmoid", "exp", "softmax", "softplus"}
UNDERFLOW = 1e-30  # an error below this comes of such a result, in float32 too
ORDERINGS = {"greater", "greater_equal", "less", "less_equal"}


def precision(dtype: np.dtype) -> np.finfo:
    """The limits of `dtype`. Integers count as float64, and so does anything finer."""
    return np.finfo(dtype if dtype.kind == "f" and dtype.itemsize < 8 else np.float64)


def coarsest(*dtypes: np.dtype) -> np.dtype:
    return max((precision(dtype) for dtype in dtypes), key=lambda info: float(info.eps)).dtype


@np.errstate(all="ignore")
def rounding_noise(results: Sequence[Tensor], dtype: np.dtype) -> list[np.ndarray]:
    """For each entry of each result, the typical error if no step is finer than `dtype`."""
    steps = [t for t in history(results, stable=True) if t.dtype.kind == "f" or _compares(t)]
    rounded = [t for t in steps if not (t.stable or _compares(t))]
    sizes = {t: _local_error(t, coarsest(dtype, t.dtype) if t.operands else dtype) for t in rounded}
    rng = np.random.default_rng(0)
    noise = [np.zeros(t.shape) for t in results]
    for _ in range(RUNS):
        errors: dict[Tensor, Any] = {}
        for t in steps:
            if t.stable:
                errors[t] = errors[t.stable.tensor]
            elif _compares(t):
                errors[t] = _flips(t, errors)
            else:
                errors[t] = _carried_error(t, errors) + sizes[t] * _shove(rng, t.shape)
        noise = [np.hypot(total, errors.get(t, 0)) for total, t in zip(noise, results)]
    return [total / math.sqrt(RUNS) for total in noise]


def _compares(t: Tensor) -> bool:
    return t.op is not None and t.op.name in ORDERINGS and len(t.inputs) == 2


def _shove(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Between 1 and 3 in size: less than one rounding error would itself be rounded away."""
    draw = rng.uniform(-2, 2, shape)
    return draw + np.copysign(1, draw)


def _local_error(t: Tensor, dtype: np.dtype) -> np.ndarray:
    """The size of the error that this step adds by itself."""
    size = np.abs(t._value, dtype=float)
    if t.op is None or not t.operands:
        size = np.where(size == np.rint(size), 0, size)  # labels and masks are exact
    elif t.op.name in SUMS and type(t.op) is Op:
        inputs = [np.abs(x) if np.result_type(x).kind == "f" else x for x in t.inputs]
        terms = (
            np.shape(inputs[0])[-1] if t.op.name == "matmul" else np.size(inputs[0]) / (t.size or 1)
        )
        # Added one by one, as a loop over examples does, the errors pile up.
        size = t.op.forward(*inputs, **t.settings) * max(1, min(terms / 40, math.sqrt(terms) / 2))
    info = precision(dtype)
    error = size * (float(info.eps) / 2) + (size != 0) * float(info.smallest_subnormal)
    if t.op is not None and t.op.name in UNDERFLOWING:
        error = error + float(info.smallest_normal)
    return np.where(np.isfinite(error), error, 0)


def _carried_error(t: Tensor, errors: dict[Tensor, Any]) -> Any:
    """What the errors of the operands do to this step."""
    if t.op is None or not t.operands or not (t.op.differentiable or t.op.name == "stop_gradient"):
        return 0
    inputs = list(t.inputs)
    for i, x in enumerate(t.operands):
        if isinstance(x, Tensor) and x in errors and (x.dtype.kind == "f" or t.op.elementwise):
            inputs[i] = np.asarray(inputs[i] + errors[x], float)
    try:
        error = t.op.forward(*inputs, **t.settings) - t._value
    except ValueError:  # pushed out of the op's domain, as a probability above 1 is
        return 0
    return np.where(np.isfinite(error), error, 0)


def _flips(t: Tensor, errors: dict[Tensor, Any]) -> np.ndarray:
    """A comparison that rounding decides, such as Z > 0 at 1e-17, may go the other way.

    An exact tie is a kink, which the diagnosis deals with, unless it comes of an underflow.
    """
    gap = np.abs(np.subtract(*t.inputs, dtype=float))
    doubt = sum(np.abs(errors.get(x, 0)) for x in t.operands if isinstance(x, Tensor))
    return np.where((gap < doubt) & ((gap > 0) | (doubt < UNDERFLOW)), 1.0 - 2.0 * t._value, 0)
