"""`np.pad`, in all the modes that NumPy names."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from ...engine.op import Array
from ..aliases import Function
from ..basic.indexing import along, placed
from ..basic.shapes import in_c_order
from ..declare import implements
from ..operands import cast, operand

STATISTICS: dict[str, Function] = {
    "maximum": np.max,
    "minimum": np.min,
    "mean": np.mean,
    "median": np.median,
}
OPTIONS = {
    "constant": "constant_values", "linear_ramp": "end_values", "reflect": "reflect_type",
    "symmetric": "reflect_type", "edge": None, "wrap": None, "empty": None,
    **dict.fromkeys(STATISTICS, "stat_length"),
}  # fmt: skip


def _pairs(values: ArrayLike, ndim: int) -> Array:
    """One (before, after) per axis, from any of NumPy's shorter forms."""
    return np.broadcast_to(operand(values), (ndim, 2))


def _whole_pairs(values: ArrayLike, ndim: int) -> list[tuple[int, int]]:
    if isinstance(values, dict):
        by_axis = {range(ndim)[axis]: np.broadcast_to(n, 2) for axis, n in values.items()}
        values = [by_axis.get(axis, (0, 0)) for axis in range(ndim)]
    pairs = _pairs(values, ndim)
    if pairs.dtype.kind not in "iu" or np.any(pairs < 0):
        raise ValueError("np.pad needs lengths that are whole numbers, and not negative")
    return [(int(before), int(after)) for before, after in pairs]


@implements(np.pad)
def _pad(array: Array, pad_width: ArrayLike, mode: str = "constant", **options: ArrayLike) -> Array:
    if mode not in OPTIONS:
        raise ValueError(f"np.pad: for a tensor, mode must be one of {', '.join(OPTIONS)}")
    option = options.pop(OPTIONS[mode] or "", None)
    if options:
        raise ValueError(f"np.pad: mode {mode!r} takes no {', '.join(options)}")
    if OPTIONS[mode] == "reflect_type" and option not in (None, "even", "odd"):
        raise ValueError(f"np.pad: reflect_type must be 'even' or 'odd', not {option!r}")
    widths = _whole_pairs(pad_width, array.ndim)
    if mode in ("constant", "empty") and option is None:
        shape = tuple(n + sum(pair) for n, pair in zip(array.shape, widths))
        inside = tuple(slice(pair[0], pair[0] + n) for n, pair in zip(array.shape, widths))
        return placed(array, shape, inside)
    for axis, pair in enumerate(widths):
        if any(pair):
            array = cast(_pad_axis(array, axis, pair, mode, option), array.dtype)
    return array


def _pad_axis(
    x: Array, axis: int, widths: tuple[int, int], mode: str, option: ArrayLike | None
) -> Array:
    n = x.shape[axis]
    if isinstance(option, str) and option == "odd" and n > 1:
        return _reflect_oddly(x, axis, widths, skip=int(mode == "reflect"))
    if mode in ("edge", "wrap", "reflect", "symmetric"):
        return in_c_order(along(x, axis, np.pad(np.arange(n), widths, mode)))  # type: ignore[call-overload]

    def margin(side: int) -> Array:
        width, inward = widths[side], along(x, axis, slice(None, None, -1)) if side else x
        if mode in STATISTICS:
            stop = None if option is None else _whole_pairs(option, x.ndim)[axis][side]
            fill = STATISTICS[mode](along(inward, axis, slice(stop)), axis, keepdims=True)
            fill = np.rint(fill) if x.dtype.kind in "iu" else fill
        else:
            fill = _pairs(0 if option is None else option, x.ndim)[axis, side]
        if mode == "linear_ramp":
            ramp = np.arange(width)[:: -1 if side else 1] / max(width, 1)
            ramp = ramp.reshape((width,) + (1,) * (x.ndim - axis - 1))
            fill = fill + ramp * (along(inward, axis, slice(1)) - fill)
            fill = np.floor(fill) if x.dtype.kind in "iu" else fill
        return np.broadcast_to(cast(fill, x.dtype), (*x.shape[:axis], width, *x.shape[axis + 1 :]))

    return np.concatenate([margin(0), x, margin(1)], axis)


def _reflect_oddly(x: Array, axis: int, widths: tuple[int, int], skip: int) -> Array:
    """Mirror the entries in the end point, again and again if the margin is the wider."""
    reach = x.shape[axis] - skip
    for width in widths:
        for done in range(0, width, reach):
            mirrored = np.flip(along(x, axis, slice(skip, skip + min(reach, width - done))), axis)
            x = np.concatenate([2 * along(x, axis, slice(1)) - mirrored, x], axis)
        x = np.flip(x, axis)  # the other end's turn; the second flip undoes the first
    return x
