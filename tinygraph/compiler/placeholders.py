"""Stand-ins for large values, so that tracing takes the same time and memory at any size.

A placeholder has the shape and dtype of a value, and one zero for all its entries. The value is
computed only if the function being traced asks for it, say in an `if`.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ..core.data import Array
from ..core.op import Op
from ..ops.indexing import ARRAY
from .families import ALIASES, REDUCING

LARGE = 20_000  # entries


class Placeholders:
    def __init__(self, enabled: bool) -> None:
        self.enabled = enabled
        self._recipes: dict[int, tuple[Array, Op, Any, Any]] = {}  # by the placeholder's id
        self._values: dict[int, Array] = {}

    def __bool__(self) -> bool:
        return bool(self._recipes)

    def compute(self, op: Op, values: Any, settings: Any) -> Array:
        """`op.forward`, or a placeholder for its result."""
        pending = any(id(x) in self._recipes for x in values)
        if self.enabled and (pending or any(getattr(x, "size", 1) > LARGE for x in values)):
            if op.name in ALIASES and type(op) is Op and not pending:
                return op.forward(*values, **settings)
            if layout := _layout(op, values, settings):
                shape, dtype = layout
                placeholder = np.broadcast_to(np.zeros((), dtype), shape)
                self._recipes[id(placeholder)] = (placeholder, op, values, settings)
                return placeholder
        return op.forward(*map(self.real, values), **settings)

    def alias(self, value: Array) -> Array:
        """Another object that stands for the same value."""
        twin = np.asarray(value).view()
        if id(value) in self._recipes:
            self._recipes[id(twin)] = (twin, *self._recipes[id(value)][1:])
        return twin

    def real(self, value: Array) -> Array:
        stack = [value]
        while stack:
            key = id(stack[-1])
            if key in self._values or key not in self._recipes:
                stack.pop()
                continue
            _, op, values, settings = self._recipes[key]
            missing = [x for x in values if id(x) in self._recipes and id(x) not in self._values]
            stack += missing
            if not missing:
                inputs = [self._values.get(id(x), x) for x in values]
                self._values[key] = op.forward(*inputs, **settings)
        return self._values.get(id(value), value)


def _layout(op: Op, values: Any, settings: Any) -> tuple[tuple[int, ...], np.dtype] | None:
    """The shape and dtype of the result, where they can be told without computing it."""
    if type(op) is not Op:
        return None
    shapes = [np.shape(x) for x in values]
    ones = [np.ones((1,) * x.ndim, x.dtype) if hasattr(x, "dtype") else x for x in values]
    if op.elementwise:
        shape = np.broadcast_shapes(*shapes)
    elif op.name in REDUCING and 0 not in shapes[0]:
        axis, keepdims = settings["axis"], settings["keepdims"]
        kept = [1 if a in axis else n for a, n in enumerate(shapes[0]) if keepdims or a not in axis]
        shape = tuple(kept)
    elif op.name == "matmul" and shapes[0][-1] == shapes[1][-2:][0]:
        a, b = shapes
        shape = (*np.broadcast_shapes(a[:-2], b[:-2]), *a[-2:-1], *(b[-1:] if b[1:] else ()))
    elif op.name in ALIASES or (op.name == "getitem" and ARRAY not in settings["index"]):
        return np.shape(op.forward(*values, **settings)), values[0].dtype
    elif op.name == "getitem" and all(x.dtype.kind != "b" for x in values[1:]):
        flags = np.broadcast_to(False, shapes[0])
        return np.shape(op.forward(flags, *values[1:], **settings)), values[0].dtype
    elif op.name == "scatter":
        return settings["shape"], np.result_type(values[0])
    else:
        return None
    return shape, np.result_type(op.forward(*ones, **settings))
