"""Cards and names for unnamed tensors, where a picture would be unreadable without them."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence

import numpy as np

from ..common.data import Data
from ..common.names import Names
from ..engine.node import Node
from ..formulas.loops.families import stem_of
from ..formulas.naming.naming import Naming
from ..graph.routed import written_args
from .loops import OPS_PER_CARD, Repetition, is_written_out


def extra_cards(
    naming: Naming, loops: list[Repetition], wanted: Iterable[Node]
) -> dict[Node, str | None]:
    """Further tensors that get a card, each with a name if there is a good one."""
    cards: dict[Node, str | None] = dict.fromkeys(t for t in wanted if t.args)
    names, numbers = _names_beside(naming), dict[Hashable, str]()
    for column, word in [x for loop in loops for x in _columns(naming, loop)]:
        # Without source, `label` names only the last `h` of a loop. The same code made the others.
        stem = stem_of(naming, column[-1]) or word
        values = () if column[0].args else tuple([float(t.value) for t in column])
        for k, t in enumerate(column):
            if not (naming(t) or cards.get(t)):
                key = (stem, values, k) if values else t  # a number that is read twice has one name
                cards[t] = numbers[key] = numbers.get(key) or names.numbered(f"{stem}_")
    return cards | dict.fromkeys(_cuts(naming, loops, cards))


def index_names(naming: Naming) -> dict[Node, str | None]:
    """Unnamed arrays of integers and of truth values are called `index` and `mask`."""
    names, by_array = _names_beside(naming), dict[int, str]()
    found: dict[Node, str | None] = {}
    for t in [t for x in naming.nodes if "index" in x.settings for t in written_args(x)[1:]]:
        if t.shape and t.dtype.kind in "biu" and not (t.args or naming(t) or t in naming.operands):
            key = id(t.source if isinstance(t, Data) and t.source else t.value)
            if key not in by_array:
                by_array[key] = names.claim("mask" if t.dtype == bool else "index")
            found[t] = by_array[key]
    return found


def _names_beside(naming: Naming) -> Names:
    names = Names()
    names.taken.update(filter(None, map(naming, naming.nodes)))
    return names


def _columns(naming: Naming, part: Repetition) -> Iterator[tuple[Sequence[Node], str]]:
    """What enters or leaves each turn of a loop, or has a name in some: its nodes, and a word."""
    loop = part.loop
    if is_written_out(loop):
        return
    leaving = {x.position for x in loop.carried.values()}
    leaving |= {i for i, turns in loop.outputs.items() if turns[1:]}
    nodes = {loop.body[i] for i in leaving}
    yield from (x for x in part.columns() if x[0][0] in nodes or any(map(naming, x[0])))
    for i, k in loop.inputs:  # the y[i] of a loop over examples
        column = [written_args(turn[i])[k] for turn in part.turns]
        is_read = all(x in naming.operands and not x.weak for x in column)
        if not (is_read or any(x.args or x.shape for x in column)) and _follow_no_rule(column):
            yield column, "c"
    for inner in part.inner:
        yield from _columns(naming, inner)


def _follow_no_rule(numbers: list[Node]) -> bool:
    """Python's integers in equal steps are written in terms of the counter."""
    values = [float(x.value) for x in numbers]
    return len(set(np.diff(values) if type(numbers[0].value) is int else values)) > 1


def _cuts(naming: Naming, loops: list[Repetition], cards: dict[Node, str | None]) -> list[Node]:
    """The unnamed tensors at which a formula has grown too long. A loop's turns are cut alike."""
    alike = {t: column for x in loops for column in zip(*x.turns) for t in column}
    ops: dict[Node, int] = {}
    cuts: dict[Node, None] = {}
    for t in naming.nodes[:-1]:
        if t.args and naming(t) is None and t not in cards and t not in cuts:
            ops[t] = 1 + sum(ops.get(x, 0) for x in written_args(t))
            if ops[t] >= OPS_PER_CARD:
                cuts |= dict.fromkeys(alike.get(t, [t]))
                ops[t] = 0
    return [*cuts]
