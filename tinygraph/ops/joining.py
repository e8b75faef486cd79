"""Putting tensors together, and cutting them apart."""

from __future__ import annotations

import itertools
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..core.data import Array, as_array
from ..core.dispatch import implements
from ..core.messages import describe
from ..core.op import NUMBERS
from ..core.primitive import primitive
from ..core.tensor import Number, Tensor, constant
from .indexing import along
from .shapes import cast


@primitive(selects=True)
def concatenate(*parts: Array, axis: int, starts: tuple[int, ...]) -> Array:
    """Part i lands between `starts[i]` and `starts[i + 1]`, so its rule need not count."""
    return np.concatenate(parts, axis)


@primitive(selects=True)
def stack(*parts: Array, axis: int) -> Array:
    return np.stack(parts, axis) if axis else np.array(parts)  # np.array is quicker on scalars


concatenate.defvjp_variadic(
    lambda i, g, out, parts, axis, starts: along(g, axis, slice(starts[i], starts[i + 1]))
)
stack.defvjp_variadic(lambda i, g, out, parts, axis: along(g, axis, i))


def _holds_tensor(data: Any) -> bool:
    if isinstance(data, list | tuple):
        return any(map(_holds_tensor, data))
    return isinstance(data, Tensor)


def array(data: Any, dtype: Any = None) -> Tensor:
    """A tensor from nested lists of tensors, arrays and numbers. Gradients flow back to each."""
    if isinstance(data, Tensor):
        return cast(data, dtype)
    if not isinstance(data, list | tuple) or (_only_numbers(data) and not _holds_tensor(data)):
        return cast(constant(data), dtype)
    items = [array(x) for x in data]
    # Python numbers, in lists of their own too, adapt to the tensors beside them.
    weak = [_only_numbers(x) for x in data]
    kinds = {x.dtype for x in itertools.compress(items, weak)}
    strong = {x.dtype for x, adapts in zip(items, weak) if not adapts}
    common = np.result_type(*strong, *[kind.type().item() for kind in kinds])
    parts = [cast(x, common) if adapts else x for x, adapts in zip(items, weak)]
    return cast(_stack(parts), dtype)


def _only_numbers(data: Any) -> bool:
    return all(map(_only_numbers, data)) if isinstance(data, list | tuple) else is_number(data)


def operand(data: Any) -> Array:
    """An argument of a NumPy function as a tensor or, if there is none in it, as an array."""
    if isinstance(data, Tensor):
        return data if type(data) is Tensor else data.astype(data.dtype)
    return array(data) if _holds_tensor(data) else as_array(data)


def is_number(x: Any) -> bool:
    """Whether `x` is a Python number, which takes on the dtype of what it meets."""
    return type(x) in NUMBERS or type(x) is Number


def number_or_operand(x: Any) -> Array:
    return x if is_number(x) else operand(x)


def _misfit(function: str, first: Array, other: Array) -> ValueError:
    pair = describe(first, "an operand"), describe(other, "another")
    return ValueError(f"cannot {function} {pair[0]} with {pair[1]}")


@implements(np.concatenate)
def _concatenate(arrays: Any, axis: Any = 0, *, dtype: Any = None) -> Array:
    parts = [operand(x) for x in arrays]
    if axis is None:
        parts, axis = [x.ravel() for x in parts], 0
    shape = parts[0].shape
    if not shape:
        raise ValueError("cannot concatenate scalars: use np.stack or tg.array")
    axis = normalize_axis_index(operator.index(axis), len(shape))
    starts = [0]
    for x in parts:
        own = x.shape
        if own != shape and (
            len(own) != len(shape) or own != (*shape[:axis], own[axis], *shape[axis + 1 :])
        ):
            raise _misfit(f"concatenate, along axis {axis},", parts[0], x)
        starts.append(starts[-1] + own[axis])
    return cast(concatenate(*parts, axis=axis, starts=tuple(starts)), dtype)


@implements(np.stack)
def _stack(arrays: Any, axis: Any = 0, *, dtype: Any = None) -> Array:
    parts = [operand(x) for x in arrays]
    shape = parts[0].shape
    for x in parts:
        if x.shape != shape:
            raise _misfit("stack", parts[0], x)
    axis = normalize_axis_index(operator.index(axis), len(shape) + 1)
    return cast(stack(*parts, axis=axis), dtype)


def _at_least(function: Any) -> Any:
    @implements(function)
    def at_least(*arys: Any) -> Any:
        parts = [operand(x) for x in arys]
        shapes = [function(getattr(x, "_value", x)).shape for x in parts]
        parts = [x if x.shape == shape else x.reshape(shape) for x, shape in zip(parts, shapes)]
        return parts[0] if len(parts) == 1 else tuple(parts)

    return at_least


_1d, _2d, _3d = map(_at_least, (np.atleast_1d, np.atleast_2d, np.atleast_3d))


@implements(np.hstack)
def _hstack(tup: Any, *, dtype: Any = None) -> Array:
    parts = [_1d(x) for x in tup]
    return _concatenate(parts, 0 if parts[0].ndim == 1 else 1, dtype=dtype)


@implements(np.vstack)
def _vstack(tup: Any, *, dtype: Any = None) -> Array:
    return _concatenate(map(_2d, tup), 0, dtype=dtype)


@implements(np.dstack)
def _dstack(tup: Any) -> Array:
    return _concatenate(map(_3d, tup), 2)


@implements(np.column_stack)
def _column_stack(tup: Any) -> Array:
    return _concatenate([x.reshape(x.size, 1) if x.ndim < 2 else x for x in map(operand, tup)], 1)


@implements(np.append)
def _append(arr: Any, values: Any, axis: Any = None) -> Array:
    return _concatenate([arr, values], axis)


@implements(np.block)
def _block(arrays: Any) -> Array:
    def depth(x: Any) -> int:
        if isinstance(x, tuple):
            raise TypeError("np.block arranges lists, not tuples")
        if not isinstance(x, list):
            return 0
        depths = set(map(depth, x))
        if len(depths) != 1:
            raise ValueError("np.block needs lists that are not empty, and nested equally deep")
        return 1 + depths.pop()

    def rank(x: Any) -> int:
        return max(map(rank, x)) if isinstance(x, list) else np.ndim(x)

    levels = depth(arrays)
    ndim = max(levels, rank(arrays))

    def join(x: Any, level: int) -> Array:
        if level:
            return _concatenate([join(item, level - 1) for item in x], -level)
        return np.reshape(x, (1,) * (ndim - np.ndim(x)) + np.shape(x))

    return join(arrays, levels)


@implements(np.array_split)
def _array_split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Array]:
    ary = operand(ary)
    axis = normalize_axis_index(operator.index(axis), ary.ndim)
    if np.iterable(indices_or_sections):
        cuts = [0, *indices_or_sections, None]
    elif (sections := int(indices_or_sections)) > 0:
        each, longer = divmod(ary.shape[axis], sections)
        cuts = [i * each + min(i, longer) for i in range(sections + 1)]
    else:
        raise ValueError(f"cannot split {describe(ary)} into {sections} parts")
    return [along(ary, axis, slice(start, stop)) for start, stop in itertools.pairwise(cuts)]


@implements(np.split)
def _split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Array]:
    parts = _array_split(ary, indices_or_sections, axis)
    if not np.iterable(indices_or_sections) and parts[0].shape != parts[-1].shape:
        raise ValueError(
            f"cannot split {describe(ary)} into {len(parts)} equal parts: use np.array_split"
        )
    return parts


@implements(np.hsplit)
def _hsplit(ary: Any, indices_or_sections: Any) -> list[Array]:
    return _split(ary, indices_or_sections, 1 if np.ndim(ary) > 1 else 0)


@implements(np.vsplit)
def _vsplit(ary: Any, indices_or_sections: Any) -> list[Array]:
    if np.ndim(ary) < 2:
        raise ValueError(f"vsplit needs two or more axes, not {describe(ary)}")
    return _split(ary, indices_or_sections, 0)


@implements(np.dsplit)
def _dsplit(ary: Any, indices_or_sections: Any) -> list[Array]:
    return _split(ary, indices_or_sections, 2)


@implements(np.unstack)
def _unstack(x: Tensor, /, *, axis: Any = 0) -> tuple[Tensor, ...]:
    axis = normalize_axis_index(operator.index(axis), x.ndim)
    return tuple(along(x, axis, i) for i in range(x.shape[axis]))
