"""Runs NumPy's own code for a function on tensors, so that it need not be written again here.

Many of NumPy's functions are Python code that only calls others. What stops a tensor is the
`asarray` at the top, so a copy of the function runs with an `asarray` that lets tensors through.

Do not borrow code that takes a short cut for special values, as `np.gradient` does for even steps:
its value would be right, but not its gradient. NumPy's code changes, so run the op table on its
oldest and newest versions.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import FunctionType, ModuleType, SimpleNamespace

from numpy.typing import DTypeLike

from ..engine.op import Array
from .aliases import Function
from .declare import implements
from .operands import cast, operand


def _asarray(a: object, dtype: DTypeLike | None = None) -> Array:
    return cast(operand(a), dtype)


_CONVERSIONS = {"asarray": _asarray, "asanyarray": _asarray}


@functools.cache
def borrowed(function: Callable[..., object]) -> Function:
    """NumPy's code for `function`, without the dispatch that would lead back here."""
    original: FunctionType = vars(function)["__wrapped__"]
    names = original.__globals__ | _CONVERSIONS
    for name in original.__code__.co_names:
        if isinstance(module := names.get(name), ModuleType):  # as in `np.asarray`
            names[name] = SimpleNamespace(**vars(module) | _CONVERSIONS)
    copy = FunctionType(original.__code__, names, argdefs=original.__defaults__)
    copy.__kwdefaults__ = original.__kwdefaults__
    return copy


def borrow(*functions: Callable[..., object]) -> None:
    """Register NumPy's own code as the tensors' version of these functions."""
    for function in functions:
        implements(function, shares=True)(functools.partial(_call, function))


def _call(function: Callable[..., object], /, *args: object, **kwargs: object) -> Array:
    return borrowed(function)(*args, **kwargs)
