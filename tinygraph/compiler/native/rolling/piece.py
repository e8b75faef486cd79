"""Decides whether a program is rolled up, and runs its table of calls."""

from __future__ import annotations

import ctypes

import numpy as np

from ....engine.node import Node
from ....graph.primitive import facts
from ....program.ir import Program
from ..partition import MAX_COST, MAX_STEPS, compile_cost
from ..runtime.entry import ARRAY_MASK, FAILED_CHECK, OK
from ..runtime.piece import NativePiece
from .blocks import LONGEST, Blocks
from .schedule import Address, NumPyStep, Schedule

LARGE_STEPS = 5000  # entries on average; then it pays to tile across the iterations
PAUSE_COST = 4  # a step that NumPy takes between rows costs as much as so many in straight lines

Pause = list[tuple[NumPyStep, list[np.ndarray | Address]]]


def roll(program: Program, steps: list[Node], always: bool) -> RolledPiece | None:
    """None if the program is better left unrolled. `always` is as for `partition`."""
    may_unroll = len(steps) <= MAX_STEPS
    if len(steps) <= LONGEST or len(program.inputs) + len(program.outputs) >= ARRAY_MASK:
        return None
    if may_unroll and sum(x.size for x in steps if not facts(x).view) > LARGE_STEPS * len(steps):
        return None
    blocks = Blocks(program, steps)
    compiled = [node for block in blocks.blocks for node in block.segments[0].steps]
    if blocks.depends_on_memory_order() or (may_unroll and 2 * len(compiled) > len(steps)):
        return None
    if not always and compile_cost(compiled) > MAX_COST:
        return None
    outputs = [node for node in dict.fromkeys(program.outputs) if node.op]
    schedule = Schedule(program, blocks, outputs)
    if not always and PAUSE_COST * sum(map(len, schedule.pauses.values())) > len(steps):
        return None
    return RolledPiece(program, outputs, schedule)


class RolledPiece(NativePiece):
    """The whole program. Steps without a kernel run between its rows, on the same memory."""

    def __init__(self, program: Program, outputs: list[Node], schedule: Schedule) -> None:
        plans, value_bytes, inputs = schedule.plans, schedule.values.nbytes, [*program.inputs]
        constants = np.frombuffer(schedule.constants or bytes(1), np.uint8)
        tables: list[np.ndarray] = [constants, np.array(schedule.rows, np.int64)]
        super().__init__(inputs, outputs, program.column_major, plans, tables, value_bytes)
        self._pauses = schedule.pauses
        self.in_python = [step.node for steps in self._pauses.values() for step, _ in steps]
        if self._pauses:
            self._prepared: tuple[np.ndarray | None, list[Pause]] = None, []  # for one workspace
            self._start, self._run = self._run, self._run_with_pauses
            self._resume = self._function("resume", ctypes.c_bool, ctypes.c_void_p, ctypes.c_int64)

    def _run_with_pauses(self, arrays: tuple[np.ndarray, ...]) -> int:
        if status := self._start(arrays):
            return status
        *bound, workspace = arrays
        memory = *bound, *self._constants, workspace[self._driver.values :]

        def prepare(step: NumPyStep, addresses: list[Address]) -> list[np.ndarray | Address]:
            """An array for each address, unless it is in one of this call's own arrays."""
            return [
                step.array(i, memory, address) if address & ARRAY_MASK >= len(bound) else address
                for i, address in enumerate(addresses)
            ]

        known, pauses = self._prepared
        if known is not workspace:
            pauses = [[(x[0], prepare(*x)) for x in steps] for steps in self._pauses.values()]
            self._prepared = workspace, pauses
        start = workspace.ctypes.data
        for position, steps in zip(self._pauses, pauses):
            for step, places in steps:
                if not step.run(memory, places):
                    return FAILED_CHECK
            if not self._resume(start, position):
                return FAILED_CHECK
        return OK
