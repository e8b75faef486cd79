"""Unnamed data that is a simple function of named data.

NumPy computes `1 - Y` or `X.T` before a tensor is involved, so these enter the graph as arrays
without a history. Only their values can tell where they came from. A match is exact, so the
formula is right even where it is a coincidence.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ..program.ir import Node
from .expressions import Symbol, call, evaluate

Recipe = Callable[[Node], Node]

CHANGES: tuple[Recipe, ...] = (
    lambda x: x,
    lambda x: call("subtract", 1, x),
    lambda x: call("negative", x),
    lambda x: call("subtract", x, 1),
)
MOST_TRIED = 16  # named arrays for each unnamed one, which keeps the search linear


def find_relative(value: Any, named: Iterable[tuple[Any, Any]]) -> tuple[Any, Recipe] | None:
    """Of `(owner, array)` pairs of the same size, the first whose array gives `value`, and how."""
    for _, (owner, array) in zip(range(MOST_TRIED), named):
        symbol = Symbol("x", array)
        for move in _moves(array.shape, value.shape):
            for change in CHANGES:

                def recipe(x: Node, move: Recipe = move, change: Recipe = change) -> Node:
                    moved = change(move(x))
                    same = moved.dtype == value.dtype
                    return moved if same else call("astype", moved, dtype=value.dtype)

                try:
                    found = evaluate(change(move(symbol)), {"x": array})
                except TypeError:  # booleans have no negative
                    continue
                if np.array_equal(found, value):
                    return owner, recipe
    return None


def _moves(old: tuple[int, ...], new: tuple[int, ...]) -> list[Recipe]:
    moves: list[Recipe] = [lambda x: x] if old == new else []
    if len(old) == 2 and old[::-1] == new:
        moves.append(lambda x: call("transpose", x, axes=(1, 0)))
    return moves or [lambda x: call("reshape", x, shape=new)]
