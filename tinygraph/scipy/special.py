"""`scipy.special`. Its ufuncs take tensors as they are: see `ops/scientific/special.py`."""

from __future__ import annotations

import math
import operator
import sys

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from ..engine.op import Array
from ..numpy.mirror import mirror, replaces
from ..ops.aliases import Axis
from ..ops.basic import activations
from ..ops.basic.reductions import as_axes
from ..ops.basic.shapes import stop_gradient
from ..ops.operands import as_float, cast, number_or_operand
from ..ops.scientific.special import polygamma as polygamma_op
from ..ops.scientific.special import require_constant

mirror(special, sys.modules[__name__])

replaces(special.softmax)(lambda x, axis=None: activations.softmax(x, axis))
replaces(special.log_softmax)(lambda x, axis=None: activations.log_softmax(x, axis))


@replaces(special.logsumexp)
def _logsumexp(
    a: Array,
    axis: Axis = None,
    b: Array | None = None,
    keepdims: bool = False,
    return_sign: bool = False,
) -> Array | tuple[Array, Array]:
    """log(sum(b * exp(a)))."""
    a = as_float(a)
    a = a if a.ndim else a.reshape(1)
    if b is None and not return_sign:
        return activations.logsumexp(a, axis, keepdims)
    b = number_or_operand(1 if b is None else b)
    a = cast(a, np.result_type(a.dtype, getattr(b, "dtype", b)))
    terms = np.where(b == 0, -np.inf, a)
    axes = as_axes(axis, terms.ndim)
    peak = stop_gradient(np.max(terms, axes, keepdims=True))
    peak = np.where(np.isfinite(peak), peak, 0)
    # An entry of weight zero may be far above the peak, and must not overflow.
    shifted, limit = a - peak, math.log(np.finfo(a.dtype).max) - 1
    shifted = np.where((b == 0) & ~(shifted < limit), limit, shifted)
    total = np.sum(b * np.exp(shifted), axes, keepdims=keepdims)
    with np.errstate(divide="ignore", invalid="ignore"):
        out = np.log(np.abs(total) if return_sign else total) + peak.reshape(total.shape)
    return (out, np.sign(total)) if return_sign else out


@replaces(special.polygamma)
def _polygamma(n: ArrayLike, x: Array) -> Array:
    require_constant(n, "the order of polygamma")
    order = np.array(n) if np.ndim(n) else int(n)  # type: ignore[arg-type]
    x = cast(as_float(x), np.float64)
    x = np.broadcast_to(x, np.broadcast_shapes(x.shape, np.shape(n))) if np.ndim(n) else x
    return polygamma_op(x, order=order)


@replaces(special.multigammaln)
def _multigammaln(a: Array, d: int) -> Array:
    a, d = as_float(a), operator.index(d)
    if np.any(a <= (d - 1) / 2):
        raise ValueError(f"multigammaln needs a > (d - 1) / 2, which is {(d - 1) / 2:g}")
    terms = special.gammaln(a[..., None] - np.arange(d, dtype=a.dtype) / 2)
    return d * (d - 1) / 4 * np.log(np.pi) + np.sum(terms, -1)
