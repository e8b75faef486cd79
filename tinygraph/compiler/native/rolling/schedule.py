"""The table of calls: which routine runs when, and where in memory each value is."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ....engine.node import Node
from ....engine.op import Array
from ....graph.build import constant, is_constant, variable
from ....graph.primitive import facts
from ....ops.basic.shapes import identity
from ....program.ir import Program
from ..kernels.builder import BOOL
from ..kernels.memory import Arena, View, array_view
from ..partition import Cut, split
from ..plan.lowering import fits_in_vectors, lower
from ..plan.stages import Plan
from ..runtime.entry import ARRAY_BITS, ARRAY_MASK, STOP
from . import numbers
from .blocks import Block, Blocks, Segment
from .moves import Move, as_moves, plan_move

LONE_STEPS = 16  # of one op get machine code, if they have to be compiled one by one

Address = int  # a byte offset, shifted left by ARRAY_BITS, and the number of the array it is in


class NumPyStep:
    """A step without a kernel. The rows pause for it, and NumPy works on the same memory.

    `views` are those of the node's operands that are no constants, and of its result.
    """

    def __init__(self, node: Node, views: list[View]) -> None:
        self.node, self._views = node, views
        self._forward = facts(node).forward
        self._constants = [(i, x.value) for i, x in enumerate(node.args) if is_constant(x)]
        variables = [x for x in node.args if not is_constant(x)]
        self._scalars = [(i, x.weak) for i, x in enumerate(variables) if not x.shape]

    def array(self, i: int, memory: Sequence[Array], address: Address) -> Array:
        view = self._views[i]
        strides = [stride * view.dtype.itemsize for stride in view.strides]
        owner, offset = memory[address & ARRAY_MASK], address >> ARRAY_BITS
        return np.ndarray(view.shape, view.dtype, owner, offset, strides)

    def run(self, memory: Sequence[Array], places: list[Array | Address]) -> bool:
        """False if the result is of another kind than in the trace, as `2 ** -1` is."""
        *operands, result = [
            self.array(i, memory, x) if isinstance(x, int) else x for i, x in enumerate(places)
        ]
        for i, is_pythons in self._scalars:
            operands[i] = operands[i].item() if is_pythons else operands[i][()]
        for i, value in self._constants:
            operands.insert(i, value)
        value = self._forward(*operands, **self.node.settings)
        if type(value) is int and abs(value) >= numbers.LARGEST:
            return False
        value = np.asarray(value)
        if fits := value.shape == result.shape and value.dtype == result.dtype:
            result[...] = value
        return fits


Routine = int | NumPyStep  # a plan's number, or a step for NumPy


class Recipe(NamedTuple):
    """The calls that compute a block. For each segment, its nodes get other addresses."""

    calls: list[tuple[Routine, list[Node]]]
    outputs: list[Node]
    temporaries: list[Node]  # what one call passes to another


class Schedule:
    """A row is a routine's number, a count, and so many addresses.

    The arrays are the inputs, the outputs, the constants, the rows, and the other values.
    """

    def __init__(self, program: Program, blocks: Blocks, outputs: list[Node]) -> None:
        self.plans: list[Plan] = []
        self.rows: list[int] = []
        # The steps for NumPy, by the position at which the rows go on after them.
        self.pauses: dict[int, list[tuple[NumPyStep, list[Address]]]] = {}
        self._blocks = blocks
        self._bound = len(program.inputs) + len(outputs)
        self._pool, self.values = Arena(), Arena()
        self.constants = bytearray()
        self._addresses = {node: i for i, node in enumerate(program.inputs)}
        self._homes = {node: i for i, node in enumerate(outputs, len(program.inputs))}
        self._routines: dict[Hashable, int] = {}
        self._recipes: dict[Block, Recipe] = {}
        self._lone_steps: Counter[object] = Counter()
        self._dying: dict[int, list[tuple[int, int]]] = defaultdict(list)  # sizes and offsets

        for turn, (segment, block) in enumerate(blocks.order):
            node = segment.steps[0]
            if len(segment.steps) == 1 and (moves := as_moves(node, blocks.view)):
                self._add_moves(turn, node, moves)
            else:
                self._add_segment(turn, segment, block)
            for nbytes, offset in self._dying.pop(turn, ()):
                self.values.free[nbytes].append(offset)
        for node in program.checks:
            self._add(self._checking(), [self._address(node)])
        for node in outputs:
            if node in blocks.roots:
                routine = self._copying(node, blocks.view(node))
                self._add(routine, [self._address(node), self._homes[node]])
        self.rows.append(STOP)

    # Addresses

    def _address(self, node: Node, view: View | None = None) -> Address:
        if (address := self._addresses.get(node)) is not None and not view:
            return address
        root, view = self._blocks.root(node), view or self._blocks.view(node)
        if root not in self._addresses:
            value = np.asarray(root.value, root.dtype)
            offset = self._pool.take(value.nbytes)
            self.constants += bytes(offset - len(self.constants)) + value.tobytes()
            self._addresses[root] = (offset << ARRAY_BITS) + self._bound
        return self._addresses[root] + (view.offset * view.dtype.itemsize << ARRAY_BITS)

    def _place(self, turn: int, node: Node) -> Address:
        """Memory for a result, until its last use."""
        if (address := self._homes.get(node)) is None:
            offset = self.values.take(nbytes := node.size * node.dtype.itemsize)
            self._dying[self._blocks.last_use.get(node, turn)].append((nbytes, offset))
            address = (offset << ARRAY_BITS) + self._bound + 2
        self._addresses[node] = address
        return address

    # Rows

    def _add(self, routine: Routine, addresses: list[Address]) -> None:
        if isinstance(routine, int):
            self.rows += routine, len(addresses), *addresses
            return
        if len(self.rows) not in self.pauses:
            self.rows.append(STOP)
        self.pauses.setdefault(len(self.rows), []).append((routine, addresses))

    def _add_moves(self, turn: int, node: Node, moves: list[Move]) -> None:
        result = self._place(turn, node)
        for move in moves:
            written = result + (move.written.offset * node.dtype.itemsize << ARRAY_BITS)
            picks = [self._address(pick.node) for pick in move.picks]
            self._add(self._moving(move), [self._address(move.source, move.read), written, *picks])

    def _add_segment(self, turn: int, segment: Segment, block: Block) -> None:
        recipe = self._recipes.get(block) or self._recipes.setdefault(block, self._recipe(block))
        for x, i in zip(block.program.inputs, block.inputs):
            self._addresses[x] = self._address(segment.operands[i])
        for x, i in zip(recipe.outputs, block.outputs):
            self._addresses[x] = self._place(turn, segment.steps[i])
        for x in recipe.temporaries:
            self._place(turn, x)
        for routine, nodes in recipe.calls:
            self._add(routine, [*map(self._address, nodes)])

    # Routines

    def _routine(self, plan: Plan) -> int:
        self.plans.append(plan)
        return len(self.plans) - 1

    def _moving(self, move: Move) -> int:
        if (key := move.key()) not in self._routines:
            self._routines[key] = self._routine(plan_move(move))
        return self._routines[key]

    def _copying(self, node: Node, view: View) -> Routine:
        """The routine that copies `node` from the first address to the second."""
        if fits_in_vectors(node):
            return self._moving(Move(node, view, array_view(node)))
        copy = Node(identity, (variable(view),), node.shape, node.dtype)
        return NumPyStep(copy, [view, array_view(node)])

    def _checking(self) -> int:
        if "check" not in self._routines:
            x = Node(None, (), (), BOOL)
            self._routines["check"] = self._routine(Plan(Program((x,), (), (x,))))
        return self._routines["check"]

    def _recipe(self, block: Block) -> Recipe:
        segment, program = block.segments[0], block.program
        operands = [segment.operands[i] for i in block.inputs]
        views = dict(zip(program.inputs, map(self._blocks.view, operands)))
        self._lone_steps[segment.steps[0].op] += len(segment.steps) == 1
        if len(segment.steps) == 1 and self._lone_steps[segment.steps[0].op] > LONE_STEPS:
            parts: Sequence[Node | Cut] = program.steps
        else:
            by_columns = tuple(x for x, v in views.items() if x.shape[1:] and v.strides[0] == 1)
            program = lower(numbers.without_items(replace(program, column_major=by_columns)))
            parts = split(program, always=True, has_kernel=numbers.has_kernel)

        calls: list[tuple[Routine, list[Node]]] = []
        computed: list[Node] = []

        def result(x: Node) -> Node:
            """A value that has a place already is not written there again."""
            computed.append(x := variable(x) if x in views or is_constant(x) else x)
            views[x] = array_view(x)
            return x

        for part in parts:
            if isinstance(part, Node):
                arrays = [*[x for x in part.args if not is_constant(x)], result(part)]
                calls.append((NumPyStep(part, [views[x] for x in arrays]), arrays))
            else:
                strides = [views[x].strides for x in part.inputs]
                plan = Plan(part.program, dict(zip(part.program.inputs, strides)))
                arrays = [*part.inputs, *map(result, part.outputs), *map(constant, plan.constants)]
                calls.append((self._routine(plan), arrays))
        # The other checks are part of a routine.
        calls += [(self._checking(), [x]) for x in program.checks if x in views or is_constant(x)]
        outputs: list[Node] = []
        for x in program.outputs:
            outputs.append(x if x in computed and x not in outputs else result(x))
            if outputs[-1] is not x:
                calls.append((self._copying(x, views.get(x) or array_view(x)), [x, outputs[-1]]))
        return Recipe(calls, outputs, [x for x in computed if x not in outputs])
