"""A rolled backward pass as a program, with names for its counters, values and variables."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from textwrap import shorten

import numpy as np

from ...common.names import printable
from ...engine.node import Node
from ...graph.order import topological_order
from ...graph.primitive import OPS
from ..expressions import Symbol
from ..output import statements
from ..output.indices import IndexNames, Written
from ..output.listing import listed
from ..output.statements import Assign, For, Statement
from ..steps import Steps
from .backward import Block, Repeat, Variable
from .counters import Column, Counter, Counters, within
from .families import Families, Family, meaning, stem_of
from .template import Varied, varying_in

ROLES = ("sum", "line", "carry", "each", "new")  # the first has the first claim to a plain name
SUFFIXES = {"carry": "next", "new": "new", "each": "all"}


class Namer:
    def __init__(self, steps: Steps, index_names: IndexNames) -> None:
        self.steps, self.names, self.naming = steps, steps.names, steps.naming
        claim = lambda stem: self.names.claim(f"{stem}s" if stem in self.names.taken else stem)
        self.counters, self.families = Counters(index_names), Families(steps, index_names, claim)
        self.remarks: list[str] = []
        self._symbols: dict[Family, Symbol] = {}
        self._alone = functools.cache(self._single)
        self._counter_of: dict[Variable, str] = {}

    def __call__(self, block: Block) -> list[Statement]:
        program = self._block(block, [], None)
        targets = dict.fromkeys(x.variable for x in statements.assignments(program))
        variables = [x for x in targets if isinstance(x, Variable)]
        for variable in sorted(variables, key=lambda x: ROLES.index(x.role)):
            variable.name = variable.typed = self._name(variable)
        self._define_families()
        return program

    def _block(self, block: Block, counters: list[Counter], loop: Repeat | None) -> list[Statement]:
        """The statements in terms of the counters."""

        def leaf(node: Node) -> Node:
            if isinstance(node, Variable):
                self._counter_of.setdefault(node, counters[-1].name if counters else "t")
            if loop and isinstance(node, Varied):
                return self._member(node, counters, loop)
            return self._alone(node)

        # The loops go first and in forward order, so that a value has the index of its own turn.
        done = {id(x): self._for(x, counters) for x in reversed(block) if isinstance(x, Repeat)}
        named = functools.partial(self.families.in_counters, counters=counters, leaf=leaf, done={})
        assign = lambda x: Assign(named(x.target), named(x.value), x.operator)
        return [done.get(id(x)) or assign(x) for x in block]

    def _for(self, repeat: Repeat, outer: list[Counter]) -> For:
        nest, turns, backwards, body = repeat
        columns = [*_columns(body, 1)]
        counters = self.counters.of(nest.loop, nest.others, turns, columns, outer, backwards)
        ranges = [
            statements.Counter(name, int(values.min()), stop, backwards and not values.argmin())
            for name, values, stop, _ in counters
        ]
        return For(ranges, self._block(body, within(outer, counters), repeat))

    # Values of the forward pass

    def _member(self, node: Varied, counters: list[Counter], loop: Repeat) -> Node:
        """`hs[t]`, or `hs[t - 1]`. The dict `hs` has the value of each turn."""
        families, members = self.families, [*dict.fromkeys(node.table.flat)]
        last = families.node_of[node.table.flat[-1]]
        is_literal = last.shape and not (last.args or self.naming(last))  # as `[0, 2]` is
        is_same = lambda x: np.array_equal(self.steps.values[x.name], last.value)
        if len(members) == 1 or (is_literal and all(map(is_same, members))):
            return self._alone(members[0])
        before, turn = loop.nest.loop.iterations[loop.turns.stop - 2 : loop.turns.stop]
        is_carried = last in before and np.all(np.diff(counters[-1].values) ** 2 == 1)
        own = turn[before.index(last)] if is_carried else last  # the last turn's may have a label
        family, keys = families.find(node.table, counters) or families.add(
            node.table, counters, stem_of(self.naming, own) or _kind(own), int(is_carried)
        )
        if is_carried and (result := self.steps.step_of.get(own)):
            key = dict(families.places[node.table.flat[-1]])[family]
            step = int(counters[-1].values[1] - counters[-1].values[0])
            families.enter(family, (*key[:-1], key[-1] + step), result.symbol)
        return self._item(family, [Written(0, text, varies=True) for text in keys], node)

    def _item(self, family: Family, index: Sequence[int], like: Node) -> Node:
        if family not in self._symbols:
            whole = Node(None, (), (len(family.members), *like.shape), like.dtype)
            self._symbols[family] = Symbol(family.name, whole)
        args = (self._symbols[family],)
        return Node(OPS["getitem"], args, like.shape, like.dtype, {"index": tuple(index)})

    def _single(self, symbol: Node) -> Node:
        """One turn's value, which is read by itself: `h[49]`. One without a name gets one."""
        step = self.steps.step_of.get(node := self.families.node_of.get(symbol, symbol))
        is_extra = symbol in self.steps.extra
        if is_extra and not (node.args or node.shape):
            return self.steps.builder.number(node.value if node.weak else node.value[()])
        if is_extra or (step and node.args and step.is_an_item):
            for family, key in self.families.places[symbol]:
                return self._item(family, key, symbol)
        if not is_extra:
            return symbol
        name = self.names.numbered("state" if node.requires_grad else "data")
        self.names.values[name] = node.value
        self._explain(name, meaning(self.naming, node))
        return Symbol(name, symbol)

    def _define_families(self) -> None:
        value = lambda x: self.steps.values[x.name] if isinstance(x, Symbol) else x
        variables = []  # the families that go by the name of the user's variable
        for family in self.families.all:
            self.names.values[family.name] = {
                key if key[1:] else key[0]: value(x) for key, x in family.members.items()
            }
            if family.meaning == family.name:
                variables.append(family.item(family.counters))
            elif family.meaning is not None:
                self._explain(family.item(family.counters), family.meaning, " in that turn")
        if variables:
            verb = "are the values" if variables[1:] else "is the value"
            self.remarks.append(f"{listed(variables, 12)} {verb} in that turn of the loop.")

    def _explain(self, name: str, text: str, when: str = "") -> None:
        text = shorten(printable(text or "a value of the forward pass"), 60)
        self.remarks.append(f"{name} is {text}{when}.")

    # Gradients

    def _name(self, variable: Variable) -> str:
        step = self.steps.step_of.get(variable.node)
        if variable.role == "sum" and variable.is_outermost and step and step.name:
            return step.gradient_symbol.name
        stem = stem_of(self.naming, variable.node) or _kind(variable.node)
        if variable.role != "each" and len(stem) == 2 and stem.endswith("s"):
            stem = stem[0]  # dh, for hs[t]
        suffix = SUFFIXES.get(variable.role) or self._counter_of[variable]
        return self.names.claim(
            f"d{stem}_{suffix}" if f"d{stem}" in self.names.taken else f"d{stem}"
        )


def _kind(node: Node) -> str:
    return "state" if node.requires_grad else "data" if node.shape else "number"


def _columns(block: Block, depth: int) -> Iterator[Column]:
    """The integers in a loop's body, in each of its turns and in the first of all other loops."""
    for x in block:
        if isinstance(x, Repeat):
            yield from _columns(x.body, depth + 1)
    roots = [node for x in block if isinstance(x, Assign) for node in (x.target, x.value)]
    for n in [n for node in topological_order(roots) for n in varying_in(node)]:
        if n.table.ndim >= depth:
            yield n.source, np.moveaxis(n.table, -depth, 0).reshape(n.table.shape[-depth], -1)[:, 0]
