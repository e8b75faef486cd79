"""Types of the arguments of NumPy's functions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal

from ..engine.op import Array

Function = Callable[..., Array]
Ints = int | Sequence[int]
Axis = int | tuple[int, ...] | None  # as users give it
Axes = tuple[int, ...]  # as ops see it: sorted, and without negative numbers
Casting = Literal["no", "equiv", "safe", "same_kind", "unsafe"]
Order = Literal["K", "A", "C", "F"]  # of an array in memory
Ord = float | Literal["fro", "nuc"] | None  # the order of a norm
