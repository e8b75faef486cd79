"""The forward pass with each loop once, under the names that the backward pass uses."""

from __future__ import annotations

import bisect
import collections
import itertools
from collections.abc import Hashable, Iterator, Sequence

from ...engine.node import Node
from ...graph.order import topological_order
from ...graph.primitive import op_name
from ...source.sites import place_key
from ..output.statements import Assign, For, Statement, parts_written, writes_of
from ..output.terms import terms, total
from ..steps import Steps
from .backward import Backward, Block, Repeat
from .finding import Nest
from .naming import Namer

Line = tuple[int, Assign]  # with the serial number of the node that it computes


def rolled_forward(backward: Backward, namer: Namer) -> list[Statement]:
    """A program in which `+=` builds up the sums, and fills the arrays.

    Empty if a value would go by two names, as where an inner loop goes on from its last run.
    """
    steps = backward.steps
    lines = sorted(_lines(steps, backward.rolled), key=lambda line: line[0])
    serials = [serial for serial, _ in lines]
    updates = collections.Counter(x.variable for _, x in lines if x.operator != "=")
    root = steps.step_of[steps.root].symbol  # keeps a line of its own, since it is the loss
    sets_root = lambda x: isinstance(x, Assign) and x.target is root and x.operator == "="
    form = lambda turn: (backward.form(turn), any(map(sets_root, turn)))

    def block(first: int, end: int, nests: Sequence[Nest]) -> Block:
        body: Block = []
        own = collections.Counter(x.variable for _, x in lines[first:end] if x.operator != "=")
        for nest in sorted(nests, key=lambda nest: nest.loop.body[0].serial):
            ends = [nest.loop.body[0].serial - 1, *[x[-1].serial for x in nest.loop.iterations]]
            cuts = [bisect.bisect(serials, serial, first, end) for serial in ends]
            body += [x for _, x in lines[first : cuts[0]]]
            turns, first = range(0), cuts[-1]
            for _, group in itertools.groupby(map(block, cuts, cuts[1:], nest.inner), form):
                alike = [*group]
                turns = range(turns.stop, turns.stop + len(alike))
                is_loop = len(alike) > 1 and alike[0]
                body += [Repeat(nest, turns, True, backward.merged(alike))] if is_loop else alike[0]
        # A sum starts from 0 in the innermost block that has all its terms.
        complete = [x for x, count in own.items() if count == updates[x]]
        updates.subtract(complete)
        starts = [Assign(x, steps.builder.number(0)) for x in complete]
        return [*starts, *body, *[x for _, x in lines[first:end]]]

    program = _turned_around(namer(block(0, len(lines), backward.rolled)))
    computed = [x for x, node in namer.families.node_of.items() if node.args]
    return [] if any(namer.families.places[x][1:] for x in computed) else program


def _lines(steps: Steps, nests: Sequence[Nest]) -> Iterator[Line]:
    """A line for each step, for each term that a turn adds to a sum, and for each filled part."""
    formulas, builder = steps.written_formulas(), steps.builder
    looped = {x for nest in nests for turn in nest.loop.iterations for x in turn}
    nodes = topological_order(formulas.values())
    uses = collections.Counter([*formulas.values(), *[x for node in nodes for x in node.args]])
    in_loops = looped & formulas.keys()
    kind: dict[Node, Hashable] = {
        steps.step_of[t].symbol: (place_key(t.place), t.shape) for t in in_loops
    }
    is_sum = lambda x: op_name(x) in ("add", "subtract") and uses[x] == 1
    totals: dict[Node, Node] = {}  # for each partial sum
    for t, formula in reversed(formulas.items()):
        symbol, added = steps.step_of[t].symbol, []
        for term in terms(formula, is_sum) if symbol in kind else ():
            x = term.node
            if kind.get(x) == kind[symbol] and uses[x] == 1 and not term.negative:
                totals[x] = totals.setdefault(symbol, symbol)  # as in `loss = loss + ...`
            elif not (x.weak and x.value == 0):
                added.append(term)
        is_stack = op_name(t) == "stack" and len(looped.intersection(t.args)) > 2
        if symbol in totals:
            value = total(builder, added) if added else builder.number(0)
            yield t.serial, Assign(totals[symbol], value, "+=")
        elif 0 < len(parts := parts_written(symbol, formula, is_stack)) <= len(writes_of(t)):
            for line, (_, x) in zip(parts[::-1], writes_of(t)[::-1]):
                yield x.serial, line._replace(operator="+=")
        else:
            yield t.serial, Assign(symbol, formula)


def _turned_around(block: Sequence[Statement]) -> list[Statement]:
    """`Namer` gives each loop the direction of the backward pass."""
    turned = lambda counters: [x._replace(backwards=not x.backwards) for x in counters]
    return [
        For(turned(x.counters), _turned_around(x.body)) if isinstance(x, For) else x for x in block
    ]
