"""How outside data enters the graph: checked, copied and frozen."""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np

# An array, a NumPy scalar, a Python number or a Tensor. Rules are written once for all of them.
Array = Any

SHARE_FROM_BYTES = 1 << 16  # below this, copying again is cheaper than looking for the last copy
_FLOAT = np.dtype(float)
_copies: weakref.WeakValueDictionary[tuple[Any, ...], np.ndarray] = weakref.WeakValueDictionary()

# glibc hands a freed graph's memory back to the system, and the next step then faults every page in
# again, which can take longer than the arithmetic. Once it has seen a block this large freed, it
# keeps such memory (mallopt(3), M_MMAP_THRESHOLD). The block is never touched, so it costs nothing.
np.empty(31 << 20, np.uint8)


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
        kind = {"c": "complex numbers", "O": "Python objects", "U": "strings", "S": "strings"}
        found = kind.get(data.dtype.kind, data.dtype)
        raise TypeError(f"tinygraph works on real numbers, but the data holds {found}")
    return data if data.dtype.isnative else data.astype(data.dtype.newbyteorder())


def freeze(array: np.ndarray) -> Array:
    """Take over an array that nobody else holds. A 0-d one becomes a NumPy scalar: it is faster."""
    if not array.ndim:
        return array[()]
    array.setflags(False)  # type: ignore[call-arg]  # by position is quicker than write=False
    return array


def snapshot(data: Any) -> Array:
    """A frozen copy, so that changing `data` later cannot change a gradient.

    A large array that enters many ops is held once, for as long as its contents stay the same.
    """
    array = data if type(data) is np.ndarray and data.dtype is _FLOAT else as_array(data)
    if array.nbytes < SHARE_FROM_BYTES:
        return freeze(array.copy("K"))
    place = (array.ctypes.data, array.shape, array.strides, array.dtype)
    copy = _copies.get(place)
    if copy is None or not same_bits(array, copy):
        copy = _copies[place] = freeze(array.copy("K"))
    return copy


def same_bits(a: np.ndarray, b: np.ndarray) -> bool:
    """Stricter than `==`, and right for copies: NaN equals itself, and 0.0 differs from -0.0."""
    if a.shape != b.shape or a.dtype != b.dtype:
        return False
    if a.nbytes < SHARE_FROM_BYTES or a.itemsize not in (1, 2, 4, 8):
        return a.tobytes() == b.tobytes()
    bits = f"u{a.itemsize}"
    return bool((a.view(bits) == b.view(bits)).all())
