"""A program's loops as mathematics, in which no variable ever changes.

What a turn computes gets the turn as a superscript, so a gradient that is handed from turn to turn
becomes a recurrence. What the turns add to becomes a sum, after the loop.
"""

from __future__ import annotations

from collections import Counter as Tally
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from ....engine.node import Node, Shape
from ....graph.build import call, is_constant
from ....graph.primitive import Primitive, op_name
from ....graph.rewrite import rewrite
from ....ops.basic.indexing import Index
from ...expressions import Builder, Symbol
from ..indices import without_ellipsis
from ..statements import Assign, Counter, For, Statement, assignments, map_runs, part
from ..terms import parts_of, terms, total

Turn = tuple[str, ...]  # as Python: ("n", "t - 1")

MOST_TERMS = 20  # of one sum
SUM_OVER_TURNS = Primitive(lambda x, counters: x, "sum_over_turns", elementwise=True)


class InTurn(Symbol):
    """A variable's value in one turn of its loops."""

    __slots__ = ("turn",)

    def __init__(self, variable: Node, like: Node, turn: Turn) -> None:
        assert isinstance(variable, Symbol)
        super().__init__(variable.name, like, variable.typed)
        self.turn = turn


class _Changes(Exception):
    """A variable changes in a way that is neither a recurrence nor a sum."""


def with_turns(block: Sequence[Statement], is_family: Callable[[Node], bool]) -> list[Statement]:
    """`hs[t]` becomes a symbol of its own. A family has a forward value for each turn."""

    def rule(node: Node) -> Node:
        if op_name(node) == "getitem" and is_family(node.args[0]):
            return InTurn(node.args[0], node, tuple(map(repr, node.settings["index"])))
        return node

    done: dict[Node, Node] = {}
    new = lambda node: rewrite([node], rule, done)[0]
    return map_runs(lambda run: [Assign(new(x), new(y), sign) for x, y, sign in run], block)


def as_mathematics(block: Sequence[Statement], builder: Builder) -> list[Statement] | None:
    """Statements that only define. None if there are no such."""
    try:
        return _Translation(block, builder).block(block, ())
    except _Changes:
        return None


@dataclass
class _Sum:
    """A variable that is being added to."""

    target: Node
    start: Node
    depth: int  # how many counters were running when it started
    # Each term, whether it is subtracted, and the loops that it stands in.
    updates: list[tuple[Node, bool, Sequence[Counter]]] = field(default_factory=list)

    def equation(self, builder: Builder) -> Assign:
        """The start plus the updates. Each is summed over the loops that it stood in."""
        target, start = self.target, self.start
        first = start.args[0] if op_name(start) == "broadcast_to" else start
        value = None if is_constant(first) and first.value == 0 else start
        for term, negative, counters in self.updates:
            if value is None and len(self.updates) == 1:
                target, term, counters = _for_each(target, term, counters, builder)
            if term.shape != target.shape:
                term = call("broadcast_to", term, shape=target.shape)
            if counters:
                term = call(SUM_OVER_TURNS, term, counters=counters)
            if value:
                value = call("subtract" if negative else "add", value, term)
            else:
                value = call("negative", term) if negative else term
        return Assign(target, value or start)


class _Translation:
    def __init__(self, block: Sequence[Statement], builder: Builder) -> None:
        self.builder = builder
        self.updates_left = Tally(x.variable.name for x in assignments(block) if _updates(x))
        self.sums: dict[str | None, _Sum] = {}
        self.turn_of: dict[str | None, Turn | None] = {}  # from which a variable has its value now
        self.next_turn: dict[str | None, Turn] = {}  # for the recurrences of the running loops
        self.defined: set[tuple[str | None, Turn]] = set()

    def block(self, block: Sequence[Statement], counters: Sequence[Counter]) -> list[Statement]:
        result: list[Statement] = []
        turn, own = tuple(x.name for x in counters), []
        for i, x in enumerate(block):
            if isinstance(x, For):
                result += self._loop(x, counters)
            elif _updates(x):
                self._update(x, counters)
            else:
                later = (y for y in block[i:] if isinstance(y, For))
                loop = next((y for y in later if x.target.name in _assigned_by(y)), None)
                # A recurrence starts in its loop's first turn, and each turn defines the next.
                when = turn + _first(loop) if loop else self.next_turn.get(x.target.name, turn)
                value = self._read(x.value)
                target = self._define(x.target, when)
                if self.updates_left[x.target.name]:
                    self.sums[x.target.name] = _Sum(target, value, len(counters))
                    own.append(x.target.name)
                else:
                    result.append(Assign(target, value))
            for name in [name for name in own if not self.updates_left[name]]:
                own.remove(name)
                result.append(self.sums.pop(name).equation(self.builder))
        if own:
            raise _Changes
        return result

    def _loop(self, loop: For, outer: Sequence[Counter]) -> list[For]:
        around, counter = tuple(x.name for x in outer), loop.counters[0]
        carried = [x for x in _assigned_by(loop) if (x, around + _first(loop)) in self.defined]
        if carried and loop.counters[1:]:
            raise _Changes
        self.turn_of.update(dict.fromkeys(_assigned_by(loop)))  # not known before they are assigned
        for name in carried:
            self.turn_of[name] = (*around, counter.name)
            self.next_turn[name] = (*around, f"{counter.name} {'+-'[counter.backwards]} 1")
        body = self.block(loop.body, [*outer, *loop.counters])
        self.turn_of.update(dict.fromkeys(_assigned_by(loop)))
        for name in carried:
            end = less_one(counter.start) if counter.backwards else repr(counter.stop)
            self.turn_of[name] = (*around, end)
            del self.next_turn[name]
        return [For(loop.counters, body)] if body else []

    def _define(self, variable: Node, turn: Turn) -> Node:
        if (variable.name, turn) in self.defined or variable.name in self.sums:
            raise _Changes
        if isinstance(variable, InTurn):  # a value of the forward pass has its turn already
            return variable
        self.defined.add((variable.name, turn))
        self.turn_of[variable.name] = turn
        return InTurn(variable, variable, turn) if turn else variable

    def _update(self, x: Assign, counters: Sequence[Counter]) -> None:
        running = self.sums.get(x.variable.name)
        if not running or len(running.updates) == MOST_TERMS:
            raise _Changes
        self.updates_left[x.variable.name] -= 1
        is_negated = op_name(x.value) == "negative"
        term = self._read(x.value.args[0] if is_negated else x.value)
        if x.target.args:  # each turn sets another part of zeros
            term = _scatter(term, x.target.settings["index"], x.variable.shape)
        negative = is_negated != (x.operator == "-=")
        running.updates.append((term, negative, counters[running.depth :]))

    def _read(self, root: Node) -> Node:
        def rule(node: Node) -> Node:
            if not isinstance(node, Symbol) or isinstance(node, InTurn):
                return node
            if node.name in self.sums or (turn := self.turn_of.get(node.name, ())) is None:
                raise _Changes
            return InTurn(node, node, turn) if turn else node

        return rewrite([root], rule)[0]


def _updates(x: Assign) -> bool:
    return x.operator != "=" or bool(x.target.args)


def _assigned_by(loop: For) -> list[str | None]:
    """The variables that each turn gives a new value."""
    return [x.target.name for x in loop.body if isinstance(x, Assign) and not _updates(x)]


def _first(loop: For) -> Turn:
    return tuple(less_one(x.stop) if x.backwards else repr(x.start) for x in loop.counters)


def less_one(n: int) -> str:
    return str(n - 1) if type(n) is int else f"{n!r} - 1"


def _scatter(values: Node, index: Index, shape: Shape) -> Node:
    if all(item == slice(None) for item in index):
        return values
    return call("scatter", values, indices=(index,), shape=shape)


def _for_each(
    variable: Node, update: Node, counters: Sequence[Counter], builder: Builder
) -> tuple[Node, Node, Sequence[Counter]]:
    """`dx[:, t] += ...` for every t is an equation for dx[:, t], and no sum over t.

    Gives that part of the variable, what is added to the part, and the counters that are left.
    """
    [term] = terms(update, lambda x: len(parts_of(x)) == 1)
    x, left = term.node, {counter.name: counter for counter in counters}
    is_plain = op_name(x) == "scatter" and len(x.args) == 1 and x.shape == variable.shape
    if not is_plain or None in (index := x.settings["indices"][0]):
        return variable, update, counters
    own, rest = [], []
    for item, length in zip(without_ellipsis(index, len(x.shape)), x.shape):
        counter = left.get(repr(item))
        if counter and (counter.start, counter.stop) == (0, length):
            own.append(item)
            del left[counter.name]
        else:
            own.append(slice(None))
            rest.append(item)
    if len(left) == len(counters):
        return variable, update, counters
    target, values = part(variable, tuple(own)), total(builder, [term._replace(node=x.args[0])])
    return target, _scatter(values, tuple(rest), target.shape), [*left.values()]
