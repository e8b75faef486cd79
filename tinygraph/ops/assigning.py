"""Item assignment: `t.at[index].set(v)` and `.add(v)`."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..core.data import Array
from ..core.dispatch import implements
from ..core.messages import describe
from ..core.primitive import primitive
from ..core.tensor import Tensor
from .indexing import Index, getitem, join_index, placed, split_index
from .joining import operand
from .shapes import cast


@primitive(selects=True)
def setitem(x: Array, values: Array, *arrays: Array, index: Index) -> Array:
    out = np.array(x)
    out[join_index(index, arrays)] = values
    return out


@primitive(differentiable=False)
def survivors(*arrays: Array, shape: tuple[int, ...], index: Index) -> Array:
    """Which of the values assigned at an index stay: of those for one place, only the last."""
    key, writer = join_index(index, map(np.asarray, arrays)), np.empty(shape, np.intp)
    selected = writer[key]
    turns = np.arange(selected.size).reshape(selected.shape)
    writer[key] = turns
    return writer[key] == turns


def _to_the_values(
    g: Array, out: Array, x: Array, values: Array, *arrays: Array, index: Index
) -> Array:
    part = getitem(g, *arrays, index=index)
    if any(a.dtype != bool for a in arrays):
        part = np.where(survivors(*arrays, shape=x.shape, index=index), part, 0)
    return setitem.fit(part, values, part)


setitem.defvjp(
    lambda g, out, x, values, *arrays, index: setitem(g, 0, *arrays, index=index), _to_the_values
)


@implements("at")
class At:
    """`t.at[index].set(v)` and `t.at[index].add(v)` give a changed copy of `t`."""

    def __init__(self, x: Tensor, key: Any = ...) -> None:
        self.x, self.key = x, key

    def __getitem__(self, key: Any) -> At:
        return At(self.x, key)

    def set(self, values: Any) -> Array:
        """As `x[index] = values`. Where an index repeats, the last value stays."""
        x, values = self._in_one_dtype(values)
        if self._is_masked(values):
            return np.where(self.key, values, x)
        index, arrays = split_index(self.key)
        return setitem(x, self._fitted(values, x[self.key].shape), *arrays, index=index)

    def add(self, values: Any) -> Array:
        """As `np.add.at`. Where an index repeats, all its values are added."""
        x, values = self._in_one_dtype(values)
        if self._is_masked(values):
            return np.where(self.key, x + values, x)
        selected = x[self.key].shape
        values = self._fitted(values, selected)
        spread = values if values.shape == selected else np.broadcast_to(values, selected)
        return x + placed(spread, x.shape, self.key)

    def _in_one_dtype(self, values: Any) -> tuple[Tensor, Array]:
        """That of the tensor, unless it holds integers: nothing is truncated."""
        x, values = self.x, operand(values)
        if x.dtype.kind != "f":
            x = cast(x, np.result_type(x.dtype, values.dtype))
        return x, cast(values, x.dtype)

    def _is_masked(self, values: Array) -> bool:
        """One value under a mask is a `where`, which compiles whatever the mask's count."""
        is_mask = isinstance(self.key, Tensor | np.ndarray) and self.key.dtype == bool
        return is_mask and self.key.shape == self.x.shape and not values.ndim

    def _fitted(self, values: Array, selected: tuple[int, ...]) -> Array:
        extra = max(values.ndim - len(selected), 0)
        if extra and values.shape[:extra] == (1,) * extra:
            values = values.reshape(values.shape[extra:])
        pairs = zip(values.shape[::-1], selected[::-1])
        if values.ndim > len(selected) or any(n not in (1, wanted) for n, wanted in pairs):
            raise ValueError(
                f"cannot put {describe(values, 'values')} into a part of shape {selected} of "
                f"{describe(self.x)}"
            )
        return values
