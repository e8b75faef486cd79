"""The loops whose backward pass is worth printing as a loop, and the steps that they need."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from ...common.names import Position
from ...engine.node import Node
from ...graph.loops import Loop, find_loops
from ...graph.primitive import facts
from ...source.sites import place_key
from ..naming.naming import Naming
from ..numbers import NumericPass
from ..shortcuts import separate_writes
from ..steps import Steps
from .counters import Others, is_parameter
from .families import NUMBER, stem_of

FEWEST_TURNS = 3
MANY_TURNS = 6  # so many are not alike by chance


@dataclass(eq=False)
class Nest:
    """A loop, and the loops within each of its turns."""

    loop: Loop
    inner: list[list[Nest]]
    others: Others

    def all(self) -> Iterator[Nest]:
        yield self
        for turn in self.inner:
            for nest in turn:
                yield from nest.all()


def find_nests(nodes: Sequence[Node], naming: Naming, fewest: int = 2) -> list[Nest]:
    """`nodes` are those that a gradient flows through, oldest first."""
    weights = shared_weights(nodes)
    # The operands may differ: the first turn of `total += x` starts from the number 0.
    key = lambda node: (place_key(node.place), node.shape, node.dtype, weights.get(node))
    loops = find_loops(nodes, key, least=fewest)
    nests = []
    for loop, others in with_other_turns(loops, nodes):
        if _is_over_layers(loop, naming):
            nests += [x for turn in loop.iterations if loop.inner for x in find_nests(turn, naming)]
            continue
        inner = [find_nests(turn, naming) if loop.inner else [] for turn in loop.iterations]
        # A few turns may be alike by chance, where the others take other branches.
        count, (before, after) = len(inner), others
        is_whole = before + after == 0 or before % count + after % count <= count - 2 > 0
        if count >= MANY_TURNS or (is_whole and (count >= FEWEST_TURNS or inner[-1])):
            nests.append(Nest(loop, inner, others))
        elif loop.inner:  # it may cut through the loops within it
            return find_nests(nodes, naming, count + 1)
    return nests


def with_other_turns(loops: list[Loop], nodes: Sequence[Node]) -> Iterator[tuple[Loop, Others]]:
    """Each loop, with the other turns of the source's loop."""
    totals: Counter[Hashable] = Counter()
    earlier = {}  # how often each node's place has run before it
    for node in nodes if loops else ():
        earlier[node] = totals[place := place_key(node.place) if node.args else None]
        totals[place] += 1
    for loop in loops:
        first, second = loop.body[0], loop.iterations[1][0]
        each = max(earlier[second] - earlier[first], 1)
        before, total = earlier[first] // each, math.ceil(totals[place_key(first.place)] / each)
        yield loop, (before, max(total - before - len(loop.iterations), 0))


def shared_weights(nodes: Sequence[Node]) -> dict[Node, Node]:
    """The parameter that a node's place reads again and again. It tells stacked RNNs apart."""
    uses = [(node, x) for node in nodes for x in node.args if is_parameter(x)]
    counts = Counter((place_key(node.place), x) for node, x in uses)
    return {node: x for node, x in uses if counts[place_key(node.place), x] >= FEWEST_TURNS}


def _is_over_layers(loop: Loop, naming: Naming) -> bool:
    """Then each turn has its own parameters, or tensors that were named one by one."""
    name = lambda x: x.name or NUMBER.sub("", stem_of(naming, x))
    names = [set(map(name, column)) - {""} for column in zip(*loop.iterations)]
    # Beside a matrix that all turns share, those of each turn are the inputs of a recurrence.
    shares = any(is_parameter(x) and len(x.shape) > 1 for x in loop.invariant.values())
    own = [x for x in chain(*loop.inputs.values()) if is_parameter(x)]
    is_sequence = shares and all(isinstance(x.name, Position) for x in own)
    return any(len(x) > 2 for x in names) or bool(own and not is_sequence)


def steps_for(nests: Sequence[Nest], steps: Steps, numbers: NumericPass) -> Steps:
    """What a turn hands to the next is a step, and so is a number that varies. A slice is none."""
    carried: list[Node] = []
    varying: list[Node] = []
    views: list[Node] = []
    for loop in [x.loop for nest in nests for x in nest.all()]:
        for position, _, initial in loop.carried.values():
            carried += [x for x in initial if x.shape or x.args]
            carried += [turn[position] for turn in loop.iterations]
        for column in loop.inputs.values():
            is_read = all(x in steps.naming.operands and not x.weak for x in column)
            varying += [x for x in column if not (is_read or x.shape or x.args)]
        own = set(chain(*loop.iterations))  # a part of these, such as a gate, keeps its name
        views += [x for x in own if facts(x).view and facts(x).moves and x.args[0] not in own]

    looped = {x for nest in nests for turn in nest.loop.iterations for x in turn}
    carried += [x for x in numbers.order if len(looped.intersection(x.args)) > 2]  # their stack

    # The array that a loop fills is never read before it is full.
    unread = {x.args[0] for x in separate_writes(numbers, steps.naming.syntax.users, ())}
    hidden = unread | (set(views) - set(carried) - {steps.root})
    added = [x for x in carried if x not in hidden]
    return steps.variant(added, hidden, varying, _complements(varying, steps))


def _complements(numbers: list[Node], steps: Steps) -> dict[Node, Node]:
    """For the number of each `1 - y`, that of the `y` in the same statement and turn."""
    uses, found = steps.naming.syntax.uses, {}
    latest: dict[Hashable, Node] = {}
    spelled = [(x, uses[x][0]) for x in sorted(numbers, key=lambda x: x.serial) if uses[x]]
    for x, use in spelled:
        latest[use.statement, use.text] = x
        y = latest.get((use.statement, use.text.removeprefix("1 - ")), x)
        if y is not x and x.value == 1 - y.value:
            found[x] = y
    return found
