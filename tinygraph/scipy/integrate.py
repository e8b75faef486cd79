"""`scipy.integrate`: the trapezoidal rule."""

from __future__ import annotations

import sys

import numpy as np
from scipy import integrate

from ..engine.op import Array
from ..numpy.mirror import mirror, replaces
from ..ops.declare import FUNCTIONS
from ..ops.scientific.numerics import trapezoids

mirror(integrate, sys.modules[__name__])

replaces(integrate.trapezoid)(FUNCTIONS[np.trapezoid])


@replaces(integrate.cumulative_trapezoid)
def _cumulative_trapezoid(
    y: Array, x: Array | None = None, dx: float = 1.0, axis: int = -1, initial: int | None = None
) -> Array:
    if initial is not None and initial != 0:
        raise ValueError("cumulative_trapezoid: `initial` must be None or 0")
    areas, axis = trapezoids(y, x, dx, axis)
    if initial is not None:
        areas = np.pad(areas, [(int(a == axis), 0) for a in range(-areas.ndim, 0)])
    return np.cumsum(areas, axis)
