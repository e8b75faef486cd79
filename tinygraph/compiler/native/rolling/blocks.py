"""Cuts a program into segments, and groups those that compute the same."""

from __future__ import annotations

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

from ....engine.node import Node
from ....graph.build import is_constant, settings_key, variable
from ....graph.loops import repeats
from ....graph.primitive import op_name
from ....graph.rewrite import rewrite
from ....program.ir import Program
from ..kernels.memory import View, array_view, row_major
from ..plan.axes import is_view
from ..plan.lowering import behind_decisions
from .moves import is_never_fused

LONGEST = 300  # steps in a segment; LLVM's time grows with the square of a function's length
SHORTEST_LOOP = 48  # steps that a loop has to save; a shorter one stays unrolled, and fuses
VARIANTS = 3  # iterations may differ in this many ways, as the first and the last often do


class Segment(NamedTuple):
    """Consecutive steps. Views are none, as they need no code."""

    steps: list[Node]
    operands: list[Node]  # what the steps read from outside the segment, once for each use
    description: tuple[Hashable, ...]  # all that decides what each step computes


@dataclass(eq=False)
class Block:
    """Segments with one description. `program` computes any of them."""

    segments: list[Segment] = field(default_factory=list)
    program: Program = field(init=False)
    inputs: list[int] = field(default_factory=list)  # as positions among a segment's operands
    outputs: list[int] = field(default_factory=list)  # as positions among its steps


class Blocks:
    """`order` lists the segments as they run, each with its block."""

    def __init__(self, program: Program, steps: list[Node]) -> None:
        self._column_major = set(program.column_major)
        self._may_raise = set(program.may_raise)
        self.exact = behind_decisions(program)
        self.roots: dict[Node, Node] = {}  # for each view, the node that owns its memory
        self._views: dict[Node, View] = {}
        self._layouts: dict[Node, Hashable] = {}
        self._kinds: dict[Node, int] = {}

        numbers: dict[Hashable, int] = {}
        for node in sorted(steps, key=attrgetter("serial")):  # as they were traced
            if len(node.args) == 1 and is_view(node):
                self.roots[node] = self.root(node.args[0])
                self._views[node] = self.view(node.args[0]).through(node)
            else:
                kind = node.op, node.shape, node.dtype, node.weak, node in self.exact
                self._kinds[node] = numbers.setdefault(kind, len(numbers))

        blocks: dict[Hashable, Block] = {}
        self.order: list[tuple[Segment, Block]] = []
        steps = [*self._kinds]
        for starts, length in _stretches([*self._kinds.values()]):
            for segment in self._segments([steps[start : start + length] for start in starts]):
                block = blocks.get(segment.description)
                block = block or blocks.setdefault(segment.description, Block())
                block.segments.append(segment)
                self.order.append((segment, block))
        self.order.sort(key=lambda pair: pair[0].steps[0].serial)
        self.blocks = [*blocks.values()]

        # For each value that outlives its segment, the place in `order` of the last to read it.
        root = self.roots.get
        self.last_use = {
            root(x, x): i for i, (segment, _) in enumerate(self.order) for x in segment.operands
        }
        for x in (*program.outputs, *program.checks):
            self.last_use[root(x, x)] = len(self.order)
        for block in self.blocks:
            self._generalize(block)

    def root(self, node: Node) -> Node:
        return self.roots.get(node, node)

    def view(self, node: Node) -> View:
        """Where the entries are in the root's memory."""
        if node not in self._views:
            self._views[node] = array_view(node, node in self._column_major)
        return self._views[node]

    def _segments(self, alike: list[list[Node]]) -> list[Segment]:
        """A step that differs from one stretch to the next, as by its index, is set apart."""
        segments = [*map(self._describe, alike)]
        apart = [i for i, node in enumerate(alike[0]) if is_never_fused(node)]
        if len(descriptions := {segment.description for segment in segments}) > VARIANTS:
            apart += [i for i, ways in enumerate(zip(*descriptions)) if len(set(ways)) >= VARIANTS]
        if not apart:
            return segments
        cuts = sorted({0, len(alike[0]), *apart, *[i + 1 for i in apart]})
        return [self._describe(steps[a:b]) for steps in alike for a, b in itertools.pairwise(cuts)]

    def _describe(self, steps: list[Node]) -> Segment:
        kinds, roots, layouts = self._kinds, self.roots, self._layouts
        positions: dict[Node, int] = {}
        operands: list[Node] = []
        description = []
        for position, node in enumerate(steps):
            settings = settings_key(node.settings) if node.settings else None
            words: list[Hashable] = [kinds[node], settings]
            for x in node.args:
                if x in positions:
                    words.append(positions[x])
                elif x in roots and roots[x] in positions:
                    view = self._views[x]
                    words.append((positions[roots[x]], view.shape, view.strides, view.offset))
                else:
                    operands.append(x)
                    words.append(layouts.get(x) or self._layout(x))
            positions[node] = position
            description.append(tuple(words))
        return Segment(steps, operands, tuple(description))

    def _layout(self, x: Node) -> Hashable:
        """What code has to know of an operand. An integer that fits no array stays a constant."""
        strides = self.view(x).strides if x in self.roots or x in self._column_major else None
        huge = type(x.value) is int and abs(x.value) >= 2**63 and x.value
        strides = None if not x.shape or strides == row_major(x.shape) else strides
        layout = self._layouts[x] = x.shape, x.dtype, x.weak, strides, huge
        return layout

    def _generalize(self, block: Block) -> None:
        """Make the block's program from its first segment, with inputs for all that varies."""
        steps = block.segments[0].steps
        inputs: dict[tuple[Node, ...], Node] = {}  # by the node that each segment has for it
        operands = []
        for i, column in enumerate(zip(*[segment.operands for segment in block.segments])):
            if is_constant(column[0]) and len(set(column)) == 1:
                operands.append(column[0])
                continue
            if column not in inputs:
                inputs[column] = variable(column[0])
                block.inputs.append(i)
            operands.append(inputs[column])

        new: dict[Node, Node] = {}
        unused = iter(operands)
        inside = lambda x: rewrite([x], lambda view: view, new)[0]
        for node in steps:
            args = tuple([inside(x) if self.root(x) in new else next(unused) for x in node.args])
            new[node] = variable(node)
            new[node].op, new[node].args, new[node].settings = node.op, args, node.settings

        may_raise = []
        for i, column in enumerate(zip(*[segment.steps for segment in block.segments])):
            if not self.last_use.keys().isdisjoint(column):
                block.outputs.append(i)
            if not self._may_raise.isdisjoint(column):
                may_raise.append(new[steps[i]])
        block.program = Program(
            tuple(inputs.values()),
            tuple(new[steps[i]] for i in block.outputs),
            may_raise=tuple(may_raise),
            decisions=tuple(new[node] for node in steps if node in self.exact),
        )

    def depends_on_memory_order(self) -> bool:
        """Whether the order in which NumPy adds up a matrix could flip a comparison."""
        sums = [x for x in self.exact if op_name(x) == "sum" and x.dtype.kind == "f"]
        return any(sum(n > 1 for n in x.args[0].shape) > 1 for x in sums)


def _stretches(kinds: list[int]) -> Iterator[tuple[list[int], int]]:
    """The starts and the length of stretches that look alike. Together they cover `kinds`."""
    taken = bytearray(len(kinds))
    # The longest repeats have the first claim, so outer loops come before inner ones.
    runs = sorted(repeats(kinds, 2), key=lambda x: (x[0] - x[1], x[2], x[0]))

    def loops(least_saved: int) -> Iterator[tuple[list[int], int]]:
        for start, end, period in runs:
            for first, stop in _free(taken, start, end):
                stop -= (stop - first) % period
                if stop - first - period < least_saved:
                    continue
                taken[first:stop] = b"\1" * (stop - first)
                is_long = period > LONGEST
                parts = _stretches(kinds[first : first + period]) if is_long else [([0], period)]
                for offsets, length in parts:
                    yield [i + j for i in range(first, stop, period) for j in offsets], length

    yield from loops(LONGEST)
    if branches := _branches(kinds, [*_free(taken, 0, len(kinds))]):
        yield from ((starts, len(branch)) for branch, starts in branches.items())
        return
    yield from loops(SHORTEST_LOOP)
    for first, stop in _free(taken, 0, len(kinds)):
        length = math.ceil((stop - first) / math.ceil((stop - first) / LONGEST))
        for start in range(first, stop, length):
            yield [start], min(length, stop - start)


def _branches(kinds: list[int], spans: list[tuple[int, int]]) -> dict[tuple[int, ...], list[int]]:
    """For a loop whose iterations take one of a few ways, in any order: the starts of each way.

    Some kind of step occurs in every iteration, and cuts before it leave few different stretches.
    """
    counts = Counter(kind for first, stop in spans for kind in kinds[first:stop])
    total = counts.total()
    frequent = [kind for kind, n in counts.most_common(24) if n * LONGEST > total > 3 * LONGEST]
    best: dict[tuple[int, ...], list[int]] = {}
    for kind in reversed(frequent):
        branches = defaultdict(list)
        for first, stop in spans:
            cuts = [i for i in range(first + 1, stop) if kinds[i] == kind]
            for start, end in itertools.pairwise([first, *cuts, stop]):
                branches[tuple(kinds[start:end])].append(start)
        lengths = [*map(len, branches)]
        # More cuts make more calls, so they have to save much code.
        if max(lengths) <= LONGEST and sum(lengths) < (sum(map(len, best)) / 2 or total / 8):
            best = branches
    return best


def _free(taken: bytearray, start: int, end: int) -> Iterator[tuple[int, int]]:
    while (first := taken.find(0, start, end)) >= 0:
        start = end if (i := taken.find(1, first, end)) < 0 else i
        yield first, start
