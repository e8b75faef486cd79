"""What a picture says of each step: its name, its formulas, and whether its gradient is healthy."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Callable

import numpy as np

from ..common.names import displayed
from ..engine.node import Node
from ..formulas.derivation import Derivation
from ..formulas.expressions import Symbol
from ..formulas.output.statements import Assign, in_place, lines_of, part, with_temporaries
from ..formulas.output.terms import terms
from ..formulas.output.text import Style, code
from ..formulas.steps import Step
from ..graph.build import call, constant, is_constant
from ..graph.order import topological_order
from ..graph.primitive import op_name
from ..graph.rewrite import rewrite
from ..graph.routed import Routed
from .ailments import diagnose
from .numbers import is_small

LONG = 160  # characters; a longer formula is given in parts
PARTS, WHERE = 12, ", where "
MOST_OPS = 100
LINES = 5  # statements on a card
WRITES = ("scatter", "setitem", "setitems")
TERMS = 8  # a long sum of more shows its first term, and their number
ITEM = r"[\w′″]+(?:\[[^][]*\])*"
LIST = re.compile(rf"(?<=\[)((?:{ITEM}, ){{2}})(?:{ITEM}, ){{4,}}(?={ITEM}\])")  # of seven or more


class Captions:
    def __init__(self, derivation: Derivation) -> None:
        self.derivation, self.steps = derivation, derivation.steps
        self.gradient = derivation.gradient
        self.users: dict[Step, list[Step]] = {step: [] for step in self.steps}
        for step in self.steps:
            for source in step.inputs:
                self.users[source].append(step)
        self.all_small = all(is_small(step.value) for step in self.steps)
        self.ailments = diagnose(derivation, self.users)

    def name(self, step: Step) -> str:
        return displayed(step.gradient_symbol.typed[1:])

    def formula(self, node: Node, brief: bool = False) -> str:
        """NumPy text; if `brief`, without what only matters for running it."""
        if is_constant(node) and not node.shape and abs(node.value) < 1e15 and node.value % 1 == 0:
            node = constant(int(node.value))
        text = self._text(node, brief)
        if len(text) <= LONG and "…" not in text:
            return text
        first, *rest = terms(node, lambda x: op_name(x) in ("add", "subtract"))
        if len(rest) >= TERMS:
            return f"{self.formula(first.node, brief)} + … ({len(rest) + 1:,} terms)"
        # The parts that recur or are long get names.
        node = self.derivation.textbook(node)
        *parts, (_, whole, _) = with_temporaries([Assign(Symbol("", node), node)], self._letters())
        where = [f"{x.name} = {self._text(value, brief)}" for x, value, _ in parts[::-1][:PARTS]]
        more = [f"{len(parts) - PARTS:,} more parts"] if parts[PARTS:] else []
        return WHERE.join([self._text(whole, brief), *where, *more])

    def _text(self, node: Node, brief: bool) -> str:
        style = Style(MOST_OPS, typed=True, brief=brief, shaped={})  # shapes are given as numbers
        text = code(self.derivation.textbook(node), self.derivation.graph.names.supply, style)
        return LIST.sub(r"\1…, ", text)

    def _letters(self) -> Callable[[], str]:
        letters = itertools.chain("uvw", (f"u{n}" for n in itertools.count(1)))
        return (x for x in letters if x not in self.derivation.graph.names.taken).__next__

    def statements(self, line: Assign) -> str:
        """A card's formula. One that writes at an index takes several lines: `dW[x] += dout`."""
        whole, node, operator = line
        name = self.formula(whole)
        writes = [x for x in topological_order([node]) if op_name(x) in WRITES]
        if not writes or len(writes) > PARTS:
            return f"{name} {operator} {self.formula(node, brief=True)}"
        value, entries = self.derivation.textbook(node), []
        if op_name(value) == "setitems" and not any(
            isinstance(x, np.ndarray) for key in value.settings["keys"] for x in key
        ):  # an array that was filled part by part
            parts = zip(value.settings["keys"], value.args[1:])
            value, entries = value.args[0], [Assign(part(whole, key), x) for key, x in parts]
        builder = self.derivation.graph.builder
        block = [*in_place([Assign(whole, value, operator)], builder, self._letters()), *entries]
        lines = [*lines_of(block, lambda x, _: self.formula(x, brief=True))]
        lines = [re.sub(r"^np\.|\.copy\(\)$", "", line) for line in lines]
        lines = [line for line in lines if line != f"{name} = {name}"] or lines
        return "\n".join(lines if len(lines) <= LINES else [*lines[:2], "⋮", lines[-1]])

    def forward(self, step: Step) -> str:
        """`Z1 = W1 @ X + b1`, or the bare name of an input."""
        if step.forward is None:
            return self.name(step)
        return f"{self.name(step)} = {self.formula(self.forward_formula(step))}"

    def backward(self, step: Step) -> str:
        """`dW1 = dZ1 @ X.T / m`."""
        return f"d{self.name(step)} = {self.formula(self.gradient_formula(step))}"

    def forward_formula(self, step: Step) -> Node:
        """As it was written. A call of the user's own `softmax` or `sigmoid` stays a call."""
        assert step.forward is not None
        route = self.derivation.graph.definitions.get(step.symbol)
        if route and isinstance(step.node, Routed) and step.node.place:
            reads = {x for x in topological_order([route]) if x in step.by_symbol}
            is_call = step.node.place[0].co_name.strip("_") == op_name(route)
            if is_call and reads == {x.symbol for x in step.inputs}:
                return route
        return rewrite([step.forward], _as_meant)[0]

    def gradient_formula(self, step: Step) -> Node:
        """As `explain` has it. But a circuit says dx = dp * y even where dp is a known number."""
        assert step.gradient is not None
        users = [user for user in self.users[step] if user.gradient is not None]
        known = [user for user in users if user.gradient and is_constant(user.gradient)]
        if np.ndim(step.value) or len(users) > TERMS or known in ([], self.steps[-1:]):
            return step.gradient
        rules = [rule for user in reversed(users) for rule in self.derivation.local_rules(user)]
        parts = [rule for rule in rules if rule.target is step]
        if not parts or not np.isfinite([rule.value for rule in parts]).all():
            return step.gradient
        return functools.reduce(functools.partial(call, "add"), [rule.formula for rule in parts])


def _as_meant(node: Node) -> Node:
    """Without the 0 that Python's `sum` starts from, and without `np.squeeze`."""
    name, args = op_name(node), node.args
    if name == "reshape" and not node.shape and args[0].op:
        return args[0]
    return args[1] if name == "add" and args[0].weak and args[0].value == 0 else node
