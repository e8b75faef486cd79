"""Bringing the arguments of a NumPy function into the form that ops take."""

from __future__ import annotations

import functools
import typing
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import DTypeLike

from ..common.data import FLOAT, NUMBERS, as_array
from ..engine.op import Array
from ..engine.tensor import Tensor, mode

F = TypeVar("F", bound=Callable[..., Array])


def is_number(x: object) -> bool:
    """Whether `x` is a Python number or, under `jit`, a tensor that stands for one."""
    return type(x) in NUMBERS or (isinstance(x, Tensor) and x._node.weak)


def cast(x: Array, dtype: DTypeLike | None) -> Any:
    """`x` in `dtype`. It is left alone if it has that one already, or if `dtype` is None."""
    return x if dtype is None or (x.dtype == dtype and not is_number(x)) else x.astype(dtype)


def is_half(x: object) -> bool:
    return getattr(x, "dtype", FLOAT).type is np.float16


def in_float32(function: F) -> F:
    """If its first argument is float16, `function` runs in float32 and its result is cast back.

    That is for whatever counts or adds up many entries. In float16, 2048 + 1 is 2048, and
    70,000 is infinite.
    """

    @functools.wraps(function)
    def widened(*args: Array, **settings: object) -> object:
        if not is_half(args[0]):
            return function(*args, **settings)
        wide = [x.astype(np.float32) if is_half(x) else x for x in args]
        return function(*wide, **settings).astype(np.float16)

    return typing.cast(F, widened)


def holds_tensor(data: object) -> bool:
    if isinstance(data, list | tuple):  # the first test is quick on a long list of numbers
        return not NUMBERS.keys() >= set(map(type, data)) and any(map(holds_tensor, data))
    return isinstance(data, Tensor)


def operand(data: object) -> Array:
    """An argument as a tensor or, if there is no tensor in it, as an array."""
    if type(data) is np.ndarray and data.dtype is FLOAT:
        return data
    if isinstance(data, Tensor):
        return cast(data, data.dtype) if data._node.weak else data
    return as_tensor(data) if holds_tensor(data) else as_array(data)


def number_or_operand(x: object) -> Array:
    return x if is_number(x) else operand(x)  # type: ignore[return-value]


def as_float(x: object) -> Array:
    """An argument as a tensor or an array, with integers and booleans as float64."""
    x = operand(x)
    return x if x.dtype.kind == "f" else x.astype(np.float64)


def as_setting(x: Any) -> object:
    """An argument such as `axis` in plain Python. Under `jit`, a number arrives as a tensor."""
    if np.iterable(x) and not isinstance(x, str):
        return tuple(map(as_setting, x))
    if hasattr(x, "dtype"):
        return {"b": bool, "f": float}.get(x.dtype.kind, int)(x)
    return x


def flat_or_axis(a: Array, axis: int | None) -> tuple[Array, int]:
    """Without an axis, many of NumPy's functions work on all entries in one row."""
    if axis is None or not a.ndim:
        return a.ravel(), normalize_axis_index(axis or 0, 1)
    return a, normalize_axis_index(axis, a.ndim)


def as_tensor(data: object, dtype: DTypeLike | None = None) -> Any:
    """A tensor from nested lists of tensors, arrays and numbers. A tensor is left as it is."""
    if isinstance(data, Tensor):
        return cast(data, dtype)
    if not isinstance(data, list | tuple) or (_only_numbers(data) and not holds_tensor(data)):
        return cast(mode.interpreter.tensor_for(mode.interpreter.leaf(data)), dtype)
    items = [as_tensor(x) for x in data]
    # Python numbers, in lists of their own too, adapt to the floats beside them.
    weak = [_only_numbers(x) for x in data]
    strong = {x.dtype for x, adapts in zip(items, weak) if not adapts}
    if strong and (common := np.result_type(*strong)).kind == "f":
        items = [cast(x, common) if adapts else x for x, adapts in zip(items, weak)]
    return cast(np.stack(items), dtype)


def _only_numbers(data: object) -> bool:
    return all(map(_only_numbers, data)) if isinstance(data, list | tuple) else is_number(data)


def array(data: object, dtype: DTypeLike | None = None) -> Array:
    """A new tensor from nested lists of tensors, arrays and numbers. Each gets its gradient."""
    tensor: Array = as_tensor(data, dtype)
    return np.copy(tensor) if tensor is data else tensor
