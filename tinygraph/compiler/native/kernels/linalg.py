"""Kernels that factorize and solve small matrices, or stacks of them, in place.

Each works on a copy whose rows are contiguous. Where a matrix is so near to singular that rounding
decides whether NumPy raises, the result holds NaN, and a check leaves the call to NumPy.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..target import Target
from .builder import DOUBLE, INT, Builder, Integer, Pointer, Vector, where
from .memory import View
from .products import add_products, for_each_matrix

NEGLIGIBLE = 1e-13  # a pivot's size, beside the entries that it was computed from

Factor = Callable[[Integer, Integer], Vector]


@dataclass
class InPlace:
    """`run` is one of the algorithms below. It gets one matrix from each of the `stacks`."""

    run: Callable[[Matrix, Matrix], None]
    stacks: list[View]

    def operands(self) -> list[tuple[View, int | None]]:
        return [(view, None) for view in self.stacks]

    def emit(self, b: Builder, pointers: list[Pointer], count: Integer, multiple: int) -> None:
        for_each_matrix(pointers, lambda *matrices: self.run(*map(Matrix, matrices)))


def padded_width(columns: int, target: Target) -> int:
    """How long the rows of a matrix have to be in memory, for these kernels to work on it."""
    block = 4 * (target.vector_bytes // 8 if columns >= 8 else 1)
    return math.ceil(columns / block) * block + target.vector_bytes // 8 * (columns >= 8)


class Matrix:
    """`M[i, j]` is the vector that starts there, and may reach into the row's padding."""

    def __init__(self, pointer: Pointer) -> None:
        self.b, self.pointer = pointer.b, pointer
        self.rows, self.columns = pointer.view.shape[-2:]
        self.lanes = self.b.target.vector_bytes // 8 if self.columns >= 8 else 1

    def __getitem__(self, place: tuple[Integer, Integer]) -> Vector:
        return self.pointer[place].load(self.lanes)

    def __setitem__(self, place: tuple[Integer, Integer], x: Vector) -> None:
        self.pointer[place].store(x)

    def entry(self, i: Integer, j: Integer, lanes: int = 1) -> Vector:
        return self.pointer[i, j].load(lanes, 0)

    def along_row(self, first: Integer, body: Callable[[Integer], None]) -> None:
        """`body(j)` for each vector, from the one that holds column `first`."""
        self.b.loop(first & -self.lanes, self.columns, self.lanes, body)

    def set_row(self, i: Integer, first: Integer, new: Callable[[Integer], Vector]) -> None:
        self.along_row(first, lambda j: self.pointer[i, j].store(new(j)))

    def divide_row(self, i: Integer, by: Vector, first: Integer = 0) -> None:
        by = by.shuffle([0] * self.lanes)
        self.set_row(i, first, lambda j: self[i, j] / by)

    def sweep_down(self, factor: Factor, finish: Callable[[Integer], None], upper: bool) -> None:
        """For each row i: subtract factor(i, k) * row k for all k < i, then `finish(i)`.

        A few rows go together, since they can share the loads of the rows above them. With `upper`,
        only the upper triangle counts.
        """
        group = self.b.target.registers // 8

        def one_by_one(top: Integer, stop: Integer, known: Integer) -> None:
            def row(i: Integer) -> None:
                self._subtract([i], known, i, factor, i if upper else 0)
                finish(i)

            self.b.loop(top, stop, 1, row)

        def together(top: Integer) -> None:
            self._subtract([top + n for n in range(group)], 0, top, factor, top if upper else 0)
            one_by_one(top, top + group, top)

        end = self.rows - self.rows % group if self.rows > 16 else 0
        self.b.loop(0, end, group, together)
        one_by_one(end, self.rows, 0)

    def _subtract(
        self, rows: Sequence[Integer], top: Integer, stop: Integer, factor: Factor, first: Integer
    ) -> None:
        """From `rows`, subtract those from `top` to `stop`, from about column `first` on."""
        width = min(4, math.ceil(self.columns / self.lanes)) * self.lanes

        def block(start: Integer) -> None:
            columns = [start + step for step in range(0, width, self.lanes)]

            def subtract(k: Integer, *sums: Vector) -> list[Vector]:
                factors = [-factor(i, k) for i in rows]
                return add_products(factors, [self[k, j] for j in columns], sums)

            places = list(itertools.product(rows, columns))
            totals = self.b.loop(top, stop, 1, subtract, [self[place] for place in places])
            for place, total in zip(places, totals):
                self[place] = total

        self.b.loop(first - first % width, self.columns, width, block)


def substitution(L: Matrix, X: Matrix) -> None:
    """X = inv(L) @ X, row by row. Only the lower triangle of L is read."""
    finish = lambda i: X.divide_row(i, L.entry(i, i))
    X.sweep_down(lambda i, k: L.entry(i, k, X.lanes), finish, upper=False)


def cholesky(U: Matrix, A: Matrix) -> None:
    """U is a copy of A, and its upper triangle gets U.T @ U = A. The rest is junk."""

    def finish(i: Integer) -> None:
        before, square = abs(A.entry(i, i)), U.entry(i, i)
        root = where(square > before * NEGLIGIBLE, square, math.nan).intrinsic("sqrt")
        U.divide_row(i, root, first=i)
        U[i, i] = root

    U.sweep_down(lambda i, k: U.entry(k, i, U.lanes), finish, upper=True)


def elimination(M: Matrix, scales: Matrix) -> None:
    """Gauss's, with the largest entry of each column as its pivot.

    The upper triangle of M becomes U, and the columns beyond the square come along. Of two rows
    that change places one changes its sign, so the determinant stays. `scales` has one row, with
    the size of the largest entry in each column.
    """
    b = M.b

    def column(k: Integer) -> None:
        def larger(i: Integer, size: Vector, best: Vector) -> list[Vector]:
            wins = (other := abs(M.entry(i, k))) > size
            return [where(wins, other, size), where(wins, b.broadcast(i, INT, 1), best)]

        size, best = b.loop(k, M.rows, 1, larger, [b.splat(0, DOUBLE, 1), b.broadcast(k, INT, 1)])
        p = best.first()

        def swap(j: Integer) -> None:
            M[p, j], M[k, j] = -M[k, j], M[p, j]  # in this order, in case that p is k

        M.along_row(k, swap)
        pivot = M.entry(k, k)
        pivot = where(size > scales.entry(0, k) * NEGLIGIBLE, pivot, math.nan)

        def clear(i: Integer) -> None:
            ratio = (-M.entry(i, k) / pivot).shuffle([0] * M.lanes)
            M.set_row(i, k + 1, lambda j: ratio.fma(M[k, j], M[i, j]))

        b.loop(k + 1, M.rows, 1, clear)
        M[k, k] = pivot

    b.loop(0, M.rows, 1, column)
