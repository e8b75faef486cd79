"""Makes a tensor behave as an array: operators, methods and `np.*` calls all look up one table."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any, TypeVar

import numpy as np

F = TypeVar("F", bound=Callable[..., Any])

# What to call in place of a NumPy function when a tensor is among its arguments. `ops` fills it.
# A ufunc of a library that tinygraph does not import is keyed by its name.
FUNCTIONS: dict[Any, Any] = {}
NO_SETTINGS: dict[str, Any] = {}  # shared, and never written to


def implements(*functions: Any) -> Callable[[F], F]:
    """Register the decorated function as the tensors' version of these NumPy functions."""

    def register(implementation: F) -> F:
        FUNCTIONS.update(dict.fromkeys(functions, implementation))
        if isinstance(implementation, FunctionType) and hasattr(functions[0], "__name__"):
            # Python's own complaint about an unknown argument then names the NumPy function.
            implementation.__qualname__ = f"np.{functions[0].__name__}"
        return implementation

    return register


def _unsupported(name: str) -> TypeError:
    return TypeError(
        f"{name} does not support tensors. Pass t.value if no gradient should flow through it, "
        "or give it a derivative with @tg.primitive"
    )


def _without_out(kwargs: dict[str, Any]) -> dict[str, Any]:
    if kwargs.pop("out", None) is not None:
        raise TypeError(
            "an array cannot hold a tensor's graph, so `array += t` and `out=` are refused: "
            "write `array = array + t`, or use the result of the function"
        )
    return kwargs


def _operator(function: Any) -> Callable[..., Any]:
    return lambda self, other: FUNCTIONS[function].apply((self, other), NO_SETTINGS)


def _reflected(function: Any) -> Callable[..., Any]:
    return lambda self, other: FUNCTIONS[function].apply((other, self), NO_SETTINGS)


def _in_place(function: Any) -> Callable[..., Any]:
    return lambda self, other: self._update(FUNCTIONS[function], other)


def _arithmetic(function: Any) -> tuple[Callable[..., Any], Callable[..., Any], Callable[..., Any]]:
    return _operator(function), _reflected(function), _in_place(function)


def _equality(function: Any, otherwise: bool) -> Callable[..., Any]:
    return lambda self, other: (
        otherwise if other is None or isinstance(other, str) else FUNCTIONS[function](self, other)
    )


def _method(function: Any) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: FUNCTIONS[function](self, *args, **_without_out(kwargs))


class ArrayLike:
    __slots__ = ()
    __pandas_priority__ = 10_000  # `frame * W` comes here too; pandas never hands over `@`
    shape: Any

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if method == "__call__":
            implementation = FUNCTIONS.get(ufunc) or FUNCTIONS.get(ufunc.__name__)
        else:
            implementation = FUNCTIONS.get(getattr(ufunc, method))
        if implementation is None:
            prefix = "np." if hasattr(np, ufunc.__name__) else ""
            raise _unsupported(f"{prefix}{ufunc.__name__}.{method}".removesuffix(".__call__"))
        if kwargs and method == "__call__" and ufunc.signature is None:
            if (dtype := _without_out(kwargs).pop("dtype", None)) is not None:
                if np.dtype(dtype).kind != "f":
                    raise TypeError(f"np.{ufunc.__name__}: dtype= must be a float for a tensor")
                args = tuple(x.astype(dtype) if hasattr(x, "astype") else x for x in args)
            if kwargs:
                raise TypeError(
                    f"np.{ufunc.__name__}: {', '.join(kwargs)}= does not support tensors"
                )
        return implementation(*args, **_without_out(kwargs)) if kwargs else implementation(*args)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function not in FUNCTIONS:
            raise _unsupported(f"{function.__module__}.{function.__name__}".replace("numpy", "np"))
        return FUNCTIONS[function](*args, **_without_out(kwargs))

    __add__, __radd__, __iadd__ = _arithmetic(np.add)
    __sub__, __rsub__, __isub__ = _arithmetic(np.subtract)
    __mul__, __rmul__, __imul__ = _arithmetic(np.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _arithmetic(np.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _arithmetic(np.floor_divide)
    __mod__, __rmod__, __imod__ = _arithmetic(np.remainder)
    __pow__, __rpow__, __ipow__ = _arithmetic(np.power)
    __imatmul__ = _in_place(np.matmul)
    __and__, __rand__, __iand__ = _arithmetic(np.bitwise_and)
    __or__, __ror__, __ior__ = _arithmetic(np.bitwise_or)
    __xor__, __rxor__, __ixor__ = _arithmetic(np.bitwise_xor)
    __lt__, __le__ = _operator(np.less), _operator(np.less_equal)
    __gt__, __ge__ = _operator(np.greater), _operator(np.greater_equal)
    __eq__, __ne__ = _equality(np.equal, False), _equality(np.not_equal, True)
    __neg__, __pos__ = _method(np.negative), _method(np.positive)
    __abs__, __invert__ = _method(np.absolute), _method(np.invert)
    __hash__ = object.__hash__  # by identity: the walk keeps tensors in dictionaries

    sum, mean, prod = _method(np.sum), _method(np.mean), _method(np.prod)
    max, min, std, var = _method(np.max), _method(np.min), _method(np.std), _method(np.var)
    all, any, nonzero = _method(np.all), _method(np.any), _method(np.nonzero)
    argmax, argmin, argsort = _method(np.argmax), _method(np.argmin), _method(np.argsort)
    cumsum, cumprod, round = _method(np.cumsum), _method(np.cumprod), _method(np.round)
    dot, trace, diagonal = _method(np.dot), _method(np.trace), _method(np.diagonal)
    ravel, flatten, squeeze = _method(np.ravel), _method(np.ravel), _method(np.squeeze)
    swapaxes, repeat, take = _method(np.swapaxes), _method(np.repeat), _method(np.take)
    astype, copy = _method(np.astype), _method(np.copy)
    T = property(_method(np.transpose))
    mT = property(_method(np.matrix_transpose))
    at = property(_method("at"), doc="`t.at[index].set(v)` and `.add(v)` give a changed copy.")

    def __matmul__(self, other: Any) -> Any:
        return FUNCTIONS[np.matmul](self, other)

    def __rmatmul__(self, other: Any) -> Any:
        return FUNCTIONS[np.matmul](other, self)

    def __getitem__(self, index: Any) -> Any:
        return FUNCTIONS[operator.getitem](self, index)

    def clip(self, min: Any = None, max: Any = None) -> Any:
        return FUNCTIONS[np.clip](self, min, max)

    def reshape(self, *shape: Any, **kwargs: Any) -> Any:
        return FUNCTIONS[np.reshape](self, shape[0] if len(shape) == 1 else shape, **kwargs)

    def transpose(self, *axes: Any) -> Any:
        return FUNCTIONS[np.transpose](self, axes[0] if len(axes) == 1 else axes or None)

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __round__(self, digits: int | None = None) -> Any:
        return int(self.round()) if digits is None else self.round(digits)

    def __contains__(self, x: Any) -> bool:
        return bool(np.any(self == x))

    def __setitem__(self, index: Any, value: Any) -> None:
        raise TypeError("a tensor cannot be changed in place: write `t = t.at[index].set(value)`")

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a 0-d tensor has no length, and cannot be iterated over")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))
