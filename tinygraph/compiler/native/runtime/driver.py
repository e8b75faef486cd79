"""Generates the functions that call a plan's kernels: its stages in order, and a sweep's chunks."""

from __future__ import annotations

import math

from .. import target
from ..kernels.builder import Builder, Index, Integer, Kernel, Module, Pointer
from ..kernels.memory import View, aligned
from ..plan.stages import Plan
from ..plan.sweeps import Sweep
from .entry import TABLE, calling, entry_points, sharing


class Driver:
    """`bound` arrays come with each call; `layout_words` describe them, after the table.

    With `value_bytes`, the plans are routines that a table of calls runs, and that much memory
    holds what they pass to each other. The arrays of the routine at hand are in a second table.
    """

    def __init__(
        self, plans: list[Plan], bound: int, layout_words: int, value_bytes: int | None = None
    ) -> None:
        self.module = Module(target.host())
        most = lambda sizes: max(sizes, default=0)
        self.has_rows = value_bytes is not None
        self._table = TABLE + 8 * (bound + 3) * self.has_rows  # after constants, rows and values
        self.layouts = self._table + 8 * most(len(plan.arrays) for plan in plans)
        self.values = aligned(self.layouts + 8 * layout_words)
        self.arena = self.values + aligned(value_bytes or 0)
        self.partials = self.arena + most(plan.arena_bytes for plan in plans)
        self.tiles = self.partials + most(plan.partial_bytes for plan in plans)
        self.tile_bytes = most(plan.tile_bytes for plan in plans)  # for each thread
        self.shared: list[Sweep] = []  # those that threads share

        self.text = entry_points(bound, self.layouts)
        if self.has_rows:
            self.text += calling([*map(self._define_body, plans)], bound + 1, self._table)
        else:
            self._define_body(plans[0], "body")
        self.text += self.module.text()
        if self.shared:
            self.text += sharing(len(self.shared))

    def _define_body(self, plan: Plan, name: str = "") -> str:
        b = Builder(self.module)
        b.do(f"%tiles = getelementptr i8, ptr %workspace, i64 {self.tiles}")
        b.do(f"%partials = getelementptr i8, ptr %workspace, i64 {self.partials}")
        for stage in plan.stages:
            if not isinstance(stage, Sweep):
                self._call(b, stage)
            elif stage.chunks == 1:
                b.do(f"call void {self._define_chunk(stage)}(ptr %workspace, ptr %tiles, i64 0)")
            else:
                which = f"i64 {len(self.shared)}, i64 {stage.chunks}"
                self._define_chunk(stage, f"sweep{len(self.shared)}")
                self.shared.append(stage)
                b.do(f"call void @share(ptr %workspace, ptr %tiles, {which})")
        good = "true"
        for view in plan.checks:
            passed = b.let(f"load i8, {self._pointer(b, view)}")
            good = b.let(f"and i1 {good}, {b.let(f'icmp ne i8 {passed}, 0')}")
        return b.define(["ptr %workspace"], f"i1 {good}", name)

    def _define_chunk(self, sweep: Sweep, name: str = "") -> str:
        b, length, size = Builder(self.module), sweep.length, sweep.tile
        chunk, tiles = Index(b, "%chunk") if sweep.chunks > 1 else 0, math.ceil(length / size)
        offset = chunk * sweep.partial_bytes + self.partials
        b.do(f"%partials = getelementptr i8, ptr %workspace, i64 {offset}")
        self._call(b, sweep.start)

        def run(kernels: list[Kernel], tile: Integer) -> None:
            start = tile * size
            self._call(b, kernels, start, b.clamp(length - start, size), math.gcd(length, size))

        first, stop = chunk * tiles // sweep.chunks, (chunk + 1) * tiles // sweep.chunks
        usual = b.clamp(stop, tiles - 1) if sweep.last else stop
        b.loop(first, usual, 1, lambda tile: run(sweep.kernels, tile))
        if sweep.last:
            b.loop(tiles - 1, stop, 1, lambda _: run(sweep.last, tiles - 1))
        return b.define(["ptr %workspace", "ptr %tiles", "i64 %chunk"], name=name)

    def _call(
        self,
        b: Builder,
        kernels: list[Kernel],
        start: Integer = 0,
        count: Integer = 0,
        multiple: int = 1,
    ) -> None:
        """Defines each kernel as a function, and calls it on `count` entries from `start` on."""
        for kernel in kernels:
            body, operands = Builder(self.module), kernel.operands()
            pointers = [Pointer(body, f"%p{i}", view) for i, (view, _) in enumerate(operands)]
            length = count if isinstance(count, int) else Index(body, "%count")
            kernel.emit(body, pointers, length, multiple)
            arguments = [f"i64 {count}"]
            for view, axis in operands:
                drift = view.drift if axis is None or view.is_tile else view.strides[axis]
                arguments.append(str(self._pointer(b, view).moved(start, drift)))
            b.do(f"call void {body.define(['i64 %count', *pointers])}({', '.join(arguments)})")

    def _pointer(self, b: Builder, view: View) -> Pointer:
        space, place = view.buffer.space, view.buffer.place
        if space == "array":
            entry = b.let(f"getelementptr i8, ptr %workspace, i64 {self._table + 8 * place}")
            base, place = b.let(f"load ptr, ptr {entry}"), 0
        elif space == "arena":
            base, place = "%workspace", self.arena + place
        else:
            base = f"%{space}s"
        place += view.offset * view.dtype.itemsize
        return Pointer(b, b.let(f"getelementptr i8, ptr {base}, i64 {place}"), view)
