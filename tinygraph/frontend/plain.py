"""Where tensors cannot do a job and no gradient would be lost, NumPy does it on their numbers."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..common.nesting import nesting, within_record
from ..common.trees import leaves, tree_map
from ..engine.tensor import Tensor, mode
from .refusals import DEFINE_AN_OP

Function = Callable[..., Any]
Keywords = Mapping[str, object]


def has_gradient(x: object) -> bool:
    """Whether `x` has to stay a tensor, because it may yet be differentiated."""
    return isinstance(x, Tensor) and mode.grad and x.requires_grad  # type: ignore[attr-defined]


def are_arrays_to_the_user(*operands: object) -> bool:
    """Whether these are data, which `record` or `tinygraph.numpy` may have made into tensors."""
    in_a_transform = nesting.transforms and not nesting.tracing
    return bool(in_a_transform or within_record()) and not any(map(has_gradient, leaves(operands)))


def on_arrays(function: Function, args: Sequence[object], kwargs: Keywords, name: str) -> Any:
    """The tensors' arrays are read-only, so a function that writes to one raises."""
    interpreter: Any = mode.interpreter
    export = lambda x: interpreter.export(x, name) if isinstance(x, Tensor) else x
    return function(*tree_map(export, tuple(args)), **tree_map(export, dict(kwargs)))


def without_derivative(
    function: Function, args: Sequence[object], kwargs: Keywords, name: str
) -> object:
    """Call a function that has no op. If it gives integers or booleans, it needs none."""
    is_at = name.endswith(".at")  # a ufunc's `at` would write even to a read-only array
    if are_arrays_to_the_user(args, kwargs):
        if not (is_at and isinstance(target := args[0], Tensor)):
            return on_arrays(function, args, kwargs, name)
        on_arrays(function, (array := np.array(target), *args[1:]), kwargs, name)
        target[...] = array
        return None
    kinds, needs_an_op = set(), any(map(has_gradient, leaves((args, kwargs))))
    if not (nesting.tracing or is_at or "out" in kwargs):
        copy = lambda x: x.copy() if isinstance(x, np.ndarray) else x  # in case it writes to them
        on_copies = lambda *args, **kwargs: function(*tree_map(copy, args), **kwargs)
        result = on_arrays(on_copies, args, kwargs, name)
        kinds = {np.asarray(x).dtype.kind for x in leaves(result)}
        if kinds and kinds <= set("biuU"):
            return result
        needs_an_op &= bool(kinds)  # not for one that gives nothing, such as `np.save`
    remedy = DEFINE_AN_OP if needs_an_op else "pass it t.value for each tensor t"
    reason = ", which hold only real numbers" if "c" in kinds else ""
    raise TypeError(f"{name} does not support tensors{reason}: {remedy}")
