"""Shorthand for declaring the ops that are NumPy ufuncs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.data import Array
from ..core.dispatch import FUNCTIONS
from ..core.op import Op, Rule
from ..core.primitive import primitive


def ufunc(
    function: np.ufunc,
    *rules: Rule | None,
    forward: Callable[..., Array] | None = None,
    **traits: Any,
) -> Op:
    """The op for a ufunc, with one rule per operand; with none, it carries no gradient.

    `forward` is a quicker way to the same result: on scalars, `a + b` beats `np.add` tenfold.
    """
    traits = {"like": function, "elementwise": True, "differentiable": bool(rules), **traits}
    op = FUNCTIONS[function] = primitive(forward or function, function.__name__, **traits)
    op.defvjp(*rules)
    return op
