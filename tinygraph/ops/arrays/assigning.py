"""Item assignment as ops that give a changed copy, and the NumPy functions that write in place."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ...common.messages import describe
from ...engine.node import Shape
from ...engine.op import Array, Op
from ...engine.tensor import Tensor
from ...engine.walk import unbroadcast
from ..basic.indexing import ARRAY, Index, batch_piece, getitem, join_index, placed, split_index
from ..batching import Mapped, as_batch, batch_size
from ..declare import implements, primitive
from ..operands import cast, holds_tensor, number_or_operand, operand


def _batch_setitem(op: Op, mapped: Mapped, *operands: Array, index: Index) -> Array:
    x, values, *arrays = operands
    x = as_batch(x, mapped[0], batch_size(mapped, operands))
    values, index, batches = batch_piece(x.shape, (values, index, arrays), mapped[1:])
    return op(x, values, *batches, index=index)


@primitive(selects=True, linear=True, batch=_batch_setitem)
def setitem(x: Array, values: Array, *arrays: Array, index: Index) -> Array:
    out = np.array(x)
    out[join_index(index, arrays)] = values
    return out


def _survivors(shape: Shape, keys: Sequence[Index]) -> list[np.ndarray]:
    """Of the values written at each key in turn, which are not overwritten by a later one."""
    writer = np.empty(shape, np.intp)
    count = 0
    turns = []
    for key in keys:
        selected = writer[key]
        turns.append(np.arange(count, count + selected.size).reshape(selected.shape))
        writer[key], count = turns[-1], count + selected.size
    return [writer[key] == turn for key, turn in zip(keys, turns)]


@primitive(differentiable=False)
def survivors(*arrays: Array, shape: Shape, index: Index) -> Array:
    """Where an index repeats, only the last of its values stays."""
    return _survivors(shape, [join_index(index, map(np.asarray, arrays))])[0]


def _to_the_values(
    g: Array, out: Array, x: Array, values: Array, *arrays: Array, index: Index
) -> Array:
    part = getitem(g, *arrays, index=index)
    if any(a.dtype != bool and a.shape for a in arrays):  # only these can repeat
        part = np.where(survivors(*arrays, shape=x.shape, index=index), part, 0)
    return unbroadcast(part, values)


setitem.defvjp(
    lambda g, out, x, values, *arrays, index: setitem(g, 0, *arrays, index=index), _to_the_values
)


class Keys(tuple[Index, ...]):
    """The places of many assignments. Any array in them is fixed, as a list."""

    shape: Shape  # of the array that is written to

    @functools.cached_property
    def survivors(self) -> list[np.ndarray]:
        return _survivors(self.shape, self)


def _batch_setitems(op: Op, mapped: Mapped, x: Array, *values: Array, keys: Keys) -> Array:
    x = as_batch(x, mapped[0], batch_size(mapped, (x, *values)))
    parts = [
        batch_piece(x.shape, (v, *split_index(key)), [m, *[False] * len(key)])[0]
        for v, key, m in zip(values, keys, mapped[1:])
    ]
    keys = Keys((slice(None), *key) for key in keys)
    keys.shape = x.shape
    return op(x, *parts, keys=keys)


@primitive(selects=True, linear=True, batch=_batch_setitems)
def setitems(x: Array, *values: Array, keys: Keys) -> Array:
    """`x[keys[k]] = values[k]` for each k, in one copy of `x`."""
    out = np.array(x)
    for key, value in zip(keys, values):
        out[key] = value
    return out


def _setitems_rule(i: int, g: Array, out: Array, operands: Sequence[Array], keys: Keys) -> Array:
    if i == 0:
        return setitems(g, *itertools.repeat(0, len(keys)), keys=keys)
    part, kept = g[keys[i - 1]], keys.survivors[i - 1]
    return unbroadcast(part if kept.all() else np.where(kept, part, 0), operands[i])


setitems.defvjp_variadic(_setitems_rule)


def fitted(values: Array, selected: Shape, x: Array) -> Array:
    """`values`, checked to broadcast to the part of `x` that they are written to."""
    if values.shape == selected:
        return values
    extra = max(values.ndim - len(selected), 0)
    if extra and values.shape[:extra] == (1,) * extra:
        values = values.reshape(values.shape[extra:])
    pairs = zip(values.shape[::-1], selected[::-1])
    if values.ndim > len(selected) or any(n not in (1, wanted) for n, wanted in pairs):
        raise ValueError(
            f"cannot put {describe(values, 'values')} into a part of shape {selected} of "
            f"{describe(x)}"
        )
    return values


class At:
    """`t.at[index].set(v)` and `t.at[index].add(v)` give a changed copy of `t`."""

    def __init__(self, x: Array, key: Any = ...) -> None:
        self.x, self.key = x, key

    def __getitem__(self, key: object) -> At:
        return At(self.x, key)

    def set(self, values: ArrayLike) -> Array:
        """As `x[index] = values`. Where an index repeats, the last value stays."""
        x, values = self._in_one_dtype(values)
        if self._is_masked(values):
            return np.where(self.key, values, x)
        index, arrays = split_index(self.key)
        return setitem(x, fitted(values, x[self.key].shape, self.x), *arrays, index=index)

    def add(self, values: ArrayLike) -> Array:
        """As `np.add.at`. Where an index repeats, all its values are added."""
        x, values = self._in_one_dtype(values)
        if self._is_masked(values):
            return np.where(self.key, x + values, x)
        selected = x[self.key].shape
        values = fitted(values, selected, self.x)
        spread = values if values.shape == selected else np.broadcast_to(values, selected)
        return x + placed(spread, x.shape, self.key)

    def _in_one_dtype(self, values: ArrayLike) -> tuple[Array, Array]:
        """That of the tensor, unless it holds integers: nothing is truncated."""
        x, values = self.x, operand(values)
        if x.dtype.kind != "f":
            x = cast(x, np.result_type(x.dtype, values.dtype))
        return x, cast(values, x.dtype)

    def _is_masked(self, values: Array) -> bool:
        """One value under a mask is a `where`, which compiles whatever the mask's count."""
        is_mask = isinstance(self.key, Tensor | np.ndarray) and self.key.dtype == bool
        return is_mask and self.key.shape == self.x.shape and not values.ndim


def writable(a: object, how: str) -> Array:
    """`a`, which is about to be written to."""
    if not isinstance(a, Tensor):
        raise TypeError(
            f"an array cannot hold a tensor's graph, so {how} cannot write into one: make it a "
            "tensor first, with tg.array"
        )
    return a


@implements(np.add.at)
def _add_at(a: Array, indices: Any, b: ArrayLike) -> None:
    a = writable(a, "np.add.at")
    if ARRAY in split_index(indices)[0]:
        a[...] = At(a, indices).add(b)
    else:  # nothing repeats
        a[indices] = a[indices] + number_or_operand(b)


implements(np.subtract.at)(lambda a, indices, b: _add_at(a, indices, -number_or_operand(b)))


@implements(np.copyto)
def _copyto(dst: Array, src: ArrayLike, *, where: ArrayLike = True) -> None:
    writable(dst, "np.copyto")[...] = src if where is True else np.where(where, src, dst)


def _put(a: Array, values: ArrayLike, write: Callable[[Array, Array], None]) -> None:
    """`write(a, values)`. Given the values' numbers, NumPy shows where each one goes."""
    values, sources = operand(values), np.full(a.shape, -1)
    write(sources, np.arange(values.size).reshape(values.shape))
    places = np.nonzero(sources >= 0) if a.ndim else sources >= 0
    a[places] = values.ravel()[sources[places]] if values.ndim else values


@implements(np.fill_diagonal)
def _fill_diagonal(a: Array, val: ArrayLike, wrap: bool = False) -> None:
    _put(writable(a, "np.fill_diagonal"), val, functools.partial(np.fill_diagonal, wrap=wrap))


def _putting(function: Callable[..., None]) -> None:
    @implements(function)
    def put(a: Array, where: Array, values: Array, *args: object, **kwargs: object) -> None:
        where = np.asarray(where) if holds_tensor(where) else where
        write = lambda array, numbers: function(array, where, numbers, *args, **kwargs)
        _put(writable(a, f"np.{function.__name__}"), values, write)


for _function in np.place, np.put, np.put_along_axis, np.putmask:
    _putting(_function)
