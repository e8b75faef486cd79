"""Values and gradients as short text: small ones in full, large ones summarised."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ..engine.op import Array
from ..formulas.worked.arithmetic import number


def shape(x: Array) -> str:
    """`4 × 400`."""
    if np.ndim(x) == 1:
        return f"{len(x)} {'entry' if len(x) == 1 else 'entries'}"
    return " × ".join(map(str, np.shape(x)))


def rms(x: Array) -> float:
    """The root mean square, a typical entry's size. Scaling first keeps 1e-200 and 1e200 apart."""
    flat = np.asarray(x, np.float64).ravel("K")
    with np.errstate(all="ignore"):
        if 1e-200 < (squares := float(flat @ flat)) < math.inf:
            return math.sqrt(squares / flat.size)
    magnitudes = np.abs(flat)
    peak = float(magnitudes.max(initial=0))
    if not 0 < peak < math.inf:
        return peak
    return peak * math.sqrt(np.mean(np.square(magnitudes / peak)))


def is_small(x: Array) -> bool:
    """Whether a card has room for every entry."""
    return np.ndim(x) <= 2 and (np.size(x) <= 4 or max(np.shape(x)) <= 3)


def bar_lengths(sizes: Sequence[float]) -> list[float]:
    """From 0 to 1, on a log scale of three decades at least, so that level looks level."""
    logs = [math.log10(size) for size in sizes if 0 < size < math.inf] or [0]
    low, high = min(min(logs) - 0.5, max(logs) - 3), max(logs)
    return [(math.log10(x) - low) / (high - low) if 0 < x < math.inf else 0 for x in sizes]


def summary(x: Array, gradient: bool = False) -> str:
    """The range of a value, or the size of a gradient; and a count of what is not finite."""
    if not np.size(x):
        return "empty"
    is_finite = np.isfinite(x)
    finite = np.ravel(x, "K") if (all_finite := is_finite.all()) else np.asarray(x)[is_finite]
    parts = []
    if finite.size and gradient:
        parts.append(f"rms {number(rms(finite), 2)}")
    elif finite.size:
        least, most = finite.min(), finite.max()
        # As many digits as it takes to tell the two ends apart.
        ends = ([number(end, digits) for end in (least, most)] for digits in (2, 3, 4))
        span = next((f"{low} to {high}" for low, high in ends if low != high), None)
        parts.append(span or f"{'about' if least < most else 'all'} {number(finite[0])}")
    for name, test in (("NaN", np.isnan), ("inf", np.isinf)):
        if not all_finite and (count := np.count_nonzero(test(x))):
            parts.append(f"{count} {name}")
    return ", ".join(parts)
