"""The NumPy functions that never pass a tensor on, and so cannot be taught by `implements`."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ..common.data import value_of
from ..common.nesting import nesting
from ..engine.node import Shape
from ..engine.op import Array
from ..frontend.views import view_by_positions
from ..ops.aliases import Ints, Order
from ..ops.basic.shapes import identity, stop_gradient
from ..ops.operands import as_tensor, cast, holds_tensor, is_number, number_or_operand, operand
from .mirror import STAND_INS, Function, StandIn, call, replaces


@replaces(np.array)
def _array(
    object: ArrayLike,
    dtype: DTypeLike | None = None,
    *,
    copy: bool | None = True,
    order: Order | None = "K",
    subok: bool = False,
    ndmin: int = 0,
) -> Array:
    tensor = as_tensor(operand(object), dtype)
    flags = np.asarray(value_of(tensor)).flags
    if np.isscalar(value_of(tensor)):
        tensor = identity(tensor, order="C")  # an array of no axes
    elif (copy and tensor is object) or (order in ("C", "F") and not flags[order]):
        tensor = np.copy(tensor, order or "K")
    return tensor[(None,) * (ndmin - tensor.ndim)] if ndmin > tensor.ndim else tensor


@replaces(np.asarray, np.asanyarray)
def _asarray(
    a: ArrayLike, dtype: DTypeLike | None = None, order: Order | None = None, *, copy: bool = False
) -> Array:
    return _array(a, dtype, copy=copy, order=order)


@replaces(np.ascontiguousarray)
def _ascontiguousarray(a: ArrayLike, dtype: DTypeLike | None = None) -> Array:
    return _array(a, dtype, copy=False, order="C", ndmin=1)


@replaces(np.asfortranarray)
def _asfortranarray(a: ArrayLike, dtype: DTypeLike | None = None) -> Array:
    return _array(a, dtype, copy=False, order="F", ndmin=1)


@replaces(np.full)
def _full(
    shape: Ints, fill_value: Array, dtype: DTypeLike | None = None, order: Order = "C"
) -> Array:
    return np.copy(np.broadcast_to(as_tensor(fill_value, dtype), shape), order)


@replaces(np.isscalar)
def _isscalar(element: object) -> bool:
    return np.isscalar(value_of(element))


@replaces(np.polynomial.polynomial.polyval)
def _polyval(x: Array, c: Array, tensor: bool = True) -> Array:
    """Horner's scheme. `c[k]` is the coefficient of x ** k."""
    x, c = number_or_operand(x), operand(c)
    c = c.reshape(c.shape + (1,) * np.ndim(x)) if tensor and c.ndim > 1 else np.atleast_1d(c)
    return functools.reduce(lambda total, next_c: next_c + total * x, c[-2::-1], c[-1] + x * 0.0)


@replaces(np.lib.stride_tricks.as_strided)
def _as_strided(
    x: Array, shape: Shape | None = None, strides: Iterable[int] | None = None, **options: bool
) -> Array:
    steps = [step // x.itemsize for step in (x.strides if strides is None else strides)]
    look = lambda a: np.lib.stride_tricks.as_strided(
        a, shape, [step * a.itemsize for step in steps], **options
    )
    return view_by_positions(x, look)


@replaces(np.random.shuffle)
def _shuffle(x: Array) -> None:
    if isinstance(x, list):
        np.random.shuffle(x)
    else:
        x[...] = x[np.random.permutation(len(x))]


def _draw_integers(function: Function, /, *args: object, **kwargs: object) -> object:
    """Whole numbers have no gradient, so neither have the probabilities that they are drawn by."""
    plain = lambda x: np.asarray(stop_gradient(operand(x))) if holds_tensor(x) else x
    return function(*map(plain, args), **{key: plain(x) for key, x in kwargs.items()})


for _function in (np.random.binomial, np.random.multinomial, np.random.poisson):
    replaces(_function)(functools.partial(_draw_integers, _function))


@replaces(np.random.choice)
def _choice(a: Array, size: Ints | None = None, replace: bool = True, p: object = None) -> object:
    if not (items := operand(a) if holds_tensor(a) else np.asarray(a)).ndim:
        return _draw_integers(np.random.choice, a, size, replace, p)
    return items[np.asarray(_draw_integers(np.random.choice, len(items), size, replace, p))]


replaces(np.ndenumerate)(lambda arr: zip(np.ndindex(np.shape(arr)), _array(arr, copy=False).flat))


def _fromiter(iter: Iterable[Array], dtype: DTypeLike, count: int = -1) -> object:
    items = list(iter) if count < 0 else [x for _, x in zip(range(count), iter)]
    return _array(items, dtype) if holds_tensor(items) else call(np.fromiter, items, dtype, count)


def scalar(kind: type, /, *args: object, **kwargs: object) -> object:
    """`np.float64(t)` and its relatives."""
    if not holds_tensor(args):
        return kind(*args, **kwargs)
    tensor = as_tensor(operand(args[0]), kind)
    return tensor if tensor.ndim or np.isscalar(value_of(tensor)) else tensor[()]


class _Joiner:
    """`np.r_[...]` and `np.c_[...]`."""

    def __init__(self, original: Any) -> None:
        self.__wrapped__ = original

    def __getitem__(self, key: object) -> object:
        items = key if isinstance(key, tuple) else (key,)
        if not holds_tensor(items) or isinstance(items[0], str):
            return call(self.__wrapped__.__getitem__, key)
        parts = [np.r_[x] if isinstance(x, slice) else operand(x) for x in items]
        dtype = np.result_type(*[x if is_number(x) else part for x, part in zip(items, parts)])
        parts = [cast(np.atleast_1d(x), dtype) for x in parts]
        if self.__wrapped__ is np.r_:
            return np.concatenate(parts)
        return np.concatenate([x[:, None] if x.ndim == 1 else x for x in parts], -1)


class vectorize(np.vectorize):
    __doc__ = np.vectorize.__doc__

    def __call__(self, *args: Any, **kwargs: Any) -> object:
        in_play = nesting.transforms > nesting.plain or holds_tensor([args, [*kwargs.values()]])
        if not in_play or self.signature or not callable(self.pyfunc):
            return super().__call__(*args, **kwargs)
        given: dict[int | str, object] = dict([*enumerate(args), *kwargs.items()])
        keys = [key for key in given if key not in self.excluded]
        arrays = np.broadcast_arrays(*[_array_like(given[key]) for key in keys])
        results = []
        for entries in zip(*[x.ravel() for x in arrays]):
            given.update(zip(keys, entries))
            positional = [given[i] for i in range(len(args))]
            results.append(self.pyfunc(*positional, **{key: given[key] for key in kwargs}))

        def collect(values: tuple[Any, ...], dtype: DTypeLike | None) -> Array:
            dtype = dtype or _array_like(values[0]).dtype  # in NumPy the first result decides
            return cast(_array_like(values), dtype).reshape(arrays[0].shape)

        several = bool(results) and isinstance(results[0], tuple)
        columns = [*zip(*results)] if several else [tuple(results)]
        outputs = tuple(map(collect, columns, self.otypes or [None] * len(columns)))
        return outputs if several else outputs[0]


def _array_like(x: object) -> Array:
    return operand(x) if holds_tensor(x) else np.asarray(x)


STAND_INS[id(np.r_)], STAND_INS[id(np.c_)] = _Joiner(np.r_), _Joiner(np.c_)
STAND_INS[id(np.vectorize)] = vectorize
STAND_INS[id(np.ndenumerate)] = StandIn(np.ndenumerate)
STAND_INS[id(np.fromiter)] = StandIn(np.fromiter, _fromiter)
for _kind in (np.float16, np.float32, np.float64):
    STAND_INS[id(_kind)] = StandIn(_kind, functools.partial(scalar, _kind))
