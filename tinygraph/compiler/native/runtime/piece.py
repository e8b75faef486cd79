"""A compiled piece of a program, and how Python calls it."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Container, Sequence
from typing import Any, Literal

import numpy as np

from ....engine.node import Node
from ...source import Source
from .. import target
from ..kernels.memory import ALIGNMENT
from ..plan.stages import Plan
from . import threads
from .driver import Driver
from .entry import FAILED_CHECK, OK, TABLE

_C_ORDER, _F_ORDER, _ALIGNED = 0x1, 0x2, 0x100  # NumPy's flags
_POINTER, _INT = ctypes.c_void_p, ctypes.c_int64

# The memory for one call at a time, and the helper threads' jobs on it.
Workspace = tuple[np.ndarray, list[threads.Job]]
Copies = Sequence[tuple[Node, np.ndarray]]  # an output, and the array that it is copied to


class NativePiece:
    """Machine code that computes the `outputs` from the `inputs`.

    In its table of pointers, the `constants` follow a call's arrays. See `Driver` for the rest.
    """

    in_python: Sequence[Node] = ()  # the steps that it leaves to Python and NumPy

    def __init__(
        self,
        inputs: list[Node],
        outputs: list[Node],
        column_major: Container[Node],
        plans: list[Plan],
        constants: list[np.ndarray],
        value_bytes: int | None = None,
    ) -> None:
        self.inputs, self.outputs, self._constants = inputs, outputs, constants
        self._orders: list[Literal["C", "F"]] = ["F" if x in column_major else "C" for x in inputs]
        self._layouts: list[int] = []
        for node, order in zip([*inputs, *outputs], [*self._orders, *"C" * len(outputs)]):
            flags = _ALIGNED | (_C_ORDER if order == "C" else _F_ORDER)
            dtype = np.dtype(node.dtype.str)  # NumPy's one shared instance
            self._layouts += [id(np.ndarray), id(dtype), flags, len(node.shape), *node.shape]
        driver = Driver(plans, len(inputs + outputs), len(self._layouts), value_bytes)
        self._driver = driver
        self._engine = target.compile_module(driver.text, target.host())
        self._threads = min(threads.allowed(), max((s.chunks for s in driver.shared), default=1))
        self._run = self._function("run", ctypes.c_int, ctypes.py_object)
        self._repeat = self._function("repeat", _INT, ctypes.py_object, _INT, _POINTER, _INT)
        self._idle: list[Workspace] = []  # those that no call is using

    def _function(self, name: str, *types: Any) -> Callable[..., Any]:
        """It releases the GIL, and keeps the machine code alive."""
        function: Any = ctypes.CFUNCTYPE(*types)(self._engine.get_function_address(name))
        function.engine = self._engine
        return function

    def _new_workspace(self) -> Workspace:
        driver = self._driver
        size = driver.tiles + self._threads * driver.tile_bytes
        memory = np.zeros(size + ALIGNMENT, np.uint8)
        memory = memory[-memory.ctypes.data % ALIGNMENT :][:size]
        words = memory.view(np.int64)
        arrays = [*self._constants, *[memory[driver.values :]] * driver.has_rows]
        for i, array in enumerate(arrays, TABLE // 8 + len(self.inputs + self.outputs)):
            words[i] = array.ctypes.data
        words[driver.layouts // 8 :][: len(self._layouts)] = self._layouts
        jobs: list[threads.Job] = []
        for thread in range(1, self._threads):
            tiles = memory[driver.tiles + thread * driver.tile_bytes :]
            pointers = [part.ctypes.data_as(_POINTER) for part in (memory, tiles)]
            helper = self._function("help", None, _POINTER, _POINTER)
            jobs.append(functools.partial(helper, *pointers))
        return memory, jobs

    def _conform(self, arrays: Sequence[object]) -> list[np.ndarray]:
        """The inputs in the layout that the code expects, copied where they are not."""
        return [
            np.require(np.asarray(x, node.dtype, order), requirements="A").view(node.dtype.str)
            for x, node, order in zip(arrays, self.inputs, self._orders)
        ]

    def _run_conformed(self, status: int, arrays: tuple[object, ...]) -> int:
        """Another memory order is mended with a copy; another shape or dtype is refused."""
        if status == FAILED_CHECK:
            return status
        for x, node in zip(arrays, self.inputs):
            if type(x) is not np.ndarray or x.shape != node.shape or x.dtype != node.dtype:
                return status
        return self._run((*self._conform(arrays), *arrays[len(self.inputs) :]))

    def write_call(self, source: Source, inputs: list[str], outputs: list[str]) -> None:
        supply = source.supply
        for name, node in zip(outputs, self.outputs):
            dtype = "" if node.dtype == float else f", {supply(np.dtype(node.dtype.str))}"
            source.add(f"{name} = {supply(np.empty, 'empty')}({node.shape}{dtype})")
        arrays = [
            name if node.shape else f"{supply(np.asarray, 'asarray')}({name})"
            for name, node in zip(inputs, self.inputs)
        ]
        idle = supply(self._idle, "idle")
        source.add(f"try: workspace = {idle}.pop()")
        source.add(f"except IndexError: workspace = {supply(self._new_workspace)}()")
        if self._threads > 1:
            source.add(f"{supply(threads.offer, 'offer')}(workspace[1])")
        source.add(f"arrays = ({', '.join([*arrays, *outputs, 'workspace[0]'])},)")
        source.add(f"status = {supply(self._run, 'run')}(arrays)")
        source.add(f"if status: status = {supply(self._run_conformed)}(status, arrays)")
        source.add(f"{idle}.append(workspace)")
        source.miss_if(f"status != {OK}")
        source.lines += [f"{x} = {x}.item()" for x, node in zip(outputs, self.outputs) if node.weak]

    def repeat(self, steps: int, inputs: Sequence[object], carried: Copies, stacked: Copies) -> int:
        """Run up to `steps` times, and return how many runs passed their checks.

        After each, an output in `carried` is copied to its array, and one in `stacked` to the next
        row of its array.
        """
        arrays = self._conform(inputs)
        results = {node: np.empty(node.shape, node.dtype.str) for node in self.outputs}
        moves = [
            (array.ctypes.data, results[node].ctypes.data, size, size * advances)
            for advances, pairs in enumerate((carried, stacked))
            for node, array in pairs
            for size in [results[node].nbytes]
        ]
        if any(array.nbytes != results[node].nbytes * steps for node, array in stacked):
            return 0
        table, arrays = np.array(moves, np.int64), [*arrays, *results.values()]
        try:
            memory, jobs = self._idle.pop()
        except IndexError:
            memory, jobs = self._new_workspace()
        threads.offer(jobs)
        done = self._repeat((*arrays, memory), steps, table.ctypes.data, len(moves))
        self._idle.append((memory, jobs))
        return done
