"""One directional derivative by finite differences, with a step that is found, not assumed.

A large step is spoiled by curvature, and a small one by rounding. Where the two balance depends on
the function: `log(x)` at 1e-6 needs a step of 1e-10, and `sin(x)` at 1e6 one of 1e-3. So a ladder
of steps is tried, and the estimate that agrees best with its neighbours is kept.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

RATIO = 4  # between two steps of the ladder
MOST_STEPS = 40

# For a step h to either side, (f(x + h * direction) - f(x)) / h. NaN where f is undefined.
Secant = Callable[[float], float]


class Estimate(NamedTuple):
    slope: float
    bound: float  # on the error of `slope`; infinite if no step could be taken
    bend: float = 0.0  # by how much the slopes on the two sides differ, however small the step
    step: float = 0.0  # the smallest that bears the estimate out


def central(secant: Secant, h: float) -> float:
    return (secant(h) + secant(-h)) / 2


@np.errstate(all="ignore")
def estimate(secant: Secant, size: float, noise: float) -> Estimate:
    """The slope at a point of about this `size`, where the function's values carry `noise`."""
    top, bottom = 0.2 * max(size, 1), 1e-11 * min(size, 1)
    count = math.ceil((math.log(top) - math.log(max(bottom, 1e-300))) / math.log(RATIO))
    ratio = RATIO ** max(1, count / MOST_STEPS)
    steps = top / ratio ** np.arange(min(count, MOST_STEPS))
    left, right = np.array([(secant(-h), secant(h)) for h in steps]).T
    moved = (left != 0) | (right != 0)

    # Richardson: the error of a central slope goes with h^2 and that of a one-sided slope with h,
    # so two neighbouring steps give a combination without that term.
    def extrapolated(values: np.ndarray, order: int) -> np.ndarray:
        return (ratio**order * values[1:] - values[:-1]) / (ratio**order - 1)

    estimates = extrapolated((left + right) / 2, 2)
    bends = np.abs(extrapolated(right - left, 1))
    if not np.isfinite(estimates).any():  # at the edge of the domain, one side has to do
        estimates = extrapolated(right if np.isfinite(right).any() else left, 1)
        bends = np.zeros_like(estimates)

    changes = np.abs(np.diff(estimates))
    bounds = np.maximum(changes[:-1], changes[1:]) + 2 * noise / steps[2:-1]
    bounds = np.where(np.isfinite(bounds), bounds, np.inf)
    estimates, bends = estimates[1:-1], bends[1:-1]

    # Steps that jump over a bump or a wave, or that vanish in rounding, agree on a slope near zero.
    # So the relative error decides, as long as any step gives a sharp estimate.
    sharp = moved[2:-1] & (bounds < 0.01 * np.abs(estimates))
    errors = np.where(sharp, bounds / abs(estimates), np.inf) if sharp.any() else bounds
    best = int(np.argmin(errors))
    agreeing = np.flatnonzero(sharp & (np.abs(estimates - estimates[best]) <= 4 * bounds))
    step = steps[2 + agreeing.max(initial=best)]
    return Estimate(*map(float, (estimates[best], bounds[best], bends[best], step)))
