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


def _from_scipy(ufunc: np.ufunc) -> Function | None:
    """SciPy's ufuncs are listed by name. Another library's `gamma` may mean something else."""
    is_scipys = getattr(sys.modules.get("scipy.special"), ufunc.__name__, None) is ufunc
    return FUNCTIONS.get(ufunc.__name__) if is_scipys else None


def array_ufunc(self: Tensor, ufunc: np.ufunc, method: str, *args: Array, **kwargs: Any) -> object:
    if method == "__call__":
        implementation = FUNCTIONS.get(ufunc) or _from_scipy(ufunc)
        if type(implementation) is Primitive and not kwargs:
            return mode.interpreter.apply(implementation, args, kwargs)
    else:
        implementation = FUNCTIONS.get(getattr(ufunc, method))
    prefix = "np." if hasattr(np, ufunc.__name__) else ""
    name = f"{prefix}{ufunc.__name__}.{method}".removesuffix(".__call__")
    if implementation is None:
        return without_derivative(getattr(ufunc, method), args, kwargs, name)
    try:
        is_plain = method == "__call__" and (
            not ufunc.signature or type(implementation) is Primitive
        )
        return _apply_ufunc(implementation, name, is_plain, args, dict(kwargs))
    except TypeError:
        if not are_arrays_to_the_user(args, kwargs):
            raise
    return on_arrays(getattr(ufunc, method), args, kwargs, name)


def _apply_ufunc(
    implementation: Function,
    name: str,
    is_plain: bool,
    args: tuple[Array, ...],
    kwargs: dict[str, Any],
) -> Array:
    """A plain call takes `out`, `where` and `dtype`. Any other passes its keywords on."""
    (out,) = kwargs.pop("out", (None,))
    mask = True
    if is_plain:
        mask = True if out is None else kwargs.pop("where", True)
        if (dtype := kwargs.pop("dtype", None)) is not None:
            if np.dtype(dtype).kind != "f":
                raise TypeError(f"{name}: dtype= must be a float for a tensor")
            args = tuple(x.astype(dtype) if hasattr(x, "astype") else x for x in args)
        if kwargs:
            raise TypeError(f"{name}: {', '.join(kwargs)}= does not support tensors")
    result = implementation(*args, **kwargs)
    if out is None:
        return unshared(result, *args)
    return _into(out, result if mask is True else np.where(mask, result, out), name)


def array_function(
    self: Tensor, function: Function, types: object, args: tuple[object, ...], kwargs: Keywords
) -> Any:
    if (implementation := FUNCTIONS.get(function)) is None:
        if function in (np.shares_memory, np.may_share_memory):
            return function(*[positions_of(x) if isinstance(x, Tensor) else x for x in args])
        return without_derivative(function, args, kwargs, _name(function))
    if kwargs:
        kwargs = {key: x for key, x in kwargs.items() if x is not NO_VALUE}
    try:
        if kwargs and "out" in kwargs:
            out, rest = kwargs["out"], {key: x for key, x in kwargs.items() if key != "out"}
            result = array_function(self, function, types, args, rest)
            return result if out is None else _into(out, result, _name(function))
        if function in VIEWS and args:
            i = int(isinstance(args[0], str))  # einsum has its subscripts first
            if args[i] is self and not (i and args[2:]):
                look = lambda x: function(*args[:i], x, *args[i + 1 :], **kwargs)
                return view_of(self, look, lambda: implementation(*args, **kwargs))
        began = next_serial()
        result = implementation(*args, **kwargs)
        if function in SHARING:
            return result
        if isinstance(result, tuple):
            return tree_map(lambda item: unshared(item, *args), result)
        if isinstance(result, Tensor) and (result._link is not None or result._node.serial < began):
            return unshared(result, *args)
        return result
    except TypeError:
        required, optional = by_keyword(function, args, kwargs)
        if (len(required), len(optional)) != (len(args), len(kwargs)):
            return array_function(self, function, types, required, optional)
        if not are_arrays_to_the_user(args, kwargs):
            raise
    return on_arrays(function, args, kwargs, _name(function))


def _name(function: Function) -> str:
    return f"{function.__module__}.{function.__name__}".replace("numpy", "np")


def _into(out: object, result: Array, function: str) -> Array:
    if not isinstance(out, Tensor) and instruction_in(user_frame()).operation.endswith("="):
        raise TypeError(
            "an array cannot hold a tensor's graph: write `array = array + t` for `array += t`"
        )
    tensor = as_tensor(writable(out, "`out=`"))
    check_fit(tensor, result, function)
    assign(tensor, ..., result)
    return tensor
