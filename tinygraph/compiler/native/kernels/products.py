"""Kernels on matrices: the product, and the copy that transposes or picks columns."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from ..target import Target
from .builder import Builder, Integer, Pointer, Vector
from .memory import View

BUSY_SUMS = 8  # so many independent sums keep the processor busy
CACHE_BYTES = 1_000_000  # of a larger array, the next tile is fetched ahead of its use


def for_each_matrix(stacks: list[Pointer], body: Callable[..., None], axis: int = 0) -> None:
    """`body(*matrices)`, with one matrix from each stack."""
    b, shape = stacks[0].b, stacks[0].view.shape
    if axis == len(shape) - 2:
        return body(*stacks)
    moved = lambda i: [p.moved(i, p.view.strides[axis]) for p in stacks]
    b.loop(0, shape[axis], 1, lambda i: for_each_matrix(moved(i), body, axis + 1))


def add_products(xs: Iterable[Vector], ys: list[Vector], sums: Sequence[Vector]) -> list[Vector]:
    """The `sums`, row by row, plus the outer product of xs and ys."""
    totals = iter(sums)
    return [x.fma(y, next(totals)) for x in xs for y in ys]


def _blocks(b: Builder, length: int, limit: int, body: Callable[[Integer, int], None]) -> None:
    """Cover `length` with `body(start, size)`, in blocks of about one size up to `limit`."""
    _in_steps(b, length, math.ceil(length / math.ceil(length / limit)), body)


def _in_steps(b: Builder, length: Integer, size: int, body: Callable[[Integer, int], None]) -> None:
    """The same in blocks of this size, and a shorter last one if the length is known."""
    rest = length % size if isinstance(length, int) else 0
    b.loop(0, length - rest, size, lambda start: body(start, size))
    if rest:
        body(length - rest, rest)


def _lanes(b: Builder, view: View, length: Integer) -> int:
    most = b.target.vector_bytes // view.dtype.itemsize
    return min(most, 2 ** math.ceil(math.log2(length))) if isinstance(length, int) else most


@dataclass
class Product:
    """c = a @ b, on stacks of matrices, with a block of c in registers.

    The lanes run along `along`: "columns" or "inner".
    """

    a: View
    b: View
    c: View
    along: str
    tiled: bool = False  # along the same axis
    adds: bool = False  # c += a @ b

    def operands(self) -> list[tuple[View, int | None]]:
        axes = (None, 1, 1) if self.along == "columns" else (1, 0, None)
        return [*zip((self.a, self.b, self.c), axes if self.tiled else [None] * 3)]

    def emit(self, b: Builder, pointers: list[Pointer], count: Integer, multiple: int) -> None:
        if not self.tiled:
            count = multiple = (self.c if self.along == "columns" else self.a).shape[-1]
        if self.along == "columns":
            for_each_matrix(pointers, lambda A, B, C: self._by_columns(A, B, C, count))
        else:
            for_each_matrix(pointers, lambda A, B, C: self._by_inner(A, B, C, count, multiple))

    def _store(self, total: Vector, place: Pointer, mask: Vector | None = None) -> None:
        stride = self.c.strides[-1]
        total = place.load(total.lanes, stride, mask) + total if self.adds else total
        place.store(total, stride, mask)

    def _by_columns(self, A: Pointer, B: Pointer, C: Pointer, columns: Integer) -> None:
        """Each entry of A, repeated over the lanes, times a piece of a row of B."""
        b, (rows, inner) = A.b, self.a.shape[-2:]
        lanes, wide = _lanes(b, self.c, columns), b.target.registers // 8
        if isinstance(columns, int):
            wide = min(wide, math.ceil(columns / lanes))
            columns += -columns % (wide * lanes) if self.tiled else 0  # a tile's rows are padded

        def block(i: Integer, height: int, j: Integer, width: int) -> None:
            masks = {c: b.mask(width - c, lanes) for c in range(0, width, lanes)}
            left, right = A[i, 0], B[0, j]

            def add_term(k: Integer, *sums: Vector) -> list[Vector]:
                column, row = left[0, k], right[k, 0]
                ys = [row.moved(c, 1).load(lanes, 1, mask) for c, mask in masks.items()]
                return add_products((column[r, 0].load(lanes, 0) for r in range(height)), ys, sums)

            zeros = [b.splat(0, self.c.dtype, lanes)] * (height * len(masks))
            sums, corner = _add_up(b, inner, add_term, zeros), C[i, j]
            for (r, c), total in zip(itertools.product(range(height), masks), sums):
                self._store(total, corner[r, c], masks[c])

        def panel(j: Integer, width: int) -> None:
            tall = 6 if width > 2 * lanes or b.target.registers == 16 else 8
            _blocks(b, rows, tall, lambda i, height: block(i, height, j, width))

        _in_steps(b, columns, wide * lanes, panel)

    def _by_inner(self, A: Pointer, B: Pointer, C: Pointer, inner: Integer, multiple: int) -> None:
        """Rows of A times columns of B, lane by lane; the lanes are added up at the end."""
        b, (rows, columns) = A.b, self.c.shape[-2:]
        lanes = _lanes(b, self.c, inner)
        unmasked = inner & -lanes

        def block(i: Integer, height: int, j: Integer, width: int) -> None:
            left, right = A[i, 0], B[0, j]

            def add_terms(k: Integer, *sums: Vector, masked: bool = False) -> list[Vector]:
                mask = b.mask(inner - k, lanes) if masked else None
                x, y = left.moved(k, 1), right.moved(k, 1)
                ys = [y[0, c].load(lanes, 1, mask) for c in range(width)]
                return add_products((x[r, 0].load(lanes, 1, mask) for r in range(height)), ys, sums)

            zeros = [b.splat(0, self.c.dtype, lanes)] * (height * width)
            sums = b.loop(0, unmasked, lanes, add_terms, zeros)
            if multiple % lanes:
                sums = b.loop(unmasked, inner, lanes, lambda *x: add_terms(*x, masked=True), sums)
            totals, corner = _sum_lanes(sums), C[i, j]
            piece = width if self.c.strides[-1] == 1 else 1
            for r, c in itertools.product(range(height), range(0, width, piece)):
                n, lane = divmod(r * width + c, lanes)
                following = totals[min(n + 1, len(totals) - 1)]
                self._store(totals[n].shuffle(range(lane, lane + piece), following), corner[r, c])

        wide, registers = min(4, lanes, columns), b.target.registers
        tall = min(8, (registers - 2 - wide) // wide, (registers * 3 // 4) // wide)
        across = lambda i, height: _blocks(b, columns, wide, lambda j, w: block(i, height, j, w))
        _blocks(b, rows, tall, across)


def _add_up(
    b: Builder, terms: int, add_term: Callable[..., list[Vector]], zeros: list[Vector]
) -> list[Vector]:
    """Each addition waits for the one before, so if the sums are few they are split into parts."""
    count = len(zeros)
    parts = max(1, min(BUSY_SUMS // count, terms // 16))

    def add_terms(k: Integer, *sums: Vector) -> list[Vector]:
        return [x for n in range(parts) for x in add_term(k + n, *sums[n * count :][:count])]

    sums = b.loop(0, terms - terms % parts, parts, add_terms, zeros * parts)
    totals = [sum(sums[i + count :: count], sums[i]) for i in range(count)]
    return b.loop(terms - terms % parts, terms, 1, add_term, totals)


def cheapest_lanes(a: View, b: View, c: View, target: Target) -> str:
    """Which axis of c = a @ b the lanes should run along, counting the copies that each needs."""
    inner = a.shape[-1]
    size = lambda view: math.prod(view.shape)
    lanes = target.vector_bytes // c.dtype.itemsize
    vectors = lambda n: size(c) * inner / n * math.ceil(n / lanes)
    copying = lambda view, axis: 2 * size(view) * (view.strides[axis] != 1 and view.shape[axis] > 1)
    costs = {
        "columns": vectors(c.shape[-1]) + copying(b, -1),
        "rows": vectors(c.shape[-2]) + copying(a, -2) + 4 * copying(c, -2),
        "inner": vectors(inner) + copying(a, -1) + copying(b, -2) + 3 * size(c),
    }
    return min(costs, key=costs.__getitem__)


def _sum_lanes(vectors: list[Vector]) -> list[Vector]:
    """The sum of the lanes of each vector, packed in order. Pairs share each halving."""
    lanes = vectors[0].lanes
    for level in range(lanes.bit_length() - 1):
        run = lanes >> (level + 1)  # each sum takes up two runs of this many lanes
        low = [i for i in range(2 * lanes) if i // run % 2 == 0]
        high = [i + run for i in low]
        pairs = zip(vectors[::2], [*vectors[1::2], vectors[-1]])
        vectors = [x.shuffle(low, y) + x.shuffle(high, y) for x, y in pairs]
    return vectors


@dataclass
class Columns:
    """result = source, or with `picks`, result = source[:, picks], as for a mini-batch."""

    source: View
    result: View
    axis: int | None  # the one that is tiled in lanes; if it is 0, the source is a tile
    picks: View | None = None

    def operands(self) -> list[tuple[View, int | None]]:
        if self.picks:
            return [(self.source, None), (self.result, 1), (self.picks, 0)]
        return [(self.source, self.axis), (self.result, self.axis)]

    def emit(self, b: Builder, pointers: list[Pointer], count: Integer, multiple: int) -> None:
        source, result, *picks = pointers
        dtype, rows = self.source.dtype, self.source.shape[0]
        columns = count if self.axis == 1 else self.result.shape[1]
        is_turned = self.source.strides[0] == self.result.strides[1] == 1 and dtype.kind == "f"
        lanes = b.target.vector_bytes // dtype.itemsize if is_turned and rows > 2 else 1

        def column(j: Integer) -> Pointer:
            """No j, and no pick, leads outside the source."""
            j = b.clamp(j, columns - 1)
            if self.picks:
                pick = picks[0].moved(j, self.picks.strides[0]).load().first()
                j = b.clamp(pick, self.source.shape[1] - 1)
            return source[0, j]

        def strip(j: Integer) -> None:
            mask = None if self.axis == 1 else b.mask(columns - j, lanes)
            starts = [column(j + c) for c in range(lanes)]

            def block(i: Integer, height: int) -> None:
                short = b.mask(height, lanes)
                vectors = _transposed([p[i, 0].load(lanes, 1, short) for p in starts])
                if self.axis == 1 and not picks and self.source.buffer.nbytes > CACHE_BYTES:
                    for p in starts:
                        p[i, count].prefetch()
                for r in reversed(range(height)):
                    # Rows past the end of a tile go to the last one, which is then overwritten.
                    row = b.clamp(i + r, count - 1) if self.axis == 0 else i + r
                    result[row, j].store(vectors[r], 1, mask)

            if self.axis == 0:
                b.loop(0, count, lanes, lambda i: block(i, lanes))
            else:
                _in_steps(b, rows, lanes, block)

        b.loop(0, columns, lanes, strip)


def _transposed(vectors: list[Vector]) -> list[Vector]:
    """Of a square of n rows. That takes log2(n) perfect shuffles."""
    lanes = len(vectors)
    low = [n // 2 + n % 2 * lanes for n in range(lanes)]
    halves = low, [n + lanes // 2 for n in low]
    for _ in range(lanes.bit_length() - 1):
        vectors = [x.shuffle(h, y) for x, y in zip(vectors, vectors[lanes // 2 :]) for h in halves]
    return vectors
