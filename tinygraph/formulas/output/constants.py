"""Long numbers in closed form: `1 / np.sqrt(2 * np.pi)` for 0.39894228040143265."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from fractions import Fraction

from ...engine.node import Node
from ..expressions import FLOAT, Builder

MOST_FACTORS = 8  # of the forward pass's long numbers, that are tried

# (k, c, p) stands for the k-th root of a simple fraction times c**p.
FORMS = [(1, 1.0, 0), (2, 1.0, 0)]
FORMS += [(k, math.pi, p) for k in (1, 2) for p in (1, -1)]
FORMS += [(1, math.log(base), p) for base in (2, 10) for p in (1, -1)]
FORMS += [(1, LOG_TWO_PI := math.log(2 * math.pi), 1)]  # of a normal density


def _is_long(node: Node) -> bool:
    if node.shape or node.dtype != FLOAT or not 1e-6 < abs(x := float(node.value)) < 1e6:
        return False
    return float(f"{x:.12g}") != x


def _simple(x: float) -> Fraction | None:
    near = Fraction(x).limit_denominator(4096)
    is_small = 0 < near.numerator * near.denominator < 10**5
    return near if is_small and abs(near - x) < 1e-15 * x else None


class Constants:
    def __init__(self, builder: Builder, forward: Sequence[Node]) -> None:
        self.builder, self.forward = builder, forward

    def __call__(self, node: Node) -> Node:
        if not _is_long(node):
            return node
        if found := self._closed_form(x := float(node.value)):
            return found
        for number, factor in self._factors:  # as in 0.134145 * np.sqrt(2 / np.pi)
            if math.isclose(short := float(f"{x / number:.7g}"), x / number, rel_tol=1e-15):
                return self.builder.arithmetic("multiply", self.builder.number(short), factor)
        return node

    @functools.cached_property
    def _factors(self) -> list[tuple[float, Node]]:
        numbers = [*{float(x.value): None for x in self.forward if not x.args and _is_long(x)}]
        return [(x, form) for x in numbers[:MOST_FACTORS] if (form := self._closed_form(x))]

    def _closed_form(self, x: float) -> Node | None:
        make, number = self.builder.arithmetic, self.builder.number
        for root, constant, power in FORMS:
            if not (ratio := _simple(abs(x) ** root / constant**power)):
                continue
            sides = [*map(number, ratio.as_integer_ratio())]
            if power:
                base, side = number(round(math.exp(constant))), sides[power < 0]
                if constant == LOG_TWO_PI:
                    base = make("multiply", number(2), number(math.pi))
                c = number(constant) if constant == math.pi else make("log", base)
                sides[power < 0] = c if side.value == 1 else make("multiply", side, c)
            above, below = sides
            if root == 2 and above.value == 1:
                result = make("divide", above, make("sqrt", below))
            else:
                result = above if below.value == 1 else make("divide", above, below)
                result = make("sqrt", result) if root == 2 else result
            return result if x > 0 else make("negative", result)
        return None
