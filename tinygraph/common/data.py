"""How outside data enters the graph: checked, and copied."""

from __future__ import annotations

import weakref
from collections.abc import Hashable
from typing import Any

import numpy as np

from ..engine.node import Node
from ..engine.op import Array
from ..engine.tensor import Tensor

# Python's numbers, and the dtype that each has where no array decides it.
NUMBERS: dict[type, np.dtype] = {kind: np.dtype(kind) for kind in (bool, int, float)}

FLOAT = NUMBERS[float]
SHARE_FROM_BYTES = 1 << 16  # below this, copying again is cheaper than looking for the last copy
_copies: weakref.WeakValueDictionary[Hashable, np.ndarray] = weakref.WeakValueDictionary()


class Data(Node):
    """The leaf through which plain data enters the graph."""

    __slots__ = ("source",)
    source: weakref.ref[object] | None  # the array that it is a copy of, by which `label` knows it


def value_of(x: object) -> Any:
    """The numbers in a tensor, for the package's own use. Anything else is left as it is."""
    return x.node.value if isinstance(x, Tensor) else x


def source_of(node: Node) -> Any:
    """The plain array that a leaf was copied from, if that still lives."""
    return node.source() if isinstance(node, Data) and node.source else None


def as_array(data: Any) -> np.ndarray:
    """`data` as a plain array of real numbers, without copying it if it is one already."""
    if type(data) is not np.ndarray:
        if isinstance(data, np.ndarray) and hasattr(data, "mask"):
            raise TypeError("masked arrays are not supported: use .filled(...) and np.where")
        if isinstance(data, np.matrix):
            raise TypeError("np.matrix gives * another meaning: convert it with np.asarray")
        if isinstance(data, dict):
            raise TypeError("a dict is no array: write {k: tg.parameter(v) for k, v in d.items()}")
        if hasattr(data, "toarray"):
            raise TypeError("sparse matrices are not supported: convert it with .toarray()")
        if hasattr(data, "infer_objects") and np.asarray(data).dtype == object:
            data = data.to_numpy(dtype=float)  # pandas, with mixed or nullable columns
        try:
            data = np.asarray(data)
        except ValueError as error:
            if "inhomogeneous" not in str(error):
                raise
            raise ValueError("the data is ragged: its rows differ in length") from error
    if data.dtype.kind not in "biuf":
        raise TypeError(f"tinygraph works on real numbers, but the data holds {_contents(data)}")
    return data if data.dtype.isnative else data.astype(data.dtype.newbyteorder())


def _contents(array: np.ndarray) -> object:
    if array.dtype == object:
        odd = next((x for x in array.flat if not isinstance(x, int | float)), 0.0)
        hint = ": convert it with .astype(float)" if isinstance(odd, float) else ""
        return f"Python objects of type {type(odd).__name__}{hint}"
    return {"c": "complex numbers", "U": "strings", "S": "strings"}.get(
        array.dtype.kind, array.dtype
    )


def snapshot(data: Array) -> Array:
    """A copy, so that changing `data` later cannot change a gradient. A number gives a scalar.

    A large array that enters many ops is held once, for as long as its contents stay the same.
    """
    array = as_array(data)
    if not array.ndim and type(data) is not np.ndarray:
        return array[()]
    if array.nbytes < SHARE_FROM_BYTES:
        return array.copy("K")
    place = (array.ctypes.data, array.shape, array.strides, array.dtype)
    copy = _copies.get(place)
    if copy is None or not same_bits(array, copy):
        copy = _copies[place] = array.copy("K")
    return copy


def same_bits(a: np.ndarray, b: np.ndarray) -> bool:
    """Stricter than `==`, and right for copies: NaN equals itself, and 0.0 differs from -0.0."""
    if a.shape != b.shape or a.dtype != b.dtype:
        return False
    if a.dtype.char == "g":  # a long double has unused bytes, which may hold anything
        return np.array_equal(a, b, equal_nan=True) and np.array_equal(np.signbit(a), np.signbit(b))
    if a.nbytes < SHARE_FROM_BYTES or a.itemsize not in (1, 2, 4, 8):
        return a.tobytes() == b.tobytes()
    bits = f"u{a.itemsize}"
    return bool((a.view(bits) == b.view(bits)).all())
