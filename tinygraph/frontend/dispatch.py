"""From what the user writes to an op: Python's operators, an array's methods, NumPy's functions."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ..common.messages import user_frame
from ..common.trees import tree_map
from ..engine.node import NO_SETTINGS, next_serial
from ..engine.op import Array
from ..engine.tensor import Tensor
from ..graph.primitive import OPS, Primitive
from ..ops.arrays.assigning import writable
from ..ops.declare import FUNCTIONS, NO_VALUE, SHARING, VIEWS, by_keyword
from ..ops.operands import as_tensor
from .interpreter import mode
from .plain import Function, Keywords, are_arrays_to_the_user, on_arrays, without_derivative
from .refusals import instruction_in
from .views import positions_of, unshared, view_of
from .writes import assign, check_fit, update

Method = Callable[..., Array]

# The operators and methods of `tg.Tensor` are made by these.


def unary(function: np.ufunc) -> Method:
    op = OPS[function.__name__]
    return lambda self: mode.interpreter.apply(op, (self,), NO_SETTINGS)


def binary(function: np.ufunc) -> Method:
    op = OPS[function.__name__]
    return lambda self, other: mode.interpreter.apply(op, (self, other), NO_SETTINGS)


def arithmetic(function: np.ufunc) -> tuple[Method, Method, Method]:
    """`t + x`, `x + t` and `t += x`."""
    op = OPS[function.__name__]
    reflected = lambda self, other: mode.interpreter.apply(op, (other, self), NO_SETTINGS)
    return binary(function), reflected, lambda self, other: update(self, op, other)


def shift(function: np.ufunc) -> tuple[Method, Method, Method]:
    """The same for `<<` and `>>`. They take only integers, and so need no op."""
    return (
        lambda t, x: function(t, x),
        lambda t, x: function(x, t),
        lambda t, x: update(t, function, x),
    )


def equality(function: np.ufunc, otherwise: bool) -> Callable[..., Array | bool]:
    compare = binary(function)
    return lambda self, x: otherwise if x is None or isinstance(x, str) else compare(self, x)


def method(function: Function) -> Method:
    return lambda self, *args, **kwargs: array_function(self, function, (), (self, *args), kwargs)


# NumPy's protocols. A call such as `np.sum(t)` is looked up in the table of functions.


def array_ufunc(self: Tensor, ufunc: np.ufunc, method: str, *args: Array, **kwargs: Any) -> object:
    function = ufunc if method == "__call__" else getattr(ufunc, method)
    if type(op := FUNCTIONS.get(function)) is Primitive and not kwargs:
        return mode.interpreter.apply(op, args, kwargs)
    if len(kwargs.get("out", ())) == 1:  # NumPy has put it into a tuple
        (kwargs["out"],) = kwargs["out"]
    return array_function(self, function, (), args, kwargs)


def array_function(
    self: Tensor, function: Function, types: object, args: tuple[object, ...], kwargs: Keywords
) -> Any:
    if (implementation := FUNCTIONS.get(function) or _from_scipy(function)) is None:
        if function in (np.shares_memory, np.may_share_memory):
            return function(*[positions_of(x) if isinstance(x, Tensor) else x for x in args])
        return without_derivative(function, args, kwargs, _name(function))
    try:
        if kwargs:
            kwargs = {key: x for key, x in kwargs.items() if x is not NO_VALUE}
            if "out" in kwargs:
                return _with_out(self, function, args, **kwargs)
            # Of the ufuncs, only the likes of `np.vecdot` see to their keywords themselves.
            is_op = type(implementation) is Primitive
            if isinstance(function, np.ufunc) and (is_op or not function.signature):
                return array_function(self, function, types, _cast(function, args, **kwargs), {})
        if function in VIEWS and args:
            i = int(isinstance(args[0], str))  # einsum has its subscripts first
            if args[i] is self and not (i and args[2:]):
                # The view may be read again after the user has changed a list of sizes or axes.
                rest = [*map(_own_copy, args[i + 1 :])]
                options = kwargs and {key: _own_copy(x) for key, x in kwargs.items()}
                view_function = lambda x: function(*args[:i], x, *rest, **options)
                return view_of(self, view_function, lambda: implementation(*args, **kwargs))
        began = next_serial()
        result = implementation(*args, **kwargs)
        if function in SHARING:
            return result
        if isinstance(result, Tensor):
            is_new = result._link is None and result._node.serial >= began
            return result if is_new else unshared(result, *args)
        if isinstance(result, tuple):
            return tree_map(lambda item: unshared(item, *args), result)
        return result
    except TypeError:
        required, optional = by_keyword(function, args, kwargs)
        if (len(required), len(optional)) != (len(args), len(kwargs)):
            return array_function(self, function, types, required, optional)
        if not are_arrays_to_the_user(args, kwargs):
            raise
    return on_arrays(function, args, kwargs, _name(function))


def _from_scipy(function: Function) -> Function | None:
    """SciPy's ufuncs are listed by name. Another library's `gamma` may mean something else."""
    is_scipys = getattr(sys.modules.get("scipy.special"), function.__name__, None) is function
    return FUNCTIONS.get(function.__name__) if is_scipys else None


def _own_copy(x: object) -> object:
    return x.copy() if isinstance(x, (list, np.ndarray)) else x


def _name(function: Function) -> str:
    if isinstance(ufunc := getattr(function, "__self__", None), np.ufunc):  # as for np.add.at
        return f"{_name(ufunc)}.{function.__name__}"
    if isinstance(function, np.ufunc):
        return f"np.{function.__name__}" if hasattr(np, function.__name__) else function.__name__
    return f"{function.__module__}.{function.__name__}".replace("numpy", "np")


def _cast(
    ufunc: Function, args: tuple[object, ...], dtype: Any = None, **others: object
) -> tuple[object, ...]:
    """The operands for a ufunc's keywords, of which tensors take only `dtype`."""
    if others:
        raise TypeError(f"{_name(ufunc)}: {', '.join(others)}= does not support tensors")
    if dtype is not None and np.dtype(dtype).kind != "f":
        raise TypeError(f"{_name(ufunc)}: dtype= must be a float for a tensor")
    return tuple(x.astype(dtype) if dtype is not None and hasattr(x, "astype") else x for x in args)


def _with_out(
    self: Tensor, function: Function, args: tuple[object, ...], /, out: Any, **kwargs: Any
) -> Array:
    """The call without `out`, and then a write of its result."""
    mask = kwargs.pop("where", True) if isinstance(function, np.ufunc) else True
    result = array_function(self, function, (), args, kwargs)
    if out is None:
        return result
    if not isinstance(out, Tensor) and instruction_in(user_frame()).operation.endswith("="):
        raise TypeError(
            "an array cannot hold a tensor's graph: write `array = array + t` for `array += t`"
        )
    result = result if mask is True else np.where(mask, result, out)
    tensor = as_tensor(writable(out, "`out=`"))
    check_fit(tensor, result, _name(function))
    assign(tensor, ..., result)
    return tensor
