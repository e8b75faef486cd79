"""Elementwise ops that have no kernel of their own, written with those that have one.

Each formula keeps its digits where the textbook's would cancel or overflow.
"""

# mypy: disable-error-code="call-overload, override"

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ....engine.node import Node
from ....graph.build import call

HIGHEST_POWER = 16  # that is multiplied out; each factor adds to the rounding error


class Term(NDArrayOperatorsMixin):
    """A node that takes NumPy's operators and ufuncs."""

    def __init__(self, node: Node) -> None:
        self.node = node

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: object) -> Term:
        return _apply(ufunc.__name__, *operands)


def _apply(name: str, *operands: object) -> Term:
    return Term(call(name, *[x.node if isinstance(x, Term) else x for x in operands]))


def reshape(x: Node, *shape: int) -> Node:
    return x if x.shape == shape and not x.weak else call("reshape", x, shape=shape)


def as_dtype(x: Node, dtype: np.dtype) -> Node:
    return x if x.dtype == dtype and not x.weak else call("astype", x, dtype=dtype)


def check(condition: Term, checks: list[Node]) -> None:
    """Unless it holds for every entry, the plain function runs."""
    axes = tuple(range(len(condition.node.shape)))
    checks.append(call("all", condition.node, axis=axes, keepdims=False))


def where(condition: Term, x: Term | float, y: Term | float) -> Term:
    return _apply("where", condition, x, y)


def logaddexp(x: Term, y: Term) -> Term:
    gap = where(x == y, 0, abs(x - y))  # two infinities have no difference
    return np.maximum(x, y) + np.log1p(np.exp(-gap))


def _at_half(x: Term) -> tuple[Term, Term]:
    """sinh(|x| / 2) and exp(-|x| / 2). These overflow only long after sinh(x) does."""
    growth = np.expm1(np.minimum(abs(x), np.finfo(x.node.dtype).maxexp) * 0.5)
    inverse = 1 / (growth + 1)
    return (growth + growth * inverse) * 0.5, inverse


def sinh(x: Term) -> Term:
    half, inverse = _at_half(x)
    return np.copysign(2 * half * (half + inverse), x)


def cosh(x: Term) -> Term:
    half, _ = _at_half(x)
    return 1 + 2 * half * half


def arcsinh(x: Term) -> Term:
    a = abs(x)
    near = a + a * a / (1 + np.sqrt(1 + a * a))
    size = np.log1p(where(a > 1e18, a, near))
    return np.copysign(where(a > 1e18, size + math.log(2), size), x)


def arctan2(y: Term, x: Term) -> Term:
    # The ratio of two zeros is taken to be 0, and that of two infinities 1.
    angle = np.arctan(where(abs(x) == abs(y), abs(np.sign(x)), abs(y / x)))
    return np.copysign(where(np.copysign(1, x) < 0, math.pi - angle, angle), y)


def hypot(x: Term, y: Term) -> Term:
    larger, largest_exponent = np.maximum(abs(x), abs(y)), np.finfo(x.node.dtype).maxexp
    high, step = 2.0 ** (largest_exponent // 3), 2.0 ** (largest_exponent * 2 // 3)
    scale = where(larger > high, 1 / step, where(larger < 1 / high, step, np.sign(larger)))
    length = np.sqrt(np.square(x * scale) + np.square(y * scale)) / scale
    return where(np.isinf(x) | np.isinf(y), math.inf, length)


def remainder(x: Term, y: Term) -> Term:
    rest = np.fmod(x, y)
    return where(rest == 0, np.copysign(0, y), where((rest < 0) != (y < 0), rest + y, rest))


EXACT: dict[str, Callable[..., Term]] = {"fabs": abs, "remainder": remainder}
# The last digits of these may differ from NumPy's.
APPROXIMATE: dict[str, Callable[..., Term]] = {
    "logaddexp": logaddexp,
    "sinh": sinh,
    "cosh": cosh,
    "arcsinh": arcsinh,
    "arctanh": lambda x: np.copysign(np.log1p(2 * abs(x) / (1 - abs(x))) * 0.5, x),
    "tan": lambda x: np.sin(x) / np.cos(x),
    "arcsin": lambda x: np.arctan(x / np.sqrt((1 - x) * (1 + x))),
    "arccos": lambda x: 2 * np.arctan(np.sqrt((1 - x) / (1 + x))),
    "arctan2": arctan2,
    "hypot": hypot,
    "exp2": lambda x: np.power(2, x),
    "deg2rad": lambda x: x * (math.pi / 180),
    "rad2deg": lambda x: x * (180 / math.pi),
}
FORMULAS = EXACT | APPROXIMATE


def power(x: Term, n: float) -> Term | None:
    """x ** n by products, a root and a reciprocal, if a few will do."""
    if n == 0.5 and x.node.shape:  # NumPy takes this short cut too, though not for a scalar
        return np.sqrt(x)
    if 2 * n % 2 == 1 and 2 * abs(n) < HIGHEST_POWER / 2:
        root = abs(np.sqrt(where(x == -math.inf, math.inf, x)))
        return power(root, 2 * n)
    if not 0 < abs(n) <= HIGHEST_POWER or n % 1:
        return None
    result = x = x if n > 0 else np.reciprocal(x)
    for bit in f"{int(abs(n)):b}"[1:]:  # by repeated squaring
        result = np.square(result) * x if bit == "1" else np.square(result)
    return result
