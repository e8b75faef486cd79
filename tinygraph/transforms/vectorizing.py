"""`vmap`: finds the axis of the examples in each argument, and puts it into each result.

`example.py` runs the function on the first example, and `batching.py` does the rest.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..common.messages import describe
from ..common.nesting import nesting
from ..common.trees import tree_map
from ..engine.op import Array
from ..engine.tensor import Tensor
from ..frontend.plain import Function, has_gradient
from ..frontend.views import unshared
from ..frontend.writes import ReadOnly
from ..ops.operands import as_tensor, operand
from .batching import map_examples


def vmap(f: Function, in_axes: object = 0, out_axes: object = 0) -> Function:
    """`f` for each example, as by a loop and `np.stack`, but with each op run once for them all.

    `in_axes` is the axis of the examples in each argument, or None for an argument that they share.
    It is one value for all, or a tuple with one for each, which may follow the argument's dicts,
    lists and tuples. Keyword arguments are mapped along axis 0. `out_axes` is the same for results.
    """
    if not callable(f):
        raise TypeError(f"tg.vmap needs a function, not {type(f).__name__}: tg.vmap(f)(X)")
    return functools.partial(_vmap, f, in_axes, out_axes)


def _vmap(f: Function, in_axes: object, out_axes: object, /, *args: object, **kw: object) -> object:
    batches: list[Array] = []
    collect = lambda x, axis: None if axis is None else batches.append(_examples_first(x, axis))
    arguments = lambda visit: (_map(visit, in_axes, args, "in_axes"), _map(visit, 0, kw, ""))
    arguments(collect)
    if len(sizes := {len(x) for x in batches}) != 1:
        raise ValueError(
            f"vmap needs one number of examples, but the mapped axes have {sorted(sizes)}: give "
            "None in in_axes for an argument that all examples share"
            if sizes
            else "vmap needs an argument to map over: give it an axis in in_axes"
        )
    has_indices = any(x.dtype.kind in "iu" for x in batches)
    tensors_came_in = any(isinstance(x, Tensor) for x in batches)

    def on_one(*items: Array) -> object:
        def place(x: object, axis: int | None) -> object:
            if axis is not None:
                return next(remaining)
            return tree_map(_indexable, x) if has_indices and nesting.tracing else x

        remaining: Iterator[Array] = iter(items)
        args, kwargs = arguments(place)
        return f(*args, **kwargs)

    nesting.transforms += 1
    try:
        if len(batches[0]):
            result = map_examples(on_one, batches)
        else:  # only a call can tell the shapes of the results
            with np.errstate(all="ignore"):
                zeros = [np.zeros((1, *x.shape[1:]), x.dtype) for x in batches]
                result = tree_map(lambda x: x[:0], map_examples(on_one, zeros))
    finally:
        nesting.transforms -= 1

    given = [*batches]

    def release(x: Array, axis: int | None) -> Array:
        """The result is the caller's own: a tensor if it has to be one, else an array."""
        x = _shared(x) if axis is None else _moved(x, 0, axis, "out_axes")
        if isinstance(x, Tensor) and (tensors_came_in or nesting.tracing or has_gradient(x)):
            x = unshared(x, *given)
        elif isinstance(x, Tensor) or not x.flags.writeable or _overlaps(x, given):
            x = np.array(x.node.value if isinstance(x, Tensor) else x)
        given.append(x)
        return x

    visit = lambda x, axis: tree_map(lambda item: release(item, axis), x)
    return _map(visit, out_axes, result, "out_axes")


def _map(visit: Callable[[Any, int | None], object], axes: Any, tree: Any, name: str) -> Any:
    """`tree`, with `visit` applied to each leaf that has an axis, and each part that has None."""
    if axes is None:
        return visit(tree, None)
    if isinstance(axes, int | np.integer):
        return tree_map(lambda x: visit(x, int(axes)), tree)
    if isinstance(axes, dict) and isinstance(tree, dict) and axes.keys() == tree.keys():
        new = tree.copy()
        new.update({key: _map(visit, axes[key], x, name) for key, x in tree.items()})
        return new
    if isinstance(axes, list | tuple) and isinstance(tree, list | tuple) and len(axes) == len(tree):
        items = [_map(visit, axis, x, name) for axis, x in zip(axes, tree)]
        return type(tree)(*items) if hasattr(tree, "_fields") else type(tree)(items)
    found = f"{len(tree)} items" if isinstance(tree, list | tuple) else f"a {type(tree).__name__}"
    found = f"the keys {list(tree)}" if isinstance(tree, dict) else found
    raise ValueError(
        f"vmap: {name} has {axes!r} for {found}: give an integer or None, or one for each item"
    )


def _examples_first(x: Array, axis: int) -> Array:
    if not np.ndim(x):
        raise ValueError(
            f"vmap cannot map over {describe(x, f'a {type(x).__name__}')}: give None in in_axes "
            "for an argument that all examples share, and pass examples as an array, not a list"
        )
    return _moved(operand(x), axis, 0, "in_axes")


def _moved(x: Array, source: int, destination: int, name: str) -> Array:
    if not -x.ndim <= (axis := source or destination) < x.ndim:
        raise ValueError(f"vmap: {name} names axis {axis} of {describe(x, 'an array')}")
    return np.moveaxis(x, source, destination) if axis else x


def _indexable(x: object) -> object:
    """An array cannot be indexed by a tensor, as in `table[i]`, but a tensor can."""
    if type(x) is not np.ndarray or x.dtype.kind not in "biuf":
        return x
    tensor = as_tensor(x)
    tensor._link = ReadOnly()  # a write has to reach the array, so it is left to the loop
    return tensor


def _shared(x: Array) -> Array:
    if not np.all((x == x[:1]) | (x != x)):
        raise ValueError("vmap: out_axes is None for a result that differs between the examples")
    return x[0].copy()


def _overlaps(x: Array, others: list[Array]) -> bool:
    return any(np.may_share_memory(x, other) for other in others if type(other) is np.ndarray)
