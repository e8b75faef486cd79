"""Finding the loops that a graph was recorded from.

A Python loop leaves the same nodes again and again: made at the same places, with the same shapes,
and wired in the same way. `find_loops` looks for such repeats in the order in which the nodes were
made, and describes each as one body and what changes from one iteration to the next.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from ..common.data import Data, same_bits
from ..engine.node import Node
from ..engine.op import Settings
from .build import settings_key
from .routed import as_written

Slot: TypeAlias = tuple[int, int]  # a position in the body, and an argument of the node there
Run: TypeAlias = tuple[int, int, int]  # start, end and period of a stretch that repeats

CONTEXTS = 6  # a node is told from others like it by up to 2**5 nodes that follow it


def same_shapes(node: Node) -> Hashable:
    """A key for nodes that have no places of their own, as in a recorded backward pass."""
    return tuple([(x.shape, x.dtype, x.weak) for x in (node, *as_written(node).args)])


class Carried(NamedTuple):
    """An argument that an earlier iteration computed."""

    position: int  # in the body
    lag: int  # 1 for the iteration just before
    initial: list[Node]  # what the first `lag` iterations get in its place


@dataclass
class Loop:
    """An argument in the body is an earlier node of the body, or is in one of the first 3 dicts.

    Nested loops with no ops between them, as in a naive convolution, are one loop.
    """

    iterations: list[Sequence[Node]]  # of equal length, and alike position by position
    carried: dict[Slot, Carried] = field(default_factory=dict)
    invariant: dict[Slot, Node] = field(default_factory=dict)  # from outside, always the same
    inputs: dict[Slot, list[Node]] = field(default_factory=dict)  # from outside, one each time
    outputs: dict[int, list[int]] = field(default_factory=dict)  # the iterations used afterwards
    inner: list[Loop] = field(default_factory=list)  # the loops within the first iteration

    @property
    def body(self) -> Sequence[Node]:
        return self.iterations[0]


def find_loops(
    nodes: Iterable[Node],
    key: Callable[[Node], Hashable],
    written: bool = False,
    least: int = 2,
) -> list[Loop]:
    """The outermost loops of at least `least` iterations, in order. `nodes` come oldest first.

    Nodes are alike if they have the same `key`, the same op, and settings that differ only in their
    numbers. With `written`, a stable route is taken as the user wrote it, as in `history`. An
    iteration that differs, as the first and the last often do, stays outside its loop.
    """
    steps = [node for node in nodes if node.args]
    return _Search(steps, key, written, least).within(0, len(steps))


def map_numbers(function: Callable[[float], object], setting: Any) -> Any:
    """A copy of settings, with `function` applied to each number in them, as those of an index."""
    if type(setting) in (int, float):
        return function(setting)
    if type(setting) is slice:
        return slice(*map_numbers(function, (setting.start, setting.stop, setting.step)))
    if type(setting) is dict:
        return {name: map_numbers(function, x) for name, x in setting.items()}
    if type(setting) in (tuple, list):
        return type(setting)([map_numbers(function, x) for x in setting])
    return setting


class _Search:
    def __init__(
        self, nodes: list[Node], key: Callable[[Node], Hashable], written: bool, least: int
    ) -> None:
        self.nodes, self.least = nodes, least
        self.ops = [*map(as_written, nodes)] if written else nodes
        self.index = {node: i for i, node in enumerate(nodes)}
        self.last_use = {x: i for i, op in enumerate(self.ops) for x in op.args}
        self.last_use.update(dict.fromkeys(nodes[-1:], len(nodes)))
        self.kinds = _numbered(
            (key(node), op.op, len(op.args), _without_numbers(op.settings))
            for node, op in zip(nodes, self.ops)
        )

    def within(self, start: int, end: int) -> list[Loop]:
        """The longest repeats have the first claim, so outer loops come before inner ones."""
        taken, found = bytearray(end - start), []
        runs = sorted(repeats(self.kinds[start:end], self.least), key=lambda x: (x[0] - x[1], x[2]))
        for run_start, run_end, period in runs:
            free = taken.find(0, run_start, run_end)
            while free >= 0:
                stop = run_end if (i := taken.find(1, free, run_end)) < 0 else i
                for first, count in self._wired_alike(start + free, start + stop, period):
                    size = count * period
                    taken[first - start : first - start + size] = b"\1" * size
                    found.append((first, period, count))
                free = taken.find(0, stop, run_end)
        return [self._describe(*loop) for loop in sorted(found)]

    def _wired_alike(self, start: int, end: int, period: int) -> Iterator[tuple[int, int]]:
        """The start and the count of each stretch of iterations that all read in the same way."""
        if end - start < self.least * period:
            return
        # Part of an iteration is left over. The body begins where least is carried across.
        start = min(start, start + (end - start) % period, key=lambda i: self._crossing(i, period))
        while end - start >= self.least * period:
            most = (end - start) // period
            count = self._count(start, period, most)
            if count == 2 < most:  # the first iteration made something that all the others read
                count = 1
            if count >= self.least:
                yield start, count
            start += count * period

    def _crossing(self, start: int, period: int) -> int:
        second = self.ops[start + period : start + 2 * period]
        return len(
            {x for op in second for x in op.args if 0 <= self.index.get(x, -1) - start < period}
        )

    def _count(self, start: int, period: int, most: int) -> int:
        """Each argument has to come from outside, or always from the same distance back."""
        distances: dict[Slot, int] = {}
        for i in range(start, start + most * period):
            turn, position = divmod(i - start, period)
            for k, x in enumerate(self.ops[i].args):
                source, slot = self.index.get(x, -1), (position, k)
                if slot not in distances and start <= source < start + period:
                    distances[slot] = i - source
                elif (i - source if source >= start else None) != distances.get(slot):
                    return turn
        return most

    def _describe(self, start: int, period: int, count: int) -> Loop:
        end = start + count * period
        loop = Loop([self.nodes[i : i + period] for i in range(start, end, period)])
        for position in range(period):
            column = self.ops[start + position : end : period]
            for k, args in enumerate(zip(*[op.args for op in column])):
                if (source := self.index.get(args[-1], -1)) >= start:
                    turn, origin = divmod(source - start, period)
                    if lag := count - 1 - turn:
                        loop.carried[position, k] = Carried(origin, lag, [*args[:lag]])
                elif all(_is_same(x, args[0]) for x in args):
                    loop.invariant[position, k] = args[0]
                else:
                    loop.inputs[position, k] = [*args]
            nodes = self.nodes[start + position : end : period]
            if used := [turn for turn, x in enumerate(nodes) if self.last_use.get(x, 0) >= end]:
                loop.outputs[position] = used
        loop.inner = self.within(start, start + period)
        return loop


def _numbered(keys: Iterable[Hashable]) -> list[int]:
    numbers: dict[Hashable, int] = {}
    return [numbers.setdefault(key, len(numbers)) for key in keys]


def repeats(kinds: list[int], least: int) -> set[Run]:
    """The stretches that repeat.

    If something occurs once in each iteration, the distance between its occurrences is the period.
    That may be one node or, where the same kinds recur within the body, a sequence of them.
    """
    runs, contexts = set(), kinds
    for doubling in range(CONTEXTS):
        last: dict[int, int] = {}
        searched: dict[int, int] = {}  # for each period, how far; so that no stretch is read twice
        for i, context in enumerate(contexts):
            period, last[context] = i - last.get(context, i), i
            if period and i >= searched.get(period, 0):
                start = end = i
                while start > period and kinds[start - 1] == kinds[start - 1 - period]:
                    start -= 1
                while end < len(kinds) and kinds[end] == kinds[end - period]:
                    end += 1
                searched[period] = end
                if end - start >= (least - 1) * period:
                    runs.add((start - period, end, period))
        contexts = _numbered(zip(contexts, contexts[1 << doubling :]))
    return runs


def _without_numbers(settings: Settings) -> Hashable:
    return settings_key(map_numbers(lambda _: 0, settings)) if settings else None


def _is_same(a: Node, b: Node) -> bool:
    """A number or a plain array gets a new leaf each time that it is used."""
    if a is b or a.args or b.args or a.value is None or b.value is None:
        return a is b
    if a.weak or b.weak:
        return a.weak and b.weak and repr(a.value) == repr(b.value)
    is_one_array = isinstance(a, Data) and isinstance(b, Data) and a.source is b.source
    return is_one_array and (a.value is b.value or same_bits(a.value, b.value))
