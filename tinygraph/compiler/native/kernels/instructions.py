"""Each elementwise op and each reduction, in vector instructions."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable

import numpy as np

from ....engine.node import Node
from ....graph.primitive import op_name
from . import transcendental
from .builder import BOOL, INT, Vector, where

Emit = Callable[..., Vector]


def _isnan(x: Vector) -> Vector:
    return x.binary("fcmp uno", x, BOOL)


def _choose(x_wins: Vector, x: Vector, y: Vector) -> Vector:
    """A NaN always wins."""
    result = where(x_wins, x, y)
    return where(_isnan(x), x, result) if x.dtype.kind == "f" else result


# The last digits of these may differ from NumPy's.
APPROXIMATE: dict[str, Emit] = {
    name: getattr(transcendental, name)
    for name in ("exp", "expm1", "log", "log1p", "power", "tanh", "erf", "sin", "cos", "arctan")
} | {f"log{n}": functools.partial(transcendental.log_to_base, base=n) for n in (2, 10)}
COMPARISONS = {
    "less": operator.lt, "less_equal": operator.le, "equal": operator.eq,
    "greater": operator.gt, "greater_equal": operator.ge, "not_equal": operator.ne,
}  # fmt: skip
_BITWISE = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}
_INTRINSICS = "sqrt", "floor", "ceil", "trunc", "rint"

# name: (the kinds of dtype that it can work in, its instructions)
ELEMENTWISE: dict[str, tuple[str, Emit]] = {
    "add": ("fiub", operator.add),
    "subtract": ("fiu", operator.sub),
    "multiply": ("fiub", operator.mul),
    "divide": ("f", operator.truediv),
    "negative": ("fiu", operator.neg),
    "maximum": ("fiub", lambda x, y: _choose(x > y, x, y)),
    "minimum": ("fiub", lambda x, y: _choose(x < y, x, y)),
    "square": ("fiu", lambda x: x * x),
    "reciprocal": ("f", lambda x: x.like(1) / x),
    "absolute": ("f", abs),
    "copysign": ("f", Vector.copysign),
    "fmod": ("f", lambda x, y: x.binary("frem", y)),
    "sign": ("f", lambda x: where(x > 0, 1, where(x < 0, -1, x + 0))),  # -0.0 + 0 is 0.0
    "astype": ("fiub", lambda x: x),
    "where": ("fiub", where),
    "isnan": ("f", _isnan),
    "isinf": ("f", lambda x: abs(x) == math.inf),
    "isfinite": ("f", lambda x: abs(x) < math.inf),
    "invert": ("iub", lambda x: x ^ -1),
    "logical_not": ("b", lambda x: x ^ 1),
    **{name: ("f", operator.methodcaller("intrinsic", name)) for name in _INTRINSICS},
    **{name: ("f", emit) for name, emit in APPROXIMATE.items()},
    **{name: ("fiub", emit) for name, emit in COMPARISONS.items()},
    **{f"bitwise_{name}": ("iub", emit) for name, emit in _BITWISE.items()},
    **{f"logical_{name}": ("b", emit) for name, emit in _BITWISE.items()},
}
REDUCTIONS = {"sum": "add", "max": "maximum", "min": "minimum", "all": "minimum", "any": "maximum"}
RUNNING = {"cumsum": "add", "cumprod": "multiply"}

# Rough cost in vector instructions, where it is not 1.
COST = dict.fromkeys(APPROXIMATE, 25) | {"sin": 35, "cos": 35, "erf": 60, "power": 80, "fmod": 100}
COST |= dict.fromkeys(RUNNING, 8) | {"divide": 6, "reciprocal": 6, "sqrt": 8, "gather": 16}


def cost(node: Node) -> int:
    return COST.get(op_name(node) or "", 1)


def code_length(node: Node) -> int:
    """Roughly how many instructions are written for it."""
    return min(cost(node), 80)


def working_dtype(node: Node) -> np.dtype:
    """What NumPy converts the operands to before it applies the op."""
    name = op_name(node) or ""
    if name.startswith("logical_"):
        return BOOL
    if name.startswith("is"):
        return node.args[0].dtype
    if name not in COMPARISONS:
        return node.dtype
    dtype = np.result_type(*[a.dtype.type(0).item() if a.weak else a.dtype for a in node.args])
    return INT if dtype.kind in "iu" else dtype  # a Python integer may not fit a narrow one


def apply(node: Node, operands: list[Vector]) -> Vector:
    name, dtype = op_name(node) or "", working_dtype(node)
    dtypes = [BOOL, dtype, dtype] if name == "where" else [dtype] * len(operands)
    return ELEMENTWISE[name][1](*map(Vector.astype, operands, dtypes))


def neutral_number(reduction: str, dtype: np.dtype) -> float:
    """What a reduction starts from."""
    if reduction in RUNNING:
        return 1 if reduction == "cumprod" else -0.0  # which leaves even -0.0 as it is
    if REDUCTIONS[reduction] == "add":
        return 0
    if dtype.kind in "iu":
        ends: tuple[float, float] = np.iinfo(dtype).min, np.iinfo(dtype).max
    else:
        ends = (False, True) if dtype == BOOL else (-math.inf, math.inf)
    return ends[REDUCTIONS[reduction] == "minimum"]


def combine(reduction: str, x: Vector, y: Vector) -> Vector:
    return ELEMENTWISE[REDUCTIONS.get(reduction) or RUNNING[reduction]][1](x, y)


def across_lanes(reduction: str, x: Vector) -> Vector:
    while half := x.lanes // 2:
        x = combine(reduction, x.shuffle(range(half)), x.shuffle(range(half, 2 * half)))
    return x
