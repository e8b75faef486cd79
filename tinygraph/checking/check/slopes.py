"""One gradient's slopes: the evidence that a verdict rests on."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..rounding import ratio_of


@dataclass(frozen=True)
class Slopes:
    """One gradient along each direction: as claimed, and as measured. A verdict needs no more."""

    key: str
    claimed: Sequence[float]  # empty if the gradient has the wrong shape
    measured: Sequence[float]
    allowance: float

    @functools.cached_property
    def gap(self) -> float:
        if len(self.claimed) != len(self.measured) or not self.measured:
            return np.inf
        gaps = [abs(a - b) for a, b in zip(self.claimed, self.measured)]
        return max(gaps) if math.isfinite(sum(gaps)) else np.inf

    @property
    def agree(self) -> bool:
        return self.gap <= self.allowance < np.inf

    @property
    def error(self) -> float:
        return self.gap and self.gap / (max(map(abs, [*self.measured, self.allowance])) or 1)

    @functools.cached_property
    def ratio(self) -> float | None:
        """The factor between the two, if it is the same along every direction."""
        return ratio_of(self.claimed, self.measured, self.allowance)

    def over(self, factor: float) -> Slopes:
        return Slopes(self.key, [x / factor for x in self.claimed], self.measured, self.allowance)
